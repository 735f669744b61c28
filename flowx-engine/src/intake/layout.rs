//! Where an entry keeps its records: in a JSON payload, in flat fields, or packed many to a field.
//!
//! A host and `flowx replay --stream` both take entries apart with this, so they find the same records.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use flowx_spec::MAX_TIME_BYTES;
use serde::Serializer as _;

use super::error::{NOT_UTF_8, UNTRANSLATABLE};
use super::json::SPECVERSION;
use super::{DecodeError, Entry, Origin, messagepack};
use crate::chain::STAMP;

/// The field of an entry that holds many records as JSON Lines.
pub const PACKED_JSON: &[u8] = b"payload-jsonl";
/// The field of an entry that holds many MessagePack records, one after another.
pub const PACKED_MESSAGEPACK: &[u8] = b"payload-msgpack";
/// The field in which an entry may give its event time apart from the record.
pub(super) const EVENT_TIME: &[u8] = b"event-time";

/// The most records in one packed entry.
const MAX_RECORDS: u32 = 65_536;
/// Why the rest of a longer packed entry is diverted, in one piece.
pub const TOO_MANY_RECORDS: &str = "a packed entry holds at most 65,536 records";

/// One record of an entry, not yet decoded.
pub struct EntryRecord<'a> {
    /// Counted from 1 in a packed entry. The only record of any other entry has 0.
    pub number: u32,
    /// Where it lies in its packed field; for a whole entry, `0..` its size.
    pub bytes: Range<usize>,
    /// `None` for all that follows the most records that a packed entry may hold.
    pub body: Option<Body<'a>>,
}

/// A record in the form in which its entry holds it.
#[derive(Clone, Copy)]
pub enum Body<'a> {
    Json(&'a [u8]),
    MessagePack(&'a [u8]),
    /// The entry's fields are the record's fields.
    Flat(Entry<'a>),
    /// Its source could not put it into JSON, for this reason.
    Untranslatable(&'a str),
}

/// Gives `take` each record of an entry, and there is at least one. `payload_field` names a field that
/// holds JSON as `payload` does.
pub fn for_each_record<'a>(
    entry: Entry<'a>,
    payload_field: Option<&str>,
    mut take: impl FnMut(EntryRecord<'a>),
) {
    if let Some(packed) = entry
        .field(PACKED_JSON)
        .filter(|lines| !lines.trim_ascii().is_empty())
    {
        return unpack(packed, next_line, Body::Json, take);
    }
    if let Some(packed) = entry
        .field(PACKED_MESSAGEPACK)
        .filter(|values| !values.is_empty())
    {
        return unpack(packed, messagepack::next_value, Body::MessagePack, take);
    }
    // A CloudEvent in flat fields has a `data` field too, but its time is beside that.
    let named = payload_field.filter(|_| entry.field(SPECVERSION.as_bytes()).is_none());
    let payload = named
        .and_then(|name| entry.field(name.as_bytes()))
        .or(entry.payload());
    let body = match entry.translation() {
        Some(json) => json.map_or_else(Body::Untranslatable, Body::Json),
        None => payload.map_or(Body::Flat(entry), Body::Json),
    };
    take(EntryRecord {
        number: 0,
        bytes: 0..entry.size(),
        body: Some(body),
    });
}

fn unpack<'a>(
    packed: &'a [u8],
    next: fn(&[u8], usize) -> Range<usize>,
    body: fn(&'a [u8]) -> Body<'a>,
    mut take: impl FnMut(EntryRecord<'a>),
) {
    let mut bytes = next(packed, 0);
    for number in 1..=MAX_RECORDS {
        take(EntryRecord {
            number,
            bytes: bytes.clone(),
            body: Some(body(&packed[bytes.clone()])),
        });
        bytes = next(packed, bytes.end);
        if bytes.is_empty() {
            return;
        }
    }
    take(EntryRecord {
        number: MAX_RECORDS + 1,
        bytes: bytes.start..packed.len(),
        body: None,
    });
}

/// The next line that is not blank; empty at the end.
fn next_line(bytes: &[u8], from: usize) -> Range<usize> {
    let start = bytes.len() - bytes[from..].trim_ascii_start().len();
    start..memchr::memchr(b'\n', &bytes[start..]).map_or(bytes.len(), |length| start + length)
}

impl<'a> Body<'a> {
    /// The record as JSON. Each flat field becomes a string.
    pub fn to_json(self) -> Result<Cow<'a, str>, DecodeError> {
        match self {
            Self::Json(bytes) => text(bytes).map(Cow::Borrowed),
            Self::MessagePack(bytes) => Ok(messagepack::to_json(bytes)?.into()),
            Self::Untranslatable(cause) => {
                Err(DecodeError::new(format_args!("{UNTRANSLATABLE}{cause}")))
            }
            Self::Flat(entry) => {
                // A record may leave a binary field unread, so such a field is no fault.
                let lossy = String::from_utf8_lossy;
                let fields = entry
                    .fields()
                    .map(|(name, value)| (lossy(name), lossy(value)));
                let mut json = Vec::new();
                serde_json::Serializer::new(&mut json)
                    .collect_map(fields)
                    .map_err(DecodeError::new)?;
                Ok(String::from_utf8(json).map_err(DecodeError::new)?.into())
            }
        }
    }
}

#[inline]
pub(super) fn text(bytes: &[u8]) -> Result<&str, DecodeError> {
    str::from_utf8(bytes).map_err(|_| DecodeError::new(NOT_UTF_8))
}

/// The event time that an entry gives apart from its records.
pub fn time_apart<'a>(entry: Entry<'a>) -> Option<Cow<'a, str>> {
    time_field(entry).map(String::from_utf8_lossy)
}

/// Every record of a packed entry gets a copy, so it is cut at a length that no time has.
fn time_field<'a>(entry: Entry<'a>) -> Option<&'a [u8]> {
    entry
        .field(EVENT_TIME)
        .map(|time| &time[..time.len().min(MAX_TIME_BYTES + 1)])
}

/// A copy of what a record was decoded from: its entry, or its own bytes of a packed one.
pub(crate) fn own_fields(entry: Entry<'_>, origin: &Origin) -> Arc<[(Vec<u8>, Vec<u8>)]> {
    let copy = |(name, value): (&[u8], &[u8])| (name.to_vec(), value.to_vec());
    let packed = [PACKED_JSON, PACKED_MESSAGEPACK]
        .into_iter()
        .find_map(|name| Some((name, entry.field(name)?)));
    let Some((name, all)) = packed.filter(|_| origin.packed > 0) else {
        // Sent again with its stamp, the record would be taken for a repeat.
        let unstamped = entry.fields().filter(|(name, _)| *name != STAMP);
        let key = entry.key().map(|key| (&b"$key"[..], key));
        let headers = entry
            .headers()
            .map(|(name, value)| ([b"$header.", name].concat(), value.to_vec()));
        return unstamped.chain(key).map(copy).chain(headers).collect();
    };
    let own = all
        .get(origin.bytes.start as usize..origin.bytes.end as usize)
        .unwrap_or(all);
    [
        Some((name, own)),
        time_field(entry).map(|time| (EVENT_TIME, time)),
    ]
    .into_iter()
    .flatten()
    .map(copy)
    .collect()
}
