//! The limit on open windows, which a subscription's lanes on one node share.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::Load;

pub struct Resident {
    pub limits: Load,
    records: AtomicUsize,
    bytes: AtomicUsize,
}

impl Resident {
    pub fn new(limits: Load) -> Self {
        Self { limits, records: AtomicUsize::new(0), bytes: AtomicUsize::new(0) }
    }

    pub fn held(&self) -> Load {
        Load { records: self.records.load(Relaxed), bytes: self.bytes.load(Relaxed) }
    }

    pub(super) fn replace(&self, was: Load, is: Load) {
        self.records.fetch_add(is.records.wrapping_sub(was.records), Relaxed);
        self.bytes.fetch_add(is.bytes.wrapping_sub(was.bytes), Relaxed);
    }
}
