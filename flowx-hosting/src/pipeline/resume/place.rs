//! Decides where a lane reads from: for a new subscription, after an accepted loss, and under changed rules.

use flowx::Page;
use flowx_engine::rules::{RuleHistory, Rules};
use flowx_engine::trigger::{LaneSpec, StartAt};
use flowx_engine::windowing::LaneCheckpoint;

use super::Predecessor;
use crate::declaration::first_partitions;
use crate::journal::{Restored, Subscription};
use crate::pipeline::read::LaneStream;
use crate::pipeline::read::locate::{self, ReadsFrom};
use crate::pipeline::worker::Stream;
use crate::{Code, Error};

/// Where a lane is to read from, and the page that was read while finding out.
pub(super) struct Place {
    pub lane: LaneCheckpoint,
    pub page: Option<Page>,
    pub reads_from: ReadsFrom,
}

/// What decides where each of a share's lanes reads from.
pub(super) struct Placing<'a> {
    pub stream: &'a Stream,
    pub subscription: &'a Subscription,
    pub restored: &'a Restored,
    pub predecessor: Option<&'a Predecessor>,
    /// The windows that end by then may have run, so a lane that is added can give them no record.
    pub closed_through: i64,
}

impl Placing<'_> {
    /// `index` is the lane's place in its share.
    pub async fn place(&self, lane_stream: &mut LaneStream, index: usize) -> Result<Place, Error> {
        let mut place = self.place_by_rules(lane_stream, index).await?;
        place.lane.number = lane_stream.lane.number;
        place.lane.slot = self.slot(lane_stream.lane);
        // At once, and not after the newest entry, since the events up to that may be out of order too.
        let settled = place.lane.mark.settled.cursor.id;
        if let Some(rules) = &mut place.lane.rules {
            rules.chain_after(settled, lane_stream.is_chained);
        }
        Ok(place)
    }

    async fn place_by_rules(
        &self,
        lane_stream: &mut LaneStream,
        index: usize,
    ) -> Result<Place, Error> {
        let trigger = &self.stream.registration.trigger;
        let deployed = Rules::of(trigger, lane_stream.lane.input);
        let Some(mut lane) = self.stored_lane(lane_stream.lane, index)? else {
            return self.first_place(lane_stream, deployed).await;
        };
        lane_stream.source_state = lane.source_state.clone();
        let input = &trigger.inputs[lane_stream.lane.input];
        lane.upgrade(Rules::declared(&self.subscription.declaration, input).unwrap_or(deployed));
        let mut place = self.past_any_loss(lane_stream, lane).await?;
        adopt(lane_stream, &mut place.lane, deployed).await?;
        Ok(place)
    }

    /// What a checkpoint knows a lane by, where its number may change.
    fn slot(&self, lane: LaneSpec) -> Option<(usize, u16)> {
        self.stream
            .finds_partitions()
            .then_some((lane.input, lane.partition.unwrap_or(0)))
    }

    /// `None` for a lane that has yet to begin.
    fn stored_lane(&self, lane: LaneSpec, index: usize) -> Result<Option<LaneCheckpoint>, Error> {
        let Some(stored) = &self.restored.checkpoint else {
            return Ok(None);
        };
        let found = match self.slot(lane) {
            Some(slot) => stored.lanes.iter().find(|stored| stored.slot == Some(slot)),
            None => stored.lanes.get(index),
        };
        if found.is_none() && !self.is_added(lane) {
            return Err(Error::new(
                Code::JournalUnusable,
                "a checkpoint lacks a lane; restore the database from a backup",
            ));
        }
        Ok(found.cloned())
    }

    /// Whether the lane's partition was made after the subscription began.
    fn is_added(&self, lane: LaneSpec) -> bool {
        let input = &self.stream.registration.trigger.inputs[lane.input];
        first_partitions(&self.subscription.declaration, input)
            .is_some_and(|count| lane.partition >= Some(count))
    }

    async fn first_place(
        &self,
        lane_stream: &mut LaneStream,
        deployed: Rules,
    ) -> Result<Place, Error> {
        let trigger = &self.stream.registration.trigger;
        let is_added = self.is_added(lane_stream.lane);
        let inherited = match self.predecessor {
            Some(predecessor) if !is_added => {
                predecessor.first_checkpoint(lane_stream, trigger).await?
            }
            _ => None,
        };
        let is_all_new = is_added && trigger.start == StartAt::Latest;
        let start = if is_all_new {
            &StartAt::Earliest
        } else {
            &trigger.start
        };
        let (mut lane, page) = match inherited {
            Some(lane) => (lane, None),
            None => locate::beginning(lane_stream, trigger, start).await?,
        };
        if trigger.has_cuts {
            lane.begin_at(lane_stream.now().as_micros());
        } else if is_added {
            lane.begin_at(self.closed_through);
        }
        let start = lane.mark.resume.cursor;
        lane.rules.get_or_insert(RuleHistory::new(deployed));
        lane.began = Some(start);
        lane.acted_through = Some(start.id);
        Ok(Place {
            lane,
            page,
            reads_from: ReadsFrom::AfterWhatItRead,
        })
    }

    async fn past_any_loss(
        &self,
        lane_stream: &mut LaneStream,
        mut lane: LaneCheckpoint,
    ) -> Result<Place, Error> {
        // An operator accepts a loss for the whole subscription, and some lanes may have lost nothing.
        let loss = match &self.restored.accepted_loss {
            Some(code) if self.restored.stopped_lane == Some(lane_stream.lane.number) => {
                Code::named(code)
            }
            Some(_) => locate::loss(lane_stream, &lane.mark).await?,
            None => None,
        };
        let Some(code) = loss else {
            return Ok(Place {
                lane,
                page: None,
                reads_from: ReadsFrom::AfterWhatItRead,
            });
        };
        let folded = lane.folded_through.max(Some(lane.mark.settled.cursor.id));
        let (page, reads_from) = locate::past_loss(lane_stream, &mut lane, code).await?;
        let keeps_accumulators =
            self.stream.registration.fold.is_some() && reads_from == ReadsFrom::AfterWhatItRead;
        lane.folded_through = folded.filter(|_| keeps_accumulators);
        Ok(Place {
            lane,
            page,
            reads_from,
        })
    }
}

/// Applies changed rules from the first entry on which nothing can have acted under the old ones.
async fn adopt(
    lane_stream: &mut LaneStream,
    lane: &mut LaneCheckpoint,
    deployed: Rules,
) -> Result<(), Error> {
    let is_chained = lane
        .rules
        .as_ref()
        .is_some_and(|rules| rules.present.is_chained);
    let deployed = Rules {
        is_chained,
        ..deployed
    };
    let Some(rules) = lane
        .rules
        .as_mut()
        .filter(|rules| rules.present != deployed)
    else {
        return Ok(());
    };
    let settled = lane.mark.settled.cursor.id;
    let last = match lane.acted_through {
        Some(last) => last,
        None if !lane_stream.source().traits().replays => settled,
        // The last term ended without saying how far it had come, so it may have diverted any entry.
        None => locate::newest(lane_stream, lane.mark.resume.cursor).await?,
    };
    rules.change_after(last.max(settled), deployed);
    Ok(())
}
