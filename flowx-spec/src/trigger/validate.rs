//! The rules for a trigger's own keys, and for how they go with its inputs.

use std::time::Duration;

use super::checked::MAX_LANES;
use super::keys::{KEYS, Key};
use super::reader::Reader;
use super::{
    Diagnostic, Join, OnLate, Partitions, Revisions, StartAt, Trigger, TriggerSpec, Value,
    WatermarkRule, validate_input,
};
use crate::duration::DAY;
use crate::{
    Code, MAX_EMPTY_WINDOWS, MAX_PARALLELISM, MAX_WINDOWS_PER_RECORD, Shape, ShapeOptions,
    TimeFormat, check_name, micros, parse_duration, parse_length,
};

const DEFAULT_CHECKPOINT: Duration = Duration::from_secs(5);
const CUT: Shape = Shape::Fixed {
    size: 1,
    hop: 1,
    offset: 0,
};
/// The keys that mean something without a `window`.
const KEYS_OF_CUTS: [&str; 14] = [
    "checkpoint",
    "connection",
    "decoder",
    "max_record",
    "name",
    "parallelism",
    "partitions",
    "payload",
    "renamed_from",
    "stages",
    "start",
    "statics",
    "time",
    "until",
];

impl TriggerSpec {
    /// Checks each key alone and against the others. It reports all independent mistakes at once.
    pub fn validate(&self) -> Result<Trigger, Vec<Diagnostic>> {
        let mut keys = Reader::new(self);
        keys.check_names();
        let trigger = read(self, &mut keys).filter(|_| keys.mistakes.is_empty());
        if let Some((key, message)) = trigger.as_ref().and_then(misfit) {
            keys.blame(Code::Inputs, key, message);
        }
        if let Some((key, message)) = trigger.as_ref().and_then(unrevisable) {
            keys.blame(Code::Revisions, key, message);
        }
        trigger
            .filter(|_| keys.mistakes.is_empty())
            .ok_or(keys.mistakes)
    }
}

fn read<'a>(spec: &'a TriggerSpec, keys: &mut Reader<'a>) -> Option<Trigger> {
    let until = keys.parsed("until", Code::BadValue, time);
    let start = start(keys, until);
    let has_cuts = !keys.has("window") && spec.inputs.is_none() && !has_window_keys(keys, &start);
    let shape = if has_cuts { Some(CUT) } else { shape(keys) };
    let zone_from = zone_from(spec, keys, shape.as_ref());
    let join = join(keys);
    let name = keys.name("name", check_name);
    let renamed_from = keys.name("renamed_from", check_name);
    let on_late = keys.word(
        "on_late",
        &[
            ("JoinOpen", OnLate::JoinOpen),
            ("Divert", OnLate::Divert),
            ("Stop", OnLate::Stop),
        ],
    );
    let early = keys.parsed("early", Code::BadValue, parse_length);
    let corrections = keys.parsed("corrections", Code::BadValue, parse_length);
    let revisions = revisions(keys);
    let empty = keys.number(
        "empty",
        Code::BadValue,
        1..=MAX_EMPTY_WINDOWS.into(),
        "how many empty windows in a row run",
    );
    let statics = keys.list(
        "statics",
        |names| names.iter().all(|name| check_name(name).is_ok()),
        "`statics` lists the names of static inputs, without spaces, as in `statics = [\"rates\"]`",
    );
    let checkpoint = keys.parsed("checkpoint", Code::Tuning, parse_length);
    let parallelism = keys.number(
        "parallelism",
        Code::Tuning,
        1..=MAX_PARALLELISM.into(),
        "how many windows run at once",
    );
    let mut inputs = validate_input::all(spec, keys, join);
    for input in inputs.iter_mut().filter(|_| has_cuts) {
        // No time places a record in a cut, so no time can be wrong for one.
        input.watermark = WatermarkRule::Off;
        input.max_ahead = None;
    }
    Some(Trigger {
        name: name.unwrap_or_else(|| spec.source.clone()),
        renamed_from,
        shape: shape?,
        has_cuts,
        zone_from,
        on_late: on_late.unwrap_or(OnLate::JoinOpen),
        early: early.map(|every| Duration::from_micros(every.unsigned_abs())),
        corrections,
        revisions,
        empty: empty.unwrap_or(0) as u32,
        join,
        start,
        until,
        statics,
        checkpoint: checkpoint.map_or(DEFAULT_CHECKPOINT, |every| {
            Duration::from_micros(every.unsigned_abs())
        }),
        parallelism: parallelism.unwrap_or(1) as u32,
        inputs,
    })
}

fn time(text: &str) -> Result<i64, String> {
    TimeFormat::NONE
        .parse(text)
        .map_err(|error| format!("{text:?}: {error}"))
}

fn start(keys: &mut Reader<'_>, until: Option<i64>) -> StartAt {
    if let Some(name) = keys.argument("start", "After") {
        if let Err(error) = check_name(name) {
            keys.blame(Code::BadId, "start", error);
        }
        return StartAt::After(name.to_owned());
    }
    match keys.argument("start", "At").map(time) {
        Some(Ok(at)) => {
            if until.is_some_and(|until| until <= at) {
                let message = "`until` is not after `start`, so there is nothing to read";
                keys.blame(Code::BadValue, "until", message);
            }
            StartAt::At(at)
        }
        Some(Err(message)) => {
            keys.blame(Code::BadValue, "start", message);
            StartAt::Unstated
        }
        None => {
            // The last two are read above, and are listed for the advice alone.
            let words = [
                ("Earliest", StartAt::Earliest),
                ("Latest", StartAt::Latest),
                ("At(\"time\")", StartAt::Unstated),
                ("After(\"name\")", StartAt::Unstated),
            ];
            keys.word("start", &words).unwrap_or(StartAt::Unstated)
        }
    }
}

fn revisions(keys: &mut Reader<'_>) -> Option<Revisions> {
    let needing = ["early", "corrections"]
        .into_iter()
        .find(|key| keys.has(key));
    if let Some(key) = needing.filter(|_| !keys.has("revisions")) {
        let message = format!(
            "with `{key}` a window runs more than once, and a step that appends would count it twice; set `revisions` to `Replace` if the flow overwrites a window's result, or to `Append` if it stores each with its revision"
        );
        keys.blame(Code::Revisions, key, message);
    }
    let words = [
        ("Replace", Revisions::Replace),
        ("Append", Revisions::Append),
    ];
    keys.word("revisions", &words)
}

/// Finds a key that asks for revisions of windows which can have none, and says why.
fn unrevisable(trigger: &Trigger) -> Option<(&'static str, &'static str)> {
    if trigger.shape.is_session() && trigger.revisions.is_some() {
        return Some((
            "revisions",
            "another record can move a session's bounds or join two sessions, so no run could take the place of an earlier one; use a tumbling or hopping window, or remove `revisions`, `early` and `corrections`",
        ));
    }
    let (key, _) = trigger.needs_fold().filter(|_| trigger.inputs.len() > 1)?;
    Some((
        key,
        "a window of several inputs holds their records, and has no accumulator to show or to correct; read one stream, or remove `early` and `corrections`",
    ))
}

/// Whether the trigger says anything that shows its `window` to be forgotten.
fn has_window_keys(keys: &Reader<'_>, start: &StartAt) -> bool {
    let is_for_windows = |key: &Key| !KEYS_OF_CUTS.contains(&key.name) && keys.has(key.name);
    KEYS.iter().any(is_for_windows) || matches!(start, StartAt::After(_))
}

fn shape(keys: &mut Reader<'_>) -> Option<Shape> {
    keys.require("window", "\"tumbling:1m\"");
    let window = keys.text("window", Code::StreamFlow);
    let is_session = window.is_some_and(|window| window.trim().starts_with("session"));
    let stand_in = (keys.has("zone_from") && !is_session).then_some("UTC");
    let options = ShapeOptions {
        offset: keys.text("offset", Code::StreamFlow),
        // Each record's zone takes the place of this one, which only makes the shape a calendar.
        zone: keys.text("zone", Code::StreamFlow).or(stand_in),
        cut: keys.text("cut", Code::StreamFlow),
        window: window?,
    };
    Shape::parse(options)
        .map_err(|error| keys.blame(Code::StreamFlow, error.key, &error))
        .ok()
}

fn zone_from(spec: &TriggerSpec, keys: &mut Reader<'_>, shape: Option<&Shape>) -> Option<String> {
    let field = match keys.value("zone_from")? {
        Value::Text(_) if keys.has("zone") => {
            Err("each record names its own zone, so remove `zone`")
        }
        Value::Text(_) if !matches!(shape, None | Some(Shape::Calendar { .. })) => Err(
            "only whole days, weeks and months follow each record's zone; use such a window, or remove `zone_from`",
        ),
        Value::Text(_) if !keys.has("key") || spec.inputs.is_some() => {
            Err("a zone belongs to a key of one stream; give the trigger a `key`, and no `inputs`")
        }
        Value::Text(field) => Ok(field.clone()),
        _ => Err(
            "`zone_from` names one field of the record, without quotes: `zone_from = time_zone`",
        ),
    };
    field
        .map_err(|message| keys.blame(Code::BadValue, "zone_from", message))
        .ok()
}

fn join(keys: &mut Reader<'_>) -> Option<Join> {
    let examples = [
        ("before", "\"0s\""),
        ("after", "\"15m\""),
        ("max_matches", "1_000_000"),
    ];
    if !examples.iter().any(|(key, _)| keys.has(key)) {
        return None;
    }
    for (key, example) in examples {
        keys.require(key, example);
    }
    let before = keys.parsed("before", Code::BadValue, parse_duration);
    let after = keys.parsed("after", Code::BadValue, parse_duration);
    let max_matches = keys.number(
        "max_matches",
        Code::BadValue,
        1..=i64::MAX as u64,
        "how many pairs one window may have",
    );
    Some(Join {
        before: before.map_or(0, micros),
        after: after.map_or(0, micros),
        max_matches: max_matches.unwrap_or(1),
    })
}

/// Finds a key that does not go with the others, and says why.
fn misfit(trigger: &Trigger) -> Option<(&'static str, &'static str)> {
    let Trigger {
        shape,
        inputs,
        join,
        empty,
        ..
    } = trigger;
    let (is_tumbling, shortest) = match shape {
        Shape::Fixed { size, hop, .. } => (size == hop, *size),
        Shape::Calendar { size, hop, .. } => (size == hop, size.saturating_mul(DAY)),
        Shape::Session { .. } => (false, 1),
    };
    let has_lanes = inputs.len() > 1 || matches!(inputs[0].partitions, Partitions::Any(2..));
    let lanes: usize = inputs
        .iter()
        .map(|input| usize::from(input.partitions.count().unwrap_or(1)))
        .sum();
    let rules = [
        (
            join.is_some() && inputs.len() != 2,
            "after",
            "a join has two inputs; list the left and then the right in `inputs`",
        ),
        (
            join.is_some() && !is_tumbling,
            "window",
            "a pair appears once only if a left record has one window; use a tumbling one",
        ),
        (
            join.is_some_and(|join| {
                (join.before + join.after) / shortest >= MAX_WINDOWS_PER_RECORD - 1
            }),
            "window",
            "a right record would be in 10,000 windows or more; use a longer window, or a shorter `before` and `after`",
        ),
        (
            inputs
                .iter()
                .any(|input| input.on.is_some() != inputs[0].on.is_some()),
            "inputs",
            "only one side has a key to match on; give both an `on`, or neither",
        ),
        (
            lanes > MAX_LANES,
            "inputs",
            "the inputs have more than 32,768 partitions in all; use fewer",
        ),
        (
            shape.is_session() && inputs.len() > 1,
            "window",
            "sessions cannot have several inputs; use one input, or a tumbling or hopping window",
        ),
        (
            shape.is_session() && inputs.len() == 1 && has_lanes,
            "window",
            "a session is built from one lane; use `partitions = ByKey(…)`",
        ),
        (
            join.is_some() && *empty > 0,
            "empty",
            "a join runs the windows that have a left record; remove `empty`",
        ),
        (
            shape.is_session() && *empty > 0,
            "empty",
            "a session begins with a record, so none is empty; remove `empty`",
        ),
        (
            !inputs[0].key.is_empty() && *empty > 0,
            "empty",
            "an empty window has no key; remove `empty` or `key`",
        ),
    ];
    rules
        .into_iter()
        .find(|(applies, ..)| *applies)
        .map(|(_, key, message)| (key, message))
}
