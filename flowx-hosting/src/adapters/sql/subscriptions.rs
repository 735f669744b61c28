//! A subscription's own row: finding it, creating it, and beginning it anew after a reset.

use flowx::__private::Share;

use super::store::{from_json, one};
use super::transaction::json;
use super::{Sql, SqlError, leases};
use crate::journal::{Deploy, Registering, Subscription};

pub(super) async fn register(sql: &mut Sql, wanted: &Registering<'_>) -> Result<Subscription, SqlError> {
    const FIND: &str = "select first.id, first.name, first.streams, first.declaration, first.resets, first.declaration is null and first.paused_at is null
        from flowx.subscription named join flowx.subscription first on first.id = coalesce(named.continues, named.id)
        where named.flow = $1 and named.name = $2";
    const ADD: &str = "insert into flowx.subscription (flow, name, streams, declaration, continues)
        values ($1, $2, $3, $4, (select coalesce(continues, id) from flowx.subscription where flow = $1 and name = $5))
        on conflict (flow, name) do nothing";
    let (flow, name) = (wanted.flow, wanted.name);
    let mut found = sql.rows(FIND, (flow, name)).await?;
    if found.is_empty() {
        sql.run(ADD, (flow, name, json(&wanted.streams)?, json(wanted.declaration)?, wanted.renamed_from))
            .await?;
        found = sql.rows(FIND, (flow, name)).await?;
    }
    let mut row = one(found)?;
    if row.get(5)? {
        begin_anew(sql, row.get(0)?, wanted).await?;
        row = one(sql.rows(FIND, (flow, name)).await?)?;
    }
    // While it is reset and paused, old and new hosts may both stand by, and any declaration will do.
    let declaration = row.get::<Option<String>>(3)?.as_deref().map(from_json).transpose()?;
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
    sql.in_transaction = true;
    sql.script("begin").await?;
    if sql.run(DECLARE, (id, json(&wanted.streams)?, json(wanted.declaration)?)).await? == 1
        && let Some(first) = wanted.shares.first()
    {
        let all = wanted.shares.iter().map(i32::to_string).collect::<Vec<_>>().join(", ");
        // Where there is a merge, only that runs instances and relays events.
        let running = if *first == Share::MERGE { first.to_string() } else { all.clone() };
        let stranded = format!("set share = {first} where subscription = {id} and share not in ({running})");
        let rearrange = format!(
            "delete from flowx.lease where subscription = {id} and share not in ({all});
             update flowx.instance {stranded} and state in ('parked', 'queued');
             update flowx.outbox {stranded} and relayed_at is null"
        );
        sql.script(&rearrange).await?;
        leases::add(sql, id, wanted.shares).await?;
    }
    sql.script("commit").await?;
    sql.in_transaction = false;
    Ok(())
}

pub(super) async fn note_deploy(sql: &mut Sql, id: i64, deploy: Deploy<'_>) -> Result<(), SqlError> {
    let (statement, text) = match deploy {
        Deploy::Accepted { outline } => {
            ("update flowx.subscription set outline = $2, refusal = null where id = $1", outline)
        }
        Deploy::Refused { refusal } => ("update flowx.subscription set refusal = $2 where id = $1", refusal),
    };
    sql.run(statement, (id, text)).await.map(drop)
}
