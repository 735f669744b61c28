//! Publishes the outbox, in commit order and at least once.
//!
//! A destination may lose what it has accepted, as Redis does in a promotion. It then loses the end
//! of its history, so if it has the latest events of a name, it has all the earlier ones. The relay
//! asks about that latest receipt on both sides of each publish, since a newer receipt would hide
//! the loss, and now and then while it has nothing to send.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use flowx_engine::intake::PAYLOAD;
use tokio::sync::{Mutex, Notify};
use tokio::time::{sleep, timeout};

use super::session::Session;
use crate::executor::Fault;
use crate::journal::{OutboxEvent, Sent, UNRELAYED_BYTES, Writes};
use crate::rejected::OUTBOX_PREFIX;
use crate::source::{Confirm, Publisher, Receipt, SourceError, within};
use crate::{Config, Error};
use flowx_connect::backoff::{Backoff, Causes};

const BATCH: usize = 256;
/// The pause after a round, so that a busy relay commits once for many events.
const LINGER: Duration = Duration::from_millis(50);
/// How often a relay with nothing to send asks whether its events are still there.
const LOOK_AGAIN: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Relay {
    pub emitted: Arc<Notify>,
    /// Locked for the length of a drain.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The latest receipt for each name; `None` until it has been read, and while it is in doubt.
    receipts: Option<Vec<Sent>>,
    cap_failures: Causes,
}

impl Relay {
    pub async fn run(session: Arc<Session>) -> Result<(), Fault> {
        let relay = &session.relay;
        loop {
            relay.drain(&session).await?;
            sleep(LINGER).await;
            let has_receipts = relay
                .state
                .lock()
                .await
                .receipts
                .as_ref()
                .is_some_and(|latest| !latest.is_empty());
            if has_receipts {
                _ = timeout(LOOK_AGAIN, relay.emitted.notified()).await;
            } else {
                relay.emitted.notified().await;
            }
        }
    }

    /// Returns when the events committed before the call are published.
    pub async fn drain(&self, session: &Session) -> Result<(), Fault> {
        let Some(publisher) = session.worker.flow.config.publisher.as_deref() else {
            return Ok(());
        };
        let mut state = self.state.lock().await;
        let receipts = match state.receipts.take() {
            Some(receipts) => receipts,
            None => {
                session
                    .worker
                    .journal()
                    .await
                    .receipts(session.fence.share)
                    .await?
            }
        };
        let mut round = Round {
            session,
            publisher,
            receipts,
        };
        while round.send_batch(&mut state.cap_failures).await? {}
        state.receipts = Some(round.receipts);
        Ok(())
    }
}

/// The key of the stream to which the outbox's rows of this name go.
fn key_of<'a>(config: &'a Config, name: &'a str) -> &'a str {
    name.strip_prefix(OUTBOX_PREFIX)
        .unwrap_or_else(|| config.key(name))
}

struct Round<'a> {
    session: &'a Session,
    publisher: &'a dyn Publisher,
    receipts: Vec<Sent>,
}

impl Round<'_> {
    /// Returns whether there may be more to send.
    async fn send_batch(&mut self, cap_failures: &mut Causes) -> Result<bool, Fault> {
        self.take_back_what_is_lost().await?;
        let session = self.session;
        let events = session
            .worker
            .journal()
            .await
            .unrelayed(session.fence.share, BATCH)
            .await?;
        let Some((last, _)) = events.last() else {
            return Ok(false);
        };
        let receipts = self.publish(&events).await?;
        if self.take_back_what_is_lost().await? {
            return Ok(true);
        }
        session
            .write(Writes::Relayed {
                last: *last,
                receipts: &receipts,
            })
            .await?;
        for sent in receipts {
            self.receipts.retain(|earlier| earlier.name != sent.name);
            self.receipts.push(sent);
        }
        for name in events
            .iter()
            .map(|(_, event)| &event.name)
            .collect::<BTreeSet<_>>()
        {
            self.cap(name, cap_failures).await?;
        }
        let bytes: usize = events.iter().map(|(_, event)| event.payload.len()).sum();
        Ok(events.len() == BATCH || bytes >= UNRELAYED_BYTES)
    }

    /// Publishes the events stream by stream, in order within each, and gives their receipts.
    async fn publish(&self, events: &[(i64, OutboxEvent)]) -> Result<Vec<Sent>, Error> {
        let config = &self.session.worker.flow.config;
        let mut by_stream: Vec<_> = events.iter().collect();
        by_stream.sort_by_key(|(_, event)| key_of(config, &event.name));
        let mut receipts = Vec::<Sent>::new();
        for run in by_stream.chunk_by(|a, b| a.1.name == b.1.name) {
            let (first, OutboxEvent { name, .. }) = run[0];
            let key = key_of(config, name);
            let payloads: Vec<&[u8]> = run
                .iter()
                .map(|(_, event)| event.payload.as_bytes())
                .collect();
            let publish = || {
                self.publisher
                    .publish(key, PAYLOAD, &payloads, Confirm::WithReceipt)
            };
            if let Some(Receipt(receipt)) = self.until_it_works(key, publish).await? {
                receipts.push(Sent {
                    name: name.clone(),
                    first: *first,
                    receipt,
                });
            }
        }
        Ok(receipts)
    }

    /// Marks the events that their stream has lost as not relayed, and says whether there were any.
    async fn take_back_what_is_lost(&mut self) -> Result<bool, Fault> {
        let session = self.session;
        let mut has_lost = false;
        while let Some(lost) = self.first_lost().await? {
            if !std::mem::replace(&mut has_lost, true) {
                let flow = &session.worker.flow;
                tracing::warn!(
                    "{}: the stream `{}` has lost entries that it had accepted, so those that the journal still has are sent again",
                    flow.label,
                    key_of(&flow.config, &lost.name)
                );
            }
            session.write(Writes::Lost(&lost)).await?;
            self.receipts = session
                .worker
                .journal()
                .await
                .receipts(session.fence.share)
                .await?;
        }
        Ok(has_lost)
    }

    async fn first_lost(&self) -> Result<Option<Sent>, Error> {
        for sent in &self.receipts {
            let key = key_of(&self.session.worker.flow.config, &sent.name);
            let receipt = Receipt(sent.receipt.clone());
            if self
                .until_it_works(key, || self.publisher.has_lost(key, &receipt))
                .await?
            {
                return Ok(Some(sent.clone()));
            }
        }
        Ok(None)
    }

    /// A stream that is too long harms no result, so a cap that fails is only logged.
    async fn cap(&self, name: &str, failures: &mut Causes) -> Result<(), Fault> {
        let worker = &self.session.worker;
        let config = &worker.flow.config;
        let max_len = config
            .tuning
            .max_event_stream_len
            .filter(|_| !name.starts_with(OUTBOX_PREFIX));
        let Some(max_len) = max_len else {
            return Ok(());
        };
        let key = config.key(name);
        let needed_from = worker.journal().await.needed_from(key).await?;
        if let Err(error) = within(
            config.tuning.io_timeout,
            self.publisher.cap(key, max_len, needed_from),
        )
        .await
            && failures.is_news(&error.to_string())
        {
            tracing::warn!(
                "{}: the stream `{key}` was not trimmed to its cap: {error}",
                worker.flow.label
            );
        }
        Ok(())
    }

    /// Waits out an outage. A fault that waiting will not mend stops the subscription, and the events stay in the outbox.
    async fn until_it_works<T, F>(&self, key: &str, call: impl Fn() -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, SourceError>>,
    {
        let flow = &self.session.worker.flow;
        let gauge = &self.session.tenure.seat().gauge.relay;
        let mut backoff = Backoff::shown_in(gauge, format!("{}: relaying events", flow.label));
        loop {
            match within(flow.config.tuning.io_timeout, call()).await {
                Ok(answer) => {
                    backoff.succeeded();
                    return Ok(answer);
                }
                Err(outage) if outage.code().is_none() => backoff.failed(outage).await,
                Err(error) => {
                    return Err(
                        Error::from(error).within(format_args!("events cannot be sent to `{key}`"))
                    );
                }
            }
        }
    }
}
