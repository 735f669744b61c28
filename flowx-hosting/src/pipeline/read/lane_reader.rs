//! Reads one lane's pages into the bounded channel, and waits out the source's outages.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use flowx::{Cursor, EntryId, Page};
use flowx_engine::intake::PageDecoder;
use flowx_engine::rules::{RuleHistory, Rules};
use flowx_engine::trigger::WatermarkRule;
use flowx_engine::windowing::{END_OF_TIME, LaneCheckpoint};
use futures_util::FutureExt;
use tokio::time::{Instant, timeout};

use super::inbox::{Backlog, Message, Outlet, Room};
use super::{Decoding, LaneStream};
use crate::fault::{Fault, Tasks};
use crate::observe::StreamSize;
use crate::pipeline::worker::{Stream, Worker};
use crate::source::{Limit, Read, SourceError, within};
use crate::tasks::Task;
use crate::{Code, Error};

const LONGEST_WAIT: Duration = Duration::from_secs(1);
/// How long to wait after a page that reached the tail. A read at once would find nothing, and take
/// the processor from the windows that the page closed.
const TAIL_WAIT: Duration = Duration::from_millis(5);
/// How far the source's clock may be behind this node's, when `start` or `until` passes.
pub(crate) const CLOCK_SKEW: Duration = Duration::from_secs(5);

/// How long a reader at the tail waits before it reads again. A new entry wakes it sooner, so this
/// only bounds the time to notice a stream that was replaced, and many lanes can afford to look less often.
fn longest_wait(worker: &Worker) -> Duration {
    LONGEST_WAIT * (worker.lane_count() as u32 / 16).clamp(1, 20)
}

pub(crate) struct LaneReader {
    lane_stream: LaneStream,
    worker: Arc<Worker>,
    decoder: Arc<PageDecoder>,
    /// The trigger's `until`.
    until: Option<i64>,
    cursor: Cursor,
    /// The checkpoint's settled place, until the replay has passed it.
    unseen: Option<Cursor>,
    /// A page that was read while finding the start.
    first_page: Option<Page>,
    obeys_watermarks: bool,
    /// How long the source has been silent, as of when; `None` when it has just spoken or failed.
    silence: Option<(Duration, Instant)>,
    wait: Duration,
    has_just_reached_tail: bool,
    past_until: bool,
    /// Whether the input ends where the stream does now.
    ends_at_tail: bool,
    /// The entry after which the checkpoint says that the input has ended.
    ended_after: Option<EntryId>,
    /// Whether to stop reading at the tail, without ending the input.
    stops_at_tail: bool,
    rules: RuleHistory,
    /// The source's state as the driver last had it.
    sent_state: Option<String>,
    outlet: Outlet,
}

impl LaneReader {
    /// `first_page` is a page that was read while finding the place to start from.
    pub fn new(
        worker: &Arc<Worker>,
        stream: &Stream,
        decoder: Arc<PageDecoder>,
        lane_stream: LaneStream,
        checkpoint: &LaneCheckpoint,
        first_page: Option<Page>,
        outlet: Outlet,
    ) -> Self {
        let trigger = &stream.registration.trigger;
        let input = &trigger.inputs[lane_stream.lane.input];
        let deployed = Rules::of(trigger, lane_stream.lane.input);
        let mark = &checkpoint.mark;
        let longest = longest_wait(worker);
        let wait = input.idle.map_or(longest, |idle| {
            Duration::from_micros(idle.unsigned_abs() / 4)
        });
        lane_stream.gauge.begin(mark.resume.cursor);
        let may_be_asked = input.optional || lane_stream.is_chained;
        Self {
            lane_stream,
            worker: worker.clone(),
            decoder,
            until: trigger.until,
            cursor: mark.resume.cursor,
            unseen: Some(mark.settled.cursor)
                .filter(|settled| settled.hash.is_some() && settled.id > mark.resume.cursor.id),
            first_page,
            obeys_watermarks: input.watermark == WatermarkRule::Source
                || worker.flow.interceptor.is_some(),
            silence: None,
            wait: wait.clamp(Duration::from_millis(10), longest),
            has_just_reached_tail: false,
            sent_state: checkpoint.source_state.clone(),
            // A finished backfill needs nothing of the stream, which may have been trimmed past it.
            past_until: trigger.until.is_some() && mark.resume.watermark == END_OF_TIME,
            ends_at_tail: stream.ends_at_tail,
            ended_after: checkpoint.ended_after().filter(|_| stream.ends_at_tail),
            // The reader of an optional or a chained lane must stay, as the driver may ask it to look again.
            stops_at_tail: worker.job.until_caught_up && !may_be_asked,
            rules: checkpoint
                .rules
                .clone()
                .unwrap_or_else(|| RuleHistory::new(deployed)),

            outlet,
        }
    }

    pub fn spawn(self, tasks: &mut Tasks) {
        let worker = self.worker.clone();
        let own_runtime = self.lane_stream.source().runtime();
        let reading = self.run(2 * longest_wait(&worker));
        tasks.add(match own_runtime {
            Some(runtime) => Task::on(&runtime, reading),
            None => worker.flow.threads.spawn(reading),
        });
    }

    async fn run(mut self, measure_every: Duration) -> Result<(), Fault> {
        while let Some(room) = self.room(measure_every).await {
            let message = AssertUnwindSafe(self.next())
                .catch_unwind()
                .await
                .unwrap_or_else(|_| {
                    Err(Error::new(
                        Code::SourceUnusable,
                        "the source's reader panicked; see the log, and restart",
                    ))
                });
            let message = message.unwrap_or_else(Message::Stop);
            let is_last = matches!(message, Message::End | Message::Stop(_))
                || (self.stops_at_tail && matches!(message, Message::Silence { .. }));
            self.outlet.send(message, room);
            if is_last {
                break;
            }
        }
        Ok(())
    }

    /// Waits for room in the channel, and measures the stream meanwhile. A full channel is just when
    /// the lag grows and unread entries risk being trimmed, so the status must not go stale then.
    async fn room(&mut self, every: Duration) -> Option<Room> {
        loop {
            if let Ok(room) = timeout(every, self.outlet.room()).await {
                return room;
            }
            if let Ok(Some(size)) = AssertUnwindSafe(self.lane_stream.measure())
                .catch_unwind()
                .await
            {
                self.lane_stream
                    .gauge
                    .read(size, None, self.worker.flow.config.now());
            }
        }
    }

    async fn next(&mut self) -> Result<Message, Error> {
        loop {
            match self.try_next().await {
                Ok(Some(message)) => return Ok(message),
                Ok(None) => {}
                Err(error) => {
                    self.silence = None;
                    self.lane_stream.recover(error).await?;
                }
            }
        }
    }

    async fn try_next(&mut self) -> Result<Option<Message>, SourceError> {
        if self.past_until || self.ended_after.is_some_and(|last| self.cursor.id >= last) {
            return Ok(Some(Message::End));
        }
        let at_tail = std::mem::take(&mut self.has_just_reached_tail).then_some(TAIL_WAIT);
        if let Some(wait) = self.silence.map(|_| self.wait).or(at_tail) {
            let limit = wait + self.lane_stream.timeout;
            let reader = self.lane_stream.reader().await?;
            tokio::select! {
                biased;
                () = self.outlet.looks.asked.notified() => {}
                woken = within(limit, reader.wait(self.cursor, wait)) => woken?,
            }
        }
        let until = self.until;
        let looks = self.outlet.looks.count();
        let is_overdue = self.ends_at_tail
            || until.is_some_and(|until| {
                (self.worker.flow.config.now() - CLOCK_SKEW).as_micros() >= until
            });
        self.lane_stream.limit.has_room_for_next = self.outlet.spare() > 0;
        let read = match self.first_page.take() {
            Some(page) => Read::Page(page),
            None => self.lane_stream.read(self.cursor).await?,
        };
        self.check_replay(&read)?;
        Ok(match read {
            Read::Page(page) => self.page(page, until),
            Read::Watermark(watermark) => self
                .obeys_watermarks
                .then(|| Message::Watermark(watermark.as_micros())),
            Read::Idle if !is_overdue => {
                // A hung server or a frozen process is not silence, so a round counts for little more than its wait.
                let silence = self.silence.map_or(Duration::ZERO, |(so_far, as_of)| {
                    so_far
                        + as_of
                            .elapsed()
                            .min(2 * self.wait + Duration::from_millis(100))
                });
                self.silence = Some((silence, Instant::now()));
                self.lane_stream.gauge.read(
                    self.lane_stream.size(),
                    None,
                    self.worker.flow.config.now(),
                );
                Some(Message::Silence {
                    length: silence,
                    looks,
                    source_state: self.changed_state(),
                })
            }
            Read::Idle | Read::End => Some(Message::End),
        })
    }

    /// The source vouches only for what follows `resume`. What was read beyond it must still be there too.
    fn check_replay(&mut self, read: &Read) -> Result<(), SourceError> {
        let Some(settled) = self.unseen else {
            return Ok(());
        };
        let compacts = self.lane_stream.source().traits().compacts;
        let is_intact = match read {
            Read::Page(page) if page.end().id >= settled.id => {
                self.unseen = None;
                let found = page.entries().find(|entry| entry.id() == settled.id);
                found.map_or(compacts, |entry| Some(entry.hash()) == settled.hash)
            }
            Read::Page(page) => compacts || page.end().ordinal < settled.ordinal,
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
        // One page has one set of rules. What is cut off here is read again.
        let (rules, rules_end) = self.rules.at_start_of(&page);
        if let Some(last) = rules_end.into_iter().chain(self.ended_after).min() {
            page.truncate(
                page.entries()
                    .take_while(|entry| entry.id() <= last)
                    .count(),
            );
            self.past_until = page.is_empty();
        }
        let beyond = until.and_then(|until| {
            page.entries()
                .position(|entry| entry.arrival().is_some_and(|at| at.as_micros() >= until))
        });
        if let Some(beyond) = beyond {
            page.truncate(beyond);
            self.past_until = true;
        }
        self.cursor = page.end();
        self.silence = None;
        // Entries beyond `until` will never be read, so they do not count as lag.
        let size = if self.past_until {
            StreamSize::default()
        } else {
            self.lane_stream.size()
        };
        self.lane_stream
            .gauge
            .read(size, Some(&page), self.worker.flow.config.now());
        let Limit { entries, bytes, .. } = self.lane_stream.limit;
        let is_full =
            page.len() >= entries || page.bytes() >= bytes / 2 || size.lag >= Some(entries as u64);
        self.has_just_reached_tail = !is_full && size.unread(self.cursor.ordinal) == Some(0);
        if page.is_empty() {
            return None;
        }
        let decoder = self.decoder.clone();
        let is_driver_behind = is_full && self.outlet.spare() < self.lane_stream.pages.div_ceil(4);
        let decoding = if is_driver_behind {
            Decoding::elsewhere(&self.worker, decoder, page, rules)
        } else {
            Decoding::NotBegun {
                decoder,
                page,
                rules,
            }
        };
        let backlog = if is_full {
            Backlog::MoreWaiting
        } else {
            Backlog::CaughtUp
        };
        Some(Message::Page {
            decoding,
            backlog,
            source_state: self.changed_state(),
        })
    }

    fn changed_state(&mut self) -> Option<String> {
        if self.sent_state == self.lane_stream.source_state {
            return None;
        }
        self.sent_state.clone_from(&self.lane_stream.source_state);
        self.sent_state.clone()
    }
}
