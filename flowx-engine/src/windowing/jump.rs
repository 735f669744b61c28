//! Finds the one record whose event time has made many others late.

use serde::{Deserialize, Serialize};

use crate::page::EntryId;

/// How many records a jump must make late before it is worth an operator's attention.
const MANY: u64 = 20;

/// A rise of the watermark, by one record, that closed a window or was the lane's first. A stored format.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Jump {
    /// The entry that held the record.
    pub entry: EntryId,
    /// The event time that the record counted for.
    pub time: i64,
    /// The watermark before it.
    pub from: i64,
    /// How many late records would not have been behind that watermark.
    pub made_late: u64,
}

#[derive(Default)]
pub(super) struct JumpWatch {
    /// The last such rise.
    suspect: Option<Jump>,
    /// A rise that has made many records late.
    pub culprit: Option<Jump>,
    /// Whether it has made one late since a window last closed.
    is_harming: bool,
}

impl JumpWatch {
    pub fn new(culprit: Option<Jump>) -> Self {
        Self {
            culprit,
            ..Self::default()
        }
    }

    pub fn suspect(&mut self, entry: EntryId, time: i64, from: i64) {
        // A whole window without a victim shows that event time has caught up with the jump.
        if !std::mem::take(&mut self.is_harming) {
            self.culprit.take_if(|culprit| culprit.entry < entry);
        }
        self.suspect = Some(Jump {
            entry,
            time,
            from,
            made_late: 0,
        });
    }

    pub fn note_late(&mut self, time: i64) {
        let explains = |jump: &&mut Jump| (jump.from..jump.time).contains(&time);
        let Some(jump) = self
            .culprit
            .iter_mut()
            .chain(&mut self.suspect)
            .find(explains)
        else {
            return;
        };
        jump.made_late += 1;
        if jump.made_late >= MANY {
            self.culprit = Some(*jump);
            self.is_harming = true;
        }
    }
}
