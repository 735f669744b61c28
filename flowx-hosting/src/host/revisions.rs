//! Checks at start that a flow whose windows run again would count nothing twice.

use flowx_engine::capability::erased::Role;
use flowx_engine::flow::plan::{NodeKind, Plan, SendPlan};
use flowx_engine::trigger::{Revisions, Trigger};

use super::Host;

/// Says what is wrong with each part of the flow that cannot take the trigger's revisions.
pub(super) fn problems(host: &Host, plan: &Plan, trigger: &Trigger) -> Vec<String> {
    let Some(revisions) = trigger.revisions else {
        return Vec::new();
    };
    let id = &plan.info.id;
    let mut problems = Vec::new();
    for (path, node) in plan.body.walk() {
        let is_nested = path != node.name;
        let problem = match &node.kind {
            NodeKind::Send(send) => sink_problem(host, send, revisions),
            NodeKind::Emit(emit)
                if trigger.corrections.is_some() && (is_nested || emit.reads_outputs) =>
            {
                Some(
                    "a correction's event is made of its late records alone, and no step runs on those; emit it outside any branch, loop or subflow, and before any step that returns a value",
                )
            }
            NodeKind::Step(step, _)
                if trigger.early.is_some() && step.action.capability.role == Role::Sink =>
            {
                Some(
                    "an early run can be dropped at any moment, which would leave what it has staged; send its rows to a sink with `.send`, or remove `early`",
                )
            }
            _ => None,
        };
        problems.extend(problem.map(|problem| format!("flow `{id}`, at `{path}`: {problem}")));
    }
    problems.dedup();
    problems
}

fn sink_problem(host: &Host, send: &SendPlan, revisions: Revisions) -> Option<&'static str> {
    // The test kit's sinks stand in for any kind.
    let sink = host.config.sink_named(&send.sink)?;
    if sink.traits().replaces_rows || host.interceptor.is_some() {
        return None;
    }
    let schema = send.schema.get();
    let mut fields = schema["properties"].as_object().into_iter().flatten();
    match revisions {
        Revisions::Replace => Some(
            "the trigger says `revisions = Replace`, and this sink appends; have it upsert by window and key, or write `revisions = Append`",
        ),
        Revisions::Append if fields.any(|(name, _)| name.ends_with("revision")) => None,
        Revisions::Append => Some(
            "this sink appends, and nothing in its rows tells the runs of a window apart; give them a field `revision`, from `window.revision()`",
        ),
    }
}
