//! Where a subscription takes up from the one that it replaces.
//!
//! The old one has run every window that ends at or before the *cut*, and none after it. The new one
//! reads again what the old one still had in open windows, and leaves out the records from before the cut.

use flowx_spec::{MIN_TIME, Shape};
use serde::{Deserialize, Serialize};

use super::{END_OF_TIME, Grid, LaneCheckpoint};
use crate::page::{Cursor, EntryId};
use crate::rules::Rules;
use crate::trigger::Trigger;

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
    let grid = Grid::of(shape)?;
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
        let settled = &self.mark.settled;
        let mut lane = Self::at(self.number, from);
        if let Some(point) = [&self.mark.resume, settled]
            .into_iter()
            .find(|point| point.cursor == from)
        {
            lane.mark.resume.seen = point.seen.clone();
            lane.mark.settled.seen = point.seen.clone();
        }
        lane.partial_until = self.partial_until;
        lane.gap_through = self.gap_through;
        if settled.watermark == END_OF_TIME {
            // The old windows were ended where reading stood, so each new one lacks the records that came before.
            lane.gap_through = lane.gap_through.max(Some(from.id));
            return lane;
        }
        // This lane may itself be reading again what the one before it had taken.
        let earlier = self.inherited.unwrap_or(Inherited {
            through: settled.cursor.id,
            cut,
        });
        let cut = cut.max(earlier.cut);
        let through = settled.cursor.id.max(earlier.through);
        // A join's right records only serve as matches, and may do so on both sides of the cut.
        let is_right_side = trigger.join.is_some() && input == 1;
        lane.inherited = Some(Inherited {
            through,
            cut: if is_right_side { i64::MIN } else { cut },
        });
        let pending = self.advances.iter().filter(|(after, _)| *after <= through);
        let watermark = pending
            .map(|(_, watermark)| *watermark)
            .fold(settled.watermark, i64::max);
        lane.add_advance(through, watermark);
        // An entry that is read again gets the verdict that it had, so that none is both diverted and counted.
        lane.clock = self.clock.clone();
        lane.rules = self.rules.clone();
        let is_chained = self
            .rules
            .as_ref()
            .is_some_and(|rules| rules.present.is_chained);
        let deployed = Rules {
            is_chained,
            ..Rules::of(trigger, input)
        };
        for rules in lane
            .rules
            .iter_mut()
            .filter(|rules| rules.present != deployed)
        {
            rules.change_after(through.max(self.acted_through.unwrap_or(through)), deployed);
        }
        if cut > i64::MIN {
            let gap = match trigger.shape {
                Shape::Session { gap, .. } => gap,
                _ => 0,
            };
            lane.partial_until = lane.partial_until.max(Some(cut - 1 + gap + missing_reach));
        }
        lane
    }
}
