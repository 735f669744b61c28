//! What a replay finds, in the form that `--json` prints, and who hears of it.

use std::collections::BTreeMap;
use std::fmt;

use flowx::{Reason, Run};
use flowx_spec::{format_duration, format_time};
use serde::{Serialize, Serializer};

use crate::error::Error;
use crate::input::{Event, Fault, Key, Place};
use crate::terminal::printable;

/// Microseconds, printed as RFC 3339.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(pub i64);

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format_time(self.0))
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// A key as a person reads it.
pub fn label(key: &Key) -> String {
    key.iter()
        .map(|part| if part.is_empty() { "(none)" } else { part })
        .collect::<Vec<_>>()
        .join(", ")
}

/// One field's key is a string and several are an array. An absent value is null.
pub fn key_json<S: Serializer>(key: &Key, serializer: S) -> Result<S::Ok, S::Error> {
    let mut parts = key
        .iter()
        .map(|part| Some(part).filter(|part| !part.is_empty()));
    if key.len() > 1 {
        serializer.collect_seq(parts)
    } else {
        parts.next().flatten().serialize(serializer)
    }
}

fn reason_json<S: Serializer>(reason: &Reason, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(reason.as_str())
}

/// A record in a window. It has no place when the order of arrival is ignored.
#[derive(Clone, Serialize)]
pub struct Member {
    #[serde(flatten)]
    pub place: Option<Place>,
    pub time: Time,
    pub value: Option<f64>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "window")]
pub struct Window<'a> {
    #[serde(serialize_with = "key_json")]
    pub key: Key,
    pub start: Time,
    pub end: Time,
    /// `None` unless windows can run more than once.
    #[serde(flatten)]
    pub revision: Option<Revision>,
    #[serde(flatten)]
    pub totals: Totals,
    /// `None` unless inputs have names.
    #[serde(flatten)]
    pub shares: Option<Shares<'a>>,
}

/// Which of its runs a window is shown in.
#[derive(Clone, Copy, Serialize)]
pub struct Revision {
    pub run: Run,
    pub revision: u32,
}

/// What each input gave a window.
#[derive(Serialize)]
pub struct Shares<'a> {
    /// Whether every required input gave a record.
    pub complete: bool,
    /// Every input that gave none, required or not.
    pub missing: Vec<&'a str>,
    /// All inputs. Lanes are in order of name too.
    pub inputs: BTreeMap<&'a str, Totals>,
}

#[derive(Serialize)]
pub struct Totals {
    pub count: u64,
    /// `None` without `--value`.
    pub sum: Option<f64>,
    pub min: Option<f64>,
    pub max: Option<f64>,
    pub mean: Option<f64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub records: Vec<Member>,
}

/// A record that a host would send to the side output.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(tag = "type", rename = "rejected")]
pub struct Diverted {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input: Option<String>,
    #[serde(flatten)]
    pub place: Option<Place>,
    #[serde(serialize_with = "reason_json")]
    pub reason: Reason,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<Time>,
    #[serde(serialize_with = "key_json", skip_serializing_if = "Vec::is_empty")]
    pub key: Key,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub watermark: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// How the record begins, where it has no place to find it by.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
}

impl Diverted {
    pub fn unreadable(place: Option<Place>, Fault { reason, detail, .. }: Fault) -> Self {
        Self {
            input: None,
            place,
            reason,
            time: None,
            key: Key::new(),
            watermark: None,
            detail: Some(detail),
            text: None,
        }
    }

    /// Its input and place, as far as it has them.
    pub fn whereabouts(&self) -> String {
        let place = self.place.map(|place| place.to_string());
        self.input
            .iter()
            .cloned()
            .chain(place)
            .collect::<Vec<_>>()
            .join(", ")
    }

    /// What is known of it beside its place and reason.
    pub fn facts(&self) -> String {
        let is_late = matches!(self.reason, Reason::Late | Reason::PartlyLate);
        let facts = [
            self.time.map(|time| time.to_string()),
            (!self.key.is_empty()).then(|| format!("key {}", label(&self.key))),
            self.watermark
                .filter(|_| is_late)
                .map(|watermark| format!("the watermark was {watermark}")),
            self.detail.clone(),
            self.text
                .as_ref()
                .filter(|text| !text.is_empty())
                .map(|text| format!("in: {text}")),
        ];
        facts.into_iter().flatten().collect::<Vec<_>>().join(", ")
    }
}

/// What a reason means, to follow a count of records.
pub fn meaning(reason: Reason) -> &'static str {
    match reason {
        Reason::Late => "came after the window closed",
        Reason::PartlyLate => "joined the open windows, and missed others",
        Reason::Unassigned => "between windows",
        Reason::Future => "too far ahead of the time of arrival",
        Reason::Duplicate => "the id and time of an earlier record",
        Reason::Oversized => "beyond a limit",
        _ => "cannot be read",
    }
}

/// A silence of one input or key, in event time.
#[derive(Serialize)]
#[serde(tag = "type", rename = "gap")]
pub struct Gap {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input: Option<String>,
    #[serde(serialize_with = "key_json")]
    pub key: Key,
    pub from: Time,
    pub to: Time,
    pub usual_us: i64,
    /// Whether it was still silent when the replay ended.
    pub open: bool,
}

impl Gap {
    /// For a person: whose it is, its bounds, its length and the usual interval.
    pub fn cells(&self) -> [String; 5] {
        let to = if self.open {
            "the end".into()
        } else {
            self.to.to_string()
        };
        let [length, usual] = [self.to.0 - self.from.0, self.usual_us].map(format_duration);
        [
            source_name(self.input.as_deref(), &self.key),
            self.from.to_string(),
            to,
            length,
            usual,
        ]
    }
}

pub fn source_name(input: Option<&str>, key: &Key) -> String {
    match input {
        Some(name) => printable(name).into(),
        None if key.is_empty() => "all records".into(),
        None => printable(&label(key)).into(),
    }
}

#[derive(Default, Serialize)]
pub struct Gaps {
    /// The longest first.
    pub gaps: Vec<Gap>,
    /// Whether there are more gaps than these, or keys that were not followed.
    pub incomplete: bool,
}

/// Every record read is placed, diverted or skipped. One that is `partly_late` is both placed and diverted.
#[derive(Debug, Clone, Default, Serialize)]
#[serde(tag = "type", rename = "summary")]
pub struct Summary {
    pub records: u64,
    pub placed: u64,
    pub windows: u64,
    pub rejected: BTreeMap<&'static str, u64>,
    /// Those that arrived before `--start`.
    pub skipped: u64,
    /// The most records that open windows held at once.
    pub peak_records: u64,
    pub peak_windows: u64,
    /// Whether `--on-late stop` ended the replay, with windows still open.
    pub stopped: bool,
    /// Windows to which a required input gave nothing. `None` unless inputs have names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub incomplete: Option<u64>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub inputs: BTreeMap<String, InputSummary>,
}

#[derive(Debug, Clone, Copy, Default, Serialize)]
pub struct InputSummary {
    pub optional: bool,
    pub records: u64,
    pub placed: u64,
    pub diverted: u64,
    /// How many windows it gave nothing.
    pub missing: u64,
}

impl Summary {
    pub fn diverted(&self) -> u64 {
        self.rejected.values().sum()
    }
}

/// A record that decoded, once the windower has taken or refused it.
pub struct Seen<'a> {
    pub lane: usize,
    pub event: &'a Event,
    pub reason: Option<Reason>,
    /// That of the input which is furthest behind.
    pub watermark: Option<i64>,
}

/// Hears of results as they come, so that none has to be kept.
pub trait Observer {
    fn record(&mut self, _seen: &Seen<'_>) {}

    fn window(&mut self, _window: &Window<'_>) -> Result<(), Error> {
        Ok(())
    }

    fn diverted(&mut self, _diverted: &Diverted) -> Result<(), Error> {
        Ok(())
    }
}

/// For a replay of which only the summary matters.
impl Observer for () {}
