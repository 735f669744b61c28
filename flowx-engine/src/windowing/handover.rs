//! Where a subscription takes up from the one that it replaces.
//!
//! The old one has run every window that ends at or before the *cut*, and none after it. The new one
//! reads again what the old one still had in open windows, and leaves out the records from before the cut.

use flowx_spec::{MIN_TIME, Shape};
use serde::{Deserialize, Serialize};

use super::{END_OF_TIME, Grid, LaneCheckpoint};
use crate::trigger::Trigger;
use crate::{Cursor, EntryId};

/// What a lane has taken over. A stored format.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inherited {
    /// The last entry that the old subscription took.
    ///
    /// No window closes until then, so that the new windows make late no record which the old ones had taken.
    pub through: EntryId,
    /// Records from before this time belong to the old windows.
    pub cut: i64,
}

/// The end of the last window that `watermark` has closed; `None` for sessions, which end at no common time.
pub fn cut_of(shape: Shape, watermark: i64) -> Option<i64> {
    let grid = Grid::of(shape).ok()?;
    Some(match watermark {
        ..MIN_TIME | END_OF_TIME => i64::MIN,
        _ => grid.end(grid.first_ending_after(watermark) - 1),
    })
}

impl LaneCheckpoint {
    /// The checkpoint of the lane that takes over from this one, and reads from `from`.
    ///
    /// `missing_reach` is how much further back a join's new `before` looks than the old one's did.
    pub fn successor(
        &self,
        from: Cursor,
        cut: i64,
        trigger: &Trigger,
        input: usize,
        missing_reach: i64,
    ) -> Self {
        let settled = self.mark.settled;
        let mut lane = Self::at(self.number, from);
        lane.partial_until = self.partial_until;
        lane.gap_through = self.gap_through;
        if settled.watermark == END_OF_TIME {
            // The old windows were ended where reading stood, so each new one lacks the records that came before.
            lane.gap_through = lane.gap_through.max(Some(from.id));
            return lane;
        }
        // A join's right records only serve as matches, and may do so on both sides of the cut.
        let is_right_side = trigger.join.is_some() && input == 1;
        lane.inherited = Some(Inherited {
            through: settled.cursor.id,
            cut: if is_right_side { i64::MIN } else { cut },
        });
        lane.add_advance(settled.cursor.id, settled.watermark);
        if cut > i64::MIN {
            let gap = match Shape::parse(trigger.shape) {
                Ok(Shape::Session { gap, .. }) => gap,
                _ => 0,
            };
            lane.partial_until = lane.partial_until.max(Some(cut - 1 + gap + missing_reach));
        }
        lane
    }
}
