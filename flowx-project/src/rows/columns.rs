//! The names and types of a row's cells.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use flowx_spec::Code;
use serde_json::{Map, Value, json};

use crate::mistakes::{Problem, unknown};

/// The most digits of a decimal.
pub(crate) const MAX_DIGITS: u8 = 38;
const TYPES: [(&str, Type); 7] = [
    ("text", Type::Text),
    ("int", Type::Int),
    ("float", Type::Float),
    ("bool", Type::Bool),
    ("time", Type::Time),
    ("date", Type::Date),
    ("json", Type::Json),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Type {
    Text,
    Int,
    Float,
    Decimal {
        digits: u8,
        places: u8,
    },
    Bool,
    Time,
    Date,
    /// Any JSON value. Its cell is its text, which is also what SQL sees.
    Json,
}

impl Type {
    fn parse(text: &str) -> Option<Self> {
        if let Some((_, plain)) = TYPES.iter().find(|(name, _)| *name == text) {
            return Some(*plain);
        }
        let (digits, places) = text
            .strip_prefix("decimal(")?
            .strip_suffix(')')?
            .split_once(',')?;
        let digits = digits.trim().parse().ok()?;
        let places = places.trim().parse().ok()?;
        ((1..=MAX_DIGITS).contains(&digits) && places <= digits)
            .then_some(Self::Decimal { digits, places })
    }

    /// The type that holds the values of an Arrow type, if there is one.
    pub fn holding(arrow: &DataType) -> Option<Self> {
        Some(match arrow {
            DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => Self::Text,
            DataType::Boolean => Self::Bool,
            DataType::Timestamp(..) => Self::Time,
            DataType::Date32 | DataType::Date64 => Self::Date,
            DataType::Decimal32(digits, places)
            | DataType::Decimal64(digits, places)
            | DataType::Decimal128(digits, places)
            | DataType::Decimal256(digits, places) => match u8::try_from(*places) {
                Ok(places) => Self::Decimal {
                    digits: MAX_DIGITS.min(*digits),
                    places: MAX_DIGITS.min(places),
                },
                Err(_) => Self::Decimal {
                    digits: MAX_DIGITS,
                    places: 0,
                },
            },
            DataType::Dictionary(_, values) => return Self::holding(values),
            number if number.is_integer() => Self::Int,
            number if number.is_floating() => Self::Float,
            _ => return None,
        })
    }

    pub fn arrow(self) -> DataType {
        match self {
            Self::Text | Self::Json => DataType::Utf8,
            Self::Int => DataType::Int64,
            Self::Float => DataType::Float64,
            Self::Decimal { digits, places } => DataType::Decimal128(digits, places as i8),
            Self::Bool => DataType::Boolean,
            Self::Time => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            Self::Date => DataType::Date32,
        }
    }

    pub fn is_number(self) -> bool {
        matches!(self, Self::Int | Self::Float | Self::Decimal { .. })
    }

    /// Whether equal values of the two are equal cells.
    pub fn matches(self, other: Self) -> bool {
        match (self, other) {
            (Self::Decimal { places, .. }, Self::Decimal { places: other, .. }) => places == other,
            _ => self == other,
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Self::Decimal { digits, places } = self {
            return write!(f, "decimal({digits}, {places})");
        }
        let named = TYPES.iter().find(|(_, plain)| plain == self);
        f.write_str(named.map_or("", |(name, _)| name))
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Column {
    pub name: String,
    pub of: Type,
    pub is_optional: bool,
}

impl Column {
    pub fn new(name: impl Into<String>, of: Type, is_optional: bool) -> Self {
        Self {
            name: name.into(),
            of,
            is_optional,
        }
    }

    /// Reads a type as a project spells it, such as `int?`.
    pub fn parse(name: &str, spelt: &str) -> Result<Self, Problem> {
        let plain = spelt.strip_suffix('?');
        let of = Type::parse(plain.unwrap_or(spelt).trim()).ok_or_else(|| {
            Problem::new(
                Code::BadValue,
                format_args!("`{spelt}` is not a type; write `text`, `int`, `float`, `bool`, `time`, `date`, `json`, or `decimal(18, 2)` with up to 38 digits, and add `?` if it may be null"),
            )
        })?;
        Ok(Self::new(name, of, plain.is_some()))
    }

    /// The column of what SQL gives.
    pub fn holding(name: &str, arrow: &DataType, is_optional: bool) -> Result<Self, Problem> {
        let advice = match arrow {
            DataType::Duration(_) => "take its seconds, with `extract(epoch FROM later - earlier)`",
            _ => "cast it to a text, a number, a boolean, a timestamp or a date",
        };
        let of = Type::holding(arrow).ok_or_else(|| {
            Problem::new(
                Code::Expression,
                format_args!(
                    "`{name}` would be of the type {arrow}, which no column has; {advice}"
                ),
            )
        })?;
        Ok(Self::new(name, of, is_optional))
    }

    /// As schemars would describe the Rust type, since connectors and `flowx diff` read that.
    pub fn json_schema(&self) -> Value {
        let mut schema = match self.of {
            Type::Text => json!({ "type": "string" }),
            Type::Int => json!({ "type": "integer", "format": "int64" }),
            Type::Float => json!({ "type": "number", "format": "double" }),
            Type::Decimal { .. } => {
                json!({ "type": "string", "pattern": r"^-?\d+(\.\d+)?$", "description": self.of.to_string() })
            }
            Type::Bool => json!({ "type": "boolean" }),
            Type::Time => json!({ "type": "string", "format": "date-time" }),
            Type::Date => json!({ "type": "string", "format": "date" }),
            Type::Json => return json!({}),
        };
        if self.is_optional {
            schema["type"] = json!([schema["type"], "null"]);
        }
        schema
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Columns(pub Vec<Column>);

impl Deref for Columns {
    type Target = [Column];

    fn deref(&self) -> &[Column] {
        &self.0
    }
}

impl FromIterator<Column> for Columns {
    fn from_iter<I: IntoIterator<Item = Column>>(columns: I) -> Self {
        Self(columns.into_iter().collect())
    }
}

impl Columns {
    /// Reads names and types as a project spells them.
    pub fn parse(spelt: &[(String, String)]) -> Result<Self, Problem> {
        spelt
            .iter()
            .map(|(name, of)| Column::parse(name, of))
            .collect()
    }

    /// The reverse of [`parse`](Self::parse).
    pub fn spelt(&self) -> Vec<(String, String)> {
        let spelt = |column: &Column| {
            let mark = if column.is_optional { "?" } else { "" };
            (column.name.clone(), format!("{}{mark}", column.of))
        };
        self.iter().map(spelt).collect()
    }

    pub fn place(&self, name: &str) -> Option<usize> {
        self.iter().position(|column| column.name == name)
    }

    pub fn find(&self, name: &str) -> Result<usize, Problem> {
        self.place(name)
            .ok_or_else(|| unknown("column", name, self.iter().map(|column| &*column.name)))
    }

    pub fn picked(&self, places: &[usize]) -> Self {
        places.iter().map(|place| self[*place].clone()).collect()
    }

    /// A name that two columns have.
    pub fn repeated(&self) -> Option<&str> {
        let mut names = self.iter().map(|column| &*column.name).enumerate();
        let found = names.find(|(place, name)| self.place(name) != Some(*place));
        found.map(|(_, name)| name)
    }

    pub fn arrow(&self) -> SchemaRef {
        let field =
            |column: &Column| Field::new(&column.name, column.of.arrow(), column.is_optional);
        Arc::new(Schema::new(self.iter().map(field).collect::<Vec<_>>()))
    }

    /// That of a row as it is written. A null is spelt out, so every column is required, and that list keeps their order.
    pub fn json_schema(&self) -> Value {
        let properties: Map<_, _> = self
            .iter()
            .map(|column| (column.name.clone(), column.json_schema()))
            .collect();
        let required: Vec<_> = self.iter().map(|column| &column.name).collect();
        json!({ "type": "object", "properties": properties, "required": required })
    }
}
