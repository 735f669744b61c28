//! How much of a share's rows waits for sinks. It wakes those who send them, and holds back those who would add more.

use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio::sync::Notify;

/// However small they are, this many parcels fill the outbox.
const MAX_PARCELS: u64 = 100_000;

/// The counts may be a little off, until the journal is next asked.
pub(crate) struct WaitingRows {
    max_bytes: u64,
    size: Mutex<Size>,
    /// Its waiters are notified when rows may have been added.
    pub grown: Notify,
    shrunk: Notify,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Size {
    pub parcels: u64,
    pub bytes: u64,
}

impl Size {
    pub fn of<'a>(bodies: impl Iterator<Item = &'a String>) -> Self {
        bodies.fold(Self::default(), |size, body| Self {
            parcels: size.parcels + 1,
            bytes: size.bytes + body.len() as u64,
        })
    }
}

impl WaitingRows {
    pub fn new(max_bytes: usize) -> Self {
        Self {
            max_bytes: max_bytes as u64,
            size: Mutex::default(),
            grown: Notify::new(),
            shrunk: Notify::new(),
        }
    }

    fn size(&self) -> MutexGuard<'_, Size> {
        self.size.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn add(&self, added: Size) {
        let mut size = self.size();
        size.parcels += added.parcels;
        size.bytes += added.bytes;
        self.grown.notify_waiters();
    }

    pub fn remove(&self, sent: Size) {
        let mut size = self.size();
        size.parcels = size.parcels.saturating_sub(sent.parcels);
        size.bytes = size.bytes.saturating_sub(sent.bytes);
        self.shrunk.notify_waiters();
    }

    /// Takes the journal's own count, which includes the rows that an operator has put back.
    pub fn correct(&self, counted: Size) {
        *self.size() = counted;
        self.shrunk.notify_waiters();
        if counted.parcels > 0 {
            self.grown.notify_waiters();
        }
    }

    pub fn is_full(&self) -> bool {
        let size = self.size();
        size.parcels >= MAX_PARCELS || size.bytes >= self.max_bytes
    }

    pub async fn room(&self) {
        loop {
            let shrunk = self.shrunk.notified();
            if !self.is_full() {
                return;
            }
            shrunk.await;
        }
    }
}
