//! A Redis primary and its replica under three sentinels, for a test.

use super::RedisProcess;
use crate::eventually;

/// The sentinels call the primary `main`, and ask clients for the password `watch&ward`.
pub struct TestSentinels {
    /// The first primary.
    pub primary: RedisProcess,
    /// Its replica.
    pub replica: RedisProcess,
    /// The sentinels.
    pub sentinels: [RedisProcess; 3],
}

impl TestSentinels {
    /// Starts them all.
    pub fn start() -> Self {
        let primary = RedisProcess::start(&["repl-diskless-sync-delay 0"]);
        let replica = RedisProcess::start(&[&format!("replicaof 127.0.0.1 {}", primary.port())]);
        replica.catch_up_with(&primary);
        let monitor = format!("sentinel monitor main 127.0.0.1 {} 2", primary.port());
        let sentinel =
            |()| RedisProcess::start_with(&[&monitor, "requirepass watch&ward"], &["--sentinel"]);
        Self {
            sentinels: [(); 3].map(sentinel),
            primary,
            replica,
        }
    }

    /// The URL that lists all three.
    pub fn url(&self) -> String {
        let addresses = self
            .sentinels
            .each_ref()
            .map(RedisProcess::address)
            .join(",");
        format!("redis+sentinel://{addresses}/main?sentinel_password=watch%26ward")
    }

    /// Has the last sentinel promote the replica, with whatever that has.
    pub fn fail_over(&self) {
        let url = format!("redis://:watch%26ward@{}", self.sentinels[2].address());
        let mut sentinel = redis::Client::open(url).unwrap().get_connection().unwrap();
        let mut ask = |question| {
            redis::cmd("SENTINEL")
                .arg(question)
                .arg("main")
                .query(&mut sentinel)
        };
        eventually("the sentinel knows a replica to promote", || {
            ask("FAILOVER").ok()
        });
        eventually("the sentinel names the replica", || {
            let (_, port): (String, u16) =
                redis::from_redis_value(ask("GET-MASTER-ADDR-BY-NAME").ok()?).ok()?;
            (port == self.replica.port()).then_some(())
        });
    }
}
