//! The `parallelism` slots, and the instances that wait for one.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use flowx::{Run, Window};
use flowx_engine::trigger::Duty;
use flowx_engine::windowing::registration::Registration;
use flowx_engine::windowing::{ClosedBytes, ClosedWindow, pop_shrinking};
use tokio::time::{Instant, sleep_until};
use uuid::Uuid;

use super::in_flight::UnitId;
use super::read::inbox::Backlog;
use super::revise::run_of;
use super::scan_failure::scan_failure;
use super::term::Term;
use super::worker::Stream;
use crate::executor::{Ending, Instance, Waited};
use crate::fault::Fault;
use crate::journal::{Contents, NewInstance, RunWrite, State, StoredInstance};
use crate::observe::SlotEvent;
use crate::signals::Signal;
use crate::tasks::TaskSet;
use crate::{Code, Config, Error};

const DURABLE_SLOTS: u32 = 64;
/// How often a pending instance asks whether an operator wants it parked.
const PARKING_POLL: Duration = Duration::from_secs(1);

/// How many instances one share runs at once.
pub(super) fn slots(registration: Option<&Registration>, config: &Config) -> usize {
    let declared = registration.map_or(DURABLE_SLOTS, |registration| {
        registration.trigger.parallelism
    });
    config.tuning.parallelism.unwrap_or(declared) as usize
}

enum Waiting {
    /// The windows that closed together, which are never none.
    Windows {
        closing: Closing,
        windows: VecDeque<ClosedWindow>,
        _resident: ClosedBytes,
    },
    Queued(Uuid),
}

/// What windows that closed together have in common.
#[derive(Clone, Copy)]
struct Closing {
    unit: UnitId,
    /// Whatever closed them had been read by then.
    read_by: Instant,
}

enum Work {
    Window(Closing, ClosedWindow),
    Queued(Uuid),
}

enum Ended {
    Succeeded(UnitId),
    Parked(UnitId),
    /// The window had run before a restart.
    Skipped(UnitId),
    Queued(Uuid),
    Interrupted,
}

/// What becomes of the stream while an instance waits between tries.
#[derive(Clone, Copy, PartialEq, Eq)]
enum WhilePending {
    HoldTheStream,
    ReadOn,
}

pub(super) struct Runner {
    shared: Arc<Shared>,
    slots: usize,
    waiting: VecDeque<Waiting>,
    running: TaskSet<Result<Ended, Fault>>,
    /// The queued instances that are waiting or running.
    taken: BTreeSet<Uuid>,
    /// When to look for queued instances. The roster tells of those that this node has not queued itself.
    next_poll: Option<Instant>,
    is_stopping: bool,
    /// The newest unit of which a window has succeeded.
    last_good_unit: Option<UnitId>,
    /// When the driver last heard from a reader.
    last_message: Instant,
}

struct Shared {
    term: Arc<Term>,
    /// How many running instances have used up their policy.
    pending: AtomicUsize,
}

impl Runner {
    pub fn new(term: Arc<Term>) -> Self {
        let worker = &term.worker;
        let has_instances = term.held.share().duty != Duty::Contribute;
        Self {
            slots: slots(
                worker.stream.as_ref().map(|stream| &*stream.registration),
                &worker.flow.config,
            ),
            shared: Arc::new(Shared {
                term,
                pending: AtomicUsize::new(0),
            }),
            waiting: VecDeque::new(),
            running: TaskSet::new(),
            taken: BTreeSet::new(),
            next_poll: has_instances.then(Instant::now),
            is_stopping: false,
            last_good_unit: None,
            last_message: Instant::now(),
        }
    }

    pub fn add(&mut self, unit: UnitId, windows: Vec<ClosedWindow>, resident: ClosedBytes) {
        if !windows.is_empty() {
            self.waiting.push_back(Waiting::Windows {
                closing: Closing {
                    unit,
                    read_by: self.last_message,
                },
                windows: windows.into(),
                _resident: resident,
            });
            self.fill_slots(SlotEvent::Added);
        }
    }

    /// Whether the scan may take records: no window waits for a slot, none is pending, and no run of parked ones awaits its verdict.
    pub fn has_room(&self) -> bool {
        self.waiting.is_empty()
            && self.shared.pending.load(Ordering::Relaxed) == 0
            && (self.running.is_empty() || !self.has_parked_too_many())
    }

    /// While the reader is behind, throughput counts for more than latency. Each commit then waits a
    /// moment for other instances to join it, so that one flush of the journal serves many.
    pub fn follow(&mut self, backlog: Backlog) {
        self.last_message = Instant::now();
        let quorum = match backlog {
            Backlog::MoreWaiting => self.slots * 3 / 4,
            Backlog::CaughtUp => 0,
        };
        self.shared.term.committer.gather(quorum);
    }

    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.running.is_empty()
    }

    pub fn stop_starting(&mut self) {
        self.waiting.clear();
        self.next_poll = None;
        self.is_stopping = true;
    }

    pub async fn abort(&mut self) {
        self.running.shutdown().await;
    }

    pub fn queue_is_due(&self) -> bool {
        self.next_poll.is_some_and(|at| at <= Instant::now())
    }

    /// Takes redriven instances, and those that callers have started.
    pub async fn poll_queue(&mut self) -> Result<(), Fault> {
        let term = &self.shared.term;
        let queued = term
            .worker
            .journal()
            .await
            .queued(term.fence.share, 2 * self.slots)
            .await?;
        for id in queued {
            if self.taken.insert(id) {
                self.waiting.push_back(Waiting::Queued(id));
            }
        }
        // A caller on another node should not wait for the roster.
        self.next_poll = term
            .worker
            .stream
            .is_none()
            .then(|| Instant::now() + Duration::from_millis(200));
        self.fill_slots(SlotEvent::Added);
        Ok(())
    }

    /// Waits until an instance ends or the queue is due, and returns the unit of a window that has ended. Cancel-safe.
    pub async fn next(&mut self) -> Result<Option<UnitId>, Fault> {
        let worker = &self.shared.term.worker;
        let state = self.shared.term.held.state();
        let ended = tokio::select! {
            biased;
            Some(ended) = self.running.next() => ended,
            () = state.submitted.notified(), if !self.is_stopping => {
                self.next_poll = Some(Instant::now());
                return Ok(None);
            }
            () = sleep_until(self.next_poll.unwrap_or_else(Instant::now)), if self.next_poll.is_some() => return Ok(None),
            else => std::future::pending().await,
        };
        let unit = match ended?? {
            Ended::Succeeded(unit) => {
                worker.parked_in_a_row.store(0, Ordering::Relaxed);
                self.last_good_unit = self.last_good_unit.max(Some(unit));
                Some(unit)
            }
            Ended::Parked(unit) => {
                // Bad keys may sort after all the good ones that closed with them.
                if Some(unit) > self.last_good_unit {
                    worker.parked_in_a_row.fetch_add(1, Ordering::Relaxed);
                }
                Some(unit)
            }
            Ended::Skipped(unit) => Some(unit),
            Ended::Queued(id) => {
                self.taken.remove(&id);
                if self.waiting.is_empty() && !self.is_stopping {
                    self.next_poll = Some(Instant::now());
                }
                worker.settled.notify_waiters();
                None
            }
            Ended::Interrupted => None,
        };
        self.check_parked_run()?;
        self.fill_slots(SlotEvent::Ended);
        Ok(unit)
    }

    fn has_parked_too_many(&self) -> bool {
        let worker = &self.shared.term.worker;
        worker.parked_in_a_row.load(Ordering::Relaxed) >= worker.flow.config.tuning.max_parked_run
    }

    /// Keys that fail for one reason often sort together, so all the windows that have closed get their chance first.
    fn check_parked_run(&self) -> Result<(), Error> {
        // Once a stop is under way, what is still running may end as it will.
        if self.is_stopping || !self.is_idle() || !self.has_parked_too_many() {
            return Ok(());
        }
        let count = self
            .shared
            .term
            .worker
            .parked_in_a_row
            .load(Ordering::Relaxed);
        let message = format!(
            "{count} windows in a row were parked, and none succeeded; mend the cause that `flowx instances --state parked` shows, restart, and redrive them"
        );
        Err(Error::new(Code::TooManyParked, message))
    }

    fn next_work(&mut self) -> Option<Work> {
        let (work, is_used_up) = match self.waiting.front_mut()? {
            Waiting::Windows {
                closing, windows, ..
            } => (
                Work::Window(*closing, pop_shrinking(windows)?),
                windows.is_empty(),
            ),
            Waiting::Queued(id) => (Work::Queued(*id), true),
        };
        if is_used_up {
            self.waiting.pop_front();
        }
        Some(work)
    }

    fn fill_slots(&mut self, event: SlotEvent) {
        while self.running.len() < self.slots
            && let Some(work) = self.next_work()
        {
            let shared = self.shared.clone();
            let threads = &self.shared.term.worker.flow.threads;
            self.running.add(threads.spawn(async move {
                match work {
                    Work::Window(closing, window) => shared.run_window(closing, window).await,
                    Work::Queued(id) => shared.run_queued(id).await,
                }
            }));
        }
        let waiting = self.waiting.iter().map(|waiting| match waiting {
            Waiting::Windows { windows, .. } => windows.len(),
            Waiting::Queued(_) => 1,
        });
        self.shared
            .term
            .held
            .gauge()
            .slots(waiting.sum(), self.running.len(), event);
    }
}

impl Shared {
    async fn run_window(
        &self,
        Closing { unit, read_by }: Closing,
        mut closed: ClosedWindow,
    ) -> Result<Ended, Fault> {
        if !self.has_every_partition(read_by).await {
            return Ok(Ended::Interrupted);
        }
        let flow = &self.term.worker.flow;
        let id = self.term.ids.of(&closed.key, closed.window);
        let run = self.number(id, &mut closed).await?;
        let (start, end) = closed.bounds();
        let ClosedWindow {
            window,
            key,
            count,
            digest,
            input,
        } = closed;

        let contents = Contents { count, digest };
        let mut stored = None;
        if self.term.earlier.may_have(end) {
            if let Some(ran_with) = self.term.earlier.take_bundled(id) {
                self.note_any_change(window, ran_with, contents);
                return Ok(Ended::Skipped(unit));
            }
            stored = self.look_up(id).await?;
        }
        if let Some(stored) = stored
            .as_ref()
            .filter(|stored| stored.state != State::Running)
        {
            let ran_with = Contents {
                count: stored.count,
                digest: stored.digest,
            };
            self.note_any_change(window, ran_with, contents);
            if stored.state != State::Finished {
                self.term.store_hole(start..end).await?;
            }
            return Ok(Ended::Skipped(unit));
        }
        if window.is_partial() {
            self.term.store_hole(start..end).await?;
        }
        let new = NewInstance {
            flow_version: flow.plan.info.version.clone(),
            key,
            bounds: Some((start, end)),
            count,
            digest,
            run: run.map(Arc::new),
        };
        let instance = Instance::of_window(
            flow,
            &self.term.committer,
            (id, new),
            (window, input),
            stored.as_ref(),
        )?;
        Ok(
            match self.run(instance, WhilePending::HoldTheStream).await? {
                Ending::Finished(_) => Ended::Succeeded(unit),
                Ending::Failed(_) => {
                    self.term.store_hole(start..end).await?;
                    Ended::Parked(unit)
                }
                Ending::Interrupted => Ended::Interrupted,
            },
        )
    }

    fn note_any_change(&self, window: Window, ran_with: Contents, rebuilt: Contents) {
        if ran_with != rebuilt {
            tracing::warn!(
                "{}: the window {window} ran with {} records, and was rebuilt with {} that are not the same; its result stands",
                self.term.worker.flow.label,
                ran_with.count,
                rebuilt.count
            );
        }
    }

    /// Makes a window's run on time the one after its last early run, if its trigger has `revisions`.
    async fn number(&self, id: Uuid, closed: &mut ClosedWindow) -> Result<Option<RunWrite>, Fault> {
        let worker = &self.term.worker;
        let has_revisions = |stream: &&Stream| stream.registration.trigger.revisions.is_some();
        let Some(stream) = worker.stream.as_ref().filter(has_revisions) else {
            return Ok(None);
        };
        let (_, end) = closed.bounds();
        self.term.revising.turns.supersede(id, end).await;
        let revision = match worker.journal().await.latest_run(id).await? {
            Some((Run::Early, revision)) => revision.saturating_add(1),
            Some((_, revision)) => revision,
            None => 0,
        };
        let registration = &stream.registration;
        let window = closed.window.with_revision(Run::OnTime, revision);
        registration.revise(closed, window).map_err(scan_failure)?;
        let kept = registration.keep(&closed.input).map_err(scan_failure)?;
        Ok(Some(run_of(stream, id, closed, kept)))
    }

    /// A partition that was added before a window closed may have records of it. A cut needs only its own.
    async fn has_every_partition(&self, as_of: Instant) -> bool {
        let worker = &self.term.worker;
        if worker.gauge.outline.has_cuts
            || !worker.stream.as_ref().is_some_and(Stream::finds_partitions)
        {
            return true;
        }
        let counted = self
            .term
            .held
            .signals
            .unless_reached(Signal::Shutdown, worker.recount_partitions(as_of))
            .await;
        counted.is_some() && !worker.is_outgrown()
    }

    async fn run_queued(&self, id: Uuid) -> Result<Ended, Fault> {
        if let Some(stored) = self
            .look_up(id)
            .await?
            .filter(|stored| stored.state == State::Queued)
        {
            let instance =
                Instance::queued(&self.term.worker.flow, &self.term.committer, id, &stored)?;
            drop(stored);
            let window = instance.window;
            let ending = self.run(instance, WhilePending::ReadOn).await?;
            let is_whole = !matches!(ending, Ending::Failed(_));
            if let Some(window) = window.filter(|window| window.is_partial() || !is_whole) {
                let bounds = window.start().as_micros()..window.end().as_micros();
                self.term.store_hole(bounds).await?;
            }
        }
        Ok(Ended::Queued(id))
    }

    async fn look_up(&self, id: Uuid) -> Result<Option<StoredInstance>, Fault> {
        let worker = &self.term.worker;
        let _permit = worker.job.permits.steps.acquire().await;
        Ok(worker.job.store.instance(id).await?)
    }

    /// Waits between two tries of a pending instance.
    async fn wait(&self, id: Uuid, pause: Duration) -> Waited {
        let until = Instant::now() + pause;
        loop {
            sleep_until(until.min(Instant::now() + PARKING_POLL)).await;
            // While the journal is down, the instance could not be parked anyway.
            if let Some(repairs) = self.term.worker.job.store.repairs()
                && repairs.is_to_be_parked(id).await.unwrap_or(false)
            {
                return Waited::Park;
            } else if Instant::now() >= until {
                return Waited::Retry;
            }
        }
    }

    async fn run(
        &self,
        instance: Instance<'_>,
        while_pending: WhilePending,
    ) -> Result<Ending, Fault> {
        let holds_stream = while_pending == WhilePending::HoldTheStream;
        let signals = &self.term.held.signals;
        let gauge = &self.term.held.gauge();
        let rows = &self.term.outbox.rows;
        if rows.is_full() {
            gauge.outbox_is_full(true);
            let room = signals.unless_reached(Signal::Shutdown, rows.room()).await;
            gauge.outbox_is_full(false);
            if room.is_none() {
                return Ok(Ending::Interrupted);
            }
        }
        let id = instance.id;
        let mut is_pending = false;
        let pause = |step: &str, pause| {
            gauge.pending(id, step);
            if !std::mem::replace(&mut is_pending, true) && holds_stream {
                self.pending.fetch_add(1, Ordering::Relaxed);
            }
            async move {
                let waited = signals.unless_reached(Signal::Shutdown, self.wait(id, pause));
                waited.await.unwrap_or(Waited::Leave)
            }
        };
        let ending = instance.run(pause).await;
        if is_pending {
            gauge.no_longer_pending(id);
            self.pending
                .fetch_sub(usize::from(holds_stream), Ordering::Relaxed);
        }
        ending
    }
}
