//! Chooses the gaps to show, among the pauses that the engine finds in each source.
//!
//! A source is a named input, or else a key. Unless declared, its usual interval is the median, which
//! is known only at the end, so each source keeps its longest pauses as candidates.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use flowx::Reason;
use flowx_engine::windowing::Pauses;
use foldhash::HashMap;

use crate::histogram::Histogram;
use crate::input::Key;
use crate::results::{Gap, Gaps, Seen, Time};

const MAX_KEYS: usize = 10_000;
/// The longest silences kept for each key, and the gaps listed in all.
const MAX_GAPS: usize = 200;
/// Times wait among so many others of their key, so that everyday disorder does not distort intervals.
const REORDER: usize = 32;
/// With fewer intervals, none is usual.
const MIN_INTERVALS: u64 = 4;

struct Source {
    waiting: BinaryHeap<Reverse<i64>>,
    /// These two know only the times that have left `waiting`.
    intervals: Histogram,
    pauses: Pauses,
}

impl Default for Source {
    fn default() -> Self {
        Self {
            waiting: BinaryHeap::new(),
            intervals: Histogram::default(),
            pauses: Pauses::longest(MAX_GAPS),
        }
    }
}

impl Source {
    fn add(&mut self, time: i64) {
        self.waiting.push(Reverse(time));
        if self.waiting.len() > REORDER
            && let Some(Reverse(earliest)) = self.waiting.pop()
        {
            self.observe(earliest);
        }
    }

    fn observe(&mut self, time: i64) {
        if let Some(interval) = self.pauses.observe(time) {
            self.intervals.add(interval);
        }
    }
}

#[derive(Default)]
pub struct Cadence {
    /// By lane: a name, and the longest normal pause if it is declared. Without any, keys are followed.
    inputs: Vec<(String, Option<i64>, Source)>,
    keys: HashMap<Key, Source>,
    /// The longest normal pause of every key.
    declared: Option<i64>,
    has_missed_keys: bool,
    /// The oldest and the newest time of any source.
    span: Option<(i64, i64)>,
}

impl Cadence {
    pub fn of_keys(declared: Option<i64>) -> Self {
        Self {
            declared,
            ..Self::default()
        }
    }

    pub fn of_inputs(inputs: impl Iterator<Item = (String, Option<i64>)>) -> Self {
        let inputs = inputs
            .map(|(name, declared)| (name, declared, Source::default()))
            .collect();
        Self {
            inputs,
            ..Self::default()
        }
    }

    pub fn record(&mut self, seen: &Seen<'_>) {
        // A late record still shows that its source was alive. One from the future shows nothing.
        if seen.reason != Some(Reason::Future) {
            self.add(seen.lane, &seen.event.key, seen.event.time);
        }
    }

    fn add(&mut self, lane: usize, key: &Key, time: i64) {
        let (oldest, newest) = self.span.unwrap_or((time, time));
        self.span = Some((oldest.min(time), newest.max(time)));
        if let Some(source) = self
            .inputs
            .get_mut(lane)
            .map(|input| &mut input.2)
            .or_else(|| self.keys.get_mut(key))
        {
            source.add(time);
        } else if self.keys.len() < MAX_KEYS {
            self.keys.entry(key.clone()).or_default().add(time);
        } else {
            self.has_missed_keys = true;
        }
    }

    pub fn gaps(self, factor: f64) -> Gaps {
        let Some((oldest, newest)) = self.span else {
            return Gaps::default();
        };
        let mut gaps = Vec::new();
        let mut incomplete = self.has_missed_keys;
        let inputs = self
            .inputs
            .into_iter()
            .map(|(name, declared, source)| (Some(name), Key::new(), declared, source));
        let keys = self
            .keys
            .into_iter()
            .map(|(key, source)| (None, key, self.declared, source));
        for (input, key, declared, mut source) in inputs.chain(keys) {
            while let Some(Reverse(time)) = source.waiting.pop() {
                source.observe(time);
            }
            let median =
                (source.intervals.count() >= MIN_INTERVALS).then(|| source.intervals.quantile(500));
            let Some(usual_us) = median.or(declared) else {
                continue;
            };
            let is_gap = |length: i64| {
                declared.map_or(length as f64 > usual_us as f64 * factor, |longest| {
                    length > longest
                })
            };
            incomplete |= is_gap(source.pauses.floor());
            let (first, last) = source.pauses.span().unwrap_or((oldest, oldest));
            // Keys come and go, but an input is expected from the start.
            let leading = input.as_ref().map(|_| (oldest, first));
            let closed = source
                .pauses
                .kept()
                .iter()
                .copied()
                .chain(leading)
                .map(|(from, to)| (from, to, false));
            for (from, to, open) in closed.chain([(last, newest, true)]) {
                if is_gap(to - from) {
                    gaps.push(Gap {
                        input: input.clone(),
                        key: key.clone(),
                        from: Time(from),
                        to: Time(to),
                        usual_us,
                        open,
                    });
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
    gaps.sort_by(|a, b| {
        (a.from.0 - a.to.0, a.from, &a.input, &a.key).cmp(&(
            b.from.0 - b.to.0,
            b.from,
            &b.input,
            &b.key,
        ))
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gaps(times: impl IntoIterator<Item = i64>) -> Vec<(i64, i64)> {
        let mut cadence = Cadence::of_keys(None);
        times
            .into_iter()
            .for_each(|time| cadence.add(0, &Key::new(), time));
        cadence
            .gaps(5.0)
            .gaps
            .iter()
            .map(|gap| (gap.from.0, gap.to.0))
            .collect()
    }

    #[test]
    fn a_gap_is_found_among_thousands_of_usual_intervals() {
        assert_eq!(
            gaps((0..5_000).chain(5_004..6_000).chain(6_010..9_000)),
            [(5_999, 6_010)]
        );
    }

    #[test]
    fn records_that_arrive_long_after_fill_the_gap_that_they_left() {
        assert_eq!(
            gaps((0..100).chain(120..2_000).chain(100..110)),
            [(109, 120)]
        );
    }
}
