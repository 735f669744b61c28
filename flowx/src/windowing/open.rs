//! One open window, and the totals kept across all of them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{AddAssign, SubAssign};

use serde_bytes::ByteBuf;

use super::snapshot::Segments;
use super::{Accumulate, Offer, Point};
use crate::Record;

/// What counts against the resident limits.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Load {
    /// Records held; for a fold, accumulators and event ids.
    pub records: usize,
    /// Their size as read, plus bookkeeping.
    pub bytes: usize,
}

impl Load {
    #[inline]
    pub fn exceeds(self, limits: Self) -> bool {
        self.records > limits.records || self.bytes > limits.bytes
    }

    pub(super) fn less(self, other: Self) -> Self {
        Self {
            records: self.records.saturating_sub(other.records),
            bytes: self.bytes.saturating_sub(other.bytes),
        }
    }

    pub(super) fn least(self, other: Self) -> Self {
        Self { records: self.records.min(other.records), bytes: self.bytes.min(other.bytes) }
    }
}

impl AddAssign for Load {
    fn add_assign(&mut self, other: Self) {
        self.records += other.records;
        self.bytes += other.bytes;
    }
}

impl SubAssign for Load {
    fn sub_assign(&mut self, other: Self) {
        self.records -= other.records;
        self.bytes -= other.bytes;
    }
}

/// The contents of one key's window.
pub(super) struct Open<S> {
    pub state: S,
    pub count: u64,
    pub digest: u64,
    pub load: Load,
    /// The time and id of each record for which this window is the last to close.
    pub ids: BTreeSet<(i64, ByteBuf)>,
    pub row: Row,
}

/// How an accumulator stands to its stored copy.
#[derive(Default)]
pub(super) struct Row {
    /// 0 until it is first stored.
    pub segment: u64,
    pub bytes: u32,
    pub changed: bool,
}

/// A window that has closed.
#[derive(Debug)]
pub struct Closed<K, S> {
    pub start: i64,
    pub end: i64,
    pub key: K,
    pub state: S,
    pub count: u64,
    /// Of its records' positions, in any order.
    pub digest: u64,
    pub load: Load,
}

impl<S> Open<S> {
    pub fn repeats<K>(&self, time: i64, offer: &Offer<'_, K>) -> bool {
        !offer.id.is_empty() && self.ids.contains(&(time, ByteBuf::from(offer.id)))
    }
}

/// The accumulator, and the totals over all open windows.
pub(super) struct Keeper<A> {
    pub accumulate: A,
    pub load: Load,
    /// The point before the first record of each open pane or session, in order of opening.
    pub holds: BTreeMap<u64, Point>,
    opened: u64,
    pub segments: Segments,
}

impl<A> Keeper<A> {
    pub fn new(accumulate: A) -> Self {
        Self {
            accumulate,
            load: Load::default(),
            holds: BTreeMap::new(),
            opened: 0,
            segments: Segments::default(),
        }
    }

    /// Numbers a new pane or session. Until [`release`](Self::release), a restart reads from `point` or earlier.
    pub fn hold(&mut self, point: Option<Point>) -> u64 {
        self.opened += 1;
        self.holds.extend(point.map(|point| (self.opened, point)));
        self.opened
    }

    pub fn release(&mut self, hold: u64) {
        self.holds.remove(&hold);
    }

    pub fn open<T, K>(&mut self) -> Open<A::State>
    where
        A: Accumulate<T>,
    {
        let load = Load { records: usize::from(!A::HOLDS_RECORDS), bytes: size_of::<(K, Open<A::State>)>() };
        self.load += load;
        Open {
            state: self.accumulate.init(),
            count: 0,
            digest: 0,
            load,
            ids: BTreeSet::new(),
            row: Row::default(),
        }
    }

    /// Adds a record that a later window also has, and is charged for.
    #[inline]
    pub fn share<T>(&mut self, window: &mut Open<A::State>, record: Record<T>, mut load: Load)
    where
        A: Accumulate<T>,
    {
        if A::HOLDS_RECORDS {
            load.bytes += size_of::<Record<T>>();
        }
        self.load += load;
        window.load += load;
        window.count += 1;
        window.digest = window.digest.wrapping_add(record.position().digest());
        window.row.changed = true;
        self.accumulate.add(&mut window.state, record);
    }

    /// Adds a record to the last of its windows.
    #[inline]
    pub fn add<T, K>(&mut self, window: &mut Open<A::State>, record: Record<T>, offer: &Offer<'_, K>)
    where
        A: Accumulate<T>,
    {
        let mut load =
            if A::HOLDS_RECORDS { Load { records: 1, bytes: offer.bytes } } else { Load::default() };
        if !offer.id.is_empty() {
            window.ids.insert((record.time().as_micros(), ByteBuf::from(offer.id)));
            load += Load {
                records: usize::from(!A::HOLDS_RECORDS),
                bytes: offer.id.len() + size_of::<(i64, ByteBuf)>(),
            };
        }
        self.share(window, record, load);
    }

    pub fn merge<T>(&mut self, window: &mut Open<A::State>, mut later: Open<A::State>)
    where
        A: Accumulate<T>,
    {
        let spare = Load { records: usize::from(!A::HOLDS_RECORDS), bytes: 0 };
        self.drop_row(&later.row);
        self.load -= spare;
        window.load += later.load;
        window.load -= spare;
        window.count += later.count;
        window.digest = window.digest.wrapping_add(later.digest);
        window.ids.append(&mut later.ids);
        self.accumulate.merge(&mut window.state, later.state);
    }

    pub fn close<K, S>(&mut self, (start, end): (i64, i64), key: K, window: Open<S>) -> Closed<K, S> {
        self.drop_row(&window.row);
        self.load -= window.load;
        let Open { state, count, digest, load, .. } = window;
        Closed { start, end, key, state, count, digest, load }
    }

    fn drop_row(&mut self, row: &Row) {
        self.load.bytes -= row.bytes as usize;
        self.segments.make_stale(row);
    }
}
