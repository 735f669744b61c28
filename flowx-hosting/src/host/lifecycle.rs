//! Runs capabilities' `bind`, `init` and `close`.

use std::any::TypeId;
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

/// Each capability as provided, and what its `bind` returned.
pub(super) struct Bound(HashMap<TypeId, (Value, Option<(Hooks, Value)>)>);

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
    let (mut bound, mut problems) = (HashMap::new(), Vec::new());
    for capability in host.units.iter().flat_map(Unit::capabilities) {
        let id = capability.rust_type.id;
        bound.entry(id).or_insert_with(|| {
            if host
                .interceptor
                .as_ref()
                .is_some_and(|interceptor| interceptor.replaces(id))
            {
                return (Arc::new(()) as Value, None);
            }
            let value = host
                .provided
                .get(&id)
                .cloned()
                .or_else(|| capability.automatic.map(|make| make()))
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
    /// One worker's capabilities. Each copy made is added to `initialised`, even if a later one fails.
    pub async fn init(
        &self,
        unit: &Unit,
        initialised: &mut Initialised,
    ) -> Result<HashMap<TypeId, Provided>, Error> {
        let mut capabilities = HashMap::new();
        for capability in unit.capabilities() {
            let value = match self.0.get(&capability.rust_type.id) {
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
                capability.rust_type.id,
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
