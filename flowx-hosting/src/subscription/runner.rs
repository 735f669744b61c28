//! The `parallelism` slots, and the instances that wait for one.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use flowx_engine::registration::Registration;
use flowx_engine::stream::instance_id;
use flowx_engine::trigger::Duty;
use flowx_engine::windowing::{ClosedBytes, ClosedWindow, pop_shrinking};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};
use uuid::Uuid;

use super::Signal;
use super::ledger::UnitId;
use super::session::{Session, crashed};
use crate::executor::{Ending, Fault, Instance};
use crate::journal::{NewInstance, State, StoredInstance};
use crate::{Code, Config, Error};

const DURABLE_SLOTS: u32 = 64;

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
        unit: UnitId,
        windows: VecDeque<ClosedWindow>,
        _resident: ClosedBytes,
    },
    Queued(Uuid),
}

enum Work {
    Window(UnitId, ClosedWindow),
    Queued(Uuid),
}

enum Ended {
    Window(UnitId),
    Queued(Uuid),
    Interrupted,
}

pub(super) struct Runner {
    shared: Arc<Shared>,
    slots: usize,
    waiting: VecDeque<Waiting>,
    running: JoinSet<Result<Ended, Fault>>,
    /// The queued instances that are waiting or running.
    taken: BTreeSet<Uuid>,
    /// When to look for queued instances. The roster tells of those that this node has not queued itself.
    next_poll: Option<Instant>,
    is_stopping: bool,
    /// No instance exists for a window that ends after this, so such a window needs no look-up.
    pub newest_end: Option<i64>,
}

struct Shared {
    session: Arc<Session>,
    /// How many running instances have used up their policy.
    pending: AtomicUsize,
}

impl Runner {
    pub fn new(session: Arc<Session>) -> Self {
        let (worker, has_instances) = (
            &session.worker,
            session.tenure.share().duty != Duty::Contribute,
        );
        Self {
            slots: slots(
                worker.stream.as_ref().map(|stream| &*stream.registration),
                &worker.flow.config,
            ),
            shared: Arc::new(Shared {
                session,
                pending: AtomicUsize::new(0),
            }),
            waiting: VecDeque::new(),
            running: JoinSet::new(),
            taken: BTreeSet::new(),
            next_poll: has_instances.then(Instant::now),
            is_stopping: false,
            newest_end: None,
        }
    }

    pub fn add(&mut self, unit: UnitId, windows: Vec<ClosedWindow>, resident: ClosedBytes) {
        if !windows.is_empty() {
            self.waiting.push_back(Waiting::Windows {
                unit,
                windows: windows.into(),
                _resident: resident,
            });
            self.fill_slots(false);
        }
    }

    /// Whether the scan may take records: no window waits for a slot, none is pending, and no run of parked ones awaits its verdict.
    pub fn has_room(&self) -> bool {
        self.waiting.is_empty()
            && self.shared.pending.load(Ordering::Relaxed) == 0
            && (self.running.is_empty() || !self.has_parked_too_many())
    }

    /// While the reader is behind, throughput counts for more than latency, so commits wait for company.
    pub fn set_catching_up(&self, is_behind: bool) {
        self.shared
            .session
            .committer
            .gather(if is_behind { self.slots * 3 / 4 } else { 0 });
    }

    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.running.is_empty()
    }

    pub fn stop_starting(&mut self) {
        self.waiting.clear();
        (self.next_poll, self.is_stopping) = (None, true);
    }

    pub async fn abort(&mut self) {
        self.running.shutdown().await;
    }

    pub fn queue_is_due(&self) -> bool {
        self.next_poll.is_some_and(|at| at <= Instant::now())
    }

    /// Takes redriven instances, and those that callers have started.
    pub async fn poll_queue(&mut self) -> Result<(), Fault> {
        let session = &self.shared.session;
        let queued = session
            .worker
            .journal()
            .await
            .queued(session.fence.share, 2 * self.slots)
            .await?;
        for id in queued {
            if self.taken.insert(id) {
                self.waiting.push_back(Waiting::Queued(id));
            }
        }
        // A caller on another node should not wait for the roster.
        self.next_poll = session
            .worker
            .stream
            .is_none()
            .then(|| Instant::now() + Duration::from_millis(200));
        self.fill_slots(false);
        Ok(())
    }

    /// Waits until an instance ends or the queue is due, and returns the unit of a window that has ended. Cancel-safe.
    pub async fn next(&mut self) -> Result<Option<UnitId>, Fault> {
        let (worker, seat) = (
            &self.shared.session.worker,
            self.shared.session.tenure.seat(),
        );
        let ended = match self.running.try_join_next() {
            Some(ended) => ended,
            None => tokio::select! {
                biased;
                Some(ended) = self.running.join_next() => ended,
                () = seat.submitted.notified(), if !self.is_stopping => {
                    self.next_poll = Some(Instant::now());
                    return Ok(None);
                }
                () = sleep_until(self.next_poll.unwrap_or_else(Instant::now)), if self.next_poll.is_some() => return Ok(None),
                else => std::future::pending().await,
            },
        };
        let unit = match ended.map_err(crashed)?? {
            Ended::Window(unit) => Some(unit),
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
        self.fill_slots(true);
        Ok(unit)
    }

    fn has_parked_too_many(&self) -> bool {
        let worker = &self.shared.session.worker;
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
            .session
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
            Waiting::Windows { unit, windows, .. } => (
                Work::Window(*unit, pop_shrinking(windows)?),
                windows.is_empty(),
            ),
            Waiting::Queued(id) => (Work::Queued(*id), true),
        };
        if is_used_up {
            self.waiting.pop_front();
        }
        Some(work)
    }

    fn fill_slots(&mut self, has_one_ended: bool) {
        while self.running.len() < self.slots
            && let Some(work) = self.next_work()
        {
            let (shared, newest_end) = (self.shared.clone(), self.newest_end);
            self.shared
                .session
                .worker
                .flow
                .threads
                .spawn_in(&mut self.running, async move {
                    match work {
                        Work::Window(unit, window) => {
                            shared.run_window(unit, window, newest_end).await
                        }
                        Work::Queued(id) => shared.run_queued(id).await,
                    }
                });
        }
        let waiting = self.waiting.iter().map(|waiting| match waiting {
            Waiting::Windows { windows, .. } => windows.len(),
            Waiting::Queued(_) => 1,
        });
        self.shared.session.tenure.seat().gauge.slots(
            waiting.sum(),
            self.running.len(),
            has_one_ended,
        );
    }
}

impl Shared {
    async fn run_window(
        &self,
        unit: UnitId,
        closed: ClosedWindow,
        newest_end: Option<i64>,
    ) -> Result<Ended, Fault> {
        let (worker, flow) = (&self.session.worker, &self.session.worker.flow);
        let ClosedWindow {
            window,
            key,
            count,
            digest,
            input,
        } = closed;
        let (start, end) = (window.start().as_micros(), window.end().as_micros());
        let info = &flow.plan.info;
        let resets = self.session.resets;
        let parts: [&[u8]; 6] = [
            info.id.as_bytes(),
            self.session.first_name.as_bytes(),
            key.as_bytes(),
            &start.to_be_bytes(),
            &end.to_be_bytes(),
            &resets.to_be_bytes(),
        ];
        let id = instance_id(&parts[..if resets == 0 { 5 } else { 6 }]);

        let stored = if Some(end) <= newest_end {
            self.look_up(id).await?
        } else {
            None
        };
        if let Some(stored) = stored
            .as_ref()
            .filter(|stored| stored.state != State::Running)
        {
            if (stored.count, stored.digest) != (count, digest) {
                tracing::warn!(
                    "{}: the window {window} ran with {} records, and was rebuilt with {count} that are not the same; its result stands",
                    flow.label,
                    stored.count
                );
            }
            return Ok(Ended::Window(unit));
        }
        let new = NewInstance {
            flow_version: info.version,
            key,
            bounds: Some((start, end)),
            count,
            digest,
        };
        let instance = Instance::of_window(
            flow,
            &self.session.committer,
            (id, new),
            (window, input),
            stored.as_ref(),
        )?;
        match self.run(instance, true).await? {
            Ending::Finished(_) => worker.parked_in_a_row.store(0, Ordering::Relaxed),
            Ending::Failed(_) => drop(worker.parked_in_a_row.fetch_add(1, Ordering::Relaxed)),
            Ending::Interrupted => return Ok(Ended::Interrupted),
        }
        Ok(Ended::Window(unit))
    }

    async fn run_queued(&self, id: Uuid) -> Result<Ended, Fault> {
        if let Some(stored) = self
            .look_up(id)
            .await?
            .filter(|stored| stored.state == State::Queued)
        {
            let instance = Instance::queued(
                &self.session.worker.flow,
                &self.session.committer,
                id,
                &stored,
            )?;
            drop(stored);
            self.run(instance, false).await?;
        }
        Ok(Ended::Queued(id))
    }

    async fn look_up(&self, id: Uuid) -> Result<Option<StoredInstance>, Fault> {
        let worker = &self.session.worker;
        let _permit = worker.connections.steps.acquire().await;
        Ok(worker.store.instance(id).await?)
    }

    async fn run(&self, instance: Instance<'_>, holds_stream: bool) -> Result<Ending, Fault> {
        let signals = &self.session.tenure.signals;
        let (gauge, id, mut is_pending) = (&self.session.tenure.seat().gauge, instance.id, false);
        let pause = |step: &str, pause| {
            gauge.pending(id, step);
            if !std::mem::replace(&mut is_pending, true) && holds_stream {
                self.pending.fetch_add(1, Ordering::Relaxed);
            }
            async move {
                tokio::select! {
                    biased;
                    () = signals.reached(Signal::Shutdown) => false,
                    () = sleep(pause) => true,
                }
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
