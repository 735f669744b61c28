//! Streams in memory.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use flowx::{Cursor, EntryId, EventTime, Page};

use flowx_engine::page::PAYLOAD;

use crate::source::{
    Confirm, Limit, Publisher, Read, Reader, Receipt, STAMP, Source, SourceError, Stamped, Traits,
};

/// Streams in memory, for the test kit and the simulation. Clones share them.
#[derive(Clone, Default)]
pub struct Memory(Arc<Mutex<HashMap<String, Stream>>>);

#[derive(Default)]
struct Stream {
    entries: Vec<StoredEntry>,
    /// Each with the number of entries before it.
    watermarks: Vec<(u64, EventTime)>,
    has_ended: bool,
}

struct StoredEntry {
    id: EntryId,
    field: Vec<u8>,
    value: Vec<u8>,
    stamp: Option<String>,
}

impl Stream {
    /// An id is the entry's number until one has a time of arrival. From then on, ids are as in Redis.
    fn push(
        &mut self,
        arrival: Option<EventTime>,
        field: &[u8],
        value: &[u8],
        stamp: Option<&str>,
    ) {
        let last = self
            .entries
            .last()
            .map(|entry| entry.id)
            .unwrap_or_default();
        let id = match arrival.map(|arrival| arrival.as_millis().unsigned_abs()) {
            Some(millis) if millis > last.major() => EntryId::new(millis, 0),
            None if last.as_clock().is_none() => EntryId::new(last.major() + 1, 0),
            _ => EntryId::new(last.major(), last.minor() + 1),
        };
        self.entries.push(StoredEntry {
            id,
            field: field.into(),
            value: value.into(),
            stamp: stamp.map(Into::into),
        });
    }
}

impl Memory {
    pub fn push(&self, stream: &str, field: &[u8], value: &[u8]) {
        self.streams()
            .entry(stream.into())
            .or_default()
            .push(None, field, value, None);
    }

    pub fn push_arriving(&self, stream: &str, arrival: EventTime, payload: &[u8]) {
        self.streams().entry(stream.into()).or_default().push(
            Some(arrival),
            PAYLOAD,
            payload,
            None,
        );
    }

    /// Keeps only a stream's first entries, as a promoted replica would.
    pub fn truncate(&self, stream: &str, len: usize) {
        self.streams()
            .entry(stream.into())
            .or_default()
            .entries
            .truncate(len);
    }

    pub fn push_watermark(&self, stream: &str, watermark: EventTime) {
        let mut streams = self.streams();
        let stream = streams.entry(stream.into()).or_default();
        stream
            .watermarks
            .push((stream.entries.len() as u64, watermark));
    }

    pub fn end(&self, stream: &str) {
        self.streams().entry(stream.into()).or_default().has_ended = true;
    }

    pub fn values(&self, stream: &str) -> Vec<Vec<u8>> {
        self.streams()
            .get(stream)
            .into_iter()
            .flat_map(|stream| &stream.entries)
            .map(|entry| entry.value.clone())
            .collect()
    }

    fn streams(&self) -> MutexGuard<'_, HashMap<String, Stream>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[async_trait]
impl Source for Memory {
    fn traits(&self) -> Traits {
        let mut traits = Traits::new("streams in memory");
        traits.gives_watermarks = true;
        traits.is_finite = true;
        traits.keeps_stamps = true;
        traits
    }

    async fn open(&self, stream: &str) -> Result<Box<dyn Reader>, SourceError> {
        Ok(Box::new(MemoryReader {
            memory: self.clone(),
            stream: stream.into(),
            watermarks_given: 0,
        }))
    }
}

#[async_trait]
impl Publisher for Memory {
    async fn publish(
        &self,
        stream: &str,
        field: &[u8],
        values: &[&[u8]],
        _: Confirm,
    ) -> Result<Option<Receipt>, SourceError> {
        values
            .iter()
            .for_each(|value| self.push(stream, field, value));
        Ok(None)
    }

    async fn publish_events(
        &self,
        stream: &str,
        events: &[Stamped<'_>],
    ) -> Result<Option<Receipt>, SourceError> {
        let mut streams = self.streams();
        let stream = streams.entry(stream.into()).or_default();
        for event in events {
            stream.push(None, PAYLOAD, event.payload.as_bytes(), event.stamp);
        }
        Ok(None)
    }
}

struct MemoryReader {
    memory: Memory,
    stream: String,
    watermarks_given: usize,
}

#[async_trait]
impl Reader for MemoryReader {
    async fn read(&mut self, after: Cursor, limit: Limit) -> Result<Read, SourceError> {
        let streams = self.memory.streams();
        let Some(stream) = streams.get(&self.stream) else {
            return Ok(Read::Idle);
        };
        self.watermarks_given = self.watermarks_given.max(
            stream
                .watermarks
                .partition_point(|(at, _)| *at < after.ordinal),
        );
        let next_watermark = stream.watermarks.get(self.watermarks_given);
        if let Some((_, watermark)) = next_watermark.filter(|(at, _)| *at == after.ordinal) {
            self.watermarks_given += 1;
            return Ok(Read::Watermark(*watermark));
        }
        let mut page = Page::after(after).with_arrival_ids();
        let before_watermark = next_watermark.map_or(usize::MAX, |(at, _)| *at as usize);
        let unread = stream
            .entries
            .iter()
            .take(before_watermark)
            .skip(after.ordinal as usize);
        for entry in unread.take(limit.entries) {
            let stamp = entry.stamp.as_ref().map(|stamp| (STAMP, stamp.as_bytes()));
            page.push_fields(
                entry.id,
                [(&entry.field[..], &entry.value[..])]
                    .into_iter()
                    .chain(stamp),
            );
            if page.bytes() >= limit.bytes {
                break;
            }
        }
        Ok(match (page.is_empty(), stream.has_ended) {
            (false, _) => Read::Page(page),
            (true, true) => Read::End,
            (true, false) => Read::Idle,
        })
    }
}
