//! The fields of a record that come from beside an entry's value: `$key`, `$timestamp` and `$header.NAME`.

use std::collections::BTreeMap;

use serde_json::value::{RawValue, to_raw_value};

use super::error::NOT_UTF_8;
use super::schema::{Fields, Types};
use super::{DecodeError, Entry};

const KEY: &str = "$key";
const TIMESTAMP: &str = "$timestamp";
const HEADER: &str = "$header.";

pub(super) fn is_from_envelope(field: &str) -> bool {
    field == KEY || field == TIMESTAMP || field.starts_with(HEADER)
}

/// Adds to a JSON object those of the entry's key, timestamp and headers that the record has fields for.
///
/// A member of the same name is replaced or removed, so that a value cannot pose as a header.
pub(super) fn with_envelope(
    object: &str,
    entry: Entry<'_>,
    fields: &Fields,
) -> Result<Option<String>, DecodeError> {
    let Ok(mut members) = serde_json::from_str::<BTreeMap<String, Box<RawValue>>>(object) else {
        return Ok(None);
    };
    let arrival = entry.arrival().map(|time| time.to_string());
    for name in fields.of_envelope() {
        let bytes = match name.strip_prefix(HEADER) {
            Some(header) => entry.header(header.as_bytes()),
            None if name == KEY => entry.key(),
            None => arrival.as_deref().map(str::as_bytes),
        };
        let Some(bytes) = bytes else {
            members.remove(name);
            continue;
        };
        let text = str::from_utf8(bytes)
            .map_err(|_| DecodeError::new(format_args!("field `{name}`: {NOT_UTF_8}")))?;
        members.insert(name.clone(), as_json(text, fields.types_of(name))?);
    }
    serde_json::to_string(&members)
        .map(Some)
        .map_err(DecodeError::new)
}

/// A text is a string, unless the field takes only something else and the text is that in JSON.
fn as_json(text: &str, types: Types) -> Result<Box<RawValue>, DecodeError> {
    let wants_other = !types.string && (types.number || types.boolean || types.nested);
    let other = wants_other
        .then(|| RawValue::from_string(text.to_owned()).ok())
        .flatten();
    other
        .map_or_else(|| to_raw_value(text), Ok)
        .map_err(DecodeError::new)
}
