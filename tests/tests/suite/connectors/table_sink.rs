//! A PostgreSQL table as a sink.

use flowx_hosting::testkit::{SinkFixture, check_sink};
use flowx_hosting::{Postgres, TableSink};
use flowx_tests::{Line, Proxy, TestPostgres};

use super::*;

async fn database() -> (TestPostgres, Postgres) {
    let server = TestPostgres::start();
    let postgres = Postgres::connect(&server.url()).await.unwrap();
    (server, postgres)
}

struct Tables(TestPostgres, Postgres, &'static [&'static str]);

impl SinkFixture for Tables {
    type Sink = TableSink;

    async fn sink(&self, place: &str) -> TableSink {
        self.1
            .sink(format!("public.{place}"))
            .upsert(self.2.iter().copied())
            .create()
    }

    async fn numbers(&self, place: &str) -> Vec<u64> {
        self.0
            .sql(&format!("select n from \"{place}\""))
            .iter()
            .map(|row| row[0].parse().unwrap())
            .collect()
    }

    fn refused_row(&self) -> Option<String> {
        Some(r#"{"n":2,"text":"\u0000"}"#.into())
    }
}

#[tokio::test]
async fn appending_and_upserting_pass_the_conformance_suite() {
    let (server, postgres) = database().await;
    check_sink(&Tables(server, postgres, &[])).await;
    // With a key, the suite's frozen writer keeps its successor waiting until the server ends its transaction.
    let (server, postgres) = database().await;
    check_sink(&Tables(server, postgres, &["n"])).await;
}

#[tokio::test]
async fn each_type_survives_in_a_created_table_of_the_journals_database() {
    let (server, postgres) = database().await;
    let mut world = World::postgres(&server.url()).await;
    for (table, key) in [
        ("Appended \"rows\"", &[][..]),
        ("upserted", &["id", "name"]),
    ] {
        send(
            &mut world,
            copy_orders,
            postgres.sink(table).upsert(key.iter().copied()).create(),
            &orders(),
        )
        .await
        .unwrap();
        let fed = Fed::by(postgres.poll(table, "id")).await;
        fed.world.catch_up(copy_orders).await.unwrap();
        assert_eq!(fed.rows::<Order>(), orders());
    }
    let types = "select format_type(atttypid, atttypmod) from pg_attribute where attrelid = 'upserted'::regclass and attnum > 0 order by attnum";
    assert_eq!(
        server.sql(types).concat().join("; "),
        "bigint; timestamp with time zone; text; text; numeric; date; double precision; boolean; uuid; text; text[]; jsonb; jsonb"
    );
    assert_eq!(
        server.sql("select name, tags[1], tags[2] is null, tags[3], price, address->>'zip' from upserted where is_paid")[0],
        [AWKWARD, AWKWARD, "t", "NULL", "-0.05", "4294967295"]
    );
}

#[tokio::test]
async fn an_upsert_keeps_the_last_row_of_each_key_and_cuts_no_value_short() {
    let (server, postgres) = database().await;
    server.sql("create domain short as varchar(3); create table t (id serial, n integer primary key, text short not null, at timestamptz)");
    let rows = [
        reading(1, "a"),
        reading(2, "b"),
        reading(1, "c"),
        reading(2, "too long"),
        reading(3, "d"),
    ];
    let mut world = World::sqlite().await;
    send(
        &mut world,
        copy_readings,
        postgres.sink("t").upsert(["n"]),
        &rows,
    )
    .await
    .unwrap();
    send(
        &mut world,
        copy_readings,
        postgres.sink("t").upsert(["n"]),
        &[reading(3, "e")],
    )
    .await
    .unwrap();
    assert_eq!(
        server.sql("select text from t order by n").concat(),
        ["c", "b", "e"]
    );
    assert_says(&refused(&world).await[0].cause, &["too long"]);
}

#[tokio::test]
async fn a_row_that_breaks_a_constraint_is_set_aside_even_if_that_is_deferred() {
    let (server, postgres) = database().await;
    server.sql("create table t (n bigint unique deferrable initially deferred, text text check (text <> 'bad'), at timestamptz)");
    let rows = [
        reading(1, "a"),
        reading(2, "bad"),
        reading(1, "again"),
        reading(3, "b"),
    ];
    let mut world = World::sqlite().await;
    send(&mut world, copy_readings, postgres.sink("t"), &rows)
        .await
        .unwrap();
    assert_eq!(
        server.sql("select text from t order by n").concat(),
        ["a", "b"]
    );
    assert_eq!(refused(&world).await.len(), 2);
}

#[tokio::test]
async fn a_table_that_does_not_fit_is_refused_before_there_is_a_row() {
    let (server, postgres) = database().await;
    let refusal = async |sink| {
        let error = send::<Order>(&mut World::sqlite().await, copy_orders, sink, &[])
            .await
            .unwrap_err();
        assert_eq!(error.code(), Code::SinkUnusable);
        error
    };
    assert_says(
        &refusal(postgres.sink("t")).await,
        &["no table \"t\"", "the option `create`"],
    );
    assert_says(
        &refusal(postgres.sink("t").upsert(["note", "x"])).await,
        &["`note` is optional", "`x` is no field"],
    );

    send::<Order>(
        &mut World::sqlite().await,
        copy_orders,
        postgres.sink("t").create(),
        &[],
    )
    .await
    .unwrap();
    assert_says(
        &refusal(postgres.sink("t").upsert(["id"])).await,
        &["no unique or exclusion constraint"],
    );
    server.sql("alter table t drop day, alter price type float8, alter note set not null, add owner text not null");
    assert_says(
        &refusal(postgres.sink("t").create()).await,
        &[
            "`day` is a field",
            "`price` is a decimal in the row, and double precision",
            "`note` is optional",
            "`owner` is `not null`",
        ],
    );
}

#[tokio::test]
async fn a_commit_whose_answer_is_lost_is_not_repeated() {
    let server = TestPostgres::start();
    let proxy = Proxy::to(&server.url());
    let mut world = World::sqlite().await;
    world.config = world.config.sink(
        "out",
        Postgres::connect(&proxy.url())
            .await
            .unwrap()
            .sink("t")
            .create(),
    );
    let job = world.host(copy_readings).start().await.unwrap();
    for n in 1..=3 {
        world.streams.push(
            "in",
            b"payload",
            &serde_json::to_vec(&reading(n, "")).unwrap(),
        );
        let has_row = || {
            server
                .try_sql(&format!("select 1 from t where n = {n}"))
                .is_ok_and(|rows| !rows.is_empty())
        };
        until("the row is written", async || {
            has_row() && world.count("select count(*) from flowx_parcel").await == 0
        })
        .await;
        assert_eq!(proxy.line(), Line::Up);
        proxy.set(Line::LosesCommitReply);
    }
    job.shutdown().await.unwrap();
    assert_eq!(
        server.sql("select n from t order by n").concat(),
        ["1", "2", "3"]
    );
}

#[tokio::test]
async fn a_wrong_password_fails_at_once_and_is_not_shown() {
    let server = TestPostgres::start();
    let error = Postgres::connect(&server.url().replace("test-password", "s3cret"))
        .await
        .unwrap_err();
    assert_eq!(error.code(), Code::Config);
    assert!(!error.to_string().contains("s3cret"));
}
