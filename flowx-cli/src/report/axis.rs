//! Maps times, durations and counts to a chart's coordinates, and chooses round ticks.

use flowx_spec::{format_duration, format_time};
use indicatif::HumanCount;

const SECOND: i64 = 1_000_000;
const DAY: i64 = 86_400 * SECOND;
/// Round steps on a clock, in seconds. Below and above them, steps are decimal.
const CLOCK_STEPS: [i64; 15] = [
    1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1_800, 3_600, 7_200, 21_600, 43_200,
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Time,
    Duration,
    Count,
}

pub struct Tick {
    pub at: f64,
    pub label: String,
}

pub struct Axis {
    low: i64,
    high: i64,
    from: f64,
    to: f64,
}

/// The first of 1, 2, 5, 10, … that is at least `least`.
fn decimal_step(least: i64) -> i64 {
    let power = 10_i64.pow(least.max(1).ilog10());
    [1, 2, 5]
        .into_iter()
        .map(|digit| digit * power)
        .find(|step| *step >= least)
        .unwrap_or(10 * power)
}

impl Axis {
    /// Spreads `values` between two coordinates.
    pub fn over(values: impl Iterator<Item = i64>, from: f64, to: f64) -> Self {
        let (low, high) = values
            .map(|value| (value, value))
            .reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
            .unwrap_or_default();
        Self {
            low,
            high: high.max(low + 1),
            from,
            to,
        }
    }

    /// A value beyond the axis is drawn at its end.
    pub fn at(&self, value: i64) -> f64 {
        let share =
            (value.clamp(self.low, self.high) - self.low) as f64 / (self.high - self.low) as f64;
        ((self.from + share * (self.to - self.from)) * 10.0).round() / 10.0
    }

    pub fn ticks(&self, unit: Unit, most: i64) -> Vec<Tick> {
        let least = (self.high - self.low) / most + 1;
        let step = match CLOCK_STEPS
            .into_iter()
            .map(|seconds| seconds * SECOND)
            .find(|step| *step >= least)
        {
            _ if unit == Unit::Count || least < SECOND => decimal_step(least),
            Some(step) => step,
            None => decimal_step((least - 1) / DAY + 1) * DAY,
        };
        let label = |value: i64| match unit {
            Unit::Count => HumanCount(value.unsigned_abs()).to_string(),
            Unit::Duration => format_duration(value),
            Unit::Time => {
                let time = format_time(value);
                let (date, clock) = time
                    .trim_end_matches('Z')
                    .split_once('T')
                    .unwrap_or_default();
                let minutes = clock.get(..5).unwrap_or(clock);
                match step {
                    DAY.. => date.to_owned(),
                    _ if self.high - self.low > DAY => {
                        format!("{} {minutes}", date.get(5..).unwrap_or(date))
                    }
                    _ if step >= 60 * SECOND => minutes.to_owned(),
                    _ => clock.to_owned(),
                }
            }
        };
        let numbers = (self.low + step - 1).div_euclid(step)..=self.high.div_euclid(step);
        numbers
            .map(|number| Tick {
                at: self.at(number * step),
                label: label(number * step),
            })
            .collect()
    }
}
