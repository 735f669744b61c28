//! The windower's side of a subscription, as the host sees it.

use super::{Checkpoint, Load, Mark, Segment, Snapshot};
use crate::data::Value;
use crate::intake::Decoded;
use crate::{EntryId, Position, Rejected, Window};

pub struct ScanSetup {
    /// `flow/name`.
    pub subscription: String,
    pub checkpoint: Checkpoint,
    /// In order of serial.
    pub stored: Vec<Segment>,
    pub fold: Option<Value>,
    pub stages: Vec<Value>,
    pub limits: Load,
}

/// A closed window, ready to be a flow's input.
pub struct ClosedWindow {
    pub window: Window,
    /// JSON; empty when the trigger has no key.
    pub key: String,
    pub count: u64,
    pub digest: u64,
    pub input: Value,
}

/// Work that the checkpoint may not pass until it is done.
pub struct Produced {
    /// The moment just before the first of it.
    pub mark: Mark,
    pub windows: Vec<ClosedWindow>,
    pub rejected: Vec<Rejected>,
}

/// Why a scan cannot go on. Its memory is then in doubt, and nothing new may be checkpointed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ScanError {
    Overflow { held: Load, limits: Load },
    Late(Position),
    FoldFailed(String),
    FoldChanged(String),
    Inconsistent(String),
}

pub trait Scan: Send {
    /// Takes the next page. The one before must be [drained](Self::next).
    fn load(&mut self, page: Decoded) -> Result<(), ScanError>;

    /// Raises the watermark after the last entry taken. The host has stored this advance.
    fn advance(&mut self, watermark: i64);

    /// Takes entries until there is work to do; `None` once the page and all advances are used up.
    fn next(&mut self) -> Result<Option<Produced>, ScanError>;

    /// The present moment.
    fn mark(&self) -> Mark;

    /// For a fold, the accumulators that have changed since the last call.
    fn snapshot(&mut self) -> Result<Snapshot, ScanError>;

    /// Copies what the scan has learnt of a gap into a checkpoint.
    fn measure_gap(&self, checkpoint: &mut Checkpoint);

    /// The last entry taken, and the watermark.
    fn position(&self) -> (EntryId, i64);

    /// No watermark below this closes a window; `None` when none is open.
    fn next_due(&self) -> Option<i64>;

    fn resident(&self) -> Load;
}
