//! Turns a checked host into running workers.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use flowx_engine::capability::erased::panic_error;
use flowx_engine::flow::plan::Profile;
use futures_util::FutureExt;
use tokio::sync::{RwLock, watch};
use tokio::task::JoinSet;
use uuid::Uuid;

use super::calls::Callable;
use super::job::{Job, Progress};
use super::lifecycle::{self, Initialised};
use super::{Cancellation, Completion, Host, Outcome, Stop};
use crate::coordination::{Siblings, Steward, declare};
use crate::executor::{Connections, Executable, Policies};
use crate::journal::Holder;
use crate::status::{Monitor, Watched};
use crate::subscription::{self, Shared, Signal, Signals, Stream, Worker};
use crate::telemetry::{Meter, Sampler, Telemetry};
use crate::user_threads::UserThreads;
use crate::{Code, Error};

pub(super) async fn start(host: Host) -> Result<Job, Error> {
    let telemetry = Arc::new(Telemetry::default());
    #[cfg(feature = "http")]
    let server = crate::http::Server::bind(&host.config.tuning, &telemetry).await?;
    let threads = user_threads(&host)?;
    let siblings = Siblings::of(
        host.units
            .iter()
            .filter(|unit| unit.stream.is_some())
            .map(|unit| unit.plan.info.id),
    );
    let bound = lifecycle::bind(&host)?;
    let mut ready: Vec<(_, Initialised)> = Vec::new();
    for unit in &host.units {
        let mut initialised = Initialised::default();
        match bound.init(unit, &mut initialised).await {
            Ok(capabilities) => ready.push((capabilities, initialised)),
            Err(error) => {
                initialised.close().await;
                for (_, earlier) in ready.into_iter().rev() {
                    earlier.close().await;
                }
                return Err(error);
            }
        }
    }

    let (config, statics) = (Arc::new(host.config), Arc::new(host.statics));
    let policies = Arc::new(Policies::of(host.units.iter().map(|unit| &*unit.plan)));
    config
        .store
        .iter()
        .for_each(|store| store.set_timeout(config.tuning.io_timeout));
    let signals = Signals::default();
    let holder = Holder {
        id: Uuid::new_v4(),
        node: flowx_connect::one_line(&config.tuning.node),
    };
    let has_overrun = Arc::<AtomicBool>::default();
    let shared = config.store.clone().map(|store| Shared {
        steward: Arc::new(Steward::new(
            store.clone(),
            holder.clone(),
            config.tuning.lease_ttl,
        )),
        store,
        connections: Connections::new(config.tuning.transactions),
        until_caught_up: host.until_caught_up,
        signals: signals.clone(),
        has_overrun: has_overrun.clone(),
        has_missed_checkpoint: Arc::default(),
    });
    let (progress, watching) = watch::channel(Progress::default());

    let (mut callables, mut workers, mut tasks) = (HashMap::new(), Vec::new(), JoinSet::new());
    let mut watched = Watched {
        config: config.clone(),
        units: host.units.clone(),
        gauges: Vec::new(),
        holder,
        journal: shared
            .as_ref()
            .map(|shared| shared.steward.outage.clone())
            .unwrap_or_default(),
        last: Default::default(),
        signals: signals.clone(),
    };
    for (unit, (capabilities, initialised)) in host.units.into_iter().zip(ready) {
        let signals = signals.clone();
        let flow = Arc::new(Executable {
            meter: Meter::new(telemetry.clone(), &unit.label(), &unit.plan),
            label: unit.label(),
            plan: unit.plan,
            threads: threads.clone(),
            capabilities,
            policies: policies.clone(),
            config: config.clone(),
            interceptor: host.interceptor.clone(),
        });
        let stream =
            unit.stream
                .zip(config.source.clone())
                .map(|((registration, side_output), source)| Stream {
                    declaration: declare(&registration, &statics),
                    registration,
                    source,
                    side_output,
                    statics: statics.clone(),
                    siblings: siblings.get(flow.plan.info.id).cloned(),
                    ends_at_tail: false,
                });
        let journaled = shared
            .clone()
            .filter(|_| flow.plan.info.profile != Profile::Ephemeral);
        let worker = journaled.map(|shared| Arc::new(Worker::new(shared, flow.clone(), stream)));
        watched
            .gauges
            .extend(worker.iter().map(|worker| worker.gauge.clone()));
        workers.extend(worker.iter().map(Arc::downgrade));
        let (ended, open) = (watch::Sender::new(None), RwLock::new(true));
        let callable = Arc::new(Callable {
            flow,
            worker,
            signals,
            open,
            ended,
        });
        if callable.flow.plan.info.profile != Profile::Streaming {
            callables.insert(unit.flow_type, callable.clone());
        }
        tasks.spawn(work(
            callable,
            initialised,
            host.until_caught_up,
            progress.clone(),
        ));
    }
    let asked = signals.clone();
    let monitor = Monitor(Arc::new(watched));
    let sampler = Arc::new(Sampler::new(monitor.clone(), telemetry));
    let job = Job {
        signals,
        progress: watching,
        callables,
        workers,
        monitor,
        #[cfg(feature = "http")]
        sampler: sampler.clone(),
        #[cfg(feature = "http")]
        http_address: server.as_ref().map(|server| server.address),
    };
    let running = async move {
        let all = async { while tasks.join_next().await.is_some() {} };
        match &shared {
            Some(shared) => shared.steward.serve(all).await,
            None => all.await,
        }
        if asked.has_reached(Signal::Cancel) {
            Outcome::Cancelled(Cancellation::Requested)
        } else if has_overrun.load(Ordering::Relaxed) {
            Outcome::Cancelled(Cancellation::TimeLimit)
        } else if shared.is_some_and(|shared| shared.has_missed_checkpoint.load(Ordering::Relaxed))
        {
            Outcome::Cancelled(Cancellation::JournalFailed)
        } else if asked.has_reached(Signal::Shutdown) {
            Outcome::Completed(Completion::Shutdown)
        } else {
            Outcome::Completed(if host.until_caught_up {
                Completion::CaughtUp
            } else {
                Completion::InputEnded
            })
        }
    };
    let sentry = threads.sentry();
    tokio::spawn(async move {
        let sampled = sampler.serve(running);
        #[cfg(feature = "http")]
        let sampled = crate::http::Server::beside(server, sampler.clone(), sampled);
        let outcome = sampled.await;
        sentry.dismiss();
        progress.send_modify(|progress| {
            progress.outcome = Some(
                progress
                    .stopped
                    .first()
                    .cloned()
                    .map_or(outcome, Outcome::of_stop),
            );
        });
    });
    Ok(job)
}

fn user_threads(host: &Host) -> Result<UserThreads, Error> {
    // Without a journal or a server there is nothing to hold up, and tests may well run on a paused clock.
    let is_bare = host.config.store.is_none() && host.config.tuning.http.is_none();
    if is_bare || host.config.virtual_clock.is_some() || host.interceptor.is_some() {
        return Ok(UserThreads::inline());
    }
    let tasks = host.units.iter().map(|unit| match unit.plan.info.profile {
        // Nothing limits how many instances callers start.
        Profile::Ephemeral => usize::MAX,
        _ => subscription::user_tasks(unit.registration(), &host.config),
    });
    UserThreads::for_tasks(tasks.fold(0, usize::saturating_add))
}

async fn work(
    callable: Arc<Callable>,
    initialised: Initialised,
    until_caught_up: bool,
    progress: watch::Sender<Progress>,
) {
    let outcome = match callable.worker.clone() {
        Some(worker) => {
            let outcome = AssertUnwindSafe(worker.supervise()).catch_unwind().await;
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
        callable
            .worker
            .iter()
            .for_each(|worker| _ = worker.gauge.stop.set(error.clone()));
        progress.send_modify(|progress| {
            progress.stopped.push(Stop {
                subscription: callable.flow.label.clone(),
                error,
            })
        });
    }
}
