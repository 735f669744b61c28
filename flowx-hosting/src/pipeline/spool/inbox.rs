//! Takes what a listening feed is brought on this node into the spools of the subscriptions that read it.
//!
//! It needs no lease, so any node behind a load balancer can answer.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use flowx_connect::backoff::Causes;
use flowx_connect::feed::{Inbox, Listening, Records, Undelivered};
use flowx_engine::trigger::{StartAt, Trigger};
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use super::{failure, spools};
use crate::config::ConfiguredFeed;
use crate::pipeline::Shared;
use crate::source::SourceError;
use crate::{Config, Error};

/// How much of a spool may lie beyond its subscription's checkpoint before nothing more is taken.
const MAX_UNREAD_BYTES: u64 = 256 << 20;
/// How long a delivery may wait for its turn, and for a subscription that is starting.
const PATIENCE: Duration = Duration::from_secs(5);

/// A subscription that reads a feed.
struct Subscriber {
    flow: String,
    /// Its own, and that of any subscription which it takes over from. That has the spool until the handover.
    names: Vec<String>,
}

struct Deliveries {
    job: Shared,
    name: String,
    configured: Arc<ConfiguredFeed>,
    subscribers: Vec<Subscriber>,
    /// Deliveries take turns, as they would at the spool's row, so that they need only one connection.
    turn: Mutex<Turn>,
}

#[derive(Default)]
struct Turn {
    /// The subscribers' spools, once they are found.
    spools: Vec<i64>,
    failures: Causes,
}

/// Has each feed that one of these triggers reads begin to listen. Each trigger comes with its flow's id.
pub(crate) async fn listen(
    job: &Shared,
    config: &Config,
    triggers: &[(&str, &Trigger)],
) -> Result<Vec<Listening>, Error> {
    let mut feeds = BTreeMap::new();
    for (flow, trigger) in triggers {
        for input in &trigger.inputs {
            let Some(configured) = config.feed_of(input) else {
                continue;
            };
            let name = config.key(&input.source);
            let deliveries = feeds.entry(name).or_insert_with(|| Deliveries {
                job: job.clone(),
                name: name.to_owned(),
                configured,
                subscribers: Vec::new(),
                turn: Mutex::default(),
            });
            deliveries.subscribers.push(Subscriber::of(flow, trigger));
        }
    }
    let mut listeners = Vec::new();
    for (name, deliveries) in feeds {
        let configured = deliveries.configured.clone();
        let listening = configured.feed.listen(Arc::new(deliveries)).await;
        listeners
            .extend(listening.map_err(|error| error.within(format_args!("the feed `{name}`")))?);
    }
    Ok(listeners)
}

impl Subscriber {
    fn of(flow: &str, trigger: &Trigger) -> Self {
        let mut names = vec![trigger.name.clone()];
        if let StartAt::After(predecessor) = &trigger.start {
            names.push(predecessor.clone());
        }
        Self {
            flow: flow.to_owned(),
            names,
        }
    }
}

impl Deliveries {
    async fn spool_of(&self, subscriber: &Subscriber) -> Result<Option<i64>, SourceError> {
        let _permit = self.job.permits.bookkeeping.acquire().await;
        for name in &subscriber.names {
            let found = spools(&*self.job.store)?
                .find_spool(&subscriber.flow, name, &self.name)
                .await;
            if let Some(spool) = found.map_err(failure)? {
                return Ok(Some(spool));
            }
        }
        Ok(None)
    }

    /// A host that starts has yet to create the tables and the spools, so this waits for those.
    async fn find_spools(&self) -> Vec<i64> {
        let mut found = Vec::new();
        for subscriber in &self.subscribers {
            loop {
                if let Ok(Some(spool)) = self.spool_of(subscriber).await {
                    found.push(spool);
                    break;
                }
                sleep(Duration::from_millis(50)).await;
            }
        }
        found
    }

    async fn append(&self, to: &[i64], records: &Records) -> Result<bool, SourceError> {
        let _permit = self.job.permits.bookkeeping.acquire().await;
        let delivered = spools(&*self.job.store)?.deliver(to, records, MAX_UNREAD_BYTES);
        delivered.await.map_err(failure)
    }
}

#[async_trait]
impl Inbox for Deliveries {
    async fn deliver(&self, records: &Records) -> Result<(), Undelivered> {
        let ready = async {
            let mut turn = self.turn.lock().await;
            if turn.spools.is_empty() {
                turn.spools = self.find_spools().await;
            }
            turn
        };
        let mut turn = timeout(PATIENCE, ready)
            .await
            .map_err(|_| Undelivered::Unavailable)?;
        match self.append(&turn.spools, records).await {
            Ok(true) => {
                self.configured.delivered.notify_waiters();
                Ok(())
            }
            Ok(false) => Err(Undelivered::Full),
            Err(error) => {
                turn.spools.clear();
                if turn.failures.is_news(&error.to_string()) {
                    tracing::warn!("the feed `{}` cannot take records: {error}", self.name);
                }
                Err(Undelivered::Unavailable)
            }
        }
    }
}
