//! Makes the JSON of a record from a file's row, by the kinds of the record's fields.

use std::collections::BTreeMap;

use flowx_connect::rows::{Column, Kind, Mismatches, RowType};
use percent_encoding::percent_decode_str;
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::folder::NULL_FOLDER;
use crate::records::{Raw, ReadError, Records};
use crate::spelling::{Mark, Misspelt, Numbers, is_missing, simplified};

pub(super) struct Shape {
    file: String,
    /// For each cell of a row. There are none where records are JSON.
    fields: Vec<Field>,
    delimiter: char,
    numbers: Numbers,
    /// The members that the file's folders give, each with a comma after it.
    from_folders: Vec<u8>,
}

struct Field {
    /// Its name as JSON, and a colon.
    key: String,
    /// `None` if the record has no such field.
    column: Option<Column>,
}

impl Field {
    fn new(name: &str, column: Option<&Column>) -> Self {
        Self {
            key: format!(
                "{}:",
                Value::from(column.map_or(name, |column| &column.name))
            ),
            column: column.cloned(),
        }
    }

    fn has_fractions(&self) -> bool {
        let kind = self.column.as_ref().map(|column| &column.kind);
        matches!(kind, Some(Kind::Float | Kind::Decimal))
    }

    /// The JSON of a cell that is not to be a string. What does not suit its field stays one, for the decoder to refuse.
    fn typed(&self, text: &str, numbers: &Numbers) -> Result<Option<String>, Misspelt> {
        let Some(column) = &self.column else {
            return Ok(None);
        };
        let is_null = match column.kind {
            Kind::Text => text.is_empty() && column.is_optional,
            _ => is_missing(text),
        };
        if is_null {
            return Ok(Some("null".into()));
        }
        let number = || match numbers.digits(text) {
            Err(Misspelt::Unreadable(_)) => Ok(None),
            read => read,
        };
        Ok(match &column.kind {
            Kind::Bool => truth(text).map(|truth| truth.to_string()),
            Kind::Integer(_) => number()?
                .and_then(|digits| whole(&digits))
                .map(|whole| whole.to_string()),
            Kind::Float => number()?
                .and_then(|digits| digits.parse::<f64>().ok())
                .map(|float| Value::from(float).to_string()),
            Kind::Decimal => number()?.map(|digits| format!("\"{digits}\"")),
            kind if kind.is_nested() && serde_json::from_str::<IgnoredAny>(text).is_ok() => {
                Some(text.to_owned())
            }
            _ => None,
        })
    }

    fn write(&self, text: &str, numbers: &Numbers, json: &mut Vec<u8>) -> Result<(), Misspelt> {
        json.extend(self.key.as_bytes());
        match self.typed(text, numbers)? {
            Some(typed) => json.extend(typed.as_bytes()),
            None => serde_json::to_writer(&mut *json, text).map_err(crate::spelling::unreadable)?,
        }
        json.push(b',');
        Ok(())
    }
}

fn truth(text: &str) -> Option<bool> {
    match &*text.to_ascii_lowercase() {
        "true" | "t" | "yes" | "y" | "1" => Some(true),
        "false" | "f" | "no" | "n" | "0" => Some(false),
        _ => None,
    }
}

/// pandas writes a column of integers that has a gap as `3.0`.
fn whole(digits: &str) -> Option<i128> {
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    whole
        .parse()
        .ok()
        .filter(|_| fraction.bytes().all(|digit| digit == b'0'))
}

/// Gives each of a header's names its field. Case, spaces and punctuation may differ where no name is exact.
fn fields(record: &RowType, names: &[String], mismatches: &mut Mismatches) -> Vec<Field> {
    let mut fields: Vec<_> = names.iter().map(|name| Field::new(name, None)).collect();
    for column in record.columns() {
        let is_exact = names.contains(&column.name);
        let simple = simplified(&column.name);
        let is_alike = |name: &String| {
            !is_exact && simplified(name) == simple && record.column(name).is_none()
        };
        let places = (0..names.len())
            .filter(|place| names[*place] == column.name || is_alike(&names[*place]));
        match Vec::from_iter(places)[..] {
            [] => {}
            [place] => fields[place] = Field::new(&names[place], Some(column)),
            _ => mismatches.add(&column.name, "could be any of several columns"),
        }
    }
    fields
}

/// The names and values in a path such as `device=a/day=2026-01-31/part.csv`.
fn folder_values(name: &str) -> impl Iterator<Item = (String, String)> {
    let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let folders = name.rsplit('/').skip(1);
    let pairs = folders.filter_map(|folder| folder.split_once('='));
    pairs.map(move |(name, value)| (decoded(name), decoded(value)))
}

impl Shape {
    /// Fails if the file lacks columns that the record needs. A file of JSON has none to check.
    pub fn new(
        file: &str,
        record: &RowType,
        rows: &dyn Records,
        sample: &[Raw],
        mark: Option<Mark>,
    ) -> Result<Self, ReadError> {
        let mut mismatches = Mismatches::default();
        let header = rows.columns();
        let fields = header.map_or_else(Vec::new, |header| {
            fields(record, &header.names, &mut mismatches)
        });
        let first = sample
            .iter()
            .find_map(|raw| serde_json::from_str::<BTreeMap<String, IgnoredAny>>(&raw.text).ok());
        let known = fields
            .iter()
            .filter_map(|field| Some(field.column.as_ref()?.name.clone()));
        let mut present: Vec<String> = known.chain(first.unwrap_or_default().into_keys()).collect();

        let mut from_folders = Vec::new();
        for (name, value) in folder_values(file) {
            let Some(column) = record.column(&name).filter(|_| !present.contains(&name)) else {
                continue;
            };
            let field = Field::new(&name, Some(column));
            if value == NULL_FOLDER
                || field
                    .write(&value, &Numbers::default(), &mut from_folders)
                    .is_err()
            {
                from_folders.extend(format!("{}null,", field.key).as_bytes());
            }
            present.push(name);
        }
        if rows.has_fixed_fields() {
            mismatches.add_lacking(record, |name| present.iter().any(|own| own == name));
        }
        mismatches
            .check(format_args!("the file {file}"))
            .map_err(ReadError::Invalid)?;

        let delimiter = header.map_or(',', |header| header.delimiter);
        let mut numbers = Numbers {
            mark,
            doubts_point: delimiter == ';',
        };
        // In a column of integers, `25.000` says nothing for a decimal point.
        let numeric: Vec<_> = (0..fields.len())
            .filter(|place| fields[*place].has_fractions())
            .collect();
        numbers.learn(
            sample
                .iter()
                .flat_map(|raw| numeric.iter().map(|place| raw.cell(*place))),
        );
        Ok(Self {
            file: file.to_owned(),
            fields,
            delimiter,
            numbers,
            from_folders,
        })
    }

    pub fn delimiter(&self) -> char {
        self.delimiter
    }

    /// Replaces `json` with the record of a row that has no fault.
    pub fn write(&self, raw: &Raw, json: &mut Vec<u8>) -> Result<(), ReadError> {
        json.clear();
        if !raw.is_row() {
            let members = raw.text.strip_prefix('{');
            json.extend(members.map(|_| b'{'));
            json.extend(members.map_or(&[][..], |_| &self.from_folders));
            json.extend(members.unwrap_or(&raw.text).as_bytes());
            return Ok(());
        }
        json.push(b'{');
        json.extend(&self.from_folders);
        for (place, field) in self.fields.iter().enumerate() {
            field.write(raw.cell(place), &self.numbers, json).map_err(|_| {
                ReadError::invalid(format_args!(
                    "{}, line {}, {} its mark could be decimal or group thousands; say which with `.decimal`",
                    self.file, raw.line, field.key
                ))
            })?;
        }
        json.pop();
        json.push(b'}');
        Ok(())
    }
}
