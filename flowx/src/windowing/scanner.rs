//! Feeds pages to the windower, replays advances, and suppresses what a checkpoint has settled.

use std::collections::VecDeque;
use std::sync::Arc;

use flowx_spec::check_version;

use super::windower::Windows;
use super::{
    Accumulate, Checkpoint, ClosedWindow, END_OF_TIME, Load, Mark, NO_WATERMARK, Offer, Point, Produced,
    Scan, ScanError, ScanSetup, Snapshot, Windower,
};
use crate::capability::erased::guarded;
use crate::data::Value;
use crate::intake::{Decoded, Fate, Item, Items, NO_CLOCK, Origin, Refusal, StageRun, own_fields};
use crate::stream::trigger::{KeyFn, OnLate, Registration, Trigger, WatermarkRule, Windowed};
use crate::{EntryId, Event, EventTime, Page, Position, Reason, Record, Rejected, Window};

/// A batch for the side output ends with the entry that reaches this many records.
const REJECTED_BATCH: usize = 256;
const WARM_AHEAD: usize = 64;
const DETAIL_BYTES: usize = 1024;

struct BoundStage {
    id: &'static str,
    run: fn(StageRun<'_>, Items) -> Option<Items>,
    stage: Value,
    removed: u64,
}

pub(crate) struct Scanner<I: Windowed> {
    subscription: Arc<str>,
    trigger: Trigger,
    limits: Load,
    windower: Windower<I::Record, I::Key, I::Accumulate>,
    stages: Vec<BoundStage>,
    restored: Checkpoint,
    /// In order of entry, then of watermark.
    advances: VecDeque<(EntryId, i64)>,

    page: Page,
    items: std::vec::IntoIter<Item<I::Record>>,
    /// The index of the entry being taken, or of the next; and the watermark before it.
    entry: usize,
    entry_watermark: i64,
    /// The stage that removed each record of that entry, counted once the entry is whole.
    removed_now: Vec<usize>,
    produced: Option<Produced>,

    key_of: KeyFn<I::Record, I::Key>,
    key: Option<I::Key>,
    id: Vec<u8>,
    /// The keys of the next few records, for [`warm`](Self::warm).
    coming: Vec<Option<I::Key>>,
}

impl<I: Windowed> Scanner<I> {
    const HOLDS_RECORDS: bool = <I::Accumulate as Accumulate<I::Record>>::HOLDS_RECORDS;

    pub fn restore(
        registration: &Registration,
        key_of: KeyFn<I::Record, I::Key>,
        setup: ScanSetup,
    ) -> Result<Self, ScanError> {
        let trigger = registration.trigger.clone();
        let accumulate = I::accumulate(setup.fold).ok_or_else(|| inconsistent("the fold is not provided"))?;
        let mut windower =
            Windower::new(registration.shape()?, trigger.on_late != OnLate::JoinOpen, accumulate);
        let Mark { resume, settled, .. } = setup.checkpoint.mark;
        windower.raise(resume.watermark);

        let major = |version| check_version(version).map(|[major, ..]| major).ok();
        let deployed = registration.fold.as_ref().map_or("", |fold| fold.version);
        for stored in setup.stored.iter().rev() {
            let changed = |why| {
                ScanError::FoldChanged(format!(
                    "an accumulator was stored by version {}, and {why}",
                    stored.version
                ))
            };
            if major(&stored.version) != major(deployed) {
                return Err(changed(format!("the deployed fold is version {deployed}")));
            }
            windower.restore(stored).map_err(changed)?;
        }

        let mut advances = setup.checkpoint.advances.clone();
        // Entries that set this watermark may be lost, or decode no longer.
        advances.push((settled.cursor.id, settled.watermark));
        advances.sort_unstable();
        let stages = registration.stages.iter().zip(setup.stages);
        Ok(Self {
            subscription: setup.subscription.into(),
            trigger,
            limits: setup.limits,
            windower,
            stages: stages
                .map(|(plan, stage)| BoundStage { id: plan.capability.id, run: plan.run, stage, removed: 0 })
                .collect(),
            restored: setup.checkpoint,
            advances: advances.into(),

            page: Page::after(resume.cursor),
            items: Vec::new().into_iter(),
            entry: 0,
            entry_watermark: resume.watermark,
            removed_now: Vec::new(),
            produced: None,
            key_of,
            key: None,
            id: Vec::new(),
            coming: Vec::new(),
        })
    }

    fn take_entries(&mut self) -> Result<(), ScanError> {
        loop {
            if !self.advances.is_empty() {
                self.replay_advances()?;
            }
            let is_full = |produced: &Produced| {
                !produced.windows.is_empty() || produced.rejected.len() >= REJECTED_BATCH
            };
            if self.entry == self.page.len() || self.produced.as_ref().is_some_and(is_full) {
                return Ok(());
            }
            while self.items.as_slice().first().is_some_and(|item| item.origin.entry as usize == self.entry)
                && let Some(item) = self.items.next()
            {
                self.take(item)?;
                if !self.trigger.key.is_empty() && self.items.len().is_multiple_of(WARM_AHEAD) {
                    self.warm();
                }
            }
            for stage in self.removed_now.drain(..) {
                self.stages[stage].removed += 1;
            }
            (self.entry, self.entry_watermark) = (self.entry + 1, self.windower.watermark());
            let held = self.windower.load();
            if held.records > self.limits.records || held.bytes > self.limits.bytes {
                return Err(ScanError::Overflow { held, limits: self.limits });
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

    fn replay_advances(&mut self) -> Result<(), ScanError> {
        let (last, next) =
            (self.position().0, (self.entry < self.page.len()).then(|| self.page.id(self.entry)));
        // The entry that an advance follows may since have been lost.
        while let Some((_, watermark)) =
            self.advances.pop_front_if(|(after, _)| *after <= last || Some(*after) < next)
        {
            self.raise(watermark)?;
            self.entry_watermark = self.windower.watermark();
        }
        Ok(())
    }

    #[inline]
    fn take(&mut self, Item { origin, clock, fate }: Item<I::Record>) -> Result<(), ScanError> {
        let position =
            Position { lane: 0, entry: self.page.id(self.entry), part: origin.part, piece: origin.piece };
        let settled = position.entry <= self.restored.mark.settled.cursor.id;
        match fate {
            Fate::Record(value) => {
                let time = value.event_time();
                match self.place(Record::new(value, time, position), origin.weight as usize) {
                    None => {}
                    Some(Reason::Late | Reason::PartlyLate) if settled => {}
                    Some(Reason::Late) if self.trigger.on_late == OnLate::Stop => {
                        return Err(ScanError::Late(position));
                    }
                    Some(reason) => {
                        self.reject(
                            &origin,
                            position,
                            reason,
                            Refusal { detail: String::new(), time: Some(time.as_micros()) },
                        );
                    }
                }
            }
            Fate::Rejected(reason, refusal) => self.reject(&origin, position, reason, *refusal),
            Fate::Removed(stage) => self.removed_now.extend((!settled).then_some(stage)),
        }
        if clock == NO_CLOCK {
            return Ok(());
        }
        let lateness = if let WatermarkRule::Lateness(lateness) = self.trigger.watermark {
            Some(lateness)
        } else {
            None
        };
        if let Some(through) = self.restored.gap_through {
            let arrival = self.page.entry(self.entry).arrival().zip(self.trigger.max_ahead);
            let reach =
                arrival.map_or(clock + lateness.unwrap_or(0), |(arrival, ahead)| arrival.as_micros() + ahead);
            self.restored.partial_until = self.restored.partial_until.max(Some(reach));
            self.restored.gap_through = Some(through).filter(|through| position.entry <= *through);
        }
        lateness.map_or(Ok(()), |lateness| self.raise(clock - lateness))
    }

    #[inline]
    fn place(&mut self, record: Record<I::Record>, bytes: usize) -> Option<Reason> {
        (self.key_of)(&record, &mut self.key);
        self.id.clear();
        record.write_id(&mut self.id);
        let Some(key) = &self.key else { return Some(Reason::Malformed) };
        let offer = Offer { key, end: record.event_end().map(EventTime::as_micros), id: &self.id, bytes };
        let origin =
            || Point { cursor: self.page.cursor_before(self.entry), watermark: self.entry_watermark };
        self.windower.offer(record, &offer, || Self::HOLDS_RECORDS.then(origin))
    }

    #[inline]
    fn raise(&mut self, watermark: i64) -> Result<(), ScanError> {
        if self.windower.raise(watermark) { self.close_due() } else { Ok(()) }
    }

    #[inline(never)]
    fn close_due(&mut self) -> Result<(), ScanError> {
        // The mark comes first: closing releases the holds that it needs.
        self.produce();
        let mut closed = Vec::new();
        self.windower.close_due(|window| closed.push(window));
        closed.retain(|window| !self.windower.closes(self.restored.mark.settled.watermark, window.end));
        let cut_short = self.trigger.until.is_some() && self.windower.watermark() == END_OF_TIME;
        for closed in closed {
            let partial = cut_short
                || self.restored.gap_through.is_some()
                || Some(closed.start) <= self.restored.partial_until;
            let window =
                Window::new(EventTime::from_micros(closed.start), EventTime::from_micros(closed.end))
                    .with_partial(partial);
            let key = match self.trigger.key {
                [] => String::new(),
                _ => serde_json::to_string(&closed.key)
                    .map_err(|_| inconsistent("a window's key does not serialise as JSON"))?,
            };
            let input = Arc::new(I::assemble(window, closed.key, closed.count, closed.state));
            self.produce().windows.push(ClosedWindow {
                window,
                key,
                count: closed.count,
                digest: closed.digest,
                input,
            });
        }
        Ok(())
    }

    #[inline(never)]
    fn reject(&mut self, origin: &Origin, position: Position, reason: Reason, refusal: Refusal) {
        // The pieces of one record share its bytes.
        let last = self.produced.as_ref().and_then(|produced| produced.rejected.last());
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
            position,
            reason,
            detail: (!detail.is_empty()).then(|| detail.into()),
            time: refusal.time.map(EventTime::from_micros),
            watermark: Some(self.windower.watermark())
                .filter(|at| *at != NO_WATERMARK)
                .map(EventTime::from_micros),
            fields,
        };
        self.produce().rejected.push(rejected);
    }

    fn produce(&mut self) -> &mut Produced {
        let produced = self.produced.take().unwrap_or_else(|| Produced {
            mark: self.mark(),
            windows: Vec::new(),
            rejected: Vec::new(),
        });
        self.produced.insert(produced)
    }
}

fn inconsistent(what: &str) -> ScanError {
    ScanError::Inconsistent(what.to_owned())
}

impl<I: Windowed> Scan for Scanner<I> {
    fn load(&mut self, Decoded { page, mut items }: Decoded) -> Result<(), ScanError> {
        let mistyped = || inconsistent("the stages' types do not fit together");
        for (index, bound) in self.stages.iter().enumerate() {
            let run = StageRun { stage: &bound.stage, index, page: &page, trigger: &self.trigger };
            items = (bound.run)(run, items).ok_or_else(mistyped)?;
        }
        self.items = items.downcast::<Vec<_>>().map_err(|_| mistyped())?.into_iter();
        (self.page, self.entry) = (page, 0);
        Ok(())
    }

    fn advance(&mut self, watermark: i64) {
        self.advances.push_front((self.position().0, watermark));
    }

    fn next(&mut self) -> Result<Option<Produced>, ScanError> {
        guarded(|| self.take_entries()).map_err(|panic| ScanError::FoldFailed(panic.to_string()))??;
        if self.produced.is_none() && !self.page.is_empty() {
            (self.page, self.entry, self.items) = (Page::after(self.page.end()), 0, Vec::new().into_iter());
        }
        Ok(self.produced.take())
    }

    fn mark(&self) -> Mark {
        let settled = Point { cursor: self.page.cursor_before(self.entry), watermark: self.entry_watermark };
        let mut removed = self.restored.mark.removed.clone();
        for stage in &self.stages {
            *removed.entry(stage.id.to_owned()).or_default() += stage.removed;
        }
        Mark { resume: self.windower.oldest_hold().unwrap_or(settled), settled, removed }
    }

    fn snapshot(&mut self) -> Result<Snapshot, ScanError> {
        let Some(fold) = I::fold() else { return Ok(Snapshot::default()) };
        let snapshot = guarded(|| self.windower.snapshot(fold.version));
        let snapshot = snapshot.map_err(|panic| panic.to_string()).flatten();
        snapshot
            .map_err(|why| ScanError::FoldFailed(format!("has an accumulator that cannot be stored: {why}")))
    }

    fn measure_gap(&self, checkpoint: &mut Checkpoint) {
        checkpoint.partial_until = self.restored.partial_until;
        checkpoint.gap_through = self.restored.gap_through;
    }

    fn position(&self) -> (EntryId, i64) {
        let id = self
            .entry
            .checked_sub(1)
            .map_or_else(|| self.page.cursor_before(0).id, |last| self.page.id(last));
        (id, self.windower.watermark())
    }

    fn next_due(&self) -> Option<i64> {
        self.windower.next_due()
    }

    fn resident(&self) -> Load {
        self.windower.load()
    }
}
