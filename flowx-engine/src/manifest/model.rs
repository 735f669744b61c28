//! The manifest's JSON form. The comments here are the descriptions in its JSON Schema.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::capability::Delivery;
use crate::capability::Effects;
use crate::capability::erased::Role;
use crate::flow::plan::{OnExhausted, Profile};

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

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Flow {
    pub version: String,
    pub profile: Profile,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
    /// How long one try may take.
    pub deadline: String,
    pub on_exhausted: OnExhausted,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub requested_delivery: Option<Delivery>,
    /// The weakest delivery of its steps. A source can weaken it further.
    pub delivery: Delivery,
    /// A JSON Schema.
    pub input: Value,
    /// A JSON Schema.
    pub output: Value,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub triggers: Vec<Trigger>,
    pub steps: Vec<Step>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Trigger {
    /// The subscription's name.
    pub name: String,
    pub inputs: Vec<Input>,
    /// A capability id.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fold: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Input {
    /// Absent where the trigger reads one source.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    pub source: String,
    /// Capability ids, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stages: Vec<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    #[default]
    Step,
    Emit,
    Choice,
    Parallel,
    ForEach,
    Subflow,
    /// The flow does not start.
    Invalid,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Step {
    /// What the journal calls it.
    pub name: String,
    pub kind: Kind,
    /// The capability that runs, or that chooses a branch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub capability: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub policies: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fallback: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub compensation: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub event: Option<String>,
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

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Capability {
    pub version: String,
    pub role: Role,
    pub effects: Effects,
    /// `internal`, `authenticated` or `permission:NAME`.
    pub authorization: String,
    /// A JSON Schema.
    pub input: Value,
    /// A JSON Schema.
    pub output: Value,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Event {
    pub version: String,
    /// A JSON Schema.
    pub schema: Value,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Policy {
    Retry {
        attempts: u32,
        first_backoff: String,
        longest_backoff: String,
    },
    Timeout {
        limit: String,
    },
    CircuitBreaker {
        failures: u32,
        open_for: String,
    },
    Concurrency {
        limit: u32,
    },
}
