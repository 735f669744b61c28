//! The way to one lane's stream.

use std::sync::Arc;
use std::time::Duration;

use flowx::{Cursor, EventTime};
use flowx_connect::backoff::Backoff;
use flowx_engine::trigger::LaneSpec;
use flowx_journal::status::argument;
use tokio::time::Instant;

use crate::Error;
use crate::journal::StreamAddress;
use crate::observe::{LaneGauge, StreamSize};
use crate::pipeline::spool::SpoolUse;
use crate::pipeline::worker::{Stream, Worker};
use crate::source::{
    Limit, MAX_STATE_BYTES, Read, Reader, Source, SourceError, Traits, read_within, within,
};

/// The channel's capacity is this many pages, so that some are read while others are windowed.
const PAGES: usize = 8;
/// Lanes divide the channel, but smaller pages than this would cost more in round trips than in records.
const LEAST_FOR_A_LANE: Limit = Limit::new(1024, 256 << 10);

/// A reader that is opened again after each outage.
pub(crate) struct LaneStream {
    worker: Arc<Worker>,
    source: Arc<dyn Source>,
    pub lane: LaneSpec,
    pub address: StreamAddress,
    /// Whether other flows emit to it. It then ends when they do, even where the source is finite.
    pub is_chained: bool,
    reader: Option<Box<dyn Reader>>,
    /// What its source has last asked to have kept. Each new reader gets it back.
    pub source_state: Option<String>,
    backoff: Backoff,
    pub gauge: Arc<LaneGauge>,
    pub timeout: Duration,
    pub limit: Limit,
    /// How many of its pages the channel holds.
    pub pages: usize,
}

impl LaneStream {
    pub fn new(
        worker: &Arc<Worker>,
        stream: &Stream,
        lane: LaneSpec,
        gauge: &Arc<LaneGauge>,
        usage: SpoolUse,
    ) -> Self {
        let address = stream.address(&worker.flow.config, lane);
        let source = stream.source(worker, lane.input, usage);
        let (limit, pages) = page_limit(worker, source.traits());
        let subject = if worker.lane_count() == 1 {
            "the source".into()
        } else {
            format!("the source `{address}`")
        };
        Self {
            worker: worker.clone(),
            source,
            lane,
            address,
            is_chained: false,
            reader: None,
            source_state: None,
            backoff: Backoff::shown_in(&gauge.source, format!("{}: {subject}", worker.flow.label)),
            gauge: gauge.clone(),
            timeout: worker.flow.config.tuning.io_timeout,
            limit,
            pages,
        }
    }

    pub async fn reader(&mut self) -> Result<&mut Box<dyn Reader>, SourceError> {
        let reader = match self.reader.take() {
            Some(reader) => reader,
            None => {
                let mut reader = within(self.timeout, self.source.open(&self.address.key)).await?;
                if let Some(state) = &self.source_state {
                    reader.restore(state)?;
                }
                reader
            }
        };
        Ok(self.reader.insert(reader))
    }

    pub async fn read(&mut self, after: Cursor) -> Result<Read, SourceError> {
        let timeout = self.timeout;
        let limit = self.limit;
        let is_unwritten = self.is_chained && self.source.traits().is_finite && after.ordinal == 0;
        let read = match read_within(timeout, self.reader().await?.as_mut(), after, limit).await {
            // A finite source refuses a stream that does not exist, and this one does not until its first event.
            Err(error) if is_unwritten && error.code() == Some(crate::Code::SourceUnusable) => {
                Read::Idle
            }
            read => read?,
        };
        let read = match read {
            Read::End if self.is_chained => Read::Idle,
            Read::Page(page) if page.is_empty() => Read::Idle,
            Read::Page(page)
                if page
                    .entries()
                    .next()
                    .is_some_and(|first| first.id() <= after.id) =>
            {
                return Err(SourceError::unusable(
                    "the source returned an entry whose id is not above its cursor's",
                ));
            }
            read => read,
        };
        self.backoff.succeeded();
        self.note_state()?;
        Ok(read)
    }

    fn note_state(&mut self) -> Result<(), SourceError> {
        let Some(state) = self.reader.as_ref().and_then(|reader| reader.state()) else {
            return Ok(());
        };
        if state.len() > MAX_STATE_BYTES {
            return Err(SourceError::unusable(format_args!(
                "its reader's state has {} bytes, and the limit is 64 KiB",
                state.len()
            )));
        }
        self.source_state = Some(state);
        Ok(())
    }

    pub fn now(&self) -> EventTime {
        self.worker.flow.config.now()
    }

    pub fn source(&self) -> &dyn Source {
        &*self.source
    }

    pub fn size(&self) -> StreamSize {
        let size = self.reader.as_ref().map(|reader| StreamSize {
            extent: reader.extent(),
            lag: reader.lag(),
        });
        size.unwrap_or_default()
    }

    /// Asks for the stream's size and no entries, if the source can tell it. The next read meets any error again.
    pub async fn measure(&mut self) -> Option<StreamSize> {
        self.size().unread(0)?;
        within(self.timeout, self.reader.as_mut()?.earliest())
            .await
            .ok()?;
        Some(self.size())
    }

    /// Pauses after an outage. Any other error stops the subscription.
    pub async fn recover(&mut self, error: SourceError) -> Result<(), Error> {
        self.reader = None;
        if error.is_loss() {
            let way_on = format!(
                "restore the stream, or run `flowx accept-loss {}` and restart, which marks the windows affected as partial",
                argument(&self.worker.flow.label)
            );
            return Err(Error::new(
                error.code().unwrap_or(crate::Code::Trimmed),
                format_args!("`{}`: {error}; {way_on}", self.address),
            ));
        } else if error.code().is_some() {
            return Err(Error::from(error).within(format_args!("`{}`", self.address)));
        }
        // Another node may be able to reach what this one cannot.
        let ttl = self.worker.flow.config.tuning.lease_ttl;
        if self
            .gauge
            .source
            .length()
            .is_some_and(|length| length >= ttl)
        {
            *self.worker.yielding_until() = Some(Instant::now() + 6 * ttl);
        }
        self.backoff.failed(error).await;
        Ok(())
    }
}

/// The limit of one read, and how many pages of one lane the channel holds.
fn page_limit(worker: &Worker, traits: Traits) -> (Limit, usize) {
    let tuning = &worker.flow.config.tuning;
    let lanes = worker.lane_count();
    let own = |whole: usize, least: usize| (whole / lanes).max(least.min(whole));
    let capacity = own(tuning.channel_capacity, LEAST_FOR_A_LANE.entries);
    let least = if lanes == 1 {
        1
    } else {
        capacity.min(LEAST_FOR_A_LANE.entries)
    };
    let entries = (capacity / PAGES)
        .max(least)
        .min(traits.max_batch)
        .max(traits.min_batch)
        .max(1);
    let pages = (capacity / entries).clamp(1, PAGES);
    let bytes = own(tuning.channel_bytes, LEAST_FOR_A_LANE.bytes) / pages;
    (Limit::new(entries, bytes), pages)
}
