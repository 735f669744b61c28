//! Runs each example of the connectors' pages. `build.rs` takes them from there, and one that is not run is dead code.
//!
//! They read variables and use the working directory, so the test runs them in a second process.

use std::env::{current_exe, var};
use std::fs;
use std::process::Command;
use std::time::Duration;

use flowx_hosting::*;
use flowx_tests::{TestClickHouse, TestPostgres, duckdb, free_port};
use tokio::net::TcpListener;

use super::mock::{Mock, answer};
use super::*;

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

include!(concat!(env!("OUT_DIR"), "/examples.rs"));

/// The record and the row of every example.
#[derive(Debug, Clone, PartialEq, Event, Serialize, Deserialize, JsonSchema)]
struct Sale {
    #[serde(rename = "$change", skip_serializing)]
    #[allow(dead_code)]
    change: Option<String>,
    id: i64,
    region: String,
    #[event_time]
    at: EventTime,
}

#[flow("test.examples", version = "1.0.0", profile = Streaming)]
#[stream_trigger("sales")]
fn pass_on(flow: Start<Cut<Sale>>) -> Flow<()> {
    flow.send("results", |values| {
        Vec::from_iter(values.get::<Cut<Sale>>().iter().cloned())
    })
    .done()
}

const SALE: &str = r#"{"id":1,"region":"north","at":"2026-01-31T12:00:00Z"}"#;

/// Runs a flow on an example's feed until it has given the one sale. `meanwhile` runs once the job has started.
async fn read(
    example: impl AsyncFn(Config) -> Outcome<Config>,
    meanwhile: impl Future<Output = impl Sized>,
) {
    let mut world = World::sqlite().await;
    let results = Ledger::two_phase();
    world.config = example(world.config)
        .await
        .unwrap()
        .sink("results", results.clone());
    let job = world.host(pass_on).start().await.unwrap();
    let _kept = meanwhile.await;
    until("the sale is read", async || {
        !job.stopped().is_empty() || !results.book().rows.is_empty()
    })
    .await;
    job.shutdown().await.unwrap();
    assert_eq!(results.book().rows, [SALE]);
}

/// Sends the one sale to an example's sink.
async fn write(example: impl AsyncFn(Config) -> Outcome<Config>) {
    let mut world = World::sqlite().await;
    world.config = example(world.config).await.unwrap();
    world.streams.push("sales", b"payload", SALE.as_bytes());
    world.catch_up(pass_on).await.unwrap();
    assert_eq!(refused(&world).await.len(), 0);
}

fn port_of(variable: &str) -> u16 {
    var(variable)
        .unwrap()
        .rsplit(':')
        .next()
        .unwrap()
        .parse()
        .unwrap()
}

/// Each sink writes what the feed of the same system then reads.
async fn run_examples() {
    fs::create_dir("exports").unwrap();
    fs::write(
        "exports/january.csv",
        "id,region,amount,at\n1,north,19.99,2026-01-31T12:00:00Z\n",
    )
    .unwrap();
    std::thread::spawn(connectors_connectors::run)
        .join()
        .unwrap();
    assert_eq!(
        duckdb("select region, day, amount::float from 'totals/*.parquet'"),
        [["north", "2026-01-31 00:00:00+00", "19.99"]]
    );
    read(connectors_your_own_feed, async {}).await;

    read(files_reading_files, async {}).await;
    write(files_writing_files).await;
    assert_eq!(
        duckdb("select id, region, date from 'archive/**/*.parquet'"),
        [["1", "north", "2026-01-31"]]
    );
    read(files_watching_a_folder, async {
        fs::rename("archive", "incoming").unwrap()
    })
    .await;

    write(postgresql_writing_to_a_table).await;
    read(postgresql_polling_a_table, async {}).await;
    let database = Database::postgres(&var("FLOWX_POSTGRES_CONNECTION_SHOP").unwrap())
        .await
        .unwrap();
    database
        .setup("alter table sales replica identity full")
        .await
        .unwrap();
    read(postgresql_following_changes, async {}).await;

    write(clickhouse_writing).await;
    read(clickhouse_a_snapshot, async {}).await;
    read(clickhouse_polling, async {}).await;

    let mock = Mock::at(port_of("SALES_URL"), None, |_| {
        answer(200, &[], &format!("{{\"items\":[{SALE}]}}"))
    })
    .await;
    write(http_webhooks).await;
    assert_eq!(mock.requests.all()[0].body, SALE);
    read(http_polling, async {}).await;
    let token = format!("Bearer {}", var("TOKEN").unwrap());
    let headers = [
        ("content-type", "application/json"),
        ("authorization", &token),
    ];
    read(
        http_an_endpoint,
        endpoint::post(&var("LISTEN_AT").unwrap(), &headers, SALE),
    )
    .await;
    let listener = TcpListener::bind(("127.0.0.1", port_of("SOCKET_URL")))
        .await
        .unwrap();
    read(http_websocket, async {
        let mut socket = websocket::accept(&listener).await;
        websocket::say(&mut socket, format!("{{\"data\":{SALE}}}")).await;
        socket
    })
    .await;
}

#[tokio::test]
async fn every_example_runs_from_its_page() {
    const SECOND_PROCESS: &str = "FLOWX_TEST_RUNS_EXAMPLES";
    if var(SECOND_PROCESS).is_ok() {
        return Box::pin(run_examples()).await;
    }
    let postgres = TestPostgres::logical();
    let clickhouse = TestClickHouse::start();
    let page = include_str!("../../../../docs/clickhouse.md");
    clickhouse.sql(
        page.split("```sql\n")
            .nth(1)
            .unwrap()
            .split("```")
            .next()
            .unwrap(),
    );
    let directory = tempfile::tempdir().unwrap();
    let run = Command::new(current_exe().unwrap())
        .args([
            "--exact",
            "connectors::examples::every_example_runs_from_its_page",
        ])
        .current_dir(&directory)
        .env(SECOND_PROCESS, "1")
        .env_remove("FLOWX_POSTGRES_CONNECTION")
        .env_remove("FLOWX_REDIS_CONNECTION")
        .env("FLOWX_POSTGRES_CONNECTION_SHOP", postgres.url())
        .env("FLOWX_CLICKHOUSE_CONNECTION", clickhouse.url())
        .env("SALES_URL", format!("http://127.0.0.1:{}", free_port()))
        .env("SOCKET_URL", format!("ws://127.0.0.1:{}", free_port()))
        .env("LISTEN_AT", format!("127.0.0.1:{}", free_port()))
        .envs([
            ("TOKEN", "0123456789abcdef"),
            ("WEBHOOK_SECRET", "fedcba9876543210"),
        ])
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&run.stdout);
    assert!(
        run.status.success() && said.contains("1 passed"),
        "{said}{}",
        String::from_utf8_lossy(&run.stderr)
    );
}
