//! Streams in memory.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use flowx::{Cursor, EntryId, EventTime, Page};

use crate::source::{
    Confirm, Limit, Publisher, Read, Reader, Receipt, Source, SourceError, Traits,
};

/// Streams in memory, for the test kit and the simulation. Clones share them.
#[derive(Clone, Default)]
pub struct Memory(Arc<Mutex<HashMap<String, Stream>>>);

#[derive(Default)]
struct Stream {
    /// Each entry's one field.
    entries: Vec<(Vec<u8>, Vec<u8>)>,
    /// Each with the number of entries before it.
    watermarks: Vec<(u64, EventTime)>,
    has_ended: bool,
}

impl Memory {
    pub fn push(&self, stream: &str, field: &[u8], value: &[u8]) {
        self.streams()
            .entry(stream.into())
            .or_default()
            .entries
            .push((field.into(), value.into()));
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
            .map(|(_, value)| value.clone())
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
        let mut page = Page::after(after);
        let numbers = after.ordinal + 1..=next_watermark.map_or(u64::MAX, |(at, _)| *at);
        for (number, (field, value)) in numbers
            .zip(stream.entries.iter().skip(after.ordinal as usize))
            .take(limit.entries)
        {
            page.push_fields(EntryId::new(number, 0), [(&field[..], &value[..])]);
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
