//! This node's hold on one share: one session after another, until the share ends or moves.

use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use flowx_engine::trigger::{Duty, Share};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::farewell;
use super::steward::Standing;
use crate::executor::Fault;
use crate::journal::{Fence, ShareId, StoreError, Subscription, Writer, Writes};
use crate::subscription::{self, Seat, Signal, Signals, Worker};
use crate::{Code, Error};
use flowx_connect::backoff::Backoff;
use flowx_connect::one_line;

pub(crate) struct Tenure {
    pub worker: Arc<Worker>,
    seat: usize,
    subscription: Arc<Subscription>,
    /// The job's signals reach a session through these, as does a handover.
    pub signals: Signals,
    /// The token of its latest session; 0 before the first.
    pub(super) token: AtomicI64,
    /// The lane whose source stopped it.
    pub failed_lane: OnceLock<u16>,
    /// The roster does not show what the session has committed.
    pub doubt: Notify,
    commits: Mutex<Commits>,
}

#[derive(Default)]
struct Commits {
    /// That of the latest session.
    writer: Option<Arc<Writer>>,
    /// Its token and its highest witness when the last roster came. The next was read later, and must show as much.
    expected: (i64, i64),
}

pub(super) enum Parting {
    Done,
    Left,
    Stopped(Error),
}

impl Tenure {
    pub(super) fn new(worker: Arc<Worker>, seat: usize, subscription: Arc<Subscription>) -> Self {
        Self {
            worker,
            seat,
            subscription,
            signals: Signals::default(),
            token: AtomicI64::new(0),
            failed_lane: OnceLock::new(),
            doubt: Notify::new(),
            commits: Mutex::default(),
        }
    }

    pub fn seat(&self) -> &Seat {
        &self.worker.seats[self.seat]
    }

    pub fn share(&self) -> &Share {
        &self.seat().share
    }

    /// What the log calls it.
    pub fn label(&self) -> String {
        let label = &self.worker.flow.label;
        match self.share() {
            _ if self.worker.seats.len() == 1 => label.clone(),
            Share {
                duty: Duty::Merge, ..
            } => format!("{label} (merge)"),
            Share { number, .. } => format!("{label} (partition {number})"),
        }
    }

    fn fence(&self) -> Fence {
        let share = ShareId {
            subscription: self.subscription.id,
            number: self.share().number,
        };
        Fence {
            share,
            token: self.token.load(Ordering::Relaxed),
            holder: self.worker.steward.holder.id,
        }
    }

    fn commits(&self) -> MutexGuard<'_, Commits> {
        self.commits.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn farewell(&self) -> Duration {
        farewell(self.worker.flow.config.tuning.lease_ttl)
    }

    /// Whether the roster lacks something that the latest session has done, or no longer shows its token as this node's.
    pub(super) fn is_in_doubt(&self, standing: &Standing) -> bool {
        let mut commits = self.commits();
        let Some(confirmed) = commits
            .writer
            .as_ref()
            .map(|writer| (writer.fence.token, writer.confirmed()))
        else {
            return false;
        };
        let expected = std::mem::replace(&mut commits.expected, confirmed);
        let is_anothers = standing.token == expected.0 && !standing.is_available;
        (standing.token, standing.witness) < expected || is_anothers
    }

    pub(super) async fn run(self: Arc<Self>) -> Parting {
        let outcome = self
            .sessions()
            .await
            .map_err(|error| error.within(&self.worker.flow.label));
        self.seat().checkpoints().take();
        if self.fence().token > 0 {
            drop(timeout(self.farewell(), self.let_go(outcome.as_ref().err())).await);
        }
        self.seat().gauge.reset(false);
        match outcome {
            Ok(true) if !self.signals.has_reached(Signal::Shutdown) => Parting::Done,
            Ok(_) => Parting::Left,
            Err(error) => Parting::Stopped(error),
        }
    }

    /// Returns whether a session came to its end.
    async fn sessions(self: &Arc<Self>) -> Result<bool, Error> {
        let mut backoff = Backoff::shown_in(
            &self.seat().gauge.journal,
            format!("{}: the journal", self.label()),
        );
        loop {
            let acquired = self.acquire().await;
            let outcome = match acquired {
                Ok(Some(subscription)) => {
                    let writer = Arc::new(Writer::new(self.worker.store.clone(), self.fence()));
                    self.commits().writer = Some(writer.clone());
                    subscription::run(self, &subscription, writer, &mut backoff).await
                }
                Ok(None) => return Ok(false),
                Err(fault) => Err(fault),
            };
            match outcome {
                Ok(()) => return Ok(true),
                Err(Fault::Stop(error)) => return Err(error),
                Err(Fault::Rebuild(cause)) if self.worker.signals.has_reached(Signal::Shutdown) => {
                    if cause != subscription::LEFT_BEFORE_START {
                        tracing::warn!(
                            "{}: it shuts down without a last checkpoint: {}",
                            self.label(),
                            one_line(cause)
                        );
                        self.worker
                            .has_missed_checkpoint
                            .store(true, Ordering::Relaxed);
                    }
                    return Ok(false);
                }
                Err(Fault::Rebuild(cause)) => {
                    self.unless_leaving(Duration::ZERO, backoff.failed(cause))
                        .await;
                }
            }
        }
    }

    /// `None` if the share is to be left first, and `grace` has passed since.
    async fn unless_leaving<T>(&self, grace: Duration, work: impl Future<Output = T>) -> Option<T> {
        let left = async {
            self.signals.reached(Signal::Shutdown).await;
            if !grace.is_zero() {
                sleep(grace).await;
            }
        };
        tokio::select! {
            biased;
            () = left => None,
            done = work => Some(done),
        }
    }

    /// Takes the lease under a new token, unless another node has it or this one is leaving.
    async fn acquire(&self) -> Result<Option<Arc<Subscription>>, Fault> {
        let (worker, ttl) = (&self.worker, self.worker.flow.config.tuning.lease_ttl);
        let Some(journal) = self.unless_leaving(Duration::ZERO, worker.journal()).await else {
            return Ok(None);
        };
        // A lease that is granted unheard could not be released, and would have to expire.
        let granted = self
            .unless_leaving(
                self.farewell(),
                journal.acquire(self.fence().share, &worker.steward.holder, ttl),
            )
            .await;
        drop(journal);
        let Some(Fence { token, .. }) = granted.transpose()?.flatten() else {
            return Ok(None);
        };
        if self.token.swap(token, Ordering::Relaxed) == 0 {
            let verb = if token == 1 {
                "holds the lease"
            } else {
                "takes over"
            };
            tracing::info!("{}: {} {verb}", self.label(), worker.steward.holder.node);
        }
        self.seat().gauge.reset(true);
        // An earlier holder may have migrated the journal or accepted a change, and a reset may have added this share.
        let current = async {
            self.tell_if_gone_back(token).await?;
            worker.register().await
        };
        let current = self
            .unless_leaving(Duration::ZERO, current)
            .await
            .transpose()?;
        if current
            .as_ref()
            .is_some_and(|current| current.id != self.subscription.id)
        {
            worker.forgotten.notify_one();
            return Ok(None);
        }
        Ok(current.map(Arc::new))
    }

    /// A restore shows first as an outage, after which the share is rebuilt anyway. An operator should still hear of it.
    async fn tell_if_gone_back(&self, token: i64) -> Result<(), Fault> {
        let Some(last) = self.commits().writer.clone() else {
            return Ok(());
        };
        // If another session has come between, it has deleted the witnesses.
        let has_gone_back = token <= last.fence.token
            || (token == last.fence.token + 1
                && self.worker.journal().await.witness(last.fence).await? < last.confirmed());
        if has_gone_back {
            tracing::error!("{}: {}", self.label(), StoreError::WentBack);
        }
        *self.commits() = Commits::default();
        Ok(())
    }

    async fn let_go(&self, error: Option<&Error>) -> Result<(), Fault> {
        let journal = self.worker.journal().await;
        if let Some(error) = error.filter(|error| error.code() != Code::SchemaNewer) {
            let (code, lane) = (error.code().as_str(), self.failed_lane.get().copied());
            let stop = Writes::Stopped {
                code,
                message: &error.to_string(),
                lane,
            };
            // No session has written under this token if the stop came before one began.
            let writer = self
                .commits()
                .writer
                .clone()
                .filter(|writer| writer.fence == self.fence());
            let writer = writer
                .unwrap_or_else(|| Arc::new(Writer::new(self.worker.store.clone(), self.fence())));
            writer.write(stop).await?;
        }
        Ok(journal.release(self.fence()).await?)
    }
}
