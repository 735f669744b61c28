//! Which of each origin's events a lane has taken.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{NO_FRONTIER, Stamp};

/// Only a lost stream leaves a gap between runs. Beyond this many runs, the oldest gap is given up.
const MAX_RUNS: usize = 64;

/// The numbers that a lane has taken, by origin. Copies are cheap. A stored format.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<Received>", into = "Vec<Received>")]
pub struct Seen(Option<Arc<Vec<Received>>>);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Received {
    origin: i64,
    /// The first and last number of each unbroken run, in order.
    runs: Vec<(u64, u64)>,
    /// The frontier in the stamp of the highest number.
    frontier: i64,
}

/// What the journal says of one upstream share's events in a lane's stream.
#[derive(Debug, Clone, Copy)]
pub struct Feed {
    /// The origin in their stamps.
    pub origin: i64,
    /// How many the share has emitted.
    pub count: u64,
    /// Its frontier, which holds for a lane that has all of them.
    pub frontier: i64,
    /// The lane need not wait for the numbers up to this, since it began after them or they were lost.
    pub excused: u64,
    /// Whether the lane has read those of them that its stream does have.
    pub has_passed_excused: bool,
}

impl From<Vec<Received>> for Seen {
    fn from(origins: Vec<Received>) -> Self {
        Self((!origins.is_empty()).then(|| Arc::new(origins)))
    }
}

impl From<Seen> for Vec<Received> {
    fn from(seen: Seen) -> Self {
        seen.0.map(Arc::unwrap_or_clone).unwrap_or_default()
    }
}

impl Seen {
    /// Returns whether no stamped event has been taken.
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    fn of(&self, origin: i64) -> Option<&Received> {
        let origins = self.0.as_ref()?;
        let index = origins.binary_search_by_key(&origin, |received| received.origin);
        origins.get(index.ok()?)
    }

    pub(crate) fn has(&self, stamp: &Stamp) -> bool {
        let runs = self
            .of(stamp.origin)
            .map_or(&[][..], |received| &received.runs);
        runs.iter()
            .any(|(first, last)| (*first..=*last).contains(&stamp.number))
    }

    /// Notes an event that it does not [have](Self::has) yet.
    pub(crate) fn add(&mut self, stamp: &Stamp) {
        let origins = Arc::make_mut(self.0.get_or_insert_default());
        let index = origins.partition_point(|received| received.origin < stamp.origin);
        if origins
            .get(index)
            .is_none_or(|received| received.origin != stamp.origin)
        {
            let received = Received {
                origin: stamp.origin,
                runs: Vec::new(),
                frontier: NO_FRONTIER,
            };
            origins.insert(index, received);
        }
        let Received { runs, frontier, .. } = &mut origins[index];
        let place = runs.partition_point(|(first, _)| *first < stamp.number);
        if place == runs.len() {
            *frontier = stamp.frontier;
        }
        runs.insert(place, (stamp.number, stamp.number));
        runs.dedup_by(|later, earlier| {
            let do_meet = earlier.1 + 1 == later.0;
            if do_meet {
                earlier.1 = later.1;
            }
            do_meet
        });
        if runs.len() > MAX_RUNS {
            let (first, _) = runs.remove(0);
            runs[0].0 = first;
        }
    }

    /// Returns whether the lane has every event of the feed that it has to wait for.
    pub fn has_all(&self, feed: &Feed) -> bool {
        let unbroken = self.unbroken(feed).map_or(0, |(last, _)| last);
        unbroken >= feed.count || (feed.count <= feed.excused && feed.has_passed_excused)
    }

    /// Returns the time before which no window of the feed's share has an event that the lane has yet to take.
    pub fn frontier(&self, feed: &Feed) -> i64 {
        if self.has_all(feed) {
            return feed.frontier;
        }
        self.unbroken(feed)
            .map_or(NO_FRONTIER, |(_, frontier)| frontier)
    }

    /// The highest number and its frontier, if no number before it is awaited.
    fn unbroken(&self, feed: &Feed) -> Option<(u64, i64)> {
        let received = self.of(feed.origin)?;
        let (first, last) = *received.runs.last()?;
        (first <= feed.excused + 1).then_some((last, received.frontier))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::chain::Claim;

    const FEED: Feed = Feed {
        origin: 7,
        count: 5,
        frontier: 900,
        excused: 0,
        has_passed_excused: false,
    };

    fn stamp(number: u64) -> Stamp {
        let claim = Claim { term: 1, commit: 1 };
        Stamp {
            journal: 1,
            origin: 7,
            number,
            claim,
            frontier: number as i64 * 100,
            run: Default::default(),
        }
    }

    fn seen(numbers: &[u64]) -> Seen {
        let mut seen = Seen::default();
        numbers.iter().for_each(|number| seen.add(&stamp(*number)));
        seen
    }

    #[test]
    fn a_frontier_counts_only_behind_all_the_events_before_it() {
        assert_eq!(seen(&[]).frontier(&FEED), NO_FRONTIER);
        assert_eq!(seen(&[1, 2]).frontier(&FEED), 200);
        assert_eq!(seen(&[1, 2, 4, 5]).frontier(&FEED), NO_FRONTIER);
        assert_eq!(seen(&[1, 2, 4, 5, 3]).frontier(&FEED), 900);
    }

    #[test]
    fn an_event_that_fills_a_gap_is_no_repeat() {
        let seen = seen(&[1, 2, 4]);
        assert_eq!(
            [1, 2, 3, 4, 5].map(|number| seen.has(&stamp(number))),
            [true, true, false, true, false]
        );
    }

    #[test]
    fn events_from_before_the_start_are_not_waited_for() {
        let feed = Feed { excused: 5, ..FEED };
        assert_eq!(seen(&[3, 4]).frontier(&feed), 400);
        assert_eq!(seen(&[]).frontier(&feed), NO_FRONTIER);
        assert_eq!(
            seen(&[]).frontier(&Feed {
                has_passed_excused: true,
                ..feed
            }),
            900
        );
    }

    #[test]
    fn origins_are_kept_apart_in_any_order() {
        let from = |origin| Stamp {
            origin,
            ..stamp(origin as u64)
        };
        let mut seen = Seen::default();
        assert!(seen.is_empty());
        [5, 9, 1, 7]
            .into_iter()
            .for_each(|origin| seen.add(&from(origin)));
        assert!([1, 5, 7, 9].iter().all(|origin| seen.has(&from(*origin))));
        assert!(!seen.has(&Stamp {
            origin: 5,
            ..stamp(9)
        }));
    }

    #[test]
    fn beyond_the_limit_the_oldest_gap_is_given_up() {
        let odd = |runs: u64| seen(&Vec::from_iter((0..runs).map(|run| 2 * run + 1)));
        let gaps = |seen: Seen| [2, 4].map(|number| !seen.has(&stamp(number)));
        assert_eq!(gaps(odd(MAX_RUNS as u64)), [true, true]);
        assert_eq!(gaps(odd(MAX_RUNS as u64 + 1)), [false, true]);
    }
}
