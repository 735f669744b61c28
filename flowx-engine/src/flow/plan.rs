//! A flow as data: what the host runs and the manifest describes.

use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{CircuitBreaker, Concurrency, Retry, Timeout};
use crate::capability::Delivery;
use crate::capability::erased::{Action, Role};
use crate::data::{DataType, Schema, Value, schema_of};
use crate::event::{Published, to_json};

/// What starts a flow's instances, and whether they are journaled.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Profile {
    /// Closed windows start them, and they are journaled.
    Streaming,
    /// Callers start them, and they are journaled.
    Durable,
    /// Callers start them, and nothing is stored.
    Ephemeral,
}

/// What follows a retryable failure that outlasts its policy.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnExhausted {
    /// The instance is tried until it succeeds.
    Wait,
    /// The instance is compensated and parked.
    Park,
}

/// The arguments of `#[flow]`.
#[derive(Clone)]
pub struct FlowInfo {
    /// The name under which the journal knows the flow.
    pub id: Arc<str>,
    /// Its semantic version.
    pub version: Arc<str>,
    /// What starts its instances.
    pub profile: Profile,
    /// Who answers for it.
    pub owner: Option<Arc<str>>,
    /// How long one try at an instance may take.
    pub deadline: Duration,
    /// The guarantee that it requests, which the host checks at start.
    pub delivery: Option<Delivery>,
    /// What follows a failure that outlasts its policy.
    pub on_exhausted: OnExhausted,
    /// How its input is stored.
    pub input: DataType,
    /// How its output is stored.
    pub output: DataType,
}

/// A whole flow, with its types erased.
pub struct Plan {
    /// The arguments of `#[flow]`.
    pub info: FlowInfo,
    /// Its steps.
    pub body: Sequence,
}

/// Nodes that run in order. Each reads the slots filled so far, and most fill one more.
#[derive(Default)]
pub struct Sequence {
    /// The nodes, in the order in which they run.
    pub nodes: Vec<Node>,
    /// The slot that holds the sequence's value; it has none when this is absent.
    pub result: Option<usize>,
}

/// One place in a flow's body.
pub struct Node {
    /// Unique in its sequence. The journal knows a step by the names on the way to it.
    pub name: String,
    /// What happens there.
    pub kind: NodeKind,
}

/// A function of the slots that are filled so far.
pub type Mapping<T> = Box<dyn Fn(&[Value]) -> T + Send + Sync>;

/// What a node does.
pub enum NodeKind {
    /// Calls a capability, and keeps its output.
    Step(Box<StepPlan>, OutputSlot),
    /// Writes an event to the outbox.
    Emit(EmitPlan),
    /// Writes rows to the outbox, for a sink.
    Send(SendPlan),
    /// Runs one of several sequences.
    Choice(Box<Choice>),
    /// Runs several sequences at once.
    Parallel(Vec<Sequence>),
    /// Runs a sequence for each item of a list.
    ForEach(ForEach),
    /// Runs another flow's body on an input.
    Subflow(Input, Box<Plan>),
    /// A mistake that no type could refuse. The host reports it at start.
    Mistake(String),
}

/// Where a step gets its input.
pub enum Input {
    /// The slot with this index.
    Slot(usize),
    /// A function of the slots.
    Mapped(Mapping<Value>),
    /// The output of the step just before, which has no slot.
    Previous,
}

/// Where a step's output is kept.
pub enum OutputSlot {
    /// In a slot after all the others.
    NewSlot,
    /// In place of the value in the slot with this index.
    Slot(usize),
    /// It is not kept.
    Nowhere,
}

/// A call of a capability, with its policies.
pub struct StepPlan {
    /// What is called.
    pub action: Action,
    /// What it is called with.
    pub input: Input,
    /// How often it is tried.
    pub retry: Option<Retry>,
    /// How long one attempt may take.
    pub timeout: Option<Timeout>,
    /// When it is no longer called, because it keeps failing.
    pub breaker: Option<CircuitBreaker>,
    /// How many attempts may run at once.
    pub concurrency: Option<Concurrency>,
    /// What runs in its place once it has used up its attempts.
    pub fallback: Option<Action>,
    /// What undoes it if a later step fails for good, and with which input.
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

    /// Returns the action, its fallback and its compensation.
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

/// An event that is ready for the outbox.
pub struct BuiltEvent {
    /// Its payload, an object. The host adds an `event_id` if it has none.
    pub json: String,
    /// The JSON of the key that decides its partition, if it has one.
    pub key: Option<Vec<u8>>,
    /// Its event time, if it has one.
    pub time: Option<crate::time::EventTime>,
}

/// An event that a flow emits.
pub struct EmitPlan {
    /// Its name, which is also that of its stream.
    pub event: Arc<str>,
    /// Its version in the manifest.
    pub version: Arc<str>,
    /// The connection that has its stream; `None` for the default one.
    pub connection: Option<Arc<str>>,
    /// How many streams its key divides it among; `None` for one stream.
    pub partitions: Option<u16>,
    /// Its schema.
    pub schema: Schema,
    /// Whether it may be built of a step's output, and not of the flow's input alone.
    pub reads_outputs: bool,
    /// Builds each event.
    pub events: Mapping<Result<Vec<BuiltEvent>, String>>,
}

impl EmitPlan {
    pub(crate) fn of<E: Published + Serialize + JsonSchema>(
        event: impl Fn(&[Value]) -> E + Send + Sync + 'static,
    ) -> Self {
        Self {
            event: E::NAME.into(),
            version: E::VERSION.into(),
            connection: E::CONNECTION.map(Arc::from),
            schema: Schema::Of(schema_of::<E>),
            partitions: E::PARTITIONS,
            reads_outputs: true,
            events: Box::new(move |slots| {
                let event = event(slots);
                Ok(vec![BuiltEvent {
                    json: to_json(&event)?,
                    time: event.time(),
                    key: event
                        .partition_key()
                        .map_err(|_| "its key does not serialise as JSON")?,
                }])
            }),
        }
    }
}

/// Rows that a flow sends to a sink.
pub struct SendPlan {
    /// The name under which the host has the sink.
    pub sink: Arc<str>,
    /// The schema of one row.
    pub schema: Schema,
    /// What this sink and the flow's sources must give, beside what the whole flow requests.
    pub delivery: Option<Delivery>,
    /// Builds the JSON of each row.
    pub rows: Mapping<Result<Vec<String>, String>>,
}

/// A branch: a step whose output picks the sequence to run.
pub struct Choice {
    /// The step that picks.
    pub selector: StepPlan,
    /// Spells the selector's output as the label of an arm.
    pub label: fn(&Value) -> Option<String>,
    /// Each label, with its sequence.
    pub arms: Vec<(String, Sequence)>,
}

impl Choice {
    /// The label of the arm that takes what no other does.
    pub const OTHERWISE: &str = "otherwise";
}

/// A loop.
pub struct ForEach {
    /// Builds the list of items.
    pub items: Mapping<Vec<Value>>,
    /// How many items run at once.
    pub concurrency: usize,
    /// What runs for each item, which is its last slot.
    pub body: Sequence,
    /// Makes one value of the items' results.
    pub collect: fn(Vec<Value>) -> Value,
}

impl ForEach {
    /// The most items in one loop.
    pub const MAX_ITEMS: usize = 100_000;
}

impl Node {
    /// Returns the step that this node itself calls, if there is one.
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
            NodeKind::Step(..) | NodeKind::Emit(_) | NodeKind::Send(_) | NodeKind::Mistake(_) => {
                Vec::new()
            }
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
    /// Makes the plan of a flow that has been built.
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

    /// Every place at which it sends rows to a sink.
    pub fn sends(&self) -> Vec<&SendPlan> {
        let nodes = self.body.walk().into_iter();
        let sends = nodes.filter_map(|(_, node)| match &node.kind {
            NodeKind::Send(send) => Some(send),
            _ => None,
        });
        sends.collect()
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
