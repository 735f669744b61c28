//! Decoding a whole page, plain and packed entries alike.

use std::ops::Range;
use std::sync::Arc;

use flowx_spec::{TimeFormat, TimeUnit, Zone};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::decoder::{EVENT_TIME, Unpack};
use super::{DecodeError, Decoder, Entry, Fate, Item, Items, NO_CLOCK, Origin, Page};
use crate::capability::erased::guarded;
use crate::data::MAX_DEPTH;
use crate::stream::trigger::Trigger;
use crate::time::with_format;
use crate::{Event, Reason};

/// The field of an entry that holds many records as JSON Lines.
pub const PACKED_JSON: &[u8] = b"payload-jsonl";
/// The field of an entry that holds many MessagePack records, one after another.
pub const PACKED_MESSAGEPACK: &[u8] = b"payload-msgpack";

type NextPart = fn(&[u8], usize) -> Range<usize>;

/// The most records in one packed entry. The rest of a longer one is diverted in one piece.
const MAX_PARTS: u32 = 65_536;

pub(super) fn decode_page<T: Event, D: Decoder<T>>(page: &Page, trigger: &Trigger) -> Items {
    let format = TimeFormat {
        unit: T::TIME_UNIT.and_then(|unit| TimeUnit::parse(unit).ok()),
        zone: T::TIME_ZONE.and_then(|zone| Zone::parse(zone).ok()),
    };
    let mut decoding = Decoding { trigger, items: Vec::<Item<T>>::with_capacity(page.len()) };
    with_format(format, || {
        for (index, entry) in (0..).zip(page.entries()) {
            decoding.entry::<D>(index, entry);
        }
    });
    Box::new(decoding.items)
}

struct Decoding<'a, T> {
    trigger: &'a Trigger,
    items: Vec<Item<T>>,
}

impl<T: Event> Decoding<'_, T> {
    #[inline]
    fn entry<D: Decoder<T>>(&mut self, index: u32, entry: Entry<'_>) {
        let whole = Origin::new(index, 0, 0..u32::try_from(entry.size()).unwrap_or(u32::MAX));
        if !self.trigger.time_from_entry_id {
            if !D::UNPACK
                .is_some_and(|unpack| entry.lone_payload().is_none() && self.packed(index, entry, &unpack))
            {
                self.record(whole, entry, || D::decode(entry));
            }
        } else if let Some(time) = entry.arrival() {
            if !D::UNPACK.is_some_and(|unpack| self.packed(index, entry, &unpack)) {
                self.record(whole, entry, || D::decode_at(entry, time));
            }
        } else {
            self.refuse(whole, Reason::Malformed, "its id is not a time");
        }
    }

    /// Decodes a packed entry, or returns `false` for one that is not packed or has no records.
    #[inline(never)]
    fn packed(&mut self, index: u32, entry: Entry<'_>, unpack: &Unpack<T>) -> bool {
        let (bytes, next, decode): (_, NextPart, _) = match entry.field(PACKED_JSON) {
            Some(bytes) => (bytes, next_line, unpack.json),
            None => (entry.field(PACKED_MESSAGEPACK).unwrap_or_default(), next_value, unpack.messagepack),
        };
        let time = match entry.arrival().filter(|_| self.trigger.time_from_entry_id) {
            Some(arrival) => Some(arrival.to_string()),
            None => packed_time(entry).map(|time| String::from_utf8_lossy(time).into_owned()),
        };
        let (mut span, mut part) = (next(bytes, 0), 0);
        while !span.is_empty() {
            part += 1;
            let origin = |end: usize| Origin::new(index, part, span.start as u32..end as u32);
            if part > MAX_PARTS {
                self.refuse(
                    origin(bytes.len()),
                    Reason::Oversized,
                    "a packed entry holds at most 65,536 records",
                );
                break;
            }
            self.record(origin(span.end), entry, || decode(&bytes[span.clone()], time.as_deref()));
            span = next(bytes, span.end);
        }
        part > 0
    }

    #[inline]
    fn record(&mut self, origin: Origin, entry: Entry<'_>, decode: impl FnOnce() -> Result<T, DecodeError>) {
        if origin.bytes.len() > self.trigger.max_record {
            let detail = format!(
                "it has {} bytes, and `max_record` is {}",
                origin.bytes.len(),
                self.trigger.max_record
            );
            return self.refuse(origin, Reason::Oversized, &detail);
        }
        let arrival =
            entry.arrival().filter(|_| self.trigger.max_ahead.is_some()).map(|time| time.as_micros());
        let fate = match guarded(decode) {
            Ok(Ok(record)) => Fate::of(record, arrival, self.trigger),
            Ok(Err(error)) => Fate::rejected(Reason::Malformed, error),
            Err(panic) => Fate::rejected(Reason::Malformed, panic),
        };
        let clock = match &fate {
            Fate::Record(record) => record.event_time().as_micros().min(arrival.unwrap_or(i64::MAX)),
            _ => NO_CLOCK,
        };
        self.items.push(Item { origin, clock, fate });
    }

    fn refuse(&mut self, origin: Origin, reason: Reason, detail: &str) {
        self.items.push(Item { origin, clock: NO_CLOCK, fate: Fate::rejected(reason, detail) });
    }
}

/// A copy of what a record was decoded from: its entry, or its own part of a packed one.
pub(crate) fn own_fields(entry: Entry<'_>, origin: &Origin) -> Arc<[(Vec<u8>, Vec<u8>)]> {
    let copy = |(name, value): (&[u8], &[u8])| (name.to_vec(), value.to_vec());
    let packed =
        [PACKED_JSON, PACKED_MESSAGEPACK].into_iter().find_map(|name| Some((name, entry.field(name)?)));
    let Some((name, all)) = packed.filter(|_| origin.part > 0) else {
        return entry.fields().map(copy).collect();
    };
    let part = all.get(origin.bytes.start as usize..origin.bytes.end as usize).unwrap_or(all);
    [Some((name, part)), packed_time(entry).map(|time| (EVENT_TIME, time))]
        .into_iter()
        .flatten()
        .map(copy)
        .collect()
}

/// Every record of the entry gets a copy, so it is cut at a length that no time has.
fn packed_time<'a>(entry: Entry<'a>) -> Option<&'a [u8]> {
    entry.field(EVENT_TIME).map(|time| &time[..time.len().min(64)])
}

/// The next line that is not blank; empty at the end.
fn next_line(bytes: &[u8], from: usize) -> Range<usize> {
    let start = bytes.len() - bytes[from..].trim_ascii_start().len();
    start..memchr::memchr(b'\n', &bytes[start..]).map_or(bytes.len(), |length| start + length)
}

/// The next MessagePack value. After a broken one nothing can be told apart, so it takes the rest.
fn next_value(bytes: &[u8], from: usize) -> Range<usize> {
    let mut rest = &bytes[from..];
    let mut deserializer = rmp_serde::Deserializer::new(&mut rest);
    deserializer.set_max_depth(MAX_DEPTH);
    match IgnoredAny::deserialize(&mut deserializer) {
        Ok(_) => from..bytes.len() - rest.len(),
        Err(_) => from..bytes.len(),
    }
}
