//! One value of a row. Its serde form is stored, in accumulators and keys, and is so a format.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

/// Its column's type says whether an `Int` is a number, a time in microseconds or a date in days, and where a decimal's point is.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum Cell {
    Text(CompactString),
    Int(i64),
    Float(Real),
    Decimal(#[serde(with = "units")] i128),
    Bool(bool),
    /// It comes last, as in SQL's order.
    #[default]
    Null,
}

impl Cell {
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    /// `None` for a decimal with more digits.
    pub fn of_units(units: i128, digits: u8) -> Option<Self> {
        (units.unsigned_abs() < 10_u128.pow(digits.into())).then_some(Self::Decimal(units))
    }

    /// `None` for NaN and the infinities, which no row holds.
    pub fn of_float(number: f64) -> Option<Self> {
        // Adding zero turns a negative zero into the other one, which SQL takes for equal.
        number
            .is_finite()
            .then_some(Self::Float(Real(number + 0.0)))
    }
}

/// A finite float.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Real(pub f64);

impl Eq for Real {}

impl Ord for Real {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.total_cmp(&other.0)
    }
}

impl PartialOrd for Real {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Hash for Real {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.to_bits().hash(state);
    }
}

/// A decimal is its digits as text, in a list of one, which tells it from any other cell.
mod units {
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

    pub fn serialize<S: Serializer>(units: &i128, serializer: S) -> Result<S::Ok, S::Error> {
        [units.to_string()].serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<i128, D::Error> {
        let [digits] = <[String; 1]>::deserialize(deserializer)?;
        digits.parse().map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use flowx_engine::data::{decode, encode};

    use super::*;

    #[test]
    fn the_stored_form_is_fixed_and_reads_back() {
        let cells = vec![
            Cell::Text("7".into()),
            Cell::Int(7),
            Cell::Float(Real(7.0)),
            Cell::Decimal(-7),
            Cell::Bool(true),
            Cell::Null,
        ];
        assert_eq!(
            serde_json::to_string(&cells).unwrap(),
            r#"["7",7,7.0,["-7"],true,null]"#
        );
        assert_eq!(
            decode::<Vec<Cell>>(&encode(&cells).unwrap()).unwrap(),
            cells
        );
    }
}
