//! The records of a project and the rows of its static tables, which one reader takes.

#![no_main]
#![allow(dead_code, unused_imports)]

// They are private to their crate, so they come by their paths.
#[path = "../../flowx-project/src/mistakes.rs"]
mod mistakes;
#[path = "../../flowx-project/src/rows/mod.rs"]
mod rows;

use std::sync::LazyLock;

use flowx::Decimal;
use rows::{Cell, Column, Field, RowReader, RowWriter, Type};

const PRICE: Type = Type::Decimal {
    digits: 10,
    places: 2,
};
const WIDEST: Type = Type::Decimal {
    digits: 38,
    places: 20,
};
const COLUMNS: [(&str, Type); 9] = [
    ("p", PRICE),
    ("w", WIDEST),
    ("s", Type::Text),
    ("i", Type::Int),
    ("f", Type::Float),
    ("b", Type::Bool),
    ("t", Type::Time),
    ("d", Type::Date),
    ("j", Type::Json),
];

static READER: LazyLock<RowReader> = LazyLock::new(|| {
    let fields = COLUMNS.map(|(name, of)| Field::plain(Column::new(name, of, true)));
    RowReader::new(fields.into()).unwrap()
});
static WRITER: LazyLock<RowWriter> =
    LazyLock::new(|| RowWriter::new(&READER.columns(), &Vec::from_iter(0..COLUMNS.len())));

/// The text as a price in cents, if that is what a record's field makes of it.
fn cents(text: &str) -> Option<i128> {
    let record = serde_json::json!({ "p": text }).to_string();
    match READER.read_json(&record).ok()?.cells[0] {
        Cell::Decimal(cents) => Some(cents),
        _ => None,
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(row) = READER.read_json(text) {
        let again = READER.read_json(&WRITER.write(&row.cells)).unwrap();
        assert_eq!(again.cells, row.cells);
    }
    if let (Some(cents), Ok(wanted)) = (cents(text), Decimal::from_str_exact(text)) {
        assert_eq!(Decimal::from_i128_with_scale(cents, 2), wanted);
    }
});
