//! Runs a fold's open windows, as the checkpoints have them, for the keys that have changed.
//!
//! Each window waits in line once, with its newest value. These runs have slots of their own, and one that
//! fails is dropped, so none of them holds up the stream.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use flowx::{Run, Uuid};
use flowx_connect::backoff::Causes;
use flowx_engine::trigger::Duty;
use flowx_engine::windowing::ClosedWindow;
use futures_util::{StreamExt, stream};
use tokio::time::{Instant, timeout_at};

use super::run_of;
use super::turns::Turn;
use crate::Error;
use crate::executor::{Ending, Instance, Waited};
use crate::fault::Fault;
use crate::journal::{NewInstance, Purpose, RevisedWindow, State, Writes};
use crate::pipeline::run::slots;
use crate::pipeline::scan_failure::scan_failure;
use crate::pipeline::term::Term;
use crate::pipeline::worker::Stream;
use crate::signals::Signal;

/// At least so many runs are numbered in one commit, if so many wait.
const AT_ONCE: usize = 64;

struct Early {
    term: Arc<Term>,
    stream: Stream,
    line: VecDeque<Uuid>,
    waiting: HashMap<Uuid, ClosedWindow>,
    /// The digest of each open window at the last look.
    seen: HashMap<Uuid, u64>,
    causes: Causes,
}

struct Numbered {
    window_id: Uuid,
    instance: Uuid,
    closed: ClosedWindow,
    turn: Arc<Turn>,
}

enum Ran {
    Ended,
    Failed(Error),
    /// It had not begun by the next look.
    Overdue(Uuid, ClosedWindow),
}

pub(super) async fn run(term: Arc<Term>, stream: Stream, interval: Duration) -> Result<(), Fault> {
    let revising = &term.revising;
    let errand = &revising.of_open;
    let mut early = Early {
        term: term.clone(),
        stream,
        line: VecDeque::new(),
        waiting: HashMap::new(),
        seen: HashMap::new(),
        causes: Causes::default(),
    };
    let mut next_look = Instant::now() + interval;
    let mut looked_for = 0;
    while !term.held.signals.has_reached(Signal::Shutdown) {
        let asked = errand.asked.load(SeqCst);
        let began = Instant::now();
        if began >= next_look || asked > looked_for {
            looked_for = asked;
            early.look().await?;
            // A look reads every open window, and should take a small share of the time.
            next_look = began + interval.max(began.elapsed() * 10);
        }
        if early.line.is_empty() {
            revising.answer(errand, looked_for);
            _ = timeout_at(next_look, errand.wake.notified()).await;
        } else {
            early.run_some(next_look).await?;
        }
    }
    Ok(())
}

impl Early {
    async fn look(&mut self) -> Result<(), Fault> {
        let term = &self.term;
        let share = term.fence.share;
        let own = (term.held.share().duty == Duty::Run).then_some(share.number);
        let journal = term.worker.journal().await;
        let stored = journal.stored_fold(share.subscription, own).await?;
        drop(journal);
        let registration = &self.stream.registration;
        let open = registration.open_windows(stored, &term.worker.provided());
        let before = std::mem::take(&mut self.seen);
        for window in open.map_err(scan_failure)? {
            let id = term.ids.of(&window.key, window.window);
            self.seen.insert(id, window.digest);
            if before.get(&id) != Some(&window.digest) && self.waiting.insert(id, window).is_none()
            {
                self.line.push_back(id);
            }
        }
        self.line.retain(|id| self.seen.contains_key(id));
        self.waiting.retain(|id, _| self.seen.contains_key(id));
        Ok(())
    }

    async fn run_some(&mut self, next_look: Instant) -> Result<(), Fault> {
        let term = self.term.clone();
        if term.outbox.rows.is_full() {
            _ = timeout_at(next_look, term.outbox.rows.room()).await;
            return Ok(());
        }
        let slots = slots(Some(&self.stream.registration), &term.worker.flow.config);
        let numbered = self.number(slots.max(AT_ONCE)).await?;
        let mut runs = Vec::new();
        for (index, numbered) in numbered.into_iter().enumerate() {
            // The first always run, so that there is progress however short the interval is.
            let begin_by = (index >= slots).then_some(next_look);
            runs.push(run_one(&term, numbered, begin_by));
        }
        let mut runs = stream::iter(runs).buffer_unordered(slots);
        let mut overdue = Vec::new();
        while let Some(ran) = runs.next().await {
            match ran? {
                Ran::Overdue(id, closed) => overdue.push((id, closed)),
                Ran::Failed(error) if self.causes.is_news(&error.to_string()) => tracing::warn!(
                    "{}: an early run has failed, and is dropped: {error}",
                    term.held.label()
                ),
                Ran::Failed(_) | Ran::Ended => {}
            }
        }
        for (id, closed) in overdue.into_iter().rev() {
            self.line.push_front(id);
            self.waiting.insert(id, closed);
        }
        Ok(())
    }

    /// Takes windows from the line, and stores the number of a run for each that is still to have one.
    async fn number(&mut self, count: usize) -> Result<Vec<Numbered>, Fault> {
        let term = &self.term;
        let mut ids = Vec::new();
        let mut windows = Vec::new();
        let mut turns = Vec::new();
        for id in self.line.drain(..count.min(self.line.len())) {
            if let Some(closed) = self.waiting.remove(&id)
                && let Some(turn) = term.revising.turns.begin(id, closed.bounds().1)
            {
                ids.push(id);
                windows.push(closed);
                turns.push(turn);
            }
        }
        let mut held = Vec::new();
        for turn in &turns {
            held.push(turn.busy.lock().await);
        }
        let _permit = term.worker.journal().await;
        let mut transaction = term.writer.begin(Purpose::Journal).await?;
        let stored = transaction.revised(&ids).await?;
        let mut runs = Vec::new();
        let mut numbered = Vec::new();
        for (index, mut closed) in windows.into_iter().enumerate() {
            let is_open = !term.earlier.is_bundled(ids[index])
                && !turns[index].superseded.has_reached(Signal::Cancel);
            let Some(revision) = next_revision(&stored[index], &closed).filter(|_| is_open) else {
                continue;
            };
            let window = closed.window.with_revision(Run::Early, revision);
            let registration = &self.stream.registration;
            registration
                .revise(&mut closed, window)
                .map_err(scan_failure)?;
            let run = run_of(&self.stream, ids[index], &closed, None);
            numbered.push(Numbered {
                window_id: ids[index],
                instance: run.instance,
                closed,
                turn: turns[index].clone(),
            });
            runs.push(run);
        }
        let writes = Writes::EarlyRuns(&runs);
        term.writer.commit(transaction, writes).await?;
        Ok(numbered)
    }
}

/// `None` if an earlier term has run the window on time, or early with the same records.
fn next_revision(stored: &RevisedWindow, open: &ClosedWindow) -> Option<u32> {
    let Some(latest) = &stored.latest else {
        return stored.instance.is_none().then_some(0);
    };
    let has_finished = matches!(stored.instance, Some((_, State::Finished)));
    let is_done = has_finished && latest.digest == open.digest;
    (latest.run == Run::Early && !is_done).then(|| latest.revision.saturating_add(1))
}

async fn run_one(term: &Term, run: Numbered, begin_by: Option<Instant>) -> Result<Ran, Fault> {
    let Numbered { closed, turn, .. } = run;
    let _busy = turn.busy.lock().await;
    if turn.superseded.has_reached(Signal::Cancel)
        || term.held.signals.has_reached(Signal::Shutdown)
    {
        return Ok(Ran::Ended);
    } else if begin_by.is_some_and(|time| time <= Instant::now()) {
        return Ok(Ran::Overdue(run.window_id, closed));
    }
    let flow = &term.worker.flow;
    let new = NewInstance {
        flow_version: flow.plan.info.version.clone(),
        key: closed.key,
        // The journal takes the bounds of an instance for those of a window that has closed.
        bounds: None,
        count: closed.count,
        digest: closed.digest,
        run: None,
    };
    let input = (closed.window, closed.input);
    let instance = Instance::of_window(flow, &term.committer, (run.instance, new), input, None)?;
    let instance = instance.until(turn.superseded.clone());
    Ok(match instance.run(|_, _| async { Waited::Leave }).await? {
        Ending::Failed(error) => Ran::Failed(error),
        Ending::Finished(_) | Ending::Interrupted => Ran::Ended,
    })
}
