//! Retention, truncation and a new topic are losses. Compaction is none.

use flowx_hosting::{Admin, Code};
use flowx_tests::eventually;

use super::*;

/// The window from 20 is open, so the checkpoint is at offset 20.
async fn read_to_25() -> Site {
    let site = Site::new(1).await;
    site.add(0, 0..25);
    site.world.catch_up(ticks).await.unwrap();
    site
}

#[tokio::test(flavor = "multi_thread")]
async fn records_deleted_behind_the_checkpoint_are_no_loss_and_those_after_it_are() {
    let site = read_to_25().await;
    site.server.delete_before(&site.topic, 20);
    site.world.catch_up(ticks).await.unwrap();

    site.server.delete_before(&site.topic, 22);
    site.add(0, 25..45);
    let error = site.world.catch_up(ticks).await.unwrap_err();
    assert_eq!(error.code(), Code::Trimmed);
    assert_eq!(site.world.summaries().await.len(), 2);

    Admin::new(site.world.database.clone())
        .accept_loss("test.ticks/ticks")
        .await
        .unwrap();
    site.world.catch_up(ticks).await.unwrap();
    let summaries = site.world.summaries().await;
    assert_eq!(summaries[2], Summary(20, (22..30).collect(), true));
    assert_eq!(summaries[3].1, Vec::from_iter(30..40));
}

#[tokio::test(flavor = "multi_thread")]
async fn retention_that_overtakes_the_checkpoint_stops_the_subscription() {
    let site = read_to_25().await;
    let change = format!("--alter --topic {} --add-config retention.ms=1", site.topic);
    site.server.tool("kafka.admin.ConfigCommand", &change);
    eventually("retention runs", || {
        (site.server.offsets(&site.topic, 0).0 == 25).then_some(())
    });
    assert_eq!(
        site.world.catch_up(ticks).await.unwrap_err().code(),
        Code::Trimmed
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_recreated_topic_is_noticed_whether_it_is_shorter_or_longer() {
    for refill in [None, Some(0..10), Some(100..200)] {
        let site = read_to_25().await;
        site.server.delete(&site.topic);
        if let Some(seconds) = refill.clone() {
            site.server
                .create(&site.topic, 1, &[("retention.ms", "-1")]);
            site.add(0, seconds);
        }
        let error = site.world.catch_up(ticks).await.unwrap_err();
        assert_eq!(error.code(), Code::Rewound, "{refill:?}: {error}");
        assert_eq!(site.world.summaries().await.len(), 2);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_topic_that_is_recreated_under_a_running_host_stops_it() {
    let site = Site::new(1).await;
    site.add(0, 0..25);
    let job = site.world.host(ticks).start().await.unwrap();
    until("two windows close", async || {
        site.world.summaries().await.len() == 2
    })
    .await;
    site.server.delete(&site.topic);
    site.server
        .create(&site.topic, 1, &[("retention.ms", "-1")]);
    site.add(0, 100..200);
    until("it stops", async || !job.stopped().is_empty()).await;
    assert_eq!(job.stopped()[0].code(), Code::Rewound);
    assert_eq!(site.world.summaries().await.len(), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn compaction_is_no_loss_and_a_tombstone_is_counted() {
    let settings = [
        ("cleanup.policy", "compact"),
        ("min.cleanable.dirty.ratio", "0"),
        ("segment.ms", "60000"),
    ];
    let site = Site::with(1, &settings).await;
    let add = |keyed: &[(&str, i64)]| {
        for (key, second) in keyed {
            let value = json(&tick(*second as u32, *second));
            site.server.send([Outgoing::to(&site.topic)
                .key(key.as_bytes())
                .payload(&value)
                .timestamp(at(*second).as_millis())]);
        }
    };
    add(&[("a", 1), ("b", 2), ("a", 13), ("c", 14)]);
    site.world.catch_up(ticks).await.unwrap();
    site.server.send([Outgoing::to(&site.topic)
        .key(b"d")
        .timestamp(at(14).as_millis())]);
    // The last begins a new segment, so that the cleaner may take the first.
    add(&[("b", 15), ("c", 16), ("e", 100)]);
    eventually("the cleaner runs", || {
        (site.server.read(&site.topic).len() == 5).then_some(())
    });

    site.world.catch_up(ticks).await.unwrap();
    assert_eq!(
        site.world.summaries().await,
        [whole(0, &[1, 2]), whole(10, &[13, 15, 16])]
    );
    assert_eq!(site.world.status().await.removed["tombstone"], 1);
    assert!(site.world.rejected.all().is_empty());
}
