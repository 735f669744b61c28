//! What large entries cost Redis: the size of a reply, and the entries that come with a stream's counters.

use std::ops::Range;

use flowx_hosting::source::{Limit, Source};
use flowx_hosting::{Code, Redis};
use flowx_tests::RedisProcess;

use crate::support::Tail;

const MIB: u32 = 1 << 20;

/// Appends each number, padded with this many spaces.
fn add(server: &RedisProcess, numbers: Range<u32>, padding: u32) {
    let script = format!(
        "for n = {}, {} do redis.call('XADD', 's', '*', 'payload', n .. string.rep(' ', {padding})) end",
        numbers.start,
        numbers.end - 1
    );
    server.call::<()>(&["EVAL", &script, "0"]);
}

fn number(server: &RedisProcess, field: &str) -> u64 {
    server.info(field).parse().unwrap()
}

fn replies_cut_off(server: &RedisProcess) -> usize {
    let log = std::fs::read_to_string(server.directory().join("log")).unwrap();
    log.matches("overcoming of output buffer limits").count()
}

/// How often the counters have been asked for.
fn checks(server: &RedisProcess) -> u64 {
    let stats = server.info("cmdstat_xinfo|stream");
    stats
        .strip_prefix("calls=")
        .unwrap()
        .split(',')
        .next()
        .unwrap()
        .parse()
        .unwrap()
}

/// A reader with a host's default limit.
async fn tail_of(redis: &Redis) -> Tail {
    Tail {
        limit: Limit::new(4_096, 2 << 20).with_room_for_next(),
        ..Tail::of(redis, "s").await
    }
}

#[tokio::test]
async fn a_reopened_reader_asks_for_no_more_than_its_limit_in_bytes() {
    let server = RedisProcess::start(&["client-output-buffer-limit normal 8mb 0 0"]);
    let redis = Redis::connect(&server.url()).await.unwrap();
    add(&server, 0..40, 900_000);
    let mut tail = tail_of(&redis).await;
    let mut read = Vec::new();
    while read.len() < 40 {
        read.extend(tail.read().await.unwrap());
        tail.reader = redis.open("s").await.unwrap();
    }
    assert_eq!(read, (0..40).collect::<Vec<_>>());
    assert_eq!(replies_cut_off(&server), 0);
}

#[tokio::test]
async fn pages_shrink_when_redis_cuts_a_reply_off_and_stay_small() {
    let server = RedisProcess::start(&["client-output-buffer-limit normal 1mb 0 0"]);
    let redis = Redis::connect(&server.url()).await.unwrap();
    add(&server, 0..3_000, 0);
    add(&server, 3_000..4_000, 50_000);
    let mut tail = tail_of(&redis).await;
    let mut read = Vec::new();
    while read.len() < 4_000 {
        read.extend(tail.read().await.unwrap());
    }
    assert_eq!(read, (0..4_000).collect::<Vec<_>>());
    assert!(
        (1..20).contains(&replies_cut_off(&server)),
        "{}",
        replies_cut_off(&server)
    );
}

#[tokio::test]
async fn a_huge_entry_at_either_end_is_not_fetched_again_while_the_stream_is_quiet() {
    for (first, last) in [(24 * MIB, 0), (0, 24 * MIB)] {
        let server = RedisProcess::start(&[]);
        let redis = Redis::connect(&server.url()).await.unwrap();
        add(&server, 0..1, first);
        add(&server, 1..2, last);
        let mut tail = tail_of(&redis).await;
        tail.expect(0..2).await;
        let before = number(&server, "total_net_output_bytes");
        for _ in 0..10 {
            assert_eq!(tail.read().await.unwrap(), [0; 0]);
            tail.reader.earliest().await.unwrap();
        }
        assert!(number(&server, "total_net_output_bytes") - before < MIB.into());

        add(&server, 2..3, 0);
        tail.expect(2..3).await;
    }
}

#[tokio::test]
async fn a_backlog_behind_a_huge_first_entry_is_proved_once_and_a_loss_still_shows() {
    let server = RedisProcess::start(&[]);
    let redis = Redis::connect(&server.url()).await.unwrap();
    add(&server, 0..1, 6 * MIB);
    add(&server, 1..2_000, 0);
    let mut tail = Tail::of(&redis, "s").await;
    tail.expect(0..2_000).await;
    assert!(checks(&server) <= 3, "{}", checks(&server));

    add(&server, 2_000..2_100, 0);
    let delete =
        "redis.call('XDEL', 's', redis.call('XREVRANGE', 's', '+', '-', 'COUNT', 99)[99][1])";
    server.call::<()>(&["EVAL", delete, "0"]);
    assert_eq!(tail.read().await.unwrap_err().code(), Some(Code::Trimmed));
}
