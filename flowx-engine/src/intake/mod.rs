//! From a page of entries to records: decoding, then the trigger's stages.

mod decoder;
mod error;
mod flat;
mod json;
mod layout;
mod messagepack;
mod page;
mod plain_json;
mod schema;
mod stage;
mod unpack;

use std::any::Any;
use std::marker::PhantomData;
use std::ops::Range;

pub use decoder::{Decoder, Standard};
pub use error::DecodeError;
pub(crate) use error::cause_without_value;
pub use json::{CloudEvent, standard_json};
pub(crate) use layout::own_fields;
pub use layout::{PACKED_JSON, PACKED_MESSAGEPACK, TOO_MANY_PARTS, for_each_part, time_apart};
pub use page::{Cursor, Entry, EntryId, PAYLOAD, Page};
pub use plain_json::from_plain_json;
pub use stage::{Made, Stage, one_each};
pub(crate) use stage::{StagePlan, StageRun};

use crate::flow::Same;
use crate::registration::Registration;
use crate::trigger::InputSpec;
use crate::{Event, EventTime, Reason};

/// One record of a page, on its way to a window.
pub(crate) struct Item<T> {
    pub origin: Origin,
    /// What it moves the watermark by, whatever its fate; [`NO_CLOCK`] if nothing.
    pub clock: i64,
    pub fate: Fate<T>,
}

pub(crate) const NO_CLOCK: i64 = i64::MIN;

#[derive(Clone)]
pub(crate) struct Origin {
    /// The entry's index in the page.
    pub entry: u32,
    pub part: u32,
    pub piece: u16,
    /// Where a part lies in its packed field; for a whole entry, `0..` its size.
    pub bytes: Range<u32>,
    /// Its share of those bytes, which the pieces of a record divide.
    pub weight: u32,
}

impl Origin {
    #[inline]
    fn new(entry: u32, part: u32, bytes: Range<usize>) -> Self {
        let narrow = |offset: usize| u32::try_from(offset).unwrap_or(u32::MAX);
        let bytes = narrow(bytes.start)..narrow(bytes.end);
        Self {
            entry,
            part,
            piece: 0,
            weight: bytes.end - bytes.start,
            bytes,
        }
    }
}

/// Each variant is whole words. A byte that overlaid a record would have every move of it done in pieces.
pub(crate) enum Fate<T> {
    Record(T),
    Rejected(Box<Refusal>),
    /// By the stage with this index.
    Removed(usize),
}

pub(crate) struct Refusal {
    pub reason: Reason,
    pub detail: String,
    pub time: Option<i64>,
}

impl<T> Fate<T> {
    #[cold]
    fn rejected(reason: Reason, detail: impl ToString) -> Self {
        Self::Rejected(Box::new(Refusal {
            reason,
            detail: detail.to_string(),
            time: None,
        }))
    }
}

impl InputSpec {
    /// The time that places a record, before its clock is corrected. `arrival` gives its entry's.
    #[inline(always)]
    pub(crate) fn time_of(
        &self,
        record: &impl Event,
        arrival: impl FnOnce() -> Option<EventTime>,
    ) -> i64 {
        let of_entry = self.time_from_entry_id.then(arrival).flatten();
        of_entry.unwrap_or_else(|| record.event_time()).as_micros()
    }
}

impl<T: Event> Fate<T> {
    /// Admits a record unless its times are unusable.
    #[inline(always)]
    fn of(record: T, arrival: Option<EventTime>, input: &InputSpec) -> Self {
        let uncorrected = input.time_of(&record, || arrival);
        let shift = input.clock.shift(uncorrected);
        let time = uncorrected.saturating_add(shift);
        let end = record
            .event_end()
            .map_or(time, |end| end.as_micros().saturating_add(shift));
        if time < flowx_spec::MIN_TIME || end > flowx_spec::MAX_TIME || end < time {
            return Self::rejected(Reason::Malformed, error::IMPOSSIBLE_TIMES);
        }
        match arrival.zip(input.max_ahead) {
            Some((arrival, max_ahead)) if time - arrival.as_micros() > max_ahead => {
                Self::Rejected(Box::new(Refusal {
                    reason: Reason::Future,
                    detail: String::new(),
                    time: Some(time),
                }))
            }
            _ => Self::Record(record),
        }
    }
}

/// A `Vec<Item<T>>`, for the `T` that the next stage or the windower takes.
pub(crate) type Items = Box<dyn Any + Send>;
pub(crate) type DecodeFn = fn(&Page, &InputSpec) -> Items;

/// A page with its records decoded. Every entry has at least one item.
#[doc(hidden)]
pub struct Decoded {
    pub(crate) page: Page,
    pub(crate) items: Items,
}

impl Registration {
    /// Decodes a page. It keeps no state, so pages may be decoded on several threads at once.
    pub fn decode(&self, input: usize, page: Page) -> Decoded {
        Decoded {
            items: (self.inputs[input].decode)(&page, &self.trigger.inputs[input]),
            page,
        }
    }
}

/// A decoder and stages that together give records of type `T`.
#[doc(hidden)]
pub struct Intake<T> {
    pub(crate) decode: DecodeFn,
    pub(crate) stages: Vec<StagePlan>,
    pub(crate) time_meaning: Vec<(&'static str, Option<&'static str>)>,
    record: PhantomData<fn() -> T>,
}

impl<T> Intake<T> {
    pub fn decoded_by<D: Decoder<T>>() -> Self
    where
        T: Event,
    {
        let time_meaning = vec![
            ("event_time", Some(T::TIME_FIELD)),
            ("event_time unit", T::TIME_UNIT),
            ("event_time zone", T::TIME_ZONE),
            ("event_time format", T::TIME_FORMAT),
        ];
        Self {
            decode: unpack::decode_page::<T, D>,
            stages: Vec::new(),
            time_meaning,
            record: PhantomData,
        }
    }

    pub fn then<S: Stage>(mut self) -> Intake<S::Output>
    where
        T: Same<S::Input>,
    {
        self.stages.push(StagePlan::of::<S>());
        self.retyped()
    }

    pub fn giving<Wanted>(self) -> Intake<Wanted>
    where
        T: Same<Wanted>,
    {
        self.retyped()
    }

    fn retyped<U>(self) -> Intake<U> {
        Intake {
            decode: self.decode,
            stages: self.stages,
            time_meaning: self.time_meaning,
            record: PhantomData,
        }
    }
}
