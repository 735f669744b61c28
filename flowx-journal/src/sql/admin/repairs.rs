//! Asks the hosts to recompute windows, to count rejected records, to park an instance or to skip a record.

use std::ops::Range;

use flowx::{EventTime, Position};
use serde::Serialize;
use uuid::Uuid;

use super::control::{find, with_readers};
use super::instances::subscriptions;
use super::{Admin, InstanceState, LABEL, commit, number, refused, time};
use crate::sql::repairs::kind_named;
use crate::sql::store::from_json;
use crate::sql::transaction::json;
use crate::sql::{Row, Sql, SqlError, leases};
use crate::status::report::Outline;
use crate::store::{RepairKind, RepairProgress};
use crate::{Code, Error};

/// What a repair will touch.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct RepairPlan {
    /// The subscription, as `flow/name`.
    pub subscription: String,
    /// The subscriptions that read its events, at any depth. They repair their own windows after it.
    pub downstream: Vec<String>,
    /// How many of its records the table side output has, with the reason that was asked for.
    pub rejected: u64,
    /// Whether a host serves it now.
    pub is_served: bool,
    #[serde(skip)]
    id: i64,
    #[serde(skip)]
    reason: Option<String>,
}

/// Where a repair stands. Of its shares' states, the last in this list counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RepairState {
    /// All its windows have run.
    Done,
    /// Its closed windows have run, and the others follow once they have all closed.
    Waiting,
    /// A host is at it, or has yet to take it up.
    Queued,
    /// It was given up.
    Refused,
}

impl RepairState {
    /// The state's stable name.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Done => "done",
            Self::Waiting => "waiting",
            Self::Queued => "queued",
            Self::Refused => "refused",
        }
    }
}

/// One repair of one subscription.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct RepairSummary {
    /// Its number.
    pub id: i64,
    /// `flow/name`.
    pub subscription: String,
    /// Why it is made.
    pub kind: RepairKind,
    /// The first event time that was asked for. A resubmission has none.
    pub from: Option<EventTime>,
    /// The time after the last.
    pub to: Option<EventTime>,
    /// When it was asked for, by the database's clock.
    pub requested_at: Option<EventTime>,
    /// Where it stands.
    pub state: RepairState,
    /// How many windows have run again.
    pub runs: u64,
    /// How many rejected records have been taken in.
    pub taken_in: u64,
    /// Why it was given up.
    pub refusal: Option<String>,
}

impl RepairSummary {
    fn of(row: &Row) -> Result<Self, SqlError> {
        let kind = kind_named(&row.get::<String>(2)?)?;
        let has_times = |_: &EventTime| kind != RepairKind::Resubmit;
        Ok(Self {
            id: row.get(0)?,
            subscription: row.get(1)?,
            kind,
            from: time(row, 3)?.filter(has_times),
            to: time(row, 4)?.filter(has_times),
            requested_at: time(row, 5)?,
            state: RepairState::Done,
            runs: 0,
            taken_in: 0,
            refusal: None,
        })
    }

    fn add(&mut self, share: RepairProgress) {
        let state = match share {
            RepairProgress {
                refusal: Some(_), ..
            } => RepairState::Refused,
            _ if share.has_ended => RepairState::Done,
            _ if share.is_waiting => RepairState::Waiting,
            _ => RepairState::Queued,
        };
        self.state = self.state.max(state);
        self.runs += share.runs;
        self.taken_in += share.taken_in;
        self.refusal = self.refusal.take().or(share.refusal);
    }
}

/// The one subscription that `flow/name` or a flow's id names.
async fn only(sql: &mut Sql, named: &str) -> Result<(i64, String), Error> {
    const DEPLOYED: &str =
        "select count(*) from flowx.subscription where id = $1 and outline is not null";
    let mut deployed = Vec::new();
    for (id, label) in subscriptions(sql, Some(named)).await? {
        if number(sql, DEPLOYED, (id,)).await? > 0 {
            deployed.push((id, label));
        }
    }
    match <[_; 1]>::try_from(deployed) {
        Ok([only]) => Ok(only),
        Err(none) if none.is_empty() => Err(refused(format_args!("{named} is not deployed"))),
        Err(_) => Err(refused(format_args!(
            "{named} has several subscriptions; write `flow/name` as `flowx status` does"
        ))),
    }
}

impl Admin {
    /// What a repair of a flow, or of `flow/name`, would touch, or why it would be refused. It changes nothing.
    ///
    /// With a `reason`, a resubmission is only for the records that were diverted with the reason of that name.
    pub async fn plan_repair(&self, flow: &str, reason: Option<&str>) -> Result<RepairPlan, Error> {
        const REJECTED: &str = "select count(*) from flowx.rejected where subscription = $1 and ($2 is null or reason = $2)";
        let mut sql = self.open().await?;
        let (id, label) = only(&mut sql, flow).await?;
        let (own, below) = with_readers(&mut sql, id).await?;
        if let Some(unready) = [&own]
            .into_iter()
            .chain(&below)
            .find(|each| !each.takes_revisions)
        {
            return Err(refused(format_args!(
                "windows of {} would run again, and its trigger does not say how it takes that; first deploy it with `revisions` set to `Replace` or `Append`",
                unready.name
            )));
        }
        let members = leases::members(&mut sql).await?;
        let (_, is_paused) = find(&mut sql, &label).await?;
        let is_offered = members
            .iter()
            .any(|member| member.subscriptions.contains(&id));
        Ok(RepairPlan {
            downstream: below.iter().map(|reader| reader.name.clone()).collect(),
            rejected: number(&mut sql, REJECTED, (&label, reason)).await? as u64,
            is_served: is_offered && !is_paused,
            subscription: own.name,
            id,
            reason: reason.map(str::to_owned),
        })
    }

    /// Has the hosts read the stream again, and run each window that overlaps these event times as a revision.
    ///
    /// It returns the repair's number. A host [refuses](RepairState::Refused) it if the stream no longer holds those windows whole.
    pub async fn recompute(
        &self,
        plan: &RepairPlan,
        times: Range<EventTime>,
    ) -> Result<i64, Error> {
        if times.is_empty() {
            return Err(Error::new(
                Code::InvalidInput,
                "the range ends before it has begun; give a later time for its end",
            ));
        }
        let detail = format!("{} to {}", times.start, times.end);
        let times = times.start.as_micros()..times.end.as_micros();
        self.request(plan, RepairKind::Recompute, times, &detail)
            .await
    }

    /// Has the hosts count those records of the table side output that the deployed code can place, and returns the repair's number.
    pub async fn resubmit(&self, plan: &RepairPlan) -> Result<i64, Error> {
        let detail = format!("{} rejected records", plan.rejected);
        self.request(plan, RepairKind::Resubmit, 0..0, &detail)
            .await
    }

    async fn request(
        &self,
        plan: &RepairPlan,
        kind: RepairKind,
        times: Range<i64>,
        detail: &str,
    ) -> Result<i64, Error> {
        const REQUEST: &str = "insert into flowx.repair (subscription, kind, from_time, to_time, reason, requested_at) values ($1, $2, $3, $4, $5, {now}) returning id";
        let mut sql = self.begin().await?;
        let row = (plan.id, kind.as_str(), times.start, times.end, &plan.reason);
        let id = number(&mut sql, REQUEST, row).await?;
        commit(sql, kind.as_str(), &plan.subscription, detail).await?;
        Ok(id)
    }

    /// The latest 1,000 repairs, the newest first. One from upstream is listed for each subscription that it concerns.
    pub async fn repairs(&self) -> Result<Vec<RepairSummary>, Error> {
        // Where there is a merge, only that runs windows.
        let shares = format!(
            "select r.id, {LABEL}, r.kind, r.from_time, r.to_time, r.requested_at, p.body, s.outline, r.subscription
            from (select * from flowx.repair order by id desc limit 1000) as r
            join flowx.subscription s on (r.kind = 'restated' and s.outline is not null) or (r.kind <> 'restated' and s.id = r.subscription)
            join flowx.lease l on l.subscription = s.id
                and (l.share < 0 or not exists (select 1 from flowx.lease m where m.subscription = s.id and m.share < 0))
            left join flowx.repair_progress p on p.subscription = s.id and p.share = l.share and p.repair = r.id
            order by r.id desc, s.id"
        );
        let mut sql = self.open().await?;
        let mut emits = Vec::<(i64, String)>::new();
        for row in sql
            .rows("select subscription, stream from flowx.emits", ())
            .await?
        {
            emits.push((row.get(0)?, row.get(1)?));
        }
        let mut repairs = Vec::<RepairSummary>::new();
        for row in sql.rows(&shares, ()).await? {
            let mut repair = RepairSummary::of(&row)?;
            if repair.kind == RepairKind::Restated {
                let reader: Outline = from_json(&row.get::<String>(7)?)?;
                let origin = row.get(8)?;
                let mut streams = reader.inputs.into_iter().map(|input| input.port.stream);
                if !reader.takes_revisions || !streams.any(|own| emits.contains(&(origin, own))) {
                    continue;
                }
            }
            let is_same = |last: &mut RepairSummary| {
                last.id == repair.id && last.subscription == repair.subscription
            };
            repair = repairs.pop_if(is_same).unwrap_or(repair);
            let progress = row.get::<Option<String>>(6)?;
            let progress = progress.as_deref().map(from_json).transpose()?;
            let mut progress: RepairProgress = progress.unwrap_or_default();
            let has_handed_over = row.get::<Option<String>>(7)?.is_none();
            if has_handed_over && !progress.has_ended {
                let why = "its subscription was cut over before it had ended, and the windows before the cut are final";
                progress.refusal = Some(why.into());
            }
            repair.add(progress);
            repairs.push(repair);
        }
        Ok(repairs)
    }

    /// The subscription whose instance [`park`](Self::park) would set aside, or why that would be refused.
    pub async fn plan_park(&self, instance: Uuid) -> Result<String, Error> {
        // An instance whose first step has never succeeded is known to its host alone.
        let status = self.status(None).await?;
        let mut subscriptions = status.subscriptions.into_iter();
        let is_failing = |each: &crate::status::SubscriptionStatus| {
            let mut waits = [&each.waiting_for].into_iter().chain(&each.also);
            waits.any(|wait| wait.instance == Some(instance))
        };
        if let Some(failing) = subscriptions.find(is_failing) {
            return Ok(failing.name);
        }
        let found = self.instance(instance).await?.summary;
        match found.state {
            InstanceState::Running | InstanceState::Queued => Ok(found.subscription),
            ended => Err(refused(format_args!(
                "{instance} is {} already",
                ended.as_str()
            ))),
        }
    }

    /// Has the host compensate and park an instance the next time that it is pending, so that its stream goes on.
    pub async fn park(&self, instance: Uuid) -> Result<(), Error> {
        const ASK: &str = "insert into flowx.parking (instance) values ($1) on conflict do nothing";
        let subscription = self.plan_park(instance).await?;
        let mut sql = self.begin().await?;
        sql.run(ASK, (instance,)).await?;
        commit(sql, "park", &instance.to_string(), &subscription).await
    }

    /// The record on which the fold of a flow, or of `flow/name`, has failed. It changes nothing.
    pub async fn plan_skip(&self, flow: &str) -> Result<Position, Error> {
        const CULPRIT: &str =
            "select position from flowx.skip where subscription = $1 and is_accepted = 0
            and exists (select 1 from flowx.checkpoint where subscription = $1 and stop_code = $2)";
        let mut sql = self.open().await?;
        let (id, _) = only(&mut sql, flow).await?;
        let Some(row) = sql
            .rows(CULPRIT, (id, Code::FoldFailed.as_str()))
            .await?
            .pop()
        else {
            return Err(refused(format_args!(
                "{flow} has not stopped at one known record that its fold fails on, or that one is skipped already; `flowx status` says why it waits"
            )));
        };
        Ok(from_json(&row.get::<String>(0)?)?)
    }

    /// Has the subscription send that record to its side output when it next starts, and go on.
    pub async fn skip(&self, flow: &str, record: Position) -> Result<(), Error> {
        const ACCEPT: &str =
            "update flowx.skip set is_accepted = 1 where subscription = $1 and position = $2";
        let (id, label) = only(&mut self.open().await?, flow).await?;
        let mut sql = self.begin().await?;
        if sql.run(ACCEPT, (id, json(&record)?)).await? == 0 {
            return Err(refused(format_args!(
                "the fold of {flow} has not failed on the record at {record}"
            )));
        }
        let detail = format!("the record at {record} in lane {}", record.lane());
        commit(sql, "skip", &label, &detail).await
    }
}
