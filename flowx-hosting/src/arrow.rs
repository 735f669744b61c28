//! Records and rows as Arrow batches, for steps that compute on columns.
//!
//! The columns are those that a Parquet sink would write for the same type.

use std::ops::Deref;

pub use arrow_array as array;
pub use arrow_array::RecordBatch;
use flowx_connect::rows::{Arrays, RowType, cells};
use flowx_engine::data::{schema_of, written_schema_of};
use flowx_engine::event::to_json;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const DECIMAL_PLACES: u8 = 18;

/// Why values and a batch do not fit each other. It quotes no value, so a step may return it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Misfit {
    /// The type has no columns.
    #[error("a batch takes one struct type, with named fields and no flattened map or enum")]
    Type,
    /// A value does not fit its column.
    #[error(
        "a value does not fit its column, as a float that is not finite or a decimal with over 18 places does not"
    )]
    Value,
    /// The batch lacks these columns.
    #[error("the batch has no `{}`", .0.join("`, `"))]
    Columns(Vec<String>),
    /// The row with this index is not of the type.
    #[error("row {0} of the batch has a null or a value that its field does not take")]
    Row(usize),
}

/// Makes a batch of any values, such as a window's: `to_arrow(window.iter())`.
pub fn to_arrow<'a, T: Serialize + JsonSchema + 'a>(
    values: impl IntoIterator<Item = &'a T>,
) -> Result<RecordBatch, Misfit> {
    let row_type = RowType::of_schema(&written_schema_of::<T>());
    let columns = row_type.closed_columns().map_err(|_| Misfit::Type)?;
    let rows: Result<Vec<_>, _> = values.into_iter().map(to_json).collect();
    let rows = rows.map_err(|_| Misfit::Value)?;
    let rows: Result<Vec<_>, _> = rows.iter().map(|row| cells(columns, row)).collect();
    let arrays = Arrays {
        decimal_places: DECIMAL_PLACES,
    };
    arrays
        .batch(columns, &rows.map_err(|_| Misfit::Type)?)
        .map_err(|_| Misfit::Value)
}

/// A batch whose rows are known to be of the type `T`. A step can return it, and `send` takes it.
///
/// The journal stores its rows, so that it reads back whatever becomes of Arrow's own formats.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Batch<T>(Vec<T>);

impl<T: DeserializeOwned + JsonSchema> Batch<T> {
    /// Takes the columns that `T` has fields for.
    pub fn new(batch: &RecordBatch) -> Result<Self, Misfit> {
        let row_type = RowType::of_schema(&schema_of::<T>());
        let lacking = row_type.lacking(|name| batch.column_by_name(name).is_some());
        if !lacking.is_empty() {
            return Err(Misfit::Columns(
                lacking.into_iter().map(Into::into).collect(),
            ));
        }
        let mut writer = arrow_json::LineDelimitedWriter::new(Vec::new());
        writer
            .write(batch)
            .and_then(|()| writer.finish())
            .map_err(|_| Misfit::Value)?;
        let lines = writer.into_inner();
        let read = |(index, line): (usize, &[u8])| {
            let exact = row_type.with_quoted_decimals(line);
            serde_json::from_slice(exact.as_ref().map_or(line, String::as_bytes))
                .map_err(|_| Misfit::Row(index))
        };
        let rows = lines
            .split_inclusive(|byte| *byte == b'\n')
            .enumerate()
            .map(read);
        rows.collect::<Result<_, _>>().map(Self)
    }
}

impl<T> Deref for Batch<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T> IntoIterator for Batch<T> {
    type Item = T;
    type IntoIter = std::vec::IntoIter<T>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}
