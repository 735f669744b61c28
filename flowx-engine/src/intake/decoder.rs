//! Turning the bytes of one record into its value.

use std::borrow::Cow;
use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::sync::LazyLock;

use memchr::memmem::Finder;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::value::{RawValue, to_raw_value};

use super::envelope::with_envelope;
use super::error::NOT_JSON;
use super::json::{CloudEvent, SPECVERSION, standard_json};
use super::layout::{Body, for_each_record, time_apart};
use super::schema::Fields;
use super::{DecodeError, Entry, flat, from_plain_json, messagepack};
use crate::data::schema_of;
use crate::event::Event;
use crate::time::EventTime;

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

    /// Present for the decoder that knows the standard layouts, and so takes an entry record by record.
    #[doc(hidden)]
    const BY_LAYOUT: Option<ByLayout<T>> = None;
}

pub struct ByLayout<T> {
    pub(super) fields: fn() -> Fields,
    pub(super) schema: fn() -> serde_json::Value,
    pub(super) decode: fn(Body<'_>, Outside<'_>, &LazyCell<Fields>) -> Result<T, DecodeError>,
}

/// What a record gets from outside itself.
#[derive(Clone, Copy, Default)]
pub(super) struct Outside<'a> {
    /// It replaces the record's own time.
    pub apart: Option<&'a str>,
    /// It is used only if the record has no time at all.
    pub fallback: Option<EventTime>,
    /// Its entry, if the record has fields for that one's key, timestamp or headers.
    pub envelope: Option<Entry<'a>>,
}

impl<'a> Outside<'a> {
    #[inline]
    fn is_empty(self) -> bool {
        self.apart.is_none() && self.fallback.is_none() && self.envelope.is_none()
    }

    /// What the record's time field is to hold instead of what it has, if anything.
    pub fn replacement(self, has_own_time: impl FnOnce() -> bool) -> Option<Cow<'a, str>> {
        let fallback = || {
            self.fallback
                .filter(|_| !has_own_time())
                .map(|time| time.to_string().into())
        };
        self.apart.map(Cow::Borrowed).or_else(fallback)
    }
}

/// A JSON `payload`, with or without an `event-time` field; a CloudEvent; flat fields; or packed records.
pub struct Standard;

#[diagnostic::do_not_recommend]
impl<T: Event + DeserializeOwned + JsonSchema> Decoder<T> for Standard {
    const BY_LAYOUT: Option<ByLayout<T>> = Some(ByLayout {
        fields: Fields::of::<T>,
        schema: schema_of::<T>,
        decode,
    });

    /// Decodes the entry's first record.
    fn decode(entry: Entry<'_>) -> Result<T, DecodeError> {
        let mut first = None;
        for_each_record(entry, None, |record| first = first.or(record.body));
        let apart = time_apart(entry);
        let outside = Outside {
            apart: apart.as_deref(),
            fallback: None,
            envelope: Some(entry).filter(|entry| entry.has_envelope()),
        };
        decode(
            first.unwrap_or(Body::Flat(entry)),
            outside,
            &LazyCell::new(Fields::of::<T>),
        )
    }
}

#[inline(always)]
fn decode<T: Event + DeserializeOwned>(
    body: Body<'_>,
    outside: Outside<'_>,
    fields: &LazyCell<Fields>,
) -> Result<T, DecodeError> {
    if let Body::Json(json) = body
        && outside.is_empty()
        && let Ok(json) = str::from_utf8(json)
        && !CloudEvent::may_be(json)
        && let Some(record) = from_plain_json(json)
    {
        return Ok(record);
    }
    any_body(body, outside, fields)
}

#[inline(never)]
fn any_body<T: Event + DeserializeOwned>(
    body: Body<'_>,
    outside: Outside<'_>,
    fields: &LazyCell<Fields>,
) -> Result<T, DecodeError> {
    match body {
        Body::MessagePack(record) if outside.is_empty() && !mentions_specversion(record) => {
            let record = messagepack::standard(record);
            T::deserialize(&mut messagepack::reader(&record)).map_err(|error| {
                DecodeError::locate::<T>(error, &mut messagepack::reader(&record), fields)
            })
        }
        Body::Flat(entry) if entry.field(SPECVERSION.as_bytes()).is_none() => {
            flat::decode(entry, outside, fields)
        }
        _ => {
            let json = body.to_json()?;
            let json = standard_json(&json);
            match (CloudEvent::open(&json)?, body) {
                (Some(event), _) => {
                    let apart = outside.apart.or(event.time.as_deref());
                    from_json(&event.data, Outside { apart, ..outside }, fields)
                }
                (None, Body::Flat(entry)) => flat::decode(entry, outside, fields),
                (None, _) => from_json(&json, outside, fields),
            }
        }
    }
}

fn mentions_specversion(record: &[u8]) -> bool {
    static FINDER: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new(SPECVERSION));
    FINDER.find(record).is_some()
}

fn from_json<T: Event + DeserializeOwned>(
    json: &str,
    outside: Outside<'_>,
    fields: &LazyCell<Fields>,
) -> Result<T, DecodeError> {
    let completed = outside
        .envelope
        .map(|entry| with_envelope(json, entry, fields))
        .transpose()?
        .flatten();
    let json = completed.as_deref().unwrap_or(json);
    let json = with_times(json, T::TIME_FIELD, outside).map_or(Cow::Borrowed(json), Cow::Owned);
    serde_json::from_str(&json).map_err(|error| match serde_json::from_str::<&RawValue>(&json) {
        Err(syntax) => DecodeError::new(format_args!("{NOT_JSON}: {syntax}")),
        Ok(_) => DecodeError::locate::<T>(
            error,
            &mut serde_json::Deserializer::from_str(&json),
            fields,
        ),
    })
}

/// A JSON object with another time in `field`, if `times` has one for it.
fn with_times(object: &str, field: &str, outside: Outside<'_>) -> Option<String> {
    if outside.apart.is_none() && outside.fallback.is_none() {
        return None;
    }
    let mut members: BTreeMap<String, &RawValue> = serde_json::from_str(object).ok()?;
    let has_own_time = || {
        members
            .get(field)
            .is_some_and(|own| !matches!(own.get(), "null" | "\"\""))
    };
    let time = to_raw_value(&outside.replacement(has_own_time)?).ok()?;
    members.insert(field.to_owned(), &time);
    serde_json::to_string(&members).ok()
}
