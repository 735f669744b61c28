//! One subscription on one node: begins and ends tenures as the roster says, until the subscription ends.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::steward::{Desk, DeskKey, News, Standing};
use super::tenure::Parting;
use super::{Tenure, declaration};
use crate::Error;
use crate::executor::Fault;
use crate::journal::{Declaration, Deploy, Registering, Subscription};
use crate::status::report::Halt;
use crate::subscription::{Signal, Worker, crashed};
use flowx_connect::backoff::Backoff;

struct Supervisor {
    key: DeskKey,
    worker: Arc<Worker>,
    subscription: Arc<Subscription>,
    has_news: Arc<Notify>,
    tenures: BTreeMap<i32, Arc<Tenure>>,
    running: JoinSet<(i32, Parting)>,
    /// The shares that have nothing more to do: their input has ended, or they have caught up.
    done: BTreeMap<i32, Arc<Tenure>>,
    /// The first error, once the subscription is stopping for one.
    failure: Option<Error>,
    is_ending: bool,
    /// While this node holds nothing, a node that holds a share.
    awaited: Option<String>,
    /// Whether the last roster had none of its leases.
    was_unlisted: bool,
    is_forgotten: bool,
}

/// Why a supervisor has ended without an error.
#[derive(PartialEq, Eq)]
enum End {
    Finished,
    /// The journal has gone back to before the subscription began.
    Forgotten,
}

impl Worker {
    pub async fn supervise(self: Arc<Self>) -> Result<(), Error> {
        let outcome = async {
            loop {
                let Some(enlisted) = self
                    .signals
                    .unless_reached(Signal::Shutdown, self.enlist_with_siblings())
                    .await
                else {
                    return Ok(());
                };
                let subscription = enlisted.map_err(|error| error.within(&self.flow.label))?;
                if Supervisor::new(self.clone(), subscription).run().await? == End::Finished {
                    return Ok(());
                }
                tracing::error!(
                    "{}: the journal has gone back to before this subscription began, so it begins again",
                    self.flow.label
                );
            }
        };
        let outcome = outcome.await;
        self.gauge.placement().tell(&self.flow.label);
        outcome.inspect_err(|error| tracing::error!("stopped: {error}"))
    }

    async fn enlist_with_siblings(&self) -> Result<Subscription, Error> {
        let enlisted = self.enlist().await;
        if let Some(siblings) = self
            .stream
            .as_ref()
            .and_then(|stream| stream.siblings.as_ref())
        {
            siblings.enter_and_wait().await;
        }
        enlisted
    }

    /// Keeps a refusal with a subscription. No lease is taken, so a status would otherwise know nothing of it.
    async fn refuse(&self, subscription: i64, error: Error) -> Fault {
        let node = Some(self.steward.holder.node.clone());
        let refusal = Halt {
            node,
            at: Some(self.flow.config.now().as_micros()),
            ..Halt::of(&error)
        };
        let refusal = &serde_json::to_string(&refusal).unwrap_or_default();
        _ = self
            .journal()
            .await
            .note_deploy(subscription, Deploy::Refused { refusal })
            .await;
        error.into()
    }

    /// Refuses a new name under which the flow would run its history again, unasked.
    async fn check_history(&self) -> Result<(), Fault> {
        let Some(stream) = &self.stream else {
            return Ok(());
        };
        self.journal().await.migrate().await?;
        let relatives = self
            .journal()
            .await
            .relatives(self.flow.plan.info.id)
            .await?;
        match declaration::repeated_by(&stream.registration.trigger, &self.streams(), &relatives) {
            Some(other) => Err(self
                .refuse(other.subscription.id, declaration::repeats_history(other))
                .await),
            None => Ok(()),
        }
    }

    async fn enlist(&self) -> Result<Subscription, Error> {
        let outline = &self.gauge.outline;
        let mut backoff = Backoff::new(format!("{}: the journal", self.flow.label));
        loop {
            let enlisted = async {
                self.check_history().await?;
                let subscription = self.find().await?;
                if let Err(error) = self.check(&subscription) {
                    return Err(self.refuse(subscription.id, error).await);
                }
                let journal = self.journal().await;
                journal.add_shares(subscription.id, &outline.shares).await?;
                let outline = &serde_json::to_string(outline).unwrap_or_default();
                journal
                    .note_deploy(subscription.id, Deploy::Accepted { outline })
                    .await?;
                Ok(subscription)
            };
            match enlisted.await {
                Ok(subscription) => {
                    backoff.succeeded();
                    self.gauge.id.send_replace(Some(subscription.id));
                    return Ok(subscription);
                }
                Err(Fault::Stop(error)) => return Err(error),
                Err(Fault::Rebuild(cause)) => backoff.failed(cause).await,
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
        let trigger = self
            .stream
            .as_ref()
            .map(|stream| &stream.registration.trigger);
        let none = Declaration::new();
        let wanted = Registering {
            flow: self.flow.plan.info.id,
            name: trigger.map_or("", |trigger| trigger.name),
            renamed_from: trigger.and_then(|trigger| trigger.renamed_from),
            streams: &self.streams(),
            declaration: self
                .stream
                .as_ref()
                .map_or(&none, |stream| &stream.declaration),
            shares: &self.gauge.outline.shares,
        };
        Ok(journal.register(&wanted).await?)
    }

    /// A deploy may migrate the journal or accept a change while this node stands by.
    async fn outdated(&self, key: DeskKey) -> Error {
        loop {
            sleep(self.flow.config.tuning.lease_ttl / 2).await;
            if !self
                .steward
                .desks()
                .get(&key)
                .is_some_and(|desk| desk.held.is_empty())
            {
                continue;
            }
            match self.register().await {
                Ok(subscription) if subscription.id != key.0 => self.forgotten.notify_one(),
                Err(Fault::Stop(error)) => return error,
                Ok(_) | Err(Fault::Rebuild(_)) => {}
            }
        }
    }
}

impl Supervisor {
    fn new(worker: Arc<Worker>, subscription: Subscription) -> Self {
        let (gauge, has_news) = (worker.gauge.clone(), Arc::<Notify>::default());
        let desk = Desk {
            gauge,
            offers: false,
            held: BTreeSet::new(),
            news: None,
            has_news: has_news.clone(),
        };
        let key = (subscription.id, worker.flow.label.clone());
        worker.steward.desks().insert(key.clone(), desk);
        Self {
            key,
            worker,
            subscription: Arc::new(subscription),
            has_news,
            tenures: BTreeMap::new(),
            running: JoinSet::new(),
            done: BTreeMap::new(),
            failure: None,
            is_ending: false,
            awaited: None,
            was_unlisted: false,
            is_forgotten: false,
        }
    }

    async fn run(mut self) -> Result<End, Error> {
        let (worker, mut is_cancelled) = (self.worker.clone(), false);
        let mut outdated = std::pin::pin!(worker.outdated(self.key.clone()));
        worker.shares_done.store(0, Ordering::SeqCst);
        self.update_desk();
        worker.steward.hurry();
        while !(self.running.is_empty()
            && (self.is_ending || self.done.len() == worker.seats.len()))
        {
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
                () = worker.forgotten.notified() => self.forget(),
                () = self.has_news.notified() => self.heed(),
            }
            self.update_desk();
        }
        let end = if self.is_forgotten {
            End::Forgotten
        } else {
            End::Finished
        };
        self.failure.take().map_or(Ok(end), Err)
    }

    fn forget(&mut self) {
        self.is_forgotten |= !self.is_ending;
        self.end(Signal::Cancel);
    }

    /// A node that has to see every share to its end takes what is free, and is given nothing.
    fn takes_all(&self) -> bool {
        self.worker.until_caught_up || !self.done.is_empty()
    }

    fn update_desk(&self) {
        let is_ailing = self
            .worker
            .ailing_until()
            .is_some_and(|until| until > Instant::now());
        let offers = !(self.is_ending || self.takes_all() || is_ailing);
        if let Some(desk) = self.worker.steward.desks().get_mut(&self.key) {
            desk.held = self.tenures.keys().copied().collect();
            if std::mem::replace(&mut desk.offers, offers) != offers {
                self.worker.steward.hurry();
            }
        }
    }

    fn heed(&mut self) {
        let news = self
            .worker
            .steward
            .desks()
            .get_mut(&self.key)
            .and_then(|desk| desk.news.take());
        match news {
            Some(News::Roster(standings)) => {
                // One such roster may have been read before the leases were added.
                if std::mem::replace(&mut self.was_unlisted, standings.is_empty())
                    && standings.is_empty()
                {
                    self.forget();
                }
                standings.iter().for_each(|standing| self.follow(standing));
                let taken = standings
                    .into_iter()
                    .filter(|standing| !standing.is_available);
                let awaited = taken
                    .filter(|_| self.tenures.is_empty() && !self.is_ending)
                    .find_map(|standing| standing.holder);
                if let Some(other) = awaited.as_ref().filter(|_| awaited != self.awaited) {
                    let (label, node) = (&self.worker.flow.label, &self.worker.steward.holder.node);
                    tracing::info!("{label}: {node} waits for the lease, which {other} holds");
                }
                self.awaited = awaited;
            }
            Some(News::Lapsed) => self
                .tenures
                .values()
                .for_each(|tenure| tenure.signals.raise(Signal::Cancel)),
            Some(News::Failed(error)) => self.fail(error.within(&self.worker.flow.label)),
            None => {}
        }
    }

    fn follow(&mut self, standing: &Standing) {
        let (number, should_leave) = (
            standing.number,
            standing.is_paused || (standing.is_anothers && !self.takes_all()),
        );
        if let Some(tenure) = self
            .tenures
            .get(&number)
            .filter(|tenure| tenure.is_in_doubt(standing))
        {
            tenure.doubt.notify_one();
        }
        if self
            .done
            .get(&number)
            .is_some_and(|tenure| tenure.is_in_doubt(standing))
        {
            self.done.remove(&number);
            self.worker
                .shares_done
                .store(self.done.len(), Ordering::SeqCst);
        }
        match self.tenures.get(&number) {
            // A roster may be older than the tenure, which its token shows.
            Some(tenure) if !standing.is_available => {
                let is_superseded =
                    (1..standing.token).contains(&tenure.token.load(Ordering::Relaxed));
                if is_superseded {
                    tenure.signals.raise(Signal::Cancel);
                }
            }
            Some(tenure) if should_leave => tenure.signals.raise(Signal::Shutdown),
            Some(tenure) if standing.has_queued => tenure.seat().submitted.notify_one(),
            None if should_leave || self.done.contains_key(&number) => {
                // Its release timed out, or its grant went unheard. Others should not have to wait for it to expire.
                if let Some(tenure) = (standing.is_mine && !self.is_ending)
                    .then(|| self.tenure(number))
                    .flatten()
                {
                    tenure.token.store(standing.token, Ordering::Relaxed);
                    tenure.signals.raise(Signal::Shutdown);
                    self.begin(tenure);
                }
            }
            None if standing.is_available && !self.is_ending => self
                .tenure(number)
                .into_iter()
                .for_each(|tenure| self.begin(tenure)),
            _ => {}
        }
    }

    fn tenure(&self, number: i32) -> Option<Arc<Tenure>> {
        let seat = self
            .worker
            .seats
            .binary_search_by_key(&number, |seat| seat.share.number)
            .ok()?;
        Some(Arc::new(Tenure::new(
            self.worker.clone(),
            seat,
            self.subscription.clone(),
        )))
    }

    fn begin(&mut self, tenure: Arc<Tenure>) {
        let number = tenure.share().number;
        self.tenures.insert(number, tenure.clone());
        self.worker
            .flow
            .threads
            .spawn_in(
                &mut self.running,
                async move { (number, tenure.run().await) },
            );
    }

    fn parted(&mut self, number: i32, parting: Parting) {
        let tenure = self.tenures.remove(&number);
        match parting {
            Parting::Done => {
                self.done.extend(tenure.map(|tenure| (number, tenure)));
                self.worker
                    .shares_done
                    .store(self.done.len(), Ordering::SeqCst);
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
        self.tenures
            .values()
            .for_each(|tenure| tenure.signals.raise(signal));
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.worker.steward.desks().remove(&self.key);
    }
}
