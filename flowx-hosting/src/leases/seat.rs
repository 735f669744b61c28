//! The worker that serves a subscription on this node now.

use std::sync::{Arc, Weak};

use tokio::sync::watch;

use crate::observe::Gauge;
use crate::pipeline::Worker;

/// It keeps no worker alive. The last one's gauge stays, for a status.
pub(crate) struct Seat {
    worker: watch::Sender<Weak<Worker>>,
    pub gauge: watch::Sender<Arc<Gauge>>,
}

impl Seat {
    pub fn new(worker: &Arc<Worker>) -> Self {
        Self {
            worker: watch::Sender::new(Arc::downgrade(worker)),
            gauge: watch::Sender::new(worker.gauge.clone()),
        }
    }

    pub(super) fn give_to(&self, worker: &Arc<Worker>) {
        self.worker.send_replace(Arc::downgrade(worker));
        self.gauge.send_replace(worker.gauge.clone());
    }

    pub fn worker(&self) -> Option<Arc<Worker>> {
        self.worker.borrow().upgrade()
    }
}
