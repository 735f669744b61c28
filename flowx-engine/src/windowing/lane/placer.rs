//! The core of a lane: puts records in windows, moves the watermark, and closes parts.

use super::{LaneOutput, Progress};
use crate::chain::Seen;
use crate::page::{Cursor, EntryId, Page};
use crate::record::Record;
use crate::rules::Rules;
use crate::stream::{Key, Reason};
use crate::trigger::{LaneSpec, Trigger, TriggerInput, WatermarkRule};
use crate::windowing::footprint::drain_shrinking;
use crate::windowing::jump::JumpWatch;
use crate::windowing::panes::{Corrections, Placement};
use crate::windowing::windower::Windows;
use crate::windowing::zones::Zones;
use crate::windowing::{
    Accumulate, END_OF_TIME, Frontier, LaneCheckpoint, LaneMark, Load, NO_WATERMARK, Offer, Point,
    ScanError, Windower,
};

pub(in crate::windowing) struct Placer<T, K, A: Accumulate<T>> {
    pub(super) spec: LaneSpec,
    /// The input, with the rules that apply to the page being taken.
    pub(super) input: TriggerInput,
    /// The trigger's [`delay`](Trigger::delay) and [`lag`](Trigger::lag) for this input.
    pub(super) delay: i64,
    pub(super) lag: i64,
    pub windower: Windower<T, K, A>,
    /// The checkpoint that the lane began with. Its counts, gap and last observation are kept current.
    pub(super) restored: LaneCheckpoint,
    pub(super) jumps: JumpWatch,
    /// The page being taken. It stays empty in a lane that is given single records.
    pub(super) page: Page,
    /// The index in that page of the entry being taken, or of the next.
    pub(super) entry: usize,
    /// The watermark before that entry.
    entry_watermark: i64,
    /// The stamped events before that entry.
    pub(super) seen: Seen,
    pub(super) output: Option<LaneOutput<K>>,
}

impl<T, K: Key, A: Accumulate<T, State: Send + 'static>> Placer<T, K, A> {
    /// Begins at the checkpoint's `resume`, with no window open.
    pub fn new(
        trigger: &Trigger,
        spec: LaneSpec,
        checkpoint: LaneCheckpoint,
        accumulate: A,
    ) -> Self {
        let mut windower = Windower::new(trigger.shape.clone(), trigger.on_late, accumulate);
        if let (Some(_), Windows::Panes(panes)) = (&trigger.join, &mut windower.windows) {
            panes.placement = Placement::Reach {
                back: trigger.delay(spec.input),
                forward: trigger.reach(spec.input),
            };
        }
        if let (true, Windows::Panes(panes)) = (trigger.has_cuts, &mut windower.windows) {
            panes.placement = Placement::Cut;
        }
        if let (Some(_), Windows::Panes(panes)) = (&trigger.zone_from, &mut windower.windows) {
            panes.zones = Some(Box::new(Zones::new(trigger.shape.clone())));
        }
        if let (Some(length), Windows::Panes(panes)) = (trigger.corrections, &mut windower.windows)
        {
            panes.corrections = Some(Box::new(Corrections::new(length)));
        }
        let resume = checkpoint.mark.resume.clone();
        windower.raise(resume.watermark);
        Self {
            spec,
            input: trigger.inputs[spec.input].clone(),
            delay: trigger.delay(spec.input),
            lag: trigger.lag(spec.input),
            windower,
            jumps: JumpWatch::new(checkpoint.jump),
            restored: checkpoint,
            page: Page::after(resume.cursor),
            entry: 0,
            entry_watermark: resume.watermark,
            seen: resume.seen,
            output: None,
        }
    }

    pub(super) fn follow(&mut self, rules: Rules) {
        rules.apply_to(&mut self.input);
        self.lag = rules.lateness.unwrap_or(0) + self.delay;
        if let Windows::Panes(panes) = &mut self.windower.windows {
            panes.divert_whole = rules.diverts_whole;
        }
    }

    /// Puts a record in its windows, and returns why it is diverted, if it is.
    #[inline]
    pub fn place(&mut self, record: Record<T>, offer: &Offer<'_, K>) -> Option<Reason> {
        let origin = || Point {
            cursor: self.page.cursor_before(self.entry),
            watermark: self.entry_watermark,
            seen: self.seen.clone(),
        };
        self.windower
            .offer(record, offer, || A::HOLDS_RECORDS.then(origin))
    }

    /// Moves the watermark for a record that counts for the time `clock`, if records move it at all.
    #[inline]
    pub fn follow_clock(&mut self, entry: EntryId, clock: i64) {
        if !matches!(self.input.watermark, WatermarkRule::Lateness(_)) {
            return;
        }
        let before = self.windower.watermark();
        let is_due = self.windower.raise(clock - self.lag);
        if is_due || before == NO_WATERMARK {
            self.jumps.suspect(entry, clock, before);
        }
        if is_due {
            self.close_due();
        }
    }

    /// Notes that the entry being taken is whole, so that the next mark lies after its watermark.
    #[inline]
    pub fn settle_watermark(&mut self) {
        self.entry_watermark = self.windower.watermark();
    }

    /// Raises the watermark between two entries.
    pub fn raise(&mut self, watermark: i64) {
        self.restored.mark.live = self.live();
        if self.windower.raise(watermark) {
            self.close_due();
        }
        self.settle_watermark();
    }

    pub(super) fn cursor(&self) -> Cursor {
        self.page.cursor_before(self.entry)
    }

    /// The watermark; or, once the input has ended, the last one before that.
    fn live(&self) -> i64 {
        let watermark = Some(self.entry_watermark).filter(|watermark| *watermark != END_OF_TIME);
        watermark
            .unwrap_or(NO_WATERMARK)
            .max(self.restored.mark.live)
    }

    /// With keys or partitions, one last observation for the whole lane would belong to no one window.
    fn follows_cadence(&self) -> bool {
        self.input.cadence.is_some() && self.input.key.is_empty() && self.spec.partition.is_none()
    }

    /// Notes a time at which the input was alive, from which a later gap in its cadence may begin.
    pub(super) fn observe(&mut self, time: Option<i64>) {
        if self.follows_cadence() {
            self.restored.mark.observed = self.restored.mark.observed.max(time);
        }
    }

    #[inline(never)]
    fn close_due(&mut self) {
        // The output's mark must be taken now. Closing a window forgets where its first record was.
        self.output();
        let mut closed = Vec::new();
        self.windower.close_due(|window| closed.push(window));
        // What the settled watermark closes was finished before a restart.
        closed.retain(|window| {
            !self
                .windower
                .closes(self.restored.mark.settled.watermark, window.end)
        });
        for window in drain_shrinking(closed) {
            let previous = self.restored.mark.observed;
            if let (true, Windows::Panes(panes)) = (self.follows_cadence(), &self.windower.windows)
            {
                self.observe(A::last_before(&window.state, panes.start_after(window.end)));
            }
            self.output().parts.push(window.into_part(previous));
        }
    }

    /// The output being collected. A new one is marked with the present moment.
    pub(super) fn output(&mut self) -> &mut LaneOutput<K> {
        let output = self.output.take().unwrap_or_else(|| LaneOutput {
            mark: self.mark(),
            parts: Vec::new(),
            rejected: Vec::new(),
        });
        self.output.insert(output)
    }
}

impl<T, K: Key, A: Accumulate<T, State: Send + 'static>> Progress<K> for Placer<T, K, A> {
    fn next(&mut self, _room: Load) -> Result<Option<LaneOutput<K>>, ScanError> {
        Ok(self.output.take())
    }

    #[inline]
    fn has_output(&self) -> bool {
        self.output.is_some()
    }

    fn mark(&self) -> LaneMark {
        let settled = Point {
            cursor: self.cursor(),
            watermark: self.entry_watermark,
            seen: self.seen.clone(),
        };
        let resume = self
            .windower
            .oldest_hold()
            .unwrap_or_else(|| settled.clone());
        LaneMark {
            resume,
            settled,
            live: self.live(),
            ..self.restored.mark.clone()
        }
    }

    #[inline]
    fn watermark(&self) -> i64 {
        self.windower.watermark()
    }

    fn frontier(&self) -> Frontier {
        self.restored
            .frontier_at(self.windower.watermark(), self.live())
    }

    fn next_due(&self) -> Option<i64> {
        self.windower.next_due()
    }

    #[inline]
    fn open(&self) -> Load {
        self.windower.load()
    }
}
