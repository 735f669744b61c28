//! The job's calls, and how it ends.

use std::sync::Arc;
use std::time::Duration;

use flowx::prelude::*;
use flowx_hosting::status::SubscriptionStatus;
use flowx_hosting::{Cancellation, Code, Completion, Host, Job, Outcome};
use flowx_tests::TestPostgres;
use futures_util::FutureExt;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use crate::support::*;

/// Lets one window through for each permit.
#[derive(Clone)]
struct Gate(Arc<Semaphore>);

#[capability("test.gate", version = "1.0.0", effects = idempotent)]
impl Gate {
    async fn run(&self, _summary: &Summary) -> Result<(), StepError> {
        self.0.acquire().await?.forget();
        Ok(())
    }
}

#[derive(Default)]
struct Count;

#[capability("test.count", version = "1.0.0", effects = none)]
impl Count {
    fn add(&self, count: &mut u32, _tick: &Tick) {
        *count += 1;
    }

    fn merge(&self, count: &mut u32, later: u32) {
        *count += later;
    }
}

#[flow("test.gated", version = "1.0.0", profile = Streaming)]
#[stream_trigger("ticks", window = "tumbling:10s", checkpoint = "1h")]
fn gated(flow: Start<WindowBatch<Tick>>) -> Flow<()> {
    flow.step::<Summarise>().step::<Gate>().done()
}

#[flow("test.gated", version = "1.0.0", profile = Streaming)]
#[stream_trigger("ticks", window = "tumbling:10s", checkpoint = "1h")]
fn gated_fold(flow: Start<Folded<Count>>) -> Flow<()> {
    flow.step_with::<Gate>(|_| whole(0, &[])).done()
}

async fn status(job: &Job) -> SubscriptionStatus {
    job.status().await.subscriptions.remove(0)
}

async fn checkpoint_waits_for_closed_windows(flow: impl flowx::StreamFlow) {
    let world = World::sqlite().await;
    let gate = Gate(Arc::new(Semaphore::new(0)));
    let job = world
        .host(flow)
        .provide(gate.clone())
        .start()
        .await
        .unwrap();
    let settled = async || {
        status(&job).await.lanes[0]
            .checkpoint
            .clone()
            .unwrap()
            .settled
    };
    world.push([1, 11]);
    until("a window runs", async || {
        status(&job).await.windows.running == 1
    })
    .await;
    let mut asked = Box::pin(job.checkpoint());
    assert!(
        tokio::time::timeout(Duration::from_millis(100), &mut asked)
            .await
            .is_err()
    );
    gate.0.add_permits(1);
    asked.await.unwrap();
    assert_eq!(settled().await, "2-0");

    // Each checkpoint doubles the pause before the next one that is not asked for.
    for entries in 3..12 {
        world.push([12]);
        until("it is windowed", async || {
            status(&job).await.lanes[0].entries == entries
        })
        .await;
        job.checkpoint().await.unwrap();
        assert_eq!(settled().await, format!("{entries}-0"));
    }
    job.shutdown().await.unwrap();
    assert_eq!(job.checkpoint().await.unwrap_err().code(), Code::NotRunning);
}

#[tokio::test]
async fn a_checkpoint_returns_when_it_is_durable() {
    checkpoint_waits_for_closed_windows(gated).await;
    checkpoint_waits_for_closed_windows(gated_fold).await;
}

#[tokio::test]
async fn dropping_a_wait_cancels_nothing() {
    let world = World::sqlite().await;
    let job = world.host(ticks).start().await.unwrap();
    assert!(job.wait().now_or_never().is_none() && job.outcome().now_or_never().is_none());
    world.push([1, 12]);
    until("a window runs", async || {
        world.summaries().await == [whole(0, &[1])]
    })
    .await;
    world.streams.end("ticks");
    assert_eq!(
        job.outcome().await,
        Outcome::Completed(Completion::InputEnded)
    );
    assert_eq!(
        status(&job).await.state,
        flowx_hosting::status::State::Completed
    );

    let again = world.host(ticks).until_caught_up().start().await.unwrap();
    assert_eq!(
        again.outcome().await,
        Outcome::Completed(Completion::CaughtUp)
    );
}

#[tokio::test]
async fn no_task_or_lease_outlives_the_job_however_it_ends() {
    const LEFT: &str = "select (select count(*) from flowx.lease where holder is not null) + (select count(*) from flowx.node)";
    for way_out in ["shutdown", "time limit", "cancel", "drop", "failure"] {
        let postgres = TestPostgres::start();
        let world = World::postgres(&postgres.url()).await;
        let gate = Gate(Arc::new(Semaphore::new(0)));
        let tasks = || Handle::current().metrics().num_alive_tasks();
        let before = tasks();
        let limit = Duration::from_secs(if way_out == "time limit" { 0 } else { 60 });
        let config = world
            .config
            .clone()
            .shutdown_timeout(limit)
            .resident_records(5)
            .lease_ttl(Duration::from_secs(600));
        let host = Host::builder(config).subscribe(gated, world.rejected.clone());
        let job = host.provide(gate.clone()).start().await.unwrap();
        world.push([1, 11]);
        until("a window runs", async || {
            status(&job).await.windows.running == 1
        })
        .await;
        let monitor = job.monitor();
        assert!(monitor.is_ready() && tasks() > before && world.count(LEFT).await == 2);
        gate.0
            .add_permits(usize::from(matches!(way_out, "shutdown" | "failure")));
        match way_out {
            "shutdown" | "time limit" => job.shutdown().await.unwrap(),
            "cancel" => job.cancel().await.unwrap(),
            "failure" => world.push([12; 9]),
            _ => {}
        }
        if way_out == "drop" {
            drop(job);
            until("its tasks have ended", async || tasks() == before).await;
        } else {
            match (way_out, job.outcome().await) {
                ("shutdown", Outcome::Completed(Completion::Shutdown))
                | ("time limit", Outcome::Cancelled(Cancellation::TimeLimit))
                | ("cancel", Outcome::Cancelled(Cancellation::Requested)) => {}
                ("failure", Outcome::Failed(stop)) => {
                    assert_eq!(stop.error.code(), Code::WindowOverflow)
                }
                other => panic!("{other:?}"),
            }
        }
        assert_eq!(
            (tasks(), world.count(LEFT).await, monitor.is_ready()),
            (before, 0, false),
            "{way_out}"
        );
        assert_eq!(monitor.status().await.nodes, [], "{way_out}");
    }
}

#[tokio::test]
async fn a_shutdown_whose_checkpoint_fails_does_not_claim_to_have_completed() {
    let server = flowx_tests::TestPostgres::start();
    let world = World::postgres(&server.url()).await;
    let job = world.host(ticks).start().await.unwrap();
    until("it has begun", async || {
        server
            .try_sql("table flowx.checkpoint")
            .is_ok_and(|rows| rows.len() == 1)
    })
    .await;
    let mut lock = <sqlx::PgConnection as sqlx::Connection>::connect(&server.url())
        .await
        .unwrap();
    sqlx::raw_sql("select pg_advisory_lock(7)")
        .execute(&mut lock)
        .await
        .unwrap();
    server.sql(
        "create function stall() returns trigger language plpgsql as $$ begin perform pg_advisory_xact_lock(7); raise sqlstate '57P01'; end $$;
         create trigger stall before update on flowx.checkpoint for each row execute function stall()",
    );
    world.push([1]);
    let is_writing = "select 1 from pg_stat_activity where datname = current_database() and wait_event = 'advisory'";
    until("it writes a checkpoint", async || {
        !server.sql(is_writing).is_empty()
    })
    .await;
    // Its first poll asks for the shutdown, and only then does the write fail.
    assert!(job.shutdown().now_or_never().is_none());
    drop(lock);
    assert_eq!(
        job.outcome().await,
        Outcome::Cancelled(Cancellation::JournalFailed)
    );
}
