//! Sits between the engine and the capabilities of a [`Harness`](super::Harness).

use std::any::Any;
use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use flowx::{Rejected, SideOutput, StepContext, StepError};
use flowx_engine::capability::Effects;
use flowx_engine::capability::erased::{Action, BoxFuture, Call};
use flowx_engine::data::{Value, decode};
use tokio::sync::Notify;
use uuid::Uuid;

use crate::Sql;
use crate::executor::Interceptor;

pub(super) type Replacement =
    Arc<dyn Fn(&Value, &StepContext) -> Result<Value, StepError> + Send + Sync>;

#[derive(Default)]
pub(super) struct Recorder {
    state: Mutex<State>,
    pub halted: Notify,
}

#[derive(Default)]
pub(super) struct State {
    pub replacements: HashMap<Arc<str>, Replacement>,
    pub twice: bool,
    /// Whether to fill `inputs` and `outputs`, which only a test that knows their types can read.
    pub keeps_values: bool,
    /// Crash before the next call of this capability, or of any after this many more calls.
    pub crash_before: Option<Arc<str>>,
    pub crash_after: Option<usize>,
    pub halt: Option<Halt>,
    /// By flow and instance.
    pub inputs: Vec<((Arc<str>, Uuid), Value)>,
    /// By capability and idempotency key.
    pub outputs: Vec<((Arc<str>, String), Value)>,
    pub calls: Vec<Arc<str>>,
    pub rejected: Vec<Rejected>,
    rejected_keys: HashSet<String>,
}

pub(super) enum Halt {
    Crash,
    Failure(String),
}

/// Replaces the entry with this key, so that what runs again after a crash is listed once.
fn upsert<K: PartialEq, V>(list: &mut Vec<(K, V)>, key: K, value: V) {
    match list.iter_mut().find(|(found, _)| *found == key) {
        Some(entry) => entry.1 = value,
        None => list.push((key, value)),
    }
}

impl Recorder {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn halt<T>(&self, halt: Halt) -> T {
        self.halt_now(halt);
        std::future::pending().await
    }

    fn halt_now(&self, halt: Halt) {
        self.state().halt.get_or_insert(halt);
        self.halted.notify_one();
    }

    fn crashes_before(&self, capability: &str) -> bool {
        let mut state = self.state();
        let crashes = state.halt.is_some()
            || state
                .crash_before
                .take_if(|id| **id == *capability)
                .is_some()
            || state.crash_after.take_if(|left| *left == 0).is_some();
        state.crash_after = state.crash_after.map(|left| left.saturating_sub(1));
        crashes
    }

    async fn once(&self, action: &Action, call: Call<'_>) -> Result<Value, StepError> {
        let id = &action.capability.id;
        self.state().calls.push(id.clone());
        let replacement = self.state().replacements.get(id).cloned();
        match replacement {
            Some(replacement) => replacement(call.input, call.context),
            None => (action.run)(call).await,
        }
    }

    /// The extra run of `run_steps_twice`. A transactional step's is rolled back, as a crash would.
    async fn rehearse(&self, action: &Action, call: &mut Call<'_>) -> Result<Value, StepError> {
        script(&mut call.transaction, "savepoint flowx_rehearsal").await?;
        let context = call.context.repeated();
        let again = Call {
            context: &context,
            transaction: call.transaction.as_deref_mut(),
            ..*call
        };
        let output = self.once(action, again).await?;
        script(&mut call.transaction, "rollback to flowx_rehearsal")
            .await
            .map(|()| output)
    }
}

async fn script(
    transaction: &mut Option<&mut (dyn Any + Send)>,
    statement: &'static str,
) -> Result<(), StepError> {
    let Some(transaction) = transaction else {
        return Ok(());
    };
    if let Some(sql) = transaction.downcast_mut::<Sql>() {
        sql.execute(statement, ()).await?;
    } else if let Some(connection) = transaction.downcast_mut::<crate::SqliteConnection>() {
        sqlx::query(statement).execute(connection).await?;
    }
    Ok(())
}

/// Compares through JSON where that works, so that the order of a map does not count.
fn alike(action: &Action, first: &Value, second: &Value) -> bool {
    let [first, second] =
        [first, second].map(|value| (action.output.encode)(value).unwrap_or_default());
    first == second
        || matches!([&first, &second].map(|bytes| decode::<serde_json::Value>(bytes)), [Ok(first), Ok(second)] if first == second)
}

impl Interceptor for Recorder {
    fn replaces(&self, capability: &str) -> bool {
        self.state().replacements.contains_key(capability)
    }

    fn started(&self, flow: &Arc<str>, instance: Uuid, input: &Value) {
        let mut state = self.state();
        if state.keeps_values {
            upsert(&mut state.inputs, (flow.clone(), instance), input.clone());
        }
    }

    fn call<'a>(
        &'a self,
        action: &'a Action,
        mut call: Call<'a>,
    ) -> BoxFuture<'a, Result<Value, StepError>> {
        Box::pin(async move {
            let capability = &action.capability;
            let key = call.context.idempotency_key();
            if self.crashes_before(&capability.id) {
                return self.halt(Halt::Crash).await;
            }
            let twice = self.state().twice;
            let first = if twice {
                Some(self.rehearse(action, &mut call).await?)
            } else {
                None
            };
            let second = self.once(action, call).await;
            // A transactional step may read a sequence, which no rollback resets.
            let must_agree = matches!(capability.effects, Effects::None | Effects::Idempotent);
            if must_agree
                && first.is_some_and(|first| {
                    !second
                        .as_ref()
                        .is_ok_and(|second| alike(action, &first, second))
                })
            {
                let claim = if capability.effects == Effects::None {
                    "has no effects"
                } else {
                    "is idempotent"
                };
                return self
                    .halt(Halt::Failure(format!(
                        "`{}` says that it {claim}, but gave another result when it ran again",
                        capability.id
                    )))
                    .await;
            }
            let mut state = self.state();
            if let (Ok(output), true) = (&second, state.keeps_values) {
                upsert(
                    &mut state.outputs,
                    (capability.id.clone(), key),
                    output.clone(),
                );
            }
            second
        })
    }

    fn pending(&self, failure: &str) {
        self.halt_now(Halt::Failure(format!(
            "an instance has used up its attempts, and is pending: {failure}"
        )));
    }
}

pub(super) struct Recording(pub Arc<Recorder>);

impl SideOutput for Recording {
    async fn write(&self, batch: &[Rejected]) -> Result<(), StepError> {
        let mut state = self.0.state();
        for record in batch {
            if state.rejected_keys.insert(record.key()) {
                state.rejected.push(record.clone());
            }
        }
        Ok(())
    }
}
