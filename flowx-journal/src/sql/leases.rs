//! Leases and the roster, by the database's clock.
//!
//! Each write here is one statement: a node that froze inside a transaction would keep its rows locked.

use std::time::Duration;

use flowx_spec::micros;
use uuid::Uuid;

use super::store::{from_json, one};
use super::transaction::json;
use super::{Dialect, Row, Sql, SqlError};
use crate::store::{Fence, Holder, LeaseState, Member, Roster, ShareId, StoreError, StoreResult};

pub(super) async fn add(sql: &mut Sql, subscription: i64, numbers: &[i32]) -> Result<(), SqlError> {
    let rows: Vec<String> = numbers
        .iter()
        .map(|number| format!("({subscription}, {number}, 0, 0)"))
        .collect();
    // Nodes that died are swept as others start.
    sql.run("delete from flowx.node where expires_at < {now}", ())
        .await?;
    let add = format!(
        "insert into flowx.lease (subscription, share, token, expires_at) values {} on conflict do nothing",
        rows.join(", ")
    );
    sql.run(&add, ()).await.map(drop)
}

pub(super) async fn acquire(
    sql: &mut Sql,
    dialect: &dyn Dialect,
    share: ShareId,
    holder: &Holder,
    ttl: Duration,
) -> StoreResult<Option<Fence>> {
    const FREE: &str =
        "subscription = $1 and share = $2 and (holder is null or holder = $3 or expires_at <= {now})
        and not exists (select 1 from flowx.subscription where id = $1 and paused_at is not null)";
    let take = format!(
        "update flowx.lease set token = token + 1, holder = $3, node = $4, expires_at = {{now}} + $5
         where (subscription, share) in (select subscription, share from flowx.lease where {FREE} {}) returning token",
        dialect.skip_locked()
    );
    let look = format!("select token from flowx.lease where {FREE}");
    let ShareId {
        subscription,
        number,
    } = share;
    // Ending a backend takes a moment, and a live holder may open another transaction meanwhile.
    for pause in [2, 10, 25, 50, 100, 0] {
        if let Some(taken) = sql
            .rows(
                &take,
                (subscription, number, holder.id, &holder.node, micros(ttl)),
            )
            .await?
            .pop()
        {
            return Ok(Some(Fence {
                share,
                token: taken.get(0)?,
                holder: holder.id,
            }));
        }
        let Some(locked) = sql
            .rows(&look, (subscription, number, holder.id))
            .await?
            .pop()
        else {
            return Ok(None);
        };
        if let Some(evict) = dialect.evict(share, locked.get(0)?) {
            sql.script(&evict).await.map_err(|error| {
                StoreError::Unavailable(format!(
                    "cannot end the transactions of the lease's last holder: {error}"
                ))
            })?;
        }
        tokio::time::sleep(Duration::from_millis(pause)).await;
    }
    Err(StoreError::Unavailable(
        "the lease's last holder still has a transaction open".into(),
    ))
}

pub(super) async fn renew(
    sql: &mut Sql,
    member: &Member,
    held: &[ShareId],
    ttl: Duration,
    report: &str,
) -> Result<(), SqlError> {
    const ANNOUNCE: &str =
        "insert into flowx.node (holder, node, subscriptions, expires_at, report, renewed_at) values ($1, $2, $3, {now} + $4, $5, {now})
        on conflict (holder) do update set subscriptions = $3, expires_at = excluded.expires_at, report = $5, renewed_at = excluded.renewed_at";
    let Member {
        holder,
        subscriptions,
    } = member;
    // The node comes first, so that it has left the roster by the time its leases expire.
    sql.run(
        ANNOUNCE,
        (
            holder.id,
            &holder.node,
            json(subscriptions)?,
            micros(ttl),
            report,
        ),
    )
    .await?;
    let of_one = |shares: &[ShareId]| {
        let numbers: Vec<String> = shares
            .iter()
            .map(|share| share.number.to_string())
            .collect();
        format!(
            "(subscription = {} and share in ({}))",
            shares[0].subscription,
            numbers.join(", ")
        )
    };
    let shares: Vec<String> = held
        .chunk_by(|a, b| a.subscription == b.subscription)
        .map(of_one)
        .collect();
    // SQLite limits the depth of an expression.
    for shares in shares.chunks(500) {
        let extend = format!(
            "update flowx.lease set expires_at = {{now}} + $2 where holder = $1 and ({})",
            shares.join(" or ")
        );
        sql.run(&extend, (holder.id, micros(ttl))).await?;
    }
    Ok(())
}

pub(super) async fn release(
    sql: &mut Sql,
    Fence {
        share,
        token,
        holder,
    }: Fence,
) -> Result<(), SqlError> {
    const RELEASE: &str = "update flowx.lease set holder = null, expires_at = 0 where subscription = $1 and share = $2 and token = $3 and holder = $4";
    sql.run(RELEASE, (share.subscription, share.number, token, holder))
        .await
        .map(drop)
}

/// Ends the transactions of holders whose leases have expired. One that froze inside a transaction would block [`fence_all`].
pub(super) async fn evict_expired(sql: &mut Sql, subscription: i64) -> Result<(), SqlError> {
    const EXPIRED: &str = "select share, token from flowx.lease where subscription = $1 and holder is not null and expires_at <= {now}";
    for row in sql.rows(EXPIRED, (subscription,)).await? {
        let share = ShareId {
            subscription,
            number: row.get::<i64>(0)? as i32,
        };
        if let Some(evict) = sql.database.dialect.evict(share, row.get(1)?) {
            sql.script(&evict).await?;
        }
    }
    Ok(())
}

/// Gives each lease of a subscription a new token, so that no earlier holder can commit. Call it in a transaction.
///
/// Returns the sum of the tokens before and after; `None` if a live node holds one of the leases.
pub(super) async fn fence_all(
    sql: &mut Sql,
    subscription: i64,
) -> Result<Option<(i64, i64)>, SqlError> {
    const FENCE: &str = "update flowx.lease set token = token + 1, holder = null, expires_at = 0 where subscription = $1 and (holder is null or expires_at <= {now})";
    const SUMS: &str = "select count(*), cast(coalesce(sum(token), 0) as bigint) from flowx.lease where subscription = $1";
    let fenced = sql.run(FENCE, (subscription,)).await? as i64;
    let sums = one(sql.rows(SUMS, (subscription,)).await?)?;
    let tokens: i64 = sums.get(1)?;
    Ok((sums.get::<i64>(0)? == fenced).then_some((tokens - fenced, tokens)))
}

pub(super) async fn withdraw(sql: &mut Sql, holder: Uuid) -> Result<(), SqlError> {
    // A job that ends while a lease is being granted never learns its token.
    sql.run(
        "update flowx.lease set holder = null, expires_at = 0 where holder = $1",
        (holder,),
    )
    .await?;
    sql.run("delete from flowx.node where holder = $1", (holder,))
        .await
        .map(drop)
}

pub(super) async fn roster(sql: &mut Sql) -> Result<Roster, SqlError> {
    const LEASES: &str = "select subscription, share, token, case when expires_at > {now} then holder end,
            exists (select 1 from flowx.instance i where i.subscription = l.subscription and i.share = l.share and i.state = 'queued'),
            exists (select 1 from flowx.subscription s where s.id = l.subscription and s.paused_at is not null),
            (select coalesce(max(serial), 0) from flowx.witness w where w.subscription = l.subscription and w.share = l.share and w.token = l.token)
        from flowx.lease l order by subscription, share";
    let mut roster = Roster::default();
    for row in sql.rows(LEASES, ()).await? {
        let share = ShareId {
            subscription: row.get(0)?,
            number: row.get::<i64>(1)? as i32,
        };
        roster.leases.push(LeaseState {
            share,
            token: row.get(2)?,
            holder: row.get(3)?,
            has_queued: row.get(4)?,
            is_paused: row.get(5)?,
            witness: row.get(6)?,
        });
    }
    roster.members = members(sql).await?;
    Ok(roster)
}

pub(super) async fn members(sql: &mut Sql) -> Result<Vec<Member>, SqlError> {
    let member = |row: &Row| {
        let holder = Holder {
            id: row.get(0)?,
            node: row.get(1)?,
        };
        Ok(Member {
            holder,
            subscriptions: from_json(&row.get::<String>(2)?)?,
        })
    };
    let rows = sql
        .rows(
            "select holder, node, subscriptions from flowx.node where expires_at > {now}",
            (),
        )
        .await?;
    rows.iter().map(member).collect()
}
