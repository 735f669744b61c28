//! A trigger, from what its author wrote to what the engine runs.
//!
//! To add a key, list it in `keys`, give it a field in `checked`, and read it in `validate` or in
//! `validate_input`. The attribute then takes it, as does anything else that builds a [`TriggerSpec`].

mod checked;
mod keys;
mod reader;
mod spec;
#[cfg(test)]
mod tests;
mod validate;
mod validate_input;

pub use checked::{
    Join, LaneSpec, OnLate, Partitioner, Partitions, Revisions, SideLimits, StartAt, Trigger,
    TriggerInput, WatermarkRule,
};
pub use keys::{Form, KEYS, Key, Scope};
pub use reader::{Culprit, Diagnostic};
pub use spec::{InputSpec, TriggerSpec, Value};
