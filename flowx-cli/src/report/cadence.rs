//! Cadence gaps: a key that is silent for longer than a multiple of its median interval, in event time.
//!
//! The median is known only at the end, so each key keeps its longest silences as candidates.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use foldhash::HashMap;
use serde::Serialize;

use crate::histogram::Histogram;
use crate::input::Key;
use crate::replay::{Time, key_json};

const MAX_KEYS: usize = 10_000;
/// The longest silences kept for each key, and the gaps listed in all.
const MAX_GAPS: usize = 200;
/// Times wait among so many others of their key, so that everyday disorder does not distort intervals.
const REORDER: usize = 32;
/// With fewer intervals, none is usual.
const MIN_INTERVALS: u64 = 4;

#[derive(Serialize)]
pub struct Gap {
    #[serde(serialize_with = "key_json")]
    pub key: Key,
    pub from: Time,
    pub to: Time,
    pub usual_us: i64,
    /// Whether the key was still silent when the input ended.
    pub open: bool,
}

#[derive(Serialize)]
pub struct Gaps {
    /// The longest first.
    pub gaps: Vec<Gap>,
    /// Whether there are more gaps than these, or keys that were not followed.
    pub incomplete: bool,
}

#[derive(Default)]
struct Source {
    waiting: BinaryHeap<Reverse<i64>>,
    /// The first and last time that has left `waiting`.
    span: Option<(i64, i64)>,
    intervals: Histogram,
    silences: Vec<(i64, i64)>,
    /// The longest silence that was not kept.
    floor: i64,
}

impl Source {
    fn observe(&mut self, time: i64) {
        let (first, last) = self.span.unwrap_or((time, time));
        self.span = Some((first.min(time), last.max(time)));
        if time > last {
            self.intervals.add(time - last);
            self.keep(last, time);
        } else if time < first {
            self.keep(time, first);
        } else if time < last
            && let Some(at) = self.silences.iter().position(|(from, to)| *from < time && time < *to)
        {
            let (from, to) = self.silences.swap_remove(at);
            self.keep(from, time);
            self.keep(time, to);
        }
    }

    fn keep(&mut self, from: i64, to: i64) {
        if to - from > self.floor {
            self.silences.push((from, to));
        }
        if self.silences.len() >= 2 * MAX_GAPS {
            self.silences.sort_unstable_by_key(|(from, to)| (Reverse(to - from), *from));
            self.floor =
                self.silences.drain(MAX_GAPS..).map(|(from, to)| to - from).fold(self.floor, i64::max);
        }
    }
}

#[derive(Default)]
pub struct Cadence {
    sources: HashMap<Key, Source>,
    has_missed_keys: bool,
    newest: Option<i64>,
}

impl Cadence {
    pub fn add(&mut self, key: &Key, time: i64) {
        self.newest = self.newest.max(Some(time));
        if let Some(source) = self.sources.get_mut(key) {
            source.waiting.push(Reverse(time));
            if source.waiting.len() > REORDER
                && let Some(Reverse(earliest)) = source.waiting.pop()
            {
                source.observe(earliest);
            }
        } else if self.sources.len() < MAX_KEYS {
            self.sources.entry(key.clone()).or_default().waiting.push(Reverse(time));
        } else {
            self.has_missed_keys = true;
        }
    }

    pub fn gaps(self, factor: f64) -> Gaps {
        let (mut gaps, mut incomplete) = (Vec::new(), self.has_missed_keys);
        for (key, mut source) in self.sources {
            while let Some(Reverse(time)) = source.waiting.pop() {
                source.observe(time);
            }
            if source.intervals.count() < MIN_INTERVALS {
                continue;
            }
            let usual_us = source.intervals.quantile(500);
            let is_gap = |length: i64| length as f64 > usual_us as f64 * factor;
            incomplete |= is_gap(source.floor);
            let trailing = source.span.zip(self.newest).map(|((_, last), newest)| (last, newest, true));
            for (from, to, open) in
                source.silences.into_iter().map(|(from, to)| (from, to, false)).chain(trailing)
            {
                if is_gap(to - from) {
                    gaps.push(Gap { key: key.clone(), from: Time(from), to: Time(to), usual_us, open });
                }
            }
            if gaps.len() > MAX_GAPS {
                longest_first(&mut gaps);
                gaps.truncate(MAX_GAPS);
                incomplete = true;
            }
        }
        longest_first(&mut gaps);
        Gaps { gaps, incomplete }
    }
}

fn longest_first(gaps: &mut [Gap]) {
    gaps.sort_by(|a, b| (a.from.0 - a.to.0, a.from, &a.key).cmp(&(b.from.0 - b.to.0, b.from, &b.key)));
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gaps(times: impl IntoIterator<Item = i64>) -> Vec<(i64, i64)> {
        let mut cadence = Cadence::default();
        times.into_iter().for_each(|time| cadence.add(&Key::new(), time));
        cadence.gaps(5.0).gaps.iter().map(|gap| (gap.from.0, gap.to.0)).collect()
    }

    #[test]
    fn a_gap_is_found_among_thousands_of_usual_intervals() {
        assert_eq!(gaps((0..5_000).chain(5_004..6_000).chain(6_010..9_000)), [(5_999, 6_010)]);
    }

    #[test]
    fn records_that_arrive_long_after_fill_the_gap_that_they_left() {
        assert_eq!(gaps((0..100).chain(120..2_000).chain(100..110)), [(109, 120)]);
    }
}
