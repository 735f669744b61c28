//! The numbered windows of a tumbling, hopping or calendar shape.

use std::ops::{Range, RangeInclusive};

use flowx_spec::{Calendar, MAX_TIME, MIN_TIME, Shape, Trigger};
use serde::{Deserialize, Serialize};

use super::{END_OF_TIME, NO_WATERMARK};

/// The offsets of today's zones are multiples of a quarter of an hour.
const ZONE_STEP: i64 = 15 * 60 * 1_000_000;

/// Returns the earliest start of any window that a record could still open at this watermark.
pub(super) fn earliest_start(trigger: &Trigger, watermark: i64) -> i64 {
    match (watermark, Grid::of(trigger.shape.clone())) {
        (..MIN_TIME, _) => NO_WATERMARK,
        (END_OF_TIME, _) => END_OF_TIME,
        (_, Some(grid)) if trigger.zone_from.is_none() => {
            grid.start(grid.first_ending_after(watermark.min(MAX_TIME)))
        }
        _ => watermark - trigger.shape.longest(),
    }
}

/// Where a trigger's windows lie in time, for the flows beside it in a chain.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Tiling {
    shape: Shape,
    /// Whether each record names its zone.
    has_any_zone: bool,
}

impl Tiling {
    /// Returns that of this trigger.
    pub fn of(trigger: &Trigger) -> Self {
        Self {
            shape: trigger.shape.clone(),
            has_any_zone: trigger.zone_from.is_some(),
        }
    }

    /// Returns how long before a window of `upstream` ends, the window here that takes its event may have ended.
    ///
    /// That is nothing where each of these ends only between two of those.
    pub fn lead_over(&self, upstream: &Self) -> i64 {
        /// The ends that are tried, from 2020 on, span the clock changes of more than two years of days.
        const TRIED: (i64, i64) = (1_577_836_800_000_000, 1_000);
        let grids = self.ends().zip(Grid::of(upstream.shape.clone()));
        let Some((own, above)) = grids.filter(|_| !upstream.has_any_zone) else {
            return upstream.shape.longest();
        };
        let first = own.first_ending_after(TRIED.0);
        let ends = (first..first + TRIED.1).map(|window| own.end(window));
        let mut ends = ends.take_while(|end| *end < TRIED.0 * 3);
        let splits = |end: i64| above.start(above.first_ending_after(end)) < end;
        if ends.any(splits) {
            upstream.shape.longest()
        } else {
            0
        }
    }

    /// A grid that has a boundary wherever one of the windows can end, in whichever zone.
    fn ends(&self) -> Option<Grid> {
        match &self.shape {
            Shape::Calendar { calendar, .. } if self.has_any_zone => Grid::of(Shape::Fixed {
                size: ZONE_STEP,
                hop: ZONE_STEP,
                offset: calendar.offset().rem_euclid(ZONE_STEP),
            }),
            shape => Grid::of(shape.clone()),
        }
    }
}

pub(crate) struct Grid {
    /// In units: microseconds, or the calendar's days or months.
    size: i64,
    hop: i64,
    units: Units,
    /// The last answer of [`covering`](Self::covering), and the instants that share it.
    recent: (Range<i64>, RangeInclusive<i64>),
}

enum Units {
    Micros { offset: i64 },
    Calendar(Calendar),
}

/// How a shape lays its windows out in time.
pub(super) enum Layout {
    Grid(Grid),
    /// The records decide the bounds.
    Sessions {
        gap: i64,
        cut: Option<i64>,
    },
}

impl Layout {
    pub fn of(shape: Shape) -> Self {
        let grid = |size, hop, units| {
            Self::Grid(Grid {
                size,
                hop,
                units,
                recent: (0..0, 0..=0),
            })
        };
        match shape {
            Shape::Fixed { size, hop, offset } => grid(size, hop, Units::Micros { offset }),
            Shape::Calendar {
                size,
                hop,
                calendar,
            } => grid(size, hop, Units::Calendar(calendar)),
            Shape::Session { gap, cut } => Self::Sessions { gap, cut },
        }
    }
}

impl Grid {
    /// `None` for sessions, whose bounds the records decide.
    pub fn of(shape: Shape) -> Option<Self> {
        match Layout::of(shape) {
            Layout::Grid(grid) => Some(grid),
            Layout::Sessions { .. } => None,
        }
    }

    /// A grid that has a boundary wherever one of the trigger's windows can end, in whichever zone.
    pub fn of_ends(trigger: &Trigger) -> Option<Self> {
        Tiling::of(trigger).ends()
    }

    /// The first window that a watermark has not closed, and its end.
    pub fn first_open(&self, watermark: i64) -> (i64, i64) {
        match watermark {
            ..MIN_TIME => (i64::MIN, MIN_TIME),
            MIN_TIME..=MAX_TIME => {
                let number = self.first_ending_after(watermark);
                (number, self.end(number))
            }
            _ => (i64::MAX, i64::MAX),
        }
    }

    /// The end of the first window that a watermark has not closed; `None` once it has closed all.
    pub fn boundary_after(&self, watermark: i64) -> Option<i64> {
        (watermark < END_OF_TIME).then(|| self.first_open(watermark).1)
    }

    pub fn start(&self, window: i64) -> i64 {
        self.instant(window * self.hop)
    }

    pub fn end(&self, window: i64) -> i64 {
        self.instant(window * self.hop + self.size)
    }

    /// The windows that overlap the instants `first..=last`; none when those fall between windows.
    #[inline]
    pub fn covering(&mut self, first: i64, last: i64) -> RangeInclusive<i64> {
        if first < self.recent.0.start || last >= self.recent.0.end {
            return self.work_out(first, last);
        }
        self.recent.1.clone()
    }

    fn work_out(&mut self, first: i64, last: i64) -> RangeInclusive<i64> {
        let earliest = self.first_ending_after(first);
        let latest = self.unit(last).div_euclid(self.hop);
        if first != last {
            return earliest..=latest;
        }
        let instants = self.start(latest).max(self.end(earliest - 1))
            ..self.start(latest + 1).min(self.end(earliest));
        self.recent = (instants, earliest..=latest);
        earliest..=latest
    }

    pub fn first_ending_after(&self, instant: i64) -> i64 {
        (self.unit(instant) - self.size).div_euclid(self.hop) + 1
    }

    fn unit(&self, instant: i64) -> i64 {
        match &self.units {
            Units::Micros { offset } => instant - offset,
            Units::Calendar(calendar) => calendar.index_of(instant),
        }
    }

    fn instant(&self, unit: i64) -> i64 {
        match &self.units {
            Units::Micros { offset } => unit + offset,
            Units::Calendar(calendar) => calendar.start_of(unit),
        }
    }
}

#[cfg(test)]
mod tests {
    use flowx_spec::ShapeOptions;

    use super::*;

    fn tiling(text: &str) -> Tiling {
        let (window, zone) = text
            .split_once(' ')
            .map_or((text, None), |(window, zone)| (window, Some(zone)));
        let options = ShapeOptions {
            window,
            zone,
            ..ShapeOptions::default()
        };
        let shape = Shape::parse(options).unwrap();
        // It reaches other nodes as JSON.
        let shape = serde_json::from_value(serde_json::to_value(shape).unwrap()).unwrap();
        Tiling {
            shape,
            has_any_zone: false,
        }
    }

    #[test]
    fn only_windows_that_split_those_upstream_have_a_lead() {
        for (upstream, own, hours) in [
            ("tumbling:1m", "hopping:1h/5m", 0),
            ("tumbling:1h", "tumbling:1d Europe/Berlin", 0),
            ("tumbling:1d +02:00", "tumbling:1mo +02:00", 0),
            ("tumbling:1h", "tumbling:1d Asia/Kolkata", 1),
            ("tumbling:2h", "tumbling:1d Europe/London", 2),
            ("hopping:2h/1h", "tumbling:1d", 2),
            ("tumbling:1d", "tumbling:1h", 24),
        ] {
            let lead = tiling(own).lead_over(&tiling(upstream));
            assert_eq!(lead, hours * 3_600_000_000, "{own} behind {upstream}");
        }
    }

    #[test]
    fn a_window_in_any_zone_may_end_inside_an_hour() {
        let anywhere = Tiling {
            has_any_zone: true,
            ..tiling("tumbling:1d UTC")
        };
        assert_eq!(anywhere.lead_over(&tiling("tumbling:15m")), 0);
        assert_eq!(anywhere.lead_over(&tiling("tumbling:1h")), 3_600_000_000);
    }

    #[test]
    fn an_offset_moves_the_bounds_and_an_earlier_answer_changes_no_later_one() {
        let shape = Shape::Fixed {
            size: 10,
            hop: 4,
            offset: 3,
        };
        let mut grid = Grid::of(shape).unwrap();
        for instant in (0..40).chain((0..40).rev()) {
            let starts = grid
                .covering(instant, instant)
                .map(|window| grid.start(window));
            let wanted = (instant - 9..=instant).filter(|start| start.rem_euclid(4) == 3);
            assert!(starts.eq(wanted), "{instant}");
        }
        let boundaries = [12, 13, END_OF_TIME].map(|watermark| grid.boundary_after(watermark));
        assert_eq!(boundaries, [Some(13), Some(17), None]);
    }
}
