//! Reads one partition, and proves that nothing was lost before what it gives.
//!
//! Offsets have gaps, from transactions and compaction, so a gap proves nothing. Whenever reading
//! begins or is in doubt, the log must instead reach from the cursor on, and still have the record before that.

mod feed;
mod proof;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use flowx::{Cursor, EntryId, Page};
use flowx_connect::{Earliest, Limit, Read, Reader, Seek, SourceError};
use rdkafka::Message;
use rdkafka::message::OwnedMessage;
use tokio::time::{Instant, sleep};

use crate::cluster::Cluster;
use crate::message::push;
use crate::registry::{Registry, framed};
use crate::topic::{Partition, cursor_before, offset_after};
use feed::{Feed, Polled};

/// While records keep coming within this time, the broker is not asked whether there are more.
const BUSY: Duration = Duration::from_millis(100);
/// How old the end of the log may be, for the lag.
const MEASURE_EVERY: Duration = Duration::from_secs(1);
/// Each change of the state costs a write of the checkpoint.
const STATE_EVERY: Duration = Duration::from_secs(5);
const AFTER_DOUBT: Duration = Duration::from_millis(50);

pub(crate) struct PartitionReader {
    cluster: Arc<Cluster>,
    registry: Option<Arc<Registry>>,
    partition: Partition,
    /// It is made for the first read.
    feed: Option<Arc<Feed>>,
    /// `None` until reading has begun, and after any doubt.
    run: Option<Run>,
    /// The end of the log, and when that was asked.
    end: Option<(i64, Instant)>,
    /// The offset after all that has been given or passed over.
    reached: i64,
    /// Offsets at the tail that have no record, so that retention may take them with no loss.
    gap: Range<i64>,
    /// The gap as the host has it, and since when.
    state: Option<(String, Option<Instant>)>,
}

/// Reading that goes on from a proved place.
struct Run {
    /// The entry that was given last.
    after: EntryId,
    /// A record that has been polled, and not yet given.
    held: Option<OwnedMessage>,
    /// The end of the log as the feed began, which it has passed once it finds the tail.
    first_end: i64,
    /// Whether the feed has found the tail since its last record.
    is_at_tail: bool,
    heard_at: Option<Instant>,
}

impl PartitionReader {
    pub fn new(
        cluster: Arc<Cluster>,
        registry: Option<Arc<Registry>>,
        partition: Partition,
    ) -> Self {
        Self {
            cluster,
            registry,
            partition,
            feed: None,
            run: None,
            end: None,
            reached: 0,
            gap: 0..0,
            state: None,
        }
    }

    fn feed(&mut self) -> Result<Arc<Feed>, SourceError> {
        let feed = match self.feed.take() {
            Some(feed) => feed,
            None => Arc::new(Feed::new(&self.cluster, &self.partition)?),
        };
        Ok(self.feed.insert(feed).clone())
    }

    /// The log's offsets now; `None` if the partition does not exist.
    async fn measure(&mut self) -> Result<Option<Range<i64>>, SourceError> {
        if !self.cluster.has(&self.partition).await? {
            return Ok(None);
        }
        let offsets = self.cluster.offsets(&self.partition).await?;
        self.end = Some((offsets.end, Instant::now()));
        Ok(Some(offsets))
    }

    /// Reads on. `None` if the place has to be proved again.
    async fn read_on(
        &mut self,
        run: &mut Run,
        after: Cursor,
        limit: Limit,
    ) -> Result<Option<Read>, SourceError> {
        let feed = self.feed()?;
        let mut page = Page::after(after);
        // The end of the log, once this read has asked for it.
        let mut end = None;
        loop {
            self.give_held(run, &mut page).await?;
            if !self.fill(&feed, run, &mut page, limit)? {
                return Ok(None);
            }
            if !page.is_empty() {
                return Ok(Some(Read::Page(page)));
            }
            if run.held.is_some() {
                continue;
            }
            self.reached = self.reached.max(feed.position().unwrap_or(0));
            match end {
                None if run.heard_at.is_some_and(|at| at.elapsed() < BUSY) => feed.wait(BUSY).await,
                None => match self.measure().await? {
                    Some(offsets) if offsets.end >= self.reached => {
                        end = Some((offsets.end, Instant::now()))
                    }
                    _ => return Ok(None),
                },
                Some((end, _)) if self.reached >= end => {
                    self.note_gap(offset_after(after)?);
                    return Ok(Some(Read::Idle));
                }
                // Compaction can leave empty batches at the end, which the position does not pass. Beginning again does.
                Some((_, asked)) if run.is_at_tail && asked.elapsed() > MEASURE_EVERY => {
                    return Ok(None);
                }
                Some(_) => feed.wait(BUSY).await,
            }
        }
    }

    /// Adds what has been fetched to a page. Returns `false` if the log is in doubt.
    fn fill(
        &mut self,
        feed: &Feed,
        run: &mut Run,
        page: &mut Page,
        limit: Limit,
    ) -> Result<bool, SourceError> {
        while run.held.is_none()
            && page.len() < limit.entries
            && (page.is_empty() || page.bytes() < limit.bytes)
        {
            let record = match feed.poll()? {
                Polled::Record(record) => record,
                Polled::Tail => {
                    run.is_at_tail = true;
                    self.reached = self.reached.max(run.first_end);
                    continue;
                }
                Polled::Nothing => break,
                Polled::Doubt => return Ok(false),
            };
            run.is_at_tail = false;
            if !self.give(&record, page) {
                run.held = Some(record.detach());
            }
        }
        Ok(true)
    }

    /// Adds a record to a page, unless its schema has to be fetched first.
    fn give(&mut self, record: &impl Message, page: &mut Page) -> bool {
        let frame = self
            .registry
            .as_ref()
            .and_then(|registry| Some((registry, framed(record.payload()?)?)));
        match frame {
            None => push(page, record),
            Some((registry, (id, data))) => {
                let Some(format) = registry.known(id) else {
                    return false;
                };
                push(page, record);
                format.translate(page, id, data);
            }
        }
        self.reached = record.offset() + 1;
        true
    }

    async fn give_held(&mut self, run: &mut Run, page: &mut Page) -> Result<(), SourceError> {
        let Some(record) = run.held.take() else {
            return Ok(());
        };
        while !self.give(&record, page) {
            if let Some((registry, (id, _))) = self
                .registry
                .as_ref()
                .zip(record.payload().and_then(framed))
            {
                registry.fetch(id).await?;
            }
        }
        Ok(())
    }

    fn note_gap(&mut self, from: i64) {
        if self.reached <= from {
            return;
        }
        self.gap = from..self.reached;
        let text = format!("{from}..{}", self.reached);
        let is_due = |(stored, since): &(String, Option<Instant>)| {
            *stored != text && since.is_none_or(|since| since.elapsed() >= STATE_EVERY)
        };
        if self.state.as_ref().is_none_or(is_due) {
            self.state = Some((text, Some(Instant::now())));
        }
    }
}

#[async_trait]
impl Reader for PartitionReader {
    async fn earliest(&mut self) -> Result<Earliest, SourceError> {
        let offsets = self.measure().await?.unwrap_or_default();
        let mut earliest = Earliest::at(cursor_before(offsets.start));
        earliest.is_incomplete = offsets.start > 0;
        earliest.newest = Some(cursor_before(offsets.end).id);
        Ok(earliest)
    }

    async fn seek(&mut self, to: Seek) -> Result<Option<Cursor>, SourceError> {
        // The end is asked for first, so that a record which arrives meanwhile is not skipped.
        let Some(offsets) = self.measure().await? else {
            return Ok(Some(Cursor::default()));
        };
        let found = match to {
            Seek::Arrival(time) => {
                self.cluster
                    .offset_at(
                        &self.partition,
                        time.as_micros().saturating_add(999).div_euclid(1_000),
                    )
                    .await?
            }
            Seek::Tail => None,
        };
        Ok(Some(cursor_before(found.unwrap_or(offsets.end))))
    }

    async fn read(&mut self, after: Cursor, limit: Limit) -> Result<Read, SourceError> {
        let is_busy = self
            .run
            .as_ref()
            .and_then(|run| run.heard_at)
            .is_some_and(|at| at.elapsed() < BUSY);
        if (is_busy || self.lag() > Some(0))
            && self
                .end
                .is_none_or(|(_, asked)| asked.elapsed() >= MEASURE_EVERY)
        {
            self.measure().await?;
        }
        loop {
            // It is put back only after a success, so a read that fails or is cut off leaves a doubt.
            let run = match self.run.take().filter(|run| run.after == after.id) {
                Some(run) => Some(run),
                None => self.begin(after).await?,
            };
            let Some(mut run) = run else {
                return Ok(Read::Idle);
            };
            let Some(read) = self.read_on(&mut run, after, limit).await? else {
                sleep(AFTER_DOUBT).await;
                continue;
            };
            if let Read::Page(page) = &read {
                run.after = page.end().id;
                run.heard_at = Some(Instant::now());
            }
            self.run = Some(run);
            return Ok(read);
        }
    }

    /// It counts offsets, and so also the markers of transactions and what compaction has removed.
    fn lag(&self) -> Option<u64> {
        self.end
            .map(|(end, _)| (end - self.reached).max(0).cast_unsigned())
    }

    fn state(&self) -> Option<String> {
        self.state.as_ref().map(|(text, _)| text.clone())
    }

    fn restore(&mut self, state: &str) -> Result<(), SourceError> {
        let gap = state
            .split_once("..")
            .and_then(|(from, to)| Some(from.parse().ok()?..to.parse().ok()?));
        self.gap = gap.unwrap_or_default();
        self.state = Some((state.to_owned(), None));
        Ok(())
    }

    async fn wait(&mut self, _after: Cursor, timeout: Duration) -> Result<(), SourceError> {
        match &self.feed {
            Some(feed) => feed.wait(timeout).await,
            None => sleep(timeout).await,
        }
        Ok(())
    }
}
