//! A transaction opens just before the window that will use it closes.

use std::cell::Cell;
use std::time::{Duration, SystemTime};

use flowx::EventTime;
use flowx_hosting::{Job, Redis};
use flowx_tests::{RedisProcess, TestPostgres};

use crate::support::{Tick, World, at, tick, ticks, until, whole};

/// A running job, and the start of the window that is filling.
struct Live {
    world: World,
    job: Job,
    server: RedisProcess,
    start: Cell<i64>,
}

impl Live {
    async fn on(postgres: &TestPostgres, transactions: usize) -> Self {
        let (mut world, server) = (World::postgres(&postgres.url()).await, RedisProcess::start(&[]));
        let redis = Redis::connect(&server.url()).await.unwrap();
        world.config = world.config.streams(redis).transactions(transactions);
        postgres.sql("alter table summary add began timestamptz default now()");
        let live = Self { job: world.host(ticks).start().await.unwrap(), world, server, start: Cell::new(0) };
        live.push(3, 0);
        live.close().await;
        live
    }

    fn push(&self, second: i64, millis: u64) {
        let tick = Tick { at: at(second) + Duration::from_millis(millis), ..tick(second as u32, second) };
        self.server.call::<()>(&["XADD", "ticks", "*", "payload", &serde_json::to_string(&tick).unwrap()]);
    }

    /// Brings the watermark to a millisecond before the window's end.
    fn approach(&self) {
        self.push(self.start.get() + 11, 999);
    }

    async fn close(&self) {
        self.start.set(self.start.get() + 10);
        self.push(self.start.get() + 3, 0);
        let rows = async || self.world.count("select count(*) from summary").await;
        until("the window runs", async || rows().await == self.start.get() / 10).await;
    }

    async fn closes_in_an_early_transaction(&self) -> bool {
        self.approach();
        tokio::time::sleep(Duration::from_millis(4)).await;
        let pushed = EventTime::from(SystemTime::now());
        self.close().await;
        let rows = self.world.database.query("select max(began) from summary", ()).await.unwrap();
        rows[0].get::<EventTime>(0).unwrap() < pushed
    }

    async fn assert_each_window_ran_once(self) {
        self.job.shutdown().await.unwrap();
        let expected = (0..self.start.get()).step_by(10).map(|start| match start as u32 {
            second @ (0 | 10) => whole(start, &[second + 3]),
            second => whole(start, &[second + 1, second + 3]),
        });
        assert_eq!(self.world.summaries().await, expected.collect::<Vec<_>>());
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_step_runs_in_a_transaction_that_began_before_its_closing_record() {
    let postgres = TestPostgres::start();
    let live = Live::on(&postgres, 2).await;
    // A busy machine misses some closes, and one that it catches is proof enough.
    let catches_a_close = async || {
        assert!(live.start.get() < 5_000, "no transaction opens early");
        live.closes_in_an_early_transaction().await
    };
    until("a transaction opens early", catches_a_close).await;
    live.assert_each_window_ran_once().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_last_free_connection_is_not_taken_early() {
    let postgres = TestPostgres::start();
    let live = Live::on(&postgres, 1).await;
    for _ in 0..20 {
        assert!(!live.closes_in_an_early_transaction().await);
    }
    live.assert_each_window_ran_once().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_transaction_whose_window_does_not_close_is_given_up() {
    let postgres = TestPostgres::start();
    let live = Live::on(&postgres, 2).await;
    // A sequence counts transactions, and a table those that commit.
    postgres.sql(
        "create table begun (number serial);
         alter function flowx.fence rename to real_fence;
         create function flowx.fence(bigint, bigint, bigint, integer, integer) returns setof boolean language sql
         as 'insert into begun default values; select flowx.real_fence($1, $2, $3, $4, $5)'",
    );
    let open = "select count(*) from pg_stat_activity where datname = current_database() and backend_xid is not null";
    let given_up = "select (select max(number) - count(*) from begun) > 0";
    let gives_one_up = async || {
        live.approach();
        tokio::time::sleep(Duration::from_millis(50)).await;
        until("no transaction is open", async || live.world.count(open).await == 0).await;
        live.close().await;
        assert!(live.start.get() < 2_000, "no transaction opens early");
        postgres.sql(given_up) == [["t"]]
    };
    until("a transaction is given up", gives_one_up).await;
    live.assert_each_window_ran_once().await;
}
