//! Serves a share for one term: starts its tasks, and sees that none outlives it.

use std::sync::Arc;
use std::time::Duration;

use flowx_connect::backoff::Backoff;
use flowx_engine::trigger::StartAt;
use flowx_engine::window::WindowIds;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout_at};

use super::drive::Driver;
use super::earlier::EarlierRuns;
use super::read::CLOCK_SKEW;
use super::resume::{Resumption, rebuild};
use super::revise::Revising;
use super::run::Runner;
use super::send::Senders;
use super::term::{HeldShare, Term};
use super::worker::Stream;
use crate::executor::{Committer, Outbox};
use crate::fault::{Fault, Tasks, first_fault};
use crate::journal::{Subscription, Writer, Writes};
use crate::signals::Signal;

const PRUNE_BATCH: usize = 500;
/// After a failure, a term has to last this long to show that the journal works.
const STEADY: Duration = Duration::from_secs(1);
/// How long a term may take for its last checkpoint, beyond the `shutdown_timeout` of its instances.
const LAST_CHECKPOINT: Duration = Duration::from_secs(2);

/// Returns when the share has come to its end or is to be left. `journal` is told once the journal works again.
///
/// A share that flows downstream follow stays after its end, until `unneeded` resolves.
pub(crate) async fn serve(
    held: &Arc<HeldShare>,
    subscription: Subscription,
    mut resumption: Resumption,
    writer: Arc<Writer>,
    journal: &mut Backoff,
    unneeded: impl Future<Output = ()>,
) -> Result<(), Fault> {
    let worker = &held.worker;
    let mut background = Tasks::new();
    let progress = std::mem::take(&mut resumption.progress);
    let outbox = Arc::new(Outbox::new(
        writer.clone(),
        worker.flow.config.clone(),
        resumption.journal,
        progress,
    ));
    let committer = Committer::spawn(
        writer.clone(),
        worker.job.permits.clone(),
        outbox.clone(),
        &worker.flow.threads,
        &mut background,
    );
    let term = Arc::new(Term {
        worker: worker.clone(),
        held: held.clone(),
        ids: WindowIds {
            flow: worker.flow.plan.info.id.clone(),
            first_name: subscription.first_name.as_str().into(),
            resets: subscription.resets,
        },
        subscription,
        fence: writer.fence,
        writer,
        committer,
        outbox,
        earlier: EarlierRuns::take_from(&mut resumption.restored),
        revising: Revising::default(),
    });

    background.spawn(prune(term.clone()));
    background.spawn(settle_doubts(term.clone()));
    background.spawn(keep_promises(term.clone()));
    let senders = Senders::spawn(&term, &mut background);
    // The proof has a task of its own, as it must not hold a connection while a fold holds this one.
    let (proved, proof) = oneshot::channel();
    if journal.is_failing() {
        background.spawn(prove_journal(term.clone(), proved));
    }

    let mut runner = Runner::new(term.clone());
    let mut of_driver = Tasks::new();
    let serving = async {
        let Some(stream) = &worker.stream else {
            return serve_callers(&term, &mut runner, &senders).await;
        };
        if !has_begun(held, stream).await {
            return Ok(());
        }
        let Some(rebuilt) = rebuild(&term, stream, resumption, &mut of_driver).await? else {
            return Ok(());
        };
        Driver::new(
            &term,
            stream,
            rebuilt,
            &mut runner,
            &senders,
            &mut of_driver,
        )
        .run()
        .await?;
        if term.makes_promises() {
            of_driver.shutdown().await;
            stand_by(held, unneeded).await;
        }
        Ok(())
    };
    let overdue = async {
        held.signals.reached(Signal::Shutdown).await;
        sleep(worker.flow.config.tuning.shutdown_timeout + LAST_CHECKPOINT).await;
        worker.note_overrun();
    };
    let steady = async {
        if proof.await.is_ok() {
            journal.succeeded();
        }
        std::future::pending().await
    };
    let outcome = tokio::select! {
        biased;
        () = held.signals.reached(Signal::Cancel) => Ok(()),
        fault = first_fault(&mut background) => Err(fault),
        outcome = serving => outcome,
        () = overdue => Ok(()),
        () = steady => Ok(()),
    };
    // Nothing of this term may still be running when the next begins, or when capabilities close.
    runner.abort().await;
    of_driver.shutdown().await;
    background.shutdown().await;
    outcome
}

/// Leaves the term to its background tasks, which notice when a stream or the journal has lost something.
async fn stand_by(held: &HeldShare, unneeded: impl Future<Output = ()>) {
    held.state().checkpoints().take();
    held.gauge().end_term();
    held.signals
        .unless_reached(Signal::Shutdown, unneeded)
        .await;
}

/// Waits for a `start` that lies ahead, since entries that arrive before it have to be skipped too.
async fn has_begun(held: &HeldShare, stream: &Stream) -> bool {
    let worker = &held.worker;
    let StartAt::At(start) = stream.registration.trigger.start else {
        return true;
    };
    while (worker.flow.config.now() - CLOCK_SKEW).as_micros() < start {
        if worker.job.until_caught_up || held.signals.has_reached(Signal::Shutdown) {
            return false;
        }
        sleep(Duration::from_millis(200)).await;
    }
    true
}

async fn serve_callers(term: &Term, runner: &mut Runner, senders: &Senders) -> Result<(), Fault> {
    let worker = &term.worker;
    term.held.gauge().serving(None);
    loop {
        if runner.queue_is_due() {
            runner.poll_queue().await?;
        }
        if worker.job.until_caught_up && runner.is_idle() {
            return senders.send_all().await;
        }
        tokio::select! {
            biased;
            () = term.held.signals.reached(Signal::Shutdown) => break,
            next = runner.next() => drop(next?),
        }
    }
    let deadline = Instant::now() + worker.flow.config.tuning.shutdown_timeout;
    runner.stop_starting();
    while !runner.is_idle() {
        let Ok(ended) = timeout_at(deadline, runner.next()).await else {
            worker.note_overrun();
            break;
        };
        ended?;
    }
    senders.send_until(deadline).await
}

/// Tells `proved` once the journal has taken a commit, and all those that were under way beside it.
async fn prove_journal(term: Arc<Term>, proved: oneshot::Sender<()>) -> Result<(), Fault> {
    sleep(STEADY).await;
    term.write(Writes::Nothing).await?;
    let proof = term.writer.confirmed();
    while term.writer.is_committing_before(proof) {
        sleep(STEADY / 10).await;
    }
    _ = proved.send(());
    Ok(())
}

/// A quiet share commits nothing, and so would not notice by itself that the journal has gone back.
async fn settle_doubts(term: Arc<Term>) -> Result<(), Fault> {
    loop {
        term.held.doubt.notified().await;
        term.write(Writes::Nothing).await?;
    }
}

/// Stores each promise that no commit of events has taken along.
async fn keep_promises(term: Arc<Term>) -> Result<(), Fault> {
    loop {
        term.outbox.promised.notified().await;
        term.store_promise().await?;
        term.linger().await;
    }
}

async fn prune(term: Arc<Term>) -> Result<(), Fault> {
    let retention = term.worker.flow.config.tuning.retention;
    let mut pause = Duration::from_millis(100);
    loop {
        sleep(pause).await;
        let has_more = term
            .worker
            .journal()
            .await
            .prune(term.fence.share, retention, PRUNE_BATCH)
            .await?;
        pause = if has_more {
            Duration::from_millis(5)
        } else {
            retention.clamp(Duration::from_secs(1), Duration::from_secs(60))
        };
    }
}
