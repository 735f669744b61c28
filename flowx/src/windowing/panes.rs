//! Open tumbling, hopping and calendar windows. A *pane* is all keys' windows with the same bounds.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use flowx_spec::{MAX_TIME, MAX_WINDOWS_PER_RECORD, MIN_TIME};
use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::grid::Grid;
use super::open::{Closed, Keeper, Load, Open};
use super::snapshot::Place;
use super::{Accumulate, Offer, Point};
use crate::{Key, Reason, Record};

pub(super) struct Panes<K, S> {
    grid: Grid,
    /// By window number, which is also the order in which they close.
    panes: BTreeMap<i64, Pane<K, S>>,
    hasher: RandomState,
    /// The first window that the watermark has not closed, and its end.
    first_open: (i64, i64),
    divert_whole: bool,
}

struct Pane<K, S> {
    bounds: (i64, i64),
    hold: u64,
    /// Indexes into `windows`. Kept apart so that a million keys cost a small table and one dense list.
    index: HashTable<u32>,
    windows: Vec<(K, Open<S>)>,
}

impl<K: Key, S> Pane<K, S> {
    #[inline]
    fn find(&self, hash: u64, key: &K) -> Option<usize> {
        self.index.find(hash, |at| self.windows[*at as usize].0 == *key).map(|at| *at as usize)
    }

    fn insert(&mut self, hasher: &RandomState, key: K, window: Open<S>) -> usize {
        let at = self.windows.len();
        self.index.insert_unique(hasher.hash_one(&key), at as u32, |at| {
            hasher.hash_one(&self.windows[*at as usize].0)
        });
        self.windows.push((key, window));
        at
    }
}

impl<K: Key, S> Panes<K, S> {
    pub fn new(grid: Grid, divert_whole: bool) -> Self {
        Self {
            grid,
            panes: BTreeMap::new(),
            hasher: RandomState::default(),
            first_open: (i64::MIN, i64::MIN),
            divert_whole,
        }
    }

    #[inline]
    pub fn place<T, A: Accumulate<T, State = S>>(
        &mut self,
        keeper: &mut Keeper<A>,
        watermark: i64,
        mut record: Record<T>,
        offer: &Offer<'_, K>,
        origin: impl Fn() -> Option<Point>,
    ) -> Option<Reason> {
        let time = record.time().as_micros();
        let (first, last) =
            self.grid.covering(time, offer.end.map_or(time, |end| time.max(end - 1))).into_inner();
        let first_open = self.first_open(watermark);
        if first > last {
            return Some(Reason::Unassigned);
        } else if last < first_open || (first < first_open && self.divert_whole) {
            return Some(Reason::Late);
        } else if last - first >= MAX_WINDOWS_PER_RECORD {
            return Some(Reason::Oversized);
        }
        let hash = self.hasher.hash_one(offer.key);
        if !offer.id.is_empty()
            && let Some(pane) = self.panes.get(&last)
            && pane.find(hash, offer.key).is_some_and(|at| pane.windows[at].1.repeats(time, offer))
        {
            return Some(Reason::Duplicate);
        }
        for number in first.max(first_open)..last {
            // A zone can skip a whole day, which then has no window.
            if self.panes.contains_key(&number) || self.grid.start(number) < self.grid.end(number) {
                let copy;
                (record, copy) = record.split();
                let window = self.window(keeper, number, hash, offer.key, &origin);
                keeper.share(window, copy, Load::default());
            }
        }
        let window = self.window(keeper, last, hash, offer.key, &origin);
        keeper.add(window, record, offer);
        (first < first_open).then_some(Reason::PartlyLate)
    }

    #[inline]
    fn first_open(&mut self, watermark: i64) -> i64 {
        if watermark >= self.first_open.1 {
            self.first_open = match watermark {
                ..MIN_TIME => (i64::MIN, MIN_TIME),
                MIN_TIME..=MAX_TIME => {
                    let number = self.grid.first_ending_after(watermark);
                    (number, self.grid.end(number))
                }
                _ => (i64::MAX, i64::MAX),
            };
        }
        self.first_open.0
    }

    #[inline(always)]
    fn window<T, A: Accumulate<T, State = S>>(
        &mut self,
        keeper: &mut Keeper<A>,
        number: i64,
        hash: u64,
        key: &K,
        origin: impl Fn() -> Option<Point>,
    ) -> &mut Open<S> {
        let pane =
            self.panes.entry(number).or_insert_with(|| new_pane(&self.grid, number, keeper.hold(origin())));
        let at = pane
            .find(hash, key)
            .unwrap_or_else(|| pane.insert(&self.hasher, key.clone(), keeper.open::<T, K>()));
        &mut pane.windows[at].1
    }

    /// The lowest watermark that closes a window.
    #[inline]
    pub fn next_due(&self) -> Option<i64> {
        self.panes.first_key_value().map(|(_, pane)| pane.bounds.1)
    }

    pub fn close_due<A>(
        &mut self,
        keeper: &mut Keeper<A>,
        watermark: i64,
        out: &mut impl FnMut(Closed<K, S>),
    ) {
        while let Some(first) = self.panes.first_entry().filter(|first| first.get().bounds.1 <= watermark) {
            let mut pane = first.remove();
            keeper.release(pane.hold);
            pane.windows.sort_unstable_by(|a, b| a.0.cmp(&b.0));
            for (key, window) in pane.windows {
                out(keeper.close(pane.bounds, key, window));
            }
        }
    }

    pub fn windows(&mut self) -> impl Iterator<Item = (Place, &K, &mut Open<S>)> {
        self.panes.iter_mut().flat_map(|(number, pane)| {
            let place = Place { group: *number, start: pane.bounds.0, end: pane.bounds.1 };
            pane.windows.iter_mut().map(move |(key, window)| (place, &*key, window))
        })
    }

    pub fn has(&self, place: Place, key: &K) -> bool {
        self.panes.get(&place.group).is_some_and(|pane| pane.find(self.hasher.hash_one(key), key).is_some())
    }

    pub fn restore(&mut self, place: Place, key: K, window: Open<S>) {
        let pane = self.panes.entry(place.group).or_insert_with(|| new_pane(&self.grid, place.group, 0));
        pane.bounds = (place.start, place.end);
        pane.insert(&self.hasher, key, window);
    }

    pub fn bookkeeping(&self) -> usize {
        self.panes.values().map(|pane| 1 + pane.windows.capacity()).sum()
    }
}

fn new_pane<K, S>(grid: &Grid, number: i64, hold: u64) -> Pane<K, S> {
    Pane {
        bounds: (grid.start(number), grid.end(number)),
        hold,
        index: HashTable::new(),
        windows: Vec::new(),
    }
}
