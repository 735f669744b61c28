//! Waiting out an outage: backoff, and one log line for each change of state.

use std::fmt::Display;
use std::time::Duration;

use flowx::Retry;

use crate::error::one_line;

const BACKOFF: Retry =
    Retry::named("outage").attempts(u32::MAX).backoff(Duration::from_millis(20), Duration::from_secs(2));

pub(crate) struct Patience {
    /// What is being waited for, as the subject of a sentence.
    subject: String,
    failures: u32,
}

impl Patience {
    pub fn new(subject: String) -> Self {
        Self { subject, failures: 0 }
    }

    /// Notes a failure, and pauses before the next try.
    pub async fn failed(&mut self, cause: impl Display) {
        if self.failures == 0 {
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
            tracing::info!("{} works again", self.subject);
        }
    }
}
