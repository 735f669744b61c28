//! Turning the bytes of one record into its value.

use std::borrow::Cow;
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
use super::plain_json::read_plain_json;
use super::reader::{Derived, Reading, RecordReader};
use super::{DecodeError, Entry, Intake, flat, messagepack};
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
    const BY_LAYOUT: Option<fn() -> Intake<T>> = None;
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
    const BY_LAYOUT: Option<fn() -> Intake<T>> = Some(|| Intake::read_by(Derived::<T>::new()));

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
        Reading::new(Derived::<T>::new()).decode(first.unwrap_or(Body::Flat(entry)), outside)
    }
}

impl<R: RecordReader> Reading<R> {
    #[inline(always)]
    pub fn decode(&self, body: Body<'_>, outside: Outside<'_>) -> Result<R::Record, DecodeError> {
        if let Body::Json(json) = body
            && outside.is_empty()
            && let Ok(json) = str::from_utf8(json)
            && !CloudEvent::may_be(json)
            && let Some(record) = read_plain_json(json, self.seed())
        {
            return Ok(record);
        }
        self.any_body(body, outside)
    }

    #[inline(never)]
    fn any_body(&self, body: Body<'_>, outside: Outside<'_>) -> Result<R::Record, DecodeError> {
        match body {
            Body::MessagePack(record) if outside.is_empty() && !mentions_specversion(record) => {
                let record = messagepack::standard(record);
                let read = self.reader.read(&mut messagepack::reader(&record));
                read.map_err(|error| self.locate(error, &mut messagepack::reader(&record)))
            }
            Body::Flat(entry) if entry.field(SPECVERSION.as_bytes()).is_none() => {
                flat::decode(self, entry, outside)
            }
            _ => {
                let json = body.to_json()?;
                let json = standard_json(&json);
                match (CloudEvent::open(&json)?, body) {
                    (Some(event), _) => {
                        let apart = outside.apart.or(event.time.as_deref());
                        self.json(&event.data, Outside { apart, ..outside })
                    }
                    (None, Body::Flat(entry)) => flat::decode(self, entry, outside),
                    (None, _) => self.json(&json, outside),
                }
            }
        }
    }

    fn json(&self, json: &str, outside: Outside<'_>) -> Result<R::Record, DecodeError> {
        let completed = outside
            .envelope
            .map(|entry| with_envelope(json, entry, self.fields()))
            .transpose()?
            .flatten();
        let json = completed.as_deref().unwrap_or(json);
        let time_field = self.marks.time.as_deref();
        let timed = time_field.and_then(|field| with_times(json, field, outside));
        let json = self.reader.prepared(timed.as_deref().unwrap_or(json));
        let mut whole = serde_json::Deserializer::from_str(&json);
        let read = self.reader.read(&mut whole);
        let read = read.and_then(|record| whole.end().map(|()| record));
        read.map_err(|error| match serde_json::from_str::<&RawValue>(&json) {
            Err(syntax) => DecodeError::new(format_args!("{NOT_JSON}: {syntax}")),
            Ok(_) => self.locate(error, &mut serde_json::Deserializer::from_str(&json)),
        })
    }
}

fn mentions_specversion(record: &[u8]) -> bool {
    static FINDER: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new(SPECVERSION));
    FINDER.find(record).is_some()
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
