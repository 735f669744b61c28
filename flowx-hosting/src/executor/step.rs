//! Attempts at one step, under its policies, committed as its effects require.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::sync::atomic::Ordering;
use std::time::Duration;

use flowx::{CircuitBreaker, Concurrency, Retry, StepContext, StepError, Timeout};
use flowx_engine::capability::erased::{Action, Call, Role, guarded, panic_error};
use flowx_engine::capability::{Attempt, Effects};
use flowx_engine::data::{DataType, Value};
use flowx_engine::flow::plan::StepPlan;
use futures_util::FutureExt;
use tokio::time::{Instant, sleep, timeout_at};
use tracing::{Instrument, field};

use super::committer::{QUICK, Sharing, Verdict};
use super::interpreter::{Conclusion, Failure, Halt, Pass, Severity, Undo};
use super::log::{Fact, Record, Stamp};
use super::{Committer, Provided};
use crate::Code;
use crate::journal::Blame;
use crate::observe::telemetry::StepOutcome;

const MAX_OUTPUT_BYTES: usize = 16 << 20;
const COMPENSATION: Retry = Retry::named("compensation");
const SUPERSEDED: &str = "its window has closed";

pub(super) fn after(duration: Duration) -> Instant {
    Instant::now() + duration.min(flowx_spec::MAX_DURATION)
}

/// A value's bytes, and the value as read back from them. Later steps get the second, so that a
/// first run sees just what a resumed one would.
pub(super) fn stored_form(data: &DataType, value: &Value) -> Result<(Vec<u8>, Value), StepError> {
    let round_trip = || {
        let bytes = (data.encode)(value)?;
        if bytes.len() > MAX_OUTPUT_BYTES {
            return Err(format!(
                "it has {} bytes, and the limit is 16 MiB; store it elsewhere and return a reference",
                bytes.len()
            ));
        }
        (data.decode)(&bytes).map(|value| (bytes, value))
    };
    guarded(round_trip)?
        .map_err(|why| StepError::terminal(format!("its output cannot be journaled: {why}")))
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    Step,
    Fallback,
    Undo,
}

/// A call to make until it succeeds or its policies give up.
#[derive(Clone, Copy)]
struct Task<'a> {
    /// The step's path in the log.
    path: &'a str,
    /// The path in its idempotency key, under which attempts are also counted.
    key: &'a str,
    purpose: Purpose,
    action: &'a Action,
    input: &'a Value,
    conclude: Option<Conclusion<'a>>,
    retry: Option<Retry>,
    timeout: Option<Timeout>,
    breaker: Option<CircuitBreaker>,
    concurrency: Option<Concurrency>,
}

impl<'a> Task<'a> {
    fn new(
        purpose: Purpose,
        (path, key): (&'a str, &'a str),
        action: &'a Action,
        input: &'a Value,
    ) -> Self {
        Self {
            path,
            key,
            purpose,
            action,
            input,
            conclude: None,
            retry: None,
            timeout: None,
            breaker: None,
            concurrency: None,
        }
    }

    fn failed(&self, error: impl Into<StepError>) -> Halt {
        Halt::failed(self.key, &error.into())
    }

    /// It is not the step's fault, so it counts against no policy.
    fn superseded(&self) -> Halt {
        Halt::failed_as(Severity::Interrupted, self.key, SUPERSEDED)
    }
}

impl Pass<'_> {
    pub async fn run_step(
        &self,
        path: &str,
        step: &StepPlan,
        input: &Value,
        conclude: Option<Conclusion<'_>>,
    ) -> Result<Value, Halt> {
        let StepPlan {
            retry,
            timeout,
            breaker,
            concurrency,
            ..
        } = *step;
        let task = Task {
            conclude,
            retry,
            timeout,
            breaker,
            concurrency,
            ..Task::new(Purpose::Step, (path, path), &step.action, input)
        };
        match (self.perform(task).await, &step.fallback) {
            (Err(Halt::Failed(failure)), Some(fallback)) if failure.is_for_policies() => {
                let key = format!("{path}/fallback");
                self.perform(Task {
                    conclude,
                    ..Task::new(Purpose::Fallback, (path, &key), fallback, input)
                })
                .await
            }
            (outcome, _) => outcome,
        }
    }

    pub async fn undo(&self, undo: &Undo<'_>, input: &Value) -> Result<(), Halt> {
        // A sink finds what to discard by the key that it staged under.
        let key = if undo.action.capability.role == Role::Sink {
            undo.path.clone()
        } else {
            format!("{}/undo", undo.path)
        };
        let task = Task::new(Purpose::Undo, (&undo.path, &key), undo.action, input);
        self.perform(Task {
            retry: Some(COMPENSATION),
            ..task
        })
        .await
        .map(drop)
    }

    async fn perform(&self, task: Task<'_>) -> Result<Value, Halt> {
        let capability = &task.action.capability;
        // Undoing is the flow's own act: a caller who may reserve need not be allowed to release.
        if task.purpose != Purpose::Undo
            && !capability
                .authorization
                .admits(self.instance.principal.as_deref())
        {
            let message = format!(
                "step `{}`: the caller may not run `{}`, which asks for {}",
                task.path, capability.id, capability.authorization
            );
            return Err(Halt::Failed(Failure {
                code: Code::Forbidden,
                path: task.path.to_owned(),
                message,
                severity: Severity::Terminal,
            }));
        }
        let mut failures = 0;
        loop {
            let failure = match self.attempt_within_policies(&task).await {
                Err(Halt::Failed(failure)) if failure.is_for_policies() => failure,
                settled => return settled,
            };
            failures += 1;
            match task
                .retry
                .and_then(|retry| retry.pause(failures, self.instance.id.as_u64_pair().1))
            {
                Some(pause) if after(pause) < self.deadline => {
                    self.instance.unless_superseded(sleep(pause)).await;
                }
                _ => return Err(Halt::Failed(failure)),
            }
        }
    }

    async fn attempt_within_policies(&self, task: &Task<'_>) -> Result<Value, Halt> {
        let policies = &self.instance.flow.policies;
        let entering = timeout_at(self.deadline, policies.enter(task.concurrency));
        let entered = self.instance.unless_superseded(entering).await;
        let permit = entered
            .ok_or_else(|| task.superseded())?
            .ok()
            .filter(|_| Instant::now() < self.deadline);
        let _permit = permit
            .ok_or_else(|| task.failed("the flow's deadline passed before it could start"))?;
        let Some(breaker) = task.breaker else {
            return self.attempt(task).await;
        };
        policies.admit(breaker).map_err(|open| task.failed(open))?;
        let outcome = self.attempt(task).await;
        match &outcome {
            Err(
                Halt::Fault(_)
                | Halt::Failed(Failure {
                    severity: Severity::Interrupted,
                    ..
                }),
            ) => {}
            Err(Halt::Failed(failure)) => {
                policies.report(breaker, failure.severity == Severity::Passing)
            }
            _ => policies.report(breaker, false),
        }
        outcome
    }

    async fn attempt(&self, task: &Task<'_>) -> Result<Value, Halt> {
        let instance = self.instance;
        let began = self.instance.flow.config.now();
        let (now, earlier) = instance.log().attempt(task.key, began);
        let attempt = Attempt {
            now,
            earlier,
            ..Attempt::default()
        };
        let stamp = (earlier.saturating_add(1), began);
        let capability = &*task.action.capability.id;
        let span = tracing::info_span!(
            "step",
            path = task.key,
            capability,
            attempt = stamp.0,
            outcome = field::Empty
        );
        let timer = Instant::now();
        let outcome = self
            .call_and_log(task, &attempt, stamp)
            .instrument(span.clone())
            .await;
        let outcome = match outcome {
            Err(Halt::Failed(_)) if instance.is_superseded() => Err(task.superseded()),
            outcome => outcome,
        };
        let measured = match outcome {
            Ok(_) => StepOutcome::Done,
            Err(Halt::Failed(_)) => StepOutcome::Failed,
            Err(_) => StepOutcome::Interrupted,
        };
        span.record("outcome", measured.as_str());
        instance
            .flow
            .meter
            .step(capability, measured, timer.elapsed());
        if let Err(Halt::Failed(failure)) = &outcome {
            // The entry names the step itself.
            let cause = failure
                .message
                .strip_prefix(&format!("step `{}`: ", task.key));
            let fact = Fact::Errored {
                message: cause.unwrap_or(&failure.message).to_owned(),
            };
            let entry = instance
                .log()
                .entry(task.key, instance.flow.config.now(), fact);
            instance.log().defer_error(entry.of_attempt(stamp));
        }
        outcome
    }

    async fn call_and_log(
        &self,
        task: &Task<'_>,
        attempt: &Attempt,
        stamp: Stamp,
    ) -> Result<Value, Halt> {
        let instance = self.instance;
        let capability = &task.action.capability;
        let provided = instance
            .flow
            .capabilities
            .get(&capability.id)
            .ok_or_else(|| Halt::terminal(task.key, "it is not provided"))?;
        if let (Effects::Transactional, Some(committer)) = (capability.effects, instance.committer)
        {
            return self
                .attempt_in_transaction(task, provided, attempt, stamp, committer)
                .await;
        }
        if capability.effects.is_outside() {
            // This proves the lease, and makes the steps before it and its clock reading durable.
            let begun = instance
                .log()
                .entry(task.key, attempt.now, Fact::Begun)
                .of_attempt(stamp);
            instance.commit(begun.into()).await?;
        }
        let output = self
            .call(task, provided, attempt, None)
            .await
            .unwrap_or_else(Err);
        let (fact, output) = self
            .fact_of(task, output)
            .map_err(|error| task.failed(error))?;
        let entry = instance
            .log()
            .entry(task.path, instance.flow.config.now(), fact)
            .of_attempt(stamp);
        if capability.effects == Effects::None && task.purpose != Purpose::Undo {
            instance.log().defer(entry);
        } else {
            let (record, concludes) = with_conclusion(task, entry.into(), &output);
            instance.commit(record).await?;
            self.concluded.store(concludes, Ordering::Relaxed);
        }
        Ok(self.remember(task, output))
    }

    async fn attempt_in_transaction(
        &self,
        task: &Task<'_>,
        provided: &Provided,
        attempt: &Attempt,
        stamp: Stamp,
        committer: &Committer,
    ) -> Result<Value, Halt> {
        let instance = self.instance;
        let mut is_first_try = true;
        let mut has_met_duplicate = false;
        loop {
            let sharing = || {
                if is_first_try && provided.is_quick.load(Ordering::Relaxed) {
                    Sharing::WithOthers
                } else {
                    Sharing::Alone
                }
            };
            let mut turn = committer.turn(sharing).await?;
            let transaction = task
                .action
                .capability
                .transaction
                .and_then(|wanted| turn.lend(wanted.id));
            let began = Instant::now();
            let called = self.call(task, provided, attempt, transaction).await;
            provided.is_quick.store(
                matches!(called, Ok(Ok(_))) && began.elapsed() < QUICK,
                Ordering::Relaxed,
            );
            // A call that was cut off may have left a statement in flight, so its turn is dropped, not rolled back.
            let output = called.map_err(|error| task.failed(error))?;

            let verdict = match self.fact_of(task, output) {
                Ok((fact, output)) => {
                    let entry = instance
                        .log()
                        .entry(task.path, instance.flow.config.now(), fact)
                        .of_attempt(stamp);
                    let (record, concludes) = with_conclusion(task, entry.into(), &output);
                    let (write, prepared) = instance.prepare(record);
                    let verdict = turn.commit(write).await?;
                    if matches!(verdict, Verdict::Committed) {
                        instance.log().committed(prepared);
                        self.concluded.store(concludes, Ordering::Relaxed);
                        return Ok(self.remember(task, output));
                    }
                    verdict
                }
                Err(error) => turn.roll_back(error).await,
            };
            if !matches!(verdict, Verdict::RunAlone) {
                provided.is_quick.store(false, Ordering::Relaxed);
            }
            match verdict {
                Verdict::Committed | Verdict::RunAlone => {}
                Verdict::RolledBack(error, _) if error.is_terminal() => {
                    return Err(task.failed(error));
                }
                Verdict::RolledBack(error, Blame::Unknown) => return Err(task.failed(error)),
                // If it only lost a race for the key, it now finds the row.
                Verdict::RolledBack(_, Blame::Duplicate) if !has_met_duplicate => {
                    has_met_duplicate = true
                }
                Verdict::RolledBack(error, _) => {
                    return Err(Halt::failed_as(Severity::Refused, task.key, error));
                }
                Verdict::Lost(why) => {
                    let why = format_args!("its transaction was lost with its connection: {why}");
                    return Err(Halt::failed_as(Severity::Interrupted, task.key, why));
                }
            }
            is_first_try = false;
        }
    }

    /// What the capability returned; or, as the outer error, why it was cut off.
    async fn call(
        &self,
        task: &Task<'_>,
        provided: &Provided,
        attempt: &Attempt,
        transaction: Option<&mut (dyn Any + Send)>,
    ) -> Result<Result<Value, StepError>, StepError> {
        let instance = self.instance;
        let limit = task.timeout.map_or(self.deadline, |timeout| {
            after(timeout.limit).min(self.deadline)
        });
        let context = StepContext::from(Attempt {
            instance: instance.id,
            generation: instance.log().generation,
            path: task.key.to_owned(),
            deadline: instance.flow.config.now() + limit.saturating_duration_since(Instant::now()),
            window: instance.window,
            principal: instance.principal.clone(),
            ..*attempt
        });
        let call = Call {
            capability: &provided.value,
            input: task.input,
            context: &context,
            transaction,
        };
        let running = match &instance.flow.interceptor {
            Some(interceptor) => interceptor.call(task.action, call),
            None => (task.action.run)(call),
        };
        let running = timeout_at(limit, AssertUnwindSafe(running).catch_unwind());
        let returned = instance.unless_superseded(running).await;
        match (returned.ok_or(SUPERSEDED)?, task.timeout) {
            (Ok(returned), _) => returned.map_err(panic_error),
            (Err(_), Some(timeout)) if limit < self.deadline => Err(format!(
                "it outlasted the time-out `{}` of {:?}",
                timeout.name, timeout.limit
            )
            .into()),
            (Err(_), _) => Err(format!(
                "it outlasted the flow's deadline of {:?}",
                instance.flow.plan.info.deadline
            )
            .into()),
        }
    }

    /// What to log for a call's result, and the output to pass on.
    fn fact_of(
        &self,
        task: &Task<'_>,
        output: Result<Value, StepError>,
    ) -> Result<(Fact, Value), StepError> {
        let output = output?;
        if task.purpose == Purpose::Undo {
            return Ok((Fact::Undone, output));
        }
        let (bytes, output) = match self.instance.committer {
            Some(_) => stored_form(&task.action.output, &output)?,
            None => (Vec::new(), output),
        };
        let pure = task.action.capability.effects == Effects::None;
        Ok((
            Fact::Done {
                output: bytes.into(),
                pure,
                by_fallback: task.purpose == Purpose::Fallback,
            },
            output,
        ))
    }

    fn remember(&self, task: &Task<'_>, output: Value) -> Value {
        if task.purpose != Purpose::Undo {
            self.instance
                .log()
                .remember_output(task.path, output.clone());
        }
        output
    }
}

/// Adds the instance's conclusion to its last step's record, and says whether it did.
fn with_conclusion(task: &Task<'_>, step: Record, output: &Value) -> (Record, bool) {
    match task.conclude.and_then(|conclude| conclude(output)) {
        Some(mut conclusion) => {
            conclusion.entries.splice(..0, step.entries);
            (conclusion, true)
        }
        None => (step, false),
    }
}
