//! A closed window with the accumulator of every key.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Change;
use crate::fold::Fold;
use crate::window::Window;

/// A closed window with the accumulator of the fold `F` for each key that had a record, in order of key.
///
/// It starts one instance for the window, where a [`Folded`](super::Folded) starts one for each key.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(bound(serialize = "F::Accumulator: Serialize, K: Serialize"))]
#[serde(bound(deserialize = "F::Accumulator: Deserialize<'de>, K: Deserialize<'de>"))]
#[schemars(
    bound = "F::Accumulator: JsonSchema, K: JsonSchema",
    rename = "AllKeys"
)]
pub struct AllKeys<F: Fold, K> {
    pub(crate) window: Window,
    pub(crate) count: u64,
    pub(crate) values: Vec<(K, F::Accumulator)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    pub(crate) change: Option<Box<Change<AllKeys<F, K>>>>,
}

impl<F: Fold, K: Ord> AllKeys<F, K> {
    /// The most keys in one of its [`pieces`](Self::pieces).
    pub const PIECE: usize = 10_000;

    /// Makes a window of `count` records in all, for a test of a capability.
    pub fn new(window: Window, count: u64, mut values: Vec<(K, F::Accumulator)>) -> Self {
        values.sort_by(|left, right| left.0.cmp(&right.0));
        Self {
            window,
            count,
            values,
            change: None,
        }
    }

    /// The window's bounds.
    pub fn window(&self) -> Window {
        self.window
    }

    /// How many records were folded, over all the keys.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// How many keys there are.
    pub fn len(&self) -> usize {
        self.values.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    /// Each key with its accumulator.
    pub fn iter(
        &self,
    ) -> impl DoubleEndedIterator<Item = (&K, &F::Accumulator)> + ExactSizeIterator {
        self.values.iter().map(|(key, value)| (key, value))
    }

    /// The accumulator of one key.
    pub fn get(&self, key: &K) -> Option<&F::Accumulator> {
        let index = self
            .values
            .binary_search_by(|(other, _)| other.cmp(key))
            .ok()?;
        Some(&self.values[index].1)
    }

    /// The same in pieces of up to 10,000 keys, so that a bulk write can make one statement of each.
    pub fn pieces(&self) -> impl ExactSizeIterator<Item = &[(K, F::Accumulator)]> {
        self.values.chunks(Self::PIECE)
    }

    /// In a correction, the fold of the late records alone, for the keys that have any.
    pub fn added(&self) -> Option<&Self> {
        Some(&self.change.as_ref()?.added)
    }

    /// In a correction, the window as it was before them, unless it had no record.
    pub fn previous(&self) -> Option<&Self> {
        self.change.as_ref()?.previous.as_ref()
    }
}
