//! Triggers with no window.

use flowx::Reason;
use flowx::prelude::*;
use flowx_hosting::Redis;
use flowx_hosting::testkit::Harness;
use flowx_tests::{TestPostgres, TestRedis};

use crate::support::*;

#[derive(Default)]
struct Numbers;

#[capability("test.numbers", version = "1.0.0", effects = none)]
impl Numbers {
    fn run(&self, cut: &Cut<Tick>) -> Summary {
        Summary(0, cut.iter().map(|tick| tick.n).collect(), false)
    }
}

#[flow("test.cuts", version = "1.0.0", profile = Streaming)]
#[stream_trigger("ticks")]
fn cuts(flow: Start<Cut<Tick>>) -> Flow<()> {
    flow.step::<Numbers>().step::<Store>().done()
}

#[tokio::test]
async fn no_time_is_late_or_too_far_ahead_and_a_malformed_record_is_diverted() {
    let world = World::sqlite().await;
    world.push([500, 3, 900_000_000, 1]);
    world.streams.push("ticks", b"payload", b"{");
    world.catch_up(cuts).await.unwrap();
    assert_eq!(members(&world.summaries().await), [500, 3, 900_000_000, 1]);
    let reasons: Vec<_> = world
        .rejected
        .all()
        .iter()
        .map(|record| record.reason())
        .collect();
    assert_eq!(reasons, [Reason::Malformed]);
}

#[tokio::test]
async fn a_cut_ends_with_the_page_that_brings_it_to_a_thousand_records() {
    let mut world = World::sqlite().await;
    world.config = world.config.channel_capacity(300);
    world.push(0..2_500);
    world.catch_up(cuts).await.unwrap();
    let summaries = world.summaries().await;
    assert_eq!(members(&summaries), Vec::from_iter(0..2_500));
    assert!(
        summaries
            .iter()
            .all(|cut| (1..1_300).contains(&cut.1.len()))
    );
}

#[tokio::test]
async fn a_crash_before_a_step_repeats_the_same_cut() {
    let harness = Harness::new(cuts).await;
    harness
        .database()
        .setup("create table summary (json text)")
        .await
        .unwrap();
    harness.crash_before::<Store>();
    (0..3).for_each(|n| harness.push(&tick(n, 0)));
    harness.run().await.unwrap();
    harness.push(&tick(3, 0));
    harness.run().await.unwrap();
    let rows = harness
        .database()
        .query("select json from summary", ())
        .await
        .unwrap();
    let rows: Vec<String> = rows.iter().map(|row| row.get(0).unwrap()).collect();
    assert_eq!(rows, ["[0,[0,1,2],false]", "[0,[3],false]"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stream_is_copied_once_and_in_order_while_its_host_keeps_ending() {
    let (postgres, server) = (TestPostgres::start(), TestRedis::private());
    let redis = Redis::connect(&server.url()).await.unwrap();
    let ledger = Ledger::two_phase();
    let mut world = World::postgres(&postgres.url()).await;
    world.config = world.config.streams(redis).sink("out", ledger.clone());
    let mut producer = flowx_hosting::Producer::new(&world.config, "ticks").unwrap();
    for round in 0..12 {
        for n in round * 150..(round + 1) * 150 {
            producer.send(&tick(n, 0)).await.unwrap();
        }
        producer.flush().await.unwrap();
        let job = world.host(copy).start().await.unwrap();
        tokio::time::sleep(std::time::Duration::from_millis(u64::from(round) * 20)).await;
        job.cancel().await.unwrap();
    }
    world.catch_up(copy).await.unwrap();
    assert_eq!(ledger.numbers(), Vec::from_iter(0..1_800));
}
