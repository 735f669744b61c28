//! The spellings that most producers use. They are read by hand because that runs once for each record; the
//! `decode` benchmark sets it against jiff's parser.

use crate::calendar::{epoch_day, is_date};
use crate::duration::{DAY, HOUR, MINUTE, SECOND};

/// Reads `2026-01-31T12:00:00.123Z` and its like in UTC, whose meaning no declaration changes.
#[inline(always)]
pub fn usual_time(text: &str) -> Option<i64> {
    let (time, zone) = usual_clock(text)?;
    matches!(zone, b"Z" | b"+00:00").then_some(time)
}

/// Reads a date and a time of day with seconds, and gives what follows them.
#[inline(always)]
pub(super) fn usual_clock(text: &str) -> Option<(i64, &[u8])> {
    let (date, rest) = text.as_bytes().split_first_chunk()?;
    let (clock, rest) = rest.split_first_chunk()?;
    let [y0, y1, y2, y3, b'-', m0, m1, b'-', d0, d1] = date else {
        return None;
    };
    let [b'T' | b' ', h0, h1, b':', n0, n1, b':', s0, s1] = clock else {
        return None;
    };
    let (micros, rest) = match rest {
        [b'.', f0, f1, f2, b'Z'] => (two(f0, f1)? * 10_000 + two(&b'0', f2)? * 1_000, &rest[4..]),
        [b'.', f0, f1, f2, f3, f4, f5, rest @ ..] => (
            two(f0, f1)? * 10_000 + two(f2, f3)? * 100 + two(f4, f5)?,
            rest,
        ),
        _ => (0, rest),
    };
    let year = two(y0, y1)? * 100 + two(y2, y3)?;
    let month = two(m0, m1)?;
    let day = two(d0, d1)?;
    let hour = two(h0, h1)?;
    let minute = two(n0, n1)?;
    let second = two(s0, s1)?;
    let is_plain = (1_001..8_999).contains(&year)
        && hour < 24
        && minute < 60
        && second < 60
        && is_date(year, month, day);
    let since_midnight = hour * HOUR + minute * MINUTE + second * SECOND + micros;
    is_plain.then(|| (epoch_day(year, month, day) * DAY + since_midnight, rest))
}

#[inline(always)]
fn two(tens: &u8, ones: &u8) -> Option<i64> {
    let tens = tens.wrapping_sub(b'0');
    let ones = ones.wrapping_sub(b'0');
    (tens < 10 && ones < 10).then(|| i64::from(tens * 10 + ones))
}
