//! Turning one entry into one record.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::DeserializeOwned;
use serde_json::value::{RawValue, to_raw_value};

use super::{Entry, flat, from_plain_json};
use crate::data::MAX_DEPTH;
use crate::{Event, EventTime};

/// The field in which an entry may give its event time apart from the record.
pub(super) const EVENT_TIME: &[u8] = b"event-time";

/// Why an entry or a time does not decode. It becomes the detail of a `malformed` record.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct DecodeError(String);

impl DecodeError {
    /// An error that says `cause`.
    pub fn new(cause: impl fmt::Display) -> Self {
        Self(cause.to_string())
    }
}

/// Your own format for entries. Name it on the trigger: `decoder = MyFormat`.
///
/// It must be a pure function of the entry, since a restart decodes entries again.
#[diagnostic::on_unimplemented(
    message = "FLOWX1023: entries cannot be decoded to `{T}`",
    label = "the trigger has no decoder for this record type",
    note = "derive `Deserialize` for the record, or name a type with `impl flowx::Decoder<{T}>` in the trigger's `decoder`"
)]
pub trait Decoder<T>: 'static {
    /// Decodes one entry. An error or a panic sends it to the side output as `malformed`.
    fn decode(entry: Entry<'_>) -> Result<T, DecodeError>;

    /// Decodes an entry whose event time is that of its id.
    #[doc(hidden)]
    fn decode_at(entry: Entry<'_>, _time: EventTime) -> Result<T, DecodeError> {
        Self::decode(entry)
    }

    /// How to decode the records of packed entries, if this decoder knows them.
    #[doc(hidden)]
    const UNPACK: Option<Unpack<T>> = None;
}

pub struct Unpack<T> {
    pub(super) json: fn(&[u8], Option<&str>) -> Result<T, DecodeError>,
    pub(super) messagepack: fn(&[u8], Option<&str>) -> Result<T, DecodeError>,
}

/// A JSON `payload`, with or without an `event-time` field; a CloudEvent; or flat fields.
pub struct Standard;

#[diagnostic::do_not_recommend]
impl<T: Event + DeserializeOwned> Decoder<T> for Standard {
    const UNPACK: Option<Unpack<T>> = Some(Unpack { json, messagepack });

    #[inline]
    fn decode(entry: Entry<'_>) -> Result<T, DecodeError> {
        match entry.lone_payload() {
            Some(payload) => json(payload, None),
            None => by_layout(entry, entry.field(EVENT_TIME).map(text).transpose()?),
        }
    }

    fn decode_at(entry: Entry<'_>, time: EventTime) -> Result<T, DecodeError> {
        by_layout(entry, Some(&time.to_string()))
    }
}

#[inline(never)]
fn by_layout<T: Event + DeserializeOwned>(entry: Entry<'_>, time: Option<&str>) -> Result<T, DecodeError> {
    match entry.payload() {
        Some(payload) => json(payload, time),
        None => flat::decode(entry, time),
    }
}

#[inline]
pub(super) fn text(bytes: &[u8]) -> Result<&str, DecodeError> {
    str::from_utf8(bytes).map_err(|error| DecodeError::new(format_args!("not UTF-8: {error}")))
}

#[inline(always)]
fn json<T: Event + DeserializeOwned>(payload: &[u8], time: Option<&str>) -> Result<T, DecodeError> {
    let payload = text(payload)?;
    match time.is_none().then(|| from_plain_json(payload)).flatten() {
        Some(record) => Ok(record),
        None => any_json(payload, time),
    }
}

#[inline(never)]
fn any_json<T: Event + DeserializeOwned>(payload: &str, time: Option<&str>) -> Result<T, DecodeError> {
    let plain = match time {
        None => serde_json::from_str(payload),
        Some(time) => with_time(payload, time),
    };
    plain.or_else(|error| cloud_event(payload, time).unwrap_or(Err(error))).map_err(DecodeError::new)
}

/// Decodes a JSON object as if its time field held `time`.
fn with_time<T: Event + DeserializeOwned>(object: &str, time: &str) -> serde_json::Result<T> {
    let time = to_raw_value(time)?;
    let mut members: BTreeMap<String, &RawValue> = serde_json::from_str(object)?;
    members.insert(T::TIME_FIELD.to_owned(), &time);
    serde_json::from_str(&serde_json::to_string(&members)?)
}

/// Decodes the `data` of a CloudEvent in structured JSON, at the event's `time`. `None` if it is no such thing.
#[cold]
fn cloud_event<T: Event + DeserializeOwned>(
    payload: &str,
    time: Option<&str>,
) -> Option<serde_json::Result<T>> {
    #[derive(serde::Deserialize)]
    struct Envelope<'a> {
        specversion: String,
        time: Option<String>,
        #[serde(borrow)]
        data: &'a RawValue,
    }

    let envelope = serde_json::from_str::<Envelope<'_>>(payload)
        .ok()
        .filter(|envelope| envelope.specversion == "1.0")?;
    Some(match time.or(envelope.time.as_deref()) {
        Some(time) => with_time(envelope.data.get(), time),
        None => serde_json::from_str(envelope.data.get()),
    })
}

fn messagepack<T: Event + DeserializeOwned>(record: &[u8], time: Option<&str>) -> Result<T, DecodeError> {
    fn read<V: DeserializeOwned>(record: &[u8]) -> Result<V, DecodeError> {
        let mut deserializer = rmp_serde::Deserializer::from_read_ref(record).with_human_readable();
        deserializer.set_max_depth(MAX_DEPTH);
        V::deserialize(&mut deserializer).map_err(DecodeError::new)
    }

    match time {
        None => read(record),
        Some(time) => {
            with_time(&read::<serde_json::Value>(record)?.to_string(), time).map_err(DecodeError::new)
        }
    }
}
