//! Times that are numbers.

use std::ops::Range;

use super::{TimeError, Written, WrittenZone};
use crate::ParseError;
use crate::duration::{DAY, SECOND};

/// The seconds since 1970 of the years 2001 to 2286. Smaller numbers are seldom epochs: compact dates such
/// as `202603021031` and the ticks of Windows and .NET would all land in the years before.
const PLAUSIBLE_SECONDS: Range<i128> = 978_307_200..10_000_000_000;

/// What a time that is a number counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TimeUnit {
    /// Seconds since 1970.
    Seconds,
    /// Milliseconds since 1970.
    Millis,
    /// Microseconds since 1970.
    Micros,
    /// Nanoseconds since 1970.
    Nanos,
    /// A spreadsheet's days since 1899-12-30, on the local clock.
    Excel,
    /// Windows' tenths of a microsecond since 1601.
    Filetime,
}

impl TimeUnit {
    const EPOCHS: [Self; 4] = [Self::Seconds, Self::Millis, Self::Micros, Self::Nanos];

    /// Parses `s`, `ms`, `us`, `ns`, `excel` or `filetime`.
    pub fn parse(text: &str) -> Result<Self, ParseError> {
        let mut units = Self::EPOCHS
            .into_iter()
            .chain([Self::Excel, Self::Filetime]);
        units
            .find(|unit| unit.name() == text.replace('µ', "u"))
            .ok_or_else(|| {
                ParseError::new(format!(
                    "{text:?} is not a time unit; write s, ms, us, ns, excel or filetime"
                ))
            })
    }

    /// The spelling that [`parse`](Self::parse) takes.
    pub fn name(self) -> &'static str {
        ["s", "ms", "us", "ns", "excel", "filetime"][self as usize]
    }

    /// Whether it counts from 1970.
    pub fn is_epoch(self) -> bool {
        Self::EPOCHS.contains(&self)
    }

    /// How many microseconds `count` of these last, to the nearest one.
    pub fn length_of(self, count: f64) -> i64 {
        (count * (self.nanos() as f64 / 1e3)).round() as i64
    }

    fn nanos(self) -> i128 {
        match self {
            Self::Seconds => 1_000_000_000,
            Self::Millis => 1_000_000,
            Self::Micros => 1_000,
            Self::Nanos => 1,
            Self::Excel => 86_400_000_000_000,
            Self::Filetime => 100,
        }
    }

    /// The time that lies `micros` after this unit's zero.
    fn after_zero(self, micros: i64) -> Written<'static> {
        match self {
            Self::Excel => {
                // A spreadsheet keeps only milliseconds, so the rest is an error of rounding.
                let micros = micros.saturating_add(500) / 1_000 * 1_000;
                Written {
                    local: micros.saturating_sub(25_569 * DAY),
                    zone: WrittenZone::Absent,
                }
            }
            Self::Filetime => Written::utc(micros.saturating_sub(11_644_473_600 * SECOND)),
            _ => Written::utc(micros),
        }
    }
}

/// The declared unit, or else the only one in which `number` is a plausible epoch.
fn unit_of(number: i128, declared: Option<TimeUnit>) -> Result<TimeUnit, TimeError> {
    let is_plausible = |unit: &TimeUnit| {
        let nanos = PLAUSIBLE_SECONDS.start * 1_000_000_000..PLAUSIBLE_SECONDS.end * 1_000_000_000;
        nanos.contains(&number.saturating_mul(unit.nanos()))
    };
    declared
        .or_else(|| TimeUnit::EPOCHS.into_iter().find(is_plausible))
        .ok_or(TimeError::UnknownUnit)
}

pub(super) fn whole(
    number: i128,
    declared: Option<TimeUnit>,
) -> Result<Written<'static>, TimeError> {
    let unit = unit_of(number, declared)?;
    let micros = number.saturating_mul(unit.nanos()).div_euclid(1_000);
    Ok(unit.after_zero(micros.try_into().map_err(|_| TimeError::OutOfRange)?))
}

pub(super) fn fractional(
    number: f64,
    declared: Option<TimeUnit>,
) -> Result<Written<'static>, TimeError> {
    if !number.is_finite() {
        return Err(TimeError::OutOfRange);
    }
    let unit = unit_of(number as i128, declared)?;
    Ok(unit.after_zero(unit.length_of(number)))
}

/// Reads a number that is written as text, with either decimal mark. Other text gives `None`.
pub(super) fn read(
    text: &str,
    declared: Option<TimeUnit>,
) -> Option<Result<Written<'static>, TimeError>> {
    if let Ok(number) = text.parse() {
        return Some(whole(number, declared));
    }
    let number = if text.contains(',') {
        text.replacen(',', ".", 1).parse()
    } else {
        text.parse()
    };
    number
        .ok()
        .filter(|number: &f64| number.is_finite())
        .map(|number| fractional(number, declared))
}
