//! The records of finished windows, waiting to be freed.

use crate::data::Value;
use crate::stream::trigger::Registration;

/// Drops one record at each step.
pub type Pile = Box<dyn ExactSizeIterator<Item = ()> + Send>;

/// A window with fewer records is simply dropped.
const SMALLEST_PILE: usize = 64;

/// Freeing a window's thousands of strings at once, and then allocating as many, takes the slow
/// path of a common allocator both times. Freeing one record before decoding each keeps to its fast one.
#[doc(hidden)]
#[derive(Default)]
pub struct Spent(Vec<Pile>);

impl Spent {
    /// Takes a finished window's input, unless that would keep more than `limit` records.
    pub fn add(&mut self, registration: &Registration, input: Value, limit: usize) {
        let room = limit.saturating_sub(self.0.iter().map(|pile| pile.len()).sum());
        self.0.extend((registration.into_pile)(input, SMALLEST_PILE..=room));
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    #[inline]
    pub(super) fn drop_one(&mut self) {
        self.0.pop_if(|pile| pile.next().is_none());
    }
}
