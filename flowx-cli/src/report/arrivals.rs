//! Event time against arrival, in at most [`MAX_SLICES`] slices. Each keeps its extremes, so no outlier is lost.

use std::collections::BTreeMap;

use flowx::Reason;
use serde::Serialize;

use crate::results::Seen;

const MAX_SLICES: usize = 900;

/// The least and greatest event time of some records, and how far they were behind the newest.
#[derive(Clone, Copy, Serialize)]
pub struct Extent {
    pub earliest_us: i64,
    pub latest_us: i64,
    pub least_behind_us: i64,
    pub most_behind_us: i64,
}

/// Records that arrived next to each other.
#[derive(Serialize)]
pub struct Slice {
    /// Of the last of them: its arrival in microseconds, or how many usable records came before it.
    pub at: i64,
    pub placed: Option<Extent>,
    pub rejected: Option<Extent>,
    pub newest_us: i64,
    pub watermark_us: Option<i64>,
}

fn joined(one: Option<Extent>, other: Option<Extent>) -> Option<Extent> {
    let both = one.zip(other).map(|(one, other)| Extent {
        earliest_us: one.earliest_us.min(other.earliest_us),
        latest_us: one.latest_us.max(other.latest_us),
        least_behind_us: one.least_behind_us.min(other.least_behind_us),
        most_behind_us: one.most_behind_us.max(other.most_behind_us),
    });
    both.or(one).or(other)
}

#[derive(Serialize)]
pub struct Plot {
    pub by_clock: bool,
    pub slices: Vec<Slice>,
}

#[derive(Default)]
pub struct Arrivals {
    /// Records share a slice when their `at` agree but for this many low bits.
    shift: u32,
    slices: BTreeMap<i64, Slice>,
    by_clock: bool,
    /// The `at` and the newest event time so far.
    last: Option<(i64, i64)>,
}

impl Arrivals {
    pub fn add(
        &mut self,
        Seen {
            event,
            reason,
            watermark,
            ..
        }: &Seen<'_>,
    ) {
        let (at, newest) = match self.last {
            None => {
                self.by_clock = event.arrival.is_some();
                (
                    event.arrival.unwrap_or(0),
                    event
                        .arrival
                        .map_or(event.time, |arrival| arrival.min(event.time)),
                )
            }
            Some((at, newest)) if self.by_clock => (event.arrival.unwrap_or(at).max(at), newest),
            Some((at, newest)) => (at + 1, newest),
        };
        let newest_us = if *reason == Some(Reason::Future) {
            newest
        } else {
            newest.max(event.time)
        };
        self.last = Some((at, newest_us));
        let time = event.time;
        let behind = (newest_us - event.time).max(0);
        let extent = Some(Extent {
            earliest_us: time,
            latest_us: time,
            least_behind_us: behind,
            most_behind_us: behind,
        });
        let (placed, rejected) = if reason.is_none() {
            (extent, None)
        } else {
            (None, extent)
        };
        self.insert(Slice {
            at,
            placed,
            rejected,
            newest_us,
            watermark_us: *watermark,
        });
        while self.slices.len() > MAX_SLICES {
            self.shift += 1;
            std::mem::take(&mut self.slices)
                .into_values()
                .for_each(|slice| self.insert(slice));
        }
    }

    fn insert(&mut self, slice: Slice) {
        let number = slice.at >> self.shift;
        match self
            .slices
            .last_entry()
            .filter(|last| *last.key() == number)
        {
            Some(last) => {
                let last = last.into_mut();
                *last = Slice {
                    placed: joined(last.placed, slice.placed),
                    rejected: joined(last.rejected, slice.rejected),
                    ..slice
                };
            }
            None => drop(self.slices.insert(number, slice)),
        }
    }

    pub fn plot(self) -> Option<Plot> {
        self.last.map(|_| Plot {
            by_clock: self.by_clock,
            slices: self.slices.into_values().collect(),
        })
    }
}
