//! One lane: feeds its pages to a windower, replays advances, and suppresses what a checkpoint has settled.

use std::collections::VecDeque;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::assemble::Part;
use super::footprint::drain_shrinking;
use super::jump::JumpWatch;
use super::malformed::{self, Malformation};
use super::scan::mistyped;
use super::snapshot::check_fold_version;
use super::windower::Windows;
use super::{
    Accumulate, ClockReadings, Closed, END_OF_TIME, Frontier, LaneCheckpoint, LaneMark, Load, NO_WATERMARK,
    Offer, Point, Rules, ScanError, ScanSetup, Snapshot, Unjudged, Windower,
};
use crate::data::Value;
use crate::intake::{Decoded, Fate, Item, Items, NO_CLOCK, Origin, Refusal, StageRun, own_fields};
use crate::registration::{KeyFn, Registration};
use crate::stream::partition_of;
use crate::trigger::{InputSpec, LaneSpec, OnLate, Partitions, WatermarkRule};
use crate::{Cursor, EntryId, Event, EventTime, Key, Page, Position, Reason, Record, Rejected};

/// A batch for the side output ends with the entry that reaches this many records.
const REJECTED_BATCH: usize = 256;
const WARM_AHEAD: usize = 64;
const DETAIL_BYTES: usize = 1024;
/// One held record in this many is measured.
const MEASURED: u32 = 128;

struct BoundStage {
    id: &'static str,
    run: fn(StageRun<'_>, Items) -> Option<Items>,
    stage: Value,
}

pub(crate) struct LaneSetup<'a> {
    pub registration: &'a Registration,
    pub scan: &'a ScanSetup,
    pub spec: LaneSpec,
    pub checkpoint: &'a LaneCheckpoint,
}

pub(crate) struct LaneOutput<K> {
    /// The moment just before the first of it.
    pub mark: LaneMark,
    pub parts: Vec<Closed<K, Part>>,
    pub rejected: Vec<Rejected>,
}

/// A lane with its record type erased.
pub(crate) trait Lane<K>: Send {
    fn load(&mut self, page: Decoded) -> Result<(), ScanError>;
    fn unjudged(&self, readings: &ClockReadings) -> Option<Unjudged>;
    fn judge(&mut self, readings: &ClockReadings);
    fn advance(&mut self, watermark: i64);
    /// Takes entries until it has output, its page and advances are used up, or its open windows exceed `room`.
    fn next(&mut self, room: Load) -> Result<Option<LaneOutput<K>>, ScanError>;
    fn mark(&self) -> LaneMark;
    fn snapshot(&mut self, version: &str) -> Result<Snapshot, String>;
    fn measure_gap(&self, checkpoint: &mut LaneCheckpoint);
    fn cursor(&self) -> Cursor;
    fn watermark(&self) -> i64;
    fn frontier(&self) -> Frontier;
    fn next_due(&self) -> Option<i64>;
    fn open(&self) -> Load;
    fn open_windows(&self) -> usize;
}

/// What became of a record that joined no window.
enum Counted {
    /// By the stage with this index.
    Removed(usize),
    Diverted(Reason),
}

pub(crate) struct TypedLane<T, K, A: Accumulate<T>> {
    subscription: Arc<str>,
    spec: LaneSpec,
    /// With the rules that apply to the page being taken.
    input: InputSpec,
    on_late: OnLate,
    /// The trigger's `delay`, `reach` and `lag` for this input.
    delay: i64,
    reach: i64,
    lag: i64,
    windower: Windower<T, K, A>,
    stages: Vec<BoundStage>,
    /// The checkpoint that it began with, whose counts, gap and last observation it keeps current.
    restored: LaneCheckpoint,
    /// In order of entry, then of watermark.
    advances: VecDeque<(EntryId, i64)>,
    jumps: JumpWatch,
    malformed: Vec<Malformation>,
    /// How many records it has offered, and how many more bytes the measured ones allocate than they had as read.
    offered: u32,
    surplus: usize,

    page: Page,
    items: std::vec::IntoIter<Item<T>>,
    /// The index of the entry being taken, or of the next; and the watermark before it.
    entry: usize,
    entry_watermark: i64,
    /// The records of that entry that are counted once it is whole.
    uncounted: Vec<Counted>,
    output: Option<LaneOutput<K>>,

    key_of: KeyFn<T, K>,
    key: Option<K>,
    /// Room for a record's id, or its key's JSON.
    scratch: Vec<u8>,
    /// The keys of the next few records, for [`warm`](Self::warm).
    coming: Vec<Option<K>>,
}

impl<T: Event, K: Key, A: Accumulate<T, State: Serialize + DeserializeOwned + Send + 'static>>
    TypedLane<T, K, A>
{
    pub fn restore(accumulate: A, key_of: KeyFn<T, K>, setup: LaneSetup<'_>) -> Result<Self, ScanError> {
        let LaneSetup { registration, scan, spec, checkpoint } = setup;
        let trigger = &registration.trigger;
        let mut windower =
            Windower::new(registration.shape()?, trigger.on_late != OnLate::JoinOpen, accumulate);
        if let (Some(_), Windows::Panes(panes)) = (trigger.join, &mut windower.windows) {
            panes.reach = Some((trigger.delay(spec.input), trigger.reach(spec.input)));
        }
        let LaneMark { resume, settled, .. } = checkpoint.mark;
        windower.raise(resume.watermark);

        let deployed = registration.fold.as_ref().map_or("", |fold| fold.version);
        for stored in scan.stored.iter().rev() {
            check_fold_version(&stored.version, deployed, || windower.restore(stored))?;
        }

        let mut advances = checkpoint.advances.clone();
        // Entries that set this watermark may be lost, or decode no longer.
        advances.push((settled.cursor.id, settled.watermark));
        advances.sort_unstable();
        let stages = registration.inputs[spec.input].stages.iter().map(|plan| {
            let stage = scan.provided.get(&plan.capability.rust_type.id).ok_or_else(mistyped)?.clone();
            Ok(BoundStage { id: plan.capability.id, run: plan.run, stage })
        });
        Ok(Self {
            subscription: scan.subscription.clone(),
            spec,
            input: trigger.inputs[spec.input],
            on_late: trigger.on_late,
            delay: trigger.delay(spec.input),
            reach: trigger.reach(spec.input),
            lag: trigger.lag(spec.input),
            windower,
            stages: stages.collect::<Result<_, _>>()?,
            restored: checkpoint.clone(),
            advances: advances.into(),
            jumps: JumpWatch::new(checkpoint.jump),
            malformed: checkpoint.malformed.clone(),
            offered: 0,
            surplus: 0,

            page: Page::after(resume.cursor),
            items: Vec::new().into_iter(),
            entry: 0,
            entry_watermark: resume.watermark,
            uncounted: Vec::new(),
            output: None,
            key_of,
            key: None,
            scratch: Vec::new(),
            coming: Vec::new(),
        })
    }

    fn follow(&mut self, rules: Rules) {
        self.input = rules.applied_to(self.input);
        self.lag = rules.lateness.unwrap_or(0) + self.delay;
        if let Windows::Panes(panes) = &mut self.windower.windows {
            panes.divert_whole = rules.diverts_whole;
        }
    }

    fn take_entries(&mut self, room: Load) -> Result<(), ScanError> {
        loop {
            if !self.advances.is_empty() {
                self.replay_advances();
            }
            let is_full =
                |output: &LaneOutput<K>| !output.parts.is_empty() || output.rejected.len() >= REJECTED_BATCH;
            if self.entry == self.page.len() || self.output.as_ref().is_some_and(is_full) {
                return Ok(());
            }
            while self.items.as_slice().first().is_some_and(|item| item.origin.entry as usize == self.entry)
                && let Some(item) = self.items.next()
            {
                self.take(item)?;
                if !self.input.key.is_empty() && self.items.len().is_multiple_of(WARM_AHEAD) {
                    self.warm();
                }
            }
            if !self.uncounted.is_empty() {
                self.count();
            }
            (self.entry, self.entry_watermark) = (self.entry + 1, self.windower.watermark());
            if self.windower.load().exceeds(room) {
                return Ok(());
            }
        }
    }

    #[inline(never)]
    fn count(&mut self) {
        let LaneMark { removed, diverted, .. } = &mut self.restored.mark;
        for counted in self.uncounted.drain(..) {
            let (counts, name) = match counted {
                Counted::Removed(stage) => (&mut *removed, self.stages[stage].id),
                Counted::Diverted(reason) => (&mut *diverted, reason.as_str()),
            };
            match counts.get_mut(name) {
                Some(count) => *count += 1,
                None => drop(counts.insert(name.to_owned(), 1)),
            }
        }
    }

    #[inline(never)]
    fn warm(&mut self) {
        if let Windows::Panes(panes) = &self.windower.windows
            && panes.outgrows_cache()
        {
            self.coming.resize(WARM_AHEAD, None);
            for (item, key) in self.items.as_slice().iter().zip(&mut self.coming) {
                if let Fate::Record(record) = &item.fate {
                    (self.key_of)(record, key);
                }
            }
            panes.warm(self.coming.iter().flatten());
        }
    }

    fn replay_advances(&mut self) {
        let last = self
            .entry
            .checked_sub(1)
            .map_or_else(|| self.page.cursor_before(0).id, |last| self.page.id(last));
        let next = (self.entry < self.page.len()).then(|| self.page.id(self.entry));
        // The entry that an advance follows may since have been lost.
        while let Some((_, watermark)) =
            self.advances.pop_front_if(|(after, _)| *after <= last || Some(*after) < next)
        {
            self.restored.mark.live = self.live();
            if self.windower.raise(watermark) {
                self.close_due();
            }
            self.entry_watermark = self.windower.watermark();
        }
    }

    fn live(&self) -> i64 {
        let watermark = Some(self.entry_watermark).filter(|watermark| *watermark != END_OF_TIME);
        watermark.unwrap_or(NO_WATERMARK).max(self.restored.mark.live)
    }

    #[inline]
    fn take(&mut self, Item { origin, clock, fate }: Item<T>) -> Result<(), ScanError> {
        let entry = self.page.id(self.entry);
        let position = Position { lane: self.spec.number, entry, part: origin.part, piece: origin.piece };
        let settled = entry <= self.restored.mark.settled.cursor.id;
        let is_inherited = self.restored.inherited.is_some_and(|inherited| entry <= inherited.through);
        match fate {
            Fate::Record(value) => {
                let uncorrected = self.input.time_of(&value, || self.page.entry(self.entry).arrival());
                let shift = self.input.clock.shift(uncorrected);
                let time = uncorrected + shift;
                let end = value.event_end().map(|end| end.as_micros() + shift);
                let record = Record::new(value, EventTime::from_micros(time), position);
                let refusal = if self.restored.inherited.is_some_and(|inherited| time < inherited.cut) {
                    // The subscription before this one has counted or diverted those that it read.
                    (!is_inherited).then_some(Reason::Late)
                } else if self.restored.folded_through.is_some_and(|folded| entry <= folded) {
                    Some(Reason::Duplicate)
                } else {
                    self.place(record, end, origin.weight as usize)
                };
                match refusal {
                    None => {}
                    Some(Reason::Late | Reason::PartlyLate) if settled => {}
                    Some(Reason::Late) if self.on_late == OnLate::Stop => {
                        return Err(ScanError::Late(position));
                    }
                    Some(reason) => {
                        self.reject(
                            &origin,
                            position,
                            Refusal { reason, detail: String::new(), time: Some(time) },
                        );
                        if reason == Reason::Late {
                            self.observe(Some(time));
                            self.jumps.note_late(time - self.delay);
                        }
                    }
                }
            }
            Fate::Rejected(refusal) => self.reject(&origin, position, *refusal),
            Fate::Removed(stage) => self.uncounted.extend((!settled).then_some(Counted::Removed(stage))),
        }
        if clock == NO_CLOCK {
            return Ok(());
        }
        if let Some(through) = self.restored.gap_through {
            let arrival = self.page.entry(self.entry).arrival().zip(self.input.max_ahead);
            // A stream that has gone back may lack records of the windows that were open.
            let latest = clock.max(self.restored.mark.settled.watermark).saturating_add(self.lag);
            let reach = arrival.map_or(latest, |(arrival, ahead)| arrival.as_micros() + ahead);
            self.restored.partial_until =
                self.restored.partial_until.max(Some(reach.saturating_add(self.reach)));
            self.restored.gap_through = Some(through).filter(|through| entry <= *through);
        }
        if matches!(self.input.watermark, WatermarkRule::Lateness(_)) && !is_inherited {
            let before = self.windower.watermark();
            let is_due = self.windower.raise(clock - self.lag);
            if is_due || before == NO_WATERMARK {
                self.jumps.suspect(entry, clock, before);
            }
            if is_due {
                self.close_due();
            }
        }
        Ok(())
    }

    #[inline]
    fn place(&mut self, record: Record<T>, end: Option<i64>, bytes_read: usize) -> Option<Reason> {
        if A::HOLDS_RECORDS && self.offered.is_multiple_of(MEASURED) {
            self.measure(&record, bytes_read);
        }
        self.offered = self.offered.wrapping_add(1);
        let bytes = bytes_read + self.surplus;
        (self.key_of)(&record, &mut self.key);
        let Some(key) = &self.key else { return Some(Reason::Malformed) };
        if let Partitions::ByKey(count) = self.input.partitions
            && partition_of(key, count, &mut self.scratch).ok() != self.spec.partition
        {
            return Some(Reason::WrongPartition);
        }
        self.scratch.clear();
        record.write_id(&mut self.scratch);
        let origin =
            || Point { cursor: self.page.cursor_before(self.entry), watermark: self.entry_watermark };
        self.windower
            .offer(record, &Offer { key, end, id: &self.scratch, bytes }, || A::HOLDS_RECORDS.then(origin))
    }

    /// Most records take less memory than they had as read. Lists of small numbers or short words take far more.
    #[inline(never)]
    fn measure(&mut self, record: &T, bytes_read: usize) {
        let surplus = A::record_bytes(record).saturating_sub(bytes_read);
        self.surplus = if self.offered == 0 { surplus } else { (self.surplus + surplus) / 2 };
    }

    /// With keys or partitions, one last observation for the whole lane would belong to no one window.
    fn follows_cadence(&self) -> bool {
        self.input.cadence.is_some() && self.input.key.is_empty() && self.spec.partition.is_none()
    }

    fn observe(&mut self, time: Option<i64>) {
        if self.follows_cadence() {
            self.restored.mark.observed = self.restored.mark.observed.max(time);
        }
    }

    #[inline(never)]
    fn close_due(&mut self) {
        // The mark comes first: closing releases the holds that it needs.
        self.output();
        let mut closed = Vec::new();
        self.windower.close_due(|window| closed.push(window));
        closed.retain(|window| !self.windower.closes(self.restored.mark.settled.watermark, window.end));
        for Closed { start, end, key, state, count, digest, load } in drain_shrinking(closed) {
            let previous = self.restored.mark.observed;
            if let (true, Windows::Panes(panes)) = (self.follows_cadence(), &self.windower.windows) {
                self.observe(A::last_before(&state, panes.start_after(end)));
            }
            let state = Part { state: Box::new(state), previous };
            self.output().parts.push(Closed { start, end, key, state, count, digest, load });
        }
    }

    #[inline(never)]
    fn reject(&mut self, origin: &Origin, position: Position, refusal: Refusal) {
        let reason = refusal.reason;
        if position.entry > self.restored.mark.settled.cursor.id {
            self.uncounted.push(Counted::Diverted(reason));
            if reason == Reason::Malformed {
                malformed::note(&mut self.malformed, position.entry, &refusal.detail);
            }
        }
        // The pieces of one record share its bytes.
        let last = self.output.as_ref().and_then(|output| output.rejected.last());
        let sibling =
            last.filter(|last| (last.position.entry, last.position.part) == (position.entry, position.part));
        let fields = sibling.map_or_else(
            || own_fields(self.page.entry(self.entry), origin),
            |sibling| sibling.fields.clone(),
        );
        let detail =
            refusal.detail[..refusal.detail.floor_char_boundary(DETAIL_BYTES)].replace(char::is_control, " ");
        let rejected = Rejected {
            subscription: self.subscription.clone(),
            input: self.input.name,
            position,
            reason,
            detail: (!detail.is_empty()).then(|| detail.into()),
            time: refusal.time.map(EventTime::from_micros),
            watermark: Some(self.windower.watermark())
                .filter(|at| *at != NO_WATERMARK)
                .map(|at| EventTime::from_micros(at.saturating_add(self.delay))),
            fields,
        };
        self.output().rejected.push(rejected);
    }

    fn output(&mut self) -> &mut LaneOutput<K> {
        let output = self.output.take().unwrap_or_else(|| LaneOutput {
            mark: self.present(),
            parts: Vec::new(),
            rejected: Vec::new(),
        });
        self.output.insert(output)
    }

    fn present(&self) -> LaneMark {
        let settled = Point { cursor: self.page.cursor_before(self.entry), watermark: self.entry_watermark };
        let resume = self.windower.oldest_hold().unwrap_or(settled);
        LaneMark { resume, settled, live: self.live(), ..self.restored.mark.clone() }
    }
}

impl<T: Event, K: Key, A> Lane<K> for TypedLane<T, K, A>
where
    A: Accumulate<T, State: Serialize + DeserializeOwned + Send + 'static> + Send,
{
    fn load(&mut self, Decoded { page, mut items }: Decoded) -> Result<(), ScanError> {
        if let Some((rules, _)) = self.restored.rules.as_ref().map(|rules| rules.at_start_of(&page)) {
            self.follow(rules);
        }
        for (index, bound) in self.stages.iter().enumerate() {
            let run = StageRun { stage: &bound.stage, index, page: &page, input: &self.input };
            items = (bound.run)(run, items).ok_or_else(mistyped)?;
        }
        self.items = items.downcast::<Vec<_>>().map_err(|_| mistyped())?.into_iter();
        (self.page, self.entry) = (page, 0);
        Ok(())
    }

    fn unjudged(&self, readings: &ClockReadings) -> Option<Unjudged> {
        readings.unjudged(&self.page, self.items.as_slice(), &self.input)
    }

    fn judge(&mut self, readings: &ClockReadings) {
        readings.judge(&self.page, self.items.as_mut_slice(), &self.input);
    }

    fn advance(&mut self, watermark: i64) {
        self.advances.push_front((self.cursor().id, watermark));
    }

    fn next(&mut self, room: Load) -> Result<Option<LaneOutput<K>>, ScanError> {
        self.take_entries(room)?;
        if self.output.is_none() && !self.page.is_empty() {
            (self.page, self.entry, self.items) = (Page::after(self.cursor()), 0, Vec::new().into_iter());
        }
        Ok(self.output.take())
    }

    fn mark(&self) -> LaneMark {
        self.present()
    }

    fn snapshot(&mut self, version: &str) -> Result<Snapshot, String> {
        self.windower.snapshot(version)
    }

    fn measure_gap(&self, checkpoint: &mut LaneCheckpoint) {
        checkpoint.partial_until = self.restored.partial_until;
        checkpoint.gap_through = self.restored.gap_through;
        checkpoint.jump = self.jumps.culprit;
        checkpoint.malformed.clone_from(&self.malformed);
    }

    fn cursor(&self) -> Cursor {
        self.page.cursor_before(self.entry)
    }

    fn watermark(&self) -> i64 {
        self.windower.watermark()
    }

    fn frontier(&self) -> Frontier {
        self.restored.frontier_at(self.windower.watermark(), self.live())
    }

    fn next_due(&self) -> Option<i64> {
        self.windower.next_due()
    }

    fn open(&self) -> Load {
        self.windower.load()
    }

    fn open_windows(&self) -> usize {
        self.windower.open_windows()
    }
}
