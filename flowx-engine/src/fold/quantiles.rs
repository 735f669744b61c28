//! Medians and percentiles.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sketches_ddsketch::DDSketch;

use super::Merge;
use super::sketch::{Binary, Sketch};

const EXACT: usize = 128;

/// Any quantile of some floats: exact for up to 128 values, and beyond that within 1% of the true value.
///
/// That bound holds for values whose magnitudes are at least 10⁻⁹, and within a factor of 10¹⁷ of the largest.
/// Neither the order of the values nor the way in which they are merged changes a result.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Quantiles(Values);

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
enum Values {
    /// In order.
    Exact(Vec<f64>),
    /// Datadog's DDSketch.
    Sketch(Sketch<DDSketch>),
}

impl Binary for DDSketch {
    fn to_bytes(&self) -> Vec<u8> {
        self.to_java_bytes()
    }

    /// Only a sketch with the usual accuracy can be merged.
    fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let mut sketch = Self::default();
        sketch.merge(&Self::from_java_bytes(bytes).ok()?).ok()?;
        Some(sketch)
    }
}

impl Default for Quantiles {
    fn default() -> Self {
        Self(Values::Exact(Vec::new()))
    }
}

impl Quantiles {
    /// Adds a value, unless it is `None`, NaN or infinite.
    pub fn add(&mut self, value: impl Into<Option<f64>>) {
        let Some(value) = value.into().filter(|value| value.is_finite()) else {
            return;
        };
        match &mut self.0 {
            Values::Exact(values) if values.len() < EXACT => {
                values.insert(values.partition_point(|other| *other < value), value);
            }
            Values::Exact(values) => {
                let mut sketch = DDSketch::default();
                values
                    .iter()
                    .chain([&value])
                    .for_each(|value| sketch.add(*value));
                self.0 = Values::Sketch(Sketch(Box::new(sketch)));
            }
            Values::Sketch(sketch) => sketch.0.add(value),
        }
    }

    /// The value at this fraction of the way from the least to the greatest, such as 0.95 for p95.
    ///
    /// Between two values it is the lower. It is `None` of no values, or if `fraction` is not from 0 to 1.
    pub fn at(&self, fraction: f64) -> Option<f64> {
        match &self.0 {
            _ if !(0.0..=1.0).contains(&fraction) => None,
            Values::Exact(values) => {
                let last = values.len().checked_sub(1)?;
                values.get((fraction * last as f64) as usize).copied()
            }
            Values::Sketch(Sketch(sketch)) => {
                let estimate = sketch.quantile(fraction).ok()??;
                Some(estimate.max(sketch.min()?).min(sketch.max()?))
            }
        }
    }
}

impl Merge for Quantiles {
    fn merge(&mut self, later: Self) {
        match (&mut self.0, later.0) {
            (_, Values::Exact(values)) => values.into_iter().for_each(|value| self.add(value)),
            // It cannot fail, since all sketches here have one accuracy.
            (Values::Sketch(own), Values::Sketch(other)) => _ = own.0.merge(&other.0),
            (Values::Exact(_), sketch) => {
                let earlier = std::mem::replace(self, Self(sketch));
                self.merge(earlier);
            }
        }
    }
}
