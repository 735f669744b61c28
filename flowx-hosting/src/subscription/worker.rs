//! What the sessions of one subscription share on this node.

use std::ops::Deref;
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use flowx::__private::{LaneSpec, Load, Registration, Resident, Share};
use tokio::sync::{Notify, Semaphore, SemaphorePermit, watch};
use tokio::time::Instant;

use super::{ErasedSideOutput, Signals};
use crate::coordination::{Statics, Steward};
use crate::executor::{Connections, Executable};
use crate::journal::{Declaration, Store};
use crate::source::Source;

/// What all the workers of a job have in common.
#[derive(Clone)]
pub(crate) struct Shared {
    pub store: Arc<dyn Store>,
    pub steward: Arc<Steward>,
    pub connections: Connections,
    pub until_caught_up: bool,
    pub signals: Signals,
}

pub(crate) struct Worker {
    job: Shared,
    pub flow: Arc<Executable>,
    pub stream: Option<Stream>,
    /// In order of number.
    pub seats: Vec<Seat>,
    pub resident: Arc<Resident>,
    pub parked_in_a_row: AtomicU32,
    /// The subscription's id in the journal, once it is known.
    pub registered: watch::Sender<Option<i64>>,
    /// A queued instance has ended.
    pub settled: Notify,
    /// How many shares have come to their end on this node.
    pub shares_done: AtomicUsize,
    /// A lane on this node has something new for the merge.
    pub contributed: Notify,
    /// The highest watermark that any lane of a fold has stored, and when that was read.
    pub(super) lead: tokio::sync::Mutex<Option<(i64, Instant)>>,
    ailing_until: Mutex<Option<Instant>>,
}

/// A share, whether or not this node holds it.
pub(crate) struct Seat {
    pub share: Share,
    /// An instance is queued for it.
    pub submitted: Notify,
}

pub(crate) struct Stream {
    pub registration: Arc<Registration>,
    pub source: Arc<dyn Source>,
    pub side_output: Arc<dyn ErasedSideOutput>,
    pub declaration: Declaration,
    pub statics: Arc<Statics>,
}

/// The journal, with one of the connections that its own statements may use.
pub(crate) struct Journal<'a>(
    &'a dyn Store,
    #[expect(dead_code, reason = "held")] Option<SemaphorePermit<'a>>,
);

impl Worker {
    pub fn new(job: Shared, flow: Arc<Executable>, stream: Option<Stream>) -> Self {
        let shares = stream
            .as_ref()
            .map_or_else(|| vec![Share::whole(Vec::new())], |stream| stream.registration.shares());
        let tuning = &flow.config.tuning;
        Self {
            job,
            stream,
            seats: shares.into_iter().map(|share| Seat { share, submitted: Notify::new() }).collect(),
            resident: Arc::new(Resident::new(Load {
                records: tuning.resident_records,
                bytes: tuning.resident_bytes,
            })),
            parked_in_a_row: AtomicU32::new(0),
            registered: watch::Sender::new(None),
            settled: Notify::new(),
            shares_done: AtomicUsize::new(0),
            contributed: Notify::new(),
            lead: tokio::sync::Mutex::new(None),
            ailing_until: Mutex::new(None),
            flow,
        }
    }

    pub async fn journal(&self) -> Journal<'_> {
        Journal(&*self.store, Semaphore::acquire(&self.connections.bookkeeping).await.ok())
    }

    /// The key of a lane's stream.
    pub fn key(&self, stream: &Stream, lane: LaneSpec) -> String {
        lane.stream(self.flow.config.key(stream.registration.trigger.inputs[lane.input].source))
    }

    /// The key of each lane's stream, in order of lane.
    pub fn streams(&self) -> Vec<String> {
        let of = |stream: &Stream| {
            stream.registration.trigger.lanes().into_iter().map(|lane| self.key(stream, lane)).collect()
        };
        self.stream.as_ref().map_or_else(Vec::new, of)
    }

    pub fn lane_count(&self) -> usize {
        self.seats.iter().map(|seat| seat.share.lanes.len()).sum()
    }

    /// Until when this node leaves the shares to others, as it cannot reach the source.
    pub fn ailing_until(&self) -> MutexGuard<'_, Option<Instant>> {
        self.ailing_until.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Deref for Worker {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.job
    }
}

impl Deref for Journal<'_> {
    type Target = dyn Store;

    fn deref(&self) -> &Self::Target {
        self.0
    }
}
