//! One lane: a partition of one input, with its own position, watermark and open windows.
//!
//! | File | Job |
//! |---|---|
//! | `placer` | puts records in windows, moves the watermark, and closes parts |
//! | `typed` | takes the records of a page in order, and leaves out what a checkpoint has settled |
//! | `sifting` | looks over the records of a page before they are taken |
//! | `diverting` | reports and counts the records that join no window |

mod diverting;
mod placer;
mod sifting;
mod typed;

pub(super) use placer::Placer;
pub(crate) use typed::TypedLane;

use super::assemble::Part;
use super::{
    ClockReadings, Closed, Frontier, LaneCheckpoint, LaneMark, Load, RecordId, ScanError,
    ScanSetup, Sieve, Snapshot, Unjudged, Unstored,
};
use crate::chain::Seen;
use crate::intake::Decoded;
use crate::page::Cursor;
use crate::record::Position;
use crate::stream::Rejected;
use crate::trigger::LaneSpec;
use crate::windowing::registration::Registration;

pub(crate) struct LaneSetup<'a> {
    pub registration: &'a Registration,
    pub scan: &'a ScanSetup,
    pub spec: LaneSpec,
    pub checkpoint: &'a LaneCheckpoint,
}

pub(crate) struct LaneOutput<K> {
    /// The moment just before the first of these parts and records arose.
    pub mark: LaneMark,
    pub parts: Vec<Closed<K, Part>>,
    pub rejected: Vec<Rejected>,
}

/// What an assembly needs of a lane, however the lane is given its records.
pub(crate) trait Progress<K> {
    /// Goes on until it has output, has used up what it was given, or its open windows exceed `room`.
    fn next(&mut self, room: Load) -> Result<Option<LaneOutput<K>>, ScanError>;
    /// Whether it holds closed parts that `next` has not given yet.
    fn has_output(&self) -> bool;
    fn mark(&self) -> LaneMark;
    fn watermark(&self) -> i64;
    fn frontier(&self) -> Frontier;
    fn next_due(&self) -> Option<i64>;
    fn open(&self) -> Load;
}

/// A lane that is given pages and can be checkpointed, with its record type erased.
pub(crate) trait Lane<K>: Progress<K> + Send {
    fn load(&mut self, page: Decoded) -> Result<(), ScanError>;
    fn unjudged(&self, readings: &ClockReadings) -> Option<Unjudged>;
    fn judge(&mut self, readings: &ClockReadings);
    fn advance(&mut self, watermark: i64);
    fn snapshot(&mut self, version: &str) -> Result<Snapshot, String>;
    fn take_additions(&mut self) -> Vec<Closed<K, Part>>;
    fn unstored(&self) -> Unstored;
    fn late_ids(&mut self) -> Vec<RecordId>;
    fn recall(&mut self, ids: &[RecordId]);
    fn sift(&mut self, sieve: &mut Sieve<'_>);
    /// The record that is being placed. Only a panic leaves one.
    fn placing(&self) -> Option<Position>;
    fn measure_gap(&self, checkpoint: &mut LaneCheckpoint);
    fn cursor(&self) -> Cursor;
    fn seen(&self) -> &Seen;
    fn earliest_session(&self) -> Option<i64>;
    fn open_windows(&self) -> usize;
}
