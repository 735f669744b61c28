//! A running host.

use std::any::TypeId;
use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::watch;

use super::calls::Callable;
use crate::status::{Monitor, Status};
use crate::subscription::{Signal, Signals};
use crate::{Code, Error};

pub(super) struct Progress {
    pub running: usize,
    pub stopped: Vec<Error>,
}

/// A running host. Dropping it cancels it.
#[must_use = "dropping a job cancels it"]
pub struct Job {
    pub(super) signals: Signals,
    pub(super) progress: watch::Receiver<Progress>,
    pub(super) callables: HashMap<TypeId, Arc<Callable>>,
    pub(super) monitor: Monitor,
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

    /// Waits until every subscription has ended, and returns the error of the first that stopped.
    ///
    /// One that stops does not stop the others; [`stopped`](Self::stopped) tells of it sooner.
    /// Dropping this future cancels nothing.
    pub async fn wait(&self) -> Result<(), Error> {
        let mut progress = self.progress.clone();
        let ended = progress.wait_for(|progress| progress.running == 0).await;
        let ended = ended.map_err(|_| Error::new(Code::NotRunning, "the job's runtime has shut down"))?;
        ended.stopped.first().cloned().map_or(Ok(()), Err)
    }

    /// The errors of the subscriptions that have stopped so far.
    pub fn stopped(&self) -> Vec<Error> {
        self.progress.borrow().stopped.clone()
    }

    /// Stops reading, lets running instances finish within `shutdown_timeout`, checkpoints and releases the leases.
    ///
    /// It never compensates: an unfinished instance is resumed by the next holder of its lease.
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
        let mut signals = OsSignals::new()
            .map_err(|error| Error::new(Code::Start, format_args!("cannot listen for signals: {error}")))?;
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
        f.debug_struct("Job").field("running", &self.progress.borrow().running).finish_non_exhaustive()
    }
}

#[cfg(unix)]
struct OsSignals([tokio::signal::unix::Signal; 2]);

#[cfg(unix)]
impl OsSignals {
    fn new() -> std::io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]))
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
