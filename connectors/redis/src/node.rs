//! One server that holds streams, and the pool of connections to it.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use redis::Pipeline;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, watch};

use super::address::Address;
use super::dialer::Dialer;
use super::link::{Link, LinkError, Replies};
use super::waker::{self, Watch};
use flowx_connect::SourceError;

/// How many connections each kind of work may use at once. The pool never has more than their sum.
/// Each kind has its own, so that none can starve another.
const PAGES: usize = 4;
const READ_AHEADS: usize = 2;
const COMMANDS: usize = 2;

pub(super) struct Node {
    pub address: Address,
    pub is_shard: bool,
    pub dialer: Arc<Dialer>,
    /// The way to the node's waker.
    pub watches: mpsc::UnboundedSender<Watch>,
    idle: Mutex<Vec<Link>>,
    pages: Arc<Semaphore>,
    read_aheads: Arc<Semaphore>,
    commands: Arc<Semaphore>,
    is_retired: watch::Sender<bool>,
    /// When it was last seen to be a primary, or to follow one.
    current_at: Mutex<Option<Instant>>,
}

impl Node {
    pub fn start(dialer: &Arc<Dialer>, address: Address, is_shard: bool) -> Arc<Self> {
        let (watches, arrivals) = mpsc::unbounded_channel();
        let node = Arc::new(Self {
            address,
            is_shard,
            dialer: dialer.clone(),
            watches,
            idle: Mutex::default(),
            pages: Arc::new(Semaphore::new(PAGES)),
            read_aheads: Arc::new(Semaphore::new(READ_AHEADS)),
            commands: Arc::new(Semaphore::new(COMMANDS)),
            is_retired: watch::Sender::new(false),
            current_at: Mutex::default(),
        });
        let served = node.clone();
        dialer
            .runtime
            .spawn(async move { served.until_retired(waker::serve(&served, arrivals)).await });
        node
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Link>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Ends its reads and waits, as it is no longer a primary.
    pub fn retire(&self) {
        self.is_retired.send_replace(true);
        self.idle().clear();
    }

    /// After a failure, the idle connections are most likely dead too, or lead to a former primary.
    pub fn distrust(&self) {
        self.idle().clear();
        *self.current_at() = None;
        self.dialer.doubt.notify_one();
    }

    fn current_at(&self) -> MutexGuard<'_, Option<Instant>> {
        self.current_at
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    pub fn note_current(&self) {
        *self.current_at() = Some(Instant::now());
    }

    pub fn was_current_within(&self, time: Duration) -> bool {
        self.current_at().is_some_and(|at| at.elapsed() < time)
    }

    pub fn is_retired(&self) -> bool {
        *self.is_retired.borrow()
    }

    /// `None` if the node is retired first.
    pub async fn until_retired<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut is_retired = self.is_retired.subscribe();
        tokio::select! {
            biased;
            _ = is_retired.wait_for(|is_retired| *is_retired) => None,
            done = work => Some(done),
        }
    }

    pub async fn lease_for_page(self: &Arc<Self>) -> Result<Lease, SourceError> {
        self.lease(&self.pages).await
    }

    /// Runs commands other than a page's. The outer error means that there was no connection to send them on.
    pub async fn call(
        self: &Arc<Self>,
        commands: &Pipeline,
    ) -> Result<Result<Replies, LinkError>, SourceError> {
        let mut lease = self.lease(&self.commands).await?;
        let replies = lease.link.call(commands).await;
        if replies.is_ok() {
            lease.release();
        }
        Ok(replies)
    }

    async fn lease(self: &Arc<Self>, kind: &Arc<Semaphore>) -> Result<Lease, SourceError> {
        let permit = kind
            .clone()
            .acquire_owned()
            .await
            .map_err(SourceError::unavailable)?;
        let suspicion = Suspicion(Some(self.clone()));
        let idle = std::iter::from_fn(|| self.idle().pop())
            .find_map(|mut link| (!link.is_stale()).then_some(link));
        let link = match idle {
            Some(link) => link,
            None => self.dialer.connect(&self.address).await?,
        };
        Ok(Lease {
            link,
            node: self.clone(),
            permit,
            is_ahead: false,
            suspicion,
        })
    }
}

/// A connection from the pool. It goes back only by [`release`](Self::release), so that a call
/// that is cut off leaves no half-read reply behind.
pub(super) struct Lease {
    pub link: Link,
    node: Arc<Node>,
    permit: OwnedSemaphorePermit,
    is_ahead: bool,
    suspicion: Suspicion,
}

impl Lease {
    pub fn release(mut self) {
        self.excuse();
        if !self.node.is_retired() {
            self.node.idle().push(self.link);
        }
    }

    /// From here on, dropping it says nothing against the server.
    pub fn excuse(&mut self) {
        self.suspicion.0 = None;
    }

    /// Undoes [`excuse`](Self::excuse), for another call.
    pub fn resume(&mut self) {
        self.suspicion.0.get_or_insert_with(|| self.node.clone());
    }

    /// Trades its place among the pages for one among the read-aheads, if any is free.
    /// A reader may keep that for as long as it likes, and delays no other.
    pub fn may_read_ahead(&mut self) -> bool {
        if !self.is_ahead
            && let Ok(permit) = self.node.read_aheads.clone().try_acquire_owned()
        {
            self.permit = permit;
            self.is_ahead = true;
        }
        self.is_ahead
    }
}

/// Distrusts the node when a call fails, or hangs until it is dropped.
struct Suspicion(Option<Arc<Node>>);

impl Drop for Suspicion {
    fn drop(&mut self) {
        if let Some(node) = &self.0 {
            node.distrust();
        }
    }
}
