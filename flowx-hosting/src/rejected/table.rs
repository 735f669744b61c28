//! A side output that writes to the journal's table `rejected`.

use flowx::{Rejected, SideOutput, StepError};

use crate::{Config, Database, Error, RejectedRecord};

/// One commit takes at most this many records. The side output's backlog bounds their bytes.
const AT_ONCE: usize = 10_000;

/// A side output that keeps each record once, in the journal's database. `flowx rejected` lists them.
///
/// The table is `flowx.rejected`, or `flowx_rejected` in SQLite. Only `flowx prune --rejected` deletes from it.
///
/// ```no_run
/// # use flowx_hosting::{Config, Database, Error, Host, RejectedTable};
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

impl SideOutput for RejectedTable {
    async fn write(&self, rejected: &[Rejected]) -> Result<(), StepError> {
        for batch in rejected.chunks(AT_ONCE) {
            let records: Vec<_> = batch.iter().map(RejectedRecord::of).collect();
            // The caller has the time limit, which it raises for a batch that is slow.
            self.0.keep_rejected(&records).await?;
        }
        Ok(())
    }
}
