//! The options that say where records are, and how to read them.

use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use encoding_rs::Encoding;
use flowx_files::records::{self, Format, Voice};
use flowx_files::spelling::Mark;
use flowx_spec::{DateOrder, TimeFormat, TimePattern, TimeUnit, Zone, parse_size};

/// The most fields in a key, as in a trigger.
pub const MAX_KEY_FIELDS: usize = 6;

const FORMATS: &[(&str, Format)] = &[
    ("csv", Format::Csv),
    ("tsv", Format::Tsv),
    ("jsonl", Format::Jsonl),
    ("json", Format::Json),
];
const MARKS: &[(&str, Mark)] = &[("point", Mark::Point), ("comma", Mark::Comma)];

#[derive(Clone, clap::Args)]
pub struct Origin {
    /// CSV, TSV, JSON Lines, JSON, CloudEvents or Parquet, plain or in gzip; `-` is standard input
    pub file: Option<PathBuf>,
    /// Read this stream on FLOWX_REDIS_CONNECTION, or this topic on FLOWX_KAFKA_CONNECTION, instead of a file
    #[arg(long, value_name = "KEY", conflicts_with = "file")]
    pub stream: Option<String>,
}

impl Origin {
    /// The file at `path`, or standard input if there is none.
    pub fn of_file(path: impl Into<Option<PathBuf>>) -> Self {
        Self {
            file: path.into(),
            stream: None,
        }
    }
}

/// How a file is split into records.
#[derive(Clone, clap::Args)]
#[command(next_help_heading = "File")]
pub struct Layout {
    /// The format, where the content does not show it
    #[arg(long, value_parser = one_of(FORMATS))]
    pub format: Option<Format>,
    /// The character between cells, or `tab` or `space`
    #[arg(long, value_name = "CHAR", value_parser = delimiter)]
    pub delimiter: Option<char>,
    /// The encoding of a file that is not UTF-8 and has no byte-order mark, such as windows-1252
    #[arg(long, value_name = "NAME", value_parser = encoding)]
    pub encoding: Option<&'static Encoding>,
    /// The dotted path of the array of records in a JSON document
    #[arg(long)]
    pub path: Option<String>,
    /// The named connection that has the stream [default: the default one]
    #[arg(long, value_name = "NAME")]
    pub connection: Option<String>,
    /// The field of a Redis entry that holds its JSON, where that is not `payload`
    #[arg(long, value_name = "FIELD")]
    pub payload: Option<String>,
    /// A larger record is diverted as oversized
    #[arg(long, value_name = "SIZE", default_value = "1MiB", value_parser = record_size)]
    pub max_record: usize,
}

impl Layout {
    /// What the reader of files needs of it.
    pub fn of_file(&self) -> records::Layout {
        records::Layout {
            format: self.format,
            delimiter: self.delimiter,
            encoding: self.encoding,
            path: self.path.clone(),
            max_record: self.max_record,
            skips_unwanted: false,
            voice: Voice {
                option: |name, value| format!("--{name} {value}").trim_end().to_owned(),
                note: |text| crate::terminal::note(text),
            },
        }
    }
}

/// Where a record's time is, and how the file spells times and numbers.
#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Times and numbers")]
pub struct Notation {
    /// The event time's field; `date+time` or `year+month+day+hour` joins several, and `entry-id` is a Redis entry's id or a Kafka record's timestamp
    #[arg(long, value_name = "FIELD")]
    pub time: Option<String>,
    /// The field that says when a record arrived. A stream's entry says so by itself
    #[arg(long, value_name = "FIELD")]
    pub arrival: Option<String>,
    #[command(flatten)]
    pub spelling: Spelling,
    /// Whether a record may do without a time.
    #[arg(skip)]
    pub time_is_optional: bool,
    /// What messages call the two fields above.
    #[arg(skip = ["--time", "--arrival"])]
    pub flags: [&'static str; 2],
}

/// How a file spells times and numbers.
#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Times and numbers")]
pub struct Spelling {
    /// The unit of times that are numbers: s, ms, us, ns, excel or filetime [default: by magnitude]
    #[arg(long, value_name = "UNIT", value_parser = TimeUnit::parse)]
    pub time_unit: Option<TimeUnit>,
    /// A strptime pattern, such as "%Y%m%d %H%M", for times in no everyday spelling
    #[arg(long, value_name = "PATTERN", value_parser = TimePattern::parse)]
    pub time_format: Option<TimePattern>,
    /// The zone of windows, and of times without an offset: Europe/Berlin or +02:00 [default: UTC]
    #[arg(long, allow_hyphen_values = true, value_parser = Zone::parse)]
    pub zone: Option<Zone>,
    /// The zone of times without an offset, where it is not that of the windows
    #[arg(long, value_name = "ZONE", allow_hyphen_values = true, value_parser = Zone::parse)]
    pub time_zone: Option<Zone>,
    /// How to read 01/02/03, where the file does not show it: dmy, mdy or ymd
    #[arg(long, value_name = "ORDER", value_parser = DateOrder::parse)]
    pub date_order: Option<DateOrder>,
    /// Which of its two instants a local time is when the clocks go back [default: by-order]
    #[arg(long, value_name = "RULE")]
    pub repeated_hour: Option<OnRepeatedHour>,
    /// The decimal mark, where the file does not show it
    #[arg(long, value_name = "MARK", value_parser = one_of(MARKS))]
    pub decimal: Option<Mark>,
}

impl Spelling {
    pub fn time_format(&self) -> TimeFormat {
        let zone = self.time_zone.clone().or(self.zone.clone());
        TimeFormat {
            unit: self.time_unit,
            zone,
            pattern: self.time_format.clone(),
            order: self.date_order,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum OnRepeatedHour {
    /// The first that keeps the file in order
    ByOrder,
    /// Always the first, as in a host
    Earlier,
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
        time-format, time-zone, date-order, repeated-hour, decimal, format, delimiter, encoding, path";

    /// Gives a flag another value, and says whether it is one of these. An empty name means no field.
    pub fn set(&mut self, option: &str, value: &str) -> Result<bool, String> {
        let Self {
            layout,
            notation,
            roles,
        } = self;
        let field = (!value.is_empty()).then(|| value.to_owned());
        match option {
            "time" => notation.time = field,
            "arrival" => notation.arrival = field,
            "key" => roles.key.extend(field),
            "value" => roles.value = field,
            "end" => (roles.end, roles.duration) = (field, None),
            "duration" => (roles.end, roles.duration) = (None, field),
            "duration-unit" => {
                roles.duration_unit = Some(TimeUnit::parse(value).map_err(|why| why.to_string())?)
            }
            "id" => roles.id = field,
            "time-format" if value.is_empty() => notation.spelling.time_format = None,
            "path" => layout.path = field,
            "format" | "delimiter" | "encoding" => update(layout, option, value)?,
            _ if Self::OPTIONS.split(", ").any(|known| known == option) => {
                update(&mut notation.spelling, option, value)?
            }
            _ => return Ok(false),
        }
        Ok(true)
    }
}

/// Reads one flag as the command line does, and leaves the others as they are.
fn update<T: clap::Args>(options: &mut T, option: &str, value: &str) -> Result<(), String> {
    let command =
        T::augment_args_for_update(clap::Command::new("")).mut_args(|arg| arg.default_value(None));
    let matches = command.try_get_matches_from(["", &format!("--{option}={value}")]);
    matches
        .and_then(|matches| options.update_from_arg_matches(&matches))
        .map_err(|error| {
            let said = error.to_string();
            said.split("\n\n")
                .next()
                .unwrap_or_default()
                .replace("error: ", "")
                .replace("\n ", "")
        })
}

fn one_of<T: Copy + Send + Sync>(
    choices: &'static [(&str, T)],
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(choices.iter().map(|(name, _)| *name)).try_map(|given| {
        let found = choices.iter().find(|(name, _)| *name == given);
        found
            .map(|(_, choice)| *choice)
            .ok_or("it is none of the choices")
    })
}

fn delimiter(text: &str) -> Result<char, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok('\t'),
        b"space" => Ok(' '),
        [byte] if !matches!(byte, b'"' | b'\r' | b'\n') => Ok(char::from(*byte)),
        _ => Err("write one ASCII character, `tab` or `space`"),
    }
}

fn encoding(name: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(name.as_bytes())
        .ok_or("write a name such as windows-1252, shift_jis or utf-16le")
}

fn record_size(text: &str) -> Result<usize, String> {
    match parse_size(text).map_err(|error| error.to_string())? {
        size if size > 32 << 20 => Err("it is at most 32MiB here".into()),
        size => Ok(size),
    }
}
