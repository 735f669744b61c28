//! One connection, and how its errors are told apart.

use std::any::{Any, TypeId};
use std::fmt::Display;
use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::OwnedSemaphorePermit;

use super::database::Inner;
use super::{Batch, Cell, Params, Row};
use crate::error::one_line;
use crate::journal::StoreError;
use crate::{Code, Error, RejectedRecord};

/// Why a statement failed. It quotes the database's message, without its detail.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct SqlError {
    pub(in crate::adapters) fault: Fault,
    message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::adapters) enum Fault {
    /// The server is down, hung, read-only or out of something; the connection is in doubt.
    Outage,
    /// The server refuses this user or database.
    Credentials,
    /// An earlier statement of the transaction failed, and nobody said so.
    #[cfg_attr(not(feature = "postgres"), allow(dead_code))]
    Spoiled,
    /// The statement clashed with another transaction's.
    Conflict,
    Statement,
}

impl SqlError {
    pub(in crate::adapters) fn new(fault: Fault, message: impl Display) -> Self {
        Self { fault, message: one_line(message) }
    }

    pub(in crate::adapters) fn misuse(message: impl Display) -> Self {
        Self::new(Fault::Statement, message)
    }
}

impl From<SqlError> for StoreError {
    fn from(error: SqlError) -> Self {
        match error.fault {
            Fault::Outage | Fault::Conflict => Self::Unavailable(error.message),
            Fault::Spoiled => {
                Self::Aborted("a statement failed, and the step did not return its error".into())
            }
            Fault::Credentials => Self::Fatal(Error::new(Code::Config, error)),
            Fault::Statement => Self::Fatal(Error::new(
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

#[async_trait]
pub(in crate::adapters) trait Connection: Send {
    async fn execute(&mut self, statement: sqlx::SqlStr, params: Vec<Cell>) -> Result<u64, SqlError>;

    async fn query(&mut self, statement: sqlx::SqlStr, params: Vec<Cell>) -> Result<Vec<Row>, SqlError>;

    /// Runs several statements in one round trip, and returns how many rows they gave.
    async fn script(&mut self, statements: sqlx::SqlStr) -> Result<usize, SqlError>;

    async fn append(&mut self, batch: Batch<'_>) -> Result<(), SqlError>;

    /// Commits the records that the table `rejected` does not have yet, all at once.
    async fn keep_rejected(&mut self, records: &[RejectedRecord]) -> Result<(), SqlError>;

    /// The sqlx connection.
    fn native(&mut self) -> &mut (dyn Any + Send);
}

/// The journal's transaction, for a transactional step that should run on PostgreSQL and SQLite alike.
///
/// A step for one database may take that database's sqlx connection instead. Never commit or
/// roll back through either. A statement must be a literal, so that data travels only in parameters:
/// `$1`, `$2` and so on, given as a tuple of [`Param`](crate::Param)s.
pub struct Sql {
    connection: Option<Box<dyn Connection>>,
    database: Arc<Inner>,
    _permit: Option<OwnedSemaphorePermit>,
    /// Only a connection with no statement in flight and no open transaction goes back to the pool.
    in_flight: bool,
    pub(super) in_transaction: bool,
}

impl Sql {
    pub(super) fn new(
        connection: Box<dyn Connection>,
        database: Arc<Inner>,
        permit: Option<OwnedSemaphorePermit>,
    ) -> Self {
        Self {
            connection: Some(connection),
            database,
            _permit: permit,
            in_flight: false,
            in_transaction: false,
        }
    }

    /// Runs a statement, and returns how many rows it changed.
    pub async fn execute(&mut self, statement: &'static str, params: impl Params) -> Result<u64, SqlError> {
        let params = params.cells()?;
        self.call(false, |connection| connection.execute(sqlx::SqlStr::from_static(statement), params)).await
    }

    /// Runs a query, and returns all its rows.
    pub async fn query(
        &mut self,
        statement: &'static str,
        params: impl Params,
    ) -> Result<Vec<Row>, SqlError> {
        let params = params.cells()?;
        self.call(false, |connection| connection.query(sqlx::SqlStr::from_static(statement), params)).await
    }

    /// Runs one of the journal's own statements, in which `flowx.` leads a table's name and `{now}` is the time.
    pub(in crate::adapters) async fn run(
        &mut self,
        statement: &str,
        params: impl Params,
    ) -> Result<u64, SqlError> {
        let (statement, params) = (self.database.dialect.translate(statement), params.cells()?);
        self.call(true, |connection| connection.execute(statement, params)).await
    }

    pub(in crate::adapters) async fn rows(
        &mut self,
        statement: &str,
        params: impl Params,
    ) -> Result<Vec<Row>, SqlError> {
        let (statement, params) = (self.database.dialect.translate(statement), params.cells()?);
        self.call(true, |connection| connection.query(statement, params)).await
    }

    pub(in crate::adapters) async fn script(&mut self, statements: &str) -> Result<usize, SqlError> {
        let statements = self.database.dialect.translate(statements);
        self.call(true, |connection| connection.script(statements)).await
    }

    pub(super) async fn call<'a, T, F>(
        &'a mut self,
        timed: bool,
        call: impl FnOnce(&'a mut dyn Connection) -> F,
    ) -> Result<T, SqlError>
    where
        F: Future<Output = Result<T, SqlError>>,
    {
        let connection = self
            .connection
            .as_deref_mut()
            .ok_or_else(|| SqlError::new(Fault::Outage, "the connection is closed"))?;
        self.in_flight = true;
        let outcome =
            if timed { self.database.within_timeout(call(connection)).await } else { call(connection).await };
        match &outcome {
            // The others are most likely dead too, or lead to a server that is no longer the primary.
            Err(error) if error.fault == Fault::Outage => self.database.idle().clear(),
            _ => self.in_flight = false,
        }
        outcome
    }

    pub(super) fn lend(&mut self, wanted: TypeId) -> Option<&mut (dyn Any + Send)> {
        if wanted == TypeId::of::<Self>() { Some(self) } else { Some(self.connection.as_mut()?.native()) }
    }
}

impl Drop for Sql {
    fn drop(&mut self) {
        if !self.in_flight && !self.in_transaction {
            self.database.idle().extend(self.connection.take());
        }
    }
}
