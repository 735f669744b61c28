//! Checks declarations, with the rules and the codes that the other languages have.

use std::path::PathBuf;

use flowx::Manifest;
use flowx_project::LoadError;
use flowx_project::program::Fields;
use flowx_spec::{Code, KEYS, check_id, check_version, unknown_key};
use pyo3::prelude::*;

use crate::errors::{mistake, of_loading};
use crate::program::ProgramSpec;

/// Flows that have been checked.
#[pyclass(frozen, module = "flowx._native")]
pub struct Project(pub flowx_project::Project);

/// Loading opens no connection, so it needs no thread that would outlive it.
fn load(
    py: Python<'_>,
    loading: impl AsyncFnOnce() -> Result<flowx_project::Project, LoadError> + Send,
) -> PyResult<Project> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let loaded = py.detach(|| runtime.block_on(loading()));
    loaded.map(Project).map_err(of_loading)
}

#[pymethods]
impl Project {
    #[staticmethod]
    fn of_file(py: Python<'_>, file: PathBuf) -> PyResult<Self> {
        load(py, async || flowx_project::Project::load(file).await)
    }

    /// Without a program, the text must be fit to be saved as a file.
    #[staticmethod]
    fn of_text(py: Python<'_>, text: &str, program: Option<ProgramSpec>) -> PyResult<Self> {
        let program = program.map(ProgramSpec::into_program).transpose()?;
        load(py, async || match &program {
            Some(program) => flowx_project::Project::with_program(text, program).await,
            None => flowx_project::Project::parse("", text).await,
        })
    }

    fn step_fields(&self, flow: &str) -> Fields {
        self.0.step_fields(flow).unwrap_or_default()
    }

    fn sink_fields(&self, sink: &str) -> Fields {
        self.0.sink_fields(sink).unwrap_or_default()
    }
}

#[pyfunction]
pub fn manifest(projects: Vec<PyRef<'_, Project>>) -> String {
    let add = |manifest, project: &PyRef<'_, Project>| project.0.describe_in(manifest);
    projects.iter().fold(Manifest::new(), add).to_json()
}

#[pyfunction]
pub fn check_identity(id: &str, version: &str) -> PyResult<()> {
    check_id(id).map_err(|error| mistake(Code::BadId, error))?;
    check_version(version).map_err(|error| mistake(Code::BadVersion, error))?;
    Ok(())
}

/// Raises for the first key that is not a known one. `subject` is what has the keys.
#[pyfunction]
pub fn check_keys(subject: &str, keys: Vec<String>, known: Vec<String>) -> PyResult<()> {
    let Some(key) = keys.iter().find(|key| !known.contains(key)) else {
        return Ok(());
    };
    let advice = unknown_key(key, &Vec::from_iter(known.iter().map(String::as_str)));
    Err(mistake(
        Code::UnknownKey,
        format_args!("{subject} has no key `{key}`; {advice}"),
    ))
}

#[pyfunction]
pub fn trigger_keys() -> Vec<&'static str> {
    KEYS.iter().map(|key| key.name).collect()
}
