//! Between cells and Arrow's arrays.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Date32Array, Decimal128Array, Float64Array, Int64Array,
    RecordBatch, RecordBatchOptions, StringArray, TimestampMicrosecondArray,
};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{
    Date32Type, Decimal128Type, Float64Type, Int64Type, TimestampMicrosecondType,
};
use datafusion::arrow::error::ArrowError;
use flowx_spec::{MAX_TIME, MIN_TIME};
use serde::de::IgnoredAny;

use super::spelling::MICROS_IN_A_DAY;
use super::{Cell, Cells, Column, Columns, Real, Type};

pub(crate) fn array_of<'a>(of: Type, cells: impl Iterator<Item = &'a Cell>) -> ArrayRef {
    macro_rules! values {
        ($variant:pat => $value:expr) => {
            cells.map(|cell| match cell {
                $variant => Some($value),
                _ => None,
            })
        };
    }
    match of {
        Type::Text | Type::Json => Arc::new(StringArray::from_iter(
            values!(Cell::Text(text) => text.as_str()),
        )),
        Type::Int => Arc::new(Int64Array::from_iter(values!(Cell::Int(number) => *number))),
        Type::Float => Arc::new(Float64Array::from_iter(
            values!(Cell::Float(Real(number)) => *number),
        )),
        Type::Decimal { .. } => Arc::new(
            Decimal128Array::from_iter(values!(Cell::Decimal(units) => *units))
                .with_data_type(of.arrow()),
        ),
        Type::Bool => Arc::new(BooleanArray::from_iter(
            values!(Cell::Bool(truth) => *truth),
        )),
        Type::Time => Arc::new(
            TimestampMicrosecondArray::from_iter(values!(Cell::Int(micros) => *micros))
                .with_data_type(of.arrow()),
        ),
        Type::Date => Arc::new(Date32Array::from_iter(
            values!(Cell::Int(days) => *days as i32),
        )),
    }
}

pub(crate) fn batch_of(
    columns: &Columns,
    rows: &[impl AsRef<[Cell]>],
) -> Result<RecordBatch, ArrowError> {
    let array = |(place, column): (usize, &Column)| {
        array_of(column.of, rows.iter().map(|row| &row.as_ref()[place]))
    };
    let arrays = columns.iter().enumerate().map(array).collect();
    let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
    RecordBatch::try_new_with_options(columns.arrow(), arrays, &options)
}

/// The cells of an array that SQL has made. A value that its column cannot hold is an overflow.
pub(crate) fn cells_of(of: Type, array: &dyn Array) -> Result<Vec<Cell>, ArrowError> {
    fn each<T>(
        values: impl IntoIterator<Item = Option<T>>,
        cell: impl Fn(T) -> Option<Cell>,
    ) -> Option<Vec<Cell>> {
        values
            .into_iter()
            .map(|value| value.map_or(Some(Cell::Null), &cell))
            .collect()
    }
    let strictly = CastOptions {
        safe: false,
        ..CastOptions::default()
    };
    let array = cast_with_options(array, &of.arrow(), &strictly)?;
    let is_in_range = |micros: i64| (MIN_TIME..=MAX_TIME).contains(&micros);
    let cells = match of {
        Type::Text => each(array.as_string::<i32>(), |text| {
            Some(Cell::Text(text.into()))
        }),
        Type::Json => each(array.as_string::<i32>(), |json| {
            // A sink may write a row to a line, and valid JSON has a line break only as a space.
            let is_valid = serde_json::from_str::<IgnoredAny>(json).is_ok();
            is_valid.then(|| Cell::Text(json.replace(['\n', '\r'], " ").into()))
        }),
        Type::Int => each(array.as_primitive::<Int64Type>(), |number| {
            Some(Cell::Int(number))
        }),
        Type::Float => each(array.as_primitive::<Float64Type>(), Cell::of_float),
        Type::Decimal { digits, .. } => each(array.as_primitive::<Decimal128Type>(), |units| {
            Cell::of_units(units, digits)
        }),
        Type::Bool => each(array.as_boolean(), |truth| Some(Cell::Bool(truth))),
        Type::Time => each(array.as_primitive::<TimestampMicrosecondType>(), |micros| {
            is_in_range(micros).then_some(Cell::Int(micros))
        }),
        Type::Date => each(array.as_primitive::<Date32Type>(), |days| {
            is_in_range(MICROS_IN_A_DAY.saturating_mul(days.into()))
                .then_some(Cell::Int(days.into()))
        }),
    };
    cells.ok_or_else(|| {
        ArrowError::ArithmeticOverflow(format!("the result is beyond what the type `{of}` holds"))
    })
}

/// The cells of each of these columns, from a batch that a program has made. The error names a column that does not fit.
pub(crate) fn columns_of(columns: &Columns, batch: &RecordBatch) -> Result<Vec<Vec<Cell>>, String> {
    let cells = |Column {
                     name,
                     of,
                     is_optional,
                 }: &Column| {
        let array = batch
            .column_by_name(name)
            .ok_or_else(|| format!("`{name}` is missing"))?;
        if array.null_count() > 0 && !is_optional {
            return Err(format!("`{name}` has a null, and is not optional"));
        }
        // Arrow's own message may quote the value.
        cells_of(*of, array).map_err(|_| {
            format!("`{name}` has a value that the type `{of}` does not hold, such as NaN or one out of range")
        })
    };
    columns.iter().map(cells).collect()
}

/// Turns columns of cells into rows.
pub(crate) fn rows_of(columns: Vec<Vec<Cell>>, count: usize) -> impl Iterator<Item = Cells> {
    let mut columns: Vec<_> = columns.into_iter().map(Vec::into_iter).collect();
    (0..count).map(move |_| {
        columns
            .iter_mut()
            .map(|column| column.next().unwrap_or_default())
            .collect()
    })
}
