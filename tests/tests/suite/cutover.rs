//! A new subscription takes up where an old one's windows ended, and each record counts in exactly one of them.

use flowx::prelude::*;
use flowx::{Reason, StreamFlow};
use flowx_engine::trigger::{Partitions, StartAt, Trigger};
use flowx_hosting::{Admin, Code, Redis};
use flowx_tests::{TestPostgres, TestRedis};

use crate::support::*;

fn window(window: &'static str) -> impl Fn(&mut Trigger) {
    move |trigger| trigger.shape = shape(window)
}

fn after_ticks(window: &'static str) -> impl Fn(&mut Trigger) {
    move |trigger| {
        trigger.name = "new".into();
        trigger.start = StartAt::After("ticks".into());
        trigger.shape = shape(window);
    }
}

fn partial(start: i64, members: &[u32]) -> Summary {
    Summary(start, members.to_vec(), true)
}

#[flow("test.ticks", version = "2.0.0", profile = Streaming)]
#[stream_trigger("ticks", window = "tumbling:5s", name = "new", start = After("ticks"))]
fn shorter(flow: Start<WindowBatch<Tick>>) -> Flow<()> {
    flow.step::<Summarise>().step::<Store>().done()
}

#[tokio::test]
async fn the_open_windows_go_to_the_new_subscription_and_the_old_one_is_retired() {
    let world = World::sqlite().await;
    // The old window took 11 although it came after 18, and so must the new one.
    world.push([1, 10, 9, 18, 11, 2]);
    world.catch_up(ticks).await.unwrap();
    world.push([3, 19, 20]);
    world.catch_up(shorter).await.unwrap();
    world.catch_up(shorter).await.unwrap();
    assert_eq!(
        world.summaries().await,
        [
            whole(0, &[1, 9]),
            whole(10, &[10, 11]),
            whole(15, &[18, 19])
        ]
    );
    let late: Vec<_> = world
        .rejected
        .all()
        .iter()
        .map(|record| (second_of(record.event_time().unwrap()), record.reason()))
        .collect();
    assert_eq!(late, [(2, Reason::Late), (3, Reason::Late)]);

    let admin = Admin::new(world.database.clone());
    assert_eq!(admin.status(None).await.unwrap().subscriptions.len(), 1);
    assert_eq!(
        admin.trim_point("ticks").await.unwrap().held_by,
        "test.ticks/new"
    );
    assert_says(
        &world.catch_up(ticks).await.unwrap_err(),
        &["stream.declaration_changed", "\"new\" has taken over"],
    );
}

#[tokio::test]
async fn a_window_that_begins_before_the_cut_is_partial() {
    let world = World::sqlite().await;
    world.push([1, 12]);
    world.catch_up(ticks).await.unwrap();
    world.push([25, 31, 62]);
    world
        .catch_up(vary(ticks, after_ticks("tumbling:30s")))
        .await
        .unwrap();
    assert_eq!(
        world.summaries().await,
        [whole(0, &[1]), partial(0, &[12, 25]), whole(30, &[31])]
    );
}

/// Runs one flow and window over the first half of a disordered stream, and another over the rest.
async fn counts_each_record_once(
    old: (impl StreamFlow + Copy, &'static str),
    new: (impl StreamFlow + Copy, &'static str),
    lanes: u16,
) {
    let world = World::sqlite().await;
    let partitions = if lanes == 1 {
        Partitions::Whole
    } else {
        Partitions::Any(lanes)
    };
    let seconds: Vec<i64> = (0..40)
        .flat_map(|n| [3 * n + 1, 3 * n])
        .filter(|second| second % 25 < 18)
        .collect();
    let push = |seconds: &[i64]| {
        for second in seconds {
            let stream = if lanes == 1 {
                "ticks".into()
            } else {
                format!("ticks.{}", second % i64::from(lanes))
            };
            world.streams.push(
                &stream,
                b"payload",
                &serde_json::to_vec(&tick(*second as u32, *second)).unwrap(),
            );
        }
    };
    let over = |change: Box<dyn Fn(&mut Trigger)>| {
        move |trigger: &mut Trigger| {
            change(trigger);
            trigger.inputs[0].partitions = partitions;
        }
    };
    push(&seconds[..33]);
    world
        .catch_up(vary(old.0, over(Box::new(window(old.1)))))
        .await
        .unwrap();
    let counted_by_old = std::collections::BTreeSet::from_iter(members(&world.summaries().await));
    world
        .database
        .execute("delete from summary", ())
        .await
        .unwrap();
    // Nothing new arrives before the handover, so whatever the old trigger runs in it is counted below.
    let new = vary(new.0, over(Box::new(after_ticks(new.1))));
    world.catch_up(new).await.unwrap();
    push(&seconds[33..]);
    push(&[1_000, 1_001]);
    world.catch_up(new).await.unwrap();

    let mut counted = members(&world.summaries().await);
    counted.extend(&counted_by_old);
    counted.sort();
    let mut wanted: Vec<u32> = seconds.iter().map(|second| *second as u32).collect();
    wanted.sort();
    assert!(
        !counted_by_old.is_empty() && world.rejected.all().is_empty(),
        "{}",
        old.1
    );
    assert_eq!(counted, wanted, "{}", old.1);
}

#[tokio::test]
async fn each_record_counts_once_for_every_shape() {
    for old in ["tumbling:10s", "hopping:20s/10s", "session:3s"] {
        for new in ["tumbling:7s", "tumbling:1m", "session:4s"] {
            counts_each_record_once((ticks, old), (ticks, new), 1).await;
            counts_each_record_once((folded_ticks, old), (folded_ticks, new), 1).await;
        }
    }
}

#[tokio::test]
async fn each_record_counts_once_across_partitions_and_from_records_to_a_fold_and_back() {
    for lanes in [1, 2] {
        counts_each_record_once(
            (ticks, "tumbling:10s"),
            (folded_ticks, "tumbling:7s"),
            lanes,
        )
        .await;
        counts_each_record_once(
            (folded_ticks, "tumbling:10s"),
            (ticks, "tumbling:7s"),
            lanes,
        )
        .await;
        counts_each_record_once(
            (folded_ticks, "tumbling:10s"),
            (folded_ticks, "tumbling:7s"),
            lanes,
        )
        .await;
    }
}

#[tokio::test]
async fn windows_that_ran_past_the_old_checkpoint_do_not_run_again() {
    let world = World::sqlite().await;
    world.catch_up(ticks).await.unwrap();
    world
        .database
        .setup("create table earlier as select * from flowx_checkpoint")
        .await
        .unwrap();
    world.push([1, 12, 22]);
    world.catch_up(ticks).await.unwrap();
    // As after a crash, in which the first window finished and the second did not begin.
    let crash = "delete from flowx_checkpoint; insert into flowx_checkpoint select * from earlier; delete from flowx_log;
        delete from flowx_instance where window_end = (select max(window_end) from flowx_instance); delete from summary where json like '[10,%'";
    world.database.setup(crash).await.unwrap();
    world.push([26]);
    world.catch_up(shorter).await.unwrap();
    world.push([30]);
    world.catch_up(shorter).await.unwrap();
    assert_eq!(
        world.summaries().await,
        [
            whole(0, &[1]),
            whole(10, &[12]),
            whole(20, &[22]),
            whole(25, &[26])
        ]
    );
}

#[tokio::test]
async fn a_fold_whose_records_are_trimmed_ends_its_open_windows() {
    let mut world = World::sqlite().await;
    let redis = TestRedis::start();
    let key = redis.key("ticks");
    let streams = Redis::connect(&redis.url()).await.unwrap();
    world.config = world
        .config
        .streams(streams.clone())
        .map_stream("ticks", &key);
    let add = |seconds: &[i64]| {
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
    };
    add(&[1, 12, 13]);
    world.catch_up(folded_ticks).await.unwrap();
    assert_eq!(
        Admin::new(world.database.clone())
            .trim(&streams, &key)
            .await,
        Ok(2)
    );
    let new = vary(folded_ticks, after_ticks("tumbling:20s"));
    world.catch_up(new).await.unwrap();
    add(&[14, 41, 62]);
    world.catch_up(new).await.unwrap();
    assert_eq!(
        world.summaries().await,
        [
            whole(0, &[1]),
            partial(0, &[14]),
            partial(10, &[12, 13]),
            whole(40, &[41])
        ]
    );
}

#[tokio::test]
async fn a_rolling_deploy_takes_over_when_the_old_hosts_stop() {
    let server = TestPostgres::start();
    let world = World::postgres(&server.url()).await;
    let old = world.host(ticks).start().await.unwrap();
    world.push([1, 12]);
    until("the old one has run", async || {
        world.summaries().await.len() == 1
    })
    .await;
    let new = [
        world.host(shorter).start().await.unwrap(),
        world.host(shorter).start().await.unwrap(),
    ];
    until("the new ones are ready", async || {
        new.iter().all(|job| job.monitor().is_ready())
    })
    .await;
    world.push([22]);
    until("the old one has gone on", async || {
        world.summaries().await.len() == 2
    })
    .await;
    old.shutdown().await.unwrap();
    world.push([26, 30]);
    until("the new one has run", async || {
        world.summaries().await.len() >= 4
    })
    .await;
    assert_eq!(
        world.summaries().await,
        [
            whole(0, &[1]),
            whole(10, &[12]),
            whole(20, &[22]),
            whole(25, &[26])
        ]
    );
}

#[tokio::test]
async fn a_new_name_over_history_has_to_say_where_it_starts() {
    let world = World::sqlite().await;
    world.push([1, 12]);
    world.catch_up(ticks).await.unwrap();
    let named = |start: StartAt| {
        vary(ticks, move |trigger| {
            trigger.name = "new".into();
            trigger.start = start.clone();
        })
    };
    for start in [StartAt::Unstated, StartAt::After("tciks".into())] {
        let error = world.catch_up(named(start)).await.unwrap_err();
        assert_says(
            &error,
            &[
                "stream.declaration_changed",
                "`start = After(\"ticks\")`",
                "`start = Earliest`",
            ],
        );
    }
    assert_eq!(world.summaries().await.len(), 1);
    world.catch_up(named(StartAt::Earliest)).await.unwrap();
    assert_eq!(world.summaries().await.len(), 2);
}

#[flow("test.pair", version = "1.0.0", profile = Streaming)]
#[stream_trigger("ticks", window = "tumbling:10s")]
#[stream_trigger("ticks", window = "tumbling:5s", name = "beside")]
fn pair(flow: Start<WindowBatch<Tick>>) -> Flow<()> {
    flow.step::<Summarise>().step::<Store>().done()
}

#[tokio::test]
async fn a_new_journal_has_no_history_to_refuse_or_to_take_over() {
    for is_pair in [false, true] {
        let world = World::sqlite().await;
        world.push([1, 12]);
        if is_pair {
            world.catch_up(pair).await
        } else {
            world.catch_up(shorter).await
        }
        .unwrap();
        assert_eq!(
            members(&world.summaries().await),
            vec![1; 1 + usize::from(is_pair)]
        );
    }
}

#[tokio::test]
async fn a_cut_in_other_times_is_refused() {
    let world = World::sqlite().await;
    world.catch_up(ticks).await.unwrap();
    let shifted = vary(shorter, |trigger| {
        trigger.inputs[0].clock.offset = 1_000_000
    });
    let error = world.catch_up(shifted).await.unwrap_err();
    assert_eq!(error.code(), Code::DeclarationChanged);
    assert_says(&error, &["cannot take over", "`clock_offset`"]);
}

fn named_after(
    name: &'static str,
    old: &'static str,
    window: &'static str,
) -> impl Fn(&mut Trigger) {
    move |trigger| {
        trigger.name = name.into();
        trigger.start = StartAt::After(old.into());
        trigger.shape = shape(window);
    }
}

async fn twice(flow: impl StreamFlow + Copy) {
    let world = World::sqlite().await;
    world.push([1, 11, 12, 21, 23]);
    world.catch_up(flow).await.unwrap();
    // The minute that the second trigger has open begins before its own cut.
    world
        .catch_up(vary(flow, after_ticks("tumbling:1m")))
        .await
        .unwrap();
    world.push([25, 70]);
    world
        .catch_up(vary(flow, named_after("third", "new", "tumbling:30s")))
        .await
        .unwrap();
    assert_eq!(members(&world.summaries().await), [1, 21, 23, 25, 11, 12]);
}

#[tokio::test]
async fn a_second_cutover_keeps_the_cut_of_the_first() {
    twice(ticks).await;
    twice(folded_ticks).await;
}

#[tokio::test]
async fn a_record_that_the_old_trigger_diverted_does_not_count_in_the_new_one() {
    let world = World::sqlite().await;
    world.push([1]);
    let long = Tick {
        key: "k".repeat(200),
        ..tick(2, 2)
    };
    world
        .streams
        .push("ticks", b"payload", &serde_json::to_vec(&long).unwrap());
    world
        .catch_up(vary(ticks, |trigger| trigger.inputs[0].max_record = 200))
        .await
        .unwrap();
    world.push([30]);
    world.catch_up(shorter).await.unwrap();
    assert_eq!(world.summaries().await, [whole(0, &[1])]);
}

#[tokio::test]
async fn a_refused_cutover_leaves_its_name_free() {
    let world = World::sqlite().await;
    world.push([1, 12]);
    world.catch_up(ticks).await.unwrap();
    world
        .catch_up(vary(shorter, |trigger| trigger.inputs[0].clock.offset = 1))
        .await
        .unwrap_err();
    world.catch_up(shorter).await.unwrap();
}

#[tokio::test]
async fn a_subscription_that_never_took_over_cannot_be_followed() {
    let world = World::sqlite().await;
    let old = world.host(ticks).start().await.unwrap();
    world.push([1, 12]);
    until("the old one has run", async || {
        world.summaries().await.len() == 1
    })
    .await;
    let waiting = world.host(shorter).start().await.unwrap();
    until("the new one is in the journal", async || {
        waiting.monitor().is_ready()
    })
    .await;
    waiting.shutdown().await.unwrap();
    old.shutdown().await.unwrap();

    let third = vary(ticks, named_after("third", "new", "tumbling:2s"));
    assert_says(
        &world.catch_up(third).await.unwrap_err(),
        &["has not begun to read", "After(\"ticks\")"],
    );
    assert_eq!(world.summaries().await.len(), 1);
}

#[tokio::test]
async fn a_paused_subscription_with_windows_to_finish_is_refused_with_the_way_on() {
    let world = World::sqlite().await;
    world.push([1]);
    world
        .catch_up(vary(ticks, window("session:5s")))
        .await
        .unwrap();
    Admin::new(world.database.clone())
        .pause("test.ticks/ticks")
        .await
        .unwrap();
    assert_says(
        &world.catch_up(shorter).await.unwrap_err(),
        &["`flowx resume test.ticks/ticks`"],
    );
}
