//! The windower's side of a share, as the host sees it. Here a lane is named by its index in the share.

use std::ops::Range;
use std::sync::Arc;

use super::{
    Checkpoint, ClockReadings, ClosedBytes, Frontier, Load, Mark, Partial, RecordId, Resident,
    Segment, Snapshot, Unjudged,
};
use crate::capability::erased::Provided;
use crate::chain::{Holes, Seen};
use crate::data::Value;
use crate::intake::Decoded;
use crate::page::Cursor;
use crate::record::Position;
use crate::stream::Rejected;
use crate::trigger::Share;
use crate::window::{Window, WindowIds};
use crate::windowing::registration::Registration;

/// All that a scan is built from.
pub struct ScanSetup {
    /// What names the subscription and its windows.
    pub ids: WindowIds,
    /// The share that it serves.
    pub share: Share,
    /// Where it begins.
    pub checkpoint: Checkpoint,
    /// In order of serial.
    pub stored: Vec<Segment>,
    /// The capabilities, among which is the fold if there is one.
    pub provided: Provided,
    /// The count of what windows hold, which other shares add to as well.
    pub resident: Arc<Resident>,
    /// A lane takes no records while its closed windows hold this much, and wait for another lane or for a snapshot.
    pub ahead: Load,
}

impl ScanSetup {
    pub(crate) fn fold(&self, registration: &Registration) -> Option<Value> {
        registration.fold.as_ref()?.value_in(&self.provided)
    }
}

/// A closed window, ready to be a flow's input.
pub struct ClosedWindow {
    /// Its bounds.
    pub window: Window,
    /// JSON; empty when the trigger has no key.
    pub key: String,
    /// How many records it has.
    pub count: u64,
    /// A sum over its records' positions, by which a rebuilt window is known to be the same.
    pub digest: u64,
    /// What the flow takes.
    pub input: Value,
}

impl ClosedWindow {
    /// Returns its start and its end, in microseconds.
    pub fn bounds(&self) -> (i64, i64) {
        (
            self.window.start().as_micros(),
            self.window.end().as_micros(),
        )
    }
}

/// Work that the checkpoint may not pass until it is done.
pub struct Produced {
    /// The moment just before the first of it.
    pub mark: Mark,
    /// The windows to run, in order of end, start and key.
    pub windows: Vec<ClosedWindow>,
    /// To keep until those windows have begun to run.
    pub resident: ClosedBytes,
    /// The records for the side output.
    pub rejected: Vec<Rejected>,
}

/// Why a scan cannot go on. Its memory is then in doubt, and nothing new may be checkpointed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ScanError {
    /// Open windows hold more than the resident limits allow.
    Overflow {
        /// What they hold.
        held: Load,
        /// What they may hold.
        limits: Load,
    },
    /// One side of a join holds more than its own limits allow.
    JoinSide {
        /// The side's name.
        input: String,
        /// What it holds.
        held: Load,
        /// What it may hold.
        limits: Load,
    },
    /// A join's window has more matches than `max_matches`.
    JoinMatches {
        /// The window's bounds.
        window: Window,
        /// How many it has.
        matches: u64,
        /// How many it may have.
        limit: u64,
    },
    /// This record is late, and the trigger says `on_late = Stop`.
    Late(Position),
    /// The fold panicked, or its accumulator cannot be stored.
    FoldFailed {
        /// What it did.
        why: String,
        /// The record that it was being given, if that is known.
        record: Option<Position>,
    },
    /// The deployed fold cannot read a stored accumulator.
    FoldChanged(String),
    /// The checkpoint, the trigger and the capabilities do not fit together.
    Inconsistent(String),
}

pub(super) fn mistyped() -> ScanError {
    ScanError::Inconsistent("a trigger's stages, fold and inputs do not fit together".into())
}

/// Where one lane of a scan stands.
#[derive(Debug, Clone, Copy)]
pub struct LaneState {
    /// It closes windows by this. For a join's right side, that is `after` less than its records alone would give.
    pub watermark: i64,
    /// It has used up its page and its advances.
    pub is_drained: bool,
    /// It takes nothing until its closed windows have gone on.
    pub is_ahead: bool,
    /// What its open windows hold.
    pub open: Load,
}

/// What decides whether a lane is to be advanced. All are in terms of its own watermark.
#[derive(Debug, Clone, Copy)]
pub struct Outlook {
    /// No advance below this has an effect; `None` when none would.
    pub due: Option<i64>,
    /// What every required lane has passed.
    pub required: i64,
    /// Where it would be with a record as new as any lane's newest.
    pub lead: i64,
}

impl Outlook {
    /// Returns whether an advance to `watermark` could close or release a window.
    pub fn is_due_by(self, watermark: i64) -> bool {
        self.due.is_some_and(|due| due <= watermark)
    }
}

/// What a scan knows of the windows that it has yet to produce.
#[derive(Debug, Clone, Copy)]
pub struct Prospect {
    /// None of them starts before this.
    pub earliest_start: i64,
    /// Windows that start at or before this could have held entries that were never read.
    pub partial_until: Option<i64>,
    /// Once `until` has ended the input, windows that end after this could have had later entries.
    pub cut: Option<i64>,
}

/// What a fold with corrections holds that only a snapshot can take from it.
#[derive(Debug, Clone, Copy, Default)]
pub struct Unstored {
    /// How many event ids and windows with late records there are.
    pub items: usize,
    /// The end of the first of those windows.
    pub first_end: Option<i64>,
}

/// What decoding and the stages have made of a record.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Sifted {
    /// It is to be placed, and covers these instants.
    Record(Range<i64>),
    /// A stage has removed it.
    Removed,
    /// It is to be diverted.
    Rejected,
    /// The same, because it is an event of a flow upstream that does not decode.
    UnreadableEvent,
}

/// What a [`Sieve`] makes of a record.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    /// It goes its usual way.
    Keep,
    /// It is neither placed nor diverted.
    Ignore,
    /// If it was to be placed, it is diverted as skipped.
    Skip,
}

/// Is shown each record of a page.
pub type Sieve<'a> = dyn FnMut(Position, &Sifted) -> Verdict + 'a;

/// Turns a share's pages into closed windows, rejected records and checkpoints.
pub trait Scan: Send {
    /// Gives a drained lane its next page.
    fn load(&mut self, lane: usize, page: Decoded) -> Result<(), ScanError>;

    /// The entries of the page just loaded for which the host has to read its clock, as they have no arrival time.
    fn unjudged(&self, lane: usize, readings: &ClockReadings) -> Option<Unjudged>;

    /// Bounds the event times of the page just loaded. The host has stored these readings.
    fn judge(&mut self, lane: usize, readings: &ClockReadings);

    /// Shows the records of the page just loaded to a sieve.
    fn sift(&mut self, lane: usize, sieve: &mut Sieve<'_>);

    /// The ids of the records in the page just loaded whose windows may have closed, in order of time.
    fn late_ids(&mut self, lane: usize) -> Vec<RecordId>;

    /// Tells a lane which of those the journal has.
    fn recall(&mut self, lane: usize, ids: &[RecordId]);

    /// Returns what waits for the next snapshot, beside open windows.
    fn unstored(&self) -> Unstored;

    /// Makes the input of a window that has no record; `None` if such a window does not run.
    fn vacant(&mut self, window: Window, key: &str) -> Result<Option<Value>, ScanError>;

    /// Raises a lane's watermark after the last entry taken. The host has stored this advance.
    fn advance(&mut self, lane: usize, watermark: i64);

    /// Gives the merge its next partials. With them it has all those of the windows that `frontier` has passed.
    ///
    /// It returns what the merge then holds, to keep if more partials follow at once.
    fn collect(
        &mut self,
        partials: &[Partial],
        frontier: Frontier,
    ) -> Result<ClosedBytes, ScanError>;

    /// Takes entries until there is work to do; `None` once every lane is drained or ahead.
    fn next(&mut self) -> Result<Option<Produced>, ScanError>;

    /// The present moment.
    fn mark(&self) -> Mark;

    /// For a fold, the accumulators that have changed or closed since the last call.
    fn snapshot(&mut self) -> Result<Snapshot, ScanError>;

    /// Whether a contributing lane has passed a window since its last snapshot, so that the merge may be waiting.
    fn has_news(&self) -> bool;

    /// Copies what the lanes have learnt of gaps, jumps and malformed records into a checkpoint.
    fn measure_gaps(&self, checkpoint: &mut Checkpoint);

    /// Returns the stamped events that a lane has taken.
    fn seen(&self, lane: usize) -> &Seen;
    /// Marks as partial the windows that could have had events from these holes.
    fn note_holes(&mut self, holes: Holes);
    /// Returns what is known of the windows that the scan has yet to produce. With sessions, it looks at each open one.
    fn prospect(&self) -> Prospect;
    /// Returns where a lane stands.
    fn lane(&self, lane: usize) -> LaneState;

    /// The place after the last entry that a lane has taken.
    fn cursor(&self, lane: usize) -> Cursor;

    /// How many windows a lane has open, and the watermark below which none of them closes.
    fn open_windows(&self, lane: usize) -> (usize, Option<i64>);

    /// Returns what decides whether a lane is to be advanced.
    fn outlook(&self, lane: usize) -> Outlook;

    /// The end of the first window that some lanes have closed and others have not.
    fn first_waiting(&self) -> Option<i64>;
}
