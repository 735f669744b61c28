//! What the engine asks of a journal. PostgreSQL, SQLite and the simulation implement it.

mod address;
mod chain;
mod model;
mod repairs;
mod revisions;
mod sinks;
mod spools;
mod writer;

use std::any::{Any, TypeId};
use std::time::Duration;

use async_trait::async_trait;
use flowx::{EntryId, Run, StepError};
use flowx_engine::chain::Claim;
use flowx_engine::windowing::{Checkpoint, Frontier, Partial, PartialId, RecordId, StoredFold};
use uuid::Uuid;

pub use address::StreamAddress;
pub use chain::{Counter, Emitter, Port, Progress, Upstream};
pub use model::*;
pub use repairs::{
    MAX_RESUBMITTED, PastRun, Repair, RepairKind, RepairProgress, RepairWrite, Repairs,
};
pub use revisions::{LatestRun, QueuedRun, RevisedWindow, RevisionWrite, RunWrite, Unrevised};
pub use sinks::{EpochWrite, Parcel, Refusal, Shipment, StoredEpoch, Unsent};
pub use spools::{Chunk, FeedRun, RunStart, SpoolMark, SpoolPage, Spools};
pub use writer::Writer;

use crate::Error;

/// Why a call of the journal failed.
#[derive(Debug, Clone, thiserror::Error)]
pub enum StoreError {
    /// The call may or may not have taken effect.
    #[error("{0}")]
    Unavailable(String),
    /// The lease is no longer this node's.
    #[error("another node has taken the lease")]
    Fenced,
    /// The journal lacks commits that it had confirmed.
    #[error(
        "the journal has gone back and lacks commits that it had confirmed, as after a restore or the promotion of an asynchronous standby; what they held is rebuilt from the stream"
    )]
    WentBack,
    /// The database rolled the transaction back because of what a step did in it.
    #[error("{0}")]
    Aborted(String, Blame),
    /// Waiting will not mend it.
    #[error(transparent)]
    Fatal(Error),
}

/// Why the database refused a step's statement.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Blame {
    /// It will never take a value: one that is too long or out of range, or that violates a constraint.
    Value,
    /// A unique key is taken. A step that looks before it inserts may only have lost a race.
    Duplicate,
    /// Something that may pass.
    Unknown,
}

/// [`Store::unrelayed`] gives no further event once it has this many bytes.
pub const UNRELAYED_BYTES: usize = 16 << 20;

/// [`Store::shipment`] gives at most this many parcels.
pub const SHIPMENT_PARCELS: usize = 50_000;

/// What a call of the journal returns.
pub type StoreResult<T> = Result<T, StoreError>;

/// A journal. Writes that belong to a share go through [`begin`](Self::begin), and so are fenced.
#[async_trait]
pub trait Store: Send + Sync + 'static {
    /// Returns the kind of database, for messages.
    fn name(&self) -> &'static str;

    /// Whether [`Transaction::lend`] gives a value of this type.
    fn lends(&self, transaction: TypeId) -> bool;

    /// How long a statement of the journal's own may take.
    fn set_timeout(&self, timeout: Duration);

    /// Brings the schema up to date. Safe on many nodes at once; refuses a newer one.
    async fn migrate(&self) -> StoreResult<()>;

    /// Finds the subscription, or creates it. One that has been reset takes this declaration, unless it is paused.
    async fn register(&self, wanted: &Registering<'_>) -> StoreResult<Subscription>;

    /// The names of a flow's stream subscriptions.
    async fn relatives(&self, flow: &str) -> StoreResult<Vec<Relative>>;

    /// Fences every node that has held a lease of the subscription. Returns a seal that any later lease breaks; `None` while one is held.
    async fn seal(&self, subscription: i64) -> StoreResult<Option<i64>>;

    /// Retires a subscription under this declaration, and gives its parked instances and unsent events to `successor`.
    ///
    /// Its checkpoints stay. Returns `false`, and changes nothing, if the seal is broken.
    async fn hand_over(
        &self,
        subscription: i64,
        seal: i64,
        declaration: &Declaration,
        successor: i64,
    ) -> StoreResult<bool>;

    /// Keeps this for a status. An accepted deploy clears the refusal of an earlier one.
    async fn note_deploy(&self, subscription: i64, deploy: Deploy<'_>) -> StoreResult<()>;

    /// Returns the outline of each subscription that is deployed, by its id.
    async fn outlines(&self) -> StoreResult<Vec<(i64, String)>>;
    /// Returns the id by which this journal's stamps are told from another's.
    async fn identity(&self) -> StoreResult<i64>;
    /// Returns what a share has emitted and promised.
    async fn progress(&self, share: ShareId) -> StoreResult<Progress>;
    /// Returns the shares that run the instances which emit to a [port's](Port) stream, in a steady order.
    async fn upstream(&self, stream: &str) -> StoreResult<Vec<Upstream>>;
    /// Gives each of these shares a lease that nobody holds, unless it has one.
    async fn add_shares(&self, subscription: i64, numbers: &[i32]) -> StoreResult<()>;

    /// Takes the lease, unless it is paused or another holder's has not expired. Every transaction under an older token has then ended.
    async fn acquire(
        &self,
        share: ShareId,
        holder: &Holder,
        ttl: Duration,
    ) -> StoreResult<Option<Fence>>;

    /// The highest witness that is left under a fence; 0 if there is none.
    async fn witness(&self, fence: Fence) -> StoreResult<i64>;

    /// Keeps a node on the roster with its report, and extends those of these leases that are still its own.
    async fn renew(
        &self,
        member: &Member,
        held: &[ShareId],
        ttl: Duration,
        report: &str,
    ) -> StoreResult<()>;

    /// Frees the lease, unless the fence is stale.
    async fn release(&self, fence: Fence) -> StoreResult<()>;

    /// Takes a node off the roster, and frees any lease that it still has.
    async fn withdraw(&self, holder: Uuid) -> StoreResult<()>;

    /// Returns the live nodes and all the leases.
    async fn roster(&self) -> StoreResult<Roster>;

    /// Returns what a share's next term begins from.
    async fn restore(&self, share: ShareId) -> StoreResult<Restored>;

    /// The frontier of each share but the merge that has a checkpoint, with its number.
    async fn frontiers(&self, subscription: i64) -> StoreResult<Vec<(i32, Frontier)>>;

    /// Opens a transaction, unless the fence is stale. No other node gets the lease before it ends.
    async fn begin(&self, fence: Fence, purpose: Purpose) -> StoreResult<Box<dyn Transaction>>;

    /// Returns an instance, unless it does not exist, has been pruned or is [bundled](Restored::bundled).
    async fn instance(&self, id: Uuid) -> StoreResult<Option<StoredInstance>>;

    /// Queues an instance for the holder of share 0, unless it exists.
    async fn submit(
        &self,
        subscription: i64,
        id: Uuid,
        instance: &NewInstance,
        input: &[u8],
    ) -> StoreResult<()>;

    /// The oldest queued instances.
    async fn queued(&self, share: ShareId, limit: usize) -> StoreResult<Vec<Uuid>>;

    /// The oldest events not yet relayed, with their sequence numbers.
    async fn unrelayed(&self, share: ShareId, limit: usize)
    -> StoreResult<Vec<(i64, OutboxEvent)>>;

    /// The latest receipt for each name of event.
    async fn receipts(&self, share: ShareId) -> StoreResult<Vec<Sent>>;

    /// What waits for each sink that has anything waiting.
    async fn unsent(&self, share: ShareId) -> StoreResult<Vec<Unsent>>;

    /// The parcels of a sink's unfinished epoch; or else the oldest, up to about this many rows and bytes.
    async fn shipment(
        &self,
        share: ShareId,
        sink: &str,
        rows: usize,
        bytes: usize,
    ) -> StoreResult<Shipment>;

    /// The kind and the number of a window's latest run, unless that has been pruned.
    async fn latest_run(&self, window: Uuid) -> StoreResult<Option<(Run, u32)>>;

    /// The corrections that a share has yet to finish, with up to `limit` windows that are due.
    async fn unrevised(&self, share: ShareId, limit: usize) -> StoreResult<Unrevised>;

    /// Those of these ids, which are in order, that the share has stored with its closed windows.
    async fn closed_ids(&self, share: ShareId, ids: &[RecordId]) -> StoreResult<Vec<RecordId>>;

    /// The checkpoints and accumulators of one share of a fold, or of all, as of one moment.
    async fn stored_fold(&self, subscription: i64, share: Option<i32>) -> StoreResult<StoredFold>;

    /// Where operators leave their requests, if they can.
    fn repairs(&self) -> Option<&dyn Repairs> {
        None
    }

    /// Where it keeps the records of feeds, if it can.
    fn spools(&self) -> Option<&dyn Spools> {
        None
    }

    /// The first entry of a stream that any subscription may still need; `None` if none reads it.
    async fn needed_from(&self, stream: &str) -> StoreResult<Option<EntryId>>;

    /// Deletes up to `limit` instances that finished more than `retention` ago and whose windows end
    /// before the stored checkpoint's watermark, and as many events and receipts from that long ago. Returns whether it reached the limit.
    /// It also deletes what was kept for corrections whose time is over, and parks instances of such windows that are still running, since no scan will rebuild those.
    async fn prune(&self, share: ShareId, retention: Duration, limit: usize) -> StoreResult<bool>;
}

/// Dropping it rolls it back.
#[async_trait]
pub trait Transaction: Send {
    /// The connection, for a transactional step.
    fn lend(&mut self, wanted: TypeId) -> Option<&mut (dyn Any + Send)>;

    /// Whether the database's refusal of a value is why the step that had the connection failed so.
    fn blame(&self, error: &StepError) -> Blame;

    /// Ends a step that succeeded: checks its deferred constraints, and undoes its settings and its role.
    async fn end_step(&mut self) -> StoreResult<()>;

    /// As [`Store::frontiers`].
    async fn frontiers(&mut self) -> StoreResult<Vec<(i32, Frontier)>>;

    /// The subscription's first partials after this one whose first window ends at or before `through`.
    async fn partials(
        &mut self,
        after: Option<PartialId>,
        through: i64,
        limit: usize,
    ) -> StoreResult<Vec<Partial>>;

    /// Each checkpoint of the subscription, with the number of its share.
    async fn checkpoints(&mut self) -> StoreResult<Vec<(i32, Checkpoint)>>;

    /// What the journal has of each of these windows, in their order.
    async fn revised(&mut self, windows: &[Uuid]) -> StoreResult<Vec<RevisedWindow>>;

    /// As [`Store::upstream`].
    async fn upstream(&mut self, stream: &str) -> StoreResult<Vec<Upstream>>;
    /// Returns how many commits of events the journal has of a term.
    async fn commits_of(&mut self, term: i64) -> StoreResult<i64>;
    /// Replaces the share's progress, and records the claim in the stamps of the events that commit with it.
    async fn note_progress(&mut self, progress: &Progress, claim: Option<Claim>)
    -> StoreResult<()>;
    /// Makes these writes, leaves the witness, and commits.
    async fn commit(self: Box<Self>, writes: Writes<'_>, witness: &Witness) -> StoreResult<()>;

    /// Undoes all that was done in the transaction.
    async fn rollback(self: Box<Self>) -> StoreResult<()>;
}
