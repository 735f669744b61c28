//! The one windower: every shape, keyed or not, over records or a fold.

use std::marker::PhantomData;

use flowx_spec::Shape;

use super::grid::Layout;
use super::open::{Closed, Load, Totals};
use super::panes::{Corrections, Panes};
use super::sessions::Sessions;
use super::{Accumulate, NO_WATERMARK, Point};
use crate::record::Record;
use crate::stream::{Key, Reason};
use crate::trigger::OnLate;

/// What the windower needs to know about a record, beside its time.
pub struct Offer<'a, K> {
    /// The record's key.
    pub key: &'a K,
    /// Exclusive, and not before its time.
    pub end: Option<i64>,
    /// Empty when it has none.
    pub id: &'a [u8],
    /// The memory that it takes, if a window holds it.
    pub bytes: usize,
}

/// Places records of type `T` in windows, by keys of type `K`.
///
/// After [`raise`](Self::raise), call [`close_due`](Self::close_due) before the next
/// [`offer`](Self::offer). Memory follows the open windows alone.
pub struct Windower<T, K, A: Accumulate<T>> {
    pub(super) windows: Windows<K, A::State>,
    pub(super) totals: Totals<A>,
    watermark: i64,
    record: PhantomData<fn(T)>,
}

pub(super) enum Windows<K, S> {
    Panes(Panes<K, S>),
    Sessions(Sessions<K, S>),
}

impl<T, K: Key, A: Accumulate<T>> Windower<T, K, A> {
    /// Makes a windower with no window open. Unless `on_late` is `JoinOpen`, a record that has missed
    /// one of its windows joins none.
    pub fn new(shape: Shape, on_late: OnLate, accumulate: A) -> Self {
        let windows = match Layout::of(shape) {
            Layout::Grid(grid) => Windows::Panes(Panes::new(grid, on_late)),
            Layout::Sessions { gap, cut } => Windows::Sessions(Sessions::new(gap, cut)),
        };
        Self {
            windows,
            totals: Totals::new(accumulate),
            watermark: NO_WATERMARK,
            record: PhantomData,
        }
    }

    /// Places a record, and says why it goes to the side output, if it does. `origin` is asked
    /// for the point before the record when the record opens a window.
    #[inline]
    pub fn offer(
        &mut self,
        record: Record<T>,
        offer: &Offer<'_, K>,
        origin: impl Fn() -> Option<Point>,
    ) -> Option<Reason> {
        match &mut self.windows {
            Windows::Panes(panes) => {
                panes.place(&mut self.totals, self.watermark, record, offer, origin)
            }
            Windows::Sessions(sessions) => {
                sessions.place(&mut self.totals, self.watermark, record, offer, origin)
            }
        }
    }

    /// Raises the watermark, which never falls, and says whether a window is due to close.
    #[inline]
    pub fn raise(&mut self, watermark: i64) -> bool {
        if watermark <= self.watermark {
            return false;
        }
        self.watermark = watermark;
        match &mut self.windows {
            Windows::Panes(panes) => panes.next_due().is_some_and(|due| due <= watermark),
            Windows::Sessions(sessions) => sessions.is_due(watermark),
        }
    }

    /// Closes what the watermark has passed, in order of end, start and key.
    pub fn close_due(&mut self, mut out: impl FnMut(Closed<K, A::State>)) {
        match &mut self.windows {
            Windows::Panes(panes) => panes.close_due(&mut self.totals, self.watermark, &mut out),
            Windows::Sessions(sessions) => {
                sessions.close_due(&mut self.totals, self.watermark, &mut out)
            }
        }
    }

    pub(super) fn corrections(&self) -> Option<&Corrections<K, A::State>> {
        match &self.windows {
            Windows::Panes(panes) => panes.corrections.as_deref(),
            Windows::Sessions(_) => None,
        }
    }

    pub(super) fn corrections_mut(&mut self) -> Option<&mut Corrections<K, A::State>> {
        match &mut self.windows {
            Windows::Panes(panes) => panes.corrections.as_deref_mut(),
            Windows::Sessions(_) => None,
        }
    }

    /// Gives the late records that closed windows have taken since the last call, in order of end, start and key.
    pub(super) fn take_additions(&mut self, mut out: impl FnMut(Closed<K, A::State>)) {
        if let Windows::Panes(panes) = &mut self.windows {
            panes.take_additions(&mut self.totals, &mut out);
        }
    }

    /// Returns the watermark.
    #[inline]
    pub fn watermark(&self) -> i64 {
        self.watermark
    }

    /// Whether `watermark` closes a window that ends at `end`. A session's end is inclusive.
    pub fn closes(&self, watermark: i64, end: i64) -> bool {
        match self.windows {
            Windows::Panes(_) => watermark >= end,
            Windows::Sessions(_) => watermark > end,
        }
    }

    /// No watermark below this closes a window; `None` when none is open.
    pub fn next_due(&self) -> Option<i64> {
        match &self.windows {
            Windows::Panes(panes) => panes.next_due(),
            Windows::Sessions(sessions) => sessions.next_due(),
        }
    }

    /// Returns how many windows are open, counting each key's.
    pub fn open_windows(&self) -> usize {
        match &self.windows {
            Windows::Panes(panes) => panes.open_windows(),
            Windows::Sessions(sessions) => sessions.open_windows(),
        }
    }

    /// The start of the earliest open session. It looks at all of them.
    pub(super) fn earliest_session(&self) -> Option<i64> {
        match &self.windows {
            Windows::Panes(_) => None,
            Windows::Sessions(sessions) => sessions.earliest_start(),
        }
    }

    /// The point before the first record of any open window.
    pub(super) fn oldest_hold(&self) -> Option<Point> {
        self.totals.holds.values().next().cloned()
    }

    /// Returns what the open windows hold.
    #[inline]
    pub fn load(&self) -> Load {
        self.totals.load
    }

    /// How many slots its tables have, so that a test can see them shrink.
    pub fn bookkeeping(&self) -> usize {
        let windows = match &self.windows {
            Windows::Panes(panes) => panes.bookkeeping(),
            Windows::Sessions(sessions) => sessions.bookkeeping(),
        };
        windows + self.totals.holds.len() + self.totals.segments.len()
    }
}
