//! The outbox, and the receipts for what has left it.

use super::{Row, Sql, SqlError};
use crate::store::{OutboxEvent, Sent, ShareId, UNRELAYED_BYTES};

pub(super) async fn add(
    sql: &mut Sql,
    share: ShareId,
    events: &[OutboxEvent],
) -> Result<(), SqlError> {
    sql.call(true, |connection| {
        connection.append(super::Batch::Events(share, events))
    })
    .await
}

pub(super) async fn unrelayed(
    sql: &mut Sql,
    share: ShareId,
    limit: usize,
) -> Result<Vec<(i64, OutboxEvent)>, SqlError> {
    const UNSENT: &str = "select seq, name, payload from (
            select seq, name, payload, sum(octet_length(payload)) over (order by seq) - octet_length(payload) as bytes_before from (
                select seq, name, payload from flowx.outbox where subscription = $1 and share = $2 and relayed_at is null order by seq limit $3
            ) as oldest
        ) as measured where bytes_before < $4 order by seq";
    let event = |row: &Row| {
        Ok((
            row.get(0)?,
            OutboxEvent {
                name: row.get(1)?,
                payload: row.get(2)?,
            },
        ))
    };
    sql.rows(
        UNSENT,
        (share.subscription, share.number, limit, UNRELAYED_BYTES),
    )
    .await?
    .iter()
    .map(event)
    .collect()
}

pub(super) async fn mark_relayed(
    sql: &mut Sql,
    share: ShareId,
    last: i64,
    receipts: &[Sent],
) -> Result<(), SqlError> {
    const RELAYED: &str = "update flowx.outbox set relayed_at = {now} where subscription = $1 and share = $2 and relayed_at is null and seq <= $3";
    const KEEP: &str = "insert into flowx.receipt (subscription, share, name, first_seq, body, relayed_at) values ($1, $2, $3, $4, $5, {now})
        on conflict (subscription, share, name, first_seq) do update set body = $5, relayed_at = excluded.relayed_at";
    sql.run(RELAYED, (share.subscription, share.number, last))
        .await?;
    for sent in receipts {
        sql.run(
            KEEP,
            (
                share.subscription,
                share.number,
                &sent.name,
                sent.first,
                &sent.receipt,
            ),
        )
        .await?;
    }
    Ok(())
}

pub(super) async fn mark_lost(sql: &mut Sql, share: ShareId, sent: &Sent) -> Result<(), SqlError> {
    // A loss is undone from its end, a receipt at a time. The upper bound keeps each from passing over all the later events again.
    const UNSENT: &str = "update flowx.outbox set relayed_at = null where subscription = $1 and share = $2 and name = $3 and relayed_at is not null and seq >= $4
        and seq < coalesce((select min(seq) from flowx.outbox where subscription = $1 and share = $2 and name = $3 and relayed_at is null and seq > $4), $5)";
    const FORGET: &str = "delete from flowx.receipt where subscription = $1 and share = $2 and name = $3 and first_seq >= $4";
    sql.run(
        UNSENT,
        (
            share.subscription,
            share.number,
            &sent.name,
            sent.first,
            i64::MAX,
        ),
    )
    .await?;
    sql.run(
        FORGET,
        (share.subscription, share.number, &sent.name, sent.first),
    )
    .await
    .map(drop)
}

/// It steps from name to name by the primary key, since grouping would read a week of receipts.
pub(super) async fn latest_receipts(sql: &mut Sql, share: ShareId) -> Result<Vec<Sent>, SqlError> {
    const NEXT: &str = "select name, first_seq, body from flowx.receipt where subscription = $1 and share = $2
        and name = (select min(name) from flowx.receipt where subscription = $1 and share = $2 and name > $3) order by first_seq desc limit 1";
    let mut latest = Vec::<Sent>::new();
    loop {
        let after = latest.last().map_or("", |sent| &sent.name);
        let Some(row) = sql
            .rows(NEXT, (share.subscription, share.number, after))
            .await?
            .pop()
        else {
            return Ok(latest);
        };
        latest.push(Sent {
            name: row.get(0)?,
            first: row.get(1)?,
            receipt: row.get(2)?,
        });
    }
}

/// Deletes up to `limit` events, and as many receipts, that were relayed before this time. Returns the greater number.
pub(super) async fn prune(
    sql: &mut Sql,
    share: ShareId,
    before: i64,
    limit: usize,
) -> Result<u64, SqlError> {
    const EVENTS: &str = "delete from flowx.outbox where seq in (
        select seq from flowx.outbox where subscription = $1 and share = $2 and relayed_at < $3 order by relayed_at limit $4)";
    const RECEIPTS: &str = "delete from flowx.receipt where subscription = $1 and share = $2 and (name, first_seq) in (
        select name, first_seq from flowx.receipt where subscription = $1 and share = $2 and relayed_at < $3 order by relayed_at limit $4)";
    let old = (share.subscription, share.number, before, limit);
    Ok(sql
        .run(EVENTS, old)
        .await?
        .max(sql.run(RECEIPTS, old).await?))
}
