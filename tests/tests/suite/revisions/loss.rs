//! Corrections of windows whose entries may have been lost.

use flowx_engine::trigger::Partitions;
use flowx_hosting::Redis;
use flowx_tests::TestRedis;

use super::*;
use crate::support::vary;

/// Loses the entry of the 15th second, and then sends late records of a new key for that window and the next.
///
/// Gives the start of each corrected window, and whether it is partial.
async fn partial_corrections(streams: &[&str], change: fn(&mut Trigger)) -> Vec<(i64, bool)> {
    let redis = TestRedis::private();
    let mut world = World::sqlite().await;
    world.config = world
        .config
        .streams(Redis::connect(&redis.url()).await.unwrap());
    let id = |arrival: i64| format!("{}-0", at(arrival).as_millis());
    let add = |stream: &str, arrival: i64, tick: Tick| {
        let payload = serde_json::to_string(&tick).unwrap();
        redis.call::<()>(&["XADD", stream, &id(arrival), "payload", &payload]);
    };
    let add_to_all = |second: i64| {
        for stream in streams {
            add(stream, second, keyed("a", 1, second));
        }
    };
    let flow = || {
        vary(small, move |trigger| {
            trigger.inputs[0].max_ahead = Some(SECOND);
            change(trigger);
        })
    };

    add_to_all(1);
    world.run(flow()).await;
    [15, 16, 39].into_iter().for_each(add_to_all);
    redis.call::<()>(&["XDEL", streams[0], &id(15)]);
    catch_up(world.tabled(flow())).await.unwrap_err();
    let subscription = "revisions.small/ticks";
    world.admin().accept_loss(subscription).await.unwrap();
    world.run(flow()).await;

    add(streams[0], 40, keyed("b", 2, 15));
    add(streams[0], 41, keyed("b", 3, 25));
    world.run(flow()).await;
    let mut corrections = world.lines().await;
    corrections.retain(|line| line.window.run() == Run::Correction);
    let brief = |line: &Line| (line.place.1, line.window.is_partial());
    corrections.iter().map(brief).collect()
}

#[tokio::test]
async fn a_window_that_a_correction_makes_is_partial_if_lost_entries_could_be_its_own() {
    let marks = partial_corrections(&["ticks"], |_| {}).await;
    assert_eq!(marks, [(10, true), (20, false)]);
}

#[tokio::test]
async fn a_loss_in_one_partition_marks_the_corrections_of_the_merged_window() {
    let spread = |trigger: &mut Trigger| trigger.inputs[0].partitions = Partitions::Any(2);
    let marks = partial_corrections(&["ticks.0", "ticks.1"], spread).await;
    assert_eq!(marks, [(10, true), (20, false)]);
}
