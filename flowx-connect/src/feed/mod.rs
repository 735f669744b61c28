//! The contract of a system whose records cannot be read again by position, such as a folder, a table or a socket.
//!
//! A [`Feed`] pushes records into a [`Tap`]. The host keeps them in the journal, in the feed's *spool*, and
//! the flow reads the spool as it would read a stream. So a feed needs no ids and no replay of its own.
//! It commits *notes* with its records, and goes on from those after a failure or a crash.

mod records;
mod tap;

use std::pin::Pin;
use std::sync::Arc;

use async_trait::async_trait;
use flowx::Delivery;
pub use records::{MAX_RECORD_BYTES, Record, Records};
use serde::{Deserialize, Serialize};
pub use tap::{Batch, MAX_NOTE_BYTES, MAX_NOTES, Notes, Spool, Tap};

use crate::{Error, SourceError, Traits};

/// Something that gives records to one input of a trigger. Each subscription that reads it runs it separately.
#[async_trait]
pub trait Feed: Send + Sync + 'static {
    /// What it can do. The host checks each flow's delivery against this before it runs anything.
    fn traits(&self) -> FeedTraits;

    /// Pushes and commits records, from where the tap's notes say. It returns `Ok` only when a finite feed has ended.
    ///
    /// It runs on the node that holds the subscription, and may be dropped at any `await`. After an outage
    /// the host runs it again. Whatever was not committed is forgotten then.
    async fn run(&self, tap: &mut Tap) -> Result<(), SourceError>;

    /// Begins to take records that others bring. Each node calls this once, as its job starts.
    ///
    /// The host polls the returned future until the job ends. An error keeps the job from starting.
    async fn listen(&self, _inbox: Arc<dyn Inbox>) -> Result<Option<Listening>, Error> {
        Ok(None)
    }
}

/// The work of a feed that [listens](Feed::listen).
pub type Listening = Pin<Box<dyn Future<Output = ()> + Send>>;

/// Where a feed that [listens](Feed::listen) puts what it is brought.
#[async_trait]
pub trait Inbox: Send + Sync {
    /// Adds records to the spool of each subscription that reads the feed. They are durable once this returns `Ok`.
    async fn deliver(&self, records: &Records) -> Result<(), Undelivered>;
}

/// Why an [`Inbox`] has not confirmed some records. Whoever brought them should try again.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Undelivered {
    /// A subscription is too far behind. Nothing was taken.
    #[error("the flow is too far behind")]
    Full,
    /// The journal did not confirm them, though it may have them.
    #[error("the journal does not answer")]
    Unavailable,
}

/// What a [`Feed`] declares about itself.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct FeedTraits {
    /// What messages call it, such as `a polled table`.
    pub name: &'static str,
    /// `ExactlyOnce` if its notes let it go on with no loss and no repeat, `AtLeastOnce` if it may
    /// repeat a record, and `BestEffort` if it may miss one.
    pub delivery: Delivery,
    /// Whether a run with no notes gives the records that its system already holds. A reset then empties its spool.
    pub has_history: bool,
    /// Whether its run returns `Ok`, which closes every window.
    pub is_finite: bool,
}

impl FeedTraits {
    /// A feed that never ends, and gives only what happens from its first run on.
    pub const fn live(name: &'static str, delivery: Delivery) -> Self {
        Self {
            name,
            delivery,
            has_history: false,
            is_finite: false,
        }
    }

    /// A feed that never ends, and begins with what its system already holds.
    pub const fn with_history(name: &'static str, delivery: Delivery) -> Self {
        Self {
            has_history: true,
            ..Self::live(name, delivery)
        }
    }

    /// The traits of its spool, as a source.
    pub fn of_spool(&self) -> Traits {
        Traits {
            loses_silently: self.delivery == Delivery::BestEffort,
            may_repeat: self.delivery < Delivery::EffectivelyOnce,
            gives_arrivals: true,
            is_finite: self.is_finite,
            ..Traits::new(self.name)
        }
    }
}

/// Something that a feed keeps on its server and that grows while nobody reads, such as a replication slot.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hold {
    /// What it is, such as `replication slot`.
    pub kind: String,
    /// Its name on the server.
    pub name: String,
    /// How much it keeps the server from freeing.
    pub bytes: u64,
}
