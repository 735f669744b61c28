//! Durations (`10s`, `1h30m`, `PT10S`) and sizes (`64MiB`).
//!
//! jiff reads nearly the same grammar, but refuses a fraction of a day or a week, as in `1.5d`.

use std::fmt::Write;
use std::time::Duration;

use crate::ParseError;

pub(crate) const SECOND: i64 = 1_000_000;
pub(crate) const MINUTE: i64 = 60 * SECOND;
pub(crate) const HOUR: i64 = 60 * MINUTE;
pub(crate) const DAY: i64 = 24 * HOUR;

/// The longest duration: a hundred years, so that no sum of times and durations overflows.
pub const MAX_DURATION: Duration = Duration::from_secs(36_500 * 86_400);

type Units = [(&'static str, i64)];

const SHORT: &Units = &[
    ("w", 7 * DAY),
    ("d", DAY),
    ("h", HOUR),
    ("m", MINUTE),
    ("s", SECOND),
    ("ms", 1_000),
    ("us", 1),
];
const ISO_DATE: &Units = &[("W", 7 * DAY), ("D", DAY)];
const ISO_TIME: &Units = &[("H", HOUR), ("M", MINUTE), ("S", SECOND)];

/// Parses `10s`, `1.5h`, `1h30m` or their ISO 8601 forms. A day is 24 hours.
pub fn parse_duration(text: &str) -> Result<Duration, ParseError> {
    let trimmed = text.trim();
    let total = match trimmed.strip_prefix('P') {
        Some(iso) => iso_total(iso),
        None if trimmed == "0" => Some(0),
        None if trimmed.is_empty() => None,
        None => total(trimmed, SHORT),
    };
    let total = total.ok_or_else(|| {
        ParseError::new(format!(
            "{text:?} is not a duration; write a number and a unit (us, ms, s, m, h, d, w), as in \"10s\" or \"PT10S\""
        ))
    })?;
    u64::try_from(total)
        .map(Duration::from_micros)
        .ok()
        .filter(|duration| *duration <= MAX_DURATION)
        .ok_or_else(|| ParseError::new(format!("{text:?} is too long; the limit is 36500d")))
}

/// Parses a duration above zero, and returns its microseconds.
pub fn parse_length(text: &str) -> Result<i64, ParseError> {
    match micros(parse_duration(text)?) {
        0 => Err(ParseError::new(format!(
            "{text:?} has no length; write a duration above zero"
        ))),
        length => Ok(length),
    }
}

fn iso_total(text: &str) -> Option<i128> {
    match text.split_once('T') {
        Some((_, "")) => None,
        Some((date, time)) => Some(total(date, ISO_DATE)? + total(time, ISO_TIME)?),
        None if text.is_empty() => None,
        None => total(text, ISO_DATE),
    }
}

/// Adds up number-unit pairs, whose units must descend.
fn total(mut text: &str, mut units: &Units) -> Option<i128> {
    let mut sum = 0;
    while !text.is_empty() {
        let (number, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.')?);
        let (unit, rest) = rest.split_at(
            rest.find(|c: char| c.is_ascii_digit())
                .unwrap_or(rest.len()),
        );
        let index = units.iter().position(|(name, _)| *name == unit.trim())?;
        sum += scaled(number, units[index].1)?;
        text = rest;
        units = &units[index + 1..];
    }
    Some(sum)
}

/// `number × unit`, if that is whole.
fn scaled(number: &str, unit: i64) -> Option<i128> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if whole.is_empty() || number.len() > 22 {
        return None;
    }
    let product = format!("{whole}{fraction}").parse::<i128>().ok()? * i128::from(unit);
    let divisor = 10_i128.pow(fraction.len() as u32);
    (product % divisor == 0).then_some(product / divisor)
}

/// A duration in microseconds, capped at [`MAX_DURATION`].
pub fn micros(duration: Duration) -> i64 {
    duration.min(MAX_DURATION).as_micros() as i64
}

/// The one canonical spelling of a number of microseconds, such as `1m30s`.
pub fn format_duration(micros: i64) -> String {
    let mut text = String::from(if micros < 0 { "-" } else { "" });
    let mut rest = micros.unsigned_abs();
    for &(name, unit) in &SHORT[1..] {
        let unit = unit.unsigned_abs();
        if rest >= unit {
            let _ = write!(text, "{}{name}", rest / unit);
            rest %= unit;
        }
    }
    if micros == 0 { "0s".into() } else { text }
}

/// Parses a number of bytes: `4096`, `64KiB`, `1.5MB`.
pub fn parse_size(text: &str) -> Result<usize, ParseError> {
    const UNITS: &Units = &[
        ("GiB", 1 << 30),
        ("GB", 1_000_000_000),
        ("MiB", 1 << 20),
        ("MB", 1_000_000),
        ("KiB", 1 << 10),
        ("KB", 1_000),
        ("B", 1),
    ];
    let trimmed = text.trim();
    let bytes = trimmed
        .parse()
        .ok()
        .or_else(|| usize::try_from(total(trimmed, UNITS)?).ok());
    bytes.filter(|bytes| *bytes > 0).ok_or_else(|| {
        ParseError::new(format!(
            "{text:?} is not a size; write a positive number of B, KiB, MiB or GiB, as in \"1MiB\""
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_and_iso_spellings_agree() {
        for (short, iso) in [
            ("10s", "PT10S"),
            ("1h30m", "PT1.5H"),
            ("1d", "P1D"),
            ("8d 250ms", "P1W1DT0.25S"),
        ] {
            assert_eq!(
                parse_duration(short).unwrap(),
                parse_duration(iso).unwrap(),
                "{short}"
            );
        }
        assert_eq!(parse_duration("1m").unwrap(), Duration::from_secs(60));
    }

    #[test]
    fn nonsense_is_refused() {
        for text in [
            "",
            "10",
            "s",
            "-1s",
            "1s1m",
            "P",
            "PT",
            "P1M",
            "0.1us",
            "1..2s",
            "1mo",
            "99999999999999999999w",
        ] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn the_canonical_spelling_parses_back() {
        for value in [0, 1, 90 * SECOND, 8 * DAY + 1_001] {
            assert_eq!(
                micros(parse_duration(&format_duration(value)).unwrap()),
                value
            );
        }
    }

    #[test]
    fn sizes_take_binary_and_decimal_units() {
        assert_eq!(parse_size("64KiB"), Ok(65_536));
        assert_eq!(parse_size("1.5MB"), Ok(1_500_000));
        assert_eq!(parse_size("12"), Ok(12));
        assert!(parse_size("0").is_err() && parse_size("").is_err() && parse_size("1M").is_err());
    }
}
