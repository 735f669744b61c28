//! The rules for what a trigger says of each input: its stream, key, watermark and clock.

use super::reader::{Culprit, Reader};
use super::{Join, Partitions, SideLimits, TriggerInput, TriggerSpec, Value, WatermarkRule};
use crate::{
    Code, Correction, DEFAULT_MAX_AHEAD, MAX_INPUTS, MAX_NAME_BYTES, MAX_PARTITIONS, ParseError,
    check_connection, micros, parse_duration, parse_length, parse_size,
};

const DEFAULT_MAX_RECORD: usize = 1 << 20;
const LARGEST_MAX_RECORD: usize = 512 << 20;

/// Reads the trigger's `inputs`; or, if it lists none, the one that reads its own source.
pub(super) fn all<'a>(
    spec: &'a TriggerSpec,
    keys: &mut Reader<'a>,
    join: Option<Join>,
) -> Vec<TriggerInput> {
    let Some(listed) = &spec.inputs else {
        for key in ["optional", "cadence"] {
            if keys.has(key) {
                let message = format!(
                    "`{key}` is for one of several inputs; list those in `inputs`, or remove it"
                );
                keys.blame(Code::Inputs, key, message);
            }
        }
        return vec![one(keys, "", &spec.source, None)];
    };
    let mistakes_before = keys.mistakes.len();
    let mut inputs: Vec<TriggerInput> = Vec::new();
    for (index, input) in listed.iter().enumerate() {
        let name = &input.name;
        let read = keys.within(index, input, |keys| {
            if !(1..=MAX_NAME_BYTES).contains(&name.len()) {
                let message =
                    format!("`{name}` cannot name an input; write 1 to {MAX_NAME_BYTES} bytes");
                keys.refuse(Code::BadId, Culprit::Whole, message);
            } else if inputs.iter().any(|earlier| earlier.name == *name) {
                let message = format!("two inputs are called `{name}`; rename one");
                keys.refuse(Code::Inputs, Culprit::Whole, message);
            }
            keys.check_names();
            one(keys, name, &input.source, join)
        });
        inputs.push(read);
    }
    if let Some(message) = misfit(&inputs).filter(|_| keys.mistakes.len() == mistakes_before) {
        keys.blame(Code::Inputs, "inputs", message);
    }
    inputs
}

/// Says why several inputs do not go together, if they do not.
fn misfit(inputs: &[TriggerInput]) -> Option<String> {
    let by_key = |input: &TriggerInput| Some(input.partitions).filter(|of| of.is_by_key());
    if !(2..=MAX_INPUTS).contains(&inputs.len()) {
        Some(format!(
            "`inputs` lists 2 to {MAX_INPUTS} inputs; a trigger with one names its stream first instead"
        ))
    } else if inputs.iter().all(|input| input.optional) {
        Some("nothing would close a window, as every input is optional; make one required".into())
    } else if inputs
        .iter()
        .any(|input| by_key(input) != by_key(&inputs[0]))
    {
        Some("a key has to decide the same partition in every input; write `partitions = ByKey(…)` once, on the trigger".into())
    } else {
        None
    }
}

fn one(keys: &mut Reader<'_>, name: &str, source: &str, join: Option<Join>) -> TriggerInput {
    if join.is_none() {
        refuse_join_keys(keys);
    }
    let input = TriggerInput {
        name: name.to_owned(),
        source: source.to_owned(),
        connection: keys.name("connection", check_connection),
        key: keys.list(
            "key",
            |fields| (1..=6).contains(&fields.len()),
            "`key` names one to six fields of the record, without quotes: `key = device_id` or `key = (site, device_id)`",
        ),
        partitions: partitions(keys),
        found: None,
        watermark: watermark(keys),
        idle: keys.parsed("idle", Code::Tuning, parse_length),
        optional: keys.flag("optional"),
        max_ahead: keys.parsed("max_ahead", Code::BadValue, max_ahead).unwrap_or(Some(DEFAULT_MAX_AHEAD)),
        max_record: keys.parsed("max_record", Code::BadValue, max_record).unwrap_or(DEFAULT_MAX_RECORD),
        time_from_entry_id: keys.word("time", &[("Field", false), ("EntryId", true)]).unwrap_or(false),
        payload: keys.parsed("payload", Code::BadValue, payload_field),
        clock: clock(keys),
        cadence: keys.parsed("cadence", Code::BadValue, parse_length),
        on: join.and_then(|_| join_field(keys)),
        limits: join.and_then(|_| side_limits(keys)),
    };
    keys.list(
        "stages",
        |_| true,
        "`stages` lists stages without quotes, as in `stages = [Plausible]`",
    );
    check_decoder(keys, &input);
    input
}

fn max_ahead(text: &str) -> Result<Option<i64>, ParseError> {
    match text {
        "off" => Ok(None),
        _ => Ok(Some(micros(parse_duration(text)?))),
    }
}

fn max_record(text: &str) -> Result<usize, ParseError> {
    match parse_size(text)? {
        size if size > LARGEST_MAX_RECORD => Err(ParseError::new("`max_record` is at most 512MiB")),
        size => Ok(size),
    }
}

fn payload_field(name: &str) -> Result<String, String> {
    match name.len() {
        1..=MAX_NAME_BYTES => Ok(name.to_owned()),
        _ => Err(format!(
            "`payload` names the field that holds the JSON, in 1 to {MAX_NAME_BYTES} bytes"
        )),
    }
}

fn check_decoder(keys: &mut Reader<'_>, input: &TriggerInput) {
    let Some(decoder) = keys.value("decoder") else {
        return;
    };
    if !matches!(decoder, Value::Text(_)) {
        keys.blame(
            Code::BadValue,
            "decoder",
            "write the name of a type here, without quotes",
        );
    }
    if input.time_from_entry_id {
        let message =
            "your decoder sets the event time; remove `time`, and use `entry.arrival()` in it";
        keys.blame(Code::BadValue, "time", message);
    }
    if input.payload.is_some() {
        let message =
            "your decoder finds the record; remove `payload`, and use `entry.field(…)` in it";
        keys.blame(Code::BadValue, "payload", message);
    }
}

fn partitions(keys: &mut Reader<'_>) -> Partitions {
    let in_range = |count: u64| {
        u16::try_from(count)
            .ok()
            .filter(|count| (1..=MAX_PARTITIONS).contains(count))
    };
    let partitions = match (
        keys.value("partitions"),
        keys.argument("partitions", "ByKey"),
    ) {
        (None, _) => return Partitions::Whole,
        (Some(Value::Text(word)), _) if word == "ByKey" => Some(Partitions::ByKeyUncounted),
        (Some(Value::Number(count)), _) => in_range(*count).map(Partitions::Any),
        (_, Some(count)) => count.parse().ok().and_then(in_range).map(Partitions::ByKey),
        _ => None,
    };
    match partitions {
        None => {
            let message = format!(
                "`partitions` is how many streams there are; write a number from 1 to {MAX_PARTITIONS}, or `ByKey(number)` if a record's key decides its partition"
            );
            keys.blame(Code::BadValue, "partitions", message);
        }
        Some(by_key) if by_key.is_by_key() && !keys.has("key") => {
            let message =
                "no key could decide the partition; add `key = field`, or write the number alone";
            keys.blame(Code::Inputs, "partitions", message);
        }
        Some(_) => {}
    }
    partitions.unwrap_or(Partitions::Whole)
}

fn watermark(keys: &mut Reader<'_>) -> WatermarkRule {
    let lateness = keys.parsed("lateness", Code::Tuning, parse_duration);
    let by_records = WatermarkRule::Lateness(lateness.map_or(0, micros));
    let words = [
        ("Lateness", by_records),
        ("Source", WatermarkRule::Source),
        ("Off", WatermarkRule::Off),
    ];
    let rule = keys.word("watermark", &words).unwrap_or(by_records);
    if rule != by_records && lateness.is_some() {
        let message = format!(
            "with `watermark = {rule:?}` records do not move the watermark, so remove `lateness`"
        );
        keys.blame(Code::Tuning, "lateness", message);
    } else if rule == WatermarkRule::Off && keys.has("idle") {
        let message =
            "with `watermark = Off` only the end of the input closes windows, so remove `idle`";
        keys.blame(Code::Tuning, "idle", message);
    }
    rule
}

fn clock(keys: &mut Reader<'_>) -> Correction {
    let offset = keys.parsed("clock_offset", Code::BadValue, Correction::parse_offset);
    let drift = keys.parsed("clock_drift", Code::BadValue, Correction::parse_drift);
    if offset.is_some() && drift.is_some() {
        let message = "`clock_drift` has an offset of its own; remove `clock_offset`";
        keys.blame(Code::Inputs, "clock_offset", message);
    }
    drift.or(offset).unwrap_or_default()
}

fn refuse_join_keys(keys: &mut Reader<'_>) {
    if let Some(key) = ["on", "max_held", "max_held_bytes"]
        .into_iter()
        .find(|key| keys.has(key))
    {
        let message = format!(
            "`{key}` is for a join; give the trigger two `inputs`, with `before` and `after`, or remove it"
        );
        keys.blame(Code::Inputs, key, message);
    }
}

fn join_field(keys: &mut Reader<'_>) -> Option<String> {
    let Value::Text(field) = keys.value("on")? else {
        let message = "`on` names one field of the record, without quotes: `on = payment_id`";
        keys.blame(Code::BadValue, "on", message);
        return None;
    };
    Some(field.clone())
}

fn side_limits(keys: &mut Reader<'_>) -> Option<SideLimits> {
    if keys.has("cadence") {
        keys.blame(
            Code::Inputs,
            "cadence",
            "a join reports no gaps; remove `cadence`",
        );
    }
    keys.require("max_held", "1_000_000");
    keys.require("max_held_bytes", "\"256MiB\"");
    let records = keys.number(
        "max_held",
        Code::BadValue,
        1..=i32::MAX as u64,
        "how many records this side may hold",
    );
    let bytes = keys.parsed("max_held_bytes", Code::BadValue, parse_size);
    Some(SideLimits {
        records: records? as usize,
        bytes: bytes?,
    })
}
