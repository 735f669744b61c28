//! Decides when to write the checkpoint, and which.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use flowx::__private::{Checkpoint, Mark, Scan, Snapshot};
use tokio::time::Instant;

use super::feed::scan_failure;
use super::ledger::{Ledger, UnitId};
use super::session::Session;
use crate::executor::Fault;
use crate::journal::Writes;

/// The pause before a session's first checkpoint. It doubles up to the declared interval, so
/// that faults more frequent than that interval cannot starve the checkpoint.
const FIRST_PAUSE: Duration = Duration::from_millis(20);

pub(super) struct Checkpointer {
    session: Arc<Session>,
    stored: Checkpoint,
    is_fold: bool,
    /// A fold's snapshot, to write once all that was produced before it is done.
    deferred: Option<(UnitId, Mark, Snapshot)>,
    interval: Duration,
    pause: Duration,
    /// When to look again; `None` while nothing has happened.
    pub due: Option<Instant>,
}

impl Checkpointer {
    pub fn new(session: Arc<Session>, stored: Checkpoint, is_fold: bool, interval: Duration) -> Self {
        session.settled_watermark.store(stored.mark.settled.watermark, Ordering::Relaxed);
        Self {
            session,
            stored,
            is_fold,
            deferred: None,
            interval,
            pause: FIRST_PAUSE.min(interval),
            due: None,
        }
    }

    pub fn note_progress(&mut self) {
        self.due.get_or_insert_with(|| Instant::now() + self.pause);
    }

    /// Writes a deferred snapshot if it is ready, and a new checkpoint if one is due.
    pub async fn tend(&mut self, scan: &mut dyn Scan, ledger: &Ledger) -> Result<(), Fault> {
        if self.due.take_if(|due| *due <= Instant::now()).is_some() {
            let began = Instant::now();
            self.checkpoint(Some(scan), ledger).await?;
            // A large snapshot is not worth repeating early.
            self.pause = self.pause.max(began.elapsed() * 50).min(self.interval);
            Ok(())
        } else {
            self.write_deferred(ledger).await
        }
    }

    /// Moves the checkpoint as far as it may go. There is no `scan` when its memory is in doubt.
    pub async fn checkpoint(&mut self, scan: Option<&mut dyn Scan>, ledger: &Ledger) -> Result<(), Fault> {
        self.write_deferred(ledger).await?;
        let held = ledger.oldest().filter(|_| !self.is_fold).cloned();
        let mark = held.or_else(|| scan.as_ref().map(|scan| scan.mark()));
        let Some(mark) = mark.filter(|mark| {
            self.deferred.is_none() && *mark != self.stored.mark && mark.has_reached(&self.stored.mark)
        }) else {
            return Ok(());
        };
        match scan {
            Some(scan) if self.is_fold => {
                scan.measure_gap(&mut self.stored);
                self.deferred = Some((ledger.horizon(), mark, scan.snapshot().map_err(scan_failure)?));
                self.write_deferred(ledger).await
            }
            scan => {
                scan.inspect(|scan| scan.measure_gap(&mut self.stored));
                self.write(mark, &Snapshot::default()).await
            }
        }
    }

    /// After an accepted loss, the stream may end before places that the checkpoint names. No replay would reach them.
    pub async fn reach_tail(&mut self, scan: &mut dyn Scan) -> Result<(), Fault> {
        if !self.stored.reaches_past(scan.position().0) {
            return Ok(());
        }
        self.stored.pull_back(scan.mark().settled.cursor);
        self.session
            .write(Writes::Checkpoint {
                checkpoint: &self.stored,
                snapshot: &Snapshot::default(),
                rebased: false,
            })
            .await?;
        Err(Fault::Rebuild("its checkpoint named lost entries, and was moved back to the tail".into()))
    }

    /// Stores an advance after the last entry taken, and only then applies it.
    pub async fn advance(&mut self, scan: &mut dyn Scan, watermark: i64) -> Result<(), Fault> {
        let (entry, current) = scan.position();
        // While entries are read again, the stored advances are the only ones.
        if watermark > current && !self.stored.reaches_past(entry) {
            self.stored.add_advance(entry, watermark);
            self.session
                .write(Writes::Checkpoint {
                    checkpoint: &self.stored,
                    snapshot: &Snapshot::default(),
                    rebased: false,
                })
                .await?;
            scan.advance(watermark);
            self.note_progress();
        }
        Ok(())
    }

    async fn write_deferred(&mut self, ledger: &Ledger) -> Result<(), Fault> {
        match self.deferred.take_if(|(horizon, ..)| ledger.is_done_before(*horizon)) {
            Some((_, mark, snapshot)) => self.write(mark, &snapshot).await,
            None => Ok(()),
        }
    }

    async fn write(&mut self, mark: Mark, snapshot: &Snapshot) -> Result<(), Fault> {
        self.stored.move_to(mark);
        self.session.write(Writes::Checkpoint { checkpoint: &self.stored, snapshot, rebased: false }).await?;
        self.session.settled_watermark.store(self.stored.mark.settled.watermark, Ordering::Relaxed);
        self.pause = (self.pause * 2).min(self.interval);
        Ok(())
    }
}
