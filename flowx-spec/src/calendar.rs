//! Time zones, and the calendar days, weeks and months in them.

use std::sync::LazyLock;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::{TimeZone, TimeZoneDatabase};

use crate::ParseError;
use crate::duration::{DAY, SECOND};

/// Compiled in, so that all nodes of one build agree whatever their systems have installed.
static ZONES: LazyLock<TimeZoneDatabase> = LazyLock::new(TimeZoneDatabase::bundled);

/// An IANA time zone.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Zone(TimeZone);

impl Zone {
    /// Coordinated Universal Time.
    pub const UTC: Self = Self(TimeZone::UTC);

    /// Looks up a name such as `Europe/Berlin`.
    pub fn parse(name: &str) -> Result<Self, ParseError> {
        ZONES.get(name).ok().filter(|zone| !zone.is_unknown()).map(Self).ok_or_else(|| {
            ParseError::new(format!(
                "{name:?} is not a time zone; write an IANA name, as in \"Europe/Berlin\""
            ))
        })
    }

    /// The zone's IANA name.
    pub fn name(&self) -> &str {
        self.0.iana_name().unwrap_or("UTC")
    }

    /// The instant at which this zone's clocks show `local`. A repeated reading is the earlier
    /// instant, and a skipped one moves forward by the length of the gap.
    pub(crate) fn instant(&self, local: i64) -> i64 {
        Timestamp::from_microsecond(local)
            .and_then(|reading| self.0.to_timestamp(TimeZone::UTC.to_datetime(reading)))
            .map_or(local, Timestamp::as_microsecond)
    }

    fn local(&self, instant: i64) -> i64 {
        let offset = Timestamp::from_microsecond(instant).map_or(0, |at| self.0.to_offset(at).seconds());
        instant + i64::from(offset) * SECOND
    }
}

/// What a [`Calendar`] counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CalendarUnit {
    /// Days, counted from Monday 1970-01-05, so that every seventh starts a week.
    Day,
    /// Months, counted from January 1970.
    Month,
}

/// Numbers the days or months of a zone.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Calendar {
    pub(crate) unit: CalendarUnit,
    pub(crate) zone: Zone,
    /// How long after local midnight each unit begins.
    pub(crate) offset: i64,
}

const FIRST_MONDAY: i64 = 4;

impl Calendar {
    /// The instant at which unit number `index` begins.
    pub fn start_of(&self, index: i64) -> i64 {
        let day = match self.unit {
            CalendarUnit::Day => index + FIRST_MONDAY,
            CalendarUnit::Month => epoch_day(1970 + index.div_euclid(12), index.rem_euclid(12) + 1, 1),
        };
        self.zone.instant(day * DAY + self.offset)
    }

    /// The number of the unit that holds `instant`.
    pub fn index_of(&self, instant: i64) -> i64 {
        let day = (self.zone.local(instant) - self.offset).div_euclid(DAY);
        let mut index = match self.unit {
            CalendarUnit::Day => day - FIRST_MONDAY,
            CalendarUnit::Month => day * 4_800 / 146_097,
        };
        // The guess is off by one near a month's end, or where clocks change at the boundary.
        while self.start_of(index) > instant {
            index -= 1;
        }
        while self.start_of(index + 1) <= instant {
            index += 1;
        }
        index
    }
}

/// Days from 1970-01-01 to a valid date. Years run from March, which puts the leap day last.
#[inline(always)]
pub(crate) fn epoch_day(year: i64, month: i64, day: i64) -> i64 {
    // Starting 400 years earlier keeps the year positive, and unsigned division is quicker.
    let (year, month) = if month > 2 { (year + 400, month - 3) } else { (year + 399, month + 9) };
    let (year, month) = (year as u32, month as u32);
    i64::from(year * 365 + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5) + day
        - 719_469
        - 146_097
}

#[inline(always)]
pub(crate) fn is_date(year: i64, month: i64, day: i64) -> bool {
    ((1..=12).contains(&month) && (1..=28).contains(&day))
        || Date::new(year as i16, month as i8, day as i8).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::duration::HOUR;
    use crate::{TimeFormat, format_time};

    fn unit_around(unit: CalendarUnit, zone: &str, time: &str) -> (String, i64) {
        let calendar = Calendar { unit, zone: Zone::parse(zone).unwrap(), offset: 0 };
        let index = calendar.index_of(TimeFormat::default().parse(time).unwrap());
        let start = calendar.start_of(index);
        (format_time(start), (calendar.start_of(index + 1) - start) / HOUR)
    }

    #[test]
    fn days_follow_clock_changes() {
        let day = |zone, time| unit_around(CalendarUnit::Day, zone, time);
        assert_eq!(day("Europe/Berlin", "2026-03-29T12:00Z"), ("2026-03-28T23:00:00Z".into(), 23));
        assert_eq!(day("Europe/Berlin", "2026-10-25T12:00Z"), ("2026-10-24T22:00:00Z".into(), 25));
        // This day has no midnight.
        assert_eq!(day("America/Sao_Paulo", "2017-10-15T12:00Z"), ("2017-10-15T03:00:00Z".into(), 23));
    }

    #[test]
    fn months_have_their_own_lengths() {
        let month = |time| unit_around(CalendarUnit::Month, "UTC", time);
        assert_eq!(month("2024-02-29T23:59Z"), ("2024-02-01T00:00:00Z".into(), 29 * 24));
        assert_eq!(month("1969-12-31T00:00Z"), ("1969-12-01T00:00:00Z".into(), 31 * 24));
    }

    #[test]
    fn day_numbers_agree_with_jiff() {
        for day in (-350_000..2_500_000).step_by(97) {
            let date = TimeZone::UTC.to_datetime(Timestamp::from_second(day * 86_400).unwrap());
            assert_eq!(epoch_day(date.year().into(), date.month().into(), date.day().into()), day);
        }
    }
}
