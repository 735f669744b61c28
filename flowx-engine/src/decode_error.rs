//! The error of a decoder, and of the parser of times.

use std::fmt;

use flowx_spec::TimeError;

pub(crate) const BAD_TIME: &str = "expected a time, but ";

/// Why an entry or a time does not decode. It becomes the detail of a `malformed` record.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct DecodeError(String);

impl DecodeError {
    /// An error that says `cause`.
    pub fn new(cause: impl fmt::Display) -> Self {
        Self(cause.to_string())
    }

    pub(crate) fn of_time(error: TimeError) -> Self {
        let advice = match error {
            TimeError::UnknownSpelling | TimeError::UnknownOrder => {
                "; declare `format` in `#[event_time]`"
            }
            TimeError::UnknownUnit => "; declare `unit` or `format` in `#[event_time]`",
            TimeError::Abbreviation => "; declare its `zone` in `#[event_time]`",
            _ => "",
        };
        Self(format!("{BAD_TIME}{error}{advice}"))
    }
}
