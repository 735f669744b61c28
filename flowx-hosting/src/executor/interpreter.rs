//! Walks a plan. A step that the log has is not run again: its output is read back.

use std::collections::HashSet;
use std::fmt::Display;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use flowx::StepError;
use flowx_engine::capability::erased::{Action, BoxFuture, guarded};
use flowx_engine::data::Value;
use flowx_engine::flow::plan::{
    Choice, ForEach, Input, Node, NodeKind, OutputSlot, Profile, Sequence, StepPlan,
};
use futures_util::StreamExt;
use futures_util::future::join_all;
use tokio::time::Instant;

use super::Fault;
use super::instance::Instance;
use super::log::Record;
use super::step::{after, stored_form};
use crate::Code;
use crate::journal::Outcome;
use flowx_connect::one_line;

/// Why a pass stopped short.
pub(super) enum Halt {
    /// A replay reached a step that has not run.
    EndOfLog,
    Failed(Failure),
    Fault(Fault),
}

pub(super) struct Failure {
    pub code: Code,
    pub path: String,
    pub message: String,
    pub severity: Severity,
}

/// What a failure leads to. Of concurrent branches' failures, the one that is listed last decides.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Severity {
    /// It may pass. Once the step's policies are used up, the flow's `on_exhausted` decides.
    Passing,
    /// The database will never take one of the step's values. Once its policies are used up, the instance is parked.
    Refused,
    Terminal,
    /// The step's transaction was lost with its connection. That may be an outage, so it
    /// uses up no policy and parks nothing: the instance is pending until the step can commit.
    Interrupted,
}

impl Failure {
    /// Whether the step's retry policy and its fallback apply.
    pub fn is_for_policies(&self) -> bool {
        self.severity <= Severity::Refused
    }
}

impl Halt {
    pub fn failed(path: &str, error: &StepError) -> Self {
        Self::failed_as(
            if error.is_terminal() {
                Severity::Terminal
            } else {
                Severity::Passing
            },
            path,
            error,
        )
    }

    pub fn failed_as(severity: Severity, path: &str, why: impl Display) -> Self {
        let message = format!("step `{path}`: {}", one_line(why));
        Self::Failed(Failure {
            code: Code::FlowFailed,
            path: path.to_owned(),
            message,
            severity,
        })
    }

    pub fn terminal(path: &str, why: impl Display) -> Self {
        Self::failed(path, &StepError::terminal(why.to_string()))
    }

    /// Of concurrent branches' halts, the gravest decides.
    fn gravity(&self) -> u8 {
        match self {
            Self::EndOfLog => 0,
            Self::Failed(failure) => 1 + failure.severity as u8,
            Self::Fault(_) => u8::MAX,
        }
    }
}

impl From<Fault> for Halt {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

/// Builds the instance's last commit from a step's output, so that the step's own commit can carry it.
pub(super) type Conclusion<'a> = &'a (dyn Fn(&Value) -> Option<Record> + Sync);

/// One walk over the plan: a try, or a replay that runs nothing.
pub(super) struct Pass<'a> {
    pub instance: &'a Instance<'a>,
    pub deadline: Instant,
    pub concluded: AtomicBool,
    replay: Option<Mutex<Replay<'a>>>,
}

#[derive(Default)]
struct Replay<'a> {
    visited: HashSet<String>,
    undos: Vec<Undo<'a>>,
}

pub(super) struct Undo<'a> {
    seq: u32,
    pub path: String,
    pub action: &'a Action,
    input: Result<Value, StepError>,
}

fn child(prefix: &str, name: impl Display) -> String {
    if prefix.is_empty() {
        name.to_string()
    } else {
        format!("{prefix}/{name}")
    }
}

/// The values of a sequence, and the output of its last step.
#[derive(Clone)]
struct Scope {
    slots: Vec<Value>,
    previous: Option<Value>,
}

impl Scope {
    fn of(input: &Value) -> Self {
        Self {
            slots: vec![input.clone()],
            previous: None,
        }
    }

    fn read(&self, input: &Input) -> Result<Value, StepError> {
        let found = match input {
            Input::Slot(slot) => self.slots.get(*slot),
            Input::Previous => self.previous.as_ref(),
            Input::Mapped(map) => return guarded(|| map(&self.slots)),
        };
        found
            .cloned()
            .ok_or_else(|| StepError::terminal("its input is missing"))
    }

    fn write(&mut self, destination: &OutputSlot, value: Value) {
        match destination {
            OutputSlot::NewSlot => self.slots.push(value),
            OutputSlot::Slot(slot) => self.slots[*slot] = value,
            OutputSlot::Nowhere => self.previous = Some(value),
        }
    }

    fn result(&self, sequence: &Sequence) -> Option<Value> {
        self.slots.get(sequence.result?).cloned()
    }
}

fn unit() -> Value {
    Arc::new(())
}

impl<'a> Pass<'a> {
    pub fn forward(instance: &'a Instance<'a>) -> Self {
        Self {
            instance,
            deadline: after(instance.flow.plan.info.deadline),
            concluded: AtomicBool::new(false),
            replay: None,
        }
    }

    /// Runs what the log does not have, and finishes the instance.
    pub async fn flow(&self) -> Result<Value, Halt> {
        let body = &self.instance.flow.plan.body;
        let is_emit = |node: &&Node| matches!(node.kind, NodeKind::Emit(_) | NodeKind::Send(_));
        let (nodes, emits) = body
            .nodes
            .split_at(body.nodes.len() - body.nodes.iter().rev().take_while(is_emit).count());
        let mut scope = Scope::of(&self.instance.input);
        for (index, node) in nodes.iter().enumerate() {
            match &node.kind {
                NodeKind::Step(step, destination) if index + 1 == nodes.len() => {
                    let conclude = |output: &Value| {
                        let mut scope = scope.clone();
                        scope.write(destination, output.clone());
                        self.conclusion(emits, &scope).ok()
                    };
                    let output = self.step(&node.name, step, &scope, Some(&conclude)).await?;
                    scope.write(destination, output);
                }
                _ => self.node("", node, &mut scope).await?,
            }
        }
        if !self.concluded.load(Ordering::Relaxed) {
            self.instance
                .commit(self.conclusion(emits, &scope)?)
                .await?;
        }
        Ok(scope.result(body).unwrap_or_else(unit))
    }

    /// The closing emits and sends and the outcome, which commit together.
    fn conclusion(&self, emits: &[Node], scope: &Scope) -> Result<Record, Halt> {
        let plan = &self.instance.flow.plan;
        let mut record = Record::default();
        for node in emits {
            self.post_into(&mut record, &node.name, node, &scope.slots)?;
        }
        let output = (plan.info.profile == Profile::Durable).then(|| {
            stored_form(
                &plan.info.output,
                &scope.result(&plan.body).unwrap_or_else(unit),
            )
        });
        let output = output
            .transpose()
            .map_err(|error| Halt::failed("returns", &error))?;
        Ok(Record {
            outcome: Some(Outcome::Finished {
                output: output.map(|(bytes, _)| bytes),
            }),
            ..record
        })
    }

    /// Undoes the committed steps, the last first.
    pub async fn compensate(&self) -> Result<(), Halt> {
        let mut undos = self.replayed().await.0.undos;
        undos.sort_by_key(|undo| std::cmp::Reverse(undo.seq));
        for undo in &undos {
            self.undo(
                undo,
                undo.input
                    .as_ref()
                    .map_err(|error| Halt::failed(&undo.path, error))?,
            )
            .await?;
        }
        Ok(())
    }

    /// Why the deployed plan does not lead through the committed steps, if it does not.
    pub async fn misfit(&self) -> Option<String> {
        let (replay, halt) = self.replayed().await;
        let log = self.instance.log();
        let (stray, _) = log
            .done
            .iter()
            .filter(|(path, _)| !replay.visited.contains(*path))
            .min_by_key(|(_, done)| done.seq)?;
        let why = match halt {
            Some(Halt::Failed(failure)) => failure.message,
            _ => "the step was removed or moved, or another was put before it".into(),
        };
        Some(format!(
            "its committed step `{stray}` does not fit the deployed flow ({why})"
        ))
    }

    async fn replayed(&self) -> (Replay<'a>, Option<Halt>) {
        let pass = Self {
            replay: Some(Mutex::default()),
            ..Self::forward(self.instance)
        };
        let halt = pass
            .sequence(
                String::new(),
                &self.instance.flow.plan.body,
                &mut Scope::of(&self.instance.input),
            )
            .await
            .err();
        (
            pass.replay()
                .map(|mut replay| std::mem::take(&mut *replay))
                .unwrap_or_default(),
            halt,
        )
    }

    fn replay(&self) -> Option<MutexGuard<'_, Replay<'a>>> {
        self.replay
            .as_ref()
            .map(|replay| replay.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn sequence<'s>(
        &'s self,
        prefix: String,
        sequence: &'a Sequence,
        scope: &'s mut Scope,
    ) -> BoxFuture<'s, Result<Option<Value>, Halt>> {
        Box::pin(async move {
            for node in &sequence.nodes {
                self.node(&prefix, node, scope).await?;
            }
            Ok(scope.result(sequence))
        })
    }

    async fn node(&self, prefix: &str, node: &'a Node, scope: &mut Scope) -> Result<(), Halt> {
        let path = child(prefix, &node.name);
        match &node.kind {
            NodeKind::Step(step, destination) => {
                let output = self.step(&path, step, scope, None).await?;
                scope.write(destination, output);
                self.note_undo(path, step, scope);
            }
            NodeKind::Emit(_) | NodeKind::Send(_) => self.post(&path, node, scope).await?,
            NodeKind::Choice(choice) => self.choose(&path, choice, scope).await?,
            NodeKind::Parallel(branches) => {
                self.before_fan_out().await?;
                let run = |branch: &'a Sequence| {
                    self.branch(child(&path, branch.title()), branch, scope.clone())
                };
                let values = gravest(join_all(branches.iter().map(run)).await)?;
                scope.slots.extend(values);
            }
            NodeKind::ForEach(each) => {
                let values = self.each(&path, each, scope).await?;
                scope.slots.push((each.collect)(values));
            }
            NodeKind::Subflow(input, plan) => {
                let input = scope
                    .read(input)
                    .map_err(|error| Halt::failed(&path, &error))?;
                let output = self
                    .branch(child(&path, "steps"), &plan.body, Scope::of(&input))
                    .await?;
                scope.slots.push(output);
            }
            NodeKind::Mistake(mistake) => return Err(Halt::terminal(&path, mistake)),
        }
        Ok(())
    }

    async fn branch(
        &self,
        prefix: String,
        sequence: &'a Sequence,
        mut scope: Scope,
    ) -> Result<Value, Halt> {
        Ok(self
            .sequence(prefix, sequence, &mut scope)
            .await?
            .unwrap_or_else(unit))
    }

    async fn step(
        &self,
        path: &str,
        step: &'a StepPlan,
        scope: &Scope,
        conclude: Option<Conclusion<'_>>,
    ) -> Result<Value, Halt> {
        let logged = self
            .instance
            .log()
            .done
            .get_mut(path)
            .map(|done| done.output(&step.action.output));
        match (logged, self.replay.is_some()) {
            (Some(output), _) => {
                let output = output.map_err(|why| {
                    Halt::terminal(
                        path,
                        format_args!("its stored output has changed shape: {why}"),
                    )
                })?;
                self.visit(path);
                Ok(output)
            }
            (None, true) => Err(Halt::EndOfLog),
            (None, false) => {
                let input = scope
                    .read(&step.input)
                    .map_err(|error| Halt::failed(path, &error))?;
                self.run_step(path, step, &input, conclude).await
            }
        }
    }

    fn visit(&self, path: &str) {
        if let Some(mut replay) = self.replay() {
            replay.visited.insert(path.to_owned());
        }
    }

    fn note_undo(&self, path: String, step: &'a StepPlan, scope: &Scope) {
        let Some(mut replay) = self.replay() else {
            return;
        };
        if step.commits_sink() {
            let staged = path
                .rsplit_once(":commit")
                .map(|(before, after)| format!("{before}:stage{after}"));
            replay
                .undos
                .retain(|undo| Some(&undo.path) != staged.as_ref());
        }
        let seq = self
            .instance
            .log()
            .done
            .get(&path)
            .filter(|done| !done.undone && !done.by_fallback)
            .map(|done| done.seq);
        if let (Some(seq), Some((action, input))) = (seq, &step.compensation) {
            replay.undos.push(Undo {
                seq,
                path,
                action,
                input: scope.read(input),
            });
        }
    }

    /// Commits what an emit or a send writes to the outbox.
    async fn post(&self, path: &str, node: &Node, scope: &Scope) -> Result<(), Halt> {
        if self.instance.log().done.contains_key(path) {
            self.visit(path);
            return Ok(());
        } else if self.replay.is_some() {
            return Err(Halt::EndOfLog);
        }
        let mut record = Record::default();
        self.post_into(&mut record, path, node, &scope.slots)?;
        Ok(self.instance.commit(record).await?)
    }

    async fn choose(&self, path: &str, choice: &'a Choice, scope: &mut Scope) -> Result<(), Halt> {
        let label = (choice.label)(&self.step(path, &choice.selector, scope, None).await?);
        let arm = |wanted: &str| choice.arms.iter().find(|(label, _)| label == wanted);
        let (label, arm) = label
            .as_deref()
            .and_then(arm)
            .or_else(|| arm(Choice::OTHERWISE))
            .ok_or_else(|| {
                Halt::terminal(
                    path,
                    "no case matches its output; add the case, or `.otherwise`",
                )
            })?;
        // The arm works on this very scope, so that an `.update` in it lasts.
        let before = scope.slots.len();
        let value = self.sequence(child(path, label), arm, scope).await?;
        scope.slots.truncate(before);
        scope.slots.extend(value);
        Ok(())
    }

    async fn each(&self, path: &str, each: &'a ForEach, scope: &Scope) -> Result<Vec<Value>, Halt> {
        let items =
            guarded(|| (each.items)(&scope.slots)).map_err(|panic| Halt::failed(path, &panic))?;
        if items.len() > ForEach::MAX_ITEMS {
            return Err(Halt::terminal(
                path,
                format_args!(
                    "it has {} items, and a loop takes at most 100,000",
                    items.len()
                ),
            ));
        }
        self.before_fan_out().await?;
        let failed = &AtomicBool::new(false);
        let run = |(index, item): (usize, Value)| -> BoxFuture<'_, _> {
            Box::pin(async move {
                if failed.load(Ordering::Relaxed) {
                    return (index, Err(Halt::EndOfLog));
                }
                let mut scope = scope.clone();
                scope.slots.push(item);
                let value = self.branch(child(path, index), &each.body, scope).await;
                failed.fetch_or(value.is_err() && self.replay.is_none(), Ordering::Relaxed);
                (index, value)
            })
        };
        let running: Vec<_> = items.into_iter().enumerate().map(run).collect();
        let mut values: Vec<_> = futures_util::stream::iter(running)
            .buffer_unordered(each.concurrency)
            .collect()
            .await;
        values.sort_by_key(|(index, _)| *index);
        gravest(values.into_iter().map(|(_, value)| value).collect())
    }

    /// Concurrent commits must not race to create the instance's row.
    async fn before_fan_out(&self) -> Result<(), Fault> {
        let is_created = self.instance.log().is_created();
        if is_created || self.replay.is_some() {
            Ok(())
        } else {
            self.instance.commit(Record::default()).await
        }
    }
}

fn gravest(results: Vec<Result<Value, Halt>>) -> Result<Vec<Value>, Halt> {
    let mut values = Vec::with_capacity(results.len());
    let mut halts = Vec::new();
    for result in results {
        result.map_or_else(|halt| halts.push(halt), |value| values.push(value));
    }
    halts
        .into_iter()
        .rev()
        .max_by_key(Halt::gravity)
        .map_or(Ok(values), Err)
}
