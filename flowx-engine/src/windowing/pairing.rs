//! The matching of an interval join.

use std::ops::Range;

/// A join's right side, sorted so that each left record's matches lie together.
///
/// Matching therefore costs a sort and a search for each left record, however many pairs there are.
pub struct Pairing<'a, K: ?Sized> {
    /// Key, time and index.
    rights: Vec<(&'a K, i64, usize)>,
    before: i64,
    after: i64,
}

impl<'a, K: Ord + ?Sized> Pairing<'a, K> {
    /// Takes each right record's key and time. One without a key matches nothing.
    pub fn new(
        rights: impl IntoIterator<Item = (Option<&'a K>, i64)>,
        before: i64,
        after: i64,
    ) -> Self {
        let keyed = rights
            .into_iter()
            .enumerate()
            .filter_map(|(index, (key, time))| Some((key?, time, index)));
        let mut rights: Vec<_> = keyed.collect();
        rights.sort_unstable();
        Self {
            rights,
            before,
            after,
        }
    }

    /// The places in [`order`](Self::order) of the right records with this key and a time from `time − before` to `time + after`.
    pub fn matches(&self, key: Option<&K>, time: i64) -> Range<usize> {
        let Some(key) = key else { return 0..0 };
        let first = time.saturating_sub(self.before);
        let last = time.saturating_add(self.after);
        self.rights
            .partition_point(|right| (right.0, right.1) < (key, first))
            ..self
                .rights
                .partition_point(|right| (right.0, right.1) <= (key, last))
    }

    /// The indexes of the right records that have keys, by key, then time, then index.
    pub fn order(&self) -> impl ExactSizeIterator<Item = usize> {
        self.rights.iter().map(|(_, _, index)| *index)
    }
}
