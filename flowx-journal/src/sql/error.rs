//! Why a statement failed, and what that means for the journal.

use std::fmt::Display;

use crate::store::{Blame, StoreError};
use crate::{Code, Error};
use flowx_connect::{SqlFault, one_line};

/// Why a statement failed. It quotes the database's message, without its detail.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct SqlError {
    pub(crate) fault: SqlFault,
    message: String,
}

pub(super) fn blame_for(fault: SqlFault) -> Blame {
    match fault {
        SqlFault::Value => Blame::Value,
        SqlFault::Duplicate => Blame::Duplicate,
        _ => Blame::Unknown,
    }
}

impl SqlError {
    pub(crate) fn new(fault: SqlFault, message: impl Display) -> Self {
        Self {
            fault,
            message: one_line(message),
        }
    }

    pub(crate) fn misuse(message: impl Display) -> Self {
        Self::new(SqlFault::Statement, message)
    }
}

impl From<SqlError> for StoreError {
    fn from(error: SqlError) -> Self {
        match error.fault {
            SqlFault::Outage
            | SqlFault::Crowded
            | SqlFault::Spoiled
            | SqlFault::Conflict
            | SqlFault::Duplicate => Self::Unavailable(error.message),
            SqlFault::Credentials => Self::Fatal(Error::new(Code::Config, error)),
            SqlFault::Value | SqlFault::Statement => Self::Fatal(Error::new(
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
