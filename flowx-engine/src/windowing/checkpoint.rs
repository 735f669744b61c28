//! The checkpoint: enough to rebuild every unfinished window, and to run no finished one again.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{
    ClockReadings, END_OF_TIME, Frontier, Inherited, JoinCounts, Jump, Malformation, NO_WATERMARK,
    Passed, Released,
};
use crate::chain::Seen;
use crate::page::{Cursor, EntryId};
use crate::rules::{RuleHistory, Rules};
use crate::time::EventTime;

/// A place between two entries, and the watermark in force there.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Point {
    /// The place in the stream.
    pub cursor: Cursor,
    /// The lane's watermark there.
    pub watermark: i64,
    /// The stamped events before it.
    #[serde(default, skip_serializing_if = "Seen::is_empty")]
    pub seen: Seen,
}

/// A share's checkpoint. A stored format.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    /// The share's lanes, in order.
    pub lanes: Vec<LaneCheckpoint>,
    /// Every window released by then is finished; or, for a contributor, stored.
    pub released: Released,
    /// A join's totals.
    pub joined: JoinCounts,
}

/// The checkpoint to write once everything produced before this moment is finished.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Mark {
    /// Where each of the share's lanes stands.
    pub lanes: Vec<LaneMark>,
    /// How far windows have been released.
    pub released: Released,
    /// A join's totals.
    pub joined: JoinCounts,
}

impl Checkpoint {
    /// Whether `mark` is a step forward, and no lane's is a step back.
    pub fn is_behind(&self, mark: &Mark) -> bool {
        let pairs = || self.lanes.iter().map(|lane| &lane.mark).zip(&mark.lanes);
        pairs().all(|(stored, new)| new.has_reached(stored))
            && (self.released != mark.released || pairs().any(|(stored, new)| stored != new))
    }

    /// Moves to a mark, and forgets what no restart from there will need.
    pub fn move_to(&mut self, mark: Mark) {
        self.lanes
            .iter_mut()
            .zip(mark.lanes)
            .for_each(|(lane, mark)| lane.move_to(mark));
        self.released = mark.released;
        self.joined = mark.joined;
    }

    /// What the merge needs to know of a contributor's checkpoint.
    pub fn frontier(&self) -> Frontier {
        let of = |lane: &LaneCheckpoint| lane.frontier_at(self.released.watermark, lane.mark.live);
        let passed = Passed {
            all: self.released.watermark,
            live: NO_WATERMARK,
        };
        self.lanes.iter().map(of).fold(
            Frontier {
                passed,
                partial_until: None,
                ended_at: None,
            },
            Frontier::and,
        )
    }
}

/// One lane's part of a [`Mark`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LaneMark {
    /// Before the first entry of any window that `settled.watermark` does not close; at most `settled`.
    pub resume: Point,
    /// Every window closed and every record diverted before this point is finished.
    pub settled: Point,
    /// How many records each stage has removed before `settled`.
    pub removed: BTreeMap<String, u64>,
    /// How many records were diverted before `settled`, by reason.
    pub diverted: BTreeMap<String, u64>,
    /// How many relayed events were left out before `settled`, because they came more than once.
    #[serde(default)]
    pub repeats: u64,
    /// The settled watermark; or, once the input has ended, the last before that.
    pub live: i64,
    /// For a cadence, the last observation before every open window.
    pub observed: Option<i64>,
}

impl LaneMark {
    /// Whether this is no step back from `other`. A rebuilt scan is behind until it reaches `settled` again.
    fn has_reached(&self, other: &Self) -> bool {
        self.settled.cursor.id >= other.settled.cursor.id
            && self.settled.watermark >= other.settled.watermark
    }
}

/// One lane's part of a [`Checkpoint`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LaneCheckpoint {
    /// The lane's number in its trigger.
    pub number: u16,
    /// The index of its input and its partition, where a source may add partitions and so change its number.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slot: Option<(usize, u16)>,
    /// What its source has asked to have kept.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source_state: Option<String>,
    /// Where it stands.
    #[serde(flatten)]
    pub mark: LaneMark,
    /// The watermarks set without a record since `resume`, each with the entry that it follows.
    pub advances: Vec<(EntryId, i64)>,
    /// Windows that start at or before this could have held entries that were never read.
    pub partial_until: Option<i64>,
    /// Entries up to just after this one were never read. The first record beyond it tells how far `partial_until` reaches.
    pub gap_through: Option<EntryId>,
    /// `None` in format 1, where the subscription's declaration has the only rules that there were.
    #[serde(default)]
    pub rules: Option<RuleHistory>,
    /// The readings of the host's clock that bound entries which have no arrival time.
    #[serde(default)]
    pub clock: ClockReadings,
    /// A fold has counted the entries up to this one. If the stream has lost them and they come again, they are duplicates.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub folded_through: Option<EntryId>,
    /// What it has taken over from an earlier subscription.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inherited: Option<Inherited>,
    /// Where the lane began to read, unless its stream has lost entries since.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub began: Option<Cursor>,
    /// No later entry has been acted on. It is stored when a host leaves in good order, and removed when one begins.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub acted_through: Option<EntryId>,
    /// For each origin, how many of its events were emitted before the lane began after them, or lost some.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub excused: Vec<(i64, u64)>,
    /// For a status: the record that is making many others late.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub jump: Option<Jump>,
    /// For a status: why records were malformed, from the latest.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub malformed: Vec<Malformation>,
}

impl LaneCheckpoint {
    /// The checkpoint of a lane that begins at `cursor`.
    pub fn at(number: u16, cursor: Cursor) -> Self {
        let point = Point {
            cursor,
            watermark: NO_WATERMARK,
            seen: Seen::default(),
        };
        let mark = LaneMark {
            resume: point.clone(),
            settled: point,
            removed: BTreeMap::new(),
            diverted: BTreeMap::new(),
            repeats: 0,
            live: NO_WATERMARK,
            observed: None,
        };
        Self {
            number,
            slot: None,
            source_state: None,
            mark,
            advances: Vec::new(),
            partial_until: None,
            gap_through: None,
            rules: None,
            clock: ClockReadings::default(),
            folded_through: None,
            inherited: None,
            began: None,
            acted_through: None,
            excused: Vec::new(),
            jump: None,
            malformed: Vec::new(),
        }
    }

    /// Gives a checkpoint of format 1 what later ones keep. Its entries were placed under `rules`, and under no clock.
    pub fn upgrade(&mut self, rules: Rules) {
        if self.rules.is_none() {
            self.rules = Some(RuleHistory::new(rules));
            self.clock = ClockReadings::unbounded_through(self.mark.settled.cursor.id);
        }
    }

    /// Begins a new lane at this watermark, so that a record of a window which it closes is late.
    pub fn begin_at(&mut self, watermark: i64) {
        self.mark.resume.watermark = watermark;
        self.mark.settled.watermark = watermark;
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
        self.began = None;
        self.acted_through = None;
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
        self.advances
            .iter_mut()
            .for_each(|(after, _)| *after = tail.id.min(*after));
        self.gap_through = self.gap_through.map(|through| through.min(tail.id));
        self.rules
            .iter_mut()
            .for_each(|rules| rules.pull_back(tail.id));
        self.clock.pull_back(tail.id);
        self.inherited
            .iter_mut()
            .for_each(|inherited| inherited.through = inherited.through.min(tail.id));
    }

    pub(super) fn frontier_at(&self, watermark: i64, live: i64) -> Frontier {
        Frontier {
            passed: Passed {
                all: watermark,
                live,
            },
            partial_until: self.gap_through.map(|_| i64::MAX).or(self.partial_until),
            ended_at: (watermark == END_OF_TIME).then_some(live),
        }
    }

    /// The last entry of a lane whose input has ended.
    pub fn ended_after(&self) -> Option<EntryId> {
        let settled = (self.mark.settled.cursor.id, self.mark.settled.watermark);
        let mut places = self.advances.iter().chain([&settled]);
        places
            .find(|(_, watermark)| *watermark == END_OF_TIME)
            .map(|(after, _)| *after)
    }

    /// Records an advance after the entry `after`.
    pub fn add_advance(&mut self, after: EntryId, watermark: i64) {
        // The end leaves the advance before it, which decides which empty windows run.
        self.advances
            .pop_if(|(earlier, _)| *earlier == after && watermark != END_OF_TIME);
        self.advances.push((after, watermark));
    }

    /// Moves to `mark`, and forgets the advances, rules and readings that no restart will replay.
    fn move_to(&mut self, mark: LaneMark) {
        self.advances
            .retain(|(_, watermark)| *watermark > mark.resume.watermark);
        self.rules
            .iter_mut()
            .for_each(|rules| rules.forget_through(mark.resume.cursor.id));
        self.clock.forget_through(mark.resume.cursor.id);
        self.mark = mark;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(number: u64) -> EntryId {
        EntryId::new(number, 0)
    }

    fn cursor(number: u64) -> Cursor {
        Cursor {
            id: entry(number),
            ..Cursor::default()
        }
    }

    fn lane(number: u64, watermark: i64) -> LaneCheckpoint {
        let mut lane = LaneCheckpoint::at(0, cursor(number));
        lane.begin_at(watermark);
        lane
    }

    fn mark(lanes: [(u64, i64); 2]) -> Mark {
        let marks = lanes.map(|(number, watermark)| lane(number, watermark).mark);
        Mark {
            lanes: marks.into(),
            released: Released::default(),
            joined: JoinCounts::default(),
        }
    }

    #[test]
    fn a_checkpoint_moves_only_if_some_lane_goes_forward_and_none_back() {
        let stored = Checkpoint {
            lanes: vec![lane(5, 50), lane(5, 50)],
            ..Checkpoint::default()
        };
        for (lanes, moves) in [
            ([(5, 50), (5, 50)], false),
            ([(6, 50), (5, 50)], true),
            ([(5, 50), (5, 51)], true),
            ([(6, 60), (4, 50)], false),
            ([(6, 60), (6, 49)], false),
        ] {
            assert_eq!(stored.is_behind(&mark(lanes)), moves, "{lanes:?}");
        }
        let mut released = mark([(5, 50), (5, 50)]);
        released.released.watermark = 50;
        assert!(stored.is_behind(&released));
    }

    #[test]
    fn an_advance_replaces_the_last_one_after_its_entry_unless_it_is_the_end() {
        let mut lane = lane(1, 0);
        for (after, watermark) in [(1, 10), (2, 20), (2, 30)] {
            lane.add_advance(entry(after), watermark);
        }
        assert_eq!(lane.ended_after(), None);
        lane.add_advance(entry(2), END_OF_TIME);
        let kept = [(entry(1), 10), (entry(2), 30), (entry(2), END_OF_TIME)];
        assert_eq!(lane.advances, kept);
        assert_eq!(lane.ended_after(), Some(entry(2)));

        lane.move_to(self::lane(2, 30).mark);
        assert_eq!(lane.advances, kept[2..]);
    }

    #[test]
    fn a_replay_lasts_to_the_settled_entry_or_the_last_advance() {
        let mut lane = lane(3, 0);
        let replays = |lane: &LaneCheckpoint| [2, 3, 4, 5].map(|at| lane.reaches_past(entry(at)));
        assert_eq!(replays(&lane), [true, false, false, false]);
        lane.add_advance(entry(5), 10);
        assert_eq!(replays(&lane), [true, true, true, false]);
        lane.pull_back(cursor(2));
        assert_eq!(replays(&lane), [false; 4]);
    }

    #[test]
    fn only_a_lane_that_has_ended_says_where() {
        let ended_at = |watermark| lane(1, 0).frontier_at(watermark, 7).ended_at;
        assert_eq!([ended_at(9), ended_at(END_OF_TIME)], [None, Some(7)]);
    }
}
