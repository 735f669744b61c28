//! The interval join.

use flowx::prelude::*;
use flowx_engine::trigger::{Join, SideLimits, StartAt, Trigger};
use flowx_hosting::testkit::Harness;
use flowx_hosting::{Code, Redis};
use flowx_tests::TestRedis;

use crate::support::*;

#[derive(Default)]
struct CountPairs;

#[capability("test.count-pairs", version = "1.0.0", effects = none)]
impl CountPairs {
    fn run(&self, window: &Joined<Tick, Tick>) -> usize {
        window.pairs().count()
    }
}

#[flow("test.join", version = "1.0.0", profile = Streaming)]
#[stream_trigger(
    "join",
    window = "tumbling:10s",
    lateness = "20s",
    inputs = [left("ticks", on = id), right("tocks", on = id)],
    before = "3s",
    after = "14s",
    max_held = 1_000,
    max_held_bytes = "1MiB",
    max_matches = 10_000
)]
fn by_id(flow: Start<Joined<Tick, Tick>>) -> Flow<usize> {
    flow.step::<CountPairs>().returns()
}

#[flow("test.join-all", version = "1.0.0", profile = Streaming)]
#[stream_trigger(
    "join",
    window = "tumbling:10s",
    inputs = [left("ticks"), right("tocks")],
    before = "1s",
    after = "1s",
    max_held = 9,
    max_held_bytes = "1MiB",
    max_matches = 9
)]
fn keyless(flow: Start<Joined<Tick, Tick>>) -> Flow<usize> {
    flow.step::<CountPairs>().returns()
}

#[flow("test.join-stored", version = "1.0.0", profile = Streaming)]
#[stream_trigger(
    "join",
    window = "tumbling:10s",
    max_ahead = "500ms",
    inputs = [left("ticks"), right("tocks")],
    before = "2s",
    after = "1s",
    max_held = 9,
    max_held_bytes = "1MiB",
    max_matches = 9
)]
fn stored(flow: Start<Joined<Tick, Tick>>) -> Flow<()> {
    flow.step_with::<Store>(|ctx| {
        let joined: &Joined<Tick, Tick> = ctx.get();
        let window = joined.window();
        let rights = joined.pairs().map(|(_, right)| right.n);
        Summary(
            second_of(window.start()),
            rights.collect(),
            window.is_partial(),
        )
    })
    .done()
}

#[tokio::test]
async fn every_pair_in_the_interval_appears_once_in_order_across_restarts() {
    let rng = &mut fastrand::Rng::with_seed(8);
    let [lefts, rights] = [(); 2].map(|()| -> Vec<Tick> {
        let mut seen = std::collections::HashSet::new();
        let any = |n| Tick {
            id: Some(rng.u32(..12)).filter(|id| *id > 0),
            ..tick(n, i64::from(n) + rng.i64(0..20))
        };
        // A record with the id and time of another would be diverted as a duplicate.
        (0..)
            .map(any)
            .filter(|tick| seen.insert((tick.id, tick.at)))
            .take(200)
            .collect()
    });
    let mut kit = Harness::new(by_id).await;
    for round in 0..4 {
        for (stream, records) in [("ticks", &lefts), ("tocks", &rights)] {
            kit.select_source(stream);
            records[50 * round..][..50]
                .iter()
                .for_each(|record| kit.push(record));
            if round == 3 {
                kit.end_input();
            }
            kit.run().await.unwrap();
        }
    }

    let mut wanted = Vec::new();
    for left in &lefts {
        let is_near =
            |right: &&Tick| (-3..=14).contains(&(second_of(right.at) - second_of(left.at)));
        let mut matches: Vec<&Tick> = rights
            .iter()
            .filter(|right| left.id.is_some() && left.id == right.id)
            .filter(is_near)
            .collect();
        matches.sort_by_key(|right| right.at);
        wanted.push((
            left.n,
            matches.iter().map(|right| right.n).collect::<Vec<_>>(),
        ));
    }
    wanted.sort_by_key(|(n, _)| {
        lefts
            .iter()
            .find(|left| left.n == *n)
            .map(|left| second_of(left.at) / 10)
    });
    let windows = kit.inputs();
    let found = windows.iter().flat_map(|window| window.iter());
    let found: Vec<_> = found
        .map(|(left, matches)| {
            (
                left.n,
                matches.iter().map(|right| right.n).collect::<Vec<_>>(),
            )
        })
        .collect();
    assert_eq!(found, wanted);
    assert!(kit.rejected().is_empty());

    let status = flowx_hosting::Admin::new(kit.database().clone())
        .status(None)
        .await
        .unwrap();
    let counts = status.subscriptions[0].join.unwrap();
    let [matched, unmatched, null_keys] = [
        wanted.iter().map(|(_, matches)| matches.len()).sum(),
        wanted
            .iter()
            .filter(|(_, matches)| matches.is_empty())
            .count(),
        lefts
            .iter()
            .chain(&rights)
            .filter(|record| record.id.is_none())
            .count(),
    ]
    .map(|count| count as u64);
    assert_eq!(
        (
            counts.matched,
            counts.unmatched,
            counts.null_keys,
            counts.evicted
        ),
        (matched, unmatched, null_keys, 400)
    );
}

#[tokio::test]
async fn with_no_key_time_alone_matches_and_each_limit_stops_with_its_own_code() {
    let run = async |change: fn(&mut Trigger)| {
        let mut kit = Harness::new(vary(keyless, change)).await;
        for stream in ["ticks", "tocks"] {
            kit.select_source(stream);
            (1..=3).for_each(|second| kit.push(&tick(0, second)));
            kit.end_input();
        }
        kit.run().await.map(|()| *kit.outputs::<CountPairs>()[0])
    };
    assert_eq!(run(|_| {}).await, Ok(7));
    let stops = [
        run(|trigger| {
            trigger.inputs[1].limits = Some(SideLimits {
                records: 2,
                bytes: 1 << 20,
            })
        })
        .await,
        run(|trigger| {
            trigger.inputs[0].limits = Some(SideLimits {
                records: 9,
                bytes: 200,
            })
        })
        .await,
        run(|trigger| {
            trigger.join = trigger.join.map(|join| Join {
                max_matches: 6,
                ..join
            })
        })
        .await,
    ]
    .map(Result::unwrap_err);
    assert_eq!(
        stops.each_ref().map(|stop| stop.code()),
        [Code::JoinRecords, Code::JoinBytes, Code::JoinMatches]
    );
    assert_says(&stops[0], &["`right` holds 3 records", "`max_held` is 2"]);
}

#[tokio::test]
async fn silence_closes_a_window_although_the_right_side_never_had_a_record() {
    let world = World::sqlite().await;
    world.push([9]);
    let idle = vary(keyless, |trigger| {
        trigger
            .inputs
            .iter_mut()
            .for_each(|input| input.idle = Some(50_000))
    });
    let job = world.host(idle).start().await.unwrap();
    let ran = async || {
        world
            .database
            .query("select 1 from flowx_instance", ())
            .await
            .is_ok_and(|rows| rows.len() == 1)
    };
    until("the window runs", ran).await;
    job.shutdown().await.unwrap();
}

#[tokio::test]
async fn a_window_is_partial_if_a_skipped_right_record_could_have_matched_in_it() {
    let mut world = World::sqlite().await;
    let redis = TestRedis::start();
    world.config = world
        .config
        .streams(Redis::connect(&redis.url()).await.unwrap());
    for (stream, seconds) in [("ticks", &[10, 20, 40][..]), ("tocks", &[9, 11, 40])] {
        world.config = world.config.map_stream(stream, redis.key(stream));
        for second in seconds {
            let payload = serde_json::to_string(&tick(*second as u32, *second)).unwrap();
            redis.call::<()>(&[
                "XADD",
                &redis.key(stream),
                &at(*second).as_millis().to_string(),
                "payload",
                &payload,
            ]);
        }
    }
    let from_ten = vary(stored, |trigger| {
        trigger.start = StartAt::At(at(10).as_micros())
    });
    world.catch_up(from_ten).await.unwrap();
    assert_eq!(
        world.summaries().await,
        [Summary(10, vec![11], true), whole(20, &[])]
    );
}
