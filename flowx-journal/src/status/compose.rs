//! The one function that makes a status, of the journal's rows and the nodes' reports.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use flowx::EventTime;
use flowx_engine::windowing::{END_OF_TIME, LaneCheckpoint, NO_WATERMARK};

use super::chain::Chains;
use super::report::{InputOutline, LaneOutline, LaneReport, Report, ShareReport};
use super::survey::{NodeRow, ShareRow, SubscriptionRow, Survey};
use super::{
    JoinTotals, Lag, LanePosition, LaneStatus, NodeStatus, Reason, ShareStatus, State, Status,
    SubscriptionStatus, Trimming, Usage, Wait, Windows, faults, progress, stall,
};

const MAX_ALSO: usize = 8;
const MAX_MALFORMED: usize = 4;

/// A subscription's rows, each with what its holder reports.
pub(super) struct View<'a> {
    pub survey: &'a Survey,
    pub row: &'a SubscriptionRow,
    pub shares: Vec<ShareView<'a>>,
    pub lanes: Vec<LaneView<'a>>,
}

pub(super) struct ShareView<'a> {
    pub row: &'a ShareRow,
    /// The live node that holds it.
    pub node: Option<&'a NodeRow>,
    pub report: Option<(&'a Report, &'a ShareReport)>,
}

pub(super) struct LaneView<'a> {
    pub number: u16,
    pub outline: &'a LaneOutline,
    pub input: &'a InputOutline,
    /// Its index in [`View::shares`].
    pub share: usize,
    pub report: Option<&'a LaneReport>,
    pub stored: Option<&'a LaneCheckpoint>,
}

/// Works out the status from the journal's rows and the nodes' reports.
pub fn compose(survey: &Survey) -> Status {
    let node = |node: &NodeRow| NodeStatus {
        name: node.name.clone(),
        report_age_seconds: survey.age(node.renewed_at),
    };
    let mut nodes: Vec<_> = survey.nodes.iter().map(node).collect();
    let is_new =
        |row: &&SubscriptionRow| survey.subscriptions.iter().all(|asked| asked.id != row.id);
    let rows = || {
        survey
            .subscriptions
            .iter()
            .chain(survey.upstream.iter().filter(is_new))
    };
    let mut subscriptions: Vec<_> = rows().map(|row| View::new(survey, row).status()).collect();
    stall::link(
        &Chains(rows().map(|row| &row.outline).collect()),
        &mut subscriptions,
    );
    subscriptions.truncate(survey.subscriptions.len());
    nodes.sort_by(|a, b| a.name.cmp(&b.name));
    subscriptions.sort_by(|a, b| a.name.cmp(&b.name));
    Status {
        at: EventTime::from_micros(survey.now),
        journal_answers: !survey.is_stale,
        nodes,
        subscriptions,
    }
}

impl Survey {
    /// In seconds.
    pub(super) fn age(&self, time: i64) -> f64 {
        (self.now.saturating_sub(time).max(0) / 1_000) as f64 / 1e3
    }
}

impl<'a> ShareView<'a> {
    fn new(survey: &'a Survey, subscription: i64, row: &'a ShareRow) -> Self {
        let report_of = |node: &'a NodeRow| {
            let report = node
                .reports
                .iter()
                .find(|report| report.subscription == subscription)?;
            Some((
                report,
                report
                    .shares
                    .iter()
                    .find(|share| share.number == row.number)?,
            ))
        };
        let holder = row
            .lease
            .as_ref()
            .filter(|lease| lease.expires_at > survey.now)
            .map(|lease| lease.holder);
        let holds = |node: &&'a NodeRow| {
            Some(node.holder) == holder || (node.is_local && report_of(node).is_some())
        };
        let node = survey.nodes.iter().find(holds);
        Self {
            row,
            node,
            report: node.and_then(report_of),
        }
    }

    pub fn live(&self) -> Option<&'a ShareReport> {
        self.report.map(|(_, share)| share)
    }
}

impl LaneView<'_> {
    pub fn watermark(&self) -> i64 {
        // A rebuilt scan is behind its checkpoint until it has read that far again.
        let stored = self.stored.map(|stored| stored.mark.settled.watermark);
        self.report
            .and_then(|report| report.watermark)
            .max(stored)
            .unwrap_or(NO_WATERMARK)
    }

    pub fn trimming(&self) -> Option<Trimming> {
        let extent = self.report?.extent?;
        let resume = self.stored?.mark.resume.cursor.ordinal;
        let removed = extent.added.saturating_sub(extent.length);
        Some(Trimming {
            margin: resume.saturating_sub(removed),
            length: extent.length,
            removed,
        })
    }
}

impl Reason {
    fn state(self) -> State {
        match self {
            Self::Paused => State::Paused,
            Self::Stopped => State::Stopped,
            Self::DeadHolder | Self::NoHost => State::Unserved,
            Self::Nothing => State::Completed,
            fault if fault < Self::Starting => State::Blocked,
            _ => State::Running,
        }
    }
}

fn time(watermark: i64) -> Option<EventTime> {
    (watermark != NO_WATERMARK && watermark != END_OF_TIME)
        .then(|| EventTime::from_micros(watermark))
}

fn total<'a>(counts: impl Iterator<Item = &'a BTreeMap<String, u64>>) -> BTreeMap<String, u64> {
    let mut total = BTreeMap::new();
    counts
        .flatten()
        .for_each(|(name, count)| *total.entry(name.clone()).or_default() += count);
    total
}

impl<'a> View<'a> {
    fn new(survey: &'a Survey, row: &'a SubscriptionRow) -> Self {
        let shares: Vec<_> = row
            .shares
            .iter()
            .map(|share| ShareView::new(survey, row.id, share))
            .collect();
        let lane = |(number, outline): (u16, &'a LaneOutline)| {
            let share = shares
                .iter()
                .position(|share| share.row.number == outline.share)?;
            let live = shares[share].live();
            let checkpoint = shares[share].row.checkpoint.as_ref();
            Some(LaneView {
                number,
                outline,
                input: row.outline.inputs.get(outline.input)?,
                share,
                report: live.and_then(|live| live.lanes.iter().find(|lane| lane.number == number)),
                stored: checkpoint
                    .and_then(|stored| stored.lanes.iter().find(|lane| lane.number == number)),
            })
        };
        let lanes = (0..).zip(&row.outline.lanes).filter_map(lane).collect();
        Self {
            survey,
            row,
            shares,
            lanes,
        }
    }

    fn status(&self) -> SubscriptionStatus {
        let whole = faults::of_subscription(self);
        let mut waits = Vec::new();
        let mut shares = Vec::new();
        for (index, share) in self.shares.iter().enumerate() {
            let own = faults::of_share(self, index);
            let gravest = whole.iter().chain(&own).map(|wait| wait.reason).min();
            shares.push(ShareStatus {
                number: share.row.number,
                state: gravest.map_or(State::Running, Reason::state),
                holder: share
                    .node
                    .map(|node| &node.name)
                    .or(share.row.lease.as_ref().map(|lease| &lease.node))
                    .cloned(),
                checkpointed_at: share.row.written_at.map(EventTime::from_micros),
            });
            waits.extend(own);
        }
        let (waiting_for, also) = self.choose(
            whole
                .into_iter()
                .chain(waits)
                .chain(progress::of(self))
                .collect(),
        );
        let lanes: Vec<_> = self
            .lanes
            .iter()
            .map(|lane| self.lane(lane, &shares[lane.share]))
            .collect();

        let outline = &self.row.outline;
        let marks = || {
            self.lanes
                .iter()
                .filter_map(|lane| Some(&lane.stored?.mark))
        };
        let sum = |of: fn(&Usage) -> u64| lanes.iter().map(|lane| of(&lane.channel)).sum();
        let fullness = |usage: &Usage| {
            let part = |held: u64, limit: u64| held as f64 / limit.max(1) as f64;
            part(usage.records, usage.max_records).max(part(usage.bytes, usage.max_bytes))
        };
        let residents = self
            .shares
            .iter()
            .filter_map(|share| Some(share.report?.0.resident));
        SubscriptionStatus {
            name: outline.name.clone(),
            state: waiting_for.reason.state(),
            waiting_for,
            also,
            watermark: self
                .lanes
                .iter()
                .map(LaneView::watermark)
                .min()
                .and_then(time),
            lag: Lag {
                entries: lanes
                    .iter()
                    .filter_map(|lane| lane.lag.entries)
                    .reduce(u64::saturating_add),
                seconds: lanes
                    .iter()
                    .filter_map(|lane| lane.lag.seconds)
                    .reduce(f64::max),
            },
            trimming: lanes
                .iter()
                .filter_map(|lane| lane.trimming)
                .min_by_key(|at| (at.removed == 0, at.margin)),
            channel: Usage {
                records: sum(|usage| usage.records),
                max_records: sum(|usage| usage.max_records),
                bytes: sum(|usage| usage.bytes),
                max_bytes: sum(|usage| usage.max_bytes),
            },
            resident: residents
                .max_by(|a, b| fullness(a).total_cmp(&fullness(b)))
                .unwrap_or_default(),
            windows: self.windows(),
            diverted: total(marks().map(|mark| &mark.diverted)),
            malformed: self.malformed(),
            removed: total(marks().map(|mark| &mark.removed)),
            repeats: marks().map(|mark| mark.repeats).sum(),
            fed_by: Vec::new(),
            join: outline.is_join.then(|| self.join()),
            unsent_events: self.row.unsent,
            sinks: self.row.sinks.clone(),
            feeds: self.row.feeds.clone(),
            requested_delivery: outline.requested,
            effective_delivery: outline.effective,
            shares,
            lanes,
        }
    }

    /// The gravest wait, and one of each other kind that needs attention.
    fn choose(&self, mut waits: Vec<Wait>) -> (Wait, Vec<Wait>) {
        waits.sort_by_key(|wait| wait.reason);
        let mut kinds = waits.chunk_by(|a, b| a.reason == b.reason).map(|alike| {
            let mut first = alike[0].clone();
            let others = alike.len() - 1;
            if others > 0 && first.reason < Reason::Steps && first.reason != Reason::Stopped {
                first.sentence += &format!(" The same holds for {others} more.");
            }
            first
        });
        let gravest = kinds.next().unwrap_or_else(|| faults::unserved(self));
        // A pause or a stop explains why nobody holds the leases.
        let is_news = |wait: &Wait| {
            wait.reason < Reason::Starting
                && (wait.reason != Reason::NoHost || gravest.reason > Reason::Stopped)
        };
        let also = kinds
            .filter(is_news)
            .chain(faults::warnings(self))
            .take(MAX_ALSO)
            .collect();
        (gravest, also)
    }

    fn lane(&self, lane: &LaneView<'_>, share: &ShareStatus) -> LaneStatus {
        let live = lane.report.cloned().unwrap_or_default();
        let mark = lane.stored.map(|stored| &stored.mark);
        let (max_records, max_bytes) = self.shares[lane.share]
            .report
            .map_or((0, 0), |(report, _)| report.channel);
        LaneStatus {
            number: lane.number,
            input: Some(lane.input.name.clone()).filter(|name| !name.is_empty()),
            partition: lane.outline.partition,
            stream: lane.outline.stream.clone(),
            share: share.number,
            state: share.state,
            holder: share.holder.clone(),
            watermark: time(lane.watermark()),
            lag: live.lag,
            trimming: lane.trimming(),
            silent_seconds: live.silent,
            entries: live
                .entries
                .max(mark.map_or(0, |mark| mark.settled.cursor.ordinal)),
            channel: Usage {
                records: live.channel.0,
                max_records,
                bytes: live.channel.1,
                max_bytes,
            },
            checkpoint: mark.map(|mark| LanePosition {
                resume: mark.resume.cursor.id.to_string(),
                settled: mark.settled.cursor.id.to_string(),
            }),
            diverted: mark.map(|mark| mark.diverted.clone()).unwrap_or_default(),
        }
    }

    fn malformed(&self) -> Vec<String> {
        let mut all: Vec<_> = self
            .lanes
            .iter()
            .filter_map(|lane| lane.stored)
            .flat_map(|lane| &lane.malformed)
            .collect();
        all.sort_by_key(|found| Reverse(found.entry));
        let mut seen = BTreeSet::new();
        let causes = all
            .into_iter()
            .map(|found| &found.cause)
            .filter(|cause| seen.insert(*cause));
        causes.take(MAX_MALFORMED).cloned().collect()
    }

    fn windows(&self) -> Windows {
        let sum = |of: fn(&ShareReport) -> u64| {
            self.shares.iter().filter_map(ShareView::live).map(of).sum()
        };
        Windows {
            open: sum(|share| share.lanes.iter().map(|lane| lane.open).sum()),
            waiting: sum(|share| share.waiting),
            running: sum(|share| share.running.saturating_sub(share.pending)),
            pending: sum(|share| share.pending),
            queued: self.row.queued,
            parked: self.row.parked,
        }
    }

    fn join(&self) -> JoinTotals {
        let counts = self
            .row
            .shares
            .iter()
            .filter_map(|share| Some(share.checkpoint.as_ref()?.joined));
        counts.fold(JoinTotals::default(), |total, counts| JoinTotals {
            matched: total.matched + counts.matched,
            unmatched: total.unmatched + counts.unmatched,
            null_keys: total.null_keys + counts.null_keys,
            evicted: total.evicted + counts.evicted,
        })
    }
}
