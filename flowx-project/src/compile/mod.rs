//! From a project's tree to checked flows. It goes on after a mistake, so as to report all that do not follow from it.

mod additions;
mod fields;
mod flow;
mod input;
mod outputs;
mod revisions;
mod trigger;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use datafusion::execution::SessionState;
use flowx_spec::{Code, check_connection, check_name};

use crate::connect::{file_feed, read_table};
use crate::file::{CONNECTION_KINDS, FEED_KINDS, FORMAT, Member, Node};
use crate::flow::Flow;
use crate::mistakes::{Mistakes, unknown};
use crate::operators::Table;
use crate::program::{FlowCode, Program, Static};
use crate::rows::{Columns, columns_of, rows_of};

const STREAMS: &[&str] = &["redis", "kafka"];
/// The most flows in a row that feed each other.
const MAX_CHAIN: usize = 64;

#[derive(Clone)]
pub(crate) struct Compiled {
    pub flows: Vec<Flow>,
    pub tables: Vec<Arc<Table>>,
}

struct Compiler<'a> {
    root: &'a Node,
    folder: &'a Path,
    program: &'a Program,
    mistakes: &'a mut Mistakes,
    session: SessionState,
    /// By name. One that has a mistake is `None`, here and below.
    tables: BTreeMap<&'a str, Option<Arc<Table>>>,
    flows: BTreeMap<&'a str, Option<Flow>>,
    /// The flows that are waiting for the one that feeds them to be compiled.
    waiting: Vec<&'a str>,
}

/// Returns whether the file has this build's format. Nothing else can be said of one that does not.
pub(crate) fn check_format(root: &Node, mistakes: &mut Mistakes) -> bool {
    let other = root.count("format").filter(|format| *format != FORMAT);
    if let Some(other) = other {
        let message = format_args!(
            "the project has format {other}, and this FlowX reads {FORMAT}; install the one that it was written for"
        );
        mistakes.add(root.place_of("format"), Code::ProjectFile, message);
    }
    other.is_none()
}

/// It reads the files of static tables, and opens no connection. The result is whole only if there is no mistake.
pub(crate) async fn compile(
    root: &Node,
    folder: &Path,
    program: &Program,
    mistakes: &mut Mistakes,
) -> Compiled {
    let mut compiler = Compiler {
        root,
        folder,
        program,
        mistakes,
        session: crate::sql::session(),
        tables: BTreeMap::new(),
        flows: BTreeMap::new(),
        waiting: Vec::new(),
    };
    for connection in root.members("connections") {
        compiler.mistakes.check(
            connection.at,
            Code::BadId,
            check_connection(&connection.name),
        );
    }
    root.members("feeds")
        .iter()
        .for_each(|feed| compiler.feed(feed));
    for member in root.members("statics") {
        let table = compiler.table(member).await;
        compiler.tables.insert(&member.name, table.map(Arc::new));
    }
    for (name, given) in &program.statics {
        let table = compiler.given_table(name, given);
        compiler.tables.insert(name, table.map(Arc::new));
    }
    if root.get("flows").is_some() && root.members("flows").is_empty() {
        compiler.mistakes.add(
            root.place_of("flows"),
            Code::MissingKey,
            "the project has no flow; add one",
        );
    }
    let flows = root
        .members("flows")
        .iter()
        .filter_map(|flow| compiler.flow_once(flow))
        .collect();
    compiler.check_feeds_are_read();
    Compiled {
        flows,
        tables: compiler.tables.into_values().flatten().collect(),
    }
}

impl<'a> Compiler<'a> {
    fn feed(&mut self, feed: &Member) {
        self.mistakes
            .check(feed.at, Code::BadId, check_name(&feed.name));
        match feed.node.kind(FEED_KINDS) {
            Some(("file", _)) => {
                _ = self
                    .mistakes
                    .check(feed.at, Code::BadValue, file_feed(&feed.node, self.folder))
            }
            Some(("postgres" | "changes", _)) => self.connection(&feed.node, &["postgres"]),
            Some(("clickhouse", _)) => self.connection(&feed.node, &["clickhouse"]),
            _ => {}
        }
    }

    /// A misspelt `source` would be taken for a stream, and its flow would wait for ever.
    fn check_feeds_are_read(&mut self) {
        let flows = self.root.members("flows").iter();
        let triggers = flows.filter_map(|flow| flow.node.get("trigger"));
        let inputs = triggers.flat_map(|trigger| trigger.items("inputs").iter().chain([trigger]));
        let sources = Vec::from_iter(inputs.filter_map(|input| input.text("source")));
        // Without any source, the project has a mistake that this would only repeat.
        for feed in self.root.members("feeds") {
            if !sources.is_empty() && !sources.contains(&&*feed.name) {
                let message = format_args!(
                    "no flow reads the feed `{}`; make it the `source` of a trigger, or remove it",
                    feed.name
                );
                self.mistakes.add(feed.at, Code::UnknownName, message);
            }
        }
    }

    async fn table(&mut self, member: &Member) -> Option<Table> {
        let node = &member.node;
        self.mistakes
            .check(member.at, Code::BadId, check_name(&member.name));
        let reader = self.reader(node.get("fields")?)?;
        node.text("file")?;
        let feed = self
            .mistakes
            .check(member.at, Code::BadValue, file_feed(node, self.folder))?;
        let rows = read_table(&feed, &reader).await;
        Some(Table {
            name: member.name.clone(),
            columns: reader.columns(),
            rows: self
                .mistakes
                .check(node.place_of("file"), Code::StaticInput, rows)?,
            given: None,
        })
    }

    fn given_table(&mut self, name: &str, given: &Static) -> Option<Table> {
        self.mistakes.check(0, Code::BadId, check_name(name));
        let mut table = Table {
            name: name.to_owned(),
            columns: Columns::default(),
            rows: Vec::new(),
            given: Some(given.canonical.clone()),
        };
        if let Some((fields, batch)) = &given.table {
            table.columns = self.mistakes.take(0, Columns::parse(fields))?;
            let cells = columns_of(&table.columns, batch)
                .map_err(|why| format!("in the static input `{name}`, {why}"));
            let cells = self.mistakes.check(0, Code::StaticInput, cells)?;
            table.rows = rows_of(cells, batch.num_rows()).collect();
        }
        Some(table)
    }

    fn code_of(&self, flow: &str) -> Option<&'a FlowCode> {
        self.program.flows.get(flow)
    }

    fn table_named(&mut self, name: &str, at: usize) -> Option<Arc<Table>> {
        let found = self
            .tables
            .get(name)
            .ok_or_else(|| unknown("static table", name, self.tables.keys().copied()));
        self.mistakes.take(at, found)?.clone()
    }

    /// Checks that the `connection` of a table, if it has one, is declared as one of these kinds.
    fn connection(&mut self, node: &Node, kinds: &[&str]) {
        let Some(name) = node.text("connection") else {
            return;
        };
        let is_fit = |member: &&Member| match member.node.kind(CONNECTION_KINDS) {
            // A host's own connections are to streams.
            Some(("provided_by", _)) => kinds.iter().any(|kind| STREAMS.contains(kind)),
            Some((kind, _)) => kinds.contains(&kind),
            None => true,
        };
        let fitting: Vec<_> = self
            .root
            .members("connections")
            .iter()
            .filter(is_fit)
            .map(|member| &*member.name)
            .collect();
        if !fitting.contains(&name) {
            let problem = unknown(&format!("{} connection", kinds.join(" or ")), name, fitting);
            self.mistakes
                .add(node.place_of("connection"), problem.code, problem.message);
        }
    }

    fn flow_once(&mut self, member: &'a Member) -> Option<Flow> {
        let id = &*member.name;
        if self.waiting.contains(&id) || self.waiting.len() > MAX_CHAIN {
            let message = format_args!(
                "`{id}` feeds itself, or is in a chain of over 64 flows; give one of the events another name"
            );
            self.mistakes.add(member.at, Code::Inputs, message);
            return None;
        }
        if !self.flows.contains_key(id) {
            self.waiting.push(id);
            let flow = self.flow(member);
            self.waiting.pop();
            self.flows.insert(id, flow);
        }
        self.flows.get(id)?.clone()
    }

    /// The project's flows that emit to a stream. One that has a mistake is `None`.
    fn feeders(&mut self, stream: &str, connection: Option<&str>) -> Vec<Option<Flow>> {
        let emits_there = |member: &&Member| {
            member.node.items("emit").iter().any(|emit| {
                emit.text("event") == Some(stream) && emit.text("connection") == connection
            })
        };
        let root = self.root;
        root.members("flows")
            .iter()
            .filter(emits_there)
            .map(|member| self.flow_once(member))
            .collect()
    }
}
