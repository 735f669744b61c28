//! A SQLite connection: parameters, rows and errors.

use std::any::Any;

use async_trait::async_trait;
use flowx::EventTime;
use sqlx::error::DatabaseError;
use sqlx::query::Query;
use sqlx::sqlite::{SqliteArguments, SqliteConnectOptions, SqliteRow};
use sqlx::{
    AssertSqlSafe, Connection as _, Row as _, SqlSafeStr, SqlStr, Sqlite, SqliteConnection,
    TypeInfo, ValueRef,
};

use crate::sql::{Batch, Cell, Connection, SqlFault};
use crate::store::{OutboxEvent, ShareId};
use crate::{Params, RejectedRecord, Row, SqlError};

pub(super) async fn connect(options: &SqliteConnectOptions) -> Result<SqliteConnection, SqlError> {
    let mut connection = SqliteConnection::connect_with(options)
        .await
        .map_err(classify)?;
    // As for PostgreSQL: this makes a step's `connection.begin()` a savepoint.
    std::mem::forget(connection.begin().await.map_err(classify)?);
    connection.script(SqlStr::from_static("rollback")).await?;
    Ok(connection)
}

fn classify(error: sqlx::Error) -> SqlError {
    let Some(refusal) = error.as_database_error() else {
        let is_outage = matches!(error, sqlx::Error::Io(_) | sqlx::Error::WorkerCrashed);
        return SqlError::new(
            if is_outage {
                SqlFault::Outage
            } else {
                SqlFault::Statement
            },
            error,
        );
    };
    SqlError::new(fault_of(refusal), refusal.message())
}

pub(super) fn fault_of(refusal: &dyn DatabaseError) -> SqlFault {
    match refusal
        .code()
        .and_then(|code| code.parse::<u32>().ok())
        .map(|extended| extended & 0xff)
    {
        // Busy, locked, out of memory, I/O error, disk full, a lost race for the WAL.
        Some(5 | 6 | 7 | 10 | 13 | 15) => SqlFault::Outage,
        // No permission, read-only, cannot open, not a database.
        Some(3 | 8 | 14 | 26) => SqlFault::Credentials,
        _ if refusal.is_unique_violation() => SqlFault::Duplicate,
        // Too big; a constraint, or a trigger's `RAISE`; a value of the wrong type.
        Some(18..=20) => SqlFault::Value,
        _ if refusal
            .message()
            .starts_with("no such savepoint: flowx_open") =>
        {
            SqlFault::Spoiled
        }
        _ => SqlFault::Statement,
    }
}

/// RFC 3339 with all six decimals, so that text order is time order.
fn sortable(time: EventTime) -> String {
    let micros = time.as_micros().rem_euclid(1_000_000);
    let second = EventTime::from_micros(time.as_micros().saturating_sub(micros)).to_string();
    format!("{}.{micros:06}Z", second.trim_end_matches('Z'))
}

fn bound(statement: SqlStr, params: Vec<Cell>) -> Query<'static, Sqlite, SqliteArguments> {
    params
        .into_iter()
        .fold(sqlx::query(statement), |query, param| match param {
            Cell::Null => query.bind(None::<i64>),
            Cell::Time(value) => query.bind(value.map(sortable)),
            Cell::Bytes(value) => query.bind(value),
            Cell::Uuid(value) => query.bind(value),
            Cell::Decimal(value) => query.bind(value.map(|value| value.to_string())),
            Cell::Json(value) => query.bind(value.map(|value| value.to_string())),
            Cell::Date(value) => query.bind(value.map(|value| value.to_string())),
            Cell::Text(value) => query.bind(value),
            Cell::Float(value) => query.bind(value),
            Cell::Int(value) => query.bind(value),
            Cell::Bool(value) => query.bind(value),
        })
}

fn cell(row: &SqliteRow, index: usize) -> Result<Cell, sqlx::Error> {
    let raw = row.try_get_raw(index)?;
    Ok(match raw.type_info().name() {
        _ if raw.is_null() => Cell::Int(None),
        "REAL" => Cell::Float(row.try_get_unchecked(index)?),
        "TEXT" => Cell::Text(row.try_get_unchecked(index)?),
        "BLOB" => Cell::Bytes(row.try_get_unchecked(index)?),
        _ => Cell::Int(row.try_get_unchecked(index)?),
    })
}

async fn run(
    connection: &mut SqliteConnection,
    statement: &str,
    params: impl Params,
) -> Result<(), SqlError> {
    connection
        .execute(
            AssertSqlSafe(super::spell(statement)).into_sql_str(),
            params.cells()?,
        )
        .await
        .map(drop)
}

async fn add_events(
    connection: &mut SqliteConnection,
    share: ShareId,
    events: impl Iterator<Item = &OutboxEvent>,
) -> Result<(), SqlError> {
    const ADD: &str =
        "insert into flowx.outbox (subscription, share, name, payload) values ($1, $2, $3, $4)";
    for event in events {
        run(
            connection,
            ADD,
            (
                share.subscription,
                share.number,
                &event.name,
                &event.payload,
            ),
        )
        .await?;
    }
    Ok(())
}

#[async_trait]
impl Connection for SqliteConnection {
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
        rows.iter()
            .map(|row| {
                (0..row.len())
                    .map(|index| cell(row, index))
                    .collect::<Result<_, _>>()
                    .map(Row::new)
                    .map_err(classify)
            })
            .collect()
    }

    async fn script(&mut self, statements: SqlStr) -> Result<usize, SqlError> {
        sqlx::Executor::fetch_all(self, sqlx::raw_sql(statements))
            .await
            .map(|rows| rows.len())
            .map_err(classify)
    }

    async fn append(&mut self, batch: Batch<'_>) -> Result<(), SqlError> {
        const CREATE: &str = "insert into flowx.instance (id, subscription, flow_version, key, window_start, window_end, records, digest, state, started_at, ended_at, share)
            values ($1, $2, $3, $4, $5, $6, $7, $8, iif($9, 'finished', 'running'), {now}, iif($9, {now}, null), $10)";
        const STORE: &str = "insert into flowx.segment (subscription, share, serial, version, body) values ($1, $5, $2, $3, $4)";
        match batch {
            Batch::Instances(
                share @ ShareId {
                    subscription,
                    number,
                },
                writes,
                events,
            ) => {
                for write in writes {
                    if let Some(new) = &write.create {
                        let (start, end) = new.bounds.unzip();
                        let row = (
                            write.id,
                            subscription,
                            &*new.flow_version,
                            &new.key,
                            start,
                            end,
                            new.count,
                            new.digest as i64,
                            write.is_born_finished(),
                            number,
                        );
                        run(self, CREATE, row).await?;
                    }
                    run(
                        self,
                        "insert into flowx.log (instance, chunk, body) values ($1, $2, $3)",
                        (write.id, write.chunk.0, &write.chunk.1),
                    )
                    .await?;
                }
                add_events(self, share, events.iter().copied()).await?;
            }
            Batch::Events(share, events) => add_events(self, share, events.iter()).await?,
            Batch::Segments(
                ShareId {
                    subscription,
                    number,
                },
                segments,
            ) => {
                for segment in segments {
                    run(
                        self,
                        STORE,
                        (
                            subscription,
                            segment.serial,
                            &segment.version,
                            &segment.body,
                            number,
                        ),
                    )
                    .await?;
                }
            }
            Batch::DroppedSegments(
                ShareId {
                    subscription,
                    number,
                },
                serials,
            ) => {
                let drop = "delete from flowx.segment where subscription = $1 and share = $3 and serial in (select value from json_each($2))";
                run(self, drop, (subscription, format!("{serials:?}"), number)).await?;
            }
        }
        Ok(())
    }

    async fn keep_rejected(&mut self, records: &[RejectedRecord]) -> Result<(), SqlError> {
        const KEEP: &str = "insert into flowx.rejected (stored_at, key, digest, subscription, lane, position, reason, detail, event_time, watermark, field, raw, input)
            values ({now}, $1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12) on conflict do nothing";
        self.script(SqlStr::from_static("begin immediate")).await?;
        for record in records {
            let RejectedRecord {
                key,
                subscription,
                lane,
                position,
                reason,
                detail,
                field,
                raw,
                ..
            } = record;
            let [time, watermark] =
                [record.event_time, record.watermark].map(|time| time.map(EventTime::as_micros));
            let row = (
                key,
                crate::sql::rejected::digest(record),
                subscription,
                lane,
                position,
                reason,
                detail,
                time,
                watermark,
                field,
                raw,
                &record.input,
            );
            run(self, KEEP, row).await?;
        }
        self.script(SqlStr::from_static("commit")).await.map(drop)
    }

    async fn hold_commits(&mut self) -> Result<(), SqlError> {
        self.lock_handle()
            .await
            .map_err(classify)?
            .set_commit_hook(|| false);
        Ok(())
    }

    async fn allow_commits(&mut self) -> Result<(), SqlError> {
        self.lock_handle()
            .await
            .map_err(classify)?
            .remove_commit_hook();
        Ok(())
    }

    fn native(&mut self) -> &mut (dyn Any + Send) {
        self
    }
}
