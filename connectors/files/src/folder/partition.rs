//! The folder in which a row belongs, named as Hive names it.

use flowx::EventTime;
use flowx_connect::rows::{Cell, Column, Kind, Mismatches, text_of};
use flowx_connect::sink::SinkError;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

/// The value in the name of the folder for rows that have none.
pub(crate) const NULL_FOLDER: &str = "__HIVE_DEFAULT_PARTITION__";
/// Every folder's name has a `=`, so none can be `..` although dots are kept.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
const MAX_NAME_BYTES: usize = 255;
const MAX_LEVELS: usize = 8;

/// One level of folders, with the field that decides it.
#[derive(Debug, Clone)]
pub(super) enum Level {
    Date(String),
    Field(String),
}

/// The levels, each with the place of its column.
pub(super) struct Partitioning(Vec<(Level, usize)>);

impl Partitioning {
    pub fn new(levels: &[Level], columns: &[Column]) -> Result<Self, String> {
        if levels.len() > MAX_LEVELS {
            return Err(format!("it may have {MAX_LEVELS} levels of folders"));
        }
        let mut mismatches = Mismatches::default();
        let mut placed = Vec::new();
        for level in levels {
            let (Level::Date(field) | Level::Field(field)) = level;
            let Some(place) = columns.iter().position(|column| column.name == *field) else {
                mismatches.add(field, "names folders, and is no field of the row");
                continue;
            };
            let kind = &columns[place].kind;
            match level {
                Level::Date(_) if !matches!(kind, Kind::Time | Kind::Date) => {
                    mismatches.add(
                        field,
                        format_args!("is {kind}, and `by_date` takes a time or a date"),
                    );
                }
                Level::Date(_) if columns.iter().any(|column| column.name == "date") => {
                    mismatches.add(
                        "date",
                        "is a field, and `by_date` gives folders that name; use `by_field`",
                    );
                }
                Level::Field(_) if kind.is_nested() => {
                    mismatches.add(field, format_args!("is {kind}, which cannot name a folder"))
                }
                _ => placed.push((level.clone(), place)),
            }
        }
        mismatches.check("the row")?;
        Ok(Self(placed))
    }

    pub fn is_flat(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether folders hold a column, so that files do not.
    pub fn takes(&self, column: usize) -> bool {
        self.0
            .iter()
            .any(|(level, place)| *place == column && matches!(level, Level::Field(_)))
    }

    /// A row's path below the sink's folder, with a `/` after each level.
    pub fn folder(&self, cells: &[Cell<'_>]) -> Result<String, SinkError> {
        let mut path = String::new();
        for (level, place) in &self.0 {
            let text = cells[*place].map(text_of);
            let (name, value) = match level {
                Level::Date(_) => ("date", text.map(|time| day_of(&time)).transpose()?),
                Level::Field(name) => (name.as_str(), text.map(|text| escaped(&text))),
            };
            let folder = format!(
                "{}={}",
                escaped(name),
                value.as_deref().unwrap_or(NULL_FOLDER)
            );
            if folder.len() > MAX_NAME_BYTES {
                return Err(SinkError::refused(format_args!(
                    "its `{name}` is too long for a folder's name of {MAX_NAME_BYTES} bytes"
                )));
            }
            path.extend([&folder, "/"]);
        }
        Ok(path)
    }
}

fn day_of(time: &str) -> Result<String, SinkError> {
    let time: EventTime = time.parse().map_err(SinkError::refused)?;
    Ok(time.to_string().chars().take("2026-01-31".len()).collect())
}

fn escaped(text: &str) -> String {
    // Readers take these for null, unless a letter is escaped.
    if text == NULL_FOLDER || text.eq_ignore_ascii_case("null") {
        return format!("%{:02X}{}", text.as_bytes()[0], &text[1..]);
    }
    utf8_percent_encode(text, ESCAPED).to_string()
}
