//! Decides when to write the checkpoint, and which.
//!
//! The checkpointer keeps these invariants:
//!
//! - The stored checkpoint never passes work that is in flight. For held records, it is the mark from
//!   before the oldest such work. A fold's snapshot is of the present, so it is kept back until all
//!   that was produced before it is finished.
//! - It only moves forward. A rebuilt scan is behind it until that has read as far again.
//! - A snapshot has only the accumulators that changed since the one before, so each is written, in
//!   order, or else the term ends.
//! - An advance or a reading of the clock is stored before the scan acts on it. Both depend on timing,
//!   and a restart would otherwise build other windows.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use flowx::{Cursor, EntryId, EventTime};
use flowx_engine::trigger::Duty;
use flowx_engine::windowing::{Checkpoint, Malformation, Mark, Scan, Snapshot};
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use super::in_flight::{InFlight, UnitId};
use super::release::Releaser;
use super::scan_failure::scan_failure;
use super::term::Term;
use super::worker::Stream;
use crate::fault::Fault;
use crate::journal::Writes;

/// The pause before a term's first checkpoint. It doubles up to the declared interval, so
/// that faults more frequent than that interval cannot starve the checkpoint.
const FIRST_PAUSE: Duration = Duration::from_millis(20);
/// Each cause of malformed records is logged once in a term, up to this many of them.
const MAX_LOGGED_CAUSES: usize = 32;

pub(super) struct Checkpointer {
    term: Arc<Term>,
    stored: Checkpoint,
    /// Whether the checkpoint stores accumulators, and so lies where reading stands.
    is_fold: bool,
    /// A fold's snapshot, to write once all that was produced before it is done.
    deferred: Option<(UnitId, Mark, Snapshot)>,
    interval: Duration,
    pause: Duration,
    /// When to look again; `None` while nothing has happened.
    pub due: Option<Instant>,
    requests: mpsc::UnboundedReceiver<oneshot::Sender<()>>,
    /// Callers who wait for a checkpoint past all that was produced before a unit, in order.
    callers: Vec<(UnitId, oneshot::Sender<()>)>,
    /// Callers whom the deferred snapshot will satisfy.
    promised: Vec<oneshot::Sender<()>>,
    logged_causes: BTreeSet<String>,
    releaser: Arc<Releaser>,
}

impl Checkpointer {
    pub fn new(
        term: Arc<Term>,
        stored: Checkpoint,
        stream: &Stream,
        releaser: Arc<Releaser>,
    ) -> Self {
        let registration = &stream.registration;
        releaser.note(&stored);
        let worker = &term.worker;
        let trigger = &registration.trigger;
        let interval = worker.flow.config.tuning.checkpoint;
        let interval = interval.unwrap_or(trigger.checkpoint);
        // An early run shows what a checkpoint has stored.
        let interval = trigger.early.map_or(interval, |early| early.min(interval));
        term.revising.note_checkpoint(stored.released.watermark);
        let (asking, requests) = mpsc::unbounded_channel();
        *term.held.state().checkpoints() = Some(asking);
        Self {
            releaser,
            requests,
            callers: Vec::new(),
            promised: Vec::new(),
            logged_causes: BTreeSet::new(),
            is_fold: registration.fold.is_some() && term.held.share().duty != Duty::Merge,
            // Many shares start together, and would otherwise all write at once.
            pause: (FIRST_PAUSE * worker.shares.len().min(50) as u32).min(interval),
            term,
            stored,
            deferred: None,
            interval,
            due: None,
        }
    }

    /// Makes the next checkpoint due now, unless one is waiting to be written.
    pub fn hurry(&mut self) {
        if self.deferred.is_none() {
            self.due = Some(Instant::now());
        }
    }

    /// For each origin, how many of its events a lane need not wait for.
    pub fn excused(&self, lane: usize) -> &[(i64, u64)] {
        &self.stored.lanes[lane].excused
    }

    /// The end of the first window whose late records wait to be written.
    pub fn first_deferred_addition(&self) -> Option<i64> {
        let (_, _, snapshot) = self.deferred.as_ref()?;
        first_addition(snapshot)
    }

    pub fn note_progress(&mut self) {
        self.due.get_or_insert_with(|| Instant::now() + self.pause);
    }

    /// Waits until a caller asks for a checkpoint. Cancel-safe.
    pub async fn take_request(&mut self, in_flight: &InFlight) {
        let Some(caller) = self.requests.recv().await else {
            return std::future::pending().await;
        };
        // Callers may give up while an instance is pending, and must not pile up here.
        self.callers.retain(|(_, caller)| !caller.is_closed());
        self.callers.push((in_flight.horizon(), caller));
    }

    /// Writes a deferred snapshot if it is ready, and a new checkpoint if one is due.
    pub async fn tend(&mut self, scan: &mut dyn Scan, in_flight: &InFlight) -> Result<(), Fault> {
        let is_asked = self
            .callers
            .first()
            .is_some_and(|(horizon, _)| in_flight.is_done_before(*horizon));
        if self.due.take_if(|due| *due <= Instant::now()).is_some() || is_asked {
            let began = Instant::now();
            self.checkpoint(Some(scan), in_flight).await?;
            // A large snapshot takes long, and checkpoints should take a small share of the time.
            self.pause = self.pause.max(began.elapsed() * 50).min(self.interval);
            Ok(())
        } else {
            self.write_deferred(in_flight).await
        }
    }

    /// Moves the checkpoint as far as it may go. There is no `scan` when its memory is in doubt.
    pub async fn checkpoint(
        &mut self,
        scan: Option<&mut dyn Scan>,
        in_flight: &InFlight,
    ) -> Result<(), Fault> {
        let is_sound = scan.is_some();
        self.move_on(scan, in_flight).await?;
        let served = self.callers.extract_if(.., |(horizon, _)| {
            is_sound && in_flight.is_done_before(*horizon)
        });
        self.promised.extend(served.map(|(_, caller)| caller));
        self.write_deferred(in_flight).await
    }

    async fn move_on(
        &mut self,
        scan: Option<&mut dyn Scan>,
        in_flight: &InFlight,
    ) -> Result<(), Fault> {
        self.write_deferred(in_flight).await?;
        let held = in_flight.oldest().filter(|_| !self.is_fold).cloned();
        let mark = held.or_else(|| scan.as_ref().map(|scan| scan.mark()));
        let Some(mark) = mark.filter(|mark| self.deferred.is_none() && self.stored.is_behind(mark))
        else {
            return Ok(());
        };
        match scan {
            Some(scan) if self.is_fold => {
                self.learn_from(scan);
                self.deferred = Some((
                    in_flight.horizon(),
                    mark,
                    scan.snapshot().map_err(scan_failure)?,
                ));
                self.write_deferred(in_flight).await
            }
            scan => {
                scan.inspect(|scan| self.learn_from(&**scan));
                self.write(mark, &Snapshot::default()).await
            }
        }
    }

    fn learn_from(&mut self, scan: &dyn Scan) {
        let known: Vec<_> = self
            .stored
            .lanes
            .iter()
            .map(|lane| lane.jump.map(|jump| jump.entry))
            .collect();
        let old: BTreeSet<_> = self
            .stored
            .lanes
            .iter()
            .flat_map(|lane| lane.malformed.clone())
            .collect();
        scan.measure_gaps(&mut self.stored);
        let new = self
            .stored
            .lanes
            .iter()
            .flat_map(|lane| &lane.malformed)
            .filter(|found| !old.contains(found));
        for Malformation { entry, cause } in new {
            if self.logged_causes.len() < MAX_LOGGED_CAUSES
                && self.logged_causes.insert(cause.clone())
            {
                tracing::warn!(
                    "{}: a record at {entry} is malformed: {cause}",
                    self.term.held.label()
                );
            }
        }
        for (lane, known) in self.stored.lanes.iter().zip(known) {
            if let Some(jump) = lane.jump.filter(|jump| Some(jump.entry) != known) {
                tracing::warn!(
                    "{}: the record at {} has moved event time on to {}, and later records are late for it; check its producer's clock",
                    self.term.held.label(),
                    jump.entry,
                    EventTime::from_micros(jump.time)
                );
            }
        }
    }

    /// After an accepted loss, the stream may end before places that the checkpoint names. No replay would reach them.
    pub async fn reach_tail(&mut self, lane: usize, tail: Cursor) -> Result<(), Fault> {
        let stored = &mut self.stored.lanes[lane];
        if !stored.reaches_past(tail.id) {
            return Ok(());
        }
        stored.pull_back(tail);
        self.store(&Snapshot::default()).await?;
        Err(Fault::Rebuild(
            "its checkpoint named lost entries, and was moved back to the tail".into(),
        ))
    }

    /// Stores an advance after the last entry taken, and only then applies it. Returns whether there was one to make.
    pub async fn advance(
        &mut self,
        scan: &mut dyn Scan,
        lane: usize,
        watermark: i64,
    ) -> Result<bool, Fault> {
        let stored = &mut self.stored.lanes[lane];
        let entry = scan.cursor(lane).id;
        // While entries are read again, the stored advances are the only ones.
        if watermark <= scan.lane(lane).watermark || stored.reaches_past(entry) {
            return Ok(false);
        }
        stored.add_advance(entry, watermark);
        self.store(&Snapshot::default()).await?;
        scan.advance(lane, watermark);
        Ok(true)
    }

    /// Stores what a source needs to repeat a read, before the scan acts on that read.
    pub async fn keep_source_state(
        &mut self,
        lane: usize,
        changed: Option<String>,
    ) -> Result<(), Fault> {
        if changed.is_none() {
            return Ok(());
        }
        self.stored.lanes[lane].source_state = changed;
        self.store(&Snapshot::default()).await
    }

    /// Bounds the page just loaded by this host's clock, if its entries have no arrival time. The reading is stored first.
    pub async fn judge(&mut self, scan: &mut dyn Scan, lane: usize) -> Result<(), Fault> {
        let flow = &self.term.worker.flow;
        // The test kit moves time itself.
        if flow.interceptor.is_some() {
            return Ok(());
        }
        let readings = &mut self.stored.lanes[lane].clock;
        if let Some(entries) = scan.unjudged(lane, readings)
            && readings.take(entries, flow.config.now().as_micros())
        {
            self.store(&Snapshot::default()).await?;
        }
        scan.judge(lane, &self.stored.lanes[lane].clock);
        Ok(())
    }

    /// Stores the last entry on which each lane has acted, where that is known, as the term ends.
    ///
    /// A changed rule can then apply from the very next entry, and not only to those that are yet to arrive.
    pub async fn close(&mut self, acted_through: Vec<Option<EntryId>>) -> Result<(), Fault> {
        self.releaser.finish().await;
        if acted_through.iter().all(Option::is_none) {
            return Ok(());
        }
        for (lane, last) in self.stored.lanes.iter_mut().zip(acted_through) {
            lane.acted_through = last;
        }
        self.store(&Snapshot::default()).await
    }

    async fn store(&self, snapshot: &Snapshot) -> Result<(), Fault> {
        self.term
            .write(Writes::Checkpoint {
                checkpoint: &self.stored,
                snapshot,
            })
            .await
    }

    async fn write_deferred(&mut self, in_flight: &InFlight) -> Result<(), Fault> {
        if let Some((_, mark, snapshot)) = self
            .deferred
            .take_if(|(horizon, ..)| in_flight.is_done_before(*horizon))
        {
            self.write(mark, &snapshot).await?;
        }
        if self.deferred.is_none() {
            self.promised
                .drain(..)
                .for_each(|caller| _ = caller.send(()));
        }
        Ok(())
    }

    async fn write(&mut self, mark: Mark, snapshot: &Snapshot) -> Result<(), Fault> {
        self.stored.move_to(mark);
        self.store(snapshot).await?;
        let revising = &self.term.revising;
        revising.note_checkpoint(self.stored.released.watermark);
        if let Some(end) = first_addition(snapshot) {
            revising.note_additions(end);
        }
        self.releaser.note(&self.stored);
        if self.term.held.share().duty == Duty::Contribute {
            self.term.worker.contributed.notify_one();
        }
        self.pause = (self.pause * 2).min(self.interval);
        Ok(())
    }
}

fn first_addition(snapshot: &Snapshot) -> Option<i64> {
    snapshot.additions.first().map(|addition| addition.bounds.1)
}
