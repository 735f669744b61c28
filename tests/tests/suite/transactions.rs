//! What a transactional step can do to its transaction, and what becomes of it.

use flowx::prelude::*;
use flowx_hosting::status::{Reason, State};
use flowx_hosting::{Admin, Code, Host, PgConnection, Sql};
use flowx_tests::TestPostgres;

use crate::support::*;

/// Runs each statement with the window's key as its parameter, and minds only the last one's error.
struct Statements(&'static [&'static str]);

#[capability("test.statements", version = "1.0.0", effects = transactional)]
impl Statements {
    async fn run(&self, batch: &WindowBatch<Tick, String>, tx: &mut Sql) -> Result<(), StepError> {
        let mut outcome = Ok(0);
        for statement in self.0 {
            outcome = match statement.contains("$1") {
                true => tx.execute(statement, (batch.key(),)).await,
                false => tx.execute(statement, ()).await,
            };
        }
        // Only the text of the error is left, as when it has passed through an application's own type.
        outcome.map(drop).map_err(|error| error.to_string().into())
    }
}

#[derive(Default)]
struct Native;

#[capability("test.native", version = "1.0.0", effects = transactional)]
impl Native {
    async fn run(
        &self,
        batch: &WindowBatch<Tick, String>,
        tx: &mut PgConnection,
    ) -> Result<(), StepError> {
        sqlx::query("insert into kept values ($1)")
            .bind(batch.key())
            .execute(tx)
            .await?;
        Ok(())
    }
}

#[flow("test.statements", version = "1.0.0", profile = Streaming)]
#[stream_trigger("ticks", window = "tumbling:10s", key = key, parallelism = 16)]
fn by_statements(flow: Start<WindowBatch<Tick, String>>) -> Flow<()> {
    flow.step::<Statements>().done()
}

#[flow("test.native", version = "1.0.0", profile = Streaming)]
#[stream_trigger("ticks", window = "tumbling:10s", key = key)]
fn natively(flow: Start<WindowBatch<Tick, String>>) -> Flow<()> {
    flow.step::<Native>().done()
}

/// One closed window for each key.
fn push_keys(world: &World, keys: impl IntoIterator<Item = impl ToString>) {
    for key in keys {
        let tick = Tick {
            key: key.to_string(),
            ..tick(0, 1)
        };
        world
            .streams
            .push("ticks", b"payload", &serde_json::to_vec(&tick).unwrap());
    }
    world.push([10]);
}

fn host(world: &World, statements: &'static [&'static str]) -> Host {
    world.host(by_statements).provide(Statements(statements))
}

async fn kept_and_parked(world: &World) -> (i64, usize) {
    let parked = Admin::new(world.database.clone())
        .parked(1_000)
        .await
        .unwrap();
    (world.count("select count(*) from kept").await, parked.len())
}

#[tokio::test(flavor = "multi_thread")]
async fn no_setting_passes_that_a_plain_statement_makes_through_stored_code() {
    const SETS: &str = "set_config('app.tenant', 'leaked', true)";
    for stored_code in [
        "create function enter() returns trigger language plpgsql as $$ begin set local app.tenant = 'leaked'; return null; end $$;
         create trigger enter after insert on kept for each row execute function enter()".to_owned(),
        format!("alter table kept add entered text default {SETS}"),
        format!("alter table kept add check ({SETS} <> '')"),
        format!("create rule enter as on insert to kept do also select {SETS}"),
    ] {
        let server = TestPostgres::start();
        let world = World::postgres(&server.url()).await;
        server.sql(&format!("create table kept (key text, found text); {stored_code}"));
        push_keys(&world, 0..200);
        let insert = &["insert into kept values ($1, concat(current_setting('app.tenant', true)))"];
        catch_up(host(&world, insert)).await.unwrap();
        let clean = world.count("select count(*) from kept where found = ''").await;
        assert_eq!(clean, 200, "{stored_code}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn no_setting_or_role_passes_from_a_step_to_another_or_to_the_journal() {
    let server = TestPostgres::start();
    let world = World::postgres(&server.url()).await;
    // `pg_monitor` may not write the journal. The deferred trigger must still see the tenant of its own step.
    server.sql(
        "create table kept (key text, found text, late text);
         create table checked (key text, tenant text);
         grant all on checked to pg_monitor;
         create function note() returns trigger language plpgsql as $$ begin insert into checked values (new.key, current_setting('app.tenant')); return null; end $$;
         create constraint trigger note after insert on kept initially deferred for each row execute function note()",
    );
    push_keys(&world, 0..300);
    let statements = &[
        "insert into kept values ($1, concat(current_setting('app.tenant', true), current_setting('app.lasting', true), nullif(current_user, session_user)))",
        "select set_config('app.tenant', $1, true), set_config('app.lasting', $1, false)",
        "set local role pg_monitor",
    ];
    world
        .database
        .execute(
            "select set_config('app.lasting', 'the application', false)",
            (),
        )
        .await
        .unwrap();
    catch_up(host(&world, statements)).await.unwrap();
    assert_eq!(
        world
            .count("select count(*) from kept where found = ''")
            .await,
        300
    );
    assert_eq!(
        world
            .count("select count(*) from checked where key = tenant")
            .await,
        300
    );
}

#[tokio::test]
async fn no_pragma_passes_from_a_step_to_another_or_to_the_journal() {
    let world = World::sqlite().await;
    world
        .database
        .setup("create table kept (key text)")
        .await
        .unwrap();
    push_keys(&world, 0..20);
    catch_up(host(
        &world,
        &["insert into kept values ($1)", "pragma query_only = on"],
    ))
    .await
    .unwrap();
    assert_eq!(kept_and_parked(&world).await, (20, 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_value_that_postgres_will_never_take_parks_its_window_alone() {
    let tables = [
        "create table kept (key varchar(2))",
        "create table kept (key text check (length(key) < 3))",
        "create table kept (key text unique); insert into kept values ('bad')",
        "create table known (key text primary key); insert into known values ('a'), ('z');
         create table kept (key text references known initially deferred)",
    ];
    for table in tables {
        for is_native in [false, true] {
            let server = TestPostgres::start();
            let world = World::postgres(&server.url()).await;
            server.sql(table);
            push_keys(&world, ["a", "bad", "z"]);
            let host = if is_native {
                world.host(natively)
            } else {
                host(&world, &["insert into kept values ($1)"])
            };
            catch_up(host).await.unwrap();
            assert_eq!(
                kept_and_parked(&world).await,
                (2 + i64::from(table.contains("unique")), 1),
                "{table}"
            );
        }
    }
}

#[tokio::test]
async fn a_rollback_that_sqlite_makes_itself_parks_the_window_and_commits_nothing_after_it() {
    let returned: &[_] = &["insert into kept values ($1)"];
    let swallowed: &[_] = &[
        "insert into kept values ($1)",
        "insert into trail values ($1)",
    ];
    for statements in [returned, swallowed] {
        let world = World::sqlite().await;
        let tables = "create table kept (key text); create table trail (key text);
            create trigger picky before insert on kept when new.key = 'bad' begin select raise(rollback, 'no'); end";
        world.database.setup(tables).await.unwrap();
        push_keys(&world, ["a", "bad", "z"]);
        catch_up(host(&world, statements)).await.unwrap();
        assert_eq!(kept_and_parked(&world).await, (2, 1));
        assert_eq!(
            world
                .count("select count(*) from trail where key = 'bad'")
                .await,
            0
        );
    }
}

#[tokio::test]
async fn many_parked_keys_stop_a_subscription_only_if_nothing_succeeds() {
    // The good key sorts before all the bad ones, or after them.
    for good_key in [Some('0'), Some('z'), None] {
        let mut world = World::sqlite().await;
        world.config = world.config.max_parked_run(5).parallelism(1);
        world
            .database
            .setup("create table kept (key text check (key in ('0', 'z')))")
            .await
            .unwrap();
        push_keys(&world, ('a'..='h').chain(good_key));
        let outcome = catch_up(host(&world, &["insert into kept values ($1)"])).await;
        assert_eq!(
            outcome.err().map(|error| error.code()),
            good_key.is_none().then_some(Code::TooManyParked)
        );
        assert_eq!(
            kept_and_parked(&world).await,
            (good_key.is_some().into(), 8)
        );
    }
}

#[tokio::test]
async fn a_step_that_makes_its_transaction_read_only_fails_and_rebuilds_nothing() {
    let server = TestPostgres::start();
    let world = World::postgres(&server.url()).await;
    push_keys(&world, ["a"]);
    let job = host(&world, &["set transaction read only"])
        .start()
        .await
        .unwrap();
    until("the step is blamed", async || {
        job.status().await.subscriptions[0].waiting_for.reason == Reason::FailingStep
    })
    .await;
    assert_eq!(server.sql("select token from flowx.lease"), [["1"]]);
}

#[tokio::test]
async fn a_step_that_always_loses_its_transaction_is_named_steadily_and_rebuilds_nothing() {
    let server = TestPostgres::start();
    let world = World::postgres(&server.url()).await;
    server
        .sql("create table kept (key text); create table doom as select 1; create sequence tries");
    push_keys(&world, ["a"]);
    let statements = &[
        "select nextval('tries')",
        "select pg_terminate_backend(pg_backend_pid()) from doom",
        "insert into kept values ($1)",
    ];
    let job = host(&world, statements).start().await.unwrap();
    let tries = async || world.count("select last_value from tries").await;
    until("it has been tried twice", async || tries().await >= 2).await;
    until("it has been tried twice more", async || {
        let status = job.status().await.subscriptions.remove(0);
        assert_eq!(
            (status.state, status.waiting_for.reason),
            (State::Blocked, Reason::FailingStep)
        );
        assert_says(&status.waiting_for.sentence, &["test.statements"]);
        tries().await >= 4
    })
    .await;
    server.sql("delete from doom");
    until("it commits", async || {
        kept_and_parked(&world).await == (1, 0)
    })
    .await;
    assert_eq!(world.count("select token from flowx.lease").await, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn groups_that_lock_each_others_rows_still_count_each_window_once() {
    const COUNT: &[&str] = &["update counter set n = n + 1 where id = cast($1 as int) % 3"];
    let server = TestPostgres::start();
    let world = World::postgres(&server.url()).await;
    server.sql("create table counter as select id, 0 as n from generate_series(0, 2) as id");
    push_keys(&world, 0..600);
    let crowded = vary(by_statements, |trigger| trigger.parallelism = 256);
    let host = world.host(crowded).provide(Statements(COUNT));
    catch_up(host).await.unwrap();
    assert_eq!(server.sql("select n from counter"), [["200"]; 3]);
}
