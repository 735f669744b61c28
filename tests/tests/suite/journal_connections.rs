//! PostgreSQL limits, closes and holds up connections.

use std::time::Duration;

use flowx::prelude::*;
use flowx_hosting::{Database, Host};
use flowx_journal::store::Store as _;
use flowx_tests::TestPostgres;
use sqlx::Connection;

use crate::support::*;

const OTHERS: &str =
    "from pg_stat_activity where datname = current_database() and application_name = 'flowx'";

struct Call(Notes<i64>);

#[capability("test.call", version = "1.0.0", effects = at_least_once)]
impl Call {
    fn run(&self, summary: &Summary) {
        self.0.add(summary.0);
    }
}

#[flow("test.calling", version = "1.0.0", profile = Streaming)]
#[stream_trigger("ticks", window = "tumbling:1s", parallelism = 32)]
fn calling(flow: Start<WindowBatch<Tick>>) -> Flow<()> {
    flow.step::<Summarise>()
        .step::<Call>()
        .step::<Store>()
        .done()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_role_with_few_connections_gets_every_result_in_one_session() {
    let server = TestPostgres::private();
    let database = server.sql("select current_database()").concat().concat();
    server.sql(&format!(
        "create role few login password 'few' connection limit 3; alter database {database} owner to few"
    ));
    let mut world = World::postgres(&format!("{}?user=few&password=few", server.url())).await;
    // Slow steps do not share a transaction, so each asks for a connection.
    server.sql(
        "create function linger() returns trigger language plpgsql as 'begin perform pg_sleep(0.01); return null; end';
         create trigger linger after insert on summary execute function linger()",
    );
    world.config = world.config.lease_ttl(Duration::from_secs(600));
    world.push(0..=100);
    let calls = Notes::default();
    catch_up(world.host(calling).provide(Call(calls.clone())))
        .await
        .unwrap();
    assert_eq!(
        (world.summaries().await.len(), calls.all().len()),
        (100, 100)
    );
    assert_eq!(server.sql("select token from flowx.lease"), [["1"]]);
}

#[tokio::test]
async fn steps_never_take_the_last_connection_that_the_server_allows() {
    let server = TestPostgres::private();
    let name = server.sql("select current_database()").concat().concat();
    server.sql(&format!("create role few login password 'few' connection limit 4; alter database {name} owner to few"));
    let database = Database::postgres(&format!("{}?user=few&password=few", server.url()))
        .await
        .unwrap();
    database.migrate().await.unwrap();
    let fence = crate::stores::take(&database, "crowded", 1).await;
    // These never end, as slow steps. More of them ask than can be served.
    let open = Notes::<()>::default();
    let mut steps = tokio::task::JoinSet::new();
    for _ in 0..8 {
        let database = database.clone();
        let open = open.clone();
        steps.spawn(async move {
            let _transaction = database
                .begin(fence, flowx_journal::store::Purpose::Steps)
                .await
                .unwrap();
            open.add(());
            std::future::pending::<()>().await;
        });
    }
    until("steps have connections", async || open.all().len() >= 2).await;
    for _ in 0..50 {
        tokio::time::timeout(Duration::from_secs(90), database.roster())
            .await
            .unwrap()
            .unwrap();
    }
    assert!(open.all().len() < 4);
}

#[tokio::test]
async fn a_connection_that_was_closed_while_idle_fails_no_call() {
    let server = TestPostgres::start();
    let database = Database::postgres(&server.url()).await.unwrap();
    let close_all = async || {
        server.sql(&format!("select pg_terminate_backend(pid) {OTHERS}"));
        until("they are closed", async || {
            server.sql(&format!("select 1 {OTHERS}")).is_empty()
        })
        .await;
    };
    database.migrate().await.unwrap();
    let fence = crate::stores::take(&database, "idle", 1).await;
    close_all().await;
    database
        .begin(fence, flowx_journal::store::Purpose::Steps)
        .await
        .unwrap()
        .rollback()
        .await
        .unwrap();
    close_all().await;
    database.roster().await.unwrap();
    close_all().await;
    database.execute("select 1", ()).await.unwrap();
}

#[tokio::test]
async fn a_statement_that_is_given_up_leaves_no_backend_behind() {
    let server = TestPostgres::start();
    let database = Database::postgres(&server.url()).await.unwrap();
    database.migrate().await.unwrap();
    let mut lock = sqlx::PgConnection::connect(&server.url()).await.unwrap();
    sqlx::raw_sql("begin; lock table flowx.lease")
        .execute(&mut lock)
        .await
        .unwrap();
    let waiting = || {
        server
            .sql(&format!("select 1 {OTHERS} and wait_event_type = 'Lock'"))
            .len()
    };
    tokio::select! {
        _ = database.roster() => panic!("the table is locked"),
        () = until("it waits for the lock", async || waiting() == 1) => {}
    }
    until("its backend has ended", async || waiting() == 0).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn nodes_start_together_whatever_the_default_isolation() {
    for isolation in ["repeatable read", "serializable"] {
        let server = TestPostgres::start();
        let database = server.sql("select current_database()").concat().concat();
        server.sql(&format!(
            "alter database {database} set default_transaction_isolation = '{isolation}'"
        ));
        let node = async |_| {
            let world = World::postgres(&server.url()).await;
            world.push([1, 12, 22]);
            catch_up(Host::builder(world.config.clone()).subscribe(ticks, world.rejected.clone()))
                .await
        };
        futures_util::future::try_join_all((0..6).map(node))
            .await
            .unwrap();
        assert_eq!(server.sql("select count(*) from summary"), [["2"]]);
    }
}
