//! The ready side outputs that are made from a host's configuration.

mod stream;
#[cfg(any(feature = "postgres", feature = "sqlite"))]
mod table;

pub use stream::RejectedStream;
pub(crate) use stream::{OUTBOX_PREFIX, collecting};
#[cfg(any(feature = "postgres", feature = "sqlite"))]
pub use table::RejectedTable;
