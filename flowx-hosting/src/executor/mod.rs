//! Runs one instance of a flow against the journal.
//!
//! [`instance`] decides what becomes of it, [`interpreter`] walks its plan, [`step`] makes the
//! attempts, [`log`] remembers them, and the [`committer`] makes that durable.

mod committer;
mod instance;
mod interpreter;
mod line;
mod log;
mod outbox;
mod policies;
mod post;
mod step;
mod waiting;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

pub(crate) use committer::{Committer, Permits};
use flowx::StepError;
use flowx_engine::capability::erased::{Action, BoxFuture, Call};
use flowx_engine::data::Value;
use flowx_engine::flow::plan::Plan;
use flowx_engine::windowing::registration::Registration;
pub(crate) use instance::{Ending, Instance, StoredInput, Waited};
pub(crate) use outbox::Outbox;
pub(crate) use policies::Policies;
use uuid::Uuid;
pub(crate) use waiting::{Size, WaitingRows};

use crate::Config;
use crate::fault::Fault;
use crate::observe::telemetry::Meter;
use crate::tasks::UserThreads;

/// A flow, with one worker's copies of its capabilities.
#[derive(Clone)]
pub(crate) struct Executable {
    pub plan: Arc<Plan>,
    /// `None` unless a trigger starts it.
    pub registration: Option<Arc<Registration>>,
    /// `flow/subscription`, or the flow's id.
    pub label: String,
    /// By id.
    pub capabilities: HashMap<Arc<str>, Provided>,
    pub policies: Arc<Policies>,
    pub config: Arc<Config>,
    pub meter: Meter,
    pub threads: UserThreads,
    pub interceptor: Option<Arc<dyn Interceptor>>,
}

#[derive(Clone)]
pub(crate) struct Provided {
    pub value: Value,
    /// Whether its last transactional call succeeded quickly, so that the next may share a transaction.
    pub is_quick: Arc<AtomicBool>,
}

/// How the test kit watches and steers a job.
#[cfg_attr(not(feature = "testkit"), allow(dead_code))]
pub(crate) trait Interceptor: Send + Sync {
    fn replaces(&self, capability: &str) -> bool;

    fn started(&self, flow: &Arc<str>, instance: Uuid, input: &Value);

    fn call<'a>(
        &'a self,
        action: &'a Action,
        call: Call<'a>,
    ) -> BoxFuture<'a, Result<Value, StepError>>;

    /// An instance has used up its policy, and is about to wait.
    fn pending(&self, failure: &str);
}
