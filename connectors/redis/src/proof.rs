//! What the counters of `XINFO STREAM` prove about the entries after a cursor.
//!
//! A cursor's ordinal counts the entries added up to it, and also those ahead of it that were deleted
//! before the subscription began. So nothing after a cursor is lost exactly when the number of entries
//! that follow it equals `entries-added` less its ordinal. Only that count proves a range whole:
//! `XTRIM … ACKED` removes entries from the middle of a stream and leaves `max-deleted-entry-id` as it was.
//!
//! A cursor's memo is `max-deleted-entry-id` as of when the subscription began. A newer id beyond the
//! cursor proves a loss without a count.

use flowx::Cursor;

use super::fetcher::Fetched;
use super::resp::StreamInfo;
use flowx_connect::{Earliest, Extent, SourceError};

pub(super) fn added(info: &StreamInfo) -> Result<u64, SourceError> {
    info.added.ok_or_else(|| {
        SourceError::unusable(
            "this server does not count a stream's entries; use Redis 7 or later, or Valkey",
        )
    })
}

/// How many entries the stream has ever lost, in whatever way. It never falls.
pub(super) fn removed(info: &StreamInfo) -> Result<u64, SourceError> {
    Ok(added(info)?.saturating_sub(info.length))
}

/// What trimming can do to a stream on some server.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Trimming {
    TakesTheOldest,
    /// It can spare the entries that a consumer group has not acknowledged, and take later ones.
    MayLeaveHoles,
}

impl Trimming {
    /// By the `server` and `version` of a reply to `HELLO`.
    pub fn of(server: &str, version: &str) -> Self {
        let numbers: Vec<u32> = version
            .split('.')
            .map_while(|number| number.parse().ok())
            .collect();
        match (server, &numbers[..]) {
            ("redis", [..=7, ..] | [8, ..=1, ..]) | ("valkey", [..=9, ..]) => Self::TakesTheOldest,
            _ => Self::MayLeaveHoles,
        }
    }
}

pub(super) fn earliest(
    info: Option<StreamInfo>,
    trimming: Trimming,
) -> Result<Earliest, SourceError> {
    let Some(info) = info else {
        return Ok(Earliest::at(Cursor::default()));
    };
    let mut cursor = Cursor::default();
    cursor.ordinal = removed(&info)?;
    cursor.memo = info.max_deleted;
    let is_incomplete = cursor.ordinal > 0;
    let latest_hole = if is_incomplete && info.groups > 0 && trimming == Trimming::MayLeaveHoles {
        // Nothing records where such holes are, so any entry may be missing.
        info.first.map(|_| info.last_generated)
    } else {
        info.first
            .is_some_and(|first| first < info.max_deleted)
            .then_some(info.max_deleted)
    };
    let mut earliest = Earliest::at(cursor);
    earliest.is_incomplete = is_incomplete;
    earliest.latest_hole = latest_hole;
    earliest.newest = Some(info.last_generated);
    Ok(earliest)
}

pub(super) fn extent(info: Option<StreamInfo>) -> Option<Extent> {
    info.map_or(Some(Extent::new(0, 0)), |info| {
        Some(Extent::new(info.added?, info.length))
    })
}

/// What one page and its counters show, short of a loss.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Finding {
    /// Nothing after the cursor is missing.
    Whole,
    /// The stream has lost entries, which may all be behind the cursor.
    Uncounted,
    /// The same, and the cursor's own entry is among them. Only a count shows that this is the same stream.
    Unanchored,
}

pub(super) fn check(after: Cursor, fetched: &Fetched) -> Result<Finding, SourceError> {
    let Some(info) = fetched.info else {
        return match after.ordinal {
            0 => Ok(Finding::Whole),
            _ => Err(SourceError::rewound("its key does not exist")),
        };
    };
    let added_since = added(&info)?
        .checked_sub(after.ordinal)
        .filter(|_| info.last_generated >= after.id);
    let Some(added_since) = added_since else {
        return Err(SourceError::rewound(format_args!(
            "it ends before the entry {}, which was read from it",
            after.id
        )));
    };
    if after
        .hash
        .zip(fetched.anchor)
        .is_some_and(|(was, is)| was != is)
    {
        return Err(SourceError::rewound(format_args!(
            "the entry {} has other content than when it was read",
            after.id
        )));
    }
    let removed = removed(&info)?;
    let is_unanchored = after.hash.is_some() && fetched.anchor.is_none();
    if is_unanchored && removed == 0 {
        return Err(SourceError::rewound(format_args!(
            "the entry {} is gone, and was neither trimmed nor deleted",
            after.id
        )));
    }
    // How many entries follow the cursor now is known when all of them do, or when the page has the last.
    let all_follow = info.first.is_none_or(|first| first > after.id);
    let following = if all_follow {
        Some(info.length)
    } else {
        fetched.at_tail.then_some(fetched.page.len() as u64)
    };
    match following.map(|following| added_since.checked_sub(following)) {
        Some(Some(0)) => Ok(Finding::Whole),
        Some(Some(missing)) if missing <= removed => Err(SourceError::trimmed(Some(missing))),
        Some(Some(_)) => Err(SourceError::rewound(
            "it has more old entries than were read from it",
        )),
        Some(None) => Err(SourceError::rewound(
            "it has more unread entries than were added to it",
        )),
        None if info.max_deleted > after.id && info.max_deleted != after.memo => {
            Err(SourceError::trimmed(None))
        }
        None if removed == 0 => Ok(Finding::Whole),
        None if is_unanchored => Ok(Finding::Unanchored),
        None => Ok(Finding::Uncounted),
    }
}

#[cfg(test)]
mod tests {
    use flowx::EntryId;

    use super::*;

    #[test]
    fn a_hole_may_be_anywhere_only_where_a_trim_can_leave_one() {
        let newest = EntryId::new(90, 0);
        let first = Some(EntryId::new(1, 0));
        let trimmed = StreamInfo {
            length: 60,
            added: Some(90),
            last_generated: newest,
            first,
            ..Default::default()
        };
        for (server, version, groups, hole) in [
            ("redis", "8.2.0", 1, Some(newest)),
            ("redis", "10.0.1", 1, Some(newest)),
            ("unheard of", "1.0.0", 1, Some(newest)),
            ("redis", "8.2.0", 0, None),
            ("redis", "8.0.3", 1, None),
            ("redis", "7.4.2", 1, None),
            ("valkey", "9.1.0", 1, None),
        ] {
            let found = earliest(
                Some(StreamInfo { groups, ..trimmed }),
                Trimming::of(server, version),
            );
            assert_eq!(
                found.unwrap().latest_hole,
                hole,
                "{server} {version} with {groups} groups"
            );
        }
    }
}
