//! Reads one cell from serde, by its column's type.

use std::fmt;

use flowx_spec::{TimeError, TimeFormat, usual_time};
use serde::de::{self, DeserializeSeed, Unexpected, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value as Json;

use super::{Cell, Field, Type};

pub(crate) const MICROS_IN_A_DAY: i64 = 86_400_000_000;
/// A float keeps every number of this many digits.
const DIGITS_OF_A_FLOAT: i32 = 15;

pub(super) struct CellOf<'a>(pub &'a Field);

impl<'de> DeserializeSeed<'de> for CellOf<'_> {
    type Value = Cell;

    #[inline]
    fn deserialize<D: Deserializer<'de>>(self, value: D) -> Result<Cell, D::Error> {
        if self.0.column.is_optional {
            value.deserialize_option(self)
        } else {
            self.visit_some(value)
        }
    }
}

impl CellOf<'_> {
    fn exact<E: de::Error>(&self, cell: Option<Cell>) -> Result<Cell, E> {
        cell.ok_or_else(|| E::invalid_value(Unexpected::Other("another value"), self))
    }

    fn time<E: de::Error>(
        &self,
        read: impl FnOnce(&TimeFormat) -> Result<i64, TimeError>,
    ) -> Result<Cell, E> {
        let micros = read(&self.0.format).map_err(|error| {
            let advice = match error {
                TimeError::UnknownSpelling | TimeError::UnknownOrder => {
                    "; give the field a `format` or an `order`"
                }
                TimeError::UnknownUnit => "; give the field a `unit` or a `format`",
                TimeError::Abbreviation => "; give the field its `zone`",
                _ => "",
            };
            E::invalid_value(
                Unexpected::Other("another value"),
                &&*format!("a time, but {error}{advice}"),
            )
        })?;
        match self.0.column.of {
            Type::Date => self.exact(
                (micros % MICROS_IN_A_DAY == 0).then_some(Cell::Int(micros / MICROS_IN_A_DAY)),
            ),
            _ => Ok(Cell::Int(micros)),
        }
    }

    #[inline]
    fn whole<E: de::Error>(self, number: i128) -> Result<Cell, E> {
        match self.0.column.of {
            Type::Int => self.exact(number.try_into().ok().map(Cell::Int)),
            Type::Float => self.exact(Cell::of_float(number as f64)),
            Type::Decimal { digits, places } => {
                let units = number.checked_mul(10_i128.pow(places.into()));
                self.exact(units.and_then(|units| Cell::of_units(units, digits)))
            }
            Type::Time | Type::Date => self.time(|format| format.from_integer(number)),
            Type::Text | Type::Bool | Type::Json => {
                Err(E::invalid_type(Unexpected::Other("a number"), &self))
            }
        }
    }
}

impl<'de> Visitor<'de> for CellOf<'_> {
    type Value = Cell;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "a value that the type `{}` holds exactly",
            self.0.column.of
        )
    }

    fn visit_none<E>(self) -> Result<Cell, E> {
        Ok(Cell::Null)
    }

    #[inline]
    fn visit_some<D: Deserializer<'de>>(self, value: D) -> Result<Cell, D::Error> {
        match self.0.column.of {
            Type::Text => value.deserialize_str(self),
            Type::Int => value.deserialize_i64(self),
            Type::Float => value.deserialize_f64(self),
            Type::Bool => value.deserialize_bool(self),
            Type::Decimal { .. } | Type::Time | Type::Date => value.deserialize_any(self),
            Type::Json => Ok(match Json::deserialize(value)? {
                Json::Null => Cell::Null,
                json => Cell::Text(json.to_string().into()),
            }),
        }
    }

    fn visit_bool<E: de::Error>(self, truth: bool) -> Result<Cell, E> {
        self.exact((self.0.column.of == Type::Bool).then_some(Cell::Bool(truth)))
    }

    #[inline]
    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Cell, E> {
        self.whole(number.into())
    }

    #[inline]
    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Cell, E> {
        self.whole(number.into())
    }

    #[inline]
    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Cell, E> {
        match self.0.column.of {
            Type::Float => self.exact(Cell::of_float(number)),
            // A larger one may have lost digits. JSON is then read again, with the number in quotes.
            Type::Decimal { places, .. }
                if number.abs() < 10_f64.powi(DIGITS_OF_A_FLOAT - i32::from(places)) =>
            {
                self.visit_str(&number.to_string())
            }
            Type::Time | Type::Date => self.time(|format| format.from_float(number)),
            _ => self.exact(None),
        }
    }

    #[inline]
    fn visit_str<E: de::Error>(self, text: &str) -> Result<Cell, E> {
        match self.0.column.of {
            Type::Text => Ok(Cell::Text(text.into())),
            Type::Time if let Some(micros) = usual_time(text) => Ok(Cell::Int(micros)),
            Type::Time | Type::Date => self.time(|format| format.parse(text)),
            Type::Decimal { digits, places } => {
                self.exact(units(text, places).and_then(|units| Cell::of_units(units, digits)))
            }
            Type::Int | Type::Float | Type::Bool | Type::Json => {
                Err(E::invalid_type(Unexpected::Other("a text"), &self))
            }
        }
    }
}

/// A decimal as a whole number of its last place, if that loses nothing.
fn units(text: &str, places: u8) -> Option<i128> {
    let text = text.trim();
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    if !mantissa.contains(|c: char| c.is_ascii_digit())
        || !fraction.bytes().all(|digit| digit.is_ascii_digit())
    {
        return None;
    }
    let fraction = fraction.trim_end_matches('0');
    // The zero keeps `.0` and `-.0` from having no digit left.
    let zero = if whole.ends_with(|c: char| c.is_ascii_digit()) {
        ""
    } else {
        "0"
    };
    let digits: i128 = compact_str::format_compact!("{whole}{zero}{fraction}")
        .parse()
        .ok()?;
    let shift =
        i64::from(places) + i64::from(exponent.parse::<i16>().ok()?) - fraction.len() as i64;
    let factor = 10_i128.checked_pow(shift.unsigned_abs().try_into().ok()?)?;
    if shift < 0 {
        (digits % factor == 0).then(|| digits / factor)
    } else {
        digits.checked_mul(factor)
    }
}

#[cfg(test)]
mod tests {
    use super::units;

    #[test]
    fn a_decimal_is_read_exactly_or_not_at_all() {
        for (text, wanted) in [
            ("19.99", 1999),
            ("-.5", -50),
            ("+3", 300),
            ("1.2300", 123),
            ("1.5e3", 150_000),
            ("1200e-4", 12),
            (".0", 0),
        ] {
            assert_eq!(units(text, 2), Some(wanted), "{text}");
        }
        for text in [
            "0.001", "1e-3", "1e40", "", "-", ".", "1.-5", "1,5", "e5", "nan",
        ] {
            assert_eq!(units(text, 2), None, "{text}");
        }
    }
}
