//! Real servers for tests and benchmarks.
//!
//! A server comes from `FLOWX_TEST_REDIS_URL` or `FLOWX_TEST_POSTGRES_URL`; else it is started from
//! installed binaries; else it is a container. `FLOWX_TEST_SERVERS=containers` passes over the binaries.
//! Clusters, sentinels, standbys and servers with options of their own always come from installed binaries.
//! Kafka always comes from `scripts/kafka`, and ClickHouse's engine from `scripts/python`.

#![allow(
    clippy::unwrap_used,
    reason = "a test's set-up has no caller to report to"
)]

mod browser;
#[cfg(any(doctest, test))]
mod manual;
mod proxy;
mod python;
mod servers;

pub use browser::chromium;
use flowx::Page;
use flowx_engine::capability::erased::Provided;
use flowx_engine::intake::Decoded;
use flowx_engine::rules::Rules;
use flowx_engine::windowing::registration::Registration;
use flowx_engine::windowing::{Checkpoint, Load, Resident, Scan, ScanSetup, Segment};
pub use proxy::{Line, Proxy};
pub use python::{duckdb, python, python_package};
pub use servers::{
    RedisProcess, TestAuthority, TestBouncer, TestClickHouse, TestCluster, TestKafka, TestPostgres,
    TestRedis, TestSentinels, free_port,
};

use std::time::{Duration, Instant};

/// Polls until `check` gives a value. The limit is only there to end a test that would hang.
#[track_caller]
pub fn eventually<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(value) = check() {
            return value;
        }
        assert!(
            began.elapsed() < Duration::from_secs(90),
            "gave up waiting until {what}"
        );
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Sends a signal, such as `STOP`, to a process that the test started.
pub fn signal(process: u32, name: &str) {
    let sent = std::process::Command::new("sh")
        .args(["-c", &format!("kill -s {name} {process}")])
        .status()
        .unwrap();
    assert!(sent.success(), "cannot send {name} to {process}");
}

/// The scan of a subscription with one share, with no limits. Its stages and fold must need no providing.
pub fn unlimited_scan(
    registration: &Registration,
    checkpoint: Checkpoint,
    stored: Vec<Segment>,
) -> Box<dyn Scan> {
    let unlimited = Load {
        records: usize::MAX,
        bytes: usize::MAX,
    };
    let setup = ScanSetup {
        ids: Default::default(),
        share: registration.shares().remove(0),
        checkpoint,
        stored,
        provided: Provided::new(),
        resident: Resident::new(unlimited).into(),
        ahead: unlimited,
    };
    registration.scan(setup).unwrap()
}

/// Decodes a page of a trigger's first input. Its stages must need no providing.
pub fn decoded(registration: &Registration, page: Page) -> Decoded {
    let decoder = registration.decoder(0, &Provided::new()).unwrap();
    decoder.decode(page, Rules::of(&registration.trigger, 0))
}
