//! The rows of a closed window, or of a cut.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use flowx::dynamic::FoldFn;
use flowx::{AllKeys, Cut, Folded, Joined, Window, WindowBatch};
use flowx_engine::data::Value;
use serde::{Deserialize, Serialize};

use super::batch_fold::Gathering;
use super::{Flow, Takes};
use crate::aggregates::Accumulators;
use crate::rows::{Cell, Cells, Column, Columns, Row, RowKey, Type, batch_of, opaque_schema};

pub(super) type Aggregating = FoldFn<Row, Accumulators>;

/// The columns with which every row of a window begins.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Heading {
    Bounds,
    /// For a flow whose rows have to tell the runs of a window apart.
    BoundsAndRevision,
}

const BOUNDS: [(&str, Type); 3] = [
    ("window_start", Type::Time),
    ("window_end", Type::Time),
    ("window_partial", Type::Bool),
];
const REVISION: [(&str, Type); 2] = [("window_revision", Type::Int), ("window_early", Type::Bool)];

impl Heading {
    pub fn columns(self) -> Vec<Column> {
        let of_revision = REVISION.iter().filter(|_| self == Self::BoundsAndRevision);
        let columns = BOUNDS.iter().chain(of_revision);
        columns
            .map(|(name, of)| Column::new(*name, *of, false))
            .collect()
    }

    /// Completes rows that begin with the bounds.
    fn complete(self, window: Option<Window>, rows: Vec<Cells>) -> Vec<Cells> {
        let Some(window) = window.filter(|_| self == Self::BoundsAndRevision) else {
            return rows;
        };
        let revision = [
            Cell::Int(window.revision().into()),
            Cell::Bool(window.is_early()),
        ];
        let completed = |row: Cells| {
            let (bounds, own) = row.split_at(BOUNDS.len());
            [bounds, &revision, own].concat().into()
        };
        rows.into_iter().map(completed).collect()
    }
}

fn within<'a>(window: Window, cells: impl IntoIterator<Item = &'a Cell>) -> Vec<Cell> {
    let bounds = [
        Cell::Int(window.start().as_micros()),
        Cell::Int(window.end().as_micros()),
        Cell::Bool(window.is_partial()),
    ];
    bounds
        .into_iter()
        .chain(cells.into_iter().cloned())
        .collect()
}

/// A value of a flow that stands for rows.
pub(super) trait HasRows: Send + Sync + 'static {
    /// Its rows, with no revision in them. The error names an aggregate that overflows.
    fn bare_rows(&self, takes: &Takes) -> Result<Vec<Cells>, String>;

    /// `None` unless its rows begin with a window's bounds.
    fn bounds(&self) -> Option<Window> {
        None
    }

    fn rows(&self, takes: &Takes, heading: Heading) -> Result<Vec<Cells>, String> {
        Ok(heading.complete(self.bounds(), self.bare_rows(takes)?))
    }

    /// The same, less those that a correction has left as they were.
    fn changed_rows(&self, takes: &Takes, heading: Heading) -> Result<Vec<Cells>, String> {
        self.rows(takes, heading)
    }

    /// What a program's step gets.
    fn table(&self, flow: &Flow, columns: &Columns) -> Result<RecordBatch, String> {
        let rows = self.rows(&flow.takes, flow.heading)?;
        batch_of(columns, &rows).map_err(|error| error.to_string())
    }

    fn key_cells(&self) -> &[Cell] {
        &[]
    }
}

/// Where among an instance's values such a one is.
#[derive(Clone, Copy)]
pub(super) struct Place {
    index: usize,
    cast: fn(Value) -> Option<Arc<dyn HasRows>>,
}

impl Place {
    pub fn of<V: HasRows>(index: usize) -> Self {
        Self {
            index,
            cast: |value| Some(value.downcast::<V>().ok()?),
        }
    }

    pub fn find(self, values: &[Value]) -> Result<Arc<dyn HasRows>, String> {
        let found = values.get(self.index).cloned().and_then(self.cast);
        found.ok_or_else(|| "the instance has no rows".into())
    }
}

impl HasRows for Cut<Row> {
    fn bare_rows(&self, _: &Takes) -> Result<Vec<Cells>, String> {
        Ok(self.iter().map(|row| row.cells.clone()).collect())
    }
}

impl HasRows for WindowBatch<Row, RowKey> {
    fn bounds(&self) -> Option<Window> {
        Some(self.window())
    }

    fn bare_rows(&self, _: &Takes) -> Result<Vec<Cells>, String> {
        Ok(self
            .iter()
            .map(|row| within(self.window(), &row.cells).into())
            .collect())
    }

    fn table(&self, _: &Flow, columns: &Columns) -> Result<RecordBatch, String> {
        let records: Vec<_> = self.iter().map(|row| &row.cells).collect();
        batch_of(columns, &records).map_err(|error| error.to_string())
    }

    fn key_cells(&self) -> &[Cell] {
        self.key().parts()
    }
}

impl HasRows for Joined<Row, Row, RowKey> {
    fn bounds(&self) -> Option<Window> {
        Some(self.window())
    }

    fn bare_rows(&self, takes: &Takes) -> Result<Vec<Cells>, String> {
        let mut rows = Vec::new();
        for (left, matches) in self.iter() {
            let with =
                |right: &[Cell]| within(self.window(), left.cells.iter().chain(right)).into();
            rows.extend(matches.iter().map(|right| with(&right.cells)));
            if let (
                Takes::Pairs {
                    keeps_unmatched: true,
                    right_columns,
                },
                [],
            ) = (takes, matches)
            {
                rows.push(with(&vec![Cell::Null; *right_columns]));
            }
        }
        Ok(rows)
    }

    fn key_cells(&self) -> &[Cell] {
        self.key().parts()
    }
}

impl HasRows for Folded<Aggregating, RowKey> {
    fn bounds(&self) -> Option<Window> {
        Some(self.window())
    }

    fn bare_rows(&self, takes: &Takes) -> Result<Vec<Cells>, String> {
        let unless_empty = (self.count() > 0).then_some((self.key(), self.value()));
        aggregated(takes, self.window(), unless_empty)
    }

    fn key_cells(&self) -> &[Cell] {
        self.key().parts()
    }
}

/// One row: the bounds, and how many records the window had.
impl HasRows for Folded<FoldFn<Row, Gathering>, RowKey> {
    fn bounds(&self) -> Option<Window> {
        Some(self.window())
    }

    fn bare_rows(&self, _: &Takes) -> Result<Vec<Cells>, String> {
        let count = Cell::Int(self.count().cast_signed());
        Ok(vec![within(self.window(), [&count]).into()])
    }

    fn key_cells(&self) -> &[Cell] {
        self.key().parts()
    }
}

impl HasRows for AllKeys<Aggregating, RowKey> {
    fn bounds(&self) -> Option<Window> {
        Some(self.window())
    }

    fn bare_rows(&self, takes: &Takes) -> Result<Vec<Cells>, String> {
        aggregated(takes, self.window(), self.iter())
    }

    fn changed_rows(&self, takes: &Takes, heading: Heading) -> Result<Vec<Cells>, String> {
        let has_changed = |(key, _): &(&RowKey, _)| {
            let added = self.added();
            added.is_none_or(|added| added.get(key).is_some())
        };
        let rows = aggregated(takes, self.window(), self.iter().filter(has_changed))?;
        Ok(heading.complete(self.bounds(), rows))
    }
}

fn aggregated<'a>(
    takes: &Takes,
    window: Window,
    keys: impl IntoIterator<Item = (&'a RowKey, &'a Accumulators)>,
) -> Result<Vec<Cells>, String> {
    let Takes::Aggregates {
        list,
        key: key_columns,
        ..
    } = takes
    else {
        return Err("the flow has no aggregates".into());
    };
    let row = |(key, accumulators): (&RowKey, &Accumulators)| {
        let mut cells = within(window, key.parts().iter().take(key_columns.len()));
        for result in accumulators.results(list) {
            cells.push(result?);
        }
        Ok(cells.into())
    };
    keys.into_iter().map(row).collect()
}

/// What a query has given.
#[derive(Serialize, Deserialize)]
pub(super) struct Answer(pub Vec<Cells>);

opaque_schema!(Answer);

impl HasRows for Answer {
    fn bare_rows(&self, _: &Takes) -> Result<Vec<Cells>, String> {
        Ok(self.0.clone())
    }
}
