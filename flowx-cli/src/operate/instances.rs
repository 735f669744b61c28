//! `flowx instances` and `flowx show`.

use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use flowx::{EventTime, Run, Uuid};
use flowx_hosting::admin::{InstanceFilter, InstanceState, InstanceSummary, StepAttempt};
use flowx_spec::parse_duration;

use super::connect;
use super::listing::{self, Listing, or_blank, to_the_second};
use crate::error::Error;
use crate::terminal::Align::{Left, Right};
use crate::terminal::{Out, Table};

#[derive(clap::Args)]
pub struct ListArgs {
    /// Only those in these states
    #[arg(long, value_delimiter = ',', value_parser = state())]
    state: Vec<InstanceState>,
    /// Only those of this flow or subscription
    #[arg(long, value_name = "FLOW[/NAME]")]
    subscription: Option<String>,
    /// Only those with this window key, or this caller's id
    #[arg(long)]
    key: Option<String>,
    /// Only those whose window holds this event time
    #[arg(long, value_name = "TIME", value_parser = time)]
    covering: Option<EventTime>,
    /// Only those that changed within this time, such as 1h
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    since: Option<Duration>,
    /// Begin with the oldest instead of the newest
    #[arg(long)]
    oldest_first: bool,
    #[command(flatten)]
    listing: listing::Options,
}

#[derive(clap::Args)]
pub struct ShowArgs {
    /// The instance's id, as `flowx instances` lists it
    #[arg(value_parser = instance_id)]
    id: Uuid,
    /// Print one line of JSON
    #[arg(long)]
    json: bool,
}

fn state() -> impl TypedValueParser<Value = InstanceState> {
    let states = || InstanceState::ALL.iter().copied();
    PossibleValuesParser::new(states().map(InstanceState::as_str)).try_map(move |name| {
        states()
            .find(|state| state.as_str() == name)
            .ok_or("it is not a state")
    })
}

pub(super) fn time(text: &str) -> Result<EventTime, String> {
    text.parse().map_err(|error| format!("{error}"))
}

pub fn list(args: &ListArgs, out: &mut Out) -> Result<(), Error> {
    let (servers, admin) = connect()?;
    let mut filter = InstanceFilter::default();
    filter.states = args.state.clone();
    filter.subscription = args.subscription.clone();
    filter.key = args.key.clone();
    filter.covering = args.covering;
    filter.since = args.since;
    filter.oldest_first = args.oldest_first;
    let names = [
        "id",
        "subscription",
        "state",
        "key",
        "start",
        "end",
        "revision",
        "records",
        "changed",
        "error",
    ];
    let columns = names.map(|name| (name, if name == "records" { Right } else { Left }));
    let mut listing = Listing::new(&args.listing, &columns, out);
    for instance in servers.call(admin.instances(&filter, listing.wanted()))? {
        listing.row(&instance, cells)?;
    }
    listing.finish("No instance matches.")
}

/// `None` for a window's first run, if that is on time.
fn revision(instance: &InstanceSummary) -> Option<String> {
    let is_revised = |run: &Run| instance.revision > 0 || *run != Run::OnTime;
    let run = instance.run.filter(is_revised)?;
    Some(format!("{}, {run}", instance.revision))
}

fn cells(instance: &InstanceSummary) -> Vec<String> {
    vec![
        instance.id.to_string(),
        instance.subscription.clone(),
        instance.state.as_str().into(),
        or_blank(instance.key.as_ref()),
        or_blank(instance.start),
        or_blank(instance.end),
        or_blank(revision(instance)),
        or_blank(instance.start.map(|_| instance.records)),
        to_the_second(instance.changed_at),
        or_blank(instance.error.as_ref()),
    ]
}

pub fn show(args: &ShowArgs, out: &mut Out) -> Result<(), Error> {
    let (servers, admin) = connect()?;
    let detail = servers.call(admin.instance(args.id))?;
    if args.json {
        return Ok(out.json(&detail)?);
    }
    let instance = &detail.summary;
    let window = instance
        .start
        .zip(instance.end)
        .map(|(start, end)| format!("{start} to {end}"));
    let facts = [
        ("instance", Some(instance.id.to_string())),
        (
            "subscription",
            Some(format!(
                "{}, version {}",
                instance.subscription, instance.flow_version
            )),
        ),
        (
            "state",
            Some(format!(
                "{} since {}",
                instance.state.as_str(),
                to_the_second(instance.changed_at)
            )),
        ),
        ("key", instance.key.clone()),
        (
            "records",
            window.as_ref().map(|_| instance.records.to_string()),
        ),
        ("window", window),
        ("revision", revision(instance)),
        (
            "redrives",
            (instance.generation > 0).then(|| instance.generation.to_string()),
        ),
        ("error", instance.error.clone()),
    ];
    for (name, value) in facts
        .iter()
        .filter_map(|(name, value)| Some((name, value.as_ref()?)))
    {
        out.line(format_args!("{name:<14}{value}"))?;
    }
    out.line("")?;
    if detail.attempts.is_empty() {
        out.line("The journal has no attempt at a step.")?;
    } else if detail.is_truncated {
        out.line("Earlier attempts are left out.")?;
    }
    let mut table = Table::new(&[
        ("step", Left),
        ("generation", Right),
        ("attempt", Right),
        ("started", Left),
        ("took", Right),
        ("outcome", Left),
        ("error", Left),
    ]);
    detail
        .attempts
        .iter()
        .try_for_each(|attempt| table.row(out, attempt_cells(attempt)))?;
    Ok(table.flush(out)?)
}

fn attempt_cells(attempt: &StepAttempt) -> Vec<String> {
    vec![
        attempt.step.clone(),
        attempt.generation.to_string(),
        attempt.attempt.to_string(),
        attempt.started_at.to_string(),
        or_blank(
            attempt
                .duration_us
                .map(|micros| format!("{:.1?}", Duration::from_micros(micros))),
        ),
        attempt.outcome.as_str().into(),
        or_blank(attempt.error.as_ref()),
    ]
}

/// People often give a flow's name in place of an id.
pub(super) fn instance_id(text: &str) -> Result<Uuid, &'static str> {
    text.parse()
        .map_err(|_| "this is not an instance's id; `flowx instances` lists the ids")
}
