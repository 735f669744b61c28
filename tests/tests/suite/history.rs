//! What the journal tells an operator of an instance's attempts.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use flowx::prelude::*;
use flowx_hosting::Admin;
use flowx_hosting::admin::InstanceFilter;

use crate::support::{Summarise, Summary, Tick, World, catch_up};

const OFTEN: Retry =
    Retry::named("often").attempts(50).backoff(Duration::from_millis(1), Duration::from_millis(1));

struct Flaky(AtomicU32);

#[capability("test.flaky", version = "1.0.0", effects = none)]
impl Flaky {
    fn run(&self, _: &Summary) -> Result<(), StepError> {
        if self.0.fetch_add(1, Ordering::Relaxed) < 39 { Err("not yet".into()) } else { Ok(()) }
    }
}

#[derive(Default)]
struct Book;

#[capability("test.book", version = "1.0.0", effects = idempotent)]
impl Book {
    fn run(&self, _: &Summary) {}
}

#[derive(Default)]
struct Refuse;

#[capability("test.refuse", version = "1.0.0", effects = idempotent)]
impl Refuse {
    fn run(&self, _: &Summary) -> Result<(), StepError> {
        Err("no".into())
    }
}

#[derive(Default)]
struct GiveUp;

#[capability("test.give-up", version = "1.0.0", effects = none)]
impl GiveUp {
    fn run(&self, _: &Summary) -> Result<(), StepError> {
        Err(StepError::terminal("never"))
    }
}

#[flow("test.flaky", version = "1.0.0", profile = Streaming)]
#[stream_trigger("ticks", window = "tumbling:10s")]
fn flaky(flow: Start<WindowBatch<Tick>>) -> Flow<()> {
    flow.step::<Summarise>().step::<Flaky>().retry(OFTEN).done()
}

#[flow("test.saga", version = "1.0.0", profile = Streaming)]
#[stream_trigger("ticks", window = "tumbling:10s")]
fn saga(flow: Start<WindowBatch<Tick>>) -> Flow<()> {
    flow.step::<Summarise>()
        .step::<Book>()
        .compensate::<Book>()
        .step::<Refuse>()
        .fallback::<Book>()
        .step::<GiveUp>()
        .done()
}

async fn attempts(world: &World) -> Vec<(String, u32, &'static str)> {
    let admin = Admin::new(world.database.clone());
    let id = admin.instances(&InstanceFilter::default(), 1).await.unwrap()[0].id;
    let detail = admin.instance(id).await.unwrap();
    assert_eq!(detail.summary.key, None);
    detail.attempts.into_iter().skip(1).map(|each| (each.step, each.attempt, each.outcome.as_str())).collect()
}

#[tokio::test]
async fn failed_attempts_cost_no_commit_and_only_the_first_and_latest_are_kept() {
    let world = World::sqlite().await;
    world.push([1, 20]);
    catch_up(world.host(flaky).provide(Flaky(0.into()))).await.unwrap();
    let numbers: Vec<u32> = attempts(&world).await.into_iter().map(|(_, number, _)| number).collect();
    assert_eq!(numbers, (1..=8).chain(32..=40).collect::<Vec<_>>());
    assert_eq!(world.count("select count(*) from flowx_log").await, 1);
}

#[tokio::test]
async fn a_fallback_and_a_compensation_are_each_one_attempt() {
    let world = World::sqlite().await;
    world.push([1, 20]);
    world.catch_up(saga).await.unwrap();
    let expected = [
        ("test.book", "done"),
        ("test.refuse", "failed"),
        ("test.refuse/fallback", "done"),
        ("test.give-up", "failed"),
        ("test.book/undo", "done"),
    ];
    assert_eq!(attempts(&world).await, expected.map(|(step, outcome)| (step.to_owned(), 1, outcome)));
}
