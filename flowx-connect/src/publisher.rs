//! Where entries go: emitted events, rejected records, and what a producer sends.

use async_trait::async_trait;
use flowx::EntryId;

use crate::{PAYLOAD, SourceError};

/// A system that takes entries: emitted events, and what a `Producer` sends.
#[async_trait]
pub trait Publisher: Send + Sync + 'static {
    /// Appends one entry for each value, in order, under the field `field`.
    ///
    /// A system that can lose what it has accepted gives a receipt when `confirm` asks for one.
    async fn publish(
        &self,
        stream: &str,
        field: &[u8],
        values: &[&[u8]],
        confirm: Confirm,
    ) -> Result<Option<Receipt>, SourceError>;

    /// Appends one entry for each event of the outbox, in order, and gives a receipt if the system can lose them.
    ///
    /// The default leaves the stamps out. A system that [keeps them](crate::Traits::keeps_stamps) gives each back to
    /// its readers in the field [`STAMP`](crate::STAMP), beside `payload`.
    async fn publish_events(
        &self,
        stream: &str,
        events: &[Stamped<'_>],
    ) -> Result<Option<Receipt>, SourceError> {
        let payloads: Vec<&[u8]> = events
            .iter()
            .map(|event| event.payload.as_bytes())
            .collect();
        self.publish(stream, PAYLOAD, &payloads, Confirm::WithReceipt)
            .await
    }

    /// Whether the entries of this receipt have vanished, other than by trimming. The relay then sends them again.
    async fn has_lost(&self, _stream: &str, _receipt: &Receipt) -> Result<bool, SourceError> {
        Ok(false)
    }

    /// Where the system can, removes the oldest entries until about `max_len` are left.
    ///
    /// It spares the entries from `needed_from` on, and those that the system's own readers have not finished with.
    async fn cap(
        &self,
        _stream: &str,
        _max_len: u64,
        _needed_from: Option<EntryId>,
    ) -> Result<(), SourceError> {
        Ok(())
    }
}

/// An event on its way from the outbox to a stream.
#[derive(Debug, Clone, Copy)]
pub struct Stamped<'a> {
    /// A JSON object.
    pub payload: &'a str,
    /// A short text, by which a flow that reads the event tells it from its own repeat. A rejected record has none.
    pub stamp: Option<&'a str>,
}

/// What the caller of [`Publisher::publish`] needs to know before it returns.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Confirm {
    /// That the system has accepted the entries.
    Accepted,
    /// The same, with a [`Receipt`] by which to ask later whether it still has them.
    WithReceipt,
    /// That this many replicas have them too.
    Replicated(u16),
}

/// A publisher's own note of where it put some entries. The journal keeps it as text.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Receipt(pub String);
