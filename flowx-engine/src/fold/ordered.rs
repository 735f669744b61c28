//! Accumulators that pick one record's value. They order by event time, and then by position.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Merge;
use crate::record::{Position, Record};
use crate::time::EventTime;

macro_rules! pick {
    ($(#[$doc:meta])* $name:ident, $beats:tt) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
        pub struct $name<V>(Option<((EventTime, Position), V)>);

        impl<V> Default for $name<V> {
            fn default() -> Self {
                Self(None)
            }
        }

        impl<V> $name<V> {
            /// Considers the value that `take` finds in `record`. `take` runs only if the record
            /// would win, and a record for which it returns `None` is skipped.
            pub fn add<T>(&mut self, record: &Record<T>, take: impl FnOnce(&T) -> Option<V>) {
                let order = (record.time(), record.position());
                if self.loses_to(order) && let Some(value) = take(record) {
                    self.0 = Some((order, value));
                }
            }

            /// The value, or `None` if no record had one.
            pub fn value(&self) -> Option<&V> {
                self.0.as_ref().map(|(_, value)| value)
            }

            fn loses_to(&self, order: (EventTime, Position)) -> bool {
                self.0.as_ref().is_none_or(|(best, _)| order $beats *best)
            }
        }

        impl<V> Merge for $name<V> {
            fn merge(&mut self, later: Self) {
                if later.0.as_ref().is_some_and(|(order, _)| self.loses_to(*order)) {
                    *self = later;
                }
            }
        }
    };
}

pick! {
    /// The value of the earliest record.
    First, <
}

pick! {
    /// The value of the latest record.
    Last, >
}
