//! Where a flow's rows go: its sinks, and its events.

use flowx::Delivery;
use flowx::dynamic::Emitted;
use flowx_spec::{Code, MAX_PARTITIONS, check_connection, check_id, check_name, check_version};

use super::input::Findings;
use super::{Compiler, STREAMS};
use crate::connect::sink_delivery;
use crate::file::{Member, Node, SINK_KINDS};
use crate::flow::{Emitting, RowsFrom, Sending};
use crate::program::{FlowCode, StepRows};
use crate::rows::{Columns, RowWriter, Type};

const DELIVERIES: [Delivery; 4] = [
    Delivery::BestEffort,
    Delivery::AtLeastOnce,
    Delivery::EffectivelyOnce,
    Delivery::ExactlyOnce,
];

impl Compiler<'_> {
    /// What can be checked without the flow's columns.
    pub(super) fn check_outputs(&mut self, flow: &Node, code: Option<&FlowCode>) {
        if flow.members("sinks").is_empty() && flow.items("emit").is_empty() && code.is_none() {
            self.mistakes.add(
                flow.at,
                Code::MissingKey,
                "the flow's rows go nowhere; give it `sinks` or `emit`",
            );
        }
        for sink in flow.members("sinks") {
            let all = self
                .root
                .members("flows")
                .iter()
                .flat_map(|flow| flow.node.members("sinks"));
            let is_taken = all
                .filter(|other| other.name == sink.name)
                .any(|other| other.at < sink.at);
            if is_taken || check_connection(&sink.name).is_err() {
                let message = format_args!(
                    "`{}` cannot name this sink; write lower-case words joined by `_`, which no other sink of the project has",
                    sink.name
                );
                self.mistakes.add(sink.at, Code::BadId, message);
            }
            if let Some((kind @ ("postgres" | "clickhouse" | "kafka"), _)) =
                sink.node.kind(SINK_KINDS)
            {
                self.connection(&sink.node, &[kind]);
            }
        }
        for stream in flow.items("emit").iter().chain(flow.get("side_output")) {
            self.connection(stream, STREAMS);
            if let Some(name) = stream.text("stream") {
                self.mistakes
                    .check(stream.place_of("stream"), Code::BadId, check_name(name));
            }
        }
    }

    pub(super) fn sends(
        &mut self,
        flow: &Node,
        columns: &Columns,
        code: Option<&FlowCode>,
        findings: &Findings,
    ) -> Option<Vec<Sending>> {
        let send = |sink: &Member| {
            let step = code.and_then(|code| code.sends.get(&sink.name));
            let from = self.rows_from(flow, columns, step)?;
            self.send(sink, from, findings)
        };
        let sends: Vec<_> = flow.members("sinks").iter().map(send).collect();
        sends.into_iter().collect()
    }

    pub(super) fn emits(
        &mut self,
        flow: &Node,
        columns: &Columns,
        code: Option<&FlowCode>,
        findings: &Findings,
    ) -> Option<Vec<Emitting>> {
        let mut emits = Vec::new();
        let mut names = Vec::new();
        for node in flow.items("emit") {
            let name = node.text("event").unwrap_or_default();
            if names.contains(&name) {
                let message = format_args!("the flow emits `{name}` twice; remove one");
                self.mistakes
                    .add(node.place_of("event"), Code::RepeatedKey, message);
            }
            names.push(name);
            let from = self.rows_from(flow, columns, code.and_then(|code| code.emits.get(name)));
            let has_query = flow.get("query").is_some();
            emits.push(from.and_then(|from| self.emit(node, from, has_query, findings)));
        }
        emits.into_iter().collect()
    }

    fn rows_from(
        &mut self,
        flow: &Node,
        of_window: &Columns,
        step: Option<&StepRows>,
    ) -> Option<RowsFrom> {
        let columns = match step {
            Some(step) => self.mistakes.take(0, Columns::parse(&step.fields))?,
            None => self
                .check_distinct(flow.at, of_window)
                .map(|()| of_window.clone())?,
        };
        Some(RowsFrom {
            columns,
            step: step.cloned(),
        })
    }

    fn send(
        &mut self,
        Member { name, node, .. }: &Member,
        from: RowsFrom,
        findings: &Findings,
    ) -> Option<Sending> {
        let (kind, _) = node.kind(SINK_KINDS)?;
        let delivery = self.delivery(node, kind, findings);
        let writer = self.writer(node, &from.columns, findings)?;
        for key in ["by", "by_date", "upsert", "key", "timestamp"] {
            self.places(node, key, &writer.columns, findings);
        }
        for header in node.members("headers").iter().filter(|_| kind == "kafka") {
            self.unless_it_follows(
                header.node.at,
                writer.columns.find(header.node.as_text()?),
                findings,
            );
        }
        Some(Sending {
            sink: name.clone(),
            from,
            writer,
            delivery,
            options: node.clone(),
        })
    }

    fn delivery(&mut self, sink: &Node, kind: &str, findings: &Findings) -> Delivery {
        let required = match sink.text("delivery") {
            // A word that is none of them has been reported.
            Some(word) => DELIVERIES
                .into_iter()
                .find(|delivery| delivery.to_string() == word)
                .unwrap_or(Delivery::BestEffort),
            None if kind == "print" => Delivery::BestEffort,
            None => Delivery::ExactlyOnce,
        };
        self.check_delivery(
            sink.place_of("delivery"),
            required,
            sink_delivery(sink),
            findings,
        );
        required
    }

    pub(super) fn check_delivery(
        &mut self,
        at: usize,
        required: Delivery,
        of_sink: Delivery,
        findings: &Findings,
    ) {
        let given = of_sink.min(findings.source_delivery);
        if given >= required {
            return;
        }
        let part = match &findings.unsteady_stage {
            _ if of_sink < findings.source_delivery => "this sink".to_owned(),
            Some(stage) if given == Delivery::AtLeastOnce => {
                format!("the stage `{stage}`, which is not declared to be deterministic,")
            }
            _ => "one of the flow's sources".to_owned(),
        };
        let message = format_args!(
            "{part} gives only {given} delivery, and {required} is required; if that will do, write `delivery = \"{given}\"`"
        );
        self.mistakes.add(at, Code::Delivery, message);
    }

    fn writer(&mut self, node: &Node, columns: &Columns, findings: &Findings) -> Option<RowWriter> {
        let places = match node.get("columns") {
            Some(_) => self.places(node, "columns", columns, findings)?,
            None => (0..columns.len()).collect(),
        };
        if places.is_empty() {
            self.mistakes.add(
                node.place_of("columns"),
                Code::BadValue,
                "a row needs a column; keep at least one",
            );
        }
        Some(RowWriter::new(columns, &places))
    }

    fn emit(
        &mut self,
        node: &Node,
        from: RowsFrom,
        has_query: bool,
        findings: &Findings,
    ) -> Option<Emitting> {
        let columns = &from.columns;
        let name = node.text("event")?;
        let version = node.text("version").unwrap_or("1.0.0");
        self.mistakes
            .check(node.place_of("event"), Code::BadId, check_id(name));
        self.mistakes.check(
            node.place_of("version"),
            Code::BadVersion,
            check_version(version),
        );
        let partitions = node
            .count("partitions")
            .and_then(|count| u16::try_from(count).ok());
        let partitions = partitions.filter(|count| (1..=MAX_PARTITIONS).contains(count));
        if node.get("key").or(node.get("partitions")).is_some()
            && (partitions.is_none() || node.items("key").is_empty())
        {
            let message = format_args!(
                "an event is divided by a `key` and by `partitions`, from 1 to {MAX_PARTITIONS}; give both, or neither"
            );
            self.mistakes
                .add(node.place_of("partitions"), Code::BadValue, message);
        }
        let writer = self.writer(node, columns, findings)?;
        let time = match node.text("event_time") {
            Some(name) => Some(self.unless_it_follows(
                node.place_of("event_time"),
                columns.find(name),
                findings,
            )?),
            None => columns
                .place("window_start")
                .filter(|place| columns[*place].of == Type::Time),
        };
        if time.is_some_and(|place| columns[place].of != Type::Time) {
            self.mistakes.add(
                node.place_of("event_time"),
                Code::EventTimeCount,
                "name a column of the type `time` here",
            );
        }
        Some(Emitting {
            event: Emitted {
                name: name.to_owned(),
                version: version.to_owned(),
                connection: node.text("connection").map(str::to_owned),
                partitions,
                schema: writer.columns.json_schema(),
                reads_outputs: has_query || from.step.is_some(),
            },
            writer,
            time: time.map(|place| (place, columns[place].name.clone())),
            key: self.key_places(node, columns, findings)?,
            from,
        })
    }
}
