//! Proves that a partition's log still goes on from a cursor.

use std::ops::Range;
use std::time::Duration;

use flowx::{Cursor, Page};
use flowx_connect::SourceError;
use rdkafka::Message;
use tokio::time::sleep;

use super::feed::Polled;
use super::{AFTER_DOUBT, BUSY, PartitionReader, Run};
use crate::message::push;
use crate::topic::offset_after;

/// A broker may be this far behind on which topics exist.
const SECOND_LOOK: Duration = Duration::from_secs(1);

impl PartitionReader {
    /// Begins to read after a cursor. `None` if the partition does not exist yet.
    pub(super) async fn begin(&mut self, after: Cursor) -> Result<Option<Run>, SourceError> {
        let next = offset_after(after)?;
        loop {
            let Some(offsets) = self.log_reaching(next).await? else {
                return Ok(None);
            };
            let needed = if self.gap.start == next {
                next.max(self.gap.end)
            } else {
                next
            };
            if offsets.start > needed {
                return Err(SourceError::trimmed(None));
            }
            let mut run = Run {
                after: after.id,
                held: None,
                first_end: offsets.end,
                is_at_tail: false,
                heard_at: None,
            };
            self.reached = next.max(offsets.start);
            let Some(hash) = after.hash.filter(|_| offsets.contains(&(next - 1))) else {
                self.feed()?.begin_at(self.reached).await?;
                return Ok(Some(run));
            };
            if self.check_record(next - 1, hash, &mut run).await? {
                return Ok(Some(run));
            }
            sleep(AFTER_DOUBT).await;
        }
    }

    /// The log's offsets, which end at `next` or later.
    async fn log_reaching(&mut self, next: i64) -> Result<Option<Range<i64>>, SourceError> {
        let reaches = |offsets: &Option<Range<i64>>| {
            offsets.as_ref().map_or(0, |offsets| offsets.end) >= next
        };
        let mut offsets = self.measure().await?;
        if !reaches(&offsets) {
            sleep(SECOND_LOOK).await;
            offsets = self.measure().await?;
        }
        if reaches(&offsets) {
            return Ok(offsets);
        }
        // What was known of this log says nothing of another.
        self.gap = 0..0;
        Err(match offsets {
            Some(offsets) => SourceError::rewound(format_args!(
                "its log ends at offset {}, and was read up to {next}",
                offsets.end
            )),
            None => SourceError::rewound("the topic or its partition no longer exists"),
        })
    }

    /// Reads the record at an offset again, and compares it. Returns `false` if the log came into doubt meanwhile.
    async fn check_record(
        &mut self,
        offset: i64,
        hash: u64,
        run: &mut Run,
    ) -> Result<bool, SourceError> {
        let feed = self.feed()?;
        feed.begin_at(offset).await?;
        let found = loop {
            match feed.poll()? {
                Polled::Record(record) => break Some(record.detach()),
                Polled::Tail => break None,
                Polled::Doubt => return Ok(false),
                Polled::Nothing => {}
            }
            feed.wait(BUSY).await;
        };
        let is_same = match found {
            Some(record) if record.offset() == offset => {
                let mut page = Page::after(Cursor::default());
                push(&mut page, &record);
                page.end().hash == Some(hash)
            }
            later => {
                if later.is_none() {
                    run.is_at_tail = true;
                    self.reached = run.first_end;
                }
                run.held = later;
                self.may_be_compacted().await?
            }
        };
        if is_same {
            return Ok(true);
        }
        Err(SourceError::rewound(format_args!(
            "it no longer has the record at offset {offset} as that was read"
        )))
    }

    async fn may_be_compacted(&self) -> Result<bool, SourceError> {
        let policy = self
            .cluster
            .topic_setting(&self.partition.topic, "cleanup.policy")
            .await?;
        Ok(policy.is_none_or(|policy| policy.contains("compact")))
    }
}
