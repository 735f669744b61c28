//! A closed window, as a flow receives it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Change;
use crate::event::Event;
use crate::fold::Fold;
use crate::record::Record;
use crate::record::numbered;
use crate::window::Window;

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
    pub(crate) window: Window,
    key: K,
    pub(crate) count: u64,
    pub(crate) value: F::Accumulator,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    pub(crate) change: Option<Box<Change<Folded<F, K>>>>,
}

impl<F: Fold, K> Folded<F, K> {
    /// Makes a folded window of `count` records, for a test of a capability.
    pub fn new(window: Window, key: K, count: u64, value: F::Accumulator) -> Self {
        Self {
            window,
            key,
            count,
            value,
            change: None,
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

    pub(crate) fn into_pair(self) -> (K, F::Accumulator) {
        (self.key, self.value)
    }

    /// The accumulator.
    pub fn value(&self) -> &F::Accumulator {
        &self.value
    }

    /// In a correction, the fold of the late records alone.
    pub fn added(&self) -> Option<&Self> {
        Some(&self.change.as_ref()?.added)
    }

    /// In a correction, the window as it was before them, unless it had no record.
    pub fn previous(&self) -> Option<&Self> {
        self.change.as_ref()?.previous.as_ref()
    }
}
