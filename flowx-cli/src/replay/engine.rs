//! Drives the production windower with events, as a host's scan does with a stream's pages.

use std::cell::Cell;
use std::rc::Rc;

use flowx::__private::{Accumulate, Closed, END_OF_TIME, NO_WATERMARK, Offer, Windower};
use flowx::fold::{Max, Mean, Merge, Min, Sum};
use flowx::{EventTime, Position, Reason, Record};
use indicatif::HumanCount;

use super::results::{Diverted, Member, Observer, Seen, Summary, Time, Window};
use super::rules::{OnLate, Rules};
use crate::error::Error;
use crate::input::{Event, Key, Place};

const MAX_OPEN_WINDOWS: u64 = 2_000_000;
/// With `--records`. A window that is only counted may have any number.
const MAX_LISTED_IN_WINDOW: usize = 1_000_000;
/// Listed records and event ids, over all open windows.
const MAX_HELD: u64 = 10_000_000;

/// What each window keeps of its records.
#[derive(Clone, Copy, Default)]
pub struct Keep {
    pub values: bool,
    pub records: bool,
}

#[derive(Default)]
struct Tally {
    numbers: (Sum, Min, Max, Mean),
    members: Vec<Member>,
}

/// Totals over the open windows, which the windower owns.
#[derive(Default)]
struct Gauges {
    windows: Cell<u64>,
    members: Cell<u64>,
    longest_list: Cell<usize>,
}

struct Tallying {
    lists: bool,
    gauges: Rc<Gauges>,
}

impl Tallying {
    fn measure(&self, tally: &Tally) {
        self.gauges.longest_list.update(|longest| longest.max(tally.members.len()));
    }
}

impl Accumulate<Member> for Tallying {
    type State = Tally;

    /// So that the windower's load is what a flow over a `WindowBatch` would hold.
    const HOLDS_RECORDS: bool = true;

    fn init(&self) -> Tally {
        self.gauges.windows.update(|open| open + 1);
        Tally::default()
    }

    #[inline]
    fn add(&self, tally: &mut Tally, record: Record<Member>) {
        let (sum, min, max, mean) = &mut tally.numbers;
        sum.add(record.value);
        min.add(record.value);
        max.add(record.value);
        mean.add(record.value);
        if self.lists {
            tally.members.push(Member::clone(&record));
            self.gauges.members.update(|held| held + 1);
            self.measure(tally);
        }
    }

    fn merge(&self, tally: &mut Tally, later: Tally) {
        self.gauges.windows.update(|open| open - 1);
        tally.numbers.merge(later.numbers);
        tally.members.extend(later.members);
        self.measure(tally);
    }
}

pub struct Engine {
    rules: Rules,
    keep: Keep,
    windower: Windower<Member, Key, Tallying>,
    gauges: Rc<Gauges>,
    last_arrival: Option<i64>,
    pub summary: Summary,
    /// The most bytes that open windows held at once, as a host counts them.
    pub peak_bytes: u64,
}

impl Engine {
    pub fn new(rules: Rules, keep: Keep) -> Self {
        let gauges = Rc::<Gauges>::default();
        let tallying = Tallying { lists: keep.records, gauges: gauges.clone() };
        let windower = Windower::new(rules.shape.clone(), rules.on_late != OnLate::JoinOpen, tallying);
        Self { rules, keep, windower, gauges, last_arrival: None, summary: Summary::default(), peak_bytes: 0 }
    }

    #[inline]
    pub fn take(
        &mut self,
        place: Option<Place>,
        event: &Event,
        observer: &mut impl Observer,
    ) -> Result<(), Error> {
        if let Some(arrival) = event.arrival {
            self.wait_until(arrival, observer)?;
        }
        let is_future = self.rules.is_future(event.time, event.arrival);
        let reason = if is_future {
            Some(Reason::Future)
        } else {
            let member = Member { place, time: Time(event.time), value: event.value };
            let record = Record::new(member, EventTime::from_micros(event.time), Position::default());
            let offer =
                Offer { key: &event.key, end: event.end, id: event.id.as_bytes(), bytes: event.bytes };
            self.windower.offer(record, &offer, || None)
        };
        self.summary.placed += u64::from(matches!(reason, None | Some(Reason::PartlyLate)));
        match reason {
            None => self.summary.records += 1,
            Some(reason) => {
                // Without a place there is no order of arrival, and so no watermark to speak of.
                let (time, watermark) = (Some(Time(event.time)), place.and(self.watermark()).map(Time));
                let detail =
                    (reason == Reason::Oversized).then(|| "it spans more than 10,000 windows".to_owned());
                self.divert(
                    &Diverted { place, reason, time, key: event.key.clone(), watermark, detail, text: None },
                    observer,
                )?;
                self.summary.stopped = reason == Reason::Late && self.rules.on_late == OnLate::Stop;
            }
        }
        if let Some(lateness) = self.rules.lateness.filter(|_| !is_future) {
            self.raise(self.rules.clock(event.time, event.arrival) - lateness, observer)?;
        }
        observer.record(&Seen { event, reason, watermark: self.watermark() });
        self.measure(!event.id.is_empty())
    }

    pub fn divert(&mut self, diverted: &Diverted, observer: &mut impl Observer) -> Result<(), Error> {
        self.summary.records += 1;
        *self.summary.rejected.entry(diverted.reason.as_str()).or_default() += 1;
        observer.diverted(diverted)
    }

    /// The end of the input closes every window.
    pub fn finish(&mut self, observer: &mut impl Observer) -> Result<(), Error> {
        if self.summary.stopped { Ok(()) } else { self.raise(END_OF_TIME, observer) }
    }

    fn watermark(&self) -> Option<i64> {
        Some(self.windower.watermark()).filter(|watermark| *watermark != NO_WATERMARK)
    }

    /// Makes the advances that a host would have made in the silence before an arrival: one for each window that falls due.
    fn wait_until(&mut self, arrival: i64, observer: &mut impl Observer) -> Result<(), Error> {
        let silence = self.last_arrival.map_or(0, |last| arrival - last);
        self.last_arrival = self.last_arrival.max(Some(arrival));
        let Some((idle, before)) = self.rules.idle.zip(self.watermark()) else { return Ok(()) };
        while let Some(next) = self.windower.next_due().map(|due| due.max(before + idle))
            && next <= before + silence
            && next > self.windower.watermark()
        {
            self.raise(next, observer)?;
        }
        Ok(())
    }

    #[inline]
    fn raise(&mut self, watermark: i64, observer: &mut impl Observer) -> Result<(), Error> {
        if self.windower.raise(watermark) { self.close_due(observer) } else { Ok(()) }
    }

    fn close_due(&mut self, observer: &mut impl Observer) -> Result<(), Error> {
        let mut outcome = Ok(());
        self.windower.close_due(|Closed { start, end, key, state, count, .. }| {
            let Tally { numbers: (sum, min, max, mean), members: mut records } = state;
            self.gauges.windows.update(|open| open - 1);
            self.gauges.members.update(|held| held - records.len() as u64);
            self.summary.windows += 1;
            // Sessions that merged have their records in two runs.
            records.sort_by_key(|member| member.place);
            let (sum, min, max, mean) =
                (self.keep.values.then(|| sum.value()), min.value(), max.value(), mean.value());
            if outcome.is_ok() {
                outcome = observer.window(&Window {
                    key,
                    start: Time(start),
                    end: Time(end),
                    count,
                    sum,
                    min,
                    max,
                    mean,
                    records,
                });
            }
        });
        outcome
    }

    #[inline]
    fn measure(&mut self, holds_ids: bool) -> Result<(), Error> {
        let (load, open) = (self.windower.load(), self.gauges.windows.get());
        self.summary.peak_records = self.summary.peak_records.max(load.records as u64);
        self.summary.peak_windows = self.summary.peak_windows.max(open);
        self.peak_bytes = self.peak_bytes.max(load.bytes as u64);
        let held = self.gauges.members.get().max(if holds_ids { load.records as u64 } else { 0 });
        let (limit, what) = if self.summary.windows + open > self.rules.max_windows {
            (self.rules.max_windows, "windows in all; use a longer window or hop, or raise --max-windows")
        } else if open > MAX_OPEN_WINDOWS {
            (MAX_OPEN_WINDOWS, "windows open at once; use fewer keys, a longer hop or less lateness")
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
