//! Deletes what no restart needs, ahead of the host's own retention.

use std::time::Duration;

use flowx::EventTime;
use serde::Serialize;

use super::instances::subscriptions;
use super::rejected::{OF_SUBSCRIPTION, as_first_named};
use super::{Admin, ago, commit, number};
use crate::Error;
use crate::sql::bundles;

/// One statement deletes at most this many rows, so that a running host never waits long.
const AT_ONCE: usize = 1_000;
/// No restart rebuilds a window that ends before its share's watermark, or whose share a reset has removed.
/// So its instance need not be remembered. `$3` says whether parked ones go too.
const INSTANCES: &str = "from flowx.instance i where subscription = $1 and (state = 'finished' or (state = 'parked' and $3)) and ended_at < $2
    and (window_end is null or window_end < (select watermark from flowx.checkpoint c where c.subscription = $1 and c.share = i.share)
        or not exists (select 1 from flowx.lease l where l.subscription = $1 and l.share = i.share))";
const EVENTS: &str = "from flowx.outbox where subscription = $1 and relayed_at < $2";

/// What to prune.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct PruneScope {
    /// Only what was finished, relayed or rejected longer ago than this.
    pub older_than: Duration,
    /// Only what belongs to this `flow/name`, or to this flow.
    pub subscription: Option<String>,
    /// Whether the records of the table side output go too.
    pub rejected: bool,
    /// Whether parked instances go too, with their inputs. They can then never be redriven.
    pub parked: bool,
}

impl PruneScope {
    /// The finished instances and relayed events of every subscription that are older than this.
    pub fn older_than(age: Duration) -> Self {
        Self {
            older_than: age,
            subscription: None,
            rejected: false,
            parked: false,
        }
    }
}

/// How many rows a pruning takes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Pruned {
    /// Instances, each with its log.
    pub instances: u64,
    /// Relayed events.
    pub events: u64,
    /// Rejected records.
    pub rejected: u64,
}

/// What [`Admin::prune`] will delete. It takes nothing newer, however late it is carried out.
#[derive(Debug, Clone, Serialize)]
pub struct PrunePlan {
    /// Only what is older than this goes.
    pub before: EventTime,
    /// How much that is.
    #[serde(flatten)]
    pub rows: Pruned,
    #[serde(skip)]
    scope: PruneScope,
    #[serde(skip)]
    ids: Vec<i64>,
}

fn rejected() -> String {
    format!("from flowx.rejected where {OF_SUBSCRIPTION} and stored_at < $2")
}

impl Admin {
    /// Counts what can be pruned, and changes nothing.
    ///
    /// An instance that is unfinished or not yet behind the checkpoint stays, as does an unsent event.
    pub async fn plan_prune(&self, scope: &PruneScope) -> Result<PrunePlan, Error> {
        let mut sql = self.open().await?;
        let named = scope.subscription.as_deref();
        let before = ago(&mut sql, scope.older_than).await?;
        let mut rows = Pruned::default();
        let mut ids = Vec::new();
        let bundled = format!(
            "select cast(coalesce(sum(window_count), 0) as bigint) {}",
            bundles::PRUNABLE
        );
        for (id, _) in subscriptions(&mut sql, named).await? {
            rows.instances += number(
                &mut sql,
                &format!("select count(*) {INSTANCES}"),
                (id, before, scope.parked),
            )
            .await? as u64;
            rows.instances += number(&mut sql, &bundled, (id, before)).await? as u64;
            rows.events +=
                number(&mut sql, &format!("select count(*) {EVENTS}"), (id, before)).await? as u64;
            ids.push(id);
        }
        let scope = PruneScope {
            subscription: as_first_named(&mut sql, named).await?,
            ..scope.clone()
        };
        if scope.rejected {
            rows.rejected = number(
                &mut sql,
                &format!("select count(*) {}", rejected()),
                (&scope.subscription, before),
            )
            .await? as u64;
        }
        Ok(PrunePlan {
            before: EventTime::from_micros(before),
            rows,
            scope,
            ids,
        })
    }

    /// Carries out a plan that was made on this journal, and returns what went. A running host may have taken some first.
    pub async fn prune(&self, plan: &PrunePlan) -> Result<Pruned, Error> {
        let before = plan.before.as_micros();
        let named = plan.scope.subscription.as_deref();
        let Pruned {
            instances,
            events,
            rejected: records,
        } = plan.rows;
        let detail = format!(
            "older than {}: instances {instances}, events {events}, rejected records {records}{}",
            plan.before,
            if plan.scope.parked {
                "; parked instances included"
            } else {
                ""
            }
        );
        // Recorded first, since the deletes are many commits and may be interrupted.
        commit(self.begin().await?, "prune", named.unwrap_or("*"), &detail).await?;

        let oldest = format!("select id {INSTANCES} order by ended_at, id limit {AT_ONCE}");
        let logs = format!("delete from flowx.log where instance in ({oldest})");
        let revisions = format!("delete from flowx.revision where instance in ({oldest})");
        let instances = format!(
            "delete from flowx.instance where id in ({oldest}) and not exists (select 1 from flowx.log where instance = id)"
        );
        let events =
            format!("delete from flowx.outbox where seq in (select seq {EVENTS} limit {AT_ONCE})");
        let mut pruned = Pruned::default();
        for &id in &plan.ids {
            loop {
                let mut sql = self.0.connection().await?;
                let logs = sql.run(&logs, (id, before, plan.scope.parked)).await?;
                sql.run(&revisions, (id, before, plan.scope.parked)).await?;
                let instances = sql.run(&instances, (id, before, plan.scope.parked)).await?;
                let events = sql.run(&events, (id, before)).await?;
                let bundles = bundles::prune(&mut sql, id, None, before, AT_ONCE).await?;
                let instances = instances + bundles.iter().sum::<u64>();
                pruned.instances += instances;
                pruned.events += events;
                if logs + instances + events == 0 {
                    break;
                }
            }
        }
        if plan.scope.rejected {
            let records = format!(
                "delete from flowx.rejected where seq in (select seq {} order by seq limit {AT_ONCE})",
                rejected()
            );
            while let gone @ 1.. = self
                .0
                .connection()
                .await?
                .run(&records, (named, before))
                .await?
            {
                pruned.rejected += gone;
            }
        }
        Ok(pruned)
    }
}
