//! Capabilities with their types erased, so that one executor runs every flow.

use std::any::{Any, TypeId, type_name};
use std::collections::HashMap;
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Authorization, Binding, Effects, Lifecycle, Step, StepContext, StepError, TwoPhaseSink,
};
use crate::data::Data;
use crate::data::{DataType, Schema, SchemaFn, Value, schema_of};

/// A future whose type is erased.
pub type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// What a capability is used as.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// A flow calls it once for each instance.
    Step,
    /// It adds each record to a window's accumulator.
    Fold,
    /// It maps, filters or expands records before they are windowed.
    Stage,
    /// It writes to another system in two phases.
    Sink,
}

/// A Rust type, by id and by name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RustType {
    /// Tells the type from others within this program.
    pub id: TypeId,
    /// The type's name, for messages.
    pub name: &'static str,
}

impl RustType {
    /// Describes the type `T`.
    pub fn of<T: 'static>() -> Self {
        Self {
            id: TypeId::of::<T>(),
            name: type_name::<T>(),
        }
    }
}

/// What a host and the manifest know of a capability.
#[derive(Clone)]
pub struct CapabilityInfo {
    /// The name by which a host finds it, and the journal stores its steps.
    pub id: Arc<str>,
    /// Its semantic version.
    pub version: Arc<str>,
    /// What it is used as.
    pub role: Role,
    /// What it does to the world, which decides how it is committed and retried.
    pub effects: Effects,
    /// Which callers may run it.
    pub authorization: Authorization,
    /// The type of the value that must be provided for it.
    pub rust_type: RustType,
    /// The type of the journal's connection that it takes, if it takes one.
    pub transaction: Option<RustType>,
    /// The schema of what it takes.
    pub input: Schema,
    /// The schema of what it gives.
    pub output: Schema,
    /// Its value, where it needs no providing: it is a closure, or is zero-sized and `Default`.
    pub automatic: Option<Value>,
    /// Its [`Lifecycle`], if it has one.
    pub hooks: Option<Hooks>,
}

/// The values of capabilities, by id.
pub type Provided = HashMap<Arc<str>, Value>;

impl CapabilityInfo {
    /// Returns whether the two are one capability. Closures of one signature have one type, so they go by their value.
    pub fn is_same_as(&self, other: &Self) -> bool {
        let has_other_value = match (&self.automatic, &other.automatic) {
            (Some(own), Some(other)) => size_of_val(&**own) > 0 && !Arc::ptr_eq(own, other),
            _ => false,
        };
        self.rust_type == other.rust_type && !has_other_value
    }

    /// Returns the value that was provided under its id, or else its automatic one.
    pub fn value_in(&self, provided: &Provided) -> Option<Value> {
        provided.get(&self.id).or(self.automatic.as_ref()).cloned()
    }
}

/// A type that has a JSON Schema, with a readable error where one does not.
#[diagnostic::on_unimplemented(
    message = "FLOWX1016: the manifest cannot describe `{Self}`",
    label = "this type is in the manifest",
    note = "add `#[derive(JsonSchema)]` to it"
)]
pub trait Described {
    /// Gives that schema.
    const SCHEMA: SchemaFn;
}

#[diagnostic::do_not_recommend]
impl<T: JsonSchema> Described for T {
    const SCHEMA: SchemaFn = schema_of::<T>;
}

/// Borrows an erased value. The plan's types make a mismatch impossible; it is an error, not a panic, all the same.
pub fn typed<T: 'static>(value: &Value) -> Result<&T, StepError> {
    value
        .downcast_ref()
        .ok_or_else(|| StepError::terminal(format!("a value is not a `{}`", type_name::<T>())))
}

/// Returns the connection that a transactional step was lent, as the type that it asks for.
pub fn transaction<T: 'static>(
    transaction: Option<&mut (dyn Any + Send)>,
) -> Result<&mut T, StepError> {
    let typed = transaction.and_then(|transaction| transaction.downcast_mut());
    typed.ok_or_else(|| {
        StepError::terminal(format!(
            "the journal's transaction is not a `{}`",
            type_name::<T>()
        ))
    })
}

/// Runs users' code, and turns a panic into a terminal error.
pub fn guarded<R>(code: impl FnOnce() -> R) -> Result<R, StepError> {
    catch_unwind(AssertUnwindSafe(code)).map_err(panic_error)
}

/// Turns a caught panic into a step's error.
pub fn panic_error(panic: Box<dyn Any + Send>) -> StepError {
    let text = panic
        .downcast_ref::<String>()
        .map(String::as_str)
        .or_else(|| panic.downcast_ref::<&str>().copied());
    StepError::terminal(format!("panicked: {}", text.unwrap_or("no message")))
}

/// The arguments of one call.
pub struct Call<'a> {
    /// The value that was provided for the capability.
    pub capability: &'a Value,
    /// What the step takes.
    pub input: &'a Value,
    /// The instance, the attempt and the deadline.
    pub context: &'a StepContext,
    /// The journal's connection, for a transactional step.
    pub transaction: Option<&'a mut (dyn Any + Send)>,
}

/// One callable method of a capability.
#[derive(Clone)]
pub struct Action {
    /// The capability that it calls.
    pub capability: CapabilityInfo,
    /// How its output is stored.
    pub output: DataType,
    /// Makes one attempt.
    pub run: for<'a> fn(Call<'a>) -> BoxFuture<'a, Result<Value, StepError>>,
}

fn erase<T: Send + Sync + 'static>(output: T) -> Value {
    Arc::new(output)
}

impl Action {
    pub(crate) fn step<C: Step>() -> Self {
        Self {
            capability: C::info(),
            output: C::output_type(),
            run: |call| {
                Box::pin(async move {
                    typed::<C>(call.capability)?
                        .call(typed(call.input)?, call.context, call.transaction)
                        .await
                        .map(erase)
                })
            },
        }
    }

    pub(crate) fn prepare<C: TwoPhaseSink>() -> Self {
        Self {
            capability: C::info(),
            output: C::Staged::data_type(),
            run: |call| {
                Box::pin(async move {
                    let sink = typed::<C>(call.capability)?;
                    if call.context.attempt() > 1 {
                        sink.call_recover(call.context).await?;
                    }
                    sink.call_prepare(typed(call.input)?, call.context)
                        .await
                        .map(erase)
                })
            },
        }
    }

    pub(crate) fn commit<C: TwoPhaseSink>() -> Self {
        Self {
            capability: C::info(),
            output: <()>::data_type(),
            run: |call| {
                Box::pin(async move {
                    typed::<C>(call.capability)?
                        .call_commit(typed(call.input)?, call.context)
                        .await
                        .map(erase)
                })
            },
        }
    }

    pub(crate) fn recover<C: TwoPhaseSink>() -> Self {
        Self {
            capability: C::info(),
            output: <()>::data_type(),
            run: |call| {
                Box::pin(async move {
                    typed::<C>(call.capability)?
                        .call_recover(call.context)
                        .await
                        .map(erase)
                })
            },
        }
    }
}

/// A [`Lifecycle`], erased.
#[derive(Clone, Copy)]
pub struct Hooks {
    /// Gives a subscription its own copy of the provided value.
    pub bind: fn(&Value, &Binding) -> Result<Value, StepError>,
    /// Prepares that copy before its first use.
    pub init: for<'a> fn(&'a Value, &'a Value) -> BoxFuture<'a, Result<Value, StepError>>,
    /// Releases what `init` has taken.
    pub close: for<'a> fn(&'a Value) -> BoxFuture<'a, ()>,
}

/// Finds out whether a concrete type is `Default` or has a [`Lifecycle`]: on `&Probe<C>`, a method
/// of `Probe<C>` wins over one of [`ProbeFallback`], but only where its bound holds.
pub struct Probe<C>(pub PhantomData<C>);

/// The choice of a [`Probe`] for a type that is `Default` and has no fields.
pub trait ProbeDefault {
    /// Returns the value that a host uses where none is provided.
    fn automatic(&self) -> Option<Value>;
}

impl<C: Default + Send + Sync + 'static> ProbeDefault for Probe<C> {
    fn automatic(&self) -> Option<Value> {
        (size_of::<C>() == 0).then(|| erase(C::default()))
    }
}

/// The choice of a [`Probe`] for a type that has a lifecycle.
pub trait ProbeLifecycle {
    /// Returns that lifecycle, erased.
    fn hooks(&self) -> Option<Hooks>;
}

impl<C: Lifecycle> ProbeLifecycle for Probe<C> {
    fn hooks(&self) -> Option<Hooks> {
        Some(Hooks {
            bind: |provided, job| typed::<C>(provided)?.bind(job).map(erase),
            init: |provided, bound| {
                Box::pin(async move { typed::<C>(provided)?.init(typed(bound)?).await.map(erase) })
            },
            close: |copy| {
                Box::pin(async move {
                    if let Ok(copy) = typed::<C>(copy) {
                        copy.close().await;
                    }
                })
            },
        })
    }
}

/// The choice of a [`Probe`] for every other type.
pub trait ProbeFallback {
    /// Returns `None`, since such a value has to be provided.
    fn automatic(&self) -> Option<Value> {
        None
    }

    /// Returns `None`, since the type has no lifecycle.
    fn hooks(&self) -> Option<Hooks> {
        None
    }
}

impl<C> ProbeFallback for &Probe<C> {}
