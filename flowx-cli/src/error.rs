//! How a command ends, and the exit code of each ending.

use std::fmt::Display;
use std::io;
use std::path::Path;

use flowx_files::records::ReadError;
use flowx_hosting::Code;

/// How a command ended that did its work.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Done,
    /// It found what it was asked to look for, such as a breaking change.
    Finding,
}

/// Why a command could not do its work. Each message names the cause and the way on.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// An option or an input is unusable.
    #[error("{0}")]
    Invalid(String),
    /// The input is beyond a stated limit.
    #[error("{0}")]
    Limit(String),
    #[error(transparent)]
    Host(#[from] flowx_hosting::Error),
    #[error("{0}")]
    System(String),
    #[error("the reader of the output has gone")]
    PipeClosed,
}

impl Error {
    pub fn invalid(message: impl Display) -> Self {
        Self::Invalid(message.to_string())
    }

    /// The journal's state rules the request out, as its own refusals say.
    pub fn refused(message: impl Display) -> Self {
        Self::System(format!("{}: {message}", Code::Refused))
    }

    pub fn unreadable(path: &Path, cause: impl Display) -> Self {
        Self::Invalid(format!("cannot read {}: {cause}", path.display()))
    }

    pub fn exit_code(&self) -> u8 {
        match self {
            Self::PipeClosed => 0,
            Self::Invalid(_) => 2,
            Self::Host(error) if error.code() == Code::Config => 2,
            Self::Limit(_) => 3,
            Self::Host(_) | Self::System(_) => 4,
        }
    }
}

impl From<ReadError> for Error {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::Invalid(message) => Self::Invalid(message),
            ReadError::Limit(message) => Self::Limit(message),
        }
    }
}

/// A failed write. Reads name their file, through [`Error::unreadable`].
impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::PipeClosed,
            _ => Self::System(format!("cannot write: {error}")),
        }
    }
}
