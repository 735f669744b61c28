//! One open window, and the totals kept across all of them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{AddAssign, SubAssign};

use serde_bytes::ByteBuf;

use super::footprint::{Footprint, allocation};
use super::snapshot::Segments;
use super::{Accumulate, ClosedWindow, Offer, Point};
use crate::record::Record;
use crate::stream::Key;
use crate::trigger::SideLimits;
use crate::window::Window;

/// What counts against the resident limits.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Load {
    /// Records held; for a fold, accumulators and event ids.
    pub records: usize,
    /// The memory that they take, with their windows and keys.
    pub bytes: usize,
}

impl Load {
    /// A limit that nothing exceeds.
    pub const UNLIMITED: Self = Self {
        records: usize::MAX,
        bytes: usize::MAX,
    };

    /// Returns whether either figure is above its limit.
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
        Self {
            records: self.records.min(other.records),
            bytes: self.bytes.min(other.bytes),
        }
    }
}

impl From<SideLimits> for Load {
    fn from(SideLimits { records, bytes }: SideLimits) -> Self {
        Self { records, bytes }
    }
}

impl AddAssign for Load {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.records += other.records;
        self.bytes += other.bytes;
    }
}

impl std::iter::Sum for Load {
    #[inline]
    fn sum<I: Iterator<Item = Self>>(loads: I) -> Self {
        let mut total = Self::default();
        loads.for_each(|load| total += load);
        total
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
    /// The part of `load` that the state has allocated, as last measured.
    pub state_bytes: usize,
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
    /// The first instant in the window.
    pub start: i64,
    /// The instant after it.
    pub end: i64,
    /// The key of its records.
    pub key: K,
    /// Its records, or its accumulator.
    pub state: S,
    /// How many records it has.
    pub count: u64,
    /// Of its records' positions, in any order.
    pub digest: u64,
    /// What it counts for against the resident limits.
    pub load: Load,
}

impl<S> Open<S> {
    pub fn repeats<K>(&self, time: i64, offer: &Offer<'_, K>) -> bool {
        !offer.id.is_empty() && self.ids.contains(&(time, ByteBuf::from(offer.id)))
    }
}

/// What a window takes once it has closed and is a flow's input, beside its records or accumulator.
pub(super) fn closed_bytes<K, S>(key: &Footprint) -> usize {
    let input = allocation(2 * size_of::<usize>() + size_of::<(Window, K, u64, S)>());
    let json = allocation(key.stored);
    size_of::<ClosedWindow>() + input + json + allocation(size_of::<S>())
}

/// What the next event id adds to a window that has `held` of them.
fn id_bytes(held: usize, id: &[u8]) -> usize {
    // A node of the tree has room for eleven, and ids that rise leave it half full.
    const SLOT: usize = size_of::<(i64, ByteBuf)>();
    let in_tree = if held == 0 {
        allocation(12 * SLOT)
    } else {
        2 * SLOT
    };
    let stored = id.len() + 12;
    in_tree + allocation(id.len()) + stored
}

/// Whether a count has at most three significant bits, so that each is within a quarter of the one before.
#[inline]
fn is_milestone(count: u64) -> bool {
    count.leading_zeros() + count.trailing_zeros() + 3 >= u64::BITS
}

/// The accumulator, and the totals over all open windows.
pub(super) struct Totals<A> {
    pub accumulate: A,
    pub load: Load,
    /// The point before the first record of each open pane or session, in order of opening.
    pub holds: BTreeMap<u64, Point>,
    opened: u64,
    pub segments: Segments,
}

impl<A> Totals<A> {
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

    /// Opens a window, whose place in the tables of its shape takes `slot_bytes`.
    pub fn open<T, K: Key>(&mut self, key: &K, slot_bytes: usize) -> Open<A::State>
    where
        A: Accumulate<T>,
    {
        let mut window = Open {
            state: self.accumulate.init(),
            count: 0,
            digest: 0,
            load: Load::default(),
            state_bytes: 0,
            ids: BTreeSet::new(),
            row: Row::default(),
        };
        self.admit(&mut window, key, slot_bytes);
        window
    }

    /// Counts a window that has no load yet: a new one, or one from a stored copy.
    pub fn admit<T, K: Key>(&mut self, window: &mut Open<A::State>, key: &K, slot_bytes: usize)
    where
        A: Accumulate<T>,
    {
        let key = Footprint::of(key);
        let key_bytes = key.heap + if A::HOLDS_RECORDS { 0 } else { key.stored };
        // It must have room to close, which can cost more than being open.
        let window_bytes = slot_bytes.max(closed_bytes::<K, A::State>(&key));
        let ids: usize = window
            .ids
            .iter()
            .enumerate()
            .map(|(held, (_, id))| id_bytes(held, id))
            .sum();
        let records = usize::from(!A::HOLDS_RECORDS) + window.ids.len();
        self.charge(
            window,
            Load {
                records,
                bytes: key_bytes + window_bytes + ids,
            },
        );
        self.measure(window);
    }

    #[inline]
    pub fn charge<S>(&mut self, window: &mut Open<S>, load: Load) {
        self.load += load;
        window.load += load;
    }

    #[inline]
    pub fn measure<T>(&mut self, window: &mut Open<A::State>)
    where
        A: Accumulate<T>,
    {
        Self::remeasure(&mut self.load, window);
    }

    #[inline]
    pub fn remeasure<T>(total: &mut Load, window: &mut Open<A::State>)
    where
        A: Accumulate<T>,
    {
        let now = A::bytes(&window.state);
        let was = std::mem::replace(&mut window.state_bytes, now);
        window.load.bytes = window.load.bytes - was + now;
        total.bytes = total.bytes - was + now;
    }

    /// Adds a record that a later window also has, and is charged for. `digest` is that of its position.
    #[inline]
    pub fn share<T>(
        &mut self,
        window: &mut Open<A::State>,
        record: Record<T>,
        digest: u64,
    ) -> Record<T>
    where
        A: Accumulate<T>,
    {
        let record = self.accumulate.share(&mut window.state, record);
        self.count(window, digest);
        record
    }

    /// Adds a record that is charged to no window.
    #[inline(always)]
    pub fn take<T>(&mut self, window: &mut Open<A::State>, record: Record<T>)
    where
        A: Accumulate<T>,
    {
        let digest = record.position().digest();
        self.accumulate.add(&mut window.state, record);
        self.count(window, digest);
    }

    #[inline]
    fn count<T>(&mut self, window: &mut Open<A::State>, digest: u64)
    where
        A: Accumulate<T>,
    {
        window.count += 1;
        window.digest = window.digest.wrapping_add(digest);
        window.row.changed = true;
        // Measuring an accumulator walks all of it, so that is done ever more rarely as it grows.
        if A::HOLDS_RECORDS || (std::mem::needs_drop::<A::State>() && is_milestone(window.count)) {
            self.measure(window);
        }
    }

    /// Adds a record to the last of its windows.
    #[inline]
    pub fn add<T, K>(
        &mut self,
        window: &mut Open<A::State>,
        record: Record<T>,
        offer: &Offer<'_, K>,
    ) where
        A: Accumulate<T>,
    {
        if A::HOLDS_RECORDS {
            self.charge(
                window,
                Load {
                    records: 1,
                    bytes: offer.bytes,
                },
            );
        }
        if !offer.id.is_empty() {
            let load = Load {
                records: usize::from(!A::HOLDS_RECORDS),
                bytes: id_bytes(window.ids.len(), offer.id),
            };
            self.charge(window, load);
            window
                .ids
                .insert((record.time().as_micros(), ByteBuf::from(offer.id)));
        }
        self.take(window, record);
    }

    /// Merges two windows of one key. `later` gives up what it cost as a window, which was `own_bytes`.
    pub fn merge<T>(
        &mut self,
        window: &mut Open<A::State>,
        mut later: Open<A::State>,
        own_bytes: usize,
    ) where
        A: Accumulate<T>,
    {
        let spare = Load {
            records: usize::from(!A::HOLDS_RECORDS),
            bytes: own_bytes + later.state_bytes,
        };
        self.segments.make_stale(&later.row);
        self.load -= spare;
        window.load += later.load;
        window.load -= spare;
        window.count += later.count;
        window.digest = window.digest.wrapping_add(later.digest);
        window.ids.append(&mut later.ids);
        self.accumulate.merge(&mut window.state, later.state);
        self.measure(window);
    }

    pub fn close<K, S>(
        &mut self,
        (start, end): (i64, i64),
        key: K,
        window: Open<S>,
    ) -> Closed<K, S> {
        self.segments.make_stale(&window.row);
        self.load -= window.load;
        let Open {
            state,
            count,
            digest,
            load,
            ..
        } = window;
        Closed {
            start,
            end,
            key,
            state,
            count,
            digest,
            load,
        }
    }
}
