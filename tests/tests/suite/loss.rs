//! On a real Redis, loss is loud, harmless trimming is not loss, and partial windows are marked.

use flowx_engine::trigger::StartAt;
use flowx_hosting::{Admin, Redis};
use flowx_tests::TestRedis;

use crate::support::{Summary, World, assert_says, at, shape, tick, ticks, until, vary, whole};

struct Stream {
    world: World,
    redis: TestRedis,
    key: String,
}

fn id(second: i64) -> String {
    format!("{}-0", at(second).as_millis())
}

impl Stream {
    /// Each tick arrives as it happens.
    async fn of(seconds: impl IntoIterator<Item = i64>) -> Self {
        Self::on(TestRedis::start(), seconds).await
    }

    async fn on(redis: TestRedis, seconds: impl IntoIterator<Item = i64>) -> Self {
        let mut world = World::sqlite().await;
        let key = redis.key("ticks");
        world.config = world
            .config
            .streams(Redis::connect(&redis.url()).await.unwrap())
            .map_stream("ticks", &key)
            .channel_capacity(24);
        let stream = Self { world, redis, key };
        stream.add(seconds);
        stream
    }

    fn add(&self, seconds: impl IntoIterator<Item = i64>) {
        for second in seconds {
            self.command(&[
                "XADD",
                &id(second),
                "payload",
                &serde_json::to_string(&tick(second as u32, second)).unwrap(),
            ]);
        }
    }

    fn command(&self, words: &[&str]) {
        self.redis
            .call::<()>(&[&words[..1], &[&self.key[..]], &words[1..]].concat());
    }

    /// Each window's start and number of records, with a `?` if it is partial.
    async fn windows(&self) -> Vec<String> {
        let brief = |Summary(start, members, partial): Summary| {
            format!(
                "{start}:{}{}",
                members.len(),
                if partial { "?" } else { "" }
            )
        };
        self.world
            .summaries()
            .await
            .into_iter()
            .map(brief)
            .collect()
    }

    fn admin(&self) -> Admin {
        Admin::new(self.world.database.clone())
    }
}

#[tokio::test]
async fn every_kind_of_loss_stops_the_subscription_with_its_code_and_count() {
    let cases: [(&[&str], std::ops::Range<i64>, &[&str]); 7] = [
        (
            &["XTRIM", "MINID", &id(22)],
            0..0,
            &["stream.trimmed", "2 entries were"],
        ),
        (
            &["XTRIM", "MAXLEN", "0"],
            0..0,
            &["stream.trimmed", "30 entries were"],
        ),
        (&["XDEL", &id(40)], 0..0, &["stream.trimmed"]),
        (&["DEL"], 0..0, &["stream.rewound", "does not exist"]),
        (&["DEL"], 0..10, &["stream.rewound", "ends before"]),
        (&["DEL"], 60..160, &["stream.rewound"]),
        (&["DEL"], 5..90, &["stream.rewound"]),
    ];
    for (damage, refill, says) in cases {
        let stream = Stream::of(0..25).await;
        stream.world.catch_up(ticks).await.unwrap();
        stream.add(25..50);
        stream.command(damage);
        stream.add(refill.clone());
        let error = stream
            .world
            .catch_up(ticks)
            .await
            .expect_err(&format!("{damage:?} {refill:?}"));
        assert_says(&error, &[says, &["accept-loss"]].concat());
        assert!(
            stream
                .windows()
                .await
                .iter()
                .all(|window| window.ends_with(":10")),
            "no window ran from part of its records"
        );
    }
}

#[tokio::test]
async fn a_running_subscription_notices_a_recreated_stream() {
    let stream = Stream::of(0..15).await;
    let job = stream.world.host(ticks).start().await.unwrap();
    until("it has read", async || stream.windows().await.len() == 1).await;
    stream.command(&["DEL"]);
    assert_says(&job.wait().await.unwrap_err(), &["stream.rewound"]);
}

#[tokio::test]
async fn an_accepted_loss_is_recorded_and_marks_the_windows_affected() {
    let cases: [(&[&str], &[&str]); 3] = [
        (
            &["XTRIM", "MINID", &id(33)],
            &["0:10", "10:10", "30:7?", "40:10", "50:10"],
        ),
        (
            &["XDEL", &id(36)],
            &["0:10", "10:10", "20:10?", "30:9?", "40:10?", "50:10"],
        ),
        (&["DEL"], &["0:10", "10:10", "40:5?", "50:10?"]),
    ];
    for (damage, wanted) in cases {
        let stream = Stream::of(0..25).await;
        stream.world.catch_up(ticks).await.unwrap();
        assert_says(
            &stream
                .admin()
                .accept_loss("test.ticks/ticks")
                .await
                .unwrap_err(),
            &["admin.refused"],
        );
        stream.add(25..45);
        stream.command(damage);
        stream.add(45..65);
        stream.world.catch_up(ticks).await.unwrap_err();

        stream
            .admin()
            .accept_loss("test.ticks/ticks")
            .await
            .unwrap();
        stream.world.catch_up(ticks).await.unwrap();
        assert_eq!(stream.windows().await, wanted, "{damage:?}");
        assert_eq!(
            stream
                .world
                .count("select count(*) from flowx_operation where action = 'accept-loss'")
                .await,
            1
        );

        stream.command(&["XTRIM", "MAXLEN", "1"]);
        stream
            .world
            .catch_up(ticks)
            .await
            .expect_err("an acceptance covers one loss");
    }
}

#[tokio::test]
async fn trimming_to_the_safe_id_of_all_subscriptions_loses_nothing() {
    let stream = Stream::of(0..45).await;
    let longer = || {
        vary(ticks, |trigger| {
            trigger.name = "longer".into();
            trigger.shape = shape("tumbling:30s");
            trigger.start = StartAt::Earliest;
        })
    };
    stream.world.catch_up(ticks).await.unwrap();
    stream.world.catch_up(longer()).await.unwrap();
    let point = stream.admin().trim_point(&stream.key).await.unwrap();
    assert_eq!(
        (point.id.to_string(), &point.held_by[..]),
        (id(29), "test.ticks/longer")
    );
    assert_eq!(
        stream
            .admin()
            .trim(
                &Redis::connect(&stream.redis.url()).await.unwrap(),
                &stream.key
            )
            .await,
        Ok(29)
    );

    stream.add([62]);
    stream.world.catch_up(ticks).await.unwrap();
    stream.world.catch_up(longer()).await.unwrap();
    assert_eq!(
        stream.windows().await,
        ["0:10", "0:30", "10:10", "20:10", "30:10", "30:15", "40:5"]
    );
}

#[tokio::test]
async fn what_was_removed_before_the_subscription_began_is_no_loss() {
    let stream = Stream::of(0..45).await;
    stream.command(&["XTRIM", "MINID", &id(8)]);
    stream.command(&["XDEL", &id(35)]);
    stream.world.catch_up(ticks).await.unwrap();
    stream.add([52]);
    stream.world.catch_up(ticks).await.unwrap();
    // A trimmed entry could have been up to `max_ahead` past its arrival, and so in window 10.
    assert_eq!(
        stream.windows().await,
        ["0:2?", "10:10?", "20:10", "30:9", "40:5"]
    );
}

#[tokio::test]
async fn start_and_until_bound_a_backfill() {
    let stream = Stream::of(0..60).await;
    let backfill = || {
        vary(ticks, |trigger| {
            trigger.start = StartAt::At(at(13).as_micros());
            trigger.until = Some(at(45).as_micros());
        })
    };
    for _ in 0..2 {
        stream
            .world
            .host(backfill())
            .start()
            .await
            .unwrap()
            .wait()
            .await
            .unwrap();
        assert_eq!(stream.windows().await, ["10:7?", "20:10", "30:10", "40:5?"]);
    }
}

#[tokio::test]
async fn start_latest_skips_history_once() {
    let stream = Stream::of(0..13).await;
    let latest = || vary(ticks, |trigger| trigger.start = StartAt::Latest);
    stream.world.catch_up(latest()).await.unwrap();
    stream.add([13, 20, 32]);
    stream.world.catch_up(latest()).await.unwrap();
    assert_eq!(
        stream.world.summaries().await,
        [Summary(10, vec![13], true), whole(20, &[20])]
    );
}

#[tokio::test]
async fn a_key_that_is_not_a_stream_stops_the_subscription() {
    let stream = Stream::of([]).await;
    stream.command(&["SET", "text"]);
    assert_says(
        &stream.world.catch_up(ticks).await.unwrap_err(),
        &["stream.unusable", "not a stream"],
    );
}

#[tokio::test]
async fn a_failover_that_loses_only_the_tail_is_reported_at_a_restart_and_can_be_accepted() {
    for (refill, wanted) in [
        (0..0, &["0:10", "10:10"][..]),
        (40..53, &["0:10", "10:10", "20:3?", "40:10?"]),
    ] {
        let stream = Stream::of(0..28).await;
        stream.world.catch_up(ticks).await.unwrap();
        stream.command(&["DEL"]);
        stream.add((0..23).chain(refill));
        assert_says(
            &stream.world.catch_up(ticks).await.unwrap_err(),
            &["stream.rewound", &id(27)],
        );

        stream
            .admin()
            .accept_loss("test.ticks/ticks")
            .await
            .unwrap();
        stream.world.catch_up(ticks).await.unwrap();
        assert_eq!(stream.windows().await, wanted);
        assert!(
            stream.world.rejected.all().is_empty(),
            "what survived is not late"
        );
    }
}

#[tokio::test]
async fn without_arrival_times_a_hole_far_ahead_still_marks_its_window() {
    let stream = Stream::of(0..5).await;
    let untimed = || vary(ticks, |trigger| trigger.inputs[0].max_ahead = None);
    stream.world.catch_up(untimed()).await.unwrap();
    stream.add(5..55);
    stream.command(&["XDEL", &id(33)]);
    stream.world.catch_up(untimed()).await.unwrap_err();
    stream
        .admin()
        .accept_loss("test.ticks/ticks")
        .await
        .unwrap();
    stream.world.catch_up(untimed()).await.unwrap();
    assert_eq!(stream.windows().await[3..], ["30:9?", "40:10"]);
}

#[tokio::test]
async fn a_finished_backfill_needs_no_entries_and_a_future_start_takes_none() {
    let stream = Stream::of(0..20).await;
    let backfill = || vary(ticks, |trigger| trigger.until = Some(at(10).as_micros()));
    stream.world.catch_up(backfill()).await.unwrap();
    stream.command(&["XTRIM", "MAXLEN", "1"]);
    stream.world.catch_up(backfill()).await.unwrap();

    let ahead = || {
        vary(ticks, |trigger| {
            trigger.name = "ahead".into();
            trigger.start = StartAt::At(flowx_spec::MAX_TIME);
        })
    };
    stream.world.catch_up(ahead()).await.unwrap();
    stream.add([20, 40]);
    stream.world.catch_up(ahead()).await.unwrap();
    assert_eq!(stream.windows().await, ["0:10?"]);
}

#[tokio::test]
async fn a_full_redis_can_still_be_drained() {
    let stream = Stream::on(TestRedis::private(), 0..35).await;
    stream
        .redis
        .call::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
    stream.world.catch_up(ticks).await.unwrap();
    assert_eq!(stream.windows().await, ["0:10", "10:10", "20:10"]);
}

#[tokio::test]
async fn payloads_that_look_like_the_protocol_mislead_no_read() {
    let stream = Stream::on(TestRedis::private(), []).await;
    stream.redis.call::<()>(&[
        "ACL", "SETUSER", "reader", "on", ">x", "~*", "+xinfo", "+xrange", "+xread", "+multi",
        "+exec",
    ]);
    for second in 0..60 {
        stream.add([second]);
        let decoy = "\r\n$3\r\n1-1\r\n*2\r\n$7\r\npayload\r\n$5\r\n+PONG";
        stream.command(&["XADD", &id(second).replace("-0", "-1"), "payload", decoy]);
    }
    stream.world.catch_up(ticks).await.unwrap();
    assert_eq!(
        (
            stream.windows().await.concat(),
            stream.world.rejected.all().len()
        ),
        ("0:1010:1020:1030:1040:10".into(), 60)
    );

    // This user may not PING, so its replies end in an error instead.
    let mut world = World::sqlite().await;
    let restricted = Redis::connect(&stream.redis.url().replace("redis://", "redis://reader:x@"))
        .await
        .unwrap();
    world.config = world
        .config
        .streams(restricted)
        .map_stream("ticks", &stream.key);
    world.catch_up(ticks).await.unwrap();
    assert_eq!(world.summaries().await, stream.world.summaries().await);
}
