//! The windowing state machine. It has no clock and does no I/O.
//!
//! A [`Windower`] places one lane's records and closes its windows. A `Gather` brings the lanes'
//! parts of a window together. A [`Scan`] drives both, and knows at each moment which
//! [`Checkpoint`] would rebuild what is not yet finished.

mod accumulate;
mod all_keys;
mod assemble;
mod assembly;
mod cadence;
mod checkpoint;
mod closed_ids;
mod correction;
mod direct;
mod footprint;
mod gather;
mod grid;
mod handover;
mod host_clock;
mod join;
mod jump;
mod lane;
mod malformed;
mod open;
mod pairing;
mod panes;
mod partial;
mod quiet;
pub mod registration;
mod resident;
mod revising;
mod scan;
mod sessions;
mod snapshot;
mod stored_state;
mod union;
mod windower;
mod zones;

pub use accumulate::{Accumulate, Folding, Holding};
pub(crate) use assemble::Assemble;
pub(crate) use assembly::Assembly;
pub use cadence::Pauses;
pub use checkpoint::{Checkpoint, LaneCheckpoint, LaneMark, Mark, Point};
pub use closed_ids::{IdChunk, RecordId};
pub use correction::{Addition, Corrected, Corrector, Kept};
pub use direct::{Arrived, DirectScan, clock_of};
pub use footprint::pop_shrinking;
pub(crate) use gather::Gather;
pub use gather::{Gathered, Passed, Released};
pub(crate) use grid::Grid;
pub use grid::Tiling;
pub use handover::{Inherited, cut_of};
pub use host_clock::{ClockReadings, Unjudged};
pub use join::{JoinCounts, JoinKey, Matcher, MatchesWith, NeverNull, On};
pub use jump::Jump;
pub(crate) use lane::{Lane, LaneSetup, TypedLane};
pub use malformed::Malformation;
pub use open::{Closed, Load};
pub use pairing::Pairing;
pub use partial::{Frontier, Partial, PartialId};
pub use quiet::{Pull, QuietLanes, Silence};
pub use resident::{ClosedBytes, Resident};
pub use revising::{StoredFold, StoredShare};
pub use scan::{
    ClosedWindow, LaneState, Outlook, Produced, Prospect, Scan, ScanError, ScanSetup, Sieve,
    Sifted, Unstored, Verdict,
};
pub use snapshot::{Segment, Snapshot};
pub use windower::{Offer, Windower};

/// The watermark before any record.
pub const NO_WATERMARK: i64 = i64::MIN;
/// The watermark at the end of a finite input.
pub const END_OF_TIME: i64 = i64::MAX;
