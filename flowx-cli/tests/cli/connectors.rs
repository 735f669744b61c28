//! The commands on Parquet files, and on the replication slots of feeds.

use flowx::prelude::*;
use flowx_hosting::{Config, Database, Host, Postgres, RejectedTable};
use flowx_tests::{TestPostgres, duckdb, eventually};

use crate::{Desk, Ran};

#[test]
fn parquet_gives_the_windows_of_the_same_rows_in_csv_from_a_file_or_a_pipe() {
    let desk = Desk::new();
    let rows = "select to_timestamp(1767225600 + 7 * n) as \"at\", 'k' || n % 3 as shop, (n / 4)::decimal(9, 2) as price from range(2000) as given (n)";
    for name in ["sales.csv", "sales.parquet"] {
        duckdb(&format!("copy ({rows}) to '{}'", desk.path(name).display()));
    }
    let options = "--window tumbling:1h --key shop --value price --json";
    let expected = desk
        .run(&format!("replay sales.csv {options}"))
        .exits(0)
        .lines();
    let windows = |ran: Ran| {
        Vec::from_iter(
            ran.exits(0)
                .lines()
                .into_iter()
                .filter(|line| line["type"] == "window"),
        )
    };
    let expected = Vec::from_iter(expected.into_iter().filter(|line| line["type"] == "window"));
    assert_eq!(expected.len(), 12);
    assert_eq!(
        windows(desk.run(&format!("replay sales.parquet {options}"))),
        expected
    );
    let piped = std::fs::File::open(desk.path("sales.parquet")).unwrap();
    assert_eq!(
        windows(Ran::of(
            desk.command(&format!("replay - {options}")).stdin(piped)
        )),
        expected
    );
    desk.run("advise sales.parquet").exits(0);
}

#[derive(Event, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
struct Sale {
    #[event_time]
    at: EventTime,
}

#[flow("sales.follow", version = "1.0.0", profile = Streaming)]
#[stream_trigger("sales", name = "all")]
fn follow(flow: Start<Cut<Sale>>) -> Flow<()> {
    flow.done()
}

#[tokio::main]
async fn run_host(desk: &Desk, shop: &TestPostgres) {
    let changes = Postgres::connect(&shop.url())
        .await
        .unwrap()
        .changes("sales")
        .inserts_only();
    let journal = Database::sqlite(desk.path(".flowx/journal.sqlite"))
        .await
        .unwrap();
    let config = Config::new().journal(journal).feed("sales", changes);
    let rejected = RejectedTable::new(&config).unwrap();
    let host = Host::builder(config)
        .subscribe(follow, rejected)
        .until_caught_up();
    host.start().await.unwrap().wait().await.unwrap();
}

#[test]
fn a_slot_that_nothing_reads_shows_in_the_status_and_the_doctor_until_it_is_retired() {
    let shop = TestPostgres::logical();
    shop.sql("create table sales (at timestamptz)");
    let desk = Desk::new();
    std::fs::create_dir(desk.path(".flowx")).unwrap();
    run_host(&desk, &shop);
    let idle = || {
        shop.sql("select slot_name from pg_replication_slots where not active")
            .concat()
            .pop()
    };
    let slot = eventually("the slot is free", idle);
    let with_shop = |line| {
        Ran::of(
            desk.command(line)
                .env("FLOWX_POSTGRES_CONNECTION_SHOP", shop.url()),
        )
    };

    desk.run("status").says(&slot).says("of its server's log");
    desk.run("doctor").says("FLOWX_POSTGRES_CONNECTION_NAME");
    with_shop("doctor").says(&slot).says("nothing reads it");
    desk.run("retire sales.follow/all --yes")
        .exits(4)
        .says("--keep-slots");
    with_shop("retire sales.follow/all --dry-run")
        .exits(0)
        .says("will be dropped");
    assert_eq!(idle(), Some(slot));
    with_shop("retire sales.follow/all --yes").exits(0);
    assert_eq!(
        shop.sql(
            "select slot_name from pg_replication_slots union select pubname from pg_publication"
        )
        .len(),
        0
    );
}
