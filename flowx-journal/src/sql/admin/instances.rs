//! Lists instances, and shows one with its attempts.

use std::cmp::Reverse;

use flowx::{EventTime, Run};
use serde::Serialize;
use uuid::Uuid;

use super::{Admin, LABEL, MAX_ROWS, bundled, refused, time, within_bytes};
use crate::history::{History, StepAttempt};
use crate::sql::revisions::run_named;
use crate::sql::{Row, Sql, SqlError};
use crate::{Code, Error};

/// Reading a log stops, from its end, once it has this many entries. An attempt has one or two.
const MAX_LOG_ENTRIES: usize = 20_000;
const CHUNKS_AT_ONCE: usize = 1_000;
/// As in [`COLUMNS`].
pub(super) const MAX_KEY_CHARS: usize = 1_024;
const COLUMNS: &str = "i.id, i.state, i.generation, i.flow_version, substr(i.key, 1, 1024),
    coalesce(i.window_start, r.window_start), coalesce(i.window_end, r.window_end), i.records,
    coalesce(i.ended_at, i.started_at), i.error, coalesce(r.run, 'on_time'), coalesce(r.revision, 0)";
const INSTANCES: &str = "flowx.instance i left join flowx.revision r on r.instance = i.id";

/// Where an instance stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum InstanceState {
    /// A window's instance that has written to the journal, and has not ended.
    Running,
    /// One that was redriven or that a caller started, and has not ended.
    Queued,
    /// It succeeded.
    Finished,
    /// It failed for good, and waits for a redrive.
    Parked,
}

impl InstanceState {
    /// Every state.
    pub const ALL: &[Self] = &[Self::Running, Self::Queued, Self::Finished, Self::Parked];

    /// The state's stable name, such as `parked`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Queued => "queued",
            Self::Finished => "finished",
            Self::Parked => "parked",
        }
    }
}

/// Which instances to list. The default takes all.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct InstanceFilter {
    /// Only those in one of these states, if any is given.
    pub states: Vec<InstanceState>,
    /// Only those of this `flow/name`, or of this flow.
    pub subscription: Option<String>,
    /// Only those with this key, as JSON or as plain text.
    pub key: Option<String>,
    /// Only those whose window holds this event time.
    pub covering: Option<EventTime>,
    /// Only those that changed this long ago or less, by the database's clock.
    pub since: Option<std::time::Duration>,
    /// Whether to begin with the oldest instead of the newest.
    pub oldest_first: bool,
}

impl InstanceFilter {
    /// The key as it was given, and as the JSON of a text.
    pub(super) fn keys(&self) -> Option<[String; 2]> {
        let key = self.key.as_deref()?;
        Some([key.to_owned(), serde_json::Value::from(key).to_string()])
    }
}

/// An instance, without its input or outputs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct InstanceSummary {
    /// What [`Admin::instance`] and [`Admin::redrive`] take.
    pub id: Uuid,
    /// `flow/name`, or the id of a `Durable` flow.
    pub subscription: String,
    /// Where it stands.
    pub state: InstanceState,
    /// How often it has been redriven.
    pub generation: u32,
    /// The version of the flow that began it.
    pub flow_version: String,
    /// Its window's key as JSON, or the caller's id; at most 1,024 characters of it.
    pub key: Option<String>,
    /// The start of its window, in a stream flow.
    pub start: Option<EventTime>,
    /// The end of its window.
    pub end: Option<EventTime>,
    /// Why its window ran.
    pub run: Option<Run>,
    /// A number that is higher in each later run of its window.
    pub revision: u32,
    /// How many records its window has.
    pub records: u64,
    /// When it ended, or else when it first wrote to the journal, by the database's clock.
    pub changed_at: EventTime,
    /// Why it was last parked, unless it has finished since.
    pub error: Option<String>,
}

/// An instance, and what its steps did.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct InstanceDetail {
    /// The instance.
    #[serde(flatten)]
    pub summary: InstanceSummary,
    /// The attempts that the journal has, in order. A failed one is written with the instance's next write.
    pub attempts: Vec<StepAttempt>,
    /// Whether earlier attempts are left out. At least the last 10,000 are given.
    pub is_truncated: bool,
}

/// `None` for the window of a trigger with no key.
pub(super) fn window_key(stored: String) -> Option<String> {
    Some(stored).filter(|key| !matches!(&**key, "" | "null"))
}

fn summary(row: &Row, subscription: String) -> Result<InstanceSummary, SqlError> {
    let (name, start): (String, _) = (row.get(1)?, time(row, 5)?);
    let state = InstanceState::ALL
        .iter()
        .find(|state| state.as_str() == name);
    Ok(InstanceSummary {
        id: row.get(0)?,
        subscription,
        state: *state.ok_or_else(|| SqlError::misuse("an instance has an unknown state"))?,
        generation: row.get::<i64>(2)? as u32,
        flow_version: row.get(3)?,
        key: match start {
            Some(_) => window_key(row.get(4)?),
            None => Some(row.get(4)?),
        },
        start,
        end: time(row, 6)?,
        run: start.and(Some(run_named(&row.get::<String>(10)?)?)),
        revision: row.get::<i64>(11)? as u32,
        records: row.get::<i64>(7)? as u64,
        changed_at: EventTime::from_micros(row.get(8)?),
        error: row.get(9)?,
    })
}

/// The ids and labels of the subscriptions that `flow/name` or a flow's id names, or of them all.
pub(super) async fn subscriptions(
    sql: &mut Sql,
    named: Option<&str>,
) -> Result<Vec<(i64, String)>, Error> {
    let query = format!(
        "select s.id, {LABEL} from flowx.subscription s where s.id in (
            select coalesce(s.continues, s.id) from flowx.subscription s where $1 is null or s.flow = $1 or {LABEL} = $1
         ) order by s.id"
    );
    let rows = sql.rows(&query, (named,)).await?;
    if let (Some(named), []) = (named, &rows[..]) {
        return Err(refused(format_args!(
            "this journal has no flow or subscription {named:?}; write a flow's id, or `flow/name`"
        )));
    }
    rows.iter()
        .map(|row| Ok((row.get(0)?, row.get(1)?)))
        .collect()
}

impl Admin {
    /// Up to `limit` instances, and at most 1,000,000, in the order of their last change.
    pub async fn instances(
        &self,
        filter: &InstanceFilter,
        limit: u32,
    ) -> Result<Vec<InstanceSummary>, Error> {
        let mut sql = self.open().await?;
        let limit = limit.min(MAX_ROWS);
        let mut found = Vec::new();
        let since = super::ago(&mut sql, filter.since.unwrap_or(flowx_spec::MAX_DURATION)).await?;
        let quoted = filter.keys().map(|[_, quoted]| quoted);
        let covering = filter.covering.map(EventTime::as_micros);
        let order = if filter.oldest_first { "asc" } else { "desc" };
        let is_wanted =
            |state: &&InstanceState| filter.states.is_empty() || filter.states.contains(state);
        // A query for each subscription and state can use the engine's partial indexes, so that
        // listing neither scans the table nor needs an index that every commit would pay for.
        for (id, label) in subscriptions(&mut sql, filter.subscription.as_deref()).await? {
            for state in InstanceState::ALL.iter().filter(is_wanted) {
                let changed = match state {
                    InstanceState::Finished => "i.ended_at",
                    _ => "coalesce(i.ended_at, i.started_at)",
                };
                let query = format!(
                    "select {COLUMNS} from {INSTANCES} where i.subscription = $1 and i.state = '{}' and {changed} >= $2
                     and ($3 is null or i.key in ($3, $4)) and ($5 is null or (coalesce(i.window_start, r.window_start) <= $5 and $5 < coalesce(i.window_end, r.window_end)))
                     order by {changed} {order}, i.window_end {order}, i.id {order} limit $6",
                    state.as_str()
                );
                for row in sql
                    .rows(&query, (id, since, &filter.key, &quoted, covering, limit))
                    .await?
                {
                    found.push(summary(&row, label.clone())?);
                }
                if *state == InstanceState::Finished {
                    let named = (id, &*label);
                    found.extend(
                        bundled::list(&mut sql, named, filter, since, limit as usize).await?,
                    );
                }
                let age =
                    |instance: &InstanceSummary| (instance.changed_at, instance.end, instance.id);
                if filter.oldest_first {
                    found.sort_by_key(age);
                } else {
                    found.sort_by_key(|instance| Reverse(age(instance)));
                }
                found.truncate(limit as usize);
            }
        }
        Ok(found)
    }

    /// Up to `limit` parked instances, the oldest first.
    pub async fn parked(&self, limit: u32) -> Result<Vec<InstanceSummary>, Error> {
        let parked = InstanceFilter {
            states: vec![InstanceState::Parked],
            oldest_first: true,
            ..Default::default()
        };
        self.instances(&parked, limit).await
    }

    /// One instance, with each attempt at each of its steps.
    pub async fn instance(&self, id: Uuid) -> Result<InstanceDetail, Error> {
        const SIZES: &str = "select chunk, length(body) from flowx.log where instance = $1 and chunk < $2 order by chunk desc limit $3";
        const CHUNKS: &str =
            "select body from flowx.log where instance = $1 and chunk >= $2 and chunk < $3";
        let query = format!(
            "select {COLUMNS}, {LABEL} from {INSTANCES} join flowx.subscription s on s.id = i.subscription where i.id = $1"
        );
        let mut sql = self.open().await?;
        let Some(row) = sql.rows(&query, (id,)).await?.pop() else {
            return bundled::find(&mut sql, id).await?.ok_or_else(|| {
                refused(format_args!(
                    "no instance has the id {id}: it has written nothing yet, or was pruned; `flowx instances` lists them"
                ))
            });
        };
        let damaged = |why| {
            Error::new(
                Code::JournalUnusable,
                format_args!(
                    "the instance's log is damaged ({why}); restore the database from a backup"
                ),
            )
        };
        let mut history = History::default();
        let mut below = i64::MAX;
        let is_truncated = loop {
            let sizes = sql.rows(SIZES, (id, below, CHUNKS_AT_ONCE)).await?;
            let Some(from) = within_bytes(&sizes)? else {
                break false;
            };
            if history.entries() >= MAX_LOG_ENTRIES {
                break true;
            }
            for chunk in sql.rows(CHUNKS, (id, from, below)).await? {
                history.add(&chunk.get::<Vec<u8>>(0)?).map_err(damaged)?;
            }
            below = from;
        };
        Ok(InstanceDetail {
            summary: summary(&row, row.get(12)?)?,
            attempts: history.attempts(),
            is_truncated,
        })
    }
}
