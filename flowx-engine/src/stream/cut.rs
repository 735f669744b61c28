//! The input of a flow whose trigger has no window.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::event::Event;
use crate::record::{Record, numbered};

/// Consecutive records of one partition, in order of arrival. Each record is in exactly one cut.
///
/// Where a cut ends depends on timing. It is stored before the flow runs, so a restart repeats it.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Cut<T> {
    pub(crate) records: Vec<Record<T>>,
}

impl<T> Cut<T> {
    /// Makes a cut, for a test of a capability.
    pub fn new(events: impl IntoIterator<Item = T>) -> Self
    where
        T: Event,
    {
        Self {
            records: numbered(events),
        }
    }

    /// The records, each with its time and position. There is at least one.
    pub fn records(&self) -> &[Record<T>] {
        &self.records
    }

    /// The records' values.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &T> + ExactSizeIterator {
        self.records.iter().map(|record| &**record)
    }
}
