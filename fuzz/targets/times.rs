//! Event times against jiff's parser, and through their canonical spelling.

#![no_main]

use flowx_spec::{MAX_TIME, MAX_TIME_BYTES, MIN_TIME, TimeFormat, TimeUnit, Zone, format_time};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

/// Its clocks change by half an hour.
const ZONE: &str = "Australia/Lord_Howe";

fn micros(time: Timestamp) -> i64 {
    time.as_nanosecond().div_euclid(1_000) as i64
}

/// What jiff makes of a text, where it reads it at all.
fn reference(text: &str, zone: &TimeZone) -> Option<i64> {
    // jiff takes `YYYYMMDD` for a date, and FlowX for a number.
    text.as_bytes().get(4).filter(|byte| **byte == b'-')?;
    // A zone in brackets overrides the declared one.
    let named = jiff::fmt::temporal::Pieces::parse(text)
        .ok()?
        .to_time_zone()
        .ok()?;
    let local = || {
        named
            .as_ref()
            .unwrap_or(zone)
            .to_timestamp(text.parse::<DateTime>().ok()?)
            .ok()
    };
    text.parse().ok().or_else(local).map(micros)
}

/// Whether a text has the shape `YYYY-MM-DDThh:mm:ss[.f](Z|±hh:mm)`.
fn is_rfc_3339(text: &str) -> bool {
    let shape: String = text
        .chars()
        .map(|c| if c.is_ascii_digit() { '0' } else { c })
        .collect();
    let offset =
        shape
            .strip_prefix("0000-00-00T00:00:00")
            .map(|rest| match rest.strip_prefix(".0") {
                Some(fraction) => fraction.trim_start_matches('0'),
                None => rest,
            });
    offset == Some("Z")
        || (matches!(offset, Some("+00:00" | "-00:00")) && &text[text.len() - 5..] < "24")
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    for (zone, rules) in [
        (None, TimeZone::UTC),
        (Zone::parse(ZONE).ok(), TimeZone::get(ZONE).unwrap()),
    ] {
        let format = TimeFormat {
            zone,
            ..TimeFormat::NONE
        };
        let wanted = reference(text, &rules).filter(|time| (MIN_TIME..=MAX_TIME).contains(time));
        match format.parse(text) {
            Ok(time) => {
                assert_eq!(format.parse(&format_time(time)), Ok(time));
                assert_eq!(wanted.unwrap_or(time), time);
            }
            Err(error) => assert!(wanted.is_none() || !is_rfc_3339(text), "{error}"),
        }
    }
    for (unit, nanos) in [
        ("s", 1_000_000_000),
        ("ms", 1_000_000),
        ("us", 1_000),
        ("ns", 1),
    ] {
        let parsed = TimeFormat {
            unit: TimeUnit::parse(unit).ok(),
            ..TimeFormat::NONE
        }
        .parse(text)
        .ok();
        assert!(parsed.is_none_or(|time| (MIN_TIME..=MAX_TIME).contains(&time)));
        if let Some(number) = text
            .parse::<i128>()
            .ok()
            .filter(|_| text.len() <= MAX_TIME_BYTES)
        {
            let wanted = number
                .checked_mul(nanos)
                .and_then(|nanos| nanos.div_euclid(1_000).try_into().ok());
            assert_eq!(
                parsed,
                wanted.filter(|time| (MIN_TIME..=MAX_TIME).contains(time))
            );
        }
    }
});
