//! What a subscription means, and the refusal of a deploy that changes it or would repeat its effects.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use flowx_engine::rules::Rules;
use flowx_engine::trigger::{StartAt, Trigger, TriggerInput};
use flowx_engine::windowing::registration::Registration;
use flowx_journal::status::argument;
use flowx_spec::{Shape, ShapeOptions, micros, parse_duration};
use sha2::{Digest, Sha256};

use crate::journal::{Declaration, Relative};
use crate::{Code, Error};

const STATIC: &str = "static ";
const REMOVED: &str = "removed";
/// How many partitions an input had when its subscription began, where its source may add more.
const FIRST_PARTITIONS: &str = "first partitions";
/// The field that names the subscription which has taken over from this one.
pub(crate) const SUCCESSOR: &str = "taken over by";
/// The fields that give windows their bounds. A host can run the old windows of a trigger that differs only in these.
const BOUNDS: [&str; 8] = [
    "window", "offset", "zone", "cut", "empty", "before", "after", "until",
];
/// The fields that give a record its time. Only where they agree is a cut in time the same for both triggers.
const TIMES: [&str; 7] = [
    "inputs",
    "time",
    "event_time",
    "event_time unit",
    "event_time zone",
    "clock_offset",
    "clock_drift",
];

#[derive(Clone, Default)]
pub(crate) struct Statics {
    pub inputs: BTreeMap<String, Arc<[u8]>>,
    /// The digest to which an operator lets each input change.
    pub accepted: BTreeMap<String, String>,
}

fn digest(bytes: &[u8]) -> String {
    Sha256::digest(bytes)
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

pub(crate) fn declare(registration: &Registration, statics: &Statics) -> Declaration {
    let digests =
        registration.trigger.statics.iter().filter_map(|name| {
            Some((format!("{STATIC}{name}"), digest(statics.inputs.get(name)?)))
        });
    let found = registration
        .trigger
        .inputs
        .iter()
        .filter(|input| input.found.is_some());
    let counts = found.filter_map(|input| {
        Some((
            first_partitions_field(input),
            input.partitions.count()?.to_string(),
        ))
    });
    registration
        .meaning()
        .into_iter()
        .chain(digests)
        .chain(counts)
        .collect()
}

fn first_partitions_field(input: &TriggerInput) -> String {
    format!("{}.{FIRST_PARTITIONS}", input.name)
}

pub(crate) fn first_partitions(declaration: &Declaration, input: &TriggerInput) -> Option<u16> {
    declaration
        .get(&first_partitions_field(input))?
        .parse()
        .ok()
}

/// A field's own name, without that of its input.
fn own_name(field: &str) -> &str {
    if field.starts_with(STATIC) {
        field
    } else {
        field.rsplit('.').next().unwrap_or(field)
    }
}

/// Whether a field says how the subscription began, and a deploy may differ in it.
fn is_history(field: &str) -> bool {
    Rules::FIELDS.contains(&own_name(field)) || own_name(field) == FIRST_PARTITIONS
}

/// The fields that differ, apart from the rules, which simply take effect.
fn differences<'a>(
    stored: &'a Declaration,
    deployed: &'a Declaration,
) -> impl Iterator<Item = &'a String> {
    let fields: BTreeSet<&String> = stored.keys().chain(deployed.keys()).collect();
    fields
        .into_iter()
        .filter(|field| !is_history(field) && stored.get(*field) != deployed.get(*field))
}

fn describe(field: &str, stored: &Declaration, deployed: &Declaration) -> String {
    let spelt = |declaration: &Declaration| {
        declaration
            .get(field)
            .map_or("not set".into(), |value| format!("{value:?}"))
    };
    format!(
        "`{field}` was {}, and is now {}",
        spelt(stored),
        spelt(deployed)
    )
}

/// The deployed declaration, with the rules that the subscription began with. Checkpoints of format 1 rely on those.
pub(crate) fn to_store(stored: &Declaration, deployed: &Declaration) -> Declaration {
    let rules = stored.iter().filter(|(field, _)| is_history(field));
    let others = deployed.iter().filter(|(field, _)| !is_history(field));
    rules
        .chain(others)
        .map(|(field, value)| (field.clone(), value.clone()))
        .collect()
}

fn changed(message: String) -> Error {
    Error::new(Code::DeclarationChanged, message)
}

fn taken_over(successor: &str) -> Error {
    changed(format!(
        "the subscription {successor:?} has taken over from it; deploy that, or a new `name` with `start = After({successor:?})`"
    ))
}

/// The subscription whose windows a new one with this trigger would run again, unless its `start` says to.
pub(crate) fn repeated_by<'a>(
    trigger: &Trigger,
    streams: &[String],
    relatives: &'a [Relative],
) -> Option<&'a Relative> {
    let named = |name: &str| relatives.iter().find(|relative| relative.name == name);
    if named(&trigger.name)
        .or_else(|| named(trigger.renamed_from.as_ref()?))
        .is_some()
    {
        return None;
    }
    match &trigger.start {
        StartAt::After(old)
            if named(old).is_some_and(|old| !old.subscription.declaration.is_empty()) =>
        {
            return None;
        }
        StartAt::Unstated | StartAt::After(_) => {}
        StartAt::Earliest | StartAt::Latest | StartAt::At(_) => return None,
    }
    relatives
        .iter()
        .find(|relative| has_run_over(relative, streams))
}

/// The retired subscription whose windows this trigger would run again, though its `start` does not say to.
pub(crate) fn revived_by<'a>(trigger: &Trigger, relatives: &'a [Relative]) -> Option<&'a Relative> {
    let named = |name: &str| relatives.iter().find(|relative| relative.name == name);
    let own = named(&trigger.name).or_else(|| named(trigger.renamed_from.as_ref()?))?;
    let is_retired = own.subscription.streams.is_empty() && own.subscription.declaration.is_empty();
    (is_retired && own.has_run && trigger.start == StartAt::Unstated).then_some(own)
}

pub(crate) fn repeats_events(reader: &str) -> Error {
    changed(format!(
        "it has been retired, and would run its windows again, so `{reader}` would count their events twice; write `start = Latest` or `At(…)` to go on from there, or `start = Earliest` if the stream no longer has those windows' records"
    ))
}

/// Whether a subscription may have run windows of one of these streams. One that is retired no longer says what it read.
fn has_run_over(relative: &Relative, streams: &[String]) -> bool {
    let read = &relative.subscription.streams;
    relative.has_run && (read.is_empty() || read.iter().any(|stream| streams.contains(stream)))
}

/// Refuses to take over from a subscription that has not found its own place in every stream.
///
/// Its successor would begin at the oldest entry, and so run again what an earlier subscription has run.
pub(crate) fn check_unplaced(
    old: &Relative,
    own: i64,
    relatives: &[Relative],
) -> Result<(), Error> {
    let is_earlier = |other: &&Relative| match other.subscription.declaration.get(SUCCESSOR) {
        _ if [own, old.subscription.id].contains(&other.subscription.id) => false,
        Some(successor) => other.has_run && *successor == old.subscription.first_name,
        None => !old.has_run && has_run_over(other, &old.subscription.streams),
    };
    let Some(earlier) = relatives.iter().find(is_earlier) else {
        return Ok(());
    };
    Err(changed(format!(
        "it cannot take over from {old:?}, which has not begun to read, so the windows that this flow has run as {earlier:?} would run again; run the deploy of {old:?} until it has a checkpoint, or write `start = After({earlier:?})` if that has not been taken over",
        old = old.name,
        earlier = earlier.name
    )))
}

pub(crate) fn repeats_history(other: &Relative) -> Error {
    let name = &other.name;
    let cut_over = match other.subscription.declaration.get(SUCCESSOR) {
        _ if other.subscription.declaration.is_empty() => {
            "that has been reset or retired, so nothing says where its windows ended".into()
        }
        Some(successor) => {
            format!("to take up where those ended, write `start = After({successor:?})`")
        }
        None => format!("to take up where those ended, write `start = After({name:?})`"),
    };
    changed(format!(
        "a new name would run again the windows that this flow has run as {name:?}, and repeat their effects; {cut_over}; to run beside them or over again, spell out `start = Earliest`, `Latest` or `At(…)`"
    ))
}

/// Refuses to take over from a subscription that read other streams or other times.
pub(crate) fn check_cutover(
    old: &Relative,
    streams: &[String],
    deployed: &Declaration,
) -> Result<(), Error> {
    let stored = &old.subscription.declaration;
    if let Some(successor) = stored.get(SUCCESSOR) {
        return Err(
            taken_over(successor).within(format_args!("it cannot take over from {:?}", old.name))
        );
    }
    let times = differences(stored, deployed).filter(|field| TIMES.contains(&own_name(field)));
    let mut changes: Vec<String> = times
        .map(|field| describe(field, stored, deployed))
        .collect();
    let is_found = deployed
        .keys()
        .any(|field| own_name(field) == FIRST_PARTITIONS);
    // A source may have added partitions.
    if !old
        .subscription
        .streams
        .iter()
        .all(|stream| streams.contains(stream))
        || (!is_found && old.subscription.streams != streams)
    {
        changes.push("it reads other streams".into());
    }
    if changes.is_empty() {
        return Ok(());
    }
    Err(changed(format!(
        "it cannot take over from {:?}, as {}; keep those as they were, or choose another `start`",
        old.name,
        changes.join("; ")
    )))
}

/// Refuses to run the old subscription's windows with a flow that takes another kind of window.
pub(crate) fn check_finishing(old: &Relative, deployed: &Declaration) -> Result<(), Error> {
    let stored = &old.subscription.declaration;
    let others = differences(stored, deployed)
        .filter(|field| !BOUNDS.contains(&&***field) && !field.starts_with(STATIC));
    let changes: Vec<String> = others
        .map(|field| describe(field, stored, deployed))
        .collect();
    if changes.is_empty() {
        return Ok(());
    }
    Err(changed(format!(
        "{:?} has windows that must run before it is taken over, and this trigger cannot run them, as {}; run the old deploy until it has caught up and shut it down, or first cut over with only the window changed, to a tumbling one",
        old.name,
        changes.join("; ")
    )))
}

/// Refuses every difference but the rules, and the changes of static inputs that are accepted.
pub(crate) fn check(
    name: &str,
    stored: &Declaration,
    deployed: &Declaration,
    statics: &Statics,
) -> Result<(), Error> {
    if let Some(successor) = stored.get(SUCCESSOR) {
        return Err(taken_over(successor));
    }
    let mut meaning = Vec::new();
    let mut inputs = Vec::new();
    let mut has_other_partitions = false;
    for field in differences(stored, deployed) {
        let was = stored.get(field);
        let is = deployed.get(field);
        let Some(name) = field.strip_prefix(STATIC) else {
            meaning.push(describe(field, stored, deployed));
            has_other_partitions |= own_name(field) == "partitions";
            continue;
        };
        let now = is.map_or(REMOVED, String::as_str);
        if statics
            .accepted
            .get(name)
            .is_none_or(|accepted| accepted != now)
        {
            let change = match (was, is) {
                (None, _) => "is new",
                (_, None) => "is no longer listed",
                _ => "has changed",
            };
            inputs.push(format!("the static input `{name}` {change}; to go on so, add `.accept_static_change({name:?}, {now:?})` to the host, or `accept = {now:?}` to it in a project"));
        }
    }
    if !meaning.is_empty() {
        let own = name.split_once('/').map_or(name, |(_, own)| own);
        let way_on = format!(
            "restore the declaration; or give the trigger a new `name` and `start = After({own:?})`, which takes up where these windows ended; or run `flowx reset {}` and restart, which runs the stream's windows again and repeats their effects",
            argument(name)
        );
        let way_on = if has_other_partitions {
            format!(
                "restore the count, and add a second trigger on a new stream with the new count; move the producers to that, then remove the old trigger. Kafka cannot lower a count, so there remove `ByKey` and run `flowx reset {}`, which runs the stream's windows again and repeats their effects",
                argument(name)
            )
        } else {
            way_on
        };
        return Err(changed(format!("{}; {way_on}", meaning.join("; "))));
    }
    if inputs.is_empty() {
        Ok(())
    } else {
        Err(Error::new(Code::StaticInputChanged, inputs.join("; ")))
    }
}

/// The window that a stored declaration spells out.
pub(crate) fn shape_of(declaration: &Declaration) -> Result<Shape, Error> {
    let field = |name| declaration.get(name).map(String::as_str);
    let options = ShapeOptions {
        window: field("window").unwrap_or_default(),
        offset: field("offset"),
        zone: field("zone"),
        cut: field("cut"),
    };
    Shape::parse(options).map_err(|error| {
        Error::new(
            Code::JournalUnusable,
            format_args!("a stored window does not parse: {error}"),
        )
    })
}

/// A stored declaration's field that is a duration, in microseconds.
pub(crate) fn duration_of(declaration: &Declaration, field: &str) -> Option<i64> {
    parse_duration(declaration.get(field)?).ok().map(micros)
}
