//! CSV and its relatives: finds the delimiter and the header, and keeps a bad row from spoiling the next.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use csv_core::{ReadRecordResult, Reader, ReaderBuilder, Terminator};

use super::buffer::{Buffer, text};
use super::{Columns, Raw, Records};
use crate::error::Error;
use crate::input::spelling::{is_data, simplified};
use crate::terminal::note;

const MAX_COLUMNS: usize = 16_384;
/// The most lines that one row may span. Beyond it, its quote is taken for a mistake.
const MAX_ROW_LINES: u64 = 1_000;
/// How many rows tell the delimiter and the header.
const HEAD_ROWS: usize = 200;
/// In order of preference: a file with semicolons often has commas in its numbers, and never the reverse.
const DELIMITERS: [u8; 4] = [b'\t', b';', b'|', b','];

pub struct Rows {
    buffer: Buffer,
    parser: Reader,
    max_record: usize,
    columns: Columns,
    cells: Vec<u8>,
    ends: Vec<usize>,
}

impl Rows {
    pub fn new(
        buffer: Buffer,
        delimiter: Option<u8>,
        max_record: usize,
        wanted: &[&str],
    ) -> Result<Self, Error> {
        let candidates = delimiter.as_ref().map_or(&DELIMITERS[..], std::slice::from_ref);
        let tried = candidates.iter().map(|delimiter| (*delimiter, Self::head(&buffer, *delimiter)));
        let (delimiter, head) = tried.min_by_key(|(_, head)| Reverse(fit(head))).unwrap_or_default();
        let width = usual_width(&head).0;
        if width > MAX_COLUMNS {
            return Err(Error::Limit(format!(
                "{} has over {MAX_COLUMNS} columns, the limit; check --delimiter",
                buffer.name()
            )));
        }
        let delimiter = if width < 2 && candidates.len() > 1 { b',' } else { delimiter };
        let mut rows = Self::bare(buffer, delimiter, max_record);
        let Some(at) = header(&head, width, wanted) else {
            if !head.is_empty() {
                note(format_args!(
                    "{} has no header, so its columns are called 1 to {width}.",
                    rows.buffer.name()
                ));
            }
            rows.columns.names = (1..=width).map(|number| number.to_string()).collect();
            return Ok(rows);
        };
        if at > 0 {
            note(format_args!("The header is on line {}; what is above it is passed over.", head[at].line));
        }
        while rows.buffer.line <= head[at].line && rows.split(&mut Raw::default())? {}
        let name = |(column, name): (usize, &str)| {
            if name.is_empty() { (column + 1).to_string() } else { name.to_owned() }
        };
        rows.columns.names = head[at].cells().enumerate().map(name).collect();
        Ok(rows)
    }

    fn bare(buffer: Buffer, delimiter: u8, max_record: usize) -> Self {
        let parser = ReaderBuilder::new().delimiter(delimiter).terminator(Terminator::Any(b'\n')).build();
        let columns = Columns { names: Vec::new(), delimiter };
        Self { buffer, parser, max_record, columns, cells: Vec::new(), ends: vec![0; MAX_COLUMNS + 2] }
    }

    fn head(buffer: &Buffer, delimiter: u8) -> Vec<Raw> {
        let (mut rows, mut raw) = (Self::bare(buffer.head(), delimiter, usize::MAX), Raw::default());
        let mut head = Vec::new();
        while head.len() < HEAD_ROWS && rows.read(&mut raw).unwrap_or(false) {
            head.push(raw.clone());
        }
        head
    }

    /// Reads one row, empty or not.
    #[inline]
    fn split(&mut self, raw: &mut Raw) -> Result<bool, Error> {
        let Some(first_end) = self.buffer.line_end(0)? else { return Ok(false) };
        let (mut from, mut end, mut lines, mut written, mut ended) = (0, first_end, 1, 0, 0);
        let first_line = without_newline(&self.buffer.rest()[..end]);
        if !raw.begin(self.buffer.line, first_line.len(), self.max_record) || first_line.is_empty() {
            self.buffer.consume_lines(end, 1);
            return Ok(true);
        }
        let is_whole = loop {
            self.cells.resize(self.cells.len().max(end + 2), 0);
            let mut result = ReadRecordResult::InputEmpty;
            for piece in [without_newline(&self.buffer.rest()[from..end]), b"\n"] {
                // The parser takes an empty piece for the end of the file.
                if !piece.is_empty() && result == ReadRecordResult::InputEmpty {
                    let (outcome, _, bytes, cells) =
                        self.parser.read_record(piece, &mut self.cells[written..], &mut self.ends[ended..]);
                    (result, written, ended) = (outcome, written + bytes, ended + cells);
                }
            }
            if result != ReadRecordResult::InputEmpty {
                break lines == 1 || self.columns.names.is_empty() || ended == self.columns.names.len();
            }
            match self.buffer.line_end(end)? {
                Some(next)
                    if lines < MAX_ROW_LINES
                        && next <= self.max_record
                        && continues_a_cell(&self.buffer.rest()[end..next], self.columns.delimiter) =>
                {
                    (from, end, lines) = (end, next, lines + 1)
                }
                _ => break false,
            }
        };
        if !is_whole || ended > MAX_COLUMNS {
            self.parser.reset();
        }
        if is_whole {
            self.keep(raw, written, ended);
            raw.bytes = raw.bytes.max(end - 1);
            self.buffer.consume_lines(end, lines);
        } else {
            raw.text.push_str(text(&self.buffer.rest()[..first_end]).trim());
            raw.refuse("a quote is not closed");
            self.buffer.consume_lines(first_end, 1);
        }
        Ok(true)
    }

    #[inline]
    fn keep(&self, raw: &mut Raw, written: usize, ended: usize) {
        let ends = &self.ends[..ended];
        match str::from_utf8(&self.cells[..written]) {
            Ok(cells) if ends.iter().all(|end| cells.is_char_boundary(*end)) => {
                raw.text.push_str(cells);
                raw.ends.extend_from_slice(ends);
            }
            _ => {
                for (start, end) in [0].iter().chain(ends).zip(ends) {
                    raw.text.push_str(&text(&self.cells[*start..*end]));
                    raw.ends.push(raw.text.len());
                }
            }
        }
    }
}

impl Records for Rows {
    fn read(&mut self, raw: &mut Raw) -> Result<bool, Error> {
        while self.split(raw)? {
            let names = &self.columns.names;
            if raw.fault.is_some() {
                return Ok(true);
            }
            // Files that were joined repeat their header. An end-of-file mark is as old as DOS.
            let is_header = names.len() > 1 && raw.cells().eq(names) && !is_data(&names[0]);
            if is_header || raw.cells().all(|cell| matches!(cell, "" | "\x1a")) {
                continue;
            }
            if !names.is_empty() && (names.len()..raw.ends.len()).any(|column| !raw.cell(column).is_empty()) {
                raw.refuse(format!("it has {} cells, and the header has {}", raw.ends.len(), names.len()));
            }
            return Ok(true);
        }
        Ok(false)
    }

    fn columns(&self) -> Option<&Columns> {
        Some(&self.columns)
    }
}

fn without_newline(mut line: &[u8]) -> &[u8] {
    while let [rest @ .., b'\r' | b'\n'] = line {
        line = rest;
    }
    line
}

/// Whether a line can go on with a quoted cell. A stray quote would pair with one that opens a later cell.
fn continues_a_cell(mut line: &[u8], delimiter: u8) -> bool {
    while let Some(quote) = memchr::memchr(b'"', line) {
        match &line[quote + 1..] {
            [b'"', rest @ ..] => line = rest,
            rest => return rest.first() == Some(&delimiter) || rest.trim_ascii().is_empty(),
        }
    }
    true
}

/// The commonest number of cells, and how many rows have it.
fn usual_width(rows: &[Raw]) -> (usize, usize) {
    let mut counts = BTreeMap::<usize, usize>::new();
    for row in rows {
        *counts.entry(row.ends.len()).or_default() += 1;
    }
    // Titles can outnumber the rows of a short file.
    let is_table = |(width, count): &(usize, usize)| *width > 1 && *count > 1 && *count * 10 >= rows.len();
    counts.into_iter().max_by_key(|entry| (is_table(entry), entry.1)).unwrap_or_default()
}

fn fit(rows: &[Raw]) -> usize {
    let (width, count) = usual_width(rows);
    if width > 1 { count } else { 0 }
}

/// The header holds names, more of them than a title does, and comes before the bulk of the data.
fn header(rows: &[Raw], width: usize, wanted: &[&str]) -> Option<usize> {
    let wanted: Vec<_> = wanted.iter().map(|name| simplified(name)).filter(|name| !is_data(name)).collect();
    let has_data = |row: &Raw| row.cells().any(is_data);
    let filled = |row: &Raw| row.cells().filter(|cell| !cell.is_empty()).count();
    let named =
        |row: &Raw| row.cells().filter(|cell| !cell.is_empty() && wanted.contains(&simplified(cell))).count();
    let mut full_rows = (0..rows.len()).filter(|at| has_data(&rows[*at]) && filled(&rows[*at]) >= width);
    let bulk = full_rows.nth(if width > 1 { 4 } else { 0 }).unwrap_or(rows.len());
    let candidates = rows[..bulk].iter().enumerate().filter(|(_, row)| row.fault.is_none());
    let candidates =
        candidates.filter(|(_, row)| named(row) > 0 || (!has_data(row) && 2 * filled(row) >= width));
    // Of equals, the first; but in a single column a title looks just like the header below it.
    let rank = |at: usize| if width > 1 { rows.len() - at } else { at };
    candidates.max_by_key(|(at, row)| (named(row), filled(row).min(width), rank(*at))).map(|(at, _)| at)
}
