//! Rows as Arrow's arrays.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::Arc;

use arrow_array::builder::StringBuilder;
use arrow_array::types::{
    Date32Type, Decimal128Type, Float64Type, Int32Type, Int64Type, TimestampMicrosecondType,
    UInt64Type,
};
use arrow_array::{
    ArrayRef, ArrowPrimitiveType, BooleanArray, ListArray, MapArray, PrimitiveArray, RecordBatch,
    StringArray, StructArray,
};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::{ArrowError, DataType, Field, Fields, Schema};
use flowx::EventTime;
use serde::Deserialize;

use super::{Cell, Column, Kind, cells, text_of};

const DECIMAL_DIGITS: u8 = 38;
const MICROS_IN_A_DAY: i64 = 86_400_000_000;

/// Makes arrays of cells. Its errors say what a value should have been.
pub struct Arrays {
    /// How many of a decimal's 38 digits are after its point.
    pub decimal_places: u8,
}

type Made<T> = Result<T, String>;

fn failed(error: ArrowError) -> String {
    error.to_string()
}

fn primitives<T: ArrowPrimitiveType>(
    values: &[Cell<'_>],
    wanted: &str,
    read: impl Fn(&str) -> Option<T::Native>,
) -> Made<PrimitiveArray<T>> {
    let read = |json| read(&text_of(json)).ok_or_else(|| format!("{json} is not {wanted}"));
    values
        .iter()
        .map(|value| value.map(read).transpose())
        .collect()
}

fn numbers<T: ArrowPrimitiveType<Native: FromStr>>(values: &[Cell<'_>]) -> Made<ArrayRef> {
    Ok(Arc::new(primitives::<T>(
        values,
        "a number of its type",
        |text| text.parse().ok(),
    )?))
}

fn micros(text: &str) -> Option<i64> {
    text.parse::<EventTime>().ok().map(EventTime::as_micros)
}

/// A decimal as a whole number of its last place, if that loses nothing.
fn scaled(text: &str, places: u8) -> Option<i128> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let fraction = fraction.trim_end_matches('0');
    let padding = u32::from(places).checked_sub(fraction.len() as u32)?;
    let digits: i128 = [whole, fraction].concat().parse().ok()?;
    let scaled = digits.checked_mul(10_i128.pow(padding))?;
    (scaled.unsigned_abs() < 10_u128.pow(DECIMAL_DIGITS.into())).then_some(scaled)
}

fn decimals(values: &[Cell<'_>], places: u8) -> Made<ArrayRef> {
    let wanted =
        format!("a number of 38 digits with {places} places; round it, or choose other places");
    let array = primitives::<Decimal128Type>(values, &wanted, |text| scaled(text, places))?;
    Ok(Arc::new(
        array
            .with_precision_and_scale(DECIMAL_DIGITS, places as i8)
            .map_err(failed)?,
    ))
}

fn strings(values: &[Cell<'_>]) -> StringArray {
    let mut builder = StringBuilder::new();
    builder.extend(values.iter().map(|value| value.map(text_of)));
    builder.finish()
}

/// Each value as a collection. A null one is empty.
fn parsed<'a, T: Deserialize<'a> + Default>(values: &[Cell<'a>]) -> Made<Vec<T>> {
    let parse = |value: &Cell<'a>| {
        value.map_or_else(|| Ok(T::default()), |json| serde_json::from_str(json.get()))
    };
    values
        .iter()
        .map(parse)
        .collect::<Result<_, _>>()
        .map_err(|error| error.to_string())
}

fn nulls(values: &[Cell<'_>]) -> Option<NullBuffer> {
    Some(values.iter().map(Option::is_some).collect())
}

fn field(name: &str, array: &ArrayRef, is_optional: bool) -> Field {
    Field::new(name, array.data_type().clone(), is_optional)
}

impl Arrays {
    /// Makes a batch of rows that have a cell for each column.
    pub fn batch(&self, columns: &[Column], rows: &[Vec<Cell<'_>>]) -> Made<RecordBatch> {
        let (fields, arrays) = self.columns(columns, rows)?;
        RecordBatch::try_new(Arc::new(Schema::new(fields)), arrays).map_err(failed)
    }

    fn columns(&self, columns: &[Column], rows: &[Vec<Cell<'_>>]) -> Made<(Fields, Vec<ArrayRef>)> {
        let mut fields = Vec::new();
        let mut arrays = Vec::new();
        for (place, column) in columns.iter().enumerate() {
            let values: Vec<_> = rows.iter().map(|cells| cells[place]).collect();
            let array = self.array(&column.kind, &values);
            let array = array.map_err(|why| format!("`{}`: {why}", column.name))?;
            fields.push(field(&column.name, &array, column.is_optional));
            arrays.push(array);
        }
        Ok((fields.into(), arrays))
    }

    fn array(&self, kind: &Kind, values: &[Cell<'_>]) -> Made<ArrayRef> {
        Ok(match kind {
            Kind::Bool => Arc::new(BooleanArray::new(
                parsed::<bool>(values)?.into(),
                nulls(values),
            )),
            Kind::Integer(width) if width.fits_signed(32) => numbers::<Int32Type>(values)?,
            Kind::Integer(width) if width.fits_signed(64) => numbers::<Int64Type>(values)?,
            Kind::Integer(width) if width.bits == 64 => numbers::<UInt64Type>(values)?,
            Kind::Integer(_) => decimals(values, 0)?,
            Kind::Float => numbers::<Float64Type>(values)?,
            Kind::Decimal => decimals(values, self.decimal_places)?,
            Kind::Text | Kind::Uuid => Arc::new(strings(values)),
            Kind::Json => Arc::new(StringArray::from_iter(
                values.iter().map(|value| value.map(|json| json.get())),
            )),
            Kind::Time => Arc::new(
                primitives::<TimestampMicrosecondType>(values, "a time", micros)?
                    .with_timezone("UTC"),
            ),
            Kind::Date => {
                let days =
                    |text: &str| i32::try_from(micros(text)?.div_euclid(MICROS_IN_A_DAY)).ok();
                Arc::new(primitives::<Date32Type>(values, "a date", days)?)
            }
            Kind::List(item) => self.lists(item, values)?,
            Kind::Map(value) => self.maps(value, values)?,
            Kind::Struct(columns) => self.structs(columns, values)?,
        })
    }

    fn lists(&self, item: &Kind, values: &[Cell<'_>]) -> Made<ArrayRef> {
        let lists: Vec<Vec<Cell<'_>>> = parsed(values)?;
        let items = self.array(item, &lists.concat())?;
        let offsets = OffsetBuffer::from_lengths(lists.iter().map(Vec::len));
        let array = ListArray::try_new(
            field("element", &items, true).into(),
            offsets,
            items,
            nulls(values),
        );
        Ok(Arc::new(array.map_err(failed)?))
    }

    fn maps(&self, value: &Kind, values: &[Cell<'_>]) -> Made<ArrayRef> {
        let maps: Vec<BTreeMap<String, Cell<'_>>> = parsed(values)?;
        let keys: ArrayRef = Arc::new(StringArray::from_iter_values(Vec::from_iter(
            maps.iter().flat_map(BTreeMap::keys),
        )));
        let items = self.array(
            value,
            &Vec::from_iter(maps.iter().flat_map(BTreeMap::values).copied()),
        )?;
        let fields = Fields::from(vec![
            field("key", &keys, false),
            field("value", &items, true),
        ]);
        let entries =
            StructArray::try_new(fields.clone(), vec![keys, items], None).map_err(failed)?;
        let entry = Field::new("key_value", DataType::Struct(fields), false);
        let offsets = OffsetBuffer::from_lengths(maps.iter().map(BTreeMap::len));
        Ok(Arc::new(
            MapArray::try_new(entry.into(), offsets, entries, nulls(values), false)
                .map_err(failed)?,
        ))
    }

    fn structs(&self, columns: &[Column], values: &[Cell<'_>]) -> Made<ArrayRef> {
        let mut rows = Vec::new();
        for value in values {
            let row = value.map_or_else(
                || Ok(vec![None; columns.len()]),
                |json| cells(columns, json.get()),
            );
            rows.push(row.map_err(|error| error.to_string())?);
        }
        let (fields, arrays) = self.columns(columns, &rows)?;
        Ok(Arc::new(
            StructArray::try_new(fields, arrays, nulls(values)).map_err(failed)?,
        ))
    }
}
