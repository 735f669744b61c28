//! What a job says of itself, where the operator's commands cannot stage it.

use std::time::Duration;

use flowx::prelude::*;
use flowx_engine::trigger::Partitions;
use flowx_hosting::admin::RejectedFilter;
use flowx_hosting::status::{Reason, State, SubscriptionStatus};
use flowx_hosting::{Admin, Config, Database, Files, Host, Job, Redis, RejectedTable};
use flowx_tests::{Line, Proxy, TestPostgres, TestRedis};

use crate::support::*;

#[derive(Default)]
struct Count;

#[capability("test.count", version = "1.0.0", effects = none)]
impl Count {
    fn add(&self, count: &mut u32, _tick: &Tick) {
        *count += 1;
    }

    fn merge(&self, count: &mut u32, later: u32) {
        *count += later;
    }
}

#[flow("test.ticks", version = "1.0.0", profile = Streaming)]
#[stream_trigger("ticks", partitions = 3, window = "tumbling:10s", lateness = "2s")]
fn folded(flow: Start<Folded<Count>>) -> Flow<()> {
    flow.step_with::<Store>(|ctx| whole(0, &[*ctx.get::<Folded<Count>>().value()]))
        .done()
}

#[flow("test.pair", version = "1.0.0", profile = Streaming)]
#[stream_trigger("pair", window = "tumbling:10s", inputs = [camera("ticks"), microphone("sounds", lateness = "3s")])]
fn pair(flow: Start<Aligned<(Tick, Tick)>>) -> Flow<()> {
    flow.step_with::<Store>(|_| whole(0, &[])).done()
}

fn push(world: &World, stream: &str, second: i64) {
    world.streams.push(
        stream,
        b"payload",
        &serde_json::to_vec(&tick(0, second)).unwrap(),
    );
}

async fn waits_for(job: &Job, reason: Reason, says: &str) -> SubscriptionStatus {
    let mut last = None;
    for _ in 0..3_000 {
        let status = job.status().await.subscriptions.remove(0);
        if status.waiting_for.reason == reason && status.waiting_for.sentence.contains(says) {
            return status;
        }
        last = Some(status.waiting_for);
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    panic!("it never waits for {reason:?} with {says:?}: {last:?}");
}

#[tokio::test]
async fn the_input_that_holds_a_window_back_is_named() {
    let world = World::sqlite().await;
    world.push([1, 45]);
    push(&world, "sounds", 2);
    world.streams.push("sounds", b"payload", b"{");
    let table = RejectedTable::new(&world.config).unwrap();
    let job = Host::builder(world.config.clone())
        .subscribe(pair, table)
        .start()
        .await
        .unwrap();
    let says = "at or after 2026-01-01T00:00:13Z arrives on `sounds` (input `microphone`)";
    assert_eq!(
        waits_for(&job, Reason::SlowLane, says)
            .await
            .waiting_for
            .lane,
        Some(1)
    );
    assert_eq!(
        job.monitor().manifest().to_json(),
        flowx::Manifest::new().flow(pair).to_json()
    );

    let admin = job.monitor().admin().unwrap();
    let kept = async || admin.rejected(&RejectedFilter::default(), 9).await.unwrap();
    until("it is kept", async || !kept().await.is_empty()).await;
    assert_eq!(kept().await[0].record.input.as_deref(), Some("microphone"));
}

#[tokio::test]
async fn an_optional_input_is_not_blamed_for_a_window() {
    let world = World::sqlite().await;
    world.push([1, 5]);
    let job = world
        .host(vary(pair, |trigger| trigger.inputs[1].optional = true))
        .start()
        .await
        .unwrap();
    waits_for(&job, Reason::Input, "arrives on `ticks` (input `camera`)").await;
}

#[tokio::test]
async fn a_refused_deploy_is_forgotten_once_an_earlier_one_has_long_outlived_it() {
    let world = World::sqlite().await;
    world.catch_up(ticks).await.unwrap();
    world
        .catch_up(vary(ticks, |trigger| trigger.shape = shape("tumbling:1m")))
        .await
        .unwrap_err();
    let admin = Admin::new(world.database.clone());
    let reason = async || {
        admin.status(None).await.unwrap().subscriptions[0]
            .waiting_for
            .reason
    };
    assert_eq!(reason().await, Reason::Stopped);
    let an_hour_later = "update flowx_checkpoint set written_at = written_at + 3600000000";
    world.database.execute(an_hour_later, ()).await.unwrap();
    assert_eq!(reason().await, Reason::NoHost);
}

#[tokio::test]
async fn the_partition_that_holds_a_fold_back_is_named_whichever_node_reads_it() {
    let world = World::sqlite().await;
    [("ticks.0", 1), ("ticks.0", 25), ("ticks.2", 26)]
        .into_iter()
        .for_each(|(key, at)| push(&world, key, at));
    let start = |name| {
        Host::builder(world.config.clone().node(name))
            .subscribe(folded, world.rejected.clone())
            .start()
    };
    let a = start("a").await.unwrap();
    let b = start("b").await.unwrap();
    let holders = async || {
        a.status()
            .await
            .subscriptions
            .remove(0)
            .shares
            .into_iter()
            .filter_map(|share| share.holder)
    };
    until("they share", async || {
        holders().await.filter(|name| name == "b").count() == 2
    })
    .await;
    for job in [&a, &b] {
        let status = waits_for(
            job,
            Reason::SlowLane,
            "00:00:12Z arrives on `ticks.1` (partition 1). 2 of 3",
        )
        .await;
        assert_eq!((status.shares.len(), status.watermark), (4, None));
    }
}

#[tokio::test]
async fn a_reset_may_change_the_shares_and_strands_neither_leases_nor_accumulators() {
    let world = World::sqlite().await;
    [("ticks.0", 1), ("ticks.0", 25), ("ticks.2", 26)]
        .into_iter()
        .for_each(|(key, at)| push(&world, key, at));
    world.catch_up(folded).await.unwrap();
    const KEPT: &str =
        "select (select count(*) from flowx_partial) + (select count(*) from flowx_segment)";
    assert!(world.count(KEPT).await > 1);
    let admin = Admin::new(world.database.clone());
    admin.reset("test.ticks/ticks").await.unwrap();
    assert_eq!(world.count(KEPT).await, 0);

    world.push([3, 4, 15]);
    world
        .catch_up(vary(folded, |trigger| {
            trigger.inputs[0].partitions = Partitions::Whole
        }))
        .await
        .unwrap();
    assert_eq!(world.summaries().await, [whole(0, &[2])]);
    let status = admin.status(None).await.unwrap().subscriptions.remove(0);
    assert_eq!(
        (status.shares.len(), &*status.lanes[0].stream),
        (1, "ticks")
    );
}

#[tokio::test]
async fn outages_of_the_source_and_the_journal_are_told_without_either_server() {
    let redis = TestRedis::start();
    let postgres = TestPostgres::start();
    let to_redis = Proxy::to(&redis.url());
    let to_postgres = Proxy::to(&postgres.url());
    let config = Config::new()
        .streams(Redis::connect(&to_redis.url()).await.unwrap())
        .journal(Database::postgres(&to_postgres.url()).await.unwrap())
        .map_stream("ticks", redis.key("ticks"));
    redis.call::<String>(&["XADD", &redis.key("ticks"), "*", "payload", "{"]);
    let job = Host::builder(config)
        .subscribe(ticks, Notes::default())
        .start()
        .await
        .unwrap();
    waits_for(&job, Reason::Input, "the side output has 1 as `malformed`").await;

    to_redis.set(Line::Down);
    assert_eq!(
        waits_for(&job, Reason::SourceDown, "Reading `").await.state,
        State::Blocked
    );
    to_postgres.set(Line::Down);
    let status = waits_for(&job, Reason::JournalDown, "does not answer").await;
    assert_eq!(
        (
            status.diverted["malformed"],
            job.status().await.journal_answers
        ),
        (1, false)
    );
    until("it is not ready", async || !job.monitor().is_ready()).await;

    to_redis.set(Line::Up);
    to_postgres.set(Line::Up);
    waits_for(&job, Reason::Input, "malformed").await;
    until("it is ready", async || job.monitor().is_ready()).await;
}

#[tokio::test]
async fn a_stop_whose_message_has_a_path_is_told_by_its_code_alone() {
    let world = World::sqlite().await;
    let config = world
        .config
        .clone()
        .streams(Files::new(world.directory.path()).finite());
    let job = Host::builder(config)
        .subscribe(ticks, world.rejected.clone())
        .start()
        .await
        .unwrap();
    assert_says(&job.wait().await.unwrap_err(), &["ticks.jsonl"]);
    for status in [
        job.status().await,
        Admin::new(world.database.clone())
            .status(None)
            .await
            .unwrap(),
    ] {
        let json = serde_json::to_string(&status).unwrap();
        assert!(
            json.contains("`flowx explain stream.unusable`") && !json.contains("jsonl"),
            "{json}"
        );
    }
}

#[flow("test.call", version = "1.0.0", profile = Durable)]
fn call(flow: Start<Summary>) -> Flow<()> {
    flow.step::<Store>().done()
}

#[tokio::test]
async fn a_paused_durable_flow_queues_its_callers_until_it_is_resumed() {
    let world = World::sqlite().await;
    let job = Host::builder(world.config.clone())
        .register(call)
        .start()
        .await
        .unwrap();
    let admin = job.monitor().admin().unwrap();
    waits_for(&job, Reason::Input, "callers").await;
    assert!(admin.pause("test.call").await.unwrap());
    waits_for(&job, Reason::Paused, "ago; `flowx resume test.call`").await;
    let instance = job
        .start(call, "a", whole(0, &[]), flowx::Principal::anonymous())
        .await
        .unwrap();
    assert_eq!(waits_for(&job, Reason::Paused, "").await.windows.queued, 1);
    assert_says(&admin.reset("test.call").await.unwrap_err(), &["no stream"]);
    assert!(admin.resume("test.call").await.unwrap());
    instance.result().await.unwrap();
}
