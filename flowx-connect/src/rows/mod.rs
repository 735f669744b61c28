//! The columns of a row or a record, as its Rust type declares them.
//!
//! Rows travel as JSON, which does not tell a decimal or a time from any other text. A connector
//! that writes or reads typed columns learns the difference here.

#[cfg(feature = "arrow")]
mod arrays;
mod cells;
mod decimals;
mod schema;

use std::fmt;

#[cfg(feature = "arrow")]
pub use arrays::Arrays;
pub use cells::{Cell, cells, text_of};

/// The type of the rows that a sink gets, or of the records that a feed gives.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct RowType {
    columns: Vec<Column>,
    is_closed: bool,
    time_column: Option<String>,
}

/// One field of a row.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Column {
    /// Its name in JSON.
    pub name: String,
    /// What it holds.
    pub kind: Kind,
    /// Whether it may be null or absent.
    pub is_optional: bool,
}

/// What a [`Column`] holds. The items of a list and the values of a map may be null.
#[derive(Debug, Clone, PartialEq)]
pub enum Kind {
    /// `true` or `false`.
    Bool,
    /// A whole number.
    Integer(Width),
    /// A number that is not exact.
    Float,
    /// An exact number, written as a string.
    Decimal,
    /// A string, or the name of a variant.
    Text,
    /// A UUID, written as a string.
    Uuid,
    /// An instant, in RFC 3339.
    Time,
    /// A day, as `2026-01-31`.
    Date,
    /// An array.
    List(Box<Kind>),
    /// An object with any names.
    Map(Box<Kind>),
    /// An object with these fields.
    Struct(Vec<Column>),
    /// Any JSON, such as an enum with data.
    Json,
}

/// The range of an [integer](Kind::Integer).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Width {
    /// 8, 16, 32, 64 or 128.
    pub bits: u16,
    /// Whether it may be negative.
    pub is_signed: bool,
}

impl Width {
    /// Whether every number of this width is one of `other` too.
    pub fn fits(self, other: Self) -> bool {
        match (self.is_signed, other.is_signed) {
            (true, false) => false,
            (false, true) => self.bits < other.bits,
            _ => self.bits <= other.bits,
        }
    }

    /// Whether it fits a signed integer of this many bits.
    pub fn fits_signed(self, bits: u16) -> bool {
        self.fits(Self {
            bits,
            is_signed: true,
        })
    }
}

impl RowType {
    /// Reads a JSON Schema as schemars writes it.
    pub fn of_schema(schema: &serde_json::Value) -> Self {
        let (columns, is_closed) = schema::root_columns(schema);
        Self {
            columns,
            is_closed,
            time_column: None,
        }
    }

    /// The same type, whose event time is in this column.
    pub fn timed_by(self, column: impl Into<String>) -> Self {
        Self {
            time_column: Some(column.into()),
            ..self
        }
    }

    /// The columns that are known. Those that are always there come first, in the order of their declaration.
    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    /// The column with this name.
    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    /// Whether a row has nothing but its [`columns`](Self::columns). One with a flattened map may have more.
    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    /// The column of a record's event time. A feed that may choose its order should give records in this one.
    pub fn time_column(&self) -> Option<&str> {
        self.time_column.as_deref()
    }

    /// The columns, for a sink that could not store anything else. The error says what the flow must send.
    pub fn closed_columns(&self) -> Result<&[Column], &'static str> {
        if self.is_closed && !self.columns.is_empty() {
            return Ok(&self.columns);
        }
        Err("it takes rows of one struct type, with named fields and no flattened map or enum")
    }

    /// Whether a record could use a source's column of this name.
    pub fn wants(&self, name: &str) -> bool {
        !self.is_closed || self.column(name).is_some()
    }

    /// The names of the columns that a record needs and a source lacks. A name that begins with `$` is no source's column.
    pub fn lacking(&self, has: impl Fn(&str) -> bool) -> Vec<&str> {
        let needed = self.columns.iter().filter(|column| !column.is_optional);
        let names = needed.map(|column| column.name.as_str());
        names
            .filter(|name| !name.starts_with('$') && !has(name))
            .collect()
    }
}

impl Kind {
    /// Whether it is an array or an object, or may be one.
    pub fn is_nested(&self) -> bool {
        matches!(
            self,
            Self::List(_) | Self::Map(_) | Self::Struct(_) | Self::Json
        )
    }
}

/// As a message would name it, such as `a decimal`.
impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool => f.write_str("a bool"),
            Self::Integer(Width { bits, is_signed }) if *is_signed => write!(f, "an i{bits}"),
            Self::Integer(Width { bits, .. }) => write!(f, "a u{bits}"),
            Self::Float => f.write_str("a float"),
            Self::Decimal => f.write_str("a decimal"),
            Self::Text => f.write_str("text"),
            Self::Uuid => f.write_str("a UUID"),
            Self::Time => f.write_str("a time"),
            Self::Date => f.write_str("a date"),
            Self::List(item) => write!(f, "a list whose items are each {item}"),
            Self::Map(value) => write!(f, "a map whose values are each {value}"),
            Self::Struct(_) => f.write_str("a struct"),
            Self::Json => f.write_str("any JSON"),
        }
    }
}

/// The ways in which a type and a table or file differ, to be reported at once.
#[derive(Debug, Default)]
pub struct Mismatches(Vec<String>);

impl Mismatches {
    /// Notes what is wrong with one column, as the rest of a sentence that begins with its name.
    pub fn add(&mut self, column: &str, problem: impl fmt::Display) {
        self.0.push(format!("`{column}` {problem}"));
    }

    /// Notes each column that a record needs and a source lacks.
    pub fn add_lacking(&mut self, record: &RowType, has: impl Fn(&str) -> bool) {
        for name in record.lacking(has) {
            self.add(
                name,
                "is a field of the record, but there is no such column",
            );
        }
    }

    /// Notes that a field of a record cannot take the values of its column, whose type the table declares so.
    pub fn add_unreadable(&mut self, field: &Column, declared: &str) {
        let kind = &field.kind;
        let problem = format_args!("is {kind} in the record, and {declared} in the table");
        self.add(&field.name, problem);
    }

    /// Fails with all that was noted, if anything was. `subject` is the table or the file.
    pub fn check(self, subject: impl fmt::Display) -> Result<(), String> {
        if self.0.is_empty() {
            return Ok(());
        }
        Err(format!("{subject} does not fit: {}", self.0.join("; ")))
    }
}
