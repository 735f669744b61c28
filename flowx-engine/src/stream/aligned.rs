//! A closed window over several named inputs.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::event::Event;
use crate::record::Record;
use crate::record::numbered;
use crate::time::EventTime;
use crate::window::Window;

/// A closed window with the records of each of the trigger's `inputs`.
///
/// `I` is a tuple of their record types, in the trigger's order. `K` is the type of the trigger's `key`.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(bound(serialize = "I::Inputs: Serialize, K: Serialize"))]
#[serde(bound(deserialize = "I::Inputs: Deserialize<'de>, K: Deserialize<'de>"))]
#[schemars(bound = "I::Inputs: JsonSchema, K: JsonSchema", rename = "Aligned")]
pub struct Aligned<I: RecordTypes, K = ()> {
    pub(crate) window: Window,
    key: K,
    inputs: I::Inputs,
}

impl<I: RecordTypes, K> Aligned<I, K> {
    /// Makes a window from a tuple of [`Input`]s, for a test of a capability.
    pub fn new(window: Window, key: K, inputs: I::Inputs) -> Self {
        Self {
            window,
            key,
            inputs,
        }
    }

    /// The window's bounds.
    pub fn window(&self) -> Window {
        self.window
    }

    /// The key that all its records have.
    pub fn key(&self) -> &K {
        &self.key
    }

    /// A tuple with an [`Input`] for each input: `let (camera, microphone) = window.inputs();`.
    pub fn inputs(&self) -> &I::Inputs {
        &self.inputs
    }

    /// The names of the inputs that gave it no record, optional ones included.
    pub fn missing(&self) -> Vec<&str> {
        I::missing(&self.inputs)
            .into_iter()
            .map(|(name, _)| name)
            .collect()
    }

    /// Whether every required input gave it a record.
    pub fn is_complete(&self) -> bool {
        I::missing(&self.inputs)
            .into_iter()
            .all(|(_, is_optional)| is_optional)
    }
}

/// What one input gave a window.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Input<T> {
    pub(crate) name: String,
    pub(crate) optional: bool,
    pub(crate) records: Vec<Record<T>>,
    pub(crate) gaps: Vec<Gap>,
}

impl<T> Input<T> {
    /// Makes a required input with no gaps, for a test of a capability.
    pub fn new(name: &str, events: impl IntoIterator<Item = T>) -> Self
    where
        T: Event,
    {
        Self {
            name: name.to_owned(),
            optional: false,
            records: numbered(events),
            gaps: Vec::new(),
        }
    }

    /// The same input, optional.
    pub fn optional(self) -> Self {
        Self {
            optional: true,
            ..self
        }
    }

    /// The same input, with a gap between two times.
    pub fn with_gap(mut self, from: EventTime, to: EventTime) -> Self {
        self.gaps.push(Gap { from, to });
        self
    }

    /// Its name on the trigger.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The records, by partition and then in arrival order, each with its corrected time and its position.
    pub fn records(&self) -> &[Record<T>] {
        &self.records
    }

    /// The records' values.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &T> + ExactSizeIterator {
        self.records.iter().map(|record| &**record)
    }

    /// How many records there are.
    pub fn len(&self) -> usize {
        self.records.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    /// The pauses longer than the input's `cadence` that reach into this window, in order.
    pub fn gaps(&self) -> &[Gap] {
        &self.gaps
    }
}

/// A stretch of event time in which an input observed nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Gap {
    from: EventTime,
    to: EventTime,
}

impl Gap {
    /// The gaps among the times of a window's records. `previous` is the last observation before the window.
    pub(crate) fn among(
        mut times: Vec<EventTime>,
        previous: Option<EventTime>,
        window: Window,
        cadence: i64,
    ) -> Vec<Self> {
        times.extend([
            previous
                .filter(|time| *time < window.start())
                .unwrap_or(window.start()),
            window.end(),
        ]);
        times.sort_unstable();
        let pauses = times.windows(2).map(|pair| Self {
            from: pair[0],
            to: pair[1],
        });
        pauses
            .filter(|gap| {
                gap.to >= window.start() && gap.to.as_micros() - gap.from.as_micros() > cadence
            })
            .collect()
    }

    /// The last observation before it, or the window's start where that is not known.
    pub fn from(&self) -> EventTime {
        self.from
    }

    /// The first observation after it, or the window's end.
    pub fn to(&self) -> EventTime {
        self.to
    }
}

/// A tuple of two to eight record types.
#[diagnostic::on_unimplemented(
    message = "FLOWX1046: `{Self}` is not a tuple of several inputs' record types",
    label = "write a tuple with one type for each input, as in `Aligned<(Frame, Sound)>`"
)]
pub trait RecordTypes: sealed::Sealed + 'static {
    /// The tuple of their [`Input`]s.
    type Inputs;

    /// The name of each input with no records, and whether it is optional.
    #[doc(hidden)]
    fn missing(inputs: &Self::Inputs) -> Vec<(&str, bool)>;
}

mod sealed {
    pub trait Sealed {}
}

/// Calls a macro with each size of tuple that [`RecordTypes`] covers.
macro_rules! for_record_tuples {
    ($apply:ident) => {
        $apply!(A 0, B 1);
        $apply!(A 0, B 1, C 2);
        $apply!(A 0, B 1, C 2, D 3);
        $apply!(A 0, B 1, C 2, D 3, E 4);
        $apply!(A 0, B 1, C 2, D 3, E 4, F 5);
        $apply!(A 0, B 1, C 2, D 3, E 4, F 5, G 6);
        $apply!(A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7);
    };
}
pub(crate) use for_record_tuples;

macro_rules! record_types {
    ($($record:ident $index:tt),+) => {
        impl<$($record),+> sealed::Sealed for ($($record,)+) {}

        #[diagnostic::do_not_recommend]
        impl<$($record: 'static),+> RecordTypes for ($($record,)+) {
            type Inputs = ($(Input<$record>,)+);

            fn missing(inputs: &Self::Inputs) -> Vec<(&str, bool)> {
                [$(inputs.$index.is_empty().then(|| (inputs.$index.name(), inputs.$index.optional))),+]
                    .into_iter()
                    .flatten()
                    .collect()
            }
        }
    };
}

for_record_tuples!(record_types);
