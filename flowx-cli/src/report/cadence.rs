//! Cadence gaps: a source that is silent for longer than a multiple of its usual interval, in event time.
//!
//! A source is a named input, or else a key. Unless declared, its usual interval is the median, which
//! is known only at the end, so each source keeps its longest silences as candidates.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use flowx::Reason;
use flowx_spec::format_duration;
use foldhash::HashMap;
use serde::Serialize;

use crate::histogram::Histogram;
use crate::input::Key;
use crate::replay::{Seen, Time, key_json, label};
use crate::terminal::printable;

const MAX_KEYS: usize = 10_000;
/// The longest silences kept for each key, and the gaps listed in all.
const MAX_GAPS: usize = 200;
/// Times wait among so many others of their key, so that everyday disorder does not distort intervals.
const REORDER: usize = 32;
/// With fewer intervals, none is usual.
const MIN_INTERVALS: u64 = 4;

#[derive(Serialize)]
#[serde(tag = "type", rename = "gap")]
pub struct Gap {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input: Option<String>,
    #[serde(serialize_with = "key_json")]
    pub key: Key,
    pub from: Time,
    pub to: Time,
    pub usual_us: i64,
    /// Whether it was still silent when the replay ended.
    pub open: bool,
}

impl Gap {
    /// For a person: whose it is, its bounds, its length and the usual interval.
    pub fn cells(&self) -> [String; 5] {
        let to = if self.open { "the end".into() } else { self.to.to_string() };
        let [length, usual] = [self.to.0 - self.from.0, self.usual_us].map(format_duration);
        [source_name(self.input.as_deref(), &self.key), self.from.to_string(), to, length, usual]
    }
}

pub fn source_name(input: Option<&str>, key: &Key) -> String {
    match input {
        Some(name) => printable(name).into(),
        None if key.is_empty() => "all records".into(),
        None => printable(&label(key)).into(),
    }
}

#[derive(Default, Serialize)]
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
    fn add(&mut self, time: i64) {
        self.waiting.push(Reverse(time));
        if self.waiting.len() > REORDER
            && let Some(Reverse(earliest)) = self.waiting.pop()
        {
            self.observe(earliest);
        }
    }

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
        Self { declared, ..Self::default() }
    }

    pub fn of_inputs(inputs: impl Iterator<Item = (String, Option<i64>)>) -> Self {
        let inputs = inputs.map(|(name, declared)| (name, declared, Source::default())).collect();
        Self { inputs, ..Self::default() }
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
        if let Some(source) =
            self.inputs.get_mut(lane).map(|input| &mut input.2).or_else(|| self.keys.get_mut(key))
        {
            source.add(time);
        } else if self.keys.len() < MAX_KEYS {
            self.keys.entry(key.clone()).or_default().add(time);
        } else {
            self.has_missed_keys = true;
        }
    }

    pub fn gaps(self, factor: f64) -> Gaps {
        let Some((oldest, newest)) = self.span else { return Gaps::default() };
        let (mut gaps, mut incomplete) = (Vec::new(), self.has_missed_keys);
        let inputs = self
            .inputs
            .into_iter()
            .map(|(name, declared, source)| (Some(name), Key::new(), declared, source));
        let keys = self.keys.into_iter().map(|(key, source)| (None, key, self.declared, source));
        for (input, key, declared, mut source) in inputs.chain(keys) {
            while let Some(Reverse(time)) = source.waiting.pop() {
                source.observe(time);
            }
            let median = (source.intervals.count() >= MIN_INTERVALS).then(|| source.intervals.quantile(500));
            let Some(usual_us) = median.or(declared) else { continue };
            let is_gap = |length: i64| {
                declared.map_or(length as f64 > usual_us as f64 * factor, |longest| length > longest)
            };
            incomplete |= is_gap(source.floor);
            let (first, last) = source.span.unwrap_or((oldest, oldest));
            // Keys come and go, but an input is expected from the start.
            let leading = input.as_ref().map(|_| (oldest, first));
            let closed = source.silences.into_iter().chain(leading).map(|(from, to)| (from, to, false));
            for (from, to, open) in closed.chain([(last, newest, true)]) {
                if is_gap(to - from) {
                    let (input, key) = (input.clone(), key.clone());
                    gaps.push(Gap { input, key, from: Time(from), to: Time(to), usual_us, open });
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
        (a.from.0 - a.to.0, a.from, &a.input, &a.key).cmp(&(b.from.0 - b.to.0, b.from, &b.input, &b.key))
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gaps(times: impl IntoIterator<Item = i64>) -> Vec<(i64, i64)> {
        let mut cadence = Cadence::of_keys(None);
        times.into_iter().for_each(|time| cadence.add(0, &Key::new(), time));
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
