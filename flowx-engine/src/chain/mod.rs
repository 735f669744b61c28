//! What lets one flow read another's events exactly.
//!
//! Each share numbers the events that it sends to a stream, and puts a [`Stamp`] on each. It also makes
//! a [`Promise`]: the earliest start of any window that may still emit. A lane downstream remembers what
//! it has [`Seen`], so it drops a repeat, and it follows a promise only once it has every event before that.

mod holes;
mod seen;
mod stamp;

pub use holes::Holes;
pub use seen::{Feed, Seen};
use serde::{Deserialize, Serialize};
pub use stamp::{Claim, EmittingRun, STAMP, Stamp, split_stamp, with_stamp};

/// The frontier of a share that has promised nothing yet.
pub const NO_FRONTIER: i64 = i64::MIN;

/// What a share tells the flows downstream of it. A stored format.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Promise {
    /// Every window that starts before this has finished or is parked.
    pub frontier: i64,
    /// Where its results are missing or partial.
    pub holes: Holes,
    /// Once `until` has ended its input, the time from which its windows lack records.
    pub cut: Option<i64>,
    /// How far the times of its events have reached beyond the last instant of their windows.
    pub overhang: i64,
}

impl Default for Promise {
    fn default() -> Self {
        Self {
            frontier: NO_FRONTIER,
            holes: Holes::default(),
            cut: None,
            overhang: 0,
        }
    }
}

impl Promise {
    /// Adds all that a later promise says. Nothing that was promised is taken back.
    pub fn extend(&mut self, later: &Self) {
        self.frontier = self.frontier.max(later.frontier);
        self.holes.extend(&later.holes);
        self.cut = later.cut.or(self.cut);
        self.overhang = self.overhang.max(later.overhang);
    }
}
