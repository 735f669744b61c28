//! What a journal stores of feeds: their records until the checkpoint has passed them, and their notes.

use async_trait::async_trait;
use flowx_connect::feed::{Batch, Notes, Records};
use uuid::Uuid;

use super::StoreResult;

/// The spools of a journal. A record's *ordinal* counts from 1, in the order of commits.
#[async_trait]
pub trait Spools: Send + Sync {
    /// Returns the id of a subscription's spool for the feed with this name, and creates it if need be.
    async fn open_spool(
        &self,
        subscription: i64,
        feed: &str,
        has_history: bool,
    ) -> StoreResult<i64>;

    /// Returns the id of a spool, if it exists, by the names of its flow, subscription and feed.
    async fn find_spool(&self, flow: &str, name: &str, feed: &str) -> StoreResult<Option<i64>>;

    /// Begins a run of a spool's feed. That fences every earlier run, and discards what those have staged.
    async fn begin_run(&self, spool: i64) -> StoreResult<(FeedRun, RunStart)>;

    /// Adds records that no reader sees before the run's next commit.
    async fn stage(&self, run: FeedRun, records: &Records) -> StoreResult<()>;

    /// Commits a batch with what is staged. Returns how many bytes the spool has ever been given.
    async fn commit_batch(&self, run: FeedRun, batch: &Batch) -> StoreResult<u64>;

    /// Adds records to all of these spools. It returns `false`, and adds none, if one has over `max_unread` bytes unread.
    async fn deliver(
        &self,
        spools: &[i64],
        records: &Records,
        max_unread: u64,
    ) -> StoreResult<bool>;

    /// Returns a spool's ends, and the chunks that have the records after this ordinal, up to about `bytes`.
    async fn read_spool(&self, spool: i64, after: u64, bytes: usize) -> StoreResult<SpoolPage>;

    /// Removes the chunks that end at or before `resume` and had arrived by the millisecond `arrived_by`.
    /// It also notes that those up to `settled` are read.
    async fn release_spool(
        &self,
        spool: i64,
        resume: u64,
        settled: u64,
        arrived_by: i64,
    ) -> StoreResult<()>;
}

/// One run of a feed, which may write until the next begins.
#[derive(Debug, Clone, Copy)]
pub struct FeedRun {
    /// The spool's id.
    pub spool: i64,
    /// How many runs there have been.
    pub generation: i64,
}

/// What a run of a feed begins from.
#[derive(Debug, Clone)]
pub struct RunStart {
    /// The spool's random name, which outlives a reset and a cutover.
    pub token: Uuid,
    /// The notes of the last commit.
    pub notes: Notes,
    /// Whether an operator has accepted a loss since the feed last caught up.
    pub accepts_loss: bool,
}

/// A record of a spool, or the place before the first.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct SpoolMark {
    /// Its ordinal.
    pub ordinal: u64,
    /// When it arrived, in milliseconds. This never goes back.
    pub arrived: u64,
}

/// Records that were added together.
#[derive(Debug, Clone)]
pub struct Chunk {
    /// The last of them.
    pub last: SpoolMark,
    /// How many there are.
    pub count: u64,
    /// How many bytes the spool had been given, with these.
    pub bytes_through: u64,
    /// Their [stored form](Records::as_bytes).
    pub body: Vec<u8>,
}

/// What a read of a spool finds.
#[derive(Debug, Clone)]
pub struct SpoolPage {
    /// The last record that has been removed.
    pub removed: SpoolMark,
    /// The last record that has been committed.
    pub tail: SpoolMark,
    /// How many bytes the spool had been given by then.
    pub tail_bytes: u64,
    /// The chunks that were asked for, in order.
    pub chunks: Vec<Chunk>,
}
