//! Drives the production windower with events, as a host's scan does with a stream's pages.
//!
//! Each input is a lane with a windower of its own, and the host's `Gather` brings their windows together.

use std::rc::Rc;

use flowx::fold::Merge;
use flowx::{EventTime, Position, Reason, Record};
use flowx_engine::windowing::{END_OF_TIME, Gather, Load, NO_WATERMARK, Offer, Passed, Released, Windower};
use indicatif::HumanCount;

use super::results::{Diverted, InputSummary, Member, Observer, Seen, Shares, Summary, Time, Window};
use super::rules::{OnLate, Rules};
use super::tally::{Gauges, Keep, Numbers, Tally, Tallying};
use crate::error::Error;
use crate::input::{Event, Key, Place};

const MAX_OPEN_WINDOWS: u64 = 2_000_000;
/// With `--records`. A window that is only counted may have any number.
const MAX_LISTED_IN_WINDOW: usize = 1_000_000;
/// Listed records and event ids, over all open windows.
const MAX_HELD: u64 = 10_000_000;

/// What differs between inputs.
pub struct LaneRules {
    /// `None` for the only input of a plain replay.
    pub name: Option<String>,
    pub lateness: Option<i64>,
    pub idle: Option<i64>,
    pub is_optional: bool,
    pub keep: Keep,
}

/// What the order of records says about the other inputs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Interleaving {
    /// Nothing. Each input has had all its records from the start, so even an optional one is waited for.
    Free,
    /// They have not yet delivered what is still to be read.
    ByArrival,
    /// They have nothing earlier.
    ByTime,
}

struct Lane {
    rules: LaneRules,
    windower: Windower<Member, Key, Tallying>,
    /// Its latest arrival, and its watermark after that record.
    heard: Option<(i64, i64)>,
    counts: InputSummary,
}

pub struct Engine {
    rules: Rules,
    interleaving: Interleaving,
    lanes: Vec<Lane>,
    /// `None` when one lane's windows are the result as they close.
    gather: Option<Gather<Key, Tally>>,
    gauges: Rc<Gauges>,
    /// The highest event time of any lane, and the highest watermark before an input's end.
    newest: i64,
    live: i64,
    pub summary: Summary,
    /// The most bytes that open windows held at once, as a host counts them.
    pub peak_bytes: u64,
}

fn known(watermark: i64) -> Option<i64> {
    Some(watermark).filter(|watermark| ![NO_WATERMARK, END_OF_TIME].contains(watermark))
}

impl Engine {
    /// For one input, whose records are only counted.
    pub fn counting(rules: Rules) -> Self {
        let Rules { lateness, idle, .. } = rules;
        let lane = LaneRules { name: None, lateness, idle, is_optional: false, keep: Keep::default() };
        Self::new(rules, vec![lane], Interleaving::Free)
    }

    /// `lanes` are in order of name.
    pub fn new(rules: Rules, lanes: Vec<LaneRules>, interleaving: Interleaving) -> Self {
        let gauges = Rc::<Gauges>::default();
        let lane = |own: LaneRules| {
            let tallying = Tallying { lists: own.keep.records, gauges: gauges.clone() };
            let windower = Windower::new(rules.shape.clone(), rules.on_late != OnLate::JoinOpen, tallying);
            let counts = InputSummary { optional: own.is_optional, ..InputSummary::default() };
            Lane { rules: own, windower, heard: None, counts }
        };
        let lanes: Vec<_> = lanes.into_iter().map(lane).collect();
        let gather = (lanes.len() > 1 || rules.empty > 0).then(|| {
            Gather::new(rules.shape.clone(), lanes.len(), Released::default())
                .with_empty(rules.empty, Key::new())
        });
        let incomplete = lanes.iter().any(|lane| lane.rules.name.is_some()).then_some(0);
        let summary = Summary { incomplete, ..Summary::default() };
        let (newest, live) = (NO_WATERMARK, NO_WATERMARK);
        Self { rules, interleaving, lanes, gather, gauges, newest, live, summary, peak_bytes: 0 }
    }

    #[inline]
    pub fn take(
        &mut self,
        lane: usize,
        place: Option<Place>,
        event: &Event,
        observer: &mut impl Observer,
    ) -> Result<(), Error> {
        if let Some(arrival) = event.arrival {
            self.wait_until(arrival, observer)?;
        }
        let is_future = self.rules.is_future(event.time, event.arrival);
        let Lane { windower, counts, .. } = &mut self.lanes[lane];
        let reason = if is_future {
            Some(Reason::Future)
        } else {
            let member = Member { place, time: Time(event.time), value: event.value };
            let record = Record::new(member, EventTime::from_micros(event.time), Position::default());
            let offer =
                Offer { key: &event.key, end: event.end, id: event.id.as_bytes(), bytes: event.bytes };
            windower.offer(record, &offer, || None)
        };
        let placed = u64::from(matches!(reason, None | Some(Reason::PartlyLate)));
        self.summary.placed += placed;
        counts.placed += placed;
        match reason {
            None => {
                self.summary.records += 1;
                counts.records += 1;
            }
            Some(reason) => {
                // Without a place there is no order of arrival, and so no watermark to speak of.
                let (time, watermark) =
                    (Some(Time(event.time)), place.and(known(windower.watermark())).map(Time));
                let detail =
                    (reason == Reason::Oversized).then(|| "it spans more than 10,000 windows".to_owned());
                let key = event.key.clone();
                let diverted =
                    Diverted { input: None, place, reason, time, key, watermark, detail, text: None };
                self.divert(Some(lane), diverted, observer)?;
                self.summary.stopped = reason == Reason::Late && self.rules.on_late == OnLate::Stop;
            }
        }
        if let Some(lateness) = self.lanes[lane].rules.lateness.filter(|_| !is_future) {
            let clock = self.rules.clock(event.time, event.arrival);
            self.newest = self.newest.max(clock);
            self.raise(lane, clock - lateness, observer)?;
        }
        if let Some(arrival) = event.arrival {
            let Lane { heard, windower, .. } = &mut self.lanes[lane];
            *heard = Some((heard.map_or(arrival, |(last, _)| last.max(arrival)), windower.watermark()));
        }
        self.release(observer)?;
        observer.record(&Seen { lane, event, reason, watermark: known(self.lowest(|_| true)) });
        self.measure(!event.id.is_empty())
    }

    /// A record that names no input has no lane.
    pub fn divert(
        &mut self,
        lane: Option<usize>,
        mut diverted: Diverted,
        observer: &mut impl Observer,
    ) -> Result<(), Error> {
        self.summary.records += 1;
        *self.summary.rejected.entry(diverted.reason.as_str()).or_default() += 1;
        if let Some(Lane { rules, counts, .. }) = lane.map(|lane| &mut self.lanes[lane]) {
            counts.records += 1;
            counts.diverted += 1;
            diverted.input.clone_from(&rules.name);
        }
        observer.diverted(&diverted)
    }

    /// The end of an input closes its part of every window.
    pub fn end(&mut self, lane: usize, observer: &mut impl Observer) -> Result<(), Error> {
        self.raise(lane, END_OF_TIME, observer)?;
        self.release(observer)
    }

    /// Ends every input, and completes the summary.
    pub fn finish(&mut self, skipped: u64, observer: &mut impl Observer) -> Result<(), Error> {
        if !self.summary.stopped {
            (0..self.lanes.len()).try_for_each(|lane| self.raise(lane, END_OF_TIME, observer))?;
            self.release(observer)?;
        }
        self.summary.skipped = skipped;
        self.summary.records += skipped;
        let named = self.lanes.iter().filter_map(|lane| Some((lane.rules.name.clone()?, lane.counts)));
        self.summary.inputs = named.collect();
        Ok(())
    }

    /// The lane with the lowest watermark, of those that have not ended.
    pub fn furthest_behind(&self) -> Option<usize> {
        let watermarks = self.lanes.iter().map(|lane| lane.windower.watermark()).zip(0..);
        watermarks.min().filter(|(watermark, _)| *watermark < END_OF_TIME).map(|(_, lane)| lane)
    }

    #[inline]
    fn lowest(&self, counts: impl Fn(&LaneRules) -> bool) -> i64 {
        let lanes = self.lanes.iter().filter(|lane| counts(&lane.rules));
        lanes.map(|lane| lane.windower.watermark()).fold(END_OF_TIME, i64::min)
    }

    /// Makes the advances that a host would have made in the silence before an arrival.
    fn wait_until(&mut self, arrival: i64, observer: &mut impl Observer) -> Result<(), Error> {
        for at in 0..self.lanes.len() {
            let Lane { rules: LaneRules { idle, lateness, .. }, heard, .. } = &mut self.lanes[at];
            // An input that has had no record has been silent since the replay began.
            let (since, before) = *heard.get_or_insert((arrival, NO_WATERMARK));
            let Some(idle) = idle.filter(|idle| arrival - since >= *idle) else { continue };
            let paced = known(before).map_or(NO_WATERMARK, |before| before + (arrival - since));
            if self.gather.is_some() {
                let level = self.newest.saturating_sub(lateness.unwrap_or(0));
                self.raise(at, paced.max(level), observer)?;
                continue;
            }
            // A lone input is advanced only when one of its windows falls due.
            while let Some(next) = self.lanes[at].windower.next_due().map(|due| due.max(before + idle))
                && next <= paced
                && next > self.lanes[at].windower.watermark()
            {
                self.raise(at, next, observer)?;
            }
        }
        self.release(observer)
    }

    #[inline]
    fn raise(&mut self, lane: usize, watermark: i64, observer: &mut impl Observer) -> Result<(), Error> {
        if watermark.max(self.lanes[lane].windower.watermark()) < END_OF_TIME {
            self.live = self.live.max(watermark);
        }
        if self.lanes[lane].windower.raise(watermark) { self.close_due(lane, observer) } else { Ok(()) }
    }

    fn close_due(&mut self, lane: usize, observer: &mut impl Observer) -> Result<(), Error> {
        let Lane { rules, windower, .. } = &mut self.lanes[lane];
        if let Some(gather) = &mut self.gather {
            windower.close_due(|part| gather.push(lane, part));
            return Ok(());
        }
        let mut outcome = Ok(());
        windower.close_due(|mut part| {
            self.gauges.release(&mut part.state);
            self.summary.windows += 1;
            if outcome.is_ok() {
                outcome = observer.window(&window(part.key, part.start, part.end, [(&*rules, part.state)]));
            }
        });
        outcome
    }

    #[inline]
    fn release(&mut self, observer: &mut impl Observer) -> Result<(), Error> {
        if self.gather.is_some() { self.release_gathered(observer) } else { Ok(()) }
    }

    /// Moves the lanes that need not be waited for, and shows the windows that all have passed.
    fn release_gathered(&mut self, observer: &mut impl Observer) -> Result<(), Error> {
        let passed = match self.interleaving {
            Interleaving::Free => None,
            // Once the required inputs have ended, nothing is gained by cutting the others short.
            Interleaving::ByArrival => known(self.lowest(|lane| !lane.is_optional)),
            Interleaving::ByTime => known(self.newest),
        };
        if let Some(passed) = passed {
            (0..self.lanes.len()).try_for_each(|lane| self.raise(lane, passed, observer))?;
        }
        let passed = Passed { all: self.lowest(|_| true), live: self.live };
        let Some(gather) = self.gather.as_mut().filter(|gather| gather.is_due(passed)) else { return Ok(()) };
        let mut outcome = Ok(());
        gather.release(passed, |gathered| {
            let mut parts = gathered.parts.into_iter().peekable();
            let parts = self.lanes.iter_mut().enumerate().map(|(at, Lane { rules, counts, .. })| {
                let mut part = parts.next_if(|(lane, _)| *lane == at).map(|(_, tally)| tally);
                match &mut part {
                    Some(tally) => self.gauges.release(tally),
                    None => counts.missing += 1,
                }
                (&*rules, part.unwrap_or_default())
            });
            let window = window(gathered.key, gathered.start, gathered.end, parts);
            self.summary.windows += 1;
            if let Some((incomplete, shares)) = self.summary.incomplete.as_mut().zip(window.shares.as_ref()) {
                *incomplete += u64::from(!shares.complete);
            }
            if outcome.is_ok() && self.summary.windows <= self.rules.max_windows {
                outcome = observer.window(&window);
            }
        });
        outcome.and_then(|()| self.measure(false))
    }

    #[inline]
    fn measure(&mut self, holds_ids: bool) -> Result<(), Error> {
        let (mut load, open) = (Load::default(), self.gauges.windows.get());
        self.lanes.iter().for_each(|lane| load += lane.windower.load());
        let held = self.gauges.members.get().max(if holds_ids { load.records as u64 } else { 0 });
        // Every lane may have a part of the same window.
        let mut fewest = open;
        if let Some(gather) = &self.gather {
            (0..self.lanes.len()).for_each(|lane| load += gather.load(lane));
            fewest = open.div_ceil(self.lanes.len() as u64);
        }
        self.summary.peak_records = self.summary.peak_records.max(load.records as u64);
        self.summary.peak_windows = self.summary.peak_windows.max(open);
        self.peak_bytes = self.peak_bytes.max(load.bytes as u64);
        let (limit, what) = if self.summary.windows + fewest > self.rules.max_windows {
            (self.rules.max_windows, "windows in all; use a longer window or hop, or raise --max-windows")
        } else if open > MAX_OPEN_WINDOWS {
            (
                MAX_OPEN_WINDOWS,
                if self.lanes.len() > 1 {
                    "windows open or waiting for an input; use fewer keys or a longer hop, or make a silent input --optional"
                } else {
                    "windows open at once; use fewer keys, a longer hop or less lateness"
                },
            )
        } else if self.gauges.longest_list.get() > MAX_LISTED_IN_WINDOW {
            (
                MAX_LISTED_IN_WINDOW as u64,
                "records to list in one window; leave out --records, or use a shorter window",
            )
        } else if held > MAX_HELD {
            (
                MAX_HELD,
                "records or ids held in open windows; leave out --records and --id, or use a shorter window",
            )
        } else {
            return Ok(());
        };
        Err(Error::Limit(format!("the limit is {} {what}", HumanCount(limit))))
    }
}

/// A window, from a part for each lane.
fn window<'a>(
    key: Key,
    start: i64,
    end: i64,
    parts: impl IntoIterator<Item = (&'a LaneRules, Tally)>,
) -> Window<'a> {
    let (start, end) = (Time(start), Time(end));
    let mut shares = Shares { complete: true, missing: Vec::new(), inputs: Default::default() };
    let (mut keep, mut total, mut all) = (Keep::default(), 0, Numbers::default());
    for (lane, Tally { count, numbers, members }) in parts {
        let totals = lane.keep.totals(count, &numbers, members);
        let Some(name) = &lane.name else { return Window { key, start, end, totals, shares: None } };
        if count == 0 {
            shares.missing.push(name);
            shares.complete &= lane.is_optional;
        }
        shares.inputs.insert(name, totals);
        keep.values |= lane.keep.values;
        total += count;
        all.merge(numbers);
    }
    Window { key, start, end, totals: keep.totals(total, &all, Vec::new()), shares: Some(shares) }
}
