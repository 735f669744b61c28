//! Runs the package's pytest suites on the library that Cargo has just built, and a Python flow beside Rust ones.
//!
//! `PYTEST_ADDOPTS='-k NAME'` picks among pytest's tests.

#![allow(clippy::unwrap_used, reason = "a test that cannot run has failed")]

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use flowx::prelude::*;
use flowx_hosting::{Config, Database, Host, Producer, Redis, RejectedTable, Sql};
use flowx_tests::{TestKafka, TestPostgres, TestRedis, eventually};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const CRATE: &str = env!("CARGO_MANIFEST_DIR");

static SITE: LazyLock<PathBuf> = LazyLock::new(flowx_tests::python_package);

fn python() -> Command {
    let mut python = flowx_tests::python();
    python
        .env("PYTHONPATH", &*SITE)
        .env("PYTHONDONTWRITEBYTECODE", "1")
        .current_dir(CRATE);
    python
}

fn assert_succeeds(command: &mut Command) {
    let run = command.output().unwrap();
    let [out, errors] = [&run.stdout, &run.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(run.status.success(), "{out}\n{errors}");
}

fn pytest(folder: &str) -> Command {
    let mut pytest = python();
    pytest.args(["-m", "pytest", "--quiet", "-p", "no:cacheprovider", folder]);
    pytest
}

#[test]
fn the_tests_that_need_no_server_pass() {
    assert_succeeds(&mut pytest("tests/embedded"));
}

#[test]
fn the_tests_on_servers_pass() {
    let postgres = TestPostgres::start();
    let redis = TestRedis::private();
    let kafka = TestKafka::shared();
    kafka.create("python.tallies", 1, &[]);
    let mut pytest = pytest("tests/servers");
    pytest
        .env("TEST_POSTGRES", postgres.url())
        .env("TEST_REDIS", redis.url())
        .env("TEST_KAFKA", kafka.url());
    assert_succeeds(&mut pytest);
}

#[derive(Event, Serialize, Deserialize, JsonSchema)]
struct Sale {
    #[event_time]
    at: EventTime,
    cents: i64,
}

macro_rules! totals {
    ($($name:ident $event:literal)*) => {$(
        #[derive(Event, Serialize, Deserialize, JsonSchema)]
        #[event($event, version = "1.0.0")]
        struct $name {
            #[event_time]
            at: EventTime,
            cents: i64,
        }
    )*};
}

totals! { Minute "sales.minute" Hour "sales.hour" }

#[flow("sales.per-minute", version = "1.0.0", profile = Streaming)]
#[stream_trigger("sales", window = "tumbling:1m", parallelism = 8)]
fn per_minute(flow: Start<WindowBatch<Sale>>) -> Flow<()> {
    flow.emit::<Minute>(|values| {
        let sales = values.get::<WindowBatch<Sale>>();
        let cents = sales.iter().map(|sale| sale.cents).sum();
        Minute {
            at: sales.window().start(),
            cents,
        }
    })
    .done()
}

#[derive(Default)]
struct KeepDay;

#[capability("sales.keep-day", version = "1.0.0", effects = transactional)]
impl KeepDay {
    async fn run(&self, hours: &WindowBatch<Hour>, tx: &mut Sql) -> Result<(), StepError> {
        let cents: i64 = hours.iter().map(|hour| hour.cents).sum();
        tx.execute("insert into day values ($1, $2)", (hours.len(), cents))
            .await?;
        Ok(())
    }
}

#[flow("sales.per-day", version = "1.0.0", profile = Streaming)]
#[stream_trigger("sales.hour", window = "tumbling:1d")]
fn per_day(flow: Start<WindowBatch<Hour>>) -> Flow<()> {
    flow.step::<KeepDay>().done()
}

/// Minutes in Rust feed hours in Python, which feed days in Rust.
#[tokio::test(flavor = "multi_thread")]
async fn python_and_rust_flows_feed_each_other_on_one_journal() {
    const MIDNIGHT: i64 = 1_767_225_600_000_000;
    const TEN_MINUTES: i64 = 600_000_000;
    let postgres = TestPostgres::start();
    let redis = TestRedis::private();
    postgres.sql("create table day (hours bigint, cents bigint)");
    let journal = Database::postgres(&postgres.url()).await.unwrap();
    let config = Config::new()
        .streams(Redis::connect(&redis.url()).await.unwrap())
        .journal(journal);

    let mut hours = python();
    hours
        .arg("tests/servers/hours.py")
        .env("FLOWX_POSTGRES_CONNECTION", postgres.url())
        .env("FLOWX_REDIS_CONNECTION", redis.url());
    let mut hours = Killed(hours.spawn().unwrap());
    let rejected = || RejectedTable::new(&config).unwrap();
    let host = Host::builder(config.clone())
        .subscribe(per_minute, rejected())
        .subscribe(per_day, rejected());
    let job = host.start().await.unwrap();

    // Two days, and enough of a third to close them.
    let mut producer = Producer::new(&config, "sales").unwrap();
    for number in 0..2 * 144 + 18 {
        let at = EventTime::from_micros(MIDNIGHT + number * TEN_MINUTES);
        producer.send(&Sale { at, cents: number }).await.unwrap();
    }
    producer.flush().await.unwrap();

    let days = eventually("two days are stored", || {
        assert_eq!(
            hours.0.try_wait().unwrap(),
            None,
            "the Python flow has ended"
        );
        Some(postgres.sql("select hours, cents from day order by cents"))
            .filter(|days| days.len() >= 2)
    });
    let [first, second] = [0..144, 144..288].map(|numbers| numbers.sum::<i64>().to_string());
    assert_eq!(days, [["24", &first], ["24", &second]]);
    flowx_tests::signal(hours.0.id(), "TERM");
    assert!(hours.0.wait().unwrap().success());
    job.shutdown().await.unwrap();
}

struct Killed(std::process::Child);

impl Drop for Killed {
    fn drop(&mut self) {
        _ = self.0.kill();
    }
}
