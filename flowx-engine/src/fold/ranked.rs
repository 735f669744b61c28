//! Accumulators that keep the records with the highest or lowest scores.
//!
//! Of equal scores, the record with the earlier event time wins, and then the one with the earlier position.

use std::cmp::Ordering;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Merge;
use super::numeric::present;
use crate::record::{Position, Record};
use crate::time::EventTime;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
struct Rank(f64, EventTime, Position);

impl Rank {
    fn is_above(&self, other: &Self) -> bool {
        match self.0.partial_cmp(&other.0) {
            Some(Ordering::Equal) | None => (self.1, self.2) < (other.1, other.2),
            Some(order) => order.is_gt(),
        }
    }
}

/// What was taken from the `N` records with the highest scores.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Top<V, const N: usize>(Vec<(Rank, V)>);

impl<V, const N: usize> Default for Top<V, N> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<V, const N: usize> Top<V, N> {
    /// Considers a record, unless its score is `None` or NaN. `take` runs only if the record is among the best so far.
    pub fn add<T>(
        &mut self,
        record: &Record<T>,
        score: impl Into<Option<f64>>,
        take: impl FnOnce(&T) -> V,
    ) {
        if let Some(score) = present(score) {
            self.insert(Rank(score, record.time(), record.position()), || {
                take(record)
            });
        }
    }

    /// The scores and values, from the highest score.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (f64, &V)> {
        self.0.iter().map(|(rank, value)| (rank.0, value))
    }

    fn insert(&mut self, rank: Rank, value: impl FnOnce() -> V) {
        let place = self.0.partition_point(|(other, _)| !rank.is_above(other));
        if place < N {
            self.0.truncate(N - 1);
            self.0.insert(place, (rank, value()));
        }
    }
}

impl<V, const N: usize> Merge for Top<V, N> {
    fn merge(&mut self, later: Self) {
        for (rank, value) in later.0 {
            self.insert(rank, || value);
        }
    }
}

macro_rules! best {
    ($(#[$doc:meta])* $name:ident, $turn:path) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
        pub struct $name<V>(Top<V, 1>);

        impl<V> Default for $name<V> {
            fn default() -> Self {
                Self(Top::default())
            }
        }

        impl<V> $name<V> {
            /// Considers a record, unless its score is `None` or NaN. `take` runs only if the record is the best so far.
            pub fn add<T>(&mut self, record: &Record<T>, score: impl Into<Option<f64>>, take: impl FnOnce(&T) -> V) {
                self.0.add(record, score.into().map($turn), take);
            }

            /// The score and the value, or `None` if no record had a score.
            pub fn value(&self) -> Option<(f64, &V)> {
                self.0.iter().next().map(|(score, value)| ($turn(score), value))
            }
        }

        impl<V> Merge for $name<V> {
            fn merge(&mut self, later: Self) {
                self.0.merge(later.0);
            }
        }
    };
}

best! {
    /// What was taken from the record with the greatest score.
    MaxBy, std::convert::identity
}
best! {
    /// What was taken from the record with the least score.
    MinBy, std::ops::Neg::neg
}
