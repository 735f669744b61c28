//! Rebuilds a share's scan from its checkpoint, and starts what reads for it.

use std::sync::Arc;

use flowx::Page;
use flowx_engine::trigger::Duty;
use flowx_engine::windowing::{
    Checkpoint, LaneCheckpoint, Load, RuleHistory, Rules, Scan, ScanError, ScanSetup, Snapshot,
};
use futures_util::future::try_join_all;

use super::connection::Connection;
use super::cutover::{self, Predecessor};
use super::inbox::Inboxes;
use super::lane_reader::LaneReader;
use super::locate::Resumption;
use super::session::{Session, Tasks};
use super::{Signal, Stream, collector, lane_reader, locate};
use crate::coordination::to_store;
use crate::executor::Fault;
use crate::journal::{Restored, Subscription, Writes};
use crate::{Code, Error};

/// The cause that a share gives when it is asked to shut down before it has read anything.
pub(crate) const LEFT_BEFORE_START: &str = "shutting down";

pub(super) struct Rebuilt {
    pub scan: Box<dyn Scan>,
    pub checkpoint: Checkpoint,
    pub inboxes: Inboxes,
    /// No instance exists for a window that ends after this.
    pub newest_end: Option<i64>,
}

pub(super) async fn rebuild(
    session: &Arc<Session>,
    stream: &Stream,
    subscription: &Subscription,
    tasks: &mut Tasks,
) -> Result<Rebuilt, Fault> {
    let worker = &session.worker;
    let share = session.tenure.share();
    let streams = worker.streams();
    let declaration = to_store(&subscription.declaration, &stream.declaration);
    if (&subscription.declaration, &subscription.streams) != (&declaration, &streams) {
        session
            .write(Writes::Declaration {
                streams: &streams,
                declaration: &declaration,
            })
            .await?;
    }
    let mut restored = worker.journal().await.restore(session.fence.share).await?;

    let mut connections: Vec<_> = share
        .lanes
        .iter()
        .zip(&session.tenure.seat().gauge.lanes)
        .map(|(lane, gauge)| Connection::new(worker, stream, *lane, gauge))
        .collect();
    let finding_places = async {
        let predecessor = match restored.checkpoint {
            None => cutover::take_over(session, stream, subscription).await?,
            Some(_) => None,
        };
        let placing = Placing {
            stream,
            subscription,
            restored: &restored,
            predecessor: predecessor.as_deref(),
        };
        let places = connections
            .iter_mut()
            .enumerate()
            .map(|(index, connection)| placing.place(connection, index));
        Ok::<_, Fault>(try_join_all(places).await?)
    };
    let places = tokio::select! {
        biased;
        () = session.tenure.signals.reached(Signal::Shutdown) => return Err(Fault::Rebuild(LEFT_BEFORE_START.into())),
        places = finding_places => places?,
    };
    let mut snapshot = Snapshot::default();
    // A fold that reads its stream from the top would add to its accumulators what they already hold.
    if places
        .iter()
        .any(|place| place.resumption == Resumption::FromTheTop)
    {
        snapshot.dropped = restored
            .segments
            .drain(..)
            .map(|segment| segment.serial)
            .collect();
    }
    let (lanes, pages): (Vec<_>, Vec<_>) = places
        .into_iter()
        .map(|place| (place.lane, place.page))
        .unzip();
    let mut checkpoint = Checkpoint {
        lanes,
        ..restored.checkpoint.clone().unwrap_or_default()
    };
    if restored.checkpoint.as_ref() != Some(&checkpoint) || restored.accepted_loss.is_some() {
        session
            .write(Writes::Checkpoint {
                checkpoint: &checkpoint,
                snapshot: &snapshot,
            })
            .await?;
    }
    if !stream.source.traits().replays {
        checkpoint
            .lanes
            .iter_mut()
            .for_each(|lane| lane.mark.resume = lane.mark.settled);
    }

    let provided = worker.flow.capabilities.iter();
    let (limit, pages_held) = lane_reader::page_limit(worker, stream);
    let room = Load {
        records: limit.entries * pages_held,
        bytes: limit.bytes * pages_held,
    };
    let setup = ScanSetup {
        subscription: format!("{}/{}", worker.flow.plan.info.id, subscription.first_name).into(),
        share: share.clone(),
        checkpoint: checkpoint.clone(),
        stored: restored.segments,
        provided: provided
            .map(|(id, provided)| (*id, provided.value.clone()))
            .collect(),
        resident: worker.resident.clone(),
        ahead: *worker.gauge.channel.get_or_init(|| room),
    };
    let scan = stream.registration.scan(setup).map_err(scan_failure)?;

    let (mut inboxes, channel) = Inboxes::new();
    for ((connection, lane), page) in connections.into_iter().zip(&checkpoint.lanes).zip(pages) {
        let outlet = inboxes.add(&channel, pages_held);
        LaneReader::new(worker, stream, connection, lane, page, outlet)
            .spawn(worker, stream, tasks);
    }
    if share.duty == Duty::Merge {
        tasks.spawn(collector::collect(
            session.clone(),
            inboxes.add(&channel, 1),
        ));
    }
    Ok(Rebuilt {
        scan,
        checkpoint,
        inboxes,
        newest_end: restored.newest_end,
    })
}

/// Where a lane is to read from, and the page that was read while finding out.
struct Place {
    lane: LaneCheckpoint,
    page: Option<Page>,
    resumption: Resumption,
}

/// What decides where each of a share's lanes reads from.
struct Placing<'a> {
    stream: &'a Stream,
    subscription: &'a Subscription,
    restored: &'a Restored,
    predecessor: Option<&'a Predecessor>,
}

impl Placing<'_> {
    async fn place(&self, connection: &mut Connection, index: usize) -> Result<Place, Error> {
        let trigger = &self.stream.registration.trigger;
        let deployed = Rules::of(trigger, connection.lane.input);
        let Some(stored) = &self.restored.checkpoint else {
            let inherited = match self.predecessor {
                Some(predecessor) => predecessor.bequeath(connection, trigger).await?,
                None => None,
            };
            let (mut lane, page) = match inherited {
                Some(lane) => (lane, None),
                None => locate::beginning(connection, trigger).await?,
            };
            lane.rules = Some(RuleHistory::new(deployed));
            return Ok(Place {
                lane,
                page,
                resumption: Resumption::AfterWhatItRead,
            });
        };
        let mut lane = stored.lanes.get(index).cloned().ok_or_else(|| {
            Error::new(
                Code::JournalUnusable,
                "a checkpoint lacks a lane; restore the database from a backup",
            )
        })?;
        let input = &trigger.inputs[connection.lane.input];
        lane.upgrade(Rules::declared(&self.subscription.declaration, input).unwrap_or(deployed));
        let mut place = self.past_any_loss(connection, lane).await?;
        self.adopt(connection, &mut place.lane, deployed).await?;
        Ok(place)
    }

    async fn past_any_loss(
        &self,
        connection: &mut Connection,
        mut lane: LaneCheckpoint,
    ) -> Result<Place, Error> {
        // An operator accepts a loss for the whole subscription, and some lanes may have lost nothing.
        let loss = match &self.restored.accepted_loss {
            Some(code) if self.restored.stopped_lane == Some(connection.lane.number) => {
                Some(code.as_str())
            }
            Some(_) => locate::loss(connection, &lane.mark)
                .await?
                .map(Code::as_str),
            None => None,
        };
        let Some(code) = loss else {
            return Ok(Place {
                lane,
                page: None,
                resumption: Resumption::AfterWhatItRead,
            });
        };
        let folded = lane.folded_through.max(Some(lane.mark.settled.cursor.id));
        let (page, resumption) = locate::past_loss(connection, &mut lane, code).await?;
        let keeps_accumulators =
            self.stream.registration.fold.is_some() && resumption == Resumption::AfterWhatItRead;
        lane.folded_through = folded.filter(|_| keeps_accumulators);
        Ok(Place {
            lane,
            page,
            resumption,
        })
    }

    /// Applies changed rules from the first entry on which nothing can have acted under the old ones.
    async fn adopt(
        &self,
        connection: &mut Connection,
        lane: &mut LaneCheckpoint,
        deployed: Rules,
    ) -> Result<(), Error> {
        let Some(rules) = lane
            .rules
            .as_mut()
            .filter(|rules| rules.present != deployed)
        else {
            return Ok(());
        };
        let registration = &self.stream.registration;
        let last = if self.stream.source.traits().replays
            && self
                .restored
                .has_run_past_checkpoint(registration.has_sessions())
        {
            locate::newest(connection, lane.mark.resume.cursor).await?
        } else {
            lane.mark.settled.cursor.id
        };
        rules.change_after(last.max(lane.mark.settled.cursor.id), deployed);
        Ok(())
    }
}

pub(super) fn scan_failure(error: ScanError) -> Error {
    match error {
        ScanError::Overflow { held, limits } => Error::new(
            Code::WindowOverflow,
            format!(
                "open windows hold {} records in {} bytes, and the limits are {} and {}; raise FLOWX_RESIDENT_RECORDS or FLOWX_RESIDENT_BYTES and restart, or use a fold, a shorter window or less lateness",
                held.records, held.bytes, limits.records, limits.bytes
            ),
        ),
        ScanError::JoinSide {
            input,
            held,
            limits,
        } => {
            let explain = |key: &str, held: usize, limit: usize, unit: &str| {
                format!(
                    "the join's input `{input}` holds {held} {unit}, and its `{key}` is {limit}; raise that and deploy"
                )
            };
            if held.records > limits.records {
                Error::new(
                    Code::JoinRecords,
                    explain("max_held", held.records, limits.records, "records"),
                )
            } else {
                Error::new(
                    Code::JoinBytes,
                    explain("max_held_bytes", held.bytes, limits.bytes, "bytes"),
                )
            }
        }
        ScanError::JoinMatches {
            window,
            matches,
            limit,
        } => Error::new(
            Code::JoinMatches,
            format!(
                "the window {window} has {matches} matches, and `max_matches` is {limit}; raise that and deploy, or filter out the key that matches so often"
            ),
        ),
        ScanError::Late(position) => Error::new(
            Code::LateRecord,
            format!(
                "the record at {position} is late, and the trigger says `on_late = Stop`; deploy `on_late = Divert` to send it to the side output"
            ),
        ),
        ScanError::FoldFailed(why) => Error::new(
            Code::FoldFailed,
            format!("the fold {why}; mend it, or filter the record out in a stage, and restart"),
        ),
        ScanError::FoldChanged(why) => Error::new(
            Code::FoldChanged,
            format!(
                "{why}; deploy a fold that reads it, or give the trigger a new `name` and `start = After(\"the old name\")`, which folds the open windows again"
            ),
        ),
        ScanError::Inconsistent(what) => Error::new(Code::Internal, what),
    }
}
