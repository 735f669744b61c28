//! The host's clock, as a stand-in for the time of arrival where a stream has none.
//! It also bounds times of arrival that producers may have set, as they do in Kafka.
//!
//! An entry arrived before it was read, so the clock bounds its event time as an arrival would. A
//! replay comes later and must reach the same verdicts, so no page is placed under a reading that
//! is not yet stored. A reading that no record has exceeded has decided nothing, and is simply
//! raised. One that a record has exceeded is kept, with the last entry that it judged.

use serde::{Deserialize, Serialize};

use crate::event::Event;
use crate::intake::{Fate, Item, NO_CLOCK, Refusal};
use crate::page::{EntryId, Page};
use crate::stream::Reason;
use crate::trigger::TriggerInput;

/// A reading is stored this many microseconds ahead of the clock, so that a live stream needs one write a second.
const SLACK: i64 = 1_000_000;
/// The slack grows while readings are exceeded, but never so far that it would matter beside `max_ahead`.
const MOST_SLACK: i64 = 60 * SLACK;

/// The readings under which a lane's entries are placed. A stored format.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClockReadings {
    /// In order, each with the last entry to which it applies.
    exceeded: Vec<(EntryId, i64)>,
    /// For all later entries.
    latest: Option<i64>,
}

/// The entries of a page that have no arrival time, and whose reading may still be raised.
#[derive(Debug, Clone, Copy)]
pub struct Unjudged {
    /// The highest of their event times.
    pub newest: i64,
    /// The last entry of the page.
    pub last: EntryId,
}

impl ClockReadings {
    /// For entries that were placed before any reading was kept.
    pub(super) fn unbounded_through(last: EntryId) -> Self {
        Self {
            exceeded: vec![(last, i64::MAX)],
            latest: None,
        }
    }

    /// Takes the reading for these entries. Returns whether anything changed, and so has to be stored first.
    pub fn take(&mut self, entries: Unjudged, now: i64) -> bool {
        let reading = match self.latest {
            Some(latest) if entries.newest <= latest => return false,
            Some(latest) if now <= latest => latest,
            // A producer whose clock is always fast would otherwise add a reading each second, for as long as a window is open.
            _ => now + MOST_SLACK.min(SLACK * (1 + self.exceeded.len() as i64 / 16)),
        };
        self.latest = Some(reading);
        if entries.newest > reading {
            self.exceeded.pop_if(|(_, earlier)| *earlier == reading);
            self.exceeded.push((entries.last, reading));
        }
        true
    }

    pub(super) fn forget_through(&mut self, entry: EntryId) {
        self.exceeded.retain(|(through, _)| *through > entry);
    }

    pub(super) fn pull_back(&mut self, tail: EntryId) {
        self.exceeded
            .iter_mut()
            .for_each(|(through, _)| *through = tail.min(*through));
    }

    fn for_entry(&self, entry: EntryId) -> i64 {
        let index = self
            .exceeded
            .partition_point(|(through, _)| *through < entry);
        self.exceeded
            .get(index)
            .map(|(_, reading)| *reading)
            .or(self.latest)
            .unwrap_or(i64::MAX)
    }

    /// `None` if no record of the page needs a reading.
    pub(super) fn unjudged<T: Event>(
        &self,
        page: &Page,
        items: &[Item<T>],
        input: &TriggerInput,
    ) -> Option<Unjudged> {
        if input.max_ahead.is_none() || has_arrivals(page) {
            return None;
        }
        let judged = self.exceeded.last().map(|(through, _)| *through);
        let is_unjudged = |item: &&Item<T>| {
            let entry = page.entry(item.origin.entry as usize);
            Some(entry.id()) > judged && entry.arrival_in_id().is_none()
        };
        let newest = items
            .iter()
            .filter(is_unjudged)
            .map(|item| item.clock.max(time_of(item, page, input)))
            .max()?;
        Some(Unjudged {
            newest,
            last: page.entries().next_back()?.id(),
        })
    }

    /// Diverts the records that are too far ahead of their reading, and lets no other count for later than that.
    pub(super) fn judge<T: Event>(&self, page: &Page, items: &mut [Item<T>], input: &TriggerInput) {
        // Where no reading was ever exceeded, all that is left of a page lies below the latest.
        let Some(max_ahead) = input
            .max_ahead
            .filter(|_| !self.exceeded.is_empty() && !has_arrivals(page))
        else {
            return;
        };
        for item in items {
            let entry = page.entry(item.origin.entry as usize);
            if entry.arrival_in_id().is_some() {
                continue;
            }
            let reading = self.for_entry(entry.id());
            let limit = reading.saturating_add(max_ahead);
            let time = time_of(item, page, input);
            if time > limit {
                let refusal = Refusal {
                    reason: Reason::Future,
                    detail: String::new(),
                    time: Some(time),
                };
                item.fate = Fate::Rejected(Box::new(refusal));
            }
            item.clock = if item.clock > limit {
                NO_CLOCK
            } else {
                item.clock.min(reading)
            };
        }
    }
}

/// Ids rise, so the entries between two that have arrival times have them too.
fn has_arrivals(page: &Page) -> bool {
    let mut entries = page.entries();
    [entries.next(), entries.next_back()]
        .iter()
        .flatten()
        .all(|entry| entry.arrival_in_id().is_some())
}

fn time_of<T: Event>(item: &Item<T>, page: &Page, input: &TriggerInput) -> i64 {
    let arrival = || page.entry(item.origin.entry as usize).arrival();
    let Fate::Record(record) = &item.fate else {
        return NO_CLOCK;
    };
    let time = crate::intake::time_of(record, input, arrival);
    time + input.clock.shift(time)
}
