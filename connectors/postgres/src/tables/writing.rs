//! From a row's JSON to a table's values, in PostgreSQL's text form.

use std::borrow::Cow;

use flowx_connect::rows::{Cell, Column, Kind, Mismatches, text_of};
use serde_json::value::RawValue;

use super::catalog::{Family, Table, TableColumn, Type};
use super::client::{name, names};

/// The type that a new table gives a field.
fn created_type(kind: &Kind) -> String {
    let name = match kind {
        Kind::Bool => "boolean",
        Kind::Integer(width) if width.fits_signed(32) => "integer",
        Kind::Integer(width) if width.bits <= 64 => "bigint",
        Kind::Integer(_) | Kind::Decimal => "numeric",
        Kind::Float => "double precision",
        Kind::Text => "text",
        Kind::Uuid => "uuid",
        Kind::Time => "timestamptz",
        Kind::Date => "date",
        Kind::List(item) if !item.is_nested() => return created_type(item) + "[]",
        Kind::List(_) | Kind::Map(_) | Kind::Struct(_) | Kind::Json => "jsonb",
    };
    name.to_owned()
}

/// The statement that creates a table for these fields. `table` is in SQL.
pub(super) fn create_table(table: &str, fields: &[Column], key: &[String]) -> String {
    let definition = |field: &Column| {
        let required = if field.is_optional { "" } else { " not null" };
        format!(
            "{} {}{required}",
            name(&field.name),
            created_type(&field.kind)
        )
    };
    let mut parts: Vec<_> = fields.iter().map(definition).collect();
    if !key.is_empty() {
        parts.push(format!("primary key ({})", names(key)));
    }
    format!("create table if not exists {table} ({})", parts.join(", "))
}

/// Whether a column keeps what a field holds. A narrower integer does, as the server refuses what does not fit.
fn can_write(kind: &Kind, family: Family, is_array: bool) -> bool {
    use Family::{Bool, Date, Float, Integer, Numeric, Other, Timestamp, Uuid};
    match kind {
        Kind::List(item) if is_array => can_write(item, family, false),
        _ if is_array => false,
        _ if matches!(family, Family::Text | Family::Json) => true,
        Kind::Bool => family == Bool,
        Kind::Integer(width) => {
            matches!(family, Integer | Numeric) || (family == Float && width.bits <= 32)
        }
        Kind::Float => matches!(family, Float | Numeric),
        Kind::Decimal => family == Numeric,
        Kind::Text => matches!(family, Uuid | Timestamp | Date | Other),
        Kind::Uuid => family == Uuid,
        Kind::Time => family == Timestamp,
        Kind::Date => matches!(family, Date | Timestamp),
        Kind::List(_) | Kind::Map(_) | Kind::Struct(_) | Kind::Json => false,
    }
}

/// The table's column for each field. It fails if the two do not fit.
pub(super) fn target_columns(table: &Table, fields: &[Column]) -> Result<Vec<TableColumn>, String> {
    let mut mismatches = Mismatches::default();
    let mut targets = Vec::new();
    for field in fields {
        match table.column(&field.name) {
            None => mismatches.add(
                &field.name,
                "is a field of the row, but there is no such column",
            ),
            Some(column) if !can_write(&field.kind, column.of.family, column.of.is_array) => {
                mismatches.add(
                    &field.name,
                    format_args!(
                        "is {} in the row, and {} in the table",
                        field.kind, column.declared
                    ),
                );
            }
            Some(column) if column.is_required && field.is_optional && field.kind != Kind::Json => {
                mismatches.add(
                    &field.name,
                    "is optional in the row, and `not null` in the table",
                );
            }
            Some(column) => targets.push(column.clone()),
        }
    }
    for column in table
        .columns
        .iter()
        .filter(|column| column.is_required && !column.has_default)
    {
        if fields.iter().all(|field| field.name != column.name) {
            mismatches.add(
                &column.name,
                "is `not null` with no default, and no field of the row",
            );
        }
    }
    mismatches.check(format_args!("the table {}", table.qualified))?;
    Ok(targets)
}

fn scalar(json: &RawValue, family: Family) -> Cow<'_, str> {
    if family == Family::Json {
        json.get().into()
    } else {
        text_of(json)
    }
}

/// A value as the input function of its type takes it.
pub(super) fn input<'a>(json: &'a RawValue, of: &Type) -> Result<Cow<'a, str>, serde_json::Error> {
    if !of.is_array {
        return Ok(scalar(json, of.family));
    }
    let quoted = |item: Cell<'_>| match item {
        Some(item) => format!(
            "\"{}\"",
            scalar(item, of.family)
                .replace('\\', "\\\\")
                .replace('"', "\\\"")
        ),
        None => "NULL".to_owned(),
    };
    let items: Vec<Cell<'_>> = serde_json::from_str(json.get())?;
    Ok(format!(
        "{{{}}}",
        Vec::from_iter(items.into_iter().map(quoted)).join(",")
    )
    .into())
}

/// Appends one value in the text format of `COPY`.
pub(super) fn write_copied(out: &mut Vec<u8>, mut text: &[u8]) {
    while let Some(at) = text
        .iter()
        .position(|byte| matches!(byte, b'\\' | b'\t' | b'\n' | b'\r'))
    {
        out.extend_from_slice(&text[..at]);
        out.extend_from_slice(match text[at] {
            b'\t' => br"\t",
            b'\n' => br"\n",
            b'\r' => br"\r",
            _ => br"\\",
        });
        text = &text[at + 1..];
    }
    out.extend_from_slice(text);
}
