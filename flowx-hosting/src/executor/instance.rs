//! One instance, from its input to its end: tries, compensation and parking.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use flowx::{Principal, Retry, Window};
use flowx_engine::capability::erased::guarded;
use flowx_engine::chain::EmittingRun;
use flowx_engine::data::{Value, decode, encode};
use flowx_engine::flow::plan::OnExhausted;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use tokio::time::Instant;
use tracing::{Instrument, field};
use uuid::Uuid;

use super::interpreter::{Halt, Pass, Severity};
use super::log::{Fact, Log, Prepared, Record};
use super::{Committer, Executable, Fault};
use crate::journal::{InstanceWrite, NewInstance, Outcome, State, StoredInstance};
use crate::observe::telemetry::InstanceOutcome;
use crate::signals::{Signal, Signals};
use crate::{Code, Error};
use flowx_connect::backoff::Causes;

/// The pauses between the tries of a pending instance.
const PENDING: Retry = Retry::named("pending")
    .attempts(u32::MAX)
    .backoff(Duration::from_millis(200), Duration::from_secs(30));
const MAX_INPUT_BYTES: usize = 512 << 20;

/// What the journal keeps of a queued or parked instance. Stored, so its field names are a format.
#[derive(Serialize, Deserialize)]
pub(crate) struct StoredInput {
    window: Option<Window>,
    principal: Option<Principal>,
    input: ByteBuf,
}

impl StoredInput {
    pub fn encode(
        flow: &Executable,
        input: &Value,
        window: Option<Window>,
        principal: Option<Principal>,
    ) -> Result<Vec<u8>, String> {
        let data = flow.plan.info.input;
        let input = guarded(|| (data.encode)(input)).map_err(|panic| panic.to_string())??;
        if input.len() > MAX_INPUT_BYTES {
            return Err(format!(
                "it has {} bytes, and the limit is 512 MiB",
                input.len()
            ));
        }
        guarded(|| (data.decode)(&input)).map_err(|panic| panic.to_string())??;
        encode(&Self {
            window,
            principal,
            input: input.into(),
        })
    }
}

pub(crate) enum Ending {
    Finished(Value),
    /// Parked, if it has a journal.
    Failed(Error),
    /// Left pending by a shutdown.
    Interrupted,
}

/// What follows a pending instance's pause.
pub(crate) enum Waited {
    Retry,
    /// It stays pending.
    Leave,
    /// An operator has given it up.
    Park,
}

pub(crate) struct Instance<'a> {
    pub(super) flow: &'a Executable,
    /// `None` for an `Ephemeral` flow.
    pub(super) committer: Option<&'a Committer>,
    pub id: Uuid,
    pub(super) input: Value,
    pub window: Option<Window>,
    pub(super) principal: Option<Arc<Principal>>,
    log: Mutex<Log>,
    input_is_stored: bool,
    /// Why it cannot go on from its log.
    misfit: Option<String>,
    /// For an early run, raised once its window has closed.
    superseded: Option<Signals>,
}

impl<'a> Instance<'a> {
    pub fn ephemeral(flow: &'a Executable, id: Uuid, input: Value, principal: Principal) -> Self {
        Self {
            principal: Some(Arc::new(principal)),
            ..Self::new(flow, None, id, input)
        }
    }

    /// A window's instance, with what the journal has of it if it was running.
    pub fn of_window(
        flow: &'a Executable,
        committer: &'a Committer,
        (id, new): (Uuid, NewInstance),
        (window, input): (Window, Value),
        stored: Option<&StoredInstance>,
    ) -> Result<Self, Fault> {
        let misfit = stored.filter(|stored| (stored.count, stored.digest) != (new.count, new.digest)).map(|stored| {
            format!("its window had {} records when its steps began, and was rebuilt with {} that are not the same", stored.count, new.count)
        });
        let log = stored.map_or_else(|| Ok(Log::new(new)), load_log)?;
        Ok(Self {
            window: Some(window),
            log: Mutex::new(log),
            misfit,
            ..Self::new(flow, Some(committer), id, input)
        })
    }

    /// A redriven instance, or one that a caller started.
    pub fn queued(
        flow: &'a Executable,
        committer: &'a Committer,
        id: Uuid,
        stored: &StoredInstance,
    ) -> Result<Self, Fault> {
        debug_assert_eq!(stored.state, State::Queued);
        let blank = Self::new(flow, Some(committer), id, Arc::new(()));
        let blank = Self {
            log: Mutex::new(load_log(stored)?),
            input_is_stored: true,
            ..blank
        };
        let read = decode::<StoredInput>(stored.input.as_deref().unwrap_or_default())
            .and_then(|stored| Ok(((flow.plan.info.input.decode)(&stored.input)?, stored)));
        Ok(match read {
            Ok((input, stored)) => Self {
                input,
                window: stored.window,
                principal: stored.principal.map(Arc::new),
                ..blank
            },
            Err(why) => Self {
                misfit: Some(format!("its stored input no longer fits the flow: {why}")),
                ..blank
            },
        })
    }

    fn new(flow: &'a Executable, committer: Option<&'a Committer>, id: Uuid, input: Value) -> Self {
        Self {
            flow,
            committer,
            id,
            input,
            window: None,
            principal: None,
            log: Mutex::default(),
            input_is_stored: false,
            misfit: None,
            superseded: None,
        }
    }

    /// Has its steps cut off once this is raised.
    pub fn until(self, superseded: Signals) -> Self {
        Self {
            superseded: Some(superseded),
            ..self
        }
    }

    /// Does `work`, unless the instance is superseded first. No commit may be cut off so.
    pub(super) async fn unless_superseded<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        match &self.superseded {
            Some(superseded) => superseded.unless_reached(Signal::Cancel, work).await,
            None => Some(work.await),
        }
    }

    pub(super) fn is_superseded(&self) -> bool {
        let superseded = self.superseded.as_ref();
        superseded.is_some_and(|superseded| superseded.has_reached(Signal::Cancel))
    }

    /// An early run that fails is dropped, since another will follow.
    fn can_be_parked(&self) -> bool {
        self.committer.is_some() && !self.window.is_some_and(|window| window.is_early())
    }

    /// Runs it to its end. Before each further try it calls `pause` with the failing step.
    pub async fn run<P: Future<Output = Waited>>(
        self,
        pause: impl FnMut(&str, Duration) -> P,
    ) -> Result<Ending, Fault> {
        let span = tracing::info_span!(
            "instance",
            subscription = self.flow.label,
            id = %self.id,
            window = self.window.map(field::display),
            outcome = field::Empty,
        );
        let began = Instant::now();
        let can_be_parked = self.can_be_parked();
        let ending = self.run_to_end(pause).instrument(span.clone()).await;
        let outcome = match ending {
            Ok(Ending::Finished(_)) => InstanceOutcome::Finished,
            Ok(Ending::Failed(_)) if can_be_parked => InstanceOutcome::Parked,
            Ok(Ending::Failed(_)) => InstanceOutcome::Failed,
            Ok(Ending::Interrupted) | Err(_) => InstanceOutcome::Interrupted,
        };
        span.record("outcome", outcome.as_str());
        self.flow.meter.instance(outcome, began.elapsed());
        ending
    }

    async fn run_to_end<P: Future<Output = Waited>>(
        &self,
        mut pause: impl FnMut(&str, Duration) -> P,
    ) -> Result<Ending, Fault> {
        if let Some(interceptor) = &self.flow.interceptor {
            interceptor.started(&self.flow.plan.info.id, self.id, &self.input);
        }
        if let Some(misfit) = self.misfit().await {
            return self.park(Code::FlowFailed, misfit).await;
        }
        let gives_up =
            !self.can_be_parked() || self.flow.plan.info.on_exhausted == OnExhausted::Park;
        let mut tries = 0_u32;
        let mut code = Code::FlowFailed;
        let mut causes = Causes::default();
        loop {
            let failed_for_good = self.log().failure.clone();
            let halt = match &failed_for_good {
                None => match Pass::forward(self).flow().await {
                    Ok(output) => return Ok(Ending::Finished(output)),
                    Err(halt) => halt,
                },
                Some(failure) => match Pass::forward(self).compensate().await {
                    Ok(()) => return self.park(code, failure.clone()).await,
                    Err(halt) => halt,
                },
            };
            let failure = match halt {
                Halt::Fault(fault) => return Err(fault),
                Halt::Failed(failure) => failure,
                Halt::EndOfLog => {
                    return Err(Error::new(
                        Code::Internal,
                        "a running instance reached the end of its log",
                    )
                    .into());
                }
            };
            let is_final = match failure.severity {
                Severity::Passing => gives_up,
                Severity::Refused | Severity::Terminal => true,
                Severity::Interrupted => false,
            };
            let mut message = failure.message;
            if !is_final {
                if self.is_superseded() {
                    return Ok(Ending::Interrupted);
                }
                self.note_pending(&message, &mut causes);
                tries = (tries + 1).min(u32::MAX - 1);
                let length = PENDING.pause(tries, self.id.as_u64_pair().0);
                match pause(&failure.path, length.unwrap_or_default()).await {
                    Waited::Retry => continue,
                    Waited::Leave => return Ok(Ending::Interrupted),
                    Waited::Park => message.push_str("; an operator had it parked"),
                }
            }
            if let Some(first) = failed_for_good {
                let reason = format!("{first}; then compensation failed: {message}");
                return self.park(code, reason).await;
            }
            code = failure.code;
            let now = self.flow.config.now();
            let entry = self.log().entry("", now, Fact::Failed { message });
            self.commit(entry.into()).await?;
        }
    }

    fn note_pending(&self, message: &str, causes: &mut Causes) {
        if causes.is_news(message) {
            tracing::warn!(
                "{}: instance {} is pending, and will be tried until it succeeds: {message}",
                self.flow.label,
                self.id,
            );
        }
        if let Some(interceptor) = &self.flow.interceptor {
            interceptor.pending(message);
        }
    }

    async fn misfit(&self) -> Option<String> {
        // After a redrive the log has gaps by design, and an operator has chosen to go on.
        let must_fit = {
            let log = self.log();
            !log.done.is_empty() && log.generation == 0
        };
        match &self.misfit {
            None if must_fit => Pass::forward(self).misfit().await,
            known => known.clone(),
        }
    }

    async fn park(&self, code: Code, reason: String) -> Result<Ending, Fault> {
        if self.can_be_parked() {
            let input = (!self.input_is_stored)
                .then(|| StoredInput::encode(self.flow, &self.input, self.window, None));
            let input = input.transpose().map_err(|why| {
                let message = format!("instance {} failed ({reason}), and its input cannot be stored: {why}; mend the step or the input's type, and restart", self.id);
                Error::new(Code::CannotPark, message)
            })?;
            self.commit(Record {
                outcome: Some(Outcome::Parked {
                    input,
                    error: reason.clone(),
                }),
                ..Record::default()
            })
            .await?;
            tracing::error!(
                "{}: instance {} is parked: {reason}; `flowx redrive {}` runs it again",
                self.flow.label,
                self.id,
                self.id
            );
        }
        Ok(Ending::Failed(Error::new(code, reason)))
    }

    pub(super) fn prepare(&self, record: Record) -> (InstanceWrite, Prepared) {
        let run = EmittingRun::of(self.id, self.window);
        self.log().prepare(self.id, run, record)
    }

    pub(super) async fn commit(&self, record: Record) -> Result<(), Fault> {
        let (write, prepared) = self.prepare(record);
        if let Some(committer) = self.committer {
            committer.write(write).await?;
        }
        self.log().committed(prepared);
        Ok(())
    }

    pub(super) fn log(&self) -> MutexGuard<'_, Log> {
        self.log.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn load_log(stored: &StoredInstance) -> Result<Log, Fault> {
    let unreadable = |why| {
        Error::new(
            Code::JournalUnusable,
            format!("an instance's log is damaged ({why}); restore the database from a backup"),
        )
    };
    Ok(Log::load(stored.generation, &stored.log).map_err(unreadable)?)
}
