use flowx_engine::trigger::{Revisions, StartAt};
use flowx_hosting::admin::RepairState;

use super::*;
use crate::support::{assert_says, shape, vary};

fn successor(window: &'static str) -> impl Fn(&mut Trigger) {
    move |trigger| {
        trigger.name = "second".into();
        trigger.start = StartAt::After("ticks".into());
        trigger.shape = shape(window);
    }
}

/// Its windows have run up to the second 30.
async fn with_history() -> World {
    let world = World::sqlite().await;
    world.send("ticks", [keyed("a", 1, 21), keyed("a", 2, 31)]);
    world.run(small).await;
    world
}

#[tokio::test]
async fn a_new_window_that_would_overwrite_an_old_one_with_a_part_is_refused() {
    let world = with_history().await;
    let straddling = vary(small, successor("tumbling:20s"));
    let error = catch_up(world.tabled(straddling)).await.unwrap_err();
    assert_says(&error, &["00:00:30Z", "inside a new window"]);

    world.send("ticks", [keyed("a", 3, 41)]);
    world.run(small).await;
    world.send("ticks", [keyed("a", 4, 61)]);
    world.run(vary(small, successor("tumbling:20s"))).await;
    assert_eq!(
        world.runs(10).await,
        ["20a 0 on_time [1]", "30a 0 on_time [2]"]
    );
    assert_eq!(world.runs(20).await, ["40a 0 on_time [3]"]);
}

#[tokio::test]
async fn early_results_that_no_new_run_would_replace_are_refused() {
    let cases = [
        ("tumbling:5s", Revisions::Replace, true),
        ("tumbling:10s", Revisions::Append, true),
        ("tumbling:10s", Revisions::Replace, false),
    ];
    for (window, revisions, is_refused) in cases {
        let world = World::sqlite().await;
        world.send("ticks", [keyed("a", 1, 21), keyed("a", 2, 31)]);
        let early = Some(std::time::Duration::from_secs(1));
        world
            .run(vary(small, move |trigger| trigger.early = early))
            .await;
        let flow = vary(small, move |trigger| {
            successor(window)(trigger);
            trigger.revisions = Some(revisions);
        });
        let refusal = catch_up(world.tabled(flow)).await.err();
        let mentions_them = refusal.map(|error| error.to_string().contains("early results"));
        assert_eq!(mentions_them, is_refused.then_some(true), "{window}");
    }
}

#[tokio::test]
async fn windows_that_the_end_of_an_input_has_cut_short_are_not_taken_over() {
    let world = with_history().await;
    world.streams.end("ticks");
    world.run(small).await;
    let flow = vary(small, successor("tumbling:10s"));
    let error = catch_up(world.tabled(flow)).await.unwrap_err();
    assert_says(&error, &["cannot be built again", "flowx reset"]);
}

#[tokio::test]
async fn the_windows_before_the_cut_take_no_correction_and_no_recomputation() {
    let world = with_history().await;
    let flow = vary(small, successor("tumbling:10s"));
    world.run(flow).await;
    world.send("ticks", [keyed("a", 3, 22), keyed("a", 4, 41)]);
    let admin = world.admin();
    let plan = admin.plan_repair("revisions.small/second", None).await;
    admin
        .recompute(&plan.unwrap(), at(20)..at(40))
        .await
        .unwrap();
    world.run(flow).await;

    assert_eq!(
        world.runs(10).await,
        ["20a 0 on_time [1]", "30a 0 on_time [2]"]
    );
    assert_eq!(world.listed().await, ["late"]);
    let repair = admin.repairs().await.unwrap().remove(0);
    assert_eq!(repair.state, RepairState::Refused);
}

#[tokio::test]
async fn an_event_that_is_recomputed_for_a_window_before_the_cut_is_diverted() {
    let world = World::sqlite().await;
    let run = async |change: fn(&mut Trigger)| {
        let host = world.tabled(small);
        let host = host.subscribe(vary(large, change), world.table());
        catch_up(host).await.unwrap();
    };
    let cut_over = |trigger: &mut Trigger| {
        trigger.name = "second".into();
        trigger.start = StartAt::After("revisions.small".into());
    };
    world.send("ticks", [keyed("a", 1, 1), keyed("a", 2, 61)]);
    run(|_| {}).await;
    run(cut_over).await;
    let admin = world.admin();
    let plan = admin.plan_repair("revisions.small", None).await.unwrap();
    admin.recompute(&plan, at(0)..at(10)).await.unwrap();
    run(cut_over).await;
    assert_eq!(world.runs(20).await, ["0 0 on_time [1]"]);
    assert_eq!(world.listed().await, ["late"]);
}

#[tokio::test]
async fn a_repair_that_a_cutover_overtakes_is_listed_as_refused() {
    on_each_journal(async |world| {
        world.send("ticks", [keyed("a", 1, 21), keyed("a", 2, 31)]);
        world.run(small).await;
        world.recompute(20..30).await;
        world.run(small).await;
        world.recompute(20..30).await;
        world.run(vary(small, successor("tumbling:5s"))).await;
        let [overtaken, earlier] = &world.admin().repairs().await.unwrap()[..] else {
            panic!("both repairs are listed");
        };
        assert_eq!(earlier.state, RepairState::Done);
        assert_eq!(overtaken.state, RepairState::Refused);
        assert_says(overtaken.refusal.as_ref().unwrap(), &["cut over"]);
    })
    .await;
}
