//! The journal in SQL. PostgreSQL and SQLite share it, and each adds its own dialect.

pub mod admin;
mod connection;
mod database;
mod leases;
mod rejected;
mod store;
mod subscriptions;
mod transaction;
mod value;

pub(super) use connection::{Connection, Fault};
pub use connection::{Sql, SqlError};
pub use database::Database;
pub(super) use database::Dialect;
pub use rejected::RejectedTable;
pub(super) use transaction::Batch;
pub(super) use value::Cell;
pub use value::{FromCell, Param, Params, Row};

/// The version of the journal's tables that this build reads and writes.
pub(super) const SCHEMA_VERSION: i64 = 1;
pub(super) const SCHEMA: &str = include_str!("schema.sql");
