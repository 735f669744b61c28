//! The contract of a system to which flows send rows.
//!
//! Rows wait in the journal. The host takes some as an [`Epoch`], stores which they are, and only then
//! gives them to a [`Writer`]. After a failure or a crash it gives the same rows under the same token.
//!
//! | Writer | Calls for one epoch | Delivery |
//! |---|---|---|
//! | ordinary | `write` | at least once |
//! | [`TwoPhase`] | `begin`, `write`, `pre_commit`, then the journal's decision, then `commit` | exactly once |

use std::fmt;
use std::time::Duration;

use async_trait::async_trait;
use flowx::{Delivery, Uuid};

use crate::rows::RowType;
use crate::{SourceError, one_line};

/// The most bytes in the JSON of one row.
pub const MAX_ROW_BYTES: usize = 16 << 20;

/// A place to which rows are written, such as a topic or a table.
#[async_trait]
pub trait Sink: Send + Sync + 'static {
    /// What it can do. The host checks each flow's delivery against this before it opens anything.
    fn traits(&self) -> SinkTraits;

    /// Opens a writer. The host opens a new one after every error but a refusal.
    async fn open(&self, opening: Opening<'_>) -> Result<Box<dyn Writer>, SinkError>;
}

/// What a [`Sink`] is told when it opens a writer.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Opening<'a> {
    /// The same for every writer that one share of a subscription opens here, on whichever node, and for no other.
    ///
    /// It has letters, digits and `.-_` alone. A two-phase sink fences the earlier writers that have it.
    pub id: &'a str,
    /// The type of the rows. It has no columns if the flow sends several types here, or none any more.
    ///
    /// Rows that have waited since before a deploy may have an earlier type.
    pub row: &'a RowType,
}

impl<'a> Opening<'a> {
    /// The opening of the writer with this id.
    pub fn new(id: &'a str, row: &'a RowType) -> Self {
        Self { id, row }
    }
}

/// What a [`Sink`] declares about itself.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct SinkTraits {
    /// What messages call it, such as `a Kafka topic`.
    pub name: &'static str,
    /// `ExactlyOnce` if its writers are [`TwoPhase`], and `EffectivelyOnce` if it knows a repeated epoch by its token.
    pub delivery: Delivery,
    /// The most rows in one epoch.
    pub max_rows: usize,
    /// About how many bytes of JSON an epoch may have. The host takes at most 256 MiB.
    pub max_bytes: usize,
    /// How long rows wait in the journal for others to join their epoch, unless that is full or the job is ending.
    pub gather: Duration,
    /// Whether a row takes the place of the earlier one with its key. A flow whose windows run again needs that, or a revision in each row.
    pub replaces_rows: bool,
}

impl SinkTraits {
    /// An ordinary sink, which takes 10,000 rows or 8 MiB at once, waits for no more, and may get them twice.
    pub const fn new(name: &'static str) -> Self {
        Self {
            name,
            delivery: Delivery::AtLeastOnce,
            max_rows: 10_000,
            max_bytes: 8 << 20,
            gather: Duration::ZERO,
            replaces_rows: false,
        }
    }

    /// A sink whose writers are [`TwoPhase`].
    pub const fn two_phase(name: &'static str) -> Self {
        Self {
            delivery: Delivery::ExactlyOnce,
            ..Self::new(name)
        }
    }
}

/// Rows that are written together.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Epoch<'a> {
    /// The same whenever these rows are given again, and never the same for other rows.
    pub token: Uuid,
    /// The JSON of each row, in order. There is at least one.
    pub rows: &'a [&'a str],
}

impl<'a> Epoch<'a> {
    /// These rows, under this token.
    pub fn new(token: Uuid, rows: &'a [&'a str]) -> Self {
        Self { token, rows }
    }
}

/// One share's connection to a sink.
#[async_trait]
pub trait Writer: Send {
    /// Writes the rows, durably unless the writer is two-phase. After [`SinkError::refused`] it should have kept none.
    async fn write(&mut self, epoch: Epoch<'_>) -> Result<(), SinkError>;

    /// Ends the writer in good order. After an error or a crash it is only dropped.
    async fn close(&mut self) -> Result<(), SinkError> {
        Ok(())
    }

    /// A writer that is exactly once returns itself.
    fn two_phase(&mut self) -> Option<&mut dyn TwoPhase> {
        None
    }
}

/// The further calls of a writer whose rows appear only once the journal has decided that they shall.
#[async_trait]
pub trait TwoPhase: Send {
    /// Finishes what an earlier writer with this id has left. It is the first call of each writer, and may be repeated.
    ///
    /// It commits the decided epoch if it still can, and discards any other that is not committed.
    ///
    /// A node that was frozen may call this with a decision that has since been withdrawn, while a later try has the
    /// same token. So commit only the try that the note names, unless committing an epoch twice shows it once.
    async fn recover(&mut self, decided: Option<Decision<'_>>) -> Result<Recovered, SinkError>;

    /// Begins an epoch.
    async fn begin(&mut self, token: Uuid) -> Result<(), SinkError>;

    /// Does all that could fail for the rows' sake, and leaves them unseen. It returns a short note for its [`Decision`].
    async fn pre_commit(&mut self, token: Uuid) -> Result<String, SinkError>;

    /// Makes all of the epoch's rows appear.
    async fn commit(&mut self, decision: Decision<'_>) -> Result<(), SinkError>;

    /// Discards an epoch of which a row was refused.
    async fn abort(&mut self, token: Uuid) -> Result<(), SinkError>;
}

/// The journal's record that an epoch is to be committed.
#[derive(Debug, Clone, Copy)]
pub struct Decision<'a> {
    /// The epoch's token.
    pub token: Uuid,
    /// What `pre_commit` returned.
    pub note: &'a str,
}

/// What has become of a decided epoch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Recovered {
    /// All its rows are there.
    Committed,
    /// None of its rows will appear, so the host writes it again. This is also the answer when nothing was decided.
    Discarded,
}

/// Why a sink could not do what was asked.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum SinkError {
    /// An outage. The host tries again until it passes.
    #[error("{0}")]
    Unavailable(String),
    /// An outage after which the system has asked to be left alone. The host pauses that long, up to an hour.
    #[error("{cause}")]
    Throttled {
        /// What the system said.
        cause: String,
        /// How long to wait.
        pause: Duration,
    },
    /// Some row of the epoch will never be taken. The host finds it by writing fewer at a time, and sets it aside.
    /// Only the journal gets the message, so it may quote the row.
    #[error("{0}")]
    Refused(String),
    /// A fault of the sink that waiting will not mend. The subscription stops, and its rows stay in the journal.
    #[error("{0}")]
    Unusable(String),
}

impl SinkError {
    /// An [outage](Self::Unavailable).
    pub fn unavailable(cause: impl fmt::Display) -> Self {
        Self::Unavailable(one_line(cause))
    }

    /// A [refusal](Self::Refused) of some row.
    pub fn refused(cause: impl fmt::Display) -> Self {
        Self::Refused(one_line(cause))
    }

    /// A [fault](Self::Unusable) that waiting will not mend.
    pub fn unusable(cause: impl fmt::Display) -> Self {
        Self::Unusable(one_line(cause))
    }
}

impl From<std::io::Error> for SinkError {
    fn from(error: std::io::Error) -> Self {
        Self::unavailable(error)
    }
}

/// For a connector whose source and sink have calls in common.
impl From<SourceError> for SinkError {
    fn from(error: SourceError) -> Self {
        match error.code() {
            None => Self::unavailable(error),
            Some(_) => Self::unusable(error),
        }
    }
}
