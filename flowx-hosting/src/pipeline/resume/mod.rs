//! Rebuilds a share's scan from its checkpoint, and starts what reads for it.

mod place;
mod predecessor;

use std::sync::Arc;

use flowx::{Page, Position};
use flowx_engine::trigger::{Duty, Share};
use flowx_engine::windowing::{
    Checkpoint, LaneCheckpoint, Load, NO_WATERMARK, Scan, ScanSetup, Segment, Snapshot,
};
use futures_util::future::try_join_all;
use place::Placing;
pub(crate) use predecessor::{Finish, Predecessor};

use super::read::inbox::Inboxes;
use super::read::locate::ReadsFrom;
use super::read::upstream::Upstreams;
use super::read::{LaneReader, LaneStream, collector};
use super::scan_failure::scan_failure;
use super::spool::SpoolUse;
use super::term::Term;
use super::worker::Stream;
use crate::Error;
use crate::declaration::to_store;
use crate::fault::{Fault, Tasks};
use crate::journal::{Progress, Restored, ShareId, Writes};
use crate::signals::Signal;

/// What a term begins from.
#[derive(Default)]
pub(crate) struct Resumption {
    pub restored: Restored,
    /// The id in this journal's stamps.
    pub journal: i64,
    pub progress: Progress,
    /// The subscription that this one has taken over from, while the share has no checkpoint of its own.
    pub predecessor: Option<Arc<Predecessor>>,
}

pub(super) struct Rebuilt {
    pub scan: Box<dyn Scan>,
    pub checkpoint: Checkpoint,
    pub inboxes: Inboxes,
    pub upstreams: Upstreams,
    /// For each lane, the last entry on which earlier terms may have acted, where that is known.
    pub acted_through: Vec<Option<flowx::EntryId>>,
    /// The records that an operator has had the fold skip.
    pub skipped: Vec<Position>,
}

/// `None` if the share is to be left before its lanes have found their places.
pub(super) async fn rebuild(
    term: &Arc<Term>,
    stream: &Stream,
    resumption: Resumption,
    tasks: &mut Tasks,
) -> Result<Option<Rebuilt>, Fault> {
    let Resumption {
        mut restored,
        predecessor,
        ..
    } = resumption;
    store_declaration(term, stream).await?;
    let lanes = term.held.share().lanes.iter().zip(&term.held.gauge().lanes);
    let mut lane_streams: Vec<_> = lanes
        .map(|(lane, gauge)| {
            LaneStream::new(
                &term.worker,
                stream,
                *lane,
                gauge,
                SpoolUse::Fill(term.subscription.id),
            )
        })
        .collect();

    let mut upstreams = Upstreams::read(term).await?;
    for lane_stream in &mut lane_streams {
        lane_stream.is_chained = upstreams.is_chained(lane_stream.lane.input);
    }
    let placing = Placing {
        stream,
        subscription: &term.subscription,
        restored: &restored,
        predecessor: predecessor.as_deref(),
        closed_through: closed_through(term, stream, &restored).await?,
    };
    let places = lane_streams
        .iter_mut()
        .enumerate()
        .map(|(index, lane)| placing.place(lane, index));
    let places = term
        .held
        .signals
        .unless_reached(Signal::Shutdown, try_join_all(places))
        .await;
    let Some(places) = places.transpose()? else {
        return Ok(None);
    };

    let mut snapshot = Snapshot::default();
    // A fold that reads its stream from the top would add to its accumulators what they already hold.
    if places
        .iter()
        .any(|place| place.reads_from == ReadsFrom::FromTheTop)
    {
        snapshot.dropped = restored
            .segments
            .drain(..)
            .map(|segment| segment.serial)
            .collect();
    }
    let (lanes, first_pages): (Vec<_>, Vec<_>) = places
        .into_iter()
        .map(|place| (place.lane, place.page))
        .unzip();
    let mut checkpoint = Checkpoint {
        lanes,
        ..restored.checkpoint.clone().unwrap_or_default()
    };
    if restored.checkpoint.is_none() || restored.accepted_loss.is_some() {
        upstreams.poll().await?;
        for (lane, lane_stream) in checkpoint.lanes.iter_mut().zip(&lane_streams) {
            excuse(term, &upstreams, lane, lane_stream);
        }
    }
    // This term will act on later entries, so the stored bounds have to go before it does.
    let acted_through = checkpoint
        .lanes
        .iter_mut()
        .map(|lane| lane.acted_through.take())
        .collect();
    if restored.checkpoint.as_ref() != Some(&checkpoint) || restored.accepted_loss.is_some() {
        term.write(Writes::Checkpoint {
            checkpoint: &checkpoint,
            snapshot: &snapshot,
        })
        .await?;
    }
    for (lane, lane_stream) in checkpoint.lanes.iter_mut().zip(&lane_streams) {
        if !lane_stream.source().traits().replays {
            lane.mark.resume = lane.mark.settled.clone();
        }
    }

    let scan = restore_scan(term, stream, &checkpoint, restored.segments, &lane_streams)?;
    let inboxes = start_reading(term, stream, &checkpoint, lane_streams, first_pages, tasks)?;
    Ok(Some(Rebuilt {
        scan,
        checkpoint,
        inboxes,
        upstreams,
        acted_through,
        skipped: skipped(term, stream).await?,
    }))
}

async fn skipped(term: &Term, stream: &Stream) -> Result<Vec<Position>, Fault> {
    let journal = term.worker.journal().await;
    match journal.repairs() {
        Some(repairs) if stream.registration.fold.is_some() => {
            Ok(repairs.skipped(term.subscription.id).await?)
        }
        _ => Ok(Vec::new()),
    }
}

/// The end of the last window that may have run. For a contributor, the merge knows that.
async fn closed_through(term: &Term, stream: &Stream, restored: &Restored) -> Result<i64, Fault> {
    let of = |restored: &Restored| {
        let released = restored
            .checkpoint
            .as_ref()
            .map(|checkpoint| checkpoint.released.watermark);
        released.max(restored.newest_end).unwrap_or(NO_WATERMARK)
    };
    let is_new_contributor =
        term.held.share().duty == Duty::Contribute && restored.checkpoint.is_none();
    if !(is_new_contributor && stream.finds_partitions()) {
        return Ok(of(restored));
    }
    let merge = ShareId {
        number: Share::MERGE,
        ..term.fence.share
    };
    Ok(of(&term.worker.journal().await.restore(merge).await?))
}

/// Notes the events that a lane which has just found its place may never see, so that it does not wait for them.
fn excuse(term: &Term, upstreams: &Upstreams, lane: &mut LaneCheckpoint, lane_stream: &LaneStream) {
    let config = &term.worker.flow.config;
    let has_skipped =
        lane.gap_through.is_some() || lane.partial_until.is_some() || lane.inherited.is_some();
    // A stream that seems whole may have lost events. The relay sends again only those that the outbox still has.
    let pruned_before = (config.now() - config.tuning.retention).as_micros();
    let time = if has_skipped { i64::MAX } else { pruned_before };
    lane.excused = upstreams.beyond_recall(
        lane_stream.lane.input,
        &lane_stream.address.to_string(),
        time,
    );
}

/// Stores what a deploy may change: the streams' addresses, and accepted static inputs.
async fn store_declaration(term: &Term, stream: &Stream) -> Result<(), Fault> {
    let stored = &term.subscription;
    let streams = term.worker.streams();
    if stream.finds_partitions()
        && stream.is_outgrown_by(&stream.stored_counts(&term.worker.flow.config, &stored.streams))
    {
        term.worker.outgrown.raise(Signal::Shutdown);
        return Err(Fault::Rebuild(
            "another node has found more partitions".into(),
        ));
    }
    let declaration = to_store(&stored.declaration, &stream.declaration);
    if stored.declaration == declaration && stored.streams == streams {
        return Ok(());
    }
    term.write(Writes::Declaration {
        streams: &streams,
        declaration: &declaration,
    })
    .await
}

fn restore_scan(
    term: &Term,
    stream: &Stream,
    checkpoint: &Checkpoint,
    stored: Vec<Segment>,
    lane_streams: &[LaneStream],
) -> Result<Box<dyn Scan>, Error> {
    let worker = &term.worker;
    let room = lane_streams.first().map(|lane| Load {
        records: lane.limit.entries * lane.pages,
        bytes: lane.limit.bytes * lane.pages,
    });
    let setup = ScanSetup {
        ids: term.ids.clone(),
        share: term.held.share().clone(),
        checkpoint: checkpoint.clone(),
        stored,
        provided: worker.provided(),
        resident: worker.resident.clone(),
        ahead: room
            .map(|room| *worker.gauge.channel.get_or_init(|| room))
            .unwrap_or_default(),
    };
    stream.registration.scan(setup).map_err(scan_failure)
}

fn start_reading(
    term: &Arc<Term>,
    stream: &Stream,
    checkpoint: &Checkpoint,
    lane_streams: Vec<LaneStream>,
    first_pages: Vec<Option<Page>>,
    tasks: &mut Tasks,
) -> Result<Inboxes, Error> {
    let registration = &stream.registration;
    let provided = term.worker.provided();
    let decoders = (0..registration.trigger.inputs.len())
        .map(|input| registration.decoder(input, &provided).map(Arc::new));
    let decoders: Vec<_> = decoders.collect::<Result<_, _>>().map_err(scan_failure)?;
    let (mut inboxes, channel) = Inboxes::new();
    for ((lane_stream, lane), first_page) in lane_streams
        .into_iter()
        .zip(&checkpoint.lanes)
        .zip(first_pages)
    {
        let outlet = inboxes.add(&channel, lane_stream.pages);
        let decoder = decoders[lane_stream.lane.input].clone();
        LaneReader::new(
            &term.worker,
            stream,
            decoder,
            lane_stream,
            lane,
            first_page,
            outlet,
        )
        .spawn(tasks);
    }
    if term.held.share().duty == Duty::Merge {
        tasks.spawn(collector::collect(term.clone(), inboxes.add(&channel, 1)));
    }
    Ok(inboxes)
}
