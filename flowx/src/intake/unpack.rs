//! Decoding a whole page, plain and packed entries alike.

use std::ops::Range;
use std::sync::Arc;

use flowx_spec::{TimeFormat, TimeUnit, Zone};

use super::decoder::{EVENT_TIME, Unpack};
use super::{DecodeError, Decoder, Entry, Fate, Item, Items, NO_CLOCK, Origin, Page};
use crate::capability::erased::guarded;
use crate::stream::trigger::InputSpec;
use crate::time::with_format;
use crate::{Event, Reason};

/// The field of an entry that holds many records as JSON Lines.
pub const PACKED_JSON: &[u8] = b"payload-jsonl";
/// The field of an entry that holds many MessagePack records, one after another.
pub const PACKED_MESSAGEPACK: &[u8] = b"payload-msgpack";

type NextPart = fn(&[u8], usize) -> Range<usize>;

/// The most records in one packed entry. The rest of a longer one is diverted in one piece.
const MAX_PARTS: u32 = 65_536;

pub(super) fn decode_page<T: Event, D: Decoder<T>>(page: &Page, input: &InputSpec) -> Items {
    let format = TimeFormat {
        unit: T::TIME_UNIT.and_then(|unit| TimeUnit::parse(unit).ok()),
        zone: T::TIME_ZONE.and_then(|zone| Zone::parse(zone).ok()),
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
        let mut decoding = Self { input, items: Vec::with_capacity(page.len()) };
        for (index, entry) in (0..).zip(page.entries()) {
            decoding.entry::<D>(index, entry);
        }
        decoding.items
    }

    #[inline]
    fn entry<D: Decoder<T>>(&mut self, index: u32, entry: Entry<'_>) {
        let whole = Origin::new(index, 0, 0..u32::try_from(entry.size()).unwrap_or(u32::MAX));
        if !self.input.time_from_entry_id {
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
        let time = match entry.arrival().filter(|_| self.input.time_from_entry_id) {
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

    #[inline(always)]
    fn record(&mut self, origin: Origin, entry: Entry<'_>, decode: impl FnOnce() -> Result<T, DecodeError>) {
        if origin.bytes.len() > self.input.max_record {
            let detail =
                format!("it has {} bytes, and `max_record` is {}", origin.bytes.len(), self.input.max_record);
            return self.refuse(origin, Reason::Oversized, &detail);
        }
        let arrival = entry.arrival().filter(|_| self.input.max_ahead.is_some()).map(|time| time.as_micros());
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
                let time = record.event_time().as_micros();
                (time + self.input.clock.shift(time)).min(arrival.unwrap_or(i64::MAX))
            }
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
    from..end_of_value(bytes, from).filter(|end| *end <= bytes.len()).unwrap_or(bytes.len())
}

/// Walks markers alone: skipping through serde would cost as much as decoding.
fn end_of_value(bytes: &[u8], mut at: usize) -> Option<usize> {
    let mut values_left = 1_usize;
    while values_left > 0 {
        let marker = *bytes.get(at)?;
        let size = |width: usize| {
            Some(
                bytes
                    .get(at + 1..at + 1 + width)?
                    .iter()
                    .fold(0, |size, byte| size << 8 | usize::from(*byte)),
            )
        };
        let (low, nth) = (usize::from(marker & 0x1f), |first: u8| usize::from(marker - first));
        // The bytes after the marker, and the values inside.
        let (length, inside) = match marker {
            0x00..=0x7f | 0xc0 | 0xc2 | 0xc3 | 0xe0..=0xff => (0, 0),
            0x80..=0x8f => (0, 2 * low),
            0x90..=0x9f => (0, low & 0xf),
            0xa0..=0xbf => (low, 0),
            0xc1 => return None,
            0xc4..=0xc6 => (size(1 << nth(0xc4))?.checked_add(1 << nth(0xc4))?, 0),
            0xc7..=0xc9 => (size(1 << nth(0xc7))?.checked_add(1 + (1 << nth(0xc7)))?, 0),
            0xca | 0xcb => (4 << nth(0xca), 0),
            0xcc..=0xd3 => (1 << (marker & 3), 0),
            0xd4..=0xd8 => (1 + (1 << nth(0xd4)), 0),
            0xd9..=0xdb => (size(1 << nth(0xd9))?.checked_add(1 << nth(0xd9))?, 0),
            0xdc | 0xdd => (2 << nth(0xdc), size(2 << nth(0xdc))?),
            0xde | 0xdf => (2 << nth(0xde), size(2 << nth(0xde))?.checked_mul(2)?),
        };
        (at, values_left) = ((at + 1).checked_add(length)?, (values_left - 1).checked_add(inside)?);
    }
    Some(at)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::data::encode;

    #[test]
    fn every_kind_of_value_ends_where_its_encoding_does() {
        let mut encoded = vec![encode(&1.5_f32).unwrap(), vec![0xd6, 0xff, 0, 0, 0, 1], vec![0xc7, 1, 5, 9]];
        for size in [0, 15, 16, 31, 32, 255, 256, 70_000_usize] {
            let map: serde_json::Map<_, _> =
                (0..size).map(|key| (key.to_string(), json!([null, true]))).collect();
            let numbers = json!([size, size << 20, -(size as i64), -(size as i64) << 20, 0.5]);
            encoded.extend(
                [json!("x".repeat(size)), json!(vec![1; size]), map.into(), numbers]
                    .map(|value| encode(&value).unwrap()),
            );
            encoded.push(encode(serde_bytes::Bytes::new(&vec![0xc1; size])).unwrap());
        }
        for value in encoded {
            assert_eq!(next_value(&[&[0][..], &value, &[0]].concat(), 1), 1..1 + value.len());
            assert_eq!(next_value(&value[..value.len() - 1], 0), 0..value.len() - 1);
        }
    }
}
