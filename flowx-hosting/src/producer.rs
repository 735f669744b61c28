//! Writes records to a stream in batches, one to an entry or packed.

use std::sync::Arc;
use std::time::Duration;

use flowx_engine::data::encode;
use flowx_engine::intake::{PACKED_JSON, PACKED_MESSAGEPACK};
use flowx_engine::page::PAYLOAD;
use flowx_engine::stream::partition_of;
use serde::Serialize;

use crate::source::{Confirm, Partitioner, Publisher, Traits, within};
use crate::{Code, Config, Error};

/// A packed entry is closed at this many records, or at [`ENTRY_BYTES`].
const ENTRY_RECORDS: usize = 1_000;
const ENTRY_BYTES: usize = 64 << 10;
/// A stream's buffer is sent at this size.
const BATCH_BYTES: usize = 256 << 10;

/// How a [`Producer`] puts records into entries.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Packing {
    /// One JSON record to an entry, in its `payload` field.
    #[default]
    Plain,
    /// Many records to an entry, as JSON Lines in its `payload-jsonl` field.
    JsonLines,
    /// Many records to an entry, as MessagePack in its `payload-msgpack` field.
    MessagePack,
}

/// The partition, from 0, to which a key belongs in Redis and in files. It never changes: it is the XXH3-64 of the key's JSON, modulo `partitions`.
///
/// ```
/// assert_eq!(flowx_hosting::partition(&"dev-0001", 1), Ok(0));
/// ```
pub fn partition(key: &impl Serialize, partitions: u16) -> Result<u16, Error> {
    partition_by(Partitioner::FlowX, key, partitions)
}

fn partition_by(
    partitioner: Partitioner,
    key: &impl Serialize,
    partitions: u16,
) -> Result<u16, Error> {
    if partitions == 0 {
        return Err(Error::new(
            Code::InvalidInput,
            "a stream has at least one partition",
        ));
    }
    partition_of(key, partitions, partitioner, &mut Vec::new()).map_err(unserialisable)
}

fn unserialisable(why: impl std::fmt::Display) -> Error {
    Error::new(
        Code::InvalidInput,
        format_args!("the value cannot be serialised: {why}"),
    )
}

/// Buffers records, and sends them in batches. Call [`flush`](Self::flush) when they must be in the stream.
///
/// After an error the records stay buffered, and the next flush sends them, perhaps for the second time.
///
/// ```no_run
/// # use flowx_hosting::{Config, Error, Packing, Producer};
/// # async fn example(config: &Config) -> Result<(), Error> {
/// let mut producer = Producer::new(config, "clicks")?.packing(Packing::JsonLines);
/// producer.send(&serde_json::json!({ "at": "2026-01-01T00:00:00Z" })).await?;
/// producer.flush().await
/// # }
/// ```
pub struct Producer {
    publisher: Arc<dyn Publisher>,
    traits: Traits,
    stream: String,
    timeout: Duration,
    packing: Packing,
    confirm: Confirm,
    /// One for each partition, or one alone.
    buffers: Vec<Buffer>,
}

#[derive(Default)]
struct Buffer {
    stream: String,
    bytes: Vec<u8>,
    /// Where each whole entry ends.
    ends: Vec<usize>,
    /// How many records follow the last of those.
    open: usize,
}

impl Producer {
    /// A producer of plain entries for a stream, by its declared name.
    pub fn new(config: &Config, stream: &str) -> Result<Self, Error> {
        Self::with(config, None, stream)
    }

    /// The same, for a stream of a named connection.
    pub fn on(config: &Config, connection: &str, stream: &str) -> Result<Self, Error> {
        Self::with(config, Some(connection), stream)
    }

    fn with(config: &Config, connection: Option<&str>, stream: &str) -> Result<Self, Error> {
        let publisher = config
            .publisher_of(connection)
            .map_err(|missing| missing.error("there is nowhere to write"))?;
        let stream = config.key(stream).to_owned();
        let buffers = vec![Buffer {
            stream: stream.clone(),
            ..Buffer::default()
        }];
        Ok(Self {
            publisher,
            traits: config.publisher_traits(connection),
            stream,
            timeout: config.tuning.io_timeout,
            packing: Packing::Plain,
            confirm: Confirm::Accepted,
            buffers,
        })
    }

    /// Sets how records are put into entries. Call it before sending.
    pub fn packing(mut self, packing: Packing) -> Self {
        self.packing = packing;
        self
    }

    /// Makes each batch wait until this many of Redis's replicas have it, so that a promotion cannot lose it.
    ///
    /// If they do not confirm it within 5 s, the call fails and the records stay buffered.
    pub fn wait_for_replicas(mut self, count: u16) -> Self {
        self.confirm = if count == 0 {
            Confirm::Accepted
        } else {
            Confirm::Replicated(count)
        };
        self
    }

    /// Writes to the streams `name.0` to `name.N-1`, or to those partitions of a topic, by [`send_keyed`](Self::send_keyed). Call it before sending.
    pub fn partitions(mut self, count: u16) -> Self {
        self.buffers = (0..count)
            .map(|lane| Buffer {
                stream: self.traits.partition(&self.stream, lane),
                ..Buffer::default()
            })
            .collect();
        self
    }

    /// Buffers a record, and sends the buffer if it is full.
    pub async fn send(&mut self, record: &impl Serialize) -> Result<(), Error> {
        if self.buffers.len() != 1 {
            return Err(Error::new(
                Code::InvalidInput,
                "a partitioned stream needs a key; use `send_keyed`",
            ));
        }
        self.send_to(0, record).await
    }

    /// Buffers a record for its key's [`partition`]. In Kafka, that is the one which Kafka's own partitioner gives.
    pub async fn send_keyed(
        &mut self,
        key: &impl Serialize,
        record: &impl Serialize,
    ) -> Result<(), Error> {
        let partitioner = self.traits.partitioner.unwrap_or_default();
        let lane = partition_by(partitioner, key, self.buffers.len() as u16)?;
        self.send_to(lane.into(), record).await
    }

    /// Sends everything that is buffered.
    pub async fn flush(&mut self) -> Result<(), Error> {
        for lane in 0..self.buffers.len() {
            self.flush_one(lane).await?;
        }
        Ok(())
    }

    async fn send_to(&mut self, lane: usize, record: &impl Serialize) -> Result<(), Error> {
        // Flushing first keeps the buffer bounded in an outage, and an error means that this record was not taken.
        if self.buffers[lane].bytes.len() >= BATCH_BYTES {
            self.flush_one(lane).await?;
        }
        let bytes = match self.packing {
            Packing::MessagePack => encode(record).map_err(unserialisable)?,
            Packing::Plain | Packing::JsonLines => {
                serde_json::to_vec(record).map_err(unserialisable)?
            }
        };
        let buffer = &mut self.buffers[lane];
        if self.packing == Packing::JsonLines && buffer.open > 0 {
            buffer.bytes.push(b'\n');
        }
        buffer.bytes.extend(bytes);
        buffer.open += 1;
        let size = buffer.bytes.len() - buffer.ends.last().unwrap_or(&0);
        if self.packing == Packing::Plain || buffer.open == ENTRY_RECORDS || size >= ENTRY_BYTES {
            buffer.close_entry();
        }
        Ok(())
    }

    async fn flush_one(&mut self, lane: usize) -> Result<(), Error> {
        let buffer = &mut self.buffers[lane];
        buffer.close_entry();
        let starts = std::iter::once(&0).chain(&buffer.ends);
        let entries: Vec<&[u8]> = starts
            .zip(&buffer.ends)
            .map(|(start, end)| &buffer.bytes[*start..*end])
            .collect();
        let field = match self.packing {
            Packing::Plain => PAYLOAD,
            Packing::JsonLines => PACKED_JSON,
            Packing::MessagePack => PACKED_MESSAGEPACK,
        };
        if !entries.is_empty() {
            within(
                self.timeout,
                self.publisher
                    .publish(&buffer.stream, field, &entries, self.confirm),
            )
            .await?;
        }
        buffer.bytes.clear();
        buffer.ends.clear();
        Ok(())
    }
}

impl Buffer {
    fn close_entry(&mut self) {
        if std::mem::take(&mut self.open) > 0 {
            self.ends.push(self.bytes.len());
        }
    }
}

impl Drop for Producer {
    fn drop(&mut self) {
        if self.buffers.iter().any(|buffer| !buffer.bytes.is_empty()) {
            tracing::warn!(
                "a producer for `{}` was dropped with unsent records; call `flush` first",
                self.stream
            );
        }
    }
}
