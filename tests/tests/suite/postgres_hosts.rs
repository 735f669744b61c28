//! A connection string with several PostgreSQL hosts.

use flowx_hosting::Error;
use flowx_tests::{Line, Proxy, TestPostgres};

use crate::connections::reply_to;
use crate::support::{World, assert_says, ticks, until};

/// libpq's form of a string that lists the servers at these URLs.
fn listing(postgres: &TestPostgres, urls: &[String], more: &str) -> String {
    let port = |url: &String| {
        url.rsplit(':')
            .next()
            .unwrap()
            .split('/')
            .next()
            .unwrap()
            .to_owned()
    };
    let ports: Vec<String> = urls.iter().map(port).collect();
    let hosts = vec!["127.0.0.1"; urls.len()].join(",");
    let database = postgres.sql("select current_database()").concat().concat();
    format!(
        "host={hosts} port={} user=postgres password=test-password dbname={database} {more}",
        ports.join(",")
    )
}

async fn reaches(connection: &str) -> Result<String, Error> {
    reply_to(
        connection,
        "select case when pg_is_in_recovery() then 'standby' else 'primary' end",
    )
    .await
}

#[tokio::test]
async fn the_host_that_suits_target_session_attrs_is_chosen() {
    let primary = TestPostgres::primary();
    let standby = primary.standby();
    let down = Proxy::to(&primary.url());
    down.set(Line::Down);
    let patient = |wanted| format!("connect_timeout=60 target_session_attrs={wanted}");
    for (wanted, servers, reached) in [
        (
            "any",
            [down.url(), standby.url(), primary.url()],
            Ok("primary"),
        ),
        (
            "any",
            [down.url(), standby.url(), down.url()],
            Ok("standby"),
        ),
        (
            "read-write",
            [standby.url(), down.url(), primary.url()],
            Ok("primary"),
        ),
        (
            "primary",
            [standby.url(), down.url(), primary.url()],
            Ok("primary"),
        ),
        (
            "read-only",
            [primary.url(), down.url(), standby.url()],
            Ok("standby"),
        ),
        (
            "standby",
            [primary.url(), down.url(), standby.url()],
            Ok("standby"),
        ),
        (
            "prefer-standby",
            [primary.url(), down.url(), standby.url()],
            Ok("standby"),
        ),
        (
            "prefer-standby",
            [primary.url(), down.url(), down.url()],
            Ok("primary"),
        ),
        (
            "read-write",
            [standby.url(), down.url(), down.url()],
            Err("it is read-only"),
        ),
        (
            "standby",
            [primary.url(), down.url(), down.url()],
            Err("it is a primary"),
        ),
    ] {
        let outcome = reaches(&listing(&primary, &servers, &patient(wanted))).await;
        match reached {
            Ok(role) => assert_eq!(outcome.as_deref(), Ok(role), "{wanted}"),
            Err(cause) => assert_says(&outcome.unwrap_err(), &[cause, "127.0.0.1:"]),
        }
    }
    let wrong = listing(
        &primary,
        &[down.url(), primary.url()],
        "connect_timeout=60 password=wrong",
    );
    assert_says(
        &reaches(&wrong).await.unwrap_err(),
        &["authentication failed"],
    );
}

#[tokio::test]
async fn a_host_that_hangs_is_given_up_for_the_next() {
    let postgres = TestPostgres::primary();
    let hung = Proxy::to(&postgres.url());
    hung.set(Line::Hung);
    let alone = listing(&postgres, &[hung.url()], "connect_timeout=1");
    assert_says(
        &reaches(&alone).await.unwrap_err(),
        &["`connect_timeout`, 1s"],
    );
    let both = listing(&postgres, &[hung.url(), postgres.url()], "");
    until("the second is reached", async || {
        reaches(&both).await.is_ok()
    })
    .await;
}

#[tokio::test]
async fn a_job_follows_a_promotion_to_another_listed_host() {
    let primary = TestPostgres::primary();
    let standby = primary.standby();
    let line = Proxy::to(&primary.url());
    let world = World::postgres(&listing(
        &primary,
        &[standby.url(), line.url()],
        "connect_timeout=60",
    ))
    .await;
    let job = world.host(ticks).start().await.unwrap();
    let windows = |postgres: &TestPostgres| {
        postgres
            .try_sql("select 1 from summary")
            .unwrap_or_default()
            .len()
    };
    world.push(0..35);
    until("the standby has the windows", async || {
        windows(&standby) == 3
    })
    .await;

    line.set(Line::Down);
    standby.sql("select pg_promote()");
    world.push(35..65);
    until("the job goes on", async || windows(&standby) == 6).await;
    job.shutdown().await.unwrap();
}
