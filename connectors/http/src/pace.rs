//! Keeps a feed from calling its server again too soon. The host would run it again within a moment of a failure.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

#[derive(Debug, Clone, Default)]
pub(crate) struct Pace(Arc<Mutex<Option<Instant>>>);

impl Pace {
    fn next(&self) -> MutexGuard<'_, Option<Instant>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// It never shortens an earlier pause.
    pub fn hold_for(&self, pause: Duration) {
        let mut next = self.next();
        *next = (*next).max(Some(Instant::now() + pause));
    }

    pub async fn wait(&self) {
        let next = *self.next();
        if let Some(next) = next {
            sleep_until(next).await;
        }
    }
}
