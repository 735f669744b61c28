//! Why an entry does not decode, and how much of that a log may hold.
//!
//! The side output gets the whole message. serde quotes the value that it refuses, though, and a user's own
//! code may say anything, so the log and the status get only the parts that come from the program.

use std::fmt;

use serde::Deserializer;
use serde_path_to_error::{Path, Segment, Track};

use super::reader::{Reading, RecordReader};
use super::schema::Fields;
use crate::decode_error::{BAD_TIME, DecodeError};

pub(super) const NOT_UTF_8: &str = "the record is not UTF-8";
pub(super) const NOT_JSON: &str = "the record is not JSON";
pub(super) const NOT_MESSAGEPACK: &str = "the record is not MessagePack that JSON could hold";
pub(super) const NOT_BASE64: &str = "the CloudEvent's `data_base64` is not Base64";
pub(super) const ID_IS_NO_TIME: &str = "its id is not a time";
pub(super) const IMPOSSIBLE_TIMES: &str =
    "it ends before it starts, or lies outside the years 1000 to 8999";
/// What follows this is a source's own words, which quote no payload.
pub(super) const UNTRANSLATABLE: &str = "its source cannot read it: ";
/// Messages that are the whole of a cause, whatever follows them.
const FIXED: [&str; 6] = [
    NOT_UTF_8,
    NOT_JSON,
    NOT_MESSAGEPACK,
    NOT_BASE64,
    ID_IS_NO_TIME,
    IMPOSSIBLE_TIMES,
];

/// How the messages begin that go on with words of the program alone.
const PLAIN: [&str; 5] = [
    UNTRANSLATABLE,
    "missing field `",
    "duplicate field `",
    "data did not match any variant",
    BAD_TIME,
];
/// How the messages of serde begin that quote a value and then say what was expected.
const QUOTING: [&str; 5] = [
    "invalid type: ",
    "invalid value: ",
    "invalid length ",
    "unknown variant `",
    "unknown field `",
];

impl<R: RecordReader> Reading<R> {
    /// Adds the field at which `record` fails to `error`. Following the path is slow, so this reads a record a
    /// second time, once it is known to fail.
    #[cold]
    pub fn locate<'de>(
        &self,
        error: impl fmt::Display,
        record: impl Deserializer<'de>,
    ) -> DecodeError {
        let mut track = Track::new();
        let tracked = serde_path_to_error::Deserializer::new(record, &mut track);
        let fails = self.reader.read(tracked).is_err();
        match dotted(&track.path(), self.fields()) {
            path if fails && !path.is_empty() => {
                DecodeError::new(format_args!("field `{path}`: {error}"))
            }
            _ => DecodeError::new(error),
        }
    }
}

/// A path in which `*` stands for each index, and for each name that the payload chose.
fn dotted(path: &Path, fields: &Fields) -> String {
    let names = path.iter().map(|segment| match segment {
        Segment::Map { key: name } | Segment::Enum { variant: name } if fields.declares(name) => {
            name
        }
        _ => "*",
    });
    names.collect::<Vec<_>>().join(".")
}

/// Why a record is malformed, from its detail: the field and what was expected, and nothing of the payload.
pub(crate) fn cause_without_value(detail: &str) -> String {
    let located = detail
        .strip_prefix("field `")
        .and_then(|rest| rest.split_once("`: "));
    let message = located.map_or(detail, |(_, message)| message);
    let cause = without_value(message)
        .unwrap_or("its type or its decoder refuses it, and the side output has their words");
    located.map_or(cause.to_owned(), |(field, _)| {
        format!("field `{field}`: {cause}")
    })
}

fn without_value(message: &str) -> Option<&str> {
    let beginning = |starts: &[&'static str]| {
        starts
            .iter()
            .copied()
            .find(|start| message.starts_with(start))
    };
    let cause = if beginning(&QUOTING).is_some() {
        &message[message.rfind(", expected ")? + ", ".len()..]
    } else if beginning(&PLAIN).is_some() {
        message
    } else {
        beginning(&FIXED)?
    };
    // serde_json ends a message with its place, which differs from record to record.
    Some(
        cause
            .rsplit_once(" at line ")
            .map_or(cause, |(cause, _)| cause),
    )
}
