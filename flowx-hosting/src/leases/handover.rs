//! `start = After("old")`: takes up where another subscription's windows ended.
//!
//! The old subscription is handed over only while no node holds it and its checkpoint says exactly
//! which windows have run. One transaction then fences and retires it, so its checkpoint never moves
//! again, and each lane of the new one derives its own from that.
//!
//! If it was stopped between two windows that closed together, this host first finishes them, as the
//! old trigger would have. If its open windows cannot be given to the new ones, it runs those too,
//! marked partial. That is so for sessions, and for a fold whose records the stream no longer has.

use std::sync::Arc;
use std::time::Duration;

use flowx_engine::capability::erased::BoxFuture;
use flowx_engine::trigger::StartAt;
use flowx_engine::windowing::registration::Registration;
use flowx_journal::status::argument;
use flowx_spec::{MAX_TIME, TimeFormat};
use tokio::time::sleep;

use super::{Candidate, overlap, supervise};
use crate::declaration::{
    SUCCESSOR, check_cutover, check_finishing, check_unplaced, duration_of, repeats_history,
    shape_of,
};
use crate::executor::Executable;
use crate::fault::Fault;
use crate::journal::{Relative, Subscription};
use crate::pipeline::{Finish, Predecessor, Shared, Stream, Worker};
use crate::signals::{Signal, Signals};
use crate::{Code, Error};

/// The longest pause before looking at the old subscription again.
const LOOK_AGAIN_MILLIS: u64 = 400;

/// Waits until the subscription that this one follows has been handed over, and sees to that if no other node does.
///
/// `None` if it follows none, or if the journal never had it, as in a new environment.
pub(super) async fn take_over(
    candidate: &Candidate,
    signals: &Signals,
    stream: &Stream,
    own: &Subscription,
) -> Result<Option<Arc<Predecessor>>, Fault> {
    let StartAt::After(name) = &stream.registration.trigger.start else {
        return Ok(None);
    };
    let worker = &candidate.worker;
    let label = &worker.flow.label;
    let mut known = candidate.predecessor.lock().await;
    let mut has_waited = false;
    let mut ends_before_finishing = None;
    loop {
        let relatives = worker
            .journal()
            .await
            .relatives(&worker.flow.plan.info.id)
            .await?;
        let old = relatives
            .iter()
            .find(|relative| relative.name == *name && relative.subscription.id != own.id);
        let Some(old) = old else { return Ok(None) };
        let declaration = &old.subscription.declaration;
        match declaration.get(SUCCESSOR) {
            Some(successor) if *successor == own.first_name => {
                if known.is_none() {
                    *known = Some(Arc::new(
                        Predecessor::read(worker, &old.subscription).await?,
                    ));
                }
                return Ok(known.clone());
            }
            None if declaration.is_empty() && !old.has_run => return Ok(None),
            None if declaration.is_empty() => return Err(repeats_history(old).into()),
            _ => check_cutover(old, &worker.streams(), &stream.declaration)?,
        }
        *known = None;
        let Some(seal) = seal(worker, old.subscription.id).await? else {
            if !has_waited {
                tracing::info!(
                    "{label}: it takes over from `{name}` once the hosts of that have stopped"
                );
            }
            has_waited = true;
            ends_before_finishing = None;
            pause().await;
            continue;
        };
        let predecessor = Predecessor::read(worker, &old.subscription).await?;
        if predecessor.placed_lanes() < worker.lane_count() {
            check_unplaced(old, own.id, &relatives)?;
        }
        // Instances from before a reset can make it seem unsettled for ever. Finishing it then begins no newer window.
        let finishing_was_idle = ends_before_finishing.as_ref() == Some(&predecessor.newest_ends);
        let left = predecessor.left_to_finish(worker, stream).await?;
        let old_label = label_of(worker, old);
        overlap::check_whole(&stream.registration, old, &old_label, &predecessor, left)?;
        if let Some(how) = left.filter(|how| !(finishing_was_idle && *how == Finish::ClosedWindows))
        {
            if predecessor.is_paused {
                return Err(is_paused(worker, old).into());
            }
            finish(candidate, signals, stream, old, how).await?;
            ends_before_finishing = Some(predecessor.newest_ends);
            continue;
        }
        if predecessor.has_additions {
            let message = format!(
                "it cannot take over from `{name}`, which has late records for a window whose run is parked; redrive that under the old deploy, or delete it with `flowx prune --parked`"
            );
            return Err(Error::new(Code::DeclarationChanged, message).into());
        }
        overlap::check_cut(&stream.registration, old, &predecessor)?;
        let mut retired = declaration.clone();
        retired.insert(SUCCESSOR.into(), own.first_name.clone());
        if worker
            .journal()
            .await
            .hand_over(old.subscription.id, seal, &retired, own.id)
            .await?
        {
            tracing::info!("{label}: it has taken over from `{name}`");
        } else {
            pause().await;
        }
    }
}

/// The length is random, since two nodes that try in step would break each other's seals for ever.
async fn pause() {
    sleep(Duration::from_millis(fastrand::u64(..LOOK_AGAIN_MILLIS))).await;
}

/// `None` while a host serves the subscription, or stands by for it.
async fn seal(worker: &Worker, id: i64) -> Result<Option<i64>, Fault> {
    let journal = worker.journal().await;
    let roster = journal.roster().await?;
    let mut leases = roster
        .leases
        .iter()
        .filter(|lease| lease.share.subscription == id);
    let is_offered = roster
        .members
        .iter()
        .any(|member| member.subscriptions.contains(&id));
    if leases.any(|lease| lease.holder.is_some() || (is_offered && !lease.is_paused)) {
        return Ok(None);
    }
    Ok(journal.seal(id).await?)
}

fn label_of(worker: &Worker, old: &Relative) -> String {
    format!("{}/{}", worker.flow.plan.info.id, old.name)
}

fn is_paused(worker: &Worker, old: &Relative) -> Error {
    let message = format!(
        "{:?} has windows that must run before it is taken over, and it is paused; stop its old hosts, run `flowx resume {}`, and restart",
        old.name,
        argument(&label_of(worker, old))
    );
    Error::new(Code::DeclarationChanged, message)
}

fn fold_cannot_finish(worker: &Worker, old: &Relative, how: Finish) -> Error {
    let way_on = match how {
        Finish::ClosedWindows => {
            "run the old deploy until it has caught up, and shut it down".into()
        }
        Finish::AllWindows => format!(
            "the stream no longer has their records, so keep the old `name` and run `flowx reset {}`, which gives them up and reads what the source still has; or deploy the new fold as a flow of its own, beside the old one",
            argument(&label_of(worker, old))
        ),
    };
    let message = format!(
        "{:?} has windows that must run before it is taken over, and the deployed fold cannot read their accumulators; {way_on}",
        old.name
    );
    Error::new(Code::FoldChanged, message)
}

/// The deployed trigger with the old one's name and windows.
fn old_registration(
    deployed: &Registration,
    old: &Relative,
    how: Finish,
) -> Result<Registration, Error> {
    let declaration = &old.subscription.declaration;
    let mut registration = deployed.clone();
    let trigger = &mut registration.trigger;
    trigger.name = old.name.clone();
    trigger.renamed_from = None;
    trigger.shape = shape_of(declaration)?;
    trigger.empty = declaration
        .get("empty")
        .and_then(|empty| empty.parse().ok())
        .unwrap_or(0);
    trigger.start = StartAt::Earliest;
    if let Some(join) = &mut trigger.join {
        join.before = duration_of(declaration, "before").unwrap_or(join.before);
        join.after = duration_of(declaration, "after").unwrap_or(join.after);
    }
    // With an `until`, the windows that the end cuts short are marked partial.
    let until = declaration
        .get("until")
        .and_then(|until| TimeFormat::NONE.parse(until).ok());
    trigger.until = until.or((how == Finish::AllWindows).then_some(MAX_TIME));
    Ok(registration)
}

/// Runs the deployed flow for the old subscription, under its own name, lease and checkpoint, up to the tail.
fn finish<'a>(
    candidate: &'a Candidate,
    signals: &'a Signals,
    stream: &'a Stream,
    old: &'a Relative,
    how: Finish,
) -> BoxFuture<'a, Result<(), Fault>> {
    Box::pin(async move {
        check_finishing(old, &stream.declaration)?;
        let worker = &candidate.worker;
        let label = label_of(worker, old);
        let which = match how {
            Finish::ClosedWindows => "closed windows",
            Finish::AllWindows => "open windows, which are marked partial",
        };
        tracing::info!(
            "{}: before it takes over, {label} runs its {which}",
            worker.flow.label
        );
        let shared = Shared {
            until_caught_up: true,
            signals: signals.clone(),
            ..worker.job.clone()
        };
        let stream = Stream {
            registration: Arc::new(old_registration(&stream.registration, old, how)?),
            declaration: old.subscription.declaration.clone(),
            ends_at_tail: how == Finish::AllWindows,
            ..stream.clone()
        };
        let flow = Arc::new(Executable {
            label,
            ..Executable::clone(&worker.flow)
        });
        let old_worker = Arc::new(Worker::new(shared, flow, Some(stream)));
        let finished = supervise(Candidate::new(old_worker, candidate.renewer.clone(), None)).await;
        match finished {
            // It has not run to the tail, so nothing may be handed over.
            _ if signals.has_reached(Signal::Shutdown) => {
                Err(Fault::Rebuild("shutting down".into()))
            }
            // Another node has handed it over meanwhile.
            Err(error) if error.code() == Code::DeclarationChanged => Ok(()),
            Err(error) if error.code() == Code::FoldChanged => {
                Err(fold_cannot_finish(worker, old, how).into())
            }
            finished => Ok(finished?),
        }
    })
}
