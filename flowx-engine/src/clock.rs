//! Estimates how wrong an input's clock is, from moments whose true time is known.
//!
//! Both estimates are medians, so a few mismatched anchors do not move them, and neither depends
//! on the order of the anchors. A [`Fit`] prints as the text that a trigger's input takes.
//!
//! ```
//! use flowx::EventTime;
//! use flowx::clock::{self, Anchor};
//!
//! let anchor = |observed, reference| Anchor {
//!     observed: EventTime::from_millis(observed),
//!     reference: EventTime::from_millis(reference),
//! };
//! let fit = clock::offset(&[anchor(1_250, 1_000), anchor(2_250, 2_000), anchor(9_000, 3_000)])?;
//! assert_eq!(fit.to_string(), "-250ms");
//! # Ok::<(), clock::FitError>(())
//! ```

use std::fmt;
use std::time::Duration;

use flowx_spec::{
    Correction, MAX_DURATION, MAX_RATE_PPM, MAX_TIME, MIN_TIME, format_duration, micros,
};

use crate::time::EventTime;

/// The most anchors that [`offset`] takes.
pub const MAX_OFFSET_ANCHORS: usize = 1_000_000;
/// The most anchors that [`drift`] takes. It holds a slope for each pair: 36 MB at this limit.
pub const MAX_DRIFT_ANCHORS: usize = 3_000;
/// With fewer, one anchor is in half of the pairs.
const MIN_DRIFT_ANCHORS: usize = 5;

/// One moment, by two clocks.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Anchor {
    /// By the clock that is to be corrected.
    pub observed: EventTime,
    /// By the clock that is trusted.
    pub reference: EventTime,
}

impl Anchor {
    fn difference(self) -> i64 {
        self.reference
            .as_micros()
            .saturating_sub(self.observed.as_micros())
    }
}

/// Why anchors give no fit.
#[derive(Debug, Clone, Copy, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum FitError {
    /// An offset needs one anchor, and a drift five.
    #[error("too few anchors: {found}, and this estimate needs {needed}; record more")]
    TooFew {
        /// How many were given.
        found: usize,
        /// The least that will do.
        needed: usize,
    },
    /// There are more than [`MAX_OFFSET_ANCHORS`] or [`MAX_DRIFT_ANCHORS`].
    #[error(
        "this estimate takes at most {limit} anchors; keep some from each part of the recording"
    )]
    TooMany {
        /// The limit that was passed.
        limit: usize,
    },
    /// So many anchors share an observed time that one anchor is in half of the usable pairs, or no pair is usable.
    #[error(
        "the anchors are so clustered that one of them could decide the rate; record them at five or more different times"
    )]
    Clustered,
    /// The rate is beyond ±10,000 ppm.
    #[error(
        "a rate of {rate_ppm:.1} ppm is no clock's drift, and the limit is ±10,000; check that the anchors are paired rightly and have one unit"
    )]
    TooFast {
        /// The median slope.
        rate_ppm: f64,
    },
    /// A time is outside the years 1000 to 8999, or the clocks are more than a hundred years apart.
    #[error(
        "a time is outside the years 1000 to 8999, or the clocks are over a hundred years apart; check the times' unit"
    )]
    OutOfRange,
}

/// A correction, and how well it fits its anchors.
///
/// A corrected time is observed + offset + rate × (observed − epoch). The fit of [`offset`] prints
/// as a `clock_offset`, and that of [`drift`] as a `clock_drift`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Fit {
    correction: Correction,
    anchors: usize,
    /// 0 for a constant offset.
    pairs: usize,
    median_residual: Duration,
    max_residual: Duration,
}

/// Estimates a constant offset: the median of reference − observed.
pub fn offset(anchors: &[Anchor]) -> Result<Fit, FitError> {
    check(anchors, 1, MAX_OFFSET_ANCHORS)?;
    Fit::with_rate(anchors, 0.0, 0)
}

/// Estimates a rate and an offset, by the method of Theil and Sen.
///
/// The rate is the median slope over all pairs of anchors whose observed times differ, to a
/// millionth of a ppm. The offset is the median of what that rate leaves unexplained.
pub fn drift(anchors: &[Anchor]) -> Result<Fit, FitError> {
    check(anchors, MIN_DRIFT_ANCHORS, MAX_DRIFT_ANCHORS)?;
    let mut sorted = anchors.to_vec();
    sorted.sort_unstable();
    let mut slopes = Vec::with_capacity(sorted.len() * (sorted.len() - 1) / 2);
    for (at, first) in sorted.iter().enumerate() {
        slopes.extend(
            sorted[at..]
                .iter()
                .filter(|second| second.observed > first.observed)
                .map(|second| {
                    let elapsed = second.observed.as_micros() - first.observed.as_micros();
                    (second.difference() - first.difference()) as f64 / elapsed as f64
                }),
        );
    }
    // An anchor pairs with every other but those at its own time.
    let mut groups = sorted.chunk_by(|a, b| a.observed == b.observed);
    if groups.any(|group| 2 * (sorted.len() - group.len()) >= slopes.len()) {
        return Err(FitError::Clustered);
    }
    let (low, high) = middle(&mut slopes, f64::total_cmp);
    // Adding zero turns -0 into 0.
    let rate_ppm = (low.midpoint(high) * 1e12).round() / 1e6 + 0.0;
    if rate_ppm.abs() > MAX_RATE_PPM {
        return Err(FitError::TooFast { rate_ppm });
    }
    Fit::with_rate(anchors, rate_ppm, slopes.len())
}

fn check(anchors: &[Anchor], needed: usize, limit: usize) -> Result<(), FitError> {
    let is_in_range = |time: EventTime| (MIN_TIME..=MAX_TIME).contains(&time.as_micros());
    if anchors.len() < needed {
        Err(FitError::TooFew {
            found: anchors.len(),
            needed,
        })
    } else if anchors.len() > limit {
        Err(FitError::TooMany { limit })
    } else if !anchors
        .iter()
        .all(|anchor| is_in_range(anchor.observed) && is_in_range(anchor.reference))
    {
        Err(FitError::OutOfRange)
    } else {
        Ok(())
    }
}

/// The two middle values of a list that is not empty. Of an odd number, they are the same.
fn middle<T: Copy>(values: &mut [T], order: impl Fn(&T, &T) -> std::cmp::Ordering) -> (T, T) {
    let places = [(values.len() - 1) / 2, values.len() / 2];
    places
        .map(|place| *values.select_nth_unstable_by(place, &order).1)
        .into()
}

fn median(values: impl Iterator<Item = i64>) -> i64 {
    let (low, high) = middle(&mut values.collect::<Vec<_>>(), i64::cmp);
    low.midpoint(high)
}

impl Fit {
    fn with_rate(anchors: &[Anchor], rate_ppm: f64, pairs: usize) -> Result<Self, FitError> {
        let epoch = anchors
            .iter()
            .map(|anchor| anchor.observed.as_micros())
            .min()
            .unwrap_or_default();
        let rate_alone = Correction {
            offset: 0,
            rate_ppm,
            epoch,
        };
        let remainders = anchors
            .iter()
            .map(|anchor| anchor.difference() - rate_alone.shift(anchor.observed.as_micros()));
        let offset = median(remainders.clone());
        if offset.abs() > micros(MAX_DURATION) {
            return Err(FitError::OutOfRange);
        }
        let sizes = remainders.map(|remainder| (remainder - offset).abs());
        let [median_residual, max_residual] =
            [median(sizes.clone()), sizes.max().unwrap_or_default()]
                .map(|size| Duration::from_micros(size.unsigned_abs()));
        let correction = Correction {
            offset,
            ..rate_alone
        };
        Ok(Self {
            correction,
            anchors: anchors.len(),
            pairs,
            median_residual,
            max_residual,
        })
    }

    /// What is added to an observed time at the epoch, in microseconds.
    pub fn offset_micros(&self) -> i64 {
        self.correction.offset
    }

    /// How the correction grows, in parts per million. It is negative for a clock that runs fast, and 0 for a constant offset.
    pub fn rate_ppm(&self) -> f64 {
        self.correction.rate_ppm
    }

    /// The earliest observed time.
    pub fn epoch(&self) -> EventTime {
        EventTime::from_micros(self.correction.epoch)
    }

    /// How many anchors were used.
    pub fn anchors(&self) -> usize {
        self.anchors
    }

    /// How many pairs of anchors gave a slope; 0 for a constant offset.
    pub fn pairs(&self) -> usize {
        self.pairs
    }

    /// An anchor's reference time less its corrected time, in microseconds.
    pub fn residual_micros(&self, anchor: Anchor) -> i64 {
        anchor
            .difference()
            .saturating_sub(self.correction.shift(anchor.observed.as_micros()))
    }

    /// The median size of the anchors' residuals.
    pub fn median_residual(&self) -> Duration {
        self.median_residual
    }

    /// The size of the largest residual. One far above the median marks a mismatched anchor.
    pub fn max_residual(&self) -> Duration {
        self.max_residual
    }
}

impl fmt::Display for Fit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format_duration(self.offset_micros()))?;
        // Even at a rate of zero, since `clock_drift` takes nothing shorter.
        if self.pairs > 0 {
            write!(f, " {}ppm from {}", self.rate_ppm(), self.epoch())
        } else {
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: i64 = 1_767_225_600_000;

    /// From milliseconds after the start, and the difference there.
    fn anchors(points: impl IntoIterator<Item = (i64, i64)>) -> Vec<Anchor> {
        let anchor = |(at, difference)| Anchor {
            observed: EventTime::from_millis(START + at),
            reference: EventTime::from_millis(START + at + difference),
        };
        points.into_iter().map(anchor).collect()
    }

    #[test]
    fn an_offset_is_the_median_difference() {
        let fit = offset(&anchors([(0, -250), (1, -247), (2, 9_000), (3, -251)])).unwrap();
        assert_eq!(
            Correction::parse_offset(&fit.to_string()).unwrap().offset,
            -248_500
        );
        assert_eq!(
            [fit.median_residual(), fit.max_residual()].map(|size| size.as_micros()),
            [2_000, 9_248_500]
        );
        assert_eq!(
            offset(&[]),
            Err(FitError::TooFew {
                found: 0,
                needed: 1
            })
        );
    }

    #[test]
    fn a_drift_passes_over_a_mismatched_anchor_in_any_order() {
        let mut given = anchors(
            (0..9)
                .map(|n| (n * 10_000, -250 - 3 * n))
                .chain([(40_000, 7_000)]),
        );
        let fit = drift(&given).unwrap();
        assert_eq!(fit.to_string(), "-250ms -300ppm from 2026-01-01T00:00:00Z");
        assert_eq!(
            (fit.anchors(), fit.pairs(), fit.residual_micros(given[9])),
            (10, 44, 7_262_000)
        );
        for _ in 0..given.len() {
            given.rotate_left(1);
            given.swap(2, 7);
            assert_eq!(drift(&given), Ok(fit));
        }
    }

    #[test]
    fn a_trigger_reads_back_every_drift() {
        for step in [0, 1, -7, 300] {
            let fit = drift(&anchors((0..5).map(|n| (n * 30_000, 40 + n * step)))).unwrap();
            assert_eq!(
                Correction::parse_drift(&fit.to_string()),
                Ok(fit.correction)
            );
        }
    }

    #[test]
    fn anchors_that_cannot_show_a_drift_are_refused() {
        let at = |times: &[i64]| drift(&anchors(times.iter().map(|time| (*time, 0))));
        assert_eq!(
            at(&[0, 1, 2, 3]),
            Err(FitError::TooFew {
                found: 4,
                needed: 5
            })
        );
        assert_eq!(at(&[0; 5]), Err(FitError::Clustered));
        assert_eq!(
            at(&[0, 0, 1, 1, 2]),
            Err(FitError::Clustered),
            "4 pairs of 8"
        );
        assert_eq!(at(&[0, 0, 1, 2, 3]).unwrap().pairs(), 9);
        assert_eq!(
            at(&[0; MAX_DRIFT_ANCHORS + 1]),
            Err(FitError::TooMany {
                limit: MAX_DRIFT_ANCHORS
            })
        );
        let fast = anchors((0..5).map(|n| (n * 1_000_000, n * -10_001)));
        assert_eq!(
            drift(&fast),
            Err(FitError::TooFast {
                rate_ppm: -10_001.0
            })
        );
        for reference in [i64::MIN, MAX_TIME] {
            let anchor = Anchor {
                observed: EventTime::default(),
                reference: EventTime::from_micros(reference),
            };
            assert_eq!(offset(&[anchor]), Err(FitError::OutOfRange));
        }
    }
}
