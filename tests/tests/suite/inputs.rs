//! Several named inputs in one window: alignment, silence, cadence and clocks.

use flowx::prelude::*;
use flowx::{Input, Reason};
use flowx_engine::trigger::Trigger;
use flowx_hosting::testkit::Harness;
use flowx_hosting::{Code, Host};
use flowx_spec::Correction;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::support::*;

#[derive(Event, Serialize, Deserialize, JsonSchema)]
struct Sound {
    #[event_time]
    at: EventTime,
}

type Studio = Aligned<(Tick, Sound)>;

#[derive(Default)]
struct Outline;

#[capability("test.outline", version = "1.0.0", effects = none)]
impl Outline {
    /// The window's start, the first input's numbers and then the second's seconds, and whether it is incomplete.
    fn run(&self, window: &Studio) -> Summary {
        let (camera, microphone) = window.inputs();
        let seconds = microphone
            .records()
            .iter()
            .map(|sound| second_of(sound.time()) as u32);
        let members = camera.iter().map(|tick| tick.n).chain(seconds).collect();
        Summary(
            second_of(window.window().start()),
            members,
            !window.is_complete(),
        )
    }
}

#[flow("test.studio", version = "1.0.0", profile = Streaming)]
#[stream_trigger("studio", window = "tumbling:10s", lateness = "2s", inputs = [
    camera("ticks"),
    microphone("sounds", lateness = "0s", cadence = "3s"),
])]
fn studio(flow: Start<Aligned<(Tick, Sound)>>) -> Flow<()> {
    flow.step::<Outline>().step::<Store>().done()
}

fn hear(world: &World, seconds: impl IntoIterator<Item = i64>) {
    for second in seconds {
        world.streams.push(
            "sounds",
            b"payload",
            &serde_json::to_vec(&Sound { at: at(second) }).unwrap(),
        );
    }
}

fn incomplete(start: i64, members: &[u32]) -> Summary {
    Summary(start, members.to_vec(), true)
}

#[tokio::test]
async fn a_window_waits_for_every_required_input_and_each_is_late_by_its_own_watermark() {
    let world = World::sqlite().await;
    world.push([1, 11, 9, 12, 8, 45]);
    hear(&world, [3]);
    world.catch_up(studio).await.unwrap();
    assert_eq!(world.summaries().await, []);

    hear(&world, [2, 10, 9, 31]);
    world.catch_up(studio).await.unwrap();
    assert_eq!(
        world.summaries().await,
        [whole(0, &[1, 9, 3, 2]), whole(10, &[11, 12, 10])]
    );
    let mut late: Vec<_> = world
        .rejected
        .all()
        .iter()
        .map(|late| (late.key(), late.input().unwrap().to_owned(), late.reason()))
        .collect();
    late.sort();
    late.dedup();
    let wanted = [("0/5-0", "camera"), ("1/4-0", "microphone")];
    assert_eq!(
        late,
        wanted.map(|(place, input)| (
            format!("test.studio/studio/{place}"),
            input.to_owned(),
            Reason::Late
        ))
    );
}

async fn kit(
    change: fn(&mut Trigger),
    frames: &[i64],
    sounds: &[i64],
) -> Vec<std::sync::Arc<Studio>> {
    let mut kit = Harness::new(vary(studio, change)).await;
    kit.database()
        .setup("create table summary (json text)")
        .await
        .unwrap();
    frames
        .iter()
        .for_each(|second| kit.push(&tick(*second as u32, *second)));
    kit.end_input();
    kit.select_source("sounds");
    for second in sounds {
        kit.push(&Sound { at: at(*second) });
        kit.run().await.unwrap();
    }
    kit.end_input();
    kit.run().await.unwrap();
    kit.inputs()
}

#[tokio::test]
async fn a_window_names_what_is_missing_and_empty_ones_run_up_to_their_limit() {
    let windows = kit(|trigger| trigger.empty = 2, &[1, 11, 75], &[2, 76]).await;
    let seen: Vec<_> = windows
        .iter()
        .map(|window| (second_of(window.window().start()), window.missing()))
        .collect();
    let both = vec!["camera", "microphone"];
    assert_eq!(
        seen,
        [
            (0, vec![]),
            (10, vec!["microphone"]),
            (20, both.clone()),
            (30, both),
            (70, vec![])
        ]
    );
    assert_eq!(
        windows.iter().filter(|window| window.is_complete()).count(),
        2
    );
}

#[tokio::test]
async fn a_gap_is_measured_from_the_last_observation_even_a_late_one() {
    let gaps = async |sounds: &[i64]| -> Vec<Vec<_>> {
        let of = |input: &Input<Sound>| {
            input
                .gaps()
                .iter()
                .map(|gap| (second_of(gap.from()), second_of(gap.to())))
                .collect()
        };
        kit(|_| {}, &[1], sounds)
            .await
            .iter()
            .map(|window| of(&window.inputs().1))
            .collect()
    };
    assert_eq!(
        gaps(&[0, 5, 3, 12, 18]).await,
        [vec![(5, 10)], vec![(5, 12), (12, 18)]]
    );
    assert_eq!(
        gaps(&[0, 5, 3, 12, 9, 18]).await,
        [vec![(5, 10)], vec![(12, 18)]]
    );
}

#[tokio::test]
async fn an_optional_input_gives_what_it_has_and_is_not_waited_for() {
    let world = World::sqlite().await;
    let optional = || vary(studio, |trigger| trigger.inputs[1].optional = true);
    world.push([1, 11, 22]);
    hear(&world, [3, 4]);
    world.catch_up(optional()).await.unwrap();
    hear(&world, [5, 21]);
    world.push([32]);
    world.catch_up(optional()).await.unwrap();
    assert_eq!(
        world.summaries().await,
        [whole(0, &[1, 3, 4]), whole(10, &[11]), whole(20, &[22, 21])]
    );
    assert_eq!(
        world
            .rejected
            .all()
            .iter()
            .map(|late| late.event_time())
            .collect::<Vec<_>>(),
        [Some(at(5))]
    );
}

#[tokio::test]
async fn an_idle_input_follows_the_others_although_it_never_had_a_record() {
    let world = World::sqlite().await;
    world.push([1, 86_400]);
    let job = world
        .host(vary(studio, |trigger| {
            trigger.inputs[1].idle = Some(50_000)
        }))
        .start()
        .await
        .unwrap();
    until("the window closes", async || {
        world.summaries().await == [incomplete(0, &[1])]
    })
    .await;
    job.shutdown().await.unwrap();
}

#[tokio::test]
async fn a_fast_input_is_not_read_while_a_slow_one_is_behind() {
    let world = World::sqlite().await;
    world.push(0..2_000);
    world.streams.push("ticks", b"payload", b"the end");
    let host = Host::builder(world.config.clone().channel_capacity(64))
        .subscribe(studio, world.rejected.clone());
    catch_up(host.clone()).await.unwrap();
    assert!(world.rejected.all().is_empty(), "it was read to its end");
    hear(&world, [2_000]);
    catch_up(host).await.unwrap();
    assert_eq!(
        (world.summaries().await.len(), world.rejected.all().len()),
        (199, 1)
    );
}

#[tokio::test]
async fn a_correction_moves_records_and_the_watermark_and_is_meaning() {
    let world = World::sqlite().await;
    let drifting = |text: &'static str| {
        vary(studio, move |trigger| {
            trigger.inputs[1].clock = Correction::parse_drift(text).unwrap()
        })
    };
    world.push([1, 9_999]);
    // At 100 s it is 1 s slower than at the epoch, and at 1,000 s it is 10 s slower.
    hear(&world, [100, 1_000]);
    world
        .catch_up(drifting("-95s 10000ppm from 2026-01-01T00:00:00Z"))
        .await
        .unwrap();
    assert_eq!(world.summaries().await, [whole(0, &[1, 6])]);
    let refusal = world
        .catch_up(drifting("-95s 9000ppm from 2026-01-01T00:00:00Z"))
        .await
        .unwrap_err();
    assert_eq!(refusal.code(), Code::DeclarationChanged);
    assert_says(&refusal, &["`microphone.clock_drift`"]);
}

#[tokio::test]
async fn a_correction_keeps_a_records_length() {
    let world = World::sqlite().await;
    let long = Tick {
        until: Some(at(1_009)),
        ..tick(1, 1_000)
    };
    world
        .streams
        .push("ticks", b"payload", &serde_json::to_vec(&long).unwrap());
    world.streams.end("ticks");
    let fast = Correction {
        offset: -9_000_000,
        rate_ppm: 10_000.0,
        epoch: at(0).as_micros(),
    };
    world
        .catch_up(vary(ticks, move |trigger| trigger.inputs[0].clock = fast))
        .await
        .unwrap();
    assert_eq!(
        world.summaries().await,
        [whole(1_000, &[1])],
        "scaled, it would reach into the next window"
    );
}

#[flow("test.rooms", version = "1.0.0", profile = Streaming)]
#[stream_trigger("rooms", window = "tumbling:10s", key = key, inputs = [
    camera("ticks"),
    microphone("tocks", cadence = "3s"),
])]
fn rooms(flow: Start<Aligned<(Tick, Tick), String>>) -> Flow<()> {
    flow.done()
}

#[tokio::test]
async fn one_keys_gaps_do_not_depend_on_the_records_of_another() {
    let gaps_of_a = async |sounds: &[(&str, i64)]| {
        let mut kit = Harness::new(rooms).await;
        kit.end_input();
        kit.select_source("tocks");
        for (key, second) in sounds {
            kit.push(&Tick {
                key: (*key).into(),
                ..tick(0, *second)
            });
        }
        kit.end_input();
        kit.run().await.unwrap();
        let windows = kit.inputs();
        let own = windows.iter().find(|window| window.key() == "a").unwrap();
        let gaps = own.inputs().1.gaps().to_vec();
        Vec::from_iter(gaps.iter().map(|gap| (gap.from(), gap.to())))
    };
    let alone = gaps_of_a(&[("a", 12), ("a", 18)]).await;
    assert_eq!(alone, [(at(12), at(18))]);
    assert_eq!(gaps_of_a(&[("b", 1), ("a", 12), ("a", 18)]).await, alone);
}
