//! What a window keeps: its records, or a fold's accumulator.

use std::sync::Arc;

use serde::Serialize;

use super::footprint::{Footprint, allocation};
use crate::fold::Fold;
use crate::record::Record;

/// How a window takes in records of type `T`.
pub trait Accumulate<T> {
    /// What a window keeps.
    type State;

    /// Whether a window holds its records, and so is rebuilt by reading them again.
    const HOLDS_RECORDS: bool;

    /// Returns the state of a window that has no record.
    fn init(&self) -> Self::State;
    /// Adds a record.
    fn add(&self, state: &mut Self::State, record: Record<T>);
    /// Adds a record that later windows will have too, and gives it back for them.
    fn share(&self, state: &mut Self::State, record: Record<T>) -> Record<T> {
        let (record, copy) = record.split();
        self.add(state, copy);
        record
    }

    /// Adds all that another window of the same key has taken in.
    fn merge(&self, state: &mut Self::State, later: Self::State);

    /// The bytes that a state has allocated, apart from what its records have.
    fn bytes(_state: &Self::State) -> usize {
        0
    }

    /// The bytes that a record has allocated, if windows hold it.
    fn record_bytes(_record: &T) -> usize {
        0
    }

    /// Makes room for this many records, if it holds them.
    fn reserve(_state: &mut Self::State, _records: usize) {}

    /// The highest time below `bound` among a window's records, if it holds them.
    fn last_before(_state: &Self::State, _bound: i64) -> Option<i64> {
        None
    }
}

/// Keeps the records themselves.
pub struct Holding;

impl<T: Serialize> Accumulate<T> for Holding {
    type State = Vec<Record<T>>;

    const HOLDS_RECORDS: bool = true;

    fn init(&self) -> Self::State {
        Vec::new()
    }

    #[inline]
    fn add(&self, records: &mut Self::State, record: Record<T>) {
        // A list would begin with room for four, and among many keys most have fewer.
        if records.capacity() == 0 {
            records.reserve_exact(1);
        }
        records.push(record);
    }

    #[inline]
    fn bytes(records: &Self::State) -> usize {
        // The far end of a long list is never touched, and so takes no memory.
        const TOUCHED_AHEAD: usize = 4 << 20;
        let slot = size_of::<Record<T>>();
        allocation((records.capacity() * slot).min(records.len() * slot + TOUCHED_AHEAD))
    }

    fn record_bytes(record: &T) -> usize {
        if std::mem::needs_drop::<T>() {
            Footprint::of(record).heap
        } else {
            0
        }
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
        records
            .iter()
            .map(|record| record.time().as_micros())
            .filter(|time| *time < bound)
            .max()
    }
}

/// Keeps the accumulator of the fold `F`.
pub struct Folding<F>(pub Arc<F>);

impl<F: Fold<Accumulator: Serialize>> Accumulate<F::Record> for Folding<F> {
    type State = F::Accumulator;

    const HOLDS_RECORDS: bool = false;

    fn init(&self) -> Self::State {
        self.0.call_init()
    }

    #[inline]
    fn add(&self, accumulator: &mut Self::State, record: Record<F::Record>) {
        self.0.call_add(accumulator, &record);
    }

    #[inline]
    fn share(&self, accumulator: &mut Self::State, record: Record<F::Record>) -> Record<F::Record> {
        self.0.call_add(accumulator, &record);
        record
    }

    fn merge(&self, accumulator: &mut Self::State, later: Self::State) {
        self.0.call_merge(accumulator, later);
    }

    fn bytes(accumulator: &Self::State) -> usize {
        let footprint = Footprint::of(accumulator);
        footprint.stored
            + if std::mem::needs_drop::<Self::State>() {
                footprint.heap
            } else {
                0
            }
    }
}
