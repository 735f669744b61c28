//! Proves a stream whole after a cursor by counting the entries from there to its tail.
//!
//! The count keeps no entries, only where each of its pages ended. The reader then fetches those pages
//! again. One that ends at the same cursor has the same number of entries, and so is still whole.

use std::collections::VecDeque;

use flowx::Cursor;

use super::fetcher::Fetched;
use super::proof::{self, Finding};
use super::request::{Extras, Shape};
use flowx_connect::SourceError;

/// The most page ends that one count keeps. A backlog with more pages is counted again from there.
const MAX_PAGES: usize = 32_768;

/// The ends of the pages that are known to be whole, in order.
pub(super) type ProvedPages = VecDeque<Cursor>;

pub(super) struct CountAhead {
    scout: Cursor,
    ends: ProvedPages,
    /// The last page reached the tail, so the next is to come with the counters.
    is_near_tail: bool,
}

impl CountAhead {
    pub fn begin(after: Cursor) -> Self {
        Self {
            scout: after,
            ends: ProvedPages::new(),
            is_near_tail: false,
        }
    }

    /// The page to fetch next, of at most `count` entries.
    pub fn wants(&self, count: usize) -> (Cursor, Shape) {
        let extras = if self.is_near_tail {
            Extras::Counters
        } else {
            Extras::Nothing
        };
        (self.scout, Shape { count, extras })
    }

    /// Takes in the page that [`wants`](Self::wants) asked for. It gives the pages once they are proved, or the loss.
    pub fn take(&mut self, fetched: &Fetched) -> Result<Option<ProvedPages>, SourceError> {
        // The scout's own entry was not asked for.
        self.scout.hash = None;
        let is_whole = self.is_near_tail && proof::check(self.scout, fetched)? == Finding::Whole;
        self.is_near_tail = fetched.at_tail;
        if !fetched.page.is_empty() {
            self.scout = fetched.page.end();
            if self.ends.len() < MAX_PAGES {
                self.ends.push_back(self.scout);
            }
        }
        Ok(is_whole.then(|| std::mem::take(&mut self.ends)))
    }
}
