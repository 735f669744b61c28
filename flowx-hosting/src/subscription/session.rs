//! One token of a lease: its background tasks, and the loop that they serve.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use flowx::__private::{Duty, NO_WATERMARK, StartAt};
use tokio::task::{JoinError, JoinSet};
use tokio::time::{Instant, sleep, timeout_at};

use super::feed::Feed;
use super::pump::CLOCK_SKEW;
use super::relay::Relay;
use super::runner::Runner;
use super::{Signal, Stream, Worker};
use crate::coordination::Tenure;
use crate::executor::{Committer, Fault};
use crate::journal::{Fence, Subscription, Writes};
use crate::patience::Patience;
use crate::{Code, Error};

const PRUNE_BATCH: usize = 500;
/// A session that lasts this long shows that the journal works.
const STEADY: Duration = Duration::from_secs(1);

pub(super) type Tasks = JoinSet<Result<(), Fault>>;

/// What the parts of a session share.
pub(super) struct Session {
    pub worker: Arc<Worker>,
    pub tenure: Arc<Tenure>,
    pub fence: Fence,
    pub first_name: String,
    pub resets: i64,
    pub committer: Committer,
    pub relay: Relay,
    /// The stored checkpoint's; nothing at or after it may be pruned.
    pub settled_watermark: AtomicI64,
}

impl Session {
    pub async fn write(&self, writes: Writes<'_>) -> Result<(), Fault> {
        Ok(self.worker.journal().await.begin(self.fence).await?.commit(writes).await?)
    }

    /// Gives unsent events what is left of a shutdown's time.
    pub async fn relay_until(&self, deadline: Instant) -> Result<(), Fault> {
        timeout_at(deadline.min(Instant::now() + Duration::from_secs(2)), self.relay.drain(self))
            .await
            .unwrap_or(Ok(()))
    }

    /// Relays everything, unless a shutdown comes first.
    pub async fn relay_all(&self) -> Result<(), Fault> {
        tokio::select! {
            biased;
            drained = self.relay.drain(self) => drained,
            () = self.tenure.signals.reached(Signal::Shutdown) => Ok(()),
        }
    }
}

pub(crate) fn crashed(error: JoinError) -> Error {
    Error::new(Code::Internal, format_args!("a task ended abnormally: {error}; restart, and report this"))
}

pub(crate) async fn run(
    tenure: &Arc<Tenure>,
    subscription: &Subscription,
    fence: Fence,
    patience: &mut Patience,
) -> Result<(), Fault> {
    let (worker, signals) = (&tenure.worker, &tenure.signals);
    let (mut background, mut feeding) = (Tasks::new(), Tasks::new());
    let relay = Relay::default();
    let committer = Committer::spawn(
        worker.store.clone(),
        fence,
        worker.connections.clone(),
        relay.emitted.clone(),
        &mut background,
    );
    let session = Arc::new(Session {
        worker: worker.clone(),
        tenure: tenure.clone(),
        fence,
        first_name: subscription.first_name.clone(),
        resets: subscription.resets,
        committer,
        relay,
        settled_watermark: AtomicI64::new(NO_WATERMARK),
    });
    if tenure.share().duty != Duty::Contribute {
        background.spawn(prune(session.clone()));
        background.spawn(Relay::run(session.clone()));
    }

    let mut runner = Runner::new(session.clone());
    let serve = async {
        match &worker.stream {
            Some(stream) if !has_begun(tenure, stream).await => Ok(()),
            Some(stream) => {
                Feed::start(&session, stream, subscription, &mut runner, &mut feeding).await?.run().await
            }
            None => serve_callers(&session, &mut runner).await,
        }
    };
    let overdue = async {
        signals.reached(Signal::Shutdown).await;
        sleep(worker.flow.config.tuning.shutdown_timeout + Duration::from_secs(2)).await;
        worker.note_overrun();
    };
    let steady = async {
        sleep(STEADY).await;
        patience.succeeded();
        std::future::pending().await
    };
    let outcome = tokio::select! {
        biased;
        () = signals.reached(Signal::Cancel) => Ok(()),
        fault = first_fault(&mut background) => Err(fault),
        outcome = serve => outcome,
        () = overdue => Ok(()),
        () = steady => Ok(()),
    };
    // Nothing of this session may still be running when the next begins, or when capabilities close.
    runner.abort().await;
    feeding.shutdown().await;
    background.shutdown().await;
    outcome
}

/// Waits for a `start` that lies ahead, since entries that arrive before it have to be skipped too.
async fn has_begun(tenure: &Tenure, stream: &Stream) -> bool {
    let worker = &tenure.worker;
    let StartAt::At(start) = stream.registration.trigger.start else { return true };
    while (worker.flow.config.now() - CLOCK_SKEW).as_micros() < start {
        if worker.until_caught_up || tenure.signals.has_reached(Signal::Shutdown) {
            return false;
        }
        sleep(Duration::from_millis(200)).await;
    }
    true
}

pub(super) async fn first_fault(tasks: &mut Tasks) -> Fault {
    while let Some(ended) = tasks.join_next().await {
        if let Err(fault) = ended.unwrap_or_else(|error| Err(crashed(error).into())) {
            return fault;
        }
    }
    std::future::pending().await
}

async fn serve_callers(session: &Session, runner: &mut Runner) -> Result<(), Fault> {
    let worker = &session.worker;
    session.tenure.seat().gauge.serving(None);
    loop {
        if runner.queue_is_due() {
            runner.poll_queue().await?;
        }
        if worker.until_caught_up && runner.is_idle() {
            return session.relay_all().await;
        }
        tokio::select! {
            biased;
            () = session.tenure.signals.reached(Signal::Shutdown) => break,
            next = runner.next() => drop(next?),
        }
    }
    let deadline = Instant::now() + worker.flow.config.tuning.shutdown_timeout;
    runner.stop_starting();
    while !runner.is_idle() && timeout_at(deadline, runner.next()).await.ok().transpose()?.is_some() {}
    if !runner.is_idle() {
        worker.note_overrun();
    }
    session.relay_until(deadline).await
}

async fn prune(session: Arc<Session>) -> Result<(), Fault> {
    let (worker, retention) = (&session.worker, session.worker.flow.config.tuning.retention);
    let mut pause = Duration::from_millis(100);
    loop {
        sleep(pause).await;
        let watermark = session.settled_watermark.load(Ordering::Relaxed);
        let more =
            worker.journal().await.prune(session.fence.share, watermark, retention, PRUNE_BATCH).await?;
        pause = if more {
            Duration::from_millis(5)
        } else {
            retention.clamp(Duration::from_secs(1), Duration::from_secs(60))
        };
    }
}
