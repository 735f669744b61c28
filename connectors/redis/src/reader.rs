//! Reads a stream, and gives out no page before it is proved whole.
//!
//! Usually a page comes in one `MULTI` with the counters that prove it: it reaches the tail, or the stream
//! has lost no entry since the last proof. Otherwise the reader counts entries, behind its cursor or ahead
//! of it, whichever are fewer. A read goes in steps of one request each, so that a long count never
//! looks like a server that hangs.
//!
//! All that the reader knows holds only while each read goes on from the last page. Any other cursor,
//! and any loss, makes it forget.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use flowx::{Cursor, Page};
use redis::Pipeline;

use super::count_ahead::{CountAhead, ProvedPages};
use super::count_behind::{CountBehind, Progress, Trail};
use super::dialer::Hello;
use super::fetcher::{FetchError, Fetched, Fetcher, Order, failure};
use super::link::LinkError;
use super::pace::LastCheck;
use super::page_size::PageSize;
use super::proof::{self, Finding, Trimming};
use super::request::{Extras, Request, Shape};
use super::resp::StreamInfo;
use super::slots::slot_of;
use super::topology::Route;
use super::{Redis, replica};
use flowx_connect::{Earliest, Extent, Limit, Read, Reader, SourceError};

/// How many entries the waker brings. A longer burst takes a read of its own.
const TAIL_COUNT: usize = 128;
/// The longest that one step sleeps.
const PAUSE_STEP: Duration = Duration::from_millis(20);

/// A step gives what the read has found, or `None` if it takes another.
type Step = Result<Option<Read>, Setback>;

/// Why a step failed.
enum Setback {
    /// The reply was cut off, and a smaller one may arrive.
    TooLarge,
    Failed(SourceError),
}

impl From<SourceError> for Setback {
    fn from(error: SourceError) -> Self {
        Self::Failed(error)
    }
}

enum Count {
    /// With the page that waits for it.
    Behind(CountBehind, Page),
    Ahead(CountAhead),
}

/// What the reader has learnt along one run of consecutive reads.
#[derive(Default)]
struct Known {
    /// Where the last page began and ended.
    start: Cursor,
    end: Cursor,
    /// Nothing after the cursor was missing when the stream had lost this many entries.
    whole_at_removed: u64,
    trail: Trail,
    proved_pages: ProvedPages,
    count: Option<Count>,
    last_check: Option<LastCheck>,
}

impl Known {
    /// Keeps what still holds for a read after this cursor.
    fn move_to(&mut self, after: Cursor) {
        let is_in_last_page = (self.start.id < after.id && after.id <= self.end.id)
            && (self.start.ordinal < after.ordinal && after.ordinal < self.end.ordinal);
        if is_in_last_page {
            self.proved_pages.clear();
            self.count = None;
        } else if after != self.end {
            *self = Self::default();
        }
        self.start = after;
        self.end = after;
    }
}

/// Whom a page is for.
#[derive(Clone, Copy)]
enum Purpose {
    Reading,
    Counting,
}

pub(super) struct PageReader {
    redis: Redis,
    key: Arc<str>,
    pages: Fetcher,
    /// Counts have a fetcher of their own, so that they do not spoil a page that was asked for early.
    counts: Fetcher,
    size: PageSize,
    known: Known,
    /// The way that the last page took.
    route: Option<Route>,
    /// The waker has seen the stream change since the counters were read.
    was_woken: bool,
    /// The last read's limit in bytes, if it gave a page and [`TAIL_COUNT`] such entries fit well within that.
    room_at_tail: Option<usize>,
    extent: Option<Extent>,
}

/// A read compares the cursor's own entry, if it has ever been read.
fn extras_after(cursor: Cursor) -> Extras {
    if cursor.hash.is_some() {
        Extras::CountersAndAnchor
    } else {
        Extras::Counters
    }
}

impl PageReader {
    pub fn new(redis: Redis, key: &str) -> Self {
        let key: Arc<str> = key.into();
        Self {
            pages: Fetcher::new(redis.0.topology.clone(), key.clone()),
            counts: Fetcher::new(redis.0.topology.clone(), key.clone()),
            size: PageSize::new(redis.0.ceiling.clone()),
            redis,
            key,
            known: Known::default(),
            route: None,
            was_woken: false,
            room_at_tail: None,
            extent: None,
        }
    }

    async fn step(&mut self, after: Cursor, limit: Limit) -> Step {
        match self.known.count.take() {
            Some(Count::Behind(count, page)) => return self.count_behind(count, page, limit).await,
            Some(Count::Ahead(count)) => return self.count_ahead(count, limit).await,
            None => {}
        }
        if let Some(end) = self.known.proved_pages.pop_front() {
            return self.read_proved(after, end, limit).await;
        }
        if let Some(check) = self.known.last_check {
            if check.is_recent() && check.tail == Some(after.id) && !self.was_woken {
                return self.look_for_entry(after, limit).await;
            } else if let Some(pause) = check.pause() {
                tokio::time::sleep(pause.min(PAUSE_STEP)).await;
                return Ok(None);
            } else if check.is_huge() {
                // One reading of the counters then proves the whole backlog.
                return self.count_ahead(CountAhead::begin(after), limit).await;
            }
        }
        self.read_and_prove(after, limit).await
    }

    async fn read_and_prove(&mut self, after: Cursor, limit: Limit) -> Step {
        let count = self.size.count(limit);
        let shape = Shape {
            count,
            extras: extras_after(after),
        };
        let next = Shape {
            count,
            extras: Extras::CountersAndAnchor,
        };
        let fetched = self
            .fetch(Purpose::Reading, after, shape, Some(next), limit)
            .await?;
        let finding = proof::check(after, &fetched)?;
        let Some(info) = fetched.info else {
            return Ok(Some(Read::Idle));
        };
        if finding == Finding::Unanchored {
            // The places that the reader has passed would vouch for a stream that was rolled back.
            self.known.trail = Trail::default();
        }
        self.known.trail.pass(after, &fetched.page, &info);
        let removed = proof::removed(&info)?;
        match finding {
            Finding::Whole => self.known.whole_at_removed = removed,
            Finding::Uncounted if removed <= self.known.whole_at_removed => {}
            Finding::Uncounted | Finding::Unanchored => {
                let behind = CountBehind::begin(&mut self.known.trail, fetched.page.end(), &info)?;
                self.known.count = Some(match behind {
                    Some(count) => Count::Behind(count, fetched.page),
                    None => Count::Ahead(CountAhead::begin(after)),
                });
                return Ok(None);
            }
        }
        Ok(Some(if fetched.page.is_empty() {
            Read::Idle
        } else {
            Read::Page(fetched.page)
        }))
    }

    async fn count_behind(&mut self, mut count: CountBehind, page: Page, limit: Limit) -> Step {
        let (scout, shape) = count.wants(&self.known.trail, self.size.count(limit));
        let fetched = self
            .fetch(Purpose::Counting, scout, shape, None, limit)
            .await?;
        self.known.count = match count.take(&mut self.known.trail, &fetched)? {
            Progress::Whole { removed } => {
                self.known.whole_at_removed = removed;
                return Ok((page.len() <= limit.entries).then_some(Read::Page(page)));
            }
            Progress::Unfinished => Some(Count::Behind(count, page)),
            Progress::Inconclusive => Some(Count::Ahead(CountAhead::begin(self.known.start))),
        };
        Ok(None)
    }

    async fn count_ahead(&mut self, mut count: CountAhead, limit: Limit) -> Step {
        let (scout, shape) = count.wants(self.size.count(limit));
        let next = Some(shape).filter(|shape| shape.extras == Extras::Nothing);
        let proved_pages = match self
            .fetch(Purpose::Counting, scout, shape, next, limit)
            .await
        {
            // Beginning again after each reply that is cut off, a long count might never end.
            Err(Setback::TooLarge) => None,
            fetched => count.take(&fetched?)?,
        };
        let Some(proved_pages) = proved_pages else {
            self.known.count = Some(Count::Ahead(count));
            return Ok(None);
        };
        self.counts.forget_early_pages();
        self.pages.forget_early_pages();
        self.known.proved_pages = proved_pages;
        Ok(self.known.proved_pages.is_empty().then_some(Read::Idle))
    }

    /// Fetches again a page that a count has proved, and that ends at `end`.
    async fn read_proved(&mut self, after: Cursor, end: Cursor, limit: Limit) -> Step {
        // The counters only keep the lag current here.
        let are_small = self.known.last_check.is_none_or(|check| check.is_small());
        let extras = if are_small {
            Extras::Counters
        } else {
            Extras::Nothing
        };
        let between = |from: Cursor, to: Cursor| Shape {
            count: (to.ordinal.saturating_sub(from.ordinal) as usize)
                .min(limit.entries)
                .max(1),
            extras,
        };
        let next = self
            .known
            .proved_pages
            .front()
            .map(|next| between(end, *next));
        // Whatever goes wrong, the pages that are left no longer begin at the cursor.
        let later_pages = std::mem::take(&mut self.known.proved_pages);
        let fetched = self
            .fetch(Purpose::Reading, after, between(after, end), next, limit)
            .await?;
        if fetched.page.end() != end {
            self.known.last_check = None;
            return Ok(None);
        }
        if let Some(info) = &fetched.info {
            self.known.trail.pass(after, &fetched.page, info);
        }
        self.known.proved_pages = later_pages;
        Ok(Some(Read::Page(fetched.page)))
    }

    /// Sees whether anything follows a cursor that was at the tail, without the counters.
    async fn look_for_entry(&mut self, after: Cursor, limit: Limit) -> Step {
        let shape = Shape {
            count: 1,
            extras: Extras::Nothing,
        };
        let fetched = self
            .fetch(Purpose::Reading, after, shape, None, limit)
            .await?;
        self.was_woken = !fetched.page.is_empty();
        Ok(fetched.page.is_empty().then_some(Read::Idle))
    }

    /// Fetches a page, and notes what it shows of the entries' size and of the stream.
    async fn fetch(
        &mut self,
        purpose: Purpose,
        after: Cursor,
        shape: Shape,
        next: Option<Shape>,
        limit: Limit,
    ) -> Result<Fetched, Setback> {
        let fetcher = match purpose {
            Purpose::Reading => &mut self.pages,
            Purpose::Counting => &mut self.counts,
        };
        let expected_bytes = self.size.expected_bytes(shape.count, limit);
        // A page is asked for early only if its count has stopped growing with the entries seen.
        let next = next.filter(|_| self.size.is_settled(limit));
        self.size.asking(shape.count);
        let fetched = match fetcher
            .fetch(Order {
                after,
                shape,
                next,
                limit,
                expected_bytes,
            })
            .await
        {
            Ok(fetched) => fetched,
            Err(FetchError::Cut(_)) if shape.count > 1 => {
                self.size.shrink();
                return Err(Setback::TooLarge);
            }
            Err(FetchError::Cut(error) | FetchError::Other(error)) => {
                self.size.withdraw();
                return Err(error.into());
            }
        };
        self.size.saw(&fetched);
        if self
            .route
            .as_ref()
            .is_some_and(|last| !Arc::ptr_eq(&last.node, &fetched.route.node))
        {
            // A promoted replica may have lost as many entries, and other ones.
            self.known.whole_at_removed = 0;
        }
        self.route = Some(fetched.route.clone());
        if shape.extras != Extras::Nothing {
            // A count from the head can reach the tail as well, but shows nothing about the cursor.
            let is_from_cursor = after.id >= self.known.start.id;
            let last = fetched
                .page
                .entries()
                .next_back()
                .map_or(after.id, |last| last.id());
            let tail = (fetched.at_tail && is_from_cursor).then_some(last);
            let bytes = fetched.counters_bytes;
            self.known.last_check = Some(LastCheck {
                info: fetched.info,
                bytes,
                at: Instant::now(),
                tail,
            });
            self.extent = proof::extent(fetched.info);
            self.was_woken = false;
        }
        Ok(fetched)
    }

    /// Passes on silence only from a server that would have heard of a new entry.
    async fn hand_over(&mut self, read: Read, limit: Limit) -> Result<Read, SourceError> {
        self.room_at_tail = None;
        if let Read::Page(page) = &read {
            self.known.end = page.end();
            let has_small_counters = self.known.last_check.is_some_and(|check| check.is_small());
            let has_room = has_small_counters && self.size.fits(2 * TAIL_COUNT, limit);
            self.room_at_tail = has_room.then_some(limit.bytes);
        } else if let Some(route) = &self.route {
            replica::check_now_and_then(&route.node).await?;
        }
        Ok(read)
    }

    /// Passes on a loss only from a server that has the last word on the stream.
    async fn confirm(&mut self, loss: SourceError) -> SourceError {
        self.known = Known::default();
        let Some(route) = &self.route else {
            return loss;
        };
        match replica::check(&route.node).await {
            Ok(()) => {
                self.redis
                    .0
                    .topology
                    .confirm(slot_of(&self.key), route, loss)
                    .await
            }
            Err(outage) => outage,
        }
    }

    /// The counters alone. Large ones are not fetched again while they are recent.
    async fn counters(&mut self) -> Result<Option<StreamInfo>, SourceError> {
        if let Some(check) = self.known.last_check.filter(LastCheck::is_recent) {
            return Ok(check.info);
        }
        let ask = |commands: &mut Pipeline, _: &Route| {
            commands.cmd("XINFO").arg("STREAM").arg(&*self.key);
        };
        let replies = match self.redis.call(&self.key, ask).await? {
            Err(LinkError::Refused(reply)) if reply.contains("no such key") => return Ok(None),
            replies => replies.map_err(failure)?,
        };
        let info = StreamInfo::parse(&mut replies.frames(replies.last_index()))
            .map_err(LinkError::from)?;
        let bytes = replies.into_bytes().len();
        if info.is_some_and(|info| info.length > 0) {
            self.size.saw_ends(bytes);
        }
        self.known.last_check = Some(LastCheck {
            info,
            bytes,
            at: Instant::now(),
            tail: None,
        });
        Ok(info)
    }

    async fn trimming(&self) -> Result<Trimming, SourceError> {
        let ask = |commands: &mut Pipeline, _: &Route| _ = Hello::ask(commands);
        let hello = Hello::answer(&self.redis.call(&self.key, ask).await??)?;
        Ok(Trimming::of(hello.field("server"), hello.field("version")))
    }
}

#[async_trait]
impl Reader for PageReader {
    async fn earliest(&mut self) -> Result<Earliest, SourceError> {
        let info = self.counters().await?;
        self.extent = proof::extent(info);
        let has_groups = info.is_some_and(|info| info.groups > 0);
        let trimming = if has_groups {
            self.trimming().await?
        } else {
            Trimming::TakesTheOldest
        };
        proof::earliest(info, trimming)
    }

    fn extent(&self) -> Option<Extent> {
        self.extent
    }

    async fn read(&mut self, after: Cursor, limit: Limit) -> Result<Read, SourceError> {
        self.known.move_to(after);
        loop {
            match self.step(after, limit).await {
                Ok(Some(read)) => return self.hand_over(read, limit).await,
                Err(Setback::Failed(loss)) if loss.is_loss() => {
                    return Err(self.confirm(loss).await);
                }
                Err(Setback::Failed(error)) => return Err(error),
                Ok(None) | Err(Setback::TooLarge) if limit.may_pause => {
                    return Err(SourceError::paused());
                }
                Ok(None) | Err(Setback::TooLarge) => {}
            }
        }
    }

    async fn holds(&mut self, cursor: Cursor, limit: Limit) -> Result<bool, SourceError> {
        let shape = Shape {
            count: 0,
            extras: Extras::CountersAndAnchor,
        };
        let order = Order {
            after: cursor,
            shape,
            next: None,
            limit,
            expected_bytes: 0,
        };
        match self.counts.fetch(order).await {
            Ok(fetched) => Ok(fetched.anchor.is_some() && fetched.anchor == cursor.hash),
            Err(FetchError::Cut(error) | FetchError::Other(error)) => Err(error),
        }
    }

    /// The waker sleeps through a recreated stream, which a later read reports.
    async fn wait(&mut self, after: Cursor, timeout: Duration) -> Result<(), SourceError> {
        let shape = Shape {
            count: TAIL_COUNT,
            extras: extras_after(after),
        };
        let woken = self.pages.wait(
            Request {
                after: after.id,
                shape,
            },
            self.room_at_tail,
        );
        if let Ok(woken) = tokio::time::timeout(timeout, woken).await {
            self.was_woken = true;
            woken?;
        }
        Ok(())
    }
}
