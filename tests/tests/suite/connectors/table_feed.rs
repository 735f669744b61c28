//! A polled PostgreSQL table as a feed.

use std::time::Duration;

use flowx_hosting::testkit::{FeedFixture, check_feed};
use flowx_hosting::{Postgres, TableFeed};
use flowx_tests::TestPostgres;
use sqlx::{Connection, Executor, PgConnection};

use super::*;

const TABLE: &str = "create table t (n bigserial primary key, text text not null default '', at timestamptz not null default now())";

async fn polled(server: &TestPostgres, table: &str, column: &str) -> TableFeed {
    let postgres = Postgres::connect(&server.url()).await.unwrap();
    postgres
        .poll(table, column)
        .every(Duration::from_millis(10))
}

/// A transaction that has run these statements, and stays open.
pub(super) async fn open_transaction(
    server: &TestPostgres,
    statements: &'static str,
) -> PgConnection {
    let mut connection = PgConnection::connect(&server.url()).await.unwrap();
    connection.execute("begin").await.unwrap();
    connection.execute(sqlx::raw_sql(statements)).await.unwrap();
    connection
}

/// Waits until a feed has found transactions to wait for.
async fn until_it_waits(server: &TestPostgres, kind: &str) {
    let waiting = format!(
        "select 1 from pg_stat_activity where datname = current_database() and query like 'select * from (select%{kind}%'"
    );
    until("the feed waits", async || !server.sql(&waiting).is_empty()).await;
}

struct Tables(TestPostgres);

impl FeedFixture for Tables {
    type Feed = TableFeed;

    async fn feed(&self, place: &str) -> TableFeed {
        self.0
            .sql(&format!("create table {place} (n bigint primary key)"));
        polled(&self.0, place, "n").await
    }

    async fn add(&self, place: &str, numbers: &[u64]) {
        self.0.sql(&format!(
            "insert into {place} select unnest(array{numbers:?})"
        ));
    }
}

#[tokio::test]
async fn it_passes_the_conformance_suite() {
    check_feed(&Tables(TestPostgres::start())).await;
}

#[tokio::test]
async fn a_row_whose_transaction_commits_late_is_not_missed() {
    let server = TestPostgres::logical();
    server.sql(TABLE);
    let fed = Fed::by(polled(&server, "t", "n").await).await;
    let mut drawn = open_transaction(&server, "select nextval('t_n_seq')").await;
    let mut prepared = open_transaction(&server, "insert into t default values").await;
    let _reader = open_transaction(&server, "select * from t").await;
    server.sql("insert into t default values");
    let job = fed.start().await;

    until_it_waits(&server, "pg_locks").await;
    prepared
        .execute("prepare transaction 'late'")
        .await
        .unwrap();
    drawn
        .execute("insert into t (n) values (1); commit")
        .await
        .unwrap();
    until_it_waits(&server, "pg_prepared_xacts").await;
    server.sql("commit prepared 'late'");
    fed.until_it_has(&[1, 2, 3]).await;
    job.shutdown().await.unwrap();
}

#[tokio::test]
async fn a_time_from_a_transaction_that_writes_late_is_not_missed_and_one_from_the_future_waits() {
    let server = TestPostgres::start();
    server.sql(TABLE);
    let fed = Fed::by(polled(&server, "t", "at").await).await;
    let mut early = open_transaction(&server, "select 1").await;
    // These have one time, and are more than a page.
    server.sql("insert into t (n) select generate_series(2, 2500); insert into t (n, at) values (0, now() + '1 hour')");
    let job = fed.start().await;

    until_it_waits(&server, "pg_locks").await;
    early
        .execute("insert into t (n) values (1); commit")
        .await
        .unwrap();
    until("the rows are sent", async || fed.numbers().len() >= 2500).await;
    server.sql("insert into t (n) values (2501)");
    until("the last is sent", async || fed.numbers().contains(&2501)).await;
    job.shutdown().await.unwrap();
    let mut numbers = fed.numbers();
    numbers.sort_unstable();
    assert_eq!(numbers, Vec::from_iter(1..=2501));
}

#[tokio::test]
async fn a_sequence_that_has_gone_back_stops_the_feed_and_deleted_rows_do_not() {
    let server = TestPostgres::start();
    server.sql(&format!(
        "{TABLE}; insert into t (text) values ('a'), ('b'), ('c')"
    ));
    let fed = Fed::by(polled(&server, "t", "n").await).await;
    fed.catch_up().await.unwrap();
    server.sql("delete from t");
    fed.catch_up().await.unwrap();
    server.sql("truncate t restart identity; insert into t default values");
    assert_says(
        &fed.catch_up().await.unwrap_err(),
        &["stream.rewound", "has gone back"],
    );
    fed.accept_loss().await;
    assert_eq!(fed.catch_up().await.unwrap(), [1, 2, 3, 1]);
}

#[tokio::test]
async fn a_table_or_a_column_that_would_give_wrong_records_is_refused() {
    let server = TestPostgres::start();
    server.sql("create table t (n bigserial, maybe bigint, name text not null, at boolean); create table u (n bigserial, text text, at date)");
    server.sql("alter sequence u_n_seq cache 10; create table w (like u including defaults)");
    for (table, column, parts) in [
        (
            "t",
            "n",
            &[
                "`text` is a field of the record",
                "`at` is a time in the record, and boolean",
            ][..],
        ),
        ("t", "maybe", &["`maybe`", "must be `not null`"]),
        ("t", "name", &["must be an integer or a timestamp"]),
        ("t", "n\"; drop table t; --", &["is no column"]),
        ("u", "n", &["`cache 1`"]),
        ("w", "n", &["`cache 1`"]),
        ("v'", "n", &["there is no table"]),
    ] {
        let error = Fed::by(polled(&server, table, column).await)
            .await
            .catch_up()
            .await
            .unwrap_err();
        assert_eq!(error.code(), Code::SourceUnusable);
        assert_says(&error, parts);
    }
}
