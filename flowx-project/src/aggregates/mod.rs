//! What is computed for each window and key. Each aggregate is one of the engine's folds, or works as those do.

mod accumulator;
mod parse;

use accumulator::Accumulator;
use flowx::Record;
use serde::{Deserialize, Serialize};

use crate::rows::{Cell, Column, Portion, Row, Type, opaque_schema};

#[derive(Debug, Clone)]
enum Function {
    Count,
    Sum,
    Avg,
    Min,
    Max,
    First,
    Last,
    MaxBy,
    MinBy,
    /// With how many values.
    Top(usize),
    Distinct,
    /// With its fraction.
    Quantile(f64),
    Variance {
        is_sample: bool,
        is_root: bool,
    },
    /// With its upper bounds.
    Histogram(Vec<f64>),
}

/// A column of the record that an aggregate reads.
#[derive(Clone, Copy)]
struct Argument {
    place: usize,
    of: Type,
}

#[derive(Clone)]
pub(crate) struct Aggregate {
    /// What it gives.
    pub column: Column,
    /// The call, with the types of its arguments.
    pub canonical: String,
    function: Function,
    /// `count(*)` has none.
    value: Option<Argument>,
    /// What `max_by`, `min_by` and `top` rank by.
    score: Option<Argument>,
}

impl Aggregate {
    /// What a correction emits of it.
    pub fn portion(&self) -> Portion {
        match self.function {
            Function::Count | Function::Sum => Portion::Summand,
            Function::Min => Portion::Least,
            Function::Max => Portion::Greatest,
            _ => Portion::Opaque,
        }
    }

    /// Whether its result is the same however its records are divided into rows with such columns.
    pub fn combines(&self, columns: &[Portion]) -> bool {
        matches!(
            (&self.function, self.value.map(|value| columns[value.place])),
            (Function::Sum, Some(Portion::Summand))
                | (Function::Min, Some(Portion::Least | Portion::Whole))
                | (Function::Max, Some(Portion::Greatest | Portion::Whole))
                | (Function::Distinct, Some(Portion::Whole))
        )
    }
}

/// One accumulator for each aggregate; none before a window's first record.
#[derive(Default, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Accumulators(Vec<Accumulator>);

opaque_schema!(Accumulators);

impl Accumulators {
    #[inline]
    pub fn add(&mut self, aggregates: &[Aggregate], record: &Record<Row>) {
        if self.0.is_empty() {
            self.0 = aggregates.iter().map(Accumulator::new).collect();
        }
        for (accumulator, aggregate) in self.0.iter_mut().zip(aggregates) {
            accumulator.add(aggregate, record);
        }
    }

    pub fn merge(&mut self, later: Self) {
        if self.0.is_empty() {
            return *self = later;
        }
        for (accumulator, later) in self.0.iter_mut().zip(later.0) {
            accumulator.merge(later);
        }
    }

    /// The error names an aggregate whose result its type cannot hold.
    pub fn results(&self, aggregates: &[Aggregate]) -> impl Iterator<Item = Result<Cell, String>> {
        self.0
            .iter()
            .zip(aggregates)
            .map(|(accumulator, aggregate)| {
                let Column { name, of, .. } = &aggregate.column;
                accumulator
                    .result(aggregate)
                    .ok_or_else(|| format!("`{name}` overflows the type `{of}`"))
            })
    }
}
