//! Builds the plan and the registration that `#[flow]` would have expanded to.

use std::sync::Arc;

use flowx_spec::TriggerSpec;
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Catalog, DynamicError, FoldFn, Identity};
use crate::capability::Capability;
use crate::capability::erased::RustType;
use crate::data::Data;
use crate::event::Event;
use crate::flow::plan::{
    FlowInfo, Input, NodeKind, OnExhausted, OutputSlot, Plan, Profile, Sequence, StepPlan,
};
use crate::stream::{Cut, Folded, Key, WindowBatch};
use crate::windowing::registration::{Inlet, Registration, Windowed};

/// A stream flow whose trigger and steps are chosen at run time.
pub struct DynamicFlow {
    plan: Plan,
    registration: Registration,
    /// The type of the flow's input, and of each step's output so far.
    slots: Vec<RustType>,
}

impl DynamicFlow {
    /// Begins a flow that starts with a `WindowBatch<T, K>`.
    pub fn of_batches<T, K>(
        identity: Identity,
        trigger: &TriggerSpec,
        inlet: Inlet<T, K>,
    ) -> Result<Self, DynamicError>
    where
        T: Event + Serialize + DeserializeOwned + JsonSchema,
        K: Key + JsonSchema,
    {
        check_zone(trigger, &inlet)?;
        Self::new::<WindowBatch<T, K>>(identity, trigger, (inlet,))
    }

    /// Begins a flow that starts with a `Cut<T>`.
    pub fn of_cuts<T>(
        identity: Identity,
        trigger: &TriggerSpec,
        inlet: Inlet<T, ()>,
    ) -> Result<Self, DynamicError>
    where
        T: Event + Serialize + DeserializeOwned + JsonSchema,
    {
        Self::new::<Cut<T>>(identity, trigger, (inlet,))
    }

    /// Begins a flow that starts with a `Folded<FoldFn<T, A>, K>`.
    pub fn of_folds<T, K, A>(
        identity: Identity,
        trigger: &TriggerSpec,
        inlet: Inlet<T, K>,
        fold_identity: Identity,
        fold: FoldFn<T, A>,
    ) -> Result<Self, DynamicError>
    where
        T: Event + JsonSchema,
        K: Key + JsonSchema,
        A: Default + Serialize + DeserializeOwned + JsonSchema + Send + Sync + 'static,
    {
        check_zone(trigger, &inlet)?;
        let mut flow = Self::new::<Folded<FoldFn<T, A>, K>>(identity, trigger, (inlet,))?;
        flow.registration.fold = Some(fold_identity.name(FoldFn::<T, A>::info(), Arc::new(fold)));
        Ok(flow)
    }

    fn new<I: Windowed + Data>(
        identity: Identity,
        trigger: &TriggerSpec,
        inlets: I::Inlets,
    ) -> Result<Self, DynamicError> {
        let trigger = trigger.validate().map_err(DynamicError::Trigger)?;
        let [input] = &trigger.inputs[..] else {
            return Err(DynamicError::SeveralInputs);
        };
        if trigger.has_cuts != I::IS_CUT {
            return Err(DynamicError::Window);
        }
        if input.key.is_empty() != (RustType::of::<I::Key>() == RustType::of::<()>()) {
            return Err(DynamicError::Key);
        }
        let info = FlowInfo {
            id: identity.id,
            version: identity.version,
            profile: Profile::Streaming,
            owner: None,
            deadline: flowx_spec::DEFAULT_DEADLINE,
            delivery: None,
            on_exhausted: OnExhausted::Wait,
            input: I::data_type(),
            output: <()>::data_type(),
        };
        Ok(Self {
            plan: Plan {
                info,
                body: Sequence::default(),
            },
            registration: Registration::new::<I>(trigger, inlets),
            slots: vec![RustType::of::<I>()],
        })
    }

    /// Adds the catalog's step with this id. It takes the newest earlier value of its input type.
    pub fn step(mut self, catalog: &Catalog, id: &str) -> Result<Self, DynamicError> {
        let listed = catalog
            .steps
            .get(id)
            .ok_or_else(|| DynamicError::UnknownStep(id.to_owned()))?;
        let slot = self.slots.iter().rposition(|slot| *slot == listed.takes);
        let slot = slot.ok_or_else(|| DynamicError::NoValue {
            id: id.to_owned(),
            wanted: listed.takes.name,
        })?;
        let step = StepPlan::new(listed.action.clone(), Input::Slot(slot));
        self.plan
            .body
            .push(id, NodeKind::Step(Box::new(step), OutputSlot::NewSlot));
        self.slots.push(listed.gives);
        Ok(self)
    }

    /// Returns what a host runs.
    pub fn into_plan(self) -> (Plan, Registration) {
        (self.plan, self.registration)
    }
}

fn check_zone<T, K>(trigger: &TriggerSpec, inlet: &Inlet<T, K>) -> Result<(), DynamicError> {
    if trigger.keys.contains_key("zone_from") == inlet.zone.is_some() {
        Ok(())
    } else {
        Err(DynamicError::Zone)
    }
}
