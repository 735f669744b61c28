//! Reading records: bytes, then [`formats`], then the fields that the options name, then [`Event`]s.

mod catalog;
mod decoder;
mod formats;
mod options;
mod pick;
mod spelling;

use std::collections::VecDeque;
use std::fmt;
use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::Path;

use flowx::EntryId;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::terminal::note;
pub use decoder::{Decoder, Fault};
pub use formats::{Columns, Raw, text};
use formats::{Records, Stream};
use options::MAX_KEY_FIELDS;
pub use options::{Layout, Notation, Origin, Reading, Roles, Spelling};
pub use spelling::{Numbers, is_missing};

/// Fields and spellings are learnt from this many records, or, where those leave a doubt, from the second number.
const SAMPLES: [usize; 2] = [1_000, 200_000];
const SAMPLE_BYTES: usize = 64 << 20;

/// One value for each `--key`. An absent one is empty.
pub type Key = Vec<String>;

/// What a window needs of a record. Times are microseconds.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Event {
    pub time: i64,
    pub end: Option<i64>,
    pub arrival: Option<i64>,
    pub key: Key,
    pub id: String,
    pub value: Option<f64>,
    pub bytes: usize,
    /// What the field of `--input-field` holds.
    #[serde(skip)]
    pub input: String,
}

/// Where a record is in its input.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    /// How many records come before it.
    pub index: u64,
    pub line: u64,
    pub entry: Option<EntryId>,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.entry {
            Some(entry) => write!(f, "entry {entry}"),
            None => write!(f, "line {}", self.line),
        }
    }
}

impl Serialize for Place {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        use serde::ser::SerializeMap;

        let mut map = serializer.serialize_map(Some(2))?;
        map.serialize_entry("index", &self.index)?;
        match self.entry {
            Some(entry) => map.serialize_entry("entry", &entry.to_string())?,
            None => map.serialize_entry("line", &self.line)?,
        }
        map.end()
    }
}

/// An open input, and the record that was last read from it.
pub struct Input {
    /// What messages call it.
    pub name: String,
    pub decoder: Decoder,
    pub raw: Raw,
    /// How many records have been read.
    pub count: u64,
    pub progress: ProgressBar,
    records: Box<dyn Records>,
    sample: VecDeque<Raw>,
}

/// What a command wants of its input.
pub struct Request<'a> {
    pub layout: &'a Layout,
    pub notation: &'a Notation,
    pub roles: &'a Roles,
    pub needs_time: bool,
}

impl Input {
    /// Opens a command's only input.
    pub fn open(origin: &Origin, request: &Request<'_>) -> Result<Self, Error> {
        let input = Self::open_quietly(origin, request)?;
        if request.notation.time.is_none() && (request.needs_time || !input.decoder.time.is_empty()) {
            note(format_args!("Event time is `{}`; --time names another field.", input.decoder.time_name()));
        }
        // Only now, so that notes do not land in the middle of the bar.
        input.show_progress();
        Ok(input)
    }

    /// Opens one input of several, so what is said of it has its name. It may have been silent throughout.
    pub fn open_as(name: &str, origin: &Origin, request: &Request<'_>) -> Result<Self, Error> {
        let input = Self::open_even_if_empty(origin, request).map_err(|error| match error {
            Error::Invalid(why) if why.contains("--") => Error::Invalid(format!(
                "input {name}: {why}; --set {name}.OPTION=VALUE gives this input an option of its own"
            )),
            Error::Invalid(why) => Error::Invalid(format!("input {name}: {why}")),
            other => other,
        })?;
        if input.sample.is_empty() {
            note(format_args!("{} has no records, so {name} gives nothing.", input.name));
        } else if request.notation.time.is_none() {
            let field = input.decoder.time_name();
            note(format_args!("Event time of {name} is `{field}`; --set {name}.time=FIELD names another."));
        }
        Ok(input)
    }

    pub fn show_progress(&self) {
        self.progress.set_draw_target(indicatif::ProgressDrawTarget::stderr());
    }

    pub fn open_quietly(origin: &Origin, request: &Request<'_>) -> Result<Self, Error> {
        let input = Self::open_even_if_empty(origin, request)?;
        if input.sample.is_empty() {
            return Err(Error::invalid(format_args!("{} has no records", input.name)));
        }
        Ok(input)
    }

    fn open_even_if_empty(origin: &Origin, request: &Request<'_>) -> Result<Self, Error> {
        let Request { layout, notation, roles, needs_time } = *request;
        if roles.key.len() > MAX_KEY_FIELDS {
            return Err(Error::invalid(format_args!(
                "a key has at most {MAX_KEY_FIELDS} fields; remove a --key"
            )));
        }
        let (name, progress, mut records): (_, _, Box<dyn Records>) = match &origin.stream {
            Some(key) => (
                key.clone(),
                progress(None, "{spinner} {elapsed}"),
                Box::new(Stream::open(key, layout.max_record)?),
            ),
            None => {
                let (name, length, source) = source(origin.file.as_deref())?;
                let template = if length.is_some() {
                    "{wide_bar} {bytes}/{total_bytes} {eta}"
                } else {
                    "{spinner} {bytes}"
                };
                let (progress, named) = (
                    progress(length, template),
                    [&notation.time, &roles.value, &roles.input].into_iter().flatten().chain(&roles.key),
                );
                let wanted: Vec<_> = named.map(String::as_str).collect();
                let records = formats::open(&name, Box::new(progress.wrap_read(source)), layout, &wanted)?;
                (name, progress, records)
            }
        };
        let (mut sample, mut bytes, mut raw) = (Vec::new(), 0, Raw::default());
        let mut learn = |size| -> Result<_, Error> {
            while sample.len() < size && bytes < SAMPLE_BYTES && records.read(&mut raw)? {
                bytes += raw.size_in_memory();
                sample.push(raw.clone());
            }
            if sample.is_empty() {
                return Ok(Ok(Decoder::unused()));
            }
            Ok(Decoder::new(notation, roles, records.columns(), &sample, needs_time))
        };
        let decoder = learn(SAMPLES[0])?.or_else(|_| learn(SAMPLES[1])?)?;
        Ok(Self { name, decoder, raw, count: 0, progress, records, sample: sample.into() })
    }

    /// Reads the next record into [`raw`](Self::raw), and says where it is.
    #[inline]
    pub fn advance(&mut self) -> Result<Option<Place>, Error> {
        match self.sample.pop_front() {
            Some(raw) => self.raw = raw,
            None if self.records.read(&mut self.raw)? => {}
            None => {
                self.progress.finish_and_clear();
                return Ok(None);
            }
        }
        self.count += 1;
        if self.raw.entry.is_some() && self.count.is_multiple_of(8_192) {
            self.progress.tick();
        }
        Ok(Some(Place { index: self.count - 1, line: self.raw.line, entry: self.raw.entry }))
    }

    /// Whether records say when they arrived. Ask before reading.
    pub fn has_arrivals(&self) -> bool {
        self.decoder.arrival.is_some()
            || self.sample.is_empty()
            || self.sample.iter().any(|raw| raw.arrival.is_some())
    }

    pub fn columns(&self) -> Option<&Columns> {
        self.records.columns()
    }

    /// The first records, until they are read.
    pub fn sample(&self) -> impl Iterator<Item = &Raw> + Clone {
        self.sample.iter()
    }
}

/// A name, a length if it is known, and the bytes.
type Source = (String, Option<u64>, Box<dyn Read>);

fn source(file: Option<&Path>) -> Result<Source, Error> {
    match file {
        None if io::stdin().is_terminal() => {
            Err(Error::invalid("name a FILE, or pipe one in; `flowx demo` writes an example"))
        }
        Some(path) if path != Path::new("-") => {
            let file = File::open(path).map_err(|error| Error::unreadable(path, error))?;
            let length = file.metadata().ok().filter(|about| about.is_file()).map(|about| about.len());
            Ok((path.display().to_string(), length, Box::new(file)))
        }
        _ => Ok(("standard input".into(), None, Box::new(io::stdin().lock()))),
    }
}

/// A bar that is drawn only on a terminal, and leaves nothing behind.
fn progress(length: Option<u64>, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::with_draw_target(length, indicatif::ProgressDrawTarget::hidden())
        .with_style(style)
        .with_finish(ProgressFinish::AndClear)
}
