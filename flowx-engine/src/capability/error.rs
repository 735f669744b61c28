//! How a capability fails.

use std::error::Error;
use std::fmt;

type Cause = Box<dyn Error + Send + Sync>;

/// A capability's failure. `?` makes one from any error, and it is retryable unless marked terminal.
///
/// Its text reaches the log and the journal, so keep payloads and secrets out of it.
///
/// ```
/// # use flowx::prelude::*;
/// fn quantity(text: &str) -> Result<u32, StepError> {
///     text.parse().terminal()
/// }
/// assert!(quantity("many").unwrap_err().is_terminal());
/// ```
#[derive(Debug)]
pub struct StepError {
    cause: Cause,
    terminal: bool,
}

impl StepError {
    /// A failure that may pass, such as a time-out.
    pub fn retryable(cause: impl Into<Cause>) -> Self {
        Self {
            cause: cause.into(),
            terminal: false,
        }
    }

    /// A failure that trying again cannot mend. The flow compensates, and its instance is parked.
    pub fn terminal(cause: impl Into<Cause>) -> Self {
        Self {
            cause: cause.into(),
            terminal: true,
        }
    }

    /// Whether trying again is pointless.
    pub fn is_terminal(&self) -> bool {
        self.terminal
    }

    /// The error that this one was made from.
    pub fn cause(&self) -> &(dyn Error + Send + Sync + 'static) {
        &*self.cause
    }
}

impl<E: Into<Cause>> From<E> for StepError {
    fn from(cause: E) -> Self {
        Self::retryable(cause)
    }
}

impl fmt::Display for StepError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cause.fmt(f)
    }
}

/// Adds `.terminal()` to a `Result`.
pub trait Terminal<T> {
    /// Marks the error, if there is one, as terminal.
    fn terminal(self) -> Result<T, StepError>;
}

impl<T, E: Into<StepError>> Terminal<T> for Result<T, E> {
    fn terminal(self) -> Result<T, StepError> {
        self.map_err(|error| StepError {
            terminal: true,
            ..error.into()
        })
    }
}
