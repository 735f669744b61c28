//! Named policies for a step. Declare each as a `const`, and attach it after the step.

use std::time::Duration;

/// Tries a step again after a retryable error, with exponential backoff and jitter.
///
/// ```
/// # use std::time::Duration;
/// const BULK_WRITE: flowx::Retry =
///     flowx::Retry::named("bulk-write").attempts(5).backoff(Duration::from_millis(50), Duration::from_secs(2));
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Retry {
    pub(crate) name: &'static str,
    pub(crate) attempts: u32,
    pub(crate) first: Duration,
    pub(crate) longest: Duration,
}

impl Retry {
    /// Three attempts, with a backoff from 100 ms up to 10 s.
    pub const fn named(name: &'static str) -> Self {
        Self {
            name,
            attempts: 3,
            first: Duration::from_millis(100),
            longest: Duration::from_secs(10),
        }
    }

    /// How many attempts to make, the first included. At least one is made.
    pub const fn attempts(self, attempts: u32) -> Self {
        Self { attempts, ..self }
    }

    /// The pause after the first failure, which doubles up to `longest`. Jitter takes up to half off each.
    pub const fn backoff(self, first: Duration, longest: Duration) -> Self {
        Self {
            first,
            longest,
            ..self
        }
    }

    /// The pause after `failures` failures, or `None` when no attempt is left. `seed` picks the jitter.
    #[doc(hidden)]
    pub fn pause(&self, failures: u32, seed: u64) -> Option<Duration> {
        let full = self
            .first
            .saturating_mul(1 << failures.saturating_sub(1).min(31))
            .min(self.longest);
        let jitter = xxhash_rust::xxh3::xxh3_64_with_seed(&failures.to_le_bytes(), seed) % 501;
        (failures < self.attempts).then(|| full / 1_000 * (1_000 - jitter as u32))
    }
}

/// Cuts one attempt at a step off. That is a retryable failure.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Timeout {
    /// The name in the manifest.
    pub name: &'static str,
    /// How long an attempt may take.
    pub limit: Duration,
}

impl Timeout {
    /// A time-out of `limit`.
    pub const fn named(name: &'static str, limit: Duration) -> Self {
        Self { name, limit }
    }
}

/// Stops calling a step that keeps failing. Steps that name the same breaker share it within a job.
///
/// While it is open, attempts fail at once, retryably. After `open_for`, one attempt probes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct CircuitBreaker {
    /// The name in the manifest.
    pub name: &'static str,
    /// How many retryable failures in a row open it.
    pub failures: u32,
    /// How long it stays open.
    pub open_for: Duration,
}

impl CircuitBreaker {
    /// A breaker that opens for `open_for` after `failures` failures in a row.
    pub const fn named(name: &'static str, failures: u32, open_for: Duration) -> Self {
        Self {
            name,
            failures,
            open_for,
        }
    }
}

/// Limits the attempts that run at once. Steps that name the same limit share it within a job.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Concurrency {
    /// The name in the manifest.
    pub name: &'static str,
    /// How many attempts may run at once; at least one.
    pub limit: u32,
}

impl Concurrency {
    /// A limit of `limit` attempts.
    pub const fn named(name: &'static str, limit: u32) -> Self {
        Self {
            name,
            limit: if limit == 0 { 1 } else { limit },
        }
    }
}
