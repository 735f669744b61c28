//! A database: its dialect, and how it lends a connection that works.

use std::any::TypeId;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use sqlx::{AssertSqlSafe, SqlSafeStr, SqlStr};
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::pool::Pool;
use super::{Cell, Connection, Params, Row, Sql, SqlError, SqlFault};
use crate::store::{Fence, Purpose, ShareId};
use crate::{Code, Error};
use flowx_connect::DEFAULT_IO_TIMEOUT;
use flowx_connect::backoff::Backoff;

/// How many connections an application's own statements use at once.
const APPLICATION_CONNECTIONS: usize = 8;
/// A connection that takes longer than this to show that it is alive is given up for a new one.
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
/// A firewall may forget an idle connection in silence, but not this soon.
const FRESH: Duration = Duration::from_secs(10);

/// What differs between the databases.
#[async_trait]
pub(crate) trait Dialect: Send + Sync {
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

    /// Opens a transaction in which each statement sees all that was committed before it.
    fn begin(&self) -> &'static str;

    /// Opens such a transaction, and gives a row if the fence holds.
    fn begin_fenced(&self, fence: Fence) -> String;

    /// Statements that show whether an idle connection is still alive; `None` where it cannot have died.
    fn probe(&self) -> Option<&'static str>;

    /// Whether a user's statement could change a setting or the role.
    fn may_change_settings(&self, statement: &str) -> bool;

    /// Whether such a statement could do so only through code that is stored in the database.
    fn is_plain(&self, _statement: &str) -> bool {
        false
    }
    /// A query that gives a row if the database has such code.
    fn find_stored_code(&self) -> &'static str {
        ""
    }
    /// Statements that undo any such change.
    fn reset_settings(&self) -> String;

    /// Statements that fail if a step's work could not commit.
    fn check_step(&self) -> &'static str;

    /// The fault behind an error of the sqlx connection.
    fn fault_of(&self, error: &dyn sqlx::error::DatabaseError) -> SqlFault;

    /// Ends the open transactions under a token, without waiting for their node.
    fn evict(&self, share: ShareId, token: i64) -> Option<String>;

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

pub(super) struct Inner {
    pub dialect: Box<dyn Dialect>,
    pub pool: Arc<Pool>,
    application: Semaphore,
    pub timeout_millis: AtomicU64,
    /// What messages call the connection string.
    origin: String,
    has_connected: AtomicBool,
}

impl Inner {
    pub async fn within_timeout<T>(
        &self,
        call: impl Future<Output = Result<T, SqlError>>,
    ) -> Result<T, SqlError> {
        let limit = Duration::from_millis(self.timeout_millis.load(Ordering::Relaxed));
        let hung = |_| {
            Err(SqlError::new(
                SqlFault::Outage,
                format_args!("{} gave no answer in {limit:?}", self.dialect.name()),
            ))
        };
        tokio::time::timeout(limit, call).await.unwrap_or_else(hung)
    }
}

impl Database {
    /// Tries one connection, so that bad credentials fail at once. An outage is no error.
    pub(crate) async fn open(dialect: impl Dialect + 'static, origin: &str) -> Result<Self, Error> {
        let database = Self(Arc::new(Inner {
            pool: Pool::new(dialect.is_exclusive()),
            dialect: Box::new(dialect),
            application: Semaphore::new(APPLICATION_CONNECTIONS),
            timeout_millis: AtomicU64::new(DEFAULT_IO_TIMEOUT.as_millis() as u64),
            origin: origin.to_owned(),
            has_connected: AtomicBool::new(false),
        }));
        match tokio::time::timeout(Duration::from_secs(3), database.connection()).await {
            Ok(Err(error)) if error.fault == SqlFault::Credentials => {
                Err(Error::new(Code::Config, error))
            }
            _ => Ok(database),
        }
    }

    /// Runs your own `CREATE TABLE IF NOT EXISTS` and the like, safely when several nodes start at once.
    ///
    /// It waits for as long as the database is down.
    pub async fn setup(&self, statements: &'static str) -> Result<(), SqlError> {
        self.setup_text(statements).await
    }

    /// The same, for a language whose statements are not Rust's literals.
    #[doc(hidden)]
    pub async fn setup_text(&self, statements: &str) -> Result<(), SqlError> {
        let mut backoff = Backoff::new(self.0.dialect.name().to_owned());
        loop {
            let statements = AssertSqlSafe(self.0.dialect.serialised(statements)).into_sql_str();
            let outcome = async {
                let mut sql = self.connection().await?;
                sql.in_transaction = true;
                sql.call(true, |connection| connection.script(statements))
                    .await?;
                sql.in_transaction = false;
                sql.may_have_settings = true;
                Self::leave_clean(sql, Ok(())).await
            };
            match outcome.await {
                Err(error) if error.fault == SqlFault::Outage => backoff.failed(error).await,
                outcome => return outcome.inspect(|()| backoff.succeeded()),
            }
        }
    }

    /// Runs a statement in a transaction of its own, as a side output would, and returns how many rows it changed.
    ///
    /// A transactional step must use its [`Sql`] instead: on SQLite this would wait for that very step.
    pub async fn execute(
        &self,
        statement: &'static str,
        params: impl Params,
    ) -> Result<u64, SqlError> {
        let _permit = self.0.application.acquire().await;
        let mut sql = self.for_application().await?;
        let outcome = self.0.within_timeout(sql.execute(statement, params)).await;
        Self::leave_clean(sql, outcome).await
    }

    /// Runs a query, and returns all its rows.
    pub async fn query(
        &self,
        statement: &'static str,
        params: impl Params,
    ) -> Result<Vec<Row>, SqlError> {
        let _permit = self.0.application.acquire().await;
        let mut sql = self.for_application().await?;
        let outcome = self.0.within_timeout(sql.query(statement, params)).await;
        Self::leave_clean(sql, outcome).await
    }

    /// The same, for a language whose statements are not Rust's literals.
    #[doc(hidden)]
    pub async fn query_text(
        &self,
        statement: &str,
        params: Vec<Cell>,
    ) -> Result<Vec<Row>, SqlError> {
        let _permit = self.0.application.acquire().await;
        let mut sql = self.for_application().await?;
        let outcome = self
            .0
            .within_timeout(sql.query_text(statement, params))
            .await;
        Self::leave_clean(sql, outcome).await
    }

    async fn for_application(&self) -> Result<Sql, SqlError> {
        let lending = self.lend(Purpose::Steps, Duration::ZERO);
        // Its caller may be a step that holds the very connection for which it waits.
        if self.0.dialect.is_exclusive() {
            lending.await
        } else {
            self.0.within_timeout(lending).await
        }
    }

    async fn leave_clean<T>(mut sql: Sql, outcome: Result<T, SqlError>) -> Result<T, SqlError> {
        // The statement has had its effect. A connection that cannot be reset is merely closed.
        if !outcome
            .as_ref()
            .is_err_and(|error| error.fault == SqlFault::Outage)
        {
            _ = sql.reset_settings().await;
        }
        outcome
    }

    /// A connection for the journal's own statements.
    pub(super) async fn connection(&self) -> Result<Sql, SqlError> {
        self.lend(Purpose::Journal, Duration::ZERO).await
    }

    /// Opens a transaction under a fence, and says whether that holds.
    ///
    /// Opening it can safely be repeated, so it serves as its own probe and saves a round trip.
    pub(super) async fn begin_fenced(
        &self,
        fence: Fence,
        purpose: Purpose,
    ) -> Result<(Sql, bool), SqlError> {
        let mut trusted_for = FRESH;
        loop {
            let mut sql = self.lend(purpose, trusted_for).await?;
            let began = Instant::now();
            sql.in_transaction = true;
            match sql.script(&self.0.dialect.begin_fenced(fence)).await {
                Err(error)
                    if error.fault == SqlFault::Outage
                        && !trusted_for.is_zero()
                        && began.elapsed() < PROBE_TIMEOUT =>
                {
                    trusted_for = Duration::ZERO;
                }
                rows => return Ok((sql, rows? == 1)),
            }
        }
    }

    /// Lends a connection, and first probes one that has been idle for `trusted_for` or longer.
    ///
    /// The server may have closed it. Taken for an outage, that would end a term, and repeat its steps' calls.
    async fn lend(&self, purpose: Purpose, trusted_for: Duration) -> Result<Sql, SqlError> {
        let inner = &self.0;
        loop {
            let mut loan = inner.pool.borrow(purpose).await;
            if loan.connection.is_none() {
                let error = match inner.within_timeout(inner.dialect.connect()).await {
                    Ok(connection) => {
                        inner.has_connected.store(true, Ordering::Relaxed);
                        loan.connection = Some(connection);
                        if loan.is_spare {
                            continue;
                        }
                        return Ok(Sql::new(loan, inner.clone()));
                    }
                    Err(error) => error,
                };
                drop(loan);
                if error.fault == SqlFault::Crowded && inner.pool.make_do() {
                    continue;
                }
                return Err(self.refusal(&error));
            }
            let probe = inner
                .dialect
                .probe()
                .filter(|_| loan.was_idle_for >= trusted_for);
            let mut sql = Sql::new(loan, inner.clone());
            let Some(probe) = probe else { return Ok(sql) };
            if matches!(
                tokio::time::timeout(PROBE_TIMEOUT, sql.script(probe)).await,
                Ok(Ok(_))
            ) {
                return Ok(sql);
            }
            sql.close();
            inner.pool.close_idle();
        }
    }

    fn refusal(&self, error: &SqlError) -> SqlError {
        // Credentials that worked once are being rotated, or the server is being restored.
        let is_final =
            error.fault == SqlFault::Credentials && !self.0.has_connected.load(Ordering::Relaxed);
        let fault = if is_final {
            SqlFault::Credentials
        } else {
            SqlFault::Outage
        };
        SqlError::new(fault, format_args!("{}: {error}", self.0.origin))
    }
}

impl std::fmt::Debug for Database {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Database")
            .field(&self.0.dialect.name())
            .finish()
    }
}
