//! Stretches of event time for which an upstream flow's results are missing or partial.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// Beyond this many, the two oldest become one, which marks too much and never too little.
const MAX_HOLES: usize = 256;

/// Ranges of microseconds, in order and apart. A stored format.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holes(Vec<(i64, i64)>);

impl Holes {
    /// Adds a range.
    pub fn add(&mut self, hole: Range<i64>) {
        if hole.is_empty() {
            return;
        }
        let first = self.0.partition_point(|(_, end)| *end < hole.start);
        let last = self.0.partition_point(|(start, _)| *start <= hole.end);
        let joined = self
            .0
            .drain(first..last)
            .fold((hole.start, hole.end), |joined, (start, end)| {
                (joined.0.min(start), joined.1.max(end))
            });
        self.0.insert(first, joined);
        if self.0.len() > MAX_HOLES {
            let (start, _) = self.0.remove(0);
            self.0[0].0 = start;
        }
    }

    /// Returns the ranges, in order.
    pub fn iter(&self) -> impl Iterator<Item = Range<i64>> {
        self.0.iter().map(|(start, end)| *start..*end)
    }

    /// Adds all the ranges of another.
    pub fn extend(&mut self, other: &Self) {
        other.iter().for_each(|hole| self.add(hole));
    }

    /// Returns whether any instant of the range is in a hole.
    pub fn touch(&self, range: Range<i64>) -> bool {
        self.first_ending_after(range.start)
            .is_some_and(|hole| hole.start < range.end)
    }

    /// Returns whether every instant of the range is in a hole.
    pub fn cover(&self, range: Range<i64>) -> bool {
        self.first_ending_after(range.start)
            .is_some_and(|hole| hole.start <= range.start && range.end <= hole.end)
    }

    fn first_ending_after(&self, instant: i64) -> Option<Range<i64>> {
        let index = self.0.partition_point(|(_, end)| *end <= instant);
        self.0.get(index).map(|(start, end)| *start..*end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_join_where_they_meet_and_exclude_their_ends() {
        let mut holes = Holes::default();
        [30..40, 0..10, 10..20, 50..50]
            .into_iter()
            .for_each(|hole| holes.add(hole));
        assert_eq!(holes.0, [(0, 20), (30, 40)]);
        assert!(holes.touch(19..30) && !holes.touch(20..30) && !holes.touch(40..60));
        assert!(holes.cover(5..20) && !holes.cover(5..35));
    }

    #[test]
    fn too_many_stay_bounded_and_none_is_forgotten() {
        let mut holes = Holes::default();
        (0..1_000).for_each(|n| holes.add(n * 10..n * 10 + 1));
        assert_eq!(holes.0.len(), MAX_HOLES);
        assert!((0..1_000).all(|n| holes.cover(n * 10..n * 10 + 1)));
        assert!(!holes.touch(9_981..9_990));
    }

    #[test]
    fn the_holes_of_another_join_these() {
        let mut holes = Holes(vec![(0, 10)]);
        holes.extend(&Holes(vec![(10, 20), (30, 40)]));
        assert_eq!(holes.0, [(0, 20), (30, 40)]);
    }
}
