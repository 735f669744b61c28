//! A closed window, as a flow receives it.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::record::numbered;
use crate::fold::Fold;
use crate::{Event, EventTime, Record};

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

/// A closed window with its records, by partition and then in arrival order. `K` is the type of the trigger's `key`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct WindowBatch<T, K = ()> {
    pub(crate) window: Window,
    pub(crate) key: K,
    pub(crate) records: Vec<Record<T>>,
}

impl<T, K> WindowBatch<T, K> {
    /// Makes a batch, for a test of a capability.
    pub fn new(window: Window, key: K, events: impl IntoIterator<Item = T>) -> Self
    where
        T: Event,
    {
        Self {
            window,
            key,
            records: numbered(events),
        }
    }

    /// The window's bounds.
    pub fn window(&self) -> Window {
        self.window
    }

    /// The key that all its records have.
    pub fn key(&self) -> &K {
        &self.key
    }

    /// The records, each with its time and position.
    pub fn records(&self) -> &[Record<T>] {
        &self.records
    }

    /// The records' values.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &T> + ExactSizeIterator {
        self.records.iter().map(|record| &**record)
    }

    /// How many records there are.
    pub fn len(&self) -> usize {
        self.records.len()
    }

    /// Whether there are none. Only a trigger with `empty` runs such a window.
    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }
}

/// A closed window with the accumulator of the fold `F`. `K` is the type of the trigger's `key`.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(bound(serialize = "F::Accumulator: Serialize, K: Serialize"))]
#[serde(bound(deserialize = "F::Accumulator: Deserialize<'de>, K: Deserialize<'de>"))]
#[schemars(bound = "F::Accumulator: JsonSchema, K: JsonSchema", rename = "Folded")]
pub struct Folded<F: Fold, K = ()> {
    window: Window,
    key: K,
    count: u64,
    value: F::Accumulator,
}

impl<F: Fold, K> Folded<F, K> {
    /// Makes a folded window of `count` records, for a test of a capability.
    pub fn new(window: Window, key: K, count: u64, value: F::Accumulator) -> Self {
        Self {
            window,
            key,
            count,
            value,
        }
    }

    /// The window's bounds.
    pub fn window(&self) -> Window {
        self.window
    }

    /// The key that all its records had.
    pub fn key(&self) -> &K {
        &self.key
    }

    /// How many records were folded.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// The accumulator.
    pub fn value(&self) -> &F::Accumulator {
        &self.value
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
