//! Reads and checks what a trigger says of one input: its stream, key, watermark and clock.

use flowx_spec::{
    Correction, MAX_INPUTS, MAX_NAME_BYTES, MAX_PARTITIONS, check_name, micros, parse_duration,
    parse_size,
};
use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::Expr;

use super::parse::positive;
use crate::args::{Args, Grammar, integer};
use crate::diagnostic::Code;
use crate::support::bare_expr;

const ON_THE_TRIGGER: &str = "all inputs share it, so it belongs on the trigger";
/// A trigger has each of these keys too, for all its inputs.
const GRAMMAR: Grammar = Grammar {
    attribute: "stream_trigger(inputs)",
    example: "inputs = [camera(\"studio.video\", lateness = \"2s\"), microphone(\"studio.audio\")]",
    needs_arguments: true,
    keys: &[
        "lateness",
        "key",
        "watermark",
        "idle",
        "max_ahead",
        "max_record",
        "time",
        "payload",
        "stages",
        "decoder",
        "partitions",
        "clock_offset",
        "clock_drift",
        "cadence",
        "optional",
        "on",
        "max_held",
        "max_held_bytes",
    ],
    elsewhere: &[
        ("window", ON_THE_TRIGGER),
        ("on_late", ON_THE_TRIGGER),
        ("empty", ON_THE_TRIGGER),
        ("before", ON_THE_TRIGGER),
        ("after", ON_THE_TRIGGER),
        ("max_matches", ON_THE_TRIGGER),
        ("start", ON_THE_TRIGGER),
    ],
};

const MAX_RECORD_LIMIT: usize = 512 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Partitions {
    Whole,
    Any(u16),
    ByKey(u16),
}

/// Times and lengths are microseconds.
pub struct Input {
    /// Its name, or the attribute's, which takes the blame for what is missing.
    pub written: TokenStream,
    pub name: String,
    pub source: String,
    pub partitions: Partitions,
    /// Where `key` is written, and its fields.
    pub key: Option<(TokenStream, Vec<Expr>)>,
    /// A variant of `WatermarkRule`.
    pub watermark: TokenStream,
    pub idle: Option<i64>,
    pub optional: bool,
    pub max_ahead: Option<i64>,
    pub max_record: usize,
    pub time_from_entry_id: bool,
    pub payload: Option<String>,
    pub clock: Correction,
    pub cadence: Option<i64>,
    pub stages: Vec<Expr>,
    pub decoder: Option<Expr>,
    pub on: Option<Expr>,
    /// `max_held` and `max_held_bytes`.
    pub limits: Option<(usize, usize)>,
}

/// The trigger's `inputs`; or, if it lists none, the one that reads `source`.
pub fn all(trigger: &mut Args<'_>, source: &str, is_join: bool) -> Vec<Input> {
    let Some(list) = trigger.value("inputs") else {
        for key in ["optional", "cadence"]
            .into_iter()
            .filter(|key| trigger.value(key).is_some())
            .collect::<Vec<_>>()
        {
            trigger.blame(
                Code::Inputs,
                key,
                format!(
                    "`{key}` is for one of several inputs; list those in `inputs`, or remove it"
                ),
            );
        }
        return vec![parse(trigger, String::new(), source.to_owned(), false)];
    };
    let before = trigger.errors.count();
    let mut inputs: Vec<Input> = Vec::new();
    for item in trigger.list("inputs") {
        let call = if let Expr::Call(call) = &item {
            Some(call)
        } else {
            None
        };
        let Some((call, name)) = call.and_then(|call| match bare_expr(&call.func) {
            Expr::Path(path) => Some((call, path.path.get_ident()?)),
            _ => None,
        }) else {
            let message = format!(
                "an input is its name, then its stream and keys in brackets: `{}`",
                GRAMMAR.example
            );
            trigger.errors.push(Code::BadValue.at(&item, message));
            continue;
        };
        if inputs.iter().any(|earlier| *name == earlier.name) {
            trigger
                .errors
                .push(Code::Inputs.at(name, format!("two inputs are called `{name}`; rename one")));
        }
        let args = &mut trigger.nested(&GRAMMAR, name, call.args.to_token_stream());
        let source = args
            .first("the name of its stream", check_name)
            .map(|source| source.value());
        inputs.push(parse(
            args,
            name.to_string(),
            source.unwrap_or_default(),
            is_join,
        ));
    }
    let by_key = |input: &Input| {
        if let Partitions::ByKey(count) = input.partitions {
            Some(count)
        } else {
            None
        }
    };
    let mistake = if !(2..=MAX_INPUTS).contains(&inputs.len()) {
        format!(
            "`inputs` lists 2 to {MAX_INPUTS} inputs; a trigger with one names its stream first instead"
        )
    } else if inputs.iter().all(|input| input.optional) {
        "nothing would close a window, as every input is optional; make one required".into()
    } else if inputs
        .iter()
        .any(|input| by_key(input) != by_key(&inputs[0]))
    {
        "a key has to decide the same partition in every input; write `partitions = ByKey(…)` once, on the trigger".into()
    } else {
        return inputs;
    };
    if trigger.errors.count() == before {
        trigger.errors.push(Code::Inputs.at(list, mistake));
    }
    inputs
}

fn parse(args: &mut Args<'_>, name: String, source: String, is_join: bool) -> Input {
    let max_ahead = args.parsed("max_ahead", Code::BadValue, |text| match text {
        "off" => Ok(None),
        _ => parse_duration(text).map(|ahead| Some(micros(ahead))),
    });
    let max_record = args.parsed("max_record", Code::BadValue, |text| {
        match parse_size(text) {
            Ok(size) if size > MAX_RECORD_LIMIT => Err("`max_record` is at most 512MiB".to_owned()),
            other => other.map_err(|error| error.to_string()),
        }
    });
    let (on, limits) = join_side(args, is_join);
    let input = Input {
        written: args.name(),
        name,
        source,
        key: key(args),
        partitions: partitions(args),
        watermark: watermark(args),
        idle: args.parsed("idle", Code::Tuning, positive),
        optional: args.word("optional", &["true", "false"]) == Some("true"),
        max_ahead: max_ahead.unwrap_or(Some(300_000_000)),
        max_record: max_record.unwrap_or(1 << 20),
        time_from_entry_id: args.word("time", &["Field", "EntryId"]) == Some("EntryId"),
        payload: args.parsed("payload", Code::BadValue, payload_field),
        clock: clock(args),
        cadence: args.parsed("cadence", Code::BadValue, positive),
        stages: args.list("stages"),
        decoder: args.value("decoder"),
        on,
        limits,
    };
    for not_a_type in input
        .stages
        .iter()
        .chain(&input.decoder)
        .filter(|item| !matches!(item, Expr::Path(_)))
    {
        args.errors
            .push(Code::BadValue.at(not_a_type, "write the name of a type here, without quotes"));
    }
    if input.time_from_entry_id && input.decoder.is_some() {
        args.blame(
            Code::BadValue,
            "time",
            "your decoder sets the event time; remove `time`, and use `entry.arrival()` in it",
        );
    }
    if input.payload.is_some() && input.decoder.is_some() {
        args.blame(
            Code::BadValue,
            "payload",
            "your decoder finds the record; remove `payload`, and use `entry.field(…)` in it",
        );
    }
    input
}

fn payload_field(name: &str) -> Result<String, String> {
    match name.len() {
        1..=MAX_NAME_BYTES => Ok(name.to_owned()),
        _ => Err(format!(
            "`payload` names the field that holds the JSON, in 1 to {MAX_NAME_BYTES} bytes"
        )),
    }
}

fn partitions(args: &mut Args<'_>) -> Partitions {
    let Some(value) = args.value("partitions") else {
        return Partitions::Whole;
    };
    let (count, kind): (_, fn(u16) -> Partitions) = match &value {
        Expr::Call(call)
            if call.args.len() == 1 && call.func.to_token_stream().to_string() == "ByKey" =>
        {
            (&call.args[0], Partitions::ByKey)
        }
        other => (other, Partitions::Any),
    };
    let Some(count) = integer(count).filter(|count| (1..=MAX_PARTITIONS).contains(count)) else {
        let message = format!(
            "`partitions` is how many streams there are; write a number from 1 to {MAX_PARTITIONS}, or `ByKey(number)` if a record's key decides its partition"
        );
        args.blame(Code::BadValue, "partitions", message);
        return Partitions::Whole;
    };
    if kind(count) == Partitions::ByKey(count) && args.value("key").is_none() {
        args.blame(
            Code::Inputs,
            "partitions",
            "no key could decide the partition; add `key = field`, or write the number alone",
        );
    }
    kind(count)
}

fn clock(args: &mut Args<'_>) -> Correction {
    let offset = args.parsed("clock_offset", Code::BadValue, Correction::parse_offset);
    let drift = args.parsed("clock_drift", Code::BadValue, Correction::parse_drift);
    if offset.is_some() && drift.is_some() {
        args.blame(
            Code::Inputs,
            "clock_offset",
            "`clock_drift` has an offset of its own; remove `clock_offset`",
        );
    }
    drift.or(offset).unwrap_or_default()
}

fn join_side(args: &mut Args<'_>, is_join: bool) -> (Option<Expr>, Option<(usize, usize)>) {
    if !is_join {
        if let Some(key) = ["on", "max_held", "max_held_bytes"]
            .into_iter()
            .find(|key| args.value(key).is_some())
        {
            let message = format!(
                "`{key}` is for a join; give the trigger two `inputs`, with `before` and `after`, or remove it"
            );
            args.blame(Code::Inputs, key, message);
        }
        return (None, None);
    }
    let on = args.value("on");
    if on.as_ref().is_some_and(|on| !is_field(on)) {
        args.blame(
            Code::BadValue,
            "on",
            "`on` names one field of the record, without quotes: `on = payment_id`",
        );
    }
    if args.value("cadence").is_some() {
        args.blame(
            Code::Inputs,
            "cadence",
            "a join reports no gaps; remove `cadence`",
        );
    }
    args.require("max_held", "1_000_000");
    args.require("max_held_bytes", "\"256MiB\"");
    let records = args.number(
        "max_held",
        Code::BadValue,
        1..=i32::MAX as usize,
        "how many records this side may hold",
    );
    (
        on,
        records.zip(args.parsed("max_held_bytes", Code::BadValue, parse_size)),
    )
}

fn is_field(field: &Expr) -> bool {
    match bare_expr(field) {
        Expr::Path(path) => path.path.get_ident().is_some(),
        Expr::Field(nested) => is_field(&nested.base),
        _ => false,
    }
}

fn key(args: &mut Args<'_>) -> Option<(TokenStream, Vec<Expr>)> {
    let written = args.value("key")?;
    let fields: Vec<Expr> = match &written {
        Expr::Tuple(tuple) => tuple.elems.iter().cloned().collect(),
        Expr::Paren(one) => vec![(*one.expr).clone()],
        one => vec![one.clone()],
    };
    if !(1..=6).contains(&fields.len()) || !fields.iter().all(is_field) {
        args.blame(Code::BadValue, "key", "`key` names one to six fields of the record, without quotes: `key = device_id` or `key = (site, device_id)`");
    }
    Some((written.to_token_stream(), fields))
}

fn watermark(args: &mut Args<'_>) -> TokenStream {
    let lateness = args.parsed("lateness", Code::Tuning, |text| {
        parse_duration(text).map(micros)
    });
    let rule = args
        .word("watermark", &["Lateness", "Source", "Off"])
        .unwrap_or("Lateness");
    if rule != "Lateness" && lateness.is_some() {
        args.blame(
            Code::Tuning,
            "lateness",
            format!(
                "with `watermark = {rule}` records do not move the watermark, so remove `lateness`"
            ),
        );
    } else if rule == "Off" && args.value("idle").is_some() {
        args.blame(
            Code::Tuning,
            "idle",
            "with `watermark = Off` only the end of the input closes windows, so remove `idle`",
        );
    }
    let lateness = lateness.unwrap_or(0);
    match rule {
        "Source" => quote!(Source),
        "Off" => quote!(Off),
        _ => quote!(Lateness(#lateness)),
    }
}
