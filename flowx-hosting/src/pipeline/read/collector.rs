//! Reads for the merge of a fold: the partials of the windows that every lane has committed.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use flowx_engine::windowing::{END_OF_TIME, Frontier, NO_WATERMARK, Partial, PartialId};
use tokio::time::{Instant, sleep, timeout};

use super::STALL;
use super::inbox::{Backlog, Message, Outlet};
use crate::fault::Fault;
use crate::journal::{Purpose, Writes};
use crate::pipeline::term::Term;
use crate::pipeline::worker::Worker;

/// How many partials are read at once. Each has about 256 KiB at most.
const AT_ONCE: usize = 128;
/// The pause between looks at the journal. It doubles while nothing changes, up to [`LONGEST_PAUSE`].
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(320);

pub(crate) async fn collect(term: Arc<Term>, outlet: Outlet) -> Result<(), Fault> {
    let worker = &term.worker;
    let subscription = term.fence.share.subscription;
    // The last partial and the last watermark that the driver was sent.
    let mut after = None;
    let mut sent = NO_WATERMARK;
    let mut pause = SHORTEST_PAUSE;
    let mut waiting_since = Some(Instant::now());
    while let Some(room) = outlet.room().await {
        let lanes_are_done = worker.shares_done.load(Ordering::SeqCst) == worker.lane_count();
        let lanes = worker.journal().await.frontiers(subscription).await?;
        if newer_frontier(worker, &lanes, sent).is_some() {
            let Some((partials, mut frontier)) = read(&term, after, sent).await? else {
                continue;
            };
            let is_full = partials.len() == AT_ONCE;
            after = partials.last().map(|last| last.id).or(after);
            if let Some(last) = after.filter(|_| is_full) {
                frontier.passed.all = last.first_end - 1;
            }
            sent = frontier.passed.all;
            pause = SHORTEST_PAUSE;
            waiting_since = Some(Instant::now());
            let backlog = if is_full {
                Backlog::MoreWaiting
            } else {
                Backlog::CaughtUp
            };
            outlet.send(
                Message::Partials {
                    partials,
                    frontier,
                    backlog,
                },
                room,
            );
        } else if sent == END_OF_TIME || (worker.job.until_caught_up && lanes_are_done) {
            outlet.send(Message::End, room);
            break;
        } else {
            if waiting_since.is_some_and(|since| since.elapsed() >= STALL)
                && log_stalled_lane(&term, &lanes).await?
            {
                waiting_since = None;
            }
            sleep(SHORTEST_PAUSE).await;
            drop(timeout(pause - SHORTEST_PAUSE, worker.contributed.notified()).await);
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }
    Ok(())
}

/// The frontier of all the lanes together, if it has passed `sent`.
fn newer_frontier(worker: &Worker, lanes: &[(i32, Frontier)], sent: i64) -> Option<Frontier> {
    let together = lanes
        .iter()
        .map(|(_, frontier)| *frontier)
        .reduce(Frontier::and)?;
    (lanes.len() == worker.lane_count() && together.passed.all > sent).then_some(together)
}

/// Reads in a transaction of the merge's own. If the journal then goes back to before what the
/// lanes had stored, it loses that commit too, and so the merge notices and forgets what it read.
async fn read(
    term: &Term,
    after: Option<PartialId>,
    sent: i64,
) -> Result<Option<(Vec<Partial>, Frontier)>, Fault> {
    let _permit = term.worker.journal().await;
    let mut transaction = term.writer.begin(Purpose::Journal).await?;
    let read = match newer_frontier(&term.worker, &transaction.frontiers().await?, sent) {
        Some(frontier) => Some((
            transaction
                .partials(after, frontier.passed.all, AT_ONCE)
                .await?,
            frontier,
        )),
        None => None,
    };
    term.writer.commit(transaction, Writes::Nothing).await?;
    Ok(read)
}

/// Warns if a lane holds back a window that another has closed, and returns whether one does.
async fn log_stalled_lane(term: &Term, lanes: &[(i32, Frontier)]) -> Result<bool, Fault> {
    let worker = &term.worker;
    let Some((slowest, frontier)) = lanes.iter().min_by_key(|(_, frontier)| frontier.passed.all)
    else {
        return Ok(false);
    };
    let newest = lanes
        .iter()
        .map(|(_, frontier)| frontier.passed.all)
        .max()
        .unwrap_or(NO_WATERMARK);
    let is_stalled = worker.stream.as_ref().is_some_and(|stream| {
        stream
            .registration
            .boundary_after(frontier.passed.all)
            .is_some_and(|boundary| boundary <= newest)
    });
    if is_stalled {
        tracing::warn!(
            "{}: windows have waited {STALL:?} for partition {slowest}, which is silent or behind; with `idle`, silence would not hold them",
            worker.flow.label
        );
    }
    Ok(is_stalled)
}
