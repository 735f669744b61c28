//! What the journal says of the flows that emit to a share's streams.
//!
//! A lane acts on what it reads here, so the reading is done in a transaction of the share's own. If the
//! journal then goes back to before what was read, it loses that commit too, and the term ends.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use flowx_engine::chain::{Feed, Holes};
use flowx_engine::intake::Standing;
use flowx_engine::trigger::Trigger;
use flowx_engine::windowing::END_OF_TIME;
use flowx_journal::status::chain::other_partitions;
use flowx_journal::status::report::InputOutline;

use crate::fault::Fault;
use crate::journal::{Emitter, Purpose, Upstream, Writes};
use crate::pipeline::term::Term;
use crate::{Code, Error};

pub(crate) struct Upstreams {
    term: Arc<Term>,
    /// For each input, the shares that emit to its stream.
    of_inputs: Vec<Vec<Upstream>>,
    /// How many commits of events the journal has of each term that the last stamped page named.
    commits: BTreeMap<i64, i64>,
}

impl Upstreams {
    pub async fn read(term: &Arc<Term>) -> Result<Self, Fault> {
        let inputs = term.worker.gauge.outline.inputs.len();
        let mut upstreams = Self {
            term: term.clone(),
            of_inputs: vec![Vec::new(); inputs],
            commits: BTreeMap::new(),
        };
        upstreams.poll().await?;
        Ok(upstreams)
    }

    fn inputs(&self) -> &[InputOutline] {
        &self.term.worker.gauge.outline.inputs
    }

    /// Reads the journal again, and returns whether it says anything new.
    pub async fn poll(&mut self) -> Result<bool, Fault> {
        let mut has_changed = false;
        for (input, known) in self.inputs().iter().zip(&self.of_inputs) {
            if input.keeps_stamps && !has_changed {
                has_changed = self
                    .term
                    .worker
                    .journal()
                    .await
                    .upstream(&input.port.stream)
                    .await?
                    != *known;
            }
        }
        if has_changed {
            self.take_reading().await?;
        }
        Ok(has_changed)
    }

    async fn take_reading(&mut self) -> Result<(), Fault> {
        let term = self.term.clone();
        let _permit = term.worker.journal().await;
        let mut transaction = term.writer.begin(Purpose::Journal).await?;
        for (id, commits) in &mut self.commits {
            *commits = transaction.commits_of(*id).await?;
        }
        let inputs = term
            .worker
            .gauge
            .outline
            .inputs
            .iter()
            .zip(&mut self.of_inputs);
        for (input, known) in inputs.filter(|(input, _)| input.keeps_stamps) {
            *known = transaction.upstream(&input.port.stream).await?;
            let mut deployed = known
                .iter()
                .filter(|share| matches!(share.emitter, Emitter::Windows | Emitter::Callers));
            if let Some(share) = deployed.find(|share| !input.fits(&share.port)) {
                return Err(
                    Error::new(Code::Start, other_partitions(&share.port, &input.port)).into(),
                );
            }
        }
        Ok(term.writer.commit(transaction, Writes::Nothing).await?)
    }

    /// Corrects a page's standings: a stamp of another journal says nothing, and one whose commit this journal has lost is void.
    pub async fn vouch(&mut self, standings: &mut [Standing]) -> Result<(), Fault> {
        let mut claimed = BTreeMap::<i64, i64>::new();
        for standing in &mut *standings {
            match *standing {
                Standing::Stamped(stamp) if stamp.journal == self.term.outbox.journal => {
                    let commit = claimed.entry(stamp.claim.term).or_default();
                    *commit = stamp.claim.commit.max(*commit);
                }
                _ => *standing = Standing::Foreign,
            }
        }
        if claimed
            .iter()
            .any(|(term, commit)| self.commits.get(term) < Some(commit))
        {
            self.commits = claimed;
            self.take_reading().await?;
        }
        for standing in standings {
            if let Standing::Stamped(stamp) = standing
                && self.commits.get(&stamp.claim.term) < Some(&stamp.claim.commit)
            {
                *standing = Standing::Disowned;
            }
        }
        Ok(())
    }

    /// Whether a flow could come to move the watermark of some input.
    pub fn can_be_chained(&self) -> bool {
        self.inputs().iter().any(|input| input.can_be_chained)
    }

    /// Whether other flows move this input's watermark.
    pub fn is_chained(&self, input: usize) -> bool {
        self.inputs()[input].can_be_chained
            && self.of_inputs[input]
                .iter()
                .any(|share| share.emitter == Emitter::Windows)
    }

    /// The shares whose windows emit to an input's stream.
    pub fn shares(&self, input: usize) -> impl Iterator<Item = &Upstream> {
        self.of_inputs[input]
            .iter()
            .filter(|share| share.emitter != Emitter::Callers)
    }

    /// The origins whose events a lane's stream may have lost for good, each with its count.
    ///
    /// A relay sends again only what it has receipts for, and keeps nothing from before `time`.
    pub fn beyond_recall(&self, input: usize, stream: &str, time: i64) -> Vec<(i64, u64)> {
        let lost = |share: &Upstream| {
            let counter = share.progress.counters.get(stream)?;
            (share.lacks_receipts || counter.since < time)
                .then_some((counter.origin, counter.count))
        };
        self.shares(input).filter_map(lost).collect()
    }

    /// The times, by the trigger's clock, for which some flow upstream has no results, or partial ones.
    pub fn holes(&self, trigger: &Trigger) -> Holes {
        let mut holes = Holes::default();
        for input in (0..self.of_inputs.len()).filter(|input| self.inputs()[*input].can_be_chained)
        {
            let corrected =
                |time: i64| time.saturating_add(trigger.inputs[input].clock.shift(time));
            let promises = || self.shares(input).map(|share| &share.progress.promise);
            let overhang = promises().map(|promise| promise.overhang).fold(0, i64::max);
            for hole in promises().flat_map(|promise| promise.holes.iter()) {
                holes.add(corrected(hole.start)..corrected(hole.end.saturating_add(overhang)));
            }
        }
        holes
    }

    /// The times, by the trigger's clock, that the events of the windows in this range upstream can have.
    pub fn times_of_events(&self, trigger: &Trigger, windows: &Range<i64>) -> Range<i64> {
        let mut times = windows.clone();
        for (index, input) in trigger.inputs.iter().enumerate() {
            let corrected = |time: i64| time.saturating_add(input.clock.shift(time));
            let overhangs = self
                .shares(index)
                .map(|share| share.progress.promise.overhang);
            let end = windows.end.saturating_add(overhangs.fold(0, i64::max));
            let start = corrected(windows.start).saturating_sub(trigger.lag(index));
            times = times.start.min(start)..times.end.max(corrected(end));
        }
        times
    }

    /// The latest time at which `until` has ended a flow that feeds this input.
    pub fn cut(&self, input: usize) -> Option<i64> {
        let deployed = self
            .shares(input)
            .filter(|share| share.emitter == Emitter::Windows);
        deployed
            .filter_map(|share| share.progress.promise.cut)
            .max()
    }
}

/// What an upstream share has sent to a lane's stream, given how many of each origin's events the lane is excused.
pub(crate) fn feed_of(share: &Upstream, stream: &str, excused: &[(i64, u64)]) -> Feed {
    let counter = share
        .progress
        .counters
        .get(stream)
        .copied()
        .unwrap_or_default();
    let excused = excused.iter().find(|(origin, _)| *origin == counter.origin);
    Feed {
        origin: counter.origin,
        count: counter.count,
        frontier: match share.emitter {
            Emitter::Ended | Emitter::Retired => END_OF_TIME,
            Emitter::Windows | Emitter::Callers => share.progress.promise.frontier,
        },
        excused: match share.emitter {
            Emitter::Retired => counter.count,
            _ => excused.map_or(0, |(_, count)| *count),
        },
        has_passed_excused: false,
    }
}
