//! What the engine asks of a journal. PostgreSQL, SQLite and the simulation implement it.

mod model;

use std::any::{Any, TypeId};
use std::time::Duration;

use async_trait::async_trait;
use flowx::__private::{Frontier, Partial, PartialId};
use uuid::Uuid;

pub use model::*;

use crate::Error;

#[derive(Debug, Clone, thiserror::Error)]
pub enum StoreError {
    /// The call may or may not have taken effect.
    #[error("{0}")]
    Unavailable(String),
    #[error("another node has taken the lease")]
    Fenced,
    /// The database rolled the transaction back because of what a step did in it.
    #[error("{0}")]
    Aborted(String),
    /// Waiting will not mend it.
    #[error(transparent)]
    Fatal(Error),
}

pub type StoreResult<T> = Result<T, StoreError>;

#[async_trait]
pub trait Store: Send + Sync + 'static {
    fn name(&self) -> &'static str;

    /// Whether [`Transaction::lend`] gives a value of this type.
    fn lends(&self, transaction: TypeId) -> bool;

    /// Whether an open transaction makes every other call wait.
    fn is_exclusive(&self) -> bool;

    /// How long a statement of the journal's own may take.
    fn set_timeout(&self, timeout: Duration);

    /// Brings the schema up to date. Safe on many nodes at once; refuses a newer one.
    async fn migrate(&self) -> StoreResult<()>;

    /// Finds the subscription, or creates it. One that has been reset takes this declaration, unless it is paused.
    async fn register(&self, wanted: &Registering<'_>) -> StoreResult<Subscription>;

    /// Keeps this for a status. An accepted deploy clears the refusal of an earlier one.
    async fn note_deploy(&self, subscription: i64, deploy: Deploy<'_>) -> StoreResult<()>;

    /// Gives each of these shares a lease that nobody holds, unless it has one.
    async fn add_shares(&self, subscription: i64, numbers: &[i32]) -> StoreResult<()>;

    /// Takes the lease, unless it is paused or another holder's has not expired. Every transaction under an older token has then ended.
    async fn acquire(&self, share: ShareId, holder: &Holder, ttl: Duration) -> StoreResult<Option<Fence>>;

    /// Keeps a node on the roster with its report, and extends those of these leases that are still its own.
    async fn renew(&self, member: &Member, held: &[ShareId], ttl: Duration, report: &str) -> StoreResult<()>;

    /// Frees the lease, unless the fence is stale.
    async fn release(&self, fence: Fence) -> StoreResult<()>;

    /// Takes a node off the roster, and frees any lease that it still has.
    async fn withdraw(&self, holder: Uuid) -> StoreResult<()>;

    async fn roster(&self) -> StoreResult<Roster>;

    async fn restore(&self, share: ShareId) -> StoreResult<Restored>;

    /// The frontier of each share but the merge that has a checkpoint, with its number.
    async fn frontiers(&self, subscription: i64) -> StoreResult<Vec<(i32, Frontier)>>;

    /// The first partials after this one whose first window ends at or before `through`.
    async fn partials(
        &self,
        subscription: i64,
        after: Option<PartialId>,
        through: i64,
        limit: usize,
    ) -> StoreResult<Vec<Partial>>;

    /// Opens a transaction, unless the fence is stale. No other node gets the lease before it ends.
    async fn begin(&self, fence: Fence) -> StoreResult<Box<dyn Transaction>>;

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
    async fn unrelayed(&self, share: ShareId, limit: usize) -> StoreResult<Vec<(i64, OutboxEvent)>>;

    /// Deletes up to `limit` instances that finished more than `retention` ago and whose windows end
    /// before `watermark`, and as many events relayed that long ago. Returns whether it reached the limit.
    /// It also parks instances of such windows that are still running, since no scan will rebuild those.
    async fn prune(
        &self,
        share: ShareId,
        watermark: i64,
        retention: Duration,
        limit: usize,
    ) -> StoreResult<bool>;
}

/// Dropping it rolls it back.
#[async_trait]
pub trait Transaction: Send {
    /// The connection, for a transactional step.
    fn lend(&mut self, wanted: TypeId) -> Option<&mut (dyn Any + Send)>;

    async fn commit(self: Box<Self>, writes: Writes<'_>) -> StoreResult<()>;

    async fn rollback(self: Box<Self>) -> StoreResult<()>;
}
