//! The way to a subscription's source.

use std::sync::Arc;
use std::time::Duration;

use flowx::Cursor;

use super::pump::page_limit;
use super::{Stream, Worker};
use crate::Error;
use crate::patience::Patience;
use crate::source::{Limit, Read, Reader, Source, SourceError, within};

/// A reader that is opened again after each outage.
pub(super) struct Connection {
    source: Arc<dyn Source>,
    key: String,
    reader: Option<Box<dyn Reader>>,
    patience: Patience,
    pub timeout: Duration,
    pub limit: Limit,
}

impl Connection {
    pub fn new(worker: &Worker, stream: &Stream) -> Self {
        let tuning = &worker.flow.config.tuning;
        Self {
            source: stream.source.clone(),
            key: worker.key().to_owned(),
            reader: None,
            patience: Patience::new(format!("{}: the source", worker.flow.label)),
            timeout: tuning.io_timeout,
            limit: page_limit(tuning, &stream.source.traits()).0,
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
        let (timeout, limit) = (self.timeout, self.limit);
        let read = match within(timeout, self.reader().await?.read(after, limit)).await? {
            Read::Page(page) if page.is_empty() => Read::Idle,
            Read::Page(page) if page.entries().next().is_some_and(|first| first.id() <= after.id) => {
                return Err(SourceError::unusable(
                    "the source returned an entry whose id is not above its cursor's",
                ));
            }
            read => read,
        };
        self.patience.succeeded();
        Ok(read)
    }

    pub fn close(&mut self) {
        self.reader = None;
    }

    /// Pauses after an outage. Any other error stops the subscription.
    pub async fn recover(&mut self, error: SourceError) -> Result<(), Error> {
        self.close();
        if error.is_loss() {
            let way_on = "restore the stream, or run `flowx accept-loss` and restart, which marks the windows affected as partial";
            return Err(Error::new(
                error.code().unwrap_or(crate::Code::Trimmed),
                format_args!("`{}`: {error}; {way_on}", self.key),
            ));
        } else if error.code().is_some() {
            return Err(Error::from(error).within(format_args!("`{}`", self.key)));
        }
        self.patience.failed(error).await;
        Ok(())
    }
}
