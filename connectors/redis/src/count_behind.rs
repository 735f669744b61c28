//! Proves a stream whole after a cursor by counting its oldest entries.
//!
//! The stream's length, less the entries up to some place, is how many follow that place. A reader notes
//! places as it passes them, so while a stream is trimmed from its head, one short page from the head
//! to the first such place is all that the proof takes.

use std::collections::VecDeque;

use flowx::{Cursor, EntryId, Page};

use super::fetcher::Fetched;
use super::proof;
use super::request::{Extras, Shape};
use super::resp::StreamInfo;
use flowx_connect::SourceError;

/// The most places that a reader keeps. It aims at half as many, spread over the entries behind it.
const MAX_PLACES: usize = 2048;
const LEAST_SPACING: u64 = 64;

/// An entry, with the ordinal of the cursor after it.
#[derive(Clone, Copy)]
struct Place {
    id: EntryId,
    ordinal: u64,
}

/// Places that the reader has passed, oldest first.
#[derive(Default)]
pub(super) struct Trail(VecDeque<Place>);

impl Trail {
    /// Notes places in a page that follows `after`, and forgets those that have been trimmed.
    pub fn pass(&mut self, after: Cursor, page: &Page, info: &StreamInfo) {
        let removed = info.added.unwrap_or_default().saturating_sub(info.length);
        let spacing =
            (after.ordinal.saturating_sub(removed) / (MAX_PLACES as u64 / 2)).max(LEAST_SPACING);
        let next = self
            .0
            .back()
            .map_or(0, |last| last.ordinal + spacing)
            .max(after.ordinal + 1);
        let mut entries = page
            .entries()
            .skip((next - after.ordinal - 1) as usize)
            .step_by(spacing as usize);
        for ordinal in (next..).step_by(spacing as usize) {
            let Some(entry) = entries.next() else { break };
            self.0.push_back(Place {
                id: entry.id(),
                ordinal,
            });
        }
        self.forget_trimmed(info);
        self.thin();
    }

    /// Sees to it that there is a place as late as this.
    fn reach(&mut self, cursor: Cursor) {
        if self.0.back().is_none_or(|last| last.id < cursor.id) {
            self.0.push_back(Place {
                id: cursor.id,
                ordinal: cursor.ordinal,
            });
        }
    }

    /// The newest place stays, as it still serves when the trimming has only just reached it.
    fn forget_trimmed(&mut self, info: &StreamInfo) {
        let trimmed = self
            .0
            .partition_point(|place| info.first.is_none_or(|first| place.id < first));
        self.0.drain(..trimmed.min(self.0.len().saturating_sub(1)));
    }

    fn thin(&mut self) {
        while self.0.len() > MAX_PLACES {
            self.0 = self.0.iter().step_by(2).copied().collect();
        }
    }

    /// About how many entries the stream has up to the place with this index, or else the last.
    fn distance(&self, index: usize, removed: u64) -> u64 {
        self.0
            .get(index)
            .or(self.0.back())
            .map_or(0, |place| place.ordinal.saturating_sub(removed))
    }

    /// The latest place up to which this page from the stream's head has every entry.
    fn covered_by(&self, fetched: &Fetched) -> Option<Place> {
        let last = fetched.page.entries().next_back().map(|last| last.id());
        let covered = self
            .0
            .partition_point(|place| fetched.at_tail || Some(place.id) <= last);
        self.0.get(covered.checked_sub(1)?).copied()
    }
}

/// Where a count stands.
pub(super) enum Progress {
    /// Nothing after the cursor was missing when the stream had lost this many entries.
    Whole {
        removed: u64,
    },
    Unfinished,
    /// The stream has a hole, which may be behind the cursor or ahead of it.
    Inconclusive,
}

/// A count from the stream's head.
///
/// Only a page that comes with the counters proves anything, since the head moves. When the oldest place
/// is more than a page away, the count first walks there, which gives it places near the head, and then
/// asks for the head again.
pub(super) struct CountBehind {
    /// How far the walk has come. Its ordinal counts from the head.
    scout: Cursor,
    /// The ends of the walk's first pages, with ordinals like the scout's.
    passed: Vec<Place>,
    has_walked: bool,
    removed: u64,
}

impl CountBehind {
    /// A count for a page that ends at `end`, unless counting from there to the tail is less work.
    pub fn begin(
        trail: &mut Trail,
        end: Cursor,
        info: &StreamInfo,
    ) -> Result<Option<Self>, SourceError> {
        trail.reach(end);
        trail.forget_trimmed(info);
        let removed = proof::removed(info)?;
        let ahead = proof::added(info)?.saturating_sub(end.ordinal);
        let count = Self {
            scout: Cursor::default(),
            passed: Vec::new(),
            has_walked: false,
            removed,
        };
        Ok((trail.distance(0, removed) <= ahead).then_some(count))
    }

    fn is_at_head(&self) -> bool {
        self.scout.ordinal == 0
    }

    /// The page to fetch next, of at most `count` entries.
    pub fn wants(&self, trail: &Trail, count: usize) -> (Cursor, Shape) {
        if self.is_at_head() {
            // The oldest place may be trimmed by the time that the request arrives, so it reaches to the next.
            let count = trail.distance(1, self.removed).clamp(1, count as u64) as usize;
            (
                self.scout,
                Shape {
                    count,
                    extras: Extras::Counters,
                },
            )
        } else {
            (
                self.scout,
                Shape {
                    count,
                    extras: Extras::Nothing,
                },
            )
        }
    }

    /// Takes in the page that [`wants`](Self::wants) asked for.
    pub fn take(&mut self, trail: &mut Trail, fetched: &Fetched) -> Result<Progress, SourceError> {
        if self.is_at_head() {
            let Some(info) = fetched.info else {
                return Ok(Progress::Inconclusive);
            };
            self.removed = proof::removed(&info)?;
            trail.forget_trimmed(&info);
            if let Some(place) = trail.covered_by(fetched) {
                let following = info
                    .length
                    .checked_sub(count_through(&fetched.page, place.id));
                let added_since = proof::added(&info)?.checked_sub(place.ordinal);
                return Ok(match following.zip(added_since) {
                    Some((is, should_be)) if is == should_be => Progress::Whole {
                        removed: self.removed,
                    },
                    _ => Progress::Inconclusive,
                });
            } else if self.has_walked {
                return Ok(Progress::Inconclusive);
            }
        }
        Ok(self.walk(trail, fetched))
    }

    fn walk(&mut self, trail: &mut Trail, fetched: &Fetched) -> Progress {
        let Some(&goal) = trail.0.front() else {
            return Progress::Inconclusive;
        };
        let end = fetched.page.end();
        if end.id < goal.id && !fetched.at_tail {
            self.scout = end;
            if self.passed.len() < MAX_PLACES / 2 {
                self.passed.push(Place {
                    id: end.id,
                    ordinal: end.ordinal,
                });
            }
            return Progress::Unfinished;
        }
        let walked = self.scout.ordinal + count_through(&fetched.page, goal.id);
        let Some(before_head) = goal.ordinal.checked_sub(walked) else {
            return Progress::Inconclusive;
        };
        for place in self.passed.drain(..).rev() {
            trail.0.push_front(Place {
                ordinal: before_head + place.ordinal,
                ..place
            });
        }
        self.scout = Cursor::default();
        self.has_walked = true;
        Progress::Unfinished
    }
}

fn count_through(page: &Page, id: EntryId) -> u64 {
    page.entries().take_while(|entry| entry.id() <= id).count() as u64
}
