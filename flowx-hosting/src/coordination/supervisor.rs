//! One subscription on one node: begins and ends tenures as the roster says, until the subscription ends.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::steward::{Desk, News, Standing};
use super::tenure::Parting;
use super::{Tenure, declaration};
use crate::Error;
use crate::executor::Fault;
use crate::journal::{Declaration, Deploy, Registering, Subscription};
use crate::patience::Patience;
use crate::status::report::Halt;
use crate::subscription::{Signal, Worker, crashed};

struct Supervisor {
    worker: Arc<Worker>,
    subscription: Arc<Subscription>,
    has_news: Arc<Notify>,
    tenures: BTreeMap<i32, Arc<Tenure>>,
    running: JoinSet<(i32, Parting)>,
    /// The shares that have nothing more to do: their input has ended, or they have caught up.
    done: BTreeSet<i32>,
    /// The first error, once the subscription is stopping for one.
    failure: Option<Error>,
    is_ending: bool,
    /// While this node holds nothing, a node that holds a share.
    awaited: Option<String>,
}

impl Worker {
    pub async fn supervise(self: Arc<Self>) -> Result<(), Error> {
        let outcome = async {
            let subscription = tokio::select! {
                biased;
                () = self.signals.reached(Signal::Shutdown) => return Ok(()),
                enlisted = self.enlist() => enlisted.map_err(|error| error.within(&self.flow.label))?,
            };
            Supervisor::new(self.clone(), subscription).run().await
        };
        outcome.await.inspect_err(|error| tracing::error!("stopped: {error}"))
    }

    async fn enlist(&self) -> Result<Subscription, Error> {
        let outline = &self.gauge.outline;
        let mut patience = Patience::new(format!("{}: the journal", self.flow.label));
        loop {
            let enlisted = async {
                let (subscription, journal) = (self.find().await?, self.journal().await);
                if let Err(error) = self.check(&subscription) {
                    // No lease is taken, so a status would otherwise know nothing of it.
                    let (node, at) =
                        (Some(self.steward.holder.node.clone()), Some(self.flow.config.now().as_micros()));
                    let refusal = Halt { node, at, ..Halt::of(&error) };
                    let refusal = &serde_json::to_string(&refusal).unwrap_or_default();
                    drop(journal.note_deploy(subscription.id, Deploy::Refused { refusal }).await);
                    return Err(error.into());
                }
                journal.add_shares(subscription.id, &outline.shares).await?;
                let outline = &serde_json::to_string(outline).unwrap_or_default();
                journal.note_deploy(subscription.id, Deploy::Accepted { outline }).await?;
                Ok(subscription)
            };
            match enlisted.await {
                Ok(subscription) => {
                    patience.succeeded();
                    self.gauge.id.get_or_init(|| subscription.id);
                    self.registered.send_replace(Some(subscription.id));
                    return Ok(subscription);
                }
                Err(Fault::Stop(error)) => return Err(error),
                Err(Fault::Rebuild(cause)) => patience.failed(cause).await,
            }
        }
    }

    /// Finds the subscription in the journal, and refuses it if it is not the one deployed here.
    pub(super) async fn register(&self) -> Result<Subscription, Fault> {
        let subscription = self.find().await?;
        self.check(&subscription)?;
        Ok(subscription)
    }

    fn check(&self, subscription: &Subscription) -> Result<(), Error> {
        self.stream.as_ref().map_or(Ok(()), |stream| {
            declaration::check(
                &self.flow.label,
                &subscription.declaration,
                &stream.declaration,
                &stream.statics,
            )
        })
    }

    async fn find(&self) -> Result<Subscription, Fault> {
        let journal = self.journal().await;
        journal.migrate().await?;
        let trigger = self.stream.as_ref().map(|stream| &stream.registration.trigger);
        let none = Declaration::new();
        let wanted = Registering {
            flow: self.flow.plan.info.id,
            name: trigger.map_or("", |trigger| trigger.name),
            renamed_from: trigger.and_then(|trigger| trigger.renamed_from),
            streams: &self.streams(),
            declaration: self.stream.as_ref().map_or(&none, |stream| &stream.declaration),
            shares: &self.gauge.outline.shares,
        };
        Ok(journal.register(&wanted).await?)
    }

    /// A deploy may migrate the journal or accept a change while this node stands by.
    async fn outdated(&self, subscription: i64) -> Error {
        loop {
            sleep(self.flow.config.tuning.lease_ttl / 2).await;
            let stands_by = self.steward.desks().get(&subscription).is_some_and(|desk| desk.held.is_empty());
            if stands_by && let Err(Fault::Stop(error)) = self.register().await {
                return error;
            }
        }
    }
}

impl Supervisor {
    fn new(worker: Arc<Worker>, subscription: Subscription) -> Self {
        let (gauge, has_news) = (worker.gauge.clone(), Arc::<Notify>::default());
        let desk =
            Desk { gauge, offers: false, held: BTreeSet::new(), news: None, has_news: has_news.clone() };
        worker.steward.desks().insert(subscription.id, desk);
        Self {
            worker,
            subscription: Arc::new(subscription),
            has_news,
            tenures: BTreeMap::new(),
            running: JoinSet::new(),
            done: BTreeSet::new(),
            failure: None,
            is_ending: false,
            awaited: None,
        }
    }

    async fn run(mut self) -> Result<(), Error> {
        let (worker, mut is_cancelled) = (self.worker.clone(), false);
        let mut outdated = std::pin::pin!(worker.outdated(self.subscription.id));
        self.update_desk();
        worker.steward.hurry();
        while !(self.running.is_empty() && (self.is_ending || self.done.len() == worker.seats.len())) {
            tokio::select! {
                biased;
                () = worker.signals.reached(Signal::Cancel), if !is_cancelled => {
                    is_cancelled = true;
                    self.end(Signal::Cancel);
                }
                () = worker.signals.reached(Signal::Shutdown), if !self.is_ending => self.end(Signal::Shutdown),
                Some(parted) = self.running.join_next() => match parted {
                    Ok((number, parting)) => self.parted(number, parting),
                    Err(error) => self.fail(crashed(error).within(&worker.flow.label)),
                },
                error = &mut outdated, if !self.is_ending => self.fail(error.within(&worker.flow.label)),
                () = self.has_news.notified() => self.heed(),
            }
            self.update_desk();
        }
        self.failure.take().map_or(Ok(()), Err)
    }

    /// A node that has to see every share to its end takes what is free, and is given nothing.
    fn takes_all(&self) -> bool {
        self.worker.until_caught_up || !self.done.is_empty()
    }

    fn update_desk(&self) {
        let is_ailing = self.worker.ailing_until().is_some_and(|until| until > Instant::now());
        let offers = !(self.is_ending || self.takes_all() || is_ailing);
        if let Some(desk) = self.worker.steward.desks().get_mut(&self.subscription.id) {
            desk.held = self.tenures.keys().copied().collect();
            if std::mem::replace(&mut desk.offers, offers) != offers {
                self.worker.steward.hurry();
            }
        }
    }

    fn heed(&mut self) {
        let news =
            self.worker.steward.desks().get_mut(&self.subscription.id).and_then(|desk| desk.news.take());
        match news {
            Some(News::Roster(standings)) => {
                standings.iter().for_each(|standing| self.follow(standing));
                let taken = standings.into_iter().filter(|standing| !standing.is_available);
                let awaited = taken
                    .filter(|_| self.tenures.is_empty() && !self.is_ending)
                    .find_map(|standing| standing.holder);
                if let Some(other) = awaited.as_ref().filter(|_| awaited != self.awaited) {
                    let (label, node) = (&self.worker.flow.label, &self.worker.steward.holder.node);
                    tracing::info!("{label}: {node} waits for the lease, which {other} holds");
                }
                self.awaited = awaited;
            }
            Some(News::Lapsed) => {
                self.tenures.values().for_each(|tenure| tenure.signals.raise(Signal::Cancel))
            }
            Some(News::Failed(error)) => self.fail(error.within(&self.worker.flow.label)),
            None => {}
        }
    }

    fn follow(&mut self, standing: &Standing) {
        let (number, should_leave) =
            (standing.number, standing.is_paused || (standing.is_anothers && !self.takes_all()));
        match self.tenures.get(&number) {
            // A roster may be older than the tenure, which its token shows.
            Some(tenure) if !standing.is_available => {
                let is_superseded = (1..standing.token).contains(&tenure.token.load(Ordering::Relaxed));
                if is_superseded {
                    tenure.signals.raise(Signal::Cancel);
                }
            }
            Some(tenure) if should_leave => tenure.signals.raise(Signal::Shutdown),
            Some(tenure) if standing.has_queued => tenure.seat().submitted.notify_one(),
            None if should_leave || self.done.contains(&number) => {
                // Its release timed out, or its grant went unheard. Others should not have to wait for it to expire.
                if let Some(tenure) =
                    (standing.is_mine && !self.is_ending).then(|| self.tenure(number)).flatten()
                {
                    tenure.token.store(standing.token, Ordering::Relaxed);
                    tenure.signals.raise(Signal::Shutdown);
                    self.begin(tenure);
                }
            }
            None if standing.is_available && !self.is_ending => {
                self.tenure(number).into_iter().for_each(|tenure| self.begin(tenure))
            }
            _ => {}
        }
    }

    fn tenure(&self, number: i32) -> Option<Arc<Tenure>> {
        let seat = self.worker.seats.binary_search_by_key(&number, |seat| seat.share.number).ok()?;
        Some(Arc::new(Tenure::new(self.worker.clone(), seat, self.subscription.clone())))
    }

    fn begin(&mut self, tenure: Arc<Tenure>) {
        let number = tenure.share().number;
        self.tenures.insert(number, tenure.clone());
        self.running.spawn(async move { (number, tenure.run().await) });
    }

    fn parted(&mut self, number: i32, parting: Parting) {
        self.tenures.remove(&number);
        match parting {
            Parting::Done => {
                self.done.insert(number);
                self.worker.shares_done.store(self.done.len(), Ordering::SeqCst);
                self.worker.contributed.notify_one();
            }
            Parting::Left => {}
            Parting::Stopped(error) => self.fail(error),
        }
    }

    fn fail(&mut self, error: Error) {
        self.failure.get_or_insert(error);
        self.end(Signal::Shutdown);
    }

    fn end(&mut self, signal: Signal) {
        self.is_ending = true;
        self.tenures.values().for_each(|tenure| tenure.signals.raise(signal));
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.worker.steward.desks().remove(&self.subscription.id);
    }
}
