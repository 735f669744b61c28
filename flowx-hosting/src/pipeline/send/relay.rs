//! Publishes the outbox, in commit order and at least once.
//!
//! A destination may lose what it has accepted, as Redis does in a promotion. It then loses the end
//! of its history, so if it has the latest events of a name, it has all the earlier ones. The relay
//! asks about that latest receipt on both sides of each publish, since a newer receipt would hide
//! the loss, and now and then while it has nothing to send.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use flowx_connect::backoff::{Backoff, Causes};
use flowx_engine::chain::split_stamp;
use tokio::sync::Mutex;
use tokio::time::timeout;

use crate::Error;
use crate::destination::{Contents, Destination};
use crate::fault::Fault;
use crate::journal::{OutboxEvent, Sent, StreamAddress, UNRELAYED_BYTES, Writes};
use crate::pipeline::term::Term;
use crate::source::{Publisher, Receipt, SourceError, Stamped, within};

const BATCH: usize = 256;
/// How often a relay with nothing to send asks whether its events are still there.
const LOOK_AGAIN: Duration = Duration::from_secs(5);

pub(crate) struct Relay {
    term: Arc<Term>,
    /// Locked for the length of a drain.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The latest receipt for each destination; `None` until it has been read, and while it is in doubt.
    receipts: Option<Vec<Sent>>,
    cap_failures: Causes,
}

/// A destination, as this host reaches it.
struct Target {
    destination: Destination,
    address: StreamAddress,
    publisher: Arc<dyn Publisher>,
}

impl Relay {
    pub fn new(term: Arc<Term>) -> Self {
        Self {
            term,
            state: Mutex::default(),
        }
    }

    pub async fn run(self: Arc<Self>) -> Result<(), Fault> {
        loop {
            self.drain().await?;
            self.term.linger().await;
            let has_receipts = self
                .state
                .lock()
                .await
                .receipts
                .as_ref()
                .is_some_and(|latest| !latest.is_empty());
            if has_receipts {
                _ = timeout(LOOK_AGAIN, self.term.outbox.emitted.notified()).await;
            } else {
                self.term.outbox.emitted.notified().await;
            }
        }
    }

    /// Returns when the events committed before the call are published.
    pub async fn drain(&self) -> Result<(), Fault> {
        let mut state = self.state.lock().await;
        let mut receipts = match state.receipts.take() {
            Some(receipts) => receipts,
            None => self.stored_receipts().await?,
        };
        while self
            .send_batch(&mut receipts, &mut state.cap_failures)
            .await?
        {}
        state.receipts = Some(receipts);
        Ok(())
    }

    async fn stored_receipts(&self) -> Result<Vec<Sent>, Fault> {
        Ok(self
            .term
            .worker
            .journal()
            .await
            .receipts(self.term.fence.share)
            .await?)
    }

    /// Finds where the outbox's rows of this name go.
    fn target(&self, name: &str) -> Result<Target, Error> {
        let config = &self.term.worker.flow.config;
        let destination = Destination::of_stored(name);
        let address = destination.address(config);
        let publisher = config
            .publisher_of(destination.connection.as_deref())
            .map_err(|missing| {
                missing.error(format_args!(
                    "the journal has unsent events for `{address}`"
                ))
            })?;
        Ok(Target {
            destination,
            address,
            publisher,
        })
    }

    /// Returns whether there may be more to send.
    async fn send_batch(
        &self,
        receipts: &mut Vec<Sent>,
        cap_failures: &mut Causes,
    ) -> Result<bool, Fault> {
        self.take_back_what_is_lost(receipts).await?;
        let term = &self.term;
        let events = term
            .worker
            .journal()
            .await
            .unrelayed(term.fence.share, BATCH)
            .await?;
        let Some((last, _)) = events.last() else {
            return Ok(false);
        };
        let mut by_name = BTreeMap::<&str, Vec<_>>::new();
        for row in &events {
            by_name.entry(&row.1.name).or_default().push(row);
        }
        let mut new_receipts = Vec::new();
        for (name, rows) in &by_name {
            new_receipts.extend(self.publish(name, rows).await?);
        }
        if self.take_back_what_is_lost(receipts).await? {
            return Ok(true);
        }
        term.write(Writes::Relayed {
            last: *last,
            receipts: &new_receipts,
        })
        .await?;
        for sent in new_receipts {
            receipts.retain(|earlier| earlier.name != sent.name);
            receipts.push(sent);
        }
        for name in by_name.keys() {
            self.cap(&self.target(name)?, cap_failures).await?;
        }
        let bytes: usize = events.iter().map(|(_, event)| event.payload.len()).sum();
        Ok(events.len() == BATCH || bytes >= UNRELAYED_BYTES)
    }

    /// Publishes some events of one name in order, and gives their receipt if their destination does.
    async fn publish(
        &self,
        name: &str,
        rows: &[&(i64, OutboxEvent)],
    ) -> Result<Option<Sent>, Error> {
        let Target {
            address, publisher, ..
        } = self.target(name)?;
        let split: Vec<_> = rows
            .iter()
            .map(|(_, event)| split_stamp(event.payload.as_bytes()))
            .collect();
        let events = rows
            .iter()
            .zip(&split)
            .map(|((_, event), split)| match split {
                Some((stamp, payload)) => Stamped {
                    payload,
                    stamp: Some(stamp),
                },
                None => Stamped {
                    payload: &event.payload,
                    stamp: None,
                },
            });
        let events: Vec<_> = events.collect();
        let publish = || publisher.publish_events(&address.key, &events);
        let receipt = self.until_it_works(&address, publish).await?;
        Ok(receipt.map(|Receipt(receipt)| Sent {
            name: name.to_owned(),
            first: rows[0].0,
            receipt,
        }))
    }

    /// Marks the events that their stream has lost as not relayed, and says whether there were any.
    async fn take_back_what_is_lost(&self, receipts: &mut Vec<Sent>) -> Result<bool, Fault> {
        let mut has_lost = false;
        while let Some((address, lost)) = self.first_lost(receipts).await? {
            if !has_lost {
                tracing::warn!(
                    "{}: the stream `{address}` has lost entries that it had accepted, so those that the journal still has are sent again",
                    self.term.worker.flow.label,
                );
            }
            has_lost = true;
            self.term.write(Writes::Lost(&lost)).await?;
            *receipts = self.stored_receipts().await?;
        }
        Ok(has_lost)
    }

    async fn first_lost(&self, receipts: &[Sent]) -> Result<Option<(StreamAddress, Sent)>, Error> {
        for sent in receipts {
            // A connection may be taken out of the configuration once all its events have been sent.
            let Ok(Target {
                address, publisher, ..
            }) = self.target(&sent.name)
            else {
                continue;
            };
            let receipt = Receipt(sent.receipt.clone());
            if self
                .until_it_works(&address, || publisher.has_lost(&address.key, &receipt))
                .await?
            {
                return Ok(Some((address, sent.clone())));
            }
        }
        Ok(None)
    }

    /// A stream that is too long harms no result, so a cap that fails is only logged.
    async fn cap(&self, target: &Target, failures: &mut Causes) -> Result<(), Fault> {
        let worker = &self.term.worker;
        let tuning = &worker.flow.config.tuning;
        let (Some(max_len), Contents::Events(_)) =
            (tuning.max_event_stream_len, &target.destination.contents)
        else {
            return Ok(());
        };
        let address = &target.address;
        let needed_from = worker
            .journal()
            .await
            .needed_from(&address.to_string())
            .await?;
        let capping = target.publisher.cap(&address.key, max_len, needed_from);
        if let Err(error) = within(tuning.io_timeout, capping).await
            && failures.is_news(&error.to_string())
        {
            tracing::warn!(
                "{}: the stream `{address}` was not trimmed to its cap: {error}",
                worker.flow.label
            );
        }
        Ok(())
    }

    /// Waits out an outage. A fault that waiting will not mend stops the subscription, and the events stay in the outbox.
    async fn until_it_works<T, F>(
        &self,
        address: &StreamAddress,
        call: impl Fn() -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, SourceError>>,
    {
        let flow = &self.term.worker.flow;
        let mut backoff = Backoff::shown_in(
            &self.term.held.gauge().relay,
            format!("{}: relaying events", flow.label),
        );
        loop {
            match within(flow.config.tuning.io_timeout, call()).await {
                Ok(answer) => {
                    backoff.succeeded();
                    return Ok(answer);
                }
                Err(outage) if outage.code().is_none() => backoff.failed(outage).await,
                Err(error) => {
                    return Err(Error::from(error)
                        .within(format_args!("events cannot be sent to `{address}`")));
                }
            }
        }
    }
}
