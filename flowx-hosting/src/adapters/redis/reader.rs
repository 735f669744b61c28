//! Reads pages with `XRANGE`, each in one `MULTI` with the `XINFO STREAM` that proves it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use flowx::Cursor;
use redis::Pipeline;
use tokio::sync::oneshot;

use super::Redis;
use super::link::LinkError;
use super::node::{Lease, Node};
use super::proof::{self, Found};
use super::request::Request;
use super::resp::{PageParser, Stop, StreamInfo, guess_last_id};
use super::slots::slot_of;
use super::topology::Route;
use super::waker::Watch;
use crate::source::{Earliest, Extent, Limit, Read, Reader, SourceError};

/// How many entries to ask for before their size is known.
const FIRST_COUNT: usize = 128;
/// How many entries the waker brings. A longer burst takes a read of its own.
const TAIL_COUNT: usize = 128;
/// Room for what precedes the entries in a reply.
const HEAD_BYTES: usize = 2048;
/// An older reply could show a tail that the stream has long since passed.
const AHEAD_HOLDS: Duration = Duration::from_secs(1);

/// A request that has gone out, and the connection on which its reply comes.
struct Sent {
    request: Request,
    route: Route,
    lease: Lease,
}

/// What a node's waker has been asked to watch for, and to bring.
struct Watching {
    request: Request,
    node: Arc<Node>,
    rung: oneshot::Receiver<Vec<u8>>,
}

pub(super) struct PageReader {
    redis: Redis,
    key: Arc<str>,
    slot: u16,
    /// A request that has gone out ahead of its read, and when.
    ahead: Option<(Sent, Instant)>,
    /// The way that the last read took.
    route: Option<Route>,
    /// It outlasts a `wait`, so that the next one costs no request.
    watch: Option<Watching>,
    /// The replies that ended the last `wait`.
    brought: Option<(Watching, Vec<u8>)>,
    /// The last read's limit in bytes, if it gave a page and [`TAIL_COUNT`] such entries fit well within that.
    room_at_tail: Option<usize>,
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
            brought: None,
            room_at_tail: None,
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
    fn commands(&self, route: &Route, request: Request) -> Pipeline {
        let mut commands = route.pipeline();
        if self.is_full {
            request.add_as_script_to(&mut commands, &self.key);
        } else {
            request.add_to(&mut commands, &self.key);
        }
        // Its reply shows where the page ends without parsing it.
        commands.cmd("PING");
        commands
    }

    /// The page that the waker brought, if it has new entries. Only a read of its own may find that
    /// there are none, or what is wrong.
    fn take_brought(
        &mut self,
        route: &Route,
        (wanted, after, limit): (Request, Cursor, Limit),
    ) -> Option<(Request, PageParser, Vec<u8>)> {
        let (Watching { request, node, .. }, buffer) = self.brought.take()?;
        let mut parser = PageParser::new(after);
        parser.preamble += 1;
        parser.parse(&buffer, request.overlap + 1, limit.bytes).ok()?;
        let fits = request.serves(&wanted, limit.entries) && Arc::ptr_eq(&node, &route.node);
        (fits && parser.page.len() > request.overlap).then_some((request, parser, buffer))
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
                    sent.lease.link.replies(buffer, parser.preamble + 2, usize::MAX).await?;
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
        let wanted = Request::after(after, self.count(limit));
        let mut sent = self.ahead.take().and_then(|(sent, at)| {
            (sent.request.serves(&wanted, limit.entries) && at.elapsed() < AHEAD_HOLDS).then_some(sent)
        });
        let topology = self.redis.0.topology.clone();
        let mut route = topology.route(self.slot).await?;
        sent = sent.filter(|sent| Arc::ptr_eq(&sent.route.node, &route.node));
        let (Request { overlap, count, .. }, parser, buffer) = loop {
            if let Some(brought) = self.take_brought(&route, (wanted, after, limit)) {
                break brought;
            }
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
        self.room_at_tail = (!page.is_empty() && self.count(limit) >= 2 * TAIL_COUNT).then_some(limit.bytes);
        Ok(if page.is_empty() { Read::Idle } else { Read::Page(page) })
    }

    /// The waker sleeps through a recreated stream, which the next read reports.
    async fn wait(&mut self, after: Cursor, timeout: Duration) -> Result<(), SourceError> {
        (self.is_full, self.ahead) = (false, None);
        let woken = async {
            if self.watch.as_ref().is_none_or(|watch| watch.request.after != after.id) {
                let route = match self.route.take() {
                    Some(route) => route,
                    None => self.redis.0.topology.route(self.slot).await?,
                };
                let (alarm, rung) = oneshot::channel();
                let (request, is_asking) = (Request::after(after, TAIL_COUNT), route.is_asking);
                let page = self.room_at_tail.map(|max_bytes| (request, max_bytes));
                let watch = Watch { key: self.key.clone(), after: after.id, is_asking, page, alarm };
                // A retired node drops the watch, which rings it.
                drop(route.node.watches.send(watch));
                self.watch = Some(Watching { request, node: route.node, rung });
            }
            if let Some(watch) = &mut self.watch {
                let replies = (&mut watch.rung).await;
                self.brought = self.watch.take().zip(replies.ok());
            }
            Ok(())
        };
        tokio::time::timeout(timeout, woken).await.unwrap_or(Ok(()))
    }
}
