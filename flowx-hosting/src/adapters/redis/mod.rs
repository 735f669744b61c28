//! Redis streams. Pages come through a connection and parser of their own; the `redis` crate does the rest.

mod link;
mod proof;
mod reader;
#[doc(hidden)]
pub mod resp;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use flowx::EntryId;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, IntoConnectionInfo, Pipeline};
use tokio::sync::Mutex;

use crate::source::{Publisher, Reader, Source, SourceError, Traits};
use crate::{Code, Error};
use link::{Link, LinkError};

/// A Redis 7 or Valkey server, as a source of streams and a target for events.
#[derive(Clone)]
pub struct Redis(Arc<Inner>);

struct Inner {
    client: Client,
    /// What messages call the connection string.
    origin: String,
    has_connected: AtomicBool,
    /// Taken out while it is in use, so that a call that fails or is cut off leaves none behind.
    writer: Mutex<Option<MultiplexedConnection>>,
}

impl Redis {
    /// A server, by a `redis://` or `unix://` URL, or by `host:port`.
    ///
    /// A connection string that does not parse or authenticate is an error; a server that is down is not.
    pub async fn connect(connection: &str) -> Result<Self, Error> {
        Self::connect_as("the Redis connection", connection).await
    }

    /// The same, with errors that name the connection string `origin`.
    #[doc(hidden)]
    pub async fn connect_as(origin: &str, connection: &str) -> Result<Self, Error> {
        let invalid = |why: &str| Error::new(Code::Config, format_args!("{origin}: {why}"));
        let client = parse(connection.trim()).map_err(invalid)?;
        let redis = Self(Arc::new(Inner {
            client,
            origin: origin.to_owned(),
            has_connected: AtomicBool::new(false),
            writer: Mutex::new(None),
        }));
        match tokio::time::timeout(Duration::from_secs(3), redis.link()).await {
            Ok(Err(error)) if error.code().is_some() => Err(Error::new(Code::Config, error)),
            _ => Ok(redis),
        }
    }

    async fn link(&self) -> Result<Link, SourceError> {
        let Inner { client, origin, has_connected, .. } = &*self.0;
        match Link::connect(client.get_connection_info()).await {
            Ok(link) => {
                has_connected.store(true, Ordering::Relaxed);
                Ok(link)
            }
            // Credentials that worked once are being rotated.
            Err(LinkError::Refused(why)) if !has_connected.load(Ordering::Relaxed) => {
                Err(SourceError::unusable(format_args!(
                    "{origin}: Redis refused the connection ({why}); check its user, password and database"
                )))
            }
            Err(error) => Err(SourceError::unavailable(format_args!("{origin}: {error}"))),
        }
    }

    async fn write<T: redis::FromRedisValue>(&self, commands: &Pipeline) -> Result<T, SourceError> {
        let idle = self.0.writer.lock().await.take();
        let mut connection = match idle {
            Some(connection) => connection,
            None => {
                // The caller sets the time limit; the crate's own is half a second.
                let patient =
                    AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
                self.0
                    .client
                    .get_multiplexed_async_connection_with_config(&patient)
                    .await
                    .map_err(SourceError::unavailable)?
            }
        };
        let replies = commands.query_async(&mut connection).await.map_err(SourceError::unavailable)?;
        *self.0.writer.lock().await = Some(connection);
        Ok(replies)
    }
}

/// No error here quotes the string, which may hold a password.
fn parse(text: &str) -> Result<Client, &'static str> {
    const FORMS: &str = "it does not parse; write `host:port` or `redis://user:password@host:port/0`, with any of `/?#%` in the password percent-encoded";
    if text.starts_with("rediss://") || text.starts_with("valkeys://") {
        return Err("TLS is not supported; connect through a local TLS proxy");
    }
    let has_port =
        text.rsplit_once(':').is_some_and(|(host, port)| !host.is_empty() && port.parse::<u16>().is_ok());
    let url = match (text.contains("://"), has_port) {
        (true, _) => text.to_owned(),
        (false, true) => format!("redis://{text}"),
        (false, false) => return Err(FORMS),
    };
    url.into_connection_info().and_then(Client::open).map_err(|_| FORMS)
}

#[async_trait]
impl Source for Redis {
    fn traits(&self) -> Traits {
        Traits { gives_arrivals: true, ..Traits::new("Redis streams") }
    }

    async fn open(&self, stream: &str) -> Result<Box<dyn Reader>, SourceError> {
        Ok(Box::new(reader::PageReader::new(self.clone(), self.link().await?, stream)))
    }

    async fn trim(&self, stream: &str, id: EntryId) -> Result<u64, SourceError> {
        let (removed,) =
            self.write(redis::pipe().cmd("XTRIM").arg(stream).arg("MINID").arg(id.to_string())).await?;
        Ok(removed)
    }
}

#[async_trait]
impl Publisher for Redis {
    async fn publish(
        &self,
        stream: &str,
        field: &[u8],
        values: &[&[u8]],
        max_len: Option<u64>,
    ) -> Result<(), SourceError> {
        let mut commands = Pipeline::with_capacity(values.len() + 1);
        for value in values {
            commands.cmd("XADD").arg(stream).arg("*").arg(field).arg(*value).ignore();
        }
        if let Some(max_len) = max_len {
            commands.cmd("XTRIM").arg(stream).arg("MAXLEN").arg("~").arg(max_len).ignore();
        }
        self.write(&commands).await
    }
}

impl std::fmt::Debug for Redis {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Redis").field(self.0.client.get_connection_info().addr()).finish()
    }
}
