//! What a journal stores of the windows that run more than once.

use flowx::{Uuid, Window};
use flowx_engine::windowing::{Addition, Kept};

use super::State;

/// Makes a run its window's latest. That deletes the run before, if it was an early one.
#[derive(Debug, Clone)]
pub struct RunWrite {
    /// The window's id.
    pub window_id: Uuid,
    /// The run's.
    pub instance: Uuid,
    /// Its bounds, and which run it is.
    pub window: Window,
    /// How many records it covers.
    pub count: u64,
    /// A sum over their positions.
    pub digest: u64,
    /// The watermark at which nothing but a repair can run the window again.
    pub keep_until: i64,
    /// What a correction is to build on.
    pub kept: Option<Kept>,
}

/// A run whose input is stored before it begins.
#[derive(Debug, Clone)]
pub struct QueuedRun {
    /// Which run it is.
    pub run: RunWrite,
    /// Its window's key as JSON.
    pub key: String,
    /// Its stored input.
    pub input: Vec<u8>,
}

/// Queues runs of closed windows.
#[derive(Debug, Clone, Default)]
pub struct RevisionWrite {
    /// The version of the deployed flow.
    pub flow_version: String,
    /// At most one for each window.
    pub runs: Vec<QueuedRun>,
    /// The sequence numbers of the additions that they cover.
    pub covered: Vec<i64>,
    /// The parked instances whose place they take. The commit fails unless those are still parked.
    pub superseded: Vec<Uuid>,
    /// Whether they void the events of their windows' earlier runs.
    pub restates: bool,
}

/// A window's latest run.
#[derive(Debug, Clone)]
pub struct LatestRun {
    /// Why it ran.
    pub run: flowx::Run,
    /// The number of its revision.
    pub revision: u32,
    /// How many records it covers.
    pub count: u64,
    /// A sum over their positions.
    pub digest: u64,
    /// What a correction is to build on.
    pub kept: Option<Kept>,
}

/// All that the journal has of one window.
#[derive(Debug, Clone, Default)]
pub struct RevisedWindow {
    /// `None` if it has not run, or has been pruned.
    pub latest: Option<LatestRun>,
    /// The instance of its latest run, or else of its run on time, if that is in the journal.
    pub instance: Option<(Uuid, State)>,
    /// Its late records that no run covers yet, in order, each with its sequence number.
    pub additions: Vec<(i64, Addition)>,
}

/// The corrections that a share has yet to finish.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Unrevised {
    /// Windows that have additions, are behind the checkpoint, and have no unfinished run. The oldest come first.
    pub due: Vec<Uuid>,
    /// Whether any window has additions, even one that is parked.
    pub has_additions: bool,
    /// Whether an instance is queued.
    pub has_queued: bool,
    /// The end of the first window that is queued, or has additions and is not parked.
    pub first_end: Option<i64>,
}
