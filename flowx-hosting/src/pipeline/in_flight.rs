//! The work that the scan has produced and that is not yet done. The oldest holds the checkpoint.

use std::collections::BTreeMap;

use flowx_engine::windowing::Mark;

/// Units are numbered in the order in which they are produced.
pub(super) type UnitId = u64;

#[derive(Default)]
pub(super) struct InFlight {
    /// The moment before each unit, and how many of its windows and batches are not done.
    units: BTreeMap<UnitId, (Mark, usize)>,
    next: UnitId,
}

impl InFlight {
    pub fn open(&mut self, mark: Mark, unfinished: usize) -> UnitId {
        if unfinished > 0 {
            self.units.insert(self.next, (mark, unfinished));
        }
        self.next += 1;
        self.next - 1
    }

    pub fn finish_one(&mut self, unit: UnitId) {
        if let Some((_, unfinished)) = self.units.get_mut(&unit) {
            *unfinished -= 1;
            if *unfinished == 0 {
                self.units.remove(&unit);
            }
        }
    }

    pub fn oldest(&self) -> Option<&Mark> {
        self.units.values().next().map(|(mark, _)| mark)
    }

    /// The id that the next unit will have.
    pub fn horizon(&self) -> UnitId {
        self.next
    }

    pub fn is_done_before(&self, horizon: UnitId) -> bool {
        self.units
            .keys()
            .next()
            .is_none_or(|oldest| *oldest >= horizon)
    }
}
