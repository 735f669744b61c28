//! What operators ask of a running host, and how far it has come with that.

use std::collections::HashMap;
use std::ops::Range;

use async_trait::async_trait;
use flowx::{Position, Uuid};
use serde::{Deserialize, Serialize};

use super::{ShareId, StoreResult};

/// The most rejected records that one repair looks for.
pub const MAX_RESUBMITTED: usize = 1_000_000;

/// Why a subscription is to read some event times again.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RepairKind {
    /// An operator wants every window of those times to run again.
    Recompute,
    /// An operator wants rejected records counted. Only the windows that change run again.
    Resubmit,
    /// A flow upstream has recomputed those times. Only the windows that change run again.
    Restated,
}

impl RepairKind {
    /// Every kind.
    pub const ALL: &[Self] = &[Self::Recompute, Self::Resubmit, Self::Restated];

    /// Its stable name.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Recompute => "recompute",
            Self::Resubmit => "resubmit",
            Self::Restated => "restated",
        }
    }
}

/// A repair that one share has not ended.
#[derive(Debug, Clone)]
pub struct Repair {
    /// Its number in the journal.
    pub id: i64,
    /// Why it is made.
    pub kind: RepairKind,
    /// The event times that were asked for. A resubmission has none.
    pub times: Range<i64>,
    /// A resubmission is only for the records that were diverted with the reason of this name.
    pub reason: Option<String>,
    /// How far the share has come.
    pub progress: RepairProgress,
}

/// How far one share has come with a repair. A stored format.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RepairProgress {
    /// The event times that it repairs, once it has worked them out.
    pub times: Option<Range<i64>>,
    /// The windows that end by then are done.
    pub done_through: Option<i64>,
    /// Whether the others were still open.
    pub is_waiting: bool,
    /// How many windows have run again.
    pub runs: u64,
    /// How many rejected records have been taken in.
    pub taken_in: u64,
    /// Why it was given up.
    pub refusal: Option<String>,
    /// Whether it is done, or given up.
    pub has_ended: bool,
}

/// One step of a repair.
#[derive(Debug, Clone, Default)]
pub struct RepairWrite {
    /// The repair's number.
    pub repair: i64,
    /// What replaces the share's progress.
    pub progress: RepairProgress,
    /// The rejected records that now count, by sequence number, with their positions. They are no longer listed or skipped.
    pub taken_in: Vec<(i64, Position)>,
    /// The event times that the flows downstream now have to repair.
    pub restated: Option<Range<i64>>,
}

/// A window as it has last run.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PastRun {
    /// Its key as JSON.
    pub key: String,
    /// Its start and end.
    pub bounds: (i64, i64),
    /// How many records it had.
    pub count: u64,
    /// A sum over their positions.
    pub digest: u64,
}

/// What a host reads in order to carry out repairs. Only a journal that operators can reach has any.
#[async_trait]
pub trait Repairs: Send + Sync {
    /// The repairs that a share has not ended, the oldest first. It reads these streams.
    ///
    /// One from upstream is left out while a window of its times is queued there.
    async fn unended(&self, share: ShareId, streams: &[&str]) -> StoreResult<Vec<Repair>>;

    /// The runs that the journal has of the share's windows that end after `ends.start` and by `ends.end`, the earliest runs first.
    async fn past_runs(&self, share: ShareId, ends: Range<i64>) -> StoreResult<Vec<PastRun>>;

    /// A revision that no pruned window of the subscription has passed.
    async fn revision_floor(&self, subscription: i64) -> StoreResult<u32>;

    /// Whether the latest run of some window of the subscription is an early one.
    async fn has_early_runs(&self, subscription: i64) -> StoreResult<bool>;

    /// Of these windows, as stamps name them, those that were recomputed, each with the revision.
    async fn restated(&self, windows: &[i64]) -> StoreResult<HashMap<i64, u32>>;

    /// The first [`MAX_RESUBMITTED`] records in the table side output of `flow/name`, each with its sequence number.
    async fn rejected_positions(
        &self,
        subscription: &str,
        reason: Option<&str>,
    ) -> StoreResult<HashMap<Position, i64>>;

    /// The records that an operator has had the subscription skip.
    async fn skipped(&self, subscription: i64) -> StoreResult<Vec<Position>>;

    /// Whether an operator wants this instance parked.
    async fn is_to_be_parked(&self, instance: Uuid) -> StoreResult<bool>;
}
