//! A scan for a caller that decodes records itself, and gives them one at a time.

use std::marker::PhantomData;
use std::sync::Arc;

use super::assemble::{Assemble, Whole};
use super::footprint::drain_shrinking;
use super::lane::{Placer, Progress};
use super::scan::mistyped;
use super::windower::Windows;
use super::{
    Accumulate, Assembly, Checkpoint, Closed, ClosedWindow, END_OF_TIME, Gathered, LaneCheckpoint,
    Load, Offer, Outlook, Resident, ScanError, ScanSetup,
};
use crate::data::Value;
use crate::page::{Cursor, EntryId};
use crate::record::{Position, Record};
use crate::stream::{Key, Reason};
use crate::time::EventTime;
use crate::trigger::{Share, Trigger};
use crate::window::WindowIds;

/// Returns the time for which a record counts towards the watermark, or `None` if it is from the future.
///
/// Where `max_ahead` is set and the arrival is known, a record counts for no later than its arrival, so
/// that one fast clock makes no other record late.
#[inline]
pub fn clock_of(time: i64, arrival: Option<i64>, max_ahead: Option<i64>) -> Option<i64> {
    match arrival.zip(max_ahead) {
        Some((arrival, max_ahead)) => (time - arrival <= max_ahead).then(|| time.min(arrival)),
        None => Some(time),
    }
}

/// A decoded record for a [`DirectScan`]. Times are microseconds.
pub struct Arrived<'a, T, K> {
    /// What the record's windows accumulate.
    pub value: T,
    /// Its event time, with any correction of its clock already made.
    pub time: i64,
    /// When it arrived, if that is known.
    pub arrival: Option<i64>,
    /// Its key, end, id and size.
    pub offer: Offer<'a, K>,
}

/// The lanes and the assembly of a [`Scan`](super::Scan), without pages, checkpoints or limits on memory.
///
/// `flowx replay` uses it, because it reads formats that no host does and reports on each record. Call
/// [`release`](Self::release) after a record or an advance, to get the windows that all lanes have passed.
/// Lanes are numbered as in [`Trigger::lanes`].
pub struct DirectScan<T, K: Key, A: Accumulate<T>> {
    assembly: Assembly<K, Placer<T, K, A>>,
    /// Each lane's `max_ahead`.
    max_ahead: Vec<Option<i64>>,
}

impl<T, K: Key, A: Accumulate<T, State: Send + Sync + 'static>> DirectScan<T, K, A> {
    /// Makes a scan of all a trigger's lanes. `accumulate` is called with the number of each.
    pub fn new(
        trigger: &Trigger,
        mut accumulate: impl FnMut(usize) -> A,
    ) -> Result<Self, ScanError> {
        let specs = trigger.lanes();
        let lanes = specs.iter().map(|spec| {
            let checkpoint = LaneCheckpoint::at(spec.number, Cursor::default());
            Box::new(Placer::new(
                trigger,
                *spec,
                checkpoint,
                accumulate(spec.number.into()),
            ))
        });
        let lanes = lanes.collect();
        let max_ahead = specs
            .iter()
            .map(|spec| trigger.inputs[spec.input].max_ahead)
            .collect();
        let setup = ScanSetup {
            ids: WindowIds::default(),
            share: Share::whole(specs),
            checkpoint: Checkpoint::default(),
            stored: Vec::new(),
            provided: Default::default(),
            resident: Arc::new(Resident::new(Load::UNLIMITED)),
            ahead: Load::UNLIMITED,
        };
        let assembler = Arc::new(Unmerged::<A::State>(PhantomData));
        let assembly = Assembly::new(trigger.clone(), lanes, assembler, setup)?;
        Ok(Self {
            assembly,
            max_ahead,
        })
    }

    /// Gives a lane its next record, and returns why that is diverted, if it is.
    ///
    /// Under `on_late = Stop` a late record is reported like any other, and stopping is left to the caller.
    #[inline]
    pub fn push(&mut self, lane: usize, record: Arrived<'_, T, K>) -> Option<Reason> {
        let Arrived {
            value,
            time,
            arrival,
            offer,
        } = record;
        let Some(clock) = clock_of(time, arrival, self.max_ahead[lane]) else {
            return Some(Reason::Future);
        };
        let placer = self.assembly.lane_mut(lane);
        let reason = placer.place(
            Record::new(value, EventTime::from_micros(time), Position::default()),
            &offer,
        );
        placer.follow_clock(EntryId::default(), clock);
        placer.settle_watermark();
        reason
    }

    /// Raises a lane's watermark without a record. [`END_OF_TIME`] ends its input.
    #[inline]
    pub fn advance(&mut self, lane: usize, watermark: i64) {
        if watermark > self.watermark(lane) {
            self.assembly.lane_mut(lane).raise(watermark);
        }
    }

    /// Returns whether [`release`](Self::release) has anything to do. It is cheap enough to ask for each record.
    #[inline]
    pub fn is_due(&self) -> bool {
        self.assembly.lanes().any(Placer::has_output)
            || self
                .assembly
                .next_release()
                .is_some_and(|due| due <= self.lowest_watermark())
    }

    /// Gives the windows that every lane has passed, in order of end, start and key.
    pub fn release(&mut self, mut out: impl FnMut(Gathered<K, A::State>)) -> Result<(), ScanError> {
        self.assembly.wake_lanes();
        while let Some(produced) = self.assembly.produce()? {
            for ClosedWindow { input, digest, .. } in drain_shrinking(produced.windows) {
                let window = input
                    .downcast()
                    .ok()
                    .and_then(Arc::into_inner)
                    .ok_or_else(mistyped)?;
                out(Gathered { digest, ..window });
            }
        }
        Ok(())
    }

    /// Gives the late records that a lane's closed windows have taken since the last call, if the trigger has `corrections`.
    pub fn take_additions(&mut self, lane: usize, out: impl FnMut(Closed<K, A::State>)) {
        let windower = &mut self.assembly.lane_mut(lane).windower;
        let watermark = windower.watermark();
        windower.take_additions(out);
        if let Some(corrections) = windower.corrections_mut() {
            corrections.ids.forget_expired(watermark);
        }
    }

    /// Shows the start, end, key and state of each of a lane's open windows that has had a record since the last call.
    pub fn show_changed(&mut self, lane: usize, mut out: impl FnMut(i64, i64, &K, &A::State)) {
        let Windows::Panes(panes) = &mut self.assembly.lane_mut(lane).windower.windows else {
            return;
        };
        for (place, key, window) in panes.windows() {
            if std::mem::take(&mut window.row.changed) {
                out(place.start, place.end, key, &window.state);
            }
        }
    }

    /// Returns a lane's watermark.
    #[inline]
    pub fn watermark(&self, lane: usize) -> i64 {
        self.assembly.lane_at(lane).watermark()
    }

    /// Returns the watermark of the lane that is furthest behind.
    #[inline]
    pub fn lowest_watermark(&self) -> i64 {
        self.assembly
            .lanes()
            .map(Placer::watermark)
            .fold(END_OF_TIME, i64::min)
    }

    /// Returns what decides whether a lane is to be advanced.
    pub fn outlook(&self, lane: usize) -> Outlook {
        self.assembly.outlook_of(lane)
    }

    /// Returns what the lanes' open windows hold.
    #[inline]
    pub fn open(&self) -> Load {
        self.assembly.lanes().map(Placer::open).sum()
    }

    /// Returns what the parts hold that wait for a slower lane.
    #[inline]
    pub fn waiting(&self) -> Load {
        self.assembly.gathered()
    }
}

/// Assembles a window as a [`Gathered`], which keeps each lane's part apart.
struct Unmerged<S>(PhantomData<fn() -> S>);

impl<K: Key, S: Send + Sync + 'static> Assemble<K> for Unmerged<S> {
    fn assemble(&self, whole: Whole<'_, K>) -> Result<Option<Value>, ScanError> {
        let parts = whole
            .parts
            .into_iter()
            .map(|(lane, part)| Some((lane, *part.state.downcast::<S>().ok()?)));
        Ok(Some(Arc::new(Gathered {
            start: whole.window.start().as_micros(),
            end: whole.window.end().as_micros(),
            key: whole.key,
            count: whole.count,
            digest: 0,
            parts: parts.collect::<Option<_>>().ok_or_else(mistyped)?,
        })))
    }
}
