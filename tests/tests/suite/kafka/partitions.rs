//! Partitions are found, and taken up as they are added.

use flowx::Reason;
use flowx::prelude::*;
use flowx_hosting::Producer;

use super::*;

#[flow("test.keyed", version = "1.0.0", profile = Streaming)]
#[stream_trigger("ticks", window = "tumbling:10s", key = key, partitions = ByKey)]
fn keyed(flow: Start<WindowBatch<Tick, String>>) -> Flow<()> {
    flow.step_with::<Store>(|values| {
        let batch: &WindowBatch<Tick, String> = values.get();
        Summary(
            second_of(batch.window().start()),
            batch.iter().map(|tick| tick.n).collect(),
            false,
        )
    })
    .done()
}

fn keyed_tick(n: u32, second: i64) -> Tick {
    Tick {
        key: format!("gerät-{n}"),
        ..tick(n, second)
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_topic_that_does_not_exist_yet_is_waited_for() {
    let site = Site::new(1).await;
    site.server.delete(&site.topic);
    let job = site.world.host(ticks).start().await.unwrap();
    until("the status says so", async || {
        job.status().await.subscriptions[0]
            .waiting_for
            .sentence
            .contains("does not exist")
    })
    .await;
    site.server
        .create(&site.topic, 2, &[("retention.ms", "-1")]);
    site.add(0, [1, 20]);
    site.add(1, [2, 20]);
    until("the window closes", async || {
        sorted(&site.world).await == [whole(0, &[1, 2])]
    })
    .await;
    job.shutdown().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn partitions_that_are_added_between_runs_or_during_one_are_read_from_their_start() {
    let site = Site::new(1).await;
    site.add(0, [1, 12]);
    site.world.catch_up(ticks).await.unwrap();
    site.server.grow(&site.topic, 2);
    site.add(1, [13, 22]);
    site.add(0, [23]);
    let job = site.world.host(ticks).start().await.unwrap();
    until("the second window closes", async || {
        site.world.summaries().await.len() == 2
    })
    .await;

    site.server.grow(&site.topic, 3);
    site.add(2, [24, 40]);
    site.add(1, [40]);
    site.add(0, [40]);
    until("the third window closes", async || {
        site.world.summaries().await.len() == 3
    })
    .await;
    job.shutdown().await.unwrap();
    assert_eq!(
        sorted(&site.world).await,
        [
            whole(0, &[1]),
            whole(10, &[12, 13]),
            whole(20, &[22, 23, 24])
        ]
    );
    assert!(site.world.rejected.all().is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn by_key_agrees_with_kafka_s_partitioner_and_refuses_added_partitions() {
    let site = Site::new(5).await;
    let first: Vec<_> = (0..40)
        .map(|n| keyed_tick(n, 1))
        .map(|tick| (json(&tick), tick.key))
        .collect();
    site.server.send(
        first
            .iter()
            .map(|(value, key)| Outgoing::to(&site.topic).key(key.as_bytes()).payload(value)),
    );
    let mut producer = Producer::new(&site.world.config, "ticks")
        .unwrap()
        .partitions(5);
    for tick in (0..40).map(|n| keyed_tick(n, 15)) {
        producer.send_keyed(&tick.key, &tick).await.unwrap();
    }
    producer.flush().await.unwrap();
    site.world.catch_up(keyed).await.unwrap();
    assert_eq!(
        members(&site.world.summaries().await),
        Vec::from_iter(0..40)
    );
    assert!(site.world.rejected.all().is_empty());

    let stray = json(&keyed_tick(0, 16));
    site.server.send((0..5).map(|partition| {
        Outgoing::to(&site.topic)
            .payload(&stray)
            .partition(partition)
    }));
    site.world.catch_up(keyed).await.unwrap();
    let reasons: Vec<_> = site
        .world
        .rejected
        .all()
        .iter()
        .map(|record| record.reason())
        .collect();
    assert_eq!(reasons, [Reason::WrongPartition; 4]);

    site.server.grow(&site.topic, 6);
    assert_says(
        &site.world.catch_up(keyed).await.unwrap_err(),
        &["ByKey(6)", "Kafka cannot"],
    );
}
