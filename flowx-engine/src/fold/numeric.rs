//! Accumulators over numbers. Each skips `None` and NaN, as SQL skips NULL.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Merge;

pub(super) fn present(value: impl Into<Option<f64>>) -> Option<f64> {
    value.into().filter(|value| !value.is_nan())
}

/// How many records there were. It stops at `u64::MAX`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Count(u64);

impl Count {
    /// Counts one.
    pub fn add(&mut self) {
        self.merge(Self(1));
    }

    /// The count.
    pub fn value(&self) -> u64 {
        self.0
    }
}

impl Merge for Count {
    fn merge(&mut self, later: Self) {
        self.0 = self.0.saturating_add(later.0);
    }
}

/// A sum of floats that carries its rounding error along. It overflows to an infinity.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Sum {
    total: f64,
    rounding: f64,
}

impl Sum {
    /// Adds a value, unless it is `None` or NaN.
    pub fn add(&mut self, value: impl Into<Option<f64>>) {
        if let Some(total) = present(value) {
            self.merge(Self {
                total,
                rounding: 0.0,
            });
        }
    }

    /// The sum: zero of no values, and NaN only when infinities of both signs have met.
    pub fn value(&self) -> f64 {
        if self.total.is_finite() {
            self.total + self.rounding
        } else {
            self.total
        }
    }
}

impl Merge for Sum {
    fn merge(&mut self, later: Self) {
        let total = self.total + later.total;
        let taken = total - self.total;
        if total.is_finite() {
            self.rounding +=
                (self.total - (total - taken)) + (later.total - taken) + later.rounding;
        }
        self.total = total;
    }
}

/// An exact sum of integers, such as cents.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct IntegerSum(i128);

impl IntegerSum {
    /// Adds a value, unless it is `None`.
    pub fn add(&mut self, value: impl Into<Option<i64>>) {
        self.merge(Self(value.into().unwrap_or(0).into()));
    }

    /// The sum, or `None` if it does not fit an `i64`. Passing that range on the way is harmless.
    pub fn value(&self) -> Option<i64> {
        self.0.try_into().ok()
    }
}

impl Merge for IntegerSum {
    fn merge(&mut self, later: Self) {
        self.0 = self.0.saturating_add(later.0);
    }
}

/// The arithmetic mean.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Mean {
    sum: Sum,
    count: Count,
}

impl Mean {
    /// Adds a value, unless it is `None` or NaN.
    pub fn add(&mut self, value: impl Into<Option<f64>>) {
        if let Some(value) = present(value) {
            self.sum.add(value);
            self.count.add();
        }
    }

    /// The mean, or `None` of no values. It is infinite if their [`Sum`] is.
    pub fn value(&self) -> Option<f64> {
        (self.count.0 > 0).then(|| self.sum.value() / self.count.0 as f64)
    }
}

impl Merge for Mean {
    fn merge(&mut self, later: Self) {
        self.sum.merge(later.sum);
        self.count.merge(later.count);
    }
}

macro_rules! extreme {
    ($(#[$doc:meta])* $name:ident, $pick:ident) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
        pub struct $name(Option<f64>);

        impl $name {
            /// Considers a value, unless it is `None` or NaN.
            pub fn add(&mut self, value: impl Into<Option<f64>>) {
                if let Some(value) = present(value) {
                    self.0 = Some(self.0.map_or(value, |best| best.$pick(value)));
                }
            }

            /// The result, or `None` of no values.
            pub fn value(&self) -> Option<f64> {
                self.0
            }
        }

        impl Merge for $name {
            fn merge(&mut self, later: Self) {
                self.add(later.0);
            }
        }
    };
}

extreme! {
    /// The least value.
    Min, min
}

extreme! {
    /// The greatest value.
    Max, max
}
