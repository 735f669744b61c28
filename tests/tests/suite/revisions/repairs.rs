use flowx_engine::trigger::Partitions;
use flowx_hosting::admin::{RepairState, RepairSummary};
use flowx_hosting::testkit::Harness;
use flowx_hosting::{Code, Config, Redis};
use flowx_tests::TestRedis;

use super::*;
use crate::support::{assert_says, shape, until, vary};

/// Fails on the tick with this number, and multiplies the others' by this factor.
struct Scale {
    fails_on: u32,
    factor: u32,
}

const SOUND: Scale = Scale {
    fails_on: 0,
    factor: 1,
};

#[capability("revisions.scale", version = "1.0.0", effects = none)]
impl Scale {
    fn map(&self, tick: Tick) -> Result<Tick, StepError> {
        if tick.n == self.fails_on {
            return Err(StepError::terminal("a bug"));
        }
        Ok(Tick {
            n: tick.n * self.factor,
            ..tick
        })
    }
}

#[flow("revisions.small", version = "1.0.0", profile = Streaming)]
#[stream_trigger("ticks", window = "tumbling:10s", key = key, stages = [Scale], revisions = Replace)]
fn scaled(flow: Start<Folded<Collect, String>>) -> Flow<()> {
    flow.step_with::<Note>(|ctx| line_of(ctx.get()))
        .emit::<Members>(|ctx| members_of(ctx.get()))
        .done()
}

#[flow("revisions.small", version = "1.0.0", profile = Streaming)]
#[stream_trigger("ticks", window = "tumbling:10s", stages = [Scale], revisions = Replace)]
fn held(flow: Start<WindowBatch<Tick>>) -> Flow<()> {
    flow.step_with::<Note>(|ctx| {
        let batch: &WindowBatch<Tick> = ctx.get();
        Line::new(batch.window(), "", batch.iter().map(|tick| tick.n))
    })
    .done()
}

impl World {
    async fn run_with(&self, flow: impl flowx::StreamFlow, scale: Scale) {
        catch_up(self.tabled(flow).provide(scale)).await.unwrap();
    }

    async fn resubmit(&self) {
        let plan = self
            .admin()
            .plan_repair("revisions.small", None)
            .await
            .unwrap();
        self.admin().resubmit(&plan).await.unwrap();
    }

    async fn last_repair(&self) -> RepairSummary {
        let repairs = self.admin().repairs().await.unwrap();
        repairs
            .into_iter()
            .find(|repair| repair.subscription.starts_with("revisions.small"))
            .unwrap()
    }
}

#[tokio::test]
async fn a_recomputation_goes_by_event_time_and_takes_in_late_records() {
    on_each_journal(async |world| {
        world.send(
            "ticks",
            [
                keyed("a", 1, 1),
                keyed("a", 2, 11),
                keyed("a", 3, 21),
                keyed("a", 4, 60),
            ],
        );
        world.send(
            "ticks",
            [keyed("a", 5, 19), keyed("b", 6, 12), keyed("a", 7, 9)],
        );
        world.run_with(scaled, SOUND).await;
        world.recompute(10..20).await;
        assert_eq!(world.last_repair().await.state, RepairState::Queued);

        world
            .run_with(
                scaled,
                Scale {
                    factor: 10,
                    ..SOUND
                },
            )
            .await;
        assert_eq!(
            world.runs(10).await,
            [
                "0a 0 on_time [1]",
                "10a 0 on_time [2]",
                "10a 1 recomputed [20, 50]",
                "10b 1 recomputed [60]",
                "20a 0 on_time [3]"
            ]
        );
        let repair = world.last_repair().await;
        assert_eq!(
            (repair.state, repair.runs, repair.taken_in),
            (RepairState::Done, 2, 2)
        );
        assert_eq!(world.listed().await, ["late"]);
        assert_eq!(
            world.admin().operations(1).await.unwrap()[0].action,
            "recompute"
        );
    })
    .await;
}

#[tokio::test]
async fn flows_downstream_end_up_right_also_in_windows_that_were_open_and_when_they_are_new() {
    on_each_journal(async |world| {
        let run = async |scale: Scale| {
            let host = world.tabled(scaled).provide(scale);
            catch_up(host.subscribe(vary(large, without_corrections), world.table()))
                .await
                .unwrap();
        };
        world.send(
            "ticks",
            [
                keyed("a", 1, 1),
                keyed("b", 2, 11),
                keyed("a", 3, 21),
                keyed("a", 4, 31),
            ],
        );
        run(SOUND).await;
        world.recompute(0..30).await;
        // The key `b` has no record any more.
        run(Scale {
            fails_on: 2,
            factor: 10,
        })
        .await;
        assert_eq!(
            world.runs(20).await,
            ["0 0 on_time [1, 2]", "0 1 recomputed [10]"]
        );
        assert!(world.runs(10).await.contains(&"10b 1 recomputed []".into()));
        assert_eq!(world.listed().await, ["stage_failed"]);

        world.send("ticks", [keyed("a", 5, 41)]);
        run(SOUND).await;
        assert_eq!(
            world.runs(20).await[2..],
            ["20 0 on_time [3, 4]", "20 1 recomputed [4, 30]"]
        );

        world
            .database
            .execute("delete from summary", ())
            .await
            .unwrap();
        world
            .admin()
            .reset("revisions.large/revisions.small")
            .await
            .unwrap();
        run(SOUND).await;
        let runs = world.runs(20).await;
        assert!(
            runs[1].ends_with("recomputed [10]") && runs[3].ends_with("recomputed [4, 30]"),
            "{runs:?}"
        );
    })
    .await;
}

#[tokio::test]
async fn corrections_go_on_from_a_recomputed_window_over_several_partitions() {
    let world = World::sqlite().await;
    let run = async |scale: Scale| {
        let corrected = vary(scaled, |trigger| {
            trigger.corrections = Some(30 * SECOND);
            trigger.inputs[0].partitions = Partitions::Any(2);
        });
        let host = world.tabled(corrected).provide(scale);
        catch_up(host.subscribe(large, world.table()))
            .await
            .unwrap();
    };
    world.send(
        "ticks.0",
        [keyed("a", 1, 1), keyed("a", 2, 21), keyed("a", 3, 2)],
    );
    world.send("ticks.1", [keyed("a", 4, 3), keyed("a", 5, 21)]);
    run(SOUND).await;
    world.recompute(0..10).await;
    run(Scale {
        factor: 10,
        ..SOUND
    })
    .await;
    world.send("ticks.1", [keyed("a", 6, 4)]);
    run(SOUND).await;
    assert_eq!(
        world.runs(10).await[2..],
        [
            "0a 2 recomputed [10, 30, 40]",
            "0a 3 correction [6, 10, 30, 40]"
        ]
    );
    assert!(
        world
            .runs(20)
            .await
            .last()
            .unwrap()
            .ends_with("correction [6, 10, 30, 40]")
    );
}

#[tokio::test]
async fn a_range_that_does_not_fit_in_memory_is_recomputed_in_slices_that_survive_crashes() {
    let mut world = World::sqlite().await;
    world.config = world.config.resident_records(5);
    world.send("ticks", (0..=12).map(|n| tick(n + 1, i64::from(n) * 5)));
    world.run_with(held, SOUND).await;
    world.recompute(0..60).await;
    let job = world.tabled(held).provide(SOUND).start().await.unwrap();
    until("the repair has begun", async || {
        world.runs(10).await.len() > 6
    })
    .await;
    job.cancel().await.unwrap();

    world.run_with(held, SOUND).await;
    assert_eq!(world.last_repair().await.state, RepairState::Done);
    let runs = world.runs(10).await;
    for window in 0..6 {
        let last = runs
            .iter()
            .rfind(|run| run.starts_with(&format!("{} ", window * 10)))
            .unwrap();
        assert!(
            last.ends_with(&format!(
                "recomputed [{}, {}]",
                2 * window + 1,
                2 * window + 2
            )),
            "{runs:?}"
        );
    }
}

#[tokio::test]
async fn a_revision_still_rises_once_its_window_has_been_pruned() {
    let world = World::sqlite().await;
    world.send("ticks", [keyed("a", 1, 1), keyed("a", 2, 30)]);
    world.run_with(scaled, SOUND).await;
    let job = world.tabled(scaled).provide(SOUND).start().await.unwrap();
    world.recompute(0..10).await;
    until("it is done", async || {
        world.last_repair().await.state == RepairState::Done
    })
    .await;
    job.shutdown().await.unwrap();

    let job = world.tabled(scaled).provide(SOUND).start().await.unwrap();
    until("it is pruned", async || {
        world.count("select count(*) from flowx_revised").await == 0
    })
    .await;
    job.shutdown().await.unwrap();
    world.recompute(0..10).await;
    world.run_with(scaled, SOUND).await;
    assert_eq!(
        world.runs(10).await,
        [
            "0a 0 on_time [1]",
            "0a 1 recomputed [1]",
            "0a 2 recomputed [1]"
        ]
    );
}

#[tokio::test]
async fn a_range_that_the_stream_no_longer_holds_whole_is_refused() {
    let server = TestRedis::private();
    let redis = Redis::connect(&server.url()).await.unwrap();
    let mut world = World::sqlite().await;
    world.config = Config::new().streams(redis).journal(world.database.clone());
    for second in [1, 2, 400, 411] {
        let id = format!("{}-0", at(second).as_millis());
        let payload = serde_json::to_string(&keyed("a", second as u32, second)).unwrap();
        server.call::<()>(&["XADD", "ticks", &id, "payload", &payload]);
    }
    world.run_with(scaled, SOUND).await;
    server.call::<()>(&["XTRIM", "ticks", "MAXLEN", "3"]);

    world.recompute(0..10).await;
    world.run_with(scaled, SOUND).await;
    let refusal = world.last_repair().await.refusal.unwrap();
    assert_says(
        &refusal,
        &["the stream is whole only from 2026-01-01T00:05:02"],
    );
    world.recompute(400..410).await;
    world.run_with(scaled, SOUND).await;
    assert_eq!(
        world.runs(10).await,
        [
            "0a 0 on_time [1, 2]",
            "400a 0 on_time [400]",
            "400a 1 recomputed [400]"
        ]
    );
}

#[tokio::test]
async fn a_resubmitted_record_counts_once_whether_its_window_was_closed_or_open() {
    on_each_journal(async |world| {
        let buggy = || Scale {
            fails_on: 7,
            ..SOUND
        };
        world.send(
            "ticks",
            [
                keyed("a", 7, 1),
                keyed("b", 2, 2),
                keyed("a", 3, 11),
                keyed("a", 7, 12),
            ],
        );
        world.streams.push("ticks", b"payload", b"never a record");
        world.run_with(scaled, buggy()).await;
        for _ in 0..2 {
            world.resubmit().await;
            world.run_with(scaled, SOUND).await;
        }
        assert_eq!(world.last_repair().await.state, RepairState::Waiting);
        assert_eq!(
            world.runs(10).await,
            ["0a 1 recomputed [7]", "0b 0 on_time [2]"]
        );

        world.send("ticks", [keyed("a", 4, 20)]);
        world.run_with(scaled, SOUND).await;
        assert_eq!(
            world.runs(10).await[2..],
            ["10a 0 on_time [3]", "10a 1 recomputed [3, 7]"]
        );
        assert_eq!(world.listed().await, ["malformed"]);
    })
    .await;
}

#[tokio::test]
async fn a_record_that_a_restart_has_placed_is_only_taken_off_the_list() {
    let world = World::sqlite().await;
    world.send("ticks", [tick(1, 1), tick(7, 2)]);
    world
        .run_with(
            held,
            Scale {
                fails_on: 7,
                ..SOUND
            },
        )
        .await;
    world.send("ticks", [tick(3, 10)]);
    world.run_with(held, SOUND).await;
    assert_eq!(world.listed().await, ["stage_failed"]);

    world.resubmit().await;
    world.run_with(held, SOUND).await;
    assert_eq!(world.runs(10).await, ["0 0 on_time [1, 7]"]);
    assert!(world.listed().await.is_empty());
}

/// Never succeeds for a window that has the tick 1.
#[derive(Default)]
struct Stick;

#[capability("revisions.stick", version = "1.0.0", effects = none)]
impl Stick {
    fn run(&self, fold: &Small) -> Result<(), StepError> {
        if fold.value().contains(&1) {
            return Err(StepError::retryable("down"));
        }
        Ok(())
    }
}

#[tokio::test]
async fn an_instance_that_keeps_failing_is_parked_on_request_and_a_recomputation_takes_its_place() {
    #[flow("revisions.small", version = "1.0.0", profile = Streaming)]
    #[stream_trigger("ticks", window = "tumbling:10s", key = key, stages = [Scale], revisions = Replace)]
    fn sticking(flow: Start<Folded<Collect, String>>) -> Flow<()> {
        flow.step::<Stick>()
            .step_with::<Note>(|ctx| line_of(ctx.get()))
            .done()
    }
    on_each_journal(async |world| {
        world.send(
            "ticks",
            [keyed("a", 1, 1), keyed("a", 2, 11), keyed("a", 3, 21)],
        );
        let job = world.tabled(sticking).provide(SOUND).start().await.unwrap();
        let failing = async || {
            let status = world.admin().status(None).await.ok()?;
            status.subscriptions.first()?.waiting_for.instance
        };
        until("the step fails", async || failing().await.is_some()).await;
        let id = failing().await.unwrap();
        world.admin().park(id).await.unwrap();
        until("the stream goes on", async || {
            !world.runs(10).await.is_empty()
        })
        .await;
        job.shutdown().await.unwrap();
        let parked = world.admin().parked(9).await.unwrap();
        assert_says(
            parked[0].error.as_ref().unwrap(),
            &["down", "an operator had it parked"],
        );
        assert_says(
            &world.admin().park(id).await.unwrap_err(),
            &["parked already"],
        );

        world.recompute(0..10).await;
        world
            .run_with(
                sticking,
                Scale {
                    factor: 10,
                    ..SOUND
                },
            )
            .await;
        assert_eq!(
            world.runs(10).await,
            ["0a 1 recomputed [10]", "10a 0 on_time [2]"]
        );
        assert!(world.admin().parked(9).await.unwrap().is_empty());
    })
    .await;
}

/// Panics on the tick with this number.
struct Brittle(u32);

#[capability("revisions.brittle", version = "1.0.0", effects = none)]
impl Brittle {
    fn add(&self, members: &mut Vec<u32>, tick: &Tick) {
        members.push(tick.n);
        assert!(tick.n != self.0, "a bug");
    }

    fn merge(&self, members: &mut Vec<u32>, later: Vec<u32>) {
        members.extend(later);
    }
}

#[flow("revisions.small", version = "1.0.0", profile = Streaming)]
#[stream_trigger("ticks", window = "tumbling:10s", revisions = Replace)]
fn brittle(flow: Start<Folded<Brittle>>) -> Flow<()> {
    flow.step_with::<Note>(|ctx| {
        let fold: &Folded<Brittle> = ctx.get();
        Line::new(fold.window(), "", fold.value().clone())
    })
    .done()
}

#[tokio::test]
async fn a_record_that_makes_the_fold_panic_is_skipped_and_counts_once_it_is_resubmitted() {
    on_each_journal(async |world| {
        let run = async |bad| catch_up(world.tabled(brittle).provide(Brittle(bad))).await;
        world.send("ticks", [tick(1, 1), tick(2, 2), tick(3, 3), tick(4, 10)]);
        let error = run(2).await.unwrap_err();
        assert_eq!(error.code(), Code::FoldFailed);
        let record = world.admin().plan_skip("revisions.small").await.unwrap();
        assert_says(&error, &[&format!("the record at {record}"), "flowx skip"]);
        world.admin().skip("revisions.small", record).await.unwrap();
        run(2).await.unwrap();
        assert_eq!(world.listed().await, ["skipped"]);
        assert!(world.admin().plan_skip("revisions.small").await.is_err());

        // The fold is not mended yet, which refuses the repair and stops nothing.
        world.resubmit().await;
        run(2).await.unwrap();
        assert_says(
            &world.last_repair().await.refusal.unwrap(),
            &["the fold panicked"],
        );
        world.resubmit().await;
        run(0).await.unwrap();
        assert_eq!(
            world.runs(10).await,
            ["0 0 on_time [1, 3]", "0 1 recomputed [1, 2, 3]"]
        );
        assert!(world.listed().await.is_empty());
    })
    .await;
}

#[tokio::test]
async fn the_test_kit_skips_resubmits_and_recomputes() {
    let kit = Harness::new(brittle)
        .await
        .provide(Brittle(2))
        .replace::<Note>(|_, _| Ok(()));
    for (n, second) in [(1, 1), (2, 11), (3, 20), (4, 2)] {
        kit.push(&tick(n, second));
    }
    kit.run().await.unwrap_err();
    kit.skip().await.unwrap();
    kit.run().await.unwrap();
    kit.recompute(at(0)..at(10)).await.unwrap();
    kit.run().await.unwrap();
    let kit = kit.provide(Brittle(0));
    kit.resubmit().await.unwrap();
    kit.run().await.unwrap();
    let values = kit.inputs().into_iter().map(|fold| fold.value().clone());
    assert_eq!(Vec::from_iter(values), [vec![1], vec![1, 4], vec![2]]);
}

#[tokio::test]
async fn a_reason_chooses_the_times_of_a_resubmission_and_all_their_records_count() {
    let world = World::sqlite().await;
    let ticks = [(1, 1), (2, 2), (3, 31), (4, 2), (5, 15)];
    world.send("ticks", ticks.map(|(n, second)| keyed("a", n, second)));
    let broken = Scale {
        fails_on: 2,
        ..SOUND
    };
    world.run_with(scaled, broken).await;
    let admin = world.admin();
    let plan = admin.plan_repair("revisions.small", Some("stage_failed"));
    admin.resubmit(&plan.await.unwrap()).await.unwrap();
    world.run_with(scaled, SOUND).await;
    assert_eq!(
        world.runs(10).await,
        ["0a 0 on_time [1]", "0a 1 recomputed [1, 2, 4]"]
    );
    assert_eq!(world.listed().await, ["late"]);
}

#[tokio::test]
async fn the_status_warns_of_a_flow_that_could_not_follow_a_recomputation() {
    let server = TestRedis::private();
    let redis = Redis::connect(&server.url()).await.unwrap();
    let mut world = World::sqlite().await;
    world.config = Config::new().streams(redis).journal(world.database.clone());
    let run = async || {
        let host = world.tabled(small).subscribe(large, world.table());
        catch_up(host).await.unwrap();
    };
    let is_warned = async || {
        let status = world.admin().status(Some("revisions.large")).await.unwrap();
        let mut warnings = status.subscriptions[0].also.iter();
        warnings.any(|warning| warning.reason == flowx_hosting::status::Reason::RefusedRepair)
    };
    for second in [1, 11, 61] {
        let payload = serde_json::to_string(&keyed("a", second as u32, second)).unwrap();
        server.call::<()>(&["XADD", "ticks", "*", "payload", &payload]);
    }
    run().await;
    assert!(!is_warned().await);

    server.call::<()>(&["XTRIM", "revisions.small", "MAXLEN", "1"]);
    world.recompute(0..10).await;
    run().await;
    assert!(is_warned().await);
}

#[tokio::test]
async fn a_recomputation_leaves_out_a_skipped_record_and_so_does_a_resubmission_of_others() {
    let world = World::sqlite().await;
    let run = async |bad| catch_up(world.tabled(brittle).provide(Brittle(bad))).await;
    let admin = world.admin();
    let resubmit = async |reason| {
        let plan = admin.plan_repair("revisions.small", Some(reason)).await;
        admin.resubmit(&plan.unwrap()).await.unwrap();
        run(0).await.unwrap();
    };
    world.send("ticks", [tick(1, 1), tick(2, 2), tick(3, 10), tick(4, 3)]);
    run(2).await.unwrap_err();
    let record = admin.plan_skip("revisions.small").await.unwrap();
    admin.skip("revisions.small", record).await.unwrap();
    run(2).await.unwrap();
    resubmit("late").await;
    world.recompute(0..10).await;
    run(0).await.unwrap();
    resubmit("skipped").await;
    assert_eq!(
        world.runs(10).await[1..],
        [
            "0 1 recomputed [1, 4]",
            "0 2 recomputed [1, 4]",
            "0 3 recomputed [1, 2, 4]"
        ]
    );
}

#[derive(Default)]
struct DropEven;

#[capability("revisions.drop-even", version = "1.0.0", effects = none)]
impl DropEven {
    fn filter(&self, tick: &Tick) -> bool {
        tick.n % 2 == 1
    }
}

#[flow("revisions.small", version = "1.0.0", profile = Streaming)]
#[stream_trigger("ticks", window = "tumbling:10s", key = key, stages = [DropEven], revisions = Replace)]
fn odd(flow: Start<Folded<Collect, String>>) -> Flow<()> {
    flow.step_with::<Note>(|ctx| line_of(ctx.get())).done()
}

#[tokio::test]
async fn a_resubmitted_record_that_a_stage_now_removes_leaves_the_side_output() {
    let world = World::sqlite().await;
    world.send("ticks", [keyed("a", 1, 11), keyed("a", 2, 1)]);
    world.run_with(scaled, SOUND).await;
    assert_eq!(world.listed().await, ["late"]);
    world.resubmit().await;
    world.run(odd).await;
    assert!(world.listed().await.is_empty());
    let repair = world.last_repair().await;
    assert_eq!((repair.runs, repair.taken_in), (0, 1));
}

#[tokio::test]
async fn a_recomputation_runs_just_the_hopping_windows_that_overlap_its_range() {
    let world = World::sqlite().await;
    let hopping = vary(scaled, |trigger| trigger.shape = shape("hopping:10s/5s"));
    let seconds = [2, 7, 12, 17, 22, 60];
    world.send("ticks", seconds.map(|at| keyed("a", at as u32, at)));
    world.run_with(hopping, SOUND).await;
    world.recompute(10..15).await;
    world.run_with(hopping, SOUND).await;
    let mut runs = world.runs(10).await;
    runs.retain(|run| run.contains("recomputed"));
    assert_eq!(
        runs,
        ["5a 1 recomputed [7, 12]", "10a 1 recomputed [12, 17]"]
    );
}
