//! Brings the lanes' parts of each window together, once every lane has passed it.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use flowx_spec::{MAX_TIME, Shape};
use serde::{Deserialize, Serialize};

use super::footprint::pop_shrinking;
use super::grid::Grid;
use super::{Closed, END_OF_TIME, Load, NO_WATERMARK};

/// How far a share has come in releasing windows. It is stored with the checkpoint.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Released {
    /// Every window that this watermark closes has been released.
    pub watermark: i64,
    /// The end of the last window that had a record.
    pub last_full: Option<i64>,
}

impl Default for Released {
    fn default() -> Self {
        Self {
            watermark: NO_WATERMARK,
            last_full: None,
        }
    }
}

/// The watermarks of several lanes, as far as they decide which windows are released.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Passed {
    /// The lowest.
    pub all: i64,
    /// The highest that any had before its input ended. The end of all inputs is not a silence, so no empty window lies beyond this.
    pub live: i64,
}

impl Passed {
    fn empty_through(self) -> i64 {
        if self.all == END_OF_TIME {
            self.live
        } else {
            self.all
        }
    }
}

/// A window that every lane has passed.
pub struct Gathered<K, S> {
    /// The first instant in the window.
    pub start: i64,
    /// The instant after it.
    pub end: i64,
    /// The key of its records.
    pub key: K,
    /// How many records it has.
    pub count: u64,
    /// A sum over its records' positions, by which a rebuilt window is known to be the same.
    pub digest: u64,
    /// What each lane that had records for it made of them, in lane order.
    pub parts: Vec<(usize, S)>,
}

/// Each lane closes windows by its own watermark. Their parts wait here for the slowest lane.
pub(crate) struct Gather<K, S> {
    /// For each lane, its parts in the order in which they closed, and their total.
    waiting: Vec<(VecDeque<Closed<K, S>>, Load)>,
    /// `None` for sessions, which have one lane.
    grid: Option<Grid>,
    /// How many empty windows in a row are released, and their key.
    empty: Option<(u32, K)>,
    released: Released,
}

/// A lane and its next part. These sort by window, and then by lane.
struct Due<K, S>(usize, Closed<K, S>);

impl<K, S> Due<K, S> {
    fn window(&self) -> (i64, i64, &K) {
        (self.1.end, self.1.start, &self.1.key)
    }
}

impl<K: Ord, S> Ord for Due<K, S> {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        (self.window(), self.0).cmp(&(other.window(), other.0))
    }
}

impl<K: Ord, S> PartialOrd for Due<K, S> {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl<K: Ord, S> PartialEq for Due<K, S> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl<K: Ord, S> Eq for Due<K, S> {}

impl<K: Ord + Clone, S> Gather<K, S> {
    pub fn new(shape: Shape, lanes: usize, released: Released) -> Self {
        let waiting = (0..lanes).map(|_| Default::default()).collect();
        Self {
            waiting,
            grid: Grid::of(shape),
            empty: None,
            released,
        }
    }

    /// Also releases up to `limit` empty windows after each one that has records.
    pub fn with_empty(self, limit: u32, key: K) -> Self {
        Self {
            empty: Some((limit, key)),
            ..self
        }
    }

    /// Takes a lane's next part, unless its window was released before a restart.
    pub fn push(&mut self, lane: usize, part: Closed<K, S>) {
        if self.grid.is_none() || part.end > self.released.watermark {
            let (parts, load) = &mut self.waiting[lane];
            *load += part.load;
            parts.push_back(part);
        }
    }

    /// Whether [`release`](Self::release) would give a window.
    pub fn is_due(&self, passed: Passed) -> bool {
        self.first_waiting().is_some_and(|end| end <= passed.all)
            || self
                .next_empty()
                .is_some_and(|(_, end)| end <= passed.empty_through())
    }

    /// Gives the windows that all lanes have passed, in order of end, start and key.
    pub fn release(&mut self, passed: Passed, mut out: impl FnMut(Gathered<K, S>)) {
        // Each lane's parts are in order already, so only the first of each has to be compared.
        let mut due: BinaryHeap<_> = (0..self.waiting.len())
            .filter_map(|lane| self.take_due(lane, passed))
            .collect();
        while let Some(Reverse(Due(lane, first))) = due.pop() {
            due.extend(self.take_due(lane, passed));
            let Closed {
                start,
                end,
                key,
                state,
                count,
                digest,
                ..
            } = first;
            self.release_empty(end - 1, &mut out);
            let mut window = Gathered {
                start,
                end,
                key,
                count,
                digest,
                parts: vec![(lane, state)],
            };
            while due
                .peek()
                .is_some_and(|Reverse(next)| next.window() == (end, start, &window.key))
                && let Some(Reverse(Due(lane, part))) = due.pop()
            {
                due.extend(self.take_due(lane, passed));
                window.count += part.count;
                window.digest = window.digest.wrapping_add(part.digest);
                window.parts.push((lane, part.state));
            }
            self.released.last_full = Some(end);
            out(window);
        }
        self.release_empty(passed.empty_through(), &mut out);
        self.released.watermark = self.released.watermark.max(passed.all);
    }

    fn take_due(&mut self, lane: usize, passed: Passed) -> Option<Reverse<Due<K, S>>> {
        let (parts, load) = &mut self.waiting[lane];
        parts.front().filter(|part| part.end <= passed.all)?;
        let part = pop_shrinking(parts)?;
        *load -= part.load;
        Some(Reverse(Due(lane, part)))
    }

    fn release_empty(&mut self, through: i64, out: &mut impl FnMut(Gathered<K, S>)) {
        while let Some((start, end)) = self.next_empty().filter(|(_, end)| *end <= through)
            && let Some((_, key)) = &self.empty
        {
            self.released.watermark = end;
            out(Gathered {
                start,
                end,
                key: key.clone(),
                count: 0,
                digest: 0,
                parts: Vec::new(),
            });
        }
    }

    /// The bounds of the next window that is released if it stays empty.
    fn next_empty(&self) -> Option<(i64, i64)> {
        let (limit, _) = self.empty.as_ref()?;
        let grid = self.grid.as_ref()?;
        let last_full = self.released.last_full?;
        let after =
            Some(last_full.max(self.released.watermark)).filter(|after| *after < MAX_TIME)?;
        let numbers =
            grid.first_ending_after(after)..grid.first_ending_after(last_full) + i64::from(*limit);
        // A zone can skip a whole day, which then has no window.
        numbers
            .map(|number| (grid.start(number), grid.end(number)))
            .find(|(start, end)| start < end)
    }

    /// The end of the first window of which a part is here.
    pub fn first_waiting(&self) -> Option<i64> {
        self.waiting
            .iter()
            .filter_map(|(parts, _)| Some(parts.front()?.end))
            .min()
    }

    /// No watermark below this releases a window that is here, or an empty one.
    pub fn next_due(&self) -> Option<i64> {
        self.first_waiting()
            .into_iter()
            .chain(self.next_empty().map(|(_, end)| end))
            .min()
    }

    pub fn released(&self) -> Released {
        self.released
    }

    /// What a lane has waiting.
    pub fn load(&self, lane: usize) -> Load {
        self.waiting[lane].1
    }
}
