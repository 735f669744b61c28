//! A flow as data: what the host runs and the manifest describes.

use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{CircuitBreaker, Concurrency, Retry, Timeout};
use crate::capability::Delivery;
use crate::capability::erased::{Action, Role};
use crate::data::{DataType, SchemaFn, Value, schema_of};
use crate::event::{Published, payload};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Profile {
    Streaming,
    Durable,
    Ephemeral,
}

/// What follows a retryable failure that outlasts its policy.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnExhausted {
    Wait,
    Park,
}

/// The arguments of `#[flow]`.
#[derive(Clone)]
pub struct FlowInfo {
    pub id: Arc<str>,
    pub version: Arc<str>,
    pub profile: Profile,
    pub owner: Option<Arc<str>>,
    pub deadline: Duration,
    pub delivery: Option<Delivery>,
    pub on_exhausted: OnExhausted,
    pub input: DataType,
    pub output: DataType,
}

pub struct Plan {
    pub info: FlowInfo,
    pub body: Sequence,
}

/// Nodes that run in order. Each reads the slots filled so far, and most fill one more.
#[derive(Default)]
pub struct Sequence {
    pub nodes: Vec<Node>,
    /// The slot that holds the sequence's value; it has none when this is absent.
    pub result: Option<usize>,
}

pub struct Node {
    /// Unique in its sequence. The journal knows a step by the names on the way to it.
    pub name: String,
    pub kind: NodeKind,
}

pub type Mapping<T> = Box<dyn Fn(&[Value]) -> T + Send + Sync>;

pub enum NodeKind {
    Step(Box<StepPlan>, OutputSlot),
    Emit(EmitPlan),
    Choice(Box<Choice>),
    Parallel(Vec<Sequence>),
    ForEach(ForEach),
    Subflow(Input, Box<Plan>),
    /// A mistake that no type could refuse. The host reports it at start.
    Mistake(String),
}

pub enum Input {
    Slot(usize),
    Mapped(Mapping<Value>),
    /// The output of the step just before, which has no slot.
    Previous,
}

pub enum OutputSlot {
    NewSlot,
    Slot(usize),
    Nowhere,
}

pub struct StepPlan {
    pub action: Action,
    pub input: Input,
    pub retry: Option<Retry>,
    pub timeout: Option<Timeout>,
    pub breaker: Option<CircuitBreaker>,
    pub concurrency: Option<Concurrency>,
    pub fallback: Option<Action>,
    pub compensation: Option<(Action, Input)>,
}

impl StepPlan {
    pub(crate) fn new(action: Action, input: Input) -> Self {
        Self {
            action,
            input,
            retry: None,
            timeout: None,
            breaker: None,
            concurrency: None,
            fallback: None,
            compensation: None,
        }
    }

    pub fn actions(&self) -> impl Iterator<Item = &Action> {
        let compensation = self.compensation.as_ref().map(|(action, _)| action);
        [Some(&self.action), self.fallback.as_ref(), compensation]
            .into_iter()
            .flatten()
    }

    /// Whether this is the second half of a two-phase sink, after which the first cannot be undone.
    pub fn commits_sink(&self) -> bool {
        matches!(self.input, Input::Previous)
    }
}

pub type Payload = Box<dyn Fn(&[Value], Uuid) -> Result<String, String> + Send + Sync>;

pub struct EmitPlan {
    pub event: Arc<str>,
    pub version: Arc<str>,
    /// The connection that has its stream; `None` for the default one.
    pub connection: Option<Arc<str>>,
    pub schema: SchemaFn,
    pub payload: Payload,
}

impl EmitPlan {
    pub(crate) fn of<E: Published + Serialize + JsonSchema>(
        event: impl Fn(&[Value]) -> E + Send + Sync + 'static,
    ) -> Self {
        Self {
            event: E::NAME.into(),
            version: E::VERSION.into(),
            connection: E::CONNECTION.map(Arc::from),
            schema: schema_of::<E>,
            payload: Box::new(move |slots, id| payload(&event(slots), id)),
        }
    }
}

pub struct Choice {
    pub selector: StepPlan,
    /// Spells the selector's output as the label of an arm.
    pub label: fn(&Value) -> Option<String>,
    pub arms: Vec<(String, Sequence)>,
}

impl Choice {
    /// The label of the arm that takes what no other does.
    pub const OTHERWISE: &str = "otherwise";
}

pub struct ForEach {
    pub items: Mapping<Vec<Value>>,
    pub concurrency: usize,
    pub body: Sequence,
    pub collect: fn(Vec<Value>) -> Value,
}

impl ForEach {
    /// The most items in one loop.
    pub const MAX_ITEMS: usize = 100_000;
}

impl Node {
    pub fn step(&self) -> Option<&StepPlan> {
        match &self.kind {
            NodeKind::Step(step, _) => Some(step),
            NodeKind::Choice(choice) => Some(&choice.selector),
            _ => None,
        }
    }

    /// The sequences inside this node, each with its segment of a path. A loop's is `*`.
    pub fn children(&self) -> Vec<(String, &Sequence)> {
        match &self.kind {
            NodeKind::Choice(choice) => choice
                .arms
                .iter()
                .map(|(label, arm)| (label.clone(), arm))
                .collect(),
            NodeKind::Parallel(branches) => branches
                .iter()
                .map(|branch| (branch.title(), branch))
                .collect(),
            NodeKind::ForEach(each) => vec![("*".into(), &each.body)],
            NodeKind::Subflow(_, plan) => vec![("steps".into(), &plan.body)],
            NodeKind::Step(..) | NodeKind::Emit(_) | NodeKind::Mistake(_) => Vec::new(),
        }
    }
}

impl Sequence {
    /// Appends a node. The second of one name is `name#2`, so that paths stay unique.
    pub(crate) fn push(&mut self, name: &str, kind: NodeKind) {
        let earlier = self
            .nodes
            .iter()
            .filter(|node| node.name.split('#').next() == Some(name))
            .count();
        let name = if earlier == 0 {
            name.to_owned()
        } else {
            format!("{name}#{}", earlier + 1)
        };
        self.nodes.push(Node { name, kind });
    }

    /// What a parallel branch is called: its first node's name, so that reordering branches is harmless.
    pub fn title(&self) -> String {
        self.nodes
            .first()
            .map_or_else(|| "empty".into(), |node| node.name.clone())
    }

    /// Every node at any depth, in order, with its path.
    pub fn walk(&self) -> Vec<(String, &Node)> {
        let mut found = Vec::new();
        for node in &self.nodes {
            found.push((node.name.clone(), node));
            for (segment, child) in node.children() {
                found.extend(
                    child
                        .walk()
                        .into_iter()
                        .map(|(path, inner)| (format!("{}/{segment}/{path}", node.name), inner)),
                );
            }
        }
        found
    }
}

impl Plan {
    pub fn new<O>(info: FlowInfo, flow: super::Flow<O>) -> Self {
        Self {
            info,
            body: flow.body,
        }
    }

    /// Every action that can run, with the path of its step.
    pub fn actions(&self) -> Vec<(String, &Action)> {
        let steps = self
            .body
            .walk()
            .into_iter()
            .filter_map(|(path, node)| Some((path, node.step()?)));
        steps
            .flat_map(|(path, step)| step.actions().map(move |action| (path.clone(), action)))
            .collect()
    }

    /// Every event that it can emit.
    pub fn emits(&self) -> Vec<&EmitPlan> {
        let nodes = self.body.walk().into_iter();
        let emits = nodes.filter_map(|(_, node)| match &node.kind {
            NodeKind::Emit(emit) => Some(emit),
            _ => None,
        });
        emits.collect()
    }

    /// The weakest delivery of any step, and that step's path.
    pub fn weakest_step(&self) -> Option<(Delivery, String)> {
        let of_action = |action: &Action| match action.capability.role {
            Role::Sink => Delivery::ExactlyOnce,
            _ => action.capability.effects.delivery(),
        };
        let actions = self
            .actions()
            .into_iter()
            .map(|(path, action)| (of_action(action), path));
        let emits = self
            .body
            .walk()
            .into_iter()
            .filter(|(_, node)| matches!(node.kind, NodeKind::Emit(_)));
        actions
            .chain(emits.map(|(path, _)| (Delivery::EffectivelyOnce, path)))
            .min_by_key(|(delivery, _)| *delivery)
    }
}

pub(super) fn mapped<L: 'static, T: Send + Sync + 'static>(
    map: fn(&super::Values<'_, L>) -> T,
) -> Input {
    Input::Mapped(Box::new(move |slots| {
        Arc::new(map(&super::Values::new(slots)))
    }))
}
