//! A handle that watches a job.

use std::sync::{Arc, Mutex, PoisonError};

use flowx::Manifest;

use flowx_connect::backoff::Outage;
use flowx_engine::flow::plan::Plan;
use flowx_engine::windowing::registration::Registration;
use flowx_journal::status::compose;
use flowx_journal::status::model::Status;
use flowx_journal::status::report::Halt;
use flowx_journal::status::survey::{NodeRow, ShareRow, SubscriptionRow, Survey};

use super::Gauge;
use crate::Config;
use crate::journal::Holder;
use crate::signals::{Signal, Signals};

/// Watches a job from any task. It does not keep the job running, and still answers once that has ended.
#[derive(Clone)]
pub struct Monitor(pub(crate) Arc<Watched>);

pub(crate) struct Watched {
    pub config: Arc<Config>,
    pub flows: Vec<WatchedFlow>,
    /// A subscription's gauge is replaced when it gains partitions.
    pub gauges: Vec<tokio::sync::watch::Receiver<Arc<Gauge>>>,
    pub holder: Holder,
    /// The renewer's.
    pub journal: Outage,
    pub signals: Signals,
    /// What the journal last said, so that its counts do not fall to nothing in an outage.
    pub last: Mutex<Survey>,
}

/// A flow with one of its triggers, if it has any.
pub(crate) struct WatchedFlow {
    pub plan: Arc<Plan>,
    pub registration: Option<Arc<Registration>>,
}

impl Monitor {
    /// How the job's subscriptions stand, on all nodes. It waits at most 2 s for the journal, and answers without it.
    ///
    /// This node's part is at most 0.25 s old, and another node's at most 2 s.
    pub async fn status(&self) -> Status {
        let fresh = self.survey().await;
        let job = &self.0;
        let mut survey = {
            let mut last = job.last.lock().unwrap_or_else(PoisonError::into_inner);
            *last = fresh.unwrap_or_else(|| Survey {
                is_stale: true,
                ..std::mem::take(&mut last)
            });
            last.clone()
        };
        if survey.is_stale || survey.now == 0 {
            survey.now = job.config.now().as_micros();
        }
        let mut rows = std::mem::take(&mut survey.subscriptions);
        let gauges = self.gauges();
        survey.subscriptions = gauges
            .iter()
            .map(|gauge| own_row(gauge, &mut rows))
            .collect();
        survey.nodes.retain(|node| node.holder != job.holder.id);
        let live = || gauges.iter().filter(|gauge| gauge.stop.get().is_none());
        let reports: Vec<_> = live().map(|gauge| gauge.report()).collect();
        let is_ending = job.signals.has_reached(Signal::Shutdown);
        if reports
            .iter()
            .any(|report| !is_ending || !report.shares.is_empty())
        {
            let offers = reports
                .iter()
                .filter(|_| !is_ending)
                .map(|report| report.subscription)
                .collect();
            let holder = job.holder.id;
            let name = job.holder.node.clone();
            survey.nodes.insert(
                0,
                NodeRow {
                    holder,
                    name,
                    renewed_at: survey.now,
                    offers,
                    reports,
                    is_local: true,
                },
            );
        }
        compose(&survey)
    }

    fn gauges(&self) -> Vec<Arc<Gauge>> {
        self.0
            .gauges
            .iter()
            .map(|gauge| gauge.borrow().clone())
            .collect()
    }

    /// `None` if the journal does not answer.
    async fn survey(&self) -> Option<Survey> {
        #[cfg(any(feature = "postgres", feature = "sqlite"))]
        if let Some(admin) = self.admin() {
            let ids: Vec<i64> = self
                .gauges()
                .iter()
                .filter_map(|gauge| *gauge.id.borrow())
                .collect();
            return tokio::time::timeout(std::time::Duration::from_secs(2), admin.survey_of(&ids))
                .await
                .ok()?
                .ok();
        }
        self.0.journal.length().is_none().then(Survey::default)
    }

    /// Whether the journal has accepted every subscription and still answers, none has stopped, and
    /// the job is not ending. A node that stands by is ready. This asks no server.
    pub fn is_ready(&self) -> bool {
        !self.0.signals.has_reached(Signal::Shutdown)
            && self.0.journal.length().is_none()
            && self
                .gauges()
                .iter()
                .all(|gauge| gauge.id.borrow().is_some() && gauge.stop.get().is_none())
    }

    /// The manifest of the job's flows, built anew at each call.
    pub fn manifest(&self) -> Manifest {
        self.0.flows.iter().fold(Manifest::new(), |manifest, flow| {
            manifest.with(&flow.plan, flow.registration.as_deref())
        })
    }

    /// The operator's calls on the job's journal, if it has one.
    #[cfg(any(feature = "postgres", feature = "sqlite"))]
    pub fn admin(&self) -> Option<crate::Admin> {
        self.0.config.database().ok().map(crate::Admin::new)
    }
}

/// A subscription's row, with what this node knows better; or, before the journal has one, with that alone.
fn own_row(gauge: &Gauge, rows: &mut Vec<SubscriptionRow>) -> SubscriptionRow {
    let id = gauge.id.borrow().unwrap_or(-1);
    let mut row = rows
        .extract_if(.., |row| row.id == id)
        .next()
        .unwrap_or_default();
    if row.shares.is_empty() {
        row.shares = gauge
            .outline
            .shares
            .iter()
            .map(|number| ShareRow {
                number: *number,
                ..ShareRow::default()
            })
            .collect();
    }
    SubscriptionRow {
        id,
        outline: gauge.outline.clone(),
        local_stop: gauge.stop.get().map(Halt::of),
        searching: gauge.search.length().map(|length| length.as_secs_f64()),
        ..row
    }
}

impl std::fmt::Debug for Monitor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Monitor").finish_non_exhaustive()
    }
}
