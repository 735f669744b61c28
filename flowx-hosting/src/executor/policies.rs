//! The state of circuit breakers and concurrency limits, shared by name across a job.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use flowx::{CircuitBreaker, Concurrency, StepError};
use flowx_engine::flow::plan::Plan;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::Instant;

#[derive(Default)]
pub(crate) struct Policies {
    limits: HashMap<&'static str, Semaphore>,
    breakers: Mutex<HashMap<&'static str, Breaker>>,
}

#[derive(Default)]
struct Breaker {
    failures: u32,
    open_until: Option<Instant>,
}

impl Policies {
    pub fn of<'a>(plans: impl Iterator<Item = &'a Plan>) -> Self {
        let limits = plans
            .flat_map(|plan| plan.body.walk())
            .filter_map(|(_, node)| node.step()?.concurrency);
        let limits = limits.map(|policy| {
            (
                policy.name,
                Semaphore::new((policy.limit as usize).min(Semaphore::MAX_PERMITS)),
            )
        });
        Self {
            limits: limits.collect(),
            ..Self::default()
        }
    }

    pub(super) async fn enter(&self, limit: Option<Concurrency>) -> Option<SemaphorePermit<'_>> {
        self.limits.get(limit?.name)?.acquire().await.ok()
    }

    /// Refuses while the breaker is open. The first call after that probes, and keeps it open for the others.
    pub(super) fn admit(&self, policy: CircuitBreaker) -> Result<(), StepError> {
        match self
            .breakers()
            .get_mut(policy.name)
            .and_then(|breaker| breaker.open_until.as_mut())
        {
            Some(until) if Instant::now() < *until => {
                Err(format!("the circuit breaker `{}` is open", policy.name).into())
            }
            Some(until) => {
                *until = super::step::after(policy.open_for);
                Ok(())
            }
            None => Ok(()),
        }
    }

    pub(super) fn report(&self, policy: CircuitBreaker, failed: bool) {
        let mut breakers = self.breakers();
        let breaker = breakers.entry(policy.name).or_default();
        breaker.failures = if failed {
            breaker.failures.saturating_add(1)
        } else {
            0
        };
        breaker.open_until = (failed && breaker.failures >= policy.failures)
            .then(|| super::step::after(policy.open_for));
    }

    fn breakers(&self) -> MutexGuard<'_, HashMap<&'static str, Breaker>> {
        self.breakers.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
