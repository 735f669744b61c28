//! Lists the rows that sinks have refused, and sends them again.

use flowx::EventTime;
use serde::Serialize;

use super::instances::subscriptions;
use super::{Admin, LABEL, commit, within_bytes};
use crate::Error;
use crate::sql::{Row, Sql, SqlError};

const MAX_PAGE: u32 = 10_000;

/// Which refused rows to take. The default takes all.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct RefusedFilter {
    /// Only those of this `flow/name`, or of this flow.
    pub subscription: Option<String>,
    /// Only those of the sink with this name.
    pub sink: Option<String>,
    /// Only those after the row with this [number](RefusedRow::number).
    pub after: u64,
    /// Only those up to the row with this number.
    pub through: Option<u64>,
}

/// A row that a sink has refused for good. It holds a payload.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct RefusedRow {
    /// Its place among the refused rows. Numbers rise, with gaps.
    pub number: u64,
    /// When it was refused, by the database's clock.
    pub refused_at: EventTime,
    /// The subscription that sent it.
    pub subscription: String,
    /// The sink's name.
    pub sink: String,
    /// What the sink said. It may quote the row.
    pub cause: String,
    /// Its JSON.
    pub row: String,
}

/// The condition for a filter's rows. `$1` is its sink.
async fn condition(sql: &mut Sql, filter: &RefusedFilter) -> Result<String, Error> {
    let named = subscriptions(sql, filter.subscription.as_deref()).await?;
    let ids: String = named.iter().map(|(id, _)| format!(", {id}")).collect();
    let after = filter.after.min(i64::MAX as u64);
    let through = filter.through.unwrap_or(u64::MAX).min(i64::MAX as u64);
    Ok(format!(
        "subscription in (-1{ids}) and (cast($1 as text) is null or sink = $1) and seq > {after} and seq <= {through}"
    ))
}

fn read(row: &Row) -> Result<RefusedRow, SqlError> {
    Ok(RefusedRow {
        number: row.get::<i64>(0)? as u64,
        refused_at: EventTime::from_micros(row.get(1)?),
        subscription: row.get(2)?,
        sink: row.get(3)?,
        cause: row.get(4)?,
        row: row.get(5)?,
    })
}

impl Admin {
    /// A page of the rows that sinks have refused, the oldest first: up to `limit` or 10,000, and about 16 MiB.
    ///
    /// Only an empty page is the last. For the next, set [`after`](RefusedFilter::after) to this one's last number.
    pub async fn refused(
        &self,
        filter: &RefusedFilter,
        limit: u32,
    ) -> Result<Vec<RefusedRow>, Error> {
        let mut sql = self.open().await?;
        let condition = condition(&mut sql, filter).await?;
        let sizes = format!(
            "select seq, cast(octet_length(body) as bigint) from flowx.refused where {condition} order by seq limit $2"
        );
        let sizes = sql
            .rows(&sizes, (&filter.sink, limit.min(MAX_PAGE)))
            .await?;
        let Some(last) = within_bytes(&sizes)? else {
            return Ok(Vec::new());
        };
        let page = format!(
            "select seq, refused_at, {LABEL}, sink, cause, body from flowx.refused join flowx.subscription s on s.id = subscription
             where {condition} and seq <= $2 order by seq"
        );
        let page = sql.rows(&page, (&filter.sink, last)).await?;
        Ok(page.iter().map(read).collect::<Result<_, _>>()?)
    }

    /// How many refused rows the filter takes, and the number of the last, or 0.
    pub async fn count_refused(&self, filter: &RefusedFilter) -> Result<(u64, u64), Error> {
        let mut sql = self.open().await?;
        let count = format!(
            "select count(*), coalesce(max(seq), 0) from flowx.refused where {}",
            condition(&mut sql, filter).await?
        );
        match sql.rows(&count, (&filter.sink,)).await?.first() {
            Some(row) => Ok((row.get::<i64>(0)? as u64, row.get::<i64>(1)? as u64)),
            None => Ok((0, 0)),
        }
    }

    /// Puts refused rows back in the outbox, behind all that waits there, and returns how many there were.
    pub async fn resend(&self, filter: &RefusedFilter) -> Result<u64, Error> {
        const SEND: &str = "insert into flowx.parcel (subscription, share, sink, row_count, bytes, body) values ($1, $2, $3, 1, $4, $5)";
        self.remove_refused(filter, "resend", async |sql, row| {
            let body: String = row.get(3)?;
            let parcel = (
                row.get::<i64>(0)?,
                row.get::<i64>(1)?,
                row.get::<String>(2)?,
                body.len(),
                &body,
            );
            sql.run(SEND, parcel).await.map(drop)
        })
        .await
    }

    /// Deletes refused rows for good, and returns how many there were.
    pub async fn discard(&self, filter: &RefusedFilter) -> Result<u64, Error> {
        self.remove_refused(filter, "discard", async |_, _| Ok(()))
            .await
    }

    /// Only the transaction that deletes a row gets it, so two operators cannot both send it.
    async fn remove_refused(
        &self,
        filter: &RefusedFilter,
        action: &str,
        then: impl AsyncFn(&mut Sql, &Row) -> Result<(), SqlError>,
    ) -> Result<u64, Error> {
        let mut sql = self.begin().await?;
        let condition = condition(&mut sql, filter).await?;
        let take = format!(
            "delete from flowx.refused where seq = (select min(seq) from flowx.refused where {condition} and seq > $2)
             returning subscription, share, sink, body, seq"
        );
        let mut count = 0;
        let mut last = 0_i64;
        while let Some(row) = sql.rows(&take, (&filter.sink, last)).await?.pop() {
            then(&mut sql, &row).await?;
            last = row.get(4)?;
            count += 1;
        }
        let subject = filter.subscription.as_deref().unwrap_or("*");
        commit(sql, action, subject, &format!("{count} refused rows")).await?;
        Ok(count)
    }
}
