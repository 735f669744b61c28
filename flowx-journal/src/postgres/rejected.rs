//! Writes rejected records in one statement, by passing each column as an array.

use flowx::EventTime;
use sqlx::Postgres;
use sqlx::postgres::PgArguments;
use sqlx::query::Query;

use super::append::column;
use crate::RejectedRecord;

/// The lock has rows commit in the order of their numbers, so that a reader who pages by number misses none.
const KEEP: &str = "
    with in_order as materialized (select pg_advisory_xact_lock(1718382455, -1))
    insert into flowx.rejected (stored_at, key, digest, subscription, lane, position, reason, detail, event_time, watermark, field, raw, input)
    select (extract(epoch from statement_timestamp()) * 1000000)::bigint, new.*
    from in_order, unnest($1::text[], $2::bigint[], $3::text[], $4::bigint[], $5::text[], $6::text[], $7::text[], $8::bigint[], $9::bigint[], $10::text[], $11::bytea[], $12::text[]) as new
    on conflict do nothing";

pub(super) fn statement(records: &[RejectedRecord]) -> Query<'_, Postgres, PgArguments> {
    sqlx::query(KEEP)
        .bind(column(records, |record| record.key.as_str()))
        .bind(column(records, crate::sql::rejected::digest))
        .bind(column(records, |record| record.subscription.as_str()))
        .bind(column(records, |record| i64::from(record.lane)))
        .bind(column(records, |record| record.position.as_str()))
        .bind(column(records, |record| record.reason.as_str()))
        .bind(column(records, |record| record.detail.as_deref()))
        .bind(column(records, |record| {
            record.event_time.map(EventTime::as_micros)
        }))
        .bind(column(records, |record| {
            record.watermark.map(EventTime::as_micros)
        }))
        .bind(column(records, |record| record.field.as_deref()))
        .bind(column(records, |record| &record.raw[..]))
        .bind(column(records, |record| record.input.as_deref()))
}
