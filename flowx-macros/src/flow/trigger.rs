//! Reads and checks the arguments of one `#[stream_trigger]`.

use flowx_spec::{
    MAX_EMPTY_WINDOWS, MAX_PARALLELISM, MAX_WINDOWS_PER_RECORD, Shape, ShapeOptions, TimeFormat,
    check_name, micros, parse_duration,
};
use proc_macro2::TokenStream;
use quote::quote;
use syn::Expr;

use super::Written;
use super::input::{self, Input, Partitions};
use super::parse::positive;
use crate::args::{Args, Grammar, string};
use crate::diagnostic::{Code, Errors};

const IN_THE_HOST: &str = "it is tuning, so set it on the host's `Config`";
const GRAMMAR: Grammar = Grammar {
    attribute: "stream_trigger",
    example: "#[stream_trigger(\"device.telemetry\", window = \"tumbling:1m\", lateness = \"10s\")]",
    needs_arguments: true,
    keys: &[
        "window",
        "lateness",
        "key",
        "offset",
        "zone",
        "cut",
        "on_late",
        "watermark",
        "idle",
        "max_ahead",
        "max_record",
        "time",
        "payload",
        "stages",
        "decoder",
        "statics",
        "name",
        "renamed_from",
        "start",
        "until",
        "checkpoint",
        "parallelism",
        "partitions",
        "clock_offset",
        "clock_drift",
        "empty",
        "inputs",
        "cadence",
        "optional",
        "before",
        "after",
        "on",
        "max_matches",
        "max_held",
        "max_held_bytes",
    ],
    elsewhere: &[
        ("channel_capacity", IN_THE_HOST),
        ("resident_records", IN_THE_HOST),
        ("resident_bytes", IN_THE_HOST),
        ("lease_ttl", IN_THE_HOST),
        ("deadline", "it belongs on `#[flow]`"),
        (
            "fold",
            "a fold is named by the flow's input, as in `Start<Folded<MyFold>>`",
        ),
    ],
};

/// Times and lengths are microseconds.
pub struct Trigger {
    pub attribute: TokenStream,
    /// Whether it has no mistake of its own.
    pub is_sound: bool,
    pub name: String,
    pub renamed_from: Option<String>,
    /// `window`, `offset`, `zone` and `cut`.
    pub shape: [Option<String>; 4],
    pub on_late: &'static str,
    pub empty: u32,
    /// `before`, `after` and `max_matches`.
    pub join: Option<(i64, i64, u64)>,
    pub statics: Vec<String>,
    /// A variant of `StartAt`.
    pub start: TokenStream,
    pub until: Option<i64>,
    pub checkpoint: i64,
    pub parallelism: u32,
    pub inputs: Vec<Input>,
}

pub fn parse(written: &Written, errors: &mut Errors) -> Trigger {
    let before = errors.count();
    let args = &mut Args::parse(&GRAMMAR, &written.name, written.args.clone(), errors);
    let first = if args.value("inputs").is_some() {
        "its own name"
    } else {
        "the name of its stream"
    };
    let source = args
        .first(first, check_name)
        .map(|source| source.value())
        .unwrap_or_default();
    let name = |args: &mut Args<'_>, key| {
        args.parsed(key, Code::BadId, |name| {
            check_name(name).map(|()| name.to_owned())
        })
    };
    let ((start, until), (texts, shape), join) = (bounds(args), shape(args), join(args));
    let trigger = Trigger {
        attribute: written.name.clone(),
        is_sound: true,
        name: name(args, "name").unwrap_or_else(|| source.clone()),
        renamed_from: name(args, "renamed_from"),
        shape: texts,
        on_late: args
            .word("on_late", &["JoinOpen", "Divert", "Stop"])
            .unwrap_or("JoinOpen"),
        empty: args
            .number(
                "empty",
                Code::BadValue,
                1..=MAX_EMPTY_WINDOWS,
                "how many empty windows in a row run",
            )
            .unwrap_or(0),
        join,
        statics: statics(args),
        start,
        until,
        checkpoint: args
            .parsed("checkpoint", Code::Tuning, positive)
            .unwrap_or(5_000_000),
        parallelism: args
            .number(
                "parallelism",
                Code::Tuning,
                1..=MAX_PARALLELISM,
                "how many windows run at once",
            )
            .unwrap_or(1),
        inputs: input::all(args, &source, join.is_some()),
    };
    let misfit = shape
        .filter(|_| args.errors.count() == before)
        .and_then(|shape| misfit(&trigger, &shape));
    if let Some((key, message)) = misfit {
        args.blame(Code::Inputs, key, message);
    }
    Trigger {
        is_sound: errors.count() == before,
        ..trigger
    }
}

fn shape(args: &mut Args<'_>) -> ([Option<String>; 4], Option<Shape>) {
    args.require("window", "\"tumbling:1m\"");
    let texts = ["window", "offset", "zone", "cut"].map(|key| args.text(key, Code::StreamFlow));
    let [window, offset, zone, cut] = texts.each_ref().map(Option::as_deref);
    let shape = window.and_then(|window| {
        let parsed = Shape::parse(ShapeOptions {
            window,
            offset,
            zone,
            cut,
        });
        parsed
            .map_err(|error| args.blame(Code::StreamFlow, error.key, &error))
            .ok()
    });
    (texts, shape)
}

fn join(args: &mut Args<'_>) -> Option<(i64, i64, u64)> {
    let keys = ["before", "after", "max_matches"];
    keys.iter().find_map(|key| args.value(key))?;
    for (key, example) in keys.into_iter().zip(["\"0s\"", "\"15m\"", "1_000_000"]) {
        args.require(key, example);
    }
    let [before, after] = ["before", "after"].map(|key| {
        args.parsed(key, Code::BadValue, |text| parse_duration(text).map(micros))
            .unwrap_or(0)
    });
    let limit = args.number(
        "max_matches",
        Code::BadValue,
        1..=i64::MAX as u64,
        "how many pairs one window may have",
    );
    Some((before, after, limit.unwrap_or(1)))
}

/// The key that does not go with the others, and why.
fn misfit(trigger: &Trigger, shape: &Shape) -> Option<(&'static str, &'static str)> {
    const DAY: i64 = 86_400_000_000;
    let Trigger {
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
    let is_session = matches!(shape, Shape::Session { .. });
    let has_lanes = inputs.len() > 1 || matches!(inputs[0].partitions, Partitions::Any(2..));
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
            join.is_some_and(|(before, after, _)| {
                (before + after) / shortest >= MAX_WINDOWS_PER_RECORD - 1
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
            is_session && has_lanes,
            "window",
            "a session is built from one lane; use one input, and `partitions = ByKey(…)` if it has partitions",
        ),
        (
            join.is_some() && *empty > 0,
            "empty",
            "a join runs the windows that have a left record; remove `empty`",
        ),
        (
            is_session && *empty > 0,
            "empty",
            "a session begins with a record, so none is empty; remove `empty`",
        ),
        (
            inputs[0].key.is_some() && *empty > 0,
            "empty",
            "an empty window has no key; remove `empty` or `key`",
        ),
    ];
    rules
        .into_iter()
        .find(|(applies, ..)| *applies)
        .map(|(_, key, message)| (key, message))
}

fn statics(args: &mut Args<'_>) -> Vec<String> {
    let name = |item: &Expr| {
        let name = string(item).filter(|name| check_name(name).is_ok());
        name.ok_or_else(|| {
            Code::BadValue.at(
                item,
                "write the static input's name, in double quotes and without spaces",
            )
        })
    };
    args.list("statics")
        .iter()
        .filter_map(|item| args.errors.keep(name(item)))
        .collect()
}

fn bounds(args: &mut Args<'_>) -> (TokenStream, Option<i64>) {
    let time = |text: &str| {
        TimeFormat::default()
            .parse(text)
            .map_err(|error| format!("{text:?}: {error}"))
    };
    let until = args.parsed("until", Code::BadValue, time);
    if let Some(name) = args.call("start", "After") {
        if let Err(error) = check_name(&name) {
            args.blame(Code::BadId, "start", error);
        }
        return (quote!(After(#name)), until);
    }
    let start = match args.call("start", "At").as_deref().map(time) {
        Some(Ok(at)) => {
            if until.is_some_and(|until| until <= at) {
                args.blame(
                    Code::BadValue,
                    "until",
                    "`until` is not after `start`, so there is nothing to read",
                );
            }
            quote!(At(#at))
        }
        Some(Err(message)) => {
            args.blame(Code::BadValue, "start", message);
            quote!(Earliest)
        }
        None => match args.word(
            "start",
            &["Earliest", "Latest", "At(\"time\")", "After(\"name\")"],
        ) {
            Some("Latest") => quote!(Latest),
            Some(_) => quote!(Earliest),
            None => quote!(Unstated),
        },
    };
    (start, until)
}
