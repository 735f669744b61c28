//! What a step knows about the instance that runs it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::time::EventTime;
use crate::window::Window;

/// The facts of one attempt at a step, as the host knows them.
#[derive(Debug, Clone, Default)]
#[doc(hidden)]
pub struct Attempt {
    pub instance: Uuid,
    pub generation: u32,
    pub path: String,
    /// How many attempts came before this one.
    pub earlier: u32,
    pub now: EventTime,
    pub deadline: EventTime,
    pub window: Option<Window>,
    pub principal: Option<Arc<Principal>>,
}

/// A step's view of its instance. A test makes one with [`StepContext::default`].
#[derive(Debug, Default)]
pub struct StepContext {
    attempt: Attempt,
    ids_drawn: AtomicU64,
}

impl From<Attempt> for StepContext {
    fn from(attempt: Attempt) -> Self {
        Self {
            attempt,
            ids_drawn: AtomicU64::new(0),
        }
    }
}

impl StepContext {
    /// The id of the running instance.
    pub fn instance_id(&self) -> Uuid {
        self.attempt.instance
    }

    /// Which attempt at this step this is, from 1. For a step with outside effects it counts across restarts.
    pub fn attempt(&self) -> u32 {
        self.attempt.earlier + 1
    }

    /// A key that every attempt at this step shares, and no other step has: the instance id, its
    /// generation and the step's path. Give it to a service that ignores repeats.
    pub fn idempotency_key(&self) -> String {
        format!(
            "{}/{}/{}",
            self.attempt.instance, self.attempt.generation, self.attempt.path
        )
    }

    /// When this step was first attempted. A repeated attempt sees the same time.
    pub fn now(&self) -> EventTime {
        self.attempt.now
    }

    /// A new id. A repeated attempt draws the same ids in the same order.
    pub fn new_id(&self) -> Uuid {
        let drawn = self.ids_drawn.fetch_add(1, Ordering::Relaxed);
        Uuid::new_v5(
            &self.attempt.instance,
            format!("{}/{drawn}", self.idempotency_key()).as_bytes(),
        )
    }

    /// When this attempt will be cut off, by the step's time-out or the flow's deadline.
    pub fn deadline(&self) -> EventTime {
        self.attempt.deadline
    }

    /// The window that started the instance, in a stream flow.
    pub fn window(&self) -> Option<Window> {
        self.attempt.window
    }

    /// Who started the instance, in a flow that has a caller.
    pub fn principal(&self) -> Option<&Principal> {
        self.attempt.principal.as_deref()
    }

    /// The same context, with no ids drawn yet.
    #[doc(hidden)]
    pub fn repeated(&self) -> Self {
        self.attempt.clone().into()
    }

    /// Sets the time, for a test.
    pub fn with_now(mut self, now: EventTime) -> Self {
        self.attempt.now = now;
        self
    }

    /// Sets the attempt, for a test.
    pub fn with_attempt(mut self, attempt: u32) -> Self {
        self.attempt.earlier = attempt.saturating_sub(1);
        self
    }

    /// Sets the caller, for a test.
    pub fn with_principal(mut self, principal: Principal) -> Self {
        self.attempt.principal = Some(Arc::new(principal));
        self
    }
}

/// Who starts a flow. Your application authenticates them; FlowX stores and checks the result.
///
/// ```
/// let clerk = flowx::Principal::new("clerk-7").with_permission("orders.refund");
/// assert!(clerk.may("orders.refund"));
/// ```
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Principal {
    id: Option<String>,
    permissions: BTreeSet<String>,
}

impl Principal {
    /// An authenticated caller with no permissions.
    pub fn new(id: impl Into<String>) -> Self {
        Self {
            id: Some(id.into()),
            permissions: BTreeSet::new(),
        }
    }

    /// A caller whom nobody has identified.
    pub fn anonymous() -> Self {
        Self {
            id: None,
            permissions: BTreeSet::new(),
        }
    }

    /// Grants a permission.
    pub fn with_permission(mut self, permission: impl Into<String>) -> Self {
        self.permissions.insert(permission.into());
        self
    }

    /// The caller's id, unless anonymous.
    pub fn id(&self) -> Option<&str> {
        self.id.as_deref()
    }

    /// Whether the caller has the permission.
    pub fn may(&self, permission: &str) -> bool {
        self.permissions.contains(permission)
    }
}
