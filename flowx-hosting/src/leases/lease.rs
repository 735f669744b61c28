//! This node's lease on one share: one term after another, until the share ends or moves.
//!
//! A lease keeps these invariants:
//!
//! - Each term begins by taking a new token, which ends every transaction under an older one. What it
//!   then reads from the journal is therefore complete, and stays so.
//! - A term commits only under its own token. If another node has taken the lease, the commit fails,
//!   so safety never rests on a clock or on the renewal.
//! - Nothing that a term held in memory reaches the next. After any doubt, the next one starts from the journal.
//! - An error that stops the share is stored before the lease is released, so that a status can show it.

use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use flowx_connect::backoff::Backoff;
use flowx_connect::one_line;
use tokio::time::{sleep, timeout};

use super::renewer::LeaseView;
use super::{Candidate, handover, last_write_timeout};
use crate::fault::Fault;
use crate::journal::{Fence, ShareId, StoreError, Subscription, Writer, Writes};
use crate::pipeline::{self, HeldShare, Resumption, Worker};
use crate::signals::Signal;
use crate::{Code, Error};

pub(super) struct Lease {
    candidate: Arc<Candidate>,
    worker: Arc<Worker>,
    pub held: Arc<HeldShare>,
    subscription: i64,
    /// The token of its latest term; 0 before the first.
    pub token: AtomicI64,
    commits: Mutex<Commits>,
}

#[derive(Default)]
struct Commits {
    /// That of the latest term.
    writer: Option<Arc<Writer>>,
    /// Its token and its highest witness when the last roster came. The next was read later, and must show as much.
    expected: (i64, i64),
}

pub(super) enum LeaseEnd {
    Done,
    Left,
    Stopped(Error),
}

impl Lease {
    /// `index` is the share's place among the worker's.
    pub fn new(candidate: Arc<Candidate>, index: usize, subscription: i64) -> Self {
        Self {
            worker: candidate.worker.clone(),
            held: Arc::new(HeldShare::new(candidate.worker.clone(), index)),
            candidate,
            subscription,
            token: AtomicI64::new(0),
            commits: Mutex::default(),
        }
    }

    fn fence(&self) -> Fence {
        let share = ShareId {
            subscription: self.subscription,
            number: self.held.share().number,
        };
        Fence {
            share,
            token: self.token.load(Ordering::Relaxed),
            holder: self.candidate.renewer.holder.id,
        }
    }

    fn commits(&self) -> MutexGuard<'_, Commits> {
        self.commits.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn last_write_timeout(&self) -> Duration {
        last_write_timeout(self.worker.flow.config.tuning.lease_ttl)
    }

    /// Whether the roster lacks something that the latest term has done, or no longer shows its token as this node's.
    pub(super) fn is_in_doubt(&self, view: &LeaseView) -> bool {
        let mut commits = self.commits();
        let Some(confirmed) = commits
            .writer
            .as_ref()
            .map(|writer| (writer.fence.token, writer.confirmed()))
        else {
            return false;
        };
        let expected = std::mem::replace(&mut commits.expected, confirmed);
        let is_anothers = view.token == expected.0 && !view.is_available;
        (view.token, view.witness) < expected || is_anothers
    }

    pub(super) async fn run(self: Arc<Self>) -> LeaseEnd {
        let outcome = self
            .terms()
            .await
            .map_err(|error| error.within(&self.worker.flow.label));
        self.held.state().checkpoints().take();
        if self.fence().token > 0 {
            drop(
                timeout(
                    self.last_write_timeout(),
                    self.let_go(outcome.as_ref().err()),
                )
                .await,
            );
        }
        self.held.gauge().end_term();
        match outcome {
            Ok(true) if !self.held.signals.has_reached(Signal::Shutdown) => LeaseEnd::Done,
            Ok(_) => LeaseEnd::Left,
            Err(error) => LeaseEnd::Stopped(error),
        }
    }

    /// Returns whether a term came to its end.
    async fn terms(self: &Arc<Self>) -> Result<bool, Error> {
        let mut backoff = Backoff::shown_in(
            &self.held.state().gauge.journal,
            format!("{}: the journal", self.held.label()),
        );
        loop {
            let outcome = match self.acquire().await {
                Ok(Some(subscription)) => self.serve_term(subscription, &mut backoff).await,
                Ok(None) => return Ok(false),
                Err(fault) => Err(fault),
            };
            match outcome {
                Ok(()) => return Ok(true),
                Err(Fault::Stop(error)) => return Err(error),
                Err(Fault::Rebuild(cause))
                    if self.worker.job.signals.has_reached(Signal::Shutdown) =>
                {
                    tracing::warn!(
                        "{}: it shuts down without a last checkpoint: {}",
                        self.held.label(),
                        one_line(cause)
                    );
                    self.worker
                        .job
                        .has_missed_checkpoint
                        .store(true, Ordering::Relaxed);
                    return Ok(false);
                }
                Err(Fault::Rebuild(cause)) => {
                    self.unless_leaving(Duration::ZERO, backoff.failed(cause))
                        .await;
                }
            }
        }
    }

    async fn serve_term(
        &self,
        subscription: Subscription,
        journal: &mut Backoff,
    ) -> Result<(), Fault> {
        let writer = Arc::new(Writer::new(self.worker.job.store.clone(), self.fence()));
        self.commits().writer = Some(writer.clone());
        let Some(resumption) = self.resumption(&subscription).await? else {
            return Ok(());
        };
        let unneeded = self.until_no_reader_needs_it();
        pipeline::serve(
            &self.held,
            subscription,
            resumption,
            writer,
            journal,
            unneeded,
        )
        .await
    }

    /// Waits for the end of the job's flows that read this one's events.
    ///
    /// Only a term can send lost events again, or redo what the journal has lost, and those flows would wait for that for ever.
    async fn until_no_reader_needs_it(&self) {
        // In a job that only catches up, the readers begin once this one has ended, and wait for nothing.
        if !self.worker.job.until_caught_up
            && let Some(siblings) = &self.candidate.siblings
        {
            siblings.wait_for_readers(&self.worker.gauge.outline).await;
        }
    }

    /// Reads what the term begins from. `None` if the share is to be left first.
    async fn resumption(&self, subscription: &Subscription) -> Result<Option<Resumption>, Fault> {
        let reading = async {
            let journal = self.worker.journal().await.identity().await?;
            let progress = self
                .worker
                .journal()
                .await
                .progress(self.fence().share)
                .await?;
            let Some(stream) = &self.worker.stream else {
                return Ok(Resumption {
                    journal,
                    progress,
                    ..Resumption::default()
                });
            };
            let restored = self
                .worker
                .journal()
                .await
                .restore(self.fence().share)
                .await?;
            let predecessor = match restored.checkpoint {
                None => {
                    handover::take_over(&self.candidate, &self.held.signals, stream, subscription)
                        .await?
                }
                Some(_) => None,
            };
            Ok(Resumption {
                restored,
                journal,
                progress,
                predecessor,
            })
        };
        self.unless_leaving(Duration::ZERO, reading)
            .await
            .transpose()
    }

    /// `None` if the share is to be left first, and `grace` has passed since.
    async fn unless_leaving<T>(&self, grace: Duration, work: impl Future<Output = T>) -> Option<T> {
        let left = async {
            self.held.signals.reached(Signal::Shutdown).await;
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
    async fn acquire(&self) -> Result<Option<Subscription>, Fault> {
        let worker = &self.worker;
        let ttl = self.worker.flow.config.tuning.lease_ttl;
        let Some(journal) = self.unless_leaving(Duration::ZERO, worker.journal()).await else {
            return Ok(None);
        };
        // A grant whose reply is not awaited could not be released, and would have to expire.
        let granted = self
            .unless_leaving(
                self.last_write_timeout(),
                journal.acquire(self.fence().share, &self.candidate.renewer.holder, ttl),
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
            tracing::info!(
                "{}: {} {verb}",
                self.held.label(),
                self.candidate.renewer.holder.node
            );
        }
        self.held.gauge().begin_term();
        // An earlier holder may have migrated the journal or accepted a change, and a reset may have added this share.
        let current = async {
            self.tell_if_gone_back(token).await?;
            self.candidate.register().await
        };
        let current = self
            .unless_leaving(Duration::ZERO, current)
            .await
            .transpose()?;
        if current
            .as_ref()
            .is_some_and(|current| current.id != self.subscription)
        {
            self.candidate.forgotten.notify_one();
            return Ok(None);
        }
        Ok(current)
    }

    /// A restore shows first as an outage, after which the share is rebuilt anyway. An operator should still hear of it.
    async fn tell_if_gone_back(&self, token: i64) -> Result<(), Fault> {
        let Some(last) = self.commits().writer.clone() else {
            return Ok(());
        };
        // If another term has come between, it has deleted the witnesses.
        let has_gone_back = token <= last.fence.token
            || (token == last.fence.token + 1
                && self.worker.journal().await.witness(last.fence).await? < last.confirmed());
        if has_gone_back {
            tracing::error!("{}: {}", self.held.label(), StoreError::WentBack);
        }
        *self.commits() = Commits::default();
        Ok(())
    }

    async fn let_go(&self, error: Option<&Error>) -> Result<(), Fault> {
        let journal = self.worker.journal().await;
        if let Some(error) = error.filter(|error| error.code() != Code::SchemaNewer) {
            let code = error.code().as_str();
            let lane = self.held.failed_lane.get().copied();
            let stop = Writes::Stopped {
                code,
                message: &error.to_string(),
                lane,
                record: self.held.failed_record.get().copied(),
            };
            // No term has written under this token if the stop came before one began.
            let writer = self
                .commits()
                .writer
                .clone()
                .filter(|writer| writer.fence == self.fence());
            let writer = writer.unwrap_or_else(|| {
                Arc::new(Writer::new(self.worker.job.store.clone(), self.fence()))
            });
            writer.write(stop).await?;
        }
        Ok(journal.release(self.fence()).await?)
    }
}
