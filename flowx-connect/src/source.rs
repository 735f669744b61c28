//! The contract of a system that holds streams.

use std::any::Any;
use std::fmt;
use std::time::Duration;

use async_trait::async_trait;
use flowx::{Cursor, Delivery, EntryId, EventTime, Page};
use flowx_engine::trigger::Partitioner;
use serde::{Deserialize, Serialize};

use crate::{Code, Error, one_line};

/// How long a server may take to answer before it counts as down, unless a host is told otherwise.
pub const DEFAULT_IO_TIMEOUT: Duration = Duration::from_secs(15);

/// A system that holds named streams.
#[async_trait]
pub trait Source: Any + Send + Sync {
    /// What it can and cannot do. The host checks triggers against this before it opens anything.
    fn traits(&self) -> Traits;

    /// Opens a stream, which need not exist yet. The host opens a new reader after every error.
    async fn open(&self, stream: &str) -> Result<Box<dyn Reader>, SourceError>;

    /// How many partitions a stream has, or `None` if it does not exist.
    ///
    /// The host asks only a source that has a [`partitioner`](Traits::partitioner), and then opens each partition under its [name](Traits::partition).
    async fn partitions(&self, _stream: &str) -> Result<Option<u16>, SourceError> {
        Err(SourceError::unusable("this source cannot count partitions"))
    }

    /// Hears that a subscription's checkpoint has moved in a stream, so that the source may free or report what lies before.
    ///
    /// Some moves are left out, and one may be told twice. The host only logs an error.
    async fn release(&self, _stream: &str, _release: Release<'_>) -> Result<(), SourceError> {
        Ok(())
    }

    /// Removes the entries whose ids are below `id`, and returns how many there were.
    async fn trim(&self, _stream: &str, _id: EntryId) -> Result<u64, SourceError> {
        Err(SourceError::unusable("this source cannot trim"))
    }

    /// A runtime of its own, on which the host runs its readers. They must then never block.
    ///
    /// By default a reader runs among the tasks that decode and window, and may wait its turn while the server stands idle.
    fn runtime(&self) -> Option<tokio::runtime::Handle> {
        None
    }
}

/// One open stream. Its caller says where to read, so it needs no position of its own.
#[async_trait]
pub trait Reader: Send {
    /// Where the oldest entry is. The default suits a stream from which nothing is ever removed.
    async fn earliest(&mut self) -> Result<Earliest, SourceError> {
        Ok(Earliest::at(Cursor::default()))
    }

    /// Finds a place without reading up to it. With `None`, which is the default, the host reads from the oldest entry and skips.
    async fn seek(&mut self, _to: Seek) -> Result<Option<Cursor>, SourceError> {
        Ok(None)
    }

    /// Reads what follows `after`, without waiting for more to arrive.
    async fn read(&mut self, after: Cursor, limit: Limit) -> Result<Read, SourceError>;

    /// Whether the stream has the entry before `cursor`, as it was read. `flowx trim` removes nothing from a
    /// stream that has no such entry. The default reads within `limit`, which suits a source whose reads
    /// fail in any other stream.
    async fn holds(&mut self, cursor: Cursor, limit: Limit) -> Result<bool, SourceError> {
        match self.read(cursor, limit).await {
            Err(error) if error.is_loss() => Ok(false),
            read => read.map(|_| true),
        }
    }

    /// The stream's size as of the last `read` or `earliest`, from which a status tells the lag. It must not block.
    fn extent(&self) -> Option<Extent> {
        None
    }

    /// About how many entries follow the last `read`, for a source whose [`extent`](Self::extent) cannot tell. It must not block.
    fn lag(&self) -> Option<u64> {
        None
    }

    /// What the reader needs, beside a cursor, to read again all that it has given. It has at most [`MAX_STATE_BYTES`].
    ///
    /// The host asks after each read, and stores a changed answer in the checkpoint before it acts on what was read.
    fn state(&self) -> Option<String> {
        None
    }

    /// Takes the latest [`state`](Self::state), before any other call.
    fn restore(&mut self, _state: &str) -> Result<(), SourceError> {
        Ok(())
    }

    /// Returns when there may be something after `after`, and within `timeout` in any case.
    async fn wait(&mut self, _after: Cursor, timeout: Duration) -> Result<(), SourceError> {
        tokio::time::sleep(timeout.min(Duration::from_millis(50))).await;
        Ok(())
    }
}

/// The most bytes in a reader's [`state`](Reader::state).
pub const MAX_STATE_BYTES: usize = 64 << 10;

/// A place that a [`Reader`] is asked to find.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Seek {
    /// Before the first entry that arrived at or after this time; the tail if there is none.
    Arrival(EventTime),
    /// After the newest entry.
    Tail,
}

/// Where a subscription's checkpoint stands in one stream.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Release<'a> {
    /// The subscription, as `flow/name`.
    pub subscription: &'a str,
    /// A restart reads what follows this. The subscription needs nothing before it again.
    pub resume: Cursor,
    /// Each entry before this is finished with, or waits in an open window.
    pub settled: Cursor,
}

impl<'a> Release<'a> {
    /// Says where a subscription stands.
    pub fn new(subscription: &'a str, resume: Cursor, settled: Cursor) -> Self {
        Self {
            subscription,
            resume,
            settled,
        }
    }
}

/// What a [`Source`] declares about itself.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Traits {
    /// What messages call it, such as `Redis streams`.
    pub name: &'static str,
    /// Whether reading after an old cursor gives the same entries again.
    pub replays: bool,
    /// Whether entries can vanish without a read reporting it.
    pub loses_silently: bool,
    /// Whether one record can come as several entries.
    pub may_repeat: bool,
    /// Whether it yields [`Read::Watermark`].
    pub gives_watermarks: bool,
    /// Whether its entries have times of arrival, [in their ids](Page::with_arrival_ids) or [apart](Page::set_arrival).
    pub gives_arrivals: bool,
    /// Whether it yields [`Read::End`].
    pub is_finite: bool,
    /// Whether it gives back the stamps of [published events](crate::Publisher::publish_events). Flows can only be chained through one that does.
    pub keeps_stamps: bool,
    /// Present if it knows its streams' [partitions](Source::partitions) itself. It is how its producers place a key.
    pub partitioner: Option<Partitioner>,
    /// Whether it may remove an entry that a later one has made obsolete, which is then no loss.
    pub compacts: bool,
    /// The fewest entries that a read may be limited to.
    pub min_batch: usize,
    /// The most entries worth asking for at once.
    pub max_batch: usize,
}

impl Traits {
    /// A live source that replays, loses nothing silently, and reads batches of any size.
    pub const fn new(name: &'static str) -> Self {
        Self {
            name,
            replays: true,
            loses_silently: false,
            may_repeat: false,
            gives_watermarks: false,
            gives_arrivals: false,
            is_finite: false,
            keeps_stamps: false,
            partitioner: None,
            compacts: false,
            min_batch: 1,
            max_batch: usize::MAX,
        }
    }

    /// The name of one partition of a stream: `stream/3` in a source that knows its partitions, and otherwise `stream.3`.
    pub fn partition(&self, stream: &str, partition: u16) -> String {
        let mark = if self.partitioner.is_some() { '/' } else { '.' };
        format!("{stream}{mark}{partition}")
    }

    /// The strongest delivery that a flow can have from this source.
    pub fn delivery(&self) -> Delivery {
        if !self.replays || self.loses_silently {
            Delivery::BestEffort
        } else if self.may_repeat {
            Delivery::AtLeastOnce
        } else {
            Delivery::ExactlyOnce
        }
    }
}

/// The start of a stream, as it is now.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Earliest {
    /// The place before the oldest entry.
    pub cursor: Cursor,
    /// Whether entries have been removed.
    pub is_incomplete: bool,
    /// The highest id of an entry that was, or may have been, removed from behind a remaining one.
    pub latest_hole: Option<EntryId>,
    /// The id of the newest entry. Without it, `start = Latest` skips until a read finds nothing.
    pub newest: Option<EntryId>,
}

impl Earliest {
    /// The start of a complete stream.
    pub const fn at(cursor: Cursor) -> Self {
        Self {
            cursor,
            is_incomplete: false,
            latest_hole: None,
            newest: None,
        }
    }
}

/// The size of a stream.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Extent {
    /// How many entries it has ever had, which is the [ordinal](Cursor::ordinal) of its tail.
    pub added: u64,
    /// How many it has now.
    pub length: u64,
}

impl Extent {
    /// A stream that has `length` of the `added` entries left.
    pub const fn new(added: u64, length: u64) -> Self {
        Self { added, length }
    }
}

/// How much one read may return.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Limit {
    /// At most this many entries.
    pub entries: usize,
    /// No further entry once the page has this many bytes.
    pub bytes: usize,
    /// Whether the host has room for the page after this one too, so that the reader may ask for that early.
    pub has_room_for_next: bool,
    /// Whether a read that takes many requests may return [`SourceError::paused`] between them.
    pub may_pause: bool,
}

impl Limit {
    /// A limit on a read that neither looks ahead nor pauses.
    pub const fn new(entries: usize, bytes: usize) -> Self {
        Self {
            entries,
            bytes,
            has_room_for_next: false,
            may_pause: false,
        }
    }

    /// The same limit, under which a reader may ask for the next page early.
    pub const fn with_room_for_next(self) -> Self {
        Self {
            has_room_for_next: true,
            ..self
        }
    }
}

/// What a read found.
#[derive(Debug)]
pub enum Read {
    /// At least one entry.
    Page(Page),
    /// No later entry has an earlier event time than this.
    Watermark(EventTime),
    /// Nothing yet: the reader is at the tail.
    Idle,
    /// Nothing, ever again.
    End,
}

/// Why a source could not do what was asked.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct SourceError {
    /// `None` for an outage, which the host waits out.
    code: Option<Code>,
    message: String,
    is_pause: bool,
}

impl SourceError {
    fn new(code: Option<Code>, message: String) -> Self {
        Self {
            code,
            message,
            is_pause: false,
        }
    }

    /// The read has made progress, and goes on when it is called again with the same cursor.
    ///
    /// This keeps a long read within the host's time limit. Return it only under [`Limit::may_pause`].
    pub fn paused() -> Self {
        Self {
            is_pause: true,
            ..Self::unavailable("the read has not finished")
        }
    }

    /// An outage. The host tries again until it passes.
    pub fn unavailable(cause: impl fmt::Display) -> Self {
        Self::new(None, one_line(cause))
    }

    /// Entries after the cursor are gone; `count` of them, if known. The subscription stops.
    pub fn trimmed(count: Option<u64>) -> Self {
        let entries = match count {
            Some(1) => "1 entry was".to_owned(),
            Some(count) => format!("{count} entries were"),
            None => "entries were".to_owned(),
        };
        let message =
            format!("{entries} trimmed or deleted before the subscription had finished with them");
        Self::new(Some(Code::Trimmed), message)
    }

    /// A feed has missed records, or can no longer tell which it has given. The subscription stops.
    pub fn lost(cause: impl fmt::Display) -> Self {
        Self::new(Some(Code::Rewound), one_line(cause))
    }

    /// The stream is not the one that the cursor came from. The subscription stops.
    pub fn rewound(evidence: impl fmt::Display) -> Self {
        let message = format!(
            "the stream was deleted, recreated or rolled back: {}",
            one_line(evidence)
        );
        Self::new(Some(Code::Rewound), message)
    }

    /// A fault that waiting will not mend. The subscription stops.
    pub fn unusable(cause: impl fmt::Display) -> Self {
        Self::new(Some(Code::SourceUnusable), one_line(cause))
    }

    /// The code with which this stops a subscription; `None` for an outage.
    pub fn code(&self) -> Option<Code> {
        self.code
    }

    /// Whether entries were trimmed, or the stream has gone back.
    pub fn is_loss(&self) -> bool {
        matches!(self.code, Some(Code::Trimmed | Code::Rewound))
    }
}

impl From<std::io::Error> for SourceError {
    fn from(error: std::io::Error) -> Self {
        Self::unavailable(error)
    }
}

impl From<SourceError> for Error {
    fn from(error: SourceError) -> Self {
        Self::new(error.code.unwrap_or(Code::Unavailable), error.message)
    }
}

/// Gives up on a call that hangs.
pub async fn within<T>(
    limit: Duration,
    call: impl Future<Output = Result<T, SourceError>>,
) -> Result<T, SourceError> {
    tokio::time::timeout(limit, call).await.unwrap_or_else(|_| {
        Err(SourceError::unavailable(format_args!(
            "no answer in {limit:?}"
        )))
    })
}

/// Reads, and gives up if the source hangs. A read that keeps making progress may take any time.
pub async fn read_within(
    timeout: Duration,
    reader: &mut dyn Reader,
    after: Cursor,
    limit: Limit,
) -> Result<Read, SourceError> {
    loop {
        match within(
            timeout,
            reader.read(
                after,
                Limit {
                    may_pause: true,
                    ..limit
                },
            ),
        )
        .await
        {
            Err(error) if error.is_pause => {}
            read => return read,
        }
    }
}
