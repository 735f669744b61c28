//! Where entries come from and events go. Implement [`Source`] and [`Reader`] to read your own system.
//!
//! These are the contracts of the crate `flowx-connect`. `testkit::check_source`, behind the `testkit`
//! feature, runs the conformance suite against a source.

pub use flowx_connect::{
    Confirm, Cursor, Earliest, EntryId, Extent, Limit, MAX_STATE_BYTES, Page, Partitioner,
    Publisher, Read, Reader, Receipt, Release, STAMP, Seek, Source, SourceError, Stamped, Traits,
    async_trait,
};
pub(crate) use flowx_connect::{read_within, within};
