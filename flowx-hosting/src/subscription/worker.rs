//! What the sessions of one subscription share on this node.

use std::ops::Deref;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use flowx_engine::registration::Registration;
use flowx_engine::trigger::{LaneSpec, Share};
use flowx_engine::windowing::{Load, Resident};
use tokio::sync::{Notify, Semaphore, SemaphorePermit, mpsc, oneshot};
use tokio::time::Instant;

use super::cutover::Predecessor;
use super::{ErasedSideOutput, Signal, Signals, lane_reader, runner};
use crate::Config;
use crate::coordination::{Siblings, Statics, Steward};
use crate::executor::{Connections, Executable};
use crate::journal::{Declaration, Store};
use crate::source::Source;
use crate::status::report::Outline;
use crate::status::{Gauge, ShareGauge};

/// What all the workers of a job have in common.
#[derive(Clone)]
pub(crate) struct Shared {
    pub store: Arc<dyn Store>,
    pub steward: Arc<Steward>,
    pub connections: Connections,
    pub until_caught_up: bool,
    pub signals: Signals,
    /// The job's shutdown has reached its time limit with work unfinished.
    pub has_overrun: Arc<AtomicBool>,
    /// The journal failed during a shutdown.
    pub has_missed_checkpoint: Arc<AtomicBool>,
}

pub(crate) struct Worker {
    pub(super) job: Shared,
    pub flow: Arc<Executable>,
    pub stream: Option<Stream>,
    /// In order of number.
    pub seats: Vec<Seat>,
    pub resident: Arc<Resident>,
    pub gauge: Arc<Gauge>,
    pub parked_in_a_row: AtomicU32,
    /// The journal has gone back to before the subscription began, so its id means nothing any more.
    pub forgotten: Notify,
    /// The subscription that this one has taken over from, once that is done. Locked while it is being done.
    pub(super) predecessor: tokio::sync::Mutex<Option<Arc<Predecessor>>>,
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
    pub gauge: Arc<ShareGauge>,
    checkpoints: Mutex<Option<mpsc::UnboundedSender<oneshot::Sender<()>>>>,
}

impl Seat {
    /// The way to ask its feed for a checkpoint; `None` unless this node holds it and has begun to read.
    pub fn checkpoints(
        &self,
    ) -> MutexGuard<'_, Option<mpsc::UnboundedSender<oneshot::Sender<()>>>> {
        self.checkpoints
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}

pub(crate) struct Stream {
    pub registration: Arc<Registration>,
    pub source: Arc<dyn Source>,
    pub side_output: Arc<dyn ErasedSideOutput>,
    pub declaration: Declaration,
    pub statics: Arc<Statics>,
    /// The flow's triggers on this host.
    pub siblings: Option<Arc<Siblings>>,
    /// Whether its input ends where the stream does now, so that every open window runs.
    pub ends_at_tail: bool,
}

/// How many of a worker's tasks may be in users' code at once.
pub(crate) fn user_tasks(registration: Option<&Registration>, config: &Config) -> usize {
    // Beside its instances, a share has its feed, its side output and its relay.
    let of_share = runner::slots(registration, config) + 3;
    registration.map_or(of_share, |registration| {
        registration.shares().len() * of_share
            + registration.trigger.lanes().len()
            + lane_reader::PAGES
    })
}

impl Stream {
    fn key(&self, config: &Config, lane: LaneSpec) -> String {
        lane.stream(config.key(self.registration.trigger.inputs[lane.input].source))
    }

    fn keys(&self, config: &Config) -> Vec<String> {
        self.registration
            .trigger
            .lanes()
            .into_iter()
            .map(|lane| self.key(config, lane))
            .collect()
    }
}

/// The journal, with one of the connections that its own statements may use.
pub(crate) struct Journal<'a>(
    &'a dyn Store,
    #[expect(dead_code, reason = "held")] Option<SemaphorePermit<'a>>,
);

impl Worker {
    pub fn new(job: Shared, flow: Arc<Executable>, stream: Option<Stream>) -> Self {
        let shares = stream.as_ref().map_or_else(
            || vec![Share::whole(Vec::new())],
            |stream| stream.registration.shares(),
        );
        let (config, tuning) = (&flow.config, &flow.config.tuning);
        let resident = Arc::new(Resident::new(Load {
            records: tuning.resident_records,
            bytes: tuning.resident_bytes,
        }));
        let of_stream = stream.as_ref().map(|stream| {
            (
                &*stream.registration,
                stream.keys(config),
                stream.source.traits().delivery(),
            )
        });
        let outline = Outline::new(&flow.label, &flow.plan, &shares, of_stream);
        let gauge = Arc::new(Gauge::new(
            outline,
            &shares,
            resident.clone(),
            config.clone(),
        ));
        let seat = |(share, gauge)| Seat {
            share,
            submitted: Notify::new(),
            gauge,
            checkpoints: Mutex::default(),
        };
        Self {
            job,
            stream,
            seats: shares
                .into_iter()
                .zip(gauge.shares.iter().cloned())
                .map(seat)
                .collect(),
            resident,
            gauge,
            parked_in_a_row: AtomicU32::new(0),
            forgotten: Notify::new(),
            predecessor: tokio::sync::Mutex::new(None),
            settled: Notify::new(),
            shares_done: AtomicUsize::new(0),
            contributed: Notify::new(),
            lead: tokio::sync::Mutex::new(None),
            ailing_until: Mutex::new(None),
            flow,
        }
    }

    pub async fn journal(&self) -> Journal<'_> {
        Journal(
            &*self.store,
            Semaphore::acquire(&self.connections.bookkeeping).await.ok(),
        )
    }

    /// The key of a lane's stream.
    pub fn key(&self, stream: &Stream, lane: LaneSpec) -> String {
        stream.key(&self.flow.config, lane)
    }

    /// The key of each lane's stream, in order of lane.
    pub fn streams(&self) -> Vec<String> {
        self.stream
            .as_ref()
            .map_or_else(Vec::new, |stream| stream.keys(&self.flow.config))
    }

    /// A session has given up on its work. In a handover that says nothing about the job.
    pub(super) fn note_overrun(&self) {
        self.has_overrun.fetch_or(
            self.signals.has_reached(Signal::Shutdown),
            Ordering::Relaxed,
        );
    }

    pub fn lane_count(&self) -> usize {
        self.seats.iter().map(|seat| seat.share.lanes.len()).sum()
    }

    /// Until when this node leaves the shares to others, as it cannot reach the source.
    pub fn ailing_until(&self) -> MutexGuard<'_, Option<Instant>> {
        self.ailing_until
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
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
