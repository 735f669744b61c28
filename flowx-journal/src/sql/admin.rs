//! What an operator does to a journal. Each change is safe beside a running host, and is recorded.

mod bundled;
mod control;
mod health;
mod instances;
mod migrate;
mod operations;
mod prune;
mod refused;
mod rejected;
mod repairs;
mod status;
mod trim;

use std::time::Duration;

pub use control::ResetPlan;
use flowx::EventTime;
pub use health::Health;
pub use instances::{InstanceDetail, InstanceFilter, InstanceState, InstanceSummary};
pub use migrate::Migration;
pub use operations::Operation;
pub use prune::{PrunePlan, PruneScope, Pruned};
pub use refused::{RefusedFilter, RefusedRow};
pub use rejected::{RejectedFilter, RejectedRow};
pub use repairs::{RepairPlan, RepairState, RepairSummary};
pub use trim::TrimPoint;
use uuid::Uuid;

use super::{Database, Params, Row, Sql, SqlError, spools};
use crate::{Code, Error};

/// Operates on a journal, whether or not a host is running. The `flowx` command uses this.
#[derive(Debug, Clone)]
pub struct Admin(Database);

/// No listing is longer than this.
const MAX_ROWS: u32 = 1_000_000;
/// Rows that hold payloads or outputs are read about this many bytes at a time.
const PAGE_BYTES: i64 = 16 << 20;
const LABEL: &str = "s.flow || case when s.name = '' then '' else '/' || s.name end";

pub(crate) fn refused(message: impl std::fmt::Display) -> Error {
    Error::new(Code::Refused, message)
}

/// The subscription's id, and the code and message of its stop.
async fn find_loss(sql: &mut Sql, subscription: &str) -> Result<(i64, String, String), Error> {
    const FIND: &str = "select c.subscription, c.stop_code, c.stop_message from flowx.subscription s join flowx.checkpoint c on c.subscription = coalesce(s.continues, s.id)
        where s.flow = $1 and s.name = $2 and c.stop_code in ($3, $4) order by c.share limit 1";
    let (flow, name) = subscription.split_once('/').unwrap_or_default();
    let Some(row) = sql
        .rows(
            FIND,
            (flow, name, Code::Trimmed.as_str(), Code::Rewound.as_str()),
        )
        .await?
        .pop()
    else {
        return Err(refused(format_args!(
            "{subscription:?} is not a subscription that has stopped for a loss; write `flow/name` as its error does"
        )));
    };
    Ok((row.get(0)?, row.get(1)?, row.get(2)?))
}

impl Admin {
    /// Operates on the journal in this database.
    pub fn new(database: Database) -> Self {
        Self(database)
    }

    /// Queues a parked instance in a new generation. The holder of its lease runs it from its stored input.
    pub async fn redrive(&self, instance: Uuid) -> Result<(), Error> {
        const QUEUE: &str = "update flowx.instance set state = 'queued', generation = generation + 1, ended_at = null where id = $1 and state = 'parked' and input is not null";
        let mut sql = self.begin().await?;
        if sql.run(QUEUE, (instance,)).await? == 0 {
            return Err(refused(format_args!(
                "no parked instance with a stored input has the id {instance}; `flowx instances --state parked` lists the parked ones, and `flowx prune --parked` deletes them"
            )));
        }
        sql.run(super::repairs::RESTATE_REDRIVEN, (instance,))
            .await?;
        commit(sql, "redrive", &instance.to_string(), "").await
    }

    /// The stop that [`accept_loss`](Self::accept_loss) would accept. It changes nothing.
    pub async fn loss(&self, subscription: &str) -> Result<String, Error> {
        Ok(find_loss(&mut self.open().await?, subscription).await?.2)
    }

    /// Lets a subscription that stopped for lost entries go on at its next start, with the affected windows marked partial.
    ///
    /// `subscription` is `flow/name`. It returns the stop that was accepted.
    pub async fn accept_loss(&self, subscription: &str) -> Result<String, Error> {
        // One failover can cost many partitions their tails, and the first to notice stops them all.
        const ACCEPT: &str = "update flowx.checkpoint set accepted_loss = case when stop_code in ($3, $4) then stop_code else $2 end,
            stop_lane = case when stop_code in ($3, $4) then stop_lane end where subscription = $1";
        let mut sql = self.begin().await?;
        let (id, code, stop) = find_loss(&mut sql, subscription).await?;
        sql.run(
            ACCEPT,
            (id, code, Code::Trimmed.as_str(), Code::Rewound.as_str()),
        )
        .await?;
        sql.run(spools::ACCEPT_LOSS, (id,)).await?;
        commit(sql, "accept-loss", subscription, &stop)
            .await
            .map(|()| stop)
    }

    async fn open(&self) -> Result<Sql, Error> {
        let mut sql = self.0.connection().await?;
        match self.0.schema_version(&mut sql).await? {
            0 => Err(refused(
                "this database has no FlowX journal; check the connection, or run `flowx migrate` or a host on it first",
            )),
            super::SCHEMA_VERSION => Ok(sql),
            older => Err(refused(format_args!(
                "this journal still has schema version {older}; use the `flowx` of its hosts' release, or first deploy this one or run `flowx migrate`, which stops older hosts"
            ))),
        }
    }

    async fn begin(&self) -> Result<Sql, Error> {
        let mut sql = self.open().await?;
        sql.begin().await?;
        Ok(sql)
    }
}

async fn number(sql: &mut Sql, query: &str, params: impl Params) -> Result<i64, SqlError> {
    sql.rows(query, params)
        .await?
        .pop()
        .ok_or_else(|| SqlError::misuse("a query gave no row"))?
        .get(0)
}

/// The time this long ago, by the database's clock.
async fn ago(sql: &mut Sql, age: Duration) -> Result<i64, SqlError> {
    Ok(number(sql, "select {now}", ())
        .await?
        .saturating_sub(flowx_spec::micros(age)))
}

fn time(row: &Row, index: usize) -> Result<Option<EventTime>, SqlError> {
    Ok(row.get::<Option<i64>>(index)?.map(EventTime::from_micros))
}

/// Of rows that give a number and a size, the number of the last that belongs on one page.
fn within_bytes(sizes: &[Row]) -> Result<Option<i64>, SqlError> {
    let mut last = None;
    let mut bytes = 0;
    for row in sizes {
        last = Some(row.get(0)?);
        bytes += row.get::<i64>(1)?;
        if bytes >= PAGE_BYTES {
            break;
        }
    }
    Ok(last)
}

/// Records an operation, and commits it with whatever its transaction has changed.
async fn commit(mut sql: Sql, action: &str, subject: &str, detail: &str) -> Result<(), Error> {
    sql.run(
        "insert into flowx.operation (at, action, subject, detail) values ({now}, $1, $2, $3)",
        (action, subject, detail),
    )
    .await?;
    Ok(sql.commit().await?)
}
