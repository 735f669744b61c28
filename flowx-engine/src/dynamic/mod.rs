//! Flows that are put together at run time, from capabilities known by id and from closures.
//!
//! They run on the same host, with the same guarantees, as flows that `#[flow]` declares. Give one to
//! `Host::subscribe_dynamic`.
//!
//! ```
//! use flowx::dynamic::{Catalog, DynamicFlow, Effects, Identity, Inlet, Intake, TriggerSpec};
//! use flowx::prelude::*;
//! # use schemars::JsonSchema;
//! # use serde::{Deserialize, Serialize};
//!
//! #[derive(Event, Serialize, Deserialize, JsonSchema)]
//! struct Click {
//!     #[event_time]
//!     at: EventTime,
//! }
//!
//! let count = |clicks: &WindowBatch<Click>, _: &StepContext| std::future::ready(Ok(clicks.len()));
//! let catalog = Catalog::default().with_fn(Identity::new("clicks.count", "1.0.0")?, Effects::None, count);
//!
//! let trigger = TriggerSpec::new("clicks").with("window", "tumbling:1m");
//! let clicks = Inlet::unkeyed(Intake::<Click>::standard());
//! let flow = DynamicFlow::of_batches(Identity::new("clicks.per-minute", "1.0.0")?, &trigger, [clicks])?
//!     .step(&catalog, "clicks.count")?;
//! # Ok::<(), flowx::dynamic::DynamicError>(())
//! ```

mod catalog;
mod closures;
mod flow;
mod outputs;

use std::sync::Arc;

pub use catalog::Catalog;
pub use closures::FoldFn;
pub use flow::DynamicFlow;
use flowx_spec::{Diagnostic, ParseError, check_id, check_version};
pub use outputs::Emitted;

use crate::capability::erased::CapabilityInfo;
use crate::data::Value;

/// Why a flow cannot be put together.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DynamicError {
    /// An id or a version is not well formed.
    #[error(transparent)]
    Identity(#[from] ParseError),
    /// The trigger has these mistakes.
    #[error("{}", .0.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"))]
    Trigger(Vec<Diagnostic>),
    /// The trigger has no `window` and the flow takes one, or the other way round.
    #[error(
        "the trigger and the flow differ on whether there are windows; use `of_cuts` for a trigger with no `window`, and only for that"
    )]
    Window,
    /// The trigger has more or fewer inputs than there are inlets, or is a join where the flow takes none, or the other way round.
    #[error(
        "the trigger and the flow differ on their inputs; give one inlet for each input, and use `of_joins` for a join, and only for that"
    )]
    Inputs,
    /// The flow takes all the keys of a window at once, and the trigger has sessions.
    #[error("sessions have no common bounds; use `of_folds`")]
    Sessions,
    /// The trigger has a `key` and the inlet has none, or the other way round.
    #[error(
        "the trigger and the inlet differ on whether records have a key; give both one, or neither"
    )]
    Key,
    /// The trigger has `zone_from` and the inlet reads no zone, or the other way round.
    #[error(
        "the trigger and the inlet differ on whether records have a zone; give both `zone_from` and `with_zone`, or neither"
    )]
    Zone,
    /// The trigger has `early` or `corrections`, and the flow holds its records.
    #[error("{0}")]
    NoFold(&'static str),
    /// The catalog has no step with this id.
    #[error("the catalog has no step `{0}`; add it with `with` or `with_fn`")]
    UnknownStep(String),
    /// Nothing earlier in the flow gives the type that a step needs.
    #[error("`{id}` needs a `{wanted}`, which no earlier step gives")]
    NoValue {
        /// The id of the step.
        id: String,
        /// The name of the type.
        wanted: &'static str,
    },
}

/// The id and the version of a flow or a capability.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Identity {
    id: Arc<str>,
    version: Arc<str>,
    schemas: Option<[serde_json::Value; 2]>,
}

impl Identity {
    /// Checks an id such as `clicks.count`, and a version such as `1.0.0`.
    pub fn new(id: &str, version: &str) -> Result<Self, DynamicError> {
        check_id(id)?;
        check_version(version)?;
        Ok(Self {
            id: id.into(),
            version: version.into(),
            schemas: None,
        })
    }

    /// Gives a capability these JSON Schemas in the manifest, where its Rust types would say little.
    pub fn described(self, takes: serde_json::Value, gives: serde_json::Value) -> Self {
        Self {
            schemas: Some([takes, gives]),
            ..self
        }
    }

    /// Gives this name to a capability that is made of closures, which are its value.
    fn name(self, unnamed: CapabilityInfo, value: Value) -> CapabilityInfo {
        let of_types = [unnamed.input.clone(), unnamed.output.clone()];
        let [input, output] = self.schemas.map_or(of_types, |given| given.map(Into::into));
        CapabilityInfo {
            input,
            output,
            id: self.id,
            version: self.version,
            automatic: Some(value),
            ..unnamed
        }
    }
}
