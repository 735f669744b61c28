//! Reads pages into the bounded channel, and waits out the source's outages.

use std::sync::Arc;
use std::time::Duration;

use flowx::__private::{Decoded, END_OF_TIME, Mark, Registration, WatermarkRule};
use flowx::{Cursor, Page};
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::connection::Connection;
use super::session::Tasks;
use super::{Stream, Worker};
use crate::config::Tuning;
use crate::source::{Limit, Read, SourceError, Traits, within};
use crate::{Config, Error};

/// The channel's capacity is this many pages, so that some are read while others are windowed.
const PAGES: usize = 8;
const LONGEST_WAIT: Duration = Duration::from_secs(1);
/// How far the source's clock may be behind this node's, when `start` or `until` passes.
pub(super) const CLOCK_SKEW: Duration = Duration::from_secs(5);

pub(super) enum Message {
    /// With whether it is as large as a read allows, which means that more is waiting.
    Page(Decoding, bool),
    Watermark(i64),
    /// The reader is at the tail, and has seen nothing for this long.
    Silence(Duration),
    End,
    Stop(Error),
}

/// The scan decodes a page itself, while that is hot in its cache. When it falls behind, pages are
/// decoded on other cores instead, and the channel keeps their order.
pub(super) enum Decoding {
    NotBegun(Page),
    Elsewhere(JoinHandle<Decoded>),
}

/// A message keeps its room in the channel until the scan is done with it.
pub(super) type Channel = mpsc::UnboundedReceiver<(Message, OwnedSemaphorePermit)>;

/// The limit of one read, and how many pages the channel holds.
pub(super) fn page_limit(tuning: &Tuning, traits: &Traits) -> (Limit, usize) {
    let entries = (tuning.channel_capacity / PAGES).min(traits.max_batch).max(traits.min_batch).max(1);
    let pages = (tuning.channel_capacity / entries).clamp(1, PAGES);
    (Limit::new(entries, tuning.channel_bytes / pages), pages)
}

struct Pump {
    connection: Connection,
    registration: Arc<Registration>,
    config: Arc<Config>,
    cursor: Cursor,
    /// The checkpoint's settled place, until the replay has passed it.
    unseen: Option<Cursor>,
    /// A page that was read while finding the start.
    early: Option<Page>,
    obeys_watermarks: bool,
    /// How long the source has been silent, as of when; `None` when it has just spoken or failed.
    silence: Option<(Duration, Instant)>,
    wait: Duration,
    past_until: bool,
    /// The application's runtime, on which pages are decoded.
    decoders: Handle,
    room: Arc<Semaphore>,
}

pub(super) fn spawn(
    worker: &Worker,
    stream: &Stream,
    connection: Connection,
    (mark, early): (&Mark, Option<Page>),
    tasks: &mut Tasks,
) -> Channel {
    let trigger = &stream.registration.trigger;
    let wait = trigger.idle.map_or(LONGEST_WAIT, |idle| Duration::from_micros(idle.unsigned_abs() / 4));
    let room = Arc::new(Semaphore::new(page_limit(&worker.flow.config.tuning, &stream.source.traits()).1));
    let mut pump = Pump {
        connection,
        registration: stream.registration.clone(),
        config: worker.flow.config.clone(),
        cursor: mark.resume.cursor,
        unseen: Some(mark.settled.cursor)
            .filter(|settled| settled.hash.is_some() && settled.id > mark.resume.cursor.id),
        early,
        obeys_watermarks: trigger.watermark == WatermarkRule::Source || worker.flow.interceptor.is_some(),
        silence: None,
        wait: wait.clamp(Duration::from_millis(10), LONGEST_WAIT),
        // A finished backfill needs nothing of the stream, which may have been trimmed past it.
        past_until: trigger.until.is_some() && mark.resume.watermark == END_OF_TIME,
        decoders: Handle::current(),
        room: room.clone(),
    };
    let (channel, messages) = mpsc::unbounded_channel();
    let stops_at_tail = worker.until_caught_up;
    let pumping = async move {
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
    };
    tasks.spawn_on(pumping, &stream.source.runtime().unwrap_or_else(Handle::current));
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
        self.connection.limit.has_room_for_next = self.room.available_permits() > 0;
        let read = match self.early.take() {
            Some(page) => Read::Page(page),
            None => self.connection.read(self.cursor).await?,
        };
        self.check_replay(&read)?;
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

    /// The source vouches only for what follows `resume`. What was read beyond it must still be there too.
    fn check_replay(&mut self, read: &Read) -> Result<(), SourceError> {
        let Some(settled) = self.unseen else { return Ok(()) };
        let is_intact = match read {
            Read::Page(page) if page.end().id >= settled.id => {
                self.unseen = None;
                page.entries().any(|entry| entry.id() == settled.id && Some(entry.hash()) == settled.hash)
            }
            Read::Page(page) => page.end().ordinal < settled.ordinal,
            Read::Watermark(_) => true,
            Read::Idle | Read::End => false,
        };
        if is_intact {
            Ok(())
        } else {
            Err(SourceError::rewound(format_args!(
                "it no longer has the entry {} as that was read",
                settled.id
            )))
        }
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
        let Limit { entries, bytes, .. } = self.connection.limit;
        let is_full = page.len() >= entries || page.bytes() >= bytes / 2;
        let decoding = if page.is_empty() {
            return None;
        } else if self.room.available_permits() >= PAGES / 4 {
            Decoding::NotBegun(page)
        } else {
            let registration = self.registration.clone();
            Decoding::Elsewhere(self.decoders.spawn(async move { registration.decode(page) }))
        };
        Some(Message::Page(decoding, is_full))
    }
}
