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
    /// Entries of unknown time were never read. The next record tells how far `partial_until` reaches.
    pub gap_unmeasured: bool,
}

impl Checkpoint {
    /// The checkpoint of a subscription that begins at `cursor`.
    pub fn at(cursor: Cursor) -> Self {
        let point = Point { cursor, watermark: NO_WATERMARK };
        let mark = Mark { resume: point, settled: point, removed: BTreeMap::new() };
        Self { mark, advances: Vec::new(), partial_until: None, gap_unmeasured: false }
    }

    /// Notes that entries were never read, none of which arrived after `last_arrival`.
    pub fn note_gap(&mut self, last_arrival: Option<EventTime>, max_ahead: Option<i64>) {
        match last_arrival.zip(max_ahead) {
            Some((arrival, max_ahead)) => {
                self.partial_until =
                    self.partial_until.max(Some(arrival.as_micros().saturating_add(max_ahead)));
            }
            None => self.gap_unmeasured = true,
        }
    }

    /// Goes on from `cursor` after a loss. If the stream was `rewound`, later positions mean nothing any more.
    pub fn rebase(&mut self, cursor: Cursor, rewound: bool) {
        self.mark.resume.cursor = cursor;
        if rewound {
            self.mark.settled.cursor = cursor;
            self.advances.clear();
        }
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
