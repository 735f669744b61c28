//! Keys that move no window's bounds take effect from a stored position.

use flowx::prelude::*;
use flowx::{Reason, StreamFlow};
use flowx_engine::trigger::{OnLate, Trigger, WatermarkRule};

use crate::support::*;

fn lateness(seconds: i64) -> impl Fn(&mut Trigger) {
    move |trigger| trigger.inputs[0].watermark = WatermarkRule::Lateness(seconds * 1_000_000)
}

fn diverted(world: &World) -> Vec<(String, Reason)> {
    let mut diverted: Vec<_> = world
        .rejected
        .all()
        .iter()
        .map(|record| (record.position().to_string(), record.reason()))
        .collect();
    diverted.sort();
    diverted.dedup();
    diverted
}

async fn lateness_changes(flow: impl StreamFlow + Copy) {
    let world = World::sqlite().await;
    // Under 20 s, nothing closes and 5 is in time. A replay under 0 s would make it late.
    world.push([1, 15, 5]);
    world.catch_up(vary(flow, lateness(20))).await.unwrap();
    world.push([16, 6]);
    world.catch_up(vary(flow, lateness(0))).await.unwrap();
    assert_eq!(world.summaries().await, [whole(0, &[1, 5])]);

    world.push([25, 17, 51]);
    world.catch_up(vary(flow, lateness(30))).await.unwrap();
    assert_eq!(
        world.summaries().await,
        [whole(0, &[1, 5]), whole(10, &[15, 16, 17])]
    );
    assert_eq!(diverted(&world), [("5-0".into(), Reason::Late)]);
}

#[tokio::test]
async fn a_new_lateness_applies_to_new_entries_and_a_replay_keeps_the_old() {
    lateness_changes(ticks).await;
    lateness_changes(folded_ticks).await;
}

#[tokio::test]
async fn a_checkpoint_of_format_1_replays_under_the_rules_of_its_declaration() {
    let world = World::sqlite().await;
    world.push([1, 15, 5]);
    world.catch_up(vary(ticks, lateness(20))).await.unwrap();
    let strip = "update flowx_checkpoint set body = json_remove(body, '$.lanes[0].rules', '$.lanes[0].clock')";
    world.database.execute(strip, ()).await.unwrap();
    world.push([16]);
    world.catch_up(vary(ticks, lateness(0))).await.unwrap();
    assert_eq!(world.summaries().await, [whole(0, &[1, 5])]);
}

#[tokio::test]
async fn the_other_rules_change_likewise() {
    let hopping = |change: fn(&mut Trigger)| {
        vary(ticks, move |trigger| {
            trigger.shape = shape("hopping:20s/10s");
            change(trigger);
        })
    };
    let world = World::sqlite().await;
    let long = |second| {
        serde_json::to_vec(&Tick {
            key: "k".repeat(200),
            ..tick(second as u32, second)
        })
        .unwrap()
    };
    world.push([1, 13, 2]);
    world.streams.push("ticks", b"payload", &long(14));
    world.catch_up(hopping(|_| {})).await.unwrap();
    world.push([3]);
    world.streams.push("ticks", b"payload", &long(15));
    world.push([22]);
    let changed = hopping(|trigger| {
        trigger.on_late = OnLate::Divert;
        let input = &mut trigger.inputs[0];
        input.max_record = 200;
        input.max_ahead = None;
        input.idle = Some(3_600_000_000);
    });
    world.catch_up(changed).await.unwrap();
    assert_eq!(
        world.summaries().await,
        [whole(-10, &[1]), whole(0, &[1, 13, 2, 14])]
    );
    let reasons: Vec<_> = diverted(&world)
        .into_iter()
        .map(|(_, reason)| reason)
        .collect();
    assert_eq!(
        reasons,
        [Reason::PartlyLate, Reason::Late, Reason::Oversized]
    );
}

#[tokio::test]
async fn after_a_crash_the_old_rules_hold_for_all_that_may_have_been_acted_on() {
    let world = World::sqlite().await;
    world.catch_up(vary(ticks, lateness(0))).await.unwrap();
    // The checkpoint of a running host does not say how far that has come.
    world
        .database
        .setup(
            "update flowx_checkpoint set body = json_remove(body, '$.lanes[0].acted_through');
                create table earlier as select * from flowx_checkpoint",
        )
        .await
        .unwrap();
    world.push([1, 11, 2]);
    world.catch_up(vary(ticks, lateness(0))).await.unwrap();
    // The window has run, and the crash came before its checkpoint and before the side output had the late record.
    world
        .database
        .setup("delete from flowx_checkpoint; insert into flowx_checkpoint select * from earlier")
        .await
        .unwrap();
    let world = World {
        rejected: Notes::<Rejected>::default(),
        ..world
    };
    world.catch_up(vary(ticks, lateness(30))).await.unwrap();
    assert_eq!(diverted(&world), [("3-0".into(), Reason::Late)]);
}

#[tokio::test]
async fn a_record_that_was_diverted_before_a_crash_does_not_count_under_a_new_rule() {
    let mut world = World::sqlite().await;
    world.config = world
        .config
        .checkpoint(std::time::Duration::from_secs(3_600));
    let small = || vary(ticks, |trigger| trigger.inputs[0].max_record = 10);
    world.catch_up(small()).await.unwrap();
    let job = world.host(small()).start().await.unwrap();
    until("the host has begun", async || {
        world
            .count("select count(*) from flowx_checkpoint where body like '%acted_through%'")
            .await
            == 0
    })
    .await;
    world
        .database
        .setup("create table earlier as select * from flowx_checkpoint")
        .await
        .unwrap();
    world.push([1]);
    until("it is diverted", async || !world.rejected.all().is_empty()).await;
    job.cancel().await.unwrap();
    let crash = "delete from flowx_checkpoint; insert into flowx_checkpoint select * from earlier";
    world.database.setup(crash).await.unwrap();

    world.catch_up(ticks).await.unwrap();
    world.push([2, 12]);
    world.catch_up(ticks).await.unwrap();
    assert_eq!(world.summaries().await, [whole(0, &[2])]);
}
