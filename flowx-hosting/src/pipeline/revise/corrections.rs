//! Makes one correction of all the late records that the journal has for a window.

use std::sync::Arc;

use flowx::{EventTime, Run, Uuid, Window};
use flowx_engine::chain::Holes;
use flowx_engine::trigger::Duty;
use flowx_engine::windowing::ClosedWindow;

use super::{run_of, to_queue};
use crate::fault::Fault;
use crate::journal::{Purpose, RevisedWindow, RevisionWrite, State, Transaction, Writes};
use crate::pipeline::read::upstream::Upstreams;
use crate::pipeline::scan_failure::scan_failure;
use crate::pipeline::term::Term;
use crate::pipeline::worker::Stream;

/// Reads and writes in one transaction. If the journal went back in between, it could count an addition that a lane will store again.
pub(super) async fn queue(term: &Arc<Term>, stream: &Stream, due: &[Uuid]) -> Result<(), Fault> {
    if due.is_empty() {
        return Ok(());
    }
    let registration = &stream.registration;
    let mut holes = Upstreams::read(term).await?.holes(&registration.trigger);
    let provided = term.worker.provided();
    let _permit = term.worker.journal().await;
    let mut transaction = term.writer.begin(Purpose::Journal).await?;
    add_lost_times(term, &mut *transaction, &mut holes).await?;
    let mut write = RevisionWrite {
        flow_version: term.worker.flow.plan.info.version.to_string(),
        ..RevisionWrite::default()
    };
    for stored in transaction.revised(due).await? {
        let RevisedWindow {
            latest,
            instance,
            additions,
        } = stored;
        let is_free = instance.is_none_or(|(_, state)| state == State::Finished);
        let Some((_, first)) = additions.first().filter(|_| is_free) else {
            continue;
        };
        let (start, end) = first.bounds;
        let revision = latest.as_ref().map_or(0, |latest| latest.revision);
        let window = Window::new(EventTime::from_micros(start), EventTime::from_micros(end))
            .with_partial(holes.touch(start..end))
            .with_revision(Run::Correction, revision.saturating_add(1));
        let before = latest.filter(|latest| latest.kept.is_some());
        let mut count = before.as_ref().map_or(0, |before| before.count);
        let mut digest = before.as_ref().map_or(0, |before| before.digest);
        let mut added = Vec::new();
        for (seq, addition) in &additions {
            count += addition.count;
            digest = digest.wrapping_add(addition.digest);
            added.push(&addition.kept);
            write.covered.push(*seq);
        }
        let before = before.and_then(|before| before.kept);
        let corrected = registration
            .correct(window, before.as_ref(), &added, &provided)
            .map_err(scan_failure)?;
        let closed = ClosedWindow {
            window: corrected.window,
            key: first.key.clone(),
            count,
            digest,
            input: corrected.input,
        };
        let run = run_of(stream, first.window, &closed, Some(corrected.kept));
        write.runs.push(to_queue(term, run, closed)?);
    }
    term.writer
        .commit(transaction, Writes::Revisions(&write))
        .await?;
    term.held.state().submitted.notify_one();
    Ok(())
}

/// Adds the times at which a window could have held entries that the share's lanes never read.
async fn add_lost_times(
    term: &Term,
    transaction: &mut dyn Transaction,
    holes: &mut Holes,
) -> Result<(), Fault> {
    let share = term.held.share();
    for (number, frontier) in transaction.frontiers().await? {
        if let Some(until) = frontier.partial_until
            && (share.duty == Duty::Merge || share.number == number)
        {
            holes.add(i64::MIN..until.saturating_add(1));
        }
    }
    Ok(())
}
