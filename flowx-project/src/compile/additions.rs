//! Whether a flow may be fed by one that takes corrections.
//!
//! A correction emits a further row, whose aggregates cover the late records alone. So one window upstream may arrive
//! as several rows, and only a result that does not depend on how it was divided is right.

use flowx_spec::Code;

use super::Compiler;
use crate::aggregates::Aggregate;
use crate::file::Node;
use crate::flow::{Flow, Input, Takes};
use crate::operators::Operator;
use crate::rows::Portion;

impl Compiler<'_> {
    pub(super) fn check_additions(&mut self, flow: &Node, takes: &Takes, input: &Input) {
        let Takes::Aggregates { list, .. } = takes else {
            return;
        };
        let feeders = self.feeders(&input.source, input.connection.as_deref());
        for feeder in feeders.iter().flatten().filter(|flow| flow.has_corrections) {
            let cause = format!(
                "`{}` takes corrections, and emits a further row for the late records of each",
                feeder.id
            );
            if flow.text("event_id").is_some_and(|id| id != "event_id") {
                let message = format_args!(
                    "{cause}, which would be taken for a duplicate; remove `event_id`, as a chain gets each event once"
                );
                self.mistakes
                    .add(flow.place_of("event_id"), Code::Revisions, message);
            }
            let portions = match portions_after_operators(feeder, input) {
                Traced::Portions(portions) => portions,
                Traced::Unknown => continue,
                Traced::Misused => {
                    let message = format_args!(
                        "{cause}, so its aggregates cannot be a key or a time here, or decide a filter or a lookup; do that in a `query`"
                    );
                    self.mistakes.add(flow.at, Code::Revisions, message);
                    continue;
                }
            };
            for aggregate in list.iter().filter(|each| !each.combines(&portions)) {
                let name = &aggregate.column.name;
                let at = flow
                    .get("aggregates")
                    .map_or(flow.at, |all| all.place_of(name));
                let message = format_args!(
                    "{cause}, so `{name}` would be wrong; take the `sum` of its sums and counts, the `min` of its minima or the `max` of its maxima, and work out the rest in a `query`; or read the same source as it does"
                );
                self.mistakes.add(at, Code::Revisions, message);
            }
        }
    }
}

enum Traced {
    /// One for each column that the operators give.
    Portions(Vec<Portion>),
    /// A part of an aggregate decides whether, or under which key, a row counts.
    Misused,
    /// A program's stage may do anything.
    Unknown,
}

fn portions_after_operators(feeder: &Flow, input: &Input) -> Traced {
    let Takes::Aggregates { list, .. } = &feeder.takes else {
        return Traced::Unknown;
    };
    let portion_of = |path: &[String]| {
        let is_it = |each: &&Aggregate| path.first() == Some(&each.column.name);
        let emitted = list.iter().find(is_it);
        emitted.map_or(Portion::Whole, Aggregate::portion)
    };
    let fields = input.reader.fields().iter();
    let mut portions = Vec::from_iter(fields.map(|field| portion_of(&field.path)));
    let roles = &input.reader.roles;
    if !are_whole(&portions, roles.time.into_iter().chain(roles.end)) {
        return Traced::Misused;
    }
    for operator in &input.operators.list {
        match operator {
            Operator::Filter(condition) if condition.portion(&portions) == Portion::Whole => {}
            Operator::Lookup(lookup) if are_whole(&portions, lookup.key_places()) => {
                portions.extend(lookup.added_places().map(|_| Portion::Whole));
            }
            Operator::Filter(_) | Operator::Lookup(_) => return Traced::Misused,
            Operator::Compute(expression, place) => {
                let portion = expression.portion(&portions);
                portions.resize(portions.len().max(place + 1), portion);
                portions[*place] = portion;
            }
            Operator::Keep(places) => portions = places.iter().map(|at| portions[*at]).collect(),
            Operator::Stage(_) => return Traced::Unknown,
        }
    }
    if are_whole(&portions, input.key.iter().copied().chain(input.zone)) {
        Traced::Portions(portions)
    } else {
        Traced::Misused
    }
}

fn are_whole(portions: &[Portion], mut places: impl Iterator<Item = usize>) -> bool {
    places.all(|place| portions[place] == Portion::Whole)
}
