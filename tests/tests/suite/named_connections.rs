//! Each input and each event goes to its own connection, even where two have a stream of one name.

use flowx::prelude::*;
use flowx_hosting::testkit::{Harness, Memory};
use flowx_hosting::{Admin, Host, Producer, Redis, RejectedStream};
use flowx_tests::TestRedis;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::support::*;

#[derive(Debug, PartialEq, Event, Serialize, Deserialize, JsonSchema)]
#[event("test.counts", version = "1.0.0", connection = "archive")]
struct Counts {
    near: usize,
    far: usize,
}

#[flow("test.both", version = "1.0.0", profile = Streaming)]
#[stream_trigger("both", window = "tumbling:10s", max_ahead = "off", inputs = [near("ticks"), far("ticks", connection = "east")])]
fn both(flow: Start<Aligned<(Tick, Tick)>>) -> Flow<()> {
    flow.emit::<Counts>(|ctx| {
        let (near, far) = ctx.get::<Aligned<(Tick, Tick)>>().inputs();
        Counts {
            near: near.len(),
            far: far.len(),
        }
    })
    .done()
}

#[tokio::test]
async fn inputs_events_and_rejected_records_each_use_their_own() {
    let world = World::sqlite().await;
    let server = TestRedis::private();
    let east = Redis::connect(&server.url()).await.unwrap();
    let archive = Memory::default();
    let config = world
        .config
        .clone()
        .named_streams("east", east.clone())
        .named_streams("archive", archive.clone());

    world.push([1, 11]);
    let mut producer = Producer::on(&config, "east", "ticks").unwrap();
    for second in [2, 3, 12, 4] {
        producer.send(&tick(0, second)).await.unwrap();
    }
    producer.flush().await.unwrap();
    let rejected = RejectedStream::on(&config, "archive", "rejected").unwrap();
    catch_up(Host::builder(config).subscribe(both, rejected))
        .await
        .unwrap();

    let emitted = archive.values("test.counts");
    assert_eq!(
        serde_json::from_slice::<Counts>(&emitted[0]).unwrap(),
        Counts { near: 1, far: 2 }
    );
    assert_eq!((emitted.len(), archive.values("rejected").len()), (1, 1));
    assert!(world.streams.values("test.counts").is_empty());
    let admin = Admin::new(world.database.clone());
    assert_eq!(
        admin.status(None).await.unwrap().subscriptions[0].lanes[1].stream,
        "ticks @ east"
    );
    assert_eq!(admin.trim(&east, "ticks @ east").await, Ok(1));
}

#[tokio::test]
async fn a_missing_connection_is_named_with_its_variable() {
    let world = World::sqlite().await;
    let error = world.host(both).start().await.unwrap_err();
    assert_says(
        &error,
        &[
            "FLOWX_REDIS_CONNECTION_EAST",
            "`.named_streams(\"archive\", …)`",
        ],
    );
}

#[tokio::test]
async fn the_test_kit_has_every_connection() {
    let harness = Harness::new(both).await;
    harness.push(&tick(1, 1));
    harness.end_input();
    harness.run().await.unwrap();
    assert_eq!(harness.emitted::<Counts>(), [Counts { near: 1, far: 1 }]);
}
