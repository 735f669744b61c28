//! The rows through which one flow follows another.

use flowx_engine::chain::Claim;

use super::store::{from_json, one};
use super::transaction::json;
use super::{Row, Sql, SqlError};
use crate::store::{Emitter, Port, Progress, ShareId, Upstream};

pub(super) const FORGET_PROMISES: &str =
    "update flowx.progress set promise = null where subscription = $1";

/// A stream that it no longer emits to keeps its row, since a flow downstream may have events yet to read.
pub(super) async fn declare(
    sql: &mut Sql,
    subscription: i64,
    emits: &[Port],
    state: &str,
) -> Result<(), SqlError> {
    const ADD: &str =
        "insert into flowx.emits (stream, subscription, partitions, state) values ($1, $2, $3, $4)
        on conflict (stream, subscription) do update set partitions = $3, state = $4";
    const OWN: &str = "select stream from flowx.emits where subscription = $1";
    const END: &str =
        "update flowx.emits set state = 'ended' where stream = $1 and subscription = $2";
    for port in emits {
        sql.run(ADD, (&port.stream, subscription, port.partitions, state))
            .await?;
    }
    for row in sql.rows(OWN, (subscription,)).await? {
        let stream: String = row.get(0)?;
        if emits.iter().all(|port| port.stream != stream) {
            sql.run(END, (stream, subscription)).await?;
        }
    }
    Ok(())
}

/// Reads a row that begins with `counters` and `promise`.
fn progress_in(row: &Row) -> Result<Progress, SqlError> {
    let counters = row
        .get::<Option<String>>(0)?
        .as_deref()
        .map(from_json)
        .transpose()?;
    let promise = row
        .get::<Option<String>>(1)?
        .as_deref()
        .map(from_json)
        .transpose()?;
    Ok(Progress {
        counters: counters.unwrap_or_default(),
        promise: promise.unwrap_or_default(),
    })
}

pub(super) async fn progress(sql: &mut Sql, share: ShareId) -> Result<Progress, SqlError> {
    const FIND: &str =
        "select counters, promise from flowx.progress where subscription = $1 and share = $2";
    let rows = sql.rows(FIND, (share.subscription, share.number)).await?;
    rows.first().map_or(Ok(Progress::default()), progress_in)
}

pub(super) async fn note_progress(
    sql: &mut Sql,
    share: ShareId,
    progress: &Progress,
    claim: Option<Claim>,
) -> Result<(), SqlError> {
    const STORE: &str = "insert into flowx.progress (subscription, share, counters, promise) values ($1, $2, $3, $4)
        on conflict (subscription, share) do update set counters = $3, promise = $4";
    const CLAIM: &str = "insert into flowx.claim (term, commits) values ($1, $2) on conflict (term) do update set commits = $2";
    let row = (
        share.subscription,
        share.number,
        json(&progress.counters)?,
        json(&progress.promise)?,
    );
    sql.run(STORE, row).await?;
    if let Some(Claim { term, commit }) = claim {
        sql.run(CLAIM, (term, commit)).await?;
    }
    Ok(())
}

pub(super) async fn commits_of(sql: &mut Sql, term: i64) -> Result<i64, SqlError> {
    const COMMITS: &str = "select coalesce(max(commits), 0) from flowx.claim where term = $1";
    one(sql.rows(COMMITS, (term,)).await?)?.get(0)
}

pub(super) async fn upstream(sql: &mut Sql, stream: &str) -> Result<Vec<Upstream>, SqlError> {
    // Where there is a merge, only that runs instances.
    const SHARES: &str = "select p.counters, p.promise, e.partitions, s.name = '', e.state,
            exists (select 1 from flowx.outbox o where o.subscription = s.id and o.share = l.share and o.relayed_at is null),
        exists (select 1 from flowx.outbox o where o.subscription = s.id and o.share = l.share and o.relayed_at is not null)
            and not exists (select 1 from flowx.receipt r where r.subscription = s.id and r.share = l.share)
        from flowx.emits e join flowx.subscription s on s.id = e.subscription
        join flowx.lease l on l.subscription = s.id
        left join flowx.progress p on p.subscription = s.id and p.share = l.share
        where e.stream = $1
            and (l.share < 0 or not exists (select 1 from flowx.lease m where m.subscription = s.id and m.share < 0))
        order by s.id, l.share";
    let share = |row: &Row| {
        let emitter = match (row.get(3)?, row.get::<String>(4)?.as_str()) {
            (true, _) | (_, "cuts") => Emitter::Callers,
            (false, "ended") => Emitter::Ended,
            (false, "retired") => Emitter::Retired,
            (false, _) => Emitter::Windows,
        };
        let partitions = row.get::<Option<i64>>(2)?.map(|count| count as u16);
        Ok(Upstream {
            port: Port {
                stream: stream.to_owned(),
                partitions,
            },
            emitter,
            progress: progress_in(row)?,
            has_unsent: row.get(5)?,
            lacks_receipts: row.get(6)?,
        })
    };
    sql.rows(SHARES, (stream,))
        .await?
        .iter()
        .map(share)
        .collect()
}
