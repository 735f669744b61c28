//! A Redis replica is read while it follows its primary, and is an outage when it does not.

use flowx_hosting::Redis;
use flowx_hosting::status::{Reason, State};
use flowx_tests::RedisProcess;

use crate::support::{Tail, World, assert_says, publish, ticks, until};

fn demote(server: &RedisProcess, under: &RedisProcess) {
    server.call::<()>(&["REPLICAOF", "127.0.0.1", &under.port().to_string()]);
}

#[tokio::test]
async fn a_demoted_server_that_is_cut_off_blocks_the_job_until_it_is_a_primary_again() {
    let server = RedisProcess::start(&[]);
    let mut world = World::sqlite().await;
    world.config = world
        .config
        .streams(Redis::connect(&server.url()).await.unwrap());
    let job = world.host(ticks).start().await.unwrap();
    let is_down = async || {
        let status = &job.status().await.subscriptions[0];
        status.waiting_for.reason == Reason::SourceDown && status.state == State::Blocked
    };

    // This one refuses the replica's login.
    let other = RedisProcess::start(&["requirepass x"]);
    demote(&server, &other);
    until("the source is down", is_down).await;
    let reads = || server.info("cmdstat_xrange");
    for _ in 0..3 {
        let before = reads();
        until("it tries again", async || reads() != before).await;
        assert!(is_down().await);
    }
    server.call::<()>(&["REPLICAOF", "NO", "ONE"]);
    until("the source is back", async || !is_down().await).await;
}

#[tokio::test]
async fn a_replica_shows_silence_and_loss_only_while_it_follows_its_primary() {
    let primary = RedisProcess::start(&["repl-diskless-sync-delay 0"]);
    let replica = RedisProcess::start(&["user ann on >x ~* +xinfo +xrange +xread +multi +exec"]);
    demote(&replica, &primary);
    let source = Redis::connect(&primary.url()).await.unwrap();
    publish(&source, "s", 0..5).await;
    replica.catch_up_with(&primary);
    let tail_at = async |url: String| Tail::of(&Redis::connect(&url).await.unwrap(), "s").await;

    let mut tail = tail_at(replica.url()).await;
    tail.expect(0..5).await;
    assert_eq!(tail.read().await.unwrap(), [0; 0]);
    let mut restricted = Tail {
        cursor: tail.cursor,
        ..tail_at(replica.url().replace("//", "//ann:x@")).await
    };
    assert_says(
        &restricted.read().await.unwrap_err(),
        &["replica", "grant this user INFO"],
    );

    replica.fall_behind(&primary);
    publish(&source, "s", 5..9).await;
    let mut ahead = tail_at(primary.url()).await;
    ahead.expect(0..9).await;
    for cursor in [tail.cursor, ahead.cursor] {
        let error = Tail {
            cursor,
            ..tail_at(replica.url()).await
        }
        .read()
        .await
        .unwrap_err();
        assert_eq!(error.code(), None);
        assert_says(&error, &[&replica.address(), "cut off from its primary"]);
    }
}
