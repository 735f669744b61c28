//! The journal on a promoted standby, and behind PgBouncer.

use std::time::Duration;

use flowx_hosting::Database;
use flowx_tests::{Line, Proxy, TestBouncer, TestPostgres, eventually};

use crate::connections::reply_to;
use crate::support::{World, assert_says, ticks, until};

/// Waits for this many windows, and asserts that each has run once.
async fn has_windows(postgres: &TestPostgres, count: usize) {
    let rows = || postgres.sql("select json from summary").concat();
    until("the windows run", async || rows().len() >= count).await;
    let mut members: Vec<u32> = rows()
        .iter()
        .flat_map(|row| {
            serde_json::from_str::<crate::support::Summary>(row)
                .unwrap()
                .1
        })
        .collect();
    members.sort();
    assert_eq!(members, (0..count as u32 * 10).collect::<Vec<_>>());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_job_goes_on_when_a_standby_is_promoted_behind_the_same_address() {
    let primary = TestPostgres::primary();
    let standby = primary.standby();
    let proxy = Proxy::to(&primary.url());
    primary.sql("alter system set synchronous_standby_names = '*'");
    primary.sql("select pg_reload_conf()");
    let is_synchronous = "select 1 from pg_stat_replication where sync_state = 'sync'";
    eventually("the standby is synchronous", || {
        primary.sql(is_synchronous).pop()
    });
    let mut world = World::postgres(&proxy.url()).await;
    world.config = world.config.lease_ttl(Duration::from_secs(2));
    let job = world.host(ticks).start().await.unwrap();
    world.push(0..35);
    has_windows(&primary, 3).await;

    // The address moves with windows in flight, and before the standby takes writes.
    world.push(35..305);
    proxy.lead_to(&standby.url());
    proxy.set(Line::Down);
    proxy.set(Line::Up);
    world.push(305..405);
    let refused =
        "select 1 from pg_stat_database where datname = current_database() and xact_rollback > 3";
    until("the standby refuses the job", async || {
        !standby.sql(refused).is_empty()
    })
    .await;
    standby.sql("select pg_promote()");
    has_windows(&standby, 40).await;
    job.shutdown().await.unwrap();
    has_windows(&standby, 40).await;
    primary.sql("alter system reset synchronous_standby_names");
    primary.sql("select pg_reload_conf()");
}

#[tokio::test]
async fn the_server_looks_for_a_dead_client_while_a_step_runs() {
    let postgres = TestPostgres::start();
    let world = World::postgres(&postgres.url()).await;
    let setting = "current_setting('client_connection_check_interval')";
    postgres.sql(&format!(
        "alter table summary add setting text default {setting}"
    ));
    world.push([1, 15]);
    world.catch_up(ticks).await.unwrap();
    assert_eq!(postgres.sql("select setting from summary"), [["2s"]]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PgBouncer 1.21 or later: run scripts/test-pgbouncer"]
async fn jobs_hand_over_behind_pgbouncer_in_transaction_mode() {
    let postgres = TestPostgres::primary();
    let bouncer = TestBouncer::before(&postgres, 200);
    let mut world = World::postgres(&bouncer.url()).await;
    world.config = world.config.lease_ttl(Duration::from_secs(2));
    let first = world.host(ticks).start().await.unwrap();
    world.push(0..505);
    has_windows(&postgres, 50).await;

    // The first dies with its lease held, and the second's server connections are then ended under it.
    let second = world.host(ticks).start().await.unwrap();
    world.push(505..1_005);
    drop(first);
    has_windows(&postgres, 100).await;
    world.push(1_005..1_505);
    postgres.set_read_only(false);
    has_windows(&postgres, 150).await;
    second.shutdown().await.unwrap();
    has_windows(&postgres, 150).await;
}

#[tokio::test]
#[ignore = "needs PgBouncer 1.21 or later: run scripts/test-pgbouncer"]
async fn a_wrong_password_or_pgbouncer_setting_is_named() {
    let postgres = TestPostgres::primary();
    let bouncer = TestBouncer::before(&postgres, 0);
    let refused = reply_to(
        &bouncer.url().replace("test-password", "wrong"),
        "select ''",
    )
    .await
    .unwrap_err();
    assert_says(&refused, &["config.invalid", "authentication failed"]);

    // Two clients give their first statements the same name, on the pool's one connection.
    let mut outcomes = Vec::new();
    for _ in 0..8 {
        outcomes.push(
            Database::postgres(&bouncer.url())
                .await
                .unwrap()
                .query("select 1", ())
                .await
                .err(),
        );
    }
    assert_says(
        &outcomes.into_iter().flatten().next().unwrap(),
        &["`max_prepared_statements`"],
    );
}
