//! Lists the record of what operators have changed.

use flowx::EventTime;
use serde::Serialize;

use super::{Admin, MAX_ROWS};
use crate::Error;
use crate::sql::Row;

/// A change that an operator made.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Operation {
    /// When, by the database's clock.
    pub at: EventTime,
    /// The command's name, such as `redrive`.
    pub action: String,
    /// The instance, subscription or stream that it was given.
    pub subject: String,
    /// What it did.
    pub detail: String,
}

impl Admin {
    /// Up to `limit` recorded changes, and at most 1,000,000, the newest first.
    pub async fn operations(&self, limit: u32) -> Result<Vec<Operation>, Error> {
        const NEWEST: &str =
            "select at, action, subject, detail from flowx.operation order by at desc limit $1";
        let read = |row: &Row| {
            let at = EventTime::from_micros(row.get(0)?);
            Ok(Operation {
                at,
                action: row.get(1)?,
                subject: row.get(2)?,
                detail: row.get(3)?,
            })
        };
        self.open()
            .await?
            .rows(NEWEST, (limit.min(MAX_ROWS),))
            .await?
            .iter()
            .map(read)
            .collect()
    }
}
