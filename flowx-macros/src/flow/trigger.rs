//! Reads and checks the arguments of one `#[stream_trigger]`.

use flowx_spec::{
    MAX_PARALLELISM, Shape, ShapeOptions, TimeFormat, check_name, micros, parse_duration, parse_size,
};
use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::{Expr, ExprLit, Lit};

use super::Written;
use super::parse::positive;
use crate::args::{Args, Grammar, string};
use crate::diagnostic::{Code, Errors};
use crate::support::bare_expr;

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
        "stages",
        "decoder",
        "statics",
        "name",
        "renamed_from",
        "start",
        "until",
        "checkpoint",
        "parallelism",
    ],
    elsewhere: &[
        ("channel_capacity", IN_THE_HOST),
        ("resident_records", IN_THE_HOST),
        ("resident_bytes", IN_THE_HOST),
        ("lease_ttl", IN_THE_HOST),
        ("deadline", "it belongs on `#[flow]`"),
        ("fold", "a fold is named by the flow's input, as in `Start<Folded<MyFold>>`"),
    ],
};

const MAX_RECORD_LIMIT: usize = 512 << 20;

/// Times and lengths are microseconds.
pub struct Trigger {
    pub attribute: TokenStream,
    /// Whether it has no mistake of its own.
    pub is_sound: bool,
    pub source: String,
    pub name: String,
    pub renamed_from: Option<String>,
    /// `window`, `offset`, `zone` and `cut`.
    pub shape: [Option<String>; 4],
    /// Where `key` is written, and its fields.
    pub key: Option<(TokenStream, Vec<Expr>)>,
    /// A variant of `WatermarkRule`.
    pub watermark: TokenStream,
    pub on_late: &'static str,
    pub idle: Option<i64>,
    pub max_ahead: Option<i64>,
    pub max_record: usize,
    pub time_from_entry_id: bool,
    pub stages: Vec<Expr>,
    pub decoder: Option<Expr>,
    pub statics: Vec<String>,
    /// A variant of `StartAt`.
    pub start: TokenStream,
    pub until: Option<i64>,
    pub checkpoint: i64,
    pub parallelism: u32,
}

pub fn parse(written: &Written, errors: &mut Errors) -> Trigger {
    let before = errors.count();
    let args = &mut Args::parse(&GRAMMAR, &written.name, written.args.clone(), errors);
    let source =
        args.first("the name of its stream", check_name).map(|source| source.value()).unwrap_or_default();
    let name = |args: &mut Args<'_>, key| {
        args.parsed(key, Code::BadId, |name| check_name(name).map(|()| name.to_owned()))
    };
    let max_ahead = args.parsed("max_ahead", Code::BadValue, |text| match text {
        "off" => Ok(None),
        _ => parse_duration(text).map(|ahead| Some(micros(ahead))),
    });
    let max_record = args.parsed("max_record", Code::BadValue, |text| match parse_size(text) {
        Ok(size) if size > MAX_RECORD_LIMIT => Err("`max_record` is at most 512MiB".to_owned()),
        other => other.map_err(|error| error.to_string()),
    });
    let (start, until) = bounds(args);
    let trigger = Trigger {
        attribute: written.name.clone(),
        is_sound: true,
        name: name(args, "name").unwrap_or_else(|| source.clone()),
        source,
        renamed_from: name(args, "renamed_from"),
        shape: shape(args),
        key: key(args),
        watermark: watermark(args),
        on_late: args.word("on_late", &["JoinOpen", "Divert", "Stop"]).unwrap_or("JoinOpen"),
        idle: args.parsed("idle", Code::Tuning, positive),
        max_ahead: max_ahead.unwrap_or(Some(300_000_000)),
        max_record: max_record.unwrap_or(1 << 20),
        time_from_entry_id: args.word("time", &["Field", "EntryId"]) == Some("EntryId"),
        stages: args.list("stages"),
        decoder: args.value("decoder"),
        statics: statics(args),
        start,
        until,
        checkpoint: args.parsed("checkpoint", Code::Tuning, positive).unwrap_or(5_000_000),
        parallelism: parallelism(args),
    };
    for not_a_type in
        trigger.stages.iter().chain(&trigger.decoder).filter(|item| !matches!(item, Expr::Path(_)))
    {
        args.errors.push(Code::BadValue.at(not_a_type, "write the name of a type here, without quotes"));
    }
    if trigger.time_from_entry_id && trigger.decoder.is_some() {
        args.blame(
            Code::BadValue,
            "time",
            "your decoder sets the event time; remove `time`, and use `entry.arrival()` in it",
        );
    }
    Trigger { is_sound: errors.count() == before, ..trigger }
}

fn shape(args: &mut Args<'_>) -> [Option<String>; 4] {
    args.require("window", "\"tumbling:1m\"");
    let texts = ["window", "offset", "zone", "cut"].map(|key| args.text(key, Code::StreamFlow));
    if let [Some(window), offset, zone, cut] = texts.each_ref().map(Option::as_deref)
        && let Err(error) = Shape::parse(ShapeOptions { window, offset, zone, cut })
    {
        args.blame(Code::StreamFlow, error.key, &error);
    }
    texts
}

fn key(args: &mut Args<'_>) -> Option<(TokenStream, Vec<Expr>)> {
    fn is_field(field: &Expr) -> bool {
        match bare_expr(field) {
            Expr::Path(path) => path.path.get_ident().is_some(),
            Expr::Field(nested) => is_field(&nested.base),
            _ => false,
        }
    }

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
    let lateness = args.parsed("lateness", Code::Tuning, |text| parse_duration(text).map(micros));
    let rule = args.word("watermark", &["Lateness", "Source", "Off"]).unwrap_or("Lateness");
    if rule != "Lateness" && lateness.is_some() {
        args.blame(
            Code::Tuning,
            "lateness",
            format!("with `watermark = {rule}` records do not move the watermark, so remove `lateness`"),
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

fn statics(args: &mut Args<'_>) -> Vec<String> {
    let name = |item: &Expr| {
        let name = string(item).filter(|name| check_name(name).is_ok());
        name.ok_or_else(|| {
            Code::BadValue.at(item, "write the static input's name, in double quotes and without spaces")
        })
    };
    args.list("statics").iter().filter_map(|item| args.errors.keep(name(item))).collect()
}

fn bounds(args: &mut Args<'_>) -> (TokenStream, Option<i64>) {
    let time = |text: &str| TimeFormat::default().parse(text).map_err(|error| format!("{text:?}: {error}"));
    let until = args.parsed("until", Code::BadValue, time);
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
        None if args.word("start", &["Earliest", "Latest", "At(\"time\")"]) == Some("Latest") => {
            quote!(Latest)
        }
        None => quote!(Earliest),
    };
    (start, until)
}

fn parallelism(args: &mut Args<'_>) -> u32 {
    let Some(value) = args.value("parallelism") else { return 1 };
    let number = if let Expr::Lit(ExprLit { lit: Lit::Int(number), .. }) = value {
        number.base10_parse().ok()
    } else {
        None
    };
    number.filter(|number| (1..=MAX_PARALLELISM).contains(number)).unwrap_or_else(|| {
        args.blame(
            Code::Tuning,
            "parallelism",
            format!(
                "`parallelism` is how many windows run at once; write a number from 1 to {MAX_PARALLELISM}"
            ),
        );
        1
    })
}
