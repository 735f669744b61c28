//! Partitioned streams, and nodes that share them.

use std::time::Duration;

use flowx::Reason;
use flowx::prelude::*;
use flowx_engine::trigger::Partitions;
use flowx_hosting::{Admin, Code, Config, Host, Job, Redis, partition};
use flowx_tests::{TestPostgres, TestRedis};

use crate::support::*;

#[derive(Default)]
struct Numbers;

#[capability("test.numbers", version = "1.0.0", effects = none)]
impl Numbers {
    fn add(&self, numbers: &mut Vec<u32>, tick: &Tick) {
        numbers.push(tick.n);
    }

    fn merge(&self, numbers: &mut Vec<u32>, later: Vec<u32>) {
        numbers.extend(later);
    }
}

#[flow("test.ticks", version = "1.0.0", profile = Streaming)]
#[stream_trigger("ticks", partitions = 3, window = "tumbling:10s", lateness = "2s")]
fn folded(flow: Start<Folded<Numbers>>) -> Flow<()> {
    flow.step_with::<Store>(|ctx| {
        let fold: &Folded<Numbers> = ctx.get();
        Summary(
            second_of(fold.window().start()),
            fold.value().clone(),
            fold.window().is_partial(),
        )
    })
    .done()
}

#[flow("test.visits", version = "1.0.0", profile = Streaming)]
#[stream_trigger("ticks", partitions = ByKey(3), key = key, window = "session:5s")]
fn by_key(flow: Start<Folded<Numbers, String>>) -> Flow<()> {
    flow.step_with::<Store>(|ctx| {
        let fold: &Folded<Numbers, String> = ctx.get();
        Summary(
            second_of(fold.window().start()),
            fold.value().clone(),
            false,
        )
    })
    .done()
}

fn push(world: &World, lane: u16, seconds: impl IntoIterator<Item = i64>) {
    for second in seconds {
        let tick = Tick {
            key: "a".into(),
            ..tick(second as u32, second)
        };
        world.streams.push(
            &format!("ticks.{lane}"),
            b"payload",
            &serde_json::to_vec(&tick).unwrap(),
        );
    }
}

async fn close_with_the_slowest(flow: impl flowx::StreamFlow + Copy) {
    let world = World::sqlite().await;
    push(&world, 2, [1, 15, 7, 45]);
    push(&world, 0, [5, 3, 14, 23]);
    world.catch_up(flow).await.unwrap();
    assert_eq!(world.summaries().await, []);
    push(&world, 1, [2, 13]);
    world.catch_up(flow).await.unwrap();
    assert_eq!(world.summaries().await, [whole(0, &[5, 3, 2, 1])]);
    assert!(
        world
            .rejected
            .all()
            .iter()
            .all(|late| (late.position().lane(), late.event_time()) == (2, Some(at(7))))
    );
    assert!(!world.rejected.all().is_empty());
}

#[tokio::test]
async fn a_fold_merges_in_lane_order_when_the_slowest_partition_has_passed() {
    close_with_the_slowest(folded).await;
}

#[tokio::test]
async fn a_batch_is_in_lane_order_and_closes_when_the_slowest_partition_has_passed() {
    close_with_the_slowest(vary(ticks, |trigger| {
        trigger.inputs[0].partitions = Partitions::Any(3)
    }))
    .await;
}

#[tokio::test]
async fn a_merge_that_is_far_behind_reads_its_partials_a_page_at_a_time() {
    let world = World::sqlite().await;
    let many = || {
        vary(folded, |trigger| {
            trigger.inputs[0].partitions = Partitions::Any(70)
        })
    };
    for round in 0..3 {
        (1..70).for_each(|lane| push(&world, lane, [10 * round + 5]));
        world.catch_up(many()).await.unwrap();
    }
    assert_eq!(world.count("select count(*) from flowx_partial").await, 138);
    push(&world, 0, [30]);
    world.catch_up(many()).await.unwrap();
    assert_eq!(
        world.summaries().await,
        [whole(0, &[5; 69]), whole(10, &[15; 69])]
    );
    assert_eq!(world.count("select count(*) from flowx_partial").await, 0);
}

#[tokio::test]
async fn an_idle_partition_does_not_hold_a_fold_open() {
    let world = World::sqlite().await;
    push(&world, 0, [1, 86_400]);
    push(&world, 1, [2]);
    let job = world
        .host(vary(folded, |trigger| {
            trigger.inputs[0].idle = Some(50_000)
        }))
        .start()
        .await
        .unwrap();
    until("the window closes", async || {
        world.summaries().await == [whole(0, &[1, 2])]
    })
    .await;
    job.shutdown().await.unwrap();
}

#[tokio::test]
async fn a_key_in_the_wrong_partition_is_diverted_and_partitions_do_not_wait_for_each_other() {
    let world = World::sqlite().await;
    let own = partition(&"a", 3).unwrap();
    push(&world, own, [1, 3, 20]);
    push(&world, (own + 1) % 3, [2, 50]);
    world.catch_up(by_key).await.unwrap();
    assert_eq!(world.summaries().await, [whole(1, &[1, 3])]);
    assert_eq!(
        world
            .rejected
            .all()
            .iter()
            .map(Rejected::reason)
            .collect::<Vec<_>>(),
        [Reason::WrongPartition; 2]
    );
}

#[tokio::test]
async fn a_changed_count_is_refused_with_the_way_to_cut_over() {
    let world = World::sqlite().await;
    world.catch_up(folded).await.unwrap();
    let refusal = world
        .catch_up(vary(folded, |trigger| {
            trigger.inputs[0].partitions = Partitions::Any(4)
        }))
        .await
        .unwrap_err();
    assert_says(
        &refusal,
        &[
            "stream.declaration_changed",
            "`partitions` was \"3\"",
            "second trigger",
        ],
    );
    assert_eq!(world.count("select count(*) from flowx_lease").await, 4);
}

#[tokio::test(flavor = "multi_thread")]
async fn nodes_level_out_as_they_join_and_leave_without_waiting_for_a_lease_to_expire() {
    let server = TestPostgres::start();
    let world = World::postgres(&server.url()).await;
    let start = async |name: &str| -> Job {
        let config = world
            .config
            .clone()
            .node(name)
            .lease_ttl(Duration::from_secs(3_600));
        let many = vary(folded, |trigger| {
            trigger.inputs[0].partitions = Partitions::Any(119)
        });
        Host::builder(config)
            .subscribe(many, world.rejected.clone())
            .start()
            .await
            .unwrap()
    };
    let level = async |wanted: &[&str]| {
        let shares = "select node || count(*) from flowx.lease where holder is not null group by node order by node";
        until("the nodes are level", async || {
            server
                .try_sql(shares)
                .is_ok_and(|rows| rows.concat() == wanted)
        })
        .await;
    };
    let a = start("a").await;
    level(&["a120"]).await;
    let connections =
        server.sql("select count(*) from pg_stat_activity where datname = current_database()");
    assert!(
        connections[0][0].parse::<u32>().unwrap() <= 12,
        "{connections:?} connections for 120 shares"
    );
    let b = start("b").await;
    let c = start("c").await;
    level(&["a40", "b40", "c40"]).await;
    a.shutdown().await.unwrap();
    level(&["b60", "c60"]).await;

    (0..119).for_each(|lane| push(&world, lane, [1, 12]));
    until("the window closes", async || {
        world.summaries().await == [whole(0, &[1; 119])]
    })
    .await;
    b.shutdown().await.unwrap();
    c.shutdown().await.unwrap();
    level(&[]).await;
    assert_eq!(server.sql("select count(*) from flowx.node"), [["0"]]);
}

#[tokio::test]
async fn one_acceptance_covers_every_partition_that_lost_entries() {
    let world = World::sqlite().await;
    let redis = TestRedis::start();
    let source = Redis::connect(&redis.url()).await.unwrap();
    let config = Config::new()
        .streams(source)
        .journal(world.database.clone())
        .map_stream("ticks", redis.key("ticks"));
    let host = Host::builder(config).subscribe(folded, world.rejected.clone());
    let key = |lane: u16| redis.key(&format!("ticks.{lane}"));
    let add = |second: i64| {
        for lane in 0..3 {
            let payload = serde_json::to_string(&tick(second as u32, second)).unwrap();
            redis.call::<()>(&[
                "XADD",
                &key(lane),
                &format!("{second}-1"),
                "payload",
                &payload,
            ]);
        }
    };
    add(1);
    catch_up(host.clone()).await.unwrap();
    [2, 3, 15, 25].into_iter().for_each(add);
    [0, 2]
        .into_iter()
        .for_each(|lane| redis.call::<()>(&["XTRIM", &key(lane), "MINID", "3"]));
    assert_eq!(
        catch_up(host.clone()).await.unwrap_err().code(),
        Code::Trimmed
    );
    let admin = Admin::new(world.database.clone());
    admin.accept_loss("test.ticks/ticks").await.unwrap();
    catch_up(host).await.unwrap();
    assert_eq!(
        world.summaries().await,
        [
            Summary(0, vec![1, 3, 1, 2, 3, 1, 3], true),
            whole(10, &[15; 3])
        ]
    );
    assert_eq!(
        admin.trim_point(&key(1)).await.unwrap().id.to_string(),
        "25-1"
    );
}

#[tokio::test]
async fn one_acceptance_covers_every_lane_of_a_batch_that_lost_only_its_tail() {
    let world = World::sqlite().await;
    let redis = TestRedis::start();
    let source = Redis::connect(&redis.url()).await.unwrap();
    let config = Config::new()
        .streams(source)
        .journal(world.database.clone())
        .map_stream("ticks", redis.key("ticks"));
    let batched = vary(ticks, |trigger| {
        trigger.inputs[0].partitions = Partitions::Any(2)
    });
    let host = Host::builder(config).subscribe(batched, world.rejected.clone());
    let refill = |seconds: &[i64]| {
        for key in ["ticks.0", "ticks.1"].map(|name| redis.key(name)) {
            redis.call::<()>(&["DEL", &key]);
            for second in seconds {
                let payload = serde_json::to_string(&tick(*second as u32, *second)).unwrap();
                redis.call::<()>(&[
                    "XADD",
                    &key,
                    &at(*second).as_millis().to_string(),
                    "payload",
                    &payload,
                ]);
            }
        }
    };
    refill(&[1, 11, 13, 14]);
    catch_up(host.clone()).await.unwrap();
    refill(&[1, 11, 25]);
    assert_eq!(
        catch_up(host.clone()).await.unwrap_err().code(),
        Code::Rewound
    );
    Admin::new(world.database.clone())
        .accept_loss("test.ticks/ticks")
        .await
        .unwrap();
    catch_up(host).await.unwrap();
    assert_eq!(
        world.summaries().await,
        [whole(0, &[1, 1]), Summary(10, vec![11, 11], true)]
    );
}

#[tokio::test]
async fn the_merge_overflows_rather_than_outgrow_the_resident_limits() {
    let world = World::sqlite().await;
    (1..3).for_each(|lane| push(&world, lane, (0..9).map(|window| 10 * window + 5)));
    world.catch_up(folded).await.unwrap();
    push(&world, 0, [95]);
    let host = Host::builder(world.config.clone().resident_records(5))
        .subscribe(folded, world.rejected.clone());
    assert_eq!(
        catch_up(host).await.unwrap_err().code(),
        Code::WindowOverflow
    );
    world.catch_up(folded).await.unwrap();
    assert_eq!(world.summaries().await.len(), 8);
}

#[tokio::test]
async fn the_merge_goes_on_after_its_own_read_of_the_journal_has_failed() {
    let server = TestPostgres::start();
    let world = World::postgres(&server.url()).await;
    let config = world.config.clone().io_timeout(Duration::from_millis(500));
    let job = Host::builder(config)
        .subscribe(folded, world.rejected.clone())
        .start()
        .await
        .unwrap();
    let token = || {
        server
            .try_sql("select token from flowx.lease where share = -1")
            .unwrap_or_default()
            .concat()
    };
    until("the merge begins", async || token() == ["1"]).await;

    // This lock is in the way of the merge's reads alone, as no lane has closed a window.
    let mut lock = <sqlx::PgConnection as sqlx::Connection>::connect(&server.url())
        .await
        .unwrap();
    sqlx::raw_sql("begin; lock table flowx.partial")
        .execute(&mut lock)
        .await
        .unwrap();
    (0..3).for_each(|lane| push(&world, lane, [5]));
    until("the merge is rebuilt", async || token() != ["1"]).await;
    drop(lock);
    (0..3).for_each(|lane| push(&world, lane, [12]));
    until("the window closes", async || {
        world.summaries().await == [whole(0, &[5; 3])]
    })
    .await;
    job.shutdown().await.unwrap();
}

#[tokio::test]
async fn an_empty_partition_does_not_make_a_whole_backfill_partial() {
    let world = World::sqlite().await;
    let redis = TestRedis::start();
    for second in [1, 11, 21] {
        let id = at(second).as_millis().to_string();
        let payload = serde_json::to_string(&tick(second as u32, second)).unwrap();
        redis.call::<()>(&["XADD", &redis.key("ticks.1"), &id, "payload", &payload]);
    }
    let source = Redis::connect(&redis.url()).await.unwrap();
    let config = Config::new()
        .streams(source)
        .journal(world.database.clone())
        .map_stream("ticks", redis.key("ticks"));
    let backfill = vary(folded, |trigger| trigger.until = Some(at(25).as_micros()));
    catch_up(Host::builder(config).subscribe(backfill, world.rejected.clone()))
        .await
        .unwrap();
    assert_eq!(
        world.summaries().await,
        [
            whole(0, &[1]),
            Summary(10, vec![11], true),
            Summary(20, vec![21], true)
        ]
    );
}
