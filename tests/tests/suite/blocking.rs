//! Users' code that blocks its thread holds up neither leases nor other subscriptions.

use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use flowx::prelude::*;
use flowx::{DecodeError, Decoder, Entry, StreamFlow};
use flowx_hosting::{Host, Sql};
use flowx_tests::TestPostgres;

use crate::support::*;

/// Blocks each thread that comes to it, until it is opened.
#[derive(Default)]
struct Barrier {
    /// How many have come, and whether it is open.
    state: Mutex<(usize, bool)>,
    opened: Condvar,
}

impl Barrier {
    const fn new() -> Self {
        Self {
            state: Mutex::new((0, false)),
            opened: Condvar::new(),
        }
    }

    fn block(&self) {
        let mut state = self.state.lock().unwrap();
        state.0 += 1;
        // The limit is only there to end a test whose runtime has been blocked.
        let waited =
            self.opened
                .wait_timeout_while(state, Duration::from_secs(90), |(_, is_open)| !*is_open);
        let (mut state, waited) = waited.unwrap();
        if waited.timed_out() {
            state.0 = usize::MAX;
        }
    }

    fn arrivals(&self) -> usize {
        self.state.lock().unwrap().0
    }

    fn open(&self) {
        self.state.lock().unwrap().1 = true;
        self.opened.notify_all();
    }
}

struct BlockingStep(Arc<Barrier>);

#[capability("test.blocking-step", version = "1.0.0", effects = transactional)]
impl BlockingStep {
    fn run(&self, _: &WindowBatch<Tick>, _: &mut Sql) {
        self.0.block();
    }
}

struct BlockingStage(Arc<Barrier>);

#[capability("test.blocking-stage", version = "1.0.0", effects = none)]
impl BlockingStage {
    fn filter(&self, _: &Tick) -> bool {
        self.0.block();
        true
    }
}

struct BlockingFold(Arc<Barrier>);

#[capability("test.blocking-fold", version = "1.0.0", effects = none)]
impl BlockingFold {
    fn add(&self, _: &mut flowx::fold::Count, _: &Tick) {
        self.0.block();
    }
}

static DECODING: Barrier = Barrier::new();

struct BlockingDecoder;

impl Decoder<Tick> for BlockingDecoder {
    fn decode(entry: Entry<'_>) -> Result<Tick, DecodeError> {
        DECODING.block();
        serde_json::from_slice(entry.payload().unwrap()).map_err(DecodeError::new)
    }
}

#[flow("test.in-step", version = "1.0.0", profile = Streaming)]
#[stream_trigger("ticks", window = "tumbling:1s", parallelism = 4)]
fn in_step(flow: Start<WindowBatch<Tick>>) -> Flow<()> {
    flow.step::<BlockingStep>().done()
}

#[flow("test.in-stage", version = "1.0.0", profile = Streaming)]
#[stream_trigger("ticks", window = "tumbling:1s", stages = [BlockingStage])]
fn in_stage(flow: Start<WindowBatch<Tick>>) -> Flow<()> {
    flow.done()
}

#[flow("test.in-fold", version = "1.0.0", profile = Streaming)]
#[stream_trigger("ticks", window = "tumbling:1s")]
fn in_fold(flow: Start<Folded<BlockingFold>>) -> Flow<()> {
    flow.done()
}

#[flow("test.in-decoder", version = "1.0.0", profile = Streaming)]
#[stream_trigger("ticks", window = "tumbling:1s", decoder = BlockingDecoder)]
fn in_decoder(flow: Start<WindowBatch<Tick>>) -> Flow<()> {
    flow.done()
}

/// `blocked` threads come to the barrier and stay there, while the lease is renewed and another subscription runs.
async fn holds_up_nothing(
    flow: impl StreamFlow,
    barrier: &Arc<Barrier>,
    watched: &Barrier,
    blocked: usize,
) {
    let server = TestPostgres::start();
    let mut world = World::postgres(&server.url()).await;
    world.config = world.config.lease_ttl(Duration::from_secs(1));
    let host: Host = world.host(ticks).subscribe(flow, world.rejected.clone());
    let host = host
        .provide(BlockingStep(barrier.clone()))
        .provide(BlockingStage(barrier.clone()));
    let job = host
        .provide(BlockingFold(barrier.clone()))
        .start()
        .await
        .unwrap();
    world.push(0..5);
    until("its threads are blocked", async || {
        watched.arrivals() == blocked
    })
    .await;

    let expiry = "select min(expires_at) from flowx.lease";
    let first = world.count(expiry).await;
    until("the leases have outlasted their time", async || {
        world.count(expiry).await > first + 1_000_000
    })
    .await;
    world.push([12]);
    until("the other subscription runs", async || {
        world.summaries().await.len() == 1
    })
    .await;
    assert!(job.monitor().is_ready());
    assert_eq!(watched.arrivals(), blocked);
    watched.open();
    job.shutdown().await.unwrap();
    assert_eq!(world.count("select max(token) from flowx.lease").await, 1);
}

async fn no_kind_of_code_holds_anything_up() {
    let [step, stage, fold] = [(); 3].map(|()| Arc::<Barrier>::default());
    holds_up_nothing(in_step, &step, &step, 4).await;
    holds_up_nothing(in_stage, &stage, &stage, 1).await;
    holds_up_nothing(in_fold, &fold, &fold, 1).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn on_a_runtime_with_one_worker() {
    no_kind_of_code_holds_anything_up().await;
    holds_up_nothing(in_decoder, &Arc::default(), &DECODING, 1).await;
}

#[tokio::test]
async fn on_a_runtime_with_no_worker() {
    no_kind_of_code_holds_anything_up().await;
}
