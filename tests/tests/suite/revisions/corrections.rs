use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use flowx::Reason;
use flowx_engine::trigger::Partitions;
use flowx_hosting::testkit::Harness;

use super::*;
use crate::support::{at, shape, until, vary};

fn with_id(id: u32, tick: Tick) -> Tick {
    Tick {
        id: Some(id),
        ..tick
    }
}

#[tokio::test]
async fn late_records_revise_their_window_until_the_time_is_over() {
    on_each_journal(async |world| {
        world.send("ticks", [keyed("a", 1, 1), keyed("a", 2, 39)]);
        world.run(small).await;
        world.send(
            "ticks",
            [keyed("a", 3, 2), keyed("b", 4, 3), keyed("a", 5, 4)],
        );
        world.run(small).await;
        world.send(
            "ticks",
            [
                keyed("a", 6, 5),
                keyed("a", 7, 40),
                keyed("a", 8, 6),
                keyed("a", 9, 10),
            ],
        );
        world.run(small).await;
        assert_eq!(
            world.runs(10).await,
            [
                "0a 0 on_time [1]",
                "0a 1 correction [1, 3, 5]",
                "0a 2 correction [1, 3, 5, 6]",
                "0b 1 correction [4]",
                "10a 1 correction [9]",
                "30a 0 on_time [2]"
            ]
        );
        assert_eq!(world.listed().await, ["late"]);

        let mut filter = flowx_hosting::admin::InstanceFilter::default();
        filter.key = Some("b".into());
        let listed = world.admin().instances(&filter, 9).await.unwrap();
        let listed = world.admin().instance(listed[0].id).await.unwrap().summary;
        assert_eq!(
            (listed.run, listed.revision, listed.start),
            (Some(Run::Correction), 1, Some(at(0)))
        );
    })
    .await;
}

#[tokio::test]
async fn a_correction_has_the_value_before_and_the_addition_and_its_event_the_addition_alone() {
    let kit = Harness::new(small).await;
    let table = "create table summary (line text)";
    kit.database().setup(table).await.unwrap();
    kit.push(&keyed("a", 1, 1));
    kit.advance_to(at(10));
    kit.run().await.unwrap();
    kit.push(&keyed("a", 2, 2));
    kit.push(&keyed("a", 3, 3));
    kit.crash_after_steps(0);
    kit.run().await.unwrap();

    let [on_time, correction] = &kit.inputs()[..] else {
        panic!("the window runs twice");
    };
    let seen = |fold: &Small| (fold.count(), fold.value().clone());
    assert!(on_time.added().is_none() && on_time.previous().is_none());
    assert_eq!(seen(correction), (3, vec![1, 2, 3]));
    assert_eq!(correction.previous().map(seen), Some((1, vec![1])));
    assert_eq!(correction.added().map(seen), Some((2, vec![2, 3])));
    let events = kit
        .emitted::<Members>()
        .into_iter()
        .map(|event| event.members);
    assert_eq!(Vec::from_iter(events), [vec![1], vec![2, 3]]);
}

#[tokio::test]
async fn a_duplicate_is_known_after_its_window_has_closed_and_the_host_has_restarted() {
    on_each_journal(async |world| {
        world.send(
            "ticks",
            [
                with_id(7, keyed("a", 1, 1)),
                keyed("a", 2, 10),
                with_id(7, keyed("a", 3, 1)),
            ],
        );
        world.run(small).await;
        world.send(
            "ticks",
            [
                with_id(7, keyed("a", 4, 1)),
                with_id(8, keyed("a", 5, 1)),
                with_id(7, keyed("b", 6, 1)),
            ],
        );
        world.run(small).await;
        world.send("ticks", [with_id(8, keyed("a", 7, 1))]);
        world.run(small).await;
        assert_eq!(
            world.runs(10).await,
            [
                "0a 0 on_time [1]",
                "0a 1 correction [1, 5]",
                "0b 1 correction [6]"
            ]
        );
        assert_eq!(world.listed().await, ["duplicate"; 3]);
    })
    .await;
}

#[tokio::test]
async fn a_record_joins_the_hopping_windows_that_are_open_and_corrects_those_that_still_can_be() {
    let world = World::sqlite().await;
    let hopping = || {
        vary(small, |trigger| {
            trigger.shape = shape("hopping:30s/10s");
            trigger.corrections = Some(10 * SECOND);
        })
    };
    world.send("ticks", [keyed("a", 1, 40), keyed("a", 2, 25)]);
    world.streams.end("ticks");
    world.catch_up(hopping()).await.unwrap();
    assert_eq!(
        world.runs(30).await,
        [
            "10a 1 correction [2]",
            "20a 0 on_time [1, 2]",
            "30a 0 on_time [1]",
            "40a 0 on_time [1]"
        ]
    );
    assert_eq!(world.rejected.all()[0].reason(), Reason::PartlyLate);
}

#[tokio::test]
async fn a_day_is_corrected_by_the_calendar_of_its_key() {
    #[flow("revisions.days", version = "1.0.0", profile = Streaming)]
    #[stream_trigger("ticks", window = "tumbling:1d", key = key, zone_from = key, corrections = "1d", revisions = Replace)]
    fn days(flow: Start<Folded<Collect, String>>) -> Flow<()> {
        flow.step_with::<Note>(|ctx| line_of(ctx.get())).done()
    }
    let world = World::sqlite().await;
    let hour = 3_600;
    world.send(
        "ticks",
        [
            keyed("Asia/Tokyo", 1, 0),
            keyed("UTC", 2, 0),
            keyed("UTC", 3, 16 * hour),
        ],
    );
    world.send(
        "ticks",
        [keyed("Asia/Tokyo", 4, hour), keyed("UTC", 5, hour)],
    );
    world.run(days).await;
    assert_eq!(
        world.runs(24 * hour).await,
        [
            "-32400Asia/Tokyo 0 on_time [1]",
            "-32400Asia/Tokyo 1 correction [1, 4]"
        ]
    );
}

#[tokio::test]
async fn the_late_records_of_several_partitions_make_one_revision() {
    on_each_journal(async |world| {
        let spread = || {
            vary(small, |trigger| {
                trigger.inputs[0].partitions = Partitions::Any(2)
            })
        };
        world.send(
            "ticks.0",
            [keyed("a", 1, 1), keyed("a", 2, 12), keyed("a", 3, 2)],
        );
        world.send("ticks.1", [keyed("a", 4, 3)]);
        world.run(spread()).await;
        assert!(world.runs(10).await.is_empty());
        world.send("ticks.1", [keyed("a", 5, 12)]);
        world.run(spread()).await;
        assert_eq!(
            world.runs(10).await,
            ["0a 0 on_time [1, 4]", "0a 1 correction [1, 3, 4]"]
        );
    })
    .await;
}

#[tokio::test]
async fn what_is_kept_for_corrections_is_pruned_once_their_time_is_over() {
    let world = World::sqlite().await;
    let kept = async || {
        world.count("select (select count(*) from flowx_revised) + (select count(*) from flowx_closed_ids)").await
    };
    world.send("ticks", [with_id(1, keyed("a", 1, 1)), keyed("a", 2, 10)]);
    world.run(small).await;
    assert_eq!(kept().await, 2);
    world.send("ticks", [keyed("a", 3, 51)]);
    world.run(small).await;
    let job = world.tabled(small).start().await.unwrap();
    until("nothing is kept", async || kept().await == 0).await;
    job.shutdown().await.unwrap();
}

/// Fails for good while it is told to.
struct Gate(Arc<AtomicBool>);

#[capability("revisions.gate", version = "1.0.0", effects = idempotent)]
impl Gate {
    fn run(&self, fold: &Small) -> Result<(), StepError> {
        if self.0.load(Ordering::SeqCst) && fold.value().contains(&1) {
            return Err(StepError::terminal("shut"));
        }
        Ok(())
    }
}

#[flow("revisions.small", version = "1.0.0", profile = Streaming)]
#[stream_trigger("ticks", window = "tumbling:10s", key = key, corrections = "30s", revisions = Replace)]
fn gated(flow: Start<Folded<Collect, String>>) -> Flow<()> {
    flow.step::<Gate>()
        .step_with::<Note>(|ctx| line_of(ctx.get()))
        .emit::<Members>(|ctx| members_of(ctx.get()))
        .done()
}

#[tokio::test]
async fn a_parked_run_holds_back_its_corrections_and_its_redrive_corrects_the_chain() {
    on_each_journal(async |world| {
        let is_shut = Arc::new(AtomicBool::new(true));
        let run = async || {
            let host = world.tabled(gated).provide(Gate(is_shut.clone()));
            catch_up(host.subscribe(large, world.table()))
                .await
                .unwrap();
        };
        world.send(
            "ticks",
            [
                keyed("a", 1, 1),
                keyed("a", 2, 11),
                keyed("a", 3, 21),
                keyed("a", 4, 2),
            ],
        );
        run().await;
        assert_eq!(world.runs(10).await, ["10a 0 on_time [2]"]);
        assert_eq!(world.runs(20).await, ["0 0 on_time [2]"]);

        is_shut.store(false, Ordering::SeqCst);
        let parked = world.admin().parked(9).await.unwrap();
        world.admin().redrive(parked[0].id).await.unwrap();
        run().await;
        assert_eq!(
            world.runs(10).await,
            [
                "0a 0 on_time [1]",
                "0a 1 correction [1, 4]",
                "10a 0 on_time [2]"
            ]
        );
        assert!(
            world
                .runs(20)
                .await
                .last()
                .unwrap()
                .ends_with("correction [1, 2, 4]")
        );
    })
    .await;
}

#[tokio::test]
async fn a_late_record_that_a_recomputation_has_taken_in_makes_no_correction() {
    let world = World::sqlite().await;
    let is_shut = Arc::new(AtomicBool::new(true));
    let run = async || {
        let host = world.tabled(gated).provide(Gate(is_shut.clone()));
        catch_up(host).await.unwrap();
    };
    // The late record waits behind the parked run.
    let ticks = [(1, 1), (2, 11), (3, 2)];
    world.send("ticks", ticks.map(|(n, second)| keyed("a", n, second)));
    run().await;
    is_shut.store(false, Ordering::SeqCst);
    world.recompute(0..10).await;
    run().await;
    assert_eq!(world.runs(10).await, ["0a 1 recomputed [1, 3]"]);
}
