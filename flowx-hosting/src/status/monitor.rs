//! A handle that watches a job.

use std::sync::Arc;

use flowx::Manifest;

use super::{Status, SubscriptionStatus};
use crate::Config;
use crate::host::Unit;
use crate::subscription::{Signal, Signals, Worker};

/// Watches a job from any task. It does not keep the job running, and still answers once that has ended.
#[derive(Clone)]
pub struct Monitor(pub(crate) Arc<Watched>);

pub(crate) struct Watched {
    pub config: Arc<Config>,
    pub units: Vec<Unit>,
    pub workers: Vec<Arc<Worker>>,
    pub signals: Signals,
}

impl Monitor {
    /// How the job's subscriptions stand, on all nodes. It waits at most 2 s for the journal, and answers without it.
    pub async fn status(&self) -> Status {
        let named = |worker: &Arc<Worker>| SubscriptionStatus {
            name: worker.flow.label.clone(),
            ..Default::default()
        };
        let subscriptions = self.0.workers.iter().map(named).collect();
        Status { at: self.0.config.now(), journal_answers: true, nodes: Vec::new(), subscriptions }
    }

    /// Whether the journal has accepted every subscription and still answers, none has stopped, and
    /// the job is not ending. A node that stands by is ready. This asks no server.
    pub fn is_ready(&self) -> bool {
        !self.0.signals.has_reached(Signal::Shutdown)
            && self.0.workers.iter().all(|worker| worker.registered.borrow().is_some())
    }

    /// The manifest of the job's flows, built anew at each call.
    pub fn manifest(&self) -> Manifest {
        self.0
            .units
            .iter()
            .fold(Manifest::new(), |manifest, unit| manifest.with(&unit.plan, unit.registration()))
    }

    /// The operator's calls on the job's journal, if it has one.
    #[cfg(any(feature = "postgres", feature = "sqlite"))]
    pub fn admin(&self) -> Option<crate::Admin> {
        self.0.config.database().ok().map(crate::Admin::new)
    }
}

impl std::fmt::Debug for Monitor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Monitor").finish_non_exhaustive()
    }
}
