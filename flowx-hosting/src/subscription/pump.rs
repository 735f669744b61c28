//! Reads pages into the bounded channel, and waits out the source's outages.

use std::sync::Arc;
use std::time::Duration;

use flowx::__private::{Decoded, Registration, WatermarkRule};
use flowx::{Cursor, Page};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::session::Tasks;
use super::{Stream, Worker};
use crate::config::Tuning;
use crate::patience::Patience;
use crate::source::{Limit, Read, Reader, Source, SourceError, Traits, within};
use crate::{Config, Error};

/// The channel's capacity is this many pages, so that some are read while others are windowed.
const PAGES: usize = 8;
const LONGEST_WAIT: Duration = Duration::from_secs(1);
/// How far the source's clock may be behind this node's, when `until` passes in silence.
const CLOCK_SKEW: Duration = Duration::from_secs(5);

pub(super) enum Message {
    /// Pages decode concurrently, and the channel keeps their order.
    Page(JoinHandle<Decoded>),
    Watermark(i64),
    /// The reader is at the tail, and has seen nothing for this long.
    Silence(Duration),
    End,
    Stop(Error),
}

/// A message keeps its room in the channel until the scan is done with it.
pub(super) type Channel = mpsc::UnboundedReceiver<(Message, OwnedSemaphorePermit)>;

/// The limit of one read, and how many pages the channel holds.
fn page_limit(tuning: &Tuning, traits: &Traits) -> (Limit, usize) {
    let entries = (tuning.channel_capacity / PAGES).min(traits.max_batch).max(traits.min_batch).max(1);
    let pages = (tuning.channel_capacity / entries).clamp(1, PAGES);
    (Limit::new(entries, tuning.channel_bytes / pages), pages)
}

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

    /// Pauses after an outage. Any other error stops the subscription.
    pub async fn recover(&mut self, error: SourceError) -> Result<(), Error> {
        self.reader = None;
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

struct Pump {
    connection: Connection,
    registration: Arc<Registration>,
    config: Arc<Config>,
    cursor: Cursor,
    /// A page that was read while finding the start.
    early: Option<Page>,
    obeys_watermarks: bool,
    /// How long the source has been silent, as of when; `None` when it has just spoken or failed.
    silence: Option<(Duration, Instant)>,
    wait: Duration,
    past_until: bool,
}

pub(super) fn spawn(
    worker: &Worker,
    stream: &Stream,
    connection: Connection,
    (cursor, early): (Cursor, Option<Page>),
    tasks: &mut Tasks,
) -> Channel {
    let trigger = &stream.registration.trigger;
    let wait = trigger.idle.map_or(LONGEST_WAIT, |idle| Duration::from_micros(idle.unsigned_abs() / 4));
    let mut pump = Pump {
        connection,
        registration: stream.registration.clone(),
        config: worker.flow.config.clone(),
        cursor,
        early,
        obeys_watermarks: trigger.watermark == WatermarkRule::Source || worker.flow.interceptor.is_some(),
        silence: None,
        wait: wait.clamp(Duration::from_millis(10), LONGEST_WAIT),
        past_until: false,
    };
    let room = Arc::new(Semaphore::new(page_limit(&pump.config.tuning, &stream.source.traits()).1));
    let (channel, messages) = mpsc::unbounded_channel();
    let stops_at_tail = worker.until_caught_up;
    tasks.spawn(async move {
        // Room comes first: no read is issued without it.
        while let Ok(permit) = room.clone().acquire_owned().await {
            let message = pump.next().await.unwrap_or_else(Message::Stop);
            let is_last = matches!(message, Message::End | Message::Stop(_))
                || (stops_at_tail && matches!(message, Message::Silence(_)));
            if channel.send((message, permit)).is_err() || is_last {
                break;
            }
        }
        Ok(())
    });
    messages
}

impl Pump {
    async fn next(&mut self) -> Result<Message, Error> {
        loop {
            match self.try_next().await {
                Ok(Some(message)) => return Ok(message),
                Ok(None) => {}
                Err(error) => {
                    self.silence = None;
                    self.connection.recover(error).await?;
                }
            }
        }
    }

    async fn try_next(&mut self) -> Result<Option<Message>, SourceError> {
        if self.past_until {
            return Ok(Some(Message::End));
        }
        if self.silence.is_some() {
            let limit = self.wait + self.connection.timeout;
            within(limit, self.connection.reader().await?.wait(self.cursor, self.wait)).await?;
        }
        let until = self.registration.trigger.until;
        let is_overdue = until.is_some_and(|until| (self.config.now() - CLOCK_SKEW).as_micros() >= until);
        let read = match self.early.take() {
            Some(page) => Read::Page(page),
            None => self.connection.read(self.cursor).await?,
        };
        Ok(match read {
            Read::Page(page) => self.page(page, until),
            Read::Watermark(watermark) => {
                self.obeys_watermarks.then(|| Message::Watermark(watermark.as_micros()))
            }
            Read::Idle if !is_overdue => {
                // A hung server or a frozen process is not silence, so a round counts for little more than its wait.
                let silence = self.silence.map_or(Duration::ZERO, |(so_far, as_of)| {
                    so_far + as_of.elapsed().min(2 * self.wait + Duration::from_millis(100))
                });
                self.silence = Some((silence, Instant::now()));
                Some(Message::Silence(silence))
            }
            Read::Idle | Read::End => Some(Message::End),
        })
    }

    fn page(&mut self, mut page: Page, until: Option<i64>) -> Option<Message> {
        let beyond = until.and_then(|until| {
            page.entries().position(|entry| entry.arrival().is_some_and(|at| at.as_micros() >= until))
        });
        if let Some(beyond) = beyond {
            page.truncate(beyond);
            self.past_until = true;
        }
        (self.cursor, self.silence) = (page.end(), None);
        let registration = self.registration.clone();
        (!page.is_empty()).then(|| Message::Page(tokio::spawn(async move { registration.decode(page) })))
    }
}
