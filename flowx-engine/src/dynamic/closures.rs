//! A step, a stage and a fold that are made of closures.
//!
//! Each implements the trait that `#[capability]` would, so nothing that runs a flow can tell them apart.

use std::any::Any;
use std::sync::Arc;

use schemars::JsonSchema;

use super::Identity;
use crate::capability::erased::{BoxFuture, CapabilityInfo, Role, RustType};
use crate::capability::{Authorization, Capability, Effects, Step, StepContext, StepError};
use crate::data::{Data, DataType, Schema, SchemaFn, schema_of};
use crate::event::Event;
use crate::fold::Fold;
use crate::intake::{Intake, Made, Stage, one_each};
use crate::record::Record;

/// Describes a kind of closure. [`Identity::name`] makes that the description of one capability.
fn unnamed<C: 'static>(role: Role, input: SchemaFn, output: SchemaFn) -> CapabilityInfo {
    CapabilityInfo {
        id: Arc::default(),
        version: Arc::default(),
        role,
        effects: Effects::None,
        authorization: Authorization::Internal,
        rust_type: RustType::of::<C>(),
        transaction: None,
        input: Schema::Of(input),
        output: Schema::Of(output),
        automatic: None,
        hooks: None,
    }
}

type Run<I, O> = dyn for<'a> Fn(
        &'a I,
        &'a StepContext,
        Option<&'a mut (dyn Any + Send)>,
    ) -> BoxFuture<'a, Result<O, StepError>>
    + Send
    + Sync;

pub(super) struct StepFn<I, O>(pub Box<Run<I, O>>);

impl<I: JsonSchema + Send + Sync + 'static, O: Data> Capability for StepFn<I, O> {
    fn info() -> CapabilityInfo {
        unnamed::<Self>(Role::Step, schema_of::<I>, O::data_type().schema)
    }
}

impl<I: JsonSchema + Send + Sync + 'static, O: Data> Step for StepFn<I, O> {
    type Input = I;
    type Output = O;
    type Itself = Self;

    fn output_type() -> DataType {
        O::data_type()
    }

    fn call<'a>(
        &'a self,
        input: &'a I,
        context: &'a StepContext,
        transaction: Option<&'a mut (dyn Any + Send)>,
    ) -> BoxFuture<'a, Result<O, StepError>> {
        (self.0)(input, context, transaction)
    }
}

type Expand<I, O> = dyn Fn(I) -> Result<Vec<O>, StepError> + Send + Sync;

struct StageFn<I, O>(Box<Expand<I, O>>);

impl<I: Event + JsonSchema, O: Event + JsonSchema> Capability for StageFn<I, O> {
    fn info() -> CapabilityInfo {
        unnamed::<Self>(Role::Stage, schema_of::<I>, schema_of::<O>)
    }
}

impl<I: Event + JsonSchema, O: Event + JsonSchema> Stage for StageFn<I, O> {
    type Input = I;
    type Output = O;
    const BATCHED: bool = false;

    fn apply(&self, records: &mut Vec<I>, results: &mut Vec<Made<O>>) -> Result<(), StepError> {
        for record in records.drain(..) {
            results.push(Made::Many((self.0)(record)?));
        }
        Ok(())
    }
}

type MapBatch<I, O> = dyn Fn(&[I]) -> Result<Vec<Option<O>>, StepError> + Send + Sync;

struct BatchFn<I, O>(Box<MapBatch<I, O>>);

impl<I: Event + JsonSchema, O: Event + JsonSchema> Capability for BatchFn<I, O> {
    fn info() -> CapabilityInfo {
        unnamed::<Self>(Role::Stage, schema_of::<I>, schema_of::<O>)
    }
}

impl<I: Event + JsonSchema, O: Event + JsonSchema> Stage for BatchFn<I, O> {
    type Input = I;
    type Output = O;
    const BATCHED: bool = true;

    fn apply(&self, records: &mut Vec<I>, results: &mut Vec<Made<O>>) -> Result<(), StepError> {
        let made = one_each(records.len(), (self.0)(records)?)?;
        let kept = |record: Option<O>| record.map_or(Made::Many(Vec::new()), Made::One);
        results.extend(made.into_iter().map(kept));
        records.clear();
        Ok(())
    }
}

impl<T: Event + JsonSchema> Intake<T> {
    /// Passes the records through a stage that takes many at once, and gives one record or `None` for each.
    ///
    /// A batch that fails is tried again a record at a time, so only the guilty ones are diverted.
    pub fn map_batches<U: Event + JsonSchema>(
        self,
        identity: Identity,
        map: impl Fn(&[T]) -> Result<Vec<Option<U>>, StepError> + Send + Sync + 'static,
    ) -> Intake<U> {
        let stage = Arc::new(BatchFn(Box::new(map)));
        self.then_as::<BatchFn<T, U>>(identity.name(BatchFn::<T, U>::info(), stage))
    }

    /// Passes each record through a stage that makes any number of records of it.
    pub fn expand<U: Event + JsonSchema>(
        self,
        identity: Identity,
        expand: impl Fn(T) -> Result<Vec<U>, StepError> + Send + Sync + 'static,
    ) -> Intake<U> {
        let stage = Arc::new(StageFn(Box::new(expand)));
        self.then_as::<StageFn<T, U>>(identity.name(StageFn::<T, U>::info(), stage))
    }
}

type Add<T, A> = dyn Fn(&mut A, &Record<T>) + Send + Sync;
type Merge<A> = dyn Fn(&mut A, A) + Send + Sync;

/// A fold of records of type `T` into an accumulator of type `A`, which starts as its default.
pub struct FoldFn<T, A> {
    add: Box<Add<T, A>>,
    merge: Box<Merge<A>>,
}

impl<T, A> FoldFn<T, A> {
    /// `add` takes a record in, and `merge` takes in an accumulator of later records.
    pub fn new(
        add: impl Fn(&mut A, &Record<T>) + Send + Sync + 'static,
        merge: impl Fn(&mut A, A) + Send + Sync + 'static,
    ) -> Self {
        Self {
            add: Box::new(add),
            merge: Box::new(merge),
        }
    }
}

impl<T: Event + JsonSchema, A: Data> Capability for FoldFn<T, A> {
    fn info() -> CapabilityInfo {
        unnamed::<Self>(Role::Fold, schema_of::<T>, A::data_type().schema)
    }
}

impl<T: Event + JsonSchema, A: Data + Default> Fold for FoldFn<T, A> {
    type Record = T;
    type Accumulator = A;

    fn call_init(&self) -> A {
        A::default()
    }

    fn call_add(&self, accumulator: &mut A, record: &Record<T>) {
        (self.add)(accumulator, record);
    }

    fn call_merge(&self, accumulator: &mut A, later: A) {
        (self.merge)(accumulator, later);
    }
}
