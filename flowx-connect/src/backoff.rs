//! Waiting out an outage: backoff, and one log line for each change of state or of cause.

use std::collections::VecDeque;
use std::fmt::Display;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use flowx::Retry;
use tokio::time::Instant;

use crate::one_line;

const PAUSES: Retry = Retry::named("outage")
    .attempts(u32::MAX)
    .backoff(Duration::from_millis(20), Duration::from_secs(2));

/// Since when a [`Backoff`] has been waiting, for others to see.
#[derive(Clone, Default)]
pub struct Outage(Arc<Mutex<Option<Instant>>>);

impl Outage {
    fn since(&self) -> MutexGuard<'_, Option<Instant>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `None` while nothing fails.
    pub fn length(&self) -> Option<Duration> {
        self.since().map(|since| since.elapsed())
    }
}

/// Tells which failures of something that is tried again and again are worth a log line.
#[derive(Default)]
pub struct Causes {
    /// The last few that were logged, so that two which alternate do not fill the log.
    recent: VecDeque<String>,
    logged_at: Option<Instant>,
}

impl Causes {
    const REMEMBERED: usize = 8;
    /// Beyond that many, a cause has some detail that always differs, and is logged this rarely.
    const PAUSE: Duration = Duration::from_secs(60);

    /// Whether to log this cause. It counts as logged from here on.
    pub fn is_news(&mut self, cause: &str) -> bool {
        if self.recent.iter().any(|logged| logged == cause) {
            return false;
        }
        if self.recent.len() == Self::REMEMBERED {
            if self.logged_at.is_some_and(|at| at.elapsed() < Self::PAUSE) {
                return false;
            }
            self.recent.pop_front();
        }
        self.recent.push_back(cause.to_owned());
        self.logged_at = Some(Instant::now());
        true
    }
}

/// Pauses for longer after each failure in a row, and logs when something fails and when it works again.
pub struct Backoff {
    /// What is being waited for, as the subject of a sentence.
    subject: String,
    failures: u32,
    causes: Causes,
    outage: Outage,
}

impl Backoff {
    /// Waits for `subject`, such as `the journal`.
    pub fn new(subject: String) -> Self {
        Self::shown_in(&Outage::default(), subject)
    }

    /// The same, and keeps `outage` up to date for a status.
    pub fn shown_in(outage: &Outage, subject: String) -> Self {
        Self {
            subject,
            failures: 0,
            causes: Causes::default(),
            outage: outage.clone(),
        }
    }

    /// Notes a failure, and pauses before the next try.
    pub async fn failed(&mut self, cause: impl Display) {
        let cause = one_line(cause);
        let is_news = self.causes.is_news(&cause);
        if self.failures == 0 {
            *self.outage.since() = Some(Instant::now());
            tracing::warn!(
                "{} is failing, and will be tried until it works: {cause}",
                self.subject
            );
        } else if is_news {
            tracing::warn!(
                "{} is still failing, for another cause: {cause}",
                self.subject
            );
        }
        self.failures = (self.failures + 1).min(u32::MAX - 1);
        // Nodes that an outage hit at the same moment must not all come back at the same moments.
        tokio::time::sleep(
            PAUSES
                .pause(self.failures, fastrand::u64(..))
                .unwrap_or_default(),
        )
        .await;
    }

    /// Whether the last try failed.
    pub fn is_failing(&self) -> bool {
        self.failures > 0
    }

    /// Notes a success, so that the next failure has the shortest pause again.
    pub fn succeeded(&mut self) {
        if std::mem::take(&mut self.failures) > 0 {
            self.causes = Causes::default();
            *self.outage.since() = None;
            tracing::info!("{} works again", self.subject);
        }
    }
}

impl Drop for Backoff {
    fn drop(&mut self) {
        if self.failures > 0 {
            *self.outage.since() = None;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_changed_cause_is_news_once_and_endless_variety_is_not() {
        let mut causes = Causes::default();
        let news =
            ["down", "down", "read-only", "down", "read-only"].map(|cause| causes.is_news(cause));
        assert_eq!(news, [true, false, true, false, false]);
        assert_eq!(
            (0..100)
                .filter(|port| causes.is_news(&format!("port {port}")))
                .count(),
            6
        );
    }
}
