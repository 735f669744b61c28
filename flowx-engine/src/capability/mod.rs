//! Capabilities: the named pieces of business logic that flows are made of.

mod context;
mod declaration;
pub mod erased;
mod error;
mod lifecycle;

use std::any::Any;

pub use context::{Attempt, Principal, StepContext};
pub use declaration::{Authorization, Delivery, Effects};
pub use error::{StepError, Terminal};
pub use lifecycle::{Binding, Lifecycle};

use crate::data::Data;
use erased::{BoxFuture, CapabilityInfo};

/// A named, versioned piece of logic: a [`Step`], a [`Fold`](crate::fold::Fold), a
/// [`Stage`](crate::intake::Stage) or a [`TwoPhaseSink`]. `#[capability]` implements it.
#[diagnostic::on_unimplemented(
    message = "FLOWX1010: `{Self}` is not a capability",
    label = "this type has no `#[capability]` impl",
    note = "put `#[capability(\"my.id\", version = \"1.0.0\", effects = none)]` on an `impl` block of it"
)]
pub trait Capability: Send + Sync + Sized + 'static {
    #[doc(hidden)]
    fn info() -> CapabilityInfo;
}

/// A capability with a `run` method, which a flow calls as a step.
#[diagnostic::on_unimplemented(
    message = "FLOWX1010: `{Self}` is not a step",
    label = "this type has no `#[capability]` impl with a `run` method",
    note = "put `#[capability(\"my.id\", version = \"1.0.0\", effects = none)]` on an `impl` block with `fn run`"
)]
pub trait Step: Capability {
    /// What `run` takes.
    type Input: Send + Sync + 'static;
    /// What `run` returns.
    type Output: Send + Sync + 'static;
    /// `Self`. The builder states its other bounds on this, so they are silent about a type that is no step.
    #[doc(hidden)]
    type Itself;

    #[doc(hidden)]
    fn output_type() -> crate::data::DataType;

    #[doc(hidden)]
    fn call<'a>(
        &'a self,
        input: &'a Self::Input,
        context: &'a StepContext,
        transaction: Option<&'a mut (dyn Any + Send)>,
    ) -> BoxFuture<'a, Result<Self::Output, StepError>>;
}

/// A capability with `stage`, `commit` and `recover` methods, which writes exactly once outside the database.
///
/// `stage` prepares the write where nobody sees it, under the context's idempotency key. `commit`
/// makes it visible, and must succeed again if it already has. `recover` discards whatever was
/// staged under the key: it runs before `stage` is tried again, and when the flow fails before `commit`.
#[diagnostic::on_unimplemented(
    message = "FLOWX1010: `{Self}` is not a two-phase sink",
    label = "this type has no `#[capability]` impl with `stage`, `commit` and `recover`",
    note = "call a capability that has a `run` method with `.step`"
)]
pub trait TwoPhaseSink: Capability {
    /// What `stage` takes.
    type Input: Send + Sync + 'static;
    /// What `stage` returns and `commit` takes.
    type Staged: Data;
    /// See [`Step::Itself`].
    #[doc(hidden)]
    type Itself;

    #[doc(hidden)]
    fn call_prepare<'a>(
        &'a self,
        input: &'a Self::Input,
        context: &'a StepContext,
    ) -> BoxFuture<'a, Result<Self::Staged, StepError>>;

    #[doc(hidden)]
    fn call_commit<'a>(
        &'a self,
        staged: &'a Self::Staged,
        context: &'a StepContext,
    ) -> BoxFuture<'a, Result<(), StepError>>;

    #[doc(hidden)]
    fn call_recover<'a>(&'a self, context: &'a StepContext)
    -> BoxFuture<'a, Result<(), StepError>>;
}

#[diagnostic::on_unimplemented(
    message = "FLOWX1031: `{Self}` is not safe to repeat, so it cannot be retried",
    label = "`.retry` follows a step with effects `none`, `idempotent` or `transactional`",
    note = "make the step idempotent with `ctx.idempotency_key()` and declare so, or remove `.retry`"
)]
#[doc(hidden)]
pub trait SafeToRepeat {}

#[doc(hidden)]
pub trait InternalOnly {}

#[diagnostic::on_unimplemented(
    message = "FLOWX1034: `{Self}` cannot choose a branch",
    label = "a condition is a step with `effects = none`",
    note = "do the work in an earlier step, and decide on its output"
)]
#[doc(hidden)]
pub trait Pure {}
