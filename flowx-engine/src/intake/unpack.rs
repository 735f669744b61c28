//! Decoding a whole page, plain and packed entries alike.

use std::cell::LazyCell;

use flowx_spec::{TimeFormat, TimePattern, TimeUnit, Zone};

use super::decoder::{ByParts, Times};
use super::error::ID_IS_NO_TIME;
use super::layout::{Body, TOO_MANY_PARTS, for_each_part, time_apart};
use super::schema::Fields;
use super::{DecodeError, Decoder, Entry, Fate, Item, Items, NO_CLOCK, Origin, Page};
use crate::capability::erased::guarded;
use crate::time::with_format;
use crate::trigger::InputSpec;
use crate::{Event, EventTime, Reason};

pub(super) fn decode_page<T: Event, D: Decoder<T>>(page: &Page, input: &InputSpec) -> Items {
    // The macro has checked each of these.
    let format = TimeFormat {
        unit: T::TIME_UNIT.and_then(|unit| TimeUnit::parse(unit).ok()),
        zone: T::TIME_ZONE.and_then(|zone| Zone::parse(zone).ok()),
        pattern: T::TIME_FORMAT.and_then(|pattern| TimePattern::parse(pattern).ok()),
        order: None,
    };
    // A guard around each record costs a tenth of decoding it, so only a page that has panicked gets those.
    Box::new(with_format(format, || {
        guarded(|| Decoding::<T, false>::page::<D>(page, input))
            .unwrap_or_else(|_| Decoding::<T, true>::page::<D>(page, input))
    }))
}

struct Decoding<'a, T, const GUARDED: bool> {
    input: &'a InputSpec,
    items: Vec<Item<T>>,
}

impl<'a, T: Event, const GUARDED: bool> Decoding<'a, T, GUARDED> {
    fn page<D: Decoder<T>>(page: &Page, input: &'a InputSpec) -> Vec<Item<T>> {
        let mut decoding = Self {
            input,
            items: Vec::with_capacity(page.len()),
        };
        let Some(ByParts { fields, decode }) = D::BY_PARTS else {
            for (index, entry) in (0..).zip(page.entries()) {
                decoding.record(Origin::new(index, 0, 0..entry.size()), entry, || {
                    D::decode(entry)
                });
            }
            return decoding.items;
        };
        // Only flat fields and errors need the schema, so most pages never work it out.
        let fields = LazyCell::new(fields);
        for (index, entry) in (0..).zip(page.entries()) {
            match entry.lone_payload().filter(|_| !input.time_from_entry_id) {
                Some(json) => {
                    let origin = Origin::new(index, 0, 0..json.len());
                    decoding.record(origin, entry, || {
                        decode(Body::Json(json), Times::default(), &fields)
                    });
                }
                None => decoding.parts::<D>(index, entry, &fields),
            }
        }
        decoding.items
    }

    #[inline(never)]
    fn parts<D: Decoder<T>>(&mut self, index: u32, entry: Entry<'_>, fields: &LazyCell<Fields>) {
        let fallback = entry.arrival().filter(|_| self.input.time_from_entry_id);
        if self.input.time_from_entry_id && fallback.is_none() {
            let origin = Origin::new(index, 0, 0..entry.size());
            return self.refuse(origin, Reason::Malformed, ID_IS_NO_TIME);
        }
        let apart = time_apart(entry);
        let times = Times {
            apart: apart.as_deref(),
            fallback,
        };
        for_each_part(entry, self.input.payload, |part| {
            let origin = Origin::new(index, part.number, part.bytes);
            match part.body.zip(D::BY_PARTS) {
                Some((body, by_parts)) => {
                    self.record(origin, entry, || (by_parts.decode)(body, times, fields))
                }
                None => self.refuse(origin, Reason::Oversized, TOO_MANY_PARTS),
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
                let time = self.input.time_of(record, || arrival);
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

    fn refuse(&mut self, origin: Origin, reason: Reason, detail: &str) {
        self.items.push(Item {
            origin,
            clock: NO_CLOCK,
            fate: Fate::rejected(reason, detail),
        });
    }
}
