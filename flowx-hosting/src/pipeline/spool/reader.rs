//! Reads a spool in pages.
//!
//! How the feed's run stands is looked at before the spool is, and told only at the spool's tail. So the
//! stream is silent, ended or failing only once all that the feed had committed until then has been read.

use std::collections::VecDeque;
use std::time::Duration;

use async_trait::async_trait;
use flowx_connect::feed::{Record, Records};
use tokio::sync::watch;
use tokio::time::timeout;

use super::filler::{Standing, fill};
use super::{SpoolUse, Spooled, failure, spools};
use crate::journal::{Chunk, SpoolMark, SpoolPage};
use crate::source::{Cursor, Earliest, EntryId, Limit, Page, Read, Reader, SourceError};
use crate::tasks::Task;

/// How long a read waits for a busy feed before it says that it goes on.
const PAUSE: Duration = Duration::from_millis(200);

pub(super) struct SpoolReader {
    spooled: Spooled,
    spool: i64,
    standing: watch::Receiver<Standing>,
    taken: watch::Sender<u64>,
    /// Dropping it ends the feed's run.
    _run: Option<Task<()>>,
    /// Consecutive chunks that have been fetched.
    chunks: VecDeque<Chunk>,
    tail: u64,
    last_read: u64,
}

fn id_of(mark: SpoolMark) -> EntryId {
    EntryId::new(mark.arrived, mark.ordinal)
}

/// The ordinal of the record before a chunk's first.
fn before(chunk: &Chunk) -> u64 {
    chunk.last.ordinal - chunk.count
}

impl SpoolReader {
    pub fn new(spooled: Spooled, spool: i64) -> Self {
        let fills = matches!(spooled.usage, SpoolUse::Fill(_));
        let (tell, standing) = watch::channel(if fills {
            Standing::Busy
        } else {
            Standing::CaughtUp
        });
        let taken = watch::Sender::new(0);
        let threads = &spooled.worker.flow.threads;
        let run =
            fills.then(|| threads.spawn(fill(spooled.clone(), spool, tell, taken.subscribe())));
        Self {
            spooled,
            spool,
            standing,
            taken,
            _run: run,
            chunks: VecDeque::new(),
            tail: 0,
            last_read: 0,
        }
    }

    fn memo(&self) -> EntryId {
        EntryId::new(self.spool as u64, 0)
    }

    async fn fetch(&mut self, after: u64, bytes: usize) -> Result<SpoolPage, SourceError> {
        let journal = self.spooled.worker.journal().await;
        let fetched = spools(&*journal)?
            .read_spool(self.spool, after, bytes)
            .await;
        let fetched = fetched.map_err(failure)?;
        self.tail = fetched.tail.ordinal;
        Ok(fetched)
    }

    async fn fetch_chunks(&mut self, after: Cursor, bytes: usize) -> Result<(), SourceError> {
        let fetched = self.fetch(after.ordinal, bytes).await?;
        if after.memo != self.memo() || after.ordinal > fetched.tail.ordinal {
            return Err(SourceError::rewound(
                "the checkpoint is not from this feed's spool",
            ));
        }
        let first = fetched
            .chunks
            .first()
            .map_or(fetched.removed.ordinal, before);
        if first > after.ordinal {
            return Err(SourceError::trimmed(Some(first - after.ordinal)));
        }
        self.chunks = fetched.chunks.into();
        // With nothing left to read, the feed need not wait whatever it has given.
        let taken = self.chunks.back().map(|chunk| chunk.bytes_through);
        self.taken.send_replace(taken.unwrap_or(fetched.tail_bytes));
        Ok(())
    }

    fn page(&self, after: Cursor, limit: Limit) -> Page {
        let mut page = Page::after(after).with_arrival_ids();
        for chunk in &self.chunks {
            let numbered = (before(chunk) + 1..).zip(Records::read(&chunk.body));
            for (ordinal, record) in numbered.skip_while(|(ordinal, _)| *ordinal <= after.ordinal) {
                if page.len() >= limit.entries || (!page.is_empty() && page.bytes() >= limit.bytes)
                {
                    return page;
                }
                self.add(&mut page, EntryId::new(chunk.last.arrived, ordinal), record);
            }
        }
        page
    }

    fn add(&self, page: &mut Page, id: EntryId, record: Record<'_>) {
        page.push(id, record.payload);
        let quoted = || self.spooled.record.with_quoted_decimals(record.payload);
        if let Some(fault) = record.fault {
            page.set_translation(Err(fault));
        } else if let Some(json) = quoted() {
            page.set_translation(Ok(json.as_bytes()));
        }
    }
}

#[async_trait]
impl Reader for SpoolReader {
    async fn earliest(&mut self) -> Result<Earliest, SourceError> {
        let ends = self.fetch(i64::MAX as u64, 0).await?;
        let mut cursor = Cursor::default();
        cursor.id = id_of(ends.removed);
        cursor.ordinal = ends.removed.ordinal;
        cursor.memo = self.memo();
        let mut earliest = Earliest::at(cursor);
        earliest.is_incomplete = ends.removed.ordinal > 0;
        earliest.newest = Some(if ends.tail.ordinal > 0 {
            id_of(ends.tail)
        } else {
            cursor.id
        });
        Ok(earliest)
    }

    async fn read(&mut self, after: Cursor, limit: Limit) -> Result<Read, SourceError> {
        let standing = self.standing.borrow_and_update().clone();
        self.chunks
            .retain(|chunk| chunk.last.ordinal > after.ordinal);
        let is_at_hand = self
            .chunks
            .front()
            .is_some_and(|chunk| before(chunk) <= after.ordinal);
        if !is_at_hand {
            self.fetch_chunks(after, limit.bytes).await?;
        }
        let page = self.page(after, limit);
        self.last_read = page.end().ordinal;
        if !page.is_empty() {
            return Ok(Read::Page(page));
        } else if !self.chunks.is_empty() {
            return Err(SourceError::unusable(
                "its spool is damaged; restore the journal from a backup",
            ));
        }
        match standing {
            Standing::CaughtUp => Ok(Read::Idle),
            Standing::Ended => Ok(Read::End),
            Standing::Failed(error) => Err(error),
            Standing::Busy => {
                _ = timeout(PAUSE, self.standing.changed()).await;
                Err(SourceError::paused())
            }
        }
    }

    fn lag(&self) -> Option<u64> {
        Some(self.tail.saturating_sub(self.last_read))
    }

    /// What another node delivers is found when the time is up.
    async fn wait(&mut self, _after: Cursor, limit: Duration) -> Result<(), SourceError> {
        let news = async {
            tokio::select! {
                _ = self.standing.changed() => {}
                () = self.spooled.configured.delivered.notified() => {}
            }
        };
        _ = timeout(limit, news).await;
        Ok(())
    }
}
