//! What happens to each record between decoding and its window. A page's records go through as one batch.

mod lookup;
mod stage;

use datafusion::arrow::array::{ArrayRef, BooleanArray};
use datafusion::arrow::compute::filter;
use flowx::StepError;
pub(crate) use lookup::{Lookup, Missing, Table};
use stage::Staging;

use crate::mistakes::Problem;
use crate::program::Stage;
use crate::rows::{Cell, Column, Columns, Places, Row, array_of, cells_of, rows_of};
use crate::sql::Expression;

#[derive(Clone)]
pub(crate) enum Operator {
    /// Keeps the records for which it is true.
    Filter(Expression),
    /// Puts its values in the column at this place, which may be one past the last.
    Compute(Expression, usize),
    /// Keeps the columns at these places.
    Keep(Vec<usize>),
    Lookup(Lookup),
    Stage(Staging),
}

/// The operators of one input, in order.
#[derive(Clone)]
pub(crate) struct Operators {
    pub takes: Columns,
    pub gives: Columns,
    pub list: Vec<Operator>,
}

/// The records that are left of a page, by column.
struct Batch {
    arrays: Vec<ArrayRef>,
    /// The index that each has in the page.
    origins: Vec<usize>,
}

impl Operators {
    pub fn new(takes: Columns) -> Self {
        Self {
            gives: takes.clone(),
            takes,
            list: Vec::new(),
        }
    }

    /// Returns the place of the expression's column, which replaces any of its name.
    pub fn compute(&mut self, expression: Expression) -> usize {
        let place = self.place_for(expression.column.clone());
        self.list.push(Operator::Compute(expression, place));
        place
    }

    fn place_for(&mut self, column: Column) -> usize {
        let place = self.gives.place(&column.name).unwrap_or(self.gives.len());
        put(&mut self.gives.0, place, column);
        place
    }

    /// `times` names the columns that the stage must not change.
    pub fn stage(&mut self, code: &Stage, times: Vec<String>) -> Result<(), Problem> {
        let takes = self.gives.clone();
        let gives = Columns::parse(&code.gives)?;
        let places: Vec<_> = gives
            .iter()
            .map(|column| self.place_for(column.clone()))
            .collect();
        self.list.push(Operator::Stage(Staging {
            code: code.clone(),
            takes,
            gives,
            places: places.clone(),
            times,
        }));
        if code.drops_others {
            self.keep(places);
        }
        Ok(())
    }

    pub fn keep(&mut self, places: Vec<usize>) {
        self.gives = self.gives.picked(&places);
        self.list.push(Operator::Keep(places));
    }

    pub fn look_up(&mut self, lookup: Lookup) {
        self.gives.0.extend(lookup.added().0);
        self.list.push(Operator::Lookup(lookup));
    }

    /// Their expressions, for the manifest.
    pub fn description(&self) -> String {
        let describe = |operator: &Operator| match operator {
            Operator::Filter(filter) => Some(format!("WHERE {}", filter.canonical)),
            Operator::Compute(value, _) => {
                Some(format!("{} = {}", value.column.name, value.canonical))
            }
            Operator::Lookup(lookup) => Some(format!("LOOKUP {}", lookup.table_name())),
            Operator::Stage(stage) => Some(format!("STAGE {}", stage.code.name)),
            Operator::Keep(_) => None,
        };
        self.list
            .iter()
            .filter_map(describe)
            .collect::<Vec<_>>()
            .join("; ")
    }

    /// Gives what becomes of each row. One row that fails fails them all, and the engine then tries each alone.
    pub fn apply(&self, rows: &[Row], places: Places) -> Result<Vec<Option<Row>>, StepError> {
        let arrays = self.takes.iter().enumerate();
        let arrays = arrays
            .map(|(place, column)| array_of(column.of, rows.iter().map(|row| &row.cells[place])));
        let mut batch = Batch {
            arrays: arrays.collect(),
            origins: (0..rows.len()).collect(),
        };
        for operator in &self.list {
            batch.apply(operator)?;
        }
        let pairs = self.gives.iter().zip(&batch.arrays);
        let columns = pairs
            .map(|(column, array)| cells_of(column.of, array))
            .collect::<Result<_, _>>()?;
        let mut results: Vec<_> = rows.iter().map(|_| None).collect();
        for (origin, cells) in batch
            .origins
            .iter()
            .zip(rows_of(columns, batch.origins.len()))
        {
            results[*origin] = Some(Row {
                cells,
                places,
                ..rows[*origin]
            });
        }
        Ok(results)
    }
}

fn put<T>(list: &mut Vec<T>, place: usize, item: T) {
    match list.get_mut(place) {
        Some(old) => *old = item,
        None => list.push(item),
    }
}

impl Batch {
    fn apply(&mut self, operator: &Operator) -> Result<(), StepError> {
        match operator {
            Operator::Filter(condition) => {
                let truths = self.evaluate(condition)?;
                self.retain(
                    truths
                        .iter()
                        .map(|truth| *truth == Cell::Bool(true))
                        .collect(),
                )?;
            }
            Operator::Compute(expression, place) => {
                let array = array_of(expression.column.of, self.evaluate(expression)?.iter());
                put(&mut self.arrays, *place, array);
            }
            Operator::Keep(places) => {
                self.arrays = places
                    .iter()
                    .map(|place| self.arrays[*place].clone())
                    .collect()
            }
            Operator::Lookup(lookup) => lookup.apply(self)?,
            Operator::Stage(stage) => stage.apply(self)?,
        }
        Ok(())
    }

    fn evaluate(&self, expression: &Expression) -> Result<Vec<Cell>, StepError> {
        let values = expression.evaluate(&self.arrays, self.origins.len());
        values.map_err(|error| {
            StepError::terminal(format!(
                "`{}`: {}",
                expression.canonical,
                error.find_root().message()
            ))
        })
    }

    fn retain(&mut self, keeps: Vec<bool>) -> Result<(), StepError> {
        let mut each = keeps.iter();
        self.origins.retain(|_| each.next() == Some(&true));
        let mask = BooleanArray::from(keeps);
        self.arrays = self
            .arrays
            .iter()
            .map(|array| filter(array, &mask))
            .collect::<Result<_, _>>()?;
        Ok(())
    }
}
