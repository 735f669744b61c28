//! Reads each lane's pages into a bounded channel, and decodes them there when the driver falls behind.
//!
//! The merge of a fold has a [`collector`] in place of lane readers.

pub(super) mod collector;
mod decoding;
pub(super) mod inbox;
mod lane_reader;
pub(super) mod locate;
mod stream;
pub(super) mod upstream;

use std::time::Duration;

pub(super) use decoding::Decoding;
pub(super) use lane_reader::{CLOCK_SKEW, LaneReader};
pub(super) use stream::LaneStream;

/// A lane that holds windows back for this long is named in the log.
pub(super) const STALL: Duration = Duration::from_secs(10);
