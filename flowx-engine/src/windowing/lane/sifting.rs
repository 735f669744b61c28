//! Looks over the records of a page before a lane takes them, and changes the fate of some.

use std::ops::Range;

use super::Placer;
use crate::event::Event;
use crate::intake::{Fate, Item, NO_CLOCK, Origin, RESTATED, Refusal, Standing, time_of};
use crate::record::Position;
use crate::stream::{Key, Reason};
use crate::windowing::{Accumulate, Sieve, Sifted, Verdict};

impl<T: Event, K: Key, A: Accumulate<T, State: Send + 'static>> Placer<T, K, A> {
    #[inline]
    pub(super) fn position_of(&self, origin: &Origin) -> Position {
        Position {
            lane: self.spec.number,
            entry: self.page.id(origin.entry as usize),
            packed: origin.packed,
            piece: origin.piece,
        }
    }

    /// A record's time and end, by the trigger's clock.
    #[inline]
    pub(super) fn times_of(&self, record: &T, origin: &Origin) -> (i64, Option<i64>) {
        let arrival = || self.page.entry(origin.entry as usize).arrival();
        let uncorrected = time_of(record, &self.input, arrival);
        let shift = self.input.clock.shift(uncorrected);
        let end = record.event_end().map(|end| end.as_micros() + shift);
        (uncorrected + shift, end)
    }

    fn instants_of(&self, record: &T, origin: &Origin) -> Range<i64> {
        let (time, end) = self.times_of(record, origin);
        time..end.unwrap_or(time).max(time + 1)
    }

    pub(super) fn sift(
        &self,
        items: &mut [Item<T>],
        standings: &[Standing],
        sieve: &mut Sieve<'_>,
    ) {
        for item in items {
            let standing = standings.get(item.origin.entry as usize);
            let is_event = matches!(standing, Some(Standing::Stamped(_)));
            let sifted = match &item.fate {
                Fate::Record(record) => Sifted::Record(self.instants_of(record, &item.origin)),
                Fate::Removed(_) => Sifted::Removed,
                Fate::Rejected(refusal) if is_event && refusal.reason == Reason::Malformed => {
                    Sifted::UnreadableEvent
                }
                Fate::Rejected(_) => Sifted::Rejected,
            };
            item.fate = match (sieve(self.position_of(&item.origin), &sifted), sifted) {
                (Verdict::Skip, Sifted::Record(times)) => Fate::Rejected(Box::new(Refusal {
                    reason: Reason::Skipped,
                    detail: String::new(),
                    time: Some(times.start),
                })),
                (Verdict::Ignore, _) => Fate::Removed(RESTATED),
                _ => continue,
            };
        }
    }

    /// Leaves out the events of windows that were recomputed upstream. They take the place of earlier
    /// events, which only reading the stream again can undo.
    pub(super) fn leave_out_restating(
        &self,
        items: &mut [Item<T>],
        standings: &[Standing],
        takes_revisions: bool,
    ) {
        if standings.is_empty() {
            return;
        }
        for item in items {
            let standing = standings.get(item.origin.entry as usize);
            let restates = matches!(standing, Some(Standing::Stamped(stamp)) if stamp.run.restates);
            // No repair reaches the windows before a cut, so the lane diverts such an event as any late record.
            if !restates || self.is_before_cut(item) {
                continue;
            }
            item.clock = NO_CLOCK;
            item.fate = if takes_revisions {
                Fate::Removed(RESTATED)
            } else {
                Fate::Rejected(Box::new(Refusal {
                    reason: Reason::Late,
                    detail: "its window was recomputed, and this trigger has no `revisions`".into(),
                    time: None,
                }))
            };
        }
    }

    fn is_before_cut(&self, item: &Item<T>) -> bool {
        match (&item.fate, self.restored.inherited) {
            (Fate::Record(record), Some(inherited)) => {
                self.times_of(record, &item.origin).0 < inherited.cut
            }
            _ => false,
        }
    }
}
