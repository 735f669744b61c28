//! Runs one statement for many rows, in few round trips.

use std::fmt::Write;

use super::{Cell, Params, Row, Sql, SqlError};

/// How many rows a statement may have. Each size is prepared once, so there are few.
const SIZES: [usize; 4] = [256, 32, 4, 1];
/// A statement of several rows has at most about this many bytes.
const MAX_BYTES: usize = 4 << 20;

struct Cells(Vec<Cell>);

impl Params for Cells {
    fn cells(self) -> Result<Vec<Cell>, SqlError> {
        Ok(self.0)
    }
}

fn bytes_of(row: &[Cell]) -> usize {
    let of_cell = |cell: &Cell| match cell {
        Cell::Text(Some(text)) => text.len(),
        Cell::Bytes(Some(bytes)) => bytes.len(),
        _ => 8,
    };
    row.iter().map(of_cell).sum()
}

impl Sql {
    /// Runs a statement in which `[…]` is repeated for each of `rows`, with commas between, and returns all that it gives.
    ///
    /// Each `?` in there takes the row's next parameter, and `$1` and so on take those of `shared`.
    pub(super) async fn for_each<P: Params>(
        &mut self,
        statement: &str,
        shared: impl Params,
        rows: impl IntoIterator<Item = P>,
    ) -> Result<Vec<Row>, SqlError> {
        let no_pattern = || SqlError::misuse("a statement for many rows has no pattern");
        let (head, rest) = statement.split_once('[').ok_or_else(no_pattern)?;
        let (pattern, tail) = rest.split_once(']').ok_or_else(no_pattern)?;
        let shared = shared.cells()?;
        let rows = rows.into_iter().map(Params::cells);
        let mut rows = rows.collect::<Result<Vec<_>, _>>()?.into_iter();
        let mut given = Vec::new();
        while rows.len() > 0 {
            let fits = |size: &usize| {
                let first = rows.as_slice().get(..*size);
                first.is_some_and(|rows| {
                    rows.iter().map(|row| bytes_of(row)).sum::<usize>() <= MAX_BYTES
                })
            };
            let size = SIZES.into_iter().find(fits).unwrap_or(1);
            let patterns = vec![pattern; size].join(", ");
            let mut pieces = patterns.split('?');
            let mut text = format!("{head}{}", pieces.next().unwrap_or_default());
            for (number, piece) in (shared.len() + 1..).zip(pieces) {
                _ = write!(text, "${number}{piece}");
            }
            text.push_str(tail);
            let mut cells = shared.clone();
            cells.extend(rows.by_ref().take(size).flatten());
            given.extend(self.rows(&text, Cells(cells)).await?);
        }
        Ok(given)
    }
}
