//! What a job asks of its workers.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use tokio::sync::Notify;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Signal {
    Shutdown = 1,
    Cancel = 2,
}

/// Not a `watch` channel: that wakes its receivers in a random order, which no seed could replay.
#[derive(Clone, Default)]
pub(crate) struct Signals(Arc<Raised>);

#[derive(Default)]
struct Raised {
    /// The gravest signal so far, as its number; 0 for none.
    level: AtomicU8,
    changed: Notify,
}

impl Signals {
    pub fn raise(&self, signal: Signal) {
        self.0.level.fetch_max(signal as u8, Ordering::SeqCst);
        self.0.changed.notify_waiters();
    }

    pub fn has_reached(&self, signal: Signal) -> bool {
        self.0.level.load(Ordering::SeqCst) >= signal as u8
    }

    /// Does `work`, unless the job asks for `signal` or more first.
    pub async fn unless_reached<T>(
        &self,
        signal: Signal,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        tokio::select! {
            biased;
            () = self.reached(signal) => None,
            done = work => Some(done),
        }
    }

    /// Returns once the job asks for `signal` or more.
    pub async fn reached(&self, signal: Signal) {
        loop {
            let raised = self.0.changed.notified();
            if self.has_reached(signal) {
                return;
            }
            raised.await;
        }
    }
}
