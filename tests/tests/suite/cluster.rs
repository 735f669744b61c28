//! Redis Cluster: redirections, migration, promotion and nodes that die.

use std::time::Duration;

use flowx_hosting::source::{Confirm, Publisher, Source};
use flowx_hosting::{Code, Redis};
use flowx_tests::{Line, TestCluster};

use crate::connections::refusal_by_redis;
use crate::support::{Tail, World, assert_says, publish, tick, ticks, until};

/// The least that docs/connections.md grants on a cluster.
const LEAST: &str = "ACL SETUSER ann on >x ~* +xinfo|stream +xrange +xread +multi +exec +xadd +xtrim \
    +asking +cluster|info +cluster|slots";

fn key_on(cluster: &TestCluster, shard: usize) -> String {
    (0..)
        .map(|number| format!("key.{number}"))
        .find(|key| cluster.shard_of(key) == shard)
        .unwrap()
}

#[tokio::test]
async fn reading_publishing_and_trimming_follow_a_slot_at_each_stage_of_its_migration() {
    let cluster = TestCluster::start();
    cluster
        .primaries()
        .for_each(|node| node.call(&LEAST.split_whitespace().collect::<Vec<_>>()));
    let redis = Redis::connect(&cluster.url().replace("//", "//ann:x@"))
        .await
        .unwrap();
    let mut tail = Tail::of(&redis, "s").await;
    let stages = [
        TestCluster::begin_migration,
        TestCluster::move_keys,
        TestCluster::finish_migration,
    ];
    for (stage, first) in stages.iter().cycle().zip((0..360).step_by(40)) {
        tail.doze();
        stage(&cluster, "s");
        // No redirection shows as an outage.
        assert_eq!(tail.read().await.unwrap(), [0; 0]);
        redis
            .publish(
                "s",
                b"payload",
                &[first.to_string().as_bytes()],
                Confirm::WithReceipt,
            )
            .await
            .unwrap();
        tail.woken().await;
        cluster.drop_clients();
        publish(&redis, "s", first + 1..first + 40).await;
        tail.expect(first..first + 40).await;
        assert_eq!(
            redis.trim("s", tail.cursor.id).await.unwrap(),
            if first == 0 { 39 } else { 40 }
        );
        assert_eq!(
            Tail::of(&redis, "s").await.next().await.unwrap(),
            [first + 39]
        );
    }

    // A key that neither node has is an outage until the slot has one owner again.
    cluster.call::<()>("s", &["DEL", "s"]);
    cluster.begin_migration("s");
    assert_eq!(tail.read().await.unwrap_err().code(), None);
    cluster.finish_migration("s");
    assert_eq!(tail.next().await.unwrap_err().code(), Some(Code::Rewound));

    cluster
        .primaries()
        .for_each(|node| node.call(&["ACL", "SETUSER", "ann", "-cluster"]));
    let refused = refusal_by_redis(&cluster.url().replace("//", "//ann:x@")).await;
    assert_says(&refused, &["config.invalid", "CLUSTER SLOTS"]);
    assert_says(
        &refusal_by_redis(&(cluster.url() + "/1")).await,
        &["config.invalid", "database"],
    );
}

#[tokio::test]
async fn a_clean_promotion_goes_unnoticed_and_a_lossy_one_is_reported() {
    let cluster = TestCluster::with_replicas();
    let redis = Redis::connect(&cluster.url()).await.unwrap();
    let keys = [0, 1, 2].map(|shard| key_on(&cluster, shard));
    let mut tails = Vec::new();
    for key in &keys {
        publish(&redis, key, 0..20).await;
        tails.push(Tail::of(&redis, key).await);
        tails.last_mut().unwrap().expect(0..20).await;
    }

    // The only seed dies.
    cluster.replica(0).catch_up_with(cluster.primary(0));
    cluster.primary(0).signal("KILL");
    cluster.promote(0);
    publish(&redis, &keys[0], 20..40).await;
    tails[0].expect(20..40).await;

    // This one hangs with a read on its way, and closes no connection.
    cluster.replica(1).catch_up_with(cluster.primary(1));
    cluster.primary(1).signal("STOP");
    let promotion = async {
        cluster.promote(1);
        cluster
            .primary(1)
            .call::<()>(&["XADD", &keys[1], "*", "payload", "20"]);
    };
    tokio::join!(biased; tails[1].expect(20..21), promotion);

    // The new primary lacks five entries that were read, and then grows past them.
    cluster.replica(2).fall_behind(cluster.primary(2));
    publish(&redis, &keys[2], 20..25).await;
    tails[2].expect(20..25).await;
    cluster.primary(2).signal("KILL");
    cluster.promote(2);
    assert_eq!(
        tails[2].next().await.unwrap_err().code(),
        Some(Code::Rewound)
    );
    publish(&redis, &keys[2], 25..60).await;
    assert_eq!(
        tails[2].next().await.unwrap_err().code(),
        Some(Code::Rewound)
    );
}

#[tokio::test]
async fn a_job_reads_through_mapped_addresses_while_its_slot_moves_and_its_lines_fail() {
    let cluster = TestCluster::start();
    let mut world = World::sqlite().await;
    let (url, proxies) = cluster.proxied();
    let redis = Redis::connect(&url).await.unwrap();
    world.config = world
        .config
        .streams(redis.clone())
        .channel_capacity(24)
        .io_timeout(Duration::from_secs(1));
    let job = world.host(ticks).start().await.unwrap();
    for (round, line) in (0..).zip([Line::Up, Line::Down, Line::Hung, Line::Up]) {
        proxies.iter().for_each(|proxy| proxy.set(line));
        if line == Line::Down {
            assert!(
                redis
                    .publish("other", b"payload", &[b"1"], Confirm::Accepted)
                    .await
                    .is_err(),
                "a way round the map"
            );
        }
        for second in round * 30..round * 30 + 30 {
            let payload = serde_json::to_string(&tick(second as u32, second)).unwrap();
            cluster.call::<()>(
                "ticks",
                &[
                    "XADD",
                    "ticks",
                    &format!("{}-0", second + 1),
                    "payload",
                    &payload,
                ],
            );
        }
        cluster.migrate("ticks");
        proxies.iter().for_each(|proxy| proxy.set(Line::Up));
        until("the windows close", async || {
            world.summaries().await.len() as i64 == round * 3 + 2
        })
        .await;
    }
    job.shutdown().await.unwrap();
    let members: Vec<u32> = world
        .summaries()
        .await
        .into_iter()
        .flat_map(|summary| summary.1)
        .collect();
    assert_eq!(members, (0..110).collect::<Vec<_>>());
}
