//! From a table's values, in PostgreSQL's text form, to the JSON of a record.

use std::fmt::Write;

use flowx_connect::SourceError;
use flowx_connect::rows::{Column, Kind, Mismatches, RowType};
use serde_json::Value;

use super::catalog::{Family, Table, TableColumn, Type};

/// How one column becomes a member of a record.
pub(crate) struct Member {
    /// Its name as JSON, and a colon.
    key: String,
    of: Type,
    /// Whether the record takes it as text, whatever its type.
    is_text: bool,
}

fn can_read(kind: &Kind, family: Family, is_array: bool) -> bool {
    use Family::{Bool, Date, Float, Integer, Numeric, Text, Timestamp, Uuid};
    match kind {
        Kind::Text | Kind::Json => true,
        Kind::List(item) if is_array => can_read(item, family, matches!(**item, Kind::List(_))),
        _ if is_array => false,
        _ if family == Family::Json => true,
        Kind::Bool => family == Bool,
        Kind::Integer(_) => matches!(family, Integer | Numeric),
        Kind::Float | Kind::Decimal => matches!(family, Integer | Float | Numeric),
        Kind::Uuid => matches!(family, Uuid | Text),
        Kind::Time => matches!(family, Timestamp | Date | Text | Integer | Float | Numeric),
        Kind::Date => matches!(family, Date | Text),
        Kind::List(_) | Kind::Map(_) | Kind::Struct(_) => false,
    }
}

/// The columns of a table that a record uses. It fails if the two do not fit.
pub(crate) fn wanted_columns<'a>(
    table: &'a Table,
    record: &RowType,
) -> Result<Vec<&'a TableColumn>, SourceError> {
    let mut mismatches = Mismatches::default();
    mismatches.add_lacking(record, |name| table.column(name).is_some());
    for field in record.columns() {
        if let Some(column) = table.column(&field.name)
            && !can_read(&field.kind, column.of.family, column.of.is_array)
        {
            mismatches.add_unreadable(field, &column.declared);
        }
    }
    mismatches
        .check(format_args!("the table {}", table.qualified))
        .map_err(SourceError::unusable)?;
    Ok(table
        .columns
        .iter()
        .filter(|column| record.wants(&column.name))
        .collect())
}

/// A JSON object that is being written.
pub(crate) struct Object(String);

impl Object {
    /// Members whose value is not given are left out.
    pub fn of<'a>(values: impl IntoIterator<Item = (&'a Member, Option<&'a str>)>) -> Self {
        let mut json = String::from("{");
        for (member, text) in values {
            json.push_str(&member.key);
            match text {
                None => json.push_str("null"),
                Some(text) if member.is_text => {
                    write_string(&mut json, &iso_if_time(text, &member.of))
                }
                Some(text) if member.of.is_array => write_array(&mut json, text, member.of.family),
                Some(text) => write_scalar(&mut json, text, member.of.family),
            }
            json.push(',');
        }
        Self(json)
    }

    /// Adds a member. Its name needs no escaping.
    #[cfg(feature = "replication")]
    pub fn with(mut self, name: &str, json: &str) -> Self {
        self.0.extend(["\"", name, "\":", json, ","]);
        self
    }

    pub fn finish(mut self) -> String {
        self.0.truncate(self.0.trim_end_matches(',').len());
        self.0 + "}"
    }
}

impl Member {
    /// `field` is the one that the record has for it, if any.
    pub fn new(name: &str, of: &Type, field: Option<&Column>) -> Self {
        let mut of = of.clone();
        let kind = field.map(|field| &field.kind);
        if of.is_array && matches!(kind, Some(Kind::List(item)) if **item == Kind::Text) {
            of.family = Family::Text;
        }
        Self {
            key: format!("{}:", Value::from(name)),
            of,
            is_text: kind == Some(&Kind::Text),
        }
    }
}

fn write_string(json: &mut String, text: &str) {
    _ = write!(json, "{}", Value::from(text));
}

fn iso_if_time(text: &str, of: &Type) -> String {
    if of.family == Family::Timestamp && !of.is_array {
        iso(text)
    } else {
        text.to_owned()
    }
}

/// PostgreSQL writes `2026-01-31 12:00:00+00`, which not every parser of times takes.
fn iso(timestamp: &str) -> String {
    let timestamp = timestamp.replacen(' ', "T", 1);
    timestamp
        .strip_suffix("+00")
        .map_or(timestamp.clone(), |utc| format!("{utc}Z"))
}

fn write_scalar(json: &mut String, text: &str, family: Family) {
    match family {
        Family::Bool => json.push_str(if text == "t" { "true" } else { "false" }),
        // As everywhere in FlowX, a number that is not finite counts as no value.
        Family::Float | Family::Numeric if !text.ends_with(|last: char| last.is_ascii_digit()) => {
            json.push_str("null")
        }
        Family::Integer | Family::Float | Family::Numeric | Family::Json => json.push_str(text),
        Family::Timestamp => write_string(json, &iso(text)),
        _ => write_string(json, text),
    }
}

/// Reads `{1,NULL}` or `{{"a b",c}}`. Bounds such as `[0:1]=` are passed over.
fn write_array(json: &mut String, text: &str, family: Family) {
    let Some(start) = text.find('{') else {
        return write_string(json, text);
    };
    let mut letters = text[start..].chars().peekable();
    while let Some(letter) = letters.next() {
        match letter {
            '{' => json.push('['),
            '}' => json.push(']'),
            ',' => json.push(','),
            '"' => {
                let mut item = String::new();
                while let Some(letter) = letters.next().filter(|letter| *letter != '"') {
                    item.extend(if letter == '\\' {
                        letters.next()
                    } else {
                        Some(letter)
                    });
                }
                write_scalar(json, &item, family);
            }
            first => {
                let rest =
                    std::iter::from_fn(|| letters.next_if(|letter| !matches!(letter, ',' | '}')));
                match &*String::from_iter([first].into_iter().chain(rest)) {
                    "NULL" => json.push_str("null"),
                    item => write_scalar(json, item, family),
                }
            }
        }
    }
}
