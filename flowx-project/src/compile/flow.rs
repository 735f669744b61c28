//! One flow: how its inputs go together, and what its windows give.

use std::collections::BTreeSet;
use std::sync::Arc;

use flowx::Delivery;
use flowx_spec::{Code, check_id, check_version};

use super::Compiler;
use super::input::{Findings, Scopes};
use crate::aggregates::Aggregate;
use crate::file::{Member, Node};
use crate::flow::{Batching, Flow, Heading, Input, Subscription, Takes};
use crate::program::BatchFold;
use crate::rows::{Column, Columns, Type, batch_of};
use crate::sql::Query;

const DEFAULT_QUERY_MEMORY: usize = 256 << 20;

/// Which kind of trigger a flow has, as far as its keys show.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Cuts,
    Windows,
    Join,
}

impl<'a> Compiler<'a> {
    pub(super) fn flow(&mut self, Member { name: id, at, node }: &'a Member) -> Option<Flow> {
        let version = node.text("version").unwrap_or("1.0.0");
        self.mistakes.check(*at, Code::BadId, check_id(id));
        self.mistakes.check(
            node.place_of("version"),
            Code::BadVersion,
            check_version(version),
        );
        let code = self.code_of(id);
        self.check_outputs(node, code);
        let trigger = node.get("trigger")?;
        let declared = self.triggers(id, trigger);
        let kind = self.kind(node, trigger);

        let scope = |own| Scopes {
            own,
            trigger,
            flow: node,
        };
        let scopes: Vec<_> = match trigger.items("inputs") {
            [] => vec![scope(None)],
            several => several.iter().map(Some).map(scope).collect(),
        };
        let mut findings = Findings {
            source_delivery: Delivery::ExactlyOnce,
            unsteady_stage: None,
            statics: BTreeSet::new(),
            missing: Vec::new(),
        };
        let inputs: Vec<_> = scopes
            .iter()
            .map(|scopes| self.input(*scopes, code, &mut findings))
            .collect();
        let mut inputs: Vec<_> = inputs.into_iter().collect::<Option<_>>()?;
        if kind != Kind::Join {
            self.unite(&mut inputs, &scopes, &findings)?;
        }
        let roles: Vec<_> = inputs
            .iter_mut()
            .zip(&scopes)
            .map(|(input, scopes)| self.roles(input, *scopes, &findings))
            .collect();
        let has_roles = roles.iter().all(Option::is_some);
        self.check_matching(&inputs, trigger);
        let is_session = trigger
            .text("window")
            .is_some_and(|window| window.trim().starts_with("session"));
        let key = inputs[0].operators.gives.picked(&inputs[0].key);
        let (takes, columns) = match code.and_then(|code| code.fold.clone()) {
            Some(fold) => self.folded(node, kind, fold, &inputs[0])?,
            None => self.rows(node, kind, is_session, &mut inputs, &mut findings)?,
        };
        let query = match node.get("query") {
            Some(sql) if has_roles => Some(self.query(node, sql, &columns, &mut findings)?),
            _ => None,
        };
        has_roles.then_some(())?;
        let window_columns = columns;
        let columns = query
            .as_ref()
            .map_or(&window_columns, |query| &query.columns);
        let columns = columns.clone();
        let sends = self.sends(node, &columns, code, &findings);
        let emits = self.emits(node, &columns, code, &findings);
        self.check_revisions(node, &declared, &takes, sends.as_deref(), emits.as_deref());
        self.check_upserts(node, &takes, sends.as_deref().unwrap_or_default());
        self.check_additions(node, &takes, &inputs[0]);
        if let Some(requested) = code.and_then(|code| code.delivery) {
            self.check_delivery(*at, requested, Delivery::ExactlyOnce, &findings);
        }

        for (name, at) in trigger.texts("statics") {
            findings
                .statics
                .extend(self.table_named(name, at).map(|table| table.name.clone()));
        }
        let mut inputs = inputs.into_iter();
        let mut subscriptions = Vec::new();
        for declared in declared {
            declared.checked?;
            subscriptions.push(Subscription {
                trigger: declared
                    .spec
                    .with("statics", Vec::from_iter(findings.statics.clone())),
                inputs: inputs.by_ref().take(declared.inputs.len().max(1)).collect(),
            });
        }
        Some(Flow {
            id: id.clone(),
            version: version.to_owned(),
            owner: node.text("owner").map(str::to_owned),
            deadline: node.duration("deadline"),
            subscriptions,
            takes,
            has_corrections: trigger.get("corrections").is_some(),
            heading: heading_of(node),
            window_columns,
            query,
            sends: sends?,
            emits: emits?,
            columns,
            key,
            code: code.cloned(),
            catalog: self.program.catalog.clone(),
            source_delivery: findings.source_delivery,
            statics: findings.statics,
            side_output: node.get("side_output")?.clone(),
        })
    }

    /// Also refuses the keys that such a flow cannot have.
    fn kind(&mut self, node: &Node, trigger: &Node) -> Kind {
        let kind = match ["before", "after", "window"].map(|key| trigger.get(key).is_some()) {
            [false, false, false] => Kind::Cuts,
            [false, false, true] => Kind::Windows,
            _ => Kind::Join,
        };
        let needs_window = "needs a window; give the trigger one, or remove it";
        let rules = [
            (kind == Kind::Cuts, "aggregates", needs_window),
            (kind == Kind::Cuts, "query", needs_window),
            (kind == Kind::Cuts, "event_id", needs_window),
            (
                kind == Kind::Join,
                "aggregates",
                "cannot follow a join; write a `query` with GROUP BY",
            ),
            (
                kind == Kind::Join,
                "operators",
                "would run before the join; put them in each input, or write a `query`",
            ),
            (
                kind != Kind::Join,
                "join",
                "is for a join; give the trigger two `inputs`, with `before` and `after`",
            ),
            (
                node.get("query").is_none(),
                "query_memory",
                "is for a `query`; remove it",
            ),
        ];
        for (_, key, why) in rules
            .into_iter()
            .filter(|(applies, key, _)| *applies && node.get(key).is_some())
        {
            self.mistakes.add(
                node.place_of(key),
                Code::StreamFlow,
                format_args!("`{key}` {why}"),
            );
        }
        kind
    }

    /// Gives every input of a union the columns of the first, in its order.
    fn unite(
        &mut self,
        inputs: &mut [Input],
        scopes: &[Scopes<'_>],
        findings: &Findings,
    ) -> Option<()> {
        let mut united = inputs.first()?.operators.gives.clone();
        for (input, scopes) in inputs.iter_mut().zip(scopes).skip(1) {
            let own = &input.operators.gives;
            let place = |column: &Column| {
                own.place(&column.name)
                    .filter(|place| own[*place].of == column.of)
            };
            let places: Option<Vec<_>> = united.iter().map(place).collect();
            let Some(places) = places.filter(|places| places.len() == own.len()) else {
                let message = format_args!(
                    "the inputs of a union have the same columns, but the first has {} and this has {}; `compute` and `select` them alike",
                    spelt(&united),
                    spelt(own)
                );
                if findings.missing.is_empty() {
                    self.mistakes.add(scopes.own?.at, Code::Inputs, message);
                }
                return None;
            };
            for (column, place) in united.0.iter_mut().zip(&places) {
                column.is_optional |= own[*place].is_optional;
            }
            if !places.is_sorted() {
                input.operators.keep(places);
            }
        }
        inputs
            .iter_mut()
            .for_each(|input| input.operators.gives = united.clone());
        Some(())
    }

    /// The columns by which the records of several inputs meet must have the same types.
    fn check_matching(&mut self, inputs: &[Input], trigger: &Node) {
        let matched = |input: &Input| {
            let on = input.reader.roles.places.on.map(usize::from);
            input
                .operators
                .gives
                .picked(&Vec::from_iter(input.key.iter().copied().chain(on)))
        };
        for (left, right) in inputs.iter().zip(&inputs[1..]) {
            let [own, other] = [left, right].map(matched);
            if own.len() != other.len()
                || own
                    .iter()
                    .zip(other.iter())
                    .any(|(own, other)| !own.of.matches(other.of))
            {
                let message = format_args!(
                    "`{}` is matched by {}, and `{}` by {}; give them the same types",
                    left.name,
                    spelt(&own),
                    right.name,
                    spelt(&other)
                );
                self.mistakes
                    .add(trigger.place_of("inputs"), Code::Inputs, message);
            }
        }
    }

    /// What the flow takes from its trigger, and the columns of the rows that it makes of that.
    fn rows(
        &mut self,
        node: &Node,
        kind: Kind,
        is_session: bool,
        inputs: &mut [Input],
        findings: &mut Findings,
    ) -> Option<(Takes, Columns)> {
        let first = inputs.first()?.operators.gives.clone();
        let (takes, own) = match (kind, &*inputs) {
            (Kind::Cuts, _) if node.get("aggregates").or(node.get("query")).is_some() => {
                return None;
            }
            (Kind::Cuts, _) => return Some((Takes::Cuts, first)),
            (Kind::Join, [left, right]) if node.get("aggregates").is_none() => {
                let keeps_unmatched = node.text("join") == Some("left");
                let columns = prefixed(left, false)
                    .chain(prefixed(right, keeps_unmatched))
                    .collect();
                (
                    Takes::Pairs {
                        keeps_unmatched,
                        right_columns: right.operators.gives.len(),
                    },
                    columns,
                )
            }
            (Kind::Join, _) => return None,
            (Kind::Windows, _) if node.members("aggregates").is_empty() => (Takes::Records, first),
            (Kind::Windows, _) => {
                let key = first.picked(&inputs[0].key);
                let list = self.aggregates(node, inputs, findings);
                let columns = key
                    .iter()
                    .chain(list.iter().map(|aggregate| &aggregate.column))
                    .cloned()
                    .collect();
                (
                    Takes::Aggregates {
                        is_by_key: is_session || key.is_empty(),
                        list,
                        key,
                    },
                    columns,
                )
            }
        };
        let columns: Columns = heading_of(node)
            .columns()
            .into_iter()
            .chain(own.0)
            .collect();
        // A step gets records without their bounds, so a clash counts only where a query or an output reads both.
        if !matches!(takes, Takes::Records) || node.get("query").is_some() {
            self.check_distinct(node.place_of("aggregates"), &columns)?;
        }
        Some((takes, columns))
    }

    pub(super) fn check_distinct(&mut self, at: usize, of_window: &Columns) -> Option<()> {
        let Some(name) = of_window.repeated() else {
            return Some(());
        };
        let message = format_args!(
            "a window's rows would have `{name}` twice; give the flow's own another name, or `drop` it"
        );
        self.mistakes.add(at, Code::RepeatedKey, message);
        None
    }

    /// Does what [`rows`](Self::rows) does, for a flow whose program folds its windows.
    fn folded(
        &mut self,
        node: &Node,
        kind: Kind,
        code: Arc<dyn BatchFold>,
        input: &Input,
    ) -> Option<(Takes, Columns)> {
        if kind != Kind::Windows || node.get("aggregates").or(node.get("query")).is_some() {
            let message = "a fold needs a window, and goes with no join, aggregates or query";
            self.mistakes.add(node.at, Code::StreamFlow, message);
            return None;
        }
        let takes = input.operators.gives.clone();
        let count = Column::new("records", Type::Int, false);
        let columns = heading_of(node)
            .columns()
            .into_iter()
            .chain([count])
            .collect();
        Some((Takes::Folded(Batching { code, takes }), columns))
    }

    /// The inputs of a union have the same columns, so each gives the same aggregates. It also gets their arguments.
    fn aggregates(
        &mut self,
        node: &Node,
        inputs: &mut [Input],
        findings: &mut Findings,
    ) -> Vec<Aggregate> {
        let mut list = Vec::new();
        for Member {
            name, node: call, ..
        } in node.members("aggregates")
        {
            let mut aggregate = None;
            for (input, text) in inputs.iter_mut().zip(call.as_text().into_iter().cycle()) {
                let parsed = Aggregate::parse(&self.session, name, text, &mut input.operators);
                aggregate = self.unless_it_follows(call.at, parsed, findings);
            }
            findings
                .missing
                .extend(aggregate.is_none().then(|| name.clone()));
            list.extend(aggregate);
        }
        list
    }

    fn query(
        &mut self,
        node: &Node,
        sql: &Node,
        columns: &Columns,
        findings: &mut Findings,
    ) -> Option<Query> {
        let memory = node.size("query_memory").unwrap_or(DEFAULT_QUERY_MEMORY);
        let static_table = |name: &str| {
            let table = self.tables.get(name)?.as_ref()?;
            batch_of(&table.columns, &table.rows).ok()
        };
        let query = Query::new(sql.as_text()?, columns, memory, static_table);
        let query = self.unless_it_follows(sql.at, query, findings)?;
        if let Some(name) = query.columns.repeated() {
            self.mistakes.add(
                sql.at,
                Code::RepeatedKey,
                format_args!("the query gives `{name}` twice; name one otherwise, with `AS`"),
            );
        }
        findings.statics.extend(query.statics.iter().cloned());
        Some(query)
    }
}

/// A flow that replaces its rows after they close needs no more columns than it had without `revisions`.
fn heading_of(flow: &Node) -> Heading {
    let tells_runs_apart = |trigger: &Node| {
        trigger.get("early").is_some() || trigger.text("revisions") == Some("Append")
    };
    match flow.get("trigger") {
        Some(trigger) if tells_runs_apart(trigger) => Heading::BoundsAndRevision,
        _ => Heading::Bounds,
    }
}

fn prefixed(input: &Input, is_optional: bool) -> impl Iterator<Item = Column> {
    let column = move |column: &Column| {
        Column::new(
            format!("{}__{}", input.name, column.name),
            column.of,
            column.is_optional || is_optional,
        )
    };
    input.operators.gives.iter().map(column)
}

fn spelt(columns: &Columns) -> String {
    let each: Vec<_> = columns
        .iter()
        .map(|column| format!("{} {}", column.name, column.of))
        .collect();
    format!("({})", each.join(", "))
}
