//! Many readers share one `Redis`: its connections, its waker and its thread.

use flowx_hosting::source::Limit;
use flowx_hosting::{Code, Redis};
use flowx_tests::{RedisProcess, TestCluster};
use futures_util::future::join_all;

use crate::support::{Tail, publish, until};

fn count(server: &RedisProcess, field: &str) -> u64 {
    server.info(field).parse().unwrap()
}

async fn share_connections(url: &str, servers: &[&RedisProcess]) {
    let opened = || {
        servers
            .iter()
            .map(|server| count(server, "total_connections_received"))
    };
    let before: Vec<u64> = opened().collect();
    let redis = Redis::connect(url).await.unwrap();
    let keys: Vec<String> = (0..256).map(|lane| format!("s.{lane}")).collect();
    let mut tails = join_all(keys.iter().map(|key| Tail::of(&redis, key))).await;
    for first in [0, 40] {
        for _ in 0..10 {
            tails.iter_mut().for_each(Tail::doze);
        }
        let reading = join_all(tails.iter_mut().map(async |tail| {
            tail.woken().await;
            tail.expect(first..first + 40).await;
        }));
        tokio::join!(
            reading,
            join_all(
                keys.iter()
                    .map(|key| publish(&redis, key, first..first + 40))
            )
        );
        // One more is this test's own.
        let are_few = async || {
            servers
                .iter()
                .all(|server| count(server, "connected_clients") <= 11)
        };
        until("at most ten are open", are_few).await;
    }
    // A stall on a busy machine can cost a connection, but there is never one for each stream.
    let opened: Vec<u64> = opened()
        .zip(before)
        .map(|(now, before)| now - before)
        .collect();
    assert!(opened.iter().all(|opened| *opened < 50), "{opened:?}");

    drop((tails, redis));
    until("they close", async || {
        servers
            .iter()
            .all(|server| count(server, "connected_clients") == 1)
    })
    .await;
}

#[tokio::test]
async fn readers_of_256_streams_share_ten_connections_to_a_server() {
    let server = RedisProcess::start(&[]);
    share_connections(&server.url(), &[&server]).await;
}

#[tokio::test]
async fn readers_of_256_streams_share_ten_connections_to_each_shard() {
    let cluster = TestCluster::start();
    share_connections(&cluster.url(), &cluster.primaries().collect::<Vec<_>>()).await;
}

#[tokio::test]
async fn a_new_wait_interrupts_the_blocked_read_and_a_quiet_stream_is_not_woken() {
    let server = RedisProcess::start(&[]);
    let redis = Redis::connect(&server.url()).await.unwrap();
    let mut quiet = Tail::of(&redis, "quiet").await;
    let mut busy = Tail::of(&redis, "busy").await;
    quiet.doze();
    for number in 0..5 {
        until("the waker blocks", async || {
            count(&server, "blocked_clients") == 1
        })
        .await;
        publish(&redis, "busy", number..number + 1).await;
        busy.woken().await;
        busy.expect(number..number + 1).await;
    }
    // The first call only tries the permission.
    assert!(
        !server
            .info("cmdstat_client|unblock")
            .starts_with("calls=1,")
    );
    assert!(futures_util::FutureExt::now_or_never(quiet.woken()).is_none());
}

#[tokio::test]
async fn readers_that_stop_after_a_read_ahead_hold_up_no_other() {
    let server = RedisProcess::start(&[]);
    let redis = Redis::connect(&server.url()).await.unwrap();
    publish(&redis, "s", 0..100).await;
    let mut stopped = Vec::new();
    for _ in 0..20 {
        stopped.push(Tail::of(&redis, "s").await);
        stopped.last_mut().unwrap().expect(0..16).await;
    }
    until("two have read ahead", async || {
        server.info("cmdstat_xrange").starts_with("calls=22,")
    })
    .await;
    for tail in &mut stopped {
        tail.expect(16..100).await;
    }
}

#[test]
fn connections_outlive_the_runtime_that_first_used_them() {
    let server = RedisProcess::start(&[]);
    let runtime = || {
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap()
    };
    let redis = runtime().block_on(Redis::connect(&server.url())).unwrap();
    let mut tail = runtime().block_on(Tail::of(&redis, "s"));
    let before = count(&server, "total_connections_received");
    for number in 0..5 {
        runtime().block_on(publish(&redis, "s", number..number + 1));
        assert_eq!(runtime().block_on(tail.read()).unwrap(), [number]);
    }
    assert_eq!(count(&server, "total_connections_received"), before + 1);
}

/// A reader that has read the number 0, and for which the waker is blocked.
async fn waiting_alone(server: &RedisProcess, redis: &Redis) -> Tail {
    publish(redis, "s", 0..1).await;
    let mut tail = Tail {
        limit: Limit::new(1024, 1 << 20),
        ..Tail::of(redis, "s").await
    };
    tail.expect(0..1).await;
    tail.doze();
    until("the waker blocks", async || {
        count(server, "blocked_clients") == 1
    })
    .await;
    tail
}

#[tokio::test]
async fn the_wake_brings_a_lone_reader_its_page() {
    let server = RedisProcess::start(&[]);
    let redis = Redis::connect(&server.url()).await.unwrap();
    let mut tail = waiting_alone(&server, &redis).await;
    for numbers in [1..2, 2..3] {
        publish(&redis, "s", numbers.clone()).await;
        tail.woken().await;
        let before = server.info("cmdstat_xrange");
        tail.expect(numbers).await;
        assert_eq!(server.info("cmdstat_xrange"), before);
    }
    publish(&redis, "s", 3..1_000).await;
    tail.woken().await;
    tail.expect(3..1_000).await;
}

#[tokio::test]
async fn a_page_that_the_wake_brings_shows_a_loss_too() {
    let server = RedisProcess::start(&[]);
    let redis = Redis::connect(&server.url()).await.unwrap();
    let mut tail = waiting_alone(&server, &redis).await;
    let add_and_trim =
        "for n = 1, 5 do redis.call('XADD', 's', 'MAXLEN', 3, '*', 'payload', n) end";
    server.call::<()>(&["EVAL", add_and_trim, "0"]);
    tail.woken().await;
    assert_eq!(tail.read().await.unwrap_err().code(), Some(Code::Trimmed));
}

#[tokio::test]
async fn the_wake_brings_no_page_that_is_over_the_limit() {
    let server = RedisProcess::start(&[]);
    let redis = Redis::connect(&server.url()).await.unwrap();
    let mut tail = waiting_alone(&server, &redis).await;
    let add_large = "for n = 1, 20 do redis.call('XADD', 's', '*', 'payload', n .. string.rep(' ', 200000)) end";
    server.call::<()>(&["EVAL", add_large, "0"]);
    tail.woken().await;
    let before = server.info("cmdstat_xrange");
    let first = tail.read().await.unwrap();
    assert_ne!(server.info("cmdstat_xrange"), before);
    assert!(first.starts_with(&[1]) && first.len() < 20, "{first:?}");
    tail.expect(first.len() as u32 + 1..21).await;
}
