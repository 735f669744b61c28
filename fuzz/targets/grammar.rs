//! Durations, sizes, windows and clock corrections: what parses has a canonical spelling that reads back.
//!
//! The input's lines are a text, and then a window's `offset`, `zone` and `cut`.

#![no_main]

use flowx_spec::{
    Correction, MAX_DURATION, MAX_TIME, MAX_WINDOWS_PER_RECORD, MIN_TIME, Shape, ShapeOptions,
    format_duration, micros, parse_duration, parse_size,
};
use jiff::{Span, SpanRelativeTo};

fn duration(text: &str) {
    let Ok(duration) = parse_duration(text) else {
        return;
    };
    assert!(duration <= MAX_DURATION);
    assert_eq!(
        parse_duration(&format_duration(micros(duration))),
        Ok(duration)
    );
    // jiff reads both spellings too, though not every text of ours.
    if let Ok(span) = text.parse::<Span>() {
        let reference = span
            .to_duration(SpanRelativeTo::days_are_24_hours())
            .unwrap();
        assert_eq!(reference.as_nanos(), duration.as_nanos() as i128);
    }
}

fn size(text: &str) {
    let Ok(bytes) = parse_size(text) else { return };
    assert!(bytes > 0);
    assert_eq!(parse_size(&format!("{bytes}B")), Ok(bytes));
}

fn correction(text: &str) {
    for correction in [
        Correction::parse_offset(text),
        Correction::parse_drift(text),
    ]
    .into_iter()
    .flatten()
    {
        let parse = if correction.rate_ppm == 0.0 {
            Correction::parse_offset
        } else {
            Correction::parse_drift
        };
        let again = parse(&correction.to_string()).unwrap();
        for time in [i64::MIN, MIN_TIME, 0, MAX_TIME, i64::MAX] {
            assert_eq!(again.shift(time), correction.shift(time));
        }
        assert_eq!(correction.shift(correction.epoch), correction.offset);
    }
}

fn window(options: ShapeOptions<'_>, instant: i64) {
    let Ok(shape) = Shape::parse(options) else {
        return;
    };
    let canonical = shape.canonical();
    let option = |key| {
        canonical
            .iter()
            .find(|(name, _)| *name == key)
            .map(|(_, value)| value.as_str())
    };
    let window = option("window").unwrap();
    let offset = option("offset");
    let zone = option("zone");
    let cut = option("cut");
    assert_eq!(
        Shape::parse(ShapeOptions {
            window,
            offset,
            zone,
            cut
        })
        .as_ref(),
        Ok(&shape)
    );
    match shape {
        Shape::Fixed { size, hop, offset } => {
            assert!(size > 0 && (0..hop).contains(&offset) && size / hop <= MAX_WINDOWS_PER_RECORD);
        }
        Shape::Calendar { calendar, .. } => {
            for instant in [MIN_TIME, instant, MAX_TIME] {
                let index = calendar.index_of(instant);
                assert!(
                    (calendar.start_of(index)..calendar.start_of(index + 1)).contains(&instant)
                );
            }
        }
        Shape::Session { gap, cut } => assert!(gap > 0 && cut.is_none_or(|cut| cut > 0)),
    }
}

libfuzzer_sys::fuzz_target!(|input: &str| {
    let mut lines = input
        .split('\n')
        .map(|line| Some(line).filter(|line| !line.is_empty()));
    let [text, offset, zone, cut] = std::array::from_fn(|_| lines.next().flatten());
    let text = text.unwrap_or_default();
    duration(text);
    size(text);
    correction(text);
    // Some second from 1970 to 2106, the years in which zones change their clocks.
    let second = input.bytes().fold(0_u32, |hash, byte| {
        hash.wrapping_mul(16_777_619) ^ u32::from(byte)
    });
    window(
        ShapeOptions {
            window: text,
            offset,
            zone,
            cut,
        },
        i64::from(second) * 1_000_000,
    );
});
