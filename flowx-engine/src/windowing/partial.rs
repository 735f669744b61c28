//! The partial accumulators that a fold's lanes store, and the merge reads.

use super::assemble::{Assemble, Part};
use super::footprint::Footprint;
use super::snapshot::{MAX_STORED_BYTES, SEGMENT_BYTES, check_fold_version};
use super::stored_state::Restored;
use super::{Closed, Gathered, Load, Passed, ScanError};
use crate::data::{decode_next, encode_into};
use crate::stream::Key;

/// Start, end, key, count and digest. The accumulator follows it. A stored format.
type Head<K> = (i64, i64, K, u64, u64);

/// Some closed windows of one lane, in the order in which they closed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Partial {
    /// Its place among the subscription's partials.
    pub id: PartialId,
    /// The end of its last window.
    pub last_end: i64,
    /// The version of the fold that wrote it.
    pub version: String,
    /// Its windows, one after another.
    pub body: Vec<u8>,
}

/// The merge reads partials in the order of their ids.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct PartialId {
    /// The end of its first window.
    pub first_end: i64,
    /// The lane that wrote it.
    pub lane: u16,
    /// Its index among those that were stored with it.
    pub serial: u32,
}

/// How far a share's lanes have come; or, summed up, all the lanes of a fold.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Frontier {
    /// The lanes' watermarks.
    pub passed: Passed,
    /// Windows that start at or before this could have held entries that were never read.
    pub partial_until: Option<i64>,
    /// The lowest watermark at which a lane's input ended.
    pub ended_at: Option<i64>,
}

impl Frontier {
    /// The frontier of these lanes and those together.
    pub fn and(self, other: Self) -> Self {
        Self {
            passed: Passed {
                all: self.passed.all.min(other.passed.all),
                live: self.passed.live.max(other.passed.live),
            },
            partial_until: self.partial_until.max(other.partial_until),
            ended_at: self.ended_at.into_iter().chain(other.ended_at).min(),
        }
    }
}

/// Adds a lane's closed window to the last of `partials`, or to a new one.
pub(super) fn pack<K: Key>(
    partials: &mut Vec<Partial>,
    Gathered {
        start,
        end,
        key,
        count,
        digest,
        parts,
    }: Gathered<K, Part>,
    (lane, version): (u16, &str),
    assembler: &dyn Assemble<K>,
) -> Result<(), String> {
    let id = PartialId {
        first_end: end,
        lane,
        serial: partials.len() as u32,
    };
    let mut partial = partials
        .pop_if(|last| last.body.len() < SEGMENT_BYTES)
        .unwrap_or_else(|| Partial {
            id,
            last_end: end,
            version: version.to_owned(),
            body: Vec::new(),
        });
    let before = partial.body.len();
    encode_into::<Head<K>>(&mut partial.body, &(start, end, key, count, digest))?;
    parts
        .iter()
        .try_for_each(|(_, part)| assembler.write_part(part, &mut partial.body))?;
    if partial.body.len() - before > MAX_STORED_BYTES {
        return Err("it has more than 256 MiB".into());
    }
    partials.push(Partial {
        last_end: end,
        ..partial
    });
    Ok(())
}

/// Returns the latest start of a window whose accumulator has gained a field.
pub(super) fn unpack<K: Key>(
    partial: &Partial,
    deployed: &str,
    assembler: &dyn Assemble<K>,
    mut out: impl FnMut(Closed<K, Part>),
) -> Result<Option<i64>, ScanError> {
    check_fold_version(&partial.version, deployed, || {
        let mut rest = &partial.body[..];
        let mut gained_until = None;
        while !rest.is_empty() {
            let (start, end, key, count, digest) = decode_next::<Head<K>>(&mut rest)?;
            let key_footprint = Footprint::of(&key);
            let (Restored { state, has_gained }, part_bytes) =
                assembler.read_part(&mut rest, &key_footprint)?;
            gained_until = gained_until.max(has_gained.then_some(start));
            out(Closed {
                start,
                end,
                key,
                state,
                count,
                digest,
                load: Load {
                    records: 1,
                    bytes: key_footprint.heap + part_bytes,
                },
            });
        }
        Ok(gained_until)
    })
}
