//! What a connector for FlowX implements, and the few tools that every connector needs.
//!
//! A [`Source`] holds streams that flows read, and a [`Feed`](feed::Feed) pushes records that cannot be read again.
//! A [`Publisher`] takes the events that flows emit, and a [`Sink`](sink::Sink) the rows that they send.
//! FlowX's own connectors use nothing but this crate's public items, so yours can do all that they do.
//! [`conformance`] tests a source, a feed or a sink against what the engine relies on.

pub mod backoff;
pub mod conformance;
mod error;
pub mod feed;
#[cfg(feature = "http-client")]
pub mod http_client;
#[cfg(feature = "http-server")]
pub mod http_server;
#[cfg(feature = "tls")]
pub mod pem;
mod publisher;
mod rejected;
pub mod rows;
pub mod sink;
mod source;
mod sql_fault;

/// Put this on your `impl` of each trait here.
pub use async_trait::async_trait;
pub use error::{Code, Error, one_line};
pub use flowx::{Cursor, EntryId, Page};
pub use flowx_engine::chain::{STAMP, split_stamp, with_stamp};
pub use flowx_engine::intake::{PACKED_JSON, PACKED_MESSAGEPACK};
pub use flowx_engine::page::PAYLOAD;
pub use flowx_engine::trigger::Partitioner;
pub use publisher::{Confirm, Publisher, Receipt, Stamped};
pub use rejected::RejectedRecord;
pub use source::{
    DEFAULT_IO_TIMEOUT, Earliest, Extent, Limit, MAX_STATE_BYTES, Read, Reader, Release, Seek,
    Source, SourceError, Traits, read_within, within,
};
pub use sql_fault::SqlFault;
