//! Counts of numbers between bounds that the user chooses.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Merge;
use super::numeric::present;

/// How many values fell at or below each bound, and above the one before.
///
/// Give a fold its bounds in `init`. The default has none, and takes those of the first histogram that it merges.
/// Two with different bounds merge into one with the bounds that they have in common, so every count stays exact.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Histogram {
    /// Each upper bound with its count, in order.
    buckets: Vec<(f64, u64)>,
    above: u64,
}

impl Histogram {
    /// Makes an empty histogram with these upper bounds. It sorts them, and leaves out any that is not finite.
    pub fn new(bounds: impl IntoIterator<Item = f64>) -> Self {
        let finite = bounds.into_iter().filter(|bound| bound.is_finite());
        let mut buckets: Vec<_> = finite.map(|bound| (bound, 0)).collect();
        buckets.sort_by(|left, right| left.0.total_cmp(&right.0));
        buckets.dedup();
        Self { buckets, above: 0 }
    }

    /// Counts a value, unless it is `None` or NaN.
    pub fn add(&mut self, value: impl Into<Option<f64>>) {
        if let Some(value) = present(value) {
            self.count(value, 1);
        }
    }

    /// Each upper bound with its count, in order. The last bound is infinite. A count stops at `u64::MAX`.
    pub fn buckets(&self) -> impl Iterator<Item = (f64, u64)> {
        self.buckets
            .iter()
            .copied()
            .chain([(f64::INFINITY, self.above)])
    }

    fn count(&mut self, value: f64, times: u64) {
        let index = self.buckets.partition_point(|(bound, _)| *bound < value);
        let count = self
            .buckets
            .get_mut(index)
            .map_or(&mut self.above, |(_, count)| count);
        *count = count.saturating_add(times);
    }

    fn has_bound(&self, bound: f64) -> bool {
        self.buckets
            .binary_search_by(|(own, _)| own.total_cmp(&bound))
            .is_ok()
    }
}

impl Merge for Histogram {
    fn merge(&mut self, later: Self) {
        if *self == Self::default() {
            *self = later;
        } else if later != Self::default() {
            let bounds = self.buckets.iter().map(|(bound, _)| *bound);
            let mut merged = Self::new(bounds.filter(|bound| later.has_bound(*bound)));
            self.buckets()
                .chain(later.buckets())
                .for_each(|(bound, count)| merged.count(bound, count));
            *self = merged;
        }
    }
}
