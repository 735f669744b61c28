//! The work that the scan has produced and that is not yet done. The oldest holds the checkpoint.

use std::collections::BTreeMap;

use flowx_engine::windowing::Mark;

/// Units are numbered in the order in which they are produced.
pub(super) type UnitId = u64;

#[derive(Default)]
pub(super) struct InFlight {
    units: BTreeMap<UnitId, Unit>,
    next: UnitId,
}

struct Unit {
    /// The moment before it.
    mark: Mark,
    /// How many of its windows and batches are not done.
    unfinished: usize,
    /// The earliest start of its windows, if it has any.
    start: Option<i64>,
}

impl InFlight {
    pub fn open(&mut self, mark: Mark, unfinished: usize, start: Option<i64>) -> UnitId {
        if unfinished > 0 {
            self.units.insert(
                self.next,
                Unit {
                    mark,
                    unfinished,
                    start,
                },
            );
        }
        self.next += 1;
        self.next - 1
    }

    pub fn finish_one(&mut self, id: UnitId) {
        if let Some(unit) = self.units.get_mut(&id) {
            unit.unfinished -= 1;
            if unit.unfinished == 0 {
                self.units.remove(&id);
            }
        }
    }

    pub fn oldest(&self) -> Option<&Mark> {
        self.units.values().next().map(|unit| &unit.mark)
    }

    pub fn earliest_start(&self) -> Option<i64> {
        self.units.values().filter_map(|unit| unit.start).min()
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
