//! A subscription's own row: finding it, creating it, beginning it anew after a reset, and handing it over.

use flowx_engine::trigger::Share;
use flowx_engine::windowing::NO_WATERMARK;

use super::store::{from_json, one};
use super::transaction::json;
use super::{Row, Sql, SqlError, chain, leases, spools};
use crate::store::{Declaration, Deploy, Registering, Relative, Subscription};

pub(super) async fn register(
    sql: &mut Sql,
    wanted: &Registering<'_>,
) -> Result<Subscription, SqlError> {
    const FIND: &str = "select first.id, first.name, first.streams, first.declaration, first.resets, first.declaration is null and first.paused_at is null
        from flowx.subscription named join flowx.subscription first on first.id = coalesce(named.continues, named.id)
        where named.flow = $1 and named.name = $2";
    const ADD: &str = "insert into flowx.subscription (flow, name, streams, declaration, continues)
        values ($1, $2, $3, $4, (select coalesce(continues, id) from flowx.subscription where flow = $1 and name = $5))
        on conflict (flow, name) do nothing";
    let flow = wanted.flow;
    let name = wanted.name;
    let mut found = sql.rows(FIND, (flow, name)).await?;
    if found.is_empty() {
        sql.run(
            ADD,
            (
                flow,
                name,
                json(&wanted.streams)?,
                json(wanted.declaration)?,
                wanted.renamed_from,
            ),
        )
        .await?;
        found = sql.rows(FIND, (flow, name)).await?;
    }
    let mut row = one(found)?;
    if row.get(5)? {
        begin_anew(sql, row.get(0)?, wanted).await?;
        row = one(sql.rows(FIND, (flow, name)).await?)?;
    }
    // While it is reset and paused, old and new hosts may both stand by, and any declaration will do.
    let declaration = row
        .get::<Option<String>>(3)?
        .as_deref()
        .map(from_json)
        .transpose()?;
    Ok(Subscription {
        id: row.get(0)?,
        first_name: row.get(1)?,
        resets: row.get(4)?,
        streams: from_json(&row.get::<String>(2)?)?,
        declaration: declaration.unwrap_or_else(|| wanted.declaration.clone()),
    })
}

/// The first host after a reset sets the declaration, which may have other shares than the last.
async fn begin_anew(sql: &mut Sql, id: i64, wanted: &Registering<'_>) -> Result<(), SqlError> {
    const DECLARE: &str = "update flowx.subscription set streams = $2, declaration = $3 where id = $1 and declaration is null and paused_at is null";
    sql.begin().await?;
    if sql
        .run(
            DECLARE,
            (id, json(&wanted.streams)?, json(wanted.declaration)?),
        )
        .await?
        == 1
        && let Some(first) = wanted.shares.first()
    {
        let all = wanted
            .shares
            .iter()
            .map(i32::to_string)
            .collect::<Vec<_>>()
            .join(", ");
        // Where there is a merge, only that runs instances.
        let running = if *first == Share::MERGE {
            first.to_string()
        } else {
            all.clone()
        };
        let stranded =
            format!("set share = {first} where subscription = {id} and share not in ({running})");
        let rearrange = format!(
            "delete from flowx.lease where subscription = {id} and share not in ({all});
             update flowx.instance {stranded} and state in ('parked', 'queued');
             update flowx.outbox {stranded} and relayed_at is null;
             update flowx.parcel {stranded};
             update flowx.epoch {stranded};
             update flowx.refused {stranded}"
        );
        sql.script(&rearrange).await?;
        leases::add(sql, id, wanted.shares).await?;
        sql.run(chain::FORGET_PROMISES, (id,)).await?;
    }
    sql.commit().await
}

pub(super) async fn relatives(sql: &mut Sql, flow: &str) -> Result<Vec<Relative>, SqlError> {
    const ALL: &str = "select named.name, first.id, first.name, first.resets, first.streams, first.declaration,
            exists (select 1 from flowx.instance where subscription = first.id)
            or exists (select 1 from flowx.bundle where subscription = first.id)
            or exists (select 1 from flowx.checkpoint where subscription = first.id and watermark > $2)
        from flowx.subscription named join flowx.subscription first on first.id = coalesce(named.continues, named.id)
        where named.flow = $1 and named.name <> '' order by named.id desc";
    let relative = |row: &Row| {
        let declaration = row
            .get::<Option<String>>(5)?
            .as_deref()
            .map(from_json)
            .transpose()?;
        let subscription = Subscription {
            id: row.get(1)?,
            first_name: row.get(2)?,
            resets: row.get(3)?,
            streams: from_json(&row.get::<String>(4)?)?,
            declaration: declaration.unwrap_or_default(),
        };
        Ok(Relative {
            name: row.get(0)?,
            subscription,
            has_run: row.get(6)?,
        })
    };
    sql.rows(ALL, (flow, NO_WATERMARK))
        .await?
        .iter()
        .map(relative)
        .collect()
}

pub(super) async fn seal(sql: &mut Sql, id: i64) -> Result<Option<i64>, SqlError> {
    leases::evict_expired(sql, id).await?;
    sql.begin().await?;
    let tokens = leases::fence_all(sql, id).await?;
    sql.commit().await?;
    Ok(tokens.map(|(_, after)| after))
}

pub(super) async fn hand_over(
    sql: &mut Sql,
    id: i64,
    seal: i64,
    declaration: &Declaration,
    successor: i64,
) -> Result<bool, SqlError> {
    const RETIRE: &str = "update flowx.subscription set declaration = $2, streams = '[]', outline = null, refusal = null, paused_at = null where id = $1";
    const END: &str = "update flowx.emits set state = 'ended' where subscription = $1";
    /// Ten minutes. A server loses only what it had not yet saved or replicated.
    const RECENT: i64 = 600_000_000;
    // Each goes to the share of the same number, or to the first if that runs no instances.
    const SHARE: &str = "(select case when min(l.share) < 0 or old.share < 0 or old.share > max(l.share) then min(l.share) else old.share end
        from flowx.lease l where l.subscription = $2)";
    let instances = format!(
        "update flowx.instance as old set subscription = $2, share = {SHARE} where subscription = $1 and state in ('parked', 'queued')"
    );
    // Recently relayed events go too, with their receipts, since their stream may yet lose them.
    let [events, receipts] = ["outbox", "receipt"].map(|table| {
        format!(
            "update flowx.{table} as old set subscription = $2, share = {SHARE} where subscription = $1 and (relayed_at is null or relayed_at > {{now}} - {RECENT})"
        )
    });
    let of_sinks = ["parcel", "epoch", "refused"].map(|table| format!("update flowx.{table} as old set subscription = $2, share = {SHARE} where subscription = $1"));
    sql.begin().await?;
    let tokens = leases::fence_all(sql, id).await?;
    if tokens.is_none_or(|(before, _)| before != seal) {
        // New tokens would break the seal of the node that came between.
        sql.rollback().await?;
        return Ok(false);
    }
    sql.run(RETIRE, (id, json(declaration)?)).await?;
    sql.run(END, (id,)).await?;
    sql.run(spools::HAND_OVER, (id, successor)).await?;
    for statement in [instances, events, receipts].into_iter().chain(of_sinks) {
        sql.run(&statement, (id, successor)).await?;
    }
    sql.commit().await.map(|()| true)
}

pub(super) async fn note_deploy(
    sql: &mut Sql,
    id: i64,
    deploy: Deploy<'_>,
) -> Result<(), SqlError> {
    let (statement, text) = match deploy {
        Deploy::Accepted {
            outline,
            emits,
            has_cuts,
        } => {
            chain::declare(sql, id, emits, if has_cuts { "cuts" } else { "emits" }).await?;
            (
                "update flowx.subscription set outline = $2, refusal = null where id = $1",
                outline,
            )
        }
        Deploy::Refused { refusal } => (
            "update flowx.subscription set refusal = $2 where id = $1",
            refusal,
        ),
    };
    sql.run(statement, (id, text)).await.map(drop)
}
