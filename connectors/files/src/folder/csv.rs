//! Rows as CSV. All text is quoted, so that an empty string differs from null, and spaces at its ends are kept.

use std::io::{self, Write};

use flowx_connect::rows::{Cell, Column, Kind, text_of};

/// What makes a spreadsheet evaluate a cell, in ASCII and at full width.
const FORMULA_MARKS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];

fn is_formula(text: &str) -> bool {
    let is_number = || text.parse::<f64>().is_ok_and(f64::is_finite);
    text.starts_with(['\t', '\r']) || (text.trim_start().starts_with(FORMULA_MARKS) && !is_number())
}

fn write_text(out: &mut impl Write, text: &str) -> io::Result<()> {
    let guard = if is_formula(text) { "'" } else { "" };
    write!(out, "\"{guard}{}\"", text.replace('"', "\"\""))
}

fn write_line<W: Write, T>(
    out: &mut W,
    items: impl Iterator<Item = T>,
    write: impl Fn(&mut W, T) -> io::Result<()>,
) -> io::Result<()> {
    for (place, item) in items.enumerate() {
        out.write_all(if place == 0 { b"" } else { b"," })?;
        write(out, item)?;
    }
    out.write_all(b"\r\n")
}

pub(super) fn write_header(out: &mut impl Write, columns: &[Column]) -> io::Result<()> {
    write_line(out, columns.iter(), |out, column| {
        write_text(out, &column.name)
    })
}

pub(super) fn write_row(
    out: &mut impl Write,
    columns: &[Column],
    cells: &[Cell<'_>],
) -> io::Result<()> {
    write_line(
        out,
        columns.iter().zip(cells),
        |out, (column, cell)| match cell {
            None => Ok(()),
            Some(json) if column.kind == Kind::Json || json.get().starts_with(['[', '{']) => {
                write_text(out, json.get())
            }
            Some(json) if json.get().starts_with('"') => write_text(out, &text_of(json)),
            Some(json) => out.write_all(json.get().as_bytes()),
        },
    )
}
