//! One connection, while it is lent.

use std::any::{Any, TypeId};
use std::sync::Arc;

use async_trait::async_trait;
use sqlx::{AssertSqlSafe, SqlSafeStr};

use super::database::Inner;
use super::pool::Loan;
use super::{Batch, Cell, Params, Row, SqlError, SqlFault};
use crate::RejectedRecord;

/// How often one of the journal's own statements is tried, if it clashes with other transactions.
const TRIES: u32 = 8;

#[async_trait]
pub(crate) trait Connection: Send {
    async fn execute(
        &mut self,
        statement: sqlx::SqlStr,
        params: Vec<Cell>,
    ) -> Result<u64, SqlError>;

    async fn query(
        &mut self,
        statement: sqlx::SqlStr,
        params: Vec<Cell>,
    ) -> Result<Vec<Row>, SqlError>;

    /// Runs several statements in one round trip, and returns how many rows they gave.
    async fn script(&mut self, statements: sqlx::SqlStr) -> Result<usize, SqlError>;

    async fn append(&mut self, batch: Batch<'_>) -> Result<(), SqlError>;

    /// Commits the records that the table `rejected` does not have yet, all at once.
    async fn keep_rejected(&mut self, records: &[RejectedRecord]) -> Result<(), SqlError>;

    /// Where an error can end a transaction unannounced, keeps the statements after it from committing on their own.
    async fn hold_commits(&mut self) -> Result<(), SqlError> {
        Ok(())
    }

    /// Undoes [`hold_commits`](Self::hold_commits).
    async fn allow_commits(&mut self) -> Result<(), SqlError> {
        Ok(())
    }

    /// The sqlx connection.
    fn native(&mut self) -> &mut (dyn Any + Send);
}

/// The journal's transaction, for a transactional step that should run on PostgreSQL and SQLite alike.
///
/// A step for one database may take that database's sqlx connection instead. Never commit or
/// roll back through either. A statement must be a literal, so that data travels only in parameters:
/// `$1`, `$2` and so on, given as a tuple of [`Param`](crate::Param)s.
pub struct Sql {
    loan: Loan,
    pub(super) database: Arc<Inner>,
    /// Only a connection with no statement in flight and no open transaction goes back to the pool.
    in_flight: bool,
    pub(super) in_transaction: bool,
    /// Whether a user's statement may have changed a setting or the role.
    pub(super) may_have_settings: bool,
    /// Whether all the statements of the step that has it were [plain](super::Dialect::is_plain), and succeeded.
    is_step_plain: bool,
    /// Why the first of a user's statements failed that has not been followed by one that worked.
    pub(super) user_fault: Option<SqlFault>,
}

impl Sql {
    pub(super) fn new(loan: Loan, database: Arc<Inner>) -> Self {
        Self {
            loan,
            database,
            in_flight: false,
            in_transaction: false,
            may_have_settings: false,
            is_step_plain: false,
            user_fault: None,
        }
    }

    /// Runs a statement, and returns how many rows it changed.
    pub async fn execute(
        &mut self,
        statement: &'static str,
        params: impl Params,
    ) -> Result<u64, SqlError> {
        let outcome = match params.cells() {
            Ok(params) => {
                self.call(false, |connection| {
                    connection.execute(sqlx::SqlStr::from_static(statement), params)
                })
                .await
            }
            Err(error) => Err(error),
        };
        self.note_user_statement(statement, outcome)
    }

    /// Runs a query, and returns all its rows.
    pub async fn query(
        &mut self,
        statement: &'static str,
        params: impl Params,
    ) -> Result<Vec<Row>, SqlError> {
        let outcome = match params.cells() {
            Ok(params) => {
                self.call(false, |connection| {
                    connection.query(sqlx::SqlStr::from_static(statement), params)
                })
                .await
            }
            Err(error) => Err(error),
        };
        self.note_user_statement(statement, outcome)
    }

    /// [`execute`](Self::execute), for a language whose statements are not Rust's literals.
    #[doc(hidden)]
    pub async fn execute_text(
        &mut self,
        statement: &str,
        params: Vec<Cell>,
    ) -> Result<u64, SqlError> {
        let text = for_types(statement, &params);
        let outcome = self
            .call(false, |connection| connection.execute(text, params))
            .await;
        self.note_user_statement(statement, outcome)
    }

    /// The same for [`query`](Self::query).
    #[doc(hidden)]
    pub async fn query_text(
        &mut self,
        statement: &str,
        params: Vec<Cell>,
    ) -> Result<Vec<Row>, SqlError> {
        let text = for_types(statement, &params);
        let outcome = self
            .call(false, |connection| connection.query(text, params))
            .await;
        self.note_user_statement(statement, outcome)
    }

    fn note_user_statement<T>(
        &mut self,
        statement: &str,
        outcome: Result<T, SqlError>,
    ) -> Result<T, SqlError> {
        self.may_have_settings |= self.database.dialect.may_change_settings(statement);
        self.is_step_plain &= outcome.is_ok() && self.database.dialect.is_plain(statement);
        self.user_fault = outcome
            .as_ref()
            .err()
            .map(|error| self.user_fault.unwrap_or(error.fault));
        outcome
    }

    /// Runs one of the journal's own statements, in which `flowx.` leads a table's name, `{now}` is the time,
    /// and `{find}(bytes, part)` is 0 unless the bytes have that part.
    pub(crate) async fn run(
        &mut self,
        statement: &str,
        params: impl Params,
    ) -> Result<u64, SqlError> {
        let params = params.cells()?;
        let mut attempt = 0;
        loop {
            attempt += 1;
            let statement = self.database.dialect.translate(statement);
            let outcome = self
                .call(true, |connection| {
                    connection.execute(statement, params.clone())
                })
                .await;
            if !self.should_repeat(&outcome, attempt) {
                return outcome;
            }
        }
    }

    pub(crate) async fn rows(
        &mut self,
        statement: &str,
        params: impl Params,
    ) -> Result<Vec<Row>, SqlError> {
        let params = params.cells()?;
        let mut attempt = 0;
        loop {
            attempt += 1;
            let statement = self.database.dialect.translate(statement);
            let outcome = self
                .call(true, |connection| {
                    connection.query(statement, params.clone())
                })
                .await;
            if !self.should_repeat(&outcome, attempt) {
                return outcome;
            }
        }
    }

    /// Outside a transaction, a statement has the database's default isolation, under which nodes may clash.
    fn should_repeat<T>(&self, outcome: &Result<T, SqlError>, attempt: u32) -> bool {
        !self.in_transaction
            && attempt < TRIES
            && outcome
                .as_ref()
                .is_err_and(|error| error.fault == SqlFault::Conflict)
    }

    pub(crate) async fn script(&mut self, statements: &str) -> Result<usize, SqlError> {
        let statements = self.database.dialect.translate(statements);
        self.call(true, |connection| connection.script(statements))
            .await
    }

    /// Opens a transaction for the journal's own statements.
    pub(super) async fn begin(&mut self) -> Result<(), SqlError> {
        self.in_transaction = true;
        self.script(self.database.dialect.begin()).await.map(drop)
    }

    pub(super) async fn commit(&mut self) -> Result<(), SqlError> {
        self.script("commit").await?;
        self.in_transaction = false;
        Ok(())
    }

    pub(super) async fn rollback(&mut self) -> Result<(), SqlError> {
        self.script("rollback").await?;
        self.in_transaction = false;
        Ok(())
    }

    /// Undoes whatever users' statements have set, so that none of it reaches the connection's next user.
    pub(super) async fn reset_settings(&mut self) -> Result<(), SqlError> {
        if self.may_have_settings {
            self.script(&self.database.dialect.reset_settings()).await?;
            self.may_have_settings = false;
        }
        Ok(())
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
            .loan
            .connection
            .as_deref_mut()
            .ok_or_else(|| SqlError::new(SqlFault::Outage, "the connection is closed"))?;
        self.in_flight = true;
        let outcome = if timed {
            self.database.within_timeout(call(connection)).await
        } else {
            call(connection).await
        };
        match &outcome {
            // The others are most likely dead too, or lead to a server that is no longer the primary.
            Err(error) if error.fault == SqlFault::Outage => self.database.pool.close_idle(),
            _ => self.in_flight = false,
        }
        outcome
    }

    pub(super) fn was_step_plain(&self) -> bool {
        self.is_step_plain && !self.in_flight
    }

    /// Keeps the connection from going back to the pool.
    pub(super) fn close(mut self) {
        self.loan.connection = None;
    }

    pub(super) fn lend(&mut self, wanted: TypeId) -> Option<&mut (dyn Any + Send)> {
        self.user_fault = None;
        self.is_step_plain = wanted == TypeId::of::<Self>();
        if wanted == TypeId::of::<Self>() {
            return Some(self);
        }
        self.may_have_settings = true;
        Some(self.loan.connection.as_mut()?.native())
    }
}

/// Makes a statement's text differ with the types of its parameters.
///
/// sqlx prepares each text once, with the first types that it meets. The server would then read a later float's bits as an integer.
fn for_types(statement: &str, params: &[Cell]) -> sqlx::SqlStr {
    let types: String = params.iter().map(Cell::initial).collect();
    AssertSqlSafe(format!("/* {types} */ {statement}")).into_sql_str()
}

impl Drop for Sql {
    fn drop(&mut self) {
        if self.in_flight || self.in_transaction || self.may_have_settings {
            self.loan.connection = None;
        }
    }
}
