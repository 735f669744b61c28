//! One connection: it writes commands, and reads replies into one buffer.

use std::io;

use futures_util::FutureExt;
use redis::{FromRedisValue, Pipeline};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::resp::{Frames, Stop};
use flowx_connect::SourceError;

#[derive(Debug, thiserror::Error)]
pub(super) enum LinkError {
    #[error(transparent)]
    Io(io::Error),
    #[error("TLS failed: {0}")]
    Tls(String),
    #[error("{0}")]
    Refused(String),
    /// The server is not what the connection string takes it for.
    #[error("{0}")]
    Mismatch(String),
    #[error("{0}")]
    Busy(String),
    #[error("the key is on another node of a cluster")]
    Redirected(Redirect),
}

/// A `MOVED` or `ASK` reply.
#[derive(Debug)]
pub(super) struct Redirect {
    pub host: String,
    pub port: u16,
    /// The slot is migrating, so this holds for one request, which must begin with `ASKING`.
    pub is_ask: bool,
}

impl From<io::Error> for LinkError {
    fn from(error: io::Error) -> Self {
        super::tls::explain(&error).map_or(Self::Io(error), Self::Tls)
    }
}

impl From<Stop> for LinkError {
    fn from(stop: Stop) -> Self {
        match stop {
            Stop::Error(reply) => classify(&reply),
            Stop::Garbled | Stop::Incomplete => Self::Mismatch(
                "the server does not speak the Redis protocol; check the port".into(),
            ),
        }
    }
}

impl From<LinkError> for SourceError {
    fn from(error: LinkError) -> Self {
        Self::unavailable(error)
    }
}

pub(super) trait Socket: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Sync + Unpin> Socket for S {}

pub(super) struct Link(Box<dyn Socket>);

impl Link {
    pub fn new(socket: impl Socket + 'static) -> Self {
        Self(Box::new(socket))
    }

    /// Whether the server has closed it, or said something unasked, since its last reply.
    pub fn is_stale(&mut self) -> bool {
        self.0.read(&mut [0]).now_or_never().is_some()
    }

    pub async fn send(&mut self, commands: &Pipeline) -> Result<(), LinkError> {
        self.0.write_all(&commands.get_packed_pipeline()).await?;
        Ok(self.0.flush().await?)
    }

    /// Sends commands and reads every reply, so that the link stays usable after one that is an error.
    pub async fn call(&mut self, commands: &Pipeline) -> Result<Replies, LinkError> {
        self.call_within(commands, usize::MAX).await
    }

    /// The same, but it gives up once it has read more than `max_bytes`. The link is then unusable.
    pub async fn call_within(
        &mut self,
        commands: &Pipeline,
        max_bytes: usize,
    ) -> Result<Replies, LinkError> {
        self.send(commands).await?;
        self.replies(Vec::new(), commands.len(), max_bytes).await
    }

    /// Reads on until `buffer` has `count` whole replies.
    pub async fn replies(
        &mut self,
        mut buffer: Vec<u8>,
        count: usize,
        max_bytes: usize,
    ) -> Result<Replies, LinkError> {
        let mut starts = vec![0];
        let mut split = |bytes: &[u8]| {
            if bytes.len() > max_bytes {
                return Err(Stop::Error("its replies are larger than expected".into()));
            }
            while let Some(start) = starts.last().filter(|_| starts.len() <= count) {
                starts.push(Frames::new(bytes, *start).end_of_reply()?);
            }
            Ok(())
        };
        match split(&buffer) {
            Err(Stop::Incomplete) => self.receive(&mut buffer, split).await?,
            split => split?,
        }
        Ok(Replies { buffer, starts })
    }

    /// Reads until `parse` no longer finds the bytes incomplete.
    pub async fn receive<T>(
        &mut self,
        buffer: &mut Vec<u8>,
        mut parse: impl FnMut(&[u8]) -> Result<T, Stop>,
    ) -> Result<T, LinkError> {
        loop {
            if buffer.len() == buffer.capacity() {
                buffer.reserve(4096);
            }
            if self.0.read_buf(buffer).await? == 0 {
                let closed =
                    io::Error::new(io::ErrorKind::UnexpectedEof, "Redis closed the connection");
                return Err(LinkError::Io(closed));
            }
            return match parse(buffer) {
                Err(Stop::Incomplete) => continue,
                parsed => Ok(parsed?),
            };
        }
    }
}

/// The replies to a pipeline.
pub(super) struct Replies {
    buffer: Vec<u8>,
    /// Where each begins, and where the last ends.
    starts: Vec<usize>,
}

impl Replies {
    pub fn frames(&self, index: usize) -> Frames<'_> {
        Frames::new(self.bytes(index), 0)
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.buffer
    }

    fn bytes(&self, index: usize) -> &[u8] {
        match self.starts.get(index..index + 2) {
            Some(&[start, end]) => &self.buffer[start..end],
            _ => &[],
        }
    }

    /// Gives the first error, in any reply and at any depth.
    pub fn check(self) -> Result<Self, LinkError> {
        let count = self.starts.len() - 1;
        self.check_first(count)
    }

    /// The same, for only the first `count` replies.
    pub fn check_first(self, count: usize) -> Result<Self, LinkError> {
        (0..count).try_for_each(|index| self.frames(index).skip())?;
        Ok(self)
    }

    pub fn get<T: FromRedisValue>(&self, index: usize) -> Result<T, LinkError> {
        self.frames(index).skip()?;
        let value = redis::parse_redis_value(self.bytes(index)).map_err(|_| Stop::Garbled)?;
        Ok(T::from_redis_value(value).map_err(|_| Stop::Garbled)?)
    }

    pub fn last<T: FromRedisValue>(&self) -> Result<T, LinkError> {
        self.get(self.last_index())
    }

    pub fn last_index(&self) -> usize {
        self.starts.len().saturating_sub(2)
    }
}

fn classify(reply: &str) -> LinkError {
    let word = reply.split(' ').next().unwrap_or_default();
    match word {
        "LOADING" | "BUSY" | "MASTERDOWN" | "CLUSTERDOWN" | "TRYAGAIN" | "UNBLOCKED" | "OOM"
        | "READONLY" => LinkError::Busy(reply.into()),
        // An IPv6 host has no brackets here.
        "MOVED" | "ASK" => {
            let redirect = reply.rsplit(' ').next().and_then(|address| {
                let (host, port) = address.rsplit_once(':')?;
                Some(Redirect {
                    host: host.into(),
                    port: port.parse().ok()?,
                    is_ask: word == "ASK",
                })
            });
            redirect.map_or_else(|| Stop::Garbled.into(), LinkError::Redirected)
        }
        _ if reply.contains("max number of clients") => LinkError::Busy(reply.into()),
        // This reply repeats the command's arguments, which for AUTH are secret.
        _ if reply.contains("unknown command") => LinkError::Mismatch(
            "the server lacks a command that FlowX needs; use Redis 7 or later, or Valkey".into(),
        ),
        _ => LinkError::Refused(reply.into()),
    }
}
