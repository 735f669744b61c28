//! The event ids of closed windows, by which a late record is known to be a duplicate.
//!
//! They are stored with each checkpoint, in chunks that are sorted by time. Before a lane takes a page, the
//! host looks up the ids of that page's late records. So memory has only what the journal may not have yet.

use std::hash::Hasher;

use foldhash::HashMap;
use serde::Serialize;
use xxhash_rust::xxh3::Xxh3;

/// The most ids in one chunk.
const CHUNK: usize = 4096;

/// A record's time, and the XXH3-128 of its key and id, in bytes that sort by time. A stored format.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RecordId([u8; 24]);

impl RecordId {
    pub(super) fn new(time: i64, key: &impl Serialize, id: &[u8]) -> Self {
        let mut hasher = Xxh3::new();
        // A key that has no JSON stops the subscription when its window closes.
        hasher.write(&serde_json::to_vec(key).unwrap_or_default());
        hasher.write(&[0]);
        hasher.write(id);
        let mut bytes = [0; 24];
        bytes[..8].copy_from_slice(&(time ^ i64::MIN).to_be_bytes());
        bytes[8..].copy_from_slice(&hasher.digest128().to_be_bytes());
        Self(bytes)
    }

    /// Returns the record's time.
    pub fn time(&self) -> i64 {
        let mut bytes = [0; 8];
        bytes.copy_from_slice(&self.0[..8]);
        i64::from_be_bytes(bytes) ^ i64::MIN
    }

    /// Returns whether the [body](IdChunk::body) of a chunk has it.
    pub fn is_in(&self, body: &[u8]) -> bool {
        body.as_chunks().0.binary_search(&self.0).is_ok()
    }
}

/// Some ids of one lane.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct IdChunk {
    /// The times of the first and the last.
    pub times: (i64, i64),
    /// Once the lane's watermark has reached this, none of their windows can be corrected.
    pub keep_until: i64,
    /// The ids, in order.
    pub body: Vec<u8>,
}

#[derive(Default)]
pub(super) struct ClosedIds {
    known: HashMap<RecordId, Known>,
    /// How many snapshots have been taken, and how many had been when ids were last forgotten.
    snapshots: u64,
    forgotten_at: u64,
    unstored: Vec<(RecordId, i64)>,
}

struct Known {
    keep_until: i64,
    /// The snapshot that stores it, counted from 1; 0 if it came from the journal.
    snapshot: u64,
}

impl ClosedIds {
    pub fn has(&self, id: &RecordId) -> bool {
        self.known.contains_key(id)
    }

    pub fn add(&mut self, id: RecordId, keep_until: i64) {
        let known = Known {
            keep_until,
            snapshot: self.snapshots + 1,
        };
        self.known.insert(id, known);
        self.unstored.push((id, keep_until));
    }

    /// Takes ids that the journal has.
    pub fn recall(&mut self, ids: &[RecordId]) {
        for id in ids {
            self.known.entry(*id).or_insert(Known {
                keep_until: i64::MIN,
                snapshot: 0,
            });
        }
    }

    pub fn unstored(&self) -> usize {
        self.unstored.len()
    }

    pub fn snapshot(&mut self) -> Vec<IdChunk> {
        self.snapshots += 1;
        let mut ids = std::mem::take(&mut self.unstored);
        ids.sort_unstable();
        let chunk = |ids: &[(RecordId, i64)]| {
            Some(IdChunk {
                times: (ids.first()?.0.time(), ids.last()?.0.time()),
                keep_until: ids.iter().map(|(_, until)| *until).max()?,
                body: ids.iter().flat_map(|(id, _)| id.0).collect(),
            })
        };
        ids.chunks(CHUNK).filter_map(chunk).collect()
    }

    /// Forgets what the journal is sure to have. The last snapshot may still be waiting to be written.
    ///
    /// Call it only between pages, since a page's ids are looked up once.
    pub fn forget_stored(&mut self) {
        if std::mem::replace(&mut self.forgotten_at, self.snapshots) < self.snapshots {
            self.known
                .retain(|_, known| known.snapshot >= self.snapshots);
            self.known.shrink_to_fit();
        }
    }

    /// For a lane that has no journal: forgets the ids of the windows that can no longer be corrected.
    pub fn forget_expired(&mut self, watermark: i64) {
        // Waiting until the table has doubled keeps the cost for each id constant.
        if self.unstored.len() > CHUNK.max(self.known.len() / 2) {
            self.unstored.clear();
            self.known.retain(|_, known| known.keep_until > watermark);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(time: i64) -> RecordId {
        RecordId::new(time, &"key", b"id")
    }

    #[test]
    fn an_id_stays_in_memory_until_a_later_snapshot_shows_that_it_is_stored() {
        let mut ids = ClosedIds::default();
        let known = |ids: &ClosedIds| [1, 2, 3].map(|time| ids.has(&id(time)));
        ids.add(id(1), 10);
        ids.add(id(2), 20);
        assert_eq!(ids.unstored(), 2);
        let chunks = ids.snapshot();
        assert_eq!((chunks[0].times, chunks[0].keep_until), ((1, 2), 20));
        ids.add(id(3), 30);
        ids.forget_stored();
        assert_eq!(known(&ids), [true, true, true]);

        ids.snapshot();
        ids.forget_stored();
        assert_eq!(known(&ids), [false, false, true]);
        // What a page has looked up lasts until the next snapshot.
        ids.recall(&[id(1)]);
        ids.forget_stored();
        assert_eq!(known(&ids), [true, false, true]);
    }

    #[test]
    fn without_a_journal_only_ids_that_can_no_longer_matter_are_forgotten() {
        let mut ids = ClosedIds::default();
        for time in 0..2 * CHUNK as i64 {
            ids.add(id(time), time);
        }
        ids.forget_expired(100);
        let known = [99, 100, 101].map(|time| ids.has(&id(time)));
        assert_eq!((known, ids.unstored()), ([false, false, true], 0));
    }
}
