//! Proves from `XINFO STREAM` that nothing after a cursor has been lost.
//!
//! A cursor's ordinal counts the entries added up to it, and also those ahead of it that were
//! deleted before the subscription began. Its memo is `max-deleted-entry-id` as of then.

use flowx::Cursor;

use super::resp::StreamInfo;
use crate::source::{Earliest, Extent, SourceError};

fn added(info: &StreamInfo) -> Result<u64, SourceError> {
    info.added.ok_or_else(|| {
        SourceError::unusable(
            "this server does not count a stream's entries; use Redis 7 or later, or Valkey",
        )
    })
}

pub(super) fn earliest(info: Option<StreamInfo>) -> Result<Earliest, SourceError> {
    let Some(info) = info else { return Ok(Earliest::at(Cursor::default())) };
    let mut cursor = Cursor::default();
    (cursor.ordinal, cursor.memo) = (added(&info)?.saturating_sub(info.length), info.max_deleted);
    let latest_hole = info.first.is_some_and(|first| first < info.max_deleted).then_some(info.max_deleted);
    Ok(Earliest { cursor, is_incomplete: cursor.ordinal > 0, latest_hole, newest: Some(info.last_generated) })
}

pub(super) fn extent(info: Option<StreamInfo>) -> Option<Extent> {
    info.map_or(Some(Extent::new(0, 0)), |info| Some(Extent::new(info.added?, info.length)))
}

/// What a read found, beside the stream's state.
pub(super) struct Found {
    /// The hash of the cursor's own entry, if that still exists.
    pub hash: Option<u64>,
    pub entries: u64,
    pub at_tail: bool,
}

pub(super) fn check(after: Cursor, info: Option<StreamInfo>, found: &Found) -> Result<(), SourceError> {
    let Some(info) = info else {
        return if after.ordinal == 0 { Ok(()) } else { Err(SourceError::rewound("its key does not exist")) };
    };
    let Some(added_since) =
        added(&info)?.checked_sub(after.ordinal).filter(|_| info.last_generated >= after.id)
    else {
        return Err(SourceError::rewound(format_args!(
            "it ends before the entry {}, which was read from it",
            after.id
        )));
    };
    if after.hash.zip(found.hash).is_some_and(|(was, is)| was != is) {
        return Err(SourceError::rewound(format_args!(
            "the entry {} has other content than when it was read",
            after.id
        )));
    }
    // How many entries follow the cursor now is known when all of them do, or when this read saw the last.
    let all_follow = info.first.is_none_or(|first| first > after.id);
    if after.hash.is_some() && found.hash.is_none() && !all_follow && info.max_deleted < after.id {
        return Err(SourceError::rewound(format_args!(
            "the entry {} is gone, and was neither trimmed nor deleted",
            after.id
        )));
    }
    let following = if all_follow { Some(info.length) } else { found.at_tail.then_some(found.entries) };
    match following {
        Some(following) if following > added_since => {
            Err(SourceError::rewound("it has more unread entries than were added to it"))
        }
        Some(following) if following < added_since => {
            Err(SourceError::trimmed(Some(added_since - following)))
        }
        _ if info.max_deleted > after.id && info.max_deleted != after.memo => Err(SourceError::trimmed(None)),
        _ => Ok(()),
    }
}
