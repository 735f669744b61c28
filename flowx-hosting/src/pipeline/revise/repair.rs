//! Carries out repairs: counts the records of some event times again, and runs their windows as revisions.
//!
//! A repair works on the windows that are behind the checkpoint, and comes back for the others once they have all
//! closed. It stores its progress after each slice of windows. A crash repeats one slice, which gives the same results.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use flowx::{EventTime, Position, Run, Uuid, Window};
use flowx_engine::chain::Feed;
use flowx_engine::windowing::{ClosedWindow, Sifted, Verdict};
use flowx_spec::{MAX_TIME, MIN_TIME};
use tokio::time::sleep;

use super::recount::{Counted, Recount, Setback, times_feeding};
use super::{LONGEST_PAUSE, SHORTEST_PAUSE, at_once, run_of, to_queue};
use crate::fault::Fault;
use crate::journal::{
    Purpose, Repair, RepairKind, RepairWrite, Repairs, RevisedWindow, RevisionWrite, State, Writes,
};
use crate::pipeline::scan_failure::scan_failure;
use crate::pipeline::term::Term;
use crate::pipeline::worker::Stream;

pub(super) struct Repairer<'a> {
    term: &'a Arc<Term>,
    stream: &'a Stream,
    /// For each repair from upstream, the events that the checkpoints have to pass first.
    awaited: HashMap<i64, Vec<(usize, Feed)>>,
}

/// One go at one repair.
struct Attempt<'a> {
    term: &'a Arc<Term>,
    stream: &'a Stream,
    journal: &'a dyn Repairs,
    repair: Repair,
    recount: Recount,
    /// The records in the table side output.
    listed: HashMap<Position, i64>,
    skipped: Vec<Position>,
}

impl<'a> Repairer<'a> {
    pub fn new(term: &'a Arc<Term>, stream: &'a Stream) -> Self {
        Self {
            term,
            stream,
            awaited: HashMap::new(),
        }
    }

    /// Goes on with the oldest repair that can, and returns whether there was one.
    pub async fn work(&mut self) -> Result<bool, Fault> {
        let term = self.term;
        let Some(journal) = term.worker.job.store.repairs() else {
            return Ok(false);
        };
        let inputs = term.worker.gauge.outline.inputs.iter();
        let streams = Vec::from_iter(inputs.map(|input| &*input.port.stream));
        let permit = term.worker.journal().await;
        let unended = journal.unended(term.fence.share, &streams).await?;
        drop(permit);
        for repair in unended {
            let Some(recount) = self.recount_for(&repair).await? else {
                continue;
            };
            let attempt = Attempt {
                term,
                stream: self.stream,
                journal,
                repair,
                recount,
                listed: HashMap::new(),
                skipped: journal.skipped(term.subscription.id).await?,
            };
            attempt.run().await?;
            return Ok(true);
        }
        Ok(false)
    }

    /// `None` while the repair waits for windows to close, or for events.
    async fn recount_for(&mut self, repair: &Repair) -> Result<Option<Recount>, Fault> {
        let watermark = self.term.revising.stored_watermark.load(SeqCst);
        let times = repair.progress.times.as_ref();
        let has_open = |times: &Range<i64>| has_open_windows(self.stream, times, watermark);
        if repair.progress.is_waiting && times.is_some_and(has_open) {
            return Ok(None);
        }
        let Some(recount) = Recount::new(self.term, self.stream).await? else {
            return Ok(None);
        };
        if repair.kind == RepairKind::Restated {
            let awaited = self.awaited.entry(repair.id);
            let awaited = awaited.or_insert_with(|| recount.feeds());
            if !awaited.iter().all(|feed| recount.has_taken(feed)) {
                return Ok(None);
            }
            self.awaited.remove(&repair.id);
        }
        Ok(Some(recount))
    }
}

fn has_open_windows(stream: &Stream, times: &Range<i64>, watermark: i64) -> bool {
    stream.registration.earliest_start(watermark) < times.end
}

impl Attempt<'_> {
    async fn run(mut self) -> Result<(), Fault> {
        let refusal = match self.go_on().await {
            Ok(()) => return Ok(()),
            Err(Setback::Fault(fault)) => return Err(fault),
            Err(Setback::Refused(why)) => why,
            Err(Setback::TooLarge(error)) => scan_failure(error).to_string(),
        };
        tracing::error!(
            "{}: repair {} is refused: {refusal}",
            self.term.held.label(),
            self.repair.id
        );
        self.repair.progress.refusal = Some(refusal);
        self.repair.progress.has_ended = true;
        self.store_progress(RepairWrite::default()).await
    }

    async fn go_on(&mut self) -> Result<(), Setback> {
        let whole_from = self.recount.locate().await?;
        self.listed = self.rejected(None).await?;
        let cut = self.recount.inherited_cut();
        if self.repair.kind == RepairKind::Recompute && self.repair.times.start < cut {
            return Err(Setback::Refused(format!(
                "the windows before {0} belong to the subscription that this one took over from; choose a range from {0} on",
                EventTime::from_micros(cut)
            )));
        }
        let times = match (self.repair.progress.times.clone(), self.repair.kind) {
            (Some(times), _) => times,
            (None, RepairKind::Resubmit) => self.find_mended(whole_from).await?,
            (None, RepairKind::Restated) => self.times_of_events(),
            (None, _) => self.repair.times.clone(),
        };
        let times = times.start.max(MIN_TIME)..times.end.min(MAX_TIME);
        self.repair.progress.times = Some(times.clone());

        let watermark = self.recount.watermark;
        let last_end = self.stream.registration.last_end_before(times.end);
        let done_through = self.repair.progress.done_through.unwrap_or(i64::MIN);
        let mut ends = done_through.max(times.start)..watermark.min(last_end);
        let needed_from = times_feeding(self.stream, &ends).start;
        if !times.is_empty() && needed_from.max(cut) < whole_from {
            return Err(Setback::Refused(format!(
                "its windows need every record from {} on, and the stream is whole only from {}, as it has been trimmed; earlier windows cannot be repaired",
                EventTime::from_micros(needed_from),
                EventTime::from_micros(whole_from)
            )));
        }
        let is_waiting = !times.is_empty() && has_open_windows(self.stream, &times, watermark);
        let last = ends.end;
        while !ends.is_empty() && !times.is_empty() {
            let is_last = ends.end == last && !is_waiting;
            match self.slice(&times, &ends, is_last).await {
                Err(Setback::TooLarge(error)) => {
                    ends = self.halved(&ends).ok_or(Setback::TooLarge(error))?;
                }
                outcome => {
                    outcome?;
                    let length = ends.end - ends.start;
                    ends = ends.end..last.min(ends.end + length);
                }
            }
        }
        self.repair.progress.is_waiting = is_waiting;
        self.repair.progress.has_ended = !is_waiting;
        Ok(self.store_progress(RepairWrite::default()).await?)
    }

    /// `None` if all its windows end together.
    fn halved(&self, ends: &Range<i64>) -> Option<Range<i64>> {
        let registration = &self.stream.registration;
        let first = registration.boundary_after(ends.start)?;
        let second = registration.boundary_after(first)?;
        (second <= ends.end).then(|| ends.start..first.max(ends.start.midpoint(ends.end)))
    }

    async fn rejected(&mut self, reason: Option<&str>) -> Result<HashMap<Position, i64>, Setback> {
        let ids = &self.term.ids;
        let subscription = format!("{}/{}", ids.flow, ids.first_name);
        Ok(self
            .journal
            .rejected_positions(&subscription, reason)
            .await?)
    }

    /// The times that the events of the windows upstream can have.
    fn times_of_events(&self) -> Range<i64> {
        let trigger = &self.stream.registration.trigger;
        let upstream = &self.repair.times;
        self.recount.upstreams.times_of_events(trigger, upstream)
    }

    /// Returns the times of the rejected records that can now be placed. Those that a stage now removes are no longer listed.
    async fn find_mended(&mut self, whole_from: i64) -> Result<Range<i64>, Setback> {
        let reason = self.repair.reason.clone();
        let offered = self.rejected(reason.as_deref()).await?;
        let stream = self.stream;
        let cut = self.recount.inherited_cut();
        let mut times: Option<Range<i64>> = None;
        let mut removed = HashMap::new();
        let survey = |position: Position, sifted: &Sifted| {
            match (find(&offered, position), sifted) {
                (Some((seq, listed)), Sifted::Removed) if listed == position => {
                    removed.insert(seq, listed);
                }
                // A record whose windows cannot be read whole stays listed, and holds up no other.
                (Some(_), Sifted::Record(own))
                    if own.start >= cut && times_feeding(stream, own).start >= whole_from =>
                {
                    let all = times.get_or_insert(own.clone());
                    *all = all.start.min(own.start)..all.end.max(own.end);
                }
                _ => {}
            }
            Verdict::Ignore
        };
        self.recount.read(survey).await?;
        self.repair.progress.taken_in += removed.len() as u64;
        self.store_progress(RepairWrite {
            taken_in: removed.into_iter().collect(),
            ..RepairWrite::default()
        })
        .await?;
        Ok(times.unwrap_or_default())
    }

    /// Repairs the windows of `times` that end after the start of `ends`, and by its end.
    async fn slice(
        &mut self,
        times: &Range<i64>,
        ends: &Range<i64>,
        is_last: bool,
    ) -> Result<(), Setback> {
        let mut feeding = times_feeding(self.stream, ends);
        feeding.start = feeding.start.max(self.recount.inherited_cut());
        let trigger = &self.stream.registration.trigger;
        let reach = trigger.shape.longest() + trigger.join.map_or(0, |join| join.before);
        let lifts_skips = self.repair.kind == RepairKind::Resubmit
            && self
                .repair
                .reason
                .as_deref()
                .is_none_or(|reason| reason == "skipped");
        let mut placed = Vec::new();
        let mut unreadable = None;
        let sieve = |position: Position, sifted: &Sifted| {
            let listed = find(&self.listed, position);
            match sifted {
                Sifted::Record(own) if own.end <= feeding.start || own.start >= feeding.end => {
                    Verdict::Ignore
                }
                Sifted::Record(_) if !lifts_skips && self.skipped.contains(&position) => {
                    Verdict::Ignore
                }
                Sifted::Record(own) => {
                    let is_covered = times.start <= own.start && own.end <= times.end;
                    let is_done = is_last || own.end + reach <= ends.end;
                    if let Some(listed) = listed.filter(|_| is_covered && is_done) {
                        placed.push((position, listed));
                    }
                    Verdict::Keep
                }
                Sifted::Rejected | Sifted::UnreadableEvent if listed.is_some() => Verdict::Ignore,
                Sifted::UnreadableEvent => {
                    unreadable.get_or_insert(position);
                    Verdict::Ignore
                }
                Sifted::Rejected | Sifted::Removed => Verdict::Keep,
            }
        };
        let mut counted = self.recount.read(sieve).await?;
        // An earlier deploy may have counted it, and its time is unknown. So any window could now come out short.
        if let Some(position) = unreadable {
            return Err(Setback::Refused(format!(
                "the event at {position} does not decode any more, so its window would lose it; make each field that the earlier events lack optional, and then run `flowx recompute` for this flow"
            )));
        }
        placed.retain(|(position, _)| !counted.diverted.contains(position));
        let taken_in = HashMap::<_, _>::from_iter(placed.into_iter().map(|(_, listed)| listed));

        let mut windows = self.windows_to_run(&mut counted, times, ends).await?;
        while !windows.is_empty() {
            let count = at_once(self.stream).min(windows.len());
            self.run_again(windows.drain(..count).collect()).await?;
        }
        self.listed.retain(|_, seq| !taken_in.contains_key(seq));
        self.repair.progress.done_through = Some(ends.end);
        self.repair.progress.taken_in += taken_in.len() as u64;
        let first_start = self.stream.registration.earliest_start(ends.start);
        let step = RepairWrite {
            taken_in: taken_in.into_iter().collect(),
            restated: self.emits().then_some(first_start..ends.end),
            ..RepairWrite::default()
        };
        Ok(self.store_progress(step).await?)
    }

    fn emits(&self) -> bool {
        !self.term.worker.gauge.outline.emits.is_empty()
    }

    /// The windows of a reading that are to run. One that has run and now has no record runs empty.
    async fn windows_to_run(
        &mut self,
        counted: &mut Counted,
        times: &Range<i64>,
        ends: &Range<i64>,
    ) -> Result<VecDeque<ClosedWindow>, Setback> {
        let ids = &self.term.ids;
        let is_wanted =
            |(start, end): (i64, i64)| start < times.end && ends.start < end && end <= ends.end;
        let mut past = BTreeMap::new();
        for run in self
            .journal
            .past_runs(self.term.fence.share, ends.clone())
            .await?
        {
            let [start, end] = [run.bounds.0, run.bounds.1].map(EventTime::from_micros);
            let window = Window::new(start, end);
            if is_wanted(run.bounds) {
                past.insert(ids.of(&run.key, window), (window, run));
            }
        }
        let mut windows = std::mem::take(&mut counted.windows);
        windows.retain(|closed| {
            let before = past.remove(&ids.of(&closed.key, closed.window));
            let is_same = before.is_some_and(|(_, before)| before.digest == closed.digest);
            is_wanted(closed.bounds()) && (self.repair.kind == RepairKind::Recompute || !is_same)
        });
        for (window, run) in past.into_values().filter(|(_, run)| run.count > 0) {
            let input = counted.scan.vacant(window, &run.key)?;
            windows.extend(input.map(|input| ClosedWindow {
                window,
                key: run.key,
                count: 0,
                digest: 0,
                input,
            }));
        }
        Ok(windows.into())
    }

    /// Queues a run of each window, and waits until all have ended.
    async fn run_again(&mut self, windows: Vec<ClosedWindow>) -> Result<(), Setback> {
        let term = self.term;
        let registration = &self.stream.registration;
        let ids = windows
            .iter()
            .map(|closed| term.ids.of(&closed.key, closed.window));
        let ids = Vec::from_iter(ids);
        let stored = self.once_at_rest(&ids).await?;
        // Read after the windows, since pruning raises it before it deletes one.
        let floor = self.journal.revision_floor(term.subscription.id).await?;
        let mut write = RevisionWrite {
            flow_version: term.worker.flow.plan.info.version.to_string(),
            restates: self.emits(),
            ..RevisionWrite::default()
        };
        for ((mut closed, stored), id) in windows.into_iter().zip(stored).zip(&ids) {
            let revision = stored.latest.map_or(floor, |latest| latest.revision);
            let window = closed
                .window
                .with_revision(Run::Recomputed, revision.saturating_add(1));
            registration.revise(&mut closed, window)?;
            let run = run_of(self.stream, *id, &closed, registration.keep(&closed.input)?);
            write.runs.push(to_queue(term, run, closed)?);
            let additions = stored.additions.iter();
            let covered =
                additions.filter(|(_, added)| self.recount.covers(added.lane, added.through));
            write.covered.extend(covered.map(|(seq, _)| seq));
            let parked = stored.instance.filter(|(_, state)| *state == State::Parked);
            write
                .superseded
                .extend(parked.map(|(instance, _)| instance));
        }
        term.write(Writes::Revisions(&write)).await?;
        term.held.state().submitted.notify_one();
        self.repair.progress.runs += ids.len() as u64;
        self.once_at_rest(&ids).await?;
        Ok(())
    }

    /// Waits until none of these windows has a run that is queued or running, and returns what the journal has of them.
    async fn once_at_rest(&mut self, ids: &[Uuid]) -> Result<Vec<RevisedWindow>, Fault> {
        let is_busy = |window: &RevisedWindow| {
            matches!(window.instance, Some((_, State::Queued | State::Running)))
        };
        let mut pause = SHORTEST_PAUSE;
        loop {
            let permit = self.term.worker.journal().await;
            let mut transaction = self.term.writer.begin(Purpose::Journal).await?;
            let stored = transaction.revised(ids).await?;
            transaction.rollback().await?;
            drop(permit);
            if !stored.iter().any(is_busy) {
                return Ok(stored);
            }
            sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    async fn store_progress(&mut self, step: RepairWrite) -> Result<(), Fault> {
        let step = RepairWrite {
            repair: self.repair.id,
            progress: self.repair.progress.clone(),
            ..step
        };
        self.term.write(Writes::Repair(&step)).await
    }
}

/// The row of a listed record, and the position under which it is listed. A stage may since have made several of it.
fn find(listed: &HashMap<Position, i64>, position: Position) -> Option<(i64, Position)> {
    if listed.is_empty() {
        return None;
    }
    let mut candidates = [position, position.as_decoded()].into_iter();
    candidates.find_map(|candidate| Some((*listed.get(&candidate)?, candidate)))
}
