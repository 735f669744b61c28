//! The state of one aggregate. It is stored with the checkpoint, so its serde form is a format.

use flowx::Record;
use flowx::fold::{
    Count, Distinct, First, Histogram, Last, MaxBy, Mean, Merge, MinBy, Quantiles, Sum, Top,
    Variance,
};
use serde::{Deserialize, Serialize};

use super::{Aggregate, Argument, Function};
use crate::rows::{Cell, Real, Row, Type, write_cell};

/// The most values that `top` gives.
pub(super) const MAX_TOP: usize = 10;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Accumulator {
    Count(Count),
    Exact(ExactSum),
    Sum(Option<Sum>),
    Mean(Mean),
    Min(Cell),
    Max(Cell),
    First(Box<First<Cell>>),
    Last(Box<Last<Cell>>),
    MaxBy(MaxBy<Cell>),
    MinBy(MinBy<Cell>),
    Top(Top<Cell, MAX_TOP>),
    Distinct(Distinct),
    Quantiles(Quantiles),
    Variance(Variance),
    Histogram(Histogram),
}

/// A sum of integers, or of the units of decimals. The engine's `DecimalSum` ends at 28 digits.
#[derive(Serialize, Deserialize)]
pub(super) struct ExactSum {
    /// `None` once it has overflowed.
    units: Option<i128>,
    count: u64,
}

impl ExactSum {
    fn add(&mut self, units: Option<i128>, count: u64) {
        self.units = self
            .units
            .zip(units)
            .and_then(|(own, other)| own.checked_add(other));
        self.count += count;
    }

    /// The mean with `shift` more places, with a half rounded away from zero.
    fn mean(&self, shift: u8) -> Option<i128> {
        let units = self.units?;
        let count = i128::from(self.count);
        let factor = 10_i128.pow(shift.into());
        let rest = (2 * (units % count) * factor + count * units.signum()) / (2 * count);
        (units / count).checked_mul(factor)?.checked_add(rest)
    }

    fn result(&self, aggregate: &Aggregate) -> Option<Cell> {
        let given = aggregate.value.map(|argument| argument.of);
        match (&aggregate.function, given?, aggregate.column.of) {
            _ if self.count == 0 => Some(Cell::Null),
            (
                Function::Avg,
                Type::Decimal { places: before, .. },
                Type::Decimal { digits, places },
            ) => Cell::of_units(self.mean(places - before)?, digits),
            (Function::Avg, ..) => Cell::of_float(self.units? as f64 / self.count as f64),
            (_, _, Type::Decimal { digits, .. }) => Cell::of_units(self.units?, digits),
            _ => self.units?.try_into().ok().map(Cell::Int),
        }
    }
}

impl Argument {
    #[inline]
    fn number(self, row: &Row) -> Option<f64> {
        match (&row.cells[self.place], self.of) {
            (Cell::Float(Real(number)), _) => Some(*number),
            (Cell::Int(number), _) => Some(*number as f64),
            (Cell::Decimal(units), Type::Decimal { places, .. }) => {
                Some(*units as f64 / 10_f64.powi(places.into()))
            }
            _ => None,
        }
    }
}

/// Null sorts last, so it never wins here.
fn keep_least(least: &mut Cell, value: &Cell) {
    if value < least {
        least.clone_from(value);
    }
}

fn keep_greatest(greatest: &mut Cell, value: &Cell) {
    if !value.is_null() && (greatest.is_null() || value > greatest) {
        greatest.clone_from(value);
    }
}

impl Accumulator {
    pub fn new(aggregate: &Aggregate) -> Self {
        let is_float = aggregate
            .value
            .is_some_and(|argument| argument.of == Type::Float);
        match &aggregate.function {
            Function::Count => Self::Count(Count::default()),
            Function::Sum if is_float => Self::Sum(None),
            Function::Avg if is_float => Self::Mean(Mean::default()),
            Function::Sum | Function::Avg => Self::Exact(ExactSum {
                units: Some(0),
                count: 0,
            }),
            Function::Min => Self::Min(Cell::Null),
            Function::Max => Self::Max(Cell::Null),
            Function::First => Self::First(Box::default()),
            Function::Last => Self::Last(Box::default()),
            Function::MaxBy => Self::MaxBy(MaxBy::default()),
            Function::MinBy => Self::MinBy(MinBy::default()),
            Function::Top(_) => Self::Top(Top::default()),
            Function::Distinct => Self::Distinct(Distinct::default()),
            Function::Quantile(_) => Self::Quantiles(Quantiles::default()),
            Function::Variance { .. } => Self::Variance(Variance::default()),
            Function::Histogram(bounds) => Self::Histogram(Histogram::new(bounds.iter().copied())),
        }
    }

    /// A record whose value is null is passed over, as in SQL.
    #[inline]
    pub fn add(&mut self, aggregate: &Aggregate, record: &Record<Row>) {
        let value = aggregate
            .value
            .map_or(&Cell::Bool(true), |argument| &record.cells[argument.place]);
        let number = || aggregate.value?.number(record);
        let score = || aggregate.score?.number(record);
        match (self, value) {
            (_, Cell::Null) => {}
            (Self::Count(count), _) => count.add(),
            (Self::Exact(sum), Cell::Int(number)) => sum.add(Some((*number).into()), 1),
            (Self::Exact(sum), Cell::Decimal(units)) => sum.add(Some(*units), 1),
            (Self::Exact(sum), _) => sum.add(None, 1),
            (Self::Sum(sum), _) => sum.get_or_insert_default().add(number()),
            (Self::Mean(mean), _) => mean.add(number()),
            (Self::Min(least), _) => keep_least(least, value),
            (Self::Max(greatest), _) => keep_greatest(greatest, value),
            (Self::First(first), _) => first.add(record, |_| Some(value.clone())),
            (Self::Last(last), _) => last.add(record, |_| Some(value.clone())),
            (Self::MaxBy(best), _) => best.add(record, score(), |_| value.clone()),
            (Self::MinBy(best), _) => best.add(record, score(), |_| value.clone()),
            (Self::Top(top), _) => top.add(record, score(), |_| value.clone()),
            (Self::Distinct(distinct), _) => distinct.add(value),
            (Self::Quantiles(quantiles), _) => quantiles.add(number()),
            (Self::Variance(variance), _) => variance.add(number()),
            (Self::Histogram(histogram), _) => histogram.add(number()),
        }
    }

    pub fn merge(&mut self, later: Self) {
        match (self, later) {
            (Self::Count(own), Self::Count(later)) => own.merge(later),
            (Self::Exact(own), Self::Exact(later)) => own.add(later.units, later.count),
            (Self::Sum(own), Self::Sum(Some(later))) => own.get_or_insert_default().merge(later),
            (Self::Mean(own), Self::Mean(later)) => own.merge(later),
            (Self::Min(own), Self::Min(later)) => keep_least(own, &later),
            (Self::Max(own), Self::Max(later)) => keep_greatest(own, &later),
            (Self::First(own), Self::First(later)) => own.merge(*later),
            (Self::Last(own), Self::Last(later)) => own.merge(*later),
            (Self::MaxBy(own), Self::MaxBy(later)) => own.merge(later),
            (Self::MinBy(own), Self::MinBy(later)) => own.merge(later),
            (Self::Top(own), Self::Top(later)) => own.merge(later),
            (Self::Distinct(own), Self::Distinct(later)) => own.merge(later),
            (Self::Quantiles(own), Self::Quantiles(later)) => own.merge(later),
            (Self::Variance(own), Self::Variance(later)) => own.merge(later),
            (Self::Histogram(own), Self::Histogram(later)) => own.merge(later),
            // A sum of nothing. The fold's version keeps the accumulators of other aggregates away.
            _ => {}
        }
    }

    /// `None` if it overflows.
    pub fn result(&self, aggregate: &Aggregate) -> Option<Cell> {
        let float = |number: Option<f64>| number.map_or(Some(Cell::Null), Cell::of_float);
        let whole = |count: u64| count.try_into().ok().map(Cell::Int);
        let picked = |value: Option<&Cell>| Some(value.cloned().unwrap_or_default());
        match (self, &aggregate.function) {
            (Self::Count(count), _) => whole(count.value()),
            (Self::Exact(sum), _) => sum.result(aggregate),
            (Self::Sum(sum), _) => float(sum.map(|sum| sum.value())),
            (Self::Mean(mean), _) => float(mean.value()),
            (Self::Min(best) | Self::Max(best), _) => picked(Some(best)),
            (Self::First(first), _) => picked(first.value()),
            (Self::Last(last), _) => picked(last.value()),
            (Self::MaxBy(best), _) => picked(best.value().map(|(_, value)| value)),
            (Self::MinBy(best), _) => picked(best.value().map(|(_, value)| value)),
            (Self::Distinct(distinct), _) => whole(distinct.value()),
            (Self::Top(top), Function::Top(count)) => {
                let values = top.iter().take(*count).map(|(_, value)| value.clone());
                Some(json_list(values, aggregate.value?.of))
            }
            (Self::Histogram(histogram), _) => Some(json_list(
                histogram.buckets().filter_map(|(_, count)| whole(count)),
                Type::Int,
            )),
            (Self::Quantiles(quantiles), Function::Quantile(fraction)) => {
                float(quantiles.at(*fraction))
            }
            (Self::Variance(spread), Function::Variance { is_sample, is_root }) => {
                let variance = if *is_sample {
                    spread.sample()
                } else {
                    spread.population()
                };
                float(variance.map(|variance| if *is_root { variance.sqrt() } else { variance }))
            }
            _ => None,
        }
    }
}

/// No column holds a list, so one is given as the text of its JSON.
fn json_list(values: impl Iterator<Item = Cell>, of: Type) -> Cell {
    let mut json = String::from("[");
    for value in values {
        if json.len() > 1 {
            json.push(',');
        }
        write_cell(&mut json, &value, of);
    }
    Cell::Text((json + "]").into())
}
