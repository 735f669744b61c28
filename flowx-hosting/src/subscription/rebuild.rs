//! Rebuilds a share's scan from its checkpoint, and starts what reads for it.

use std::sync::Arc;

use flowx::__private::{
    Checkpoint, Duty, LaneCheckpoint, Load, Scan, ScanError, ScanSetup, Snapshot, Trigger,
};
use flowx::Page;
use futures_util::future::try_join_all;

use super::connection::Connection;
use super::inbox::Inboxes;
use super::session::{Session, Tasks};
use super::{Signal, Stream, collector, locate, pump};
use crate::executor::Fault;
use crate::journal::{Restored, Subscription, Writes};
use crate::{Code, Error};

/// The cause with which a session ends that is asked to leave before it has read anything.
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
    let (worker, share, registration) = (&session.worker, session.tenure.share(), &stream.registration);
    let streams = worker.streams();
    if (&subscription.declaration, &subscription.streams) != (&stream.declaration, &streams) {
        session.write(Writes::Declaration { streams: &streams, declaration: &stream.declaration }).await?;
    }
    let restored = worker.journal().await.restore(session.fence.share).await?;

    let mut connections: Vec<_> = share
        .lanes
        .iter()
        .zip(&session.tenure.seat().gauge.lanes)
        .map(|(lane, gauge)| Connection::new(worker, stream, *lane, gauge))
        .collect();
    let places = connections.iter_mut().enumerate();
    let places = places.map(|(index, connection)| place(connection, index, &registration.trigger, &restored));
    let (lanes, pages): (Vec<_>, Vec<_>) = tokio::select! {
        biased;
        () = session.tenure.signals.reached(Signal::Shutdown) => return Err(Fault::Rebuild(LEFT_BEFORE_START.into())),
        places = try_join_all(places) => places?.into_iter().unzip(),
    };
    let is_new = restored.checkpoint.is_none() || restored.accepted_loss.is_some();
    let mut checkpoint = Checkpoint { lanes, ..restored.checkpoint.unwrap_or_default() };
    if is_new {
        session.write(Writes::Checkpoint { checkpoint: &checkpoint, snapshot: &Snapshot::default() }).await?;
    }
    if !stream.source.traits().replays {
        checkpoint.lanes.iter_mut().for_each(|lane| lane.mark.resume = lane.mark.settled);
    }

    let (provided, (limit, pages_held)) = (worker.flow.capabilities.iter(), pump::page_limit(worker, stream));
    let room = Load { records: limit.entries * pages_held, bytes: limit.bytes * pages_held };
    let setup = ScanSetup {
        subscription: format!("{}/{}", worker.flow.plan.info.id, subscription.first_name).into(),
        share: share.clone(),
        checkpoint: checkpoint.clone(),
        stored: restored.segments,
        provided: provided.map(|(id, provided)| (*id, provided.value.clone())).collect(),
        resident: worker.resident.clone(),
        ahead: *worker.gauge.channel.get_or_init(|| room),
    };
    let scan = registration.scan(setup).map_err(scan_failure)?;

    let (mut inboxes, channel) = Inboxes::new();
    for ((connection, lane), page) in connections.into_iter().zip(&checkpoint.lanes).zip(pages) {
        pump::spawn(worker, stream, connection, (&lane.mark, page), inboxes.add(&channel, pages_held), tasks);
    }
    if share.duty == Duty::Merge {
        tasks.spawn(collector::collect(session.clone(), inboxes.add(&channel, 1)));
    }
    Ok(Rebuilt { scan, checkpoint, inboxes, newest_end: restored.newest_end })
}

/// Where a lane is to read from, and the page that was read while finding out.
async fn place(
    connection: &mut Connection,
    index: usize,
    trigger: &Trigger,
    restored: &Restored,
) -> Result<(LaneCheckpoint, Option<Page>), Error> {
    let Some(stored) = &restored.checkpoint else { return locate::beginning(connection, trigger).await };
    let mut lane = stored.lanes.get(index).cloned().ok_or_else(|| {
        Error::new(Code::JournalUnusable, "a checkpoint lacks a lane; restore the database from a backup")
    })?;
    // An operator accepts a loss for the whole subscription, and some lanes may have lost nothing.
    let loss = match &restored.accepted_loss {
        Some(code) if restored.stopped_lane == Some(connection.lane.number) => Some(code.as_str()),
        Some(_) => locate::loss(connection, &lane.mark).await?.map(Code::as_str),
        None => None,
    };
    let page = match loss {
        Some(code) => locate::past_loss(connection, &mut lane, code).await?,
        None => None,
    };
    Ok((lane, page))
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
        ScanError::JoinSide { input, held, limits } => {
            let (code, key, held, limit, unit) = if held.records > limits.records {
                (Code::JoinRecords, "max_held", held.records, limits.records, "records")
            } else {
                (Code::JoinBytes, "max_held_bytes", held.bytes, limits.bytes, "bytes")
            };
            Error::new(
                code,
                format!(
                    "the join's input `{input}` holds {held} {unit}, and its `{key}` is {limit}; raise that and deploy"
                ),
            )
        }
        ScanError::JoinMatches { window, matches, limit } => Error::new(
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
                "{why}; deploy a fold that reads it, or give the trigger a new `name` so that it begins afresh"
            ),
        ),
        ScanError::Inconsistent(what) => Error::new(Code::Internal, what),
    }
}
