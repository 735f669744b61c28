//! The way to one lane's stream.

use std::sync::Arc;
use std::time::Duration;

use flowx::Cursor;
use flowx_engine::trigger::LaneSpec;
use tokio::time::Instant;

use super::lane_reader::page_limit;
use super::{Stream, Worker};
use crate::Error;
use crate::source::{Extent, Limit, Read, Reader, Source, SourceError, read_within, within};
use crate::status::{LaneGauge, argument};
use flowx_connect::backoff::Backoff;

/// A reader that is opened again after each outage.
pub(super) struct Connection {
    worker: Arc<Worker>,
    source: Arc<dyn Source>,
    pub lane: LaneSpec,
    key: String,
    reader: Option<Box<dyn Reader>>,
    backoff: Backoff,
    pub gauge: Arc<LaneGauge>,
    pub timeout: Duration,
    pub limit: Limit,
}

impl Connection {
    pub fn new(
        worker: &Arc<Worker>,
        stream: &Stream,
        lane: LaneSpec,
        gauge: &Arc<LaneGauge>,
    ) -> Self {
        let key = worker.key(stream, lane);
        let subject = if worker.lane_count() == 1 {
            "the source".into()
        } else {
            format!("the source `{key}`")
        };
        Self {
            worker: worker.clone(),
            source: stream.source.clone(),
            lane,
            key,
            reader: None,
            backoff: Backoff::shown_in(&gauge.source, format!("{}: {subject}", worker.flow.label)),
            gauge: gauge.clone(),
            timeout: worker.flow.config.tuning.io_timeout,
            limit: page_limit(worker, stream).0,
        }
    }

    pub async fn reader(&mut self) -> Result<&mut Box<dyn Reader>, SourceError> {
        let reader = match self.reader.take() {
            Some(reader) => reader,
            None => within(self.timeout, self.source.open(&self.key)).await?,
        };
        Ok(self.reader.insert(reader))
    }

    pub async fn read(&mut self, after: Cursor) -> Result<Read, SourceError> {
        let timeout = self.timeout;
        let limit = self.limit;
        let read = match read_within(timeout, self.reader().await?.as_mut(), after, limit).await? {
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
        Ok(read)
    }

    pub fn extent(&self) -> Option<Extent> {
        self.reader.as_ref()?.extent()
    }

    /// Asks for the stream's size and no entries, if the source can tell it. The next read meets any error again.
    pub async fn measure(&mut self) -> Option<Extent> {
        let reader = self
            .reader
            .as_mut()
            .filter(|reader| reader.extent().is_some())?;
        within(self.timeout, reader.earliest())
            .await
            .ok()
            .and_then(|_| reader.extent())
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
                format_args!("`{}`: {error}; {way_on}", self.key),
            ));
        } else if error.code().is_some() {
            return Err(Error::from(error).within(format_args!("`{}`", self.key)));
        }
        // Another node may be able to reach what this one cannot.
        let ttl = self.worker.flow.config.tuning.lease_ttl;
        if self
            .gauge
            .source
            .length()
            .is_some_and(|length| length >= ttl)
        {
            *self.worker.ailing_until() = Some(Instant::now() + 6 * ttl);
        }
        self.backoff.failed(error).await;
        Ok(())
    }
}
