//! What a subscription had done when another took over from it, and where each new lane therefore begins.

use std::collections::BTreeMap;
use std::sync::Arc;

use flowx::Cursor;
use flowx_engine::rules::Rules;
use flowx_engine::trigger::{Share, Trigger};
use flowx_engine::windowing::{END_OF_TIME, LaneCheckpoint, cut_of};

use crate::Error;
use crate::declaration::{duration_of, shape_of};
use crate::fault::Fault;
use crate::journal::{Declaration, Subscription};
use crate::pipeline::read::{LaneStream, locate};
use crate::pipeline::spool::SpoolUse;
use crate::pipeline::worker::{Stream, Worker};

/// A subscription that is being taken over, as its checkpoints stand.
pub(crate) struct Predecessor {
    id: i64,
    declaration: Declaration,
    lanes: BTreeMap<u16, OldLane>,
    /// A window that its checkpoint has not passed has begun, or it has a loss to go past.
    is_unsettled: bool,
    /// For each share, the end of the newest window that has begun to run.
    pub newest_ends: Vec<Option<i64>>,
    pub is_paused: bool,
    /// Whether it has late records that no correction covers yet.
    pub has_additions: bool,
    /// Whether some open window has run early.
    pub has_early_runs: bool,
}

struct OldLane {
    checkpoint: LaneCheckpoint,
    /// Records from before this time belong to windows that have run. It is `None` for sessions.
    cut: Option<i64>,
    has_open_windows: bool,
}

/// How far the old trigger has to run before it can be handed over.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Finish {
    ClosedWindows,
    AllWindows,
}

impl Predecessor {
    pub async fn read(worker: &Worker, old: &Subscription) -> Result<Self, Fault> {
        let shape = shape_of(&old.declaration).map_err(|error| error.within(&old.first_name))?;
        let mut predecessor = Self {
            id: old.id,
            declaration: old.declaration.clone(),
            lanes: BTreeMap::new(),
            is_unsettled: false,
            newest_ends: Vec::new(),
            is_paused: false,
            has_additions: false,
            has_early_runs: false,
        };
        if let Some(repairs) = worker.journal().await.repairs() {
            predecessor.has_early_runs = repairs.has_early_runs(old.id).await?;
        }
        let roster = worker.journal().await.roster().await?;
        // Where there is a merge, it comes first, and it alone runs windows.
        let mut merged = None;
        for lease in roster
            .leases
            .iter()
            .filter(|lease| lease.share.subscription == old.id)
        {
            let restored = worker.journal().await.restore(lease.share).await?;
            predecessor.is_paused |= lease.is_paused;
            predecessor.is_unsettled |=
                restored.has_run_past_checkpoint(&shape) || restored.accepted_loss.is_some();
            predecessor.newest_ends.push(restored.newest_end);
            if old.declaration.contains_key("corrections") {
                let unrevised = worker.journal().await.unrevised(lease.share, 0).await?;
                predecessor.has_additions |= unrevised.has_additions;
            }
            let checkpoint = restored.checkpoint.unwrap_or_default();
            if lease.share.number == Share::MERGE {
                merged = Some(checkpoint.released.watermark);
            }
            let released = merged.unwrap_or(checkpoint.released.watermark);
            for lane in checkpoint.lanes {
                let holds_records = lane.mark.resume.cursor.id < lane.mark.settled.cursor.id;
                let may_hold_more =
                    holds_records || merged.is_some() || !restored.segments.is_empty();
                let has_open_windows =
                    released != END_OF_TIME && (may_hold_more || lane.ended_after().is_some());
                let cut = cut_of(shape.clone(), released);
                predecessor.lanes.insert(
                    lane.number,
                    OldLane {
                        checkpoint: lane,
                        cut,
                        has_open_windows,
                    },
                );
            }
        }
        Ok(predecessor)
    }

    /// How many of its lanes have a checkpoint.
    pub fn placed_lanes(&self) -> usize {
        self.lanes.len()
    }

    fn is_fold(&self) -> bool {
        self.declaration.contains_key("fold")
    }

    fn rules(&self, lane: &OldLane, lane_stream: &LaneStream, trigger: &Trigger) -> Option<Rules> {
        let stored = lane.checkpoint.rules.as_ref().map(|rules| rules.present);
        stored
            .or_else(|| Rules::declared(&self.declaration, &trigger.inputs[lane_stream.lane.input]))
    }

    /// Where to read a fold's open windows again from, and whether the stream still has all their records.
    async fn refold_from(
        &self,
        lane: &OldLane,
        lane_stream: &mut LaneStream,
        trigger: &Trigger,
    ) -> Result<(Cursor, bool), Error> {
        let max_ahead = self
            .rules(lane, lane_stream, trigger)
            .and_then(|rules| rules.max_ahead);
        let oldest = locate::oldest(lane_stream, lane.checkpoint.began, max_ahead).await?;
        let cut = lane.cut.unwrap_or(i64::MIN);
        let is_whole = oldest.whole_from.is_some_and(|from| from <= cut);
        Ok((oldest.cursor, is_whole))
    }

    pub async fn left_to_finish(
        &self,
        worker: &Arc<Worker>,
        stream: &Stream,
    ) -> Result<Option<Finish>, Error> {
        let trigger = &stream.registration.trigger;
        let is_unsettled = self.is_unsettled || self.has_additions;
        let mut finish = is_unsettled.then_some(Finish::ClosedWindows);
        let has_ended = |lane: &OldLane| lane.checkpoint.ended_after().is_some();
        // An earlier host has begun to end it.
        if self.has_ended() && self.lanes.values().any(|lane| lane.has_open_windows) {
            return Ok(Some(Finish::AllWindows));
        }
        for spec in trigger.lanes() {
            let Some(lane) = self.lanes.get(&spec.number).filter(|lane| !has_ended(lane)) else {
                continue;
            };
            let mut lane_stream = LaneStream::new(
                worker,
                stream,
                spec,
                &Arc::default(),
                SpoolUse::Inspect(self.id),
            );
            // The old trigger stops for a loss in its own name, under which an operator can accept it.
            if locate::loss(&mut lane_stream, &lane.checkpoint.mark)
                .await?
                .is_some()
            {
                finish = Some(Finish::ClosedWindows);
            }
            let can_be_read_again = match lane.cut {
                _ if !lane.has_open_windows => true,
                None => false,
                Some(_) if !self.is_fold() => true,
                Some(_) => self.refold_from(lane, &mut lane_stream, trigger).await?.1,
            };
            if !can_be_read_again {
                return Ok(Some(Finish::AllWindows));
            }
        }
        Ok(finish)
    }

    /// Whether its windows were all ended at once, as at the end of an input, so that there is no cut.
    pub fn has_ended(&self) -> bool {
        let mut lanes = self.lanes.values();
        lanes.any(|lane| lane.checkpoint.ended_after().is_some())
    }

    /// For each lane, the end of the last window that has run.
    pub fn cuts(&self) -> impl Iterator<Item = i64> {
        let cuts = self.lanes.values().filter_map(|lane| lane.cut);
        cuts.filter(|cut| *cut > i64::MIN)
    }

    /// The checkpoint with which the new lane begins; `None` if the old one never read anything.
    pub(super) async fn first_checkpoint(
        &self,
        lane_stream: &mut LaneStream,
        trigger: &Trigger,
    ) -> Result<Option<LaneCheckpoint>, Error> {
        let Some(lane) = self.lanes.get(&lane_stream.lane.number) else {
            return Ok(None);
        };
        let (from, is_whole) = if self.is_fold() && lane.has_open_windows {
            self.refold_from(lane, lane_stream, trigger).await?
        } else if lane.has_open_windows {
            (lane.checkpoint.mark.resume.cursor, true)
        } else {
            (lane.checkpoint.mark.settled.cursor, true)
        };
        let before = trigger.join.map_or(0, |join| join.before);
        let old_before = duration_of(&self.declaration, "before").unwrap_or(before);
        let missing_reach = (before - old_before).max(0);
        let input = lane_stream.lane.input;
        let mut old = lane.checkpoint.clone();
        old.upgrade(
            self.rules(lane, lane_stream, trigger)
                .unwrap_or(Rules::of(trigger, input)),
        );
        let mut successor = old.successor(
            from,
            lane.cut.unwrap_or(i64::MIN),
            trigger,
            input,
            missing_reach,
        );
        // The stream was trimmed between the handover and now.
        if !is_whole {
            successor.gap_through = successor.gap_through.max(Some(from.id));
        }
        Ok(Some(successor))
    }
}
