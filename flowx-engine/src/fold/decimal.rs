//! Exact accumulators over decimals, such as money.

use rust_decimal::Decimal;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Count, Merge};

/// An exact sum of decimals. It never rounds: a sum that it cannot hold is `None`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct DecimalSum {
    /// The sum times ten to the power of `scale`. Adding two `Decimal`s would round in silence.
    #[serde(with = "as_text")]
    #[schemars(with = "String")]
    units: i128,
    scale: u8,
    has_overflowed: bool,
}

/// Few readers of JSON take a number of 38 digits.
mod as_text {
    use serde::{Deserialize, Deserializer, Serializer, de};

    pub fn serialize<S: Serializer>(units: &i128, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&units.to_string())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<i128, D::Error> {
        String::deserialize(deserializer)?
            .parse()
            .map_err(de::Error::custom)
    }
}

impl DecimalSum {
    /// Adds a value, unless it is `None`.
    pub fn add(&mut self, value: impl Into<Option<Decimal>>) {
        if let Some(value) = value.into() {
            self.merge(Self {
                units: value.mantissa(),
                scale: value.scale() as u8,
                has_overflowed: false,
            });
        }
    }

    /// The sum, with as many decimals as any value had: zero of no values, and `None` if it does not fit a [`Decimal`].
    pub fn value(&self) -> Option<Decimal> {
        let sum = Decimal::try_from_i128_with_scale(self.units, self.scale.into());
        sum.ok().filter(|_| !self.has_overflowed)
    }

    fn units_at(&self, scale: u8) -> Option<i128> {
        self.units
            .checked_mul(10_i128.checked_pow((scale - self.scale).into())?)
    }
}

impl Merge for DecimalSum {
    fn merge(&mut self, later: Self) {
        let scale = self.scale.max(later.scale);
        let both = self.units_at(scale).zip(later.units_at(scale));
        let units = both.and_then(|(own, other)| own.checked_add(other));
        self.has_overflowed |= later.has_overflowed || units.is_none();
        self.units = units.unwrap_or(0);
        self.scale = scale;
    }
}

/// The mean of decimals, from their exact sum.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct DecimalMean {
    sum: DecimalSum,
    count: Count,
}

impl DecimalMean {
    /// Adds a value, unless it is `None`.
    pub fn add(&mut self, value: impl Into<Option<Decimal>>) {
        if let Some(value) = value.into() {
            self.sum.add(value);
            self.count.add();
        }
    }

    /// The mean to 28 digits, or `None` of no values or if their [sum](DecimalSum::value) is.
    pub fn value(&self) -> Option<Decimal> {
        self.sum.value()?.checked_div(self.count.value().into())
    }
}

impl Merge for DecimalMean {
    fn merge(&mut self, later: Self) {
        self.sum.merge(later.sum);
        self.count.merge(later.count);
    }
}
