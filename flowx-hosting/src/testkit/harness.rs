//! Drives a flow, or several that feed each other, in a test.

use std::collections::BTreeMap;
use std::sync::Arc;

use flowx::{
    CallableFlow, Capability, EventTime, FlowDefinition, Principal, Published, Rejected, Step,
    StepContext, StepError, StreamFlow,
};
use flowx_engine::capability::erased::typed;
use flowx_engine::data::Value;
use flowx_engine::page::PAYLOAD;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::TempDir;

use super::Memory;
use super::malformed::MalformedCheck;
use super::recorder::{Halt, Recorder, Recording};
use super::rows::MemorySink;
use crate::admin::InstanceSummary;
use crate::{Admin, Code, Config, Database, Error, Host, Job};

/// A flow under test. Each [`run`](Self::run) or [`call`](Self::call) is a fresh job on the same journal, and so a restart.
///
/// Instances run one at a time, in order. Methods that only a broken test can fail panic. So does dropping it
/// after a record was malformed, unless the test has looked at [`rejected`](Self::rejected) since.
pub struct Harness<F> {
    flow: F,
    host: Host,
    streams: Memory,
    sinks: BTreeMap<Arc<str>, MemorySink>,
    /// The stream that `push` writes to.
    source: String,
    database: Database,
    recorder: Arc<Recorder>,
    malformed: MalformedCheck,
    _directory: TempDir,
}

impl<F: FlowDefinition + Copy> Harness<F> {
    /// A harness with an empty stream and an empty journal.
    pub async fn new(flow: F) -> Self {
        let directory = tempfile::tempdir()
            .unwrap_or_else(|error| panic!("cannot make a temporary directory: {error}"));
        let database = Database::sqlite(directory.path().join("journal.sqlite"))
            .await
            .unwrap_or_else(|error| panic!("{error}"));
        let streams = Memory::default();
        let recorder = Arc::new(Recorder::default());
        let config = Config::new()
            .streams(streams.clone())
            .journal(database.clone())
            .parallelism(1);
        let mut host = Host::builder(config);
        host.interceptor = Some(recorder.clone());
        let source = F::registrations()
            .first()
            .map_or_else(String::new, |registration| {
                let input = &registration.trigger.inputs[0];
                match input.partitions.count() {
                    Some(_) => format!("{}.0", input.source),
                    None => input.source.clone(),
                }
            });
        let harness = Self {
            flow,
            host,
            streams,
            sinks: BTreeMap::new(),
            source,
            database,
            malformed: MalformedCheck::of(recorder.clone()),
            recorder,
            _directory: directory,
        };
        harness.connected_for::<F>()
    }

    /// Adds the connections and the sinks that a flow names.
    fn connected_for<G: FlowDefinition>(mut self) -> Self {
        for name in connection_names::<G>() {
            self.host.config = self.host.config.named_streams(name, self.streams.clone());
        }
        for send in G::plan().sends() {
            let sink = self.sinks.entry(send.sink.clone()).or_default();
            self.host.config = self.host.config.sink(&*send.sink, sink.clone());
        }
        self
    }

    /// Runs another stream flow beside this one, such as one that reads its events.
    ///
    /// [`run`](Self::run) then goes on until each flow has finished what the others have given it.
    pub fn and<G: StreamFlow>(mut self, flow: G) -> Self {
        self.host = self.host.subscribe(flow, Recording(self.recorder.clone()));
        self.connected_for::<G>()
    }

    /// Gives the flow a capability, as [`Host::provide`] does.
    pub fn provide(self, capability: impl Capability) -> Self {
        Self {
            host: self.host.provide(capability),
            ..self
        }
    }

    /// Gives the flow a static input, as [`Host::static_input`] does.
    pub fn static_input(self, name: &str, bytes: impl AsRef<[u8]>) -> Self {
        Self {
            host: self.host.static_input(name, bytes),
            ..self
        }
    }

    /// Runs a closure in place of the step `C`, which then needs no providing.
    pub fn replace<C: Step>(
        self,
        run: impl Fn(&C::Input, &StepContext) -> Result<C::Output, StepError> + Send + Sync + 'static,
    ) -> Self {
        let erased = move |input: &Value, context: &StepContext| {
            Ok(Arc::new(run(typed(input)?, context)?) as Value)
        };
        self.recorder
            .state()
            .replacements
            .insert(C::info().id, Arc::new(erased));
        self
    }

    /// Runs every step twice with the same context, as a crash before its commit would.
    ///
    /// A step that claims to be repeatable and gives two results fails the run. One that repeats an
    /// effect shows in whatever you assert on.
    pub fn run_steps_twice(self) -> Self {
        self.recorder.state().twice = true;
        self
    }

    /// Kills the job just before it next calls `C`. It restarts at once, from the journal.
    pub fn crash_before<C: Capability>(&self) {
        self.recorder.state().crash_before = Some(C::info().id);
    }

    /// Kills the job after this many more calls of any steps, just before the next. Loop over it to crash everywhere.
    pub fn crash_after_steps(&self, calls: usize) {
        self.recorder.state().crash_after = Some(calls);
    }

    /// The journal's database, in which transactional steps write.
    pub fn database(&self) -> &Database {
        &self.database
    }

    /// The input of each instance so far. For a stream flow, these are its windows.
    pub fn inputs(&self) -> Vec<Arc<F::Input>> {
        self.inputs_of(self.flow)
    }

    /// The same for a flow that was added with [`and`](Self::and).
    pub fn inputs_of<G: FlowDefinition>(&self, _flow: G) -> Vec<Arc<G::Input>> {
        let state = self.recorder.state();
        let own = state
            .inputs
            .iter()
            .filter(|((flow, _), _)| **flow == *G::ID);
        own.filter_map(|(_, input)| input.clone().downcast().ok())
            .collect()
    }

    /// What the step `C` has returned, once for each time that the flow reached it.
    pub fn outputs<C: Step>(&self) -> Vec<Arc<C::Output>> {
        let state = self.recorder.state();
        let of_step = state
            .outputs
            .iter()
            .filter(|((capability, _), _)| *capability == C::info().id);
        of_step
            .filter_map(|(_, output)| output.clone().downcast().ok())
            .collect()
    }

    /// How often `C` has been called as a step, counting failures and repeats.
    pub fn calls<C: Capability>(&self) -> usize {
        self.recorder
            .state()
            .calls
            .iter()
            .filter(|capability| **capability == C::info().id)
            .count()
    }

    /// The events of type `E` that have been relayed, each once, by partition and then in order.
    #[track_caller]
    pub fn emitted<E: Published + DeserializeOwned>(&self) -> Vec<E> {
        let streams: Vec<String> = match E::PARTITIONS {
            Some(count) => (0..count)
                .map(|partition| format!("{}.{partition}", E::NAME))
                .collect(),
            None => vec![E::NAME.into()],
        };
        let mut payloads: Vec<_> = streams
            .iter()
            .flat_map(|stream| self.streams.values(stream))
            .collect();
        let mut seen = std::collections::HashSet::new();
        payloads.retain(|payload| seen.insert(payload.clone()));
        payloads
            .iter()
            .map(|payload| {
                serde_json::from_slice(payload)
                    .unwrap_or_else(|error| panic!("`{}` does not read back: {error}", E::NAME))
            })
            .collect()
    }

    /// The rows that have reached the sink with this name, in order.
    #[track_caller]
    pub fn sent<Row: DeserializeOwned>(&self, sink: &str) -> Vec<Row> {
        let found = self
            .sinks
            .get(sink)
            .unwrap_or_else(|| panic!("no flow sends rows to `{sink}`"));
        let read = |row: &String| {
            serde_json::from_str(row)
                .unwrap_or_else(|error| panic!("a row of `{sink}` does not read back: {error}"))
        };
        found.committed().rows.iter().map(read).collect()
    }

    /// The instances that are parked.
    pub async fn parked(&self) -> Vec<InstanceSummary> {
        Admin::new(self.database.clone())
            .parked(u32::MAX)
            .await
            .unwrap_or_else(|error| panic!("{error}"))
    }

    /// Queues every parked instance, for the next run or call.
    pub async fn redrive(&self) {
        for instance in self.parked().await {
            Admin::new(self.database.clone())
                .redrive(instance.id)
                .await
                .unwrap_or_else(|error| panic!("{error}"));
        }
    }

    /// Starts jobs until one gets through `work` without a crash.
    async fn drive<T>(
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

impl<F: StreamFlow + Copy> Harness<F> {
    /// Sends later records and advances to another of the flow's streams: a source, or a partition such as `name.2`.
    ///
    /// The default is the first trigger's first.
    pub fn select_source(&mut self, source: &str) {
        source.clone_into(&mut self.source);
    }

    /// Appends a record to the stream, as JSON.
    #[track_caller]
    pub fn push(&self, record: &impl Serialize) {
        self.push_raw(json_of(record));
    }

    /// Appends a record that arrives at this time, which is what `time = EntryId`, `start` and `until` go by.
    ///
    /// As in Redis, arrival has whole milliseconds and never goes back. Records that follow arrive at the same time.
    #[track_caller]
    pub fn push_at(&self, arrival: EventTime, record: &impl Serialize) {
        self.streams
            .push_arriving(&self.source, arrival, &json_of(record));
    }

    /// Appends these bytes as an entry's payload.
    pub fn push_raw(&self, payload: impl AsRef<[u8]>) {
        self.streams.push(&self.source, PAYLOAD, payload.as_ref());
    }

    /// Raises the watermark after the records pushed so far, as silence would with `idle`.
    pub fn advance_to(&self, watermark: EventTime) {
        self.streams.push_watermark(&self.source, watermark);
    }

    /// Ends the selected stream. The end of all of them closes every window.
    pub fn end_input(&self) {
        self.streams.end(&self.source);
    }

    /// Reads everything pushed so far, and finishes the windows that close. Open windows stay open.
    ///
    /// Where a host would wait and try a failing instance again, this returns its error.
    pub async fn run(&self) -> Result<(), Error> {
        let host = self
            .host
            .clone()
            .subscribe(self.flow, Recording(self.recorder.clone()))
            .until_caught_up();
        self.drive(host, Job::wait).await
    }

    /// What the side output has received, each record once.
    pub fn rejected(&self) -> Vec<Rejected> {
        self.malformed.note_look();
        self.recorder.state().rejected.clone()
    }
}

impl<F: CallableFlow<Input: Clone, Output: Clone> + Copy> Harness<F> {
    /// Runs an instance to its end, as [`Job::run`] does, and relays its events.
    pub async fn call(
        &self,
        id: &str,
        input: F::Input,
        caller: Principal,
    ) -> Result<F::Output, Error> {
        self.drive(self.host.clone().register(self.flow), async |job| {
            job.run(self.flow, id, input.clone(), caller.clone()).await
        })
        .await
    }
}

#[track_caller]
fn json_of(record: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(record)
        .unwrap_or_else(|error| panic!("the record does not serialise: {error}"))
}

/// The named connections of a flow's inputs and events. In a test they all lead to the same streams.
fn connection_names<F: FlowDefinition>() -> Vec<String> {
    let mut names = Vec::new();
    for registration in F::registrations() {
        names.extend(
            registration
                .trigger
                .inputs
                .iter()
                .filter_map(|input| input.connection.clone()),
        );
    }
    for emit in F::plan().emits() {
        names.extend(emit.connection.as_deref().map(str::to_owned));
    }
    names
}
