//! The idle and optional policy: how far a lane's watermark may move without a record.
//!
//! - An *optional* lane follows the slowest required lane.
//! - A lane that has been silent for its `idle` is *idle*. It moves at the pace of the clock, and at
//!   least as far as any other lane has come.
//!
//! There is no clock here. The caller measures each silence, and makes the advances.

use super::{NO_WATERMARK, Outlook};
use crate::trigger::{LaneSpec, Trigger};

/// What a caller knows of a lane in which it has found no new record.
#[derive(Debug, Clone, Copy)]
pub struct Silence {
    /// How many microseconds the silence has lasted. Zero begins a new one.
    pub length: i64,
    /// The lane's present watermark.
    pub watermark: i64,
    /// The highest watermark of the lanes that other shares read, or [`NO_WATERMARK`].
    pub lead_elsewhere: i64,
}

/// The watermarks to which the other lanes call a quiet lane.
///
/// A lane may follow them only if a read that begins afterwards finds nothing. Otherwise it could
/// pass a record that was already in its stream.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Pull {
    /// Where the lane goes because it is optional.
    pub as_optional: i64,
    /// Where the lane goes if it is still idle.
    pub as_idle: i64,
}

impl Pull {
    /// No lane calls for an advance.
    pub const NONE: Self = Self {
        as_optional: NO_WATERMARK,
        as_idle: NO_WATERMARK,
    };

    /// Returns the higher of the two watermarks.
    pub fn furthest(self) -> i64 {
        self.as_optional.max(self.as_idle)
    }
}

/// Follows the silences of a share's lanes, and says what watermark each has earned.
pub struct QuietLanes {
    lanes: Vec<QuietLane>,
}

struct QuietLane {
    is_optional: bool,
    idle_after: Option<i64>,
    /// How far its windows close behind its newest record.
    lag: i64,
    /// The watermark when the present silence began.
    before_silence: Option<i64>,
    idle: Option<Idle>,
}

#[derive(Clone, Copy)]
struct Idle {
    /// The watermark to which the clock has brought the lane, whether or not it was advanced there.
    /// A lane that has never had a watermark has nothing to count from.
    paced: Option<i64>,
    lead_elsewhere: i64,
}

impl QuietLanes {
    /// Begins with no lane silent. Other methods name a lane by its index in `lanes`.
    pub fn new(trigger: &Trigger, lanes: &[LaneSpec]) -> Self {
        let quiet_lane = |spec: &LaneSpec| QuietLane {
            is_optional: trigger.inputs[spec.input].optional,
            idle_after: trigger.inputs[spec.input].idle,
            lag: trigger.lag(spec.input),
            before_silence: None,
            idle: None,
        };
        Self {
            lanes: lanes.iter().map(quiet_lane).collect(),
        }
    }

    /// Keeps a lane from ever becoming idle, because the silence of a flow upstream is no sign that time has passed.
    pub fn never_idle(&mut self, lane: usize) {
        self.lanes[lane].idle_after = None;
    }

    /// Ends a lane's silence, because it has given a record or its input has ended.
    pub fn end_silence(&mut self, lane: usize) {
        self.lanes[lane].before_silence = None;
        self.lanes[lane].idle = None;
    }

    /// Returns whether a silence of this many microseconds makes a lane idle.
    pub fn is_idle_after(&self, lane: usize, length: i64) -> bool {
        self.lanes[lane]
            .idle_after
            .is_some_and(|idle| length >= idle)
    }

    /// Notes that a lane is silent.
    pub fn note_silence(&mut self, lane: usize, silence: Silence) {
        let is_idle = self.is_idle_after(lane, silence.length);
        let lane = &mut self.lanes[lane];
        let before = lane
            .before_silence
            .filter(|_| silence.length != 0)
            .unwrap_or(silence.watermark);
        lane.before_silence = Some(before);
        lane.idle = is_idle.then(|| Idle {
            paced: (before != NO_WATERMARK).then(|| before.saturating_add(silence.length)),
            lead_elsewhere: silence.lead_elsewhere,
        });
    }

    /// Returns how long a lane's present silence must last for the clock alone to bring it to
    /// `watermark`, or `None` if no silence would.
    pub fn silence_to_reach(&self, lane: usize, watermark: i64) -> Option<i64> {
        let lane = &self.lanes[lane];
        let before = lane
            .before_silence
            .filter(|before| *before != NO_WATERMARK)?;
        Some(lane.idle_after?.max(watermark.saturating_sub(before)))
    }

    /// Returns whether a lane follows the others at present, because it is optional or idle.
    pub fn follows_others(&self, lane: usize) -> bool {
        self.lanes[lane].is_optional || self.lanes[lane].idle.is_some()
    }

    /// Returns how far the other lanes call a lane, given the scan's outlook for it.
    pub fn pull(&self, lane: usize, outlook: Outlook) -> Pull {
        let lane = &self.lanes[lane];
        let as_idle = |idle: Idle| {
            let paced = self
                .latest_paced_time()
                .map_or(NO_WATERMARK, |time| time.saturating_sub(lane.lag));
            idle.lead_elsewhere.max(outlook.lead).max(paced)
        };
        Pull {
            as_optional: if lane.is_optional {
                outlook.required
            } else {
                NO_WATERMARK
            },
            as_idle: lane.idle.map_or(NO_WATERMARK, as_idle),
        }
    }

    /// Returns the watermark that a silent lane has earned, by the clock and by a pull that a read
    /// has confirmed. It may be below the lane's present one.
    pub fn earned(&self, lane: usize, confirmed: Pull) -> i64 {
        match self.lanes[lane].idle {
            Some(idle) => confirmed.furthest().max(idle.paced.unwrap_or(NO_WATERMARK)),
            None => confirmed.as_optional,
        }
    }

    /// The highest event time to which the clock has brought any idle lane.
    fn latest_paced_time(&self) -> Option<i64> {
        self.lanes
            .iter()
            .filter_map(|lane| Some(lane.idle?.paced?.saturating_add(lane.lag)))
            .max()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ALONE: Outlook = Outlook {
        due: None,
        required: NO_WATERMARK,
        lead: NO_WATERMARK,
    };

    fn idle_after(idle: i64, lag: i64) -> QuietLane {
        QuietLane {
            is_optional: false,
            idle_after: Some(idle),
            lag,
            before_silence: None,
            idle: None,
        }
    }

    fn silence(length: i64, watermark: i64) -> Silence {
        Silence {
            length,
            watermark,
            lead_elsewhere: NO_WATERMARK,
        }
    }

    #[test]
    fn an_idle_lane_counts_from_the_watermark_before_its_silence() {
        let mut quiet = QuietLanes {
            lanes: vec![idle_after(10, 0)],
        };
        quiet.note_silence(0, silence(0, 100));
        quiet.note_silence(0, silence(9, 100));
        assert_eq!(quiet.earned(0, Pull::NONE), NO_WATERMARK);
        quiet.note_silence(0, silence(10, 100));
        assert_eq!(quiet.earned(0, Pull::NONE), 110);
        quiet.note_silence(0, silence(25, 110));
        assert_eq!(quiet.earned(0, Pull::NONE), 125);
        assert_eq!(quiet.silence_to_reach(0, 103), Some(10));
        assert_eq!(quiet.silence_to_reach(0, 160), Some(60));
    }

    #[test]
    fn a_lane_that_never_had_a_record_keeps_up_with_another_idle_lane() {
        let mut quiet = QuietLanes {
            lanes: vec![idle_after(10, 5), idle_after(10, 2)],
        };
        quiet.note_silence(0, silence(20, 100));
        quiet.note_silence(1, silence(20, NO_WATERMARK));
        assert_eq!(quiet.earned(1, Pull::NONE), NO_WATERMARK);
        assert_eq!(quiet.earned(1, quiet.pull(1, ALONE)), 100 + 20 + 5 - 2);
    }

    #[test]
    fn a_record_cancels_the_pull_on_an_idle_lane_but_not_on_an_optional_one() {
        let mut quiet = QuietLanes {
            lanes: vec![QuietLane {
                is_optional: true,
                ..idle_after(10, 0)
            }],
        };
        quiet.note_silence(0, silence(10, 0));
        let pull = quiet.pull(
            0,
            Outlook {
                required: 50,
                lead: 80,
                ..ALONE
            },
        );
        assert_eq!(quiet.earned(0, pull), 80);
        quiet.end_silence(0);
        assert_eq!(quiet.earned(0, pull), 50);
    }
}
