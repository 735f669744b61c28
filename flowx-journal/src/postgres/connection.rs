//! A PostgreSQL connection: parameters, rows and errors.

use std::any::Any;
use std::sync::Once;

use async_trait::async_trait;
use flowx_postgres::{PgError, Session, Target};
use sqlx::postgres::PgRow;
use sqlx::{Connection as _, PgConnection, Row as _, SqlStr};

use super::cells::{bound, cell};
use crate::sql::{Batch, Cell, Connection, SqlFault};
use crate::{RejectedRecord, Row, SqlError};

/// Has a backend end soon after its client has gone, and not wait on for a lock or for a reply from a dead machine.
///
/// These are the only settings that FlowX leaves on a session, since a lone statement has no transaction to set them in.
/// Behind a pooler they reach other clients, whom they do no harm.
pub(super) const WATCH_CLIENT: &str =
    "set client_connection_check_interval = '2s'; set tcp_keepalives_idle = 60;";

/// Also says whether the server takes [`WATCH_CLIENT`], which older ones and some systems do not.
pub(super) async fn connect(
    target: &Target,
    warning: &Once,
) -> Result<(PgConnection, bool), SqlError> {
    let mut session = target.open().await?;
    check_encoding(&mut session, warning).await?;
    let mut connection = session.connection;
    // The journal opens its transactions by hand. Leaving sqlx in the belief that one is open makes
    // a step's `connection.begin()` a savepoint; otherwise its `commit()` would commit the journal's.
    std::mem::forget(connection.begin().await.map_err(classify)?);
    let watches_client = connection
        .script(SqlStr::from_static(WATCH_CLIENT))
        .await
        .is_ok();
    connection.script(SqlStr::from_static("commit")).await?;
    Ok((connection, watches_client))
}

impl From<PgError> for SqlError {
    fn from(error: PgError) -> Self {
        Self::new(error.fault, error)
    }
}

pub(super) fn classify(error: sqlx::Error) -> SqlError {
    PgError::from(error).into()
}

/// A key that the database cannot hold would stop its subscription for good. So no journal is begun in
/// such a database, and one that is there already gets a warning.
async fn check_encoding(session: &mut Session, warning: &Once) -> Result<(), SqlError> {
    const FIND_JOURNAL: &str =
        "select 1 from pg_catalog.pg_tables where schemaname = 'flowx' and tablename = 'migration'";
    // SQL_ASCII converts nothing, and so keeps any text as it comes.
    if matches!(session.encoding.as_str(), "UTF8" | "SQL_ASCII") {
        return Ok(());
    }
    let fault = format!(
        "the database's encoding is {}, which cannot hold all text",
        session.encoding
    );
    if sqlx::raw_sql(FIND_JOURNAL)
        .fetch_all(&mut session.connection)
        .await
        .map_err(classify)?
        .is_empty()
    {
        let way_on = "use one that was created with `encoding 'UTF8'`";
        return Err(SqlError::new(
            SqlFault::Credentials,
            format_args!("{fault}; {way_on}"),
        ));
    }
    warning.call_once(|| {
        tracing::warn!(
            "{fault}; dump it, and restore it into one that was created with `encoding 'UTF8'`"
        );
    });
    Ok(())
}

#[async_trait]
impl Connection for PgConnection {
    async fn execute(&mut self, statement: SqlStr, params: Vec<Cell>) -> Result<u64, SqlError> {
        Ok(bound(statement, params)
            .execute(self)
            .await
            .map_err(classify)?
            .rows_affected())
    }

    async fn query(&mut self, statement: SqlStr, params: Vec<Cell>) -> Result<Vec<Row>, SqlError> {
        let rows = bound(statement, params)
            .fetch_all(self)
            .await
            .map_err(classify)?;
        let read = |row: &PgRow| {
            (0..row.len())
                .map(|index| cell(row, index))
                .collect::<Result<_, _>>()
                .map(Row::new)
                .map_err(classify)
        };
        rows.iter().map(read).collect()
    }

    async fn script(&mut self, statements: SqlStr) -> Result<usize, SqlError> {
        Ok(sqlx::Executor::fetch_all(self, sqlx::raw_sql(statements))
            .await
            .map_err(classify)?
            .len())
    }

    async fn append(&mut self, batch: Batch<'_>) -> Result<(), SqlError> {
        super::append::statement(batch)
            .execute(self)
            .await
            .map(drop)
            .map_err(classify)
    }

    async fn keep_rejected(&mut self, records: &[RejectedRecord]) -> Result<(), SqlError> {
        super::rejected::statement(records)
            .execute(self)
            .await
            .map(drop)
            .map_err(classify)
    }

    fn native(&mut self) -> &mut (dyn Any + Send) {
        self
    }
}
