//! Real servers for tests and benchmarks.
//!
//! A server comes from `FLOWX_TEST_REDIS_URL` or `FLOWX_TEST_POSTGRES_URL`; else it is started from
//! installed binaries; else it is a container. `FLOWX_TEST_SERVERS=containers` passes over the binaries.

#![allow(clippy::unwrap_used, reason = "a test's set-up has no caller to report to")]

#[cfg(any(doctest, test))]
mod manual;
mod proxy;
mod servers;

pub use proxy::{Line, Proxy};
pub use servers::{TestPostgres, TestRedis};

use std::time::{Duration, Instant};

/// Polls until `check` gives a value. The limit is only there to end a test that would hang.
#[track_caller]
pub fn eventually<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(value) = check() {
            return value;
        }
        assert!(began.elapsed() < Duration::from_secs(90), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Sends a signal, such as `STOP`, to a process that the test started.
pub fn signal(process: u32, name: &str) {
    let sent =
        std::process::Command::new("sh").args(["-c", &format!("kill -s {name} {process}")]).status().unwrap();
    assert!(sent.success(), "cannot send {name} to {process}");
}
