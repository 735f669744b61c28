//! The key of a row's window.

use serde::{Deserialize, Serialize};

use super::{Cell, opaque_schema};

/// Its JSON is that of a compiled flow's key: the value itself, or a list of several. So both agree on partitions.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum RowKey {
    One(Cell),
    Several(Box<[Cell]>),
}

opaque_schema!(RowKey);

impl RowKey {
    /// That of a trigger with no key.
    pub const ABSENT: Self = Self::One(Cell::Null);

    pub fn of(cells: &[Cell], places: &[usize]) -> Self {
        match places {
            [only] => Self::One(cells[*only].clone()),
            _ => Self::Several(places.iter().map(|place| cells[*place].clone()).collect()),
        }
    }

    /// The same as [`of`](Self::of), with no allocation where `slot` has the key of the record before.
    pub fn fill(slot: &mut Option<Self>, cells: &[Cell], places: &[usize]) {
        let Some(Self::Several(parts)) = slot else {
            return *slot = Some(Self::of(cells, places));
        };
        for (part, place) in parts.iter_mut().zip(places) {
            part.clone_from(&cells[*place]);
        }
    }

    pub fn parts(&self) -> &[Cell] {
        match self {
            Self::One(only) => std::slice::from_ref(only),
            Self::Several(parts) => parts,
        }
    }
}
