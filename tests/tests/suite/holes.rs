//! Holes that leave no mark in a stream's counters, as `XTRIM … ACKED` makes them from Redis 8.2 on.

use std::ops::Range;

use flowx_hosting::source::Limit;
use flowx_hosting::{Code, Redis};
use flowx_tests::RedisProcess;

use crate::support::{Summary, Tail, World, assert_says, tick, ticks};

/// A server with the stream `s`, in which the entry `n-0` has the number `n`.
struct Stream {
    server: RedisProcess,
    redis: Redis,
}

impl Stream {
    async fn of(numbers: Range<u32>) -> Self {
        let server = RedisProcess::start(&[]);
        let stream = Self {
            redis: Redis::connect(&server.url()).await.unwrap(),
            server,
        };
        stream.add(numbers);
        stream
    }

    fn for_each(&self, numbers: Range<u32>, command: &str) {
        let script = format!(
            "for n = {}, {} do redis.call({command}) end",
            numbers.start,
            numbers.end - 1
        );
        self.server.call::<()>(&["EVAL", &script, "0"]);
    }

    fn add(&self, numbers: Range<u32>) {
        self.for_each(numbers, "'XADD', 's', n .. '-0', 'payload', n");
    }

    /// Leaves the state that such a trim does, on any version of Redis.
    fn punch(&self, numbers: Range<u32>) {
        self.for_each(numbers, "'XDEL', 's', n .. '-0'");
        let hide = "local info = redis.call('XINFO', 'STREAM', 's')
            for at = 1, #info, 2 do info[info[at]] = info[at + 1] end
            redis.call('XSETID', 's', info['last-generated-id'], 'MAXDELETEDID', '0-1')";
        self.server.call::<()>(&["EVAL", hide, "0"]);
    }

    fn trim_below(&self, number: u32) {
        self.server
            .call::<()>(&["XTRIM", "s", "MINID", &number.to_string()]);
    }

    /// A reader that has read up to this number, and knows nothing but its cursor, as after a restart.
    async fn restarted_before(&self, number: u32) -> Tail {
        let mut tail = Tail::of(&self.redis, "s").await;
        while tail.cursor.id.major() + 1 < number.into() {
            tail.limit = Limit::new(
                number as usize - 1 - tail.cursor.id.major() as usize,
                1 << 20,
            );
            tail.read().await.unwrap();
        }
        Tail {
            cursor: tail.cursor,
            ..Tail::of(&self.redis, "s").await
        }
    }

    fn bytes_sent(&self) -> u64 {
        self.server.info("total_net_output_bytes").parse().unwrap()
    }
}

#[tokio::test]
async fn no_window_runs_from_part_of_its_records() {
    let stream = Stream::of(1..1).await;
    let mut world = World::sqlite().await;
    world.config = world
        .config
        .streams(stream.redis.clone())
        .map_stream("ticks", "s")
        .channel_capacity(24);
    let add = |seconds: Range<u32>| {
        for second in seconds {
            let payload = serde_json::to_string(&tick(second, second.into())).unwrap();
            stream
                .server
                .call::<()>(&["XADD", "s", &format!("{second}-0"), "payload", &payload]);
        }
    };
    add(10..25);
    world.catch_up(ticks).await.unwrap();
    add(25..200);
    stream.punch(43..47);
    assert_says(
        &world.catch_up(ticks).await.unwrap_err(),
        &["stream.trimmed", "4 entries were"],
    );
    assert_eq!(
        world.summaries().await,
        [Summary(10, (10..20).collect(), false)]
    );

    flowx_hosting::Admin::new(world.database.clone())
        .accept_loss("test.ticks/ticks")
        .await
        .unwrap();
    world.catch_up(ticks).await.unwrap();
    assert!(
        world
            .summaries()
            .await
            .contains(&Summary(40, vec![40, 41, 42, 47, 48, 49], true))
    );
}

#[tokio::test]
async fn a_hole_ahead_is_found_before_any_page_that_spans_it() {
    // The first has few entries behind its cursor, and the second few ahead.
    for first_unread in [50, 900] {
        let stream = Stream::of(1..1_000).await;
        let mut tail = stream.restarted_before(first_unread).await;
        stream.trim_below(5);
        stream.punch(first_unread + 3..first_unread + 5);
        assert_says(&tail.read().await.unwrap_err(), &["2 entries were trimmed"]);
    }
}

#[tokio::test]
async fn a_deletion_below_an_older_hole_is_found_at_once() {
    let stream = Stream::of(1..1_000).await;
    stream.server.call::<()>(&["XDEL", "s", "900-0"]);
    let mut tail = stream.restarted_before(100).await;
    stream.server.call::<()>(&["XDEL", "s", "102-0"]);
    assert_says(&tail.read().await.unwrap_err(), &["1 entry was trimmed"]);
}

#[tokio::test]
async fn a_hole_behind_the_cursor_is_no_loss_even_if_it_takes_the_cursors_entry() {
    for first_unread in [50, 900] {
        let stream = Stream::of(1..1_000).await;
        let mut tail = stream.restarted_before(first_unread).await;
        stream.punch(10..first_unread);
        tail.expect(first_unread..1_000).await;
    }
}

#[tokio::test]
async fn a_rollback_of_a_trimmed_stream_is_not_taken_for_such_a_hole() {
    let stream = Stream::of(1..301).await;
    stream.trim_below(5);
    let mut tail = Tail::of(&stream.redis, "s").await;
    tail.expect(5..301).await;
    stream.server.call::<()>(&["DEL", "s"]);
    stream.add(1..290);
    stream.trim_below(5);
    stream.add(400..2_000);
    assert_eq!(tail.read().await.unwrap_err().code(), Some(Code::Rewound));
}

#[tokio::test]
async fn whatever_is_removed_meanwhile_a_reader_skips_nothing_and_stops_only_for_a_loss() {
    let stream = Stream::of(1..1).await;
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        stream.server.call::<()>(&["DEL", "s"]);
        let mut end = random.u32(200..600);
        stream.add(1..end);
        let mut tail = Tail::of(&stream.redis, "s").await;
        let mut next = 1;
        let mut has_lost = false;
        while next < end {
            let somewhere = random.u32(1..=next);
            match random.u32(0..40) {
                0..=9 => stream.trim_below(somewhere.min(next / 2)),
                10..=11 => stream.punch(somewhere..next.min(somewhere + 9)),
                12..=13 => {
                    tail = Tail {
                        cursor: tail.cursor,
                        ..Tail::of(&stream.redis, "s").await
                    }
                }
                14..=15 => {
                    stream.add(end..end + 40);
                    end += 40;
                }
                16 => {
                    let unread = random.u32(next..end);
                    stream.punch(unread..unread + 1);
                    has_lost = true;
                }
                _ => {}
            }
            match tail.read().await {
                Ok(numbers) => {
                    let wanted: Vec<u32> = (next..end).take(numbers.len().max(1)).collect();
                    assert_eq!(numbers, wanted, "seed {seed}");
                    next += numbers.len() as u32;
                }
                Err(error) => {
                    assert!(
                        has_lost && error.code() == Some(Code::Trimmed),
                        "seed {seed}: {error}"
                    );
                    break;
                }
            }
        }
    }
}

#[tokio::test]
async fn a_stream_that_is_trimmed_as_it_is_read_is_not_read_twice() {
    let stream = Stream::of(1..60_000).await;
    let mut costs = Vec::new();
    for trims in [false, true] {
        let mut tail = stream.restarted_before(2_000).await;
        tail.limit = Limit::new(2_000, 1 << 20);
        let before = stream.bytes_sent();
        while let Some(last) = tail.read().await.unwrap().pop() {
            if trims {
                stream.trim_below(last - 1_500);
            }
        }
        assert_eq!(tail.cursor.id.major(), 59_999);
        costs.push(stream.bytes_sent() - before);
    }
    assert!(costs[1] < costs[0] + costs[0] / 8, "{costs:?}");
}
