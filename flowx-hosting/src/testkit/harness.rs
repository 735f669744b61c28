//! Drives a flow, or several that feed each other, in a test.

use std::ops::Range;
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

use super::Rig;
use super::malformed::MalformedCheck;
use crate::admin::InstanceSummary;
use crate::{Database, Error, Job};

/// A flow under test. Each [`run`](Self::run) or [`call`](Self::call) is a fresh job on the same journal, and so a restart.
///
/// Instances run one at a time, in order. Methods that only a broken test can fail panic. So does dropping it
/// after a record was malformed, unless the test has looked at [`rejected`](Self::rejected) since.
pub struct Harness<F> {
    flow: F,
    /// The stream that `push` writes to.
    source: String,
    malformed: MalformedCheck,
    rig: Rig,
}

impl<F: FlowDefinition + Copy> Harness<F> {
    /// A harness with an empty stream and an empty journal.
    pub async fn new(flow: F) -> Self {
        let rig = Rig::new().await.unwrap_or_else(|error| panic!("{error}"));
        rig.recorder.state().keeps_values = true;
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
            source,
            malformed: MalformedCheck::of(rig.recorder.clone()),
            rig,
        };
        harness.connected_for::<F>()
    }

    /// Adds the connections and the sinks that a flow names.
    fn connected_for<G: FlowDefinition>(mut self) -> Self {
        let registrations = G::registrations();
        let registrations = registrations.iter().map(Arc::as_ref);
        self.rig = self.rig.connected_for(&G::plan(), registrations);
        self
    }

    /// Runs another stream flow beside this one, such as one that reads its events.
    ///
    /// [`run`](Self::run) then goes on until each flow has finished what the others have given it.
    pub fn and<G: StreamFlow>(mut self, flow: G) -> Self {
        let side_output = self.rig.side_output();
        self.rig = self.rig.with_host(|host| host.subscribe(flow, side_output));
        self.connected_for::<G>()
    }

    /// Gives the flow a capability, as [`Host::provide`](crate::Host::provide) does.
    pub fn provide(self, capability: impl Capability) -> Self {
        Self {
            rig: self.rig.with_host(|host| host.provide(capability)),
            ..self
        }
    }

    /// Gives the flow a static input, as [`Host::static_input`](crate::Host::static_input) does.
    pub fn static_input(self, name: &str, bytes: impl AsRef<[u8]>) -> Self {
        Self {
            rig: self.rig.with_host(|host| host.static_input(name, bytes)),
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
        self.rig
            .recorder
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
        self.rig.run_steps_twice();
        self
    }

    /// Kills the job just before it next calls `C`. It restarts at once, from the journal.
    pub fn crash_before<C: Capability>(&self) {
        self.rig.crash_before(&C::info().id);
    }

    /// Kills the job after this many more calls of any steps, just before the next. Loop over it to crash everywhere.
    pub fn crash_after_steps(&self, calls: usize) {
        self.rig.crash_after_steps(calls);
    }

    /// The journal's database, in which transactional steps write.
    pub fn database(&self) -> &Database {
        self.rig.database()
    }

    /// The input of each instance so far. For a stream flow, these are its windows.
    pub fn inputs(&self) -> Vec<Arc<F::Input>> {
        self.inputs_of(self.flow)
    }

    /// The same for a flow that was added with [`and`](Self::and).
    pub fn inputs_of<G: FlowDefinition>(&self, _flow: G) -> Vec<Arc<G::Input>> {
        let state = self.rig.recorder.state();
        let own = state
            .inputs
            .iter()
            .filter(|((flow, _), _)| **flow == *G::ID);
        own.filter_map(|(_, input)| input.clone().downcast().ok())
            .collect()
    }

    /// What the step `C` has returned, once for each time that the flow reached it.
    pub fn outputs<C: Step>(&self) -> Vec<Arc<C::Output>> {
        let state = self.rig.recorder.state();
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
        self.rig.calls(&C::info().id)
    }

    /// The events of type `E` that have been relayed, each once, by partition and then in order.
    #[track_caller]
    pub fn emitted<E: Published + DeserializeOwned>(&self) -> Vec<E> {
        self.rig
            .emitted(E::NAME, E::PARTITIONS)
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
        let rows = self
            .rig
            .sent(sink)
            .unwrap_or_else(|| panic!("no flow sends rows to `{sink}`"));
        let read = |row: &String| {
            serde_json::from_str(row)
                .unwrap_or_else(|error| panic!("a row of `{sink}` does not read back: {error}"))
        };
        rows.iter().map(read).collect()
    }

    /// The instances that are parked.
    pub async fn parked(&self) -> Vec<InstanceSummary> {
        let parked = self.rig.parked().await;
        parked.unwrap_or_else(|error| panic!("{error}"))
    }

    /// Queues every parked instance, for the next run or call.
    pub async fn redrive(&self) {
        let redriven = self.rig.redrive().await;
        redriven.unwrap_or_else(|error| panic!("{error}"));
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
        self.rig
            .streams()
            .push_arriving(&self.source, arrival, &json_of(record));
    }

    /// Appends these bytes as an entry's payload.
    pub fn push_raw(&self, payload: impl AsRef<[u8]>) {
        self.rig
            .streams()
            .push(&self.source, PAYLOAD, payload.as_ref());
    }

    /// Raises the watermark after the records pushed so far, as silence would with `idle`.
    pub fn advance_to(&self, watermark: EventTime) {
        self.rig.streams().push_watermark(&self.source, watermark);
    }

    /// Ends the selected stream. The end of all of them closes every window.
    pub fn end_input(&self) {
        self.rig.streams().end(&self.source);
    }

    /// Reads everything pushed so far, and finishes the windows that close. Open windows stay open.
    ///
    /// With `early`, those that have changed then run once. With `corrections`, the late records make their revisions.
    /// Where a host would wait and try a failing instance again, this returns its error.
    pub async fn run(&self) -> Result<(), Error> {
        let host = self
            .rig
            .host
            .clone()
            .subscribe(self.flow, self.rig.side_output())
            .until_caught_up();
        self.rig.drive(host, Job::wait).await
    }

    /// The open windows of one key, as the last run has left them. For a trigger with no key, give `&()`.
    pub async fn open_windows(&self, key: &impl Serialize) -> Vec<Arc<F::Input>> {
        let host = self.rig.host.clone();
        let peek = host.subscribe(self.flow, self.rig.side_output()).peek();
        let open = peek.open_windows(self.flow, key).await;
        open.unwrap_or_else(|error| panic!("{error}"))
    }

    /// Has the next run recompute the windows that overlap these times, as `flowx recompute` does.
    pub async fn recompute(&self, times: Range<EventTime>) -> Result<(), Error> {
        self.rig.recompute(F::ID, times).await
    }

    /// Has the next run offer the rejected records again, as `flowx resubmit` does.
    pub async fn resubmit(&self) -> Result<(), Error> {
        self.rig.resubmit(F::ID).await
    }

    /// Has the next run divert the record on which the fold has failed, as `flowx skip` does.
    pub async fn skip(&self) -> Result<(), Error> {
        self.rig.skip(F::ID).await
    }

    /// What the side output has received, each record once.
    pub fn rejected(&self) -> Vec<Rejected> {
        self.malformed.note_look();
        self.rig.rejected()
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
        self.rig
            .drive(self.rig.host.clone().register(self.flow), async |job| {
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
