//! Groups the commits of concurrent instances.
//!
//! Plain writes that arrive together commit together. Transactional steps take turns in one open
//! transaction; if anything in it fails, all of it rolls back and each step runs again alone.
//! That transaction opens early when a window is about to close, so that its step need not wait for it.

use std::any::{Any, TypeId};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use tokio::sync::{Mutex, Notify, OwnedSemaphorePermit, Semaphore, SemaphorePermit, mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout, timeout_at};

use super::Fault;
use crate::journal::{Fence, InstanceWrite, Store, StoreError, StoreResult, Transaction, Writes};

/// A step that takes longer than this does not share a transaction.
pub(super) const QUICK: Duration = Duration::from_millis(5);
/// A group stops growing at this age, or at this size.
const MAX_AGE: Duration = Duration::from_millis(20);
const MAX_GROUP: usize = 128;
/// So that one group gathers while another commits.
const GROUPS: usize = 3;
/// How long a transaction that opened early waits for its first step.
const MAX_EARLY: Duration = Duration::from_millis(10);

/// What became of a transactional step's writes.
pub(super) enum Verdict {
    Committed,
    /// Rolled back, perhaps for another step's fault.
    RunAlone,
    /// Rolled back for this step's own fault; the text is the database's, if it refused.
    RolledBack(Option<String>),
}

/// How many connections the journal's own statements use at once, across a job.
const BOOKKEEPING: usize = 8;

/// A job's connections to the journal. Slow steps must not keep a checkpoint waiting, so each has its own.
#[derive(Clone)]
pub(crate) struct Connections {
    pub steps: Arc<Semaphore>,
    pub bookkeeping: Arc<Semaphore>,
}

impl Connections {
    pub fn new(steps: usize) -> Self {
        Self { steps: Arc::new(Semaphore::new(steps)), bookkeeping: Arc::new(Semaphore::new(BOOKKEEPING)) }
    }
}

type Reply<T> = oneshot::Sender<Result<T, Fault>>;
type Member = (InstanceWrite, Reply<Verdict>);

pub(crate) struct Committer {
    journal: Arc<Journal>,
    writes: mpsc::UnboundedSender<Member>,
    turns: mpsc::UnboundedSender<Reply<Turn>>,
}

struct Journal {
    store: Arc<dyn Store>,
    fence: Fence,
    connections: Connections,
    /// Held from numbering events until they commit, so that their numbers are in commit order.
    outbox: Mutex<()>,
    emitted: Arc<Notify>,
    /// How many members a group waits for.
    quorum: AtomicUsize,
    /// The last instance began with a turn in a group, so the next is likely to.
    wants_notice: AtomicBool,
    expected: Notify,
    /// Held by a group that opened early, until it has ended.
    early: Mutex<()>,
}

fn ended<E>(_: E) -> Fault {
    Fault::Rebuild("the session has ended".into())
}

impl Committer {
    /// The queues are unbounded in name only: each running step has at most one request in them.
    pub fn spawn(
        store: Arc<dyn Store>,
        fence: Fence,
        connections: Connections,
        emitted: Arc<Notify>,
        tasks: &mut JoinSet<Result<(), Fault>>,
    ) -> Self {
        let journal = Arc::new(Journal {
            store,
            fence,
            connections,
            outbox: Mutex::new(()),
            emitted,
            quorum: AtomicUsize::new(0),
            wants_notice: AtomicBool::new(false),
            expected: Notify::new(),
            early: Mutex::new(()),
        });
        let ((writes, write_queue), (turns, turn_queue)) =
            (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        tasks.spawn(journal.clone().group_writes(write_queue));
        let turn_queue = Arc::new(Mutex::new(turn_queue));
        for _ in 0..GROUPS {
            tasks.spawn(journal.clone().group_turns(turn_queue.clone()));
        }
        Self { journal, writes, turns }
    }

    /// Makes each group wait, briefly, until it has this many members.
    pub fn gather(&self, quorum: usize) {
        self.journal.quorum.store(quorum, Ordering::Relaxed);
    }

    /// Whether [`expect`](Self::expect) is worth calling.
    pub fn wants_notice(&self) -> bool {
        self.journal.wants_notice.load(Ordering::Relaxed)
    }

    /// Opens a transaction for an instance that is about to start, if no group is gathering.
    pub fn expect(&self) {
        self.journal.expected.notify_waiters();
    }

    /// Lets an expected instance commit first, for work that would compete with it and can wait a moment.
    pub async fn give_way(&self) {
        drop(timeout(MAX_EARLY, self.journal.early.lock()).await);
    }

    pub(super) async fn write(&self, write: InstanceWrite) -> Result<(), Fault> {
        let (reply, verdict) = oneshot::channel();
        self.writes.send((write, reply)).map_err(ended)?;
        verdict.await.map_err(ended)?.map(drop)
    }

    /// An open transaction for one transactional step.
    pub(super) async fn turn(&self, alone: bool) -> Result<Turn, Fault> {
        if alone {
            let permit = self.journal.connections.steps.clone().acquire_owned().await.map_err(ended)?;
            let transaction = self.journal.store.begin(self.journal.fence).await?;
            return Ok(Turn { transaction, owner: Owner::Step(self.journal.clone(), permit) });
        }
        let (reply, turn) = oneshot::channel();
        self.turns.send(reply).map_err(ended)?;
        turn.await.map_err(ended)?
    }
}

/// Dropping it gives the transaction up, as is right after a step was cut off in the middle of a statement.
pub(super) struct Turn {
    transaction: Box<dyn Transaction>,
    owner: Owner,
}

enum Owner {
    Step(Arc<Journal>, OwnedSemaphorePermit),
    Group(oneshot::Sender<(Box<dyn Transaction>, Member)>),
}

impl Turn {
    pub fn lend(&mut self, wanted: TypeId) -> Option<&mut (dyn Any + Send)> {
        self.transaction.lend(wanted)
    }

    pub async fn commit(self, write: InstanceWrite) -> Result<Verdict, Fault> {
        match self.owner {
            Owner::Step(journal, _permit) => match journal.commit(self.transaction, &[&write], false).await {
                Ok(()) => Ok(Verdict::Committed),
                Err(StoreError::Aborted(why)) => Ok(Verdict::RolledBack(Some(why))),
                Err(other) => Err(other.into()),
            },
            Owner::Group(group) => {
                let (reply, verdict) = oneshot::channel();
                group.send((self.transaction, (write, reply))).map_err(ended)?;
                verdict.await.map_err(ended)?
            }
        }
    }

    /// A rollback that fails shows that the step failed for an outage, which is not its fault.
    pub async fn roll_back(self) -> Result<Verdict, Fault> {
        self.transaction.rollback().await?;
        Ok(if matches!(self.owner, Owner::Group(_)) { Verdict::RunAlone } else { Verdict::RolledBack(None) })
    }
}

impl Journal {
    async fn commit(
        &self,
        transaction: Box<dyn Transaction>,
        writes: &[&InstanceWrite],
        took_turns: bool,
    ) -> StoreResult<()> {
        if writes.iter().any(|write| write.create.is_some()) {
            self.wants_notice.store(took_turns && !self.store.is_exclusive(), Ordering::Relaxed);
        }
        let emits = writes.iter().any(|write| !write.events.is_empty());
        let _in_order = if emits { Some(self.outbox.lock().await) } else { None };
        transaction.commit(Writes::Instances(writes)).await?;
        if emits {
            self.emitted.notify_one();
        }
        Ok(())
    }

    async fn commit_group(
        &self,
        transaction: Box<dyn Transaction>,
        members: &[Member],
        took_turns: bool,
    ) -> StoreResult<()> {
        self.commit(transaction, &members.iter().map(|(write, _)| write).collect::<Vec<_>>(), took_turns)
            .await
    }

    async fn next_member<T>(
        &self,
        queue: &mut mpsc::UnboundedReceiver<T>,
        members: &[Member],
        began: Instant,
    ) -> Option<T> {
        // An instance that has more steps to run must not wait at each of them.
        let all_have_ended = || members.iter().all(|(write, _)| write.outcome.is_some());
        if members.len() >= MAX_GROUP || began.elapsed() >= MAX_AGE {
            None
        } else if let Ok(next) = queue.try_recv() {
            Some(next)
        } else if members.len() < self.quorum.load(Ordering::Relaxed) && all_have_ended() {
            timeout_at(began + MAX_AGE, queue.recv()).await.ok().flatten()
        } else {
            None
        }
    }

    async fn group_writes(self: Arc<Self>, mut queue: mpsc::UnboundedReceiver<Member>) -> Result<(), Fault> {
        let mut members = Vec::new();
        while queue.recv_many(&mut members, MAX_GROUP).await > 0 {
            let began = Instant::now();
            while let Some(next) = self.next_member(&mut queue, &members, began).await {
                members.push(next);
            }
            let _permit = self.connections.bookkeeping.acquire().await.map_err(ended)?;
            let transaction = self.store.begin(self.fence).await?;
            members.extend(std::iter::from_fn(|| queue.try_recv().ok()).take(MAX_GROUP - members.len()));
            self.commit_group(transaction, &members, false).await?;
            answer(members.drain(..), || Verdict::Committed);
        }
        Ok(())
    }

    /// Waits for a step that asks for a turn, or for notice of one, and takes a connection. `None` once the queue has closed.
    async fn cause_to_open(
        &self,
        queue: &mut mpsc::UnboundedReceiver<Reply<Turn>>,
    ) -> Result<Option<(Option<Reply<Turn>>, SemaphorePermit<'_>)>, Fault> {
        let steps = &self.connections.steps;
        loop {
            tokio::select! {
                biased;
                asking = queue.recv() => {
                    let Some(asking) = asking else { return Ok(None) };
                    return Ok(Some((Some(asking), steps.acquire().await.map_err(ended)?)));
                }
                () = self.expected.notified() => {
                    // A guess must leave a connection for the steps that are running.
                    if let Some(permit) = steps.try_acquire_many(2).ok().and_then(|mut two| two.split(1)) {
                        return Ok(Some((None, permit)));
                    }
                }
            }
        }
    }

    async fn group_turns(
        self: Arc<Self>,
        queue: Arc<Mutex<mpsc::UnboundedReceiver<Reply<Turn>>>>,
    ) -> Result<(), Fault> {
        loop {
            // Only the holder of the queue gathers, so groups are as large as they can be.
            let mut gathering = queue.lock().await;
            let Some((mut next, _permit)) = self.cause_to_open(&mut gathering).await? else { return Ok(()) };
            let _early = next.is_none().then(|| self.early.try_lock());
            let transaction = self.store.begin(self.fence).await?;
            if next.is_none() {
                next = timeout(MAX_EARLY, gathering.recv()).await.ok().flatten();
            }
            if next.is_none() {
                drop(gathering);
                transaction.rollback().await?;
                continue;
            }
            let (mut transaction, mut gathering, mut members, began) =
                (Some(transaction), Some(gathering), Vec::new(), Instant::now());

            while let Some(asking) = next.take()
                && let Some(open) = transaction.take()
            {
                let (group, mut returned) = oneshot::channel();
                drop(asking.send(Ok(Turn { transaction: open, owner: Owner::Group(group) })));
                let returned = match timeout(QUICK, &mut returned).await {
                    Ok(returned) => returned,
                    Err(_) => {
                        gathering = None;
                        returned.await
                    }
                };
                let Ok((open, member)) = returned else { break };
                transaction = Some(open);
                members.push(member);
                if let Some(queue) = &mut gathering {
                    next = self.next_member(queue, &members, began).await;
                }
            }
            drop(gathering);

            let committed = match transaction {
                Some(transaction) => match self.commit_group(transaction, &members, true).await {
                    Err(StoreError::Aborted(_)) => false,
                    other => other.map(|()| true)?,
                },
                None => false,
            };
            answer(members.into_iter(), || if committed { Verdict::Committed } else { Verdict::RunAlone });
        }
    }
}

fn answer(members: impl Iterator<Item = Member>, verdict: impl Fn() -> Verdict) {
    members.for_each(|(_, reply)| drop(reply.send(Ok(verdict()))));
}
