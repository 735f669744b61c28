//! Classes the changes between two manifests by whom they would break: a producer, a caller, a
//! consumer of events, or an unfinished instance in the journal.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use flowx_engine::capability::erased::Role;
use flowx_engine::flow::plan::Profile;
use flowx_engine::manifest::model::{Capability, Flow, Kind, Manifest, Step, Trigger};
use serde::Serialize;
use serde_json::Value;

use super::{schema, spelt};

const PARKS: &str = "unfinished instances that have passed this point are parked";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Class {
    Breaking,
    Additive,
    Neutral,
}

use Class::{Additive, Breaking, Neutral};

#[derive(Debug, Serialize)]
#[serde(tag = "type", rename = "change")]
pub struct Change {
    pub class: Class,
    pub subject: String,
    pub message: String,
}

/// Who is on the other side of a schema.
#[derive(Clone, Copy)]
struct Variance {
    /// The new build reads values that were written to the old schema.
    reads: bool,
    /// Readers of the old schema get values that the new build writes.
    writes: bool,
}

const READS: Variance = Variance {
    reads: true,
    writes: false,
};
const WRITES: Variance = Variance {
    reads: false,
    writes: true,
};

/// The gravest changes first.
pub fn between(old: &Manifest, new: &Manifest) -> Vec<Change> {
    let mut changes = Changes(Vec::new());
    for (subject, was, is) in changes.members("flow", &old.flows, &new.flows, Breaking) {
        changes.flow(&subject, was, is);
    }
    let mut journaled = BTreeSet::new();
    for flow in old
        .flows
        .values()
        .filter(|flow| flow.profile != Profile::Ephemeral)
    {
        stored_outputs(old, flow, &mut journaled);
    }
    for (id, was) in &old.capabilities {
        if let Some(is) = new.capabilities.get(id) {
            changes.capability(
                &format!("capability {id}"),
                was,
                is,
                journaled.contains(id.as_str()),
            );
        }
    }
    // What the loss of a capability or a policy breaks is said of the step that used it.
    changes.members("capability", &old.capabilities, &new.capabilities, Neutral);
    for (subject, was, is) in changes.members("policy", &old.policies, &new.policies, Neutral) {
        changes.value(Neutral, &subject, "it", was, is);
    }
    for (subject, was, is) in changes.members("event", &old.events, &new.events, Breaking) {
        changes.value(Neutral, &subject, "version", &was.version, &is.version);
        changes.schema(&subject, "schema", &was.schema, &is.schema, WRITES);
    }
    changes.0.sort_by_key(|change| change.class);
    changes.0
}

/// Adds the capabilities whose outputs a journaled flow stores, through its subflows too.
fn stored_outputs<'a>(manifest: &'a Manifest, flow: &'a Flow, ids: &mut BTreeSet<&'a str>) {
    ids.extend(
        flow.triggers
            .iter()
            .filter_map(|trigger| trigger.fold.as_deref()),
    );
    let (mut steps, mut subflows): (Vec<&Step>, _) = (flow.steps.iter().collect(), BTreeSet::new());
    while let Some(step) = steps.pop() {
        ids.extend(
            [&step.capability, &step.fallback]
                .into_iter()
                .flatten()
                .map(String::as_str),
        );
        steps.extend(step.branches.values().flatten());
        let subflow = step
            .flow
            .iter()
            .filter(|id| subflows.insert(*id))
            .filter_map(|id| manifest.flows.get(id));
        steps.extend(subflow.flat_map(|flow| &flow.steps));
    }
}

fn emits(step: &Step) -> bool {
    matches!(step.kind, Kind::Emit | Kind::Send) || step.branches.values().flatten().any(emits)
}

fn breaking_if(breaks: bool, otherwise: Class) -> Class {
    if breaks { Breaking } else { otherwise }
}

/// Where a sequence of steps stands in its flow.
#[derive(Clone, Copy)]
struct Context {
    is_journaled: bool,
    /// Whether an old instance could have committed a step after this sequence.
    has_successor: bool,
}

struct Changes(Vec<Change>);

impl Changes {
    fn push(&mut self, class: Class, subject: &str, message: impl Display) {
        self.0.push(Change {
            class,
            subject: subject.to_owned(),
            message: message.to_string(),
        });
    }

    fn value<T: Serialize + PartialEq>(
        &mut self,
        class: Class,
        subject: &str,
        what: &str,
        was: &T,
        is: &T,
    ) {
        if was != is {
            self.push(
                class,
                subject,
                format_args!("{what} was {}, and is {}", spelt(was), spelt(is)),
            );
        }
    }

    /// Notes what was added and removed, and returns what both sides have.
    fn members<'a, T>(
        &mut self,
        kind: &str,
        old: &'a BTreeMap<String, T>,
        new: &'a BTreeMap<String, T>,
        removal: Class,
    ) -> Vec<(String, &'a T, &'a T)> {
        let mut kept = Vec::new();
        for name in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
            let subject = format!("{kind} {name}");
            match (old.get(name), new.get(name)) {
                (Some(was), Some(is)) => kept.push((subject, was, is)),
                (Some(_), None) => self.push(removal, &subject, "removed"),
                (None, _) => self.push(Additive, &subject, "added"),
            }
        }
        kept
    }

    fn schema(&mut self, subject: &str, what: &str, old: &Value, new: &Value, variance: Variance) {
        let differences = schema::differences(old, new);
        if differences.is_empty() && old != new {
            self.push(
                Neutral,
                subject,
                format_args!("{what} is named or described otherwise, and takes the same values"),
            );
        }
        for schema::Difference {
            path,
            message,
            effect,
        } in differences
        {
            let (class, harm) = if variance.reads && effect.refuses_old {
                (
                    Breaking,
                    "; values sent or stored before may no longer decode",
                )
            } else if variance.writes && effect.surprises_old {
                (Breaking, "; existing readers may fail")
            } else {
                (Additive, "")
            };
            let place = if path.is_empty() {
                what.to_owned()
            } else {
                format!("{what} `{path}`")
            };
            self.push(class, subject, format_args!("{place} {message}{harm}"));
        }
    }

    fn flow(&mut self, subject: &str, old: &Flow, new: &Flow) {
        self.value(Neutral, subject, "version", &old.version, &new.version);
        self.value(Breaking, subject, "profile", &old.profile, &new.profile);
        self.value(Neutral, subject, "owner", &old.owner, &new.owner);
        self.value(Neutral, subject, "deadline", &old.deadline, &new.deadline);
        self.value(
            Neutral,
            subject,
            "on_exhausted",
            &old.on_exhausted,
            &new.on_exhausted,
        );
        self.value(
            Neutral,
            subject,
            "requested delivery",
            &old.requested_delivery,
            &new.requested_delivery,
        );
        self.value(
            breaking_if(new.delivery < old.delivery, Additive),
            subject,
            "delivery",
            &old.delivery,
            &new.delivery,
        );
        self.schema(subject, "input", &old.input, &new.input, READS);
        self.schema(subject, "output", &old.output, &new.output, WRITES);

        let [were, are] = [old, new].map(|flow| -> BTreeMap<_, &Trigger> {
            flow.triggers
                .iter()
                .map(|trigger| (trigger.name.clone(), trigger))
                .collect()
        });
        for (subject, was, is) in
            self.members(&format!("{subject}, trigger"), &were, &are, Breaking)
        {
            let [had, has] = [was, is].map(|trigger| {
                trigger
                    .inputs
                    .iter()
                    .filter_map(|input| input.name.clone())
                    .collect::<Vec<_>>()
            });
            self.value(Breaking, &subject, "the list of inputs", &had, &has);
            for (was, is) in was
                .inputs
                .iter()
                .zip(&is.inputs)
                .filter(|(was, is)| was.name == is.name)
            {
                let subject = is.name.as_ref().map_or_else(
                    || subject.clone(),
                    |name| format!("{subject}, input {name}"),
                );
                self.value(Breaking, &subject, "source", &was.source, &is.source);
                self.value(
                    Breaking,
                    &subject,
                    "the list of stages",
                    &was.stages,
                    &is.stages,
                );
            }
            self.value(Breaking, &subject, "fold", &was.fold, &is.fold);
        }
        let context = Context {
            is_journaled: old.profile != Profile::Ephemeral,
            has_successor: false,
        };
        self.sequence(
            &format!("{subject}, step "),
            &old.steps,
            &new.steps,
            context,
        );
    }

    fn sequence(&mut self, prefix: &str, old: &[Step], new: &[Step], context: Context) {
        let [were, are] = [old, new].map(|steps| -> BTreeMap<&str, (usize, &Step)> {
            steps
                .iter()
                .enumerate()
                .map(|(at, step)| (step.name.as_str(), (at, step)))
                .collect()
        });
        for gone in old
            .iter()
            .filter(|step| !are.contains_key(step.name.as_str()))
        {
            let subject = format!("{prefix}{}", gone.name);
            match (context.is_journaled, emits(gone)) {
                (true, _) => self.push(Breaking, &subject, format_args!("removed; {PARKS}")),
                (false, true) => self.push(Breaking, &subject, "removed, and its event with it"),
                (false, false) => self.push(Neutral, &subject, "removed"),
            }
        }
        let last_kept = new
            .iter()
            .rposition(|step| were.contains_key(step.name.as_str()));
        let mut furthest = 0;
        for (at, is) in new.iter().enumerate() {
            let subject = format!("{prefix}{}", is.name);
            let has_successor = context.has_successor || Some(at) < last_kept;
            let Some(&(was_at, was)) = were.get(is.name.as_str()) else {
                self.added(&subject, context.is_journaled && has_successor);
                continue;
            };
            match (was_at < furthest, context.is_journaled) {
                (true, true) => self.push(Breaking, &subject, format_args!("moved; {PARKS}")),
                (true, false) => self.push(Neutral, &subject, "moved"),
                (false, _) => furthest = was_at,
            }
            self.step(
                &subject,
                was,
                is,
                Context {
                    has_successor,
                    ..context
                },
            );
        }
    }

    fn added(&mut self, subject: &str, parks: bool) {
        if parks {
            self.push(
                Breaking,
                subject,
                format_args!("added before an existing step; {PARKS}"),
            );
        } else {
            self.push(Additive, subject, "added");
        }
    }

    fn step(&mut self, subject: &str, old: &Step, new: &Step, context: Context) {
        let misfit = breaking_if(context.is_journaled, Neutral);
        self.value(misfit, subject, "kind", &old.kind, &new.kind);
        self.value(
            misfit,
            subject,
            "capability",
            &old.capability,
            &new.capability,
        );
        self.value(misfit, subject, "subflow", &old.flow, &new.flow);
        self.value(Breaking, subject, "event", &old.event, &new.event);
        if let (Some(was), Some(is)) = (&old.row, &new.row) {
            self.schema(subject, "row", was, is, WRITES);
        }
        self.value(
            Neutral,
            subject,
            "the list of policies",
            &old.policies,
            &new.policies,
        );
        self.value(
            Neutral,
            subject,
            "concurrency",
            &old.concurrency,
            &new.concurrency,
        );
        let fallback = if old.fallback.is_none() {
            Additive
        } else {
            Neutral
        };
        self.value(fallback, subject, "fallback", &old.fallback, &new.fallback);
        let compensation = if old.compensation.is_none() {
            Additive
        } else {
            breaking_if(new.compensation.is_none(), Neutral)
        };
        self.value(
            compensation,
            subject,
            "compensation",
            &old.compensation,
            &new.compensation,
        );

        for label in old
            .branches
            .keys()
            .chain(new.branches.keys())
            .collect::<BTreeSet<_>>()
        {
            let branch = format!("{subject}/{label}");
            match (old.branches.get(label), new.branches.get(label)) {
                // No old instance has taken a new case, whereas a new parallel branch is on every path.
                (None, _) => self.added(
                    &branch,
                    context.is_journaled && context.has_successor && new.kind != Kind::Choice,
                ),
                (Some(was), is) => self.sequence(
                    &format!("{branch}/"),
                    was,
                    is.map_or(&[], Vec::as_slice),
                    context,
                ),
            }
        }
    }

    fn capability(&mut self, subject: &str, old: &Capability, new: &Capability, is_stored: bool) {
        let major =
            |capability: &Capability| capability.version.split('.').next().map(str::to_owned);
        // Stored accumulators are refused by a fold with another major version.
        let refolds = is_stored && old.role == Role::Fold && major(old) != major(new);
        self.value(
            breaking_if(refolds, Neutral),
            subject,
            "version",
            &old.version,
            &new.version,
        );
        self.value(Breaking, subject, "role", &old.role, &new.role);
        let weakens = new.effects.delivery() < old.effects.delivery();
        self.value(
            breaking_if(weakens, Neutral),
            subject,
            "effects",
            &old.effects,
            &new.effects,
        );
        let loosens = new.authorization == "internal"
            || (new.authorization == "authenticated" && old.authorization != "internal");
        self.value(
            breaking_if(!loosens, Additive),
            subject,
            "authorization",
            &old.authorization,
            &new.authorization,
        );
        self.schema(subject, "input", &old.input, &new.input, READS);
        self.schema(
            subject,
            "output",
            &old.output,
            &new.output,
            Variance {
                reads: is_stored,
                ..WRITES
            },
        );
    }
}
