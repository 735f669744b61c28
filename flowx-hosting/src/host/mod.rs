//! Lists flows and capabilities, and starts them as one job.

mod calls;
mod checks;
mod job;
mod lifecycle;
mod outcome;
mod peek;
mod revisions;
#[cfg(feature = "http")]
mod routes;
mod start;

use std::any::TypeId;
use std::sync::Arc;

pub use calls::Instance;
use flowx::dynamic::DynamicFlow;
use flowx::{CallableFlow, Capability, SideOutput, StreamFlow};
use flowx_engine::capability::erased::{CapabilityInfo, Provided};
use flowx_engine::flow::plan::Plan;
use flowx_engine::windowing::registration::Registration;
pub use job::Job;
pub use outcome::{Cancellation, Completion, Outcome, Stop};
pub use peek::Peek;

use crate::declaration::Statics;
use crate::executor::Interceptor;
use crate::rejected::ErasedSideOutput;
use crate::{Config, Error};

/// The flows and capabilities of one job. Make one with [`Host::builder`].
///
/// ```no_run
/// # use flowx_hosting::{Config, Error, Host};
/// # async fn run(flow: impl flowx::StreamFlow, side_output: impl flowx::SideOutput) -> Result<(), Error> {
/// let job = Host::builder(Config::from_env().await?).subscribe(flow, side_output).start().await?;
/// job.run_until_signal().await
/// # }
/// ```
#[must_use = "call `.start()`"]
#[derive(Clone)]
pub struct Host {
    pub(crate) config: Config,
    units: Vec<Unit>,
    provided: Provided,
    statics: Statics,
    until_caught_up: bool,
    pub(crate) interceptor: Option<Arc<dyn Interceptor>>,
}

/// What becomes one worker: a subscription, or a flow that callers start.
#[derive(Clone)]
pub(crate) struct Unit {
    pub plan: Arc<Plan>,
    flow_type: TypeId,
    stream: Option<(Arc<Registration>, Arc<dyn ErasedSideOutput>)>,
}

impl Unit {
    pub fn registration(&self) -> Option<&Registration> {
        self.stream
            .as_ref()
            .map(|(registration, _)| &**registration)
    }

    fn label(&self) -> String {
        let id = &self.plan.info.id;
        self.registration().map_or_else(
            || id.to_string(),
            |registration| format!("{id}/{}", registration.trigger.name),
        )
    }

    /// Each capability that it uses, once: stages, fold, then steps.
    fn capabilities(&self) -> Vec<&CapabilityInfo> {
        let of_steps = self
            .plan
            .actions()
            .into_iter()
            .map(|(_, action)| &action.capability);
        let mut seen = std::collections::HashSet::new();
        let all = self
            .registration()
            .into_iter()
            .flat_map(Registration::capabilities)
            .chain(of_steps);
        all.filter(|capability| seen.insert((&capability.id, capability.rust_type.id)))
            .collect()
    }
}

impl Host {
    /// A host with no flows yet.
    pub fn builder(config: Config) -> Self {
        Self {
            config,
            units: Vec::new(),
            provided: Provided::new(),
            statics: Statics::default(),
            until_caught_up: false,
            interceptor: None,
        }
    }

    /// Subscribes each of the flow's triggers. `side_output` gets the records that they cannot place.
    pub fn subscribe<F: StreamFlow>(self, _flow: F, side_output: impl SideOutput) -> Self {
        self.add_triggers(
            TypeId::of::<F>(),
            F::plan(),
            F::registrations(),
            Arc::new(side_output),
        )
    }

    /// Subscribes a flow that was put together at run time.
    pub fn subscribe_dynamic(self, flow: DynamicFlow, side_output: impl SideOutput) -> Self {
        let (plan, registration) = flow.into_plan();
        self.add_triggers(
            TypeId::of::<DynamicFlow>(),
            plan,
            vec![Arc::new(registration)],
            Arc::new(side_output),
        )
    }

    fn add_triggers(
        mut self,
        flow_type: TypeId,
        plan: Plan,
        registrations: Vec<Arc<Registration>>,
        side_output: Arc<dyn ErasedSideOutput>,
    ) -> Self {
        let plan = Arc::new(plan);
        for registration in registrations {
            let stream = Some((registration, side_output.clone()));
            self.units.push(Unit {
                plan: plan.clone(),
                flow_type,
                stream,
            });
        }
        self
    }

    /// Adds a `Durable` or `Ephemeral` flow, for [`Job::run`].
    pub fn register<F: CallableFlow>(mut self, _flow: F) -> Self {
        self.units.push(Unit {
            plan: Arc::new(F::plan()),
            flow_type: TypeId::of::<F>(),
            stream: None,
        });
        self
    }

    /// Gives the flows a capability. One that is zero-sized and `Default` needs no providing.
    pub fn provide<C: Capability>(mut self, capability: C) -> Self {
        self.provided.insert(C::info().id, Arc::new(capability));
        self
    }

    /// Latches a value that triggers list in `statics`. Capabilities read it in [`bind`](flowx::Lifecycle::bind).
    pub fn static_input(mut self, name: impl Into<String>, bytes: impl AsRef<[u8]>) -> Self {
        self.statics
            .inputs
            .insert(name.into(), bytes.as_ref().into());
        self
    }

    /// Lets a static input change to the value with this SHA-256 digest, or be `"removed"`. The refusal gives the digest.
    pub fn accept_static_change(
        mut self,
        name: impl Into<String>,
        digest: impl Into<String>,
    ) -> Self {
        self.statics
            .accepted
            .insert(name.into(), digest.into().to_ascii_lowercase());
        self
    }

    /// Ends each subscription once it has read to the tail, finished the closed windows and checkpointed.
    pub fn until_caught_up(self) -> Self {
        Self {
            until_caught_up: true,
            ..self
        }
    }

    /// Checks everything that needs no server, reporting all mistakes at once, and starts the job.
    ///
    /// It does not wait for the servers. What only the journal can tell, such as a changed window,
    /// stops that subscription before its source opens, and comes from [`Job::wait`].
    pub async fn start(self) -> Result<Job, Error> {
        checks::check(&self)?;
        start::start(self).await
    }
}
