//! How often to ask for a stream's counters.
//!
//! `XINFO STREAM` always sends the stream's first and last entries along, whatever their size. When they
//! are large, the reader asks less often, so that their bytes stay within a fixed rate.

use std::time::{Duration, Instant};

use flowx::EntryId;

use super::resp::StreamInfo;

/// Counters up to this size are asked for with every read.
const SMALL_BYTES: usize = 64 << 10;
/// Counters above this size are not even asked for with each page of a backlog.
const HUGE_BYTES: usize = 4 << 20;
/// The bytes a second that the counters may cost at the tail of a busy stream, and the longest pause for that.
const BUSY_RATE: f64 = (16 << 20) as f64;
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// The same for a stream to which nothing is added.
const QUIET_RATE: f64 = (256 << 10) as f64;
const LONGEST_QUIET: Duration = Duration::from_secs(600);

/// The last time that the counters were read.
#[derive(Clone, Copy)]
pub(super) struct LastCheck {
    /// `None` if there was no such key.
    pub info: Option<StreamInfo>,
    /// The size of the reply that had them.
    pub bytes: usize,
    pub at: Instant,
    /// The cursor that was then shown to be at the stream's tail, if any.
    pub tail: Option<EntryId>,
}

impl LastCheck {
    pub fn is_small(&self) -> bool {
        self.bytes <= SMALL_BYTES
    }

    pub fn is_huge(&self) -> bool {
        self.bytes > HUGE_BYTES
    }

    /// Whether these counters will do for a stream that shows no sign of change.
    pub fn is_recent(&self) -> bool {
        !self.is_small() && self.at.elapsed() < self.time_at(QUIET_RATE).min(LONGEST_QUIET)
    }

    /// How much longer a reader that has caught up must wait before it asks again.
    pub fn pause(&self) -> Option<Duration> {
        if self.is_small() || self.tail.is_none() {
            return None;
        }
        self.time_at(BUSY_RATE)
            .min(LONGEST_PAUSE)
            .checked_sub(self.at.elapsed())
    }

    fn time_at(&self, rate: f64) -> Duration {
        Duration::from_secs_f64(self.bytes as f64 / rate)
    }
}
