//! The way into a share's outbox: stamps events, and stores what the share promises to the flows downstream.
//!
//! It keeps these invariants:
//!
//! - Events are numbered under a lock that is held until they commit. The relay reads in order of
//!   number, and would otherwise pass over one that commits late.
//! - A stream's numbers have no gaps. They are counted only once their commit is confirmed, and after a
//!   commit whose outcome is unknown, nothing more is numbered in this term.
//! - A promise is stored with the count of the events that came before it.

use std::ops::Range;
use std::sync::{Arc, MutexGuard, PoisonError};

use flowx_engine::chain::{Claim, EmittingRun, Promise, Stamp, with_stamp};
use tokio::sync::{Mutex, Notify};

use super::WaitingRows;
use crate::Config;
use crate::destination::Destination;
use crate::journal::{
    Counter, InstanceWrite, OutboxEvent, Progress, Purpose, StoreError, StoreResult, Transaction,
    Writer, Writes,
};

pub(crate) struct Outbox {
    writer: Arc<Writer>,
    config: Arc<Config>,
    /// The id in this journal's stamps.
    pub journal: i64,
    /// `None` while a commit's outcome is unknown.
    stored: Mutex<Option<Stored>>,
    /// What the next commit is to promise.
    promise: std::sync::Mutex<Promise>,
    /// Notified after each commit that has events.
    pub emitted: Notify,
    /// Notified when there is more to promise.
    pub promised: Notify,
    pub rows: WaitingRows,
}

#[derive(Clone)]
struct Stored {
    progress: Progress,
    /// That of this term's last commit of events.
    claim: Claim,
}

fn random_id() -> i64 {
    fastrand::i64(1..)
}

impl Outbox {
    pub fn new(writer: Arc<Writer>, config: Arc<Config>, journal: i64, progress: Progress) -> Self {
        let promise = progress.promise.clone().into();
        let claim = Claim {
            term: random_id(),
            commit: 0,
        };
        Self {
            rows: WaitingRows::new(config.tuning.outbox_bytes),
            writer,
            config,
            journal,
            stored: Mutex::new(Some(Stored { progress, claim })),
            promise,
            emitted: Notify::new(),
            promised: Notify::new(),
        }
    }

    fn next_promise(&self) -> MutexGuard<'_, Promise> {
        self.promise.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn frontier(&self) -> i64 {
        self.next_promise().frontier
    }

    /// Adds to what the next commit promises.
    pub fn promise(&self, promise: &Promise) {
        self.next_promise().extend(promise);
        self.promised.notify_one();
    }

    /// Notes how far an event's time is beyond its window, since that of a missing event would be too.
    pub(super) fn note_overhang(&self, overhang: i64) {
        let mut promise = self.next_promise();
        promise.overhang = promise.overhang.max(overhang);
    }

    /// Adds a hole to the promise, and returns whether the journal has that already.
    pub fn add_hole(&self, hole: Range<i64>) -> bool {
        self.next_promise().holes.add(hole.clone());
        let stored = self.stored.try_lock();
        stored.is_ok_and(|stored| {
            stored
                .as_ref()
                .is_some_and(|stored| stored.progress.promise.holes.cover(hole))
        })
    }

    /// Stores the promise, unless a commit of events has done so.
    pub async fn store_promise(&self) -> StoreResult<()> {
        let is_stored = |stored: &Stored| stored.progress.promise == *self.next_promise();
        if self.stored.lock().await.as_ref().is_some_and(is_stored) {
            return Ok(());
        }
        self.commit(self.writer.begin(Purpose::Journal).await?, &mut [])
            .await
    }

    /// Commits events that belong to no instance, and have no stamps.
    pub(super) async fn commit_unstamped(&self, events: &[OutboxEvent]) -> StoreResult<()> {
        let transaction = self.writer.begin(Purpose::Journal).await?;
        let _in_order = self.stored.lock().await;
        self.writer
            .commit(transaction, Writes::Events(events))
            .await?;
        self.emitted.notify_one();
        Ok(())
    }

    /// Commits the instances' writes with their events stamped, and the promise.
    pub(super) async fn commit(
        &self,
        mut transaction: Box<dyn Transaction>,
        writes: &mut [&mut InstanceWrite],
    ) -> StoreResult<()> {
        let mut stored = self.stored.lock().await;
        let in_doubt = || {
            StoreError::Unavailable(
                "an earlier commit of events may or may not have happened".into(),
            )
        };
        let before = stored.take().ok_or_else(in_doubt)?;
        let mut after = before.clone();
        after.progress.promise = self.next_promise().clone();
        let has_events = !writes.is_empty();
        after.claim.commit += i64::from(has_events);
        for write in writes.iter_mut() {
            for event in &mut write.events {
                self.stamp(event, write.run, &mut after);
            }
        }
        transaction
            .note_progress(&after.progress, has_events.then_some(after.claim))
            .await?;
        let writes: Vec<&InstanceWrite> = writes.iter().map(|write| &**write).collect();
        let committed = self
            .writer
            .commit(transaction, Writes::Instances(&writes))
            .await;
        *stored = match committed {
            Ok(()) => Some(after),
            Err(StoreError::Aborted(..)) => Some(before),
            Err(_) => None,
        };
        if has_events {
            self.emitted.notify_one();
        }
        committed
    }

    fn stamp(
        &self,
        event: &mut OutboxEvent,
        run: EmittingRun,
        Stored { progress, claim }: &mut Stored,
    ) {
        let address = Destination::of_stored(&event.name).address(&self.config);
        let counter = progress
            .counters
            .entry(address.to_string())
            .or_insert_with(|| Counter {
                origin: random_id(),
                count: 0,
                since: self.config.now().as_micros(),
            });
        counter.count += 1;
        let stamp = Stamp {
            journal: self.journal,
            origin: counter.origin,
            number: counter.count,
            claim: *claim,
            frontier: progress.promise.frontier,
            run,
        };
        event.payload = with_stamp(&event.payload, stamp);
    }
}
