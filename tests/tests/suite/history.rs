//! What the journal tells an operator of an instance's attempts.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use flowx::prelude::*;
use flowx_hosting::Admin;
use flowx_hosting::admin::InstanceFilter;

use crate::support::{Summarise, Summary, Tick, World, assert_says, catch_up, ticks};

const OFTEN: Retry = Retry::named("often")
    .attempts(50)
    .backoff(Duration::from_millis(1), Duration::from_millis(1));

struct Flaky(AtomicU32);

#[capability("test.flaky", version = "1.0.0", effects = none)]
impl Flaky {
    fn run(&self, _: &Summary) -> Result<(), StepError> {
        if self.0.fetch_add(1, Ordering::Relaxed) < 39 {
            Err("not yet".into())
        } else {
            Ok(())
        }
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
    let id = admin
        .instances(&InstanceFilter::default(), 1)
        .await
        .unwrap()[0]
        .id;
    let detail = admin.instance(id).await.unwrap();
    assert_eq!(detail.summary.key, None);
    detail
        .attempts
        .into_iter()
        .skip(1)
        .map(|each| (each.step, each.attempt, each.outcome.as_str()))
        .collect()
}

#[tokio::test]
async fn failed_attempts_cost_no_commit_and_only_the_first_and_latest_are_kept() {
    let world = World::sqlite().await;
    world.push([1, 20]);
    catch_up(world.host(flaky).provide(Flaky(0.into())))
        .await
        .unwrap();
    let numbers: Vec<u32> = attempts(&world)
        .await
        .into_iter()
        .map(|(_, number, _)| number)
        .collect();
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
    assert_eq!(
        attempts(&world).await,
        expected.map(|(step, outcome)| (step.to_owned(), 1, outcome))
    );
}

#[tokio::test]
async fn parked_instances_are_pruned_only_on_request_and_one_without_input_is_not_redriven() {
    let server = flowx_tests::TestPostgres::start();
    for world in [World::sqlite().await, World::postgres(&server.url()).await] {
        world.push([1, 15, 30]);
        world.catch_up(ticks).await.unwrap();
        let park = match world.config.summary().contains("SQLite") {
            true => {
                "update flowx_instance set state = 'parked', error = 'its window was not rebuilt'"
            }
            false => {
                "update flowx.instance set state = 'parked', error = 'its window was not rebuilt'"
            }
        };
        assert_eq!(world.database.execute(park, ()).await.unwrap(), 2);
        let admin = flowx_hosting::Admin::new(world.database.clone());
        let refusal = admin
            .redrive(admin.parked(1).await.unwrap()[0].id)
            .await
            .unwrap_err();
        assert_says(&refusal, &["stored input", "prune --parked"]);

        let mut scope = flowx_hosting::admin::PruneScope::older_than(std::time::Duration::ZERO);
        assert_eq!(admin.plan_prune(&scope).await.unwrap().rows.instances, 0);
        scope.parked = true;
        admin
            .prune(&admin.plan_prune(&scope).await.unwrap())
            .await
            .unwrap();
        assert_eq!(admin.parked(9).await.unwrap(), []);
    }
}
