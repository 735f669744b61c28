//! Runs capabilities' `bind`, `init` and `close`.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use flowx::{Binding, StepError};
use flowx_engine::capability::erased::{CapabilityInfo, Hooks, guarded, panic_error};
use flowx_engine::data::Value;
use futures_util::FutureExt;

use super::{Host, Unit};
use crate::executor::Provided;
use crate::{Code, Error};
use flowx_connect::one_line;

/// The job's capabilities, by id.
pub(super) struct Bound(HashMap<Arc<str>, BoundCapability>);

/// A capability as provided, and its hooks with what its `bind` returned.
type BoundCapability = (Value, Option<(Hooks, Value)>);

/// The copies that `init` made for one worker, in that order.
#[derive(Default)]
pub(super) struct Initialised(Vec<(Hooks, Value)>);

fn refusal(hook: &str, capability: &CapabilityInfo, error: &StepError) -> String {
    format!(
        "`{hook}` of the capability `{}` failed: {}",
        capability.id,
        one_line(error)
    )
}

pub(super) fn bind(host: &Host) -> Result<Bound, Error> {
    let job = host
        .statics
        .inputs
        .iter()
        .fold(Binding::default(), |job, (name, bytes)| {
            job.with_static_input(name, bytes.clone())
        });
    let mut bound = HashMap::new();
    let mut problems = Vec::new();
    for capability in host.units.iter().flat_map(Unit::capabilities) {
        let id = &capability.id;
        bound.entry(id.clone()).or_insert_with(|| {
            if host
                .interceptor
                .as_ref()
                .is_some_and(|interceptor| interceptor.replaces(id))
            {
                return (Arc::new(()) as Value, None);
            }
            let value = capability
                .value_in(&host.provided)
                .unwrap_or_else(|| Arc::new(()));
            let hooks = capability.hooks.and_then(|hooks| {
                let outcome = guarded(|| (hooks.bind)(&value, &job)).flatten();
                outcome
                    .map(|shared| (hooks, shared))
                    .map_err(|error| problems.push(refusal("bind", capability, &error)))
                    .ok()
            });
            (value, hooks)
        });
    }
    if problems.is_empty() {
        Ok(Bound(bound))
    } else {
        Err(Error::new(Code::Start, problems.join("\n- ")))
    }
}

impl Bound {
    /// Makes each worker's capabilities. If one fails, those that were made are closed, the last first.
    pub async fn init_all(
        &self,
        units: &[Unit],
    ) -> Result<Vec<(HashMap<Arc<str>, Provided>, Initialised)>, Error> {
        let mut ready: Vec<(_, Initialised)> = Vec::new();
        for unit in units {
            let mut initialised = Initialised::default();
            match self.init(unit, &mut initialised).await {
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
        Ok(ready)
    }

    /// One worker's capabilities. Each copy made is added to `initialised`, even if a later one fails.
    async fn init(
        &self,
        unit: &Unit,
        initialised: &mut Initialised,
    ) -> Result<HashMap<Arc<str>, Provided>, Error> {
        let mut capabilities = HashMap::new();
        for capability in unit.capabilities() {
            let value = match self.0.get(&capability.id) {
                Some((provided, Some((hooks, shared)))) => {
                    let copy = AssertUnwindSafe((hooks.init)(provided, shared))
                        .catch_unwind()
                        .await
                        .map_err(panic_error)
                        .flatten();
                    let copy = copy.map_err(|error| {
                        Error::new(Code::Start, refusal("init", capability, &error))
                    })?;
                    initialised.0.push((*hooks, copy.clone()));
                    copy
                }
                Some((provided, None)) => provided.clone(),
                None => continue,
            };
            capabilities.insert(
                capability.id.clone(),
                Provided {
                    value,
                    is_quick: Arc::default(),
                },
            );
        }
        Ok(capabilities)
    }
}

impl Initialised {
    pub async fn close(self) {
        for (hooks, copy) in self.0.into_iter().rev() {
            if let Err(panic) = AssertUnwindSafe((hooks.close)(&copy)).catch_unwind().await {
                tracing::error!("a capability's `close` {}", one_line(panic_error(panic)));
            }
        }
    }
}
