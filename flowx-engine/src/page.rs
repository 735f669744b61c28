//! What a source yields: a page of entries, and the cursor that says where reading stands.

use std::fmt;
use std::ops::Range;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// The name of the field that holds an entry's JSON.
pub const PAYLOAD: &[u8] = b"payload";

/// An entry's id. Ids rise strictly along a stream, and the first is above `0-0`.
///
/// In Redis it is the entry id. In a file it is the line number and the line's byte offset.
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
pub struct EntryId(u64, u64);

impl EntryId {
    /// The id `major-minor`.
    #[inline]
    pub const fn new(major: u64, minor: u64) -> Self {
        Self(major, minor)
    }

    /// The part before the dash.
    #[inline]
    pub const fn major(self) -> u64 {
        self.0
    }

    /// The part after the dash.
    #[inline]
    pub const fn minor(self) -> u64 {
        self.1
    }

    /// The major part as microseconds, if it is a plausible reading of a millisecond clock.
    #[inline]
    pub fn as_clock(self) -> Option<i64> {
        const YEAR_2000: i64 = 946_684_800_000_000;
        let micros = i64::try_from(self.0).ok()?.checked_mul(1_000)?;
        (YEAR_2000..=flowx_spec::MAX_TIME)
            .contains(&micros)
            .then_some(micros)
    }
}

impl fmt::Display for EntryId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.0, self.1)
    }
}

/// A place between two entries, with what a source needs to prove that it has lost nothing since.
///
/// The default is the start of a stream that has never lost an entry.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Cursor {
    /// The id of the entry before this place.
    pub id: EntryId,
    /// How many entries came before this place.
    pub ordinal: u64,
    /// The [hash](Entry::hash) of the entry before this place, if it was read.
    pub hash: Option<u64>,
    /// For the source's own use. A page's entries inherit it from the cursor that the page follows.
    pub memo: EntryId,
}

#[derive(Debug)]
struct Field {
    name: Range<usize>,
    value: Range<usize>,
}

/// Consecutive entries, in one buffer.
///
/// ```
/// # use flowx::{Cursor, EntryId, Page};
/// let mut page = Page::after(Cursor::default());
/// page.push(EntryId::new(1, 0), br#"{"at":"2026-01-01T00:00:00Z"}"#);
/// assert_eq!(page.end().ordinal, 1);
/// ```
pub struct Page {
    after: Cursor,
    ids_are_arrivals: bool,
    bytes: Vec<u8>,
    fields: Vec<Field>,
    /// Each entry's id, and its range of `fields`.
    entries: Vec<(EntryId, Range<usize>)>,
}

impl Page {
    /// An empty page whose first entry will follow `cursor`.
    pub fn after(cursor: Cursor) -> Self {
        Self {
            after: cursor,
            ids_are_arrivals: false,
            bytes: Vec::new(),
            fields: Vec::new(),
            entries: Vec::new(),
        }
    }

    /// Appends an entry that is only a payload.
    pub fn push(&mut self, id: EntryId, payload: &[u8]) {
        self.push_fields(id, [(PAYLOAD, payload)]);
    }

    /// Appends an entry with named fields.
    pub fn push_fields<'a>(
        &mut self,
        id: EntryId,
        fields: impl IntoIterator<Item = (&'a [u8], &'a [u8])>,
    ) {
        for (name, value) in fields {
            let start = self.bytes.len();
            self.bytes.extend_from_slice(name);
            self.bytes.extend_from_slice(value);
            self.index_field(
                start..start + name.len(),
                start + name.len()..self.bytes.len(),
            );
        }
        self.index_entry(id);
    }

    /// Says that the major part of each id is the entry's time of arrival, in milliseconds.
    pub fn with_arrival_ids(self) -> Self {
        Self {
            ids_are_arrivals: true,
            ..self
        }
    }

    /// How many entries there are.
    #[inline]
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The size of the page's buffer.
    pub fn bytes(&self) -> usize {
        self.bytes.len()
    }

    /// The entries, in order.
    pub fn entries(&self) -> impl DoubleEndedIterator<Item = Entry<'_>> + ExactSizeIterator {
        (0..self.len()).map(|index| self.entry(index))
    }

    /// The cursor after the last entry.
    pub fn end(&self) -> Cursor {
        self.cursor_before(self.len())
    }

    /// Keeps only the first `len` entries.
    pub fn truncate(&mut self, len: usize) {
        self.entries.truncate(len);
        self.fields
            .truncate(self.entries.last().map_or(0, |(_, fields)| fields.end));
    }

    /// Drops the first entry, which is the one that the page follows, read again to check it.
    pub fn drop_first(&mut self) {
        self.entries.drain(..self.len().min(1));
    }

    /// Notes a field of the next entry, in a buffer that [`with_buffer`](Self::with_buffer) supplies later.
    #[inline]
    pub fn index_field(&mut self, name: Range<usize>, value: Range<usize>) {
        self.fields.push(Field { name, value });
    }

    /// Makes an entry of the fields noted since the last one.
    #[inline]
    pub fn index_entry(&mut self, id: EntryId) {
        let first = self.entries.last().map_or(0, |(_, fields)| fields.end);
        self.entries.push((id, first..self.fields.len()));
    }

    /// Makes room for this many more entries of one field each.
    pub fn reserve(&mut self, entries: usize) {
        self.entries.reserve(entries);
        self.fields.reserve(entries);
    }

    /// Supplies the buffer in which the [indexed](Self::index_field) fields lie, so that a reply need not be copied.
    ///
    /// Reading an entry panics if its ranges lie outside the buffer.
    pub fn with_buffer(self, bytes: Vec<u8>) -> Self {
        Self { bytes, ..self }
    }

    /// Whether any entry has more than one field, as a stamped one has.
    pub(crate) fn has_extra_fields(&self) -> bool {
        self.fields.len() > self.entries.len()
    }

    #[inline]
    pub(crate) fn entry(&self, index: usize) -> Entry<'_> {
        let (id, fields) = &self.entries[index];
        Entry {
            id: *id,
            bytes: &self.bytes,
            fields: &self.fields[fields.clone()],
            id_is_arrival: self.ids_are_arrivals,
        }
    }

    #[inline]
    pub(crate) fn id(&self, index: usize) -> EntryId {
        self.entries[index].0
    }

    pub(crate) fn cursor_before(&self, index: usize) -> Cursor {
        let Some(last) = index.checked_sub(1).map(|index| self.entry(index)) else {
            return self.after;
        };
        Cursor {
            id: last.id,
            ordinal: self.after.ordinal + index as u64,
            hash: Some(last.hash()),
            memo: self.after.memo,
        }
    }
}

impl fmt::Debug for Page {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Page")
            .field("after", &self.after)
            .field("len", &self.len())
            .finish_non_exhaustive()
    }
}

/// One entry of a [`Page`].
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    id: EntryId,
    id_is_arrival: bool,
    bytes: &'a [u8],
    fields: &'a [Field],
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

    /// A hash of its fields. It is stored in checkpoints, so it never changes.
    pub fn hash(&self) -> u64 {
        self.fields().fold(0, |hash, (name, value)| {
            xxh3_64_with_seed(value, xxh3_64_with_seed(name, hash))
        })
    }

    /// When it arrived, if its source says.
    #[inline]
    pub fn arrival(&self) -> Option<crate::time::EventTime> {
        self.id
            .as_clock()
            .filter(|_| self.id_is_arrival)
            .map(crate::time::EventTime::from_micros)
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
