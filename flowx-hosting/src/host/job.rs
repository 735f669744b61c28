//! A running host.

use std::any::TypeId;
use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::{oneshot, watch};

use super::calls::Callable;
use super::{Cancellation, Outcome, Peek, Stop};
use crate::leases::Seat;
use crate::signals::{Signal, Signals};
use crate::status::{Monitor, Status};
use crate::{Code, Error};

#[derive(Default)]
pub(super) struct Progress {
    pub stopped: Vec<Stop>,
    /// Set once no task or lease of the job is left.
    pub outcome: Option<Outcome>,
}

/// A running host. Dropping it cancels it.
#[must_use = "dropping a job cancels it"]
pub struct Job {
    pub(super) signals: Signals,
    pub(super) progress: watch::Receiver<Progress>,
    pub(super) callables: HashMap<TypeId, Arc<Callable>>,

    pub(super) seats: Vec<Arc<Seat>>,
    pub(super) monitor: Monitor,
    pub(super) peek: Peek,
    #[cfg(feature = "http")]
    pub(crate) sampler: Arc<crate::observe::telemetry::Sampler>,
    #[cfg(feature = "http")]
    pub(crate) http_address: Option<std::net::SocketAddr>,
}

impl Job {
    /// How the job's subscriptions stand, and what each is waiting for. See [`Monitor::status`].
    pub async fn status(&self) -> Status {
        self.monitor.status().await
    }

    /// A handle that gives the status to other tasks.
    pub fn monitor(&self) -> Monitor {
        self.monitor.clone()
    }

    /// A handle that reads the present values of the job's open windows.
    pub fn peek(&self) -> Peek {
        self.peek.clone()
    }

    /// Waits until every subscription has ended, and returns the error of the first that stopped.
    ///
    /// One that stops does not stop the others; [`stopped`](Self::stopped) tells of it sooner.
    /// Dropping this future cancels nothing.
    pub async fn wait(&self) -> Result<(), Error> {
        self.outcome().await.into_result()
    }

    /// [Waits](Self::wait), and says how the job ended. No task or lease of it is then left.
    pub async fn outcome(&self) -> Outcome {
        let mut progress = self.progress.clone();
        let ended = progress
            .wait_for(|progress| progress.outcome.is_some())
            .await;
        ended
            .ok()
            .and_then(|ended| ended.outcome.clone())
            .unwrap_or(Outcome::Cancelled(Cancellation::RuntimeEnded))
    }

    /// Returns once the journal has a checkpoint past all that this node had windowed at the call.
    ///
    /// It first waits for the windows that had closed and the records that were diverted by then, and
    /// so for as long as a step or the side output fails. Dropping this future cancels nothing. It
    /// is an error if the job has ended, a subscription has stopped, or a lease is lost meanwhile.
    pub async fn checkpoint(&self) -> Result<(), Error> {
        let mut answers = Vec::new();
        for worker in self.seats.iter().filter_map(|seat| seat.worker()) {
            for driver in worker
                .shares
                .iter()
                .filter_map(|state| state.checkpoints().clone())
            {
                let (caller, answer) = oneshot::channel();
                drop(driver.send(caller));
                answers.push((worker.gauge.clone(), answer));
            }
        }
        for (gauge, answer) in answers {
            answer.await.map_err(|_| {
                let cause =
                    "it lost its lease or its journal before the checkpoint was written; ask again, or see the status";
                Error::new(Code::Unavailable, cause).within(&gauge.outline.name)
            })?;
        }
        let progress = self.progress.borrow();
        match progress.stopped.first() {
            Some(stop) => Err(stop.error.clone()),
            None if progress.outcome.is_some() => {
                Err(Error::new(Code::NotRunning, "the job has ended"))
            }
            None => Ok(()),
        }
    }

    /// The errors of the subscriptions that have stopped so far.
    pub fn stopped(&self) -> Vec<Error> {
        self.progress
            .borrow()
            .stopped
            .iter()
            .map(|stop| stop.error.clone())
            .collect()
    }

    /// Stops reading, lets running instances finish within `shutdown_timeout`, checkpoints and releases the leases.
    ///
    /// It never compensates: an unfinished instance is resumed by the next holder of its lease.
    /// If the time runs out, the [outcome](Self::outcome) says so.
    pub async fn shutdown(&self) -> Result<(), Error> {
        self.signals.raise(Signal::Shutdown);
        self.wait().await
    }

    /// Stops at once, without a checkpoint, and releases the leases. Nothing is lost.
    pub async fn cancel(&self) -> Result<(), Error> {
        self.signals.raise(Signal::Cancel);
        self.wait().await
    }

    /// [Waits](Self::wait); but shuts down on SIGINT or SIGTERM, and cancels on a second.
    pub async fn run_until_signal(&self) -> Result<(), Error> {
        let mut signals = OsSignals::new().map_err(|error| {
            Error::new(
                Code::Start,
                format_args!("cannot listen for signals: {error}"),
            )
        })?;
        loop {
            tokio::select! {
                outcome = self.wait() => return outcome,
                () = signals.next() => {
                    let first = !self.signals.has_reached(Signal::Shutdown);
                    tracing::info!("{}", if first { "shutting down; signal again to stop at once" } else { "stopping at once" });
                    self.signals.raise(if first { Signal::Shutdown } else { Signal::Cancel });
                }
            }
        }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.signals.raise(Signal::Cancel);
    }
}

impl std::fmt::Debug for Job {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Job")
            .field("outcome", &self.progress.borrow().outcome)
            .finish_non_exhaustive()
    }
}

#[cfg(unix)]
struct OsSignals([tokio::signal::unix::Signal; 2]);

#[cfg(unix)]
impl OsSignals {
    fn new() -> std::io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self([
            signal(SignalKind::interrupt())?,
            signal(SignalKind::terminate())?,
        ]))
    }

    async fn next(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}

#[cfg(windows)]
struct OsSignals(tokio::signal::windows::CtrlC);

#[cfg(windows)]
impl OsSignals {
    fn new() -> std::io::Result<Self> {
        tokio::signal::windows::ctrl_c().map(Self)
    }

    async fn next(&mut self) {
        self.0.recv().await;
    }
}
