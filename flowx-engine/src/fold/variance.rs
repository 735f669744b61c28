//! The spread of numbers.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Merge;
use super::numeric::present;

/// The variance of floats. It keeps squared distances from the mean, so large values that lie close together lose nothing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Variance {
    count: u64,
    mean: f64,
    squares: f64,
}

impl Variance {
    /// Adds a value, unless it is `None` or NaN.
    pub fn add(&mut self, value: impl Into<Option<f64>>) {
        if let Some(mean) = present(value) {
            self.merge(Self {
                count: 1,
                mean,
                squares: 0.0,
            });
        }
    }

    /// The variance of the values themselves: `None` of no values, and infinite if one is or the squares overflow.
    pub fn population(&self) -> Option<f64> {
        self.divided_by(self.count)
    }

    /// The same for a sample of a larger whole, which is `None` of fewer than two values.
    pub fn sample(&self) -> Option<f64> {
        self.divided_by(self.count.saturating_sub(1))
    }

    fn divided_by(&self, count: u64) -> Option<f64> {
        let is_finite = self.mean.is_finite() && self.squares.is_finite();
        (count > 0).then(|| {
            if is_finite {
                self.squares / count as f64
            } else {
                f64::INFINITY
            }
        })
    }
}

impl Merge for Variance {
    fn merge(&mut self, later: Self) {
        if self.count == 0 {
            *self = later;
        } else if later.count > 0 {
            let count = self.count.saturating_add(later.count);
            let later_part = later.count as f64 / count as f64;
            let distance = later.mean - self.mean;
            self.squares += later.squares + distance * distance * self.count as f64 * later_part;
            self.mean += distance * later_part;
            self.count = count;
        }
    }
}
