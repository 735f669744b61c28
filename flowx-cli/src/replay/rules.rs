//! A trigger's options as flags, and the checked [`Rules`] that they make.

use flowx_spec::{
    Culprit, Diagnostic, Form, InputSpec, KEYS, Key, ParseError, Shape, StartAt, TimeFormat,
    Trigger, TriggerSpec, Value, WatermarkRule, Zone, format_duration, format_time, micros,
    parse_duration,
};

use super::tally::Keep;
use crate::error::Error;

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Window")]
pub struct WindowOptions {
    /// tumbling:1m, hopping:5m/1m (size/hop) or session:30s
    #[arg(long, value_name = "SPEC")]
    pub window: Option<String>,
    /// Shift the windows' bounds
    #[arg(long, value_name = "DURATION", allow_hyphen_values = true)]
    offset: Option<String>,
    /// Sessions do not merge across multiples of this
    #[arg(long, value_name = "DURATION")]
    cut: Option<String>,
    /// Refuse to close more windows than this
    #[arg(long, value_name = "COUNT", default_value_t = 10_000_000)]
    max_windows: u64,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum OnLate {
    /// It joins those of its windows that are still open
    #[default]
    #[value(alias = "JoinOpen", alias = "join_open")]
    JoinOpen,
    /// It joins none
    Divert,
    /// The replay stops, with exit code 1
    Stop,
}

impl OnLate {
    fn word(self) -> &'static str {
        match self {
            Self::JoinOpen => "JoinOpen",
            Self::Divert => "Divert",
            Self::Stop => "Stop",
        }
    }

    /// The rule that places records alike, and reads on.
    pub fn without_stopping(self) -> Self {
        if self == Self::Stop {
            Self::Divert
        } else {
            self
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Watermark {
    /// The highest event time, less the lateness
    #[default]
    Lateness,
    /// Only the end of the input closes windows
    Off,
}

/// The options under which the order of arrival matters.
#[derive(Default, clap::Args)]
#[command(next_help_heading = "Order of arrival")]
pub struct OrderOptions {
    /// How far the watermark stays behind the highest event time [default: 0s]
    #[arg(long, value_name = "DURATION", value_parser = duration_text)]
    lateness: Option<String>,
    /// What becomes of a record that has missed a window
    #[arg(
        long,
        value_name = "RULE",
        value_enum,
        ignore_case = true,
        default_value_t
    )]
    on_late: OnLate,
    /// Also show the open windows that have changed, this often by the times of arrival, or else of the records
    #[arg(long, value_name = "DURATION", value_parser = duration_text)]
    early: Option<String>,
    /// For this long after a window has closed, a late record revises it
    #[arg(long, value_name = "DURATION", value_parser = duration_text)]
    corrections: Option<String>,
    /// What moves the watermark
    #[arg(
        long,
        value_name = "RULE",
        value_enum,
        ignore_case = true,
        default_value_t
    )]
    watermark: Watermark,
    /// After this much silence between arrivals, event time follows the clock
    #[arg(long, value_name = "DURATION", value_parser = duration_text)]
    idle: Option<String>,
    /// Divert a record that is further than this ahead of its arrival, or `off` [default: 5m]
    #[arg(long, value_name = "DURATION")]
    max_ahead: Option<String>,
    /// Skip what arrived before this time
    #[arg(long, value_name = "TIME", value_parser = time_text)]
    start: Option<String>,
    /// End before the first record that arrived at or after this time
    #[arg(long, value_name = "TIME", value_parser = time_text)]
    until: Option<String>,
}

pub fn duration(text: &str) -> Result<i64, ParseError> {
    parse_duration(text).map(micros)
}

/// Checked while the flags are parsed, so that a mistake in a `--config` file names that file.
fn duration_text(text: &str) -> Result<String, ParseError> {
    parse_duration(text).map(|_| text.to_owned())
}

fn time_text(text: &str) -> Result<String, ParseError> {
    TimeFormat::NONE.parse(text)?;
    Ok(text.to_owned())
}

/// A trigger with only the keys that give its window.
pub fn window_spec(
    window: &str,
    offset: Option<&str>,
    cut: Option<&str>,
    zone: Option<&Zone>,
) -> TriggerSpec {
    // `--zone` is also that of the times, so it is no mistake beside a session, whose bounds need no clock.
    let has_no_grid = window.trim().starts_with("session") && cut.is_none();
    let zone = zone.filter(|_| !has_no_grid).map(Zone::name);
    let texts = [
        ("window", Some(window)),
        ("offset", offset),
        ("cut", cut),
        ("zone", zone),
    ];
    with_texts(TriggerSpec::new(SOURCE), texts)
}

fn with_texts<const N: usize>(
    mut spec: TriggerSpec,
    texts: [(&str, Option<&str>); N],
) -> TriggerSpec {
    for (key, text) in texts {
        spec.keys
            .extend(text.map(|text| (key.to_owned(), text.into())));
    }
    spec
}

/// Checks a trigger as an attribute's would be, and words its first mistake in terms of flags.
pub fn validate(spec: &TriggerSpec) -> Result<Trigger, Error> {
    spec.validate()
        .map_err(|mistakes| Error::invalid(mistakes.first().map(in_flags).unwrap_or_default()))
}

fn in_flags(mistake: &Diagnostic) -> String {
    let flag = |key: &str| format!("--{}", key.replace('_', "-"));
    let mut message = mistake
        .message
        .replace("`watermark = Off`", "--watermark off")
        .replace("`revisions`, ", "");
    for key in KEYS {
        message = message.replace(&format!("`{}`", key.name), &flag(key.name));
    }
    match mistake.culprit {
        Culprit::Value("revisions") => message,
        Culprit::Value("zone") => {
            format!("--zone: {message}; --time-zone sets the zone of the times alone")
        }
        Culprit::Value(key) if Key::named(key).is_some() => format!("{}: {message}", flag(key)),
        _ => message,
    }
}

/// Times and lengths are microseconds.
#[derive(Clone)]
pub struct Rules {
    pub shape: Shape,
    /// `None` when records do not move the watermark.
    pub lateness: Option<i64>,
    pub on_late: OnLate,
    pub early: Option<i64>,
    pub corrections: Option<i64>,
    pub idle: Option<i64>,
    pub max_ahead: Option<i64>,
    pub start: Option<i64>,
    pub until: Option<i64>,
    pub max_windows: u64,
    /// How many empty windows in a row are shown.
    pub empty: u32,
    /// The fields that make a record's key.
    pub key: Vec<String>,
}

/// What differs between inputs.
pub struct LaneRules {
    /// `None` for the only input of a plain replay.
    pub name: Option<String>,
    pub lateness: Option<i64>,
    pub idle: Option<i64>,
    pub is_optional: bool,
    pub keep: Keep,
}

pub const DAY: i64 = 86_400_000_000;
/// A trigger has to name a stream, and a replay reads none.
const SOURCE: &str = "replay";
/// A replay shows each run of a window, with its revision.
const REVISIONS: &str = "Append";

impl Rules {
    pub fn new(
        window: &WindowOptions,
        order: &OrderOptions,
        zone: Option<&Zone>,
    ) -> Result<Self, Error> {
        let Some(text) = &window.window else {
            return Err(Error::invalid(
                "give a window, such as --window tumbling:1m; `flowx advise FILE` suggests one",
            ));
        };
        let start = order.start.as_ref().map(|time| format!("At({time})"));
        let has_revisions = order.early.is_some() || order.corrections.is_some();
        let spec = with_texts(
            window_spec(text, window.offset.as_deref(), window.cut.as_deref(), zone),
            [
                ("lateness", order.lateness.as_deref()),
                (
                    "watermark",
                    (order.watermark == Watermark::Off).then_some("Off"),
                ),
                ("idle", order.idle.as_deref()),
                ("max_ahead", order.max_ahead.as_deref()),
                ("start", start.as_deref()),
                ("until", order.until.as_deref()),
                ("early", order.early.as_deref()),
                ("corrections", order.corrections.as_deref()),
                ("revisions", has_revisions.then_some(REVISIONS)),
            ],
        );
        let trigger = validate(&spec)?;
        let input = &trigger.inputs[0];
        Ok(Self {
            lateness: match input.watermark {
                WatermarkRule::Lateness(lateness) => Some(lateness),
                WatermarkRule::Source | WatermarkRule::Off => None,
            },
            on_late: order.on_late,
            early: trigger.early.map(micros),
            corrections: trigger.corrections,
            idle: input.idle,
            max_ahead: input.max_ahead,
            start: match trigger.start {
                StartAt::At(time) => Some(time),
                _ => None,
            },
            until: trigger.until,
            max_windows: window.max_windows,
            empty: 0,
            key: Vec::new(),
            shape: trigger.shape,
        })
    }

    pub fn has_revisions(&self) -> bool {
        self.early.or(self.corrections).is_some()
    }

    pub fn needs_arrivals(&self) -> bool {
        self.idle.or(self.start).or(self.until).is_some()
    }

    /// The trigger under which a host would place records as this replay is to.
    ///
    /// Times are corrected, and `--start` and `--until` applied, as a file is read.
    pub fn trigger(&self, lanes: &[LaneRules]) -> Result<Trigger, Error> {
        let mut spec = TriggerSpec::new(SOURCE);
        spec.keys.extend(
            self.keys()
                .into_iter()
                .map(|(key, value)| (key.to_owned(), value)),
        );
        if !self.key.is_empty() {
            // A replay's key may have any number of fields, and a trigger only needs to know that it has one.
            spec = spec.with("key", vec![self.key.join(", ")]);
        }
        for lane in lanes {
            let mut input = InputSpec::new(lane.name.clone().unwrap_or_default(), SOURCE);
            for (key, length) in [("lateness", lane.lateness), ("idle", lane.idle)] {
                input
                    .keys
                    .extend(length.map(|length| (key.to_owned(), format_duration(length).into())));
            }
            if lane.is_optional {
                input = input.with("optional", true);
            }
            match lanes {
                [_] => spec.keys.extend(input.keys),
                _ => spec = spec.with_input(input),
            }
        }
        validate(&spec)
    }

    /// The keys of a trigger that means the same, in the order in which a person would write them.
    pub fn keys(&self) -> Vec<(&'static str, Value)> {
        let max_ahead = self.max_ahead.map_or("off".into(), format_duration);
        let texts = [
            ("lateness", self.lateness.map(format_duration)),
            ("idle", self.idle.map(format_duration)),
            (
                "max_ahead",
                (self.max_ahead != Some(flowx_spec::DEFAULT_MAX_AHEAD)).then_some(max_ahead),
            ),
            ("early", self.early.map(format_duration)),
            ("corrections", self.corrections.map(format_duration)),
            (
                "revisions",
                self.has_revisions().then(|| REVISIONS.to_owned()),
            ),
            ("until", self.until.map(format_time)),
            (
                "watermark",
                self.lateness.is_none().then(|| "Off".to_owned()),
            ),
            (
                "on_late",
                (self.on_late != OnLate::JoinOpen).then(|| self.on_late.word().to_owned()),
            ),
            (
                "start",
                self.start
                    .map(|start| format!("At({:?})", format_time(start))),
            ),
        ];
        let texts = texts
            .into_iter()
            .filter_map(|(key, text)| Some((key, text?)));
        let texts = self.shape.canonical().into_iter().chain(texts);
        let mut keys: Vec<_> = texts.map(|(key, text)| (key, Value::Text(text))).collect();
        if self.empty > 0 {
            keys.push(("empty", Value::Number(self.empty.into())));
        }
        keys
    }

    /// The arguments of a `#[stream_trigger]` that means the same, as Rust.
    pub fn declaration(&self) -> Vec<(&'static str, String)> {
        let as_rust = |(key, value)| match value {
            Value::Text(text) if Key::named(key).is_some_and(|key| key.form == Form::Text) => {
                Some((key, format!("{text:?}")))
            }
            Value::Text(word) => Some((key, word)),
            Value::Number(number) => Some((key, number.to_string())),
            Value::Flag(_) | Value::List(_) | Value::Other => None,
        };
        self.keys().into_iter().filter_map(as_rust).collect()
    }
}
