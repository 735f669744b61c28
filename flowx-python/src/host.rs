//! Starts a job, and controls it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::sync::Arc;

use flowx_hosting::{Code, Config, Error, Outcome, Producer};
use pyo3::prelude::*;
use serde_json::value::RawValue;

use crate::calls::Function;
use crate::errors::parts;
use crate::open::open_rows;
use crate::project::Project;
use crate::runtime::{Work, later};
use crate::sink::PythonSink;
use crate::source::PythonSource;

type Variables = BTreeMap<OsString, OsString>;

#[derive(FromPyObject)]
pub struct HostSpec {
    projects: Vec<Py<Project>>,
    /// They take the place of the environment.
    variables: Variables,
    /// By the name of a connection.
    sources: BTreeMap<String, PythonSource>,
    sinks: BTreeMap<String, PythonSink>,
    /// The digest to which each of these static inputs may change.
    accept: BTreeMap<String, String>,
    setup: Option<String>,
    until_caught_up: bool,
}

impl HostSpec {
    async fn start(self) -> Result<Job, Error> {
        let database = self
            .variables
            .get(&OsString::from("FLOWX_POSTGRES_CONNECTION"));
        let database = database.and_then(|address| address.to_str()).map(str::trim);
        let mut projects = Vec::new();
        for project in &self.projects {
            let project = project.get().0.clone();
            projects.push(match database.filter(|address| !address.is_empty()) {
                Some(address) => project.with_database(address),
                None => project,
            });
        }
        let mut config = Config::from_variables(self.variables).await?;
        for (name, source) in self.sources {
            config = config.named_source(name, source);
        }
        for (name, sink) in self.sinks {
            config = config.sink(name, sink);
        }
        if let Some(statements) = &self.setup {
            let done = config.database()?.setup_text(statements).await;
            done.map_err(|error| Error::new(Code::Start, error).within("`setup`"))?;
        }
        let mut host = flowx_project::Project::host_of(&Vec::from_iter(&projects), config).await?;
        for (name, digest) in self.accept {
            host = host.accept_static_change(name, digest);
        }
        if self.until_caught_up {
            host = host.until_caught_up();
        }
        Ok(Job(Arc::new(host.start().await?), projects.into()))
    }
}

#[pyfunction]
pub fn start(host: HostSpec, done: Function) -> PyResult<Work> {
    later(done, host.start())
}

/// Appends records, each of which is JSON, to a stream.
#[pyfunction]
pub fn publish(
    variables: Variables,
    connection: Option<String>,
    stream: String,
    records: Vec<String>,
    done: Function,
) -> PyResult<Work> {
    later(done, async move {
        let config = Config::from_variables(variables).await?;
        let mut producer = match connection {
            Some(name) => Producer::on(&config, &name, &stream)?,
            None => Producer::new(&config, &stream)?,
        };
        let records: Result<Vec<_>, _> = records.into_iter().map(RawValue::from_string).collect();
        let not_json = |_| {
            Error::new(
                Code::InvalidInput,
                "a record has a value that JSON lacks, such as NaN",
            )
        };
        for record in records.map_err(not_json)? {
            producer.send(&record).await?;
        }
        producer.flush().await
    })
}

#[pyclass(frozen, module = "flowx._native")]
pub struct Job(Arc<flowx_hosting::Job>, Arc<[flowx_project::Project]>);

/// How a job ended, as a dictionary.
#[derive(IntoPyObject)]
struct Ending {
    kind: &'static str,
    /// The variant's name, or the subscription that stopped.
    reason: String,
    error: Option<(&'static str, String)>,
}

impl Ending {
    fn of(outcome: Outcome) -> Self {
        let (kind, reason, error) = match outcome {
            Outcome::Completed(how) => ("completed", format!("{how:?}"), None),
            Outcome::Cancelled(why) => ("cancelled", format!("{why:?}"), None),
            Outcome::RecoveryRequired(stop) => {
                ("recovery_required", stop.subscription, Some(stop.error))
            }
            Outcome::Failed(stop) => ("failed", stop.subscription, Some(stop.error)),
            other => (
                "failed",
                String::new(),
                Some(Error::new(Code::Internal, format_args!("{other:?}"))),
            ),
        };
        Self {
            kind,
            reason,
            error: error.as_ref().map(parts),
        }
    }
}

#[pymethods]
impl Job {
    fn outcome(&self, done: Function) -> PyResult<Work> {
        let job = self.0.clone();
        later(done, async move { Ok(Ending::of(job.outcome().await)) })
    }

    fn status(&self, done: Function) -> PyResult<Work> {
        let job = self.0.clone();
        later(done, async move {
            serde_json::to_string(&job.status().await)
                .map_err(|error| Error::new(Code::Internal, error))
        })
    }

    fn checkpoint(&self, done: Function) -> PyResult<Work> {
        let job = self.0.clone();
        later(done, async move { job.checkpoint().await })
    }

    fn open_rows(&self, flow: String, done: Function) -> PyResult<Work> {
        let peek = self.0.peek();
        let projects = self.1.clone();
        later(
            done,
            async move { open_rows(&projects, &peek, &flow).await },
        )
    }

    /// Begins a shutdown, or a cancellation. `outcome` tells of its end.
    fn stop(&self, at_once: bool) -> PyResult<()> {
        let job = self.0.clone();
        crate::runtime::runtime()?.spawn(async move {
            _ = if at_once {
                job.cancel().await
            } else {
                job.shutdown().await
            };
        });
        Ok(())
    }

    #[getter]
    fn http_address(&self) -> Option<String> {
        self.0.http_address().map(|address| address.to_string())
    }
}
