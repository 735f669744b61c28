//! Tells the two passes of the hour that autumn repeats apart, by the order of a file.

use flowx_spec::Instants;

/// A step back of up to ten minutes is disorder, and not the change of the clocks.
const DISORDER: i64 = 600_000_000;

#[derive(Clone, Default)]
pub struct RepeatedHour {
    /// How far the file has come.
    reached: Option<i64>,
    /// The step that led there.
    step: i64,
    /// How many records in a row have had that time, and how many had the time before it.
    run: u64,
    previous_run: u64,
    /// Whether the count of records, and not their times, put this run in the second pass.
    was_counted: bool,
    /// Whether any time has had two readings.
    pub was_met: bool,
}

impl RepeatedHour {
    /// The first reading that keeps the file in order, or `None` if its order does not tell.
    #[inline]
    pub fn choose(&mut self, Instants { earlier, later }: Instants) -> Option<i64> {
        let is_repeated = earlier != later;
        self.was_met |= is_repeated;
        let reached = *self.reached.get_or_insert(earlier);
        // Hourly data never steps back. It has twice the usual number of records at one time.
        let is_second_helping = is_repeated
            && earlier == reached
            && self.step == later - earlier
            && self.run == self.previous_run;
        let time = if !is_repeated || (earlier >= reached - DISORDER && !is_second_helping) {
            earlier
        } else if later >= reached - DISORDER {
            later
        } else {
            return None;
        };
        if time == reached {
            self.run += 1;
        } else if self.was_counted && self.run != self.previous_run {
            return None;
        } else if !is_repeated || time > reached {
            self.reached = Some(time);
            self.step = time - reached;
            self.previous_run = std::mem::replace(&mut self.run, 1);
            self.was_counted = is_second_helping;
        }
        Some(time)
    }
}
