//! Where reading stands: the id of an entry, and the place after one.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// An entry's id. Ids rise strictly along a stream, and the first is above `0-0`.
///
/// In Redis it is the entry id. In a file it is the line number and the line's byte offset.
/// In Kafka it is the record's [offset](Self::of_offset).
#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
)]
pub struct EntryId(u64, u64);

impl EntryId {
    /// The minor part of every offset. It spells `offset`, and no server counts that far within one major part.
    const OFFSET: u64 = 0x6f66_6673_6574_0000;

    /// The id of the entry at this offset of a log. It prints as the number alone, and even offset 0 is above `0-0`.
    #[inline]
    pub const fn of_offset(offset: u64) -> Self {
        Self(offset, Self::OFFSET)
    }

    /// The offset, if the id was made of one.
    #[inline]
    pub fn as_offset(self) -> Option<u64> {
        (self.1 == Self::OFFSET).then_some(self.0)
    }

    /// The id `major-minor`.
    #[inline]
    pub const fn new(major: u64, minor: u64) -> Self {
        Self(major, minor)
    }

    /// The part before the dash.
    #[inline]
    pub const fn major(self) -> u64 {
        self.0
    }

    /// The part after the dash.
    #[inline]
    pub const fn minor(self) -> u64 {
        self.1
    }

    /// The major part as microseconds, if it is a plausible reading of a millisecond clock.
    #[inline]
    pub fn as_clock(self) -> Option<i64> {
        const YEAR_2000: i64 = 946_684_800_000_000;
        let micros = i64::try_from(self.0).ok()?.checked_mul(1_000)?;
        let is_plausible = (YEAR_2000..=flowx_spec::MAX_TIME).contains(&micros);
        (is_plausible && self.1 != Self::OFFSET).then_some(micros)
    }
}

impl fmt::Display for EntryId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.as_offset() {
            Some(offset) => write!(f, "{offset}"),
            None => write!(f, "{}-{}", self.0, self.1),
        }
    }
}

/// A place between two entries, with what a source needs to prove that it has lost nothing since.
///
/// The default is the start of a stream that has never lost an entry.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Cursor {
    /// The id of the entry before this place.
    pub id: EntryId,
    /// How many entries came before this place.
    pub ordinal: u64,
    /// The [hash](super::Entry::hash) of the entry before this place, if it was read.
    pub hash: Option<u64>,
    /// For the source's own use. A page's entries inherit it from the cursor that the page follows.
    pub memo: EntryId,
}
