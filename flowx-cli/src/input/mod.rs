//! Reading records: bytes, then [`records`], then the fields that the options name, then [`Event`]s.

mod catalog;
mod decoder;
mod infer;
mod options;
mod pick;
mod repeated_hour;
mod stream;
mod times;

use std::collections::VecDeque;
use std::fmt;
use std::io::{self, IsTerminal};
use std::path::Path;

use flowx::EntryId;
use flowx_files::records::{self, Records};
pub use flowx_files::records::{Columns, Raw};
pub use flowx_files::spelling::{Numbers, is_missing};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::terminal::note;
use catalog::Catalog;
pub use decoder::{Decoder, Fault, TimeSource};
pub use infer::Inferred;
use options::MAX_KEY_FIELDS;
pub use options::{Layout, Notation, Origin, Reading, Roles, Spelling};
use stream::Stream;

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

enum Opened {
    File(Box<dyn Records>),
    Stream(Box<Stream>),
}

impl Opened {
    #[inline]
    fn read(&mut self, raw: &mut Raw) -> Result<bool, Error> {
        match self {
            Self::File(records) => Ok(records.read(raw)?),
            Self::Stream(stream) => stream.read(raw),
        }
    }

    fn columns(&self) -> Option<&Columns> {
        match self {
            Self::File(records) => records.columns(),
            Self::Stream(_) => None,
        }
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
    records: Opened,
    sample: VecDeque<Raw>,
    has_told_of_repeat: bool,
}

impl Input {
    /// Opens a command's only input.
    pub fn open(origin: &Origin, reading: &Reading) -> Result<Self, Error> {
        let input = Self::open_quietly(origin, reading)?;
        input.tell_choices(&reading.notation, "Event time", "--");
        // Only now, so that notes do not land in the middle of the bar.
        input.show_progress();
        Ok(input)
    }

    /// Opens one input of several, so what is said of it has its name. It may have been silent throughout.
    pub fn open_as(name: &str, origin: &Origin, reading: &Reading) -> Result<Self, Error> {
        let input = Self::open_even_if_empty(origin, reading).map_err(|error| match error {
            Error::Invalid(why) if why.contains("--") => Error::Invalid(format!(
                "input {name}: {why}; --set {name}.OPTION=VALUE gives this input an option of its own"
            )),
            Error::Invalid(why) => Error::Invalid(format!("input {name}: {why}")),
            other => other,
        })?;
        if input.sample.is_empty() {
            note(format_args!(
                "{} has no records, so {name} gives nothing.",
                input.name
            ));
        }
        input.tell_choices(
            &reading.notation,
            &format!("Event time of {name}"),
            &format!("--set {name}."),
        );
        Ok(input)
    }

    /// Says what was chosen for the user. `flag` is how a flag for this input begins.
    fn tell_choices(&self, given: &Notation, subject: &str, flag: &str) {
        let Decoder {
            time, time_source, ..
        } = &self.decoder;
        if *time_source == TimeSource::Usual && self.sample.iter().any(|raw| raw.stamp.is_some()) {
            note(format_args!(
                "{subject} is `event-time` or a CloudEvent's `time`, where there is one."
            ));
        } else if given.time.is_none() && !time.slots.is_empty() {
            note(format_args!(
                "{subject} is `{}`; {flag}time names another field.",
                time.name()
            ));
        }
        if let (Some(pattern), None) = (&time.format.pattern, &given.spelling.time_format) {
            note(format_args!(
                "{subject} is read as {}; {flag}time-unit makes it an epoch.",
                pattern.as_str()
            ));
        }
    }

    pub fn show_progress(&self) {
        self.progress
            .set_draw_target(indicatif::ProgressDrawTarget::stderr());
    }

    pub fn open_quietly(origin: &Origin, reading: &Reading) -> Result<Self, Error> {
        let input = Self::open_even_if_empty(origin, reading)?;
        if input.sample.is_empty() {
            return Err(Error::invalid(format_args!(
                "{} has no records",
                input.name
            )));
        }
        Ok(input)
    }

    fn open_even_if_empty(origin: &Origin, reading: &Reading) -> Result<Self, Error> {
        let Reading {
            layout,
            notation,
            roles,
        } = reading;
        if roles.key.len() > MAX_KEY_FIELDS {
            return Err(Error::invalid(format_args!(
                "a key has at most {MAX_KEY_FIELDS} fields; remove a --key"
            )));
        }
        let (name, progress, mut records) = match &origin.stream {
            Some(key) => (
                key.clone(),
                progress(None),
                Opened::Stream(Box::new(Stream::open(key, layout)?)),
            ),
            None => {
                let named = [&notation.time, &roles.value, &roles.input]
                    .into_iter()
                    .flatten()
                    .chain(&roles.key);
                let wanted: Vec<_> = named.map(String::as_str).collect();
                open_file(origin.file.as_deref(), &layout.of_file(), &wanted)?
            }
        };
        let mut sample = Vec::new();
        let mut bytes = 0;
        let mut raw = Raw::default();
        let mut learn = |size| -> Result<_, Error> {
            while sample.len() < size && bytes < SAMPLE_BYTES && records.read(&mut raw)? {
                bytes += raw.size_in_memory();
                sample.push(raw.clone());
            }
            Ok(decoder_for(reading, records.columns(), &sample))
        };
        let decoder = learn(SAMPLES[0])?.or_else(|_| learn(SAMPLES[1])?)?;
        Ok(Self {
            name,
            decoder,
            raw,
            count: 0,
            progress,
            records,
            sample: sample.into(),
            has_told_of_repeat: false,
        })
    }

    /// Reads the next record into [`raw`](Self::raw) and `event`. It gives the record's place, and its fault if
    /// it has one.
    #[inline]
    pub fn read(&mut self, event: &mut Event) -> Result<Option<(Place, Option<Fault>)>, Error> {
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
        let place = Place {
            index: self.count - 1,
            line: self.raw.line,
            entry: self.raw.entry,
        };
        let fault = decode(&mut self.decoder, &self.raw, event)?;
        if !self.has_told_of_repeat
            && self
                .decoder
                .time
                .repeated_hour
                .as_ref()
                .is_some_and(|hour| hour.was_met)
        {
            self.has_told_of_repeat = true;
            self.progress.suspend(|| {
                note(format_args!(
                    "The clocks repeat the hour of {place}. Its second pass begins where the file steps back."
                ));
            });
        }
        Ok(Some((place, fault)))
    }

    /// Whether records say when they arrived. Ask before reading.
    pub fn has_arrivals(&self) -> bool {
        !self.decoder.arrival.slots.is_empty()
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

/// A decoder that leaves no doubt about any record of `sample`.
fn decoder_for(
    reading: &Reading,
    columns: Option<&Columns>,
    sample: &[Raw],
) -> Result<Decoder, Error> {
    if sample.is_empty() {
        return Ok(Decoder::default());
    }
    let decoder = Decoder::new(reading, columns, sample);
    let mut faults = 0;
    if let Ok(decoder) = &decoder {
        let mut trial = decoder.clone();
        for raw in sample {
            faults += usize::from(decode(&mut trial, raw, &mut Event::default())?.is_some());
        }
    }
    let is_unusable =
        decoder.is_err() || (faults == sample.len() && !reading.notation.time_is_optional);
    if is_unusable && sample.len() == 1 && Catalog::of(columns, sample).has_series() {
        let cause = decoder
            .err()
            .map(|error| format!("{error}; "))
            .unwrap_or_default();
        return Err(Error::invalid(format_args!(
            "{cause}the file is one JSON object that seems to hold a table by columns, which FlowX does not read; write an object for each record, as pandas does with orient=\"records\""
        )));
    }
    decoder
}

/// Gives a record's fault. A file that a flag would settle is refused, while a stream's entry is diverted,
/// as a host diverts it.
#[inline]
fn decode(decoder: &mut Decoder, raw: &Raw, event: &mut Event) -> Result<Option<Fault>, Error> {
    match decoder.decode(raw, event) {
        Err(fault) if fault.is_ambiguous && raw.entry.is_none() => Err(Error::invalid(
            format_args!("line {}: {}", raw.line, fault.detail),
        )),
        decoded => Ok(decoded.err()),
    }
}

/// Opens a file or standard input, and gives it with its name and its bar.
fn open_file(
    file: Option<&Path>,
    layout: &records::Layout,
    wanted: &[&str],
) -> Result<(String, ProgressBar, Opened), Error> {
    match file {
        None if io::stdin().is_terminal() => Err(Error::invalid(
            "name a FILE, or pipe one in; `flowx demo` writes an example",
        )),
        Some(path) if path != Path::new("-") => {
            let about = path.metadata().ok().filter(|about| about.is_file());
            let bar = progress(about.map(|about| about.len()));
            let records =
                records::open_path(path, |file| Box::new(bar.wrap_read(file)), layout, wanted)?;
            Ok((path.display().to_string(), bar, Opened::File(records)))
        }
        _ => {
            let name = "standard input";
            let bar = progress(None);
            let records = records::open(
                name,
                Box::new(bar.wrap_read(io::stdin().lock())),
                layout,
                wanted,
            )?;
            Ok((name.into(), bar, Opened::File(records)))
        }
    }
}

/// A bar that is drawn only on a terminal, and leaves nothing behind.
fn progress(length: Option<u64>) -> ProgressBar {
    let template = length.map_or(
        "{spinner} {elapsed}",
        |_| "{wide_bar} {bytes}/{total_bytes} {eta}",
    );
    let style =
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::with_draw_target(length, indicatif::ProgressDrawTarget::hidden())
        .with_style(style)
        .with_finish(ProgressFinish::AndClear)
}
