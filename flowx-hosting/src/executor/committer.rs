//! Groups the commits of concurrent instances.
//!
//! Plain writes that arrive together commit together. Transactional steps take turns in one open
//! transaction. The committer keeps these invariants:
//!
//! - An instance hears that its write is committed only once the database has said so.
//! - If anything in a shared transaction fails, all of it rolls back and each step runs again alone.
//!   No step is therefore blamed for another's fault.
//! - No turn ends before the step's settings and role are undone, so they reach neither the next step
//!   nor the journal's own statements.
//! - If a commit's outcome is unknown, the term ends, and the next one reads the answer from the journal.

use std::any::{Any, TypeId};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use flowx::StepError;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::time::{Instant, timeout};

use super::line::{Line, next_within};
use super::post::pack_parcels;
use super::{Outbox, Size};
use crate::fault::{Fault, Tasks};
use crate::journal::{
    Blame, InstanceWrite, OutboxEvent, Purpose, StoreError, StoreResult, Transaction, Writer,
    Writes,
};
use crate::tasks::UserThreads;

/// A step that takes longer than this does not share a transaction.
pub(super) const QUICK: Duration = Duration::from_millis(5);
/// A group stops growing at this age, or at this size.
const MAX_AGE: Duration = Duration::from_millis(20);
const MAX_GROUP: usize = 128;
/// So that some groups gather while others commit.
const GROUPS: usize = 4;

/// What became of a transactional step's writes.
pub(super) enum Verdict {
    Committed,
    /// Rolled back, perhaps for another step's fault.
    RunAlone,
    /// Rolled back for this step's own fault.
    RolledBack(StepError, Blame),
    /// The connection broke before the commit was sent, so nothing of the step is there.
    Lost(String),
}

/// Whether a transactional step may share its transaction with others.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sharing {
    Alone,
    WithOthers,
}

/// How many connections the journal's own statements use at once, across a job.
const BOOKKEEPING: usize = 8;

/// A job's connections to the journal. Slow steps must not keep a checkpoint waiting, so each has its own.
#[derive(Clone)]
pub(crate) struct Permits {
    pub steps: Arc<Semaphore>,
    pub bookkeeping: Arc<Semaphore>,
}

impl Permits {
    pub fn new(steps: usize) -> Self {
        Self {
            steps: Arc::new(Semaphore::new(steps)),
            bookkeeping: Arc::new(Semaphore::new(BOOKKEEPING)),
        }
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
    writer: Arc<Writer>,
    permits: Permits,
    outbox: Arc<Outbox>,
    /// How many members a group waits for.
    quorum: AtomicUsize,
}

fn ended<E>(_: E) -> Fault {
    Fault::Rebuild("the term has ended".into())
}

impl Committer {
    pub(super) fn outbox(&self) -> &Outbox {
        &self.journal.outbox
    }

    /// The queues are unbounded in name only: each running step has at most one request in them.
    pub fn spawn(
        writer: Arc<Writer>,
        permits: Permits,
        outbox: Arc<Outbox>,
        threads: &UserThreads,
        tasks: &mut Tasks,
    ) -> Self {
        let journal = Arc::new(Journal {
            writer,
            permits,
            outbox,
            quorum: AtomicUsize::new(0),
        });
        let (writes, write_queue) = mpsc::unbounded_channel();
        let (turns, turn_queue) = mpsc::unbounded_channel();
        // They take turns with the steps, so they run on the same threads.
        tasks.add(threads.spawn(journal.clone().group_writes(write_queue)));
        let line = Arc::new(Line::new(turn_queue));
        for _ in 0..GROUPS {
            tasks.add(threads.spawn(journal.clone().group_turns(line.clone())));
        }
        Self {
            journal,
            writes,
            turns,
        }
    }

    /// Makes each group wait, briefly, until it has this many members.
    pub fn gather(&self, quorum: usize) {
        self.journal.quorum.store(quorum, Ordering::Relaxed);
    }

    /// Whether groups wait for members, since throughput counts for more than latency just now.
    pub fn is_gathering(&self) -> bool {
        self.journal.quorum.load(Ordering::Relaxed) > 0
    }

    /// Adds events that belong to no instance to the outbox.
    pub async fn emit(&self, events: &[OutboxEvent]) -> Result<(), Fault> {
        let _permit = self
            .journal
            .permits
            .bookkeeping
            .acquire()
            .await
            .map_err(ended)?;
        Ok(self.journal.outbox.commit_unstamped(events).await?)
    }

    pub(super) async fn write(&self, write: InstanceWrite) -> Result<(), Fault> {
        let (reply, verdict) = oneshot::channel();
        self.writes.send((write, reply)).map_err(ended)?;
        verdict.await.map_err(ended)?.map(drop)
    }

    /// An open transaction for one transactional step.
    ///
    /// Steps that wait for a connection of their own join a group after all if their capability turns out to be quick.
    pub(super) async fn turn(&self, sharing: impl Fn() -> Sharing) -> Result<Turn, Fault> {
        let mut permit = None;
        if sharing() == Sharing::Alone {
            let steps = self.journal.permits.steps.clone();
            permit = Some(steps.acquire_owned().await.map_err(ended)?);
        }
        if let Some(permit) = permit.filter(|_| sharing() == Sharing::Alone) {
            let transaction = self.journal.writer.begin(Purpose::Steps).await?;
            return Ok(Turn {
                transaction,
                owner: Owner::Step(self.journal.clone(), permit),
            });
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

fn rolled_back(why: &str) -> StepError {
    format!("its transaction was rolled back: {why}").into()
}

impl Turn {
    pub fn lend(&mut self, wanted: TypeId) -> Option<&mut (dyn Any + Send)> {
        self.transaction.lend(wanted)
    }

    pub async fn commit(mut self, mut write: InstanceWrite) -> Result<Verdict, Fault> {
        match self.transaction.end_step().await {
            Ok(()) => {}
            Err(StoreError::Aborted(why, blame)) => {
                return Ok(self
                    .end(Verdict::RolledBack(rolled_back(&why), blame))
                    .await);
            }
            Err(outage) => return Ok(self.owner.unless_shared(Verdict::Lost(outage.to_string()))),
        }
        match self.owner {
            Owner::Step(journal, _permit) => {
                match journal.commit(self.transaction, &mut [&mut write]).await {
                    Ok(()) => Ok(Verdict::Committed),
                    Err(StoreError::Aborted(why, blame)) => {
                        Ok(Verdict::RolledBack(rolled_back(&why), blame))
                    }
                    Err(other) => Err(other.into()),
                }
            }
            Owner::Group(group) => {
                let (reply, verdict) = oneshot::channel();
                group
                    .send((self.transaction, (write, reply)))
                    .map_err(ended)?;
                verdict.await.map_err(ended)?
            }
        }
    }

    pub async fn roll_back(self, error: StepError) -> Verdict {
        let blame = self.transaction.blame(&error);
        self.end(Verdict::RolledBack(error, blame)).await
    }

    /// A rollback that fails shows that the step failed for an outage, which is not its fault.
    async fn end(self, verdict: Verdict) -> Verdict {
        let verdict = match (self.transaction.rollback().await, verdict) {
            (Err(_), Verdict::RolledBack(error, _)) => Verdict::Lost(error.to_string()),
            (_, verdict) => verdict,
        };
        self.owner.unless_shared(verdict)
    }
}

impl Owner {
    fn unless_shared(&self, verdict: Verdict) -> Verdict {
        match self {
            Self::Step(..) => verdict,
            Self::Group(_) => Verdict::RunAlone,
        }
    }
}

impl Journal {
    async fn commit(
        &self,
        transaction: Box<dyn Transaction>,
        writes: &mut [&mut InstanceWrite],
    ) -> StoreResult<()> {
        pack_parcels(writes);
        if writes.iter().any(|write| !write.events.is_empty()) {
            self.outbox.commit(transaction, writes).await?;
        } else {
            let writes: Vec<&InstanceWrite> = writes.iter().map(|write| &**write).collect();
            self.writer
                .commit(transaction, Writes::Instances(&writes))
                .await?;
        }
        let parcels = writes.iter().flat_map(|write| &write.parcels);
        let added = Size::of(parcels.map(|parcel| &parcel.body));
        if added.parcels > 0 {
            self.outbox.rows.add(added);
        }
        Ok(())
    }

    async fn commit_group(
        &self,
        transaction: Box<dyn Transaction>,
        members: &mut [Member],
    ) -> StoreResult<()> {
        let mut writes: Vec<_> = members.iter_mut().map(|(write, _)| write).collect();
        self.commit(transaction, &mut writes).await
    }

    /// Until when a group that began then waits for another member, if it waits at all.
    fn patience(&self, members: &[Member], began: Instant) -> Option<Instant> {
        // An instance that has more steps to run must not wait at each of them.
        let all_have_ended = || members.iter().all(|(write, _)| write.outcome.is_some());
        let lacks_quorum = members.len() < self.quorum.load(Ordering::Relaxed);
        (lacks_quorum && all_have_ended()).then(|| began + MAX_AGE)
    }

    async fn group_writes(
        self: Arc<Self>,
        mut queue: mpsc::UnboundedReceiver<Member>,
    ) -> Result<(), Fault> {
        let mut members = Vec::new();
        while queue.recv_many(&mut members, MAX_GROUP).await > 0 {
            let began = Instant::now();
            // With many slots, half of them commit while the other half work.
            let most = MAX_GROUP.max(self.quorum.load(Ordering::Relaxed) * 2 / 3);
            while can_grow(&members, most, began)
                && let Some(next) = next_within(&mut queue, self.patience(&members, began)).await
            {
                members.push(next);
            }
            let _permit = self.permits.bookkeeping.acquire().await.map_err(ended)?;
            let transaction = self.writer.begin(Purpose::Journal).await?;
            members.extend(std::iter::from_fn(|| queue.try_recv().ok()).take(most - members.len()));
            self.commit_group(transaction, &mut members).await?;
            answer(members.drain(..), || Verdict::Committed);
        }
        Ok(())
    }

    async fn group_turns(self: Arc<Self>, line: Arc<Line<Reply<Turn>>>) -> Result<(), Fault> {
        while let Some((first, mut taker)) = line.begin_group().await {
            let _permit = self.permits.steps.acquire().await.map_err(ended)?;
            let mut transaction = Some(self.writer.begin(Purpose::Steps).await?);
            let mut next = Some(first);
            let mut members = Vec::new();
            let began = Instant::now();

            while let Some(asking) = next.take()
                && let Some(open) = transaction.take()
            {
                let (group, mut returned) = oneshot::channel();
                drop(asking.send(Ok(Turn {
                    transaction: open,
                    owner: Owner::Group(group),
                })));
                let returned = match timeout(QUICK, &mut returned).await {
                    Ok(returned) => returned,
                    Err(_) => {
                        taker.give_up();
                        let since = Instant::now();
                        // The next group must not begin beside others while this step may be waiting for one.
                        line.note_hold_up(QUICK);
                        let returned = returned.await;
                        line.note_hold_up(since.elapsed());
                        returned
                    }
                };
                let Ok((open, member)) = returned else { break };
                transaction = Some(open);
                members.push(member);
                if can_grow(&members, MAX_GROUP, began) {
                    next = taker.next(self.patience(&members, began)).await;
                }
            }
            drop(taker);

            let committed = match transaction {
                Some(transaction) => match self.commit_group(transaction, &mut members).await {
                    Err(StoreError::Aborted(..)) => false,
                    other => other.map(|()| true)?,
                },
                None => false,
            };
            if committed {
                answer(members.into_iter(), || Verdict::Committed);
            } else {
                line.note_failure();
                answer(members.into_iter(), || Verdict::RunAlone);
            }
        }
        Ok(())
    }
}

fn can_grow(members: &[Member], most: usize, began: Instant) -> bool {
    members.len() < most && began.elapsed() < MAX_AGE
}

fn answer(members: impl Iterator<Item = Member>, verdict: impl Fn() -> Verdict) {
    members.for_each(|(_, reply)| drop(reply.send(Ok(verdict()))));
}
