//! A database: its dialect, and its idle connections.

use std::any::TypeId;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use sqlx::{AssertSqlSafe, SqlSafeStr, SqlStr};
use tokio::sync::Semaphore;

use super::{Connection, Fault, Params, Row, Sql, SqlError};
use crate::config::DEFAULT_IO_TIMEOUT;
use crate::journal::Fence;
use crate::patience::Patience;
use crate::{Code, Error};

/// How many connections an application's own statements use at once.
const APPLICATION_CONNECTIONS: usize = 8;

/// What differs between the databases.
#[async_trait]
pub(in crate::adapters) trait Dialect: Send + Sync {
    fn name(&self) -> &'static str;

    /// The type of [`Connection::native`].
    fn native(&self) -> TypeId;

    /// Whether there may be only one writer, and so one connection.
    fn is_exclusive(&self) -> bool;

    async fn connect(&self) -> Result<Box<dyn Connection>, SqlError>;

    /// Spells out `flowx.` and `{now}`, which is microseconds by the database's clock.
    fn spell(&self, statement: &str) -> String;

    /// Statements that run as one, and never beside others of their kind on any node.
    fn serialised(&self, statements: &str) -> String;

    /// A query that gives a row if the table `flowx.migration` exists.
    fn find_migrations(&self) -> &'static str;

    /// Creates the tables, unless another node has just done so.
    fn schema(&self) -> String;

    /// Opens a transaction, and gives a row if the fence holds.
    fn begin(&self, fence: Fence) -> String;

    /// Ends the open transactions under a token, without waiting for their node.
    fn evict(&self, fence: Fence) -> Option<String>;

    /// What makes the lease's `select` pass over a row that a transaction still holds.
    fn skip_locked(&self) -> &'static str;

    /// A query that gives the name and value of each setting that `flowx doctor` judges.
    fn settings(&self) -> &'static str;

    /// Statements that give a role what a host needs.
    fn grants(&self, role: &str) -> Result<String, &'static str>;

    /// A query that names each of those privileges which this connection lacks.
    fn lacking_privileges(&self) -> Option<String>;
}

impl dyn Dialect {
    pub(super) fn translate(&self, statement: &str) -> SqlStr {
        AssertSqlSafe(self.spell(statement)).into_sql_str()
    }
}

/// The journal's database, which your own tables may share. Clones share its connections.
#[derive(Clone)]
pub struct Database(pub(super) Arc<Inner>);

/// sqlx's pool pings each connection that it lends or takes back. That costs two round trips a
/// commit, and a hung server would keep the pool's slots for good.
pub(super) struct Inner {
    pub dialect: Box<dyn Dialect>,
    idle: Mutex<Vec<Box<dyn Connection>>>,
    exclusive: Option<Arc<Semaphore>>,
    application: Semaphore,
    pub timeout_millis: AtomicU64,
    /// What messages call the connection string.
    origin: String,
    has_connected: AtomicBool,
}

impl Inner {
    pub fn idle(&self) -> MutexGuard<'_, Vec<Box<dyn Connection>>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub async fn within_timeout<T>(
        &self,
        call: impl Future<Output = Result<T, SqlError>>,
    ) -> Result<T, SqlError> {
        let limit = Duration::from_millis(self.timeout_millis.load(Ordering::Relaxed));
        let hung = |_| {
            Err(SqlError::new(
                Fault::Outage,
                format_args!("{} gave no answer in {limit:?}", self.dialect.name()),
            ))
        };
        tokio::time::timeout(limit, call).await.unwrap_or_else(hung)
    }
}

impl Database {
    /// Tries one connection, so that bad credentials fail at once. An outage is no error.
    pub(in crate::adapters) async fn open(
        dialect: impl Dialect + 'static,
        origin: &str,
    ) -> Result<Self, Error> {
        let database = Self(Arc::new(Inner {
            exclusive: dialect.is_exclusive().then(|| Arc::new(Semaphore::new(1))),
            dialect: Box::new(dialect),
            idle: Mutex::default(),
            application: Semaphore::new(APPLICATION_CONNECTIONS),
            timeout_millis: AtomicU64::new(DEFAULT_IO_TIMEOUT.as_millis() as u64),
            origin: origin.to_owned(),
            has_connected: AtomicBool::new(false),
        }));
        match tokio::time::timeout(Duration::from_secs(3), database.connection()).await {
            Ok(Err(error)) if error.fault == Fault::Credentials => Err(Error::new(Code::Config, error)),
            _ => Ok(database),
        }
    }

    /// Runs your own `CREATE TABLE IF NOT EXISTS` and the like, safely when several nodes start at once.
    ///
    /// It waits for as long as the database is down.
    pub async fn setup(&self, statements: &'static str) -> Result<(), SqlError> {
        let mut patience = Patience::new(self.0.dialect.name().to_owned());
        loop {
            let statements = AssertSqlSafe(self.0.dialect.serialised(statements)).into_sql_str();
            let outcome = async {
                let mut sql = self.connection().await?;
                sql.in_transaction = true;
                sql.call(true, |connection| connection.script(statements)).await?;
                sql.in_transaction = false;
                Ok::<_, SqlError>(())
            };
            match outcome.await {
                Err(error) if error.fault == Fault::Outage => patience.failed(error).await,
                outcome => return outcome.inspect(|()| patience.succeeded()),
            }
        }
    }

    /// Runs a statement in a transaction of its own, as a side output would, and returns how many rows it changed.
    ///
    /// A transactional step must use its [`Sql`] instead: on SQLite this would wait for that very step.
    pub async fn execute(&self, statement: &'static str, params: impl Params) -> Result<u64, SqlError> {
        let _permit = self.0.application.acquire().await;
        let mut sql = self.connection().await?;
        self.0.within_timeout(sql.execute(statement, params)).await
    }

    /// Runs a query, and returns all its rows.
    pub async fn query(&self, statement: &'static str, params: impl Params) -> Result<Vec<Row>, SqlError> {
        let _permit = self.0.application.acquire().await;
        let mut sql = self.connection().await?;
        self.0.within_timeout(sql.query(statement, params)).await
    }

    pub(super) async fn connection(&self) -> Result<Sql, SqlError> {
        let inner = &self.0;
        let permit = match inner.exclusive.clone() {
            Some(exclusive) => exclusive.acquire_owned().await.ok(),
            None => None,
        };
        let idle = inner.idle().pop();
        let connection = match idle {
            Some(connection) => connection,
            None => inner.within_timeout(inner.dialect.connect()).await.map_err(|error| {
                // Credentials that worked once are being rotated, or the server is being restored.
                let is_final =
                    error.fault == Fault::Credentials && !inner.has_connected.load(Ordering::Relaxed);
                SqlError::new(
                    if is_final { Fault::Credentials } else { Fault::Outage },
                    format_args!("{}: {error}", inner.origin),
                )
            })?,
        };
        inner.has_connected.store(true, Ordering::Relaxed);
        Ok(Sql::new(connection, inner.clone(), permit))
    }
}

impl std::fmt::Debug for Database {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Database").field(&self.0.dialect.name()).finish()
    }
}
