//! The sentences for a subscription in which nothing fails: what the next window waits for.

use flowx_engine::trigger::Share;
use flowx_engine::windowing::{END_OF_TIME, NO_WATERMARK};
use flowx_spec::{MAX_TIME, format_duration, format_time};

use super::compose::{LaneView, View};
use super::report::Mover;
use super::{Reason, Wait};

/// After this many seconds, a silence or a running instance is worth a word.
const LONG: f64 = 10.0;
/// Entries that have waited this many seconds are a backlog.
const BEHIND: f64 = 2.0;

/// To the second, or to the minute from an hour on.
pub(super) fn span(seconds: f64) -> String {
    let unit = if seconds >= 3600.0 { 60 } else { 1 };
    format_duration((seconds as i64 / unit * unit).saturating_mul(1_000_000))
}

pub(super) fn counted(count: u64, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}

impl LaneView<'_> {
    pub(super) fn name(&self) -> String {
        let input = Some(&self.input.name)
            .filter(|name| !name.is_empty())
            .map(|name| format!("input `{name}`"));
        let partition = self
            .outline
            .partition
            .map(|partition| format!("partition {partition}"));
        match input
            .into_iter()
            .chain(partition)
            .collect::<Vec<_>>()
            .join(", ")
        {
            which if which.is_empty() => format!("`{}`", self.outline.stream),
            which => format!("`{}` ({which})", self.outline.stream),
        }
    }

    fn silence(&self) -> Option<f64> {
        self.report?.silent
    }

    fn backlog(&self) -> Option<Wait> {
        let lag = self.report?.lag;
        let entries = lag.entries?;
        let seconds = lag.seconds.filter(|seconds| *seconds >= BEHIND)?;
        let count = counted(entries, "entry", "entries");
        let sentence = format!(
            "It is catching up with {count} of {}, the oldest from {} ago.",
            self.name(),
            span(seconds)
        );
        Some(Wait {
            lane: Some(self.number),
            ..Wait::new(Reason::Backlog, sentence).lasting(seconds)
        })
    }
}

/// What each served share, or a fold's shares together, wait for; the longest wait first.
pub(super) fn of(view: &View<'_>) -> Vec<Wait> {
    let is_merged = view
        .shares
        .iter()
        .any(|share| share.row.number == Share::MERGE);
    let mut waits = Vec::new();
    for (index, share) in view.shares.iter().enumerate() {
        let Some(report) = share.live() else { continue };
        if report.is_outbox_full {
            let sentence =
                "It waits for its sinks, which take rows more slowly than it sends them.";
            waits.push(view.of_share(index, Wait::new(Reason::Steps, sentence)));
        } else if report.waiting > 0 || report.busy >= LONG {
            let sentence = format!(
                "It waits for steps: {} running, {} waiting for a slot, and none has ended for {}.",
                counted(report.running, "instance is", "instances are"),
                report.waiting,
                span(report.busy)
            );
            waits.push(view.of_share(
                index,
                Wait::new(Reason::Steps, sentence).lasting(report.busy),
            ));
        }
        let lanes: Vec<_> = view
            .lanes
            .iter()
            .filter(|lane| is_merged || lane.share == index)
            .collect();
        match share.row.number {
            Share::MERGE => waits.push(next_window(&lanes, &view.row.partial_ends)),
            _ if is_merged => {}
            _ if view.row.outline.has_cuts => waits.extend(lanes.iter().map(|lane| next_cut(lane))),
            _ => waits.push(next_window(&lanes, report.first_waiting.as_slice())),
        }
    }
    waits.sort_by(|a, b| {
        b.seconds
            .unwrap_or(0.0)
            .total_cmp(&a.seconds.unwrap_or(0.0))
    });
    waits
}

fn next_cut(lane: &LaneView<'_>) -> Wait {
    lane.backlog().unwrap_or_else(|| Wait {
        lane: Some(lane.number),
        seconds: lane.silence(),
        ..Wait::new(
            Reason::Input,
            format!("It waits for records on {}.", lane.name()),
        )
    })
}

/// `closed` has the ends of windows that some of these lanes have closed.
fn next_window(lanes: &[&LaneView<'_>], closed: &[i64]) -> Wait {
    // An optional lane trails the others by design, and holds a window only while it has a backlog.
    let holding = lanes
        .iter()
        .filter(|lane| !lane.input.optional || lane.backlog().is_some());
    let Some(slowest) = holding.min_by_key(|lane| lane.watermark()) else {
        return Wait::new(Reason::Input, "It waits for callers.");
    };
    if let Some(backlog) = slowest.backlog() {
        return backlog;
    }
    let ends = lanes
        .iter()
        .filter_map(|lane| lane.report?.due)
        .chain(closed.iter().copied());
    let Some(due) = ends.filter(|end| *end > slowest.watermark()).min() else {
        return no_window(slowest);
    };

    let name = slowest.name();
    let input = slowest.input;
    let silence = slowest.silence();
    let needed = format_time(due.saturating_add(input.lag).min(MAX_TIME));
    let mut sentence = match input.mover {
        Mover::Records => {
            format!("The next window closes once a record at or after {needed} arrives on {name}.")
        }
        Mover::Source => {
            format!("The next window closes once the source gives {name} a watermark of {needed}.")
        }
        Mover::End => format!("Its windows close when {name} ends."),
    };
    let passed = lanes.iter().filter(|lane| lane.watermark() >= due).count();
    if passed > 0 {
        sentence += &format!(
            " {passed} of {} lanes have passed that window.",
            lanes.len()
        );
    }
    let long_silence = silence.filter(|seconds| *seconds >= LONG);
    if let Some(seconds) = long_silence {
        let way_on = match input.idle {
            Some(idle) => format!(
                "after {} of silence, `idle` moves event time on at clock pace",
                format_duration(idle)
            ),
            None if lanes.len() > 1 && !input.name.is_empty() => {
                "`idle` or `optional` on the input would close it".into()
            }
            None => "`idle` on the trigger would close it".into(),
        };
        sentence += &format!(
            " Nothing has arrived there for {}; {way_on}.",
            span(seconds)
        );
    }
    let reason = match long_silence {
        _ if passed > 0 => Reason::SlowLane,
        Some(_) => Reason::SilentStream,
        None => Reason::Input,
    };
    Wait {
        lane: Some(slowest.number),
        seconds: silence,
        ..Wait::new(reason, sentence)
    }
}

fn no_window(lane: &LaneView<'_>) -> Wait {
    let diverted = lane
        .stored
        .into_iter()
        .flat_map(|stored| &stored.mark.diverted);
    let commonest = diverted
        .max_by_key(|(_, count)| **count)
        .filter(|_| lane.watermark() == NO_WATERMARK);
    let name = lane.name();
    let sentence = match (commonest, lane.silence()) {
        _ if lane.watermark() == END_OF_TIME => {
            "Its input has ended, and it finishes the last windows.".into()
        }
        (Some((reason, count)), _) => {
            format!(
                "No record of {name} has reached a window, and the side output has {count} as `{reason}`."
            )
        }
        _ if lane
            .report
            .is_some_and(|report| report.entries == 0 && report.channel.0 == 0) =>
        {
            format!(
                "It waits for the first entry of {name}; if a producer is running, check its key and its server."
            )
        }
        (None, Some(seconds @ LONG..)) => {
            format!(
                "No window is open, and nothing has arrived on {name} for {}.",
                span(seconds)
            )
        }
        _ => format!("No window is open; it waits for records on {name}."),
    };
    Wait {
        lane: Some(lane.number),
        seconds: lane.silence(),
        ..Wait::new(Reason::Input, sentence)
    }
}
