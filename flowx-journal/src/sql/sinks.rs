//! The parcels that wait for sinks, and the epochs in which they are written.

use super::{Row, Sql, SqlError};
use crate::store::{EpochWrite, Parcel, SHIPMENT_PARCELS, ShareId, Shipment, StoredEpoch, Unsent};

pub(super) async fn add(sql: &mut Sql, share: ShareId, parcel: &Parcel) -> Result<(), SqlError> {
    const ADD: &str = "insert into flowx.parcel (subscription, share, sink, row_count, bytes, body) values ($1, $2, $3, $4, $5, $6)";
    let row = (
        share.subscription,
        share.number,
        &parcel.sink,
        parcel.rows,
        parcel.body.len(),
        &parcel.body,
    );
    sql.run(ADD, row).await.map(drop)
}

pub(super) async fn unsent(sql: &mut Sql, share: ShareId) -> Result<Vec<Unsent>, SqlError> {
    const TOTALS: &str = "select sink, count(*), cast(sum(bytes) as bigint), cast(sum(row_count) as bigint) from flowx.parcel
        where subscription = $1 and share = $2 group by sink";
    let total = |row: &Row| {
        Ok(Unsent {
            sink: row.get(0)?,
            parcels: row.get::<i64>(1)? as u64,
            bytes: row.get::<i64>(2)? as u64,
            rows: row.get::<i64>(3)? as u64,
        })
    };
    let rows = sql.rows(TOTALS, (share.subscription, share.number)).await?;
    rows.iter().map(total).collect()
}

pub(super) async fn shipment(
    sql: &mut Sql,
    share: ShareId,
    sink: &str,
    max_rows: usize,
    max_bytes: usize,
) -> Result<Shipment, SqlError> {
    const BEGUN: &str = "select id, writer, first_row, end_row, note from flowx.epoch
        where subscription = $1 and share = $2 and sink = $3 limit 1";
    const TAKEN: &str = "select seq, body from flowx.parcel where epoch = $1 order by seq";
    const OLDEST: &str = "select seq, body from (
            select seq, body, sum(row_count) over (order by seq) - row_count as rows_before,
                sum(bytes) over (order by seq) - bytes as bytes_before
            from (
                select seq, body, row_count, bytes from flowx.parcel
                where subscription = $1 and share = $2 and sink = $3 order by seq limit $4
            ) as oldest
        ) as measured where rows_before < $5 and bytes_before < $6 order by seq";

    let begun = sql
        .rows(BEGUN, (share.subscription, share.number, sink))
        .await?;
    let epoch = begun.first().map(stored_epoch).transpose()?;
    let rows = match &epoch {
        Some(epoch) => sql.rows(TAKEN, (epoch.id,)).await?,
        None => {
            sql.rows(
                OLDEST,
                (
                    share.subscription,
                    share.number,
                    sink,
                    SHIPMENT_PARCELS.min(max_rows),
                    max_rows,
                    max_bytes,
                ),
            )
            .await?
        }
    };
    let parcels = rows.iter().map(|row| Ok((row.get(0)?, row.get(1)?)));
    Ok(Shipment {
        epoch,
        parcels: parcels.collect::<Result<_, SqlError>>()?,
    })
}

fn stored_epoch(row: &Row) -> Result<StoredEpoch, SqlError> {
    Ok(StoredEpoch {
        id: row.get(0)?,
        writer: row.get(1)?,
        first_row: row.get::<i64>(2)? as usize,
        end_row: row.get::<i64>(3)? as usize,
        note: row.get(4)?,
    })
}

pub(super) async fn write_epoch(
    sql: &mut Sql,
    share: ShareId,
    write: EpochWrite<'_>,
) -> Result<(), SqlError> {
    const SET_ASIDE: &str = "insert into flowx.refused (subscription, share, sink, body, cause, refused_at) values ($1, $2, $3, $4, $5, {now})";
    const STORE: &str = "insert into flowx.epoch (id, subscription, share, sink, writer, first_row, end_row, note)
        values ($1, $2, $3, $4, $5, $6, $7, $8) on conflict (id) do update set first_row = $6, end_row = $7, note = $8";

    let EpochWrite {
        sink,
        epoch,
        takes,
        refusal,
    } = write;
    let ShareId {
        subscription,
        number,
    } = share;
    if let Some(refusal) = refusal {
        sql.run(
            SET_ASIDE,
            (subscription, number, sink, refusal.row, refusal.cause),
        )
        .await?;
    }
    if epoch.is_finished() {
        sql.run("delete from flowx.parcel where epoch = $1", (epoch.id,))
            .await?;
        return sql
            .run("delete from flowx.epoch where id = $1", (epoch.id,))
            .await
            .map(drop);
    }
    let row = (
        epoch.id,
        subscription,
        number,
        sink,
        &epoch.writer,
        epoch.first_row,
        epoch.end_row,
        &epoch.note,
    );
    sql.run(STORE, row).await?;
    if takes.is_empty() {
        return Ok(());
    }
    // Each is named. Parcels commit in any order, so a range of numbers could take one that has not been read.
    let numbers: Vec<String> = takes.iter().map(i64::to_string).collect();
    let take = format!("update flowx.parcel as p set epoch = (
            select e.id from flowx.epoch e where e.subscription = p.subscription and e.share = p.share and e.sink = p.sink
        ) where seq in ({})", numbers.join(","));
    sql.script(&take).await.map(drop)
}
