//! Adds the columns of a static table's row to each record.

use std::collections::HashMap;
use std::sync::Arc;

use flowx::StepError;
use flowx_spec::Code;

use super::Batch;
use crate::mistakes::Problem;
use crate::rows::{Cell, Cells, Column, Columns, RowWriter, array_of, cells_of, rows_of};

/// A static input.
pub(crate) struct Table {
    pub name: String,
    pub columns: Columns,
    pub rows: Vec<Cells>,
    /// What a program gives in place of [`canonical`](Self::canonical)'s own bytes.
    pub given: Option<Vec<u8>>,
}

impl Table {
    /// What its digest is taken of. The same rows give the same bytes, however their file was saved.
    pub fn canonical(&self) -> Vec<u8> {
        if let Some(given) = &self.given {
            return given.clone();
        }
        let writer = RowWriter::new(&self.columns, &Vec::from_iter(0..self.columns.len()));
        self.rows
            .iter()
            .flat_map(|row| (writer.write(row) + "\n").into_bytes())
            .collect()
    }
}

/// What becomes of a record for which the table has no row.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Missing {
    Reject,
    Null,
    Drop,
}

#[derive(Clone)]
pub(crate) struct Lookup {
    table: Arc<Table>,
    /// The index of the table's row for each key.
    index: Arc<HashMap<Cells, usize>>,
    record: Columns,
    /// The places of the key in a record, and in the table.
    on: Vec<(usize, usize)>,
    missing: Missing,
}

impl Lookup {
    pub fn new(
        table: Arc<Table>,
        record: &Columns,
        on: &[&str],
        missing: Missing,
    ) -> Result<Self, Problem> {
        let name = &table.name;
        let mut places = Vec::new();
        for column in on {
            let own = record.find(column)?;
            let other = table.columns.find(column)?;
            if !record[own].of.matches(table.columns[other].of) {
                let message = format_args!(
                    "`{column}` is {} here, and {} in `{name}`; give both one type",
                    record[own].of, table.columns[other].of
                );
                return Err(Problem::new(Code::Expression, message));
            }
            places.push((own, other));
        }
        let mut index = HashMap::new();
        for (number, row) in table.rows.iter().enumerate() {
            let key: Cells = places
                .iter()
                .map(|(_, place)| row[*place].clone())
                .collect();
            // As in SQL, a null matches nothing.
            if !key.iter().any(Cell::is_null)
                && let Some(earlier) = index.insert(key, number)
            {
                let message = format_args!(
                    "rows {} and {} of `{name}` have the same `{}`; remove one",
                    earlier + 1,
                    number + 1,
                    on.join("`, `")
                );
                return Err(Problem::new(Code::StaticInput, message));
            }
        }
        let lookup = Self {
            table,
            index: Arc::new(index),
            record: record.clone(),
            on: places,
            missing,
        };
        if let Some(clash) = lookup
            .added()
            .iter()
            .find(|column| record.place(&column.name).is_some())
        {
            let message = format_args!(
                "the record and `{}` both have `{}`; rename the table's, with `from`",
                lookup.table.name, clash.name
            );
            return Err(Problem::new(Code::BadValue, message));
        }
        Ok(lookup)
    }

    pub fn table_name(&self) -> &str {
        &self.table.name
    }

    /// The places of the key in a record.
    pub fn key_places(&self) -> impl Iterator<Item = usize> {
        self.on.iter().map(|(own, _)| *own)
    }

    pub fn added_places(&self) -> impl Iterator<Item = usize> {
        (0..self.table.columns.len()).filter(|place| self.on.iter().all(|(_, key)| key != place))
    }

    pub fn added(&self) -> Columns {
        let added = |place: usize| {
            let column = &self.table.columns[place];
            Column::new(
                &column.name,
                column.of,
                column.is_optional || self.missing == Missing::Null,
            )
        };
        self.added_places().map(added).collect()
    }

    pub(super) fn apply(&self, batch: &mut Batch) -> Result<(), StepError> {
        let keys = self
            .on
            .iter()
            .map(|(own, _)| cells_of(self.record[*own].of, &batch.arrays[*own]));
        let keys = rows_of(keys.collect::<Result<_, _>>()?, batch.origins.len());
        let found: Vec<_> = keys
            .map(|key| self.index.get(&key).map(|row| &self.table.rows[*row]))
            .collect();
        if self.missing == Missing::Reject && found.contains(&None) {
            let key = Vec::from_iter(self.key_places().map(|at| &*self.record[at].name));
            return Err(StepError::terminal(format!(
                "`{}` has no row with its `{}`",
                self.table.name,
                key.join("` and `")
            )));
        }
        for place in self.added_places() {
            let cells = found
                .iter()
                .map(|row| row.map_or(&Cell::Null, |row| &row[place]));
            batch
                .arrays
                .push(array_of(self.table.columns[place].of, cells));
        }
        if self.missing == Missing::Drop {
            batch.retain(found.iter().map(Option::is_some).collect())?;
        }
        Ok(())
    }
}
