//! Drives the engine's scan with a file's records, as a host's driver does with a stream's pages.
//!
//! Nothing here decides what a window holds. It stands in for the clock, by the records' times of
//! arrival, and counts what the scan gives.

mod revisions;

use std::rc::Rc;

use flowx::fold::Merge;
use flowx::{Reason, Run};
use flowx_engine::windowing::{
    Arrived, DirectScan, END_OF_TIME, Gathered, NO_WATERMARK, Offer, Pull, QuietLanes, ScanError,
    Silence,
};
use indicatif::HumanCount;
use revisions::Revisions;

use super::rules::{LaneRules, OnLate, Rules};
use super::tally::{Gauges, Keep, Numbers, Tally, Tallying};
use crate::error::Error;
use crate::input::{Event, Key, Place};
use crate::results::{
    Diverted, InputSummary, Member, Observer, Seen, Shares, Summary, Time, Window,
};

const MAX_OPEN_WINDOWS: u64 = 2_000_000;
/// With `--records`. A window that is only counted may have any number.
const MAX_LISTED_IN_WINDOW: usize = 1_000_000;
/// Listed records and event ids, over all open windows.
const MAX_HELD: u64 = 10_000_000;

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
    /// Its latest arrival; or, until it has a record, the first arrival of the replay.
    silent_since: Option<i64>,
    counts: InputSummary,
}

pub struct Driver {
    rules: Rules,
    interleaving: Interleaving,
    lanes: Vec<Lane>,
    scan: DirectScan<Member, Key, Tallying>,
    quiet: QuietLanes,
    revisions: Option<Revisions>,
    has_idle: bool,
    gauges: Rc<Gauges>,
    pub summary: Summary,
    /// The most bytes that open windows held at once, as a host counts them.
    pub peak_bytes: u64,
}

fn known(watermark: i64) -> Option<i64> {
    Some(watermark).filter(|watermark| ![NO_WATERMARK, END_OF_TIME].contains(watermark))
}

fn scan_failure(error: ScanError) -> Error {
    Error::System(format!(
        "the engine failed, which is a bug in FlowX: {error:?}"
    ))
}

fn limit(count: u64, what: &str) -> Result<(), Error> {
    Err(Error::Limit(format!(
        "the limit is {} {what}",
        HumanCount(count)
    )))
}

impl Driver {
    /// For one input, whose records are only counted.
    pub fn counting(rules: Rules) -> Result<Self, Error> {
        let Rules { lateness, idle, .. } = rules;
        let lane = LaneRules {
            name: None,
            lateness,
            idle,
            is_optional: false,
            keep: Keep::default(),
        };
        Self::new(rules, vec![lane], Interleaving::Free)
    }

    /// `lanes` are in order of name.
    pub fn new(
        rules: Rules,
        lanes: Vec<LaneRules>,
        interleaving: Interleaving,
    ) -> Result<Self, Error> {
        let trigger = rules.trigger(&lanes)?;
        let gauges = Rc::<Gauges>::default();
        let tallying = |lane: usize| Tallying {
            lists: lanes[lane].keep.records,
            gauges: gauges.clone(),
        };
        let scan = DirectScan::new(&trigger, tallying).map_err(scan_failure)?;
        let incomplete = lanes.iter().any(|lane| lane.name.is_some()).then_some(0);
        let lane = |rules: LaneRules| Lane {
            counts: InputSummary {
                optional: rules.is_optional,
                ..InputSummary::default()
            },
            silent_since: None,
            rules,
        };
        Ok(Self {
            revisions: Revisions::of(&rules),
            rules,
            interleaving,
            has_idle: lanes.iter().any(|lane| lane.idle.is_some()),
            lanes: lanes.into_iter().map(lane).collect(),
            scan,
            quiet: QuietLanes::new(&trigger, &trigger.lanes()),
            gauges,
            summary: Summary {
                incomplete,
                ..Summary::default()
            },
            peak_bytes: 0,
        })
    }

    #[inline]
    pub fn take(
        &mut self,
        lane: usize,
        place: Option<Place>,
        event: &Event,
        observer: &mut impl Observer,
    ) -> Result<(), Error> {
        if self.revisions.is_some() {
            self.revise_before(event, observer)?;
        }
        let arrival = event.arrival.filter(|_| self.has_idle);
        if let Some(arrival) = arrival {
            self.pass_time_until(arrival, observer)?;
        }
        let watermark = self.scan.watermark(lane);
        let record = Arrived {
            value: Member {
                place,
                time: Time(event.time),
                value: event.value,
            },
            time: event.time,
            arrival: event.arrival,
            offer: Offer {
                key: &event.key,
                end: event.end,
                id: event.id.as_bytes(),
                bytes: event.bytes,
            },
        };
        let reason = self.scan.push(lane, record);
        let counts = &mut self.lanes[lane].counts;
        let placed = u64::from(matches!(reason, None | Some(Reason::PartlyLate)));
        self.summary.placed += placed;
        counts.placed += placed;
        match reason {
            None => {
                self.summary.records += 1;
                counts.records += 1;
            }
            Some(reason) => {
                let diverted = Diverted {
                    input: None,
                    place,
                    reason,
                    time: Some(Time(event.time)),
                    key: event.key.clone(),
                    // Without a place there is no order of arrival, and so no watermark to speak of.
                    watermark: place.and(known(watermark)).map(Time),
                    detail: (reason == Reason::Oversized)
                        .then(|| "it spans more than 10,000 windows".to_owned()),
                    text: None,
                };
                self.divert(Some(lane), diverted, observer)?;
                self.summary.stopped = reason == Reason::Late && self.rules.on_late == OnLate::Stop;
            }
        }
        if let Some(arrival) = arrival {
            let since = &mut self.lanes[lane].silent_since;
            *since = (*since).max(Some(arrival));
            self.note_silence(lane, 0);
        }
        self.release(observer)?;
        observer.record(&Seen {
            lane,
            event,
            reason,
            watermark: known(self.scan.lowest_watermark()),
        });
        let ids = if event.id.is_empty() {
            0
        } else {
            self.scan.open().records
        };
        self.measure(ids as u64)
    }

    /// A record that names no input has no lane.
    pub fn divert(
        &mut self,
        lane: Option<usize>,
        mut diverted: Diverted,
        observer: &mut impl Observer,
    ) -> Result<(), Error> {
        self.summary.records += 1;
        *self
            .summary
            .rejected
            .entry(diverted.reason.as_str())
            .or_default() += 1;
        if let Some(Lane { rules, counts, .. }) = lane.map(|lane| &mut self.lanes[lane]) {
            counts.records += 1;
            counts.diverted += 1;
            diverted.input.clone_from(&rules.name);
        }
        observer.diverted(&diverted)
    }

    /// The end of an input closes its part of every window.
    pub fn end(&mut self, lane: usize, observer: &mut impl Observer) -> Result<(), Error> {
        self.show_corrections(observer)?;
        self.quiet.end_silence(lane);
        self.scan.advance(lane, END_OF_TIME);
        self.release(observer)
    }

    /// Ends every input, and completes the summary.
    pub fn finish(&mut self, skipped: u64, observer: &mut impl Observer) -> Result<(), Error> {
        self.show_corrections(observer)?;
        if !self.summary.stopped {
            (0..self.lanes.len()).for_each(|lane| self.scan.advance(lane, END_OF_TIME));
            self.release(observer)?;
        }
        self.summary.skipped = skipped;
        self.summary.records += skipped;
        let named = self
            .lanes
            .iter()
            .filter_map(|lane| Some((lane.rules.name.clone()?, lane.counts)));
        self.summary.inputs = named.collect();
        Ok(())
    }

    /// The lane with the lowest watermark, of those that have not ended.
    pub fn furthest_behind(&self) -> Option<usize> {
        let lanes = (0..self.lanes.len()).filter(|lane| self.scan.watermark(*lane) < END_OF_TIME);
        lanes.min_by_key(|lane| self.scan.watermark(*lane))
    }

    fn note_silence(&mut self, lane: usize, length: i64) {
        let watermark = self.scan.watermark(lane);
        self.quiet.note_silence(
            lane,
            Silence {
                length,
                watermark,
                lead_elsewhere: NO_WATERMARK,
            },
        );
    }

    /// Tells the engine of each lane's silence before an arrival, and makes the advances that those earn.
    fn pass_time_until(&mut self, arrival: i64, observer: &mut impl Observer) -> Result<(), Error> {
        let mut has_idle_lane = false;
        for lane in 0..self.lanes.len() {
            let Some(length) = self.idle_silence(lane, arrival) else {
                continue;
            };
            if self.lanes.len() == 1 && self.rules.empty == 0 {
                self.look_as_windows_fall_due(lane, length);
            } else {
                self.note_silence(lane, length);
                has_idle_lane = true;
            }
        }
        // Each idle lane follows the others, so all silences are noted before any lane moves.
        for lane in (0..self.lanes.len()).filter(|_| has_idle_lane) {
            if self.idle_silence(lane, arrival).is_some() {
                let pull = self.quiet.pull(lane, self.scan.outlook(lane));
                self.scan.advance(
                    lane,
                    self.quiet.earned(
                        lane,
                        Pull {
                            as_optional: NO_WATERMARK,
                            ..pull
                        },
                    ),
                );
            }
        }
        self.release(observer)
    }

    /// How long a lane has been silent at `now`, if that makes it idle and its input has not ended.
    fn idle_silence(&mut self, lane: usize, now: i64) -> Option<i64> {
        let length = now - *self.lanes[lane].silent_since.get_or_insert(now);
        (self.quiet.is_idle_after(lane, length) && self.scan.watermark(lane) < END_OF_TIME)
            .then_some(length)
    }

    /// Advances a lone input as a host would that looked at each moment of a silence: to each window that falls due.
    fn look_as_windows_fall_due(&mut self, lane: usize, silence: i64) {
        while let Some(due) = self.scan.outlook(lane).due
            && let Some(length) = self
                .quiet
                .silence_to_reach(lane, due)
                .filter(|length| *length <= silence)
        {
            self.note_silence(lane, length);
            self.scan.advance(lane, self.quiet.earned(lane, Pull::NONE));
        }
    }

    /// Moves the lanes that need not be waited for, and shows the windows that all have passed.
    #[inline]
    fn release(&mut self, observer: &mut impl Observer) -> Result<(), Error> {
        if self.lanes.len() > 1 {
            self.advance_followers();
        }
        if self.scan.is_due() {
            self.show_windows(observer)
        } else {
            Ok(())
        }
    }

    fn advance_followers(&mut self) {
        let lanes = 0..self.lanes.len();
        match self.interleaving {
            Interleaving::Free => {}
            Interleaving::ByArrival => {
                for lane in lanes.filter(|lane| self.lanes[*lane].rules.is_optional) {
                    let pull = self.quiet.pull(lane, self.scan.outlook(lane));
                    // Once the required inputs have ended, the rest of this file is still to be read.
                    if let Some(watermark) = known(pull.as_optional) {
                        self.scan.advance(lane, watermark);
                    }
                }
            }
            Interleaving::ByTime => {
                let newest = lanes
                    .clone()
                    .filter_map(|lane| known(self.scan.watermark(lane)))
                    .max();
                lanes.for_each(|lane| self.scan.advance(lane, newest.unwrap_or(NO_WATERMARK)));
            }
        }
    }

    fn show_windows(&mut self, observer: &mut impl Observer) -> Result<(), Error> {
        let mut outcome = Ok(());
        let show = |Gathered {
                        key,
                        start,
                        end,
                        parts,
                        ..
                    }: Gathered<Key, Tally>| {
            let mut parts = parts.into_iter().peekable();
            let parts =
                self.lanes
                    .iter_mut()
                    .enumerate()
                    .map(|(at, Lane { rules, counts, .. })| {
                        let mut part = parts
                            .next_if(|(lane, _)| *lane == at)
                            .map(|(_, tally)| tally);
                        match &mut part {
                            Some(tally) => self.gauges.release(tally),
                            None => counts.missing += 1,
                        }
                        (&*rules, part.unwrap_or_default())
                    });
            let mut parts = parts.peekable();
            let on_time = self.revisions.as_mut().zip(parts.peek());
            let revision = on_time.map(|(revisions, (_, tally))| {
                revisions
                    .run(Run::OnTime, (end, start, key.clone()), tally)
                    .0
            });
            let window = Window {
                revision,
                ..window(key, start, end, parts)
            };
            self.summary.windows += 1;
            if let Some((incomplete, shares)) =
                self.summary.incomplete.as_mut().zip(window.shares.as_ref())
            {
                *incomplete += u64::from(!shares.complete);
            }
            if outcome.is_ok() && self.summary.windows <= self.rules.max_windows {
                outcome = observer.window(&window);
            }
        };
        self.scan.release(show).map_err(scan_failure)?;
        outcome.and_then(|()| self.measure(0))
    }

    /// Notes the peaks, and checks the limits. `ids` is how many event ids the open windows hold.
    #[inline]
    fn measure(&mut self, ids: u64) -> Result<(), Error> {
        let mut load = self.scan.open();
        load += self.scan.waiting();
        let open = self.gauges.windows.get();
        self.summary.peak_records = self.summary.peak_records.max(load.records as u64);
        self.summary.peak_windows = self.summary.peak_windows.max(open);
        self.peak_bytes = self.peak_bytes.max(load.bytes as u64);

        // Every lane may have a part of the same window.
        let has_several = self.lanes.len() > 1;
        let fewest = if has_several {
            open.div_ceil(self.lanes.len() as u64)
        } else {
            open
        };
        if self.summary.windows + fewest > self.rules.max_windows {
            limit(
                self.rules.max_windows,
                "windows in all; use a longer window or hop, or raise --max-windows",
            )
        } else if open > MAX_OPEN_WINDOWS && has_several {
            limit(
                MAX_OPEN_WINDOWS,
                "windows open or waiting for an input; use fewer keys or a longer hop, or make a silent input --optional",
            )
        } else if open > MAX_OPEN_WINDOWS {
            limit(
                MAX_OPEN_WINDOWS,
                "windows open at once; use fewer keys, a longer hop or less lateness",
            )
        } else if self.gauges.longest_list.get() > MAX_LISTED_IN_WINDOW {
            limit(
                MAX_LISTED_IN_WINDOW as u64,
                "records to list in one window; leave out --records, or use a shorter window",
            )
        } else if self.gauges.members.get().max(ids) > MAX_HELD {
            limit(
                MAX_HELD,
                "records or ids held in open windows; leave out --records and --id, or use a shorter window",
            )
        } else {
            Ok(())
        }
    }
}

/// A window, from a part for each lane.
fn window<'a>(
    key: Key,
    start: i64,
    end: i64,
    parts: impl IntoIterator<Item = (&'a LaneRules, Tally)>,
) -> Window<'a> {
    let start = Time(start);
    let end = Time(end);
    let mut shares = Shares {
        complete: true,
        missing: Vec::new(),
        inputs: Default::default(),
    };
    let mut keep = Keep::default();
    let mut total = 0;
    let mut all = Numbers::default();
    for (
        lane,
        Tally {
            count,
            numbers,
            members,
        },
    ) in parts
    {
        let totals = lane.keep.totals(count, &numbers, members);
        let Some(name) = &lane.name else {
            return Window {
                key,
                start,
                end,
                revision: None,
                totals,
                shares: None,
            };
        };
        if count == 0 {
            shares.missing.push(name);
            shares.complete &= lane.is_optional;
        }
        shares.inputs.insert(name, totals);
        keep.values |= lane.keep.values;
        total += count;
        all.merge(numbers);
    }
    Window {
        key,
        start,
        end,
        revision: None,
        totals: keep.totals(total, &all, Vec::new()),
        shares: Some(shares),
    }
}
