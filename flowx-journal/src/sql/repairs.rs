//! The rows through which operators ask for repairs, and hosts carry them out.

use std::collections::HashMap;
use std::ops::Range;

use async_trait::async_trait;
use flowx::Position;
use uuid::Uuid;

use super::store::from_json;
use super::transaction::json;
use super::{Database, Row, Sql, SqlError};
use crate::store::{
    MAX_RESUBMITTED, PastRun, Repair, RepairKind, RepairWrite, Repairs, ShareId, StoreResult,
};

/// What a reset deletes. The subscription then makes again the repairs that flows upstream have asked for.
pub(super) const RESET: [&str; 3] = [
    "delete from flowx.repair where subscription = $1 and kind <> 'restated'",
    "delete from flowx.repair_progress where subscription = $1",
    "delete from flowx.skip where subscription = $1",
];

/// Has the flows downstream take in the events of a recomputed window, when that is redriven.
pub(super) const RESTATE_REDRIVEN: &str =
    "insert into flowx.repair (subscription, kind, from_time, to_time, requested_at)
    select i.subscription, 'restated', i.window_start, i.window_end, {now}
    from flowx.instance i join flowx.revision r on r.instance = i.id where i.id = $1 and r.run = 'recomputed'";

pub(super) fn kind_named(name: &str) -> Result<RepairKind, SqlError> {
    let kind = RepairKind::ALL.iter().find(|kind| kind.as_str() == name);
    kind.copied()
        .ok_or_else(|| SqlError::misuse("a repair has an unknown kind"))
}

pub(super) async fn write(
    sql: &mut Sql,
    share: ShareId,
    step: &RepairWrite,
) -> Result<(), SqlError> {
    const PROGRESS: &str = "insert into flowx.repair_progress (subscription, share, repair, has_ended, body) values ($1, $2, $3, $4, $5)
        on conflict (subscription, share, repair) do update set has_ended = $4, body = $5";
    const UNLIST: &str = "delete from flowx.rejected where seq in ([?])";
    const UNSKIP: &str = "delete from flowx.skip where subscription = $1 and position in ([?])";
    const RESTATE: &str = "insert into flowx.repair (subscription, kind, from_time, to_time, requested_at) values ($1, 'restated', $2, $3, {now})";
    let progress = (
        share.subscription,
        share.number,
        step.repair,
        i64::from(step.progress.has_ended),
        json(&step.progress)?,
    );
    sql.run(PROGRESS, progress).await?;
    let mut rows = Vec::new();
    let mut positions = Vec::new();
    for (seq, position) in &step.taken_in {
        rows.push((*seq,));
        positions.push((json(position)?,));
    }
    sql.for_each(UNLIST, (), rows).await?;
    sql.for_each(UNSKIP, (share.subscription,), positions)
        .await?;
    if let Some(times) = &step.restated {
        sql.run(RESTATE, (share.subscription, times.start, times.end))
            .await?;
    }
    Ok(())
}

/// Keeps the record on which a fold has failed, in place of any other that an operator has not accepted.
pub(super) async fn note_culprit(
    sql: &mut Sql,
    subscription: i64,
    record: Position,
) -> Result<(), SqlError> {
    const FORGET: &str = "delete from flowx.skip where subscription = $1 and is_accepted = 0";
    const KEEP: &str = "insert into flowx.skip (subscription, position, is_accepted) values ($1, $2, 0) on conflict do nothing";
    sql.run(FORGET, (subscription,)).await?;
    sql.run(KEEP, (subscription, json(&record)?))
        .await
        .map(drop)
}

fn repair(row: &Row) -> Result<Repair, SqlError> {
    let progress = row.get::<Option<String>>(5)?;
    let progress = progress.as_deref().map(from_json).transpose()?;
    Ok(Repair {
        id: row.get(0)?,
        kind: kind_named(&row.get::<String>(1)?)?,
        times: row.get(2)?..row.get(3)?,
        reason: row.get(4)?,
        progress: progress.unwrap_or_default(),
    })
}

#[async_trait]
impl Repairs for Database {
    async fn unended(&self, share: ShareId, streams: &[&str]) -> StoreResult<Vec<Repair>> {
        const UNENDED: &str = "select r.id, r.kind, r.from_time, r.to_time, r.reason, p.body from flowx.repair r
            left join flowx.repair_progress p on p.subscription = $1 and p.share = $2 and p.repair = r.id
            where coalesce(p.has_ended, 0) = 0 and (
                (r.kind <> 'restated' and r.subscription = $1)
                or (r.kind = 'restated' and r.subscription in (select subscription from flowx.emits where stream in ([?]))
                    and not exists (select 1 from flowx.instance i where i.subscription = r.subscription and i.state = 'queued'
                        and i.window_start < r.to_time and i.window_end > r.from_time)))";
        let streams = Vec::from_iter(streams.iter().map(|stream| (*stream,)));
        let mut sql = self.connection().await?;
        let shared = (share.subscription, share.number);
        let rows = sql.for_each(UNENDED, shared, streams).await?;
        let mut repairs = rows.iter().map(repair).collect::<Result<Vec<_>, _>>()?;
        repairs.sort_by_key(|repair| repair.id);
        repairs.dedup_by_key(|repair| repair.id);
        Ok(repairs)
    }

    async fn past_runs(&self, share: ShareId, ends: Range<i64>) -> StoreResult<Vec<PastRun>> {
        const PAST: &str = "select i.key, i.window_start, i.window_end, i.records, i.digest
            from flowx.instance i left join flowx.revision r on r.instance = i.id
            where i.subscription = $1 and i.share = $2 and i.window_end > $3 and i.window_end <= $4
            order by i.started_at, coalesce(r.revision, 0)";
        let params = (share.subscription, share.number, ends.start, ends.end);
        let mut sql = self.connection().await?;
        // A bundled run is its window's first.
        let bundled = super::bundles::ending_in(&mut sql, share, &ends).await?;
        let rows = sql.rows(PAST, params).await?;
        let run = |row: Row| {
            Ok(PastRun {
                key: row.get(0)?,
                bounds: (row.get(1)?, row.get(2)?),
                count: row.get::<i64>(3)?.cast_unsigned(),
                digest: row.get::<i64>(4)?.cast_unsigned(),
            })
        };
        let runs = bundled.into_iter().map(Ok).chain(rows.into_iter().map(run));
        runs.collect()
    }

    async fn has_early_runs(&self, subscription: i64) -> StoreResult<bool> {
        const EARLY: &str =
            "select 1 from flowx.revised where subscription = $1 and run = 'early' limit 1";
        let mut sql = self.connection().await?;
        Ok(!sql.rows(EARLY, (subscription,)).await?.is_empty())
    }

    async fn revision_floor(&self, subscription: i64) -> StoreResult<u32> {
        const FLOOR: &str = "select revision from flowx.revision_floor where subscription = $1";
        let rows = self
            .connection()
            .await?
            .rows(FLOOR, (subscription,))
            .await?;
        Ok(rows.first().map_or(Ok(0), |row| row.get::<i64>(0))? as u32)
    }

    async fn restated(&self, windows: &[i64]) -> StoreResult<HashMap<i64, u32>> {
        const RESTATED: &str =
            "select window_half, revision from flowx.restated where window_half in ([?])";
        let windows = Vec::from_iter(windows.iter().map(|window| (*window,)));
        let mut sql = self.connection().await?;
        let rows = sql.for_each(RESTATED, (), windows).await?;
        let read = |row: &Row| Ok((row.get(0)?, row.get::<i64>(1)? as u32));
        rows.iter().map(read).collect()
    }

    async fn rejected_positions(
        &self,
        subscription: &str,
        reason: Option<&str>,
    ) -> StoreResult<HashMap<Position, i64>> {
        const LISTED: &str = "select seq, lane, position from flowx.rejected where subscription = $1 and ($2 is null or reason = $2) order by seq limit $3";
        let params = (subscription, reason, MAX_RESUBMITTED);
        let mut positions = HashMap::new();
        for row in self.connection().await?.rows(LISTED, params).await? {
            let position = Position::parse(row.get::<i64>(1)? as u16, &row.get::<String>(2)?);
            positions.extend(position.zip(Some(row.get::<i64>(0)?)));
        }
        Ok(positions)
    }

    async fn skipped(&self, subscription: i64) -> StoreResult<Vec<Position>> {
        const SKIPPED: &str =
            "select position from flowx.skip where subscription = $1 and is_accepted = 1";
        let rows = self
            .connection()
            .await?
            .rows(SKIPPED, (subscription,))
            .await?;
        let read = |row: &Row| Ok(from_json(&row.get::<String>(0)?)?);
        rows.iter().map(read).collect()
    }

    async fn is_to_be_parked(&self, instance: Uuid) -> StoreResult<bool> {
        const ASKED: &str = "select 1 from flowx.parking where instance = $1";
        let rows = self.connection().await?.rows(ASKED, (instance,)).await?;
        Ok(!rows.is_empty())
    }
}
