//! Finds the records in the JSON of a request, an answer or a frame.

use std::collections::BTreeMap;

use flowx_connect::feed::Records;
use serde_json::value::RawValue;

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// Why a body has no records. It never quotes the body.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Unreadable {
    NoJson { line: usize, column: usize },
    NothingAtPath,
}

impl std::fmt::Display for Unreadable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::NoJson { line, column } => {
                write!(f, "it is not JSON at line {line}, column {column}")
            }
            Self::NothingAtPath => f.write_str("it has nothing at the path of `records_at`"),
        }
    }
}

fn member<'a>(object: &'a RawValue, name: &str) -> Option<&'a RawValue> {
    serde_json::from_str::<BTreeMap<String, &RawValue>>(object.get())
        .ok()?
        .remove(name)
}

/// Reads one JSON value or several, as in JSON Lines. Each is a record, or an array of them.
///
/// With a dotted `path`, that is so of what each value has there, and a value with nothing there is passed over.
pub(crate) fn records(body: &[u8], path: Option<&str>) -> Result<Records, Unreadable> {
    let body = body.strip_prefix(BYTE_ORDER_MARK).unwrap_or(body);
    let mut records = Records::default();
    let mut has_found = path.is_none();
    for value in serde_json::Deserializer::from_slice(body).into_iter::<&RawValue>() {
        let value = value.map_err(|error| Unreadable::NoJson {
            line: error.line(),
            column: error.column(),
        })?;
        let mut names = path.into_iter().flat_map(|path| path.split('.'));
        let Some(found) = names.try_fold(value, member) else {
            continue;
        };
        has_found = true;
        let items = serde_json::from_str::<Vec<&RawValue>>(found.get());
        for item in items.unwrap_or_else(|_| vec![found]) {
            records.push(item.get().as_bytes());
        }
    }
    has_found
        .then_some(records)
        .ok_or(Unreadable::NothingAtPath)
}
