//! Event times as producers spell them. A time is microseconds since 1970, UTC.

use jiff::Timestamp;

use crate::calendar::{epoch_day, is_date};
use crate::duration::{DAY, HOUR, MINUTE, SECOND};
use crate::{ParseError, Zone};

/// The earliest event time: the start of the year 1000.
pub const MIN_TIME: i64 = -30_610_224_000 * SECOND;
/// The latest event time: the start of the year 9000.
pub const MAX_TIME: i64 = 221_845_392_000 * SECOND;

/// The unit of an epoch number.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum TimeUnit {
    Seconds,
    Millis,
    Micros,
    Nanos,
}

impl TimeUnit {
    const ALL: [Self; 4] = [Self::Seconds, Self::Millis, Self::Micros, Self::Nanos];

    /// Parses `s`, `ms`, `us` or `ns`.
    pub fn parse(text: &str) -> Result<Self, ParseError> {
        let found = Self::ALL.into_iter().find(|unit| unit.name() == text.replace('µ', "u"));
        found.ok_or_else(|| ParseError::new(format!("{text:?} is not a time unit; write s, ms, us or ns")))
    }

    /// The spelling that [`parse`](Self::parse) takes.
    pub fn name(self) -> &'static str {
        ["s", "ms", "us", "ns"][self as usize]
    }

    fn per_second(self) -> i128 {
        1_000_i128.pow(self as u32)
    }

    /// The only unit in which `number` falls between 1973 and 2286.
    fn by_magnitude(number: i128) -> Option<Self> {
        Self::ALL.into_iter().find(|unit| {
            (100_000_000 * unit.per_second()..10_000_000_000 * unit.per_second()).contains(&number)
        })
    }
}

/// How to read times that do not say everything themselves. Errors never quote the time, which
/// is part of a payload.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TimeFormat {
    /// The unit of epoch numbers; by magnitude when absent.
    pub unit: Option<TimeUnit>,
    /// The zone of times without an offset; UTC when absent.
    pub zone: Option<Zone>,
}

impl TimeFormat {
    /// Reads RFC 3339, one of its everyday relatives, or an epoch number written as text.
    #[inline]
    pub fn parse(&self, text: &str) -> Result<i64, ParseError> {
        let text = text.trim_ascii();
        if let Some((local, offset)) = civil(text.as_bytes()) {
            return in_range(i128::from(match (offset, &self.zone) {
                (Some(offset), _) => local - offset,
                (None, Some(zone)) => zone.instant(local),
                (None, None) => local,
            }));
        }
        self.number(text)
    }

    fn number(&self, text: &str) -> Result<i64, ParseError> {
        match (text.parse(), text.parse()) {
            (Ok(integer), _) => self.from_integer(integer),
            (_, Ok(float)) => self.from_float(float),
            _ => Err(ParseError::new(
                "not a time; write RFC 3339, as in 2026-01-31T12:00:00Z, or an epoch number",
            )),
        }
    }

    /// Reads a whole epoch number.
    pub fn from_integer(&self, number: i128) -> Result<i64, ParseError> {
        in_range(number.saturating_mul(SECOND.into()).div_euclid(self.unit_of(number)?.per_second()))
    }

    /// Reads a fractional epoch number, to the nearest microsecond.
    pub fn from_float(&self, number: f64) -> Result<i64, ParseError> {
        let scale = SECOND as f64 / self.unit_of(number as i128)?.per_second() as f64;
        in_range(if number.is_finite() { (number * scale).round() as i128 } else { i128::MAX })
    }

    fn unit_of(&self, number: i128) -> Result<TimeUnit, ParseError> {
        self.unit.or_else(|| TimeUnit::by_magnitude(number)).ok_or_else(|| {
            ParseError::new("the epoch number is not between 1973 and 2286 in any unit; declare its unit")
        })
    }
}

#[inline]
fn in_range(micros: i128) -> Result<i64, ParseError> {
    i64::try_from(micros)
        .ok()
        .filter(|micros| (MIN_TIME..=MAX_TIME).contains(micros))
        .ok_or_else(|| ParseError::new("the time is outside the years 1000 to 8999"))
}

/// Reads the spelling that most producers use, `2026-01-31T12:00:00.123Z` or that without its fraction, which needs no [`TimeFormat`].
#[inline(always)]
pub fn usual_time(text: &str) -> Option<i64> {
    let [y0, y1, y2, y3, b'-', m0, m1, b'-', d0, d1, b'T', h0, h1, b':', n0, n1, b':', s0, s1, rest @ ..] =
        text.as_bytes()
    else {
        return None;
    };
    let millis = match rest {
        [b'.', f0, f1, f2, b'Z'] => two(f0, f1)? * 10 + two(&b'0', f2)?,
        [b'Z'] => 0,
        _ => return None,
    };
    let (year, month, day) = (two(y0, y1)? * 100 + two(y2, y3)?, two(m0, m1)?, two(d0, d1)?);
    let (hour, minute, second) = (two(h0, h1)?, two(n0, n1)?, two(s0, s1)?);
    let is_plain = (1_001..8_999).contains(&year)
        && hour < 24
        && minute < 60
        && second < 60
        && is_date(year, month, day);
    is_plain.then(|| {
        epoch_day(year, month, day) * DAY + hour * HOUR + minute * MINUTE + second * SECOND + millis * 1_000
    })
}

/// The clock reading and its offset from UTC. Hand-written because it runs once a record; the
/// `decode` benchmark sets it against jiff's parser.
#[inline]
fn civil(text: &[u8]) -> Option<(i64, Option<i64>)> {
    let [y0, y1, y2, y3, b'-', m0, m1, b'-', d0, d1, rest @ ..] = text else { return None };
    let (year, month, day) = (two(y0, y1)? * 100 + two(y2, y3)?, two(m0, m1)?, two(d0, d1)?);
    let midnight = is_date(year, month, day).then(|| epoch_day(year, month, day) * DAY)?;
    let [b'T' | b't' | b' ', h0, h1, b':', n0, n1, rest @ ..] = rest else {
        return rest.is_empty().then_some((midnight, None));
    };
    let (hour, minute) = (two(h0, h1).filter(|h| *h < 24)?, two(n0, n1).filter(|m| *m < 60)?);
    let (seconds, rest) = seconds(rest)?;
    let offset = match rest.trim_ascii_start() {
        [] => None,
        b"Z" | b"z" | b"UTC" | b"GMT" => Some(0),
        [b'+', rest @ ..] => Some(offset(rest)?),
        [b'-', rest @ ..] => Some(-offset(rest)?),
        _ => return None,
    };
    Some((midnight + hour * HOUR + minute * MINUTE + seconds, offset))
}

#[inline(always)]
fn seconds(text: &[u8]) -> Option<(i64, &[u8])> {
    let [b':', s0, s1, rest @ ..] = text else { return Some((0, text)) };
    // A leap second counts as the second before it.
    let whole = two(s0, s1).filter(|s| *s <= 60)?.min(59) * SECOND;
    let [b'.' | b',', rest @ ..] = rest else { return Some((whole, rest)) };
    let (mut micros, mut rest, mut places) = (whole, rest, [100_000, 10_000, 1_000, 100, 10, 1].into_iter());
    rest.first().filter(|first| first.is_ascii_digit())?;
    while let [digit @ b'0'..=b'9', after @ ..] = rest {
        (micros, rest) = (micros + i64::from(digit - b'0') * places.next().unwrap_or(0), after);
    }
    Some((micros, rest))
}

fn offset(text: &[u8]) -> Option<i64> {
    let (hours, minutes) = match text {
        [h0, h1] => (two(h0, h1)?, 0),
        [h0, h1, m0, m1] | [h0, h1, b':', m0, m1] => (two(h0, h1)?, two(m0, m1)?),
        _ => return None,
    };
    (hours < 24 && minutes < 60).then_some(hours * HOUR + minutes * MINUTE)
}

#[inline(always)]
fn two(tens: &u8, ones: &u8) -> Option<i64> {
    let (tens, ones) = (tens.wrapping_sub(b'0'), ones.wrapping_sub(b'0'));
    (tens < 10 && ones < 10).then(|| i64::from(tens * 10 + ones))
}

/// A time as RFC 3339, in UTC. Times beyond the calendar print as its first or last instant.
pub fn format_time(micros: i64) -> String {
    let nearest = if micros < 0 { Timestamp::MIN } else { Timestamp::MAX };
    Timestamp::from_microsecond(micros).unwrap_or(nearest).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOON: i64 = 1_767_268_800 * SECOND;

    #[test]
    fn the_usual_spelling_reads_as_it_does_the_long_way() {
        let usual = *b"2028-02-29T23:59:59.123Z";
        for (at, byte) in (0..usual.len()).flat_map(|at| b"0123456789/:. Z".map(|byte| (at, byte))) {
            let mut text = usual;
            text[at] = byte;
            let text = str::from_utf8(&text).unwrap();
            assert!(
                usual_time(text).is_none_or(|time| TimeFormat::default().parse(text) == Ok(time)),
                "{text}"
            );
        }
        assert_eq!(usual_time("2026-01-01T12:00:00Z"), Some(NOON));
        assert_eq!(usual_time("2026-01-01T12:00:00.005Z"), Some(NOON + 5_000));
    }

    #[test]
    fn everyday_spellings_name_the_same_instant() {
        for text in [
            "2026-01-01T12:00:00Z",
            "2026-01-01t12:00:00.000000000z",
            "2026-01-01 12:00",
            "2026-01-01T13:00:00+0100",
            "2026-01-01 06:30:00 -05:30",
            "2026-01-01T14:00+02",
            " 2026-01-01 12:00:00,0 UTC ",
            "1767268800",
            "1767268800.0",
            "1767268800000",
            "1767268800000000",
            "1767268800000000999",
        ] {
            assert_eq!(TimeFormat::default().parse(text), Ok(NOON), "{text}");
        }
    }

    #[test]
    fn the_declared_zone_and_unit_fill_what_is_missing() {
        let format = TimeFormat { unit: Some(TimeUnit::Millis), zone: Zone::parse("Asia/Tokyo").ok() };
        assert_eq!(format.parse("2026-01-01 21:00"), Ok(NOON));
        assert_eq!(format.parse("2026-01-01 12:00Z"), Ok(NOON));
        assert_eq!(format.parse("-5"), Ok(-5_000));
        assert!(format.parse("NaN").is_err());
    }

    #[test]
    fn unusable_times_are_refused() {
        for text in [
            "",
            "soon",
            "2026-02-30",
            "2026-01-01T24:00",
            "2026-01-01T12:00:00.",
            "5",
            "50000000000",
            "0001-01-01",
        ] {
            assert!(TimeFormat::default().parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn the_limits_are_the_stated_years() {
        assert_eq!(
            [format_time(MIN_TIME), format_time(MAX_TIME)],
            ["1000-01-01T00:00:00Z", "9000-01-01T00:00:00Z"]
        );
    }
}
