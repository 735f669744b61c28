//! The options that say where records are, and how to read them.

use std::path::PathBuf;

use clap::ValueEnum;
use flowx_spec::{TimeUnit, Zone, parse_size};

use super::Request;
use super::spelling::{DateOrder, Mark, Unit};

/// The most fields in a key, as in a trigger.
pub const MAX_KEY_FIELDS: usize = 6;

#[derive(Clone, clap::Args)]
pub struct Origin {
    /// CSV, TSV, JSON Lines, JSON or CloudEvents, plain or in gzip; `-` is standard input
    pub file: Option<PathBuf>,
    /// Read this Redis stream, on FLOWX_REDIS_CONNECTION, instead of a file
    #[arg(long, value_name = "KEY", conflicts_with = "file")]
    pub stream: Option<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Csv,
    Tsv,
    Jsonl,
    Json,
}

/// How a file is split into records.
#[derive(Clone, clap::Args)]
#[command(next_help_heading = "File")]
pub struct Layout {
    /// The format, where the content does not show it
    #[arg(long)]
    pub format: Option<Format>,
    /// The character between cells, or `tab`
    #[arg(long, value_name = "CHAR", value_parser = delimiter)]
    pub delimiter: Option<u8>,
    /// The dotted path of the array of records in a JSON document
    #[arg(long)]
    pub path: Option<String>,
    /// A larger record is diverted as oversized
    #[arg(long, value_name = "SIZE", default_value = "1MiB", value_parser = record_size)]
    pub max_record: usize,
}

/// Where a record's time is, and how the file spells times and numbers.
#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Times and numbers")]
pub struct Notation {
    /// The event time's field; `date+time` joins two, and `entry-id` is a Redis entry's id
    #[arg(long, value_name = "FIELD")]
    pub time: Option<String>,
    /// The field that says when a record arrived. A Redis entry's id says so by itself
    #[arg(long, value_name = "FIELD")]
    pub arrival: Option<String>,
    #[command(flatten)]
    pub spelling: Spelling,
    /// What messages call the two fields above.
    #[arg(skip = ["--time", "--arrival"])]
    pub flags: [&'static str; 2],
}

/// How a file spells times and numbers.
#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Times and numbers")]
pub struct Spelling {
    /// The unit of times that are numbers: s, ms, us, ns or excel [default: by magnitude]
    #[arg(long, value_name = "UNIT", value_parser = Unit::parse)]
    pub time_unit: Option<Unit>,
    /// A strptime pattern, such as "%Y%m%d %H%M", for times in no everyday spelling
    #[arg(long, value_name = "PATTERN")]
    pub time_format: Option<String>,
    /// The zone of times without an offset, and of windows of whole days [default: UTC]
    #[arg(long, value_parser = Zone::parse)]
    pub zone: Option<Zone>,
    /// The zone of times without an offset, where it is not that of the windows
    #[arg(long, value_name = "ZONE", value_parser = Zone::parse)]
    pub time_zone: Option<Zone>,
    /// How to read 01/02/2026, where the file does not show it
    #[arg(long, value_name = "ORDER")]
    pub date_order: Option<DateOrder>,
    /// The decimal mark, where the file does not show it
    #[arg(long, value_name = "MARK")]
    pub decimal: Option<Mark>,
}

/// The fields that matter to a window, beside the time. A nested one has a dotted path.
#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Fields")]
pub struct Roles {
    /// Give each value of this field windows of its own; it may repeat
    #[arg(long, value_name = "FIELD")]
    pub key: Vec<String>,
    /// The number to sum
    #[arg(long, value_name = "FIELD")]
    pub value: Option<String>,
    /// When a long event ends; it joins every window that it overlaps
    #[arg(long, value_name = "FIELD")]
    pub end: Option<String>,
    /// How long an event lasts, instead of --end
    #[arg(long, value_name = "FIELD", conflicts_with = "end")]
    pub duration: Option<String>,
    /// The unit of durations that are bare numbers: s, ms, us or ns
    #[arg(long, value_name = "UNIT", value_parser = TimeUnit::parse, requires = "duration")]
    pub duration_unit: Option<TimeUnit>,
    /// Divert a record that repeats this field and the time of one in an open window
    #[arg(long, value_name = "FIELD")]
    pub id: Option<String>,
    /// The field that names a record's input.
    #[arg(skip)]
    pub input: Option<String>,
}

/// All that says how one file is read.
#[derive(Clone)]
pub struct Reading {
    pub layout: Layout,
    pub notation: Notation,
    pub roles: Roles,
}

impl Reading {
    /// The flags that [`set`](Self::set) knows.
    pub const OPTIONS: &str = "time, arrival, key, value, end, duration, duration-unit, id, time-unit, \
        time-format, time-zone, date-order, decimal, format, delimiter, path";

    /// Gives a flag another value, and says whether it is one of these. An empty name means no field.
    pub fn set(&mut self, option: &str, value: &str) -> Result<bool, String> {
        fn parsed<T>(result: Result<T, impl ToString>) -> Result<Option<T>, String> {
            result.map(Some).map_err(|why| why.to_string())
        }
        fn choice<T: ValueEnum>(value: &str) -> Result<Option<T>, String> {
            parsed(T::from_str(value, true).map_err(|_| {
                let values = T::value_variants().iter().filter_map(T::to_possible_value);
                let names: Vec<_> = values.map(|value| value.get_name().to_owned()).collect();
                format!("write one of {}", names.join(", "))
            }))
        }

        let Self { layout, notation: Notation { time, arrival, spelling, .. }, roles } = self;
        let text = (!value.is_empty()).then(|| value.to_owned());
        match option {
            "time" => *time = text,
            "arrival" => *arrival = text,
            "key" => roles.key.extend(text),
            "value" => roles.value = text,
            "end" => (roles.end, roles.duration) = (text, None),
            "duration" => (roles.end, roles.duration) = (None, text),
            "duration-unit" => roles.duration_unit = parsed(TimeUnit::parse(value))?,
            "id" => roles.id = text,
            "time-unit" => spelling.time_unit = parsed(Unit::parse(value))?,
            "time-format" => spelling.time_format = text,
            "time-zone" => spelling.time_zone = parsed(Zone::parse(value))?,
            "date-order" => spelling.date_order = choice(value)?,
            "decimal" => spelling.decimal = choice(value)?,
            "format" => layout.format = choice(value)?,
            "delimiter" => layout.delimiter = parsed(delimiter(value))?,
            "path" => layout.path = text,
            _ => return Ok(false),
        }
        Ok(true)
    }

    pub fn request(&self) -> Request<'_> {
        Request { layout: &self.layout, notation: &self.notation, roles: &self.roles, needs_time: true }
    }
}

fn delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        [byte] if !matches!(byte, b'"' | b'\r' | b'\n') => Ok(*byte),
        _ => Err("write one ASCII character, or `tab`"),
    }
}

fn record_size(text: &str) -> Result<usize, String> {
    match parse_size(text).map_err(|error| error.to_string())? {
        size if size > 32 << 20 => Err("it is at most 32MiB here".into()),
        size => Ok(size),
    }
}
