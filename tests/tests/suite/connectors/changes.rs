//! A PostgreSQL table's changes as a feed.

use flowx_hosting::testkit::{FeedFixture, check_feed};
use flowx_hosting::{ChangeFeed, Postgres};
use flowx_tests::{TestAuthority, TestPostgres};
use sqlx::Executor;

use super::table_feed::open_transaction;
use super::*;

const TABLE: &str = "create table t (n bigint primary key, text text not null default '', at timestamptz not null default now());
    alter table t replica identity full";

#[derive(Debug, Clone, Event, Serialize, Deserialize, JsonSchema)]
struct Changed {
    #[serde(rename = "$change")]
    change: String,
    #[serde(rename = "$old")]
    old: Option<Reading>,
    n: i64,
    text: String,
    #[event_time]
    at: EventTime,
}

copying!(copy_changes, Changed);

struct Site {
    server: TestPostgres,
    postgres: Postgres,
    fed: Fed,
}

impl Site {
    /// The journal is in the same database as the table.
    async fn new(statements: &str) -> Self {
        let server = TestPostgres::logical();
        server.sql(&format!("{TABLE}; {statements}"));
        let postgres = Postgres::connect(&server.url()).await.unwrap();
        let fed = Fed::in_world(World::postgres(&server.url()).await, postgres.changes("t"));
        Self {
            server,
            postgres,
            fed,
        }
    }

    /// Runs statements, catches up, and describes the records that are new.
    async fn after(&self, statements: &str) -> Result<Vec<String>, Error> {
        self.server.sql(statements);
        let before = self.fed.numbers().len();
        self.fed.world.catch_up(copy_changes).await?;
        Ok(self.fed.rows::<Changed>()[before..]
            .iter()
            .map(|row| format!("{} {}", row.change, row.n))
            .collect())
    }
}

impl FeedFixture for Site {
    type Feed = ChangeFeed;

    async fn feed(&self, place: &str) -> ChangeFeed {
        self.server.sql(&format!("create table {place} (n bigint)"));
        let feed = self.postgres.changes(place).inserts_only();
        if self.server.sql("select from t").is_empty() {
            feed
        } else {
            feed.without_snapshot()
        }
    }

    async fn add(&self, place: &str, numbers: &[u64]) {
        self.server.sql(&format!(
            "insert into {place} select unnest(array{numbers:?})"
        ));
    }
}

#[tokio::test]
async fn it_passes_the_conformance_suite_with_and_without_a_snapshot() {
    check_feed(&Site::new("").await).await;
    check_feed(&Site::new("insert into t values (1)").await).await;
}

#[tokio::test]
async fn updates_and_deletes_give_whole_rows_with_their_large_values() {
    let site = Site::new("alter table t alter text set storage external; insert into t values (1, repeat('x', 100000))").await;
    assert_eq!(site.after("").await.unwrap(), ["snapshot 1"]);
    let changes = "update t set n = 2; insert into t values (3); savepoint s; insert into t values (4); rollback to s; delete from t where n = 2";
    assert_eq!(
        site.after(&format!("begin; {changes}; commit"))
            .await
            .unwrap(),
        ["update 2", "insert 3", "delete 2"]
    );

    let rows = site.fed.rows::<Changed>();
    assert_eq!(
        Vec::from_iter(rows.iter().map(|row| row.text.len())),
        [100_000, 100_000, 0, 100_000]
    );
    assert_eq!(
        Vec::from_iter(rows.iter().map(|row| Some(row.old.as_ref()?.n))),
        [None, Some(1), None, None]
    );
    assert_eq!(rows[0].at, rows[1].at);
}

#[tokio::test]
async fn each_type_comes_through_the_snapshot_and_through_the_log_whatever_the_servers_style() {
    let site = Site::new("").await;
    let write = async || {
        send(
            &mut World::sqlite().await,
            copy_orders,
            site.postgres.sink("o").create(),
            &orders(),
        )
        .await
        .unwrap()
    };
    write().await;
    let database = &site.server.sql("select current_database()")[0][0];
    site.server.sql(&format!("alter database {database} set datestyle = 'German'; alter database {database} set timezone = 'Asia/Kolkata'"));
    let fed = Fed::by(site.postgres.changes("o").inserts_only()).await;
    fed.world.catch_up(copy_orders).await.unwrap();
    // The table has no key, so this would fail if the publication had updates.
    site.server.sql("update o set note = note");
    write().await;
    fed.world.catch_up(copy_orders).await.unwrap();
    assert_eq!(fed.rows::<Order>(), [orders(), orders()].concat());
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_that_are_written_while_the_snapshot_is_taken_come_once() {
    let site = Site::new("insert into t values (0)").await;
    let mut open = open_transaction(&site.server, "insert into t values (1)").await;
    let mut writer = open_transaction(&site.server, "commit").await;
    let job = site.fed.world.host(copy_changes).start().await.unwrap();
    until("the slot is being made", async || {
        !site.postgres.slots().await.unwrap().is_empty()
    })
    .await;
    open.execute("commit").await.unwrap();
    let mut last = 1;
    while !site
        .fed
        .rows::<Changed>()
        .iter()
        .any(|row| row.change == "insert")
    {
        last += 1;
        sqlx::query("insert into t values ($1)")
            .bind(last)
            .execute(&mut writer)
            .await
            .unwrap();
    }
    until("the last is sent", async || {
        site.fed.numbers().contains(&last)
    })
    .await;
    job.shutdown().await.unwrap();
    let mut numbers = site.fed.numbers();
    numbers.sort_unstable();
    assert_eq!(numbers, Vec::from_iter(0..=last));
}

#[tokio::test]
async fn the_slot_follows_the_journal_even_while_the_table_is_quiet_and_shows_in_the_status() {
    let site = Site::new("").await;
    let job = site.fed.world.host(copy_changes).start().await.unwrap();
    let own = "from pg_replication_slots where database = current_database()";
    until("the slot is read", async || {
        !site
            .server
            .sql(&format!(
                "select 1 {own} and active and confirmed_flush_lsn is not null"
            ))
            .is_empty()
    })
    .await;
    let end = site.server.sql("create table other as select generate_series(1, 1000); select pg_current_wal_insert_lsn()").concat().concat();
    until("the slot has moved", async || {
        !site
            .server
            .sql(&format!(
                "select 1 {own} and confirmed_flush_lsn >= '{end}'"
            ))
            .is_empty()
    })
    .await;
    job.shutdown().await.unwrap();

    let hold = site.fed.world.status().await.feeds.remove(0).hold.unwrap();
    assert_eq!(hold.name, site.postgres.slots().await.unwrap()[0].name);
    until("the slot is dropped", async || {
        site.postgres.drop_slot(&hold.name).await.is_ok()
    })
    .await;
    assert_eq!(
        site.server
            .sql(&format!(
                "select slot_name {own} union select pubname from pg_publication"
            ))
            .len(),
        0
    );
}

#[tokio::test]
async fn whatever_loses_changes_stops_the_feed_until_that_is_accepted() {
    let site = Site::new("").await;
    site.after("").await.unwrap();
    let own = "from pg_replication_slots where database = current_database()";
    let losses = [
        ("truncate t".to_owned(), "was truncated"),
        (
            format!("select pg_drop_replication_slot(slot_name) {own}"),
            "is gone",
        ),
        (
            format!(
                "insert into t values (0); commit; select pg_replication_slot_advance(slot_name, pg_current_wal_lsn()) {own}"
            ),
            "is ahead of the journal",
        ),
        (format!("drop table t; {TABLE}"), "has been replaced"),
    ];
    for (n, (statements, cause)) in (1..).zip(losses) {
        until("the slot is free", async || {
            !site.postgres.slots().await.unwrap()[0].is_active
        })
        .await;
        assert_says(
            &site.after(&statements).await.unwrap_err(),
            &["stream.rewound", cause],
        );
        site.fed.accept_loss().await;
        assert_eq!(site.after("").await.unwrap(), [""; 0]);
        assert_eq!(
            site.after(&format!("insert into t values ({n})"))
                .await
                .unwrap(),
            [format!("insert {n}")]
        );
    }
    site.fed
        .admin()
        .reset(&site.fed.world.status().await.name)
        .await
        .unwrap();
    assert_eq!(site.after("").await.unwrap(), ["snapshot 4"]);
}

#[tokio::test]
async fn a_changed_table_is_followed_and_what_no_longer_fits_goes_to_the_side_output() {
    let site = Site::new("").await;
    site.after("").await.unwrap();
    let changes = "alter table t add extra int default 5, alter n type int; insert into t values (1);
        alter table t rename text to words; insert into t values (2); alter table t rename words to text;
        alter table t replica identity default; delete from t where n = 1; alter table t replica identity full; insert into t values (3)";
    assert_eq!(site.after(changes).await.unwrap(), ["insert 1", "insert 3"]);
    assert_says(
        &site.fed.world.status().await.malformed.join("; "),
        &["`text`", "only a part of the row"],
    );
    assert_says(
        &site.after("alter table t drop text").await.unwrap_err(),
        &["`text` is a field of the record"],
    );
}

#[tokio::test]
async fn a_partitioned_table_is_one_table_and_a_given_publication_is_used() {
    let mut site = Site::new(
        "drop table t; create table t (n bigint, text text default '', at timestamptz default now()) partition by range (n);
        create table low partition of t for values from (0) to (10); create table high partition of t default;
        alter table t replica identity full; alter table low replica identity full; insert into t values (1);
        create publication \"Mine, all\" for table t with (publish_via_partition_root); create publication empty for table t where (n > 5) with (publish_via_partition_root)",
    )
    .await;
    assert_says(
        &site.after("").await.unwrap_err(),
        &["alter table high replica identity full"],
    );
    site.fed
        .replace_feed(site.postgres.changes("t").publication("empty"));
    assert_says(
        &site
            .after("alter table high replica identity full")
            .await
            .unwrap_err(),
        &["`empty` does not publish"],
    );
    site.fed
        .replace_feed(site.postgres.changes("t").publication("Mine, all"));
    assert_eq!(site.after("").await.unwrap(), ["snapshot 1"]);
    assert_eq!(
        site.after("update t set n = 11").await.unwrap(),
        ["delete 1", "insert 11"]
    );
    let added = "drop publication empty; create table below partition of t (primary key (n)) for values from (-9) to (0); insert into t values (-1); delete from t where n = -1;
        alter table below replica identity full";
    assert_says(
        &site.after(added).await.unwrap_err(),
        &["stream.rewound", "the partition below"],
    );
}

#[tokio::test]
async fn a_record_that_cannot_tell_a_delete_and_a_server_without_a_logical_log_are_refused() {
    assert_says(
        &Site::new("").await.fed.catch_up().await.unwrap_err(),
        &["`$change`", "inserts_only"],
    );
    let plain = TestPostgres::primary();
    let fed = Fed::by(Postgres::connect(&plain.url()).await.unwrap().changes("t")).await;
    assert_says(
        &fed.catch_up().await.unwrap_err(),
        &["`wal_level` must be `logical`"],
    );
}

#[tokio::test]
async fn the_replication_connection_has_the_tls_of_the_connection_string() {
    let authority = TestAuthority::create();
    let server = TestPostgres::secured(&authority);
    server.sql(TABLE);
    let checked = format!(
        "sslmode=verify-full&sslrootcert={}",
        authority.file("ca.pem")
    );
    for (n, (options, is_secure)) in (1..).zip([
        (&*checked, "t"),
        ("sslmode=require", "t"),
        ("sslmode=disable", "f"),
    ]) {
        let postgres = Postgres::connect(&format!("{}?{options}", server.url()))
            .await
            .unwrap();
        let fed = Fed::by(postgres.changes("t").inserts_only().without_snapshot()).await;
        fed.catch_up().await.unwrap();
        let senders = "select ssl from pg_stat_replication join pg_stat_ssl using (pid)";
        until("the last sender has gone", async || {
            server.sql(senders).is_empty()
        })
        .await;
        server.sql(&format!("insert into t values ({n})"));
        let job = fed.start().await;
        fed.until_it_has(&[n]).await;
        assert_eq!(server.sql(senders), [[is_secure]]);
        job.shutdown().await.unwrap();
    }
}

#[tokio::test]
async fn the_owner_of_a_table_needs_no_more_than_the_right_to_replicate() {
    let site = Site::new(
        "create role ada login replication password 'test-password'; alter table t owner to ada",
    )
    .await;
    let database = &site.server.sql("select current_database()")[0][0];
    site.server.sql(&format!(
        "grant create on database {database} to ada; insert into t values (1)"
    ));
    let postgres = Postgres::connect(&site.server.url().replace("//postgres:", "//ada:"))
        .await
        .unwrap();
    for feed in [
        Fed::by(postgres.changes("t").inserts_only()).await,
        Fed::by(postgres.poll("t", "at")).await,
    ] {
        assert_eq!(feed.catch_up().await.unwrap(), [1]);
    }
}
