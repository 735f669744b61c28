//! Setting a capability up and tearing it down.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::capability::{Capability, StepError};

/// Set-up and tear-down for a step, fold, stage or sink. Implementing it is all that it takes.
///
/// A *worker* is one subscription, or one caller-started flow, in one process. The order is:
///
/// 1. `bind`, once for the job, on the value that you provided, before any source opens;
/// 2. `init`, once for each worker that uses the capability; it makes the value that the worker calls;
/// 3. `close`, exactly once on each value that `init` made, however its worker ends, in reverse order of `init`.
pub trait Lifecycle: Capability {
    /// What `bind` works out for all workers.
    type Bound: Send + Sync + 'static;

    /// Checks the configuration and reads static inputs. An error keeps the job from starting.
    fn bind(&self, job: &Binding) -> Result<Self::Bound, StepError>;

    /// Makes one worker's copy. An error keeps the job from starting.
    fn init(&self, bound: &Self::Bound) -> impl Future<Output = Result<Self, StepError>> + Send;

    /// Releases what `init` took.
    fn close(&self) -> impl Future<Output = ()> + Send {
        async {}
    }
}

/// What [`Lifecycle::bind`] may see of the job. A test makes one with [`Binding::default`].
#[derive(Debug, Clone, Default)]
pub struct Binding {
    statics: BTreeMap<String, Arc<[u8]>>,
}

impl Binding {
    /// Adds a static input.
    pub fn with_static_input(
        mut self,
        name: impl Into<String>,
        bytes: impl Into<Arc<[u8]>>,
    ) -> Self {
        self.statics.insert(name.into(), bytes.into());
        self
    }

    /// The bytes of a static input that a trigger lists in `statics`.
    pub fn static_input(&self, name: &str) -> Result<&[u8], StepError> {
        self.statics.get(name).map(|bytes| &**bytes).ok_or_else(|| {
            StepError::terminal(format!(
                "there is no static input `{name}`; list it in the trigger's `statics`, and give it to the host with `.static_input`"
            ))
        })
    }
}
