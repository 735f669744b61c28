//! What a subscription's terms note as they go: once for a page or an instance, never for a record.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use flowx::{Cursor, EntryId, EventTime, Page, Uuid};
use flowx_engine::trigger::Share;
use flowx_engine::windowing::{Load, NO_WATERMARK, Resident, Scan};
use tokio::sync::watch;
use tokio::time::Instant;

use super::placement::Placement;
use crate::source::Extent;
use crate::status::{Lag, Usage};
use crate::{Config, Error};
use flowx_connect::backoff::Outage;
use flowx_journal::status::report::{Failing, LaneReport, Outline, Report, ShareReport};

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// To the millisecond, which keeps a report short.
fn seconds(length: Duration) -> f64 {
    length.as_millis() as f64 / 1e3
}

/// One subscription on this node.
pub(crate) struct Gauge {
    pub outline: Outline,
    /// Its id in the journal, once that has accepted it.
    pub id: watch::Sender<Option<i64>>,
    pub stop: OnceLock<Error>,
    /// Since when it has failed to find its partitions.
    pub search: Outage,
    /// Each lane's part of the channel, once a term has begun.
    pub channel: OnceLock<Load>,
    /// In order of number.
    pub shares: Vec<Arc<ShareGauge>>,
    placement: Mutex<Placement>,
    resident: Arc<Resident>,
    config: Arc<Config>,
}

#[derive(Default)]
pub(crate) struct ShareGauge {
    number: i32,
    /// In the share's order.
    pub lanes: Vec<Arc<LaneGauge>>,
    pub journal: Outage,
    pub side_output: Outage,
    pub relay: Outage,
    sinks: Mutex<BTreeMap<String, Outage>>,
    /// `None` while this node does not hold the share.
    term: Mutex<Option<TermState>>,
}

/// What has changed the number of instances that wait or run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum SlotEvent {
    Added,
    Ended,
}

#[derive(Default)]
struct TermState {
    is_serving: bool,
    is_outbox_full: bool,
    first_waiting: Option<i64>,
    waiting: usize,
    running: usize,
    busy_since: Option<Instant>,
    /// At most one for each slot, with its step and its tries.
    pending: BTreeMap<Uuid, (Instant, String, u32)>,
}

#[derive(Default)]
pub(crate) struct LaneGauge {
    number: u16,
    pub source: Outage,
    state: Mutex<LaneState>,
}

#[derive(Default)]
struct LaneState {
    watermark: Option<i64>,
    due: Option<i64>,
    open: usize,
    /// The place after the last page that was read.
    read: Cursor,
    /// When that was, or when reading began.
    heard: Option<Instant>,
    /// The pages in the channel: the last id of each, the arrival of its first entry, and its size.
    pages: VecDeque<(EntryId, EventTime, Load)>,
    size: StreamSize,
    /// About when the first unread entry arrived.
    unread_since: Option<EventTime>,
}

/// What a source can tell of how much a stream has.
#[derive(Clone, Copy, Default)]
pub(crate) struct StreamSize {
    pub extent: Option<Extent>,
    pub lag: Option<u64>,
}

impl StreamSize {
    /// How many entries follow the last read, which has ended at this ordinal.
    pub fn unread(self, ordinal: u64) -> Option<u64> {
        self.lag.or(self
            .extent
            .map(|extent| extent.added.saturating_sub(ordinal)))
    }
}

impl Gauge {
    pub fn new(
        outline: Outline,
        shares: &[Share],
        resident: Arc<Resident>,
        config: Arc<Config>,
    ) -> Self {
        let of_share = |share: &Share| {
            let lanes = share.lanes.iter().map(|lane| LaneGauge {
                number: lane.number,
                ..Default::default()
            });
            Arc::new(ShareGauge {
                number: share.number,
                lanes: lanes.map(Arc::new).collect(),
                ..Default::default()
            })
        };
        let shares = shares.iter().map(of_share).collect();
        Self {
            outline,
            id: watch::Sender::new(None),
            stop: OnceLock::new(),
            search: Outage::default(),
            channel: OnceLock::new(),
            shares,
            placement: Mutex::default(),
            resident,
            config,
        }
    }

    pub fn placement(&self) -> MutexGuard<'_, Placement> {
        lock(&self.placement)
    }

    pub fn report(&self) -> Report {
        let held = self.resident.held();
        let limits = self.resident.limits;
        let now = self.config.now();
        Report {
            subscription: self.id.borrow().unwrap_or(-1),
            resident: Usage::new(held, limits),
            channel: self
                .channel
                .get()
                .map_or((0, 0), |room| (room.records as u64, room.bytes as u64)),
            shares: self
                .shares
                .iter()
                .filter_map(|share| share.report(now))
                .collect(),
        }
    }
}

impl ShareGauge {
    /// Forgets the last term, as another begins.
    pub fn begin_term(&self) {
        self.end_term();
        *lock(&self.term) = Some(TermState::default());
    }

    /// Forgets the last term, as the share is let go.
    pub fn end_term(&self) {
        *lock(&self.term) = None;
        for lane in &self.lanes {
            *lock(&lane.state) = LaneState::default();
        }
    }

    fn note(&self, change: impl FnOnce(&mut TermState)) {
        lock(&self.term).as_mut().map(change);
    }

    /// Notes that the term serves, and how its windows stand if it has any.
    pub fn serving(&self, scan: Option<&dyn Scan>) {
        for (index, (lane, scan)) in self
            .lanes
            .iter()
            .zip(std::iter::from_fn(|| scan))
            .enumerate()
        {
            let watermark = scan.lane(index).watermark;
            let (open, due) = scan.open_windows(index);
            let mut state = lock(&lane.state);
            state.watermark = Some(watermark).filter(|at| *at != NO_WATERMARK);
            state.open = open;
            state.due = due;
        }
        self.note(|state| {
            state.is_serving = true;
            state.first_waiting = scan.and_then(Scan::first_waiting);
        });
    }

    pub fn sink(&self, name: &str) -> Outage {
        lock(&self.sinks)
            .entry(name.to_owned())
            .or_default()
            .clone()
    }

    pub fn outbox_is_full(&self, is_full: bool) {
        self.note(|state| state.is_outbox_full = is_full);
    }

    pub fn slots(&self, waiting: usize, running: usize, event: SlotEvent) {
        self.note(|state| {
            if event == SlotEvent::Ended || state.running == 0 {
                state.busy_since = (running > 0).then(Instant::now);
            }
            state.waiting = waiting;
            state.running = running;
        });
    }

    pub fn pending(&self, instance: Uuid, step: &str) {
        self.note(|state| {
            let noted = state
                .pending
                .entry(instance)
                .or_insert_with(|| (Instant::now(), String::new(), 0));
            noted.1 = step.to_owned();
            noted.2 = noted.2.saturating_add(1);
        });
    }

    pub fn no_longer_pending(&self, instance: Uuid) {
        self.note(|state| drop(state.pending.remove(&instance)));
    }

    fn report(&self, now: EventTime) -> Option<ShareReport> {
        let term = lock(&self.term);
        let state = term.as_ref()?;
        let oldest = state.pending.iter().min_by_key(|(_, (since, ..))| *since);
        Some(ShareReport {
            number: self.number,
            is_serving: state.is_serving,
            first_waiting: state.first_waiting,
            waiting: state.waiting as u64,
            running: state.running as u64,
            busy: state
                .busy_since
                .map_or(0.0, |since| seconds(since.elapsed())),
            pending: state.pending.len() as u64,
            failing: oldest.map(|(instance, (since, step, tries))| Failing {
                instance: *instance,
                step: step.clone(),
                tries: *tries,
                seconds: seconds(since.elapsed()),
            }),
            journal_down: self.journal.length().map(seconds),
            side_output_down: self.side_output.length().map(seconds),
            relay_down: self.relay.length().map(seconds),
            sinks_down: lock(&self.sinks)
                .iter()
                .filter_map(|(name, outage)| Some((name.clone(), seconds(outage.length()?))))
                .collect(),
            is_outbox_full: state.is_outbox_full,
            lanes: self.lanes.iter().map(|lane| lane.report(now)).collect(),
        })
    }
}

impl LaneGauge {
    pub fn begin(&self, cursor: Cursor) {
        let mut state = lock(&self.state);
        state.read = cursor;
        state.heard = Some(Instant::now());
    }

    /// Notes what the source last said of the stream, and the page that came with that.
    pub fn read(&self, size: StreamSize, page: Option<&Page>, now: EventTime) {
        let mut state = lock(&self.state);
        if let Some((page, first)) = page.and_then(|page| Some((page, page.entries().next()?))) {
            let load = Load {
                records: page.len(),
                bytes: page.bytes(),
            };
            let last = page.entries().next_back().unwrap_or(first);
            state
                .pages
                .push_back((last.id(), first.arrival().unwrap_or(now), load));
            state.read.id = last.id();
            state.read.ordinal += page.len() as u64;
            state.heard = Some(Instant::now());
            state.unread_since = last.arrival();
        }
        let has_unread = size.unread(state.read.ordinal) > Some(0);
        state.size = size;
        state.unread_since = has_unread.then(|| state.unread_since.unwrap_or(now));
    }

    /// The scan has taken the entries up to this one.
    pub fn scanned(&self, through: EntryId) {
        lock(&self.state).pages.retain(|(last, ..)| *last > through);
    }

    fn report(&self, now: EventTime) -> LaneReport {
        let state = lock(&self.state);
        let mut held = Load::default();
        state.pages.iter().for_each(|(.., load)| held += *load);
        let oldest = state
            .pages
            .front()
            .map(|(_, arrival, _)| *arrival)
            .or(state.unread_since);
        let unread = state.size.unread(state.read.ordinal);
        // An id that is a clock's reading tells of the silence before this term, too.
        let by_id = state
            .read
            .id
            .as_clock()
            .map(|arrival| now.since(EventTime::from_micros(arrival)));
        let down = self.source.length().map(seconds);
        let silent = state.heard.filter(|_| oldest.is_none() && down.is_none());
        LaneReport {
            number: self.number,
            watermark: state.watermark,
            due: state.due,
            open: state.open as u64,
            entries: state.read.ordinal.saturating_sub(held.records as u64),
            lag: Lag::new(
                unread.map(|unread| unread + held.records as u64),
                unread.map(|_| oldest.map_or(0.0, |arrival| seconds(now.since(arrival)))),
            ),
            extent: state.size.extent,
            channel: (held.records as u64, held.bytes as u64),
            silent: silent.map(|heard| seconds(heard.elapsed().max(by_id.unwrap_or_default()))),
            down,
        }
    }
}
