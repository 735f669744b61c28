//! Window shapes: `tumbling:1m`, `hopping:5m/1m` and `session:30s`, with their options.

use serde::{Deserialize, Serialize};

use crate::duration::{DAY, HOUR};
use crate::{
    Calendar, CalendarUnit, ParseError, Zone, format_duration, micros, parse_duration, parse_length,
};

/// The most windows that one record may join.
pub const MAX_WINDOWS_PER_RECORD: i64 = 10_000;

/// How records are grouped in time. Lengths are microseconds, or units of the calendar.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Shape {
    /// Window `k` starts at `k × hop + offset`. Tumbling when `hop == size`; `0 ≤ offset < hop`.
    Fixed { size: i64, hop: i64, offset: i64 },
    /// Window `k` starts with the calendar's unit `k × hop`.
    Calendar {
        size: i64,
        hop: i64,
        calendar: Calendar,
    },
    /// Records within `gap` of each other, but never across a multiple of `cut`.
    Session { gap: i64, cut: Option<i64> },
}

/// A shape as a trigger spells it.
#[derive(Debug, Clone, Copy, Default)]
#[allow(missing_docs)]
pub struct ShapeOptions<'a> {
    pub window: &'a str,
    pub offset: Option<&'a str>,
    pub zone: Option<&'a str>,
    pub cut: Option<&'a str>,
}

/// Why [`ShapeOptions`] describe no shape.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{cause}")]
pub struct ShapeError {
    /// The option at fault.
    pub key: &'static str,
    cause: ParseError,
}

fn blame(key: &'static str) -> impl Fn(ParseError) -> ShapeError {
    move |cause| ShapeError { key, cause }
}

fn refuse<T>(key: &'static str, message: impl Into<String>) -> Result<T, ShapeError> {
    Err(ShapeError {
        key,
        cause: ParseError::new(message),
    })
}

#[derive(Clone, Copy)]
enum Length {
    Micros(i64),
    Months(i64),
}

impl Length {
    fn parse(text: &str) -> Result<Self, ShapeError> {
        let iso = text
            .strip_prefix('P')
            .and_then(|rest| rest.strip_suffix('M'));
        match text
            .strip_suffix("mo")
            .or(iso)
            .and_then(|count| count.parse().ok())
        {
            Some(months @ 1..=1_200) => Ok(Self::Months(months)),
            Some(_) => refuse("window", "a window spans 1 to 1200 months"),
            None => positive("window", text).map(Self::Micros),
        }
    }
}

fn positive(key: &'static str, text: &str) -> Result<i64, ShapeError> {
    parse_length(text).map_err(blame(key))
}

impl Shape {
    /// Checks the options, each alone and against the others.
    pub fn parse(options: ShapeOptions<'_>) -> Result<Self, ShapeError> {
        let (kind, lengths) = options.window.trim().split_once(':').unwrap_or_default();
        match (kind, lengths.split_once('/')) {
            ("tumbling", None) => Self::aligned(lengths, lengths, options),
            ("hopping", Some((size, hop))) => Self::aligned(size, hop, options),
            ("session", None) => Self::session(lengths, options),
            _ => refuse(
                "window",
                format!(
                    "{:?} is not a window; write \"tumbling:1m\", \"hopping:5m/1m\" (size/hop) or \"session:30s\"",
                    options.window
                ),
            ),
        }
    }

    fn session(gap: &str, options: ShapeOptions<'_>) -> Result<Self, ShapeError> {
        for (key, value) in [("offset", options.offset), ("zone", options.zone)] {
            if value.is_some() {
                return refuse(
                    key,
                    format!(
                        "a session starts with its first record, so it takes no `{key}`; remove it"
                    ),
                );
            }
        }
        let cut = options.cut.map(|cut| positive("cut", cut)).transpose()?;
        Ok(Self::Session {
            gap: positive("window", gap)?,
            cut,
        })
    }

    fn aligned(size: &str, hop: &str, options: ShapeOptions<'_>) -> Result<Self, ShapeError> {
        if options.cut.is_some() {
            return refuse("cut", "only a session window takes `cut`; remove it");
        }
        let mut offset = options
            .offset
            .map_or(Ok(0), signed)
            .map_err(blame("offset"))?;
        let zone = options
            .zone
            .map(Zone::parse)
            .transpose()
            .map_err(blame("zone"))?;
        let (size, hop, calendar) = match (Length::parse(size)?, Length::parse(hop)?, zone) {
            (Length::Micros(size), Length::Micros(hop), None) => (size, hop, None),
            (Length::Micros(size), Length::Micros(hop), Some(zone))
                if size % DAY == 0 && hop % DAY == 0 =>
            {
                (
                    size / DAY,
                    hop / DAY,
                    Some(Calendar {
                        unit: CalendarUnit::Day,
                        zone,
                        offset,
                    }),
                )
            }
            (Length::Micros(size), Length::Micros(hop), Some(zone)) => {
                let Some(ahead) = zone.steady_offset(hop) else {
                    let message = format!(
                        "the clocks of {} change by less than a whole number of these windows, so they cannot stay aligned to it; give a fixed offset such as \"+01:00\", or use whole days",
                        zone.name()
                    );
                    return refuse("zone", message);
                };
                offset -= ahead;
                (size, hop, None)
            }
            (Length::Months(size), Length::Months(hop), zone) => (
                size,
                hop,
                Some(Calendar {
                    unit: CalendarUnit::Month,
                    zone: zone.unwrap_or(Zone::UTC),
                    offset,
                }),
            ),
            _ => {
                return refuse(
                    "window",
                    "months have no fixed length; write both size and hop in months",
                );
            }
        };
        let overlap = (size + hop - 1) / hop;
        if overlap > MAX_WINDOWS_PER_RECORD {
            let message = format!(
                "each record would join {overlap} windows, and the limit is {MAX_WINDOWS_PER_RECORD}; lengthen the hop"
            );
            return refuse("window", message);
        }
        match calendar {
            Some(_) if offset.abs() >= 28 * DAY => {
                refuse("offset", "a calendar window's offset is less than 28d")
            }
            Some(calendar) => Ok(Self::Calendar {
                size,
                hop,
                calendar,
            }),
            None => Ok(Self::Fixed {
                size,
                hop,
                offset: offset.rem_euclid(hop),
            }),
        }
    }

    /// Returns the same windows in the calendar of another zone. A shape that has no calendar stays as it is.
    pub fn in_zone(&self, zone: Zone) -> Self {
        let mut shape = self.clone();
        if let Self::Calendar { calendar, .. } = &mut shape {
            calendar.zone = zone;
        }
        shape
    }

    /// Returns the longest that a window lasts in any zone; for a session, after its last record.
    pub fn longest(&self) -> i64 {
        const LARGEST_CLOCK_CHANGE: i64 = 3 * HOUR;
        match self {
            Self::Fixed { size, .. } | Self::Session { gap: size, .. } => *size,
            Self::Calendar { size, calendar, .. } => {
                let days = if calendar.unit == CalendarUnit::Month {
                    31
                } else {
                    1
                };
                size * days * DAY + LARGEST_CLOCK_CHANGE
            }
        }
    }

    /// Returns whether the records decide each window's bounds.
    pub fn is_session(&self) -> bool {
        matches!(self, Self::Session { .. })
    }

    /// The options that give this shape, each in its one canonical spelling.
    pub fn canonical(&self) -> Vec<(&'static str, String)> {
        let aligned = |size: String, hop: String| {
            if size == hop {
                format!("tumbling:{size}")
            } else {
                format!("hopping:{size}/{hop}")
            }
        };
        let (window, offset, other) = match self {
            Self::Fixed { size, hop, offset } => (
                aligned(format_duration(*size), format_duration(*hop)),
                *offset,
                None,
            ),
            Self::Calendar {
                size,
                hop,
                calendar,
            } => {
                let unit = if calendar.unit == CalendarUnit::Day {
                    "d"
                } else {
                    "mo"
                };
                let zone = ("zone", calendar.zone.name().to_owned());
                (
                    aligned(format!("{size}{unit}"), format!("{hop}{unit}")),
                    calendar.offset,
                    Some(zone),
                )
            }
            Self::Session { gap, cut } => (
                format!("session:{}", format_duration(*gap)),
                0,
                cut.map(|cut| ("cut", format_duration(cut))),
            ),
        };
        let offset = (offset != 0).then(|| ("offset", format_duration(offset)));
        [Some(("window", window)), offset, other]
            .into_iter()
            .flatten()
            .collect()
    }
}

fn signed(text: &str) -> Result<i64, ParseError> {
    match text.trim().strip_prefix('-') {
        Some(rest) => parse_duration(rest).map(|duration| -micros(duration)),
        None => parse_duration(text).map(micros),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn window(window: &str) -> ShapeOptions<'_> {
        ShapeOptions {
            window,
            ..ShapeOptions::default()
        }
    }

    #[test]
    fn equal_shapes_have_one_spelling() {
        let canonical = |options| Shape::parse(options).unwrap().canonical();
        assert_eq!(
            canonical(window("hopping:PT1M/60s")),
            canonical(window("tumbling:1m"))
        );
        let shifted = |offset| {
            canonical(ShapeOptions {
                offset: Some(offset),
                ..window("tumbling:1h")
            })
        };
        assert_eq!(shifted("-15m"), shifted("45m"));
    }

    #[test]
    fn a_zone_shifts_windows_of_hours_to_its_own_clock() {
        for (spec, zone, offset) in [
            ("tumbling:6h", "Asia/Kolkata", "30m"),
            ("tumbling:1h", "Australia/Adelaide", "30m"),
            ("tumbling:1h", "Europe/Berlin", "0s"),
            ("hopping:1d/12h", "-03:00", "3h"),
        ] {
            let zoned = Shape::parse(ShapeOptions {
                zone: Some(zone),
                ..window(spec)
            });
            assert_eq!(
                zoned,
                Shape::parse(ShapeOptions {
                    offset: Some(offset),
                    ..window(spec)
                }),
                "{zone}"
            );
        }
    }

    #[test]
    fn the_guilty_option_is_named() {
        for (options, key) in [
            (window("sliding:1m"), "window"),
            (window("tumbling:0s"), "window"),
            (window("hopping:1d/1s"), "window"),
            (window("hopping:1mo/1d"), "window"),
            (
                ShapeOptions {
                    cut: Some("1h"),
                    ..window("tumbling:1m")
                },
                "cut",
            ),
            (
                ShapeOptions {
                    zone: Some("Europe/Berlin"),
                    ..window("tumbling:6h")
                },
                "zone",
            ),
            (
                ShapeOptions {
                    zone: Some("Australia/Lord_Howe"),
                    ..window("tumbling:1h")
                },
                "zone",
            ),
            (
                ShapeOptions {
                    zone: Some("Mars/Olympus"),
                    ..window("tumbling:1d")
                },
                "zone",
            ),
            (
                ShapeOptions {
                    offset: Some("1s"),
                    ..window("session:1m")
                },
                "offset",
            ),
        ] {
            assert_eq!(Shape::parse(options).unwrap_err().key, key, "{options:?}");
        }
    }
}
