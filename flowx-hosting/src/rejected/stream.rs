//! A side output that appends to a stream.

use std::cell::RefCell;
use std::sync::Arc;

use flowx::{Rejected, SideOutput, StepError};
use flowx_engine::page::PAYLOAD;

use crate::destination::{Contents, Destination};
use crate::journal::OutboxEvent;
use crate::source::{Confirm, Publisher};
use crate::{Config, Error, RejectedRecord};

/// What a [`RejectedStream`] may leave to the host that is calling it.
struct HostOutbox {
    config: Arc<Config>,
    events: RefCell<Vec<OutboxEvent>>,
}

tokio::task_local! {
    static HOST_OUTBOX: HostOutbox;
}

/// Runs a side output's `write`, and collects what it wants appended through this host's connections.
///
/// The host puts that in its outbox, from which the relay can send it again if the stream loses it.
pub(crate) async fn collecting<T>(
    config: Arc<Config>,
    write: impl Future<Output = T>,
) -> (T, Vec<OutboxEvent>) {
    let collect = async {
        let outcome = write.await;
        (outcome, HOST_OUTBOX.with(|outbox| outbox.events.take()))
    };
    HOST_OUTBOX
        .scope(
            HostOutbox {
                config,
                events: RefCell::default(),
            },
            collect,
        )
        .await
}

/// A side output that appends each record to a stream, which it never trims.
///
/// An entry's `payload` is a [`RejectedRecord`] in JSON. After a restart or
/// an outage a record may be appended again, with the same `key`. Records go through the journal's outbox,
/// as emitted events do, and so are sent again if the server loses them.
///
/// ```no_run
/// # use flowx_hosting::{Config, Error, Host, RejectedStream};
/// # fn host(config: Config, flow: impl flowx::StreamFlow) -> Result<Host, Error> {
/// # Ok(
/// Host::builder(config.clone()).subscribe(flow, RejectedStream::new(&config, "clicks.rejected")?)
/// # ) }
/// ```
#[derive(Clone)]
pub struct RejectedStream {
    publisher: Arc<dyn Publisher>,
    connection: Option<String>,
    key: String,
}

impl RejectedStream {
    /// Appends to the stream with this declared name, which must not be one that the flow reads.
    pub fn new(config: &Config, stream: &str) -> Result<Self, Error> {
        Self::with(config, None, stream)
    }

    /// The same, for a stream of a named connection.
    pub fn on(config: &Config, connection: &str, stream: &str) -> Result<Self, Error> {
        Self::with(config, Some(connection), stream)
    }

    fn with(config: &Config, connection: Option<&str>, stream: &str) -> Result<Self, Error> {
        let publisher = config
            .publisher_of(connection)
            .map_err(|missing| missing.error("there is nowhere to write rejected records"))?;
        Ok(Self {
            publisher,
            connection: connection.map(str::to_owned),
            key: config.key(stream).to_owned(),
        })
    }

    fn is_reached_by(&self, host: &HostOutbox) -> bool {
        let publisher = host.config.publisher_of(self.connection.as_deref());
        publisher.is_ok_and(|publisher| Arc::ptr_eq(&publisher, &self.publisher))
    }
}

impl SideOutput for RejectedStream {
    async fn write(&self, rejected: &[Rejected]) -> Result<(), StepError> {
        let entries = RejectedRecord::json_of(rejected)?;
        if HOST_OUTBOX
            .try_with(|host| self.is_reached_by(host))
            .unwrap_or(false)
        {
            let destination = Destination {
                contents: Contents::Rejected(self.key.clone()),
                connection: self.connection.clone(),
                partition: None,
            };
            for entry in entries {
                let event = OutboxEvent {
                    name: destination.stored(),
                    payload: String::from_utf8(entry)?,
                };
                HOST_OUTBOX.with(|host| host.events.borrow_mut().push(event));
            }
            return Ok(());
        }
        let entries: Vec<&[u8]> = entries.iter().map(Vec::as_slice).collect();
        self.publisher
            .publish(&self.key, PAYLOAD, &entries, Confirm::Accepted)
            .await?;
        Ok(())
    }
}

impl std::fmt::Debug for RejectedStream {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("RejectedStream").field(&self.key).finish()
    }
}
