//! Reads pages with `XRANGE`, each in one `MULTI` with the `XINFO STREAM` that proves it.

use std::time::Duration;

use async_trait::async_trait;
use flowx::Cursor;

use super::Redis;
use super::link::{Link, LinkError};
use super::proof::{self, Found};
use super::resp::{Frames, PageParser, StreamInfo};
use crate::source::{Earliest, Limit, Read, Reader, SourceError};

/// How many entries to ask for before their size is known.
const FIRST_COUNT: usize = 128;
/// Room for what precedes the entries in a reply.
const HEAD_BYTES: usize = 2048;

/// Over `maxmemory`, Redis 7 refuses even reads inside `MULTI`, just when the stream most needs
/// draining. This is as atomic and gives the same reply, more slowly.
const PAGE_SCRIPT: &str = "return {redis.pcall('XINFO', 'STREAM', KEYS[1]), redis.call('XRANGE', KEYS[1], ARGV[1], '+', 'COUNT', ARGV[2])}";

pub(super) struct PageReader {
    redis: Redis,
    /// Taken out during a call, so that one that is cut off leaves no half-read reply behind.
    link: Option<Link>,
    key: String,
    /// How many entries the last page had, and their mean size.
    last_page: Option<(usize, usize)>,
    /// Redis has refused a read for want of memory, since the reader was last at the tail.
    is_full: bool,
}

impl PageReader {
    pub fn new(redis: Redis, link: Link, key: &str) -> Self {
        Self { redis, link: Some(link), key: key.to_owned(), last_page: None, is_full: false }
    }

    async fn link(&mut self) -> Result<Link, SourceError> {
        match self.link.take() {
            Some(link) => Ok(link),
            None => self.redis.link().await,
        }
    }
}

fn failure(error: LinkError) -> SourceError {
    match error {
        LinkError::Refused(reply) if reply.starts_with("WRONGTYPE") => SourceError::unusable(
            "the key holds something that is not a stream; map the source to another key",
        ),
        LinkError::Refused(reply) if reply.starts_with("NOPERM") => SourceError::unusable(format_args!(
            "{reply}; grant this user XINFO, XRANGE, XREAD, MULTI and EXEC on the key"
        )),
        LinkError::Refused(reply) if reply.starts_with("MOVED") => SourceError::unusable(format_args!(
            "another node of the cluster has the key ({reply}); connect to that node"
        )),
        other => other.into(),
    }
}

#[async_trait]
impl Reader for PageReader {
    async fn earliest(&mut self) -> Result<Earliest, SourceError> {
        let mut link = self.link().await?;
        link.send(redis::pipe().cmd("XINFO").arg("STREAM").arg(&self.key)).await?;
        let info = link
            .receive(&mut Vec::new(), |bytes| StreamInfo::parse(&mut Frames::new(bytes, 0)))
            .await
            .map_err(failure)?;
        self.link = Some(link);
        proof::earliest(info)
    }

    async fn read(&mut self, after: Cursor, limit: Limit) -> Result<Read, SourceError> {
        let (expected, entry_bytes) = self.last_page.unwrap_or((FIRST_COUNT, 0));
        // Redis builds the whole reply in its own memory, so the count follows the entries' size.
        let count = limit
            .bytes
            .checked_div(entry_bytes + entry_bytes / 8)
            .unwrap_or(FIRST_COUNT)
            .clamp(1, limit.entries.max(1));
        // The cursor's own entry is read again, to compare its hash.
        let overlap = usize::from(after.hash.is_some());
        let from = if overlap == 1 { after.id.to_string() } else { format!("({}", after.id) };
        let (mut commands, mut parser) = (redis::pipe(), PageParser::new(after));
        if self.is_full {
            commands.cmd("EVAL_RO").arg(PAGE_SCRIPT).arg(1).arg(&self.key).arg(from).arg(count + overlap);
            parser.preamble = 0;
        } else {
            commands.atomic().cmd("XINFO").arg("STREAM").arg(&self.key);
            commands.cmd("XRANGE").arg(&self.key).arg(from).arg("+").arg("COUNT").arg(count + overlap);
        }

        let mut link = self.link().await?;
        link.send(&commands).await?;
        let mut buffer =
            Vec::with_capacity(HEAD_BYTES + (expected.min(count) + 3) * (entry_bytes + entry_bytes / 16));
        match link.receive(&mut buffer, |bytes| parser.parse(bytes, overlap + 1, limit.bytes)).await {
            Err(LinkError::Busy(reply)) if reply.starts_with("OOM") && !self.is_full => {
                self.is_full = true;
                return self.read(after, limit).await;
            }
            received => received.map_err(failure)?,
        }
        let (total, parsed) = (parser.total.unwrap_or(0), parser.page.len());
        // The rest of a reply that passed the limit is dropped with its connection.
        self.link = (parsed == total).then_some(link);
        self.last_page =
            parser.entry_bytes().checked_div(parsed).map(|mean| (parsed, mean)).or(self.last_page);

        let mut page = parser.page.with_buffer(buffer);
        let hash = page.entries().next().filter(|first| first.id() == after.id).map(|first| first.hash());
        if hash.is_some() {
            page.drop_first();
        }
        let found =
            Found { hash, entries: page.len() as u64, at_tail: parsed == total && total < count + overlap };
        proof::check(after, parser.info, &found)?;
        page.truncate(count);
        Ok(if page.is_empty() { Read::Idle } else { Read::Page(page) })
    }

    /// `XREAD` only wakes the reader: it sleeps through a recreated stream, which the next read reports.
    async fn wait(&mut self, after: Cursor, timeout: Duration) -> Result<(), SourceError> {
        self.is_full = false;
        let mut link = self.link().await?;
        let millis = u64::try_from(timeout.as_millis()).unwrap_or(u64::MAX).max(1);
        let mut block = redis::pipe();
        block
            .cmd("XREAD")
            .arg("COUNT")
            .arg(1)
            .arg("BLOCK")
            .arg(millis)
            .arg("STREAMS")
            .arg(&self.key)
            .arg(after.id.to_string());
        link.call(&block).await.map_err(failure)?;
        self.link = Some(link);
        Ok(())
    }
}
