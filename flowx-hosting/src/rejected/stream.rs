//! A side output that appends to a stream.

use std::cell::RefCell;
use std::sync::Arc;

use flowx::{Rejected, SideOutput, StepError};
use flowx_engine::intake::PAYLOAD;

use crate::journal::OutboxEvent;
use crate::source::{Confirm, Publisher};
use crate::{Code, Config, Error, RejectedRecord};

/// In the outbox, this leads the key of a stream of rejected records. No event's name has a space.
pub(crate) const OUTBOX_PREFIX: &str = "rejected records for ";

tokio::task_local! {
    /// While a host calls a side output: where its events go, and what a [`RejectedStream`] has left to send there.
    static FOR_OUTBOX: (Option<Arc<dyn Publisher>>, RefCell<Vec<OutboxEvent>>);
}

/// Runs a side output's `write`, and collects what it wants appended through `publisher`.
///
/// The host puts that in its outbox, from which the relay can send it again if the stream loses it.
pub(crate) async fn collecting<T>(
    publisher: Option<Arc<dyn Publisher>>,
    write: impl Future<Output = T>,
) -> (T, Vec<OutboxEvent>) {
    let collect = async {
        let outcome = write.await;
        (outcome, FOR_OUTBOX.with(|(_, events)| events.take()))
    };
    FOR_OUTBOX
        .scope((publisher, RefCell::default()), collect)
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
    key: String,
}

impl RejectedStream {
    /// Appends to the stream with this declared name, which must not be one that the flow reads.
    pub fn new(config: &Config, stream: &str) -> Result<Self, Error> {
        let publisher = config.publisher.clone().ok_or_else(|| {
            Error::new(
                Code::Config,
                "there is nowhere to write rejected records; give the configuration `.streams`",
            )
        })?;
        Ok(Self {
            publisher,
            key: config.key(stream).to_owned(),
        })
    }
}

impl SideOutput for RejectedStream {
    async fn write(&self, rejected: &[Rejected]) -> Result<(), StepError> {
        let entries = RejectedRecord::json_of(rejected)?;
        let is_hosts_own = |(publisher, _): &(Option<Arc<dyn Publisher>>, _)| {
            publisher
                .as_ref()
                .is_some_and(|publisher| Arc::ptr_eq(publisher, &self.publisher))
        };
        if FOR_OUTBOX.try_with(is_hosts_own).unwrap_or(false) {
            for entry in entries {
                let event = OutboxEvent {
                    name: format!("{OUTBOX_PREFIX}{}", self.key),
                    payload: String::from_utf8(entry)?,
                };
                FOR_OUTBOX.with(|(_, events)| events.borrow_mut().push(event));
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
