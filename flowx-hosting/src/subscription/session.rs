//! One token of a lease: its background tasks, and the loop that they serve.

use std::sync::Arc;
use std::time::Duration;

use flowx_engine::trigger::StartAt;
use tokio::sync::oneshot;
use tokio::task::{JoinError, JoinSet};
use tokio::time::{Instant, sleep, timeout_at};

use super::driver::Driver;
use super::lane_reader::CLOCK_SKEW;
use super::relay::Relay;
use super::runner::Runner;
use super::{Signal, Stream, Worker};
use crate::coordination::Tenure;
use crate::executor::{Committer, Fault};
use crate::journal::{Fence, Subscription, Writer, Writes};
use crate::{Code, Error};
use flowx_connect::backoff::Backoff;

const PRUNE_BATCH: usize = 500;
/// After a failure, a session has to last this long to show that the journal works.
const STEADY: Duration = Duration::from_secs(1);

pub(super) type Tasks = JoinSet<Result<(), Fault>>;

/// What the parts of a session share.
pub(super) struct Session {
    pub worker: Arc<Worker>,
    pub tenure: Arc<Tenure>,
    pub fence: Fence,
    pub writer: Arc<Writer>,
    pub first_name: String,
    pub resets: i64,
    pub committer: Committer,
    pub relay: Relay,
}

impl Session {
    pub async fn write(&self, writes: Writes<'_>) -> Result<(), Fault> {
        let _permit = self.worker.journal().await;
        Ok(self.writer.write(writes).await?)
    }

    /// Returns once the journal has taken a commit, and all those that were under way beside it.
    async fn prove_journal(&self) -> Result<(), Fault> {
        self.write(Writes::Nothing).await?;
        let proof = self.writer.confirmed();
        while self.writer.is_committing_before(proof) {
            sleep(STEADY / 10).await;
        }
        Ok(())
    }

    /// Gives unsent events what is left of a shutdown's time.
    pub async fn relay_until(&self, deadline: Instant) -> Result<(), Fault> {
        timeout_at(
            deadline.min(Instant::now() + Duration::from_secs(2)),
            self.relay.drain(self),
        )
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
    Error::new(
        Code::Internal,
        format_args!("a task ended abnormally: {error}; restart, and report this"),
    )
}

pub(crate) async fn run(
    tenure: &Arc<Tenure>,
    subscription: &Subscription,
    writer: Arc<Writer>,
    backoff: &mut Backoff,
) -> Result<(), Fault> {
    let (worker, signals) = (&tenure.worker, &tenure.signals);
    let (mut background, mut feeding) = (Tasks::new(), Tasks::new());
    let relay = Relay::default();
    let committer = Committer::spawn(
        writer.clone(),
        worker.connections.clone(),
        relay.emitted.clone(),
        &mut background,
    );
    let session = Arc::new(Session {
        worker: worker.clone(),
        tenure: tenure.clone(),
        fence: writer.fence,
        writer,
        first_name: subscription.first_name.clone(),
        resets: subscription.resets,
        committer,
        relay,
    });
    background.spawn(prune(session.clone()));
    background.spawn(settle_doubts(session.clone()));
    worker
        .flow
        .threads
        .spawn_in(&mut background, Relay::run(session.clone()));
    // The proof has a task of its own, as it must not hold a connection while a fold holds this one.
    let (proved, proof) = oneshot::channel();
    if backoff.is_failing() {
        let session = session.clone();
        background.spawn(async move {
            sleep(STEADY).await;
            session.prove_journal().await.map(|()| _ = proved.send(()))
        });
    }

    let mut runner = Runner::new(session.clone());
    let serve = async {
        match &worker.stream {
            Some(stream) if !has_begun(tenure, stream).await => Ok(()),
            Some(stream) => {
                Driver::start(&session, stream, subscription, &mut runner, &mut feeding)
                    .await?
                    .run()
                    .await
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
        if proof.await.is_ok() {
            backoff.succeeded();
        }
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
    let StartAt::At(start) = stream.registration.trigger.start else {
        return true;
    };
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
    while !runner.is_idle()
        && timeout_at(deadline, runner.next())
            .await
            .ok()
            .transpose()?
            .is_some()
    {}
    if !runner.is_idle() {
        worker.note_overrun();
    }
    session.relay_until(deadline).await
}

/// A quiet share commits nothing, and so would not notice by itself that the journal has gone back.
async fn settle_doubts(session: Arc<Session>) -> Result<(), Fault> {
    loop {
        session.tenure.doubt.notified().await;
        session.write(Writes::Nothing).await?;
    }
}

async fn prune(session: Arc<Session>) -> Result<(), Fault> {
    let (worker, retention) = (&session.worker, session.worker.flow.config.tuning.retention);
    let mut pause = Duration::from_millis(100);
    loop {
        sleep(pause).await;
        let more = worker
            .journal()
            .await
            .prune(session.fence.share, retention, PRUNE_BATCH)
            .await?;
        pause = if more {
            Duration::from_millis(5)
        } else {
            retention.clamp(Duration::from_secs(1), Duration::from_secs(60))
        };
    }
}
