//! Parameters and columns in PostgreSQL's binary formats.

use std::time::Duration;

use flowx::{Date, EventTime};
use sqlx::encode::IsNull;
use sqlx::error::BoxDynError;
use sqlx::postgres::types::Oid;
use sqlx::postgres::{PgArgumentBuffer, PgArguments, PgRow, PgTypeInfo};
use sqlx::query::Query;
use sqlx::{Column, Encode, Postgres, Row as _, SqlStr, Type, TypeInfo, ValueRef};

use crate::sql::Cell;

/// PostgreSQL counts microseconds and days from the year 2000.
const YEAR_2000: i64 = 946_684_800_000_000;
const FIRST_DAY: Date = Date::constant(2000, 1, 1);
/// In place of a parameter's type, this has the server infer one.
const UNSPECIFIED: u32 = 0;
const DAY: Duration = Duration::from_secs(86_400);

pub(super) fn bound(statement: SqlStr, params: Vec<Cell>) -> Query<'static, Postgres, PgArguments> {
    params
        .into_iter()
        .fold(sqlx::query(statement), |query, param| match param {
            Cell::Null => query.bind(None::<Binary<UNSPECIFIED>>),
            Cell::Bool(value) => query.bind(value),
            Cell::Int(value) => query.bind(value),
            Cell::Float(value) => query.bind(value),
            Cell::Text(value) => query.bind(value),
            Cell::Bytes(value) => query.bind(value),
            Cell::Time(value) => query.bind(value.map(timestamptz)),
            Cell::Decimal(value) => query.bind(value),
            Cell::Json(value) => query.bind(value.map(jsonb)),
            Cell::Date(value) => query.bind(value.map(date)),
            Cell::Uuid(value) => query.bind(value),
        })
}

pub(super) fn cell(row: &PgRow, index: usize) -> Result<Cell, sqlx::Error> {
    if row.try_get_raw(index)?.is_null() {
        return Ok(Cell::Int(None));
    }
    Ok(match row.column(index).type_info().name() {
        "BOOL" => Cell::Bool(row.try_get(index)?),
        "INT2" => Cell::Int(Some(row.try_get::<i16, _>(index)?.into())),
        "INT4" => Cell::Int(Some(row.try_get::<i32, _>(index)?.into())),
        "INT8" => Cell::Int(row.try_get(index)?),
        "FLOAT4" => Cell::Float(Some(row.try_get::<f32, _>(index)?.into())),
        "FLOAT8" => Cell::Float(row.try_get(index)?),
        "TEXT" | "VARCHAR" | "CHAR" | "NAME" => Cell::Text(row.try_get(index)?),
        "BYTEA" => Cell::Bytes(row.try_get(index)?),
        "NUMERIC" => Cell::Decimal(row.try_get(index)?),
        "JSON" | "JSONB" => Cell::Json(Some(json_of(row.try_get_unchecked(index)?)?)),
        "DATE" => Cell::Date(date_of(row.try_get_unchecked(index)?)),
        "UUID" => Cell::Uuid(row.try_get(index)?),
        "TIMESTAMPTZ" => Cell::Time(Some(EventTime::from_micros(
            row.try_get_unchecked::<i64, _>(index)?
                .saturating_add(YEAR_2000),
        ))),
        other => {
            return Err(sqlx::Error::Decode(
                format!("column {index} is a {other}; cast it to bigint, double precision or text")
                    .into(),
            ));
        }
    })
}

/// A value in the binary format of the type with this id. sqlx has these types only with other calendar crates.
struct Binary<const TYPE: u32>(Vec<u8>);

impl<const TYPE: u32> Type<Postgres> for Binary<TYPE> {
    fn type_info() -> PgTypeInfo {
        PgTypeInfo::with_oid(Oid(TYPE))
    }
}

impl<const TYPE: u32> Encode<'_, Postgres> for Binary<TYPE> {
    fn encode_by_ref(&self, buffer: &mut PgArgumentBuffer) -> Result<IsNull, BoxDynError> {
        buffer.extend(&self.0);
        Ok(IsNull::No)
    }
}

fn timestamptz(time: EventTime) -> Binary<1184> {
    Binary(
        time.as_micros()
            .saturating_sub(YEAR_2000)
            .to_be_bytes()
            .into(),
    )
}

fn date(date: Date) -> Binary<1082> {
    let days = date.duration_since(*FIRST_DAY).as_hours() / 24;
    Binary((days as i32).to_be_bytes().into())
}

/// `None` for an infinite date.
fn date_of(days: i32) -> Option<Date> {
    let distance = DAY * days.unsigned_abs();
    let date = if days < 0 {
        FIRST_DAY.checked_sub(distance)
    } else {
        FIRST_DAY.checked_add(distance)
    };
    date.ok().map(Date::from)
}

/// `jsonb` is its text, after the version of its format.
fn jsonb(json: serde_json::Value) -> Binary<3802> {
    Binary(format!("\u{1}{json}").into_bytes())
}

fn json_of(text: &str) -> Result<serde_json::Value, sqlx::Error> {
    serde_json::from_str(text.trim_start_matches('\u{1}'))
        .map_err(|error| sqlx::Error::Decode(error.into()))
}
