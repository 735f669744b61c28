//! What is read, from where, and what others can see of it.

use std::cell::RefCell;
use std::time::Duration;

use flowx::prelude::*;
use flowx_engine::trigger::StartAt;
use flowx_hosting::source::{Limit, Read, Source};
use flowx_hosting::testkit::{SourceFixture, check_source};
use flowx_hosting::{Producer, Redis, RejectedStream};
use flowx_tests::TestRedis;
use rdkafka::producer::Producer as _;

use super::*;

const PATIENCE: Duration = Duration::from_secs(60);

/// A producer remembers a deleted topic, so each topic gets a new one.
struct Fixture(Site, RefCell<FutureProducer>);

impl SourceFixture for Fixture {
    type Source = Kafka;

    fn source(&self) -> &Kafka {
        &self.0.kafka
    }

    async fn create(&self, stream: &str) {
        self.0.server.create(stream, 1, &[]);
        _ = self.1.replace(self.0.server.producer(&[]));
    }

    async fn append(&self, stream: &str, payload: &str) {
        TestKafka::send_with(
            &self.1.borrow(),
            [Outgoing::to(stream).payload(payload.as_bytes())],
        );
    }

    async fn delete(&self, stream: &str) -> bool {
        self.0.server.delete(stream);
        true
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_source_conforms() {
    let site = Site::new(1).await;
    let producer = RefCell::new(site.server.producer(&[]));
    check_source(&Fixture(site, producer)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn only_committed_records_count_and_their_gaps_are_no_loss() {
    let site = Site::new(1).await;
    let producer = site.server.producer(&[("transactional.id", &site.topic)]);
    producer.init_transactions(PATIENCE).unwrap();
    let write = |seconds: &[i64]| {
        producer.begin_transaction().unwrap();
        add(&producer, &site.topic, 0, seconds.iter().copied());
    };
    write(&[1, 2]);
    producer.commit_transaction(PATIENCE).unwrap();
    write(&[3, 4]);
    producer.abort_transaction(PATIENCE).unwrap();
    site.world.catch_up(ticks).await.unwrap();
    write(&[5, 6]);
    site.add(0, [7, 12]);
    site.world.catch_up(ticks).await.unwrap();
    assert_eq!(
        site.world.summaries().await,
        [],
        "nothing behind an open transaction is read"
    );

    producer.commit_transaction(PATIENCE).unwrap();
    until("the window closes", async || {
        site.world.catch_up(ticks).await.unwrap();
        site.world.summaries().await == [whole(0, &[1, 2, 5, 6, 7])]
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn start_and_until_seek_past_a_history_that_they_never_read() {
    let site = Site::new(2).await;
    // A reader that began at the top would divert these.
    let junk = |partition| {
        Outgoing::to(&site.topic)
            .payload(b"{")
            .partition(partition)
            .timestamp(at(-900).as_millis())
    };
    site.server.send([junk(0), junk(1)]);
    site.add(0, [1, 101, 111, 121, 500]);
    site.add(1, [2, 102, 112, 122, 500]);
    let backfill = vary(ticks, |trigger| {
        trigger.start = StartAt::At(at(100).as_micros());
        trigger.until = Some(at(120).as_micros());
    });
    let job = site.world.host(backfill).start().await.unwrap();
    job.wait().await.unwrap();
    assert_eq!(members(&sorted(&site.world).await), [101, 102, 111, 112]);
    assert!(site.world.rejected.all().is_empty());
    let lanes = site.world.status().await.lanes;
    assert!(lanes.iter().all(|lane| lane.entries <= 4), "{lanes:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_lag_is_known_and_kafka_s_own_tool_sees_the_offsets() {
    let site = Site::new(1).await;
    site.add(0, 0..50);
    let mut reader = site.kafka.open(&format!("{}/0", site.topic)).await.unwrap();
    let cursor = reader.earliest().await.unwrap().cursor;
    let Read::Page(page) = reader.read(cursor, Limit::new(20, 1 << 20)).await.unwrap() else {
        panic!("no page")
    };
    assert_eq!(reader.lag(), Some(50 - page.len() as u64));

    site.world.catch_up(ticks).await.unwrap();
    let group = format!("--describe --group {}.test.ticks.ticks", site.topic);
    let table = site.server.tool(
        "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand",
        &group,
    );
    let row: Vec<&str> = table.lines().last().unwrap().split_whitespace().collect();
    assert_eq!(row[1..6], [&*site.topic, "0", "50", "50", "0"], "{table}");
}

#[flow("test.mixed", version = "1.0.0", profile = Streaming)]
#[stream_trigger(
    "mixed",
    window = "tumbling:10s",
    inputs = [left("ticks", on = key), right("tocks", on = key, connection = "cache")],
    before = "2s",
    after = "2s",
    max_held = 100,
    max_held_bytes = "1MiB",
    max_matches = 100
)]
fn mixed(flow: Start<Joined<Tick, Tick>>) -> Flow<()> {
    flow.step_with::<Store>(|values| {
        let joined: &Joined<Tick, Tick> = values.get();
        let pairs = joined.pairs().map(|(left, right)| left.n * 100 + right.n);
        Summary(second_of(joined.window().start()), pairs.collect(), false)
    })
    .done()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_topic_is_joined_with_a_redis_stream() {
    let mut site = Site::new(2).await;
    let redis = TestRedis::private();
    site.world.config = site
        .world
        .config
        .named_streams("cache", Redis::connect(&redis.url()).await.unwrap());
    site.add(0, [1, 30]);
    site.add(1, [7, 30]);
    let mut producer = Producer::on(&site.world.config, "cache", "tocks").unwrap();
    for second in [2, 8, 30] {
        producer.send(&tick(second as u32, second)).await.unwrap();
    }
    producer.flush().await.unwrap();
    site.world.catch_up(mixed).await.unwrap();
    assert_eq!(sorted(&site.world).await, [whole(0, &[102, 708])]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_chain_counts_each_event_once() {
    let mut site = Site::new(1).await;
    let parts = site.server.topic(3, &[]);
    site.world.config = site.world.config.map_stream("test.parts", parts);
    crate::chains::rolls_up_exactly(&site.world, "update flowx_outbox set relayed_at = null").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_side_output_can_be_a_topic() {
    let site = Site::new(1).await;
    site.add(0, [30, 1]);
    let rejected = site.server.topic(2, &[]);
    let side_output = RejectedStream::new(&site.world.config, &rejected).unwrap();
    catch_up(flowx_hosting::Host::builder(site.world.config.clone()).subscribe(ticks, side_output))
        .await
        .unwrap();
    let values = site.server.values(&rejected);
    assert_eq!(values.len(), 1);
    assert_says(&values[0], &["\"late\""]);
}
