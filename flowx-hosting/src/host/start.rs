//! Turns a checked host into running workers.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use flowx_connect::feed::Listening;
use flowx_connect::one_line;
use flowx_engine::capability::erased::panic_error;
use flowx_engine::flow::plan::Profile;
use flowx_journal::status::chain::Chains;
use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::sync::{RwLock, watch};
use tokio::task::JoinSet;
use uuid::Uuid;

use super::calls::Callable;
use super::job::{Job, Progress};
use super::lifecycle::{self, Initialised};
use super::{Cancellation, Completion, Host, Outcome, Stop, Unit};
use crate::declaration::declare;
use crate::executor::{Executable, Permits, Policies};
use crate::journal::Holder;
use crate::leases::{Candidate, LeaseRenewer, Seat, Siblings, supervise_growing};
use crate::observe::telemetry::{Meter, Sampler, Telemetry};
use crate::observe::{Monitor, Watched, WatchedFlow};
use crate::pipeline::{Shared, Stream, Worker, listen, outline_of};
use crate::signals::{Signal, Signals};
use crate::tasks::UserThreads;
use crate::{Code, Error};

/// What a job has once it has a journal.
struct Journaled {
    shared: Shared,
    renewer: Arc<LeaseRenewer>,
}

pub(super) async fn start(host: Host) -> Result<Job, Error> {
    let telemetry = Arc::new(Telemetry::default());
    #[cfg(feature = "http")]
    let server = crate::observe::http::bind(&host.config.tuning, &telemetry).await?;
    let threads = user_threads(&host)?;
    let streams = host
        .units
        .iter()
        .map(|unit| stream_of(&host, unit))
        .collect::<Result<Vec<_>, _>>()?;
    let siblings = Arc::new(siblings_of(&host, &streams)?);
    let config = Arc::new(host.config.clone());
    let signals = Signals::default();
    let holder = Holder {
        id: Uuid::new_v4(),
        node: one_line(&config.tuning.node),
    };
    let journaled = journaled(&host, &holder, &signals);
    let listeners = listeners(&host, journaled.as_ref()).await?;
    let capabilities = lifecycle::bind(&host)?.init_all(&host.units).await?;
    let policies = Arc::new(Policies::of(host.units.iter().map(|unit| &*unit.plan)));
    let (progress, watching) = watch::channel(Progress::default());
    let mut peek = host.peek();
    let mut callables = HashMap::new();
    let mut seats = Vec::new();
    let mut tasks = JoinSet::new();
    for ((unit, stream), (capabilities, initialised)) in
        host.units.iter().zip(streams).zip(capabilities)
    {
        let profile = unit.plan.info.profile;
        let flow = Arc::new(Executable {
            meter: Meter::new(telemetry.clone(), &unit.label(), &unit.plan),
            label: unit.label(),
            plan: unit.plan.clone(),
            threads: threads.clone(),
            registration: stream.as_ref().map(|stream| stream.registration.clone()),
            capabilities,
            policies: policies.clone(),
            config: config.clone(),
            interceptor: host.interceptor.clone(),
        });
        peek.use_capabilities_of(&flow);
        let candidate = journaled
            .as_ref()
            .filter(|_| profile != Profile::Ephemeral)
            .map(|job| {
                let worker = Arc::new(Worker::new(job.shared.clone(), flow.clone(), stream));
                Candidate::new(worker, job.renewer.clone(), Some(siblings.clone()))
            });
        let worker = candidate.as_ref().map(|candidate| candidate.worker.clone());
        let seat = worker.as_ref().map(|worker| Arc::new(Seat::new(worker)));
        seats.extend(seat.clone());
        let callable = Arc::new(Callable {
            flow,
            worker,
            signals: signals.clone(),
            open: RwLock::new(true),
            ended: watch::Sender::new(None),
        });
        if profile != Profile::Streaming {
            callables.insert(unit.flow_type, callable.clone());
        }
        tasks.spawn(work(
            callable,
            candidate.zip(seat),
            initialised,
            host.until_caught_up,
            progress.clone(),
        ));
    }

    let watched = |unit: &Unit| WatchedFlow {
        plan: unit.plan.clone(),
        registration: unit
            .stream
            .as_ref()
            .map(|(registration, _)| registration.clone()),
    };
    let monitor = Monitor(Arc::new(Watched {
        config,
        flows: host.units.iter().map(watched).collect(),
        gauges: seats.iter().map(|seat| seat.gauge.subscribe()).collect(),
        holder,
        journal: journaled
            .as_ref()
            .map(|job| job.renewer.outage.clone())
            .unwrap_or_default(),
        last: Default::default(),
        signals: signals.clone(),
    }));
    let sampler = Arc::new(Sampler::new(monitor.clone(), telemetry));
    let job = Job {
        signals: signals.clone(),
        progress: watching,
        callables,
        seats,
        monitor,
        peek,
        #[cfg(feature = "http")]
        sampler: sampler.clone(),
        #[cfg(feature = "http")]
        http_address: server.as_ref().map(|server| server.address()),
    };
    let running = run_to_end(tasks, journaled, signals, host.until_caught_up);
    let shutdown_guard = threads.shutdown_guard();
    tokio::spawn(async move {
        let listening = join_all(listeners).then(|_| std::future::pending());
        let running = async {
            tokio::select! {
                outcome = running => outcome,
                never = listening => never,
            }
        };
        let sampled = sampler.serve(running);
        #[cfg(feature = "http")]
        let sampled = crate::observe::http::serve_beside(server, sampler.clone(), sampled);
        let outcome = sampled.await;
        shutdown_guard.dismiss();
        progress.send_modify(|progress| {
            let first_stop = progress.stopped.first().cloned();
            progress.outcome = Some(first_stop.map_or(outcome, Outcome::of_stop));
        });
    });
    Ok(job)
}

async fn listeners(host: &Host, journaled: Option<&Journaled>) -> Result<Vec<Listening>, Error> {
    let Some(job) = journaled else {
        return Ok(Vec::new());
    };
    let units = host.units.iter();
    let triggers =
        units.filter_map(|unit| Some((&*unit.plan.info.id, &unit.registration()?.trigger)));
    listen(&job.shared, &host.config, &Vec::from_iter(triggers)).await
}

fn stream_of(host: &Host, unit: &Unit) -> Result<Option<Stream>, Error> {
    let Some((registration, side_output)) = &unit.stream else {
        return Ok(None);
    };
    let inputs = registration.trigger.inputs.iter();
    let sources = inputs.map(|input| host.config.inflow_of(input));
    Ok(Some(Stream {
        declaration: declare(registration, &host.statics),
        registration: registration.clone(),
        sources: sources
            .collect::<Result<_, _>>()
            .map_err(|missing| missing.error("an input has no source"))?,
        side_output: side_output.clone(),
        statics: Arc::new(host.statics.clone()),
        ends_at_tail: false,
    }))
}

/// Describes the job's subscriptions, and refuses any that does not fit those which feed it.
fn siblings_of(host: &Host, streams: &[Option<Stream>]) -> Result<Siblings, Error> {
    let units = host.units.iter().zip(streams);
    let journaled = units.filter(|(unit, _)| unit.plan.info.profile != Profile::Ephemeral);
    let outlines: Vec<_> = journaled
        .map(|(unit, stream)| outline_of(&unit.label(), &unit.plan, stream.as_ref(), &host.config))
        .collect();
    let chains = Chains(outlines.iter().collect());
    for outline in &outlines {
        if let Some(misfit) = chains.misfit(outline) {
            return Err(Error::new(Code::Start, misfit).within(&outline.name));
        }
    }
    Ok(Siblings::new(outlines))
}

fn journaled(host: &Host, holder: &Holder, signals: &Signals) -> Option<Journaled> {
    let tuning = &host.config.tuning;
    let store = host.config.store.clone()?;
    store.set_timeout(tuning.io_timeout);
    Some(Journaled {
        renewer: Arc::new(LeaseRenewer::new(
            store.clone(),
            holder.clone(),
            tuning.lease_ttl,
        )),
        shared: Shared {
            store,
            permits: Permits::new(tuning.transactions),
            until_caught_up: host.until_caught_up,
            signals: signals.clone(),
            has_overrun: Arc::default(),
            has_missed_checkpoint: Arc::default(),
        },
    })
}

/// Renews the job's leases until all its workers have ended, and says how it ended unless one has stopped.
async fn run_to_end(
    mut workers: JoinSet<()>,
    journaled: Option<Journaled>,
    signals: Signals,
    until_caught_up: bool,
) -> Outcome {
    let all = async { while workers.join_next().await.is_some() {} };
    match &journaled {
        Some(job) => job.renewer.serve(all).await,
        None => all.await,
    }
    let shared = journaled.as_ref().map(|job| &job.shared);
    if signals.has_reached(Signal::Cancel) {
        Outcome::Cancelled(Cancellation::Requested)
    } else if shared.is_some_and(|shared| shared.has_overrun.load(Ordering::Relaxed)) {
        Outcome::Cancelled(Cancellation::TimeLimit)
    } else if shared.is_some_and(|shared| shared.has_missed_checkpoint.load(Ordering::Relaxed)) {
        Outcome::Cancelled(Cancellation::JournalFailed)
    } else if signals.has_reached(Signal::Shutdown) {
        Outcome::Completed(Completion::Shutdown)
    } else if until_caught_up {
        Outcome::Completed(Completion::CaughtUp)
    } else {
        Outcome::Completed(Completion::InputEnded)
    }
}

fn user_threads(host: &Host) -> Result<UserThreads, Error> {
    // Without a journal or a server there is nothing to hold up, and tests may well run on a paused clock.
    let is_bare = host.config.store.is_none() && host.config.tuning.http.is_none();
    if is_bare || host.config.virtual_clock.is_some() || host.interceptor.is_some() {
        return Ok(UserThreads::inline());
    }
    UserThreads::pooled()
}

async fn work(
    callable: Arc<Callable>,
    candidate: Option<(Candidate, Arc<Seat>)>,
    initialised: Initialised,
    until_caught_up: bool,
    progress: watch::Sender<Progress>,
) {
    let seat = candidate.as_ref().map(|(_, seat)| seat.clone());
    let outcome = match candidate {
        Some((candidate, seat)) => {
            let siblings = candidate.siblings.clone();
            let outcome = AssertUnwindSafe(supervise_growing(candidate, &seat))
                .catch_unwind()
                .await;
            siblings.inspect(|siblings| siblings.note_end(&callable.flow.label));
            outcome.unwrap_or_else(|panic| {
                Err(Error::new(Code::Internal, panic_error(panic)).within(&callable.flow.label))
            })
        }
        None if until_caught_up => Ok(()),
        None => {
            callable.signals.reached(Signal::Shutdown).await;
            Ok(())
        }
    };
    *callable.open.write().await = false;
    _ = callable.flow.threads.spawn(initialised.close()).await;
    callable.ended.send_replace(Some(outcome.clone()));
    if let Err(error) = outcome {
        seat.inspect(|seat| _ = seat.gauge.borrow().stop.set(error.clone()));
        progress.send_modify(|progress| {
            progress.stopped.push(Stop {
                subscription: callable.flow.label.clone(),
                error,
            })
        });
    }
}
