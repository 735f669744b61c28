//! One subscription on one node: takes and leaves leases as the roster says, until the subscription ends.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::Candidate;
use super::lease::{Lease, LeaseEnd};
use super::renewer::{LeaseView, Mailbox, MailboxKey, News};
use crate::Error;
use crate::fault::Fault;
use crate::pipeline::Worker;
use crate::signals::Signal;
use crate::tasks::TaskSet;

struct Supervisor {
    key: MailboxKey,
    worker: Arc<Worker>,
    candidate: Arc<Candidate>,
    has_news: Arc<Notify>,
    leases: BTreeMap<i32, Arc<Lease>>,
    running: TaskSet<(i32, LeaseEnd)>,
    /// The shares that have nothing more to do: their input has ended, or they have caught up.
    done: BTreeMap<i32, Arc<Lease>>,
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

/// Serves a subscription on this node until it ends, stops, or the job is shut down.
pub(super) async fn supervise(candidate: Candidate) -> Result<(), Error> {
    let worker = candidate.worker.clone();
    let outcome = enlist_and_serve(Arc::new(candidate)).await;
    worker.gauge.placement().tell(&worker.flow.label);
    outcome.inspect_err(|error| tracing::error!("stopped: {error}"))
}

async fn enlist_and_serve(candidate: Arc<Candidate>) -> Result<(), Error> {
    let worker = &candidate.worker;
    while let Some(enlisted) = worker
        .job
        .signals
        .unless_reached(Signal::Shutdown, candidate.enlist())
        .await
    {
        let subscription = enlisted.map_err(|error| error.within(&worker.flow.label))?;
        if Supervisor::new(candidate.clone(), subscription.id)
            .run()
            .await?
            == End::Finished
        {
            break;
        }
        tracing::error!(
            "{}: the journal has gone back to before this subscription began, so it begins again",
            worker.flow.label
        );
    }
    Ok(())
}

/// Returns once this node's deploy no longer fits the journal.
///
/// Another deploy may migrate the journal or accept a change while this node stands by.
async fn outdated(candidate: Arc<Candidate>, key: MailboxKey) -> Error {
    loop {
        sleep(candidate.worker.flow.config.tuning.lease_ttl / 2).await;
        let stands_by = candidate
            .renewer
            .mailboxes()
            .get(&key)
            .is_some_and(|mailbox| mailbox.held.is_empty());
        if !stands_by {
            continue;
        }
        match candidate.register().await {
            Ok(subscription) if subscription.id != key.0 => candidate.forgotten.notify_one(),
            Err(Fault::Stop(error)) => return error,
            Ok(_) | Err(Fault::Rebuild(_)) => {}
        }
    }
}

impl Supervisor {
    fn new(candidate: Arc<Candidate>, subscription: i64) -> Self {
        let worker = candidate.worker.clone();
        let gauge = worker.gauge.clone();
        let has_news = Arc::<Notify>::default();
        let mailbox = Mailbox {
            gauge,
            offers: false,
            held: BTreeSet::new(),
            news: None,
            has_news: has_news.clone(),
        };
        let key = (subscription, worker.flow.label.clone());
        candidate.renewer.mailboxes().insert(key.clone(), mailbox);
        Self {
            key,
            worker,
            candidate,
            has_news,
            leases: BTreeMap::new(),
            running: TaskSet::new(),
            done: BTreeMap::new(),
            failure: None,
            is_ending: false,
            awaited: None,
            was_unlisted: false,
            is_forgotten: false,
        }
    }

    async fn run(mut self) -> Result<End, Error> {
        let worker = self.worker.clone();
        let mut is_cancelled = false;
        let candidate = self.candidate.clone();
        let mut outdated = std::pin::pin!(outdated(self.candidate.clone(), self.key.clone()));
        worker.shares_done.store(0, Ordering::SeqCst);
        self.update_mailbox();
        self.candidate.renewer.hurry();
        while !(self.running.is_empty()
            && (self.is_ending || self.done.len() == worker.shares.len()))
        {
            tokio::select! {
                biased;
                () = worker.job.signals.reached(Signal::Cancel), if !is_cancelled => {
                    is_cancelled = true;
                    self.end(Signal::Cancel);
                }
                () = worker.job.signals.reached(Signal::Shutdown), if !self.is_ending => self.end(Signal::Shutdown),
                () = worker.outgrown.reached(Signal::Shutdown), if !self.is_ending => self.end(Signal::Shutdown),
                Some(lease_ended) = self.running.next() => match lease_ended {
                    Ok((number, end)) => self.lease_ended(number, end),
                    Err(error) => self.fail(error.within(&worker.flow.label)),
                },
                error = &mut outdated, if !self.is_ending => self.fail(error.within(&worker.flow.label)),
                () = candidate.forgotten.notified() => self.forget(),
                () = self.has_news.notified() => self.read_news(),
            }
            self.update_mailbox();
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
        self.worker.job.until_caught_up || !self.done.is_empty()
    }

    fn update_mailbox(&self) {
        let is_yielding = self
            .worker
            .yielding_until()
            .is_some_and(|until| until > Instant::now());
        let offers = !(self.is_ending || self.takes_all() || is_yielding);
        if let Some(mailbox) = self.candidate.renewer.mailboxes().get_mut(&self.key) {
            mailbox.held = self.leases.keys().copied().collect();
            if std::mem::replace(&mut mailbox.offers, offers) != offers {
                self.candidate.renewer.hurry();
            }
        }
    }

    fn read_news(&mut self) {
        let news = self
            .candidate
            .renewer
            .mailboxes()
            .get_mut(&self.key)
            .and_then(|mailbox| mailbox.news.take());
        match news {
            Some(News::Roster(views)) => {
                // One such roster may have been read before the leases were added.
                if std::mem::replace(&mut self.was_unlisted, views.is_empty()) && views.is_empty() {
                    self.forget();
                }
                views.iter().for_each(|view| self.follow(view));
                let taken = views.into_iter().filter(|view| !view.is_available);
                let awaited = taken
                    .filter(|_| self.leases.is_empty() && !self.is_ending)
                    .find_map(|view| view.holder);
                if let Some(other) = awaited.as_ref().filter(|_| awaited != self.awaited) {
                    let label = &self.worker.flow.label;
                    let node = &self.candidate.renewer.holder.node;
                    tracing::info!("{label}: {node} waits for the lease, which {other} holds");
                }
                self.awaited = awaited;
            }
            Some(News::Lapsed) => self
                .leases
                .values()
                .for_each(|lease| lease.held.signals.raise(Signal::Cancel)),
            Some(News::Failed(error)) => self.fail(error.within(&self.worker.flow.label)),
            None => {}
        }
    }

    fn follow(&mut self, view: &LeaseView) {
        let number = view.number;
        let should_leave = view.is_paused || (view.is_anothers && !self.takes_all());
        if let Some(lease) = self
            .leases
            .get(&number)
            .filter(|lease| lease.is_in_doubt(view))
        {
            lease.held.doubt.notify_one();
        }
        if self
            .done
            .get(&number)
            .is_some_and(|lease| lease.is_in_doubt(view))
        {
            self.done.remove(&number);
            self.worker
                .shares_done
                .store(self.done.len(), Ordering::SeqCst);
        }
        match self.leases.get(&number) {
            // A roster may be older than the lease, which its token shows.
            Some(lease) if !view.is_available => {
                let is_superseded = (1..view.token).contains(&lease.token.load(Ordering::Relaxed));
                if is_superseded {
                    lease.held.signals.raise(Signal::Cancel);
                }
            }
            Some(lease) if should_leave => lease.held.signals.raise(Signal::Shutdown),
            Some(lease) if view.has_queued => lease.held.state().submitted.notify_one(),
            None if should_leave || self.done.contains_key(&number) => {
                // The journal still has this node as the holder, since a release timed out or the reply to a
                // grant was lost. Release it now, so that others need not wait for it to expire.
                if let Some(lease) = (view.is_mine && !self.is_ending)
                    .then(|| self.new_lease(number))
                    .flatten()
                {
                    lease.token.store(view.token, Ordering::Relaxed);
                    lease.held.signals.raise(Signal::Shutdown);
                    self.begin(lease);
                }
            }
            None if view.is_available && !self.is_ending => self
                .new_lease(number)
                .into_iter()
                .for_each(|lease| self.begin(lease)),
            _ => {}
        }
    }

    fn new_lease(&self, number: i32) -> Option<Arc<Lease>> {
        let index = self
            .worker
            .shares
            .binary_search_by_key(&number, |state| state.share.number)
            .ok()?;
        Some(Arc::new(Lease::new(
            self.candidate.clone(),
            index,
            self.key.0,
        )))
    }

    fn begin(&mut self, lease: Arc<Lease>) {
        let number = lease.held.share().number;
        self.leases.insert(number, lease.clone());
        let serving = async move { (number, lease.run().await) };
        self.running.add(self.worker.flow.threads.spawn(serving));
    }

    fn lease_ended(&mut self, number: i32, end: LeaseEnd) {
        let lease = self.leases.remove(&number);
        match end {
            LeaseEnd::Done => {
                self.done.extend(lease.map(|lease| (number, lease)));
                self.worker
                    .shares_done
                    .store(self.done.len(), Ordering::SeqCst);
                self.worker.contributed.notify_one();
            }
            LeaseEnd::Left => {}
            LeaseEnd::Stopped(error) => self.fail(error),
        }
    }

    fn fail(&mut self, error: Error) {
        self.failure.get_or_insert(error);
        self.end(Signal::Shutdown);
    }

    fn end(&mut self, signal: Signal) {
        self.is_ending = true;
        self.leases
            .values()
            .for_each(|lease| lease.held.signals.raise(signal));
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.candidate.renewer.mailboxes().remove(&self.key);
    }
}
