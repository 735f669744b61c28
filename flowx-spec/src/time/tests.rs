use super::*;

const NOON: i64 = 1_767_268_800 * SECOND;

fn read(format: &TimeFormat, text: &str) -> Result<String, TimeError> {
    format.parse(text).map(format_time)
}

fn in_zone(name: &str) -> TimeFormat {
    TimeFormat {
        zone: Some(Zone::parse(name).unwrap()),
        ..TimeFormat::NONE
    }
}

fn by_pattern(pattern: &str) -> TimeFormat {
    TimeFormat {
        pattern: Some(TimePattern::parse(pattern).unwrap()),
        ..TimeFormat::NONE
    }
}

#[test]
fn the_usual_spelling_reads_as_jiff_reads_it() {
    for usual in [
        "2028-02-29T23:59:59.123Z",
        "2028-02-29 23:59:59.123456+00:00",
    ] {
        for (at, byte) in (0..usual.len()).flat_map(|at| b"0123456789/:. Z".map(|byte| (at, byte)))
        {
            let mut text = usual.as_bytes().to_vec();
            text[at] = byte;
            let text = str::from_utf8(&text).unwrap();
            let by_jiff = text.parse().ok().map(Timestamp::as_microsecond);
            assert!(
                usual_time(text).is_none_or(|time| by_jiff == Some(time)),
                "{text}"
            );
        }
        assert!(usual_time(usual).is_some());
    }
    assert_eq!(usual_time("2026-01-01T12:00:00Z"), Some(NOON));
    assert_eq!(usual_time("2026-01-01T12:00:00.005Z"), Some(NOON + 5_000));
}

#[test]
fn every_spelling_with_one_reading_names_the_same_instant() {
    for text in [
        "2026-01-31t15:04:05.000000000999z",
        "2026-01-31T16:04:05+0100",
        "2026-01-31 09:34:05 -05:30",
        "2026-01-31 17:04:05+02",
        " 2026-01-31 15:04:05,0 UTC ",
        "2026-01-31 16:04:05 UTC+1",
        "2026-01-31 16:04:05 +0100 CET",
        "2026-01-31 15:04:05 +0000 UTC m=+0.000012345",
        "2026-01-31 18:04:05 +0300 +03",
        "2026-01-31T16:04:05+01:00[Europe/Berlin]",
        "2026-01-31T16:04:05[Europe/Berlin]",
        "2026-01-31 10:04:05 America/New_York",
        "Sat Jan 31 15:04:05 UTC 2026",
        "Sat Jan 31 16:04:05 +0100 2026",
        "Sat Jan 31 15:04:05 2026",
        "Sat Jan 31 2026 16:04:05 GMT+0100 (Mitteleuropäische Normalzeit)",
        "Sat, 31 Jan 2026 15:04:05 GMT",
        "Saturday, 31-Jan-26 15:04:05 GMT",
        "[31/Jan/2026:10:04:05 -0500]",
        "20260131T150405Z",
        "20260131T160405+0100",
        "20260131-15:04:05",
        "20260131 150405",
        "2026/01/31 15:04:05",
        "2026-1-31T15:04:05",
        "2026 1 31 15 4 5",
        "31.1.2026 15.04.05",
        "1/31/2026, 3:04:05\u{202f}PM",
        "1/31/26 3:04:05 p.m.",
        "January 31st, 2026 at 3:04:05pm",
        "15:04:05 31/01/2026",
        "２０２６-01-31 15:04:05",
        "1769871845",
        "1769871845,0",
        "1.769871845e9",
        "1769871845000",
        "1769871845000000",
        "1769871845000000999",
    ] {
        assert_eq!(
            read(&TimeFormat::NONE, text).as_deref(),
            Ok("2026-01-31T15:04:05Z"),
            "{text}"
        );
    }
}

#[test]
fn a_day_may_end_at_24_and_a_minute_at_60() {
    for (text, time) in [
        ("2026-12-31T24:00:00Z", "2027-01-01T00:00:00Z"),
        ("2026-12-31 24:00+01:00", "2026-12-31T23:00:00Z"),
        ("2016-12-31 23:59:60 UTC", "2016-12-31T23:59:59Z"),
        ("2026-12-31 12:00:00.25 AM", "2026-12-31T00:00:00.25Z"),
    ] {
        assert_eq!(read(&TimeFormat::NONE, text).as_deref(), Ok(time), "{text}");
    }
}

#[test]
fn a_refusal_names_its_cause() {
    use TimeError::*;

    for (text, cause) in [
        ("", UnknownSpelling),
        ("soon", UnknownSpelling),
        ("NaN", UnknownSpelling),
        ("é:é", UnknownSpelling),
        ("2026-01", UnknownSpelling),
        ("2026-01-31-05:00", UnknownSpelling),
        ("2026-01-31 10.5", UnknownSpelling),
        ("2026-01-31 930", UnknownSpelling),
        ("2026-01-31T09+23:59:06.5", UnknownSpelling),
        ("2026-01-31T09:00:00-01:00:00,5", UnknownSpelling),
        ("2026-01-31T12:00:00.", UnknownSpelling),
        ("2026-01-31T12:00Z/2026-01-31T13:00Z", UnknownSpelling),
        ("2026-02-30", NoSuchTime),
        ("2026-01-31T24:01", NoSuchTime),
        ("2026-01-31 13:00 PM", NoSuchTime),
        ("12:00", NoDate),
        ("Jan 31 12:00:00", NoYear),
        ("01/02/2026", UnknownOrder),
        ("17/06/09", UnknownOrder),
        ("17.06.09", UnknownOrder),
        ("2026-01-31 12:00 IST", Abbreviation),
        ("5", UnknownUnit),
        ("20260131", UnknownUnit),
        ("202601311200", UnknownUnit),
        ("134143000000000000", UnknownUnit),
        ("978307199", UnknownUnit),
        ("0001-01-01", OutOfRange),
    ] {
        assert_eq!(TimeFormat::NONE.parse(text), Err(cause), "{text}");
    }
    assert_eq!(
        read(&TimeFormat::NONE, "978307200").unwrap(),
        "2001-01-01T00:00:00Z"
    );
}

#[test]
fn a_declared_unit_reads_any_number() {
    for (unit, text, time) in [
        ("ms", "-5", "1969-12-31T23:59:59.995Z"),
        ("excel", "46053,5", "2026-01-31T03:00:00Z"),
        ("excel", "46053.33333333", "2026-01-30T23:00:00Z"),
        ("filetime", "116444736010000000", "1970-01-01T00:00:01Z"),
    ] {
        let format = TimeFormat {
            unit: TimeUnit::parse(unit).ok(),
            ..in_zone("Asia/Tokyo")
        };
        assert_eq!(read(&format, text).as_deref(), Ok(time), "{text}");
    }
}

#[test]
fn a_declared_order_settles_a_date() {
    let dates = DateOrder::ALL.map(|order| {
        TimeFormat {
            order: Some(order),
            ..TimeFormat::NONE
        }
        .date_alone("10/11/12")
        .unwrap()
    });
    assert_eq!(dates, ["2012-11-10", "2012-10-11", "2010-11-12"]);
}

#[test]
fn a_declared_zone_places_local_times_and_its_own_abbreviations() {
    let format = in_zone("America/New_York");
    assert_eq!(format.parse("2026-01-01 07:00"), Ok(NOON));
    assert_eq!(format.parse("2026-01-01 12:00Z"), Ok(NOON));
    assert_eq!(in_zone("-05:00").parse("2026-01-01 07:00"), Ok(NOON));
    let repeated = format.instants("2026-11-01 01:30").unwrap();
    assert_eq!(format_time(repeated.earlier), "2026-11-01T05:30:00Z");
    assert_eq!(format.parse("2026-11-01 01:30 EDT"), Ok(repeated.earlier));
    assert_eq!(
        format.parse("2026-11-01 01:30 EST"),
        Ok(repeated.earlier + HOUR)
    );
    assert_eq!(repeated.later, repeated.earlier + HOUR);
    assert_eq!(
        format.parse("2026-01-01 07:00 CET"),
        Err(TimeError::Abbreviation)
    );
}

#[test]
fn a_pattern_reads_its_own_spelling_and_no_looser_one() {
    for (pattern, text, time) in [
        ("%Y%m%d%H%M", "202601311200", "2026-01-31T12:00:00Z"),
        ("%b %Y", "Mar 2026", "2026-03-01T00:00:00Z"),
        ("%Y", "2026", "2026-01-01T00:00:00Z"),
        ("%G-W%V", "2026-W10", "2026-03-02T00:00:00Z"),
        ("%Y-%j %z", "2026-061 +0100", "2026-03-01T23:00:00Z"),
        (
            "%d/%m/%Y",
            "2026-01-31T13:00:00+01:00",
            "2026-01-31T12:00:00Z",
        ),
    ] {
        assert_eq!(
            read(&by_pattern(pattern), text).as_deref(),
            Ok(time),
            "{text}"
        );
    }
    assert_eq!(by_pattern("%Y%m%d%H").from_integer(2_026_010_112), Ok(NOON));
    assert_eq!(
        by_pattern("%Y%m%d%H").parse("2026139912"),
        Err(TimeError::OtherFormat)
    );
    assert_eq!(
        by_pattern("%d/%m/%Y").parse("12/31/2026"),
        Err(TimeError::OtherFormat)
    );
    for pattern in ["", "YYYY-MM-DD", "%b %d %H:%M", "%Y %Z", "%d %Y", "%"] {
        assert!(TimePattern::parse(pattern).is_err(), "{pattern}");
    }
}

#[test]
fn the_limits_are_the_stated_years() {
    assert_eq!(format_time(MIN_TIME), "1000-01-01T00:00:00Z");
    assert_eq!(format_time(MAX_TIME), "9000-01-01T00:00:00Z");
}
