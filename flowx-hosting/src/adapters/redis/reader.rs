//! Reads pages with `XRANGE`, each in one `MULTI` with the `XINFO STREAM` that proves it.

use std::time::Duration;

use async_trait::async_trait;
use flowx::{Cursor, EntryId};
use redis::Pipeline;

use super::Redis;
use super::link::{Link, LinkError};
use super::proof::{self, Found};
use super::resp::{Frames, PageParser, Stop, StreamInfo, guess_last_id};
use crate::source::{Earliest, Limit, Read, Reader, SourceError};

/// How many entries to ask for before their size is known.
const FIRST_COUNT: usize = 128;
/// Room for what precedes the entries in a reply.
const HEAD_BYTES: usize = 2048;

/// Over `maxmemory`, Redis 7 refuses even reads inside `MULTI`, just when the stream most needs
/// draining. This is as atomic and gives the same reply, more slowly.
const PAGE_SCRIPT: &str = "return {redis.pcall('XINFO', 'STREAM', KEYS[1]), redis.call('XRANGE', KEYS[1], ARGV[1], '+', 'COUNT', ARGV[2])}";

#[derive(Clone, Copy)]
struct Request {
    after: EntryId,
    /// 1 if the entry `after` is asked for too.
    overlap: usize,
    count: usize,
}

pub(super) struct PageReader {
    redis: Redis,
    /// Taken out during a call, so that one that is cut off leaves no half-read reply behind.
    link: Option<Link>,
    /// A request that has gone out on `link` ahead of its read.
    ahead: Option<Request>,
    key: String,
    /// How many entries the last page had, and their mean size.
    last_page: Option<(usize, usize)>,
    /// Redis has refused a read for want of memory, since the reader was last at the tail.
    is_full: bool,
}

impl PageReader {
    pub fn new(redis: Redis, link: Link, key: &str) -> Self {
        Self { redis, link: Some(link), ahead: None, key: key.to_owned(), last_page: None, is_full: false }
    }

    /// A connection with no reply outstanding.
    async fn link(&mut self) -> Result<Link, SourceError> {
        match (self.link.take(), self.ahead.take()) {
            (Some(link), None) => Ok(link),
            _ => self.redis.link().await,
        }
    }

    /// Redis builds the whole reply in its own memory, so the count follows the entries' size.
    fn count(&self, limit: Limit) -> usize {
        let by_size = self
            .last_page
            .and_then(|(_, entry_bytes)| limit.bytes.checked_div(entry_bytes + entry_bytes / 8));
        by_size.unwrap_or(FIRST_COUNT).clamp(1, limit.entries.max(1))
    }

    fn commands(&self, Request { after, overlap, count }: Request) -> Pipeline {
        let (mut commands, from) =
            (Pipeline::new(), if overlap == 1 { after.to_string() } else { format!("({after}") });
        if self.is_full {
            commands.cmd("EVAL_RO").arg(PAGE_SCRIPT).arg(1).arg(&self.key).arg(from).arg(count + overlap);
        } else {
            commands.cmd("MULTI").cmd("XINFO").arg("STREAM").arg(&self.key);
            commands
                .cmd("XRANGE")
                .arg(&self.key)
                .arg(from)
                .arg("+")
                .arg("COUNT")
                .arg(count + overlap)
                .cmd("EXEC");
        }
        // Its reply shows where the page ends without parsing it.
        commands.cmd("PING");
        commands
    }

    /// Reads and parses one reply. Redis would stand idle during the parse, so when the reply looks
    /// whole and full, the next request goes out first. If that guess was wrong, the connection is dropped.
    async fn receive(
        &mut self,
        mut link: Link,
        parser: &mut PageParser,
        request: Request,
        limit: Limit,
    ) -> Result<Vec<u8>, LinkError> {
        let (expected, entry_bytes) = self.last_page.unwrap_or((FIRST_COUNT, 0));
        let mut buffer = Vec::with_capacity(
            HEAD_BYTES + (expected.min(request.count) + 3) * (entry_bytes + entry_bytes / 16),
        );
        let parse = |parser: &mut PageParser, bytes: &[u8]| {
            parser.parse(bytes, request.overlap + 1, limit.bytes)?;
            if Some(parser.page.len()) == parser.total && !parser.has_trailer(bytes) {
                Err(Stop::Incomplete)
            } else {
                Ok(())
            }
        };
        let looks_whole = |bytes: &[u8]| bytes.ends_with(b"+PONG\r\n");
        let until_whole = |bytes: &[u8]| match bytes {
            _ if looks_whole(bytes) => Ok(()),
            _ if bytes.ends_with(b"\n") || bytes.len() > limit.bytes || parser.total.is_none() => {
                parse(parser, bytes)
            }
            _ => Err(Stop::Incomplete),
        };
        link.receive(&mut buffer, until_whole).await?;

        let is_full_page =
            parser.parse(&buffer, 0, 0).is_ok() && parser.total == Some(request.count + request.overlap);
        let next = (limit.has_room_for_next
            && is_full_page
            && looks_whole(&buffer)
            && buffer.len() <= limit.bytes
            && !self.is_full)
            .then(|| Some(Request { after: guess_last_id(&buffer)?, overlap: 1, count: self.count(limit) }))
            .flatten();
        if let Some(next) = next {
            link.send(&self.commands(next)).await?;
        }
        let was_whole = match parse(parser, &buffer) {
            Err(Stop::Incomplete) => {
                link.receive(&mut buffer, |bytes| parse(parser, bytes)).await.map(|()| false)?
            }
            parsed => parsed.map(|()| true).map_err(LinkError::from)?,
        };
        // The rest of a reply that passed the limit is dropped with its connection.
        if Some(parser.page.len()) == parser.total && (was_whole || next.is_none()) {
            (self.link, self.ahead) = (Some(link), next);
        }
        Ok(buffer)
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
        // The cursor's own entry is read again, to compare its hash.
        let wanted =
            Request { after: after.id, overlap: usize::from(after.hash.is_some()), count: self.count(limit) };
        let ahead = self.ahead.take_if(|ahead| {
            (ahead.after, ahead.overlap) == (wanted.after, wanted.overlap) && ahead.count <= limit.entries
        });
        let mut link = match (ahead, self.link.take_if(|_| ahead.is_some())) {
            (Some(_), Some(link)) => link,
            _ => self.link().await?,
        };
        if ahead.is_none() {
            link.send(&self.commands(wanted)).await?;
        }
        let request @ Request { overlap, count, .. } = ahead.unwrap_or(wanted);
        let mut parser = PageParser::new(after);
        if self.is_full {
            parser.preamble = 0;
        }
        let buffer = match self.receive(link, &mut parser, request, limit).await {
            Err(LinkError::Busy(reply)) if reply.starts_with("OOM") && !self.is_full => {
                self.is_full = true;
                return self.read(after, limit).await;
            }
            received => received.map_err(failure)?,
        };
        let (total, parsed) = (parser.total.unwrap_or(0), parser.page.len());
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
