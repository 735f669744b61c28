//! Records held stay inside the declared limits, however slow the steps are.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use flowx::prelude::*;
use flowx_hosting::source::{
    Cursor, Limit, Read, Reader, Source, SourceError, Traits, async_trait,
};
use flowx_hosting::testkit::Memory;
use flowx_hosting::{Code, Host};

use crate::support::{Tick, World, assert_says, catch_up, ticks, whole};

#[derive(Default)]
struct Meter {
    reads: AtomicUsize,
    given: AtomicUsize,
    finished: AtomicUsize,
    peak: AtomicUsize,
}

struct Metered<T>(T, Arc<Meter>);

#[async_trait]
impl Source for Metered<Memory> {
    fn traits(&self) -> Traits {
        self.0.traits()
    }

    async fn open(&self, stream: &str) -> Result<Box<dyn Reader>, SourceError> {
        Ok(Box::new(Metered(
            self.0.open(stream).await?,
            self.1.clone(),
        )))
    }
}

#[async_trait]
impl Reader for Metered<Box<dyn Reader>> {
    async fn read(&mut self, after: Cursor, limit: Limit) -> Result<Read, SourceError> {
        let read = self.0.read(after, limit).await?;
        let meter = &self.1;
        if let Read::Page(page) = &read {
            let given = meter.given.fetch_add(page.len(), SeqCst) + page.len();
            meter
                .peak
                .fetch_max(given - meter.finished.load(SeqCst), SeqCst);
            meter.reads.fetch_add(1, SeqCst);
        }
        Ok(read)
    }
}

struct SlowStore(Arc<Meter>);

#[capability("test.slow-store", version = "1.0.0", effects = idempotent)]
impl SlowStore {
    async fn run(&self, batch: &WindowBatch<Tick>) {
        tokio::time::sleep(Duration::from_millis(1)).await;
        self.0.finished.fetch_add(batch.len(), SeqCst);
    }
}

#[flow("test.slow", version = "1.0.0", profile = Streaming)]
#[stream_trigger("ticks", window = "tumbling:1s", parallelism = 1)]
fn slow(flow: Start<WindowBatch<Tick>>) -> Flow<()> {
    flow.step::<SlowStore>().done()
}

/// Runs 600 one-record windows, and returns the peak of records held and the number of reads.
async fn measure(
    tune: impl FnOnce(flowx_hosting::Config) -> flowx_hosting::Config,
) -> (usize, usize) {
    let world = World::sqlite().await;
    let meter = Arc::new(Meter::default());
    world.push(0..600);
    world.streams.end("ticks");
    let config = tune(
        world
            .config
            .clone()
            .source(Metered(world.streams.clone(), meter.clone())),
    );
    catch_up(
        Host::builder(config)
            .subscribe(slow, world.rejected.clone())
            .provide(SlowStore(meter.clone())),
    )
    .await
    .unwrap();
    assert_eq!(meter.finished.load(SeqCst), 600);
    (meter.peak.load(SeqCst), meter.reads.load(SeqCst))
}

#[tokio::test]
async fn a_small_channel_holds_few_records() {
    let (peak, reads) = measure(|config| config.channel_capacity(16)).await;
    assert!(
        peak <= 24 && reads > 150,
        "a peak of {peak} over {reads} reads"
    );
}

#[tokio::test]
async fn the_peak_follows_the_capacity() {
    let (peak, _) = measure(|config| config.channel_capacity(512)).await;
    assert!((256..=520).contains(&peak), "a peak of {peak}");
}

#[tokio::test]
async fn the_channels_bytes_bound_it_too() {
    let (peak, _) = measure(|config| config.channel_bytes(2_048)).await;
    assert!(peak <= 40, "a peak of {peak} records of about 75 bytes");
}

#[tokio::test]
async fn overflow_refuses_and_evicts_nothing() {
    for by_bytes in [false, true] {
        let mut world = World::sqlite().await;
        world.push([0, 12, 13, 14, 15, 16, 17, 18, 19, 30]);
        let roomy = world.config.clone();
        world.config = if by_bytes {
            roomy.clone().resident_bytes(1_200)
        } else {
            roomy.clone().resident_records(4)
        };
        let error = world.catch_up(ticks).await.unwrap_err();
        assert_eq!(error.code(), Code::WindowOverflow);
        assert_says(
            &error,
            &["test.ticks/ticks", "FLOWX_RESIDENT_RECORDS", "fold"],
        );
        assert_eq!(world.summaries().await, [whole(0, &[0])]);

        world.config = roomy;
        world.catch_up(ticks).await.unwrap();
        assert_eq!(
            world.summaries().await,
            [whole(0, &[0]), whole(10, &[12, 13, 14, 15, 16, 17, 18, 19])]
        );
    }
}

#[tokio::test]
async fn windows_close_before_the_limit_is_applied() {
    let mut world = World::sqlite().await;
    world.push([0, 1, 12, 13, 22]);
    world.config = world.config.resident_records(2);
    world.catch_up(ticks).await.unwrap();
    assert_eq!(world.summaries().await.len(), 2);
}
