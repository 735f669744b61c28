//! The entries of an instance's log, as they are stored.

use flowx::EventTime;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

/// One fact about one step. Stored, so its field and variant names are a format.
#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    pub seq: u32,
    pub generation: u32,
    /// Microseconds.
    pub at: i64,
    pub path: String,
    pub fact: Fact,
    /// The [`Stamp`] of the attempt that it belongs to. Only operators read it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub attempt: Option<(u32, i64)>,
}

/// An attempt's number, from 1, and when it began.
pub type Stamp = (u32, EventTime);

impl Entry {
    pub fn of_attempt(self, (number, began): Stamp) -> Self {
        Self {
            attempt: Some((number, began.as_micros())),
            ..self
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fact {
    /// An attempt with outside effects is about to start.
    Begun,
    Done {
        output: ByteBuf,
        pure: bool,
        by_fallback: bool,
    },
    Undone,
    /// An attempt failed. It changes nothing, and only operators read it.
    Errored {
        message: String,
    },
    /// The instance has failed for good, and compensates from here on.
    Failed {
        message: String,
    },
}
