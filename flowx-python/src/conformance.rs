//! Runs the connectors' conformance suites on Python's sources and sinks.

use flowx_engine::capability::erased::guarded;
use flowx_hosting::testkit::{SinkFixture, SourceFixture};
use flowx_hosting::{Code, Error};
use pyo3::prelude::*;

use crate::calls::{Answer, Arguments, Function, Ignored};
use crate::runtime::{Work, later, runtime};
use crate::sink::PythonSink;
use crate::source::PythonSource;

/// A suite fails by a panic, and so does its fixture.
async fn ask<T: Answer>(function: &Function, arguments: impl Arguments) -> T {
    let outcome = function.call(arguments).await;
    outcome.unwrap_or_else(|failure| panic!("the fixture failed: {}", failure.message))
}

#[derive(FromPyObject)]
pub struct SourceTrial {
    source: PythonSource,
    append: Function,
    delete: Function,
}

impl SourceFixture for SourceTrial {
    type Source = PythonSource;

    fn source(&self) -> &PythonSource {
        &self.source
    }

    async fn append(&self, stream: &str, payload: &str) {
        let Ignored = ask(&self.append, (stream.to_owned(), payload.to_owned())).await;
    }

    async fn delete(&self, stream: &str) -> bool {
        ask(&self.delete, (stream.to_owned(),)).await
    }
}

#[derive(FromPyObject)]
pub struct SinkTrial {
    sink: Function,
    numbers: Function,
    refused_row: Option<String>,
}

impl SinkFixture for SinkTrial {
    type Sink = PythonSink;

    async fn sink(&self, place: &str) -> PythonSink {
        ask(&self.sink, (place.to_owned(),)).await
    }

    async fn numbers(&self, place: &str) -> Vec<u64> {
        ask(&self.numbers, (place.to_owned(),)).await
    }

    fn refused_row(&self) -> Option<String> {
        self.refused_row.clone()
    }
}

/// Calls `done` with the rule that was broken, or with `None`.
fn run_suite(done: Function, suite: impl AsyncFnOnce() + Send + 'static) -> PyResult<Work> {
    let runtime = runtime()?;
    let checking = runtime.spawn_blocking(move || guarded(|| runtime.block_on(suite())));
    later(done, async {
        let checked = checking
            .await
            .map_err(|error| Error::new(Code::Internal, error))?;
        Ok(checked.err().map(|broken| broken.to_string()))
    })
}

#[pyfunction]
pub fn check_source(trial: SourceTrial, done: Function) -> PyResult<Work> {
    run_suite(done, async move || {
        flowx_hosting::testkit::check_source(&trial).await
    })
}

#[pyfunction]
pub fn check_sink(trial: SinkTrial, done: Function) -> PyResult<Work> {
    run_suite(done, async move || {
        flowx_hosting::testkit::check_sink(&trial).await
    })
}
