//! The flow language: a typed builder that produces an untyped [`plan`].

mod bounds;
mod branching;
mod builder;
pub mod plan;
mod policy;
mod values;

pub use bounds::{LastStep, TakesPolicy};
pub use branching::{Branches, Branching, Cases};
pub use builder::{Builder, ByCaller, ByWindow, Flow, OpenedBy, Returns, Start, Steps};
pub use policy::{CircuitBreaker, Concurrency, Retry, Timeout};
pub use values::{Get, Values};

use crate::windowing::registration::Registration;

/// A flow. `#[flow]` turns a function into a unit struct that implements this.
#[diagnostic::on_unimplemented(
    message = "FLOWX1040: `{Self}` is not a flow",
    label = "name a function that has `#[flow]`"
)]
pub trait FlowDefinition: Send + 'static {
    /// What the flow starts with.
    type Input: Send + Sync + 'static;
    /// What it returns.
    type Output: Send + Sync + 'static;
    /// The flow's id.
    const ID: &'static str;

    #[doc(hidden)]
    fn plan() -> plan::Plan;

    #[doc(hidden)]
    fn registrations() -> Vec<std::sync::Arc<Registration>>;
}

/// A flow with the `Streaming` profile, which windows start.
#[diagnostic::on_unimplemented(
    message = "FLOWX1042: `{Self}` is not a stream flow",
    label = "only a flow with `profile = Streaming` and a `#[stream_trigger]` can be subscribed",
    note = "add a `Durable` or `Ephemeral` flow with `.register(flow)`"
)]
pub trait StreamFlow: FlowDefinition {}

/// A flow with the `Durable` or `Ephemeral` profile, which a caller starts.
#[diagnostic::on_unimplemented(
    message = "FLOWX1050: `{Self}` is not a flow that a caller starts",
    label = "a stream flow needs a side output",
    note = "add a stream flow with `.subscribe(flow, side_output)`"
)]
pub trait CallableFlow: FlowDefinition {}
