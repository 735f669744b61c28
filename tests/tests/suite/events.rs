//! Redis loses, refuses or caps what the relay sends.

use flowx::prelude::*;
use flowx_hosting::status::State;
use flowx_hosting::{Code, Config, Host, Producer, Redis, RejectedStream};
use flowx_tests::RedisProcess;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::support::*;

#[derive(Event, Serialize, Deserialize, JsonSchema)]
#[event("closed", version = "1.0.0")]
struct Closed {
    #[event_time]
    at: EventTime,
}

#[flow("test.emitting", version = "1.0.0", profile = Streaming)]
#[stream_trigger("ticks", window = "tumbling:1s", parallelism = 16)]
fn emitting(flow: Start<WindowBatch<Tick>>) -> Flow<()> {
    flow.emit::<Closed>(|ctx| Closed {
        at: ctx.get::<WindowBatch<Tick>>().window().start(),
    })
    .done()
}

#[flow("test.reading", version = "1.0.0", profile = Streaming)]
#[stream_trigger("closed", window = "tumbling:1d")]
fn reading(flow: Start<WindowBatch<Closed>>) -> Flow<()> {
    flow.done()
}

/// Reads the world's streams in memory, and emits to this server.
async fn emitting_to(world: &World, server: &RedisProcess) -> Config {
    world
        .config
        .clone()
        .streams(Redis::connect(&server.url()).await.unwrap())
        .source(world.streams.clone())
}

async fn run(config: Config) {
    let rejected = RejectedStream::new(&config, "rejected").unwrap();
    catch_up(Host::builder(config).subscribe(emitting, rejected))
        .await
        .unwrap();
}

fn length(server: &RedisProcess, key: &str) -> usize {
    server.call(&["XLEN", key])
}

fn replica_of(primary: &RedisProcess) -> RedisProcess {
    let replica = RedisProcess::start(&[&format!("replicaof 127.0.0.1 {}", primary.port())]);
    replica.catch_up_with(primary);
    replica
}

#[tokio::test]
async fn what_a_promoted_replica_lacks_is_sent_again_and_nothing_else() {
    let world = World::sqlite().await;
    let primary = RedisProcess::start(&["repl-diskless-sync-delay 0"]);
    let replica = replica_of(&primary);
    world.push([0, 1, 2, 3, 0]);
    run(emitting_to(&world, &primary).await).await;
    replica.catch_up_with(&primary);
    replica.call::<()>(&["REPLICAOF", "NO", "ONE"]);
    world.push([4, 5, 1]);
    run(emitting_to(&world, &primary).await).await;

    // Other writers have taken the streams past where the lost entries were.
    for key in ["closed", "rejected"].into_iter().cycle().take(20) {
        replica.call::<()>(&["XADD", key, "*", "other", "writer"]);
    }
    for _ in 0..2 {
        run(emitting_to(&world, &replica).await).await;
        assert_eq!(
            (length(&replica, "closed"), length(&replica, "rejected")),
            (10 + 5, 10 + 2)
        );
    }
}

#[tokio::test]
async fn a_relay_with_nothing_to_send_still_notices_a_loss() {
    let world = World::sqlite().await;
    let server = RedisProcess::start(&[]);
    let host = Host::builder(emitting_to(&world, &server).await)
        .subscribe(emitting, world.rejected.clone());
    let job = host.start().await.unwrap();
    world.push(0..4);
    until("they are relayed", async || {
        length(&server, "closed") == 3 && job.status().await.subscriptions[0].unsent_events == 0
    })
    .await;
    server.call::<()>(&["FLUSHALL"]);
    until("they are sent again", async || {
        length(&server, "closed") == 3
    })
    .await;
}

#[tokio::test]
async fn a_completed_flow_still_sends_lost_events_again_while_its_job_has_a_reader() {
    let world = World::sqlite().await;
    let server = RedisProcess::start(&[]);
    world.push(0..4);
    world.streams.end("ticks");
    // The reader looks in memory, so it never gets the events and never ends.
    let host = Host::builder(emitting_to(&world, &server).await)
        .subscribe(emitting, world.rejected.clone())
        .subscribe(reading, world.rejected.clone());
    let job = host.start().await.unwrap();
    until("it is completed", async || {
        let status = job.status().await.subscriptions.remove(0);
        status.state == State::Completed && length(&server, "closed") == 4
    })
    .await;
    server.call::<()>(&["FLUSHALL"]);
    until("they are sent again", async || {
        length(&server, "closed") == 4
    })
    .await;
    job.shutdown().await.unwrap();
}

#[tokio::test]
async fn what_a_reader_has_removed_is_not_sent_again() {
    let world = World::sqlite().await;
    let server = RedisProcess::start(&[]);
    world.push(0..4);
    run(emitting_to(&world, &server).await).await;
    let newest: Vec<(String, redis::Value)> =
        server.call(&["XREVRANGE", "closed", "+", "-", "COUNT", "1"]);
    server.call::<()>(&["XDEL", "closed", &newest[0].0]);
    run(emitting_to(&world, &server).await).await;
    assert_eq!(length(&server, "closed"), 2);

    world.push([4]);
    run(emitting_to(&world, &server).await).await;
    server.call::<()>(&["XTRIM", "closed", "MAXLEN", "0"]);
    run(emitting_to(&world, &server).await).await;
    assert_eq!(length(&server, "closed"), 0);
}

#[tokio::test]
async fn a_cap_spares_what_a_group_or_a_subscription_has_not_finished_with() {
    let world = World::sqlite().await;
    let server = RedisProcess::start(&["stream-node-max-entries 2"]);
    let capped = emitting_to(&world, &server).await.max_event_stream_len(4);
    let mut seconds = 0..;
    let mut emit = async |count| {
        world.push(seconds.by_ref().take(count));
        run(capped.clone()).await;
        length(&server, "closed")
    };
    server.call::<()>(&["XGROUP", "CREATE", "closed", "billing", "0", "MKSTREAM"]);
    assert_eq!(emit(21).await, 20, "none is delivered");
    server.call::<()>(&[
        "XREADGROUP",
        "GROUP",
        "billing",
        "one",
        "STREAMS",
        "closed",
        ">",
    ]);
    assert_eq!(emit(2).await, 22, "none is acknowledged");
    server.call::<()>(&["XGROUP", "DESTROY", "closed", "billing"]);
    assert_eq!(emit(2).await, 4);

    let reader = world
        .config
        .clone()
        .streams(Redis::connect(&server.url()).await.unwrap());
    catch_up(Host::builder(reader).subscribe(reading, world.rejected.clone()))
        .await
        .unwrap();
    assert_eq!(emit(10).await, 14, "an open window has them all");
}

#[tokio::test]
async fn a_destination_that_can_never_take_events_stops_the_subscription_and_loses_none() {
    let world = World::sqlite().await;
    let server = RedisProcess::start(&[]);
    server.call::<()>(&["SET", "closed", "text"]);
    world.push(0..3);
    let config = emitting_to(&world, &server).await;
    let error = catch_up(Host::builder(config.clone()).subscribe(emitting, world.rejected.clone()))
        .await
        .unwrap_err();
    assert_eq!(error.code(), Code::SourceUnusable);
    assert_says(
        &error,
        &["events cannot be sent to `closed`", "not a stream"],
    );
    server.call::<()>(&["DEL", "closed"]);
    run(config).await;
    assert_eq!(length(&server, "closed"), 2);
}

#[tokio::test]
async fn a_producer_can_wait_for_replicas() {
    let primary = RedisProcess::start(&["repl-diskless-sync-delay 0"]);
    let config = Config::new().streams(Redis::connect(&primary.url()).await.unwrap());
    let mut producer = Producer::new(&config, "ticks")
        .unwrap()
        .wait_for_replicas(1);
    producer.send(&tick(0, 0)).await.unwrap();
    assert_says(
        &producer.flush().await.unwrap_err(),
        &["host.unavailable", "only 0 of the 1 replicas"],
    );

    let replica = replica_of(&primary);
    while producer.flush().await.is_err() {}
    assert_eq!(length(&replica, "ticks"), length(&primary, "ticks"));
}
