//! From a page of entries to records: decoding, then the trigger's stages.

mod decoder;
mod envelope;
mod error;
mod flat;
mod json;
mod layout;
mod messagepack;
mod page_decoder;
mod plain_json;
mod reader;
mod schema;
mod stage;
mod unpack;

use std::any::Any;
use std::ops::Range;

pub use decoder::{Decoder, Standard};
pub(crate) use error::cause_without_value;
pub use json::{CloudEvent, standard_json};
pub(crate) use layout::own_fields;
pub use layout::{PACKED_JSON, PACKED_MESSAGEPACK, TOO_MANY_RECORDS, for_each_record, time_apart};
pub(crate) use page_decoder::IntakePlan;
pub use page_decoder::{Decoded, Intake, PageDecoder, Standing};
pub use plain_json::from_plain_json;
pub use reader::{Marks, RecordReader};
pub use stage::{Made, Stage, one_each};

pub use crate::decode_error::DecodeError;
use crate::event::Event;
use crate::page::{Entry, Page};
use crate::stream::Reason;
use crate::time::EventTime;
use crate::trigger::TriggerInput;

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
    /// Counted from 1 in a packed entry, and 0 in any other.
    pub packed: u32,
    pub piece: u16,
    /// Where a record lies in its packed field; for a whole entry, `0..` its size.
    pub bytes: Range<u32>,
    /// Its share of those bytes, which the pieces of a record divide.
    pub weight: u32,
}

impl Origin {
    #[inline]
    fn new(entry: u32, packed: u32, bytes: Range<usize>) -> Self {
        let narrow = |offset: usize| u32::try_from(offset).unwrap_or(u32::MAX);
        let bytes = narrow(bytes.start)..narrow(bytes.end);
        Self {
            entry,
            packed,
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

/// In place of a stage's index, for an entry that is a tombstone.
pub(crate) const TOMBSTONE: usize = usize::MAX;
/// Likewise for a record that another reading of the stream accounts for.
pub(crate) const RESTATED: usize = usize::MAX - 1;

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

/// The time that places a record, before its clock is corrected. `arrival` gives its entry's.
#[inline(always)]
pub(crate) fn time_of(
    record: &impl Event,
    input: &TriggerInput,
    arrival: impl FnOnce() -> Option<EventTime>,
) -> i64 {
    let of_entry = input.time_from_entry_id.then(arrival).flatten();
    of_entry.unwrap_or_else(|| record.event_time()).as_micros()
}

impl<T: Event> Fate<T> {
    /// Admits a record unless its times are unusable.
    #[inline(always)]
    fn of(record: T, arrival: Option<EventTime>, input: &TriggerInput) -> Self {
        let uncorrected = time_of(&record, input, || arrival);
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
