//! Writes to the table `rejected`.

use super::{Database, SqlError};
use crate::RejectedRecord;

/// Tells apart the records that a stream has had at one position, before and after it was recreated.
pub(crate) fn digest(record: &RejectedRecord) -> i64 {
    xxhash_rust::xxh3::xxh3_64(&record.raw) as i64
}

impl Database {
    /// Stores these records in one commit, apart from those that it has already. It has no time limit.
    pub async fn keep_rejected(&self, records: &[RejectedRecord]) -> Result<(), SqlError> {
        let mut sql = self.connection().await?;
        sql.in_transaction = true;
        sql.call(false, |connection| connection.keep_rejected(records))
            .await?;
        sql.in_transaction = false;
        Ok(())
    }
}
