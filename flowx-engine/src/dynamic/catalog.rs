//! The steps that a flow may name.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;

use super::closures::StepFn;
use super::{DynamicError, Identity};
use crate::capability::erased::{Action, BoxFuture, RustType, transaction};
use crate::capability::{Effects, Step, StepContext, StepError};
use crate::data::{Data, Value};
use crate::flow::plan::{Input, StepPlan};

/// Steps by id, from which a [`DynamicFlow`](super::DynamicFlow) is built.
///
/// A later step takes the place of an earlier one with the same id.
#[derive(Clone, Default)]
pub struct Catalog {
    steps: BTreeMap<Arc<str>, Listed>,
}

#[derive(Clone)]
pub(super) struct Listed {
    pub action: Action,
    pub takes: RustType,
    pub gives: RustType,
}

impl Catalog {
    /// Lists a compiled step under its own id. The host is given its value as usual, with `provide`.
    pub fn with<C: Step>(self) -> Self {
        self.list::<C>(Action::step::<C>())
    }

    /// Lists a closure as a step with these effects.
    pub fn with_fn<I, O, Running>(
        self,
        identity: Identity,
        effects: Effects,
        run: impl Fn(&I, &StepContext) -> Running + Send + Sync + 'static,
    ) -> Self
    where
        I: JsonSchema + Send + Sync + 'static,
        O: Data,
        Running: Future<Output = Result<O, StepError>> + Send + 'static,
    {
        let step = StepFn(Box::new(move |input, context, _| {
            Box::pin(run(input, context))
        }));
        let mut action = action_of(identity, step);
        action.capability.effects = effects;
        self.list::<StepFn<I, O>>(action)
    }

    /// Lists a closure as a transactional step, which writes through the journal's connection of type `Tx`.
    pub fn with_transactional_fn<I, O, Tx>(
        self,
        identity: Identity,
        run: impl for<'a> Fn(&'a I, &'a StepContext, &'a mut Tx) -> BoxFuture<'a, Result<O, StepError>>
        + Send
        + Sync
        + 'static,
    ) -> Self
    where
        I: JsonSchema + Send + Sync + 'static,
        O: Data,
        Tx: 'static,
    {
        let step = StepFn(Box::new(move |input, context, lent| {
            match transaction::<Tx>(lent) {
                Ok(connection) => run(input, context, connection),
                Err(error) => Box::pin(std::future::ready(Err(error))),
            }
        }));
        let mut action = action_of(identity, step);
        action.capability.effects = Effects::Transactional;
        action.capability.transaction = Some(RustType::of::<Tx>());
        self.list::<StepFn<I, O>>(action)
    }

    /// Plans a call of the step with this id, for [`DynamicFlow::then`](super::DynamicFlow::then). Set its policies on the result.
    ///
    /// `input` makes what the step takes of the flow's values so far: its input, then each step's output.
    pub fn call<I: Send + Sync + 'static>(
        &self,
        id: &str,
        input: impl Fn(&[Value]) -> I + Send + Sync + 'static,
    ) -> Result<StepPlan, DynamicError> {
        let listed = self.find(id)?;
        if listed.takes != RustType::of::<I>() {
            return Err(DynamicError::NoValue {
                id: id.to_owned(),
                wanted: listed.takes.name,
            });
        }
        let input = Input::Mapped(Box::new(move |values| Arc::new(input(values))));
        Ok(StepPlan::new(listed.action.clone(), input))
    }

    pub(super) fn find(&self, id: &str) -> Result<&Listed, DynamicError> {
        let listed = self.steps.get(id);
        listed.ok_or_else(|| DynamicError::UnknownStep(id.to_owned()))
    }

    fn list<C: Step>(mut self, action: Action) -> Self {
        let listed = Listed {
            action,
            takes: RustType::of::<C::Input>(),
            gives: RustType::of::<C::Output>(),
        };
        self.steps
            .insert(listed.action.capability.id.clone(), listed);
        self
    }
}

fn action_of<C: Step>(identity: Identity, step: C) -> Action {
    Action {
        capability: identity.name(C::info(), Arc::new(step)),
        ..Action::step::<C>()
    }
}
