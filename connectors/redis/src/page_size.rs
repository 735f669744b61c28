//! How many entries to ask for.
//!
//! Redis builds a whole reply in its own memory, and `XRANGE` takes no limit in bytes. A reply that is
//! too large makes Redis evict keys, or close the connection. So the count follows the entries seen so far.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::fetcher::Fetched;
use flowx_connect::Limit;

/// A page has at most this many entries for each that the reader has seen.
const GROWTH: usize = 8;
/// The first page's count when the entries at both ends of the stream have been seen. A new subscription
/// on a capped stream needs this lead over the trimming.
const FIRST_COUNT: usize = 128;
/// A failure does not lower the ceiling below this. A reply that should have been so small had larger entries
/// than any seen, and the pages that follow are sized by those.
const LEAST_CEILING: usize = 64 << 10;
/// A request that is abandoned sooner than this was not too large: its reader was no longer needed.
const SLOW_REPLY: Duration = Duration::from_millis(250);
/// The ceiling doubles in this time after a failure.
const RECOVERY: Duration = Duration::from_secs(60);

/// The most bytes to ask for at once, and since when. All readers of a `Redis` share it, so that it
/// outlasts one that fails.
#[derive(Default)]
pub(super) struct Ceiling(Mutex<Option<(usize, Instant)>>);

impl Ceiling {
    fn lowered(&self) -> MutexGuard<'_, Option<(usize, Instant)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn get(&self) -> usize {
        let Some((bytes, at)) = *self.lowered() else {
            return usize::MAX;
        };
        let doublings = at.elapsed().div_duration_f32(RECOVERY) as u32;
        bytes.saturating_mul(2_usize.saturating_pow(doublings))
    }

    fn lower_to(&self, bytes: usize) {
        if (LEAST_CEILING..self.get()).contains(&bytes) {
            *self.lowered() = Some((bytes, Instant::now()));
        }
    }
}

pub(super) struct PageSize {
    ceiling: Arc<Ceiling>,
    /// The size to expect of an entry; 0 until one has been seen.
    entry_bytes: usize,
    /// The most entries to ask for, however small they seem.
    allowance: usize,
    /// How many entries the last page had.
    last_count: usize,
    /// The count of the request that is on its way, and since when.
    asked: Option<(usize, Instant)>,
}

impl PageSize {
    pub fn new(ceiling: Arc<Ceiling>) -> Self {
        Self {
            ceiling,
            entry_bytes: 0,
            allowance: 1,
            last_count: 0,
            asked: None,
        }
    }

    pub fn count(&self, limit: Limit) -> usize {
        self.count_within(limit).min(self.allowance).max(1)
    }

    /// Whether this many entries like the last would be within the limit.
    pub fn fits(&self, count: usize, limit: Limit) -> bool {
        count <= self.count_within(limit)
    }

    /// Whether enough entries have been seen for a page of the full size.
    pub fn is_settled(&self, limit: Limit) -> bool {
        self.allowance >= self.count_within(limit)
    }

    fn count_within(&self, limit: Limit) -> usize {
        let budget = limit.bytes.min(self.ceiling.get());
        let by_size = budget
            .checked_div(self.entry_bytes + self.entry_bytes / 8)
            .unwrap_or(usize::MAX);
        by_size.min(limit.entries)
    }

    /// The room to make for a reply: as many entries as last time, the cursor's own, and the two with the counters.
    pub fn expected_bytes(&self, count: usize, limit: Limit) -> usize {
        let bytes = (self.last_count.min(count) + 3) * (self.entry_bytes + self.entry_bytes / 16);
        bytes.min(limit.bytes.saturating_mul(2))
    }

    /// Takes a first guess from the size of the stream's first and last entries together.
    pub fn saw_ends(&mut self, bytes: usize) {
        if self.entry_bytes == 0 {
            self.entry_bytes = bytes;
            self.allowance = FIRST_COUNT;
        }
    }

    pub fn asking(&mut self, count: usize) {
        self.asked = Some((count, Instant::now()));
    }

    pub fn saw(&mut self, fetched: &Fetched) {
        self.asked = None;
        self.last_count = fetched.page.len();
        self.entry_bytes = fetched.entry_bytes.unwrap_or(self.entry_bytes);
        self.allowance = self.allowance.saturating_add(GROWTH * fetched.page.len());
    }

    /// The request failed for a reason that has nothing to do with its size.
    pub fn withdraw(&mut self) {
        self.asked = None;
    }

    /// The reply did not arrive whole, perhaps as it was too large. The next request is for one entry.
    pub fn shrink(&mut self) {
        if let Some((count @ 2.., _)) = self.asked.take() {
            self.ceiling
                .lower_to(count.saturating_mul(self.entry_bytes) / 2);
        }
        self.allowance = 1;
    }
}

/// A reader is dropped with a request on its way when the reply takes longer than `io_timeout`.
impl Drop for PageSize {
    fn drop(&mut self) {
        if self
            .asked
            .is_some_and(|(_, since)| since.elapsed() >= SLOW_REPLY)
        {
            self.shrink();
        }
    }
}
