//! Finds the pauses in an input's cadence: the stretches of event time between one observation and the next.

use std::cmp::Reverse;

/// The long pauses among the times that have been observed so far, in microseconds.
///
/// Times are best given in order. One that comes after a later one divides the pause in which it falls.
#[derive(Debug, Clone)]
pub struct Pauses {
    /// The lowest and the highest time.
    span: Option<(i64, i64)>,
    kept: Vec<(i64, i64)>,
    floor: i64,
    /// How many are sure to be kept.
    limit: usize,
}

impl Pauses {
    /// Keeps every pause that is longer than `cadence`.
    pub(crate) fn longer_than(cadence: i64) -> Self {
        Self {
            span: None,
            kept: Vec::new(),
            floor: cadence,
            limit: usize::MAX,
        }
    }

    /// Keeps at least the `limit` longest pauses, and fewer than twice as many.
    pub fn longest(limit: usize) -> Self {
        Self {
            limit,
            ..Self::longer_than(0)
        }
    }

    /// Takes the time of an observation. If it is the newest, returns how long after the one before it comes.
    #[inline]
    pub fn observe(&mut self, time: i64) -> Option<i64> {
        let (first, last) = self.span.unwrap_or((time, time));
        self.span = Some((first.min(time), last.max(time)));
        if time > last {
            self.keep(last, time);
            return Some(time - last);
        }
        if time < first {
            self.keep(time, first);
        } else if time < last
            && let Some(at) = self
                .kept
                .iter()
                .position(|(from, to)| *from < time && time < *to)
        {
            let (from, to) = self.kept.swap_remove(at);
            self.keep(from, time);
            self.keep(time, to);
        }
        None
    }

    #[inline]
    fn keep(&mut self, from: i64, to: i64) {
        if to - from > self.floor {
            self.kept.push((from, to));
        }
        if self.kept.len() / 2 >= self.limit {
            self.kept
                .sort_unstable_by_key(|(from, to)| (Reverse(to - from), *from));
            self.floor = self
                .kept
                .drain(self.limit..)
                .map(|(from, to)| to - from)
                .fold(self.floor, i64::max);
        }
    }

    /// Returns the lowest and the highest time, once there is one.
    pub fn span(&self) -> Option<(i64, i64)> {
        self.span
    }

    /// Returns the length up to which a pause may have been left out.
    pub fn floor(&self) -> i64 {
        self.floor
    }

    /// Returns the bounds of each pause that was kept. They are in order if the times were, and there is no limit.
    pub fn kept(&self) -> &[(i64, i64)] {
        &self.kept
    }
}
