//! The spools of feeds.
//!
//! Each write begins by updating its spool's row. So writes take turns, and ordinals have no gaps.

use async_trait::async_trait;
use flowx_connect::feed::{Batch, Records};
use uuid::Uuid;

use super::store::one;
use super::transaction::json;
use super::{Database, Row, Sql, SqlError};
use crate::store::{
    Chunk, FeedRun, RunStart, SpoolMark, SpoolPage, Spools, StoreError, StoreResult,
};

const CHUNKS_AT_ONCE: usize = 256;

/// After a reset, a feed that has a history gives it again. What any other has spooled exists nowhere else, and stays.
pub(super) const RESET: [&str; 3] = [
    "delete from flowx.chunk where spool in (select id from flowx.spool where subscription = $1 and has_history = 1)",
    "delete from flowx.note where spool in (select id from flowx.spool where subscription = $1 and has_history = 1)",
    "update flowx.spool set generation = generation + 1, written = 0, written_bytes = 0, tail = 0, tail_bytes = 0,
        read_bytes = 0, removed = 0, removed_arrived = 0, accepts_loss = 0 where subscription = $1 and has_history = 1",
];

pub(super) const REMOVE: [&str; 3] = [
    "delete from flowx.chunk where spool in (select id from flowx.spool where subscription = $1)",
    "delete from flowx.note where spool in (select id from flowx.spool where subscription = $1)",
    "delete from flowx.spool where subscription = $1",
];

pub(super) const ACCEPT_LOSS: &str =
    "update flowx.spool set accepts_loss = 1 where subscription = $1";

pub(super) const HAND_OVER: &str = "update flowx.spool as old set subscription = $2 where subscription = $1
    and not exists (select 1 from flowx.spool own where own.subscription = $2 and own.feed = old.feed)";

fn count(row: &Row, index: usize) -> Result<u64, SqlError> {
    Ok(row.get::<i64>(index)? as u64)
}

fn mark(row: &Row, index: usize) -> Result<SpoolMark, SqlError> {
    Ok(SpoolMark {
        ordinal: count(row, index)?,
        arrived: count(row, index + 1)?,
    })
}

fn gone() -> StoreError {
    StoreError::Unavailable(
        "the feed's spool has been replaced, or another node runs the feed".into(),
    )
}

/// Adds a chunk, unless the spool is gone or has another generation than the one that is named.
async fn append(
    sql: &mut Sql,
    spool: i64,
    generation: Option<i64>,
    records: &Records,
) -> StoreResult<()> {
    const GROW: &str =
        "update flowx.spool set written = written + $3, written_bytes = written_bytes + $4,
            arrived = case when arrived > {now} / 1000 then arrived else {now} / 1000 end
        where id = $1 and generation = coalesce($2, generation)";
    const ADD: &str =
        "insert into flowx.chunk (spool, last, arrived, record_count, bytes_through, body)
        select id, written, arrived, $2, written_bytes, $3 from flowx.spool where id = $1";
    let body = records.as_bytes();
    if sql
        .run(GROW, (spool, generation, records.len(), body.len()))
        .await?
        == 0
    {
        return Err(gone());
    }
    if !records.is_empty() {
        sql.run(ADD, (spool, records.len(), body)).await?;
    }
    Ok(())
}

/// Shows all that is written. Returns the bytes that the spool has ever been given, and how many of them are unread.
async fn publish(sql: &mut Sql, spool: i64) -> Result<(u64, u64), SqlError> {
    const PUBLISH: &str = "update flowx.spool set tail = written, tail_bytes = written_bytes,
            tail_arrived = case when tail = written then tail_arrived else arrived end
        where id = $1 returning tail_bytes, tail_bytes - read_bytes";
    let row = one(sql.rows(PUBLISH, (spool,)).await?)?;
    Ok((count(&row, 0)?, count(&row, 1)?))
}

async fn write_notes(sql: &mut Sql, spool: i64, batch: &Batch) -> Result<(), SqlError> {
    const SET: &str = "insert into flowx.note (spool, name, body) values ($1, $2, $3) on conflict (spool, name) do update set body = $3";
    const UNSET: &str = "delete from flowx.note where spool = $1 and name = $2";
    for (name, body) in &batch.notes {
        match body {
            Some(body) => sql.run(SET, (spool, name, body)).await?,
            None => sql.run(UNSET, (spool, name)).await?,
        };
    }
    Ok(())
}

impl Database {
    async fn spool_transaction(&self) -> Result<Sql, SqlError> {
        let mut sql = self.connection().await?;
        sql.begin().await?;
        Ok(sql)
    }
}

#[async_trait]
impl Spools for Database {
    async fn open_spool(
        &self,
        subscription: i64,
        feed: &str,
        has_history: bool,
    ) -> StoreResult<i64> {
        const FIND: &str =
            "select id from flowx.spool where subscription = $1 and feed = $2 and has_history = $3";
        const ADD: &str = "insert into flowx.spool (subscription, feed, has_history, token) values ($1, $2, $3, $4)
            on conflict (subscription, feed) do update set has_history = $3 returning id";
        let mut sql = self.connection().await?;
        let has_history = i64::from(has_history);
        let mut found = sql.rows(FIND, (subscription, feed, has_history)).await?;
        if found.is_empty() {
            found = sql
                .rows(ADD, (subscription, feed, has_history, Uuid::new_v4()))
                .await?;
        }
        Ok(one(found)?.get(0)?)
    }

    async fn find_spool(&self, flow: &str, name: &str, feed: &str) -> StoreResult<Option<i64>> {
        const FIND: &str = "select spool.id from flowx.subscription named
            join flowx.spool spool on spool.subscription = coalesce(named.continues, named.id)
            where named.flow = $1 and named.name = $2 and spool.feed = $3";
        let found = self
            .connection()
            .await?
            .rows(FIND, (flow, name, feed))
            .await?;
        Ok(found.first().map(|row| row.get(0)).transpose()?)
    }

    async fn begin_run(&self, spool: i64) -> StoreResult<(FeedRun, RunStart)> {
        const FENCE: &str = "update flowx.spool set generation = generation + 1, written = tail, written_bytes = tail_bytes
            where id = $1 returning generation, token, accepts_loss, tail";
        const DISCARD: &str = "delete from flowx.chunk where spool = $1 and last > $2";
        const NOTES: &str = "select name, body from flowx.note where spool = $1";
        let mut sql = self.spool_transaction().await?;
        let row = sql.rows(FENCE, (spool,)).await?.pop().ok_or_else(gone)?;
        sql.run(DISCARD, (spool, count(&row, 3)?)).await?;
        let notes = sql.rows(NOTES, (spool,)).await?;
        sql.commit().await?;
        let notes = notes.iter().map(|note| Ok((note.get(0)?, note.get(1)?)));
        let start = RunStart {
            token: row.get(1)?,
            notes: notes.collect::<Result<_, SqlError>>()?,
            accepts_loss: row.get(2)?,
        };
        let generation = row.get(0)?;
        Ok((FeedRun { spool, generation }, start))
    }

    async fn stage(&self, run: FeedRun, records: &Records) -> StoreResult<()> {
        let mut sql = self.spool_transaction().await?;
        append(&mut sql, run.spool, Some(run.generation), records).await?;
        Ok(sql.commit().await?)
    }

    async fn commit_batch(&self, run: FeedRun, batch: &Batch) -> StoreResult<u64> {
        const REPORT: &str = "update flowx.spool set gaps = gaps + $2, dropped = dropped + $3, hold = coalesce($4, hold),
            accepts_loss = accepts_loss * $5 where id = $1";
        let hold = batch.hold.as_ref().map(json).transpose()?;
        let still_accepts = i64::from(!batch.is_caught_up);
        let mut sql = self.spool_transaction().await?;
        append(&mut sql, run.spool, Some(run.generation), &batch.records).await?;
        write_notes(&mut sql, run.spool, batch).await?;
        sql.run(
            REPORT,
            (run.spool, batch.gaps, batch.dropped, hold, still_accepts),
        )
        .await?;
        let (bytes, _) = publish(&mut sql, run.spool).await?;
        sql.commit().await?;
        Ok(bytes)
    }

    async fn deliver(
        &self,
        spools: &[i64],
        records: &Records,
        max_unread: u64,
    ) -> StoreResult<bool> {
        // Nodes lock the rows in one order.
        let mut spools = spools.to_vec();
        spools.sort_unstable();
        let mut sql = self.spool_transaction().await?;
        for spool in spools {
            append(&mut sql, spool, None, records).await?;
            let (_, unread) = publish(&mut sql, spool).await?;
            if unread > max_unread + records.as_bytes().len() as u64 {
                sql.rollback().await?;
                return Ok(false);
            }
        }
        sql.commit().await?;
        Ok(true)
    }

    async fn read_spool(&self, spool: i64, after: u64, bytes: usize) -> StoreResult<SpoolPage> {
        const ENDS: &str = "select removed, removed_arrived, tail, tail_arrived, tail_bytes from flowx.spool where id = $1";
        const CHUNKS: &str = "select last, arrived, record_count, bytes_through, body from (
                select * from flowx.chunk where spool = $1 and last > $2 and last <= $3 order by last limit $5
            ) as following where bytes_through <= $4 + (
                select bytes_through from flowx.chunk where spool = $1 and last > $2 order by last limit 1
            ) order by last";
        let mut sql = self.connection().await?;
        let ends = sql.rows(ENDS, (spool,)).await?.pop().ok_or_else(gone)?;
        let mut page = SpoolPage {
            removed: mark(&ends, 0)?,
            tail: mark(&ends, 2)?,
            tail_bytes: count(&ends, 4)?,
            chunks: Vec::new(),
        };
        if after >= page.tail.ordinal {
            return Ok(page);
        }
        let bounds = (spool, after, page.tail.ordinal, bytes, CHUNKS_AT_ONCE);
        for row in sql.rows(CHUNKS, bounds).await? {
            page.chunks.push(Chunk {
                last: mark(&row, 0)?,
                count: count(&row, 2)?,
                bytes_through: count(&row, 3)?,
                body: row.get(4)?,
            });
        }
        Ok(page)
    }

    async fn release_spool(
        &self,
        spool: i64,
        resume: u64,
        settled: u64,
        arrived_by: i64,
    ) -> StoreResult<()> {
        const LAST: &str = "select last, arrived, bytes_through from flowx.chunk where spool = $1 and last <= $2 order by last desc limit 1";
        // Arrivals only rise. A search from the oldest chunk ends soon, however many are kept.
        const FIRST_KEPT: &str = "select last from flowx.chunk where spool = $1 and last <= $2 and arrived > $3 order by last limit 1";
        const READ: &str =
            "update flowx.spool set read_bytes = $2 where id = $1 and read_bytes < $2";
        const MOVE: &str = "update flowx.spool set removed = $2, removed_arrived = $3 where id = $1 and removed < $2";
        const DELETE: &str = "delete from flowx.chunk where spool = $1 and last <= $2";
        let mut sql = self.spool_transaction().await?;
        if let Some(read) = sql.rows(LAST, (spool, settled)).await?.pop() {
            sql.run(READ, (spool, count(&read, 2)?)).await?;
        }
        let through = match sql
            .rows(FIRST_KEPT, (spool, resume, arrived_by))
            .await?
            .pop()
        {
            Some(kept) => count(&kept, 0)? - 1,
            None => resume,
        };
        if let Some(finished) = sql.rows(LAST, (spool, through)).await?.pop() {
            let last = mark(&finished, 0)?;
            sql.run(MOVE, (spool, last.ordinal, last.arrived)).await?;
            sql.run(DELETE, (spool, last.ordinal)).await?;
        }
        Ok(sql.commit().await?)
    }
}
