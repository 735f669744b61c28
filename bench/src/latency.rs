//! From the closing record's `XADD` to the committed result, at 10,000 records a second.

use std::thread::JoinHandle;
use std::time::{Duration, Instant, SystemTime};

use flowx::EventTime;
use flowx_hosting::Database;
use flowx_tests::{TestPostgres, eventually};
use realtime_stream::telemetry::STREAM;

use crate::child::Workload;
use crate::report::{Runs, row};
use crate::rows::Bench;
use crate::stream::FIRST_MILLIS;

/// Ten records go out each millisecond, and a window has a hundred. With fewer windows, the few that
/// open connections would be the whole p99.
const WINDOWS: i64 = 2_000;

fn now_micros() -> i64 {
    EventTime::from(SystemTime::now()).as_micros()
}

/// The p99 and the median, in milliseconds.
fn latencies(bench: &Bench) -> (f64, f64) {
    let postgres = bench.postgres.sibling();
    bench.redis.call::<()>(&["FLUSHALL"]);
    let _child = Workload::Live.spawn(&bench.redis, &postgres, 0);
    eventually("the host reads", || {
        postgres
            .try_sql("select 1 from flowx.checkpoint")
            .ok()?
            .pop()
    });

    let listener = watch(&postgres);
    let mut connection = bench.redis.connection();
    let began = Instant::now();
    let mut sent = Vec::new();
    for tick in 0..WINDOWS * 10 + 10 {
        std::thread::sleep(Duration::from_millis(tick as u64).saturating_sub(began.elapsed()));
        let mut commands = redis::pipe();
        for record in tick * 10..tick * 10 + 10 {
            let payload = format!(
                r#"{{"device_id":"dev-0001","temperature_c":21.5,"event_time":{}}}"#,
                FIRST_MILLIS + record * 600
            );
            commands
                .cmd("XADD")
                .arg(&[STREAM, "*", "payload", &payload])
                .ignore();
        }
        // With ten seconds of lateness, record 17 of a window closes the one before.
        sent.extend((tick > 10 && tick % 10 == 1).then(now_micros));
        commands.exec(&mut connection).unwrap();
    }
    let millis = delays(listener, &sent);
    assert_eq!(
        postgres.sql("select count(*), min(readings), max(readings) from telemetry_aggregate"),
        [[&WINDOWS.to_string(), "100", "100"]]
    );
    millis
}

/// Notes when each window's row is committed, by a notification, which is delivered only then.
fn watch(postgres: &TestPostgres) -> JoinHandle<Vec<(usize, i64)>> {
    postgres.sql(
        "create function announce() returns trigger language plpgsql as $$ begin perform pg_notify('stored', extract(epoch from new.window_start)::bigint::text); return null; end $$;
         create trigger announce after insert on telemetry_aggregate for each row execute function announce()",
    );
    let url = postgres.url();
    let (ready, is_ready) = std::sync::mpsc::channel();
    let listener = std::thread::spawn(move || listen(&url, &ready));
    is_ready.recv().unwrap();
    listener
}

#[tokio::main(flavor = "current_thread")]
async fn listen(url: &str, ready: &std::sync::mpsc::Sender<()>) -> Vec<(usize, i64)> {
    let mut listener = sqlx::postgres::PgListener::connect(url).await.unwrap();
    listener.listen("stored").await.unwrap();
    ready.send(()).unwrap();
    let mut seen = Vec::new();
    while seen.len() < WINDOWS as usize {
        let start: i64 = listener.recv().await.unwrap().payload().parse().unwrap();
        seen.push((((start - FIRST_MILLIS / 1_000) / 60) as usize, now_micros()));
    }
    seen
}

/// The p99 and the median of one durable commit and one Redis round trip, in milliseconds, at the windows' pace and seen by the same listener, so that servers wake from sleep too.
#[tokio::main(flavor = "current_thread")]
async fn paced_floor(bench: &Bench) -> (f64, f64) {
    let postgres = bench.postgres.sibling();
    postgres.sql("create table telemetry_aggregate (window_start timestamptz primary key)");
    let database = Database::postgres(&postgres.url()).await.unwrap();
    let listener = watch(&postgres);
    let mut connection = bench.redis.connection();
    let mut sent = Vec::new();
    for window in 0..WINDOWS {
        tokio::time::sleep(Duration::from_millis(9)).await;
        sent.push(now_micros());
        redis::cmd("PING").exec(&mut connection).unwrap();
        database
            .execute(
                "insert into telemetry_aggregate values ($1)",
                (EventTime::from_millis(FIRST_MILLIS + window * 60_000),),
            )
            .await
            .unwrap();
    }
    delays(listener, &sent)
}

fn delays(listener: JoinHandle<Vec<(usize, i64)>>, sent: &[i64]) -> (f64, f64) {
    let seen = listener.join().unwrap().into_iter();
    let millis: Runs = seen
        .map(|(window, seen)| (seen - sent[window]) as f64 / 1e3)
        .collect();
    (millis.quantile(0.99), millis.median())
}

pub fn measure(bench: &Bench) {
    let runs = bench.repeat(|| {
        let (bare_p99, bare_p50) = paced_floor(bench);
        let (p99, p50) = latencies(bench);
        [bare_p99, bare_p50, p99, p50]
    });
    let [bare_p99, bare_p50, p99, p50] =
        std::array::from_fn(|figure| runs.iter().map(|run| run[figure]).collect::<Runs>());
    let spelt =
        |p99: &Runs, p50: &Runs| format!("p99 {:.2} ms, p50 {:.2} ms", p99.median(), p50.median());
    row(
        "Closing record to committed result",
        spelt(&p99, &p50),
        format!("a commit and a round trip: {}", spelt(&bare_p99, &bare_p50)),
        &p99.over(&bare_p99),
        "every count".into(),
    );
}
