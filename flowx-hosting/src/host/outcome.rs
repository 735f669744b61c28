//! How a job ended.

use crate::{Code, Error};

/// How a job ended, and why. [`Job::outcome`](crate::Job::outcome) gives it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// It finished what was running, and checkpointed.
    Completed(Completion),
    /// It left work unfinished. Nothing is lost: the next holder of each lease goes on from the checkpoint.
    Cancelled(Cancellation),
    /// A subscription stopped. It goes on from its checkpoint once the code or a setting is mended.
    Failed(Stop),
    /// A subscription stopped because its stream, its journal and its declaration no longer agree,
    /// or too much is parked. Each restart stops again until an operator decides.
    RecoveryRequired(Stop),
}

/// Why a job [completed](Outcome::Completed).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Completion {
    /// Every input was finite, and has ended.
    InputEnded,
    /// It reached the tail under [`until_caught_up`](crate::Host::until_caught_up).
    CaughtUp,
    /// It was shut down.
    Shutdown,
}

/// Why a job was [cancelled](Outcome::Cancelled).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cancellation {
    /// By [`Job::cancel`](crate::Job::cancel), or a second signal.
    Requested,
    /// A shutdown reached [`shutdown_timeout`](crate::Config::shutdown_timeout).
    TimeLimit,
    /// The journal failed during a shutdown, so the last checkpoint is missing.
    JournalFailed,
    /// The tokio runtime on which it was started has shut down.
    RuntimeEnded,
}

/// The first subscription that stopped.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stop {
    /// `flow/name`, or the id of a `Durable` flow.
    pub subscription: String,
    /// The cause, with its [`Code`].
    pub error: Error,
}

impl Outcome {
    pub(super) fn of_stop(stop: Stop) -> Self {
        match stop.error.code() {
            Code::Trimmed
            | Code::Rewound
            | Code::DeclarationChanged
            | Code::StaticInputChanged
            | Code::FoldChanged
            | Code::TooManyParked
            | Code::SchemaNewer
            | Code::SchemaMissing
            | Code::JournalUnusable => Self::RecoveryRequired(stop),
            _ => Self::Failed(stop),
        }
    }

    pub(super) fn into_result(self) -> Result<(), Error> {
        match self {
            Self::Cancelled(Cancellation::RuntimeEnded) => Err(Error::new(
                Code::NotRunning,
                "the job's runtime has shut down",
            )),
            Self::Completed(_) | Self::Cancelled(_) => Ok(()),
            Self::Failed(stop) | Self::RecoveryRequired(stop) => Err(stop.error),
        }
    }
}
