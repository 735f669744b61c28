//! Tells a server's readers when their streams have grown, over one connection for all of them.
//!
//! A reader that is woken reads, and the read finds out what has happened. So on any trouble the
//! waker wakes every reader, and reports nothing itself.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use flowx::EntryId;
use redis::Pipeline;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::link::{Link, LinkError};
use super::node::Node;
use super::request::Request;
use flowx_connect::SourceError;

/// How long one `XREAD` blocks, and how long when the user may not interrupt it with `CLIENT UNBLOCK`.
const BLOCK: Duration = Duration::from_secs(2);
const SHORT_BLOCK: Duration = Duration::from_millis(50);
/// A round that takes longer than this has lost its connection.
const ROUND_LIMIT: Duration = Duration::from_secs(5);
/// A round costs in proportion to its streams, so rounds begin this far apart for each.
const GAP_PER_STREAM: Duration = Duration::from_micros(50);
/// The pauses between polls of a shard, and between tries after a failure. Each doubles.
const POLL_PAUSES: (Duration, Duration) = (Duration::from_millis(2), Duration::from_millis(200));
const FAILURE_PAUSES: (Duration, Duration) = (Duration::from_millis(20), Duration::from_secs(1));
/// What each stream adds to the longest pause between polls, up to a second in all.
const POLL_PAUSE_PER_STREAM: Duration = Duration::from_millis(2);

/// A reader's interest in what follows `after`. It lasts until either end of `alarm` is dropped.
pub(super) struct Watch {
    pub key: Arc<str>,
    pub after: EntryId,
    /// The key has migrated to this node ahead of its slot.
    pub is_asking: bool,
    /// A page to ask for behind the `XREAD`, and the most bytes to take. Redis serves it as the
    /// `XREAD` ends, which saves the reader a round trip. Only a lone watch gets this.
    pub page: Option<(Request, usize)>,
    /// Carries the replies to the `XREAD` and to that request.
    pub alarm: oneshot::Sender<Vec<u8>>,
}

struct Waker<'a> {
    node: &'a Arc<Node>,
    arrivals: mpsc::UnboundedReceiver<Watch>,
    watches: Vec<Watch>,
    /// With its client id, if the user may unblock it.
    link: Option<(Link, Option<u64>)>,
    poll_pause: Duration,
    has_warned: bool,
}

pub(super) async fn serve(node: &Arc<Node>, arrivals: mpsc::UnboundedReceiver<Watch>) {
    let mut waker = Waker {
        node,
        arrivals,
        watches: Vec::new(),
        link: None,
        poll_pause: POLL_PAUSES.0,
        has_warned: false,
    };
    let mut failure_pause = FAILURE_PAUSES.0;
    while waker.gather().await {
        let gap = GAP_PER_STREAM * waker.watches.len().min(4_096) as u32;
        let next_round = Instant::now() + gap;
        if let Ok(Ok(())) = timeout(ROUND_LIMIT, waker.round(next_round)).await {
            failure_pause = FAILURE_PAUSES.0;
            // A timer would round a shorter gap up to a millisecond, which a few streams need not wait.
            if gap >= Duration::from_millis(1) {
                sleep_until(next_round).await;
            }
        } else {
            waker.watches.clear();
            sleep(failure_pause).await;
            failure_pause = (failure_pause * 2).min(FAILURE_PAUSES.1);
        }
    }
}

impl Waker<'_> {
    /// Takes in new watches and forgets abandoned ones. It waits until there is at least one.
    async fn gather(&mut self) -> bool {
        loop {
            self.watches.retain(|watch| !watch.alarm.is_closed());
            if !self.watches.is_empty() && self.arrivals.is_empty() {
                return true;
            }
            if self.arrivals.recv_many(&mut self.watches, usize::MAX).await == 0 {
                return false;
            }
            self.poll_pause = POLL_PAUSES.0;
        }
    }

    async fn round(&mut self, next_round: Instant) -> Result<(), SourceError> {
        let outcome = if self.node.is_shard {
            self.poll().await?
        } else {
            let (mut link, id) = match self.link.take() {
                Some(open) => open,
                None => self.connect().await?,
            };
            self.block(&mut link, id, next_round)
                .await
                .map(|()| self.link = Some((link, id)))
        };
        if let Err(LinkError::Refused(reply)) = &outcome
            && reply.starts_with("NOPERM")
            && !std::mem::replace(&mut self.has_warned, true)
        {
            let origin = &self.node.dialer.origin;
            tracing::warn!(
                "{origin}: new entries are noticed up to a second late; grant this user XREAD"
            );
        }
        Ok(outcome?)
    }

    async fn connect(&self) -> Result<(Link, Option<u64>), SourceError> {
        let mut link = self.node.dialer.connect(&self.node.address).await?;
        let Ok(id) = link
            .call(redis::pipe().cmd("CLIENT").arg("ID"))
            .await?
            .last::<u64>()
        else {
            return Ok((link, None));
        };
        let is_allowed = link.call(&unblock(id)).await?.check().is_ok();
        Ok((link, is_allowed.then_some(id)))
    }

    /// One `XREAD BLOCK` for every stream. A new watch interrupts it, so that the next includes that too.
    async fn block(
        &mut self,
        link: &mut Link,
        id: Option<u64>,
        next_round: Instant,
    ) -> Result<(), LinkError> {
        // Redis heeds only one id for each key.
        let mut streams = BTreeMap::<&str, EntryId>::new();
        for Watch { key, after, .. } in &self.watches {
            let lowest = streams.entry(key).or_insert(*after);
            *lowest = (*lowest).min(*after);
        }
        let mut read = Pipeline::new();
        let block = if id.is_some() { BLOCK } else { SHORT_BLOCK };
        read.cmd("XREAD")
            .arg("COUNT")
            .arg(1)
            .arg("BLOCK")
            .arg(block.as_millis() as u64)
            .arg("STREAMS");
        read.arg(streams.keys().collect::<Vec<_>>());
        read.arg(streams.values().map(EntryId::to_string).collect::<Vec<_>>());
        let max_bytes = match &self.watches[..] {
            [
                Watch {
                    key,
                    page: Some((request, max_bytes)),
                    ..
                },
            ] => {
                request.add_to(&mut read, key);
                Some(*max_bytes)
            }
            _ => None,
        };

        let call = link.call_within(&read, max_bytes.unwrap_or(usize::MAX));
        let mut late = None;
        let mut call = std::pin::pin!(call);
        let arrival = async {
            late = self.arrivals.recv().await;
            sleep_until(next_round).await;
        };
        let mut replies = tokio::select! {
            biased;
            replies = &mut call => Some(replies),
            () = arrival, if id.is_some() => None,
        };
        self.watches.extend(late);
        // The interruption comes by another connection, and can overtake the `XREAD`.
        let mut pause = POLL_PAUSES.0;
        let replies = loop {
            match (replies, id) {
                (Some(replies), _) => break replies?,
                (None, Some(id)) => drop(self.node.call(&unblock(id)).await),
                (None, None) => {}
            }
            replies = timeout(pause, &mut call).await.ok();
            pause *= 2;
        };
        let mut grown = replies.frames(0).streams_read()?;
        grown.sort_unstable();
        let lone = (max_bytes.is_some() && !grown.is_empty()).then(|| self.watches.remove(0));
        self.watches
            .retain(|watch| grown.binary_search(&watch.key.as_bytes()).is_err());
        if let Some(lone) = lone {
            drop(lone.alarm.send(replies.into_bytes()));
        }
        Ok(())
    }

    /// One `XREAD` cannot span the slots of a cluster, so each stream has its own, in one pipeline.
    async fn poll(&mut self) -> Result<Result<(), LinkError>, SourceError> {
        let mut reads = Pipeline::with_capacity(self.watches.len());
        let mut places = Vec::with_capacity(self.watches.len());
        for Watch {
            key,
            after,
            is_asking,
            ..
        } in &self.watches
        {
            if *is_asking {
                reads.cmd("ASKING");
            }
            places.push(reads.len());
            reads
                .cmd("XREAD")
                .arg("COUNT")
                .arg(1)
                .arg("STREAMS")
                .arg(&**key)
                .arg(after.to_string());
        }
        let replies = self.node.call(&reads).await??;
        let mut places = places.into_iter();
        let mut outcome = Ok(());
        self.watches.retain(|_| {
            match replies
                .frames(places.next().unwrap_or_default())
                .streams_read()
                .map_err(LinkError::from)
            {
                Ok(grown) => return grown.is_empty(),
                Err(LinkError::Redirected(_)) => {}
                Err(error) => outcome = Err(error),
            }
            false
        });
        if outcome.is_ok() {
            sleep(POLL_PAUSES.0).await;
            match timeout(self.poll_pause - POLL_PAUSES.0, self.arrivals.recv()).await {
                Ok(watch) => {
                    self.watches.extend(watch);
                    self.poll_pause = POLL_PAUSES.0;
                }
                Err(_) => {
                    let longest =
                        POLL_PAUSES.1 + POLL_PAUSE_PER_STREAM * self.watches.len().min(400) as u32;
                    self.poll_pause = (self.poll_pause * 2).min(longest);
                }
            }
        }
        Ok(outcome)
    }
}

fn unblock(id: u64) -> Pipeline {
    let mut command = Pipeline::new();
    command.cmd("CLIENT").arg("UNBLOCK").arg(id);
    command
}
