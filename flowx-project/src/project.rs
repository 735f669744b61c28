//! A project that has been loaded and checked.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use flowx::Manifest;
use flowx::dynamic::DynamicFlow;
use flowx_hosting::{Config, Error, Host};
use flowx_spec::Code;

use crate::compile::{Compiled, check_format, compile};
use crate::connect::{Connectors, Diverted, SideOutputs};
use crate::file::{self, Node};
use crate::flow::Flow;
use crate::mistakes::{Mistake, Mistakes};

const MAX_FILE_BYTES: u64 = 1 << 20;

/// Flows that are declared as data, with the connectors that they use.
pub struct Project {
    pub(crate) root: Node,
    /// What its paths are relative to.
    pub(crate) folder: PathBuf,
    pub(crate) compiled: Compiled,
    manifest: Manifest,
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
        let file = file.as_ref();
        let mut mistakes = Mistakes::default();
        let project = Self::checked(file.parent().unwrap_or(file), text, &mut mistakes).await;
        match project {
            Some(project) if mistakes.is_empty() => Ok(project),
            _ => Err(LoadError::Mistakes(mistakes.located(file, text))),
        }
    }

    async fn checked(folder: &Path, text: &str, mistakes: &mut Mistakes) -> Option<Self> {
        let root = file::parse(text, mistakes).filter(|root| check_format(root, mistakes))?;
        file::check(&root, mistakes);
        let compiled = compile(&root, folder, mistakes).await;
        mistakes.is_empty().then_some(())?;
        let mut manifest = Manifest::new();
        for member in root.members("flows") {
            // A flow must never be left out in silence, whatever kept it from compiling.
            let flow = compiled.flows.iter().find(|flow| flow.id == member.name);
            let flow = mistakes.check(
                member.at,
                Code::BadValue,
                flow.ok_or("a value of this flow is unusable"),
            )?;
            for plan in mistakes.check(member.at, Code::BadId, flow.plans())? {
                let (plan, registration) = plan.into_plan();
                manifest = manifest.with(&plan, Some(&registration));
            }
        }
        Some(Self {
            root,
            folder: folder.to_owned(),
            compiled,
            manifest,
        })
    }

    /// Whether one of its sinks prints to standard output.
    pub fn prints(&self) -> bool {
        let mut sends = self.compiled.flows.iter().flat_map(|flow| &flow.sends);
        sends.any(|send| send.options.get("print").is_some())
    }

    /// Describes its flows, for `flowx diff` and `flowx graph`.
    pub fn manifest(&self) -> Manifest {
        self.manifest.clone()
    }

    /// Adds its connections, feeds and sinks to `config`, and returns a host with its flows, to which you may add others.
    pub async fn host(&self, config: Config) -> Result<Host, Error> {
        let flows = &self.compiled.flows;
        let (connectors, mut config) = self.sources(config).await?;
        for send in flows.iter().flat_map(|flow| &flow.sends) {
            config = connectors.add_sink(config, send).await?;
        }
        let mut side_outputs = SideOutputs::default();
        let mut host = Host::builder(config.clone());
        for flow in flows {
            let diverted = side_outputs.open(&flow.side_output, &connectors, &config)?;
            host = self.subscribe(host, flow, &diverted)?;
        }
        Ok(host)
    }

    /// Opens its connections, and adds its feeds.
    pub(crate) async fn sources(&self, config: Config) -> Result<(Connectors<'_>, Config), Error> {
        let (connectors, mut config) = Connectors::open(&self.root, &self.folder, config).await?;
        for feed in self.root.members("feeds") {
            config = connectors.add_feed(config, feed).await?;
        }
        Ok((connectors, config))
    }

    /// Adds a flow, with the static tables that it reads.
    pub(crate) fn subscribe(
        &self,
        host: Host,
        flow: &Flow,
        diverted: &Diverted,
    ) -> Result<Host, Error> {
        let plans = flow
            .plans()
            .map_err(|error| Error::new(flowx_hosting::Code::Start, error))?;
        let add = |host: Host, plan: DynamicFlow| host.subscribe_dynamic(plan, diverted.clone());
        let mut host = plans.into_iter().fold(host, add);
        for table in self
            .compiled
            .tables
            .iter()
            .filter(|table| flow.statics.contains(&table.name))
        {
            host = host.static_input(&table.name, table.canonical());
        }
        for member in self.root.members("statics") {
            if let Some(digest) = member.node.text("accept") {
                host = host.accept_static_change(&member.name, digest);
            }
        }
        Ok(host)
    }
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
