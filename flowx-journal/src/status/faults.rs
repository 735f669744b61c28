//! The sentences for what keeps a subscription from being served, or fails while it is.

use std::borrow::Cow;

use flowx_engine::trigger::Share;
use flowx_engine::windowing::END_OF_TIME;
use flowx_spec::format_time;

use super::compose::{LaneView, View};
use super::feeds::held_back;
use super::progress::{counted, span};
use super::report::{Halt, ShareReport};
use super::survey::LeaseRow;
use super::{Reason, Wait};
use crate::Code;

/// A node reports at least every 2 s. One that has not for this many seconds is taken for dead.
const OVERDUE: f64 = 6.0;

/// FlowX composes the whole message of these. Another may quote a payload, a path or a server.
const QUOTABLE: [Code; 8] = [
    Code::Trimmed,
    Code::WindowOverflow,
    Code::JoinRecords,
    Code::JoinBytes,
    Code::JoinMatches,
    Code::DeclarationChanged,
    Code::LateRecord,
    Code::TooManyParked,
];

/// A subscription's name as one word of a shell's command.
pub fn argument(name: &str) -> Cow<'_, str> {
    if name
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"._-/:".contains(&byte))
    {
        name.into()
    } else {
        format!("'{}'", name.replace('\'', r"'\''")).into()
    }
}

impl Wait {
    pub(super) fn new(reason: Reason, sentence: impl Into<String>) -> Self {
        Self {
            reason,
            sentence: sentence.into(),
            ..Self::default()
        }
    }

    pub(super) fn lasting(self, seconds: f64) -> Self {
        Self {
            seconds: Some(seconds),
            ..self
        }
    }
}

impl View<'_> {
    fn argument(&self) -> Cow<'_, str> {
        argument(&self.row.outline.name)
    }

    pub fn is_served(&self) -> bool {
        self.shares.iter().any(|share| share.node.is_some())
    }

    /// A live node that would take a free lease, other than this lease's holder.
    fn candidate(&self, lease: Option<&LeaseRow>) -> Option<&str> {
        let others = self
            .survey
            .nodes
            .iter()
            .filter(|node| lease.is_none_or(|lease| lease.holder != node.holder));
        let mut live = others.filter(|node| self.survey.age(node.renewed_at) < OVERDUE);
        live.find(|node| node.offers.contains(&self.row.id))
            .map(|node| &*node.name)
    }

    /// Says which share a sentence is about, where there are several.
    pub(super) fn of_share(&self, share: usize, wait: Wait) -> Wait {
        let sentence = match self.shares[share].row.number {
            _ if self.shares.len() == 1 => wait.sentence,
            Share::MERGE => format!("Merge: {}", wait.sentence),
            number => format!("Partition {number}: {}", wait.sentence),
        };
        Wait { sentence, ..wait }
    }
}

/// What holds for every share.
pub(super) fn of_subscription(view: &View<'_>) -> Vec<Wait> {
    let row = view.row;
    let name = view.argument();
    let mut waits = Vec::new();
    if let Some(at) = row.paused_at {
        let age = view.survey.age(at);
        let now = match view.shares.iter().find_map(|share| share.node) {
            Some(node) => format!(", and {} is finishing what was running", node.name),
            None if row.is_reset => ", and it has been reset".into(),
            None => String::new(),
        };
        let sentence = format!(
            "An operator paused it {} ago{now}; `flowx resume {name}` lets it go on.",
            span(age)
        );
        waits.push(Wait::new(Reason::Paused, sentence).lasting(age));
    }
    // The journal's record of a stop says more, such as its lane and whether a loss is accepted.
    let is_recorded = |halt: &&Halt| {
        row.shares
            .iter()
            .flat_map(|share| &share.stop)
            .any(|stop| stop.code == halt.code)
    };
    let halt = row
        .refusal
        .as_ref()
        .filter(|refusal| !is_abandoned(view, refusal))
        .or(row.local_stop.as_ref().filter(|halt| !is_recorded(halt)));
    waits.extend(
        halt.filter(|_| !view.is_served())
            .map(|halt| stopped(view, halt)),
    );
    if let Some(seconds) = row.searching {
        let sentence = "Its partitions cannot be counted, as its server is down or its stream does not exist. The host tries until they can, and its log says why.";
        waits.push(Wait {
            seconds: Some(seconds),
            ..Wait::new(Reason::SourceDown, sentence)
        });
    }
    if view.survey.is_stale {
        let sentence = "The journal does not answer, so nothing can be committed. The host tries until it does; `flowx doctor` says why.";
        waits.push(Wait::new(Reason::JournalDown, sentence));
    }
    waits
}

/// Whether an earlier deploy went on for ten minutes after this one was last refused.
fn is_abandoned(view: &View<'_>, refusal: &Halt) -> bool {
    let signs = view.row.shares.iter().flat_map(|share| {
        [
            share.written_at,
            share.lease.as_ref().map(|lease| lease.expires_at),
        ]
    });
    signs
        .flatten()
        .max()
        .zip(refusal.at)
        .is_some_and(|(alive, refused)| alive - refused > 600_000_000)
}

fn stopped(view: &View<'_>, halt: &Halt) -> Wait {
    let code = &*halt.code;
    let name = view.argument();
    let what = match &halt.node {
        Some(node) => format!("The deploy on {node} was refused with {code}"),
        None => format!("It stopped with {code}"),
    };
    let lane = view
        .lanes
        .iter()
        .find(|lane| Some(lane.number) == halt.lane);
    let stream = lane.map_or("a stream".into(), LaneView::name);
    let known = Code::named(code);
    let sentence = if known.is_some_and(|known| QUOTABLE.contains(&known)) {
        let prefixes = [code, &view.row.outline.name].map(|prefix| format!("{prefix}: "));
        let cause = prefixes.iter().fold(&*halt.message, |text, prefix| {
            text.strip_prefix(prefix).unwrap_or(text)
        });
        format!("{what}: {cause}.")
    } else if known == Some(Code::Rewound) {
        format!(
            "{what}: {stream} was deleted, recreated or rolled back; restore it, or run `flowx accept-loss {name}` and restart."
        )
    } else {
        format!("{what}. The host's log has the cause, and `flowx explain {code}` the way on.")
    };
    Wait {
        code: Some(code.to_owned()),
        lane: halt.lane,
        ..Wait::new(Reason::Stopped, sentence)
    }
}

pub(super) fn unserved(view: &View<'_>) -> Wait {
    match view.candidate(None) {
        Some(node) => Wait::new(
            Reason::Starting,
            format!("{node} is about to take the lease."),
        ),
        None if view.row.is_reset => Wait::new(
            Reason::NoHost,
            "It has been reset; start a host, which begins it anew.",
        ),
        None => Wait::new(
            Reason::NoHost,
            "No host holds the lease; start one that has this flow.",
        ),
    }
}

pub(super) fn of_share(view: &View<'_>, index: usize) -> Vec<Wait> {
    let share = &view.shares[index];
    let survey = view.survey;
    let heard = share
        .node
        .filter(|node| node.is_local || survey.age(node.renewed_at) < OVERDUE);
    let has_ended = share
        .row
        .checkpoint
        .as_ref()
        .is_some_and(|stored| stored.released.watermark == END_OF_TIME);
    // A node keeps the lease of a finished share for as long as a flow downstream may need its events again.
    let stands_by = has_ended && share.live().is_none();
    let waits = match (heard, &share.row.stop, &share.row.lease) {
        (Some(node), ..) if !stands_by => failures(view, index, &node.name, share.live()),
        (None, Some(stop), None) if share.row.is_loss_accepted => {
            let sentence = format!(
                "It stopped with {}, and the loss is accepted; restart the host.",
                stop.code
            );
            return vec![Wait {
                sentence,
                ..stopped(view, stop)
            }];
        }
        (None, Some(stop), None) => return vec![stopped(view, stop)],
        _ if has_ended => {
            return vec![Wait::new(
                Reason::Nothing,
                "Its input has ended, and every window is finished.",
            )];
        }
        // Old rows cannot tell whether a lease has been renewed since.
        _ if survey.is_stale => Vec::new(),
        (_, _, Some(lease)) => vec![dead(view, lease)],
        (_, _, None) => vec![unserved(view)],
    };
    waits
        .into_iter()
        .map(|wait| view.of_share(index, wait))
        .collect()
}

fn dead(view: &View<'_>, lease: &LeaseRow) -> Wait {
    let survey = view.survey;
    let node = &lease.node;
    let next = view.candidate(Some(lease)).map_or_else(
        || "No other host has this flow; start one, which takes over from the checkpoint".into(),
        |other| format!("{other} takes over from the checkpoint"),
    );
    let age = survey.age(lease.expires_at);
    let left = lease.expires_at.saturating_sub(survey.now) as f64 / 1e6;
    let expiry = if left > 0.0 {
        format!("expires in {}", span(left))
    } else {
        format!("expired {} ago", span(age))
    };
    let sentence =
        format!("{node} has died, frozen or lost the journal, and its lease {expiry}. {next}.");
    Wait::new(Reason::DeadHolder, sentence).lasting(age)
}

fn failures(view: &View<'_>, index: usize, node: &str, report: Option<&ShareReport>) -> Vec<Wait> {
    let starting = || {
        Wait::new(
            Reason::Starting,
            format!(
                "{node} has taken the lease, and is finding its place or waiting for the trigger's `start`."
            ),
        )
    };
    let Some(report) = report else {
        return vec![starting()];
    };
    let outage = |reason, seconds: Option<f64>, what: &str, effect: &str| {
        let length = span(seconds?);
        let sentence = format!(
            "{what} has been failing for {length}, so {effect}. It is tried until it works; the log of {node} has the error."
        );
        Some(Wait::new(reason, sentence).lasting(seconds?))
    };
    let lanes = view.lanes.iter().filter(|lane| lane.share == index);
    let sources = lanes.filter_map(|lane| {
        let down = lane.report?.down?;
        let wait = outage(
            Reason::SourceDown,
            Some(down),
            &format!("Reading {}", lane.name()),
            "nothing new comes in",
        )?;
        Some(Wait {
            lane: Some(lane.number),
            ..wait
        })
    });
    let step = report.failing.as_ref().map(|failing| {
        let effect = if view.lanes.is_empty() { "It keeps its slot" } else { "No record is taken" };
        let sentence = format!(
            "The step `{}` of instance {} has been failing for {} ({}; {} pending). {effect} until it succeeds; mend what the step calls, or deploy a fix. The log of {node} has the error.",
            failing.step,
            failing.instance,
            span(failing.seconds),
            counted(failing.tries.into(), "try", "tries"),
            counted(report.pending, "instance", "instances"),
        );
        Wait { instance: Some(failing.instance), ..Wait::new(Reason::FailingStep, sentence).lasting(failing.seconds) }
    });
    let others = [
        outage(
            Reason::JournalDown,
            report.journal_down,
            "Writing the journal",
            "nothing is committed",
        ),
        step,
        outage(
            Reason::FailingSideOutput,
            report.side_output_down,
            "The side output",
            "the checkpoint is held, and reading stops once its backlog is full",
        ),
        outage(
            Reason::FailingRelay,
            report.relay_down,
            "Publishing events",
            "they wait in the journal",
        ),
        (!report.is_serving).then(starting),
    ];
    let sinks = report.sinks_down.iter().filter_map(|(sink, down)| {
        let effect = if report.is_outbox_full {
            "the outbox is full and no instance begins"
        } else {
            "its rows wait in the journal"
        };
        outage(
            Reason::FailingSink,
            Some(*down),
            &format!("The sink `{sink}`"),
            effect,
        )
    });
    sources
        .chain(others.into_iter().flatten())
        .chain(sinks)
        .collect()
}

/// What holds nothing up, and still needs an operator.
pub(super) fn warnings(view: &View<'_>) -> impl Iterator<Item = Wait> {
    let row = view.row;
    let name = view.argument();
    let parked = (row.parked > 0).then(|| {
        let count = counted(row.parked, "instance is", "instances are");
        let list = format!("flowx instances --state parked --subscription {name}");
        Wait::new(
            Reason::Parked,
            format!("{count} parked; `{list}` says why, and `flowx redrive ID` runs one again."),
        )
    });
    let refused = row
        .refusal
        .as_ref()
        .or(row.local_stop.as_ref())
        .filter(|_| view.is_served());
    let refused = refused.map(|halt| Wait {
        reason: Reason::RefusedDeploy,
        ..stopped(view, halt)
    });
    let trimmed = view
        .lanes
        .iter()
        .filter_map(|lane| Some((lane, lane.trimming().filter(|at| at.removed > 0)?)));
    let near = trimmed
        .filter(|(_, at)| at.margin < at.length / 10)
        .min_by_key(|(_, at)| at.margin);
    let near = near.map(|(lane, at)| {
        let sentence = format!(
            "Entries are lost if more than {} of the {} in {} are trimmed before the checkpoint moves; unless only `flowx trim` trims it, let the stream keep more.",
            at.margin,
            at.length,
            lane.name()
        );
        Wait { lane: Some(lane.number), ..Wait::new(Reason::NearLoss, sentence) }
    });
    let jumps = view
        .lanes
        .iter()
        .filter_map(|lane| Some((lane, lane.stored?.jump?)));
    let jump = jumps.max_by_key(|(_, jump)| jump.made_late).map(|(lane, jump)| {
        let sentence = format!(
            "The record at {} of {} moved event time on to {}, and at least {} later records were late for it; check its producer's clock. `max_ahead` diverts such a record only if its time is past its arrival.",
            jump.entry,
            lane.name(),
            format_time(jump.time),
            jump.made_late
        );
        Wait { lane: Some(lane.number), ..Wait::new(Reason::TimeJump, sentence) }
    });
    let set_aside = row.sinks.iter().find(|sink| sink.refused > 0).map(|sink| {
        let count = counted(sink.refused, "row", "rows");
        let sentence = format!(
            "The sink `{}` has refused {count}; `flowx refused --subscription {name}` \
             says why, and `flowx resend` sends them again.",
            sink.name
        );
        Wait::new(Reason::RefusedRows, sentence)
    });
    let unrepaired = row.refused_repair.map(|repair| {
        let sentence = format!(
            "Repair {repair} was refused, so some windows lack what a flow upstream has recomputed; `flowx repairs` says why."
        );
        Wait::new(Reason::RefusedRepair, sentence)
    });
    [
        parked,
        set_aside,
        unrepaired,
        held_back(view),
        refused,
        near,
        jump,
    ]
    .into_iter()
    .flatten()
}
