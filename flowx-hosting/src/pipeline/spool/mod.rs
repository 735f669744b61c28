//! Makes a feed readable as a stream. The feed [fills](filler) a spool in the journal, and a [reader] pages through that.
//!
//! A record's id is its time of arrival in milliseconds and its ordinal. A cursor's memo is its spool's id.

mod filler;
mod inbox;
mod reader;

use std::sync::Arc;

use async_trait::async_trait;
use flowx_connect::rows::RowType;
pub(crate) use inbox::listen;
use reader::SpoolReader;

use super::worker::Worker;
use crate::config::ConfiguredFeed;
use crate::journal::{Spools, Store, StoreError};
use crate::source::{Reader, Release, Source, SourceError, Traits};

/// The connection in the address of a feed. No real connection can have this name.
pub(crate) const FEED_CONNECTION: &str = "a feed";

/// Whose spool is opened, and what for.
#[derive(Clone, Copy)]
pub(crate) enum SpoolUse {
    /// The holder of this subscription's lease runs the feed.
    Fill(i64),
    /// Its successor only looks at what is there.
    Inspect(i64),
}

/// One subscription's spool of one feed.
#[derive(Clone)]
pub(super) struct Spooled {
    pub worker: Arc<Worker>,
    pub configured: Arc<ConfiguredFeed>,
    pub record: Arc<RowType>,
    pub usage: SpoolUse,
    /// Whether finished records stay for the `retention`, so that a repair or a cutover can read them again.
    pub keeps_finished: bool,
}

fn spools(store: &dyn Store) -> Result<&dyn Spools, SourceError> {
    let spools = store.spools();
    spools.ok_or_else(|| SourceError::unusable("this journal cannot hold the records of a feed"))
}

fn failure(error: StoreError) -> SourceError {
    match error {
        StoreError::Fatal(error) => SourceError::unusable(error),
        outage => SourceError::unavailable(format_args!("its spool in the journal: {outage}")),
    }
}

#[async_trait]
impl Source for Spooled {
    fn traits(&self) -> Traits {
        self.configured.feed.traits().of_spool()
    }

    async fn open(&self, feed: &str) -> Result<Box<dyn Reader>, SourceError> {
        let (SpoolUse::Fill(subscription) | SpoolUse::Inspect(subscription)) = self.usage;
        let has_history = self.configured.feed.traits().has_history;
        let journal = self.worker.journal().await;
        let spool = spools(&*journal)?
            .open_spool(subscription, feed, has_history)
            .await;
        Ok(Box::new(SpoolReader::new(
            self.clone(),
            spool.map_err(failure)?,
        )))
    }

    async fn release(&self, _feed: &str, release: Release<'_>) -> Result<(), SourceError> {
        let spool = release.settled.memo.major() as i64;
        let config = &self.worker.flow.config;
        let expired = (config.now() - config.tuning.retention).as_millis();
        let journal = self.worker.journal().await;
        let released = spools(&*journal)?.release_spool(
            spool,
            release.resume.ordinal,
            release.settled.ordinal,
            if self.keeps_finished {
                expired
            } else {
                i64::MAX
            },
        );
        released.await.map_err(failure)
    }
}
