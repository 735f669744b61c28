//! What the builder asks of its arguments. Each trait exists to give one readable error.

use schemars::JsonSchema;
use serde::Serialize;

use super::builder::{ByCaller, ByWindow, NoStep};
use crate::capability::Step;
use crate::capability::{InternalOnly, SafeToRepeat};

#[diagnostic::on_unimplemented(
    message = "FLOWX1033: a stream flow may not call `{Self}`",
    label = "this capability asks for a principal, and a window has none",
    note = "remove its `authorization`, or call it from a `Durable` flow"
)]
pub trait CalledBy<P> {}

#[diagnostic::do_not_recommend]
impl<C> CalledBy<ByCaller> for C {}

#[diagnostic::do_not_recommend]
impl<C: InternalOnly> CalledBy<ByWindow> for C {}

#[diagnostic::on_unimplemented(
    message = "FLOWX1032: this policy has no step to apply to",
    label = "move it directly after a `.step`, `.step_with`, `.update` or `.sink`"
)]
#[doc(hidden)]
pub trait TakesPolicy {}

/// A `.retry` with no step is refused by [`TakesPolicy`] alone.
#[diagnostic::do_not_recommend]
impl SafeToRepeat for NoStep {}

#[diagnostic::on_unimplemented(
    message = "FLOWX1032: this fallback or compensation has no step to apply to",
    label = "move it directly after a `.step`, `.step_with` or `.update`"
)]
#[doc(hidden)]
pub trait LastStep {
    type Step: Step;
}

#[diagnostic::on_unimplemented(
    message = "FLOWX1034: a condition of `.when` or `.either` returns `bool`, not `{Self}`",
    label = "this step's `run` returns `{Self}`",
    note = "choose by another type with `.switch`"
)]
pub trait YesOrNo: Serialize {}

#[diagnostic::do_not_recommend]
impl YesOrNo for bool {}

#[diagnostic::on_unimplemented(
    message = "FLOWX1016: the outbox cannot store `{Self}`",
    label = "this event is written as JSON",
    note = "add `#[derive(Serialize, JsonSchema)]` to it"
)]
pub trait Emittable: Serialize + JsonSchema {}

#[diagnostic::do_not_recommend]
impl<E: Serialize + JsonSchema> Emittable for E {}
