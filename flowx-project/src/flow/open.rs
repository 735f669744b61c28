//! The present values of a flow's open windows, as rows.

use flowx::{AllKeys, Folded, Window};
use flowx_engine::windowing::ClosedWindow;

use super::closed::{Aggregating, HasRows};
use super::plan::Gathered;
use super::{Flow, Takes};
use crate::rows::{Cell, Column, RowKey, RowWriter, write_cell};

/// One key of an open window.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct OpenRow {
    /// The window's bounds.
    pub window: Window,
    /// The JSON of each field of its key.
    pub key: Vec<String>,
    /// Its row as JSON, before any query.
    pub json: String,
    /// The accumulator, if a program's code folds the window.
    pub folded: Option<Vec<u8>>,
}

impl Flow {
    pub(crate) fn open_rows(&self, open: &ClosedWindow) -> Result<Vec<OpenRow>, String> {
        let input = &open.input;
        let gathered = input.downcast_ref::<Gathered>();
        let by_key = input.downcast_ref::<Folded<Aggregating, RowKey>>();
        let all_keys = input.downcast_ref::<AllKeys<Aggregating, RowKey>>();
        let (window, keys): (&dyn HasRows, Vec<&RowKey>) = match (gathered, by_key, all_keys) {
            (Some(window), ..) => (window, vec![window.key()]),
            (_, Some(window), _) => (window, vec![window.key()]),
            (.., Some(window)) => (window, window.iter().map(|(key, _)| key).collect()),
            _ => return Err("the flow holds its records".into()),
        };
        let folded = match (&self.takes, gathered) {
            (Takes::Folded(fold), Some(window)) => Some(fold.result(window.value())?),
            _ => None,
        };
        let columns = &self.window_columns;
        let writer = RowWriter::new(columns, &Vec::from_iter(0..columns.len()));
        let rows = window.rows(&self.takes, self.heading)?;
        let row = |(key, cells): (&RowKey, &_)| OpenRow {
            window: open.window,
            key: self.spelt_key(key.parts()),
            json: writer.write(cells),
            folded: folded.clone(),
        };
        let rows = rows.iter().map(|cells| &cells[..]);
        Ok(keys.into_iter().zip(rows).map(row).collect())
    }

    fn spelt_key(&self, parts: &[Cell]) -> Vec<String> {
        let spelt = |(part, column): (&Cell, &Column)| {
            let mut json = String::new();
            write_cell(&mut json, part, column.of);
            json
        };
        parts.iter().zip(self.key.iter()).map(spelt).collect()
    }
}
