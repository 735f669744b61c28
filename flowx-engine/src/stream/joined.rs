//! A closed window of an interval join.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::event::Event;
use crate::record::Record;
use crate::record::numbered;
use crate::window::Window;

/// The left records of a closed window, each with the right records that match it.
///
/// Left records are in order of partition and arrival, and each one's matches in order of time and
/// position. `K` is the type of the trigger's `key`, which is not the field that the join is `on`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Joined<L, R, K = ()> {
    pub(crate) window: Window,
    pub(crate) key: K,
    /// Each with where its matches start and end in `right`.
    pub(crate) left: Vec<(Record<L>, usize, usize)>,
    pub(crate) right: Vec<Record<R>>,
}

impl<L, R, K> Joined<L, R, K> {
    /// Makes a window from left records and their matches, for a test of a capability.
    pub fn new(window: Window, key: K, rows: impl IntoIterator<Item = (L, Vec<R>)>) -> Self
    where
        L: Event,
        R: Event,
    {
        let (left, matches): (Vec<L>, Vec<Vec<R>>) = rows.into_iter().unzip();
        let mut end = 0;
        let left = numbered(left)
            .into_iter()
            .zip(&matches)
            .map(|(record, matches)| {
                end += matches.len();
                (record, end - matches.len(), end)
            });
        Self {
            window,
            key,
            left: left.collect(),
            right: numbered(matches.into_iter().flatten()),
        }
    }

    /// The window's bounds, within which the left records' times lie.
    pub fn window(&self) -> Window {
        self.window
    }

    /// The key that all its records have.
    pub fn key(&self) -> &K {
        &self.key
    }

    /// Each left record with its matches, or with none.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&Record<L>, &[Record<R>])> {
        self.left
            .iter()
            .map(|(left, start, end)| (left, self.right.get(*start..*end).unwrap_or_default()))
    }

    /// Each pair that matches.
    pub fn pairs(&self) -> impl Iterator<Item = (&Record<L>, &Record<R>)> {
        self.iter()
            .flat_map(|(left, matches)| matches.iter().map(move |right| (left, right)))
    }

    /// The left records that have no match.
    pub fn unmatched(&self) -> impl Iterator<Item = &Record<L>> {
        self.iter()
            .filter(|(_, matches)| matches.is_empty())
            .map(|(left, _)| left)
    }
}
