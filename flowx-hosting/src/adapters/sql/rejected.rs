//! A side output that writes to the journal's table `rejected`.

use flowx::{Rejected, SideOutput, StepError};

use super::Database;
use crate::{Config, Error, RejectedRecord};

/// One commit takes at most this many records. The side output's backlog bounds their bytes.
const AT_ONCE: usize = 10_000;

/// A side output that keeps each record once, in the journal's database. `flowx rejected` lists them.
///
/// The table is `flowx.rejected`, or `flowx_rejected` in SQLite. Only `flowx prune --rejected` deletes from it.
///
/// ```no_run
/// # use flowx_hosting::{Config, Error, Host, RejectedTable};
/// # fn host(config: Config, flow: impl flowx::StreamFlow) -> Result<Host, Error> {
/// # Ok(
/// Host::builder(config.clone()).subscribe(flow, RejectedTable::new(&config)?)
/// # ) }
/// ```
#[derive(Debug, Clone)]
pub struct RejectedTable(Database);

impl RejectedTable {
    /// Writes in this configuration's journal.
    pub fn new(config: &Config) -> Result<Self, Error> {
        config.database().map(Self)
    }
}

impl RejectedRecord {
    /// Tells apart the records that a stream has had at one position, before and after it was recreated.
    pub(in crate::adapters) fn digest(&self) -> i64 {
        xxhash_rust::xxh3::xxh3_64(&self.raw) as i64
    }
}

impl SideOutput for RejectedTable {
    async fn write(&self, rejected: &[Rejected]) -> Result<(), StepError> {
        for part in rejected.chunks(AT_ONCE) {
            let records: Vec<_> = part.iter().map(RejectedRecord::of).collect();
            let mut sql = self.0.connection().await?;
            sql.in_transaction = true;
            // The caller has the time limit, which it raises for a batch that is slow.
            sql.call(false, |connection| connection.keep_rejected(&records)).await?;
            sql.in_transaction = false;
        }
        Ok(())
    }
}
