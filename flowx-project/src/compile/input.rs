//! One input of a flow: its record, its operators, and the columns that its trigger names.

use std::collections::BTreeSet;

use flowx::Delivery;
use flowx_spec::Code;

use super::Compiler;
use super::fields::mark_time;
use crate::connect::feed_delivery;
use crate::file::{Node, OPERATOR_KINDS};
use crate::flow::{Emitting, Input};
use crate::mistakes::Problem;
use crate::operators::{Lookup, Missing, Operator, Operators};
use crate::program::{FlowCode, Stage};
use crate::rows::{Column, Columns, Field, RowReader, Type};
use crate::sql::Expression;

/// The tables that say something of one input. Its own comes first, if it has one.
#[derive(Clone, Copy)]
pub(super) struct Scopes<'a> {
    pub own: Option<&'a Node>,
    pub trigger: &'a Node,
    pub flow: &'a Node,
}

impl<'a> Scopes<'a> {
    /// The table that gives this input a key of a trigger.
    fn of_trigger(self, key: &str) -> &'a Node {
        self.own
            .filter(|own| own.get(key).is_some())
            .unwrap_or(self.trigger)
    }

    fn of_record(self, key: &str) -> Option<&'a Node> {
        self.own.and_then(|own| own.get(key)).or(self.flow.get(key))
    }
}

/// What the parts of one flow have found out together.
pub(super) struct Findings {
    pub source_delivery: Delivery,
    /// A stage that has weakened that, as it is not declared to be deterministic.
    pub unsteady_stage: Option<String>,
    /// The static tables that it reads.
    pub statics: BTreeSet<String>,
    /// The columns that a mistake has left out. What mentions one has no mistake of its own to report.
    pub missing: Vec<String>,
}

/// Reads the events of another of the project's flows. Also gives the place of their time.
///
/// The earlier events lack a column that has since been added, so a column that this flow cannot use is optional.
fn inherited_reader(
    emit: &Emitting,
    flow: &Node,
    code: Option<&FlowCode>,
) -> Option<(RowReader, Option<usize>)> {
    let columns = &emit.writer.columns;
    let has_stages = code.is_some_and(|code| code.stages.values().any(|own| !own.is_empty()));
    let passes_all_on = flow.members("aggregates").is_empty() || has_stages;
    let field = |column: &Column| {
        let may_be_used = passes_all_on || column.of == Type::Time || flow.mentions(&column.name);
        Field::plain(Column {
            is_optional: column.is_optional || !may_be_used,
            ..column.clone()
        })
    };
    let reader = RowReader::new(columns.iter().map(field).collect()).ok()?;
    let time = emit.time.as_ref().and_then(|(_, name)| columns.place(name));
    Some((reader, time))
}

impl Compiler<'_> {
    /// Everything but the roles of its columns, which may yet move.
    pub(super) fn input(
        &mut self,
        scopes: Scopes<'_>,
        code: Option<&FlowCode>,
        findings: &mut Findings,
    ) -> Option<Input> {
        let source = scopes.of_trigger("source").text("source")?;
        let connection = scopes.of_trigger("connection").text("connection");
        let feeders = self.feeders(source, connection);
        let feed = self
            .root
            .get("feeds")
            .and_then(|feeds| feeds.get(source))
            .filter(|_| connection.is_none());
        let deliveries = feeders
            .iter()
            .flatten()
            .map(|flow| flow.source_delivery)
            .chain(feed.map(feed_delivery));
        findings.source_delivery = deliveries.fold(findings.source_delivery, Delivery::min);

        let (mut reader, inherited_time) = match (scopes.of_record("fields"), feeders.first()) {
            (Some(fields), _) => (self.reader(fields)?, None),
            (None, Some(feeder)) => {
                let mut emits = feeder.as_ref()?.emits.iter();
                let emit = emits.find(|emit| emit.event.name == source)?;
                inherited_reader(emit, scopes.flow, code)?
            }
            (None, None) => {
                let message = "it needs `fields`; give each field of the record its type, as in `fields = { at = \"time\" }`";
                self.mistakes.add(
                    scopes.own.unwrap_or(scopes.flow).at,
                    Code::MissingKey,
                    message,
                );
                return None;
            }
        };
        self.times(&mut reader, scopes, inherited_time);
        let name = scopes
            .own
            .and_then(|own| own.text("name"))
            .unwrap_or_default();
        let stages = code.and_then(|code| code.stages.get(name));
        let mut operators = Operators::new(reader.columns());
        for stage in stages.into_iter().flatten() {
            self.stage(stage, &reader, &mut operators, findings)?;
        }
        for operator in scopes
            .own
            .into_iter()
            .chain([scopes.flow])
            .flat_map(|table| table.items("operators"))
        {
            self.check_keeps_times(operator, &reader);
            self.operator(operator, &mut operators, findings)?;
        }
        Some(Input {
            name: name.to_owned(),
            source: source.to_owned(),
            connection: connection.map(str::to_owned),
            reader,
            operators,
            key: Vec::new(),
            zone: None,
        })
    }

    fn stage(
        &mut self,
        stage: &Stage,
        reader: &RowReader,
        operators: &mut Operators,
        findings: &mut Findings,
    ) -> Option<()> {
        if !stage.is_deterministic {
            findings.source_delivery = findings.source_delivery.min(Delivery::AtLeastOnce);
            findings.unsteady_stage = Some(stage.name.clone());
        }
        let times = reader.time_names().map(str::to_owned).collect();
        self.mistakes.take(0, operators.stage(stage, times))
    }

    fn times(&mut self, reader: &mut RowReader, scopes: Scopes<'_>, inherited: Option<usize>) {
        let by_arrival = scopes.of_trigger("time").text("time") == Some("EntryId");
        let places_records = scopes.trigger.get("window").is_some() && !by_arrival;
        let at = scopes.of_record("fields").unwrap_or(scopes.flow).at;
        let time = match scopes.of_record("event_time") {
            Some(named) => self.time_field(reader, named),
            None if places_records => inherited.or_else(|| self.only_time(reader, at)),
            None => None,
        };
        if let Some(place) = time {
            let column = &reader.fields()[place].column;
            if column.is_optional && places_records {
                let message = format_args!(
                    "`{}` places a record, so it cannot be null; give it the type `time`, with no `?`",
                    column.name
                );
                self.mistakes.add(at, Code::EventTimeCount, message);
            }
            mark_time(reader, place);
        }
        if let Some(named) = scopes.of_record("event_end") {
            reader.roles.end = self.time_field(reader, named);
            reader.roles.marks.end = named.as_text().map(str::to_owned);
        }
    }

    /// A record's times are read before its operators run, so a changed one would not match its window.
    fn check_keeps_times(&mut self, operator: &Node, reader: &RowReader) {
        for name in reader.time_names() {
            if let Some(changed) = operator
                .members("compute")
                .iter()
                .find(|column| column.name == name)
            {
                let message = format_args!(
                    "`{name}` has placed the record before this runs; give the result another name, or move every record with the trigger's `clock_offset`"
                );
                self.mistakes.add(changed.at, Code::EventTimeCount, message);
            }
        }
    }

    /// `None` if the columns after it are not known.
    fn operator(
        &mut self,
        node: &Node,
        operators: &mut Operators,
        findings: &mut Findings,
    ) -> Option<()> {
        match node.kind(OPERATOR_KINDS)? {
            ("filter", condition) => {
                let filter = self.expression("the filter", condition, operators, findings);
                if let Some(other) = filter
                    .as_ref()
                    .map(|filter| filter.column.of)
                    .filter(|of| *of != Type::Bool)
                {
                    self.mistakes.add(condition.at, Code::Expression, format_args!("a filter is true or false, and this is {other}; compare it with something"));
                }
                operators.list.extend(filter.map(Operator::Filter));
            }
            ("compute", columns) => {
                for column in columns.as_members() {
                    match self.expression(&column.name, &column.node, operators, findings) {
                        Some(expression) => _ = operators.compute(expression),
                        None => findings.missing.push(column.name.clone()),
                    }
                }
            }
            ("select", _) => {
                operators.keep(self.places(node, "select", &operators.gives, findings)?)
            }
            ("drop", _) => {
                let dropped = self.places(node, "drop", &operators.gives, findings)?;
                operators.keep(
                    (0..operators.gives.len())
                        .filter(|place| !dropped.contains(place))
                        .collect(),
                );
            }
            (_, name) => {
                let table = self.table_named(name.as_text()?, name.at)?;
                findings.statics.insert(table.name.clone());
                let on: Vec<_> = node.texts("on").map(|(name, _)| name).collect();
                let missing = match node.text("missing") {
                    Some("null") => Missing::Null,
                    Some("drop") => Missing::Drop,
                    _ => Missing::Reject,
                };
                node.get("on")?;
                let lookup = Lookup::new(table, &operators.gives, &on, missing);
                operators.look_up(self.unless_it_follows(node.place_of("on"), lookup, findings)?);
            }
        }
        Some(())
    }

    fn expression(
        &mut self,
        name: &str,
        sql: &Node,
        operators: &Operators,
        findings: &Findings,
    ) -> Option<Expression> {
        let expression = Expression::new(&self.session, name, sql.as_text()?, &operators.gives);
        self.unless_it_follows(sql.at, expression, findings)
    }

    /// Notes a problem, unless that is only the absence of a column which an earlier mistake has left out.
    pub(super) fn unless_it_follows<T>(
        &mut self,
        at: usize,
        result: Result<T, Problem>,
        findings: &Findings,
    ) -> Option<T> {
        let follows = |problem: &Problem| {
            let is_meant = |name: &String| problem.message.contains(&format!("no column `{name}`"));
            findings.missing.iter().any(is_meant)
        };
        match result {
            Err(problem) if follows(&problem) => None,
            other => self.mistakes.take(at, other),
        }
    }

    /// The places of the columns that a key lists, each once.
    pub(super) fn places(
        &mut self,
        node: &Node,
        key: &str,
        columns: &Columns,
        findings: &Findings,
    ) -> Option<Vec<usize>> {
        let places: Vec<_> = node
            .texts(key)
            .map(|(name, at)| self.unless_it_follows(at, columns.find(name), findings))
            .collect();
        let places: Vec<_> = places.into_iter().collect::<Option<_>>()?;
        if let Some(name) = columns.picked(&places).repeated() {
            self.mistakes.add(
                node.place_of(key),
                Code::RepeatedKey,
                format_args!("`{name}` is listed twice; remove one"),
            );
            return None;
        }
        Some(places)
    }

    /// The same, for columns that make a key.
    pub(super) fn key_places(
        &mut self,
        node: &Node,
        columns: &Columns,
        findings: &Findings,
    ) -> Option<Vec<usize>> {
        let places = self.places(node, "key", columns, findings)?;
        let key = columns.picked(&places);
        if let Some(column) = key
            .iter()
            .find(|column| matches!(column.of, Type::Float | Type::Decimal { .. } | Type::Json))
        {
            let message = format_args!(
                "`{}` is {}, which cannot be a key; compute a text or an int from it",
                column.name, column.of
            );
            self.mistakes
                .add(node.place_of("key"), Code::BadValue, message);
        }
        Some(places)
    }

    /// Finds the columns that the trigger names, among those that the operators give.
    pub(super) fn roles(
        &mut self,
        input: &mut Input,
        scopes: Scopes<'_>,
        findings: &Findings,
    ) -> Option<()> {
        let columns = input.operators.gives.clone();
        let mut place_of = |named: Option<&Node>| {
            let named = named?;
            self.unless_it_follows(named.at, columns.find(named.as_text()?), findings)
        };
        let narrow = |place: usize| u16::try_from(place).ok();
        let roles = &mut input.reader.roles;
        roles.places.id = place_of(scopes.of_record("event_id")).and_then(narrow);
        roles.places.on = place_of(scopes.of_trigger("on").get("on")).and_then(narrow);
        roles.marks.id = scopes
            .of_record("event_id")
            .and_then(Node::as_text)
            .map(str::to_owned);
        input.zone = place_of(scopes.trigger.get("zone_from"));
        if input
            .zone
            .is_some_and(|place| columns[place].of != Type::Text)
        {
            self.mistakes.add(
                scopes.trigger.place_of("zone_from"),
                Code::BadValue,
                "a zone is a name; give its column the type `text`",
            );
        }
        input.key = self.key_places(scopes.of_trigger("key"), &columns, findings)?;
        Some(())
    }
}
