//! Rows whose columns are declared at run time.
//!
//! A window takes one record at a time, and may keep one for long. So a record owns its cells, and becomes
//! part of an Arrow batch only while operators or a query work on it.

mod arrays;
mod cell;
mod columns;
mod json;
mod key;
mod portion;
mod reader;
mod spelling;

pub(crate) use arrays::{array_of, batch_of, cells_of, columns_of, rows_of};
pub(crate) use cell::{Cell, Real};
pub(crate) use columns::{Column, Columns, MAX_DIGITS, Type};
use flowx::{Event, EventTime};
pub(crate) use json::{RowWriter, write_cell};
pub(crate) use key::RowKey;
pub(crate) use portion::Portion;
pub(crate) use reader::{Field, RowReader};
use serde::{Deserialize, Serialize};
pub(crate) use spelling::MICROS_IN_A_DAY;

pub(crate) type Cells = Box<[Cell]>;

/// A record.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Row {
    pub cells: Cells,
    pub time: EventTime,
    pub end: Option<EventTime>,
    pub places: Places,
}

/// Which cells have a role that the engine asks the record itself about.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Places {
    pub id: Option<u16>,
    /// What a join matches by.
    pub on: Option<u16>,
}

impl Row {
    fn cell_at(&self, place: Option<u16>) -> Option<&Cell> {
        self.cells.get(usize::from(place?))
    }

    /// In a join without `on`, all records match.
    pub fn join_key(&self) -> Option<&Cell> {
        match self.cell_at(self.places.on) {
            None => Some(&Cell::Bool(true)),
            Some(Cell::Null) => None,
            Some(cell) => Some(cell),
        }
    }
}

impl Event for Row {
    const TIME_FIELD: &'static str = "time";

    fn event_time(&self) -> EventTime {
        self.time
    }

    fn event_end(&self) -> Option<EventTime> {
        self.end
    }

    fn write_id(&self, id: &mut Vec<u8>) {
        if let Some(cell) = self.cell_at(self.places.id) {
            flowx_engine::event::write_event_id(cell, id);
        }
    }
}

/// Gives a type a JSON Schema that says nothing. The manifest gets the real ones from the project's columns.
macro_rules! opaque_schema {
    ($type:ty) => {
        impl schemars::JsonSchema for $type {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                true.into()
            }
        }
    };
}

pub(crate) use opaque_schema;

opaque_schema!(Row);
