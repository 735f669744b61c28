//! Parameters and rows that mean the same on PostgreSQL and SQLite.

use flowx::{Date, Decimal, EventTime};
use serde_json::Value as Json;
use uuid::Uuid;

use super::{SqlError, SqlFault};

/// A value of a parameter or a column, for a language that knows its type only at run time. `None` is a NULL of that type.
#[doc(hidden)]
#[derive(Debug, Clone)]
pub enum Cell {
    /// A NULL parameter whose type the database works out.
    Null,
    Bool(Option<bool>),
    Int(Option<i64>),
    Float(Option<f64>),
    Text(Option<String>),
    Bytes(Option<Vec<u8>>),
    Time(Option<EventTime>),
    Uuid(Option<Uuid>),
    Decimal(Option<Decimal>),
    Json(Option<Json>),
    Date(Option<Date>),
}

impl Cell {
    /// A letter for its type.
    pub(super) fn initial(&self) -> char {
        match self {
            Self::Null => '0',
            Self::Bool(_) => 'b',
            Self::Int(_) => 'i',
            Self::Float(_) => 'f',
            Self::Text(_) => 's',
            Self::Bytes(_) => 'y',
            Self::Time(_) => 't',
            Self::Uuid(_) => 'u',
            Self::Decimal(_) => 'n',
            Self::Json(_) => 'j',
            Self::Date(_) => 'd',
        }
    }
}

/// A type that can be a statement's parameter: `bool`, integers, `f64`, text, bytes, [`EventTime`],
/// [`Uuid`], [`Decimal`], [`Date`], `serde_json::Value`, and references and `Option`s of them.
///
/// A time is a `timestamptz` in PostgreSQL, and RFC 3339 text that sorts in order in SQLite. The last three are
/// `numeric`, `date` and `jsonb` in PostgreSQL, and text in SQLite.
pub trait Param {
    #[doc(hidden)]
    fn cell(value: Option<&Self>) -> Result<Cell, SqlError>;
}

macro_rules! params {
    ($($type:ty => $variant:ident),*) => {$(
        impl Param for $type {
            fn cell(value: Option<&Self>) -> Result<Cell, SqlError> {
                let converted = value.map(|value| value.to_owned().try_into()).transpose();
                converted.map(Cell::$variant).map_err(|_| SqlError::new(SqlFault::Value, "a parameter does not fit a 64-bit integer"))
            }
        }
    )*};
}

params! {
    bool => Bool, i16 => Int, i32 => Int, i64 => Int, u16 => Int, u32 => Int, u64 => Int, usize => Int, f32 => Float, f64 => Float,
    str => Text, String => Text, [u8] => Bytes, Vec<u8> => Bytes, EventTime => Time, Uuid => Uuid,
    Decimal => Decimal, Json => Json, Date => Date
}

impl<T: Param + ?Sized> Param for &T {
    fn cell(value: Option<&Self>) -> Result<Cell, SqlError> {
        T::cell(value.copied())
    }
}

impl<T: Param> Param for Option<T> {
    fn cell(value: Option<&Self>) -> Result<Cell, SqlError> {
        T::cell(value.and_then(Option::as_ref))
    }
}

/// A statement's parameters: a tuple of up to sixteen [`Param`]s, for `$1`, `$2` and so on.
pub trait Params: Send {
    #[doc(hidden)]
    fn cells(self) -> Result<Vec<Cell>, SqlError>;
}

macro_rules! tuples {
    () => {
        impl Params for () {
            fn cells(self) -> Result<Vec<Cell>, SqlError> {
                Ok(Vec::new())
            }
        }
    };
    ($first:ident $($rest:ident)*) => {
        impl<$first: Param + Send, $($rest: Param + Send),*> Params for ($first, $($rest,)*) {
            #[allow(non_snake_case)]
            fn cells(self) -> Result<Vec<Cell>, SqlError> {
                let ($first, $($rest,)*) = self;
                Ok(vec![$first::cell(Some(&$first))?, $($rest::cell(Some(&$rest))?),*])
            }
        }
        tuples!($($rest)*);
    };
}

tuples!(A B C D E F G H I J K L M N O P);

/// A type that a column can be read as: `bool`, `i64`, `f64`, `String`, `Vec<u8>`, [`EventTime`], [`Uuid`],
/// [`Decimal`], [`Date`], `serde_json::Value`, and `Option`s of them.
pub trait FromCell: Sized {
    #[doc(hidden)]
    fn from_cell(cell: &Cell) -> Option<Self>;
}

macro_rules! readers {
    ($($type:ty { $($variant:ident($value:ident) => $convert:expr),* })*) => {$(
        impl FromCell for $type {
            fn from_cell(cell: &Cell) -> Option<Self> {
                match cell {
                    $(Cell::$variant(Some($value)) => $convert,)*
                    _ => None,
                }
            }
        }
    )*};
}

readers! {
    bool { Bool(value) => Some(*value), Int(value) => Some(*value != 0) }
    i64 { Int(value) => Some(*value) }
    f64 { Float(value) => Some(*value), Int(value) => Some(*value as f64) }
    String { Text(value) => Some(value.clone()) }
    Vec<u8> { Bytes(value) => Some(value.clone()) }
    EventTime { Time(value) => Some(*value), Text(value) => value.parse().ok() }
    Decimal { Decimal(value) => Some(*value), Int(value) => Some((*value).into()), Text(value) => Decimal::from_str_exact(value).ok() }
    Json { Json(value) => Some(value.clone()), Text(value) => serde_json::from_str(value).ok() }
    Date { Date(value) => Some(*value), Text(value) => value.parse().ok() }
    Uuid { Uuid(value) => Some(*value), Bytes(value) => Uuid::from_slice(value).ok() }
}

impl<T: FromCell> FromCell for Option<T> {
    fn from_cell(cell: &Cell) -> Option<Self> {
        if matches!(cell, Cell::Int(None)) {
            Some(None)
        } else {
            T::from_cell(cell).map(Some)
        }
    }
}

/// One row of a query's result.
#[derive(Debug, Clone)]
pub struct Row(Vec<Cell>);

impl Row {
    /// Every NULL is `Cell::Int(None)`.
    pub(crate) fn new(cells: Vec<Cell>) -> Self {
        Self(cells)
    }

    /// Every column. A NULL is `Cell::Int(None)`.
    #[doc(hidden)]
    pub fn into_cells(self) -> Vec<Cell> {
        self.0
    }

    /// The column at `index`, from 0.
    pub fn get<T: FromCell>(&self, index: usize) -> Result<T, SqlError> {
        let wrong = || {
            SqlError::misuse(format_args!(
                "column {index} is missing, or is not a `{}`",
                std::any::type_name::<T>()
            ))
        };
        self.0.get(index).and_then(T::from_cell).ok_or_else(wrong)
    }
}
