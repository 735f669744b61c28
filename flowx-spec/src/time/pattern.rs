//! Times in a declared format.

use jiff::Timestamp;
use jiff::civil::Weekday;
use jiff::fmt::strtime::{self, BrokenDownTime};
use jiff::tz::TimeZone;

use super::{TimeError, Written, WrittenZone, midnight, since_midnight};
use crate::duration::SECOND;
use crate::{ParseError, Zone};

/// An instant whose every part has two digits: 2026-11-23T13:45:56.789Z.
const EXAMPLE: Timestamp = Timestamp::constant(1_795_441_556, 789_000_000);

/// Dates and times that are digits alone, by their length.
const COMPACT: [(usize, &str); 5] = [
    (8, "%Y%m%d"),
    (10, "%Y%m%d%H"),
    (12, "%Y%m%d%H%M"),
    (14, "%Y%m%d%H%M%S"),
    (17, "%Y%m%d%H%M%S%f"),
];

/// A strptime pattern, such as `%d/%m/%Y %H:%M`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TimePattern(String);

impl TimePattern {
    /// Checks that the pattern can read what it writes.
    pub fn parse(text: &str) -> Result<Self, ParseError> {
        let pattern = Self(text.to_owned());
        let example =
            strtime::format(text, &EXAMPLE.to_zoned_datetime(TimeZone::UTC)).unwrap_or_default();
        let cause = match pattern.read(&example) {
            Ok(_) => return Ok(pattern),
            Err(TimeError::NoYear) => "has no year",
            Err(_) => "cannot read a time",
        };
        Err(ParseError::new(format!(
            "{text:?} {cause}; write a strptime pattern, as in \"%d/%m/%Y %H:%M\""
        )))
    }

    /// The pattern by which digits such as `202601311200` are a time of the last century or of this one.
    /// One such number proves nothing, but a column of them does.
    pub fn of_digits(text: &str) -> Option<Self> {
        let (_, pattern) = COMPACT
            .into_iter()
            .find(|(digits, _)| *digits == text.len())?;
        let pattern =
            (text.starts_with("19") || text.starts_with("20")).then(|| Self(pattern.into()))?;
        pattern.read(text).is_ok().then_some(pattern)
    }

    /// The pattern as it was written.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub(super) fn read(&self, text: &str) -> Result<Written<'static>, TimeError> {
        let mut parts = strtime::parse(&self.0, text).map_err(|_| TimeError::OtherFormat)?;
        if let Some(instant) = parts.timestamp() {
            return Ok(Written::utc(instant.as_microsecond()));
        }
        parts
            .year()
            .or(parts.iso_week_year())
            .ok_or(TimeError::NoYear)?;
        let time = begin_period(&mut parts).and_then(|()| parts.to_datetime());
        let time = time.map_err(|_| TimeError::NoSuchTime)?;
        let zone = match (parts.offset(), parts.iana_time_zone()) {
            (Some(offset), _) => WrittenZone::Offset(i64::from(offset.seconds()) * SECOND),
            (None, Some(name)) => {
                WrittenZone::Named(Zone::parse(name).map_err(|_| TimeError::OtherFormat)?)
            }
            (None, None) => WrittenZone::Absent,
        };
        Ok(Written {
            local: midnight(time.date()) + since_midnight(time.time()),
            zone,
        })
    }
}

/// A year, a month or an ISO week that is given alone stands for its first day.
fn begin_period(parts: &mut BrokenDownTime) -> Result<(), jiff::Error> {
    let other_week = parts.sunday_based_week().or(parts.monday_based_week());
    if parts.iso_week().is_some() {
        parts.set_weekday(parts.weekday().or(Some(Weekday::Monday)));
    } else if parts.day().is_none() && parts.day_of_year().is_none() && other_week.is_none() {
        parts.set_month(parts.month().or(Some(1)))?;
        parts.set_day(Some(1))?;
    }
    Ok(())
}
