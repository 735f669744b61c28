//! The manifest's JSON form. The comments here are the descriptions in its JSON Schema.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::capability::Delivery;
use crate::capability::Effects;
use crate::capability::erased::Role;
use crate::flow::plan::{OnExhausted, Profile};

/// The version of the manifest's format that this build writes.
pub const VERSION: u32 = 1;

/// The flows of one FlowX application.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Manifest {
    /// The version of this format.
    pub manifest_version: u32,
    /// By id.
    pub flows: BTreeMap<String, Flow>,
    /// By id.
    pub capabilities: BTreeMap<String, Capability>,
    /// The events that flows emit, by name.
    pub events: BTreeMap<String, Event>,
    /// By `kind:name`.
    pub policies: BTreeMap<String, Policy>,
}

impl Default for Manifest {
    fn default() -> Self {
        Self {
            manifest_version: VERSION,
            flows: Default::default(),
            capabilities: Default::default(),
            events: Default::default(),
            policies: Default::default(),
        }
    }
}

/// One flow of a manifest.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Flow {
    /// Its semantic version.
    pub version: String,
    /// What starts its instances.
    pub profile: Profile,
    /// Who answers for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
    /// How long one try may take.
    pub deadline: String,
    /// What follows a failure that outlasts its policy.
    pub on_exhausted: OnExhausted,
    /// The guarantee that it requests.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub requested_delivery: Option<Delivery>,
    /// The weakest delivery of its steps. A source can weaken it further.
    pub delivery: Delivery,
    /// A JSON Schema.
    pub input: Value,
    /// A JSON Schema.
    pub output: Value,
    /// Its subscriptions.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub triggers: Vec<Trigger>,
    /// Its body.
    pub steps: Vec<Step>,
}

/// One subscription of a flow.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Trigger {
    /// The subscription's name.
    pub name: String,
    /// The streams that it reads.
    pub inputs: Vec<Input>,
    /// A capability id.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fold: Option<String>,
}

/// One stream that a trigger reads.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Input {
    /// Absent where the trigger reads one source.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The stream's declared name.
    pub source: String,
    /// Capability ids, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stages: Vec<String>,
}

/// What a place in a flow's body does.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// It calls a capability.
    #[default]
    Step,
    /// It emits an event.
    Emit,
    /// It sends rows to a sink.
    Send,
    /// It runs one of its branches.
    Choice,
    /// It runs all its branches at once.
    Parallel,
    /// It runs its branch for each item of a list.
    ForEach,
    /// It runs another flow.
    Subflow,
    /// The flow does not start.
    Invalid,
}

/// One place in a flow's body.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Step {
    /// What the journal calls it.
    pub name: String,
    /// What it does.
    pub kind: Kind,
    /// The capability that runs, or that chooses a branch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub capability: Option<String>,
    /// The names of its policies.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub policies: Vec<String>,
    /// The id of the capability that runs in its place.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fallback: Option<String>,
    /// The id of the capability that undoes it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub compensation: Option<String>,
    /// The name of the event that it emits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub event: Option<String>,
    /// The name of the sink to which it sends.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sink: Option<String>,
    /// The JSON Schema of the rows that it sends.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub row: Option<Value>,
    /// The subflow's id.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub flow: Option<String>,
    /// How many items of a loop run at once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub concurrency: Option<usize>,
    /// By case, by the name of the branch's first step, or `*` for a loop's body.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub branches: BTreeMap<String, Vec<Step>>,
}

/// One capability of a manifest.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Capability {
    /// Its semantic version.
    pub version: String,
    /// What it is used as.
    pub role: Role,
    /// What it does to the world.
    pub effects: Effects,
    /// `internal`, `authenticated` or `permission:NAME`.
    pub authorization: String,
    /// A JSON Schema.
    pub input: Value,
    /// A JSON Schema.
    pub output: Value,
}

/// One emitted event of a manifest.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Event {
    /// Its semantic version.
    pub version: String,
    /// A JSON Schema.
    pub schema: Value,
}

/// A named policy. Its durations are spelt as a trigger's are.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Policy {
    /// A [`Retry`](crate::flow::Retry).
    Retry {
        /// How many attempts are made in all.
        attempts: u32,
        /// The pause after the first.
        first_backoff: String,
        /// The pause beyond which it does not grow.
        longest_backoff: String,
    },
    /// A [`Timeout`](crate::flow::Timeout).
    Timeout {
        /// How long one attempt may take.
        limit: String,
    },
    /// A [`CircuitBreaker`](crate::flow::CircuitBreaker).
    CircuitBreaker {
        /// How many failures in a row open it.
        failures: u32,
        /// How long it then stays open.
        open_for: String,
    },
    /// A [`Concurrency`](crate::flow::Concurrency).
    Concurrency {
        /// How many attempts may run at once.
        limit: u32,
    },
}
