//! Decides where the records of a trigger with no window are cut.
//!
//! A cut is a window at the watermark, so it is closed by an advance, which is stored first like any other.

use std::time::Duration;

use flowx_engine::windowing::Load;
use tokio::time::Instant;

use super::Driver;
use crate::fault::Fault;

/// A cut is closed after the page that brings it to this size, or once its first record has waited for [`LONGEST`].
const FULL: Load = Load {
    records: 1_000,
    bytes: 1 << 20,
};
const LONGEST: Duration = Duration::from_millis(100);

impl Driver<'_> {
    pub(super) async fn cut_if_due(&mut self) -> Result<(), Fault> {
        if !self.stream.registration.trigger.has_cuts {
            return Ok(());
        }
        let due = self.cut_due.take();
        if self.is_scanning {
            return Ok(());
        }
        let lane = self.state(0);
        if lane.open.records == 0 {
            return Ok(());
        }
        let now = Instant::now();
        let is_full = lane.open.records >= FULL.records || lane.open.bytes >= FULL.bytes;
        let is_last = self.readers[0].at_end || self.source_failure.is_some();
        if is_full || is_last || due.is_some_and(|due| due <= now) {
            let clock = self.term.worker.flow.config.now().as_micros();
            self.advance(0, clock.max(lane.watermark.saturating_add(1)))
                .await?;
        }
        // While entries are read again there is no advance, and the cut stays open.
        if !self.is_scanning {
            self.cut_due = due.filter(|due| *due > now).or(Some(now + LONGEST));
        }
        Ok(())
    }
}
