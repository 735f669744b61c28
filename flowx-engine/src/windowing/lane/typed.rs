//! Takes the records of a page in order, repeats stored advances, and leaves out what a checkpoint has settled.

use std::collections::VecDeque;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::diverting::Diversions;
use super::{Lane, LaneOutput, LaneSetup, Placer, Progress};
use crate::chain::Seen;
use crate::event::Event;
use crate::intake::{Decoded, Fate, Item, NO_CLOCK, Refusal, Standing};
use crate::page::{Cursor, EntryId, Page};
use crate::record::{Position, Record};
use crate::stream::partition_of;
use crate::stream::{Key, Reason};
use crate::time::EventTime;
use crate::trigger::{OnLate, Partitions};
use crate::windowing::assemble::Part;
use crate::windowing::registration::{KeyFn, ZoneFn};
use crate::windowing::scan::mistyped;
use crate::windowing::snapshot::check_fold_version;
use crate::windowing::windower::Windows;
use crate::windowing::{
    Accumulate, ClockReadings, Closed, Frontier, LaneCheckpoint, LaneMark, Load, Offer, RecordId,
    ScanError, Sieve, Snapshot, Unjudged, Unstored,
};

/// A batch for the side output ends with the entry that reaches this many records.
const REJECTED_BATCH: usize = 256;
/// How many records' windows are loaded into the processor's cache at once.
const WARM_AHEAD: usize = 64;
/// One held record in this many is measured.
const MEASURED: u32 = 128;

pub(crate) struct TypedLane<T, K, A: Accumulate<T>> {
    placer: Placer<T, K, A>,
    diversions: Diversions,
    on_late: OnLate,
    takes_revisions: bool,
    /// The record that a fold is being given.
    placing: Option<Position>,
    /// A cut does not, because timing would decide whether a record and its duplicate are in the same one.
    drops_duplicates: bool,
    /// How far beyond its own time a record reaches into later windows.
    reach: i64,
    /// The advances still to make, in order of entry, then of watermark.
    advances: VecDeque<(EntryId, i64)>,
    /// What is left of the page's records.
    items: std::vec::IntoIter<Item<T>>,
    /// Those of the page's entries, unless none is stamped.
    standings: Vec<Standing>,
    /// How many records have been offered to the windower.
    offered: u32,
    /// How many more bytes the measured records allocate than they had as read.
    surplus: usize,
    key_of: KeyFn<T, K>,
    zone_of: Option<ZoneFn<T>>,
    /// The last record's key, whose memory the next one reuses.
    key: Option<K>,
    /// Room for a record's id, or its key's JSON.
    scratch: Vec<u8>,
    /// The keys of the next few records, for [`warm`](Self::warm).
    coming: Vec<Option<K>>,
}

impl<T: Event, K: Key, A: Accumulate<T, State: Serialize + DeserializeOwned + Send + 'static>>
    TypedLane<T, K, A>
{
    pub fn restore(
        accumulate: A,
        key_of: KeyFn<T, K>,
        zone_of: Option<ZoneFn<T>>,
        setup: LaneSetup<'_>,
    ) -> Result<Self, ScanError> {
        let LaneSetup {
            registration,
            scan,
            spec,
            checkpoint,
        } = setup;
        let trigger = &registration.trigger;
        let mut placer = Placer::new(trigger, spec, checkpoint.clone(), accumulate);

        let deployed = registration.fold.as_ref().map_or("", |fold| &fold.version);
        for stored in scan.stored.iter().rev() {
            let gained_until = check_fold_version(&stored.version, deployed, || {
                placer.windower.restore(stored)
            })?;
            // The next checkpoint stores this with the first accumulators that no longer show it.
            placer.restored.partial_until = placer.restored.partial_until.max(gained_until);
        }

        let mut advances = checkpoint.advances.clone();
        // The settled watermark must be reached again, even if the entries that set it are lost or decode no longer.
        let settled = &checkpoint.mark.settled;
        advances.push((settled.cursor.id, settled.watermark));
        advances.sort_unstable();
        let stages = registration.inputs[spec.input].stages();
        let stage_ids = stages.map(|stage| stage.id.to_string()).collect();
        Ok(Self {
            placer,
            diversions: Diversions::new(
                format!("{}/{}", scan.ids.flow, scan.ids.first_name).into(),
                stage_ids,
                checkpoint.malformed.clone(),
            ),
            on_late: trigger.on_late,
            takes_revisions: trigger.revisions.is_some(),
            placing: None,
            drops_duplicates: !trigger.has_cuts,
            reach: trigger.reach(spec.input),

            advances: advances.into(),
            items: Vec::new().into_iter(),
            standings: Vec::new(),
            offered: 0,
            surplus: 0,
            key_of,
            zone_of,
            key: None,
            scratch: Vec::new(),
            coming: Vec::new(),
        })
    }

    fn take_entries(&mut self, room: Load) -> Result<(), ScanError> {
        loop {
            if !self.advances.is_empty() {
                self.make_due_advances();
            }
            let is_full = |output: &LaneOutput<K>| {
                !output.parts.is_empty() || output.rejected.len() >= REJECTED_BATCH
            };
            let entry = self.placer.entry;
            if entry == self.placer.page.len() || self.placer.output.as_ref().is_some_and(is_full) {
                return Ok(());
            }
            let standing = self.standings.get(entry).copied();
            if let Some(standing) = standing
                && self.is_repeat(standing)
            {
                self.skip_repeat();
                continue;
            }
            while self
                .items
                .as_slice()
                .first()
                .is_some_and(|item| item.origin.entry as usize == entry)
                && let Some(item) = self.items.next()
            {
                self.take(item)?;
                if !self.placer.input.key.is_empty() && self.items.len().is_multiple_of(WARM_AHEAD)
                {
                    self.warm();
                }
            }
            if self.diversions.has_uncounted() {
                self.diversions.count_into(&mut self.placer.restored.mark);
            }
            // Only now, since a window that this entry opens must be rebuilt from before it.
            if let Some(Standing::Stamped(stamp)) = standing {
                self.placer.seen.add(&stamp);
            }
            self.placer.entry += 1;
            self.placer.settle_watermark();
            if self.placer.open().exceeds(room) {
                return Ok(());
            }
        }
    }

    fn is_repeat(&self, standing: Standing) -> bool {
        match standing {
            Standing::Foreign => false,
            Standing::Stamped(stamp) => self.placer.seen.has(&stamp),
            Standing::Disowned => true,
        }
    }

    #[cold]
    fn skip_repeat(&mut self) {
        let placer = &mut self.placer;
        let own = self
            .items
            .as_slice()
            .iter()
            .take_while(|item| item.origin.entry as usize == placer.entry)
            .count();
        self.items.by_ref().take(own).for_each(drop);
        let mark = &mut placer.restored.mark;
        mark.repeats += u64::from(placer.page.id(placer.entry) > mark.settled.cursor.id);
        placer.entry += 1;
    }

    /// Loads the windows of the next few records into the processor's cache, where there are too many to stay there.
    #[inline(never)]
    fn warm(&mut self) {
        if let Windows::Panes(panes) = &self.placer.windower.windows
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

    /// Makes the advances that lie before the next entry.
    fn make_due_advances(&mut self) {
        let Placer { page, entry, .. } = &self.placer;
        let last = entry
            .checked_sub(1)
            .map_or_else(|| page.cursor_before(0).id, |last| page.id(last));
        let next = (*entry < page.len()).then(|| page.id(*entry));
        // The entry that an advance follows may since have been lost.
        while let Some((_, watermark)) = self
            .advances
            .pop_front_if(|(after, _)| *after <= last || Some(*after) < next)
        {
            self.placer.raise(watermark);
        }
    }

    #[inline]
    fn take(
        &mut self,
        Item {
            origin,
            clock,
            fate,
        }: Item<T>,
    ) -> Result<(), ScanError> {
        let placer = &self.placer;
        let position = placer.position_of(&origin);
        let entry = position.entry;
        let is_settled = entry <= placer.restored.mark.settled.cursor.id;
        let is_inherited = placer
            .restored
            .inherited
            .is_some_and(|inherited| entry <= inherited.through);
        match fate {
            Fate::Record(value) => {
                let (time, end) = placer.times_of(&value, &origin);
                let record = Record::new(value, EventTime::from_micros(time), position);
                let refusal = if placer
                    .restored
                    .inherited
                    .is_some_and(|inherited| time < inherited.cut)
                {
                    // The subscription before this one has counted or diverted those that it read.
                    (!is_inherited).then_some(Reason::Late)
                } else if placer
                    .restored
                    .folded_through
                    .is_some_and(|folded| entry <= folded)
                {
                    Some(Reason::Duplicate)
                } else {
                    self.placing = (!A::HOLDS_RECORDS).then_some(position);
                    let refusal = self.place(record, end, origin.weight as usize);
                    self.placing = None;
                    refusal
                };
                match refusal {
                    None => {}
                    Some(Reason::Late | Reason::PartlyLate) if is_settled => {}
                    Some(Reason::Late) if self.on_late == OnLate::Stop => {
                        return Err(ScanError::Late(position));
                    }
                    Some(reason) => {
                        let refusal = Refusal {
                            reason,
                            detail: String::new(),
                            time: Some(time),
                        };
                        self.diversions
                            .reject(&mut self.placer, &origin, position, refusal);
                        if reason == Reason::Late {
                            self.placer.observe(Some(time));
                            self.placer.jumps.note_late(time - self.placer.delay);
                        }
                    }
                }
            }
            Fate::Rejected(refusal) => {
                self.diversions
                    .reject(&mut self.placer, &origin, position, *refusal)
            }
            Fate::Removed(_) if is_settled => {}
            Fate::Removed(stage) => self.diversions.note_removed(stage),
        }
        if clock == NO_CLOCK {
            return Ok(());
        }
        if let Some(through) = self.placer.restored.gap_through {
            self.bound_gap(entry, clock, through);
        }
        if !is_inherited {
            self.placer.follow_clock(entry, clock);
        }
        Ok(())
    }

    /// Works out, from a record that follows lost entries, which windows those could have been in.
    #[cold]
    fn bound_gap(&mut self, entry: EntryId, clock: i64, gap_through: EntryId) {
        let placer = &mut self.placer;
        let arrival = placer
            .page
            .entry(placer.entry)
            .arrival()
            .zip(placer.input.max_ahead);
        // A stream that has gone back may lack records of the windows that were open.
        let latest = clock
            .max(placer.restored.mark.settled.watermark)
            .saturating_add(placer.lag);
        let reach = arrival.map_or(latest, |(arrival, ahead)| arrival.as_micros() + ahead);
        placer.restored.partial_until = placer
            .restored
            .partial_until
            .max(Some(reach.saturating_add(self.reach)));
        placer.restored.gap_through = Some(gap_through).filter(|through| entry <= *through);
    }

    #[inline]
    fn place(&mut self, record: Record<T>, end: Option<i64>, bytes_read: usize) -> Option<Reason> {
        if A::HOLDS_RECORDS && self.offered.is_multiple_of(MEASURED) {
            self.measure(&record, bytes_read);
        }
        self.offered = self.offered.wrapping_add(1);
        let bytes = bytes_read + self.surplus;
        (self.key_of)(&record, &mut self.key);
        let Some(key) = &self.key else {
            return Some(Reason::Malformed);
        };
        if let Partitions::ByKey(count) = self.placer.input.partitions
            && partition_of(
                key,
                count,
                self.placer.input.found.unwrap_or_default(),
                &mut self.scratch,
            )
            .ok()
                != self.placer.spec.partition
        {
            return Some(Reason::WrongPartition);
        }
        if let (Some(zone_of), Windows::Panes(panes)) =
            (&self.zone_of, &mut self.placer.windower.windows)
            && !panes.enter_zone(zone_of(&record))
        {
            return Some(Reason::UnknownZone);
        }
        self.scratch.clear();
        if self.drops_duplicates {
            record.write_id(&mut self.scratch);
        }
        self.placer.place(
            record,
            &Offer {
                key,
                end,
                id: &self.scratch,
                bytes,
            },
        )
    }

    /// Most records take less memory than they had as read. Lists of small numbers or short words take far more.
    #[inline(never)]
    fn measure(&mut self, record: &T, bytes_read: usize) {
        let surplus = A::record_bytes(record).saturating_sub(bytes_read);
        self.surplus = if self.offered == 0 {
            surplus
        } else {
            (self.surplus + surplus) / 2
        };
    }
}

impl<T: Event, K: Key, A> Progress<K> for TypedLane<T, K, A>
where
    A: Accumulate<T, State: Serialize + DeserializeOwned + Send + 'static>,
{
    fn next(&mut self, room: Load) -> Result<Option<LaneOutput<K>>, ScanError> {
        self.take_entries(room)?;
        if !self.placer.has_output() && !self.placer.page.is_empty() {
            self.placer.page = Page::after(self.placer.cursor());
            self.placer.entry = 0;
            self.items = Vec::new().into_iter();
        }
        self.placer.next(room)
    }

    fn has_output(&self) -> bool {
        self.placer.has_output()
    }

    fn mark(&self) -> LaneMark {
        self.placer.mark()
    }

    fn watermark(&self) -> i64 {
        self.placer.watermark()
    }

    fn frontier(&self) -> Frontier {
        self.placer.frontier()
    }

    fn next_due(&self) -> Option<i64> {
        self.placer.next_due()
    }

    fn open(&self) -> Load {
        self.placer.open()
    }
}

impl<T: Event, K: Key, A> Lane<K> for TypedLane<T, K, A>
where
    A: Accumulate<T, State: Serialize + DeserializeOwned + Send + 'static> + Send,
{
    fn load(
        &mut self,
        Decoded {
            page,
            items,
            standings,
        }: Decoded,
    ) -> Result<(), ScanError> {
        if let Some((rules, _)) = self
            .placer
            .restored
            .rules
            .as_ref()
            .map(|rules| rules.at_start_of(&page))
        {
            self.placer.follow(rules);
        }
        let items = items.ok_or_else(mistyped)?;
        self.items = items
            .downcast::<Vec<_>>()
            .map_err(|_| mistyped())?
            .into_iter();
        if let Some(corrections) = self.placer.windower.corrections_mut() {
            corrections.ids.forget_stored();
        }
        self.placer.page = page;
        self.placer.entry = 0;
        let items = self.items.as_mut_slice();
        self.placer
            .leave_out_restating(items, &standings, self.takes_revisions);
        self.standings = standings;
        Ok(())
    }

    fn unjudged(&self, readings: &ClockReadings) -> Option<Unjudged> {
        readings.unjudged(&self.placer.page, self.items.as_slice(), &self.placer.input)
    }

    fn judge(&mut self, readings: &ClockReadings) {
        readings.judge(
            &self.placer.page,
            self.items.as_mut_slice(),
            &self.placer.input,
        );
    }

    fn advance(&mut self, watermark: i64) {
        self.advances.push_front((self.cursor().id, watermark));
    }

    fn snapshot(&mut self, version: &str) -> Result<Snapshot, String> {
        self.placer.windower.snapshot(version)
    }

    fn take_additions(&mut self) -> Vec<Closed<K, Part>> {
        let mut additions = Vec::new();
        self.placer
            .windower
            .take_additions(|closed| additions.push(closed.into_part(None)));
        additions
    }

    fn unstored(&self) -> Unstored {
        let corrections = self.placer.windower.corrections();
        corrections.map_or_else(Unstored::default, |corrections| Unstored {
            items: corrections.added_windows() + corrections.ids.unstored(),
            first_end: corrections.first_added(),
        })
    }

    fn late_ids(&mut self) -> Vec<RecordId> {
        let mut ids = Vec::new();
        for item in self.items.as_slice() {
            let Fate::Record(record) = &item.fate else {
                continue;
            };
            let (time, _) = self.placer.times_of(record, &item.origin);
            if time >= self.placer.watermark() {
                continue;
            }
            self.scratch.clear();
            record.write_id(&mut self.scratch);
            (self.key_of)(record, &mut self.key);
            if let Some(key) = self.key.as_ref().filter(|_| !self.scratch.is_empty()) {
                ids.push(RecordId::new(time, key, &self.scratch));
            }
        }
        ids.sort_unstable();
        ids
    }

    fn recall(&mut self, ids: &[RecordId]) {
        if let Some(corrections) = self.placer.windower.corrections_mut() {
            corrections.ids.recall(ids);
        }
    }

    fn sift(&mut self, sieve: &mut Sieve<'_>) {
        self.placer
            .sift(self.items.as_mut_slice(), &self.standings, sieve);
    }

    fn placing(&self) -> Option<Position> {
        self.placing
    }

    fn measure_gap(&self, checkpoint: &mut LaneCheckpoint) {
        checkpoint.partial_until = self.placer.restored.partial_until;
        checkpoint.gap_through = self.placer.restored.gap_through;
        checkpoint.jump = self.placer.jumps.culprit;
        checkpoint.malformed.clone_from(&self.diversions.malformed);
    }

    fn cursor(&self) -> Cursor {
        self.placer.cursor()
    }

    fn seen(&self) -> &Seen {
        &self.placer.seen
    }

    fn earliest_session(&self) -> Option<i64> {
        self.placer.windower.earliest_session()
    }

    fn open_windows(&self) -> usize {
        self.placer.windower.open_windows()
    }
}
