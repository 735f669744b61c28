//! What a new binary may change, and how long the journal keeps things.

use std::time::Duration;

use flowx::prelude::*;
use flowx_engine::trigger::WatermarkRule;
use flowx_hosting::admin::RejectedFilter;
use flowx_hosting::{Admin, Code, Host, RejectedTable};
use flowx_tests::TestPostgres;

use crate::startup::NeverOpened;
use crate::support::{
    Notes, Store, Summarise, Summary, Tick, World, assert_says, catch_up, shape, ticks, until,
    vary, whole,
};

#[tokio::test]
async fn a_changed_meaning_is_refused_by_field_and_changed_tuning_is_not() {
    let world = World::sqlite().await;
    world.catch_up(ticks).await.unwrap();
    world
        .catch_up(vary(ticks, |trigger| {
            trigger.shape = shape("tumbling:PT10S");
            trigger.parallelism = 9;
            trigger.checkpoint = Duration::MAX;
        }))
        .await
        .unwrap();

    let changed = vary(ticks, |trigger| {
        trigger.shape = shape("tumbling:1m");
        trigger.inputs[0].watermark = WatermarkRule::Lateness(0);
    });
    let host = Host::builder(world.config.clone().source(NeverOpened))
        .subscribe(changed, world.rejected.clone());
    assert_says(
        &catch_up(host).await.unwrap_err(),
        &[
            "stream.declaration_changed",
            "`window` was \"tumbling:10s\", and is now \"tumbling:1m\"",
            "a new `name` and `start = After(\"ticks\")`",
        ],
    );
}

#[flow("test.ticks", version = "2.0.0", profile = Streaming)]
#[stream_trigger(
    "ticks",
    window = "tumbling:10s",
    lateness = "2s",
    max_ahead = "5s",
    name = "renamed",
    renamed_from = "ticks"
)]
fn ticks_renamed(flow: Start<WindowBatch<Tick>>) -> Flow<()> {
    flow.step::<Summarise>().step::<Store>().done()
}

#[tokio::test]
async fn a_new_version_under_a_new_name_overlaps_the_old_and_reprocesses_nothing() {
    let server = TestPostgres::start();
    let world = World::postgres(&server.url()).await;
    world.push([1, 12, 22]);
    let old = world.host(ticks).start().await.unwrap();
    until("the old one has run", async || {
        world.summaries().await.len() == 2
    })
    .await;
    let new = world.host(ticks_renamed).start().await.unwrap();
    world.push([32]);
    until("the old one has gone on", async || {
        world.summaries().await.len() == 3
    })
    .await;
    old.cancel().await.unwrap();
    world.push([42]);
    until("the new one has taken over", async || {
        world.summaries().await.len() >= 4
    })
    .await;
    new.shutdown().await.unwrap();

    world.catch_up(ticks).await.unwrap();
    assert_eq!(
        world.summaries().await,
        [
            whole(0, &[1]),
            whole(10, &[12]),
            whole(20, &[22]),
            whole(30, &[32])
        ]
    );
    assert_eq!(
        server
            .sql("select flow_version from flowx.instance order by window_end")
            .concat(),
        ["1.0.0", "1.0.0", "1.0.0", "2.0.0"]
    );
}

#[tokio::test]
async fn rejected_records_are_found_under_either_name() {
    let world = World::sqlite().await;
    let host = Host::builder(world.config.clone());
    let table = RejectedTable::new(&world.config).unwrap();
    world.push([30, 1]);
    catch_up(host.clone().subscribe(ticks, table.clone()))
        .await
        .unwrap();
    world.push([2]);
    catch_up(host.subscribe(ticks_renamed, table))
        .await
        .unwrap();
    for name in ["test.ticks/ticks", "test.ticks/renamed"] {
        let mut filter = RejectedFilter::default();
        filter.subscription = Some(name.into());
        assert_eq!(
            Admin::new(world.database.clone())
                .rejected(&filter, 9)
                .await
                .unwrap()
                .len(),
            2,
            "{name}"
        );
    }
}

/// Never returns, so that its instance is left unfinished.
struct Stall(Notes<()>);

#[capability("test.stall", version = "1.0.0", effects = idempotent)]
impl Stall {
    async fn run(&self, summary: &Summary) {
        if summary.0 == 10 && self.0.add(()) == 1 {
            std::future::pending::<()>().await;
        }
    }
}

#[derive(Default)]
struct OnlyEven;

#[capability("test.only-even", version = "1.0.0", effects = none)]
impl OnlyEven {
    fn filter(&self, tick: &Tick) -> bool {
        tick.n.is_multiple_of(2)
    }
}

#[derive(Default)]
struct Audit;

#[capability("test.audit", version = "1.0.0", effects = none)]
impl Audit {
    fn run(&self, _: &WindowBatch<Tick>) {}
}

macro_rules! deploy {
    ($name:ident [$($stage:ident)?] $($step:ident)*) => {
        #[flow("test.deployed", version = "1.0.0", profile = Streaming)]
        #[stream_trigger("ticks", window = "tumbling:10s", parallelism = 4, stages = [$($stage)?])]
        fn $name(flow: Start<WindowBatch<Tick>>) -> Flow<()> {
            flow$(.step::<$step>())*.done()
        }
    };
}

deploy!(original [] Summarise Stall Store);
deploy!(step_appended [] Summarise Stall Audit Store);
deploy!(step_inserted [] Audit Summarise Stall Store);
deploy!(filter_added [OnlyEven] Summarise Stall Store);

/// Leaves window 10 unfinished and window 20 finished, deploys `flow`, and returns the results and why any was parked.
async fn deploy_over_unfinished(flow: impl flowx::StreamFlow) -> (Vec<Summary>, Vec<String>) {
    let world = World::sqlite().await;
    let stalls = Notes::default();
    world.push([10, 11, 20, 21, 30]);
    let job = world
        .host(original)
        .provide(Stall(stalls.clone()))
        .start()
        .await
        .unwrap();
    until("one is stuck and one is done", async || {
        stalls.all().len() == 1 && world.summaries().await.len() == 1
    })
    .await;
    job.cancel().await.unwrap();
    catch_up(world.host(flow).provide(Stall(stalls)))
        .await
        .unwrap();
    (
        world.summaries().await,
        Admin::new(world.database.clone())
            .parked(9)
            .await
            .unwrap()
            .into_iter()
            .map(|parked| parked.error.unwrap())
            .collect(),
    )
}

#[tokio::test]
async fn an_unfinished_instance_goes_on_only_if_its_committed_steps_and_records_still_fit() {
    let finished = whole(20, &[20, 21]);
    assert_eq!(
        deploy_over_unfinished(step_appended).await,
        (vec![whole(10, &[10, 11]), finished.clone()], vec![])
    );
    for ((results, parked), why) in [
        (
            deploy_over_unfinished(step_inserted).await,
            "`test.summarise` does not fit",
        ),
        (
            deploy_over_unfinished(filter_added).await,
            "had 2 records when its steps began, and was rebuilt with 1",
        ),
    ] {
        assert_eq!((results, parked.len()), (vec![finished.clone()], 1));
        assert_says(&parked[0], &[why]);
    }
}

#[tokio::test]
async fn a_newer_schema_is_refused_untouched() {
    let server = TestPostgres::start();
    let world = World::postgres(&server.url()).await;
    server.sql("create schema flowx; create table flowx.migration (version bigint); insert into flowx.migration values (1), (99)");
    assert_eq!(
        world.catch_up(ticks).await.unwrap_err().code(),
        Code::SchemaNewer
    );
    assert_eq!(
        world
            .count("select count(*) from pg_tables where schemaname = 'flowx'")
            .await,
        1
    );
}

#[tokio::test]
async fn finished_instances_are_pruned_behind_the_checkpoint_after_the_retention() {
    let mut world = World::sqlite().await;
    world.push((0..=600).map(|window| window * 10 + 5));
    world.catch_up(ticks).await.unwrap();
    assert_eq!(
        world.count("select count(*) from flowx_instance").await,
        600
    );

    world.config = world.config.retention(Duration::ZERO);
    let job = world.host(ticks).start().await.unwrap();
    until("they are pruned", async || {
        world
            .count("select (select count(*) from flowx_instance) + count(*) from flowx_log")
            .await
            == 0
    })
    .await;
    job.cancel().await.unwrap();
    world.catch_up(ticks).await.unwrap();
    assert_eq!(world.summaries().await.len(), 600);
}
