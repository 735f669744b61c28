//! What all the shares of one subscription have in common on this node.

use std::collections::BTreeSet;
use std::num::NonZero;
use std::ops::Deref;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use flowx_connect::rows::RowType;
use flowx_engine::capability::erased::Provided;
use flowx_engine::flow::plan::Plan;
use flowx_engine::trigger::{LaneSpec, Share, TriggerInput};
use flowx_engine::windowing::registration::Registration;
use flowx_engine::windowing::{Load, NO_WATERMARK, Resident};
use flowx_journal::status::report::Outline;
use tokio::sync::{Notify, Semaphore, SemaphorePermit, mpsc, oneshot};
use tokio::time::Instant;

use super::spool::{FEED_CONNECTION, SpoolUse, Spooled};
use crate::Config;
use crate::config::Inflow;
use crate::declaration::Statics;
use crate::destination::Destination;
use crate::executor::{Executable, Permits};
use crate::fault::Fault;
use crate::journal::{Declaration, Port, Store, StreamAddress};
use crate::observe::{Gauge, ShareGauge};
use crate::rejected::ErasedSideOutput;
use crate::signals::{Signal, Signals};
use crate::source::{Source, Traits};

/// How long silent lanes go on sharing one look at the other lanes' watermarks.
const LEAD_IS_FRESH_FOR: Duration = Duration::from_millis(320);

/// What all the workers of a job have in common.
#[derive(Clone)]
pub(crate) struct Shared {
    pub store: Arc<dyn Store>,
    pub permits: Permits,
    pub until_caught_up: bool,
    pub signals: Signals,
    /// The job's shutdown has reached its time limit with work unfinished.
    pub has_overrun: Arc<AtomicBool>,
    /// The journal failed during a shutdown.
    pub has_missed_checkpoint: Arc<AtomicBool>,
}

/// One subscription, or one `Durable` flow, on this node.
pub(crate) struct Worker {
    pub job: Shared,
    pub flow: Arc<Executable>,
    /// `None` for a `Durable` flow.
    pub stream: Option<Stream>,
    /// In order of number.
    pub shares: Vec<ShareState>,
    pub resident: Arc<Resident>,
    pub gauge: Arc<Gauge>,
    /// One permit for each page that may be decoded beside the drivers at once, whatever its lane.
    pub decoding: Arc<Semaphore>,
    /// How many windows have been parked since one succeeded.
    pub parked_in_a_row: AtomicU32,
    /// A queued instance has ended.
    pub settled: Notify,
    /// How many shares have come to their end on this node.
    pub shares_done: AtomicUsize,
    /// A lane on this node has something new for the merge.
    pub contributed: Notify,
    /// Raised once a source has more partitions than this worker reads. Another then takes its place.
    pub outgrown: Signals,
    /// When the partitions were last counted.
    pub(super) counted_at: tokio::sync::Mutex<Option<Instant>>,
    /// The highest watermark that any share has stored, and when that was read.
    lead: tokio::sync::Mutex<Option<(i64, Instant)>>,
    yielding_until: Mutex<Option<Instant>>,
}

/// The way to ask a driver for a checkpoint. It answers each request once that is written.
pub(crate) type CheckpointRequests = mpsc::UnboundedSender<oneshot::Sender<()>>;

/// A share, whether or not this node holds it.
pub(crate) struct ShareState {
    pub share: Share,
    /// An instance is queued for it.
    pub submitted: Notify,
    pub gauge: Arc<ShareGauge>,
    checkpoints: Mutex<Option<CheckpointRequests>>,
}

impl ShareState {
    /// `None` unless this node holds the share and has begun to read.
    pub fn checkpoints(&self) -> MutexGuard<'_, Option<CheckpointRequests>> {
        self.checkpoints
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}

/// What a subscription has that a `Durable` flow does not.
#[derive(Clone)]
pub(crate) struct Stream {
    pub registration: Arc<Registration>,
    /// The source of each input.
    pub sources: Vec<Inflow>,
    pub side_output: Arc<dyn ErasedSideOutput>,
    pub declaration: Declaration,
    pub statics: Arc<Statics>,
    /// Whether its input ends where the stream does now, so that every open window runs.
    pub ends_at_tail: bool,
}

fn connection_of(config: &Config, input: &TriggerInput) -> Option<String> {
    let of_feed = config.feed_of(input).map(|_| FEED_CONNECTION.to_owned());
    of_feed.or_else(|| input.connection.clone())
}

impl Stream {
    /// What an input reads. For a feed, that is one subscription's spool.
    pub(super) fn source(
        &self,
        worker: &Arc<Worker>,
        input: usize,
        usage: SpoolUse,
    ) -> Arc<dyn Source> {
        let configured = match &self.sources[input] {
            Inflow::Streams(source) => return source.clone(),
            Inflow::Feed(configured) => configured.clone(),
        };
        let schema = self.registration.record_schema(input);
        let record = schema.map(|(schema, time)| match time {
            Some(time) => RowType::of_schema(&schema).timed_by(time),
            None => RowType::of_schema(&schema),
        });
        Arc::new(Spooled {
            worker: worker.clone(),
            configured,
            record: Arc::new(record.unwrap_or_default()),
            usage,
            keeps_finished: self.registration.trigger.revisions.is_some(),
        })
    }

    pub fn address(&self, config: &Config, lane: LaneSpec) -> StreamAddress {
        let input = &self.registration.trigger.inputs[lane.input];
        let key = config.key(&input.source);
        let traits = self.sources[lane.input].traits();
        StreamAddress {
            key: lane.partition.map_or_else(
                || key.to_owned(),
                |partition| traits.partition(key, partition),
            ),
            connection: connection_of(config, input),
        }
    }

    fn addresses(&self, config: &Config) -> Vec<String> {
        let lanes = self.registration.trigger.lanes().into_iter();
        lanes
            .map(|lane| self.address(config, lane).to_string())
            .collect()
    }

    /// The stream and the source of each input.
    fn ports(&self, config: &Config) -> Vec<(Port, Traits)> {
        let inputs = self.registration.trigger.inputs.iter().zip(&self.sources);
        let port = |input: &TriggerInput| {
            let address = StreamAddress {
                key: config.key(&input.source).to_owned(),
                connection: connection_of(config, input),
            };
            Port {
                stream: address.to_string(),
                partitions: input.partitions.count(),
            }
        };
        inputs
            .map(|(input, source)| (port(input), source.traits()))
            .collect()
    }
}

fn shares_of(stream: Option<&Stream>) -> Vec<Share> {
    stream.map_or_else(
        || vec![Share::whole(Vec::new())],
        |stream| stream.registration.shares(),
    )
}

/// Describes a subscription, or a `Durable` flow, for the journal.
pub(crate) fn outline_of(
    label: &str,
    plan: &Plan,
    stream: Option<&Stream>,
    config: &Config,
) -> Outline {
    let emits = plan.emits().into_iter().map(|emit| Port {
        stream: Destination::of_event(emit, None).stream(config).to_string(),
        partitions: emit.partitions,
    });
    let emits = BTreeSet::from_iter(emits).into_iter().collect();
    let shares = shares_of(stream);
    let mut outline = Outline::new(label, plan, &shares, emits);
    if let Some(stream) = stream {
        outline.add_trigger(
            &stream.registration.trigger,
            &shares,
            stream.addresses(config),
            &stream.ports(config),
        );
    }
    let sinks = plan
        .sends()
        .into_iter()
        .filter_map(|send| config.sink_named(&send.sink));
    for sink in sinks {
        outline.effective = outline.effective.min(Some(sink.traits().delivery));
    }
    outline
}

/// How many pages of one subscription are decoded beside its drivers at once.
fn decoding_threads() -> usize {
    std::thread::available_parallelism().map_or(1, NonZero::get)
}

/// The journal, with one of the connections that its own statements may use.
pub(crate) struct Journal<'a> {
    store: &'a dyn Store,
    _permit: Option<SemaphorePermit<'a>>,
}

impl Worker {
    pub fn new(job: Shared, flow: Arc<Executable>, stream: Option<Stream>) -> Self {
        let shares = shares_of(stream.as_ref());
        let config = &flow.config;
        let resident = Arc::new(Resident::new(Load {
            records: config.tuning.resident_records,
            bytes: config.tuning.resident_bytes,
        }));
        let outline = outline_of(&flow.label, &flow.plan, stream.as_ref(), config);
        let gauge = Arc::new(Gauge::new(
            outline,
            &shares,
            resident.clone(),
            config.clone(),
        ));
        let state = |(share, gauge)| ShareState {
            share,
            submitted: Notify::new(),
            gauge,
            checkpoints: Mutex::default(),
        };
        Self {
            job,
            stream,
            shares: shares
                .into_iter()
                .zip(gauge.shares.iter().cloned())
                .map(state)
                .collect(),
            resident,
            gauge,
            decoding: Arc::new(Semaphore::new(decoding_threads())),
            parked_in_a_row: AtomicU32::new(0),
            settled: Notify::new(),
            shares_done: AtomicUsize::new(0),
            contributed: Notify::new(),
            outgrown: Signals::default(),
            counted_at: tokio::sync::Mutex::new(None),
            lead: tokio::sync::Mutex::new(None),
            yielding_until: Mutex::new(None),
            flow,
        }
    }

    pub async fn journal(&self) -> Journal<'_> {
        Journal {
            store: &*self.job.store,
            _permit: self.job.permits.bookkeeping.acquire().await.ok(),
        }
    }

    /// The address of each lane's stream, in order of lane.
    pub fn streams(&self) -> Vec<String> {
        self.stream
            .as_ref()
            .map_or_else(Vec::new, |stream| stream.addresses(&self.flow.config))
    }

    /// This worker's copies of the flow's capabilities.
    pub fn provided(&self) -> Provided {
        let capabilities = self.flow.capabilities.iter();
        capabilities
            .map(|(id, provided)| (id.clone(), provided.value.clone()))
            .collect()
    }

    /// Notes that a term has given up on its work. If only the share is moving, that says nothing about the job.
    pub(super) fn note_overrun(&self) {
        let is_ending = self.job.signals.has_reached(Signal::Shutdown);
        self.job.has_overrun.fetch_or(is_ending, Ordering::Relaxed);
    }

    pub fn lane_count(&self) -> usize {
        self.shares
            .iter()
            .map(|state| state.share.lanes.len())
            .sum()
    }

    /// Until when this node leaves the shares to others, as it cannot reach a source.
    pub fn yielding_until(&self) -> MutexGuard<'_, Option<Instant>> {
        self.yielding_until
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    /// The highest watermark that any share has stored.
    pub(super) async fn stored_lead(&self, subscription: i64) -> Result<i64, Fault> {
        let mut cached = self.lead.lock().await;
        if let Some((lead, _)) = cached.filter(|(_, at)| at.elapsed() < LEAD_IS_FRESH_FOR) {
            return Ok(lead);
        }
        let lanes = self.journal().await.frontiers(subscription).await?;
        let lead = lanes
            .iter()
            .map(|(_, frontier)| frontier.passed.live)
            .max()
            .unwrap_or(NO_WATERMARK);
        *cached = Some((lead, Instant::now()));
        Ok(lead)
    }
}

impl Deref for Journal<'_> {
    type Target = dyn Store;

    fn deref(&self) -> &Self::Target {
        self.store
    }
}
