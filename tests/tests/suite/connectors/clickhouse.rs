//! ClickHouse tables as sinks and feeds.

use std::time::Duration;

use flowx::Delivery;
use flowx_hosting::testkit::{FeedFixture, SinkFixture, check_feed, check_sink};
use flowx_hosting::{ClickHouse, ClickHouseFeed, ClickHouseSink};
use flowx_tests::TestClickHouse;

use super::*;

const DEDUPLICATING: &str =
    "ENGINE MergeTree ORDER BY tuple() SETTINGS non_replicated_deduplication_window = 100";
const READINGS: &str = "(n Int64, text String, at DateTime64(6))";

struct Site {
    server: TestClickHouse,
    client: ClickHouse,
    takes_snapshots: bool,
}

async fn site() -> Site {
    let server = TestClickHouse::start();
    let client = ClickHouse::connect(&server.url()).await.unwrap();
    Site {
        server,
        client,
        takes_snapshots: false,
    }
}

impl SinkFixture for Site {
    type Sink = ClickHouseSink;

    async fn sink(&self, place: &str) -> ClickHouseSink {
        let table = place.replace('.', "_");
        self.server.sql(&format!(
            "CREATE TABLE {table} (n Int64, text String) {DEDUPLICATING}"
        ));
        self.client.sink(table)
    }

    async fn numbers(&self, place: &str) -> Vec<u64> {
        let rows = self
            .server
            .sql(&format!("SELECT n FROM {}", place.replace('.', "_")));
        rows.iter().map(|n| n.parse().unwrap()).collect()
    }

    fn refused_row(&self) -> Option<String> {
        Some(r#"{"n":"two","text":""}"#.into())
    }
}

impl FeedFixture for Site {
    type Feed = ClickHouseFeed;

    async fn feed(&self, place: &str) -> ClickHouseFeed {
        self.server.sql(&format!(
            "CREATE TABLE {place} (n Int64) ENGINE MergeTree ORDER BY n"
        ));
        if self.takes_snapshots {
            self.client.snapshot(place)
        } else {
            self.client
                .poll(place, "n")
                .every(Duration::from_millis(20))
        }
    }

    async fn add(&self, place: &str, numbers: &[u64]) {
        self.server.sql(&format!(
            "INSERT INTO {place} SELECT arrayJoin({numbers:?})"
        ));
    }
}

#[tokio::test]
async fn the_sink_and_both_feeds_pass_the_conformance_suites() {
    check_sink(&site().await).await;
    check_feed(&site().await).await;
    check_feed(&Site {
        takes_snapshots: true,
        ..site().await
    })
    .await;
}

#[tokio::test]
async fn each_type_survives_the_sink_and_both_feeds() {
    let Site { server, client, .. } = site().await;
    let table = "odd `name\\";
    server.sql(&format!(
        "CREATE TABLE `odd \\`name\\\\` (id Int64, at DateTime64(6, 'America/New_York'), name String, note LowCardinality(Nullable(String)),
        price Decimal(38, 9), day Date, ratio Float64, is_paid Bool, uuid UUID, state Enum('Open', 'Shipped'), tags Array(Nullable(String)),
        address Tuple(city String, zip Nullable(UInt32)), rates Map(String, Decimal(18, 9)), loaded DateTime DEFAULT now()) {DEDUPLICATING}"
    ));
    let mut world = World::sqlite().await;
    send(&mut world, copy_orders, client.sink(table), &orders())
        .await
        .unwrap();
    assert_eq!(
        world.status().await.effective_delivery,
        Some(Delivery::EffectivelyOnce)
    );
    assert_eq!(
        server.sql("SELECT toUnixTimestamp64Micro(at), price, isNull(note) FROM `odd \\`name\\\\` WHERE id = 1"),
        ["1769903999123456\t12345678901234567.123456789\t1"]
    );
    for feed in [
        client.snapshot(table),
        client.poll(table, "id"),
        client.poll(table, "at"),
        client.poll(table, "name"),
    ] {
        let fed = Fed::by(feed).await;
        fed.world.catch_up(copy_orders).await.unwrap();
        fed.world.catch_up(copy_orders).await.unwrap();
        assert_eq!(
            fed.rows::<Order>(),
            orders(),
            "{:?}",
            fed.world.rejected.all()
        );
    }
}

#[tokio::test]
async fn a_table_that_would_store_a_repeat_is_refused_unless_less_is_claimed() {
    let Site { server, client, .. } = site().await;
    server.sql(&format!(
        "CREATE TABLE plain {READINGS} ENGINE MergeTree ORDER BY n"
    ));
    server.sql(&format!("CREATE TABLE log {READINGS} ENGINE Log"));
    let mut world = World::sqlite().await;
    let error = send(
        &mut world,
        copy_readings,
        client.sink("plain"),
        &[reading(1, "")],
    )
    .await
    .unwrap_err();
    assert_says(
        &error,
        &[
            "sink.unusable",
            "MODIFY SETTING non_replicated_deduplication_window",
        ],
    );
    assert_says(
        &send::<Reading>(&mut world, copy_readings, client.sink("log"), &[])
            .await
            .unwrap_err(),
        &["no MergeTree table"],
    );

    send::<Reading>(
        &mut world,
        copy_readings,
        client.sink("log").at_least_once(),
        &[],
    )
    .await
    .unwrap();
    assert_eq!(server.sql("SELECT n FROM log"), ["1"]);
    assert_eq!(
        world.status().await.effective_delivery,
        Some(Delivery::AtLeastOnce)
    );
}

#[tokio::test]
async fn equal_rows_of_two_epochs_are_both_kept_and_one_that_cannot_be_stored_is_set_aside() {
    let Site { server, client, .. } = site().await;
    server.sql(&format!("CREATE TABLE t (n Int64, text Enum('a'), at DateTime, CONSTRAINT small CHECK n < 10) {DEDUPLICATING}"));
    let ancient = Reading {
        at: "1900-01-01T00:00:00Z".parse().unwrap(),
        ..reading(4, "a")
    };
    let mut world = World::sqlite().await;
    send(
        &mut world,
        copy_readings,
        client.sink("t"),
        &[reading(1, "a")],
    )
    .await
    .unwrap();
    send(
        &mut world,
        copy_readings,
        client.sink("t"),
        &[reading(1, "a"), reading(2, "b"), reading(30, "a"), ancient],
    )
    .await
    .unwrap();
    assert_eq!(server.sql("SELECT n FROM t"), ["1", "1"]);
    assert_eq!(refused(&world).await.len(), 3);
}

#[tokio::test]
async fn a_table_that_does_not_fit_and_a_wrong_login_are_named() {
    let Site { server, client, .. } = site().await;
    server.sql(&format!(
        "CREATE TABLE t (n UInt64, at Bool, owner String) {DEDUPLICATING}"
    ));
    let sink = async |table| {
        send::<Reading>(
            &mut World::sqlite().await,
            copy_readings,
            client.sink(table),
            &[],
        )
        .await
        .unwrap_err()
    };
    assert_says(
        &sink("t").await,
        &[
            "`n` is an i64 in the row, which UInt64",
            "`text` is a field",
            "`at` is a time",
            "`owner` has no DEFAULT",
        ],
    );
    assert_says(&sink("none").await, &["`none`", "UNKNOWN_TABLE"]);
    assert_says(
        &Fed::by(client.snapshot("t"))
            .await
            .catch_up()
            .await
            .unwrap_err(),
        &[
            "`text` is a field",
            "`at` is a time in the record, and Bool",
        ],
    );

    let error = ClickHouse::connect(&server.url().replace("test-password", "s3cret"))
        .await
        .unwrap_err();
    assert_says(&error, &["config.invalid", "AUTHENTICATION_FAILED"]);
    assert!(!error.to_string().contains("s3cret"));
}

#[tokio::test]
async fn a_row_that_a_view_cannot_take_stops_the_sink_and_repeats_no_other() {
    let Site { server, client, .. } = site().await;
    server.sql(&format!("CREATE TABLE t {READINGS} {DEDUPLICATING}"));
    server.sql(&format!(
        "CREATE MATERIALIZED VIEW v {DEDUPLICATING} AS SELECT intDiv(1, n) AS x FROM t"
    ));
    let mut world = World::sqlite().await;
    for rows in [&[reading(1, ""), reading(0, "")][..], &[]] {
        assert_says(
            &send(&mut world, copy_readings, client.sink("t"), rows)
                .await
                .unwrap_err(),
            &["sink.unusable", "materialized view"],
        );
    }
    assert_eq!(server.sql("SELECT count() = uniqExact(n) FROM t"), ["1"]);
}
