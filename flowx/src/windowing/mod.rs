//! The windowing state machine. It has no clock and does no I/O.
//!
//! The [`Windower`] places records and closes windows. A [`Scan`] feeds it pages, and knows at
//! each moment which [`Checkpoint`] would rebuild what is not yet finished.

mod accumulate;
mod checkpoint;
mod gather;
mod grid;
mod open;
mod pairing;
mod panes;
mod scan;
mod scanner;
mod sessions;
mod snapshot;
mod windower;

pub use accumulate::{Accumulate, Folding, Holding};
pub use checkpoint::{Checkpoint, Mark, Point};
pub use gather::{Gather, Gathered, Passed, Released};
pub use open::{Closed, Load};
pub use pairing::Pairing;
pub use scan::{ClosedWindow, Produced, Scan, ScanError, ScanSetup};
pub(crate) use scanner::Scanner;
pub use snapshot::{Segment, Snapshot};
pub use windower::{Offer, Windower};

/// The watermark before any record.
pub const NO_WATERMARK: i64 = i64::MIN;
/// The watermark at the end of a finite input.
pub const END_OF_TIME: i64 = i64::MAX;
