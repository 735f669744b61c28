//! `flowx status`.

use std::collections::BTreeMap;

use flowx_hosting::status::{
    FeedStatus, LaneStatus, SinkStatus, SubscriptionStatus, Usage, Windows,
};
use flowx_spec::format_duration;
use indicatif::{HumanBytes, HumanCount};

use super::connect;
use super::listing::{or_blank, to_the_second};
use crate::error::Error;
use crate::terminal::Align::{Left, Right};
use crate::terminal::{Out, Table};

/// How many lanes of a subscription are listed unasked.
const LANES: usize = 16;

#[derive(clap::Args)]
pub struct Args {
    /// Only this flow or subscription
    #[arg(value_name = "FLOW[/NAME]")]
    subscription: Option<String>,
    /// List every lane, and not only the 16 that are furthest behind
    #[arg(long)]
    all_lanes: bool,
    /// Print one JSON object, with every lane
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args, out: &mut Out) -> Result<(), Error> {
    let (servers, admin) = connect()?;
    let status = servers.call(admin.status(args.subscription.as_deref()))?;
    if args.json {
        return Ok(out.json(&status)?);
    }
    for subscription in &status.subscriptions {
        out.line(format_args!(
            "{}: {}",
            subscription.name,
            subscription.state.as_str()
        ))?;
        out.line(format_args!("  {}", subscription.waiting_for.sentence))?;
        for wait in &subscription.also {
            out.line(format_args!("  Also: {}", wait.sentence))?;
        }
        out.line("")?;
        for (name, value) in facts(subscription)
            .into_iter()
            .filter(|(_, value)| !value.is_empty())
        {
            out.line(format_args!("  {name:<10}  {value}"))?;
        }
        out.line("")?;
        lanes(&subscription.lanes, args.all_lanes, out)?;
    }
    if status.subscriptions.is_empty() {
        out.line("This journal has no subscription yet.")?;
    }
    let nodes: Vec<_> = status.nodes.iter().map(|node| &*node.name).collect();
    Ok(match nodes[..] {
        [] => out.line("No host is running."),
        _ => out.line(format_args!("Hosts: {}", nodes.join(", "))),
    }?)
}

fn facts(status: &SubscriptionStatus) -> Vec<(&'static str, String)> {
    let Windows {
        open,
        waiting,
        running,
        pending,
        queued,
        parked,
        ..
    } = status.windows;
    let states = [
        ("open", open),
        ("waiting", waiting),
        ("running", running),
        ("pending", pending),
        ("queued", queued),
        ("parked", parked),
    ];
    let by_name = |counts: &BTreeMap<String, u64>| {
        listed(counts.iter().map(|(name, count)| (&**name, *count)))
    };
    let join = status.join.map(|join| {
        listed([
            ("matched", join.matched),
            ("unmatched", join.unmatched),
            ("with a null key", join.null_keys),
            ("evicted", join.evicted),
        ])
    });
    let delivery = status
        .effective_delivery
        .map(|effective| match status.requested_delivery {
            Some(requested) => format!("{effective}; {requested} is requested"),
            None => effective.to_string(),
        });
    let written = status
        .shares
        .iter()
        .filter_map(|share| share.checkpointed_at)
        .max();
    // The holder of a share that has lanes is in their table.
    let laneless = status
        .shares
        .iter()
        .find(|share| status.lanes.iter().all(|lane| lane.share != share.number));
    let holder = or_blank(laneless.and_then(|share| share.holder.as_ref()));
    let (counted, held) = if status.lanes.is_empty() {
        ("instances", "holder")
    } else {
        ("windows", "merged by")
    };
    vec![
        (counted, listed(states)),
        ("channel", usage(status.channel, "entries")),
        (
            "resident",
            if status.lanes.is_empty() {
                String::new()
            } else {
                usage(status.resident, "records")
            },
        ),
        ("diverted", by_name(&status.diverted)),
        ("malformed", status.malformed.join(" | ")),
        ("removed", by_name(&status.removed)),
        ("join", or_blank(join)),
        ("feeds", feeds(&status.feeds)),
        ("sinks", sinks(&status.sinks)),
        ("fed by", status.fed_by.join(", ")),
        (
            "events",
            listed([
                ("not yet relayed", status.unsent_events),
                ("read again and left out", status.repeats),
            ]),
        ),
        (
            "checkpoint",
            or_blank(written.map(|at| format!("written {}", to_the_second(at)))),
        ),
        ("delivery", or_blank(delivery)),
        (held, holder),
    ]
}

fn feeds(feeds: &[FeedStatus]) -> String {
    let line = |feed: &FeedStatus| {
        let mut parts = vec![format!("{} spooled", HumanCount(feed.spooled))];
        parts.extend((feed.gaps > 0).then(|| crate::terminal::counted(feed.gaps, "gap")));
        parts.extend((feed.dropped > 0).then(|| format!("{} dropped", HumanCount(feed.dropped))));
        let holds = feed.hold.iter();
        parts.extend(holds.map(|hold| {
            format!(
                "the {} {} holds {}",
                hold.kind,
                hold.name,
                HumanBytes(hold.bytes)
            )
        }));
        format!("{}: {}", feed.name, parts.join(", "))
    };
    feeds.iter().map(line).collect::<Vec<_>>().join("; ")
}

fn sinks(sinks: &[SinkStatus]) -> String {
    let line = |sink: &SinkStatus| {
        format!(
            "{}: {} waiting, {} refused",
            sink.name,
            HumanCount(sink.waiting),
            HumanCount(sink.refused)
        )
    };
    sinks.iter().map(line).collect::<Vec<_>>().join("; ")
}

/// `3 open, 1 parked`, without those that are 0.
fn listed<'a>(counts: impl IntoIterator<Item = (&'a str, u64)>) -> String {
    let counts = counts.into_iter().filter(|(_, count)| *count > 0);
    counts
        .map(|(name, count)| format!("{} {name}", HumanCount(count)))
        .collect::<Vec<_>>()
        .join(", ")
}

fn usage(usage: Usage, unit: &str) -> String {
    if usage.max_records == 0 {
        return String::new();
    }
    let records = HumanCount(usage.records);
    let max_records = HumanCount(usage.max_records);
    format!(
        "{records} of {max_records} {unit}, {} of {}",
        HumanBytes(usage.bytes),
        HumanBytes(usage.max_bytes)
    )
}

fn lanes(lanes: &[LaneStatus], lists_all: bool, out: &mut Out) -> Result<(), Error> {
    if lanes.is_empty() {
        return Ok(());
    }
    let mut shown: Vec<_> = lanes.iter().collect();
    if !lists_all && shown.len() > LANES {
        shown.sort_by_key(|lane| lane.watermark);
        shown.truncate(LANES);
    }
    let names = [
        "lane",
        "stream",
        "state",
        "holder",
        "watermark",
        "lag",
        "behind",
        "silent",
        "trim margin",
        "resumes after",
    ];
    let is_number = |name| matches!(name, "lag" | "behind" | "silent" | "trim margin");
    let mut table =
        Table::new(&names.map(|name| (name, if is_number(name) { Right } else { Left })));
    let span = |seconds: Option<f64>| {
        or_blank(seconds.map(|seconds| format_duration((seconds as i64).saturating_mul(1_000_000))))
    };
    for lane in &shown {
        let cells = vec![
            format!("{} {}", lane.number, or_blank(lane.input.as_ref()))
                .trim_end()
                .to_owned(),
            lane.stream.clone(),
            lane.state.as_str().into(),
            or_blank(lane.holder.as_ref()),
            or_blank(lane.watermark.map(to_the_second)),
            or_blank(lane.lag.entries.map(HumanCount)),
            span(lane.lag.seconds),
            span(lane.silent_seconds),
            or_blank(
                lane.trimming
                    .filter(|at| at.removed > 0)
                    .map(|at| HumanCount(at.margin)),
            ),
            or_blank(lane.checkpoint.as_ref().map(|at| &at.resume)),
        ];
        table.row(out, cells)?;
    }
    table.flush(out)?;
    if shown.len() < lanes.len() {
        out.line(format_args!(
            "These {LANES} of {} lanes are furthest behind; --all-lanes lists all.",
            lanes.len()
        ))?;
    }
    Ok(out.line("")?)
}
