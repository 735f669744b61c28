//! The worker that serves a subscription on this node now.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use crate::observe::Gauge;
use crate::pipeline::Worker;

/// It keeps no worker alive. The last one's gauge stays, for a status.
pub(crate) struct Seat(Mutex<(Weak<Worker>, Arc<Gauge>)>);

impl Seat {
    pub fn new(worker: &Arc<Worker>) -> Self {
        Self(Mutex::new((Arc::downgrade(worker), worker.gauge.clone())))
    }

    fn lock(&self) -> MutexGuard<'_, (Weak<Worker>, Arc<Gauge>)> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn give_to(&self, worker: &Arc<Worker>) {
        *self.lock() = (Arc::downgrade(worker), worker.gauge.clone());
    }

    pub fn worker(&self) -> Option<Arc<Worker>> {
        self.lock().0.upgrade()
    }

    pub fn gauge(&self) -> Arc<Gauge> {
        self.lock().1.clone()
    }
}
