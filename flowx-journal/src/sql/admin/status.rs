//! Reads the rows from which a status is composed.

use super::instances::subscriptions;
use super::{Admin, LABEL, number};
use crate::Error;
use crate::sql::store::from_json;
use crate::sql::{Row, Sql, SqlError};
use crate::status::report::{Halt, Outline};
use crate::status::survey::{LeaseRow, NodeRow, ShareRow, SubscriptionRow, Survey};
use crate::status::{FeedStatus, SinkStatus, Status, compose};
use crate::store::RepairProgress;

impl Admin {
    /// How subscriptions stand, and what each is waiting for: all, those of a flow, or the one called `flow/name`.
    ///
    /// What running hosts report of themselves is at most 2 s old.
    pub async fn status(&self, subscription: Option<&str>) -> Result<Status, Error> {
        let mut sql = self.open().await?;
        let retired = "select id from flowx.subscription where name <> '' and outline is null and streams = '[]' and paused_at is null";
        let retired: Vec<i64> = sql
            .rows(retired, ())
            .await?
            .iter()
            .map(|row| row.get(0))
            .collect::<Result<_, _>>()?;
        let ids = subscriptions(&mut sql, subscription)
            .await?
            .into_iter()
            .map(|(id, _)| id);
        let ids: Vec<i64> = ids.filter(|id| !retired.contains(id)).collect();
        Ok(compose(&survey(&mut sql, &ids).await?))
    }

    /// The rows from which the status of these subscriptions is composed.
    ///
    /// A host that is starting may not have created the tables yet, and has no ids.
    pub async fn survey_of(&self, ids: &[i64]) -> Result<Survey, SqlError> {
        let mut sql = self.0.connection().await?;
        match ids {
            [] => Ok(Survey {
                now: number(&mut sql, "select {now}", ()).await?,
                ..Survey::default()
            }),
            _ => survey(&mut sql, ids).await,
        }
    }
}

/// What another build wrote for a status may not read, and a status is still worth having.
fn leniently<T: serde::de::DeserializeOwned>(
    row: &Row,
    index: usize,
) -> Result<Option<T>, SqlError> {
    Ok(row
        .get::<Option<String>>(index)?
        .and_then(|text| from_json(&text).ok()))
}

async fn survey(sql: &mut Sql, ids: &[i64]) -> Result<Survey, SqlError> {
    const NODES: &str = "select holder, node, renewed_at, subscriptions, report from flowx.node where expires_at > {now}";
    // Read first, so that no lease seems expired for having been read early.
    let mut survey = Survey {
        now: number(sql, "select {now}", ()).await?,
        ..Survey::default()
    };
    for id in ids {
        survey.subscriptions.extend(subscription(sql, *id).await?);
    }
    survey.upstream = upstream_of(sql, &survey.subscriptions).await?;
    for row in sql.rows(NODES, ()).await? {
        survey.nodes.push(NodeRow {
            holder: row.get(0)?,
            name: row.get(1)?,
            renewed_at: row.get(2)?,
            offers: leniently(&row, 3)?.unwrap_or_default(),
            reports: leniently(&row, 4)?.unwrap_or_default(),
            is_local: false,
        });
    }
    Ok(survey)
}

/// The rows of the deployed subscriptions that feed these, at any depth.
async fn upstream_of(
    sql: &mut Sql,
    rows: &[SubscriptionRow],
) -> Result<Vec<SubscriptionRow>, SqlError> {
    const FEEDERS: &str = "select id from flowx.emits join flowx.subscription on id = subscription where stream = $1 and state in ('emits', 'cuts') and outline is not null";
    let mut inputs: Vec<_> = rows
        .iter()
        .flat_map(|row| row.outline.inputs.clone())
        .collect();
    let mut found = Vec::<SubscriptionRow>::new();
    while let Some(input) = inputs.pop() {
        for feeder in sql.rows(FEEDERS, (&input.port.stream,)).await? {
            let id = feeder.get(0)?;
            if rows.iter().chain(&found).all(|known| known.id != id)
                && let Some(row) = subscription(sql, id).await?
            {
                inputs.extend(row.outline.inputs.clone());
                found.push(row);
            }
        }
    }
    Ok(found)
}

/// Counts a subscription's rows of this kind, up to 100,000.
pub(super) fn count(table: &str, condition: &str) -> String {
    format!(
        "(select count(*) from (select 1 from flowx.{table} where subscription = $1 and {condition} limit 100000) as found)"
    )
}

async fn subscription(sql: &mut Sql, id: i64) -> Result<Option<SubscriptionRow>, SqlError> {
    const SHARES: &str = "select l.share, l.holder, l.node, l.expires_at, c.body, c.written_at, c.stop_code, c.stop_message, c.stop_lane, c.accepted_loss is not null
        from flowx.lease l left join flowx.checkpoint c on c.subscription = l.subscription and c.share = l.share where l.subscription = $1 order by l.share";
    let whole = format!(
        "select {LABEL}, outline, paused_at, declaration is null, refusal, {}, {}, {},
            (select min(first_end) from flowx.partial where subscription = $1),
            (select last_end from flowx.partial where subscription = $1 order by first_end limit 1)
        from flowx.subscription s where id = $1 and continues is null",
        count("instance", "state = 'queued'"),
        count("instance", "state = 'parked'"),
        count("outbox", "relayed_at is null"),
    );
    let Some(row) = sql.rows(&whole, (id,)).await?.pop() else {
        return Ok(None);
    };
    let [queued, parked, unsent] =
        [row.get::<i64>(5)?, row.get(6)?, row.get(7)?].map(|count| count as u64);
    Ok(Some(SubscriptionRow {
        id,
        outline: leniently(&row, 1)?.unwrap_or(Outline {
            name: row.get(0)?,
            ..Outline::default()
        }),
        paused_at: row.get(2)?,
        is_reset: row.get(3)?,
        refusal: leniently(&row, 4)?,
        local_stop: None,
        shares: sql
            .rows(SHARES, (id,))
            .await?
            .iter()
            .map(share)
            .collect::<Result<_, _>>()?,
        queued,
        parked,
        unsent,
        refused_repair: refused_repair(sql, id).await?,
        sinks: sinks(sql, id).await?,
        feeds: feeds(sql, id).await?,
        searching: None,
        partial_ends: [row.get::<Option<i64>>(8)?, row.get(9)?]
            .into_iter()
            .flatten()
            .collect(),
    }))
}

/// An operator hears of a repair that they have asked for, but nobody of one that came from upstream.
async fn refused_repair(sql: &mut Sql, id: i64) -> Result<Option<i64>, SqlError> {
    const LATEST: &str = "select r.id, p.body from flowx.repair_progress p join flowx.repair r on r.id = p.repair
        where p.subscription = $1 and r.kind = 'restated' and r.id = (select max(repair) from flowx.repair_progress where subscription = $1)";
    for row in sql.rows(LATEST, (id,)).await? {
        let progress: Option<RepairProgress> = leniently(&row, 1)?;
        if progress.is_some_and(|progress| progress.refusal.is_some()) {
            return row.get(0).map(Some);
        }
    }
    Ok(None)
}

pub(super) async fn feeds(sql: &mut Sql, id: i64) -> Result<Vec<FeedStatus>, SqlError> {
    const FEEDS: &str = "select feed, tail - removed, gaps, dropped, hold from flowx.spool where subscription = $1 order by feed";
    let status = |row: &Row| {
        Ok(FeedStatus {
            name: row.get(0)?,
            spooled: row.get::<i64>(1)? as u64,
            gaps: row.get::<i64>(2)? as u64,
            dropped: row.get::<i64>(3)? as u64,
            hold: leniently(row, 4)?,
        })
    };
    sql.rows(FEEDS, (id,)).await?.iter().map(status).collect()
}

async fn sinks(sql: &mut Sql, id: i64) -> Result<Vec<SinkStatus>, SqlError> {
    const COUNTS: &str = "select sink, cast(sum(waiting) as bigint), cast(sum(refused) as bigint) from (
            select * from (select sink, row_count as waiting, 0 as refused from flowx.parcel where subscription = $1 limit 100000) as p
            union all select * from (select sink, 0 as waiting, 1 as refused from flowx.refused where subscription = $1 limit 100000) as r
        ) as found group by sink order by sink";
    let status = |row: &Row| {
        Ok(SinkStatus {
            name: row.get(0)?,
            waiting: row.get::<i64>(1)? as u64,
            refused: row.get::<i64>(2)? as u64,
        })
    };
    sql.rows(COUNTS, (id,)).await?.iter().map(status).collect()
}

fn share(row: &Row) -> Result<ShareRow, SqlError> {
    let node = row.get::<Option<String>>(2)?.unwrap_or_default();
    let expires_at = row.get(3)?;
    let message = row.get::<Option<String>>(7)?.unwrap_or_default();
    let lane = row.get::<Option<i64>>(8)?.map(|lane| lane as u16);
    Ok(ShareRow {
        number: row.get::<i64>(0)? as i32,
        lease: row.get::<Option<_>>(1)?.map(|holder| LeaseRow {
            holder,
            node,
            expires_at,
        }),
        checkpoint: leniently(row, 4)?,
        written_at: row.get(5)?,
        stop: row.get::<Option<String>>(6)?.map(|code| Halt {
            at: None,
            code,
            message,
            lane,
            node: None,
        }),
        is_loss_accepted: row.get(9)?,
    })
}
