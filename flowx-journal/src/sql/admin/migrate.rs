//! Creates the journal's tables: at a host's start, or ahead of it for a role that may not.

use serde::Serialize;

use super::{Admin, commit, refused};
use crate::sql::{Database, SCHEMA_VERSION, SqlFault};
use crate::store::{StoreError, StoreResult};
use crate::{Code, Error};

/// The journal's schema version before and after [`Admin::migrate`]. Without a journal it is 0.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Migration {
    /// The version that was found.
    pub from: u32,
    /// The version that this build reads and writes.
    pub to: u32,
}

impl Database {
    /// Brings the schema up to date, and returns the version that it found. An up-to-date one is only read.
    pub(in crate::sql) async fn upgrade(&self) -> StoreResult<i64> {
        let dialect = &self.0.dialect;
        let mut sql = self.connection().await?;
        let found = self.schema_version(&mut sql).await?;
        if found < SCHEMA_VERSION {
            sql.in_transaction = true;
            match sql.script(&dialect.serialised(&dialect.schema())).await {
                Err(error) if error.fault == SqlFault::Statement => {
                    return Err(StoreError::Fatal(Error::new(
                        Code::SchemaMissing,
                        format_args!(
                            "the journal's tables are missing or out of date, and this role cannot create them ({error}); run `flowx migrate` as a role that can, with `--grant` and the host's role"
                        ),
                    )));
                }
                outcome => outcome?,
            };
            sql.in_transaction = false;
            self.schema_version(&mut sql).await?;
        }
        Ok(found)
    }
}

impl Admin {
    /// Creates the journal's tables, or brings them up to date. It is safe to repeat, and on many nodes at once.
    pub async fn migrate(&self) -> Result<Migration, Error> {
        let migration = Migration {
            from: self.0.upgrade().await? as u32,
            to: SCHEMA_VERSION as u32,
        };
        if migration.from < migration.to {
            let detail = format!("from version {} to {}", migration.from, migration.to);
            commit(self.begin().await?, "migrate", "journal", &detail).await?;
        }
        Ok(migration)
    }

    /// Gives an existing PostgreSQL role what a host and an operator need of the journal, and no more.
    pub async fn grant(&self, role: &str) -> Result<(), Error> {
        let grants = self.0.0.dialect.grants(role).map_err(refused)?;
        let mut sql = self.begin().await?;
        sql.script(&grants)
            .await
            .map_err(|error| match error.fault {
                SqlFault::Statement => refused(format_args!(
                    "{error}; create the role first, and connect as the owner of the schema `flowx`"
                )),
                _ => error.into(),
            })?;
        commit(sql, "grant", role, "the privileges of a host").await
    }
}
