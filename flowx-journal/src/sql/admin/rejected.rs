//! Reads what the table side output holds.

use std::time::Duration;

use flowx::EventTime;
use serde::Serialize;

use super::instances::subscriptions;
use super::{Admin, ago, time, within_bytes};
use crate::sql::{Row, Sql, SqlError};
use crate::{Error, RejectedRecord};

const MAX_PAGE: u32 = 10_000;

/// Whether a row is of the flow or subscription `$1`, if there is one.
pub(super) const OF_SUBSCRIPTION: &str =
    "($1 is null or subscription = $1 or substr(subscription, 1, length($1) + 1) = $1 || '/')";

/// Which rejected records to read. The default takes all.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct RejectedFilter {
    /// Only those of this `flow/name`, or of this flow.
    pub subscription: Option<String>,
    /// Only those with the reason of this name.
    pub reason: Option<String>,
    /// Only those stored this long ago or less, by the database's clock.
    pub since: Option<Duration>,
    /// Only those after the row with this [number](RejectedRow::number).
    pub after: u64,
}

/// A row of the host's `RejectedTable`. It holds a payload.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct RejectedRow {
    /// Its place in the table. Numbers rise, with gaps.
    pub number: u64,
    /// When it was stored, by the database's clock.
    pub stored_at: EventTime,
    /// The record.
    #[serde(flatten)]
    pub record: RejectedRecord,
}

/// Rows carry the name that a subscription began with, so a later name is turned into that.
pub(super) async fn as_first_named(
    sql: &mut Sql,
    named: Option<&str>,
) -> Result<Option<String>, Error> {
    let first = subscriptions(sql, named)
        .await?
        .pop()
        .map(|(_, label)| label);
    Ok(named.and_then(|named| {
        if named.contains('/') {
            first
        } else {
            Some(named.to_owned())
        }
    }))
}

fn read(row: &Row) -> Result<RejectedRow, SqlError> {
    let mut record = RejectedRecord::default();
    record.key = row.get(2)?;
    record.subscription = row.get(3)?;
    record.lane = row.get::<i64>(4)? as u16;
    record.input = row.get(12)?;
    record.position = row.get(5)?;
    record.reason = row.get(6)?;
    record.detail = row.get(7)?;
    record.event_time = time(row, 8)?;
    record.watermark = time(row, 9)?;
    record.field = row.get(10)?;
    record.raw = row.get(11)?;
    Ok(RejectedRow {
        number: row.get::<i64>(0)? as u64,
        stored_at: EventTime::from_micros(row.get(1)?),
        record,
    })
}

impl Admin {
    /// A page of rejected records, the oldest first: up to `limit` or 10,000, and about 16 MiB.
    ///
    /// Only an empty page is the last. For the next, set [`after`](RejectedFilter::after) to this one's last number.
    pub async fn rejected(
        &self,
        filter: &RejectedFilter,
        limit: u32,
    ) -> Result<Vec<RejectedRow>, Error> {
        let mut sql = self.open().await?;
        let named = as_first_named(&mut sql, filter.subscription.as_deref()).await?;
        let named = named.as_deref();
        let since = ago(&mut sql, filter.since.unwrap_or(flowx_spec::MAX_DURATION)).await?;
        let rows = format!(
            "from flowx.rejected where {OF_SUBSCRIPTION} and ($2 is null or reason = $2) and stored_at >= $3 and seq > $4"
        );
        let reason = &filter.reason;
        let after = filter.after.min(i64::MAX as u64);
        let limit = limit.min(MAX_PAGE);
        let sizes = format!("select seq, length(raw) {rows} order by seq limit $5");
        let sizes = sql
            .rows(&sizes, (named, reason, since, after, limit))
            .await?;
        let Some(last) = within_bytes(&sizes)? else {
            return Ok(Vec::new());
        };
        let page = format!(
            "select seq, stored_at, key, subscription, lane, position, reason, detail, event_time, watermark, field, raw, input
             {rows} and seq <= $5 order by seq limit $6"
        );
        let page = sql
            .rows(&page, (named, reason, since, after, last, limit))
            .await?;
        Ok(page.iter().map(read).collect::<Result<_, _>>()?)
    }
}
