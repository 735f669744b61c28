//! What a source yields: a page of entries, and the cursor that says where reading stands.

mod cursor;
mod entry;

use std::fmt;
use std::ops::Range;

pub use cursor::{Cursor, EntryId};
pub use entry::Entry;
use entry::Envelope;

use crate::time::EventTime;

/// The name of the field that holds an entry's JSON.
pub const PAYLOAD: &[u8] = b"payload";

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
    /// Those of the first entries, up to the last that has one. Most sources give none.
    envelopes: Vec<Envelope>,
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
            envelopes: Vec::new(),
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
            let name = self.keep(name);
            let value = self.keep(value);
            self.index_field(name, value);
        }
        self.index_entry(id);
    }

    /// Appends an entry that only says that its key is deleted. It is counted, and is no record.
    pub fn push_tombstone(&mut self, id: EntryId) {
        self.index_entry(id);
        self.last_envelope().is_tombstone = true;
    }

    /// Gives the last entry the time at which it arrived, where its id does not say that. Such times may go back.
    pub fn set_arrival(&mut self, arrival: EventTime) {
        self.last_envelope().arrival = Some(arrival);
    }

    /// Gives the last entry a key.
    pub fn set_key(&mut self, key: &[u8]) {
        self.last_envelope().key = Some(self.keep(key));
    }

    /// Gives the last entry a header.
    pub fn add_header(&mut self, name: &[u8], value: &[u8]) {
        let header = Field {
            name: self.keep(name),
            value: self.keep(value),
        };
        self.last_envelope().headers.push(header);
    }

    /// Gives the last entry's payload as JSON, or says why it cannot be had, where only the source can read its format.
    ///
    /// The standard decoder reads this in place of the payload. A side output still gets the payload itself.
    /// A cause reaches the log and the status, so it must not quote the payload.
    pub fn set_translation(&mut self, json: Result<&[u8], &str>) {
        let kept = json.map(|json| self.keep(json)).map_err(Box::from);
        self.last_envelope().translation = Some(Box::new(kept));
    }

    #[inline]
    fn keep(&mut self, bytes: &[u8]) -> Range<usize> {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(bytes);
        start..self.bytes.len()
    }

    #[inline]
    fn last_envelope(&mut self) -> &mut Envelope {
        let last = self.len().saturating_sub(1);
        self.envelopes.resize_with(last + 1, Envelope::default);
        &mut self.envelopes[last]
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
        self.envelopes.truncate(len);
        self.fields
            .truncate(self.entries.last().map_or(0, |(_, fields)| fields.end));
    }

    /// Drops the first entry, which is the one that the page follows, read again to check it.
    pub fn drop_first(&mut self) {
        self.entries.drain(..self.len().min(1));
        self.envelopes.drain(..self.envelopes.len().min(1));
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

    /// Whether any entry has a key, headers or the like.
    pub(crate) fn has_envelopes(&self) -> bool {
        !self.envelopes.is_empty()
    }

    /// Whether any entry has more than one field, as a stamped one has.
    pub(crate) fn has_extra_fields(&self) -> bool {
        self.entries.iter().any(|(_, fields)| fields.len() > 1)
    }

    #[inline]
    pub(crate) fn entry(&self, index: usize) -> Entry<'_> {
        let (id, fields) = &self.entries[index];
        Entry {
            id: *id,
            bytes: &self.bytes,
            fields: &self.fields[fields.clone()],
            id_is_arrival: self.ids_are_arrivals,
            envelope: self.envelopes.get(index),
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
