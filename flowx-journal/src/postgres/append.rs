//! Writes a batch of rows in one statement, by passing each column as an array.

use sqlx::Postgres;
use sqlx::postgres::PgArguments;
use sqlx::query::Query;

use crate::sql::Batch;

const INSTANCES: &str = "
    with now as (select (extract(epoch from statement_timestamp()) * 1000000)::bigint as micros),
    created as (
        insert into flowx.instance (id, subscription, share, flow_version, key, window_start, window_end, records, digest, state, started_at, ended_at)
        select id, $1, $15, flow_version, key, window_start, window_end, records, digest,
            case when finished then 'finished' else 'running' end, micros, case when finished then micros end
        from now, unnest($2::uuid[], $3::text[], $4::text[], $5::bigint[], $6::bigint[], $7::bigint[], $8::bigint[], $9::bool[])
            as new (id, flow_version, key, window_start, window_end, records, digest, finished)
    ),
    emitted as (insert into flowx.outbox (subscription, share, name, payload) select $1, $15, * from unnest($10::text[], $11::text[]))
    insert into flowx.log (instance, chunk, body) select * from unnest($12::uuid[], $13::bigint[], $14::bytea[])";

const EVENTS: &str = "insert into flowx.outbox (subscription, share, name, payload) select $1, $2, * from unnest($3::text[], $4::text[])";

const SEGMENTS: &str = "
    insert into flowx.segment (subscription, share, serial, version, body) select $1, $5, * from unnest($2::bigint[], $3::text[], $4::bytea[])";

const DROPPED: &str =
    "delete from flowx.segment where subscription = $1 and share = $3 and serial = any($2)";

pub(super) fn column<'a, R, T>(rows: &'a [R], of: impl Fn(&'a R) -> T) -> Vec<T> {
    rows.iter().map(of).collect()
}

pub(super) fn statement(batch: Batch<'_>) -> Query<'_, Postgres, PgArguments> {
    match batch {
        Batch::Instances(share, writes, events) => {
            let new: Vec<_> = writes
                .iter()
                .filter_map(|write| Some((*write, write.create.as_ref()?)))
                .collect();
            sqlx::query(INSTANCES)
                .bind(share.subscription)
                .bind(column(&new, |(write, _)| write.id))
                .bind(column(&new, |(_, new)| &*new.flow_version))
                .bind(column(&new, |(_, new)| new.key.as_str()))
                .bind(column(&new, |(_, new)| new.bounds.map(|(start, _)| start)))
                .bind(column(&new, |(_, new)| new.bounds.map(|(_, end)| end)))
                .bind(column(&new, |(_, new)| new.count as i64))
                .bind(column(&new, |(_, new)| new.digest as i64))
                .bind(column(&new, |(write, _)| write.is_born_finished()))
                .bind(column(events, |event| event.name.as_str()))
                .bind(column(events, |event| event.payload.as_str()))
                .bind(column(writes, |write| write.id))
                .bind(column(writes, |write| i64::from(write.chunk.0)))
                .bind(column(writes, |write| &write.chunk.1[..]))
                .bind(i64::from(share.number))
        }
        Batch::Events(share, events) => sqlx::query(EVENTS)
            .bind(share.subscription)
            .bind(i64::from(share.number))
            .bind(column(events, |event| event.name.as_str()))
            .bind(column(events, |event| event.payload.as_str())),
        Batch::Segments(share, segments) => sqlx::query(SEGMENTS)
            .bind(share.subscription)
            .bind(column(segments, |segment| segment.serial as i64))
            .bind(column(segments, |segment| segment.version.as_str()))
            .bind(column(segments, |segment| &segment.body[..]))
            .bind(i64::from(share.number)),
        Batch::DroppedSegments(share, serials) => sqlx::query(DROPPED)
            .bind(share.subscription)
            .bind(column(serials, |serial| *serial as i64))
            .bind(i64::from(share.number)),
    }
}
