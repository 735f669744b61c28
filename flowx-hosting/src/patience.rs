//! Waiting out an outage: backoff, and one log line for each change of state.

use std::fmt::Display;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use flowx::Retry;
use tokio::time::Instant;

use crate::error::one_line;

const BACKOFF: Retry =
    Retry::named("outage").attempts(u32::MAX).backoff(Duration::from_millis(20), Duration::from_secs(2));

/// Since when a [`Patience`] has been waiting, for others to see.
#[derive(Clone, Default)]
pub(crate) struct Outage(Arc<Mutex<Option<Instant>>>);

impl Outage {
    fn since(&self) -> MutexGuard<'_, Option<Instant>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `None` while nothing fails.
    pub fn length(&self) -> Option<Duration> {
        self.since().map(|since| since.elapsed())
    }
}

pub(crate) struct Patience {
    /// What is being waited for, as the subject of a sentence.
    subject: String,
    failures: u32,
    outage: Outage,
}

impl Patience {
    pub fn new(subject: String) -> Self {
        Self::shown_in(&Outage::default(), subject)
    }

    pub fn shown_in(outage: &Outage, subject: String) -> Self {
        Self { subject, failures: 0, outage: outage.clone() }
    }

    /// Notes a failure, and pauses before the next try.
    pub async fn failed(&mut self, cause: impl Display) {
        if self.failures == 0 {
            *self.outage.since() = Some(Instant::now());
            tracing::warn!(
                "{} is failing, and will be tried until it works: {}",
                self.subject,
                one_line(cause)
            );
        }
        self.failures = (self.failures + 1).min(u32::MAX - 1);
        tokio::time::sleep(BACKOFF.pause(self.failures, 0).unwrap_or_default()).await;
    }

    pub fn succeeded(&mut self) {
        if std::mem::take(&mut self.failures) > 0 {
            *self.outage.since() = None;
            tracing::info!("{} works again", self.subject);
        }
    }
}

impl Drop for Patience {
    fn drop(&mut self) {
        if self.failures > 0 {
            *self.outage.since() = None;
        }
    }
}
