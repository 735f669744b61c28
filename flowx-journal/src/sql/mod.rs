//! The journal in SQL. PostgreSQL and SQLite share it, and each adds its own dialect.

pub mod admin;
mod bulk;
mod bundles;
mod chain;
mod connection;
mod database;
mod error;
mod leases;
mod outbox;
mod partials;
mod pool;
pub(crate) mod rejected;
mod repairs;
mod revisions;
mod sinks;
mod spools;
mod store;
mod subscriptions;
mod transaction;
mod value;

pub(super) use connection::Connection;
pub use connection::Sql;
pub use database::Database;
pub(super) use database::Dialect;
pub use error::SqlError;
pub(super) use flowx_connect::SqlFault;
pub(super) use transaction::Batch;
pub use value::{Cell, FromCell, Param, Params, Row};

/// What each version of the journal adds to the one before, from version 1.
pub(super) const SCHEMAS: [&str; 2] = [include_str!("schema_1.sql"), include_str!("schema_2.sql")];
/// The version of the journal's tables that this build reads and writes.
pub(super) const SCHEMA_VERSION: i64 = SCHEMAS.len() as i64;
