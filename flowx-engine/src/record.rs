//! A record in a window, and where in the stream it came from.

use std::borrow::Cow;
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::event::Event;
use crate::page::EntryId;
use crate::time::EventTime;

/// Where a record is in its source. Positions order records by lane, then by arrival.
///
/// It prints as the entry id, then `#n` for the nth record of a packed entry, then `.n` for the
/// nth record that a stage made of it. Both count from 1.
#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
)]
pub struct Position {
    pub(crate) lane: u16,
    pub(crate) entry: EntryId,
    #[serde(rename = "part")]
    pub(crate) packed: u32,
    pub(crate) piece: u16,
}

impl Position {
    /// The lane that the record came from: its partition, from 0. With several inputs, the count runs on through them in order.
    pub fn lane(&self) -> u16 {
        self.lane
    }

    /// The id of the entry that held the record.
    pub fn entry(&self) -> EntryId {
        self.entry
    }

    /// Reads what `Display` wrote of a position in this lane.
    pub fn parse(lane: u16, text: &str) -> Option<Self> {
        let (text, piece) = text.split_once('.').unwrap_or((text, "0"));
        let (text, packed) = text.split_once('#').unwrap_or((text, "0"));
        let entry = match text.split_once('-') {
            Some((major, minor)) => EntryId::new(major.parse().ok()?, minor.parse().ok()?),
            None => EntryId::of_offset(text.parse().ok()?),
        };
        Some(Self {
            lane,
            entry,
            packed: packed.parse().ok()?,
            piece: piece.parse().ok()?,
        })
    }

    /// The position of the record as it was decoded, before any stage made several of it.
    pub fn as_decoded(self) -> Self {
        Self { piece: 0, ..self }
    }

    /// This position's share of a window's digest, which is the wrapping sum of them all. Stored, so frozen.
    #[inline]
    pub(crate) fn digest(&self) -> u64 {
        let mix = |value: u64| (value ^ (value >> 31)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let within =
            u64::from(self.lane) << 48 | u64::from(self.piece) << 32 | u64::from(self.packed);
        mix(mix(
            mix(mix(self.entry.major()) ^ self.entry.minor()) ^ within
        ))
    }
}

impl From<EntryId> for Position {
    fn from(entry: EntryId) -> Self {
        Self {
            entry,
            ..Self::default()
        }
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.entry)?;
        if self.packed > 0 {
            write!(f, "#{}", self.packed)?;
        }
        if self.piece > 0 {
            write!(f, ".{}", self.piece)?;
        }
        Ok(())
    }
}

/// A decoded record with its time and position. It dereferences to the record.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Record<T> {
    value: Held<T>,
    time: EventTime,
    position: Position,
}

/// A record in one window needs no allocation of its own; one in several is shared.
#[derive(Debug)]
enum Held<T> {
    Alone(T),
    Shared(Arc<T>),
}

impl<T> Record<T> {
    /// Makes a record, for a test of a fold.
    pub fn new(value: T, time: EventTime, position: Position) -> Self {
        Self {
            value: Held::Alone(value),
            time,
            position,
        }
    }

    /// The time that placed the record: its event time, or its entry's under `time = EntryId`, with its input's
    /// clock corrected.
    pub fn time(&self) -> EventTime {
        self.time
    }

    /// Where the record was read.
    pub fn position(&self) -> Position {
        self.position
    }

    /// Two records that share one value.
    pub(crate) fn split(self) -> (Self, Self) {
        let shared = match self.value {
            Held::Alone(value) => Arc::new(value),
            Held::Shared(shared) => shared,
        };
        let time = self.time;
        let position = self.position;
        (
            Self {
                value: Held::Shared(shared.clone()),
                time,
                position,
            },
            Self {
                value: Held::Shared(shared),
                time,
                position,
            },
        )
    }
}

/// Records as if they had been read in this order, for the constructors that tests use.
pub(crate) fn numbered<T: Event>(events: impl IntoIterator<Item = T>) -> Vec<Record<T>> {
    let record = |(number, event): (u64, T)| {
        let time = event.event_time();
        Record::new(event, time, EntryId::new(number, 0).into())
    };
    (1..).zip(events).map(record).collect()
}

impl<T> Deref for Record<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.value.get()
    }
}

impl<T> Held<T> {
    fn get(&self) -> &T {
        match self {
            Self::Alone(value) => value,
            Self::Shared(value) => value,
        }
    }
}

impl<T: Serialize> Serialize for Held<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.get().serialize(serializer)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Held<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        T::deserialize(deserializer).map(Self::Alone)
    }
}

impl<T: JsonSchema> JsonSchema for Held<T> {
    fn schema_name() -> Cow<'static, str> {
        T::schema_name()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        generator.subschema_for::<T>()
    }
}
