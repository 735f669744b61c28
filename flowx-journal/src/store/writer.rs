//! A term's way to write the journal, which notices when that has gone back.
//!
//! A term remembers what it has committed, and builds on it: its checkpoint passes windows
//! because their instances are finished. A restore or a promotion can take confirmed commits away.
//! So each commit leaves a [`Witness`], and requires those of all the commits confirmed before it.
//! A database loses only the end of its history, so a commit that survives vouches for those that
//! it required, and the next needs to ask only for the latest few.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::{Fence, Purpose, Store, StoreResult, Transaction, Witness, Writes};

/// One commit in this many deletes the witnesses that are no longer needed.
const FORGETS_EVERY: i64 = 256;

/// Commits under one fence, each time with a [`Witness`].
pub struct Writer {
    store: Arc<dyn Store>,
    /// The tenure under which it writes.
    pub fence: Fence,
    witnesses: Mutex<Witnesses>,
}

#[derive(Default)]
struct Witnesses {
    last_serial: i64,
    /// The confirmed commits for which no other confirmed one vouches.
    latest: BTreeSet<i64>,
    /// The commits under way, each with the lowest witness that it requires or leaves.
    under_way: BTreeMap<i64, i64>,
}

/// Ends a commit's entry in [`Witnesses::under_way`], however the commit ends.
struct UnderWay<'a>(&'a Writer, i64);

impl Drop for UnderWay<'_> {
    fn drop(&mut self) {
        self.0.witnesses().under_way.remove(&self.1);
    }
}

impl Writer {
    /// Begins with no commit made under this fence.
    pub fn new(store: Arc<dyn Store>, fence: Fence) -> Self {
        Self {
            store,
            fence,
            witnesses: Mutex::default(),
        }
    }

    fn witnesses(&self) -> MutexGuard<'_, Witnesses> {
        self.witnesses
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    /// Opens a transaction, unless the fence is stale.
    pub async fn begin(&self, purpose: Purpose) -> StoreResult<Box<dyn Transaction>> {
        self.store.begin(self.fence, purpose).await
    }

    /// Commits a transaction with these writes, unless an earlier commit has been lost.
    pub async fn commit(
        &self,
        transaction: Box<dyn Transaction>,
        writes: Writes<'_>,
    ) -> StoreResult<()> {
        let witness = self.next_witness();
        let _under_way = UnderWay(self, witness.serial);
        transaction.commit(writes, &witness).await?;
        let latest = &mut self.witnesses().latest;
        latest.retain(|serial| !witness.follows.contains(serial));
        latest.insert(witness.serial);
        Ok(())
    }

    /// Commits these writes in a transaction of their own.
    pub async fn write(&self, writes: Writes<'_>) -> StoreResult<()> {
        self.commit(self.begin(Purpose::Journal).await?, writes)
            .await
    }

    /// The highest witness that the journal has confirmed; 0 before the first.
    pub fn confirmed(&self) -> i64 {
        self.witnesses().latest.last().copied().unwrap_or(0)
    }

    /// Whether a commit that began before this witness's has not ended yet.
    pub fn is_committing_before(&self, serial: i64) -> bool {
        self.witnesses()
            .under_way
            .keys()
            .next()
            .is_some_and(|oldest| *oldest < serial)
    }

    fn next_witness(&self) -> Witness {
        let mut witnesses = self.witnesses();
        witnesses.last_serial += 1;
        let serial = witnesses.last_serial;
        let follows: Vec<i64> = witnesses.latest.iter().copied().collect();
        witnesses
            .under_way
            .insert(serial, follows.first().copied().unwrap_or(serial));
        let lowest_needed = witnesses.under_way.values().min().copied();
        Witness {
            serial,
            follows,
            forget_below: lowest_needed.filter(|_| serial % FORGETS_EVERY == 1),
        }
    }
}
