//! The entries of an instance's log, as they are stored.

use flowx::EventTime;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

/// One fact about one step. Stored, so its field and variant names are a format.
#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    /// Its place in the instance's log, from 0.
    pub seq: u32,
    /// How often the instance had been redriven.
    pub generation: u32,
    /// Microseconds.
    pub at: i64,
    /// The path of the step.
    pub path: String,
    /// What happened.
    pub fact: Fact,
    /// The [`Stamp`] of the attempt that it belongs to. Only operators read it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub attempt: Option<(u32, i64)>,
}

/// An attempt's number, from 1, and when it began.
pub type Stamp = (u32, EventTime);

impl Entry {
    /// Adds the number of the attempt, and when that began.
    pub fn of_attempt(self, (number, began): Stamp) -> Self {
        Self {
            attempt: Some((number, began.as_micros())),
            ..self
        }
    }
}

/// What happened to a step, or to the whole instance.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fact {
    /// An attempt with outside effects is about to start.
    Begun,
    /// The step succeeded.
    Done {
        /// What it gave, in its stored form.
        output: ByteBuf,
        /// Whether it has no effects.
        pure: bool,
        /// Whether its fallback gave that.
        by_fallback: bool,
    },
    /// The step was compensated.
    Undone,
    /// An attempt failed. It changes nothing, and only operators read it.
    Errored {
        /// The cause.
        message: String,
    },
    /// The instance has failed for good, and compensates from here on.
    Failed {
        /// The cause.
        message: String,
    },
}
