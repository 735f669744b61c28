//! What a window keeps: its records, or a fold's accumulator.

use std::sync::Arc;

use crate::Record;
use crate::fold::Fold;

pub trait Accumulate<T> {
    type State;

    /// Whether a window holds its records, and so is rebuilt by reading them again.
    const HOLDS_RECORDS: bool;

    fn init(&self) -> Self::State;
    fn add(&self, state: &mut Self::State, record: Record<T>);
    fn merge(&self, state: &mut Self::State, later: Self::State);

    /// Makes room for this many records, if it holds them.
    fn reserve(_state: &mut Self::State, _records: usize) {}

    /// The highest time below `bound` among a window's records, if it holds them.
    fn last_before(_state: &Self::State, _bound: i64) -> Option<i64> {
        None
    }
}

pub struct Holding;

impl<T> Accumulate<T> for Holding {
    type State = Vec<Record<T>>;

    const HOLDS_RECORDS: bool = true;

    fn init(&self) -> Self::State {
        Vec::new()
    }

    #[inline]
    fn add(&self, records: &mut Self::State, record: Record<T>) {
        records.push(record);
    }

    fn merge(&self, records: &mut Self::State, later: Self::State) {
        records.extend(later);
        // Two sorted runs, which this sort merges in linear time.
        records.sort_by_key(Record::position);
    }

    fn reserve(records: &mut Self::State, more: usize) {
        records.reserve_exact(more);
    }

    fn last_before(records: &Self::State, bound: i64) -> Option<i64> {
        records.iter().map(|record| record.time().as_micros()).filter(|time| *time < bound).max()
    }
}

pub struct Folding<F>(pub Arc<F>);

impl<F: Fold> Accumulate<F::Record> for Folding<F> {
    type State = F::Accumulator;

    const HOLDS_RECORDS: bool = false;

    fn init(&self) -> Self::State {
        self.0.call_init()
    }

    #[inline]
    fn add(&self, accumulator: &mut Self::State, record: Record<F::Record>) {
        self.0.call_add(accumulator, &record);
    }

    fn merge(&self, accumulator: &mut Self::State, later: Self::State) {
        self.0.call_merge(accumulator, later);
    }
}
