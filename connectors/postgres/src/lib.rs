//! PostgreSQL for FlowX.
//!
//! A [`Target`] opens connections as libpq would. The journal uses it, and so does all else here.
//! The feature `tables` adds `Postgres`, whose tables are sinks and polled feeds. The feature `replication`
//! adds a feed of a table's changes.

mod connection;
mod error;
#[cfg(feature = "replication")]
mod replication;
#[cfg(feature = "tables")]
mod tables;

pub use connection::{Session, Target};
pub use error::{PgError, fault_of};
#[cfg(feature = "replication")]
pub use replication::{ChangeFeed, Slot};
#[cfg(feature = "tables")]
pub use tables::{Postgres, TableFeed, TableSink};
