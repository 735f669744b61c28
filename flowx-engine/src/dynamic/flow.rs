//! Builds the plan and the registration that `#[flow]` would have expanded to.

use std::sync::Arc;

use flowx_spec::{Trigger, TriggerSpec};
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Catalog, DynamicError, FoldFn, Identity};
use crate::capability::Capability;
use crate::capability::erased::{CapabilityInfo, RustType};
use crate::data::Data;
use crate::event::Event;
use crate::flow::plan::{
    FlowInfo, Input, NodeKind, OnExhausted, OutputSlot, Plan, Profile, Sequence, StepPlan,
};
use crate::stream::{AllKeys, Cut, Folded, Joined, Key, WindowBatch};
use crate::windowing::registration::{Inlet, Registration, Windowed, Wiring};
use crate::windowing::{JoinKey, Matcher};

/// A stream flow whose trigger and steps are chosen at run time.
///
/// It takes one inlet for each of the trigger's inputs. Several make a *union*, whose windows have the records of all.
pub struct DynamicFlow {
    pub(super) plan: Plan,
    registration: Registration,
    /// The type of the flow's input, and of each step's output so far that can be found by its type.
    slots: Vec<Option<RustType>>,
}

impl DynamicFlow {
    /// Begins a flow that starts with a `WindowBatch<T, K>`.
    pub fn of_batches<T, K>(
        identity: Identity,
        trigger: &TriggerSpec,
        inlets: impl Into<Vec<Inlet<T, K>>>,
    ) -> Result<Self, DynamicError>
    where
        T: Event + Serialize + DeserializeOwned + JsonSchema,
        K: Key + JsonSchema,
    {
        let inlets = inlets.into();
        let trigger = checked(trigger, &inlets, Takes::Windows)?;
        if let Some((_, why)) = trigger.needs_fold() {
            return Err(DynamicError::NoFold(why));
        }
        Ok(Self::new::<WindowBatch<T, K>>(
            identity,
            trigger,
            Wiring::of_union(inlets),
        ))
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
        let trigger = checked(trigger, std::slice::from_ref(&inlet), Takes::Cuts)?;
        Ok(Self::new::<Cut<T>>(identity, trigger, Cut::wire((inlet,))))
    }

    /// Begins a flow that starts with a `Joined<T, T, K>`. `on` reads the value that a record of either side is matched by.
    pub fn of_joins<T, K, J>(
        identity: Identity,
        trigger: &TriggerSpec,
        inlets: [Inlet<T, K>; 2],
        on: fn(&T) -> Option<&J>,
    ) -> Result<Self, DynamicError>
    where
        T: Event + Serialize + DeserializeOwned + JsonSchema,
        K: Key + JsonSchema,
        J: Ord + 'static,
    {
        let trigger = checked(trigger, &inlets, Takes::Pairs)?;
        let [left, right] = inlets;
        let matcher = Matcher::new(JoinKey(on), JoinKey(on));
        let wiring = Joined::wire((left, right, matcher));
        Ok(Self::new::<Joined<T, T, K>>(identity, trigger, wiring))
    }

    /// Begins a flow that starts with a `Folded<FoldFn<T, A>, K>`. A union holds its records, and is folded as it closes.
    pub fn of_folds<T, K, A>(
        identity: Identity,
        trigger: &TriggerSpec,
        inlets: impl Into<Vec<Inlet<T, K>>>,
        fold_identity: Identity,
        fold: FoldFn<T, A>,
    ) -> Result<Self, DynamicError>
    where
        T: Event + Serialize + DeserializeOwned + JsonSchema,
        K: Key + JsonSchema,
        A: Default + Serialize + DeserializeOwned + JsonSchema + Send + Sync + 'static,
    {
        let inlets = inlets.into();
        let trigger = checked(trigger, &inlets, Takes::Windows)?;
        let (wiring, fold) = folding(inlets, fold_identity, fold);
        let mut flow = Self::new::<Folded<FoldFn<T, A>, K>>(identity, trigger, wiring);
        flow.registration.fold = fold;
        Ok(flow)
    }

    /// The same, for a flow that starts with an `AllKeys<FoldFn<T, A>, K>`.
    pub fn of_all_keys<T, K, A>(
        identity: Identity,
        trigger: &TriggerSpec,
        inlets: impl Into<Vec<Inlet<T, K>>>,
        fold_identity: Identity,
        fold: FoldFn<T, A>,
    ) -> Result<Self, DynamicError>
    where
        T: Event + Serialize + DeserializeOwned + JsonSchema,
        K: Key + JsonSchema,
        A: Default + Serialize + DeserializeOwned + JsonSchema + Send + Sync + 'static,
    {
        let inlets = inlets.into();
        let trigger = checked(trigger, &inlets, Takes::Windows)?;
        if trigger.shape.is_session() {
            return Err(DynamicError::Sessions);
        }
        let (wiring, fold) = folding(inlets, fold_identity, fold);
        let wiring = wiring.combining::<FoldFn<T, A>>();
        let mut flow = Self::new::<AllKeys<FoldFn<T, A>, K>>(identity, trigger, wiring);
        flow.registration.fold = fold;
        Ok(flow)
    }

    fn new<I: Windowed + Data>(
        identity: Identity,
        trigger: Trigger,
        wiring: Wiring<I::Key>,
    ) -> Self {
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
        Self {
            plan: Plan {
                info,
                body: Sequence::default(),
            },
            registration: Registration::wired::<I>(trigger, wiring),
            slots: vec![Some(RustType::of::<I>())],
        }
    }

    /// Changes what `#[flow]` takes as arguments, such as the owner, the deadline and the delivery.
    pub fn with_info(mut self, change: impl FnOnce(&mut FlowInfo)) -> Self {
        change(&mut self.plan.info);
        self
    }

    /// Says that the fold gathers records before it works on them, so that a failure names no record to skip.
    pub fn with_gathering_fold(mut self) -> Self {
        self.registration.blames_records = false;
        self
    }

    /// Finds the newest value of a type, for the node with this name.
    pub(super) fn slot_of(&self, wanted: RustType, node: &str) -> Result<usize, DynamicError> {
        let slot = self.slots.iter().rposition(|slot| *slot == Some(wanted));
        slot.ok_or_else(|| DynamicError::NoValue {
            id: node.to_owned(),
            wanted: wanted.name,
        })
    }

    /// Adds the catalog's step with this id. It takes the newest earlier value of its input type.
    pub fn step(self, catalog: &Catalog, id: &str) -> Result<Self, DynamicError> {
        let listed = catalog.find(id)?;
        let slot = self.slot_of(listed.takes, id)?;
        let step = StepPlan::new(listed.action.clone(), Input::Slot(slot));
        Ok(self.push(step, Some(listed.gives)))
    }

    /// Adds a step that [`Catalog::call`] has planned. Later nodes find its output by its place, and not by its type.
    pub fn then(self, step: StepPlan) -> Self {
        self.push(step, None)
    }

    fn push(mut self, step: StepPlan, gives: Option<RustType>) -> Self {
        let id = step.action.capability.id.clone();
        let node = NodeKind::Step(Box::new(step), OutputSlot::NewSlot);
        self.plan.body.push(&id, node);
        self.slots.push(gives);
        self
    }

    /// Borrows what a host would run.
    pub fn as_plan(&self) -> (&Plan, &Registration) {
        (&self.plan, &self.registration)
    }

    /// Returns what a host runs.
    pub fn into_plan(self) -> (Plan, Registration) {
        (self.plan, self.registration)
    }
}

/// What a flow starts with.
#[derive(PartialEq)]
enum Takes {
    Cuts,
    Windows,
    Pairs,
}

/// Validates a trigger, and checks that it fits the flow and its inlets.
fn checked<T, K>(
    spec: &TriggerSpec,
    inlets: &[Inlet<T, K>],
    takes: Takes,
) -> Result<Trigger, DynamicError> {
    let trigger = spec.validate().map_err(DynamicError::Trigger)?;
    if trigger.inputs.len() != inlets.len() || trigger.join.is_some() != (takes == Takes::Pairs) {
        return Err(DynamicError::Inputs);
    }
    if trigger.has_cuts != (takes == Takes::Cuts) {
        return Err(DynamicError::Window);
    }
    for (input, inlet) in trigger.inputs.iter().zip(inlets) {
        if trigger.zone_from.is_some() != inlet.zone.is_some() {
            return Err(DynamicError::Zone);
        }
        if input.key.is_empty() == inlet.is_keyed {
            return Err(DynamicError::Key);
        }
    }
    Ok(trigger)
}

/// The way to a [`Folded`], and the fold if open windows keep its accumulator.
fn folding<T, K, A>(
    inlets: Vec<Inlet<T, K>>,
    identity: Identity,
    fold: FoldFn<T, A>,
) -> (Wiring<K>, Option<CapabilityInfo>)
where
    T: Event + Serialize + DeserializeOwned + JsonSchema,
    K: Key,
    A: Default + Serialize + DeserializeOwned + JsonSchema + Send + Sync + 'static,
{
    match <[_; 1]>::try_from(inlets) {
        Ok([only]) => (
            Folded::<FoldFn<T, A>, K>::wire((only,)),
            Some(identity.name(FoldFn::<T, A>::info(), Arc::new(fold))),
        ),
        Err(several) => (Wiring::of_folded_union(several, fold), None),
    }
}
