//! Pauses, resumes, resets and retires a subscription.

use serde::Serialize;

use super::status::{count, feeds};
use super::{Admin, commit, number, refused};
use crate::Error;
use crate::sql::store::from_json;
use crate::sql::{Sql, chain, leases, repairs, revisions, spools};
use crate::status::chain::Chains;
use crate::status::report::Outline;
use crate::status::{FeedStatus, argument};

/// What a [reset](Admin::reset) finds. Each count goes up to 100,000.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ResetPlan {
    /// Instances that have committed a step and not finished. They are parked, uncompensated, with no input to redrive.
    pub unfinished: u64,
    /// Parked instances. They stay, and can be redriven.
    pub parked: u64,
    /// Emitted events that are not yet relayed. They stay, and are relayed.
    pub unsent_events: u64,
    /// The subscriptions whose windows have been fed by this one, at any depth. They would count its repeated events again.
    pub readers: Vec<String>,
}

impl ResetPlan {
    /// Fails if the reset has [readers](Self::readers).
    pub fn check_readers(&self) -> Result<(), Error> {
        if self.readers.is_empty() {
            return Ok(());
        }
        Err(refused(format_args!(
            "its events would come again, and count twice in {}; cut over or recompute instead, or deploy the chain under new flow ids and event names. If no window will run again, as with `start = Latest`, say --allow-repeats",
            self.readers.join(", ")
        )))
    }
}

/// A subscription's outline, and those of the subscriptions with windows that its events can reach.
pub(super) async fn with_readers(sql: &mut Sql, id: i64) -> Result<(Outline, Vec<Outline>), Error> {
    const OUTLINES: &str = "select id, outline from flowx.subscription where outline is not null";
    let mut outlines = Vec::<Outline>::new();
    let mut own = Outline::default();
    for row in sql.rows(OUTLINES, ()).await? {
        let outline: Outline = from_json(&row.get::<String>(1)?)?;
        if row.get::<i64>(0)? == id {
            own = outline.clone();
        }
        outlines.push(outline);
    }
    let below = Chains(outlines.iter().collect()).below(&own).into_iter();
    let readers = below.filter(|reader| !reader.has_cuts).cloned().collect();
    Ok((own, readers))
}

/// The id of the row that holds a subscription's state, and whether it is paused.
pub(super) async fn find(sql: &mut Sql, subscription: &str) -> Result<(i64, bool), Error> {
    const FIND: &str = "select first.id, first.paused_at is not null
        from flowx.subscription named join flowx.subscription first on first.id = coalesce(named.continues, named.id)
        where named.flow = $1 and named.name = $2";
    let (flow, name) = subscription.split_once('/').unwrap_or((subscription, ""));
    let row = sql.rows(FIND, (flow, name)).await?.pop().ok_or_else(|| {
        refused(format_args!(
            "no subscription is called {subscription:?}; write `flow/name` as `flowx status` does"
        ))
    })?;
    Ok((row.get(0)?, row.get(1)?))
}

fn still_served(subscription: &str, is_paused: bool) -> Error {
    refused(if is_paused {
        format!(
            "a host still holds a lease of {subscription}; try again once `flowx status` shows no holder"
        )
    } else {
        format!(
            "a host serves {subscription}; stop it, or run `flowx pause {}` first",
            argument(subscription)
        )
    })
}

impl Admin {
    /// Whether the subscription `flow/name`, or the `Durable` flow with this id, is paused.
    pub async fn is_paused(&self, subscription: &str) -> Result<bool, Error> {
        Ok(find(&mut self.open().await?, subscription).await?.1)
    }

    /// Has every host let go of a subscription as in a shutdown, and none take it until it is [resumed](Self::resume).
    ///
    /// Hosts notice within about a second, and keep running. Returns `false` if it was paused already.
    pub async fn pause(&self, subscription: &str) -> Result<bool, Error> {
        self.switch(
            subscription,
            "pause",
            "paused_at = {now} where paused_at is null",
        )
        .await
    }

    /// Lets hosts take a paused subscription again. Returns `false` if it was not paused.
    pub async fn resume(&self, subscription: &str) -> Result<bool, Error> {
        self.switch(
            subscription,
            "resume",
            "paused_at = null where paused_at is not null",
        )
        .await
    }

    async fn switch(&self, subscription: &str, action: &str, change: &str) -> Result<bool, Error> {
        let (id, _) = find(&mut self.open().await?, subscription).await?;
        let mut sql = self.begin().await?;
        if sql
            .run(
                &format!("update flowx.subscription set {change} and id = $1"),
                (id,),
            )
            .await?
            == 0
        {
            return Ok(false);
        }
        commit(sql, action, subscription, "").await.map(|()| true)
    }

    /// How the feeds of the subscription `flow/name` stand.
    pub async fn feeds(&self, subscription: &str) -> Result<Vec<FeedStatus>, Error> {
        let mut sql = self.open().await?;
        let (id, _) = find(&mut sql, subscription).await?;
        Ok(feeds(&mut sql, id).await?)
    }

    /// What a [reset](Self::reset) would find, or why it would be refused.
    pub async fn plan_reset(&self, subscription: &str) -> Result<ResetPlan, Error> {
        Ok(self
            .prepare_reset(&mut self.open().await?, subscription)
            .await?
            .2)
    }

    async fn prepare_reset(
        &self,
        sql: &mut Sql,
        subscription: &str,
    ) -> Result<(i64, bool, ResetPlan), Error> {
        let (id, is_paused) = find(sql, subscription).await?;
        if !subscription.contains('/') {
            return Err(refused(format_args!(
                "{subscription} is a `Durable` flow, which has no stream to read again"
            )));
        }
        // A host that stands by would begin the subscription anew at once, with the declaration that it has.
        const HELD: &str = "select count(*) from flowx.lease where subscription = $1 and holder is not null and expires_at > {now}";
        let is_held = number(sql, HELD, (id,)).await? > 0;
        let is_offered = leases::members(sql)
            .await?
            .iter()
            .any(|member| member.subscriptions.contains(&id));
        if is_held || (is_offered && !is_paused) {
            return Err(still_served(subscription, is_paused));
        }
        const EMITTED: &str =
            "select count(*) from flowx.progress where subscription = $1 and counters <> '{}'";
        let has_emitted = number(sql, EMITTED, (id,)).await? > 0;
        let (_, mut readers) = with_readers(sql, id).await?;
        readers.retain(|_| has_emitted);
        let mut counted = async |table, condition| {
            number(sql, &format!("select {}", count(table, condition)), (id,))
                .await
                .map(|count| count as u64)
        };
        let plan = ResetPlan {
            unfinished: counted("instance", "state = 'running'").await?,
            parked: counted("instance", "state = 'parked'").await?,
            unsent_events: counted("outbox", "relayed_at is null").await?,
            readers: readers.into_iter().map(|reader| reader.name).collect(),
        };
        Ok((id, is_paused, plan))
    }

    /// Makes the subscription `flow/name` begin anew, from its trigger's `start` and with whatever declaration the next host has.
    ///
    /// Its checkpoints, accumulators and declaration are deleted. Every window then runs again under
    /// a new instance id, and so with new idempotency keys and event ids. Finished instances stay as
    /// history, and [`ResetPlan`] says what becomes of the rest. It is refused while a host serves
    /// the subscription: [pause](Self::pause) that first. It is also refused if it has [readers](ResetPlan::readers).
    pub async fn reset(&self, subscription: &str) -> Result<ResetPlan, Error> {
        self.plan_reset(subscription).await?.check_readers()?;
        self.reset_allowing_repeats(subscription).await
    }

    /// [Resets](Self::reset) a subscription even though flows downstream would count any event that comes again.
    pub async fn reset_allowing_repeats(&self, subscription: &str) -> Result<ResetPlan, Error> {
        let also = [&[chain::FORGET_PROMISES][..], &spools::RESET].concat();
        self.forget(subscription, "reset", &also).await
    }

    /// [Resets](Self::reset) a subscription that is no longer deployed, so that it holds back no trim and no flow downstream, and leaves the status.
    ///
    /// Its parked instances and unsent events stay in the journal, unserved. If it is deployed again, it begins anew.
    /// The spools of its feeds are deleted. What those [hold](Self::feeds) on their servers is not: `flowx retire` drops that first.
    pub async fn retire(&self, subscription: &str) -> Result<ResetPlan, Error> {
        const UNLIST: [&str; 2] = [
            "update flowx.subscription set streams = '[]', outline = null where id = $1",
            "update flowx.emits set state = 'retired' where subscription = $1",
        ];
        let also = [&UNLIST[..], &spools::REMOVE].concat();
        self.forget(subscription, "retire", &also).await
    }

    async fn forget(
        &self,
        subscription: &str,
        action: &str,
        also: &[&str],
    ) -> Result<ResetPlan, Error> {
        const FORGET: [&str; 5] = [
            "update flowx.subscription set declaration = null, refusal = null, resets = resets + 1 where id = $1",
            "update flowx.instance set state = 'parked', ended_at = {now}, error = 'its subscription was reset before it finished; it has no input to redrive' where subscription = $1 and state = 'running'",
            "delete from flowx.checkpoint where subscription = $1",
            "delete from flowx.segment where subscription = $1",
            "delete from flowx.partial where subscription = $1",
        ];
        let mut sql = self.open().await?;
        let (id, is_paused, plan) = self.prepare_reset(&mut sql, subscription).await?;
        leases::evict_expired(&mut sql, id).await?;
        drop(sql);

        let mut sql = self.begin().await?;
        if leases::fence_all(&mut sql, id).await?.is_none() {
            return Err(still_served(subscription, is_paused));
        }
        let of_revisions = revisions::RESET.iter().chain(&repairs::RESET);
        for statement in of_revisions.chain(&FORGET).chain(also) {
            sql.run(statement, (id,)).await?;
        }
        let detail = format!("{} unfinished instances parked", plan.unfinished);
        commit(sql, action, subscription, &detail)
            .await
            .map(|()| plan)
    }
}
