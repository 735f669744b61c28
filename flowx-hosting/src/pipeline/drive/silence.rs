//! Tells the engine's idle and optional policy of the readers' silences, and makes the advances that it grants.

use std::time::Duration;

use flowx_engine::trigger::Duty;
use flowx_engine::windowing::{NO_WATERMARK, Pull, Silence};
use flowx_spec::micros;

use super::Driver;
use crate::fault::Fault;
use crate::pipeline::read::STALL;
use crate::pipeline::read::inbox::Backlog;

/// A pull that is confirmed if a read which begins after the request `look` finds nothing.
pub(super) struct PendingPull {
    look: u64,
    pull: Pull,
}

impl Driver<'_> {
    /// Takes a reader's report that it is at the tail. Its read began after `looks` requests to look.
    pub(super) async fn take_silence(
        &mut self,
        lane: usize,
        length: Duration,
        looks: u64,
    ) -> Result<(), Fault> {
        self.checkpointer
            .reach_tail(lane, self.scan.cursor(lane))
            .await?;
        self.acted_through[lane].get_or_insert_default();
        self.following.note_tail(lane, looks);
        self.runner.follow(Backlog::CaughtUp);
        if std::mem::replace(&mut self.backlog, Backlog::CaughtUp) == Backlog::MoreWaiting {
            self.note_progress();
        }
        let term = self.term;
        let watermark = self.state(lane).watermark;
        // The merge, or a flow downstream, needs every share to pass a window.
        let others_wait = term.held.share().duty == Duty::Contribute
            || (term.makes_promises() && term.worker.shares.len() > 1);
        let lead_elsewhere = if others_wait && self.quiet.is_idle_after(lane, micros(length)) {
            term.worker
                .stored_lead(term.fence.share.subscription)
                .await?
        } else {
            NO_WATERMARK
        };
        self.quiet.note_silence(
            lane,
            Silence {
                length: micros(length),
                watermark,
                lead_elsewhere,
            },
        );

        let reader = &mut self.readers[lane];
        reader.at_end = term.worker.job.until_caught_up;
        let confirmed = reader.pending_pull.take_if(|pending| pending.look <= looks);
        let earned = self
            .quiet
            .earned(lane, confirmed.map_or(Pull::NONE, |pending| pending.pull));
        if self.is_worth_advancing(lane, earned) {
            // Silence says nothing if a flow has just been deployed upstream.
            self.poll_upstream().await?;
            return self.advance(lane, earned).await;
        }
        let is_stalled = if self.following.is_chained(lane) {
            self.lacks_relayed_events(lane)
        } else {
            self.scan.first_waiting().is_some_and(|end| end > watermark)
        };
        if length >= STALL && is_stalled {
            self.log_stall(lane, length);
        }
        Ok(())
    }

    /// Asks the reader of each optional or idle lane that holds a window back to read again at once.
    pub(super) fn ask_quiet_lanes_to_look(&mut self) {
        for lane in 0..self.lanes.len() {
            if self.readers[lane].pending_pull.is_some() || !self.quiet.follows_others(lane) {
                continue;
            }
            let outlook = self.scan.outlook(lane);
            let pull = self.quiet.pull(lane, outlook);
            if self.is_worth_advancing(lane, pull.furthest()) {
                let look = self.inboxes.each[lane].looks.ask();
                self.readers[lane].pending_pull = Some(PendingPull { look, pull });
            }
        }
    }

    fn log_stall(&mut self, lane: usize, silence: Duration) {
        if std::mem::replace(&mut self.readers[lane].is_stall_logged, true) {
            return;
        }
        let worker = &self.term.worker;
        let name = &self.stream.registration.trigger.inputs[self.lanes[lane].input].name;
        let input = if name.is_empty() {
            String::new()
        } else {
            format!("the input `{name}` on ")
        };
        let way_on = if self.following.is_chained(lane) {
            "it lacks events that were relayed, so start a host of the flow that emits them, which sends them again, or reset this subscription"
        } else {
            "`idle` or `optional` would let them close"
        };
        tracing::warn!(
            "{}: windows wait for {input}`{}`, which has been silent for {} s; {way_on}",
            worker.flow.label,
            self.stream.address(&worker.flow.config, self.lanes[lane]),
            silence.as_secs()
        );
    }
}
