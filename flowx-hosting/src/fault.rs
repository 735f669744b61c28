//! What ends a term early, and the tasks that can report it.

use crate::Error;
use crate::journal::StoreError;
use crate::tasks::TaskSet;

/// Why a subscription's term ends early.
#[derive(Debug, Clone)]
pub(crate) enum Fault {
    /// Memory is in doubt: take the lease afresh, and rebuild from the checkpoint.
    Rebuild(String),
    /// Waiting will not mend it, so the subscription stops.
    Stop(Error),
}

impl From<StoreError> for Fault {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Fatal(error) => Self::Stop(error),
            other => Self::Rebuild(other.to_string()),
        }
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Stop(error)
    }
}

/// Tasks that run beside a term for as long as it lasts.
pub(crate) type Tasks = TaskSet<Result<(), Fault>>;

/// Waits until one of the tasks fails. Cancel-safe.
pub(crate) async fn first_fault(tasks: &mut Tasks) -> Fault {
    while let Some(ended) = tasks.next().await {
        if let Err(fault) = ended.unwrap_or_else(|error| Err(error.into())) {
            return fault;
        }
    }
    std::future::pending().await
}
