//! The page reader's own connection: it writes commands, and reads replies into one buffer.

use redis::{ConnectionAddr, ConnectionInfo, Pipeline};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use super::resp::{Frames, Stop};
use crate::source::SourceError;

#[derive(Debug, thiserror::Error)]
pub(super) enum LinkError {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Busy(String),
}

impl From<Stop> for LinkError {
    fn from(stop: Stop) -> Self {
        match stop {
            Stop::Error(reply) => classify(&reply),
            Stop::Garbled | Stop::Incomplete => {
                Self::Refused("the server does not speak the Redis protocol".into())
            }
        }
    }
}

impl From<LinkError> for SourceError {
    fn from(error: LinkError) -> Self {
        Self::unavailable(error)
    }
}

trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Socket for S {}

pub(super) struct Link(Box<dyn Socket>);

impl Link {
    pub async fn connect(info: &ConnectionInfo) -> Result<Self, LinkError> {
        let mut link = Self(match info.addr() {
            ConnectionAddr::Tcp(host, port) => {
                let socket = TcpStream::connect((host.as_str(), *port)).await?;
                socket.set_nodelay(true)?;
                Box::new(socket)
            }
            #[cfg(unix)]
            ConnectionAddr::Unix(path) => Box::new(tokio::net::UnixStream::connect(path).await?),
            _ => return Err(LinkError::Refused("this kind of address is not supported".into())),
        });

        let (settings, mut greeting) = (info.redis_settings(), Pipeline::new());
        if settings.password().is_some() || settings.username().is_some() {
            greeting.cmd("AUTH").arg(settings.username()).arg(settings.password().unwrap_or_default());
        }
        if settings.db() != 0 {
            greeting.cmd("SELECT").arg(settings.db());
        }
        match link.call(greeting.cmd("PING")).await {
            // The ping only shows that the credentials work, which this reply does too.
            Err(LinkError::Refused(reply)) if reply.starts_with("NOPERM") && reply.contains("'ping'") => {
                Ok(link)
            }
            greeted => greeted.map(|()| link),
        }
    }

    pub async fn send(&mut self, commands: &Pipeline) -> Result<(), LinkError> {
        Ok(self.0.write_all(&commands.get_packed_pipeline()).await?)
    }

    /// Sends commands, and discards their replies unless one is an error.
    pub async fn call(&mut self, commands: &Pipeline) -> Result<(), LinkError> {
        self.send(commands).await?;
        let mut buffer = Vec::new();
        self.receive(&mut buffer, |bytes| {
            let mut frames = Frames::new(bytes, 0);
            (0..commands.len()).try_for_each(|_| frames.skip())
        })
        .await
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
                return Err(LinkError::Busy("Redis closed the connection".into()));
            }
            return match parse(buffer) {
                Err(Stop::Incomplete) => continue,
                parsed => Ok(parsed?),
            };
        }
    }
}

fn classify(reply: &str) -> LinkError {
    let word = reply.split(' ').next().unwrap_or_default();
    match word {
        "LOADING" | "BUSY" | "MASTERDOWN" | "CLUSTERDOWN" | "TRYAGAIN" | "UNBLOCKED" | "OOM" => {
            LinkError::Busy(reply.into())
        }
        _ if reply.contains("max number of clients") => LinkError::Busy(reply.into()),
        // This reply repeats the command's arguments, which for AUTH are secret.
        _ if reply.contains("unknown command") => {
            LinkError::Refused("the server lacks a command that FlowX needs".into())
        }
        _ => LinkError::Refused(reply.into()),
    }
}
