//! Finds records from the future in a file that does not say when its records arrived.
//!
//! A host compares a record's time with its arrival. Here its neighbours stand in for that: a record is from
//! the future if it leaps a day or more ahead of them, and the records after it go on where the file was.
//! Only a record that leaps is held, until enough of those have been read.

use std::collections::VecDeque;

use flowx::Reason;
use flowx_spec::format_time;

use super::rules::DAY;
use crate::input::{Event, Fault, Place};

/// How many later records are asked, and how many of them must be usable ones of the same input.
const WITNESSES: usize = 8;
const FEWEST_WITNESSES: usize = 2;
/// A leap is this many times the span of the records around it, so sparse data has none.
const LEAP_FACTOR: i64 = 10;

pub struct Held {
    pub place: Place,
    pub fault: Option<Fault>,
    pub lane: Option<usize>,
    pub event: Event,
}

pub struct Lookahead {
    /// A record that is no further ahead than this makes no other late.
    reach: i64,
    /// The highest event time that has been let through, for each lane.
    newest: Vec<Option<i64>>,
    held: VecDeque<Held>,
    has_ended: bool,
}

impl Lookahead {
    pub fn new(reach: i64) -> Self {
        Self {
            reach,
            newest: Vec::new(),
            held: VecDeque::new(),
            has_ended: false,
        }
    }

    /// Whether the record that was just read can go on at once. If not, [`hold`](Self::hold) it.
    #[inline]
    pub fn lets_pass(&mut self, lane: Option<usize>, event: &Event, fault: &Option<Fault>) -> bool {
        self.held.is_empty() && (fault.is_some() || self.admits_step(lane, event.time))
    }

    pub fn hold(&mut self, record: Held) {
        self.held.push_back(record);
    }

    /// Notes the end of the input, and says whether records are still held.
    pub fn end(&mut self) -> bool {
        self.has_ended = true;
        !self.held.is_empty()
    }

    /// The first record that is held, once it can be judged.
    #[inline]
    pub fn release(&mut self) -> Option<Held> {
        let first = self.held.front()?;
        let lane = first.lane;
        let time = first.event.time;
        if first.fault.is_some() || self.admits_step(lane, time) {
            return self.held.pop_front();
        } else if self.held.len() <= WITNESSES && !self.has_ended {
            return None;
        }
        let mut first = self.held.pop_front()?;
        if self.is_left_behind(lane, time) {
            let detail = format!(
                "{} is far ahead of the records around it; --max-ahead off keeps it",
                format_time(time)
            );
            first.fault = Some(Fault::new(Reason::Future, detail));
        } else {
            *self.newest(lane) = Some(time);
        }
        Some(first)
    }

    /// Lets a time through, unless it leaps or is its lane's first.
    #[inline]
    fn admits_step(&mut self, lane: Option<usize>, time: i64) -> bool {
        let newest = self
            .newest(lane)
            .as_mut()
            .filter(|newest| time - **newest < DAY);
        newest.map(|newest| *newest = time.max(*newest)).is_some()
    }

    /// Whether the held records go on far behind `time`. Their median speaks for them, as one may be wrong too.
    fn is_left_behind(&mut self, lane: Option<usize>, time: i64) -> bool {
        let witnesses = self
            .held
            .iter()
            .filter(|held| held.lane == lane && held.fault.is_none());
        let mut times: Vec<_> = witnesses.map(|held| held.event.time).collect();
        if times.len() < FEWEST_WITNESSES {
            return false;
        }
        times.sort_unstable();
        let after = times[times.len() / 2];
        let before = self.newest(lane).unwrap_or(times[0]);
        let lead = time - after.max(before);
        // Where times are dates, a day is the smallest step that there is.
        let smallest_step = if time % DAY == 0 && before % DAY == 0 {
            DAY
        } else {
            0
        };
        let span = (after - before).abs().max(smallest_step);
        time - before >= DAY && lead > self.reach && lead > LEAP_FACTOR * span
    }

    #[inline]
    fn newest(&mut self, lane: Option<usize>) -> &mut Option<i64> {
        let lane = lane.unwrap_or(0);
        self.newest.resize(self.newest.len().max(lane + 1), None);
        &mut self.newest[lane]
    }
}
