//! Runs a feed into its spool, and holds it back while the spool's reader is far behind.

use std::panic::AssertUnwindSafe;

use async_trait::async_trait;
use flowx_connect::feed::{Batch, Records, Spool, Tap};
use futures_util::FutureExt;
use tokio::sync::watch;

use super::{Spooled, failure, spools};
use crate::journal::FeedRun;
use crate::source::SourceError;

/// How far a feed may be ahead of its reader.
const MAX_AHEAD_BYTES: u64 = 16 << 20;

/// How a run stands. It is sent after each commit.
#[derive(Clone)]
pub(super) enum Standing {
    /// More records may be on their way.
    Busy,
    CaughtUp,
    Ended,
    Failed(SourceError),
}

/// `taken` is how many of the spool's bytes its reader has had.
pub(super) async fn fill(
    spooled: Spooled,
    spool: i64,
    standing: watch::Sender<Standing>,
    taken: watch::Receiver<u64>,
) {
    let running = run(&spooled, spool, standing.clone(), taken);
    standing.send_replace(match AssertUnwindSafe(running).catch_unwind().await {
        Ok(Ok(())) => Standing::Ended,
        Ok(Err(error)) => Standing::Failed(error),
        Err(_) => Standing::Failed(SourceError::unusable(
            "the feed panicked; see the log, and restart",
        )),
    });
}

async fn run(
    spooled: &Spooled,
    spool: i64,
    standing: watch::Sender<Standing>,
    taken: watch::Receiver<u64>,
) -> Result<(), SourceError> {
    let journal = spooled.worker.journal().await;
    let (run, start) = spools(&*journal)?.begin_run(spool).await.map_err(failure)?;
    drop(journal);
    let filler = Filler {
        spooled: spooled.clone(),
        run,
        standing,
        taken,
        given: 0,
        must_write: start.accepts_loss,
    };
    let id = start.token.simple().to_string();
    let mut tap = Tap::new(id, (*spooled.record).clone(), start.notes, Box::new(filler));
    if start.accepts_loss {
        tap = tap.accepting_loss();
    }
    let feed = &spooled.configured.feed;
    feed.run(&mut tap).await?;
    if !feed.traits().is_finite {
        return Err(SourceError::unusable(
            "the feed has ended, although it is not finite",
        ));
    }
    tap.caught_up().await
}

struct Filler {
    spooled: Spooled,
    run: FeedRun,
    standing: watch::Sender<Standing>,
    taken: watch::Receiver<u64>,
    /// How many bytes the spool had at this run's last commit.
    given: u64,
    /// Whether even an empty batch changes the journal: records are staged, or an accepted loss is to be used up.
    must_write: bool,
}

impl Filler {
    /// A quiet feed says again and again that it has caught up, which is worth no transaction.
    fn is_worth_writing(&self, batch: &Batch) -> bool {
        let mut empty = Batch::default();
        empty.is_caught_up = batch.is_caught_up;
        self.must_write || *batch != empty
    }

    async fn write(&mut self, batch: &Batch) -> Result<(), SourceError> {
        let least = self.given.saturating_sub(MAX_AHEAD_BYTES);
        // The reader is gone only when this task is about to be dropped.
        _ = self.taken.wait_for(|taken| *taken >= least).await;
        let journal = self.spooled.worker.journal().await;
        let given = spools(&*journal)?.commit_batch(self.run, batch).await;
        self.given = given.map_err(failure)?;
        self.must_write &= !batch.is_caught_up;
        Ok(())
    }
}

#[async_trait]
impl Spool for Filler {
    async fn stage(&mut self, records: &Records) -> Result<(), SourceError> {
        self.must_write = true;
        self.standing.send_replace(Standing::Busy);
        let journal = self.spooled.worker.journal().await;
        spools(&*journal)?
            .stage(self.run, records)
            .await
            .map_err(failure)
    }

    async fn commit(&mut self, batch: &Batch) -> Result<(), SourceError> {
        let is_news = self.is_worth_writing(batch);
        if is_news {
            self.write(batch).await?;
        }
        // A finite feed is busy until it has ended, or a job that only catches up could stop just before its last windows.
        let is_silent = batch.is_caught_up && !self.spooled.configured.feed.traits().is_finite;
        let now = if is_silent {
            Standing::CaughtUp
        } else {
            Standing::Busy
        };
        self.standing.send_if_modified(|standing| {
            let was_busy = matches!(std::mem::replace(standing, now), Standing::Busy);
            is_news || (was_busy && is_silent)
        });
        Ok(())
    }
}
