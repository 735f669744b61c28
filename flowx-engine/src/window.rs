//! The bounds of a window, and the id of the instance that it starts.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::time::EventTime;

/// The bounds of a window.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Window {
    start: EventTime,
    end: EventTime,
    partial: bool,
}

impl Window {
    /// A whole window with these bounds, for a test.
    pub fn new(start: EventTime, end: EventTime) -> Self {
        Self {
            start,
            end,
            partial: false,
        }
    }

    /// The same window, marked partial or not.
    pub fn with_partial(self, partial: bool) -> Self {
        Self { partial, ..self }
    }

    /// The first instant in the window.
    pub fn start(&self) -> EventTime {
        self.start
    }

    /// The instant after the window; for a session, its last record plus the gap.
    pub fn end(&self) -> EventTime {
        self.end
    }

    /// Whether entries that were never read, because they were trimmed, skipped or lost, could have belonged here.
    pub fn is_partial(&self) -> bool {
        self.partial
    }
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} to {}", self.start, self.end)
    }
}

/// The id of an instance: a UUIDv5 over its parts, each led by its length. Stored, so frozen.
///
/// A window's parts are the flow id, the subscription name, the key's JSON and the two bounds; a
/// caller's are the flow id and the caller's id.
pub fn instance_id(parts: &[&[u8]]) -> Uuid {
    const NAMESPACE: Uuid = uuid::uuid!("6f1c1d0e-8a55-4b7e-9d0b-666c6f777800");
    let mut name = Vec::with_capacity(128);
    for part in parts {
        name.extend((part.len() as u64).to_be_bytes());
        name.extend(*part);
    }
    Uuid::new_v5(&NAMESPACE, &name)
}
