//! One entry of a page, and what a broker keeps beside it.

use std::ops::Range;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{EntryId, Field, PAYLOAD};
use crate::time::EventTime;

/// One entry of a [`Page`](super::Page).
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub(super) id: EntryId,
    pub(super) id_is_arrival: bool,
    pub(super) bytes: &'a [u8],
    pub(super) fields: &'a [Field],
    pub(super) envelope: Option<&'a Envelope>,
}

/// What a broker keeps beside an entry's value. The ranges are of the page's buffer.
#[derive(Default)]
pub(super) struct Envelope {
    pub arrival: Option<EventTime>,
    pub key: Option<Range<usize>>,
    pub headers: Vec<Field>,
    pub translation: Option<Box<Result<Range<usize>, Box<str>>>>,
    pub is_tombstone: bool,
}

impl<'a> Entry<'a> {
    /// The entry's id.
    pub fn id(&self) -> EntryId {
        self.id
    }

    /// Its fields, as names and values.
    #[inline]
    pub fn fields(&self) -> impl ExactSizeIterator<Item = (&'a [u8], &'a [u8])> + use<'a> {
        let bytes = self.bytes;
        self.fields
            .iter()
            .map(move |field| (&bytes[field.name.clone()], &bytes[field.value.clone()]))
    }

    /// The value of the first field with this name.
    #[inline]
    pub fn field(&self, name: &[u8]) -> Option<&'a [u8]> {
        self.fields()
            .find_map(|(found, value)| (found == name).then_some(value))
    }

    /// The `payload` field, or a file's line.
    #[inline]
    pub fn payload(&self) -> Option<&'a [u8]> {
        self.field(PAYLOAD)
    }

    /// Its key, if its source has keys.
    pub fn key(&self) -> Option<&'a [u8]> {
        self.bytes.get(self.envelope?.key.clone()?)
    }

    /// Its headers, as names and values.
    pub fn headers(&self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> + use<'a> {
        let fields = self.envelope.map_or(&[][..], |envelope| &envelope.headers);
        Self { fields, ..*self }.fields()
    }

    /// The value of the last header with this name.
    pub fn header(&self, name: &[u8]) -> Option<&'a [u8]> {
        let named = self.headers().filter(|(found, _)| *found == name);
        named.last().map(|(_, value)| value)
    }

    /// Whether it only says that its key is deleted.
    #[inline]
    pub fn is_tombstone(&self) -> bool {
        self.envelope.is_some_and(|envelope| envelope.is_tombstone)
    }

    /// A hash of its fields, key and own time of arrival. It is stored in checkpoints, so it never changes.
    pub fn hash(&self) -> u64 {
        let arrival = self.envelope.and_then(|envelope| envelope.arrival);
        let seed = arrival.map_or(0, |time| time.as_micros().cast_unsigned());
        let seed = self.key().map_or(seed, |key| xxh3_64_with_seed(key, seed));
        self.fields().fold(seed, |hash, (name, value)| {
            xxh3_64_with_seed(value, xxh3_64_with_seed(name, hash))
        })
    }

    /// When it arrived, if its source says.
    #[inline]
    pub fn arrival(&self) -> Option<EventTime> {
        self.envelope
            .and_then(|envelope| envelope.arrival)
            .or_else(|| self.arrival_in_id())
    }

    /// The time of arrival in its id. Unlike one that is given apart, it is by the server's clock and never goes back.
    #[inline]
    pub fn arrival_in_id(&self) -> Option<EventTime> {
        self.id
            .as_clock()
            .filter(|_| self.id_is_arrival)
            .map(EventTime::from_micros)
    }

    pub(crate) fn has_envelope(&self) -> bool {
        self.envelope.is_some()
    }

    /// Its payload as its source has put it into JSON, or why that could not be done.
    #[inline]
    pub(crate) fn translation(&self) -> Option<Result<&'a [u8], &'a str>> {
        Some(match &**self.envelope?.translation.as_ref()? {
            Ok(json) => Ok(&self.bytes[json.clone()]),
            Err(cause) => Err(cause),
        })
    }

    /// The size that `max_record` limits: a lone payload's, or that of all names and values.
    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.lone_payload().map_or_else(
            || {
                self.fields()
                    .map(|(name, value)| name.len() + value.len())
                    .sum()
            },
            <[u8]>::len,
        )
    }

    /// The payload, if that is its only field.
    #[inline(always)]
    pub(crate) fn lone_payload(&self) -> Option<&'a [u8]> {
        match self.fields {
            [only] if matches!(self.bytes.get(only.name.clone()), Some(PAYLOAD)) => {
                self.bytes.get(only.value.clone())
            }
            _ => None,
        }
    }
}
