//! Renews all a job's leases at once, stores the node's report, and reads the roster.

use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, timeout, timeout_at};

use super::last_write_timeout;
use super::levelling::level;
use crate::Error;
use crate::journal::{Holder, Member, Roster, ShareId, Store, StoreError, StoreResult};
use crate::observe::Gauge;
use crate::signals::{Signal, Signals};
use flowx_connect::backoff::{Backoff, Outage};

/// However long leases last, a node reports this often.
const LONGEST_HEARTBEAT: Duration = Duration::from_secs(2);

/// What the roster means for one share.
#[derive(Debug, Clone)]
pub(super) struct LeaseView {
    pub number: i32,
    pub token: i64,
    pub witness: i64,
    /// Nobody holds it, or this node does.
    pub is_available: bool,
    pub is_mine: bool,
    /// The name of the node that holds it.
    pub holder: Option<String>,
    /// The levelling gives it to another node.
    pub is_anothers: bool,
    pub has_queued: bool,
    pub is_paused: bool,
}

pub(super) enum News {
    Roster(Vec<LeaseView>),
    /// No renewal has got through for a whole lease time.
    Lapsed,
    Failed(Error),
}

/// A subscription's id and its label. After the journal has gone back, two may have one id for a moment.
pub(super) type MailboxKey = (i64, String);

/// What passes between the renewer and one subscription's supervisor.
pub(super) struct Mailbox {
    pub gauge: Arc<Gauge>,
    /// Whether this node asks for its part of the shares.
    pub offers: bool,
    pub held: BTreeSet<i32>,
    pub news: Option<News>,
    pub has_news: Arc<Notify>,
}

pub(crate) struct LeaseRenewer {
    store: Arc<dyn Store>,
    pub(super) holder: Holder,
    ttl: Duration,
    pub outage: Outage,
    mailboxes: Mutex<BTreeMap<MailboxKey, Mailbox>>,
    changed: Notify,
}

impl LeaseRenewer {
    pub fn new(store: Arc<dyn Store>, holder: Holder, ttl: Duration) -> Self {
        Self {
            store,
            holder,
            ttl,
            outage: Outage::default(),
            mailboxes: Mutex::default(),
            changed: Notify::new(),
        }
    }

    pub(super) fn mailboxes(&self) -> MutexGuard<'_, BTreeMap<MailboxKey, Mailbox>> {
        self.mailboxes
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    fn heartbeat(&self) -> Duration {
        (self.ttl / 3).min(LONGEST_HEARTBEAT)
    }

    fn report(&self) -> String {
        let gauges: Vec<_> = self
            .mailboxes()
            .values()
            .map(|mailbox| mailbox.gauge.clone())
            .collect();
        serde_json::to_string(
            &gauges
                .iter()
                .map(|gauge| gauge.report())
                .collect::<Vec<_>>(),
        )
        .unwrap_or_default()
    }

    /// Has the next round begin at once.
    pub(super) fn hurry(&self) {
        self.changed.notify_one();
    }

    /// Serves until `work` ends, and then leaves the roster.
    pub async fn serve(&self, work: impl Future<Output = ()>) {
        let is_leaving = Signals::default();
        let mut rounds = pin!(self.rounds(&is_leaving));
        tokio::select! {
            biased;
            () = work => {}
            _ = &mut rounds => {}
        }
        // A renewal that is cut off still reaches the database, and could put the node back after it has left.
        is_leaving.raise(Signal::Shutdown);
        let leave = async {
            if rounds.await {
                _ = self.store.withdraw(self.holder.id).await;
            }
        };
        _ = timeout(last_write_timeout(self.ttl), leave).await;
    }

    /// Returns between two rounds once the job is leaving, and says whether the node may be on the roster.
    async fn rounds(&self, is_leaving: &Signals) -> bool {
        let announced = &mut None;
        let mut backoff = Backoff::shown_in(&self.outage, "the journal's roster".into());
        if is_leaving
            .unless_reached(Signal::Shutdown, self.changed.notified())
            .await
            .is_none()
        {
            return false;
        }
        let mut renewed = Instant::now();
        while !is_leaving.has_reached(Signal::Shutdown) {
            let began = Instant::now();
            match self.round(announced, &mut renewed).await {
                Ok(holds_all) => {
                    backoff.succeeded();
                    // A node that holds everything is waiting for no other's lease to expire.
                    let pause = if holds_all {
                        Duration::from_secs(1)
                    } else {
                        (self.ttl / 8).min(Duration::from_millis(500))
                    };
                    let next = timeout_at(
                        (began + pause).min(renewed + self.heartbeat()),
                        self.changed.notified(),
                    );
                    is_leaving.unless_reached(Signal::Shutdown, next).await;
                }
                Err(error) => {
                    if let StoreError::Fatal(error) = &error {
                        self.tell(|_| News::Failed(error.clone()));
                    } else if renewed.elapsed() > self.ttl {
                        self.tell(|_| News::Lapsed);
                    }
                    is_leaving
                        .unless_reached(Signal::Shutdown, backoff.failed(error))
                        .await;
                }
            }
        }
        announced.is_some()
    }

    /// Returns whether this node holds every share of its subscriptions.
    async fn round(
        &self,
        announced: &mut Option<Vec<i64>>,
        renewed: &mut Instant,
    ) -> StoreResult<bool> {
        let mut subscriptions = Vec::new();
        let mut held = Vec::new();
        for ((subscription, _), mailbox) in &*self.mailboxes() {
            subscriptions.extend(mailbox.offers.then_some(*subscription));
            held.extend(mailbox.held.iter().map(|number| ShareId {
                subscription: *subscription,
                number: *number,
            }));
        }
        if announced.as_ref() != Some(&subscriptions) || renewed.elapsed() >= self.heartbeat() {
            let member = Member {
                holder: self.holder.clone(),
                subscriptions,
            };
            let began = Instant::now();
            announced.get_or_insert_default();
            self.store
                .renew(&member, &held, self.ttl, &self.report())
                .await?;
            *announced = Some(member.subscriptions);
            *renewed = began;
        }
        Ok(self.publish(&self.store.roster().await?))
    }

    fn publish(&self, roster: &Roster) -> bool {
        let me = self.holder.id;
        let mut holds_all = true;
        let mut views = BTreeMap::<i64, Vec<_>>::new();
        for (lease, owner) in roster.leases.iter().zip(level(roster)) {
            views
                .entry(lease.share.subscription)
                .or_default()
                .push(LeaseView {
                    number: lease.share.number,
                    token: lease.token,
                    witness: lease.witness,
                    is_available: lease.holder.is_none_or(|holder| holder == me),
                    is_mine: lease.holder == Some(me),
                    holder: roster
                        .members
                        .iter()
                        .find(|member| Some(member.holder.id) == lease.holder)
                        .map(|member| member.holder.node.clone()),
                    is_anothers: owner.is_some_and(|owner| owner != me),
                    has_queued: lease.has_queued,
                    is_paused: lease.is_paused,
                });
        }
        self.tell(|subscription| {
            let views = views.get(&subscription).cloned().unwrap_or_default();
            holds_all &= views
                .iter()
                .all(|share| share.is_available && !share.is_anothers);
            News::Roster(views)
        });
        holds_all
    }

    fn tell(&self, mut news: impl FnMut(i64) -> News) {
        for ((subscription, _), mailbox) in &mut *self.mailboxes() {
            mailbox.news = Some(news(*subscription));
            mailbox.has_news.notify_one();
        }
    }
}
