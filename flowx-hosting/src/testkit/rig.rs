//! The part of a test that does not depend on a flow's type.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use flowx::dynamic::DynamicFlow;
use flowx::{EventTime, Rejected};
use flowx_engine::flow::plan::Plan;
use flowx_engine::windowing::registration::Registration;
use tempfile::TempDir;

use super::Memory;
use super::recorder::{Halt, Recorder, Recording};
use super::rows::MemorySink;
use crate::admin::InstanceSummary;
use crate::{Admin, Code, Config, Database, Error, Host, Job, Peek, RejectedRecord};

/// A host whose streams and sinks are in memory, and whose journal is a temporary file.
///
/// A [`Harness`](super::Harness) is built on one. Use it yourself for flows that are put together at run time.
pub struct Rig {
    pub(super) host: Host,
    streams: Memory,
    sinks: BTreeMap<Arc<str>, MemorySink>,
    database: Database,
    pub(super) recorder: Arc<Recorder>,
    _directory: TempDir,
}

impl Rig {
    /// A rig with no flows, empty streams and an empty journal.
    pub async fn new() -> Result<Self, Error> {
        let directory = tempfile::tempdir().map_err(|error| {
            let why = format_args!("cannot make a temporary directory: {error}");
            Error::new(Code::Config, why)
        })?;
        let database = Database::sqlite(directory.path().join("journal.sqlite")).await?;
        let streams = Memory::default();
        let recorder = Arc::new(Recorder::default());
        let config = Config::new()
            .streams(streams.clone())
            .journal(database.clone())
            .parallelism(1);
        let mut host = Host::builder(config);
        host.interceptor = Some(recorder.clone());
        Ok(Self {
            host,
            streams,
            sinks: BTreeMap::new(),
            database,
            recorder,
            _directory: directory,
        })
    }

    /// Adds a flow, with the connections and the sinks that it names.
    pub fn subscribe(mut self, flow: DynamicFlow) -> Self {
        let (plan, registration) = flow.as_plan();
        self = self.connected_for(plan, [registration]);
        let side_output = self.side_output();
        self.with_host(|host| host.subscribe_dynamic(flow, side_output))
    }

    /// Changes the host, say to give it a static input.
    pub fn with_host(self, change: impl FnOnce(Host) -> Host) -> Self {
        Self {
            host: change(self.host),
            ..self
        }
    }

    pub(super) fn side_output(&self) -> Recording {
        Recording(self.recorder.clone())
    }

    /// In a test, all connections lead to the same streams.
    pub(super) fn connected_for<'a>(
        mut self,
        plan: &'a Plan,
        registrations: impl IntoIterator<Item = &'a Registration>,
    ) -> Self {
        let inputs = registrations
            .into_iter()
            .flat_map(|registration| &registration.trigger.inputs);
        let of_inputs = inputs.map(|input| input.connection.as_deref());
        let of_events = plan
            .emits()
            .into_iter()
            .map(|emit| emit.connection.as_deref());
        for name in of_inputs.chain(of_events).flatten() {
            self.host.config = self.host.config.named_streams(name, self.streams.clone());
        }
        for send in plan.sends() {
            let sink = self.sinks.entry(send.sink.clone()).or_default();
            self.host.config = self.host.config.sink(&*send.sink, sink.clone());
        }
        self
    }

    /// The streams that its flows read and write.
    pub fn streams(&self) -> &Memory {
        &self.streams
    }

    /// The journal's database, in which transactional steps write.
    pub fn database(&self) -> &Database {
        &self.database
    }

    /// Has every step run twice with the same context, as a crash before its commit would.
    pub fn run_steps_twice(&self) {
        self.recorder.state().twice = true;
    }

    /// Kills the job just before it next calls the capability with this id. It restarts at once, from the journal.
    pub fn crash_before(&self, capability: &str) {
        self.recorder.state().crash_before = Some(capability.into());
    }

    /// Kills the job after this many more calls of any steps, just before the next.
    pub fn crash_after_steps(&self, calls: usize) {
        self.recorder.state().crash_after = Some(calls);
    }

    /// How often the capability with this id has been called as a step, counting failures and repeats.
    pub fn calls(&self, capability: &str) -> usize {
        let calls = &self.recorder.state().calls;
        calls.iter().filter(|id| ***id == *capability).count()
    }

    /// The JSON of the events that have been relayed under a name, each once, by partition and then in order.
    pub fn emitted(&self, event: &str, partitions: Option<u16>) -> Vec<Vec<u8>> {
        let streams: Vec<String> = match partitions {
            Some(count) => (0..count)
                .map(|partition| format!("{event}.{partition}"))
                .collect(),
            None => vec![event.into()],
        };
        let mut seen = HashSet::new();
        streams
            .iter()
            .flat_map(|stream| self.streams.values(stream))
            .filter(|payload| seen.insert(payload.clone()))
            .collect()
    }

    /// The JSON of the rows that have reached a sink, in order; `None` if no flow sends rows to it.
    pub fn sent(&self, sink: &str) -> Option<Vec<String>> {
        Some(self.sinks.get(sink)?.committed().rows.clone())
    }

    /// What the side output has received, each record once.
    pub fn rejected(&self) -> Vec<Rejected> {
        self.recorder.state().rejected.clone()
    }

    /// The instances that are parked.
    pub async fn parked(&self) -> Result<Vec<InstanceSummary>, Error> {
        Admin::new(self.database.clone()).parked(u32::MAX).await
    }

    /// Queues every parked instance, for the next run.
    pub async fn redrive(&self) -> Result<(), Error> {
        for instance in self.parked().await? {
            Admin::new(self.database.clone())
                .redrive(instance.id)
                .await?;
        }
        Ok(())
    }

    /// Reads the open windows, as the last run has left them.
    pub fn peek(&self) -> Peek {
        self.host.peek()
    }

    /// Has the next run recompute the windows of a flow that overlap these times.
    pub async fn recompute(&self, flow: &str, times: Range<EventTime>) -> Result<(), Error> {
        let admin = Admin::new(self.database.clone());
        let plan = admin.plan_repair(flow, None).await?;
        admin.recompute(&plan, times).await.map(drop)
    }

    /// Has the next run offer a flow its rejected records again.
    pub async fn resubmit(&self, flow: &str) -> Result<(), Error> {
        let records = Vec::from_iter(self.rejected().iter().map(RejectedRecord::of));
        self.database.keep_rejected(&records).await?;
        let admin = Admin::new(self.database.clone());
        let plan = admin.plan_repair(flow, None).await?;
        admin.resubmit(&plan).await.map(drop)
    }

    /// Has the next run divert the record on which a flow's fold has failed.
    pub async fn skip(&self, flow: &str) -> Result<(), Error> {
        let admin = Admin::new(self.database.clone());
        admin.skip(flow, admin.plan_skip(flow).await?).await
    }

    /// Starts a job that reads everything pushed so far, and finishes the windows that close.
    ///
    /// Where a host would wait and try a failing instance again, this returns its error.
    pub async fn run(&self) -> Result<(), Error> {
        self.drive(self.host.clone().until_caught_up(), Job::wait)
            .await
    }

    /// Starts jobs until one gets through `work` without a crash.
    pub(super) async fn drive<T>(
        &self,
        host: Host,
        work: impl AsyncFn(&Job) -> Result<T, Error>,
    ) -> Result<T, Error> {
        loop {
            let job = host.clone().start().await?;
            let halted = async {
                while self.recorder.state().halt.is_none() {
                    self.recorder.halted.notified().await;
                }
            };
            tokio::select! {
                outcome = work(&job) => return job.shutdown().await.and(outcome),
                () = halted => job.cancel().await?,
            }
            if let Some(Halt::Failure(failure)) = self.recorder.state().halt.take() {
                return Err(Error::new(Code::FlowFailed, failure));
            }
        }
    }
}
