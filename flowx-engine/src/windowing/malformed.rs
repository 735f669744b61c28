//! Remembers why a lane's latest malformed records were so, for the log and the status.

use serde::{Deserialize, Serialize};

use crate::intake::cause_without_value;
use crate::page::EntryId;

/// How many different causes a lane keeps, and how much of each.
const MAX_CAUSES: usize = 4;
const MAX_CAUSE_BYTES: usize = 300;

/// One way in which records were malformed. A stored format.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Malformation {
    /// The last entry that had it.
    pub entry: EntryId,
    /// The field and what was expected, with nothing of the payload.
    pub cause: String,
}

/// Puts the cause of a malformed record first in `latest`.
pub(super) fn note(latest: &mut Vec<Malformation>, entry: EntryId, detail: &str) {
    let mut cause = cause_without_value(detail);
    cause.truncate(cause.floor_char_boundary(MAX_CAUSE_BYTES));
    latest.retain(|known| known.cause != cause);
    latest.insert(0, Malformation { entry, cause });
    latest.truncate(MAX_CAUSES);
}
