//! The manifest: what an application's flows do, as stable JSON.

pub mod model;

use std::collections::BTreeMap;

use crate::capability::Delivery;
use crate::capability::erased::CapabilityInfo;
use crate::flow::FlowDefinition;
use crate::flow::plan::{Node, NodeKind, Plan, Profile, Sequence, StepPlan};
use crate::windowing::registration::Registration;
use flowx_spec::{format_duration, micros};

/// Describes flows, their steps and policies, capabilities, events and JSON Schemas. It needs no server.
///
/// It holds no window, lateness or tuning. Commit it, and `flowx diff` tells a reviewer what a change breaks.
///
/// ```
/// # use flowx::prelude::*;
/// #[flow("nothing", version = "1.0.0", profile = Ephemeral)]
/// fn nothing(flow: Start<()>) -> Flow<()> {
///     flow.done()
/// }
/// assert!(flowx::Manifest::new().flow(nothing).to_json().contains("\"nothing\""));
/// ```
#[derive(Debug, Clone, Default)]
pub struct Manifest(model::Manifest);

impl Manifest {
    /// A manifest with no flows.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a flow, with its subflows and everything that they use.
    pub fn flow<F: FlowDefinition>(mut self, _flow: F) -> Self {
        let triggers = F::registrations()
            .iter()
            .map(|registration| self.trigger(registration))
            .collect();
        self.plan(&F::plan()).triggers = triggers;
        self
    }

    /// Adds a flow as a host holds it, with one of its triggers.
    #[doc(hidden)]
    pub fn with(mut self, plan: &Plan, registration: Option<&Registration>) -> Self {
        let trigger = registration.map(|registration| self.trigger(registration));
        self.plan(plan).triggers.extend(trigger);
        self
    }

    /// The manifest as indented JSON with sorted keys, and a final newline.
    pub fn to_json(&self) -> String {
        sorted(serde_json::to_value(&self.0).unwrap_or_default())
    }

    /// The JSON Schema of every manifest of this version.
    pub fn json_schema() -> String {
        sorted(schemars::schema_for!(model::Manifest).to_value())
    }

    fn trigger(&mut self, registration: &Registration) -> model::Trigger {
        let inputs = registration
            .trigger
            .inputs
            .iter()
            .zip(&registration.inputs)
            .map(|(input, plan)| model::Input {
                name: Some(input.name.clone()).filter(|name| !name.is_empty()),
                source: input.source.clone(),
                stages: plan.stages().map(|stage| self.capability(stage)).collect(),
            });
        model::Trigger {
            name: registration.trigger.name.clone(),
            inputs: inputs.collect(),
            fold: registration.fold.as_ref().map(|fold| self.capability(fold)),
        }
    }

    fn plan(&mut self, plan: &Plan) -> &mut model::Flow {
        let info = &plan.info;
        let of_steps = plan
            .weakest_step()
            .map_or(Delivery::ExactlyOnce, |(delivery, _)| delivery);
        let flow = model::Flow {
            version: info.version.to_string(),
            profile: info.profile,
            owner: info.owner.as_deref().map(Into::into),
            deadline: format_duration(micros(info.deadline)),
            on_exhausted: info.on_exhausted,
            requested_delivery: info.delivery,
            delivery: if info.profile == Profile::Ephemeral {
                Delivery::BestEffort
            } else {
                of_steps
            },
            input: (info.input.schema)(),
            output: (info.output.schema)(),
            triggers: Vec::new(),
            steps: self.sequence(&plan.body),
        };
        self.0.flows.entry(info.id.to_string()).or_insert(flow)
    }

    fn sequence(&mut self, sequence: &Sequence) -> Vec<model::Step> {
        sequence.nodes.iter().map(|node| self.node(node)).collect()
    }

    fn node(&mut self, node: &Node) -> model::Step {
        let mut step = model::Step {
            name: node.name.clone(),
            ..model::Step::default()
        };
        if let Some(plan) = node.step() {
            step.capability = Some(self.capability(&plan.action.capability));
            step.fallback = plan
                .fallback
                .as_ref()
                .map(|action| self.capability(&action.capability));
            step.compensation = plan
                .compensation
                .as_ref()
                .map(|(action, _)| self.capability(&action.capability));
            step.policies = self.policies(plan);
        }
        step.kind = match &node.kind {
            NodeKind::Step(..) => model::Kind::Step,
            NodeKind::Mistake(_) => model::Kind::Invalid,
            NodeKind::Choice(_) => model::Kind::Choice,
            NodeKind::Parallel(_) => model::Kind::Parallel,
            NodeKind::ForEach(each) => {
                step.concurrency = Some(each.concurrency);
                model::Kind::ForEach
            }
            NodeKind::Emit(emit) => {
                self.0.events.insert(
                    emit.event.to_string(),
                    model::Event {
                        version: emit.version.to_string(),
                        schema: emit.schema.get(),
                    },
                );
                step.event = Some(emit.event.to_string());
                model::Kind::Emit
            }
            NodeKind::Send(send) => {
                step.sink = Some(send.sink.to_string());
                step.row = Some(send.schema.get());
                model::Kind::Send
            }
            NodeKind::Subflow(_, plan) => {
                self.plan(plan);
                return model::Step {
                    kind: model::Kind::Subflow,
                    flow: Some(plan.info.id.to_string()),
                    ..step
                };
            }
        };
        step.branches = node
            .children()
            .into_iter()
            .map(|(label, branch)| (label, self.sequence(branch)))
            .collect();
        step
    }

    fn capability(&mut self, info: &CapabilityInfo) -> String {
        self.0
            .capabilities
            .entry(info.id.to_string())
            .or_insert_with(|| model::Capability {
                version: info.version.to_string(),
                role: info.role,
                effects: info.effects,
                authorization: info.authorization.to_string(),
                input: info.input.get(),
                output: info.output.get(),
            });
        info.id.to_string()
    }

    fn policies(&mut self, step: &StepPlan) -> Vec<String> {
        let policies = policies_of(step);
        let names = policies.keys().cloned().collect();
        self.0.policies.extend(policies);
        names
    }
}

/// A step's policies, each under its kind and name, as in `retry:bulk-write`.
pub fn policies_of(step: &StepPlan) -> BTreeMap<String, model::Policy> {
    use model::Policy;

    let text = |duration| format_duration(micros(duration));
    let policies = [
        step.retry.map(|retry| {
            let first_backoff = text(retry.first);
            let longest_backoff = text(retry.longest);
            (
                format!("retry:{}", retry.name),
                Policy::Retry {
                    attempts: retry.attempts,
                    first_backoff,
                    longest_backoff,
                },
            )
        }),
        step.timeout.map(|timeout| {
            (
                format!("timeout:{}", timeout.name),
                Policy::Timeout {
                    limit: text(timeout.limit),
                },
            )
        }),
        step.breaker.map(|breaker| {
            let policy = Policy::CircuitBreaker {
                failures: breaker.failures,
                open_for: text(breaker.open_for),
            };
            (format!("circuit_breaker:{}", breaker.name), policy)
        }),
        step.concurrency.map(|limit| {
            (
                format!("concurrency:{}", limit.name),
                Policy::Concurrency { limit: limit.limit },
            )
        }),
    ];
    policies.into_iter().flatten().collect()
}

fn sorted(mut json: serde_json::Value) -> String {
    // Another crate in the build may have switched serde_json to insertion order.
    json.sort_all_objects();
    format!("{json:#}\n")
}
