//! What a status says of a subscription's feeds.

use flowx_connect::feed::Hold;
use serde::{Deserialize, Serialize};

use super::compose::View;
use super::{Reason, Wait, argument};

/// A hold of this size needs attention even while a host reads.
const LARGE_HOLD: u64 = 1 << 30;

/// One feed of a subscription.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FeedStatus {
    /// The feed's name.
    pub name: String,
    /// Its records that are in the journal, as the checkpoint has not passed them.
    pub spooled: u64,
    /// How often it may have missed records, as while it had no connection.
    pub gaps: u64,
    /// The records that it has dropped, as the flow was behind and their sender cannot be paused.
    pub dropped: u64,
    /// What it keeps on its server, as that was last measured.
    pub hold: Option<Hold>,
}

/// The warning for a hold that is large, or that grows because nobody reads.
pub(super) fn held_back(view: &View<'_>) -> Option<Wait> {
    let mut holds = view.row.feeds.iter().filter_map(|feed| feed.hold.as_ref());
    let hold = holds.find(|hold| hold.bytes >= LARGE_HOLD || !view.is_served())?;
    let sentence = format!(
        "The {} `{}` held back {} MiB of its server's log when it was last measured, and that grows until it is read; \
         `flowx doctor` measures it, and `flowx retire {}` drops it.",
        hold.kind,
        hold.name,
        hold.bytes >> 20,
        argument(&view.row.outline.name)
    );
    Some(Wait::new(Reason::HeldLog, sentence))
}
