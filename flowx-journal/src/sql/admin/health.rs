//! The facts about a journal's database that `flowx doctor` judges.

use std::collections::BTreeMap;

use flowx::EventTime;

use super::{Admin, number};
use crate::Error;
use crate::sql::SCHEMA_VERSION;
use crate::sql::store::from_json;

/// What [`Admin::health`] found.
#[doc(hidden)]
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Health {
    /// `PostgreSQL` or `SQLite`.
    pub database: &'static str,
    /// `version`, and whichever of `fsync`, `synchronous_commit`, `transaction_read_only` and `may_create` it has.
    pub settings: BTreeMap<String, String>,
    /// The privileges that a host needs and this role lacks.
    pub lacking: Vec<String>,
    /// The stored schema's version, 0 for none; or why it cannot be used.
    pub schema: Result<i64, Error>,
    /// The version that this build reads and writes.
    pub wanted_schema: i64,
    /// The keys of up to 1,000 streams that subscriptions read.
    pub streams: Vec<String>,
}

impl Admin {
    /// Examines the database, with or without a journal in it, and changes nothing.
    #[doc(hidden)]
    pub async fn health(&self) -> Result<Health, Error> {
        const STREAMS: &str =
            "select streams from flowx.subscription where continues is null order by id";
        let dialect = &self.0.0.dialect;
        let mut sql = self.0.connection().await?;
        let mut settings = BTreeMap::new();
        let mut lacking = Vec::new();
        let mut streams = Vec::new();
        for row in sql.rows(dialect.settings(), ()).await? {
            settings.insert(row.get(0)?, row.get(1)?);
        }
        if let Some(query) = dialect.lacking_privileges() {
            lacking = sql
                .rows(&query, ())
                .await?
                .iter()
                .map(|row| row.get(0))
                .collect::<Result<_, _>>()?;
        }
        let schema = self.0.schema_version(&mut sql).await.map_err(Error::from);
        if schema == Ok(SCHEMA_VERSION) && lacking.is_empty() {
            for row in sql.rows(STREAMS, ()).await? {
                streams.extend(from_json::<Vec<String>>(&row.get::<String>(0)?)?);
            }
            streams.sort();
            streams.dedup();
            streams.truncate(1_000);
        }
        Ok(Health {
            database: dialect.name(),
            settings,
            lacking,
            schema,
            wanted_schema: SCHEMA_VERSION,
            streams,
        })
    }

    /// The time by the database's clock.
    #[doc(hidden)]
    pub async fn clock(&self) -> Result<EventTime, Error> {
        Ok(EventTime::from_micros(
            number(&mut self.0.connection().await?, "select {now}", ()).await?,
        ))
    }
}
