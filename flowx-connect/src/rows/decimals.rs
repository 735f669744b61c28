//! Keeps every digit of a decimal that a source has written as a JSON number.

use std::ops::Range;

use serde_json::value::RawValue;

use super::{Column, Kind, RowType};

type Members<'a> = std::collections::BTreeMap<String, &'a RawValue>;

impl RowType {
    /// The same JSON with each number in a decimal column quoted, if it has any such.
    ///
    /// serde_json reads a bare number as a float, which has fewer digits than a decimal.
    pub fn with_quoted_decimals(&self, json: &[u8]) -> Option<String> {
        if !self.columns.iter().any(|column| has_decimals(&column.kind)) {
            return None;
        }
        let json = str::from_utf8(json).ok()?;
        let mut numbers = Vec::new();
        find_in_columns(&self.columns, json, &mut numbers);
        if numbers.is_empty() {
            return None;
        }
        let mut places: Vec<_> = numbers
            .iter()
            .map(|number| place_in(json, number))
            .collect();
        places.sort_by_key(|place| place.start);
        let mut quoted = String::with_capacity(json.len() + 2 * places.len());
        let mut copied = 0;
        for place in places {
            quoted.extend([&json[copied..place.start], "\"", &json[place.clone()], "\""]);
            copied = place.end;
        }
        Some(quoted + &json[copied..])
    }
}

/// `part` is a slice of `whole`.
fn place_in(whole: &str, part: &str) -> Range<usize> {
    let start = part.as_ptr().addr() - whole.as_ptr().addr();
    start..start + part.len()
}

fn has_decimals(kind: &Kind) -> bool {
    match kind {
        Kind::List(inner) | Kind::Map(inner) => has_decimals(inner),
        Kind::Struct(columns) => columns.iter().any(|column| has_decimals(&column.kind)),
        kind => *kind == Kind::Decimal,
    }
}

/// JSON of another shape has nothing to quote. The decoder says what is wrong with it.
fn find_in_columns<'a>(columns: &[Column], json: &'a str, numbers: &mut Vec<&'a str>) {
    let members: Members<'a> = serde_json::from_str(json).unwrap_or_default();
    for column in columns.iter().filter(|column| has_decimals(&column.kind)) {
        if let Some(value) = members.get(&column.name) {
            find(&column.kind, value.get(), numbers);
        }
    }
}

fn find<'a>(kind: &Kind, json: &'a str, numbers: &mut Vec<&'a str>) {
    match kind {
        Kind::Struct(columns) => find_in_columns(columns, json, numbers),
        Kind::List(item) => {
            for value in serde_json::from_str::<Vec<&RawValue>>(json).unwrap_or_default() {
                find(item, value.get(), numbers);
            }
        }
        Kind::Map(item) => {
            let members: Members<'a> = serde_json::from_str(json).unwrap_or_default();
            for value in members.into_values() {
                find(item, value.get(), numbers);
            }
        }
        _ if json.starts_with(|first: char| first == '-' || first.is_ascii_digit()) => {
            numbers.push(json);
        }
        _ => {}
    }
}
