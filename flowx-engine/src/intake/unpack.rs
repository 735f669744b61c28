//! Decoding a whole page, plain and packed entries alike.

use flowx_spec::{TimeFormat, TimePattern, TimeUnit, Zone};

use super::decoder::Outside;
use super::error::ID_IS_NO_TIME;
use super::layout::{Body, TOO_MANY_RECORDS, for_each_record, time_apart};
use super::reader::{Reading, RecordReader};
use super::{DecodeError, Entry, Fate, Item, Items, NO_CLOCK, Origin, Page, TOMBSTONE, time_of};
use crate::capability::erased::guarded;
use crate::event::Event;
use crate::stream::Reason;
use crate::time::EventTime;
use crate::time::with_format;
use crate::trigger::TriggerInput;

pub(super) fn decode_page<R: RecordReader>(
    page: &Page,
    input: &TriggerInput,
    reading: &Reading<R>,
) -> Items {
    guarding(
        || Decoding::<_, false>::layouts(page, input, reading),
        || Decoding::<_, true>::layouts(page, input, reading),
    )
}

/// Decodes each entry as one record.
pub(super) fn decode_entries<T: Event>(
    page: &Page,
    input: &TriggerInput,
    decode: impl Fn(Entry<'_>) -> Result<T, DecodeError>,
) -> Items {
    guarding(
        || Decoding::<T, false>::entries(page, input, &decode),
        || Decoding::<T, true>::entries(page, input, &decode),
    )
}

/// A guard around each record costs a tenth of decoding it, so only a page that has panicked gets those.
fn guarding<T: Event>(
    unguarded: impl FnOnce() -> Vec<Item<T>>,
    with_guards: impl FnOnce() -> Vec<Item<T>>,
) -> Items {
    // The macro has checked each of these.
    let format = TimeFormat {
        unit: T::TIME_UNIT.and_then(|unit| TimeUnit::parse(unit).ok()),
        zone: T::TIME_ZONE.and_then(|zone| Zone::parse(zone).ok()),
        pattern: T::TIME_FORMAT.and_then(|pattern| TimePattern::parse(pattern).ok()),
        order: None,
    };
    Box::new(with_format(format, || {
        guarded(unguarded).unwrap_or_else(|_| with_guards())
    }))
}

struct Decoding<'a, T, const GUARDED: bool> {
    input: &'a TriggerInput,
    items: Vec<Item<T>>,
}

impl<'a, T: Event, const GUARDED: bool> Decoding<'a, T, GUARDED> {
    fn entries(
        page: &Page,
        input: &'a TriggerInput,
        decode: impl Fn(Entry<'_>) -> Result<T, DecodeError>,
    ) -> Vec<Item<T>> {
        let mut decoding = Self {
            input,
            items: Vec::with_capacity(page.len()),
        };
        for (index, entry) in (0..).zip(page.entries()) {
            if entry.is_tombstone() {
                decoding.count_tombstone(index);
                continue;
            }
            decoding.record(Origin::new(index, 0, 0..entry.size()), entry, || {
                decode(entry)
            });
        }
        decoding.items
    }

    /// Finds the records of each entry by the standard layouts.
    fn layouts<R: RecordReader<Record = T>>(
        page: &Page,
        input: &'a TriggerInput,
        reading: &Reading<R>,
    ) -> Vec<Item<T>> {
        let mut decoding = Self {
            input,
            items: Vec::with_capacity(page.len()),
        };
        let takes_envelopes = page.has_envelopes() && !reading.fields().of_envelope().is_empty();
        let is_plain = !input.time_from_entry_id && !takes_envelopes;
        for (index, entry) in (0..).zip(page.entries()) {
            match entry
                .lone_payload()
                .filter(|_| is_plain && entry.translation().is_none())
            {
                Some(json) => {
                    let origin = Origin::new(index, 0, 0..json.len());
                    decoding.record(origin, entry, || {
                        reading.decode(Body::Json(json), Outside::default())
                    });
                }
                None => decoding.entry(index, entry, reading),
            }
        }
        decoding.items
    }

    #[inline(never)]
    fn entry<R: RecordReader<Record = T>>(
        &mut self,
        index: u32,
        entry: Entry<'_>,
        reading: &Reading<R>,
    ) {
        if entry.is_tombstone() {
            return self.count_tombstone(index);
        }
        let fallback = entry.arrival().filter(|_| self.input.time_from_entry_id);
        if self.input.time_from_entry_id && fallback.is_none() {
            let origin = Origin::new(index, 0, 0..entry.size());
            return self.refuse(origin, Reason::Malformed, ID_IS_NO_TIME);
        }
        let apart = time_apart(entry);
        let outside = Outside {
            apart: apart.as_deref(),
            fallback,
            envelope: Some(entry)
                .filter(|entry| entry.has_envelope() && !reading.fields().of_envelope().is_empty()),
        };
        for_each_record(entry, self.input.payload.as_deref(), |record| {
            let origin = Origin::new(index, record.number, record.bytes);
            match record.body {
                Some(body) => self.record(origin, entry, || reading.decode(body, outside)),
                None => self.refuse(origin, Reason::Oversized, TOO_MANY_RECORDS),
            }
        });
    }

    #[inline(always)]
    fn record(
        &mut self,
        origin: Origin,
        entry: Entry<'_>,
        decode: impl FnOnce() -> Result<T, DecodeError>,
    ) {
        if origin.bytes.len() > self.input.max_record {
            let detail = format!(
                "it has {} bytes, and `max_record` is {}",
                origin.bytes.len(),
                self.input.max_record
            );
            return self.refuse(origin, Reason::Oversized, &detail);
        }
        let arrival = entry.arrival();
        let decoded = if GUARDED {
            guarded(decode).unwrap_or_else(|panic| Err(DecodeError::new(panic)))
        } else {
            decode()
        };
        let fate = match decoded {
            Ok(record) => Fate::of(record, arrival, self.input),
            Err(error) => Fate::rejected(Reason::Malformed, error),
        };
        let clock = match &fate {
            Fate::Record(record) => {
                let time = time_of(record, self.input, || arrival);
                let latest = arrival.filter(|_| self.input.max_ahead.is_some());
                (time + self.input.clock.shift(time))
                    .min(latest.map_or(i64::MAX, EventTime::as_micros))
            }
            _ => NO_CLOCK,
        };
        self.items.push(Item {
            origin,
            clock,
            fate,
        });
    }

    #[cold]
    fn count_tombstone(&mut self, index: u32) {
        self.items.push(Item {
            origin: Origin::new(index, 0, 0..0),
            clock: NO_CLOCK,
            fate: Fate::Removed(TOMBSTONE),
        });
    }

    fn refuse(&mut self, origin: Origin, reason: Reason, detail: &str) {
        self.items.push(Item {
            origin,
            clock: NO_CLOCK,
            fate: Fate::rejected(reason, detail),
        });
    }
}
