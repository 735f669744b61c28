//! The limit on open windows, which a subscription's lanes on one node share.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::Load;

/// Counts what a subscription's windows hold on this node.
pub struct Resident {
    /// The most that open windows may hold.
    pub limits: Load,
    records: AtomicUsize,
    bytes: AtomicUsize,
    /// The bytes of closed windows that have not begun to run.
    closed: AtomicUsize,
}

/// Counts some closed windows as resident, until it is dropped.
pub struct ClosedBytes(Arc<Resident>, usize);

impl Drop for ClosedBytes {
    fn drop(&mut self) {
        self.0.closed.fetch_sub(self.1, Relaxed);
    }
}

impl Resident {
    /// Begins with nothing held.
    pub fn new(limits: Load) -> Self {
        Self {
            limits,
            records: AtomicUsize::new(0),
            bytes: AtomicUsize::new(0),
            closed: AtomicUsize::new(0),
        }
    }

    pub(super) fn count_closed(self: &Arc<Self>, bytes: usize) -> ClosedBytes {
        self.closed.fetch_add(bytes, Relaxed);
        ClosedBytes(self.clone(), bytes)
    }

    /// Whether closed windows take the room that open ones would need. They will leave, so this is a reason to wait and not to stop.
    pub fn is_crowded(&self) -> bool {
        let closed = self.closed.load(Relaxed);
        closed > 0 && closed + self.bytes.load(Relaxed) > self.limits.bytes
    }

    /// Returns what the open windows hold.
    pub fn held(&self) -> Load {
        Load {
            records: self.records.load(Relaxed),
            bytes: self.bytes.load(Relaxed),
        }
    }

    pub(super) fn replace(&self, was: Load, is: Load) {
        self.records
            .fetch_add(is.records.wrapping_sub(was.records), Relaxed);
        self.bytes
            .fetch_add(is.bytes.wrapping_sub(was.bytes), Relaxed);
    }
}
