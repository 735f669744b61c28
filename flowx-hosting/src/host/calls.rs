//! Flows that a caller starts: `Durable` and `Ephemeral`.

use std::any::TypeId;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use flowx::{CallableFlow, Principal};
use flowx_engine::data::Value;
use flowx_engine::window::instance_id;
use futures_util::FutureExt;
use tokio::sync::{RwLock, watch};
use uuid::Uuid;

use super::Job;
use crate::executor::{self, Ending, Executable, StoredInput};
use crate::fault::Fault;
use crate::journal::{NewInstance, State, StoreError, StoreResult};
use crate::pipeline::Worker;
use crate::signals::{Signal, Signals};
use crate::{Code, Error};
use flowx_connect::backoff::Backoff;

/// How often a caller looks for a result that another node is producing.
const POLL: Duration = Duration::from_millis(200);

pub(super) struct Callable {
    pub flow: Arc<Executable>,
    /// `None` for an `Ephemeral` flow.
    pub worker: Option<Arc<Worker>>,
    pub signals: Signals,
    /// An `Ephemeral` run holds this for reading, so that capabilities close only after it.
    pub open: RwLock<bool>,
    pub ended: watch::Sender<Option<Result<(), Error>>>,
}

/// An instance that a caller has started, whose flow returns an `O`.
pub struct Instance<O> {
    id: Uuid,
    callable: Arc<Callable>,
    /// An `Ephemeral` instance's task.
    running: Option<crate::tasks::Task<Result<Value, Error>>>,
    output: PhantomData<fn() -> O>,
}

impl Job {
    /// [Starts](Self::start) an instance, and waits for its [result](Instance::result).
    pub async fn run<F: CallableFlow<Output: Clone>>(
        &self,
        flow: F,
        id: &str,
        input: F::Input,
        caller: Principal,
    ) -> Result<F::Output, Error> {
        self.start(flow, id, input, caller).await?.result().await
    }

    /// Starts an instance of a [registered](crate::Host::register) flow. It runs on if the handle is dropped.
    ///
    /// A `Durable` instance is in the journal when this returns, and any node may run it. Within
    /// the retention period the same `id` is the same instance, and its first input stands.
    pub async fn start<F: CallableFlow>(
        &self,
        _flow: F,
        id: &str,
        input: F::Input,
        caller: Principal,
    ) -> Result<Instance<F::Output>, Error> {
        let unknown = || {
            Error::new(
                Code::NotRunning,
                format_args!(
                    "the job does not have the flow `{}`; add it with `.register`",
                    F::ID
                ),
            )
        };
        let callable = self
            .callables
            .get(&TypeId::of::<F>())
            .ok_or_else(unknown)?
            .clone();
        if !(1..=flowx_spec::MAX_NAME_BYTES).contains(&id.len()) || id.contains(char::is_control) {
            return Err(Error::new(
                Code::InvalidInput,
                "an instance's id has 1 to 200 bytes, and no control characters",
            ));
        }
        callable.authorize(&caller)?;
        let key = id;
        let id = instance_id(&[F::ID.as_bytes(), id.as_bytes()]);
        let input = Arc::new(input) as Value;
        let running = match &callable.worker {
            Some(worker) => callable
                .while_running(submit(worker, id, key, &input, caller))
                .await
                .map(|()| None)?,
            None => Some(
                callable
                    .flow
                    .threads
                    .spawn(callable.clone().run_ephemeral(id, input, caller))
                    .detached(),
            ),
        };
        Ok(Instance {
            id,
            callable,
            running,
            output: PhantomData,
        })
    }
}

impl<O: Clone + Send + Sync + 'static> Instance<O> {
    /// The instance's id in the journal.
    pub fn id(&self) -> Uuid {
        self.id
    }

    /// Waits, through any outage, for the flow's output; or for its failure, once it has compensated.
    pub async fn result(self) -> Result<O, Error> {
        let output = match (self.running, &self.callable.worker) {
            (Some(running), _) => running.await.map_err(|_| self.callable.has_ended())??,
            (None, Some(worker)) => {
                self.callable
                    .while_running(outcome(worker, self.id))
                    .await?
            }
            (None, None) => return Err(self.callable.has_ended()),
        };
        output
            .downcast()
            .map(Arc::unwrap_or_clone)
            .map_err(|_| Error::new(Code::Internal, "the flow's output has another type"))
    }
}

impl Callable {
    /// Refuses a caller who may not run a step that every instance runs. A step in a branch is checked when it is reached.
    fn authorize(&self, caller: &Principal) -> Result<(), Error> {
        let mut always = self
            .flow
            .plan
            .body
            .nodes
            .iter()
            .filter_map(|node| node.step())
            .map(|step| &step.action.capability);
        always
            .find(|capability| !capability.authorization.admits(Some(caller)))
            .map_or(Ok(()), |capability| {
                Err(Error::new(
                    Code::Forbidden,
                    format_args!(
                        "the caller may not run `{}`, which asks for {}",
                        capability.id, capability.authorization
                    ),
                ))
            })
    }

    fn has_ended(&self) -> Error {
        let stopped = self.ended.borrow().clone().and_then(Result::err);
        stopped.unwrap_or_else(|| {
            Error::new(
                Code::NotRunning,
                format_args!("`{}` has shut down on this node", self.flow.label),
            )
        })
    }

    async fn while_running<T>(
        &self,
        call: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let mut ended = self.ended.subscribe();
        tokio::select! {
            biased;
            () = ended.wait_for(Option::is_some).map(drop) => Err(self.has_ended()),
            outcome = call => outcome,
        }
    }

    async fn run_ephemeral(
        self: Arc<Self>,
        id: Uuid,
        input: Value,
        caller: Principal,
    ) -> Result<Value, Error> {
        let open = self.open.read().await;
        if !*open {
            return Err(self.has_ended());
        }
        let overdue = async {
            self.signals.reached(Signal::Shutdown).await;
            drop(
                tokio::time::timeout(
                    self.flow.config.tuning.shutdown_timeout,
                    self.signals.reached(Signal::Cancel),
                )
                .await,
            );
        };
        let ending = tokio::select! {
            biased;
            () = overdue => return Err(self.has_ended()),
            ending = executor::Instance::ephemeral(&self.flow, id, input, caller).run(|_, _| async { executor::Waited::Leave }) => ending,
        };
        match ending {
            Ok(Ending::Finished(output)) => Ok(output),
            Ok(Ending::Failed(error)) | Err(Fault::Stop(error)) => Err(error),
            Ok(Ending::Interrupted) | Err(Fault::Rebuild(_)) => Err(self.has_ended()),
        }
    }
}

async fn submit(
    worker: &Worker,
    id: Uuid,
    key: &str,
    input: &Value,
    caller: Principal,
) -> Result<(), Error> {
    let input = StoredInput::encode(&worker.flow, input, None, Some(caller));
    let input = input.map_err(|why| {
        Error::new(
            Code::InvalidInput,
            format_args!("the input cannot be journaled: {why}"),
        )
    })?;
    let new = NewInstance {
        flow_version: worker.flow.plan.info.version.clone(),
        key: key.to_owned(),
        ..NewInstance::default()
    };
    let subscription = worker
        .gauge
        .id
        .subscribe()
        .wait_for(Option::is_some)
        .await
        .ok()
        .and_then(|id| *id)
        .unwrap_or_default();
    until_it_works(worker, || {
        worker.job.store.submit(subscription, id, &new, &input)
    })
    .await?;
    worker.shares[0].submitted.notify_one();
    Ok(())
}

async fn outcome(worker: &Worker, id: Uuid) -> Result<Value, Error> {
    loop {
        let settled = worker.settled.notified();
        let stored = until_it_works(worker, || worker.job.store.instance(id)).await?;
        let stored = stored
            .ok_or_else(|| Error::new(Code::FlowFailed, "the journal no longer has the instance; it was pruned after `retention`, or the journal has gone back to before it began"))?;
        match stored.state {
            State::Finished => {
                let output =
                    (worker.flow.plan.info.output.decode)(&stored.output.unwrap_or_default());
                return output.map_err(|why| {
                    Error::new(
                        Code::FlowFailed,
                        format_args!(
                            "the instance finished under another version of the flow: {why}"
                        ),
                    )
                });
            }
            State::Parked => {
                return Err(Error::new(
                    Code::FlowFailed,
                    stored.error.unwrap_or_default(),
                ));
            }
            State::Queued | State::Running => drop(tokio::time::timeout(POLL, settled).await),
        }
    }
}

async fn until_it_works<T, F: Future<Output = StoreResult<T>>>(
    worker: &Worker,
    call: impl Fn() -> F,
) -> Result<T, Error> {
    let mut backoff = Backoff::new(format!(
        "{}: a caller's use of the journal",
        worker.flow.label
    ));
    loop {
        let outcome = {
            let _permit = worker.job.permits.steps.acquire().await;
            call().await
        };
        match outcome {
            Ok(value) => return Ok(value),
            Err(StoreError::Fatal(error)) => return Err(error),
            Err(outage) => backoff.failed(outage).await,
        }
    }
}
