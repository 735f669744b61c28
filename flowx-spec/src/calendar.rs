//! The calendar days, weeks and months of a zone.

use jiff::civil::Date;
use serde::{Deserialize, Serialize};

use crate::Zone;
use crate::duration::DAY;

/// What a [`Calendar`] counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum CalendarUnit {
    /// Days, counted from Monday 1970-01-05, so that every seventh starts a week.
    Day,
    /// Months, counted from January 1970.
    Month,
}

/// Numbers the days or months of a zone.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Calendar {
    /// What it counts.
    pub unit: CalendarUnit,
    pub(crate) zone: Zone,
    /// How long after local midnight each unit begins.
    pub(crate) offset: i64,
}

const FIRST_MONDAY: i64 = 4;

impl Calendar {
    /// How long after local midnight each unit begins.
    pub fn offset(&self) -> i64 {
        self.offset
    }

    /// The instant at which unit number `index` begins.
    pub fn start_of(&self, index: i64) -> i64 {
        let day = match self.unit {
            CalendarUnit::Day => index + FIRST_MONDAY,
            CalendarUnit::Month => {
                epoch_day(1970 + index.div_euclid(12), index.rem_euclid(12) + 1, 1)
            }
        };
        self.zone.instants(day * DAY + self.offset).earlier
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
    let (year, month) = if month > 2 {
        (year + 400, month - 3)
    } else {
        (year + 399, month + 9)
    };
    let year = year as u32;
    let month = month as u32;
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
    use jiff::Timestamp;
    use jiff::tz::TimeZone;

    use super::*;
    use crate::duration::HOUR;
    use crate::{TimeFormat, format_time};

    fn unit_around(unit: CalendarUnit, zone: &str, time: &str) -> (String, i64) {
        let calendar = Calendar {
            unit,
            zone: Zone::parse(zone).unwrap(),
            offset: 0,
        };
        let index = calendar.index_of(TimeFormat::default().parse(time).unwrap());
        let start = calendar.start_of(index);
        (
            format_time(start),
            (calendar.start_of(index + 1) - start) / HOUR,
        )
    }

    #[test]
    fn days_follow_clock_changes() {
        let day = |zone, time| unit_around(CalendarUnit::Day, zone, time);
        assert_eq!(
            day("Europe/Berlin", "2026-03-29T12:00Z"),
            ("2026-03-28T23:00:00Z".into(), 23)
        );
        assert_eq!(
            day("Europe/Berlin", "2026-10-25T12:00Z"),
            ("2026-10-24T22:00:00Z".into(), 25)
        );
        // This day has no midnight.
        assert_eq!(
            day("America/Sao_Paulo", "2017-10-15T12:00Z"),
            ("2017-10-15T03:00:00Z".into(), 23)
        );
    }

    #[test]
    fn months_have_their_own_lengths() {
        let month = |time| unit_around(CalendarUnit::Month, "UTC", time);
        assert_eq!(
            month("2024-02-29T23:59Z"),
            ("2024-02-01T00:00:00Z".into(), 29 * 24)
        );
        assert_eq!(
            month("1969-12-31T00:00Z"),
            ("1969-12-01T00:00:00Z".into(), 31 * 24)
        );
    }

    #[test]
    fn day_numbers_agree_with_jiff() {
        for day in (-350_000..2_500_000).step_by(97) {
            let date = TimeZone::UTC.to_datetime(Timestamp::from_second(day * 86_400).unwrap());
            assert_eq!(
                epoch_day(date.year().into(), date.month().into(), date.day().into()),
                day
            );
        }
    }
}
