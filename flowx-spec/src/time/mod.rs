//! Event times as producers spell them. A time is microseconds since 1970, UTC.
//!
//! This is the only reader of times: a host and the CLI both use it. It takes every spelling that has
//! one reading, and for any other it says what is in doubt.

mod epoch;
mod pattern;
#[cfg(test)]
mod tests;
mod usual;
mod words;

use std::borrow::Cow;

pub use epoch::TimeUnit;
use jiff::Timestamp;
use jiff::civil::{Date, Time};
use jiff::fmt::temporal::Pieces;
pub use pattern::TimePattern;
pub use usual::usual_time;
pub(crate) use words::offset;
pub use words::{DateOrder, is_time_of_day};

use crate::Zone;
use crate::calendar::epoch_day;
use crate::duration::{DAY, HOUR, MINUTE, SECOND};

/// The earliest event time: the start of the year 1000.
pub const MIN_TIME: i64 = -30_610_224_000 * SECOND;
/// The latest event time: the start of the year 9000.
pub const MAX_TIME: i64 = 221_845_392_000 * SECOND;
/// The longest text that is read as a time.
pub const MAX_TIME_BYTES: usize = 128;

/// Why a text or a number is not a time. It never quotes the time, which is part of a payload.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum TimeError {
    #[error("it is not a time in a known spelling, such as 2026-01-31T12:00:00Z")]
    UnknownSpelling,
    #[error("it does not fit the declared format")]
    OtherFormat,
    #[error("no such date or time of day exists")]
    NoSuchTime,
    #[error("it has no date")]
    NoDate,
    #[error("it has no year")]
    NoYear,
    #[error("its day, month and year could be in more than one order")]
    UnknownOrder,
    #[error("its zone is an abbreviation, which several zones may share")]
    Abbreviation,
    #[error("the number is not an epoch between 2001 and 2286 in any unit")]
    UnknownUnit,
    #[error("the time is outside the years 1000 to 8999")]
    OutOfRange,
}

/// What a time can mean. The two differ only for a local time that a change of the clocks repeats.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Instants {
    pub earlier: i64,
    pub later: i64,
}

impl From<i64> for Instants {
    fn from(instant: i64) -> Self {
        Self {
            earlier: instant,
            later: instant,
        }
    }
}

/// A time as it is written: what a clock showed, and what the text says of that clock.
struct Written<'a> {
    /// Microseconds since 1970 on that clock.
    local: i64,
    zone: WrittenZone<'a>,
}

#[derive(Default, PartialEq)]
enum WrittenZone<'a> {
    #[default]
    Absent,
    /// How many microseconds the clock is ahead of UTC.
    Offset(i64),
    Named(Zone),
    Abbreviation(&'a str),
}

impl Written<'_> {
    fn utc(instant: i64) -> Self {
        Self {
            local: instant,
            zone: WrittenZone::Offset(0),
        }
    }
}

/// How to read times that do not say everything themselves.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TimeFormat {
    /// The unit of numbers. Without it, a number is an epoch whose magnitude shows its unit.
    pub unit: Option<TimeUnit>,
    /// The zone of times without an offset. Without it, they are in UTC.
    pub zone: Option<Zone>,
    /// The one spelling that is read, beside ISO 8601 with an offset and numbers in a declared unit.
    pub pattern: Option<TimePattern>,
    /// The order of a date whose year is not first and in full.
    pub order: Option<DateOrder>,
}

impl TimeFormat {
    /// Declares nothing.
    pub const NONE: Self = Self {
        unit: None,
        zone: None,
        pattern: None,
        order: None,
    };

    /// Reads a time. A local time that a change of the clocks repeats is the earlier one.
    #[inline]
    pub fn parse(&self, text: &str) -> Result<i64, TimeError> {
        self.instants(text).map(|instants| instants.earlier)
    }

    /// Reads a time, and gives both instants where a change of the clocks repeats it.
    #[inline]
    pub fn instants(&self, text: &str) -> Result<Instants, TimeError> {
        match usual::usual_clock(text) {
            Some((instant, b"Z" | b"+00:00")) => Ok(instant.into()),
            Some((local, b"")) if self.pattern.is_none() => self.locate(Written {
                local,
                zone: WrittenZone::Absent,
            }),
            _ => self.locate(self.written(narrowed(text).trim())?),
        }
    }

    /// Reads a time that is a whole number.
    pub fn from_integer(&self, number: i128) -> Result<i64, TimeError> {
        if self.pattern.is_some() {
            return self.parse(&number.to_string());
        }
        Ok(self.locate(epoch::whole(number, self.unit)?)?.earlier)
    }

    /// Reads a time that is a fractional number, to the nearest microsecond.
    pub fn from_float(&self, number: f64) -> Result<i64, TimeError> {
        if self.pattern.is_some() {
            return self.parse(&number.to_string());
        }
        Ok(self.locate(epoch::fractional(number, self.unit)?)?.earlier)
    }

    /// Whether `text` is plainly a time, though more may have to be declared to read it.
    pub fn recognises(&self, text: &str) -> bool {
        match self.parse(text) {
            Ok(_) | Err(TimeError::UnknownOrder | TimeError::Abbreviation) => true,
            Err(TimeError::NoYear) => text.contains(':'),
            // Dots put the month first only where that is declared, or a file shows it.
            Err(TimeError::NoSuchTime) if !is_time_of_day(text) => Self {
                order: Some(DateOrder::Mdy),
                ..self.clone()
            }
            .parse(text)
            .is_ok(),
            Err(_) => TimePattern::of_digits(text).is_some(),
        }
    }

    /// Whether `text` is a date without a time of day, in some order of its parts.
    pub fn recognises_date(&self, text: &str) -> bool {
        let is_date_in = |order| {
            Self {
                order: Some(order),
                ..self.clone()
            }
            .date_alone(text)
            .is_some()
        };
        DateOrder::ALL.into_iter().any(is_date_in)
            || (text.len() == 8 && TimePattern::of_digits(text).is_some())
    }

    /// The date that `text` gives, as `2026-01-31`, if it gives no more than a date. Exports often write
    /// a date as its midnight, in UTC or in no zone.
    pub fn date_alone(&self, text: &str) -> Option<String> {
        let text = narrowed(text);
        let Written { local, zone } = self.written(text.trim()).ok()?;
        let is_date =
            local % DAY == 0 && matches!(zone, WrittenZone::Absent | WrittenZone::Offset(0));
        is_date.then(|| format_time(local).replace("T00:00:00Z", ""))
    }

    fn written<'a>(&self, text: &'a str) -> Result<Written<'a>, TimeError> {
        if text.len() > MAX_TIME_BYTES {
            return Err(TimeError::UnknownSpelling);
        }
        let Some(pattern) = &self.pattern else {
            return match iso_8601(text) {
                Some(written) => Ok(written),
                None => {
                    epoch::read(text, self.unit).unwrap_or_else(|| words::read(text, self.order))
                }
            };
        };
        // Any looser spelling could take a text that the pattern refuses for another time than was meant.
        pattern.read(text).or_else(|error| {
            let exact = iso_8601(text).filter(|written| written.zone != WrittenZone::Absent);
            let number = || epoch::read(text, Some(self.unit?));
            exact.map(Ok).or_else(number).unwrap_or(Err(error))
        })
    }

    fn locate(&self, Written { local, zone }: Written<'_>) -> Result<Instants, TimeError> {
        let instants = match (zone, &self.zone) {
            (WrittenZone::Offset(offset), _) => Instants::from(local.saturating_sub(offset)),
            (WrittenZone::Named(zone), _) => zone.instants(local),
            (WrittenZone::Absent, Some(declared)) => declared.instants(local),
            (WrittenZone::Absent, None) => Instants::from(local),
            (WrittenZone::Abbreviation(name), declared) => {
                let instant = declared
                    .as_ref()
                    .and_then(|zone| zone.instant_called(local, name));
                Instants::from(instant.ok_or(TimeError::Abbreviation)?)
            }
        };
        if instants.earlier < MIN_TIME || instants.later > MAX_TIME {
            return Err(TimeError::OutOfRange);
        }
        Ok(instants)
    }
}

/// Reads ISO 8601, extended or basic, with or without a zone in brackets.
fn iso_8601(text: &str) -> Option<Written<'static>> {
    // jiff would take eight digits for a date, though they may as well count something.
    let ([_, _, _, _, b'-', ..] | [_, _, _, _, _, _, _, _, b'T', ..]) = text.as_bytes() else {
        return None;
    };
    let pieces = Pieces::parse(text).ok()?;
    let zone = match (pieces.to_numeric_offset(), pieces.time_zone_annotation()) {
        // jiff would round the offset to whole seconds. No zone has such an offset.
        (Some(_), _) if has_fraction_in_offset(text) => return None,
        (Some(offset), _) => WrittenZone::Offset(i64::from(offset.seconds()) * SECOND),
        (None, Some(annotation)) => WrittenZone::Named(Zone::annotated(annotation)?),
        (None, None) => WrittenZone::Absent,
    };
    let local = midnight(pieces.date()) + pieces.time().map_or(0, since_midnight);
    Some(Written { local, zone })
}

fn has_fraction_in_offset(iso: &str) -> bool {
    let without_zone = iso.split_once('[').map_or(iso, |(before, _)| before);
    without_zone
        .rsplit_once(['+', '-'])
        .is_some_and(|(_, offset)| offset.contains(['.', ',']) && !offset.ends_with(['Z', 'z']))
}

fn midnight(date: Date) -> i64 {
    epoch_day(date.year().into(), date.month().into(), date.day().into()) * DAY
}

fn since_midnight(time: Time) -> i64 {
    i64::from(time.hour()) * HOUR
        + i64::from(time.minute()) * MINUTE
        + i64::from(time.second()) * SECOND
        + i64::from(time.subsec_nanosecond() / 1_000)
}

/// Writes full-width digits and punctuation as ASCII, and every kind of space as a plain one.
pub fn narrowed(text: &str) -> Cow<'_, str> {
    let narrow = |c: char| match c {
        '\u{ff01}'..='\u{ff5e}' => char::from_u32(u32::from(c) - 0xfee0).unwrap_or(c),
        _ if c.is_whitespace() => ' ',
        _ => c,
    };
    if text.is_ascii() {
        text.into()
    } else {
        text.chars().map(narrow).collect()
    }
}

/// A time as RFC 3339, in UTC. Times beyond the calendar print as its first or last instant.
pub fn format_time(micros: i64) -> String {
    let nearest = if micros < 0 {
        Timestamp::MIN
    } else {
        Timestamp::MAX
    };
    Timestamp::from_microsecond(micros)
        .unwrap_or(nearest)
        .to_string()
}
