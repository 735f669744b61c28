//! One run of a project over finite inputs, which remembers nothing and leaves nothing behind.
//!
//! It is the same host over a scratch folder, so a batch cannot differ from a stream.

use flowx::Delivery;
use flowx_hosting::{Code, Config, Error, Host};
use tempfile::TempDir;

use crate::Project;
use crate::connect::{Diverted, Print, is_finite};
use crate::flow::{Input, Takes};
use crate::project::subscribe;

/// Where the rows of a batch go.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BatchOutput {
    /// To the project's sinks.
    Sinks,
    /// To standard output, as each flow's first sink would get them.
    Print,
}

/// A host for one run. Keep this until its job has ended, as dropping it removes the scratch folder.
pub struct Batch {
    host: Host,
    _scratch: TempDir,
}

impl Batch {
    /// The host to start. Its diverted records go to standard error, as JSON.
    pub fn host(&self) -> Host {
        self.host.clone()
    }
}

impl Project {
    /// Prepares a run that uses no journal of yours. Every input must end.
    pub async fn batch(&self, output: BatchOutput) -> Result<Batch, Error> {
        let mut flows = self.compiled.flows.clone();
        if let Some(endless) = flows
            .iter()
            .flat_map(|flow| flow.inputs())
            .find(|input| !self.ends(input))
        {
            let why = format_args!(
                "`{}` never ends, so it cannot be read as a batch; make it a feed of files that is not watched, or of a ClickHouse snapshot, or the event of a flow that has a window",
                endless.source
            );
            return Err(Error::new(Code::Config, why));
        }
        let scratch = tempfile::tempdir().map_err(|error| {
            Error::new(
                Code::Config,
                format_args!("cannot make a scratch folder: {error}; set TMPDIR to one with room"),
            )
        })?;
        let (connectors, mut config) = self
            .sources(Config::embedded(&scratch).await?.tuning_from_env()?)
            .await?;
        for flow in &mut flows {
            if output == BatchOutput::Print {
                flow.sends.truncate(1);
                flow.emits.retain(|emit| emit.event.connection.is_none());
            }
            for send in &mut flow.sends {
                config = match output {
                    BatchOutput::Sinks => connectors.add_sink(config, send).await?,
                    BatchOutput::Print => {
                        send.delivery = Delivery::BestEffort;
                        config.sink(&send.sink, Print::default())
                    }
                };
            }
        }
        let add = |host, flow| subscribe(host, flow, &Diverted::StandardError);
        let host = flows.iter().try_fold(Host::builder(config), add)?;
        Ok(Batch {
            host: self.add_statics(host),
            _scratch: scratch,
        })
    }

    /// Whether all its inputs end, so that its job does too.
    pub fn is_finite(&self) -> bool {
        self.compiled
            .flows
            .iter()
            .flat_map(|flow| flow.inputs())
            .all(|input| self.ends(input))
    }

    /// Whether it is a finite feed, or the events of one of the project's flows, which end when that does.
    ///
    /// A flow with no window tells those behind it neither how far it has come, nor that it has ended.
    fn ends(&self, input: &Input) -> bool {
        let feed = self
            .root
            .get("feeds")
            .and_then(|feeds| feeds.get(&input.source));
        let mut events = self
            .compiled
            .flows
            .iter()
            .filter(|flow| !matches!(flow.takes, Takes::Cuts))
            .flat_map(|flow| &flow.emits)
            .map(|emit| &emit.event);
        let is_chained =
            events.any(|event| event.name == input.source && event.connection.is_none());
        input.connection.is_none() && (feed.is_some_and(is_finite) || is_chained)
    }
}
