//! CSV and its relatives: finds the delimiter and the header, and keeps a bad row from spoiling the next.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use flowx_spec::TimeFormat;

use super::buffer::Buffer;
use super::cells::{Quotes, Split, split};
use super::{Columns, Raw, ReadError, Records};
use crate::spelling::{is_data, simplified};

const MAX_COLUMNS: usize = 16_384;
/// The most lines that one row may span. Beyond it, its quote is taken for a mistake.
const MAX_ROW_LINES: u64 = 1_000;
/// How many rows tell the delimiter and the header.
const HEAD_ROWS: usize = 200;
/// In order of preference: a file with semicolons often has commas in its numbers, and never the reverse.
const DELIMITERS: [char; 4] = ['\t', ';', '|', ','];

pub struct Rows {
    buffer: Buffer,
    max_record: usize,
    columns: Columns,
    /// The cells of the header, simplified; none if the file has no header.
    header: Vec<String>,
}

impl Rows {
    pub fn new(
        buffer: Buffer,
        delimiter: Option<char>,
        max_record: usize,
        wanted: &[&str],
    ) -> Result<Self, ReadError> {
        let candidates = delimiter
            .as_ref()
            .map_or(&DELIMITERS[..], std::slice::from_ref);
        let tried = candidates
            .iter()
            .map(|delimiter| (*delimiter, Self::head(&buffer, *delimiter)));
        let (delimiter, head) = tried
            .min_by_key(|(_, head)| Reverse(fit(head)))
            .unwrap_or_default();
        let width = usual_width(&head).0;
        let name = buffer.name().to_owned();
        if width > MAX_COLUMNS {
            return Err(ReadError::Limit(format!(
                "{name} has over {MAX_COLUMNS} columns, the limit; check {}",
                buffer.option("delimiter")
            )));
        }
        let delimiter = if width < 2 && candidates.len() > 1 {
            ','
        } else {
            delimiter
        };
        let mut rows = Self::bare(buffer, delimiter, max_record);
        let Some(at) = header(&head, width, wanted) else {
            if !head.is_empty() {
                rows.buffer.note(format_args!(
                    "{name} has no header, so its columns are called 1 to {width}."
                ));
            }
            rows.columns.names = (1..=width).map(|number| number.to_string()).collect();
            return Ok(rows);
        };
        if at > 0 {
            rows.buffer.note(format_args!(
                "The header is on line {}; what is above it is passed over.",
                head[at].line
            ));
        }
        while rows.buffer.line <= head[at].line && rows.row(&mut Raw::default())? {}
        rows.header = head[at].cells().map(simplified).collect();
        let mut names: Vec<_> = head[at].cells().collect();
        if has_row_names(&head[at + 1..], names.len()) {
            rows.buffer.note(
                "Each row has one cell more than the header, so its first is taken for the row's name.",
            );
            names.insert(0, "");
        }
        let name = |(number, name): (usize, &str)| {
            if name.is_empty() {
                number.to_string()
            } else {
                name.into()
            }
        };
        rows.columns.names = (1..).zip(names).map(name).collect();
        Ok(rows)
    }

    fn bare(buffer: Buffer, delimiter: char, max_record: usize) -> Self {
        Self {
            buffer,
            max_record,
            columns: Columns {
                names: Vec::new(),
                delimiter,
            },
            header: Vec::new(),
        }
    }

    fn head(buffer: &Buffer, delimiter: char) -> Vec<Raw> {
        let mut rows = Self::bare(buffer.head(), delimiter, usize::MAX);
        let mut raw = Raw::default();
        let mut head = Vec::new();
        while head.len() < HEAD_ROWS && rows.read(&mut raw).unwrap_or(false) {
            head.push(raw.clone());
        }
        head
    }

    /// Reads one row, empty or not.
    #[inline]
    fn row(&mut self, raw: &mut Raw) -> Result<bool, ReadError> {
        let Some(first_end) = self.buffer.line_end(0)? else {
            return Ok(false);
        };
        let delimiter = self.columns.delimiter;
        let width = self.columns.names.len();
        let first_line = self.buffer.text(0..first_end)?;
        if !raw.begin(self.buffer.line, first_line.len(), self.max_record) {
            self.buffer.consume_lines(first_end, 1);
            return Ok(true);
        }
        let mut outcome = split(first_line, delimiter, Quotes::Enclose, raw);
        let mut end = first_end;
        let mut lines = 1;
        // Those who write TSV seldom quote, so a quote that spoils one of its rows is a character.
        let mut quote_is_stray = delimiter == '\t';
        while outcome == Split::Open
            && lines < MAX_ROW_LINES
            && let Some(next_end) = self
                .buffer
                .line_end(end)?
                .filter(|end| *end <= self.max_record)
        {
            let next = self.buffer.text(end..next_end)?;
            if is_like_row(next, self.buffer.text(0..first_end)?, delimiter) {
                quote_is_stray |= next.contains('"');
                break;
            } else if next.contains('"') {
                outcome = split(
                    self.buffer.text(0..next_end)?,
                    delimiter,
                    Quotes::Enclose,
                    raw,
                );
            }
            end = next_end;
            lines += 1;
        }
        let may_be_ragged = width == 0 || (lines == 1 && !quote_is_stray);
        if outcome == Split::Whole && (may_be_ragged || raw.ends.len() == width) {
            raw.bytes = raw.bytes.max(end - 1);
            self.buffer.consume_lines(end, lines);
            return Ok(true);
        }
        split(
            self.buffer.text(0..first_end)?,
            delimiter,
            Quotes::AreText,
            raw,
        );
        if !quote_is_stray {
            raw.refuse("a quote is not closed");
        }
        self.buffer.consume_lines(first_end, 1);
        Ok(true)
    }
}

impl Records for Rows {
    fn read(&mut self, raw: &mut Raw) -> Result<bool, ReadError> {
        while self.row(raw)? {
            let width = self.columns.names.len();
            if raw.fault.is_some() {
                return Ok(true);
            }
            // An end-of-file mark is as old as DOS.
            if raw.cells().all(|cell| matches!(cell, "" | "\x1a")) {
                continue;
            }
            // Files that were joined repeat their header.
            if is_like_header(raw, &self.header) {
                if raw.cells().map(simplified).eq(self.header.iter().cloned()) {
                    continue;
                }
                return Err(ReadError::invalid(format_args!(
                    "{}, line {}: this is a second header, and its columns differ from the first's; put each table in a file of its own",
                    self.buffer.name(),
                    raw.line
                )));
            }
            if width > 0 && (width..raw.ends.len()).any(|column| !raw.cell(column).is_empty()) {
                raw.refuse(format!(
                    "it has {} cells, and the header has {width}",
                    raw.ends.len()
                ));
            }
            return Ok(true);
        }
        Ok(false)
    }

    fn columns(&self) -> Option<&Columns> {
        Some(&self.columns)
    }
}

/// Whether a line is a row of its own, which a stray quote in `first` would swallow: it is as wide, and has a time.
fn is_like_row(line: &str, first: &str, delimiter: char) -> bool {
    line.split(delimiter).count() == first.split(delimiter).count()
        && line
            .split(delimiter)
            .any(|cell| TimeFormat::NONE.recognises(cell.trim_matches('"')))
}

/// Whether a row has several of a header's names, at least half of them, and no number or time of its own.
fn is_like_header(row: &Raw, header: &[String]) -> bool {
    let is_name = |cell: &str| !cell.is_empty() && header.contains(&simplified(cell));
    // Nearly every row fails this first test, which is quick.
    let has_own_digits = |cell: &str| {
        cell.starts_with(|c: char| c.is_ascii_digit()) && !header.iter().any(|name| name == cell)
    };
    !row.cells().any(has_own_digits)
        && row.cells().filter(|cell| is_name(cell)).count() >= 2.max(header.len() / 2)
}

/// R leaves the column of row names out of the header. The names differ from each other, and are no times.
fn has_row_names(rows: &[Raw], header_width: usize) -> bool {
    let mut names = BTreeSet::new();
    let is_named =
        |row: &Raw| row.ends.len() == header_width + 1 && !TimeFormat::NONE.recognises(row.cell(0));
    rows.iter()
        .all(|row| is_named(row) && names.insert(row.cell(0)))
        && rows.iter().any(|row| !row.cell(header_width).is_empty())
}

/// The commonest number of cells, and how many rows have it.
fn usual_width(rows: &[Raw]) -> (usize, usize) {
    let mut counts = BTreeMap::<usize, usize>::new();
    for row in rows {
        *counts.entry(row.ends.len()).or_default() += 1;
    }
    // Titles can outnumber the rows of a short file.
    let is_table =
        |(width, count): &(usize, usize)| *width > 1 && *count > 1 && *count * 10 >= rows.len();
    counts
        .into_iter()
        .max_by_key(|entry| (is_table(entry), entry.1))
        .unwrap_or_default()
}

fn fit(rows: &[Raw]) -> usize {
    let (width, count) = usual_width(rows);
    if width > 1 { count } else { 0 }
}

/// The header holds names, more of them than a title does, and comes before the bulk of the data.
fn header(rows: &[Raw], width: usize, wanted: &[&str]) -> Option<usize> {
    let wanted: Vec<_> = wanted
        .iter()
        .map(|name| simplified(name))
        .filter(|name| !is_data(name))
        .collect();
    let has_data = |row: &Raw| row.cells().any(is_data);
    let filled = |row: &Raw| row.cells().filter(|cell| !cell.is_empty()).count();
    let named = |row: &Raw| {
        row.cells()
            .filter(|cell| !cell.is_empty() && wanted.contains(&simplified(cell)))
            .count()
    };
    let mut full_rows =
        (0..rows.len()).filter(|at| has_data(&rows[*at]) && filled(&rows[*at]) >= width);
    let bulk = full_rows
        .nth(if width > 1 { 4 } else { 0 })
        .unwrap_or(rows.len());
    let candidates = rows[..bulk]
        .iter()
        .enumerate()
        .filter(|(_, row)| row.fault.is_none());
    let candidates = candidates
        .filter(|(_, row)| named(row) > 0 || (!has_data(row) && 2 * filled(row) >= width));
    // Of equals, the first; but in a single column a title looks just like the header above the data.
    let rank = |at: usize| {
        if width > 1 || bulk == rows.len() {
            rows.len() - at
        } else {
            at
        }
    };
    let (at, best) =
        candidates.max_by_key(|(at, row)| (named(row), filled(row).min(width), rank(*at)))?;
    // An earlier header with fewer columns is no title, and its rows must not be passed over.
    let names: Vec<_> = best.cells().map(simplified).collect();
    rows[..at]
        .iter()
        .position(|row| is_like_header(row, &names))
        .or(Some(at))
}
