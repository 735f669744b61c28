//! A trigger's options as flags, and the checked [`Rules`] that they make.

use flowx_engine::trigger::{self, InputSpec, Partitions, StartAt, Trigger, WatermarkRule};
use flowx_spec::{
    CalendarUnit, ParseError, Shape, ShapeOptions, TimeFormat, Zone, format_duration, format_time,
    micros, parse_duration,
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
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    lateness: Option<i64>,
    /// What becomes of a record that has missed a window
    #[arg(
        long,
        value_name = "RULE",
        value_enum,
        ignore_case = true,
        default_value_t
    )]
    on_late: OnLate,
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
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    idle: Option<i64>,
    /// Divert a record that is further than this ahead of its arrival, or `off` [default: 5m]
    #[arg(long, value_name = "DURATION")]
    max_ahead: Option<String>,
    /// Skip what arrived before this time
    #[arg(long, value_name = "TIME", value_parser = time)]
    start: Option<i64>,
    /// End before the first record that arrived at or after this time
    #[arg(long, value_name = "TIME", value_parser = time)]
    until: Option<i64>,
}

pub fn duration(text: &str) -> Result<i64, ParseError> {
    parse_duration(text).map(micros)
}

fn time(text: &str) -> Result<i64, ParseError> {
    Ok(TimeFormat::NONE.parse(text)?)
}

pub fn shape(
    window: &str,
    offset: Option<&str>,
    cut: Option<&str>,
    zone: Option<&Zone>,
) -> Result<Shape, Error> {
    // `--zone` is also that of the times, so it is no mistake beside a session, whose bounds need no clock.
    let has_no_grid = window.trim().starts_with("session") && cut.is_none();
    let zone = zone.filter(|_| !has_no_grid).map(Zone::name);
    Shape::parse(ShapeOptions {
        window,
        offset,
        zone,
        cut,
    })
    .map_err(|error| {
        let advice = if error.key == "zone" {
            "; --time-zone sets the zone of the times alone"
        } else {
            ""
        };
        Error::invalid(format_args!("--{}: {error}{advice}", error.key))
    })
}

/// Times and lengths are microseconds.
#[derive(Clone)]
pub struct Rules {
    pub shape: Shape,
    /// `None` when records do not move the watermark.
    pub lateness: Option<i64>,
    pub on_late: OnLate,
    pub idle: Option<i64>,
    pub max_ahead: Option<i64>,
    pub start: Option<i64>,
    pub until: Option<i64>,
    pub max_windows: u64,
    /// How many empty windows in a row are shown.
    pub empty: u32,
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
const DEFAULT_MAX_AHEAD: i64 = 300_000_000;

impl Rules {
    pub fn new(
        window: &WindowOptions,
        order: &OrderOptions,
        zone: Option<&Zone>,
    ) -> Result<Self, Error> {
        let refuse = |message| Err(Error::invalid(message));
        let Some(spec) = &window.window else {
            return refuse(
                "give a window, such as --window tumbling:1m; `flowx advise FILE` suggests one",
            );
        };
        let shape = shape(spec, window.offset.as_deref(), window.cut.as_deref(), zone)?;
        let max_ahead = match order.max_ahead.as_deref() {
            None => Some(DEFAULT_MAX_AHEAD),
            Some("off") => None,
            Some(text) => Some(
                duration(text)
                    .map_err(|error| Error::invalid(format_args!("--max-ahead: {error}")))?,
            ),
        };
        let OrderOptions {
            lateness,
            on_late,
            watermark,
            idle,
            start,
            until,
            ..
        } = *order;
        if watermark == Watermark::Off && lateness.or(idle).is_some() {
            return refuse(
                "with --watermark off only the end of the input closes windows; remove --lateness and --idle",
            );
        } else if idle == Some(0) {
            return refuse("--idle has no length; write a duration above zero");
        } else if start
            .zip(until)
            .is_some_and(|(start, until)| until <= start)
        {
            return refuse("--until is not after --start, so there is nothing to read");
        }
        let lateness = (watermark == Watermark::Lateness).then_some(lateness.unwrap_or(0));
        Ok(Self {
            shape,
            lateness,
            on_late,
            idle,
            max_ahead,
            start,
            until,
            max_windows: window.max_windows,
            empty: 0,
        })
    }

    /// The longest time for which a window stays open after one of its records, lateness aside.
    pub fn longest_window(&self) -> i64 {
        match &self.shape {
            Shape::Fixed { size, .. } | Shape::Session { gap: size, .. } => *size,
            Shape::Calendar { size, calendar, .. } => {
                size * if calendar.unit == CalendarUnit::Month {
                    31 * DAY
                } else {
                    DAY
                }
            }
        }
    }

    pub fn needs_arrivals(&self) -> bool {
        self.idle.or(self.start).or(self.until).is_some()
    }

    /// The trigger under which a host would place records as this replay is to.
    ///
    /// Times are corrected, and `--start` and `--until` applied, as a file is read.
    pub fn trigger(&self, lanes: &[LaneRules]) -> Result<Trigger, Error> {
        let canonical = self.shape.canonical();
        // A trigger's texts are static. A command makes at most four triggers.
        let text = |key| {
            canonical
                .iter()
                .find(|(name, _)| *name == key)
                .map(|(_, text)| &*text.clone().leak())
        };
        let input = |lane: &LaneRules| InputSpec {
            name: "",
            source: "",
            partitions: Partitions::Whole,
            key: &[],
            watermark: lane
                .lateness
                .map_or(WatermarkRule::Off, WatermarkRule::Lateness),
            idle: lane.idle,
            optional: lane.is_optional,
            max_ahead: self.max_ahead,
            max_record: usize::MAX,
            time_from_entry_id: false,
            payload: None,
            clock: Default::default(),
            cadence: None,
            on: None,
            limits: None,
        };
        Ok(Trigger {
            name: "replay",
            renamed_from: None,
            shape: ShapeOptions {
                window: text("window").unwrap_or_default(),
                offset: text("offset"),
                zone: text("zone"),
                cut: text("cut"),
            },
            on_late: match self.on_late {
                OnLate::JoinOpen => trigger::OnLate::JoinOpen,
                OnLate::Divert => trigger::OnLate::Divert,
                OnLate::Stop => trigger::OnLate::Stop,
            },
            empty: self.empty,
            join: None,
            start: StartAt::Earliest,
            until: None,
            statics: &[],
            checkpoint: std::time::Duration::MAX,
            parallelism: 1,
            inputs: lanes.iter().map(input).collect(),
        })
    }

    /// The arguments of a `#[stream_trigger]` that means the same, as Rust.
    pub fn declaration(&self) -> Vec<(&'static str, String)> {
        let max_ahead = self.max_ahead.map_or("off".into(), format_duration);
        let texts = [
            ("lateness", self.lateness.map(format_duration)),
            ("idle", self.idle.map(format_duration)),
            (
                "max_ahead",
                (self.max_ahead != Some(DEFAULT_MAX_AHEAD)).then_some(max_ahead),
            ),
            ("until", self.until.map(format_time)),
        ];
        let words = [
            (
                "watermark",
                self.lateness.is_none().then(|| "Off".to_owned()),
            ),
            ("empty", (self.empty > 0).then(|| self.empty.to_string())),
            (
                "on_late",
                (self.on_late == OnLate::Divert).then(|| "Divert".to_owned()),
            ),
            (
                "on_late",
                (self.on_late == OnLate::Stop).then(|| "Stop".to_owned()),
            ),
            (
                "start",
                self.start
                    .map(|start| format!("At({:?})", format_time(start))),
            ),
        ];
        let present = |(key, value): (_, Option<String>)| Some((key, value?));
        let texts = self
            .shape
            .canonical()
            .into_iter()
            .chain(texts.into_iter().filter_map(present));
        texts
            .map(|(key, text)| (key, format!("{text:?}")))
            .chain(words.into_iter().filter_map(present))
            .collect()
    }
}
