//! Open tumbling, hopping and calendar windows. A *pane* is all keys' windows with the same bounds.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::hint::black_box;
use std::ops::Range;

use flowx_spec::{MAX_TIME, MAX_WINDOWS_PER_RECORD};
use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::closed_ids::{ClosedIds, RecordId};
use super::footprint::{allocation, drain_shrinking};
use super::grid::Grid;
use super::open::{Closed, Load, Open, Totals};
use super::snapshot::Place;
use super::zones::Zones;
use super::{Accumulate, Offer, Point};
use crate::record::Record;
use crate::stream::{Key, Reason};
use crate::trigger::OnLate;

/// About how many windows stay in a core's cache unaided.
const CACHED_WINDOWS: usize = 16_384;

pub(super) struct Panes<K, S> {
    grid: Grid,
    /// Present where each record names its zone. `grid` is then that of the last record's.
    pub zones: Option<Box<Zones>>,
    panes: BTreeMap<Order, Pane<K, S>>,
    hasher: RandomState,
    /// The first window that the watermark has not closed, and its end.
    first_open: (i64, i64),
    pub divert_whole: bool,
    /// How many records the last pane had if it was one window, until the next window has been sized by it.
    last_count: usize,
    pub placement: Placement,
    pub corrections: Option<Box<Corrections<K, S>>>,
}

/// What a fold keeps in memory of the closed windows that still take records.
pub(super) struct Corrections<K, S> {
    /// The trigger's `corrections`.
    length: i64,
    /// The late records alone, since the last snapshot.
    added: BTreeMap<Order, Pane<K, S>>,
    pub ids: ClosedIds,
}

impl<K, S> Corrections<K, S> {
    pub fn new(length: i64) -> Self {
        Self {
            length,
            added: BTreeMap::new(),
            ids: ClosedIds::default(),
        }
    }

    pub fn added_windows(&self) -> usize {
        self.added.values().map(|pane| pane.windows.len()).sum()
    }

    /// The end of the first window that has late records.
    pub fn first_added(&self) -> Option<i64> {
        self.added.first_key_value().map(|(_, pane)| pane.bounds.1)
    }
}

/// What decides which windows a record is in.
#[derive(Clone, Copy)]
pub(super) enum Placement {
    /// Its time, up to its end if it has one.
    OwnTime,
    /// For a join, so far back and forward from its time, whatever its end.
    Reach { back: i64, forward: i64 },
    /// It joins the open cut, which is the window at the watermark.
    Cut,
}

/// A pane's place in the order of closing: its number, or its end and start where zones differ.
type Order = (i64, i64);

struct Pane<K, S> {
    bounds: (i64, i64),
    hold: u64,
    /// Each key's hash and its index in `windows`, so that a million keys cost a small table and one dense list.
    index: HashTable<(u32, u32)>,
    windows: Vec<(K, Open<S>)>,
}

/// The table takes its bucket from the low bits of a hash, and its tag from the high ones.
#[inline]
fn widen(hash: u32) -> u64 {
    u64::from(hash).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

impl<K: Key, S> Pane<K, S> {
    #[inline]
    fn find(&self, hash: u32, key: &K) -> Option<usize> {
        // A trigger with no key has one window to a pane.
        if size_of::<K>() == 0 {
            return (!self.windows.is_empty()).then_some(0);
        }
        let found = self.index.find(widen(hash), |(of, at)| {
            *of == hash && self.windows[*at as usize].0 == *key
        });
        found.map(|(_, at)| *at as usize)
    }

    fn insert(&mut self, hash: u32, key: K, window: Open<S>) -> usize {
        let at = self.windows.len();
        self.index
            .insert_unique(widen(hash), (hash, at as u32), |(hash, _)| widen(*hash));
        self.windows.push((key, window));
        at
    }

    fn close<A>(mut self, totals: &mut Totals<A>, out: &mut impl FnMut(Closed<K, S>)) {
        totals.release(self.hold);
        self.windows.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        drop(self.index);
        for (key, window) in drain_shrinking(self.windows) {
            out(totals.close(self.bounds, key, window));
        }
    }
}

impl<K: Key, S> Panes<K, S> {
    /// A window's place in its pane's list, and in an index that is half empty just after it has grown.
    pub const SLOT_BYTES: usize = size_of::<(K, Open<S>)>() + 3 * size_of::<(u32, u32)>();

    pub fn new(grid: Grid, on_late: OnLate) -> Self {
        Self {
            grid,
            zones: None,
            panes: BTreeMap::new(),
            hasher: RandomState::default(),
            first_open: (i64::MIN, i64::MIN),
            divert_whole: on_late != OnLate::JoinOpen,
            last_count: 0,
            placement: Placement::OwnTime,
            corrections: None,
        }
    }

    #[inline]
    pub fn place<T, A: Accumulate<T, State = S>>(
        &mut self,
        totals: &mut Totals<A>,
        watermark: i64,
        mut record: Record<T>,
        offer: &Offer<'_, K>,
        origin: impl Fn() -> Option<Point>,
    ) -> Option<Reason> {
        let time = record.time().as_micros();
        let (from, to) = match self.placement {
            Placement::OwnTime => (time, offer.end.map_or(time, |end| time.max(end - 1))),
            Placement::Reach { back, forward } => (time - back, time + forward),
            Placement::Cut => (watermark.clamp(0, MAX_TIME), watermark.clamp(0, MAX_TIME)),
        };
        let (first, last) = self.grid.covering(from, to).into_inner();
        let first_open = self.first_open(watermark);
        let first_taking = if first < first_open {
            self.first_correctable(watermark).unwrap_or(first_open)
        } else {
            first_open
        };
        if first > last {
            return Some(Reason::Unassigned);
        } else if last < first_taking || (first < first_taking && self.divert_whole) {
            return Some(Reason::Late);
        } else if last - first >= MAX_WINDOWS_PER_RECORD {
            return Some(Reason::Oversized);
        }
        let hash = self.hash(offer.key);
        if !offer.id.is_empty() && self.repeats(last, hash, time, offer) {
            return Some(Reason::Duplicate);
        }
        if first < last {
            let earlier = first.max(first_taking)..last;
            record = self.share(totals, earlier, (hash, offer.key), record, &origin);
        }
        let window = self.window(totals, last, hash, offer.key, &origin);
        if A::HOLDS_RECORDS && first < last {
            let shared = allocation(2 * size_of::<usize>() + size_of::<T>());
            totals.charge(
                window,
                Load {
                    records: 0,
                    bytes: shared,
                },
            );
        }
        if last < first_open {
            totals.take(window, record);
        } else {
            totals.add(window, record, offer);
        }
        (first < first_taking).then_some(Reason::PartlyLate)
    }

    /// Adds a record to its key's window in each of these panes.
    fn share<T, A: Accumulate<T, State = S>>(
        &mut self,
        totals: &mut Totals<A>,
        mut numbers: Range<i64>,
        (hash, key): (u32, &K),
        mut record: Record<T>,
        origin: impl Fn() -> Option<Point>,
    ) -> Record<T> {
        let digest = record.position().digest();
        // Nearly all of these windows are open already, and one walk finds them without a search for each.
        if self.zones.is_none() {
            for (order, pane) in self.panes.range_mut((numbers.start, 0)..(numbers.end, 0)) {
                let Some(at) = pane.find(hash, key).filter(|_| order.0 == numbers.start) else {
                    break;
                };
                record = totals.share(&mut pane.windows[at].1, record, digest);
                numbers.start += 1;
            }
        }
        for number in numbers {
            // A zone can skip a whole day, which then has no window.
            if self.panes.contains_key(&self.order_of(number))
                || self.grid.start(number) < self.grid.end(number)
            {
                let window = self.window(totals, number, hash, key, &origin);
                record = totals.share(window, record, digest);
            }
        }
        record
    }

    #[cold]
    fn first_correctable(&self, watermark: i64) -> Option<i64> {
        let length = self.corrections.as_ref()?.length;
        Some(self.grid.first_open(watermark.saturating_sub(length)).0)
    }

    /// Whether the last of a record's windows has its id. A closed window notes the id here.
    fn repeats(&mut self, last: i64, hash: u32, time: i64, offer: &Offer<'_, K>) -> bool {
        if let Some(corrections) = &mut self.corrections
            && last < self.first_open.0
        {
            let id = RecordId::new(time, offer.key, offer.id);
            let is_known = corrections.ids.has(&id);
            if !is_known {
                let keep_until = self.grid.end(last) + corrections.length;
                corrections.ids.add(id, keep_until);
            }
            return is_known;
        }
        self.panes.get(&self.order_of(last)).is_some_and(|pane| {
            pane.find(hash, offer.key)
                .is_some_and(|at| pane.windows[at].1.repeats(time, offer))
        })
    }

    /// Places the next records by the calendar of this zone. Returns `false` if there is no such zone.
    pub fn enter_zone(&mut self, name: &str) -> bool {
        self.first_open = (i64::MIN, i64::MIN);
        self.zones
            .as_mut()
            .is_some_and(|zones| zones.enter(name, &mut self.grid))
    }

    #[inline]
    fn order_of(&self, number: i64) -> Order {
        match self.zones {
            Some(_) => (self.grid.end(number), self.grid.start(number)),
            None => (number, 0),
        }
    }

    fn order_of_stored(&self, place: Place) -> Order {
        match self.zones {
            Some(_) => (place.end, place.start),
            None => (place.group, 0),
        }
    }

    #[inline]
    fn first_open(&mut self, watermark: i64) -> i64 {
        if watermark >= self.first_open.1 {
            self.first_open = self.grid.first_open(watermark);
        }
        self.first_open.0
    }

    #[inline(always)]
    fn window<T, A: Accumulate<T, State = S>>(
        &mut self,
        totals: &mut Totals<A>,
        number: i64,
        hash: u32,
        key: &K,
        origin: impl Fn() -> Option<Point>,
    ) -> &mut Open<S> {
        let order = self.order_of(number);
        let panes = match &mut self.corrections {
            Some(corrections) if number < self.first_open.0 => &mut corrections.added,
            _ => &mut self.panes,
        };
        let pane = panes.entry(order).or_insert_with(|| {
            let bounds = (self.grid.start(number), self.grid.end(number));
            new_pane(bounds, totals.hold(origin()))
        });
        let at = pane.find(hash, key).unwrap_or_else(|| {
            let mut window = totals.open(key, Self::SLOT_BYTES);
            if pane.windows.is_empty() {
                // A pane's list begins with room for four windows, and its place in two trees is half empty.
                let pane_bytes =
                    3 * Self::SLOT_BYTES + 2 * size_of::<(i64, Pane<K, S>, u64, Point)>();
                totals.charge(
                    &mut window,
                    Load {
                        records: 0,
                        bytes: pane_bytes,
                    },
                );
            }
            // Growing a long list by doubling copies it, and has the allocator sweep its free lists each time.
            A::reserve(&mut window.state, std::mem::take(&mut self.last_count));
            pane.insert(hash, key.clone(), window)
        });
        &mut pane.windows[at].1
    }

    #[inline]
    fn hash(&self, key: &K) -> u32 {
        self.hasher.hash_one(key) as u32
    }

    /// Loads these keys' windows into the cache. One look-up among a million keys is four cache
    /// misses in a chain; taken a link at a time for many keys, they overlap.
    pub fn warm<'k>(&self, keys: impl Iterator<Item = &'k K>) {
        let hashes: Vec<u32> = keys.map(|key| self.hash(key)).collect();
        for pane in self
            .panes
            .values()
            .rev()
            .take(2)
            .filter(|pane| pane.windows.len() > CACHED_WINDOWS)
        {
            let bucket = |hash: &u32| {
                pane.index
                    .find(widen(*hash), |_| true)
                    .map(|(_, at)| *at as usize)
            };
            let found: Vec<usize> = hashes.iter().filter_map(bucket).collect();
            let windows = || found.iter().map(|at| &pane.windows[*at]);
            black_box(windows().fold(0, |all, (_, window)| {
                all ^ window.count ^ window.row.segment ^ window.ids.len() as u64
            }));
            black_box(windows().fold(0, |all, (key, _)| all ^ self.hash(key)));
        }
    }

    pub fn outgrows_cache(&self) -> bool {
        self.panes
            .values()
            .rev()
            .take(2)
            .any(|pane| pane.windows.len() > CACHED_WINDOWS)
    }

    /// The start of the window after the one that ends at `end`.
    pub fn start_after(&self, end: i64) -> i64 {
        self.grid.start(self.grid.first_ending_after(end))
    }

    /// The lowest watermark that closes a window.
    #[inline]
    pub fn next_due(&self) -> Option<i64> {
        self.panes.first_key_value().map(|(_, pane)| pane.bounds.1)
    }

    pub fn open_windows(&self) -> usize {
        self.panes.values().map(|pane| pane.windows.len()).sum()
    }

    pub fn close_due<A>(
        &mut self,
        totals: &mut Totals<A>,
        watermark: i64,
        out: &mut impl FnMut(Closed<K, S>),
    ) {
        while let Some(first) = self
            .panes
            .first_entry()
            .filter(|first| first.get().bounds.1 <= watermark)
        {
            let pane = first.remove();
            self.last_count = if let [(_, only)] = &pane.windows[..] {
                (only.count + only.count / 16) as usize
            } else {
                0
            };
            if let Some(corrections) = &mut self.corrections {
                let keep_until = pane.bounds.1 + corrections.length;
                for (key, window) in &pane.windows {
                    for (time, id) in &window.ids {
                        let id = RecordId::new(*time, key, id);
                        corrections.ids.add(id, keep_until);
                    }
                }
            }
            pane.close(totals, out);
        }
    }

    /// Gives the late records of each closed window, in order of end, start and key.
    pub fn take_additions<A>(
        &mut self,
        totals: &mut Totals<A>,
        out: &mut impl FnMut(Closed<K, S>),
    ) {
        if let Some(corrections) = &mut self.corrections {
            for pane in std::mem::take(&mut corrections.added).into_values() {
                pane.close(totals, out);
            }
        }
    }

    pub fn windows(&mut self) -> impl Iterator<Item = (Place, &K, &mut Open<S>)> {
        self.panes.iter_mut().flat_map(|((number, _), pane)| {
            let place = Place {
                group: *number,
                start: pane.bounds.0,
                end: pane.bounds.1,
            };
            pane.windows
                .iter_mut()
                .map(move |(key, window)| (place, &*key, window))
        })
    }

    pub fn has(&self, place: Place, key: &K) -> bool {
        self.panes
            .get(&self.order_of_stored(place))
            .is_some_and(|pane| pane.find(self.hash(key), key).is_some())
    }

    pub fn restore(&mut self, place: Place, key: K, window: Open<S>) {
        let hash = self.hash(&key);
        let pane = self
            .panes
            .entry(self.order_of_stored(place))
            .or_insert_with(|| new_pane((place.start, place.end), 0));
        pane.insert(hash, key, window);
    }

    pub fn bookkeeping(&self) -> usize {
        self.panes
            .values()
            .map(|pane| 1 + pane.windows.capacity())
            .sum()
    }
}

fn new_pane<K, S>(bounds: (i64, i64), hold: u64) -> Pane<K, S> {
    Pane {
        bounds,
        hold,
        index: HashTable::new(),
        windows: Vec::new(),
    }
}
