//! Why a statement failed, and what that means for the journal.

use std::fmt::Display;

use crate::store::{Blame, StoreError};
use crate::{Code, Error};
use flowx_connect::one_line;

/// Why a statement failed. It quotes the database's message, without its detail.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct SqlError {
    pub(crate) fault: Fault,
    message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[cfg_attr(not(feature = "postgres"), allow(dead_code))]
pub(crate) enum Fault {
    /// The server is down, hung, read-only or out of something; the connection is in doubt.
    Outage,
    /// The server allows this role no more connections.
    Crowded,
    /// The server refuses this user or database.
    Credentials,
    /// An earlier statement of the transaction failed, and nobody said so.
    Spoiled,
    /// The statement clashed with another transaction's.
    Conflict,
    /// A unique key is taken.
    Duplicate,
    /// The database will never take one of the values.
    Value,
    Statement,
}

impl Fault {
    pub fn blame(self) -> Blame {
        match self {
            Self::Value => Blame::Value,
            Self::Duplicate => Blame::Duplicate,
            _ => Blame::Unknown,
        }
    }
}

impl SqlError {
    pub(crate) fn new(fault: Fault, message: impl Display) -> Self {
        Self {
            fault,
            message: one_line(message),
        }
    }

    pub(crate) fn misuse(message: impl Display) -> Self {
        Self::new(Fault::Statement, message)
    }
}

impl From<SqlError> for StoreError {
    fn from(error: SqlError) -> Self {
        match error.fault {
            Fault::Outage
            | Fault::Crowded
            | Fault::Spoiled
            | Fault::Conflict
            | Fault::Duplicate => Self::Unavailable(error.message),
            Fault::Credentials => Self::Fatal(Error::new(Code::Config, error)),
            Fault::Value | Fault::Statement => Self::Fatal(Error::new(
                Code::JournalUnusable,
                format_args!("{error}; check the role's privileges on the journal's tables"),
            )),
        }
    }
}

impl From<SqlError> for Error {
    fn from(error: SqlError) -> Self {
        StoreError::from(error).into()
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Fatal(error) => error,
            other => Self::new(Code::Unavailable, other),
        }
    }
}
