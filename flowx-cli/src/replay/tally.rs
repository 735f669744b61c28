//! What a replay's window keeps of its records.

use std::cell::Cell;
use std::rc::Rc;

use flowx::Record;
use flowx::fold::{Max, Mean, Merge, Min, Sum};
use flowx_engine::windowing::Accumulate;

use crate::results::{Member, Totals};

pub type Numbers = (Sum, Min, Max, Mean);

/// What each window keeps of its records.
#[derive(Clone, Copy, Default)]
pub struct Keep {
    pub values: bool,
    pub records: bool,
}

impl Keep {
    pub fn totals(
        self,
        count: u64,
        (sum, min, max, mean): &Numbers,
        records: Vec<Member>,
    ) -> Totals {
        let sum = self.values.then(|| sum.value());
        Totals {
            count,
            sum,
            min: min.value(),
            max: max.value(),
            mean: mean.value(),
            records,
        }
    }
}

#[derive(Default)]
pub struct Tally {
    pub count: u64,
    pub numbers: Numbers,
    pub members: Vec<Member>,
}

/// Totals over every input's windows that are open, or wait for another input.
#[derive(Default)]
pub struct Gauges {
    pub windows: Cell<u64>,
    pub members: Cell<u64>,
    pub longest_list: Cell<usize>,
}

pub struct Tallying {
    pub lists: bool,
    pub gauges: Rc<Gauges>,
}

impl Tallying {
    fn measure(&self, tally: &Tally) {
        self.gauges
            .longest_list
            .update(|longest| longest.max(tally.members.len()));
    }
}

impl Accumulate<Member> for Tallying {
    type State = Tally;

    /// So that the windower's load is what a flow over a `WindowBatch` would hold.
    const HOLDS_RECORDS: bool = true;

    fn init(&self) -> Tally {
        self.gauges.windows.update(|open| open + 1);
        Tally::default()
    }

    #[inline]
    fn add(&self, tally: &mut Tally, record: Record<Member>) {
        tally.count += 1;
        let (sum, min, max, mean) = &mut tally.numbers;
        sum.add(record.value);
        min.add(record.value);
        max.add(record.value);
        mean.add(record.value);
        if self.lists {
            tally.members.push(Member::clone(&record));
            self.gauges.members.update(|held| held + 1);
            self.measure(tally);
        }
    }

    fn merge(&self, tally: &mut Tally, later: Tally) {
        self.gauges.windows.update(|open| open - 1);
        tally.count += later.count;
        tally.numbers.merge(later.numbers);
        tally.members.extend(later.members);
        self.measure(tally);
    }
}

impl Gauges {
    /// Takes a window that is being shown out of the totals.
    pub fn release(&self, tally: &mut Tally) {
        self.windows.update(|open| open - 1);
        self.members
            .update(|held| held - tally.members.len() as u64);
        // Sessions that merged have their records in two runs.
        tally.members.sort_by_key(|member| member.place);
    }
}
