//! A PostgreSQL connection: parameters, rows and errors.

use std::any::Any;

use async_trait::async_trait;
use sqlx::error::DatabaseError;
use sqlx::postgres::PgRow;
use sqlx::{Connection as _, PgConnection, Row as _, SqlStr};

use super::cells::{bound, cell};
use super::connect::Target;
use crate::sql::{Batch, Cell, Connection, Fault};
use crate::{RejectedRecord, Row, SqlError};

/// Has a backend end soon after its client has gone, and not wait on for a lock or for a reply from a dead machine.
///
/// These are the only settings that FlowX leaves on a session, since a lone statement has no transaction to set them in.
/// Behind a pooler they reach other clients, whom they do no harm.
pub(super) const WATCH_CLIENT: &str =
    "set client_connection_check_interval = '2s'; set tcp_keepalives_idle = 60;";

/// Also says whether the server takes [`WATCH_CLIENT`], which older ones and some systems do not.
pub(super) async fn connect(target: &Target) -> Result<(PgConnection, bool), SqlError> {
    let mut connection = target.open().await?;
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

pub(super) fn fault_of(refusal: &dyn DatabaseError) -> Fault {
    match refusal.code().as_deref().unwrap_or_default().as_bytes() {
        b"25P02" => Fault::Spoiled,
        b"23505" => Fault::Duplicate,
        b"55P03" | [b'4', b'0', ..] => Fault::Conflict,
        b"3D000" | [b'2', b'8', ..] => Fault::Credentials,
        b"53300" => Fault::Crowded,
        // PgBouncer gives all its errors one code.
        b"08P01" if refusal.message().contains("no more connections") => Fault::Crowded,
        // A trigger's exception; bad data, a constraint, a view's check, and a limit such as that on an index's row.
        b"P0001" | b"P0004" | [b'2', b'1' | b'2' | b'3', ..] | [b'4' | b'5', b'4', ..] => {
            Fault::Value
        }
        // Read-only; a transaction timed out; connection, resource, operator and system errors.
        b"25006"
        | b"25P03"
        | b"25P04"
        | [b'0', b'8', ..]
        | [b'5', b'3' | b'7' | b'8', ..]
        | [b'X', b'X', ..] => Fault::Outage,
        _ => Fault::Statement,
    }
}

pub(super) fn classify(error: sqlx::Error) -> SqlError {
    let fault = match &error {
        sqlx::Error::Database(refusal) => fault_of(&**refusal),
        sqlx::Error::Configuration(_) | sqlx::Error::Tls(_) => Fault::Credentials,
        sqlx::Error::Io(_) | sqlx::Error::Protocol(_) => Fault::Outage,
        _ => Fault::Statement,
    };
    match error.as_database_error() {
        // A prepared statement is missing, or there already.
        Some(refusal) if matches!(refusal.code().as_deref(), Some("26000" | "42P05")) => {
            let way_on =
                "behind PgBouncer, use 1.21 or later and set `max_prepared_statements` to 200";
            SqlError::new(fault, format_args!("{}; {way_on}", refusal.message()))
        }
        Some(refusal) => SqlError::new(fault, refusal.message()),
        None => SqlError::new(fault, error),
    }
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
