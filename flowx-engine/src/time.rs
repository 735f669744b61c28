//! [`EventTime`], and how it reads the spellings that producers use.

use std::borrow::Cow;
use std::cell::RefCell;
use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use flowx_spec::{TimeError, TimeFormat, format_time, micros, usual_time};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::decode_error::DecodeError;

/// An instant, in microseconds since 1970, UTC.
///
/// It is written as RFC 3339. It reads epoch numbers and every spelling that has one reading, such as
/// ISO 8601 and those of HTTP, Go, Java and JavaScript, between the years 1000 and 8999.
///
/// ```
/// # use flowx::EventTime;
/// let time: EventTime = "2026-01-01 13:00+0100".parse()?;
/// assert_eq!(time.to_string(), "2026-01-01T12:00:00Z");
/// # Ok::<(), flowx::DecodeError>(())
/// ```
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EventTime(i64);

impl EventTime {
    /// The instant this many microseconds after 1970.
    pub const fn from_micros(micros: i64) -> Self {
        Self(micros)
    }

    /// The instant this many milliseconds after 1970.
    pub const fn from_millis(millis: i64) -> Self {
        Self(millis.saturating_mul(1_000))
    }

    /// The instant this many seconds after 1970.
    pub const fn from_secs(seconds: i64) -> Self {
        Self(seconds.saturating_mul(1_000_000))
    }

    /// Microseconds since 1970.
    pub const fn as_micros(self) -> i64 {
        self.0
    }

    /// Whole milliseconds since 1970.
    pub const fn as_millis(self) -> i64 {
        self.0.div_euclid(1_000)
    }

    /// The date that the clocks of a zone show at this instant; `None` if there is no such zone.
    pub fn date_in(self, zone: &str) -> Option<crate::date::Date> {
        flowx_spec::Zone::parse(zone)
            .ok()?
            .date(self.0)
            .map(Into::into)
    }

    /// How long after `earlier` this is; zero if it is not after it.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0).max(0).unsigned_abs())
    }
}

impl Add<Duration> for EventTime {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(micros(duration)))
    }
}

impl Sub<Duration> for EventTime {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(micros(duration)))
    }
}

impl From<SystemTime> for EventTime {
    fn from(time: SystemTime) -> Self {
        let whole = |duration: Duration| i64::try_from(duration.as_micros()).unwrap_or(i64::MAX);
        Self(
            time.duration_since(UNIX_EPOCH)
                .map_or_else(|before| -whole(before.duration()), whole),
        )
    }
}

impl fmt::Display for EventTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format_time(self.0))
    }
}

impl fmt::Debug for EventTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for EventTime {
    type Err = DecodeError;

    fn from_str(text: &str) -> Result<Self, DecodeError> {
        FORMAT
            .with_borrow(|format| format.parse(text))
            .map(Self)
            .map_err(DecodeError::of_time)
    }
}

thread_local! {
    /// The user's serde derive cannot see `#[event_time(unit, zone, format)]`, so the decoder leaves them here.
    static FORMAT: RefCell<TimeFormat> = const { RefCell::new(TimeFormat::NONE) };
}

/// Runs `read` with `format` in force for every [`EventTime`] that it deserialises.
pub(crate) fn with_format<R>(format: TimeFormat, read: impl FnOnce() -> R) -> R {
    struct Restore(TimeFormat);

    impl Drop for Restore {
        fn drop(&mut self) {
            FORMAT.set(std::mem::take(&mut self.0));
        }
    }

    let _restore = Restore(FORMAT.replace(format));
    read()
}

impl Serialize for EventTime {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&format_time(self.0))
    }
}

impl<'de> Deserialize<'de> for EventTime {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnySpelling)
    }
}

struct AnySpelling;

#[inline(never)]
fn read<E: de::Error>(
    parse: impl FnOnce(&TimeFormat) -> Result<i64, TimeError>,
) -> Result<EventTime, E> {
    FORMAT
        .with_borrow(parse)
        .map(EventTime)
        .map_err(|error| E::custom(DecodeError::of_time(error)))
}

impl<'de> de::Visitor<'de> for AnySpelling {
    type Value = EventTime;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an RFC 3339 time or an epoch number")
    }

    #[inline]
    fn visit_str<E: de::Error>(self, text: &str) -> Result<EventTime, E> {
        usual_time(text).map_or_else(
            || read(|format| format.parse(text)),
            |micros| Ok(EventTime(micros)),
        )
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<EventTime, E> {
        read(|format| format.from_integer(number.into()))
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<EventTime, E> {
        read(|format| format.from_integer(number.into()))
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<EventTime, E> {
        read(|format| format.from_float(number))
    }

    /// With its feature `arbitrary_precision`, serde_json gives a fractional number as a map.
    fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<EventTime, A::Error> {
        let number = serde_json::Number::deserialize(de::value::MapAccessDeserializer::new(map));
        let number = number.map_err(|_| de::Error::invalid_type(de::Unexpected::Map, &self))?;
        self.visit_str(&number.to_string())
    }
}

impl JsonSchema for EventTime {
    fn schema_name() -> Cow<'static, str> {
        "EventTime".into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "format": "date-time" })
    }
}
