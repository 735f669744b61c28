//! A project that has been loaded and checked.

use std::collections::HashSet;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use flowx::Manifest;
use flowx::dynamic::DynamicFlow;
use flowx_hosting::{Config, Error, Host, Peek};
use flowx_spec::Code;

use crate::compile::{Compiled, check_format, compile};
use crate::connect::{Connectors, Diverted, SideOutputs};
use crate::file::{self, Node};
use crate::flow::{Flow, OpenRow};
use crate::mistakes::{Mistake, Mistakes};
use crate::program::{Fields, Program};

const MAX_FILE_BYTES: u64 = 1 << 20;

/// Flows that are declared as data, with the connectors that they use.
#[derive(Clone)]
pub struct Project {
    pub(crate) root: Node,
    /// What its paths are relative to.
    pub(crate) folder: PathBuf,
    pub(crate) compiled: Compiled,
    database: Option<String>,
}

/// Why a project cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LoadError {
    /// Its file cannot be read as text.
    #[error("cannot read {}: {cause}", file.display())]
    Unreadable {
        /// The project's file.
        file: PathBuf,
        /// Why not.
        cause: io::Error,
    },
    /// It has these mistakes, in the order of the file.
    #[error("{}", .0.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"))]
    Mistakes(Vec<Mistake>),
}

impl Project {
    /// Reads and checks a TOML or JSON file, and reads its static tables. It opens no connection.
    pub async fn load(file: impl AsRef<Path>) -> Result<Self, LoadError> {
        let file = file.as_ref();
        let text = read_text(file).map_err(|cause| LoadError::Unreadable {
            file: file.to_owned(),
            cause,
        })?;
        Self::parse(file, &text).await
    }

    /// The same for a text that you have already. Mistakes name `file`, and paths are relative to its folder.
    pub async fn parse(file: impl AsRef<Path>, text: &str) -> Result<Self, LoadError> {
        Self::located(file.as_ref(), text, None).await
    }

    /// The same for a text that a program has made, with that program's code.
    ///
    /// Such a text is saved nowhere, so it may hold secrets. Its paths are relative to the working directory.
    pub async fn with_program(text: &str, program: &Program) -> Result<Self, LoadError> {
        Self::located(Path::new(""), text, Some(program)).await
    }

    async fn located(
        file: &Path,
        text: &str,
        program: Option<&Program>,
    ) -> Result<Self, LoadError> {
        let mut mistakes = Mistakes::default();
        let folder = file.parent().unwrap_or(file);
        match Self::checked(folder, text, program, &mut mistakes).await {
            Some(project) if mistakes.is_empty() => Ok(project),
            _ => Err(LoadError::Mistakes(mistakes.located(file, text))),
        }
    }

    async fn checked(
        folder: &Path,
        text: &str,
        program: Option<&Program>,
        mistakes: &mut Mistakes,
    ) -> Option<Self> {
        let root = file::parse(text, mistakes).filter(|root| check_format(root, mistakes))?;
        file::check(&root, mistakes);
        if program.is_some() {
            mistakes.forget(Code::LiteralSecret);
        }
        let none = Program::default();
        let compiled = compile(&root, folder, program.unwrap_or(&none), mistakes).await;
        mistakes.is_empty().then_some(())?;
        for member in root.members("flows") {
            // A flow must never be left out in silence, whatever kept it from compiling.
            let flow = compiled.flows.iter().find(|flow| flow.id == member.name);
            let flow = mistakes.check(
                member.at,
                Code::BadValue,
                flow.ok_or("a value of this flow is unusable"),
            )?;
            mistakes.check(member.at, Code::BadId, flow.plans())?;
        }
        Some(Self {
            root,
            folder: folder.to_owned(),
            compiled,
            database: None,
        })
    }

    /// Has its tables that name no connection use this database, in place of `FLOWX_POSTGRES_CONNECTION`'s.
    pub fn with_database(self, connection: impl Into<String>) -> Self {
        Self {
            database: Some(connection.into()),
            ..self
        }
    }

    /// Whether one of its sinks prints to standard output.
    pub fn prints(&self) -> bool {
        let mut sends = self.compiled.flows.iter().flat_map(|flow| &flow.sends);
        sends.any(|send| send.options.get("print").is_some())
    }

    /// Describes its flows, for `flowx diff` and `flowx graph`.
    pub fn manifest(&self) -> Manifest {
        self.describe_in(Manifest::new())
    }

    /// Adds its flows to a manifest that has others.
    pub fn describe_in(&self, manifest: Manifest) -> Manifest {
        self.plans().iter().fold(manifest, |manifest, flow| {
            let (plan, registration) = flow.as_plan();
            manifest.with(plan, Some(registration))
        })
    }

    /// Its flows as a host would get them, for the test kit's `Rig`.
    pub fn plans(&self) -> Vec<DynamicFlow> {
        // Loading has shown that each flow has its plans.
        let flows = self.compiled.flows.iter();
        flows
            .flat_map(|flow| flow.plans().unwrap_or_default())
            .collect()
    }

    /// The columns of the table that a flow's steps get; `None` if it has no such flow.
    pub fn step_fields(&self, flow: &str) -> Option<Fields> {
        let found = self.compiled.flows.iter().find(|own| own.id == flow);
        found.map(|flow| flow.step_columns().spelt())
    }

    /// The columns of the rows that a sink gets; `None` if it has no such sink.
    pub fn sink_fields(&self, sink: &str) -> Option<Fields> {
        let mut sends = self.compiled.flows.iter().flat_map(|flow| &flow.sends);
        Some(sends.find(|send| send.sink == sink)?.writer.columns.spelt())
    }

    /// The present value of each key in each open window of a flow, as of the checkpoint; `None` if it has no such flow.
    pub async fn open_rows(&self, peek: &Peek, flow: &str) -> Result<Option<Vec<OpenRow>>, Error> {
        let Some(own) = self.compiled.flows.iter().find(|own| own.id == flow) else {
            return Ok(None);
        };
        let mut rows = Vec::new();
        for open in peek.open_windows_of(flow).await? {
            let of_window = own.open_rows(&open);
            rows.extend(of_window.map_err(|why| Error::new(flowx_hosting::Code::FoldFailed, why))?);
        }
        Ok(Some(rows))
    }

    /// Adds its connections, feeds and sinks to `config`, and returns a host with its flows, to which you may add others.
    pub async fn host(&self, config: Config) -> Result<Host, Error> {
        Self::host_of(&[self], config).await
    }

    /// The same for several projects on one host.
    pub async fn host_of(projects: &[&Self], mut config: Config) -> Result<Host, Error> {
        check_apart(projects)?;
        for project in projects {
            config = project.connect(config).await?;
        }
        let mut side_outputs = SideOutputs::default();
        let mut host = Host::builder(config.clone());
        for project in projects {
            for flow in &project.compiled.flows {
                let diverted = side_outputs.open(&flow.side_output, &project.folder, &config)?;
                host = subscribe(host, flow, &diverted)?;
            }
            host = project.add_statics(host);
        }
        Ok(host)
    }

    async fn connect(&self, config: Config) -> Result<Config, Error> {
        let (connectors, mut config) = self.sources(config).await?;
        for send in self.compiled.flows.iter().flat_map(|flow| &flow.sends) {
            config = connectors.add_sink(config, send).await?;
        }
        Ok(config)
    }

    /// Opens its connections, and adds its feeds.
    pub(crate) async fn sources(&self, config: Config) -> Result<(Connectors<'_>, Config), Error> {
        let database = self.database.as_deref();
        let (connectors, mut config) =
            Connectors::open(&self.root, &self.folder, database, config).await?;
        for feed in self.root.members("feeds") {
            config = connectors.add_feed(config, feed).await?;
        }
        Ok((connectors, config))
    }

    /// Gives a host the static inputs that its flows read.
    pub fn add_statics(&self, mut host: Host) -> Host {
        let flows = &self.compiled.flows;
        for table in &self.compiled.tables {
            if flows.iter().any(|flow| flow.statics.contains(&table.name)) {
                host = host.static_input(&table.name, table.canonical());
            }
        }
        for member in self.root.members("statics") {
            if let Some(digest) = member.node.text("accept") {
                host = host.accept_static_change(&member.name, digest);
            }
        }
        host
    }

    /// Each name that it gives something in a host, with the kind of that thing.
    fn names(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let flows = self.root.members("flows").iter();
        let sinks = flows.flat_map(|flow| flow.node.members("sinks"));
        let sinks = sinks.map(|sink| ("sink", sink));
        let feeds = self.root.members("feeds").iter().map(|feed| ("feed", feed));
        let connections = self
            .root
            .members("connections")
            .iter()
            .map(|connection| ("connection", connection));
        let own = sinks
            .chain(feeds)
            .chain(connections)
            .filter(|(_, member)| member.node.get("provided_by").is_none());
        let tables = self
            .compiled
            .tables
            .iter()
            .map(|table| ("static input", &*table.name));
        own.map(|(kind, member)| (kind, &*member.name))
            .chain(tables)
    }
}

/// One project's sink would otherwise get another's rows in silence, and so on.
fn check_apart(projects: &[&Project]) -> Result<(), Error> {
    let mut seen = HashSet::new();
    let mut names = projects.iter().flat_map(|project| project.names());
    let Some((kind, name)) = names.find(|named| !seen.insert(*named)) else {
        return Ok(());
    };
    let why = format_args!("the host would have the {kind} `{name}` twice; rename one");
    Err(Error::new(flowx_hosting::Code::Start, why))
}

pub(crate) fn subscribe(host: Host, flow: &Flow, diverted: &Diverted) -> Result<Host, Error> {
    let plans = flow
        .plans()
        .map_err(|error| Error::new(flowx_hosting::Code::Start, error))?;
    let add = |host: Host, plan: DynamicFlow| host.subscribe_dynamic(plan, diverted.clone());
    Ok(plans.into_iter().fold(host, add))
}

/// UTF-8, or UTF-16 with a byte-order mark.
fn read_text(file: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    encoding_rs_io::DecodeReaderBytes::new(std::fs::File::open(file)?)
        .take(MAX_FILE_BYTES + 1)
        .read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other(
            "it is over 1 MiB, the limit for a project",
        ));
    }
    String::from_utf8(bytes).map_err(|_| io::Error::other("it is not UTF-8; save it as that"))
}
