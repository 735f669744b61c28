//! The spelling that most producers use. It is read by hand because that runs once for each record; the
//! `decode` benchmark sets it against jiff's parser.

use crate::calendar::{epoch_day, is_date};
use crate::duration::{DAY, HOUR, MINUTE, SECOND};

/// Reads `2026-01-31T12:00:00.123Z`, or that without its fraction. No declaration changes what they mean.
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

#[inline(always)]
fn two(tens: &u8, ones: &u8) -> Option<i64> {
    let tens = tens.wrapping_sub(b'0');
    let ones = ones.wrapping_sub(b'0');
    (tens < 10 && ones < 10).then(|| i64::from(tens * 10 + ones))
}
