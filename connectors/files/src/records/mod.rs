//! Splits a file into records, for a file feed and for the `flowx` command. What their fields mean is decided elsewhere.

mod buffer;
mod cells;
mod delimited;
mod json;
mod layout;
#[cfg(feature = "parquet")]
mod parquet;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use buffer::{Buffer, peeked, unzipped};
use flowx::{EntryId, Reason};
use flowx_engine::intake::{CloudEvent, standard_json};
pub use json::MAX_DEPTH;
pub use layout::{Format, Layout, ReadError, Voice};

const PARQUET_MARK: &[u8] = b"PAR1";

/// One record as it was read. A reader fills the same one again and again.
#[derive(Clone, Default)]
pub struct Raw {
    /// Where it begins, from 1; in a stream, its entry's ordinal.
    pub line: u64,
    /// In a stream, its entry's id.
    pub entry: Option<EntryId>,
    /// In microseconds, when the source knows it.
    pub arrival: Option<i64>,
    /// An event time that an entry or an envelope gives apart from the record.
    pub stamp: Option<String>,
    /// Its size as read.
    pub bytes: usize,
    /// JSON, or a row's cells one after another.
    pub text: String,
    /// What is inside, if the text is a CloudEvent.
    pub cloud_event: Option<CloudEvent>,
    /// Where each cell ends.
    ends: Vec<usize>,
    /// Why it cannot be a record.
    pub fault: Option<(Reason, String)>,
}

impl Raw {
    /// Starts on the next record, and says whether it is small enough to be read.
    #[inline]
    pub fn begin(&mut self, line: u64, bytes: usize, max_record: usize) -> bool {
        self.line = line;
        self.bytes = bytes;
        self.fault = None;
        self.stamp = None;
        self.cloud_event = None;
        self.text.clear();
        self.ends.clear();
        if bytes > max_record {
            self.fault = Some((
                Reason::Oversized,
                format!("it has {bytes} bytes, and --max-record is {max_record}"),
            ));
        }
        self.fault.is_none()
    }

    /// Marks it as malformed.
    pub fn refuse(&mut self, why: impl Into<String>) {
        self.fault = Some((Reason::Malformed, why.into()));
    }

    /// Takes JSON as a host takes it.
    #[inline]
    pub fn set_json(&mut self, json: &str) {
        self.text.push_str(&standard_json(json));
        match CloudEvent::open(&self.text) {
            Ok(event) => self.cloud_event = event,
            Err(error) => self.refuse(error.to_string()),
        }
        self.stamp = self
            .cloud_event
            .as_ref()
            .and_then(|event| event.time.clone());
    }

    /// The JSON of the record itself.
    pub fn record(&self) -> &str {
        self.cloud_event
            .as_ref()
            .map_or(&self.text, |event| &event.data)
    }

    /// Whether it has cells, and is not JSON.
    pub fn is_row(&self) -> bool {
        !self.ends.is_empty()
    }

    /// A row's cell. One past the row's end is empty.
    #[inline]
    pub fn cell(&self, column: usize) -> &str {
        let start = column
            .checked_sub(1)
            .and_then(|before| self.ends.get(before))
            .unwrap_or(&0);
        self.ends
            .get(column)
            .and_then(|end| self.text.get(*start..*end))
            .unwrap_or_default()
    }

    /// A row's cells.
    pub fn cells(&self) -> impl Iterator<Item = &str> {
        (0..self.ends.len()).map(|column| self.cell(column))
    }

    /// How many bytes it holds.
    pub fn size_in_memory(&self) -> usize {
        self.text.len() + size_of_val(&self.ends[..])
    }

    /// Its beginning, for a person to recognise it by.
    pub fn excerpt(&self) -> String {
        let text = if self.is_row() {
            &self.cells().take(100).collect::<Vec<_>>().join(", ")
        } else {
            &self.text
        };
        text[..text.floor_char_boundary(160)].to_owned()
    }
}

/// An open file.
pub trait Records {
    /// Fills `raw` with the next record, unless the input has ended.
    fn read(&mut self, raw: &mut Raw) -> Result<bool, ReadError>;

    /// Present when records are rows; otherwise they are JSON.
    fn columns(&self) -> Option<&Columns> {
        None
    }

    /// Whether every record has the same fields.
    fn has_fixed_fields(&self) -> bool {
        self.columns().is_some()
    }
}

/// The header of a file of rows.
#[derive(Clone, Default)]
pub struct Columns {
    /// Numbers from 1, where the file gives no names.
    pub names: Vec<String>,
    /// The character between cells.
    pub delimiter: char,
}

/// The same as [`open`], but Parquet is read where it lies. `watched` may wrap any other file, to show progress.
pub fn open_path(
    path: &Path,
    watched: impl FnOnce(File) -> Box<dyn Read>,
    layout: &Layout,
    wanted: &[&str],
) -> Result<Box<dyn Records>, ReadError> {
    let name = path.display().to_string();
    let file = File::open(path).map_err(|error| ReadError::unreadable(&name, error))?;
    // A pipe is not looked into, since what is read from it cannot be read again.
    #[cfg(feature = "parquet")]
    if path.is_file() && is_parquet(path) {
        return Ok(Box::new(parquet::Rows::open(&name, file, layout, wanted)?));
    }
    open(&name, watched(file), layout, wanted)
}

#[cfg(feature = "parquet")]
fn is_parquet(path: &Path) -> bool {
    let start = File::open(path).and_then(|file| peeked(Box::new(file)));
    start.is_ok_and(|(first, _)| first.starts_with(PARQUET_MARK))
}

/// Parquet is read from its end, so what comes as a stream is copied to a temporary file.
#[cfg(feature = "parquet")]
fn open_parquet(
    name: &str,
    mut source: Box<dyn Read>,
    layout: &Layout,
    wanted: &[&str],
) -> Result<Box<dyn Records>, ReadError> {
    let unreadable = |error| ReadError::unreadable(name, error);
    let mut copy = tempfile::tempfile().map_err(unreadable)?;
    std::io::copy(&mut source, &mut copy).map_err(unreadable)?;
    Ok(Box::new(parquet::Rows::open(name, copy, layout, wanted)?))
}

#[cfg(not(feature = "parquet"))]
fn open_parquet(
    name: &str,
    _: Box<dyn Read>,
    _: &Layout,
    _: &[&str],
) -> Result<Box<dyn Records>, ReadError> {
    Err(ReadError::unreadable(
        name,
        "it is Parquet; enable the `parquet` feature of flowx-hosting",
    ))
}

/// Reads a file in the format that `layout` names, or else in the one that its content shows.
///
/// `wanted` are field names that the user gave, which help to tell a header from a title.
pub fn open(
    name: &str,
    source: Box<dyn Read>,
    layout: &Layout,
    wanted: &[&str],
) -> Result<Box<dyn Records>, ReadError> {
    let (first, source) = unzipped(source)
        .and_then(peeked)
        .map_err(|error| ReadError::unreadable(name, error))?;
    if first.starts_with(PARQUET_MARK) {
        return open_parquet(name, source, layout, wanted);
    }
    let buffer = Buffer::open(name, source, layout)?;
    let format = match layout {
        Layout {
            format: Some(format),
            ..
        } => *format,
        Layout { path: Some(_), .. } => Format::Json,
        Layout {
            delimiter: Some(_), ..
        } => Format::Csv,
        _ => json::recognise(&buffer).unwrap_or(Format::Csv),
    };
    Ok(match format {
        Format::Csv => Box::new(delimited::Rows::new(
            buffer,
            layout.delimiter,
            layout.max_record,
            wanted,
        )?),
        Format::Tsv => Box::new(delimited::Rows::new(
            buffer,
            Some('\t'),
            layout.max_record,
            wanted,
        )?),
        Format::Jsonl => Box::new(json::Lines {
            buffer,
            max_record: layout.max_record,
        }),
        Format::Json => Box::new(json::Document::new(buffer, layout)?),
    })
}
