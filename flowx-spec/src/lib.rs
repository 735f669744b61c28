//! The grammar of FlowX's triggers, durations, times, windows and ids.
//!
//! The macros, the run time and the CLI all parse with this crate, so a spelling means the same
//! everywhere. A trigger in any language becomes a [`TriggerSpec`], and
//! [`validate`](TriggerSpec::validate) turns that into the [`Trigger`] that the engine runs.

mod calendar;
mod clock;
mod diagnostic;
mod duration;
mod id;
mod shape;
mod time;
mod trigger;
mod zone;

pub use calendar::{Calendar, CalendarUnit};
pub use clock::{Correction, MAX_RATE_PPM};
pub use diagnostic::{Code, nearest, unknown_key, unknown_word};
pub use duration::{
    MAX_DURATION, format_duration, micros, parse_duration, parse_length, parse_size,
};
pub use id::{MAX_NAME_BYTES, check_connection, check_id, check_name, check_version};
pub use shape::{MAX_WINDOWS_PER_RECORD, Shape, ShapeError, ShapeOptions};
pub use time::{
    DateOrder, Instants, MAX_TIME, MAX_TIME_BYTES, MIN_TIME, TimeError, TimeFormat, TimePattern,
    TimeUnit, format_time, is_time_of_day, narrowed, usual_time,
};
pub use trigger::{
    Culprit, Diagnostic, Form, InputSpec, Join, KEYS, Key, LaneSpec, OnLate, Partitioner,
    Partitions, Revisions, Scope, SideLimits, StartAt, Trigger, TriggerInput, TriggerSpec, Value,
    WatermarkRule,
};
pub use zone::Zone;

/// How long one try at a flow may take, unless it says otherwise.
pub const DEFAULT_DEADLINE: std::time::Duration = std::time::Duration::from_secs(300);

/// How many microseconds an event time may be past its arrival, unless a trigger says otherwise.
pub const DEFAULT_MAX_AHEAD: i64 = 5 * duration::MINUTE;

/// The most instances of one subscription that may run at once.
pub const MAX_PARALLELISM: u32 = 4096;

/// The most named inputs of one trigger.
pub const MAX_INPUTS: usize = 32;
/// The most partitions of one input.
pub const MAX_PARTITIONS: u16 = 4096;
/// The most empty windows in a row that a trigger may ask to run.
pub const MAX_EMPTY_WINDOWS: u32 = 10_000;

/// Why a text is not in the grammar, and how to write it instead.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ParseError(String);

impl ParseError {
    fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }
}

impl From<TimeError> for ParseError {
    fn from(error: TimeError) -> Self {
        Self::new(error.to_string())
    }
}
