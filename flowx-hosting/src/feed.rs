//! Where records come from that cannot be read again by position. Implement [`Feed`] to read such a system.
//!
//! These are the contracts of the crate `flowx-connect`. `testkit::check_feed`, behind the `testkit`
//! feature, runs the conformance suite against a feed.

pub use flowx_connect::feed::{
    Feed, FeedTraits, Hold, Inbox, Listening, Records, Tap, Undelivered,
};
pub use flowx_connect::{SourceError, async_trait};
