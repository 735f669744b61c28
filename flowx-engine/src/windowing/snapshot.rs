//! A fold's accumulators, as they are stored with a checkpoint.
//!
//! A row for each would make a million keys a million writes. Instead each snapshot packs the
//! changed accumulators into new *segments*. A stored copy is stale once a newer segment has its
//! window, or the watermark has closed it; a segment goes when all its copies are stale.

use std::collections::BTreeMap;

use flowx_spec::check_version;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::open::{Open, Row, Totals};
use super::panes::Panes;
use super::sessions::Sessions;
use super::stored_state::{Restored, read_state};
use super::windower::Windows;
use super::{Accumulate, Addition, IdChunk, Load, Partial, ScanError, Windower};
use crate::data::{decode_next, encode_into};
use crate::stream::Key;

/// A segment takes no further accumulator once it has this many bytes.
pub(super) const SEGMENT_BYTES: usize = 256 << 10;
/// The most bytes in one stored accumulator, with its key and event ids.
pub(super) const MAX_STORED_BYTES: usize = 256 << 20;

/// Where a window is among the open ones.
#[derive(Debug, Clone, Copy)]
pub(super) struct Place {
    /// A pane's number, or a session's multiple of `cut`.
    pub group: i64,
    pub start: i64,
    pub end: i64,
}

/// The place, unless it is that of the copy before; then key, count, digest, resident records and
/// bytes, event ids, and the accumulator. A stored format. A restart measures the load afresh.
type Stored<K, Ids, S> = (Option<(i64, i64, i64)>, K, u64, u64, usize, usize, Ids, S);

/// MessagePack's mark of an array of eight, with which each begins.
const STORED_MARK: u8 = 0x98;

/// Some accumulators of a fold.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Segment {
    /// From 1; a later segment has a higher one.
    pub serial: u64,
    /// The version of the fold that wrote it.
    pub version: String,
    /// Its accumulators, one after another.
    pub body: Vec<u8>,
}

/// How the stored accumulators have changed since the last snapshot.
#[derive(Debug, Clone, Default)]
pub struct Snapshot {
    /// The segments to store.
    pub added: Vec<Segment>,
    /// The serials of the segments to delete.
    pub dropped: Vec<u64>,
    /// The windows that a contributing lane has closed.
    pub partials: Vec<Partial>,
    /// The late records that closed windows have taken.
    pub additions: Vec<Addition>,
    /// The event ids of the windows that have closed, and of those records.
    pub ids: Vec<IdChunk>,
}

/// Runs `read` over stored accumulators, if the deployed fold has the major version that wrote them.
pub(super) fn check_fold_version<T>(
    stored: &str,
    deployed: &str,
    read: impl FnOnce() -> Result<T, String>,
) -> Result<T, ScanError> {
    let major = |version| check_version(version).map(|[major, ..]| major).ok();
    let outcome = if major(stored) == major(deployed) {
        read()
    } else {
        Err(format!("the deployed fold is version {deployed}"))
    };
    outcome.map_err(|why| {
        ScanError::FoldChanged(format!(
            "an accumulator was stored by version {stored}, and {why}"
        ))
    })
}

/// How much of each stored segment is still needed.
#[derive(Default)]
pub(super) struct Segments {
    /// By serial: its bytes, and those of its copies that are not stale.
    sizes: BTreeMap<u64, (usize, usize)>,
    last_serial: u64,
}

impl Segments {
    pub fn make_stale(&mut self, row: &Row) {
        self.sizes
            .get_mut(&row.segment)
            .into_iter()
            .for_each(|(_, live)| *live -= row.bytes as usize);
    }

    pub fn len(&self) -> usize {
        self.sizes.len()
    }

    /// Segments that are three quarters stale. Their other copies move, so that storage follows the open windows.
    fn sparse(&self) -> Vec<u64> {
        self.sizes
            .iter()
            .filter(|(_, (all, live))| live * 4 < *all)
            .map(|(serial, _)| *serial)
            .collect()
    }
}

impl<T, K: Key, A: Accumulate<T, State: Serialize + DeserializeOwned>> Windower<T, K, A> {
    pub(super) fn snapshot(&mut self, version: &str) -> Result<Snapshot, String> {
        let windows: Box<dyn Iterator<Item = _>> = match &mut self.windows {
            Windows::Panes(panes) => Box::new(panes.windows()),
            Windows::Sessions(sessions) => Box::new(sessions.windows()),
        };
        let segments = &mut self.totals.segments;
        let load = &mut self.totals.load;
        let sparse = segments.sparse();
        let mut added = Vec::<Segment>::new();
        let mut last_place = None;
        for (Place { group, start, end }, key, window) in windows {
            if !window.row.changed && sparse.binary_search(&window.row.segment).is_err() {
                continue;
            }
            if added
                .last()
                .is_none_or(|segment| segment.body.len() >= SEGMENT_BYTES)
            {
                segments.last_serial += 1;
                added.push(Segment {
                    serial: segments.last_serial,
                    version: version.to_owned(),
                    body: Vec::new(),
                });
            }
            let Some(Segment { serial, body, .. }) = added.last_mut() else {
                continue;
            };
            Totals::<A>::remeasure(load, window);
            let before = body.len();
            let Open {
                state,
                count,
                digest,
                load: own,
                ids,
                row,
                ..
            } = window;
            let place =
                Some((group, start, end)).filter(|place| before == 0 || Some(*place) != last_place);
            last_place = Some((group, start, end));
            encode_into::<Stored<_, _, _>>(
                body,
                &(
                    place,
                    key,
                    *count,
                    *digest,
                    own.records,
                    own.bytes,
                    ids,
                    state,
                ),
            )?;
            let bytes = body.len() - before;
            if bytes > MAX_STORED_BYTES {
                return Err(format!("it has {bytes} bytes, and the limit is 256 MiB"));
            } else if before == 0 {
                // Better to learn now, than at a restart, that this type does not read back.
                read::<K, A::State>(&mut &body[..], None)?;
            }
            segments.make_stale(row);
            *row = Row {
                segment: *serial,
                bytes: bytes as u32,
                changed: false,
            };
        }
        let dropped = segments
            .sizes
            .extract_if(.., |_, (_, live)| *live == 0)
            .map(|(serial, _)| serial)
            .collect();
        segments.sizes.extend(
            added
                .iter()
                .map(|segment| (segment.serial, (segment.body.len(), segment.body.len()))),
        );
        let corrections = self.corrections_mut();
        Ok(Snapshot {
            added,
            dropped,
            ids: corrections.map_or_else(Vec::new, |corrections| corrections.ids.snapshot()),
            ..Snapshot::default()
        })
    }

    /// Takes a segment's copies that are not stale. Give it the checkpoint's watermark first, and then the newest segment first.
    ///
    /// It returns the latest start of a window whose accumulator has gained a field.
    pub(super) fn restore(&mut self, segment: &Segment) -> Result<Option<i64>, String> {
        let mut gained_until = None;
        let mut rest = &segment.body[..];
        let mut live = 0;
        let mut last_place = None;
        while !rest.is_empty() {
            let before = rest.len();
            let (
                place,
                key,
                Restored {
                    state: mut window,
                    has_gained,
                },
            ) = read::<K, A::State>(&mut rest, last_place)?;
            last_place = Some(place);
            let is_known = match &self.windows {
                Windows::Panes(panes) => panes.has(place, &key),
                Windows::Sessions(sessions) => sessions.has(place, &key),
            };
            if is_known || self.closes(self.watermark(), place.end) {
                continue;
            }
            gained_until = gained_until.max(has_gained.then_some(place.start));
            window.row = Row {
                segment: segment.serial,
                bytes: (before - rest.len()) as u32,
                changed: false,
            };
            live += before - rest.len();
            match &mut self.windows {
                Windows::Panes(panes) => {
                    self.totals
                        .admit(&mut window, &key, Panes::<K, A::State>::SLOT_BYTES);
                    panes.restore(place, key, window);
                }
                Windows::Sessions(sessions) => {
                    self.totals
                        .admit(&mut window, &key, Sessions::<K, A::State>::slot_bytes(&key));
                    sessions.insert(self.totals.hold(None), place, key, window);
                }
            }
        }
        let segments = &mut self.totals.segments;
        segments
            .sizes
            .insert(segment.serial, (segment.body.len(), live));
        segments.last_serial = segments.last_serial.max(segment.serial);
        Ok(gained_until)
    }
}

/// Reads a [`Stored`] a part at a time, so that an error is about the accumulator's own type.
fn read<K: Key, S: Serialize + DeserializeOwned>(
    bytes: &mut &[u8],
    last_place: Option<Place>,
) -> Result<(Place, K, Restored<Open<S>>), String> {
    const DAMAGED: &str = "its segment is damaged";
    *bytes = bytes.strip_prefix(&[STORED_MARK]).ok_or(DAMAGED)?;
    let place = decode_next::<Option<_>>(bytes)?
        .map(|(group, start, end)| Place { group, start, end })
        .or(last_place)
        .ok_or(DAMAGED)?;
    let key = decode_next(bytes)?;
    let count = decode_next(bytes)?;
    let digest = decode_next(bytes)?;
    let _resident_records: usize = decode_next(bytes)?;
    let _resident_bytes: usize = decode_next(bytes)?;
    let ids = decode_next(bytes)?;
    let Restored { state, has_gained } = read_state(bytes)?;
    let window = Open {
        state,
        count,
        digest,
        load: Load::default(),
        state_bytes: 0,
        ids,
        row: Row::default(),
    };
    Ok((
        place,
        key,
        Restored {
            state: window,
            has_gained,
        },
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_segment_is_rewritten_once_over_three_quarters_of_it_are_stale() {
        let mut segments = Segments::default();
        segments.sizes.extend([(1, (100, 100)), (2, (100, 100))]);
        let copy = |bytes| Row {
            segment: 2,
            bytes,
            changed: true,
        };
        segments.make_stale(&copy(75));
        assert_eq!((segments.len(), segments.sparse()), (2, vec![]));
        segments.make_stale(&copy(1));
        assert_eq!(segments.sparse(), [2]);
    }
}
