//! Reads pages with `XRANGE`, each in one `MULTI` with the `XINFO STREAM` that proves it.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use flowx::{Cursor, EntryId};
use redis::Pipeline;
use tokio::sync::oneshot;

use super::Redis;
use super::link::LinkError;
use super::node::Lease;
use super::proof::{self, Found};
use super::resp::{PageParser, Stop, StreamInfo, guess_last_id};
use super::slots::slot_of;
use super::topology::Route;
use super::waker::Watch;
use crate::source::{Earliest, Extent, Limit, Read, Reader, SourceError};

/// How many entries to ask for before their size is known.
const FIRST_COUNT: usize = 128;
/// Room for what precedes the entries in a reply.
const HEAD_BYTES: usize = 2048;
/// An older reply could show a tail that the stream has long since passed.
const AHEAD_HOLDS: Duration = Duration::from_secs(1);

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

/// A request that has gone out, and the connection on which its reply comes.
struct Sent {
    request: Request,
    route: Route,
    lease: Lease,
}

pub(super) struct PageReader {
    redis: Redis,
    key: Arc<str>,
    slot: u16,
    /// A request that has gone out ahead of its read, and when.
    ahead: Option<(Sent, Instant)>,
    /// The way that the last read took.
    route: Option<Route>,
    /// What the waker watches for. It outlasts a `wait`, so that the next one costs no request.
    watch: Option<(EntryId, oneshot::Receiver<Infallible>)>,
    /// How many entries the last page had, and their mean size.
    last_page: Option<(usize, usize)>,
    /// Redis has refused a read for want of memory, since the reader was last at the tail.
    is_full: bool,
    extent: Option<Extent>,
}

impl PageReader {
    pub fn new(redis: Redis, key: &str) -> Self {
        let (key, slot) = (key.into(), slot_of(key));
        Self {
            redis,
            key,
            slot,
            ahead: None,
            route: None,
            watch: None,
            last_page: None,
            is_full: false,
            extent: None,
        }
    }

    /// Redis builds the whole reply in its own memory, so the count follows the entries' size.
    fn count(&self, limit: Limit) -> usize {
        let by_size = self
            .last_page
            .and_then(|(_, entry_bytes)| limit.bytes.checked_div(entry_bytes + entry_bytes / 8));
        by_size.unwrap_or(FIRST_COUNT).clamp(1, limit.entries.max(1))
    }

    /// `ASKING` holds for a whole transaction, and `EXEC` checks again where the key is.
    fn commands(&self, route: &Route, Request { after, overlap, count }: Request) -> Pipeline {
        let (mut commands, key) = (route.pipeline(), &*self.key);
        let from = if overlap == 1 { after.to_string() } else { format!("({after}") };
        if self.is_full {
            commands.cmd("EVAL_RO").arg(PAGE_SCRIPT).arg(1).arg(key).arg(from).arg(count + overlap);
        } else {
            commands.cmd("MULTI").cmd("XINFO").arg("STREAM").arg(key);
            commands.cmd("XRANGE").arg(key).arg(from).arg("+").arg("COUNT").arg(count + overlap).cmd("EXEC");
        }
        // Its reply shows where the page ends without parsing it.
        commands.cmd("PING");
        commands
    }

    /// One request to one server, unless it has gone out already. The outer error means that there is no connection.
    async fn fetch(
        &mut self,
        route: &Route,
        sent: Option<Sent>,
        (wanted, after, limit): (Request, Cursor, Limit),
    ) -> Result<Result<(Request, PageParser, Vec<u8>), LinkError>, SourceError> {
        let mut sent = match sent {
            Some(sent) => sent,
            None => {
                let mut lease = route.node.lease_for_page().await?;
                lease.link.send(&self.commands(route, wanted)).await?;
                Sent { request: wanted, route: route.clone(), lease }
            }
        };
        sent.lease.resume();
        let (request, mut parser) = (sent.request, PageParser::new(after));
        parser.preamble = if self.is_full { 0 } else { parser.preamble } + usize::from(route.is_asking);
        let (expected, entry_bytes) = self.last_page.unwrap_or((FIRST_COUNT, 0));
        let mut buffer = Vec::with_capacity(
            HEAD_BYTES + (expected.min(request.count) + 3) * (entry_bytes + entry_bytes / 16),
        );
        match self.receive(&mut sent, &mut parser, &mut buffer, limit).await {
            Ok(Then::Idle) => sent.lease.release(),
            Ok(Then::Ahead(next)) => {
                sent.lease.excuse();
                self.ahead = Some((Sent { request: next, ..sent }, Instant::now()));
            }
            Ok(Then::Spoiled) => sent.lease.excuse(),
            Err(error) => {
                // These go on for as long as a migration or an outage does, so they must not cost a connection each.
                if matches!(error, LinkError::Redirected(_) | LinkError::Busy(_)) {
                    sent.lease.link.replies(buffer, parser.preamble + 2).await?;
                    sent.lease.release();
                }
                return Ok(Err(error));
            }
        }
        Ok(Ok((request, parser, buffer)))
    }

    /// Reads and parses one reply. Redis would stand idle during the parse, so when the reply looks
    /// whole and full, the next request goes out first.
    async fn receive(
        &self,
        Sent { request, route, lease }: &mut Sent,
        parser: &mut PageParser,
        buffer: &mut Vec<u8>,
        limit: Limit,
    ) -> Result<Then, LinkError> {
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
        lease.link.receive(buffer, until_whole).await?;

        let is_full_page =
            parser.parse(buffer, 0, 0).is_ok() && parser.total == Some(request.count + request.overlap);
        let next = (limit.has_room_for_next
            && is_full_page
            && looks_whole(buffer)
            && buffer.len() <= limit.bytes
            && !self.is_full
            && !route.is_asking)
            .then(|| Some(Request { after: guess_last_id(buffer)?, overlap: 1, count: self.count(limit) }))
            .flatten()
            .filter(|_| lease.may_read_ahead());
        if let Some(next) = next {
            lease.link.send(&self.commands(route, next)).await?;
        }
        let was_whole = match parse(parser, buffer) {
            Err(Stop::Incomplete) => {
                lease.link.receive(buffer, |bytes| parse(parser, bytes)).await.map(|()| false)?
            }
            parsed => parsed.map(|()| true).map_err(LinkError::from)?,
        };
        Ok(match next {
            _ if Some(parser.page.len()) != parser.total => Then::Spoiled,
            Some(next) if was_whole => Then::Ahead(next),
            Some(_) => Then::Spoiled,
            None => Then::Idle,
        })
    }
}

/// The state of a connection after a page.
enum Then {
    Idle,
    Ahead(Request),
    /// The reply passed the limit and the rest of it is unread, or it only looked whole.
    Spoiled,
}

fn failure(error: LinkError) -> SourceError {
    match error {
        LinkError::Refused(reply) if reply.starts_with("WRONGTYPE") => SourceError::unusable(
            "the key holds something that is not a stream; map the source to another key",
        ),
        LinkError::Refused(reply) if reply.starts_with("NOPERM") => SourceError::unusable(format_args!(
            "{reply}; grant this user XINFO, XRANGE, XREAD, MULTI and EXEC on the key, and ASKING on a cluster"
        )),
        other => other.into(),
    }
}

#[async_trait]
impl Reader for PageReader {
    async fn earliest(&mut self) -> Result<Earliest, SourceError> {
        let ask = |commands: &mut Pipeline, _: &Route| {
            commands.cmd("XINFO").arg("STREAM").arg(&*self.key);
        };
        let info = match self.redis.call(&self.key, ask).await? {
            Err(LinkError::Refused(reply)) if reply.contains("no such key") => None,
            replies => {
                let replies = replies.map_err(failure)?;
                StreamInfo::parse(&mut replies.frames(replies.last_index())).map_err(LinkError::from)?
            }
        };
        self.extent = proof::extent(info);
        proof::earliest(info)
    }

    fn extent(&self) -> Option<Extent> {
        self.extent
    }

    async fn read(&mut self, after: Cursor, limit: Limit) -> Result<Read, SourceError> {
        // The cursor's own entry is read again, to compare its hash.
        let wanted =
            Request { after: after.id, overlap: usize::from(after.hash.is_some()), count: self.count(limit) };
        let mut sent = self.ahead.take().and_then(|(sent @ Sent { request, .. }, at)| {
            let fits = (request.after, request.overlap) == (wanted.after, wanted.overlap)
                && request.count <= limit.entries;
            (fits && at.elapsed() < AHEAD_HOLDS).then_some(sent)
        });
        let topology = self.redis.0.topology.clone();
        let mut route = topology.route(self.slot).await?;
        sent = sent.filter(|sent| Arc::ptr_eq(&sent.route.node, &route.node));
        let (Request { overlap, count, .. }, parser, buffer) = loop {
            let fetch = self.fetch(&route, sent.take(), (wanted, after, limit));
            let fetched = route.node.until_retired(fetch).await;
            match fetched.ok_or_else(|| topology.outage("the primary has changed"))?? {
                Err(LinkError::Redirected(to)) => route = topology.follow(self.slot, &route, &to).await?,
                Err(LinkError::Busy(reply)) if reply.starts_with("OOM") && !self.is_full => {
                    self.is_full = true
                }
                fetched => break fetched.map_err(failure)?,
            }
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
        match proof::check(after, parser.info, &found) {
            Err(loss) if loss.is_loss() => return Err(topology.confirm(self.slot, &route, loss).await),
            checked => checked?,
        }
        (self.route, self.extent) = (Some(route), proof::extent(parser.info));
        page.truncate(count);
        Ok(if page.is_empty() { Read::Idle } else { Read::Page(page) })
    }

    /// The waker sleeps through a recreated stream, which the next read reports.
    async fn wait(&mut self, after: Cursor, timeout: Duration) -> Result<(), SourceError> {
        (self.is_full, self.ahead) = (false, None);
        let woken = async {
            if self.watch.as_ref().is_none_or(|(watched, _)| *watched != after.id) {
                let route = match self.route.take() {
                    Some(route) => route,
                    None => self.redis.0.topology.route(self.slot).await?,
                };
                let (alarm, rung) = oneshot::channel();
                let watch =
                    Watch { key: self.key.clone(), after: after.id, is_asking: route.is_asking, alarm };
                // A retired node drops the watch, which rings it.
                drop(route.node.watches.send(watch));
                self.watch = Some((after.id, rung));
            }
            if let Some((_, rung)) = &mut self.watch {
                drop(rung.await);
            }
            self.watch = None;
            Ok(())
        };
        tokio::time::timeout(timeout, woken).await.unwrap_or(Ok(()))
    }
}
