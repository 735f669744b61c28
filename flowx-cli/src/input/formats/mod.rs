//! Splits an input into records. What their fields mean is decided elsewhere.

mod buffer;
mod cells;
mod delimited;
mod json;
mod stream;

use std::io::Read;

use flowx::{EntryId, Reason};
use flowx_engine::intake::{CloudEvent, standard_json};

use super::options::{Format, Layout};
use crate::error::Error;
use buffer::Buffer;
pub use json::MAX_DEPTH;
pub use stream::Stream;

/// One record as it was read. A reader fills the same one again and again.
#[derive(Clone, Default)]
pub struct Raw {
    /// Where it begins, from 1; in a stream, its entry's ordinal.
    pub line: u64,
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
    fn begin(&mut self, line: u64, bytes: usize, max_record: usize) -> bool {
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

    fn refuse(&mut self, why: impl Into<String>) {
        self.fault = Some((Reason::Malformed, why.into()));
    }

    /// Takes JSON as a host takes it.
    #[inline]
    fn set_json(&mut self, json: &str) {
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

    fn cells(&self) -> impl Iterator<Item = &str> {
        (0..self.ends.len()).map(|column| self.cell(column))
    }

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

pub trait Records {
    /// Fills `raw` with the next record, unless the input has ended.
    fn read(&mut self, raw: &mut Raw) -> Result<bool, Error>;

    /// Present when records are rows; otherwise they are JSON.
    fn columns(&self) -> Option<&Columns> {
        None
    }
}

#[derive(Clone, Default)]
pub struct Columns {
    pub names: Vec<String>,
    pub delimiter: char,
}

/// Reads a file in the format that `layout` names, or else in the one that its content shows.
///
/// `wanted` are field names that the user gave, which help to tell a header from a title.
pub fn open(
    name: &str,
    source: Box<dyn Read>,
    layout: &Layout,
    wanted: &[&str],
) -> Result<Box<dyn Records>, Error> {
    let buffer = Buffer::open(name, source, layout.encoding)?;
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
