//! What the driver does for corrections, and for records that are to be skipped.

use flowx_engine::windowing::Verdict;

use super::Driver;
use crate::fault::Fault;
use crate::pipeline::revise::is_revising;

/// A checkpoint is due once so many event ids and windows with late records wait for one.
const MAX_UNSTORED: usize = 250_000;

impl Driver<'_> {
    /// Tells a lane what the journal knows of the records in the page that it has just been given.
    pub(super) async fn look_over_page(&mut self, lane: usize) -> Result<(), Fault> {
        if !self.skipped.is_empty() {
            self.scan.sift(lane, &mut |position, _| {
                if self.skipped.contains(&position) {
                    Verdict::Skip
                } else {
                    Verdict::Keep
                }
            });
        }
        if self.stream.registration.trigger.corrections.is_none() {
            return Ok(());
        }
        let late = self.scan.late_ids(lane);
        if !late.is_empty() {
            let journal = self.term.worker.journal().await;
            let known = journal.closed_ids(self.term.fence.share, &late).await?;
            self.scan.recall(lane, &known);
        }
        Ok(())
    }

    /// The lanes of a merge store their late records with the watermarks that it is about to follow.
    pub(super) async fn look_for_additions(&mut self) -> Result<(), Fault> {
        if self.stream.registration.trigger.corrections.is_none() {
            return Ok(());
        }
        let journal = self.term.worker.journal().await;
        let unrevised = journal.unrevised(self.term.fence.share, 0).await?;
        if let Some(end) = unrevised.first_end {
            self.term.revising.note_additions(end);
        }
        Ok(())
    }

    pub(super) fn has_much_to_store(&self) -> bool {
        self.scan.unstored().items >= MAX_UNSTORED
    }

    /// The highest frontier at which a flow downstream still takes every correction that is on its way.
    pub(super) fn frontier_for_corrections(&self) -> Option<i64> {
        let length = self.stream.registration.trigger.corrections?;
        let unfinished = [
            self.scan.unstored().first_end,
            self.checkpointer.first_deferred_addition(),
            self.term.revising.first_unfinished_end(),
        ];
        let end = unfinished.into_iter().flatten().min()?;
        Some(end.saturating_add(length - 1))
    }

    /// Once all that was read is finished: whether every revision that it allows has run too.
    pub(super) async fn has_settled_revisions(&mut self) -> Result<bool, Fault> {
        if !is_revising(self.term, self.stream) || self.source_failure.is_some() {
            return Ok(true);
        }
        if !std::mem::replace(&mut self.has_asked_to_settle, true) {
            self.scan_is_sound = false;
            self.checkpointer
                .checkpoint(Some(&mut *self.scan), &self.in_flight)
                .await?;
            self.scan_is_sound = true;
            self.term.revising.ask_to_settle(self.stream);
        }
        Ok(self.term.revising.is_settled())
    }
}
