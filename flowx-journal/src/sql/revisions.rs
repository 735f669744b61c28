//! The rows of the windows that run more than once.

use std::collections::HashMap;

use flowx::Run;
use flowx_engine::chain::EmittingRun;
use flowx_engine::windowing::{Addition, Kept, RecordId, Snapshot};
use uuid::Uuid;

use super::store::{from_json, one, state_named};
use super::transaction::json;
use super::{Row, Sql, SqlError, SqlFault};
use crate::store::{LatestRun, RevisedWindow, RevisionWrite, RunWrite, ShareId, Unrevised};

const WATERMARK: &str =
    "(select watermark from flowx.checkpoint where subscription = $1 and share = $2)";

/// What a reset deletes. Its windows get new ids, so nothing could build on these.
pub(super) const RESET: [&str; 6] = [
    "delete from flowx.log where instance in (select latest from flowx.revised where subscription = $1 and run = 'early')",
    "delete from flowx.instance where id in (select latest from flowx.revised where subscription = $1 and run = 'early')",
    "delete from flowx.revision where instance in (select latest from flowx.revised where subscription = $1 and run = 'early')",
    "delete from flowx.revised where subscription = $1",
    "delete from flowx.addition where subscription = $1",
    "delete from flowx.closed_ids where subscription = $1",
];

pub(super) fn run_named(name: &str) -> Result<Run, SqlError> {
    let run = Run::ALL.iter().find(|run| run.as_str() == name);
    run.copied()
        .ok_or_else(|| SqlError::misuse("a window has an unknown kind of run"))
}

/// Stores what a snapshot has for corrections.
pub(super) async fn add(
    sql: &mut Sql,
    share: ShareId,
    snapshot: &Snapshot,
) -> Result<(), SqlError> {
    const ADDITIONS: &str = "insert into flowx.addition (subscription, share, window_id, window_start, window_end, key, lane, through, records, digest, version, body)
        values [($1, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)]";
    const IDS: &str = "insert into flowx.closed_ids (subscription, share, first_time, last_time, keep_until, body) values [($1, $2, ?, ?, ?, ?)]";
    let mut additions = Vec::new();
    for addition in &snapshot.additions {
        additions.push((
            addition.share,
            addition.window,
            addition.bounds.0,
            addition.bounds.1,
            &addition.key,
            addition.lane,
            json(&addition.through)?,
            addition.count,
            addition.digest.cast_signed(),
            &addition.kept.version,
            &addition.kept.body,
        ));
    }
    sql.for_each(ADDITIONS, (share.subscription,), additions)
        .await?;
    let chunks = snapshot.ids.iter();
    let chunks = chunks.map(|ids| (ids.times.0, ids.times.1, ids.keep_until, &ids.body));
    let chunks = Vec::from_iter(chunks);
    sql.for_each(IDS, (share.subscription, share.number), chunks)
        .await
        .map(drop)
}

/// Deletes instances with their logs, and returns how many there were that meet a condition.
async fn delete_instances(sql: &mut Sql, ids: &[Uuid], condition: &str) -> Result<usize, SqlError> {
    let ids = Vec::from_iter(ids.iter().map(|id| (*id,)));
    for table in ["log", "revision", "parking"] {
        let delete = format!("delete from flowx.{table} where instance in ([?])");
        sql.for_each(&delete, (), ids.clone()).await?;
    }
    let delete = format!("delete from flowx.instance where id in ([?]) {condition} returning id");
    Ok(sql.for_each(&delete, (), ids).await?.len())
}

pub(super) async fn note_runs(
    sql: &mut Sql,
    share: ShareId,
    runs: &[&RunWrite],
) -> Result<(), SqlError> {
    const EARLY: &str = "select latest from flowx.revised where run = 'early' and id in ([?])";
    const LATEST: &str = "insert into flowx.revised (subscription, share, id, latest, run, revision, records, digest, keep_until, version, body)
        values [($1, $2, ?, ?, ?, ?, ?, ?, ?, ?, ?)]
        on conflict (id) do update set latest = excluded.latest, run = excluded.run, revision = excluded.revision,
            records = excluded.records, digest = excluded.digest, version = excluded.version, body = excluded.body";
    const LISTED: &str = "insert into flowx.revision (instance, run, revision, window_start, window_end) values [(?, ?, ?, ?, ?)]";
    let is_first = |run: &RunWrite| run.window.revision() == 0;
    let later = runs.iter().filter(|run| !is_first(run));
    let later = Vec::from_iter(later.map(|run| (run.window_id,)));
    let early = sql.for_each(EARLY, (), later).await?;
    let early = early.iter().map(|row| row.get(0));
    let early = early.collect::<Result<Vec<_>, _>>()?;
    delete_instances(sql, &early, "").await?;

    let mut latest = Vec::new();
    let mut listed = Vec::new();
    for run in runs {
        let window = run.window;
        let kept = run.kept.as_ref();
        latest.push((
            run.window_id,
            run.instance,
            window.run().as_str(),
            window.revision(),
            run.count,
            run.digest.cast_signed(),
            run.keep_until,
            kept.map(|kept| &kept.version),
            kept.map(|kept| &kept.body),
        ));
        if !(is_first(run) && window.run() == Run::OnTime) {
            listed.push((
                run.instance,
                window.run().as_str(),
                window.revision(),
                window.start().as_micros(),
                window.end().as_micros(),
            ));
        }
    }
    sql.for_each(LATEST, (share.subscription, share.number), latest)
        .await?;
    sql.for_each(LISTED, (), listed).await.map(drop)
}

pub(super) async fn queue(
    sql: &mut Sql,
    share: ShareId,
    write: &RevisionWrite,
) -> Result<(), SqlError> {
    const QUEUE: &str = "insert into flowx.instance (subscription, share, flow_version, id, key, window_start, window_end, records, digest, input, state, started_at)
        values [($1, $2, $3, ?, ?, ?, ?, ?, ?, ?, 'queued', {now})]";
    const COVER: &str = "delete from flowx.addition where seq in ([?])";
    const RESTATE: &str = "insert into flowx.restated (window_half, revision) values [(?, ?)]
        on conflict (window_half) do update set revision = excluded.revision";
    let parked = delete_instances(sql, &write.superseded, "and state = 'parked'").await?;
    if parked < write.superseded.len() {
        return Err(SqlError::new(
            SqlFault::Outage,
            "an instance was redriven just as its window was recomputed",
        ));
    }
    let runs = Vec::from_iter(write.runs.iter().map(|queued| &queued.run));
    note_runs(sql, share, &runs).await?;
    let mut instances = Vec::new();
    let mut restated = Vec::new();
    for queued in &write.runs {
        let run = &queued.run;
        instances.push((
            run.instance,
            &queued.key,
            run.window.start().as_micros(),
            run.window.end().as_micros(),
            run.count,
            run.digest.cast_signed(),
            &queued.input,
        ));
        let stamped = EmittingRun::of(run.instance, Some(run.window));
        restated.extend(write.restates.then_some((stamped.window, stamped.revision)));
    }
    let shared = (share.subscription, share.number, &write.flow_version);
    sql.for_each(QUEUE, shared, instances).await?;
    sql.for_each(RESTATE, (), restated).await?;
    let covered = Vec::from_iter(write.covered.iter().map(|seq| (*seq,)));
    sql.for_each(COVER, (), covered).await.map(drop)
}

pub(super) async fn latest_run(
    sql: &mut Sql,
    window: Uuid,
) -> Result<Option<(Run, u32)>, SqlError> {
    const LATEST: &str = "select run, revision from flowx.revised where id = $1";
    let read = |row: Row| {
        Ok((
            run_named(&row.get::<String>(0)?)?,
            row.get::<i64>(1)? as u32,
        ))
    };
    sql.rows(LATEST, (window,))
        .await?
        .pop()
        .map(read)
        .transpose()
}

pub(super) async fn revised(sql: &mut Sql, ids: &[Uuid]) -> Result<Vec<RevisedWindow>, SqlError> {
    const LATEST: &str = "select id, latest, run, revision, records, digest, version, body from flowx.revised where id in ([?])";
    const STATES: &str = "select id, state from flowx.instance where id in ([?])";
    const ADDITIONS: &str = "select window_id, seq, window_start, window_end, key, share, lane, through, records, digest, version, body
        from flowx.addition where window_id in ([?]) order by seq";
    let each = Vec::from_iter(ids.iter().map(|id| (*id,)));
    let mut windows = HashMap::<Uuid, RevisedWindow>::new();
    let mut instances = HashMap::<Uuid, Uuid>::from_iter(ids.iter().map(|id| (*id, *id)));
    for row in sql.for_each(LATEST, (), each.clone()).await? {
        let id = row.get(0)?;
        instances.remove(&id);
        instances.insert(row.get(1)?, id);
        let kept = row.get::<Option<String>>(6)?.zip(row.get(7)?);
        windows.entry(id).or_default().latest = Some(LatestRun {
            run: run_named(&row.get::<String>(2)?)?,
            revision: row.get::<i64>(3)? as u32,
            count: row.get::<i64>(4)?.cast_unsigned(),
            digest: row.get::<i64>(5)?.cast_unsigned(),
            kept: kept.map(|(version, body)| Kept { version, body }),
        });
    }
    let latest = Vec::from_iter(instances.keys().map(|id| (*id,)));
    for row in sql.for_each(STATES, (), latest).await? {
        let instance = row.get(0)?;
        let state = state_named(&row.get::<String>(1)?);
        windows.entry(instances[&instance]).or_default().instance = Some((instance, state));
    }
    for row in sql.for_each(ADDITIONS, (), each).await? {
        let addition = Addition {
            window: row.get(0)?,
            bounds: (row.get(2)?, row.get(3)?),
            key: row.get(4)?,
            share: row.get::<i64>(5)? as i32,
            lane: row.get::<i64>(6)? as u16,
            through: from_json(&row.get::<String>(7)?)?,
            count: row.get::<i64>(8)?.cast_unsigned(),
            digest: row.get::<i64>(9)?.cast_unsigned(),
            kept: Kept {
                version: row.get(10)?,
                body: row.get(11)?,
            },
        };
        let window = windows.entry(addition.window).or_default();
        window.additions.push((row.get(1)?, addition));
    }
    let in_order = ids.iter().map(|id| windows.remove(id).unwrap_or_default());
    Ok(in_order.collect())
}

pub(super) async fn unrevised(
    sql: &mut Sql,
    share: ShareId,
    limit: usize,
) -> Result<Unrevised, SqlError> {
    const STATE: &str = "coalesce((select i.state from flowx.revised w join flowx.instance i on i.id = w.latest where w.id = a.window_id), 'finished')";
    const OWN: &str = "from flowx.addition a where a.subscription = $1 and a.share = $2";
    let firsts = format!(
        "select (select a.window_end {OWN} and {STATE} <> 'parked' order by a.window_end limit 1),
            (select min(window_end) from flowx.instance where subscription = $1 and share = $2 and state = 'queued'),
            exists (select 1 {OWN})"
    );
    let due = format!(
        "select a.window_id {OWN} and a.window_end <= {WATERMARK} and {STATE} = 'finished' order by a.window_end, a.seq limit $3"
    );
    let row = one(sql
        .rows(&firsts, (share.subscription, share.number))
        .await?)?;
    let added: Option<i64> = row.get(0)?;
    let queued: Option<i64> = row.get(1)?;
    let mut unrevised = Unrevised {
        due: Vec::new(),
        has_additions: row.get(2)?,
        has_queued: queued.is_some(),
        first_end: added.into_iter().chain(queued).min(),
    };
    if added.is_some() && limit > 0 {
        for row in sql
            .rows(&due, (share.subscription, share.number, limit))
            .await?
        {
            let id = row.get(0)?;
            if !unrevised.due.contains(&id) {
                unrevised.due.push(id);
            }
        }
    }
    Ok(unrevised)
}

pub(super) async fn closed_ids(
    sql: &mut Sql,
    share: ShareId,
    ids: &[RecordId],
) -> Result<Vec<RecordId>, SqlError> {
    const SPANS: &str = "select seq, first_time, last_time from flowx.closed_ids where subscription = $1 and share = $2 and last_time >= $3 and first_time <= $4";
    const BODY: &str = "select body from flowx.closed_ids where seq = $1";
    let Some((first, last)) = ids.first().zip(ids.last()) else {
        return Ok(Vec::new());
    };
    let mut found = Vec::new();
    let params = (share.subscription, share.number, first.time(), last.time());
    for span in sql.rows(SPANS, params).await? {
        let times: (i64, i64) = (span.get(1)?, span.get(2)?);
        let from = ids.partition_point(|id| id.time() < times.0);
        let to = ids.partition_point(|id| id.time() <= times.1);
        if from < to
            && let Some(row) = sql.rows(BODY, (span.get::<i64>(0)?,)).await?.pop()
        {
            let body: Vec<u8> = row.get(0)?;
            found.extend(ids[from..to].iter().filter(|id| id.is_in(&body)));
        }
    }
    Ok(found)
}

/// Deletes what was kept of windows that take no more corrections, and returns how many rows that were.
pub(super) async fn prune(sql: &mut Sql, share: ShareId, limit: usize) -> Result<u64, SqlError> {
    const RAISE_FLOOR: &str =
        "insert into flowx.revision_floor as kept (subscription, revision) values ($1, $2)
        on conflict (subscription) do update set revision = $2 where kept.revision < $2";
    // A repair may have run the window since it was found.
    const FORGET: &str = "delete from flowx.revised where revision <= $1 and id in ([?])
        and not exists (select 1 from flowx.instance i where i.id = latest and i.state <> 'finished')";
    let over = format!(
        "select w.id, w.revision from flowx.revised w where w.subscription = $1 and w.share = $2 and w.keep_until < {WATERMARK}
            and not exists (select 1 from flowx.addition a where a.window_id = w.id)
            and not exists (select 1 from flowx.instance i where i.id = w.latest and i.state <> 'finished')
        order by w.keep_until limit $3"
    );
    let ids = format!(
        "delete from flowx.closed_ids where seq in (select seq from flowx.closed_ids
            where subscription = $1 and share = $2 and keep_until < {WATERMARK} limit $3)"
    );
    let params = (share.subscription, share.number, limit);
    let mut windows = Vec::new();
    let mut highest = 0_i64;
    for row in sql.rows(&over, params).await? {
        windows.push((row.get::<Uuid>(0)?,));
        highest = highest.max(row.get(1)?);
    }
    if highest > 0 {
        sql.run(RAISE_FLOOR, (share.subscription, highest)).await?;
    }
    let count = windows.len() as u64;
    sql.for_each(FORGET, (highest,), windows).await?;
    Ok(count.max(sql.run(&ids, params).await?))
}
