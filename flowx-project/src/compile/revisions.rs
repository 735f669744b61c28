//! Whether a flow whose windows run again would count anything twice.

use flowx_spec::{Code, Revisions};

use super::Compiler;
use super::trigger::Declared;
use crate::file::{Node, SINK_KINDS};
use crate::flow::{Emitting, Sending, Takes};

impl Compiler<'_> {
    /// `sends` and `emits` are `None` if they have mistakes of their own.
    pub(super) fn check_revisions(
        &mut self,
        flow: &Node,
        declared: &[Declared<'_>],
        takes: &Takes,
        sends: Option<&[Sending]>,
        emits: Option<&[Emitting]>,
    ) {
        let checked = declared.first().and_then(|first| first.checked.as_ref());
        let (Some(trigger), Some(node)) = (checked, flow.get("trigger")) else {
            return;
        };
        if let (Some((key, why)), Takes::Records) = (trigger.needs_fold(), takes) {
            self.mistakes.add(node.place_of(key), Code::Revisions, why);
        }
        let Some(revisions) = trigger.revisions else {
            return;
        };
        for send in sends.unwrap_or_default() {
            if let Some(why) = sink_misfit(send, revisions) {
                self.mistakes.add(send.options.at, Code::Revisions, why);
            }
        }
        let mut emits = emits.unwrap_or_default().iter();
        if trigger.corrections.is_some() && emits.any(|emit| emit.event.reads_outputs) {
            let why = "a correction's events are made of its late records alone, and no query, step or fold of your own runs on those; emit the rows of `aggregates`, or send these to a sink";
            self.mistakes
                .add(flow.place_of("emit"), Code::Revisions, why);
        }
    }

    /// A revision must take the place of its own window's row, and of no other.
    pub(super) fn check_upserts(&mut self, flow: &Node, takes: &Takes, sends: &[Sending]) {
        let revisions = flow.get("trigger").and_then(|it| it.get("revisions"));
        let (Some(_), None, Takes::Aggregates { key, .. }) = (revisions, flow.get("query"), takes)
        else {
            return;
        };
        for send in sends.iter().filter(|send| send.from.step.is_none()) {
            let upsert = Vec::from_iter(send.options.texts("upsert").map(|(name, _)| name));
            let window = Some("window_start").filter(|_| !upsert.contains(&"window_end"));
            let needed = window.into_iter().chain(key.iter().map(|it| &*it.name));
            let lacking = Vec::from_iter(needed.filter(|name| !upsert.contains(name)));
            if !upsert.is_empty() && !lacking.is_empty() {
                let message = format_args!(
                    "a row would take the place of those of other windows or keys; add `{}` to `upsert`",
                    lacking.join("` and `")
                );
                self.mistakes
                    .add(send.options.place_of("upsert"), Code::Revisions, message);
            }
        }
    }
}

fn sink_misfit(send: &Sending, revisions: Revisions) -> Option<&'static str> {
    let replaces_rows = match send.options.kind(SINK_KINDS)? {
        ("postgres", _) => send.options.get("upsert").is_some(),
        ("kafka", _) => send.options.get("key").is_some(),
        // Only the host knows what this one does.
        ("provided_by", _) => return None,
        _ => false,
    };
    let mut columns = send.writer.columns.iter();
    match revisions {
        _ if replaces_rows => None,
        Revisions::Replace => Some(
            "the trigger says `revisions = \"Replace\"`, and this sink appends; have it upsert by window and key, or write `revisions = \"Append\"`",
        ),
        Revisions::Append if columns.any(|column| column.name.ends_with("revision")) => None,
        Revisions::Append => Some(
            "this sink appends, and nothing in its rows tells the runs of a window apart; keep the column `window_revision`",
        ),
    }
}
