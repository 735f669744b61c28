//! Why a call of PostgreSQL failed.

use std::fmt::Display;

use flowx_connect::sink::SinkError;
use flowx_connect::{SourceError, SqlFault, one_line};
use sqlx::error::DatabaseError;

/// Why a call of PostgreSQL failed. It quotes the database's message, without its detail.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct PgError {
    /// What kind of failure it is.
    pub fault: SqlFault,
    message: String,
}

/// The kind of a server's refusal.
pub fn fault_of(refusal: &dyn DatabaseError) -> SqlFault {
    fault_of_code(
        refusal.code().as_deref().unwrap_or_default(),
        refusal.message(),
    )
}

pub(crate) fn fault_of_code(code: &str, message: &str) -> SqlFault {
    match code.as_bytes() {
        b"25P02" => SqlFault::Spoiled,
        b"23505" => SqlFault::Duplicate,
        b"55P03" | b"55006" | [b'4', b'0', ..] => SqlFault::Conflict,
        b"3D000" | [b'2', b'8', ..] => SqlFault::Credentials,
        b"53300" => SqlFault::Crowded,
        // PgBouncer gives all its errors one code.
        b"08P01" if message.contains("no more connections") => SqlFault::Crowded,
        // A trigger's exception; bad data, a constraint, a view's check, and a limit such as that on an index's row.
        b"P0001" | b"P0004" | [b'2', b'1' | b'2' | b'3', ..] | [b'4' | b'5', b'4', ..] => {
            SqlFault::Value
        }
        // Read-only; a transaction timed out; connection, resource, operator and system errors.
        b"25006"
        | b"25P03"
        | b"25P04"
        | [b'0', b'8', ..]
        | [b'5', b'3' | b'7' | b'8', ..]
        | [b'X', b'X', ..] => SqlFault::Outage,
        _ => SqlFault::Statement,
    }
}

impl PgError {
    pub(crate) fn new(fault: SqlFault, message: impl Display) -> Self {
        Self {
            fault,
            message: one_line(message),
        }
    }
}

impl From<sqlx::Error> for PgError {
    fn from(error: sqlx::Error) -> Self {
        let fault = match &error {
            sqlx::Error::Database(refusal) => fault_of(&**refusal),
            sqlx::Error::Configuration(_) | sqlx::Error::Tls(_) => SqlFault::Credentials,
            sqlx::Error::Io(_) | sqlx::Error::Protocol(_) => SqlFault::Outage,
            _ => SqlFault::Statement,
        };
        match error.as_database_error() {
            // A prepared statement is missing, or there already.
            Some(refusal) if matches!(refusal.code().as_deref(), Some("26000" | "42P05")) => {
                let way_on =
                    "behind PgBouncer, use 1.21 or later and set `max_prepared_statements` to 200";
                Self::new(fault, format_args!("{}; {way_on}", refusal.message()))
            }
            Some(refusal) => Self::new(fault, refusal.message()),
            None => Self::new(fault, error),
        }
    }
}

impl From<PgError> for SourceError {
    fn from(error: PgError) -> Self {
        if error.fault.may_pass() {
            Self::unavailable(error)
        } else {
            Self::unusable(error)
        }
    }
}

impl From<PgError> for SinkError {
    fn from(error: PgError) -> Self {
        match error.fault {
            SqlFault::Value | SqlFault::Duplicate => Self::refused(error),
            _ => SourceError::from(error).into(),
        }
    }
}
