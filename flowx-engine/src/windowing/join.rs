//! An interval join's window: its matching, its counts and its limit.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::assemble::{Assemble, Whole, holding};
use super::scan::mistyped;
use super::{Pairing, ScanError};
use crate::data::Value;
use crate::event::Event;
use crate::record::Record;
use crate::stream::{Joined, Key};
use crate::window::Window;
use crate::windowing::registration::{Inlet, Windowed, Wiring};

/// Totals over the windows that a join has closed. Stored with the checkpoint.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct JoinCounts {
    /// Pairs.
    pub matched: u64,
    /// Left records without a match.
    pub unmatched: u64,
    /// Records of either side whose key is null.
    pub null_keys: u64,
    /// Records of either side that have left memory, as their last window closed.
    pub evicted: u64,
}

/// A reference to the field that a join is `on`. Where that is an `Option`, `None` is a null key.
pub struct On<'a, F>(pub &'a F);

impl<'a, J> On<'a, Option<J>> {
    /// An inherent method wins over that of [`NeverNull`].
    pub fn join_key(self) -> Option<&'a J> {
        self.0.as_ref()
    }
}

/// Reads a join's key from a field that is not an `Option`.
pub trait NeverNull<'a, J> {
    /// Returns the field.
    fn join_key(self) -> Option<&'a J>;
}

impl<'a, J> NeverNull<'a, J> for On<'a, J> {
    fn join_key(self) -> Option<&'a J> {
        Some(self.0)
    }
}

/// Holds between the types of two sides' keys when they are the same.
#[diagnostic::on_unimplemented(
    message = "FLOWX1047: a join cannot match a `{Self}` with a `{Right}`",
    label = "the two `on` fields need one type that is `Ord`; either may be an `Option` of it",
    note = "give both fields the same type, converting one in a stage if need be"
)]
pub trait MatchesWith<Right>: Sized + 'static {
    /// Erases the type of the keys.
    fn matcher<L: Event, R: Event, K: Key>(
        left: JoinKeyFn<L, Self>,
        right: JoinKeyFn<R, Right>,
    ) -> Matcher<K>;
}

#[diagnostic::do_not_recommend]
impl<J: Ord + 'static> MatchesWith<J> for J {
    fn matcher<L: Event, R: Event, K: Key>(
        left: JoinKeyFn<L, J>,
        right: JoinKeyFn<R, J>,
    ) -> Matcher<K> {
        Matcher(Arc::new(Keys { left, right }))
    }
}

/// With one candidate the compiler would infer one side's type from the other's, and report a mismatch in its own words.
pub enum Unmatchable {}

#[diagnostic::do_not_recommend]
impl<J: 'static> MatchesWith<Unmatchable> for J {
    fn matcher<L: Event, R: Event, K: Key>(
        _: JoinKeyFn<L, J>,
        _: JoinKeyFn<R, Unmatchable>,
    ) -> Matcher<K> {
        Matcher(Arc::new(Keys::<L, R, ()> {
            left: |_| None,
            right: |_| None,
        }))
    }
}

type JoinKeyFn<T, J> = fn(&T) -> Option<&J>;

/// How a join reads its two sides' keys, with their type erased.
pub struct Matcher<K>(Arc<dyn Assemble<K>>);

/// One side's key, as a value whose type is settled before the two sides are compared.
pub struct JoinKey<T, J>(pub JoinKeyFn<T, J>);

impl<K: Key> Matcher<K> {
    /// Takes the functions that read each side's key.
    pub fn new<L: Event, R: Event, A: MatchesWith<B>, B>(
        left: JoinKey<L, A>,
        right: JoinKey<R, B>,
    ) -> Self {
        A::matcher(left.0, right.0)
    }
}

struct Keys<L, R, J> {
    left: JoinKeyFn<L, J>,
    right: JoinKeyFn<R, J>,
}

impl<L, R, K: Key> Windowed for Joined<L, R, K>
where
    L: Event + Serialize + DeserializeOwned,
    R: Event + Serialize + DeserializeOwned,
{
    type Key = K;
    type Inlets = (Inlet<L, K>, Inlet<R, K>, Matcher<K>);

    fn window_mut(&mut self) -> Option<&mut Window> {
        Some(&mut self.window)
    }

    fn wire((left, right, matcher): Self::Inlets) -> Wiring<K> {
        Wiring {
            inputs: vec![left.erase(holding), right.erase(holding)],
            assembler: matcher.0,
        }
    }
}

impl<L: Event, R: Event, J: Ord, K: Key> Assemble<K> for Keys<L, R, J> {
    fn assemble(&self, mut whole: Whole<'_, K>) -> Result<Option<Value>, ScanError> {
        let left = whole.records::<L>(0)?;
        let right = whole.records::<R>(1)?;
        let Whole {
            window,
            key,
            trigger,
            joined: counts,
            ..
        } = whole;
        let join = trigger.join.ok_or_else(mistyped)?;
        let keyed = right
            .iter()
            .map(|record| ((self.right)(record), record.time().as_micros()));
        let pairing = Pairing::new(keyed, join.before, join.after);
        let ranges: Vec<_> = left
            .iter()
            .map(|record| pairing.matches((self.left)(record), record.time().as_micros()))
            .collect();
        let matches = ranges.iter().map(|range| range.len() as u64).sum();
        if matches > join.max_matches {
            return Err(ScanError::JoinMatches {
                window,
                matches,
                limit: join.max_matches,
            });
        }

        // A right record is in several windows, and is counted in the last.
        let is_last = |record: &&Record<R>| {
            record.time().as_micros() + join.before < window.end().as_micros()
        };
        let null_keys = right
            .iter()
            .filter(is_last)
            .filter(|record| (self.right)(record).is_none())
            .count()
            + left
                .iter()
                .filter(|record| (self.left)(record).is_none())
                .count();
        counts.matched += matches;
        counts.unmatched += ranges.iter().filter(|range| range.is_empty()).count() as u64;
        counts.null_keys += null_keys as u64;
        counts.evicted += (left.len() + right.iter().filter(is_last).count()) as u64;
        if left.is_empty() {
            return Ok(None);
        }

        let order: Vec<usize> = pairing.order().collect();
        let mut right: Vec<_> = right.into_iter().map(Some).collect();
        let right = order
            .into_iter()
            .filter_map(|index| right[index].take())
            .collect();
        let left = left
            .into_iter()
            .zip(ranges)
            .map(|(record, range)| (record, range.start, range.end))
            .collect();
        Ok(Some(Arc::new(Joined {
            window,
            key,
            left,
            right,
        })))
    }
}
