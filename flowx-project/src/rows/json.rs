//! Writes rows as the JSON that sinks and events carry.

use flowx_spec::format_time;
use serde::Serialize;

use super::spelling::MICROS_IN_A_DAY;
use super::{Cell, Columns, Type};

/// Writes some of a row's columns.
#[derive(Clone)]
pub(crate) struct RowWriter {
    pub columns: Columns,
    /// For each of those, its place in a row, and its name as JSON.
    members: Vec<(usize, String)>,
}

impl RowWriter {
    pub fn new(all: &Columns, places: &[usize]) -> Self {
        let member = |place: &usize| {
            (
                *place,
                serde_json::Value::from(&*all[*place].name).to_string(),
            )
        };
        Self {
            columns: all.picked(places),
            members: places.iter().map(member).collect(),
        }
    }

    pub fn write(&self, row: &[Cell]) -> String {
        let mut json = String::from("{");
        for ((place, name), column) in self.members.iter().zip(self.columns.iter()) {
            let comma = if json.len() > 1 { "," } else { "" };
            json.extend([comma, name, ":"]);
            write_cell(&mut json, &row[*place], column.of);
        }
        json + "}"
    }
}

/// A decimal is a string with all its places, so that no reader takes it for a float.
pub(crate) fn write_cell(json: &mut String, cell: &Cell, of: Type) {
    match (cell, of) {
        (Cell::Int(micros), Type::Time) => push(json, &format_time(*micros)),
        (Cell::Int(days), Type::Date) => {
            push(json, &format_time(days * MICROS_IN_A_DAY).split('T').next())
        }
        (Cell::Decimal(units), Type::Decimal { places, .. }) => {
            push(json, &decimal(*units, places.into()))
        }
        (Cell::Text(text), Type::Json) => json.push_str(text),
        _ => push(json, cell),
    }
}

fn push(json: &mut String, value: &impl Serialize) {
    // A text or a finite number always serialises.
    json.push_str(&serde_json::to_string(value).unwrap_or_default());
}

fn decimal(units: i128, places: usize) -> String {
    let digits = format!("{:0width$}", units.unsigned_abs(), width = places + 1);
    let (whole, fraction) = digits.split_at(digits.len() - places);
    let sign = if units < 0 { "-" } else { "" };
    let point = if places > 0 { "." } else { "" };
    [sign, whole, point, fraction].concat()
}
