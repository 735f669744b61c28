//! JSON as producers write it: with a byte-order mark, with Python's `NaN`, or inside a CloudEvent.

use std::borrow::Cow;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::DecodeError;
use super::error::NOT_BASE64;
use super::layout::text;

/// The attribute that marks a CloudEvent.
pub(super) const SPECVERSION: &str = "specversion";
/// What Python and others write for numbers that JSON cannot hold.
const NOT_FINITE: [&str; 3] = ["NaN", "Infinity", "-Infinity"];

/// Drops a byte-order mark, and writes `null` for each bare `NaN` and `Infinity`.
pub fn standard_json(json: &str) -> Cow<'_, str> {
    let json = json.trim_start_matches('\u{feff}');
    // Most records have neither capital, which is quicker to see.
    let has_capital = memchr::memchr2(b'N', b'I', json.as_bytes()).is_some();
    if !(has_capital && (json.contains("NaN") || json.contains("Infinity"))) {
        return json.into();
    }
    let mut standard = String::with_capacity(json.len());
    let mut rest = json;
    while let Some(first) = rest.chars().next() {
        if let Some(after) = NOT_FINITE.iter().find_map(|word| rest.strip_prefix(word)) {
            standard.push_str("null");
            rest = after;
            continue;
        }
        let length = if first == '"' {
            string_length(rest)
        } else {
            first.len_utf8()
        };
        standard.push_str(&rest[..length]);
        rest = &rest[length..];
    }
    standard.into()
}

/// The length of the string at the start of `json`, with its quotes; all of it if the string is not closed.
fn string_length(json: &str) -> usize {
    let mut bytes = json.bytes().enumerate().skip(1);
    while let Some((at, byte)) = bytes.next() {
        match byte {
            b'"' => return at + 1,
            b'\\' => _ = bytes.next(),
            _ => {}
        }
    }
    json.len()
}

/// What matters of a CloudEvent in structured JSON.
#[derive(Clone)]
pub struct CloudEvent {
    /// The record, as JSON.
    pub data: String,
    /// The event time, if the envelope has one.
    pub time: Option<String>,
}

#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(borrow)]
    specversion: &'a RawValue,
    time: Option<&'a RawValue>,
    data: Option<&'a RawValue>,
    data_base64: Option<&'a RawValue>,
}

impl CloudEvent {
    /// A quick test that every CloudEvent passes, and little else.
    #[inline]
    pub(super) fn may_be(json: &str) -> bool {
        json.contains(SPECVERSION)
    }

    /// Opens the envelope, if `json` is one.
    pub fn open(json: &str) -> Result<Option<Self>, DecodeError> {
        if !Self::may_be(json) {
            return Ok(None);
        }
        let Ok(envelope) = serde_json::from_str::<Envelope<'_>>(json) else {
            return Ok(None);
        };
        let data = match (envelope.data, envelope.data_base64) {
            (Some(data), _) => unquoted(data),
            (None, Some(encoded)) => {
                let bytes = BASE64_STANDARD.decode(unquoted(encoded));
                text(&bytes.map_err(|_| DecodeError::new(NOT_BASE64))?)?.to_owned()
            }
            (None, None) if unquoted(envelope.specversion) == "1.0" => "{}".to_owned(),
            // It has nothing else of a CloudEvent, so the name is the record's own.
            (None, None) => return Ok(None),
        };
        Ok(Some(Self {
            data: standard_json(&data).into_owned(),
            time: envelope.time.map(unquoted),
        }))
    }
}

/// The content of a string, or any other value as it is written.
fn unquoted(value: &RawValue) -> String {
    serde_json::from_str(value.get()).unwrap_or_else(|_| value.get().to_owned())
}
