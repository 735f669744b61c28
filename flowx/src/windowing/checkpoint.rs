//! The checkpoint: enough to rebuild every unfinished window, and to run no finished one again.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::NO_WATERMARK;
use crate::{Cursor, EntryId, EventTime};

/// A place between two entries, and the watermark in force there.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Point {
    pub cursor: Cursor,
    pub watermark: i64,
}

/// The checkpoint to write once everything produced before this moment is finished.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    /// Before the first entry of any window that `settled.watermark` does not close; at most `settled`.
    pub resume: Point,
    /// Every window closed and every record diverted before this point is finished.
    pub settled: Point,
    /// How many records each stage has removed before `settled`.
    pub removed: BTreeMap<String, u64>,
}

impl Mark {
    /// Whether this is no step back from `other`. A rebuilt scan is behind until it reaches `settled` again.
    pub fn has_reached(&self, other: &Self) -> bool {
        self.settled.cursor.id >= other.settled.cursor.id && self.settled.watermark >= other.settled.watermark
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    #[serde(flatten)]
    pub mark: Mark,
    /// The watermarks set without a record since `resume`, each with the entry that it follows.
    pub advances: Vec<(EntryId, i64)>,
    /// Windows that start at or before this could have held entries that were never read.
    pub partial_until: Option<i64>,
    /// Entries up to just after this one were never read. The first record beyond it tells how far `partial_until` reaches.
    pub gap_through: Option<EntryId>,
}

impl Checkpoint {
    /// The checkpoint of a subscription that begins at `cursor`.
    pub fn at(cursor: Cursor) -> Self {
        let point = Point { cursor, watermark: NO_WATERMARK };
        let mark = Mark { resume: point, settled: point, removed: BTreeMap::new() };
        Self { mark, advances: Vec::new(), partial_until: None, gap_through: None }
    }

    /// Notes that the entries before the start were skipped, the last of which arrived at `last_arrival`.
    pub fn note_skipped(&mut self, last_arrival: Option<EventTime>, max_ahead: Option<i64>) {
        match last_arrival.zip(max_ahead) {
            Some((arrival, max_ahead)) => {
                self.partial_until = Some(arrival.as_micros().saturating_add(max_ahead))
            }
            None => self.gap_through = Some(self.mark.resume.cursor.id),
        }
    }

    /// Goes on from `cursor` after entries were lost, none of them after the entry that follows `through`.
    pub fn rebase(&mut self, cursor: Cursor, through: EntryId) {
        self.mark.resume.cursor = cursor;
        // The settled entry may be among the lost, so no replay is to look for it.
        self.mark.settled.cursor.hash = None;
        self.gap_through = self.gap_through.max(Some(through));
    }

    /// Whether it names an entry after this one, up to which a scan is replaying.
    pub fn reaches_past(&self, entry: EntryId) -> bool {
        entry < self.mark.settled.cursor.id || self.advances.iter().any(|(after, _)| entry < *after)
    }

    /// Moves every later place back to `tail`, since what followed it is lost.
    pub fn pull_back(&mut self, tail: Cursor) {
        if tail.id < self.mark.settled.cursor.id {
            self.mark.settled.cursor = tail;
        }
        self.advances.iter_mut().for_each(|(after, _)| *after = tail.id.min(*after));
        self.gap_through = self.gap_through.map(|through| through.min(tail.id));
    }

    /// Records an advance after the entry `after`.
    pub fn add_advance(&mut self, after: EntryId, watermark: i64) {
        self.advances.pop_if(|(earlier, _)| *earlier == after);
        self.advances.push((after, watermark));
    }

    /// Moves to `mark`, and forgets the advances that no restart will replay.
    pub fn move_to(&mut self, mark: Mark) {
        self.advances.retain(|(_, watermark)| *watermark > mark.resume.watermark);
        self.mark = mark;
    }
}
