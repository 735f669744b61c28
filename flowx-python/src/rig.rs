//! The test kit's host, for `flowx.testkit` and `flowx.run_batch`.

use std::sync::Arc;

use flowx::EventTime;
use flowx_engine::page::PAYLOAD;
use flowx_hosting::{Code, Error, RejectedRecord, testkit};
use pyo3::prelude::*;

use crate::calls::Function;
use crate::open::open_rows;
use crate::program::Bytes;
use crate::project::Project;
use crate::runtime::{Work, later};
use crate::sql::{Value, cells, values};

#[pyclass(frozen, module = "flowx._native")]
pub struct Rig(Arc<testkit::Rig>, Arc<[flowx_project::Project]>);

#[pyfunction]
pub fn open_rig(
    projects: Vec<Py<Project>>,
    setup: Option<String>,
    done: Function,
) -> PyResult<Work> {
    later(done, async move {
        let mut rig = testkit::Rig::new().await?;
        for project in projects.iter().map(|project| &project.get().0) {
            rig = project
                .plans()
                .into_iter()
                .fold(rig, testkit::Rig::subscribe);
            rig = rig.with_host(|host| project.add_statics(host));
        }
        if let Some(statements) = setup {
            let done = rig.database().setup_text(&statements).await;
            done.map_err(|error| Error::new(Code::Start, error).within("`setup`"))?;
        }
        let projects = projects.iter().map(|project| project.get().0.clone());
        Ok(Rig(Arc::new(rig), projects.collect()))
    })
}

/// A diverted record, as a dictionary.
#[derive(IntoPyObject)]
struct Diverted {
    subscription: String,
    position: String,
    reason: String,
    detail: Option<String>,
    raw: Vec<u8>,
}

/// A parked instance, as a dictionary.
#[derive(IntoPyObject)]
struct Parked {
    subscription: String,
    key: Option<String>,
    start: Option<i64>,
    error: Option<String>,
}

#[pymethods]
impl Rig {
    /// Times are in microseconds, here and below.
    fn push(&self, stream: &str, payloads: Vec<Bytes>, arrival: Option<i64>) {
        let streams = self.0.streams();
        for Bytes(payload) in payloads {
            match arrival.map(EventTime::from_micros) {
                Some(arrival) => streams.push_arriving(stream, arrival, &payload),
                None => streams.push(stream, PAYLOAD, &payload),
            }
        }
    }

    fn advance_to(&self, stream: &str, watermark: i64) {
        self.0
            .streams()
            .push_watermark(stream, EventTime::from_micros(watermark));
    }

    fn end(&self, stream: &str) {
        self.0.streams().end(stream);
    }

    fn run_steps_twice(&self) {
        self.0.run_steps_twice();
    }

    fn crash_before(&self, capability: &str) {
        self.0.crash_before(capability);
    }

    fn crash_after_steps(&self, calls: usize) {
        self.0.crash_after_steps(calls);
    }

    fn calls(&self, capability: &str) -> usize {
        self.0.calls(capability)
    }

    fn sent(&self, sink: &str) -> Option<Vec<String>> {
        self.0.sent(sink)
    }

    fn emitted(&self, event: &str, partitions: Option<u16>) -> Vec<Vec<u8>> {
        self.0.emitted(event, partitions)
    }

    fn rejected(&self) -> Vec<Diverted> {
        let diverted = |record: RejectedRecord| Diverted {
            subscription: record.subscription,
            position: record.position,
            reason: record.reason,
            detail: record.detail,
            raw: record.raw,
        };
        self.0
            .rejected()
            .iter()
            .map(RejectedRecord::of)
            .map(diverted)
            .collect()
    }

    fn run(&self, done: Function) -> PyResult<Work> {
        let rig = self.0.clone();
        later(done, async move { rig.run().await })
    }

    fn parked(&self, done: Function) -> PyResult<Work> {
        let rig = self.0.clone();
        later(done, async move {
            let parked = rig.parked().await?.into_iter().map(|instance| Parked {
                subscription: instance.subscription,
                key: instance.key,
                start: instance.start.map(EventTime::as_micros),
                error: instance.error,
            });
            Ok(Vec::from_iter(parked))
        })
    }

    fn redrive(&self, done: Function) -> PyResult<Work> {
        let rig = self.0.clone();
        later(done, async move { rig.redrive().await })
    }

    fn open_rows(&self, flow: String, done: Function) -> PyResult<Work> {
        let peek = self.0.peek();
        let projects = self.1.clone();
        later(
            done,
            async move { open_rows(&projects, &peek, &flow).await },
        )
    }

    fn recompute(&self, flow: String, start: i64, end: i64, done: Function) -> PyResult<Work> {
        let rig = self.0.clone();
        let times = EventTime::from_micros(start)..EventTime::from_micros(end);
        later(done, async move { rig.recompute(&flow, times).await })
    }

    fn resubmit(&self, flow: String, done: Function) -> PyResult<Work> {
        let rig = self.0.clone();
        later(done, async move { rig.resubmit(&flow).await })
    }

    fn query(&self, statement: String, params: Vec<Value>, done: Function) -> PyResult<Work> {
        let rig = self.0.clone();
        later(done, async move {
            let rows = rig.database().query_text(&statement, cells(params)).await;
            rows.map(values)
                .map_err(|error| Error::new(Code::InvalidInput, error))
        })
    }
}
