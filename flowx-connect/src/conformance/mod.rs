//! The behaviour that the engine needs of every source, feed and sink, as tests to run against yours.

mod feed;
mod sink;
mod source;

pub use feed::{FeedFixture, check_feed};
pub use sink::{SinkFixture, check_sink};
pub use source::{SourceFixture, check_source};
