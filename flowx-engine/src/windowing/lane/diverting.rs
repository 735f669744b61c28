//! Reports and counts the records of a lane that join no window.

use std::sync::Arc;

use super::{Placer, Progress};
use crate::intake::{Origin, RESTATED, Refusal, TOMBSTONE, own_fields};
use crate::record::Position;
use crate::stream::{Key, Reason, Rejected};
use crate::time::EventTime;
use crate::windowing::malformed::{self, Malformation};
use crate::windowing::{Accumulate, LaneMark, NO_WATERMARK};

/// The most that a rejected record keeps of its explanation.
const DETAIL_BYTES: usize = 1024;

/// What became of a record that joined no window.
enum Counted {
    /// The stage with this index removed it.
    Removed(usize),
    Diverted(Reason),
}

pub(super) struct Diversions {
    subscription: Arc<str>,
    stage_ids: Vec<String>,
    /// The records of the entry being taken. A mark lies between entries, so they are counted once it is whole.
    uncounted: Vec<Counted>,
    pub malformed: Vec<Malformation>,
}

impl Diversions {
    pub fn new(
        subscription: Arc<str>,
        stage_ids: Vec<String>,
        malformed: Vec<Malformation>,
    ) -> Self {
        Self {
            subscription,
            stage_ids,
            uncounted: Vec::new(),
            malformed,
        }
    }

    pub fn note_removed(&mut self, stage: usize) {
        self.uncounted.push(Counted::Removed(stage));
    }

    #[inline]
    pub fn has_uncounted(&self) -> bool {
        !self.uncounted.is_empty()
    }

    /// Adds the records of an entry that is now whole to the counts in `mark`.
    #[inline(never)]
    pub fn count_into(&mut self, mark: &mut LaneMark) {
        for counted in self.uncounted.drain(..) {
            let (counts, name) = match counted {
                Counted::Removed(TOMBSTONE) => (&mut mark.removed, "tombstone"),
                Counted::Removed(RESTATED) => (&mut mark.removed, "recomputed upstream"),
                Counted::Removed(stage) => (&mut mark.removed, self.stage_ids[stage].as_str()),
                Counted::Diverted(reason) => (&mut mark.diverted, reason.as_str()),
            };
            match counts.get_mut(name) {
                Some(count) => *count += 1,
                None => drop(counts.insert(name.to_owned(), 1)),
            }
        }
    }

    /// Adds a record of the entry being taken to the lane's output, for the side output.
    #[inline(never)]
    pub fn reject<T, K: Key, A: Accumulate<T, State: Send + 'static>>(
        &mut self,
        placer: &mut Placer<T, K, A>,
        origin: &Origin,
        position: Position,
        refusal: Refusal,
    ) {
        let reason = refusal.reason;
        if position.entry > placer.restored.mark.settled.cursor.id {
            self.uncounted.push(Counted::Diverted(reason));
            if reason == Reason::Malformed {
                malformed::note(&mut self.malformed, position.entry, &refusal.detail);
            }
        }
        // The pieces into which a stage expanded one record share a copy of its bytes.
        let last = placer
            .output
            .as_ref()
            .and_then(|output| output.rejected.last());
        let sibling = last.filter(|last| {
            (last.position.entry, last.position.packed) == (position.entry, position.packed)
        });
        let fields = sibling.map_or_else(
            || own_fields(placer.page.entry(placer.entry), origin),
            |sibling| sibling.fields.clone(),
        );
        let detail = refusal.detail[..refusal.detail.floor_char_boundary(DETAIL_BYTES)]
            .replace(char::is_control, " ");
        let rejected = Rejected {
            subscription: self.subscription.clone(),
            input: placer.input.name.clone(),
            position,
            reason,
            detail: (!detail.is_empty()).then(|| detail.into()),
            time: refusal.time.map(EventTime::from_micros),
            watermark: Some(placer.watermark())
                .filter(|at| *at != NO_WATERMARK)
                .map(|at| EventTime::from_micros(at.saturating_add(placer.delay))),
            fields,
        };
        placer.output().rejected.push(rejected);
    }
}
