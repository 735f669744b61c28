//! One record with a wrong time, on a stream that has no arrival times.

use std::sync::Arc;
use std::time::Duration;

use flowx::prelude::*;
use flowx_hosting::status::Reason;
use tokio::time::Instant;

use crate::support::*;

/// Sets the host's clock to this second, from which it runs on.
fn set_clock(world: &mut World, second: i64) {
    world.config = world.config.clone().simulated(
        Arc::new(world.database.clone()),
        (at(second), Instant::now()),
    );
}

fn diverted(world: &World) -> Vec<(i64, flowx::Reason)> {
    let records = world.rejected.all();
    let mut diverted: Vec<_> = records
        .iter()
        .map(|record| (second_of(record.event_time().unwrap()), record.reason()))
        .collect();
    diverted.dedup();
    diverted
}

#[flow("test.daily", version = "1.0.0", profile = Streaming)]
#[stream_trigger("ticks", window = "tumbling:1d", max_ahead = "3h")]
fn daily(flow: Start<WindowBatch<Tick>>) -> Flow<()> {
    flow.step::<Summarise>().step::<Store>().done()
}

const HOUR: i64 = 3_600;

#[tokio::test]
async fn a_wrong_year_is_diverted_and_makes_nothing_late() {
    const WRONG: i64 = 500 * 365 * 24 * HOUR;
    let world = World::sqlite().await;
    world.push([1, WRONG, 2, 11, 22]);
    world.catch_up(ticks).await.unwrap();
    assert_eq!(
        world.summaries().await,
        [whole(0, &[1, 2]), whole(10, &[11])]
    );
    assert_eq!(diverted(&world), [(WRONG, flowx::Reason::Future)]);
}

#[tokio::test]
async fn a_replay_reaches_the_same_verdicts_when_the_clock_has_moved_on() {
    let mut world = World::sqlite().await;
    set_clock(&mut world, 22 * HOUR);
    // The second is within `max_ahead`, and must not close the day. The third is not.
    world.push([HOUR, 24 * HOUR + 60, 30 * HOUR, 2 * HOUR]);
    world.catch_up(daily).await.unwrap();
    assert_eq!(world.summaries().await, []);

    set_clock(&mut world, 100 * HOUR);
    world.push([3 * HOUR, 50 * HOUR]);
    world.catch_up(daily).await.unwrap();
    let hour = HOUR as u32;
    assert_eq!(
        world.summaries().await,
        [
            whole(0, &[hour, 2 * hour, 3 * hour]),
            whole(24 * HOUR, &[24 * hour + 60])
        ]
    );
    assert_eq!(diverted(&world), [(30 * HOUR, flowx::Reason::Future)]);
}

#[tokio::test]
async fn a_status_names_the_record_whose_jump_makes_many_late() {
    let mut world = World::sqlite().await;
    world.config = world.config.checkpoint(Duration::from_millis(10));
    let job = world.host(ticks).start().await.unwrap();
    let warnings = async || job.status().await.subscriptions.remove(0).also;
    world.push([1, 2, 1_000].into_iter().chain(3..33));
    until("the jump is named", async || {
        warnings()
            .await
            .first()
            .is_some_and(|wait| wait.sentence.contains("at least 30"))
    })
    .await;
    let warning = warnings().await.remove(0);
    assert_eq!(warning.reason, Reason::TimeJump);
    assert_says(
        &warning.sentence,
        &["The record at 3-0 of `ticks`", "2026-01-01T00:16:40Z"],
    );

    world.push([1_020, 1_040]);
    until("event time has caught up", async || {
        warnings().await.is_empty()
    })
    .await;
}
