//! The journal goes back to a backup under a running node.

use flowx::StreamFlow;
use flowx_engine::trigger::Partitions;
use flowx_hosting::Admin;
use flowx_tests::TestPostgres;

use crate::support::*;

const TABLES: [&str; 9] = [
    "summary",
    "flowx.subscription",
    "flowx.lease",
    "flowx.witness",
    "flowx.checkpoint",
    "flowx.segment",
    "flowx.partial",
    "flowx.instance",
    "flowx.log",
];

/// Copies the rows, and not the files. So no connection breaks, and nothing but the rows can tell of a restore.
fn back_up(server: &TestPostgres) {
    let copies = TABLES
        .map(|table| format!("create table \"{table} copy\" as table {table};"))
        .concat();
    server.sql(&format!(
        "begin isolation level repeatable read; {copies} commit"
    ));
}

async fn restore(server: &TestPostgres) {
    let copies = TABLES.map(|table| {
        format!("delete from {table}; insert into {table} overriding system value table \"{table} copy\";")
    });
    let script = format!(
        "begin; lock {} nowait; {} commit",
        TABLES.join(", "),
        copies.concat()
    );
    until("the tables are free", async || {
        server.try_sql(&script).is_ok()
    })
    .await;
}

fn push(world: &World, streams: &[&str], seconds: std::ops::Range<i64>) {
    for (second, stream) in seconds.zip(streams.iter().cycle()) {
        world.streams.push(
            stream,
            b"payload",
            &serde_json::to_vec(&tick(second as u32, second)).unwrap(),
        );
    }
}

async fn has_every_record_once(world: &World, windows: u32) {
    until("every window is there", async || {
        world.summaries().await.len() == windows as usize
    })
    .await;
    let mut counted = members(&world.summaries().await);
    counted.sort();
    assert_eq!(counted, (0..10 * windows).collect::<Vec<_>>());
}

async fn rebuilds(flow: impl StreamFlow, streams: &[&str]) {
    let (log, _guard) = capture_log();
    let server = TestPostgres::start();
    let world = World::postgres(&server.url()).await;
    let job = world.host(flow).start().await.unwrap();
    push(&world, streams, 0..16);
    has_every_record_once(&world, 1).await;
    job.checkpoint().await.unwrap();
    back_up(&server);

    push(&world, streams, 16..36);
    has_every_record_once(&world, 3).await;
    job.checkpoint().await.unwrap();
    restore(&server).await;
    // No record comes, so no commit is due that could notice.
    has_every_record_once(&world, 3).await;
    assert_says(&log(), &["the journal has gone back"]);

    job.checkpoint().await.ok();
    restore(&server).await;
    push(&world, streams, 36..56);
    has_every_record_once(&world, 5).await;
    job.shutdown().await.unwrap();
}

#[tokio::test]
async fn windows_of_records_run_again() {
    rebuilds(ticks, &["ticks"]).await;
}

#[tokio::test]
async fn a_fold_goes_back_to_the_stored_accumulators() {
    rebuilds(folded_ticks, &["ticks"]).await;
}

#[tokio::test]
async fn a_merge_goes_back_with_its_lanes() {
    rebuilds(
        vary(folded_ticks, |trigger| {
            trigger.inputs[0].partitions = Partitions::Any(2)
        }),
        &["ticks.0", "ticks.1"],
    )
    .await;
}

#[tokio::test]
async fn a_subscription_that_the_backup_lacks_begins_again() {
    let server = TestPostgres::start();
    let world = World::postgres(&server.url()).await;
    Admin::new(world.database.clone()).migrate().await.unwrap();
    back_up(&server);
    let job = world.host(ticks).start().await.unwrap();
    push(&world, &["ticks"], 0..26);
    has_every_record_once(&world, 2).await;
    restore(&server).await;
    has_every_record_once(&world, 2).await;
    job.shutdown().await.unwrap();
}
