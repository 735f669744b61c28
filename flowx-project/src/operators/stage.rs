//! A program's stage, as one of the operators.

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use flowx::StepError;

use super::{Batch, put};
use crate::program::{Stage, Staged};
use crate::rows::{Columns, array_of, columns_of};

#[derive(Clone)]
pub(crate) struct Staging {
    pub code: Stage,
    pub takes: Columns,
    pub gives: Columns,
    /// Where each column of `gives` goes, which may be one past the last.
    pub places: Vec<usize>,
    /// The names of the columns that have placed the record.
    pub times: Vec<String>,
}

impl Staging {
    pub(super) fn apply(&self, batch: &mut Batch) -> Result<(), StepError> {
        if batch.origins.is_empty() {
            return self.replace(batch, &RecordBatch::new_empty(self.gives.arrow()));
        }
        let options = RecordBatchOptions::new().with_row_count(Some(batch.origins.len()));
        let records =
            RecordBatch::try_new_with_options(self.takes.arrow(), batch.arrays.clone(), &options)?;
        let Staged { keeps, columns } =
            (self.code.apply)(records).map_err(|why| self.failure(why))?;
        if let Some(keeps) = keeps {
            self.check_count(keeps.len(), batch)?;
            batch.retain(keeps)?;
        }
        columns.map_or(Ok(()), |columns| self.replace(batch, &columns))
    }

    fn replace(&self, batch: &mut Batch, made: &RecordBatch) -> Result<(), StepError> {
        self.check_count(made.num_rows(), batch)?;
        let columns = columns_of(&self.gives, made).map_err(|why| self.failure(why))?;
        for ((column, cells), place) in self.gives.iter().zip(columns).zip(&self.places) {
            let array = array_of(column.of, cells.iter());
            let name = &column.name;
            if self.times.contains(name)
                && batch
                    .arrays
                    .get(*place)
                    .is_some_and(|old| old.as_ref() != array.as_ref())
            {
                return Err(self.failure(format!(
                    "it changed `{name}`, which has placed the record; give the result another name"
                )));
            }
            put(&mut batch.arrays, *place, array);
        }
        Ok(())
    }

    fn check_count(&self, results: usize, batch: &Batch) -> Result<(), StepError> {
        let records = batch.origins.len();
        if results == records {
            return Ok(());
        }
        Err(self.failure(format!(
            "it returned {results} results for {records} records"
        )))
    }

    fn failure(&self, why: String) -> StepError {
        StepError::terminal(format!("`{}`: {why}", self.code.name))
    }
}
