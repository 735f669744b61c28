//! What the journal says of the flows that emit to a share's streams.
//!
//! A lane acts on what it reads here, so the reading is done in a transaction of the share's own. If the
//! journal then goes back to before what was read, it loses that commit too, and the term ends.

use std::collections::BTreeMap;
use std::sync::Arc;

use flowx_engine::chain::{Feed, Holes};
use flowx_engine::intake::Standing;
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
                .filter(|share| share.emitter != Emitter::TakenOver);
            if let Some(share) = deployed.find(|share| share.port != input.port) {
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

    /// The origins in a lane's stream that began before this time, each with its count.
    pub fn origins_before(&self, input: usize, stream: &str, time: i64) -> Vec<(i64, u64)> {
        let counters = self
            .shares(input)
            .filter_map(|share| share.progress.counters.get(stream));
        let older = counters.filter(|counter| counter.since < time);
        older
            .map(|counter| (counter.origin, counter.count))
            .collect()
    }

    /// The times for which some flow upstream has no results, or partial ones.
    pub fn holes(&self) -> Holes {
        let mut holes = Holes::default();
        for input in (0..self.of_inputs.len()).filter(|input| self.is_chained(*input)) {
            self.shares(input)
                .for_each(|share| holes.extend(&share.progress.promise.holes));
            // The end of a backfill cuts nothing short while another flow goes on.
            let deployed = self
                .shares(input)
                .filter(|share| share.emitter == Emitter::Windows);
            let cuts: Option<Vec<i64>> = deployed.map(|share| share.progress.promise.cut).collect();
            if let Some(cut) = cuts.into_iter().flatten().max() {
                holes.add(cut..END_OF_TIME);
            }
        }
        holes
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
            Emitter::TakenOver => END_OF_TIME,
            Emitter::Windows | Emitter::Callers => share.progress.promise.frontier,
        },
        excused: excused.map_or(0, |(_, count)| *count),
        has_passed_excused: false,
    }
}
