//! Brings pages from the server that has a stream. It proves nothing about them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use flowx::{Cursor, Page};
use redis::Pipeline;
use tokio::sync::oneshot;

use super::link::LinkError;
use super::node::{Lease, Node};
use super::request::{Extras, Request, Shape};
use super::resp::{PageParser, Stop, StreamInfo, guess_last_id};
use super::slots::slot_of;
use super::topology::{Route, Topology};
use super::waker::Watch;
use flowx_connect::{Limit, SourceError};

/// Room for what precedes the entries in a reply.
const HEAD_BYTES: usize = 2048;
/// An older reply could show a tail that the stream has long since passed.
const AHEAD_HOLDS: Duration = Duration::from_secs(1);

/// What to fetch.
#[derive(Clone, Copy)]
pub(super) struct Order {
    pub after: Cursor,
    pub shape: Shape,
    /// What will be wanted next if this page is full, so that it can be asked for early.
    pub next: Option<Shape>,
    pub limit: Limit,
    /// About how large the reply will be.
    pub expected_bytes: usize,
}

impl Order {
    fn request(&self) -> Request {
        Request {
            after: self.after.id,
            shape: self.shape,
        }
    }
}

/// A page as it came.
pub(super) struct Fetched {
    pub page: Page,
    /// `None` if there is no such key, or if the counters were not asked for.
    pub info: Option<StreamInfo>,
    /// The hash of the cursor's own entry, if that was asked for and still exists.
    pub anchor: Option<u64>,
    /// Whether the page has every entry that followed the cursor.
    pub at_tail: bool,
    /// The size of the counters, which come with the stream's first and last entries.
    pub counters_bytes: usize,
    /// The size to expect of the entries that come next, if the reply had any entry.
    pub entry_bytes: Option<usize>,
    pub route: Route,
}

/// Why there is no page.
pub(super) enum FetchError {
    /// The connection ended while the page was on its way, as it does when Redis finds the reply too large.
    Cut(SourceError),
    Other(SourceError),
}

impl From<SourceError> for FetchError {
    fn from(error: SourceError) -> Self {
        Self::Other(error)
    }
}

/// A request that has gone out, and the connection on which its reply comes.
struct Sent {
    request: Request,
    route: Route,
    lease: Lease,
}

/// A parsed reply, and the request that it answers.
struct Reply {
    request: Request,
    parser: PageParser,
    buffer: Vec<u8>,
}

/// What a node's waker has been asked to watch for, and to bring.
struct Watching {
    request: Request,
    node: Arc<Node>,
    rung: oneshot::Receiver<Vec<u8>>,
}

/// The state of a connection after a page.
enum Then {
    Idle,
    Ahead(Request),
    /// The reply passed the limit and the rest of it is unread, or it only looked whole.
    Spoiled,
}

pub(super) struct Fetcher {
    topology: Arc<Topology>,
    key: Arc<str>,
    slot: u16,
    /// A request that has gone out ahead of its fetch, and when.
    ahead: Option<(Sent, Instant)>,
    /// The way that the last fetch took.
    route: Option<Route>,
    /// It outlasts a `wait`, so that the next one costs no request.
    watch: Option<Watching>,
    /// The replies that ended the last `wait`.
    brought: Option<(Watching, Vec<u8>)>,
    /// Redis has refused a read for want of memory, since the reader was last at the tail.
    is_full: bool,
}

impl Fetcher {
    pub fn new(topology: Arc<Topology>, key: Arc<str>) -> Self {
        let slot = slot_of(&key);
        Self {
            topology,
            key,
            slot,
            ahead: None,
            route: None,
            watch: None,
            brought: None,
            is_full: false,
        }
    }

    /// Fetches one page, and follows redirections.
    pub async fn fetch(&mut self, order: Order) -> Result<Fetched, FetchError> {
        let topology = self.topology.clone();
        let mut route = topology.route(self.slot).await?;
        let mut sent = self.take_ahead(&route, &order);
        let reply = loop {
            if let Some(brought) = self.take_brought(&route, &order) {
                break brought;
            }
            let asked = route
                .node
                .until_retired(self.ask(&route, sent.take(), &order))
                .await;
            match asked.ok_or_else(|| topology.outage("the primary has changed"))?? {
                Ok(reply) => break reply,
                Err(LinkError::Redirected(to)) => {
                    route = topology.follow(self.slot, &route, &to).await?
                }
                Err(LinkError::Busy(reply)) if reply.starts_with("OOM") && !self.is_full => {
                    self.is_full = true;
                }
                Err(error @ LinkError::Io(_)) => return Err(FetchError::Cut(error.into())),
                Err(error) => return Err(failure(error).into()),
            }
        };
        self.route = Some(route.clone());
        Ok(reply.into_fetched(order.after, route))
    }

    /// Drops any page that was asked for early, so that the next has exactly the count of its order.
    pub fn forget_early_pages(&mut self) {
        self.ahead = None;
        self.brought = None;
    }

    /// Returns when the stream may have grown past `request`'s cursor. With `max_bytes`, the waker
    /// may bring a reply of up to that size to the request. It is safe to cancel.
    pub async fn wait(
        &mut self,
        request: Request,
        max_bytes: Option<usize>,
    ) -> Result<(), SourceError> {
        self.is_full = false;
        self.ahead = None;
        if self
            .watch
            .as_ref()
            .is_none_or(|watch| watch.request.after != request.after)
        {
            let route = match self.route.take() {
                Some(route) => route,
                None => self.topology.route(self.slot).await?,
            };
            let (alarm, rung) = oneshot::channel();
            let page = max_bytes.map(|max_bytes| (request, max_bytes));
            let key = self.key.clone();
            let watch = Watch {
                key,
                after: request.after,
                is_asking: route.is_asking,
                page,
                alarm,
            };
            // A retired node drops the watch, which rings it.
            drop(route.node.watches.send(watch));
            self.watch = Some(Watching {
                request,
                node: route.node,
                rung,
            });
        }
        if let Some(watch) = &mut self.watch {
            let replies = (&mut watch.rung).await;
            self.brought = self.watch.take().zip(replies.ok());
        }
        Ok(())
    }

    fn take_ahead(&mut self, route: &Route, order: &Order) -> Option<Sent> {
        let (sent, at) = self.ahead.take()?;
        let fits = sent.request.serves(&order.request(), order.limit.entries)
            && at.elapsed() < AHEAD_HOLDS
            && Arc::ptr_eq(&sent.route.node, &route.node);
        fits.then_some(sent)
    }

    /// The page that the waker brought, if it has new entries. Only a request of the reader's own may
    /// find that there are none, or what is wrong.
    fn take_brought(&mut self, route: &Route, order: &Order) -> Option<Reply> {
        let (Watching { request, node, .. }, buffer) = self.brought.take()?;
        let mut parser = PageParser::new(order.after);
        // The reply to the `XREAD` comes first.
        parser.preamble += 1;
        parser
            .parse(&buffer, request.overlap() + 1, order.limit.bytes)
            .ok()?;
        let fits = request.serves(&order.request(), order.limit.entries)
            && Arc::ptr_eq(&node, &route.node);
        (fits && parser.page.len() > request.overlap()).then_some(Reply {
            request,
            parser,
            buffer,
        })
    }

    fn needs_script(&self, request: &Request) -> bool {
        self.is_full && request.shape.extras != Extras::Nothing
    }

    /// `ASKING` holds for a whole transaction, and `EXEC` checks again where the key is.
    fn commands(&self, route: &Route, request: Request) -> Pipeline {
        let mut commands = route.pipeline();
        if self.needs_script(&request) {
            request.add_as_script_to(&mut commands, &self.key);
        } else {
            request.add_to(&mut commands, &self.key);
        }
        // Its reply shows where the page ends without parsing it.
        commands.cmd("PING");
        commands
    }

    /// A parser for the replies to [`commands`](Self::commands).
    fn parser(&self, route: &Route, request: &Request, after: Cursor) -> PageParser {
        let mut parser = PageParser::new(after);
        parser.has_info = request.shape.extras != Extras::Nothing;
        if self.needs_script(request) || !parser.has_info {
            parser.preamble = 0;
        }
        parser.preamble += usize::from(route.is_asking);
        parser
    }

    /// One request to one server, unless it has gone out already. The outer error means that there is no connection.
    async fn ask(
        &mut self,
        route: &Route,
        sent: Option<Sent>,
        order: &Order,
    ) -> Result<Result<Reply, LinkError>, SourceError> {
        let mut sent = match sent {
            Some(sent) => sent,
            None => {
                let mut lease = route.node.lease_for_page().await?;
                lease
                    .link
                    .send(&self.commands(route, order.request()))
                    .await?;
                Sent {
                    request: order.request(),
                    route: route.clone(),
                    lease,
                }
            }
        };
        sent.lease.resume();
        let request = sent.request;
        let mut parser = self.parser(route, &request, order.after);
        let mut buffer = Vec::with_capacity(HEAD_BYTES + order.expected_bytes);
        match self
            .receive(&mut sent, &mut parser, &mut buffer, order)
            .await
        {
            Ok(Then::Idle) => sent.lease.release(),
            Ok(Then::Ahead(next)) => {
                sent.lease.excuse();
                self.ahead = Some((
                    Sent {
                        request: next,
                        ..sent
                    },
                    Instant::now(),
                ));
            }
            Ok(Then::Spoiled) => sent.lease.excuse(),
            Err(error) => {
                // These go on for as long as a migration or an outage does, so they must not cost a connection each.
                if matches!(error, LinkError::Redirected(_) | LinkError::Busy(_)) {
                    sent.lease
                        .link
                        .replies(buffer, parser.preamble + 2, usize::MAX)
                        .await?;
                    sent.lease.release();
                }
                return Ok(Err(error));
            }
        }
        Ok(Ok(Reply {
            request,
            parser,
            buffer,
        }))
    }

    /// Reads and parses one reply. Redis would stand idle during the parse, so when the reply looks
    /// whole and full, the next request goes out first.
    async fn receive(
        &self,
        Sent {
            request,
            route,
            lease,
        }: &mut Sent,
        parser: &mut PageParser,
        buffer: &mut Vec<u8>,
        order: &Order,
    ) -> Result<Then, LinkError> {
        let limit = order.limit;
        let parse = |parser: &mut PageParser, bytes: &[u8]| {
            parser.parse(bytes, request.overlap() + 1, limit.bytes)?;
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
            parser.parse(buffer, 0, 0).is_ok() && parser.total == Some(request.total());
        let may_ask_early = limit.has_room_for_next
            && is_full_page
            && looks_whole(buffer)
            && buffer.len() <= limit.bytes
            && !self.is_full
            && !route.is_asking;
        let next = order.next.filter(|_| may_ask_early);
        let next = next.and_then(|shape| {
            Some(Request {
                after: guess_last_id(buffer)?,
                shape,
            })
        });
        let next = next.filter(|_| lease.may_read_ahead());
        if let Some(next) = next {
            lease.link.send(&self.commands(route, next)).await?;
        }
        let was_whole = match parse(parser, buffer) {
            Err(Stop::Incomplete) => lease
                .link
                .receive(buffer, |bytes| parse(parser, bytes))
                .await
                .map(|()| false)?,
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

impl Reply {
    fn into_fetched(self, after: Cursor, route: Route) -> Fetched {
        let Self {
            request,
            parser,
            buffer,
        } = self;
        let parsed = parser.page.len();
        let is_complete = parser.total == Some(parsed);
        let counters_bytes = parser.head_bytes();
        let mean_bytes = parser.entry_bytes().checked_div(parsed);

        let mut page = parser.page.with_buffer(buffer);
        // A reply that passed the limit has run into larger entries, which the mean would hide.
        let last = page.entries().next_back().filter(|_| !is_complete);
        let last_bytes = last.map(|last| {
            last.fields()
                .map(|(name, value)| name.len() + value.len())
                .sum()
        });
        let anchor = page
            .entries()
            .next()
            .filter(|first| first.id() == after.id)
            .map(|first| first.hash());
        if anchor.is_some() {
            page.drop_first();
        }
        // Where the cursor's own entry is gone, the reply has one more in its place.
        page.truncate(request.shape.count);
        Fetched {
            page,
            info: parser.info,
            anchor,
            at_tail: is_complete && parsed < request.total(),
            counters_bytes,
            entry_bytes: mean_bytes.max(last_bytes),
            route,
        }
    }
}

/// Tells the faults that waiting will not mend from outages.
pub(super) fn failure(error: LinkError) -> SourceError {
    match error {
        LinkError::Refused(reply) if reply.starts_with("WRONGTYPE") => SourceError::unusable(
            "the key holds something that is not a stream; map the source to another key",
        ),
        LinkError::Refused(reply) if reply.starts_with("NOPERM") => {
            SourceError::unusable(format_args!(
                "{reply}; grant this user XINFO, XRANGE, XREAD, MULTI and EXEC on the key, and ASKING on a cluster"
            ))
        }
        other => other.into(),
    }
}
