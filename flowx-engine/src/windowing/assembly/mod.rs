//! A share's scan: moves the lane that is furthest behind, and assembles the windows that all have passed.

mod inputs;

use std::collections::VecDeque;
use std::sync::Arc;

use inputs::absent_key;

use super::assemble::{Assemble, Part};
use super::footprint::drain_shrinking;
use super::grid::{Grid, earliest_start};
use super::lane::{Lane, LaneOutput, LaneSetup, Progress};
use super::scan::mistyped;
use super::{
    Checkpoint, ClockReadings, ClosedBytes, Corrector, Frontier, Gather, JoinCounts, LaneMark,
    LaneState, Load, Mark, NO_WATERMARK, Outlook, Partial, Produced, Prospect, RecordId, Released,
    Resident, Scan, ScanError, ScanSetup, Sieve, Snapshot, Unjudged, Unstored, partial,
};
use crate::capability::erased::guarded;
use crate::chain::{Holes, Seen};
use crate::data::Value;
use crate::intake::Decoded;
use crate::page::Cursor;
use crate::stream::Key;
use crate::trigger::{Duty, LaneSpec, Trigger};
use crate::window::{Window, WindowIds};
use crate::windowing::registration::{LaneFactory, Registration};

/// A share's lanes, and the parts of windows that wait for the slowest of them.
///
/// A window is released once every lane has passed it, and windows are released in order. Until then
/// [`mark`](Scan::mark) stays before the entry that closed its first part, so that a restart builds it again.
pub(crate) struct Assembly<K, L: ?Sized = dyn Lane<K>> {
    trigger: Trigger,
    duty: Duty,
    /// The lanes whose parts are gathered. The merge reads none of them.
    specs: Vec<LaneSpec>,
    lanes: Vec<Tracked<L>>,
    gather: Gather<K, Part>,
    /// For the merge, how far the contributing lanes had come when it was last given partials.
    collected: Option<Frontier>,
    /// For the merge, the latest start of a window that a lane stored before its accumulator gained a field.
    gained_until: Option<i64>,
    grid: Option<Grid>,
    assembler: Arc<dyn Assemble<K>>,
    fold: Option<Value>,
    fold_version: Arc<str>,
    corrector: Option<Corrector>,
    /// Whether the record that a fold fails on is the cause.
    blames_records: bool,
    ids: WindowIds,
    joined: JoinCounts,
    /// Those of the flows upstream.
    holes: Holes,
    resident: Arc<Resident>,
    ahead: Load,
}

struct Tracked<L: ?Sized> {
    lane: Box<L>,
    /// What its open windows hold, as last reported to `resident`.
    open: Load,
    /// What its waiting parts hold beyond its room in the channel, as last reported to `resident`.
    waiting: Load,
    is_drained: bool,
    /// The moment before each run of parts that is still waiting, and the end of its last window.
    holds: VecDeque<(LaneMark, i64)>,
}

impl<K: Key> Assembly<K> {
    pub fn restore(
        registration: &Registration,
        factories: &[LaneFactory<K>],
        assembler: Arc<dyn Assemble<K>>,
        setup: ScanSetup,
    ) -> Result<Self, ScanError> {
        if setup.share.lanes.len() != setup.checkpoint.lanes.len() {
            return Err(ScanError::Inconsistent(
                "the checkpoint has other lanes than the trigger".into(),
            ));
        }
        let lanes =
            setup
                .share
                .lanes
                .iter()
                .zip(&setup.checkpoint.lanes)
                .map(|(spec, checkpoint)| {
                    factories[spec.input](LaneSetup {
                        registration,
                        scan: &setup,
                        spec: *spec,
                        checkpoint,
                    })
                });
        let lanes = lanes.collect::<Result<_, _>>()?;
        let fold = setup.fold(registration);
        let mut assembly = Self::new(registration.trigger.clone(), lanes, assembler, setup)?;
        assembly.fold = fold;
        assembly.corrector = registration.corrector;
        assembly.blames_records = registration.blames_records;
        assembly.fold_version = registration
            .fold
            .as_ref()
            .map(|fold| fold.version.clone())
            .unwrap_or_default();
        Ok(assembly)
    }

    fn take_snapshot(&mut self) -> Result<Snapshot, String> {
        let ([tracked], Some(_)) = (&mut self.lanes[..], &self.fold) else {
            return Ok(Snapshot::default());
        };
        let mut snapshot = tracked.lane.snapshot(&self.fold_version)?;
        if self.duty == Duty::Contribute {
            let origin = (self.specs[0].number, &*self.fold_version);
            let mut packed = Ok(());
            self.gather
                .release(tracked.lane.frontier().passed, |window| {
                    if packed.is_ok() {
                        packed =
                            partial::pack(&mut snapshot.partials, window, origin, &*self.assembler);
                    }
                });
            packed?;
            self.report_waiting();
        }
        Ok(snapshot)
    }
}

impl<K: Key, L: Progress<K> + ?Sized> Assembly<K, L> {
    /// An assembly of these lanes, without a fold.
    pub(super) fn new(
        trigger: Trigger,
        lanes: Vec<Box<L>>,
        assembler: Arc<dyn Assemble<K>>,
        setup: ScanSetup,
    ) -> Result<Self, ScanError> {
        let tracked = |lane| Tracked {
            lane,
            open: Load::default(),
            waiting: Load::default(),
            // Stored advances may be due before any entry.
            is_drained: false,
            holds: VecDeque::new(),
        };
        let shape = trigger.shape.clone();
        let duty = setup.share.duty;
        let specs = if duty == Duty::Merge {
            trigger.lanes()
        } else {
            setup.share.lanes
        };
        let mut gather = Gather::new(shape, specs.len(), setup.checkpoint.released);
        if trigger.empty > 0 && duty != Duty::Contribute {
            gather = gather.with_empty(trigger.empty, absent_key()?);
        }
        Ok(Self {
            duty,
            specs,
            lanes: lanes.into_iter().map(tracked).collect(),
            gather,
            collected: None,
            gained_until: None,
            grid: Grid::of_ends(&trigger),
            holes: Holes::default(),
            trigger,
            assembler,
            fold: None,
            fold_version: Arc::default(),
            corrector: None,
            blames_records: false,
            ids: setup.ids,
            joined: setup.checkpoint.joined,
            resident: setup.resident,
            ahead: setup.ahead,
        })
    }

    #[inline]
    pub(super) fn lanes(&self) -> impl Iterator<Item = &L> {
        self.lanes.iter().map(|tracked| &*tracked.lane)
    }

    #[inline]
    pub(super) fn lane_at(&self, index: usize) -> &L {
        &self.lanes[index].lane
    }

    /// Call [`wake_lanes`](Self::wake_lanes) before the next [`produce`](Self::produce).
    #[inline]
    pub(super) fn lane_mut(&mut self, index: usize) -> &mut L {
        &mut self.lanes[index].lane
    }

    /// Has every lane asked for its output again.
    pub(super) fn wake_lanes(&mut self) {
        self.lanes
            .iter_mut()
            .for_each(|tracked| tracked.is_drained = false);
    }

    /// No watermark below this releases a window of which a part is waiting, or an empty one.
    #[inline]
    pub(super) fn next_release(&self) -> Option<i64> {
        self.gather.next_due()
    }

    fn present(&self) -> Mark {
        let of = |tracked: &Tracked<L>| {
            tracked
                .holds
                .front()
                .map_or_else(|| tracked.lane.mark(), |(mark, _)| mark.clone())
        };
        let lanes: Vec<LaneMark> = self.lanes.iter().map(of).collect();
        let released = match (self.duty, &lanes[..]) {
            (Duty::Contribute, [lane]) => Released {
                watermark: lane.settled.watermark,
                last_full: None,
            },
            _ => self.gather.released(),
        };
        Mark {
            lanes,
            released,
            joined: self.joined,
        }
    }

    pub(super) fn outlook_of(&self, index: usize) -> Outlook {
        let watermark = self.lanes[index].lane.watermark();
        let lag = |spec: &LaneSpec| self.trigger.lag(spec.input);
        let lanes = || {
            self.specs
                .iter()
                .zip(self.lanes.iter().map(|tracked| &tracked.lane))
        };
        let due = match self.duty {
            // Another node's lane may have records for any window.
            Duty::Contribute => self
                .grid
                .as_ref()
                .and_then(|grid| grid.boundary_after(watermark)),
            _ => {
                let ends = lanes()
                    .filter_map(|(_, lane)| lane.next_due())
                    .chain(self.gather.next_due());
                ends.filter(|due| *due > watermark).min()
            }
        };
        let required = lanes().filter(|(spec, _)| !self.trigger.inputs[spec.input].optional);
        let newest = lanes().filter_map(|(spec, lane)| {
            let live = lane.frontier().passed.live;
            (live != NO_WATERMARK).then(|| live.saturating_add(lag(spec)))
        });
        Outlook {
            due,
            required: required
                .map(|(_, lane)| lane.watermark())
                .min()
                .unwrap_or(NO_WATERMARK),
            lead: newest.max().map_or(NO_WATERMARK, |newest| {
                newest.saturating_sub(lag(&self.specs[index]))
            }),
        }
    }

    /// Whether a lane must wait for the others. The slowest lane has no part waiting, so it never has to.
    fn is_ahead(&self, lane: usize) -> bool {
        let waiting = self.gather.load(lane);
        waiting.records >= self.ahead.records || waiting.bytes >= self.ahead.bytes
    }

    fn furthest_behind(&self) -> Option<usize> {
        let ready = (0..self.lanes.len())
            .filter(|lane| !self.lanes[*lane].is_drained && !self.is_ahead(*lane));
        ready.min_by_key(|lane| self.lanes[*lane].lane.watermark())
    }

    fn frontier(&self) -> Option<Frontier> {
        self.lanes
            .iter()
            .map(|tracked| tracked.lane.frontier())
            .reduce(Frontier::and)
            .or(self.collected)
    }

    /// Moves one lane on, within what the other lanes leave of the limits.
    fn step(&mut self, index: usize) -> Result<Option<LaneOutput<K>>, ScanError> {
        let own = self.lanes[index].open;
        let input = &self.trigger.inputs[self.specs[index].input];
        let side_limits = input.limits.map(Load::from);
        let others = self.resident.held().less(own);
        let mut side = Load::default();
        let mut room = self.resident.limits.less(others);
        if let Some(limits) = side_limits {
            let siblings = self
                .specs
                .iter()
                .zip(&self.lanes)
                .filter(|(spec, _)| spec.input == self.specs[index].input);
            siblings.for_each(|(_, tracked)| side += tracked.open);
            side -= own;
            room = room.least(limits.less(side));
        }

        let tracked = &mut self.lanes[index];
        let output = tracked.lane.next(room);
        tracked.open = tracked.lane.open();
        self.resident.replace(own, tracked.open);
        let output = output?;
        tracked.is_drained = output.is_none();
        if !tracked.open.exceeds(room) {
            return Ok(output);
        }
        let mut held = others;
        held += tracked.open;
        side += tracked.open;
        Err(match side_limits.filter(|limits| side.exceeds(*limits)) {
            Some(limits) => ScanError::JoinSide {
                input: input.name.clone(),
                held: side,
                limits,
            },
            None => ScanError::Overflow {
                held,
                limits: self.resident.limits,
            },
        })
    }

    pub(super) fn produce(&mut self) -> Result<Option<Produced>, ScanError> {
        loop {
            let behind = self.furthest_behind();
            let mut rejected = Vec::new();
            if let Some(index) = behind
                && let Some(output) = self.step(index)?
            {
                let holds = &mut self.lanes[index].holds;
                let last_end = output.parts.last().map(|part| part.end);
                // A contributor's parts are stored with its checkpoint, and so hold nothing back.
                let last_end = last_end.filter(|_| self.duty != Duty::Contribute);
                if holds.is_empty() || last_end.is_some() {
                    holds.push_back((output.mark, last_end.unwrap_or(NO_WATERMARK)));
                }
                drain_shrinking(output.parts).for_each(|part| self.gather.push(index, part));
                rejected = output.rejected;
            }

            // A lane's watermark may be past a window whose part it has not handed over yet.
            let has_all_parts = !self.lanes().any(L::has_output);
            let frontier = self
                .frontier()
                .filter(|_| has_all_parts && self.duty != Duty::Contribute);
            let is_due = frontier.is_some_and(|frontier| self.gather.is_due(frontier.passed));
            let mark = (is_due || !rejected.is_empty()).then(|| self.present());
            let gathered = self.gathered();
            let windows = frontier
                .map(|frontier| self.release(frontier))
                .transpose()?
                .unwrap_or_default();
            let released_bytes = gathered.bytes - self.gathered().bytes;
            self.report_waiting();
            let released = self.gather.released().watermark;
            for Tracked { holds, .. } in &mut self.lanes {
                while holds
                    .pop_front_if(|(_, last_end)| *last_end <= released)
                    .is_some()
                {}
            }
            if mark.is_some() || behind.is_none() {
                let resident = self.resident.count_closed(released_bytes);
                return Ok(mark.map(|mark| Produced {
                    mark,
                    windows,
                    resident,
                    rejected,
                }));
            }
        }
    }

    /// What waits here for the slowest lane.
    #[inline]
    pub(super) fn gathered(&self) -> Load {
        (0..self.specs.len())
            .map(|lane| self.gather.load(lane))
            .sum()
    }

    /// A window is still open while any lane has not passed it, so its closed parts count against the limits.
    fn report_waiting(&mut self) {
        for (index, tracked) in self.lanes.iter_mut().enumerate() {
            let waiting = self.gather.load(index).less(self.ahead);
            if waiting != tracked.waiting {
                self.resident
                    .replace(std::mem::replace(&mut tracked.waiting, waiting), waiting);
            }
        }
    }

    /// Windows that end after this were closed by `until`, and could have had later entries.
    fn cut_after(&self, frontier: Frontier) -> Option<i64> {
        let (until, ended_at) = self.trigger.until.zip(frontier.ended_at)?;
        // A quiet lane ended at a low watermark, yet `until` cut off no more of it than of the busy ones.
        let lag = (0..self.trigger.inputs.len())
            .map(|input| self.trigger.lag(input))
            .max()?;
        let cut = ended_at.max(frontier.passed.live.min(until - lag));
        // A session's end is inclusive.
        Some(cut.saturating_sub(self.grid.is_none().into()))
    }
}

impl<K, L: ?Sized> Drop for Assembly<K, L> {
    fn drop(&mut self) {
        for tracked in &self.lanes {
            self.resident.replace(tracked.open, Load::default());
            self.resident.replace(tracked.waiting, Load::default());
        }
    }
}

impl<K: Key> Scan for Assembly<K> {
    fn load(&mut self, lane: usize, page: Decoded) -> Result<(), ScanError> {
        self.lanes[lane].is_drained = false;
        self.lanes[lane].lane.load(page)
    }

    fn unjudged(&self, lane: usize, readings: &ClockReadings) -> Option<Unjudged> {
        self.lanes[lane].lane.unjudged(readings)
    }

    fn judge(&mut self, lane: usize, readings: &ClockReadings) {
        self.lanes[lane].lane.judge(readings);
    }

    fn sift(&mut self, lane: usize, sieve: &mut Sieve<'_>) {
        self.lanes[lane].lane.sift(sieve);
    }

    fn late_ids(&mut self, lane: usize) -> Vec<RecordId> {
        self.lanes[lane].lane.late_ids()
    }

    fn recall(&mut self, lane: usize, ids: &[RecordId]) {
        self.lanes[lane].lane.recall(ids);
    }

    fn unstored(&self) -> Unstored {
        // A share that stores accumulators has one lane.
        let lane = self.lanes().next();
        lane.map(|lane| lane.unstored()).unwrap_or_default()
    }

    fn vacant(&mut self, window: Window, key: &str) -> Result<Option<Value>, ScanError> {
        self.vacant_input(window, key)
    }

    fn advance(&mut self, lane: usize, watermark: i64) {
        self.lanes[lane].is_drained = false;
        self.lanes[lane].lane.advance(watermark);
    }

    fn collect(
        &mut self,
        partials: &[Partial],
        mut frontier: Frontier,
    ) -> Result<ClosedBytes, ScanError> {
        for stored in partials {
            let lane = Some(usize::from(stored.id.lane))
                .filter(|lane| *lane < self.specs.len())
                .ok_or_else(mistyped)?;
            let gained_until =
                partial::unpack(stored, &self.fold_version, &*self.assembler, |part| {
                    self.gather.push(lane, part)
                })?;
            self.gained_until = self.gained_until.max(gained_until);
        }
        frontier.partial_until = frontier.partial_until.max(self.gained_until);
        self.collected = Some(frontier);
        let held = self.gathered();
        let limits = self.resident.limits;
        if held.exceeds(limits) {
            return Err(ScanError::Overflow { held, limits });
        }
        Ok(self.resident.count_closed(held.bytes))
    }

    fn next(&mut self) -> Result<Option<Produced>, ScanError> {
        guarded(|| self.produce()).map_err(|panic| ScanError::FoldFailed {
            why: panic.to_string(),
            record: self
                .lanes()
                .find_map(|lane| lane.placing())
                .filter(|_| self.blames_records),
        })?
    }

    fn mark(&self) -> Mark {
        self.present()
    }

    fn snapshot(&mut self) -> Result<Snapshot, ScanError> {
        let snapshot = guarded(|| self.take_snapshot())
            .map_err(|panic| panic.to_string())
            .flatten();
        let snapshot = snapshot.map_err(|why| ScanError::FoldFailed {
            why: format!("has an accumulator that cannot be stored: {why}"),
            record: None,
        })?;
        Ok(Snapshot {
            additions: self.take_additions()?,
            ..snapshot
        })
    }

    fn has_news(&self) -> bool {
        let next = || {
            self.grid
                .as_ref()?
                .boundary_after(self.gather.released().watermark)
        };
        self.duty == Duty::Contribute
            && next().is_some_and(|next| self.lanes[0].lane.watermark() >= next)
    }

    fn measure_gaps(&self, checkpoint: &mut Checkpoint) {
        self.lanes
            .iter()
            .zip(&mut checkpoint.lanes)
            .for_each(|(tracked, stored)| tracked.lane.measure_gap(stored));
    }

    fn seen(&self, lane: usize) -> &Seen {
        self.lanes[lane].lane.seen()
    }

    fn note_holes(&mut self, holes: Holes) {
        self.holes = holes;
    }

    fn prospect(&self) -> Prospect {
        let released = self.gather.released().watermark;
        // A lane that is being rebuilt is behind what has been released, and so are its open sessions.
        let watermark = self
            .lanes()
            .map(|lane| lane.watermark())
            .fold(released, i64::min);
        let sessions = self.lanes().filter_map(|lane| lane.earliest_session());
        let frontier = self.frontier();
        Prospect {
            earliest_start: sessions.fold(earliest_start(&self.trigger, watermark), i64::min),
            partial_until: frontier.and_then(|frontier| frontier.partial_until),
            cut: frontier.and_then(|frontier| self.cut_after(frontier)),
        }
    }

    fn lane(&self, index: usize) -> LaneState {
        let Tracked {
            lane,
            open,
            is_drained,
            ..
        } = &self.lanes[index];
        LaneState {
            watermark: lane.watermark(),
            is_drained: *is_drained,
            is_ahead: self.is_ahead(index),
            open: *open,
        }
    }

    fn cursor(&self, lane: usize) -> Cursor {
        self.lanes[lane].lane.cursor()
    }

    fn open_windows(&self, index: usize) -> (usize, Option<i64>) {
        let lane = &self.lanes[index].lane;
        (lane.open_windows(), lane.next_due())
    }

    fn outlook(&self, lane: usize) -> Outlook {
        self.outlook_of(lane)
    }

    fn first_waiting(&self) -> Option<i64> {
        self.gather
            .first_waiting()
            .filter(|_| self.duty != Duty::Contribute)
    }
}
