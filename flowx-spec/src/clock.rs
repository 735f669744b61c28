//! Corrections for an input whose clock is wrong.

use std::fmt;

use crate::{
    MAX_TIME, MIN_TIME, ParseError, TimeFormat, format_duration, format_time, micros,
    parse_duration,
};

/// No working clock gains or loses more than this many parts per million.
pub const MAX_RATE_PPM: f64 = 10_000.0;

/// What to add to an observed time: `offset + rate × (observed − epoch)`. Times are microseconds.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Correction {
    /// What to add at the epoch.
    pub offset: i64,
    /// Zero for a constant offset.
    pub rate_ppm: f64,
    /// An observed time.
    pub epoch: i64,
}

impl Correction {
    /// Parses a duration with an optional sign, such as `-250ms`.
    pub fn parse_offset(text: &str) -> Result<Self, ParseError> {
        let text = text.trim();
        let length = micros(parse_duration(
            text.strip_prefix(['-', '+']).unwrap_or(text),
        )?);
        Ok(Self {
            offset: if text.starts_with('-') {
                -length
            } else {
                length
            },
            ..Self::default()
        })
    }

    /// Parses an offset, a rate and an epoch, such as `-250ms -299.9ppm from 2026-01-01T00:00:00Z`.
    pub fn parse_drift(text: &str) -> Result<Self, ParseError> {
        let garbled = || {
            ParseError::new(format!(
                "{text:?} is not a drift; write an offset, a rate and an epoch, as in \"-250ms -299.9ppm from 2026-01-01T00:00:00Z\""
            ))
        };
        let (numbers, epoch) = text.split_once("ppm from ").ok_or_else(garbled)?;
        let (offset, rate) = numbers.trim().rsplit_once(' ').ok_or_else(garbled)?;
        let rate_ppm: f64 = rate.parse().map_err(|_| garbled())?;
        if !(-MAX_RATE_PPM..=MAX_RATE_PPM).contains(&rate_ppm) {
            return Err(ParseError::new(format!(
                "a rate of {rate} ppm is no clock's drift; the limit is ±10,000"
            )));
        }
        Ok(Self {
            rate_ppm,
            epoch: TimeFormat::default().parse(epoch.trim())?,
            ..Self::parse_offset(offset)?
        })
    }

    /// How far an observed time is to be moved. A record's end moves as far as its start.
    #[inline]
    pub fn shift(&self, observed: i64) -> i64 {
        if self.rate_ppm == 0.0 {
            return self.offset;
        }
        let elapsed = observed.clamp(MIN_TIME, MAX_TIME) - self.epoch;
        self.offset + (elapsed as f64 * self.rate_ppm / 1e6).round() as i64
    }
}

/// The canonical spelling, which the parser of its kind reads back.
impl fmt::Display for Correction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}{}",
            if self.offset < 0 { "-" } else { "" },
            format_duration(self.offset.abs())
        )?;
        if self.rate_ppm != 0.0 {
            write!(f, " {}ppm from {}", self.rate_ppm, format_time(self.epoch))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_drift_grows_from_its_epoch_and_reads_back() {
        let drift = Correction::parse_drift("-250ms +100ppm from 2026-01-01 00:00").unwrap();
        assert_eq!(
            [0, 10, -10].map(|s| drift.shift(drift.epoch + s * 1_000_000)),
            [-250_000, -249_000, -251_000]
        );
        assert_eq!(Correction::parse_drift(&drift.to_string()), Ok(drift));
        assert_eq!(
            Correction::parse_offset("+1.5s").unwrap().shift(7),
            1_500_000
        );
    }

    #[test]
    fn a_garbled_or_impossible_drift_is_refused() {
        for text in [
            "1s",
            "5ppm from 2026-01-01T00:00Z",
            "1s 10001ppm from 2026-01-01T00:00Z",
            "1s NaNppm from 2026-01-01T00:00Z",
        ] {
            assert!(Correction::parse_drift(text).is_err(), "{text}");
        }
    }
}
