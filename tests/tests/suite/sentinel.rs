//! Sentinel: the reader follows the election, and no former primary.

use flowx_hosting::{Code, Redis};
use flowx_tests::{RedisProcess, TestSentinels};

use crate::connections::refusal_by_redis;
use crate::support::{Tail, assert_says, publish, until};

async fn reading() -> (TestSentinels, Redis, Tail) {
    let servers = TestSentinels::start();
    let redis = Redis::connect(&servers.url()).await.unwrap();
    publish(&redis, "s", 0..20).await;
    let mut tail = Tail::of(&redis, "s").await;
    tail.expect(0..20).await;
    servers.replica.catch_up_with(&servers.primary);
    (servers, redis, tail)
}

async fn fails(tail: Tail, says: &str) -> Tail {
    let tail = tokio::sync::Mutex::new(tail);
    let has_failed = async || {
        tail.lock()
            .await
            .read()
            .await
            .is_err_and(|error| error.to_string().contains(says))
    };
    until(says, has_failed).await;
    tail.into_inner()
}

#[tokio::test]
async fn a_failover_is_followed_although_the_old_primary_never_hears_of_it() {
    let (servers, redis, mut tail) = reading().await;
    servers.primary.call::<()>(&[
        "ACL",
        "SETUSER",
        "default",
        "-slaveof",
        "-replicaof",
        "-client",
    ]);
    servers.sentinels[0].signal("KILL");
    tail.doze();
    servers.fail_over();
    servers
        .replica
        .call::<()>(&["XADD", "s", "*", "payload", "20"]);
    tail.expect(20..21).await;
    publish(&redis, "s", 21..40).await;
    tail.expect(21..40).await;
    assert_eq!(
        (
            &*servers.primary.info("role"),
            servers.primary.call(&["XLEN", "s"])
        ),
        ("master", 20)
    );
}

#[tokio::test]
async fn a_failover_that_lost_entries_is_reported() {
    let (servers, redis, mut tail) = reading().await;
    servers.replica.fall_behind(&servers.primary);
    publish(&redis, "s", 20..25).await;
    tail.expect(20..25).await;
    servers.fail_over();
    assert_eq!(tail.next().await.unwrap_err().code(), Some(Code::Rewound));
    publish(&redis, "s", 25..60).await;
    assert_eq!(tail.next().await.unwrap_err().code(), Some(Code::Rewound));
}

#[tokio::test]
async fn a_primary_that_is_demoted_or_that_too_few_sentinels_confirm_is_not_read() {
    let (servers, redis, tail) = reading().await;
    // A server that refuses the replica's login, so that the demoted one keeps its data.
    let other = RedisProcess::start(&["requirepass x"]);
    servers
        .primary
        .call::<()>(&["REPLICAOF", "127.0.0.1", &other.port().to_string()]);
    let mut tail = fails(tail, "no longer the primary").await;
    servers.primary.call::<()>(&["REPLICAOF", "NO", "ONE"]);
    publish(&redis, "s", 20..21).await;
    tail.expect(20..21).await;

    servers.sentinels[..2]
        .iter()
        .for_each(|sentinel| sentinel.signal("KILL"));
    fails(tail, "1 of 3 sentinels answer").await;
}

#[tokio::test]
async fn the_documented_sentinel_permissions_suffice() {
    let servers = TestSentinels::start();
    let address = servers.sentinels[0].address();
    let mut sentinel = redis::Client::open(format!("redis://:watch%26ward@{address}")).unwrap();
    let rule = "SETUSER ann on >x +sentinel|master +sentinel|get-master-addr-by-name";
    redis::cmd("ACL")
        .arg(rule.split(' ').collect::<Vec<_>>())
        .exec(&mut sentinel)
        .unwrap();
    let url = format!("redis+sentinel://{address}/main/2?sentinel_user=ann&sentinel_password=x");
    publish(&Redis::connect(&url).await.unwrap(), "s", 0..1).await;
    assert!(servers.primary.info("db2").starts_with("keys=1,"));
}

#[tokio::test]
async fn a_mistake_in_the_url_is_named() {
    let servers = TestSentinels::start();
    let url = servers.url();
    let sentinel = servers.sentinels[0].address();
    for (url, says) in [
        (url.replace("/main", "/other"), "No such master"),
        (
            url.replace("watch%26ward", "hunter2"),
            "`sentinel_password`",
        ),
        (
            url.replace("//", "//ann:hunter2@"),
            "check its user, password",
        ),
        (
            format!("redis://:watch%26ward@{sentinel}"),
            "write `redis+sentinel://",
        ),
        (
            format!("redis+sentinel://{}/main", servers.primary.address()),
            "not a sentinel",
        ),
        (
            format!(
                "{},{}",
                servers.primary.address(),
                servers.replica.address()
            ),
            "not part of a cluster",
        ),
    ] {
        let error = refusal_by_redis(&url).await;
        assert_says(&error, &["config.invalid", says]);
        assert!(!error.to_string().contains("hunter2"), "{error}");
    }
}
