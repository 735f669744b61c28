//! Windows through the whole engine: triggers, watermarks, the side output and restarts.

use std::time::Duration;

use flowx::Reason;
use flowx::prelude::*;
use flowx_engine::trigger::{OnLate, WatermarkRule};
use flowx_engine::window::instance_id;
use flowx_hosting::testkit::Harness;
use flowx_hosting::{Admin, Code, Files, Host};

use crate::support::{
    Notes, Store, Summarise, Tick, World, assert_says, at, catch_up, second_of, shape, tick, ticks,
    until, vary, whole,
};

#[tokio::test]
async fn a_window_holds_only_its_own_records_in_arrival_order() {
    let world = World::sqlite().await;
    world.push([3, 10, 9, 0, 11, 19, 45]);
    world.catch_up(ticks).await.unwrap();
    assert_eq!(
        world.summaries().await,
        [whole(0, &[3, 9, 0]), whole(10, &[10, 11, 19])],
        "empty windows do not run, and 45 is still open"
    );
}

#[tokio::test]
async fn a_record_inside_the_lateness_joins_and_a_late_one_is_diverted_with_the_watermark() {
    let world = World::sqlite().await;
    world.push([1, 11, 2, 12, 3]);
    world.catch_up(ticks).await.unwrap();
    assert_eq!(world.summaries().await, [whole(0, &[1, 2])]);
    let [late] = &world.rejected.all()[..] else {
        panic!("{:?}", world.rejected)
    };
    assert_eq!(
        (late.reason(), late.event_time(), late.watermark()),
        (Reason::Late, Some(at(3)), Some(at(10)))
    );
    assert_eq!(
        (late.key(), late.raw()),
        (
            "test.ticks/ticks/0/5-0".into(),
            serde_json::to_vec(&tick(3, 3)).unwrap()
        )
    );
}

#[tokio::test]
async fn an_open_window_holds_the_checkpoint() {
    let world = World::sqlite().await;
    world.push([1, 2, 10, 3, 12, 13]);
    world.catch_up(ticks).await.unwrap();
    assert_eq!(
        Admin::new(world.database.clone())
            .trim_point("ticks")
            .await
            .unwrap()
            .id
            .major(),
        2,
        "just before the record at 10"
    );
    world.push([22]);
    world.catch_up(ticks).await.unwrap();
    assert_eq!(
        world.summaries().await,
        [whole(0, &[1, 2, 3]), whole(10, &[10, 12, 13])]
    );
}

#[tokio::test]
async fn a_window_rebuilt_after_a_death_is_not_aggregated_twice() {
    for calls in 0..6 {
        let kit = Harness::new(ticks).await;
        kit.database()
            .setup("create table summary (json text)")
            .await
            .unwrap();
        [1, 12, 22, 32]
            .iter()
            .for_each(|second| kit.push(&tick(0, *second)));
        kit.crash_after_steps(calls);
        kit.run().await.unwrap();
        assert_eq!(kit.calls::<Store>(), 3, "after {calls} calls");
        assert_eq!(
            kit.calls::<Summarise>(),
            3 + calls % 2,
            "only an uncommitted step without effects runs again"
        );
        assert_eq!(
            kit.database()
                .query("select 1 from summary", ())
                .await
                .unwrap()
                .len(),
            3
        );
    }
}

#[test]
fn the_instance_id_is_frozen() {
    let start = at(0).as_micros().to_be_bytes();
    let end = at(10).as_micros().to_be_bytes();
    assert_eq!(
        instance_id(&[b"test.ticks", b"ticks", b"", &start, &end]).to_string(),
        "df200435-c003-5890-a7bc-3b84e306bbfb"
    );
}

#[tokio::test]
async fn the_journal_has_the_frozen_id_and_digest() {
    let world = World::sqlite().await;
    world.push([1, 2, 12]);
    world.catch_up(ticks).await.unwrap();
    let row = &world
        .database
        .query("select id, digest from flowx_instance", ())
        .await
        .unwrap()[0];
    assert_eq!(
        (
            row.get::<flowx::Uuid>(0).unwrap().to_string(),
            row.get::<i64>(1).unwrap()
        ),
        (
            "df200435-c003-5890-a7bc-3b84e306bbfb".into(),
            -3_442_692_832_130_878_613
        )
    );
}

#[flow("test.keyed", version = "1.0.0", profile = Streaming)]
#[stream_trigger("ticks", window = "hopping:10s/5s", key = (key, n))]
#[stream_trigger("others", window = "session:3s", key = (key, n), name = "sessions")]
fn keyed(flow: Start<WindowBatch<Tick, (String, u32)>>) -> Flow<()> {
    flow.done()
}

#[tokio::test]
async fn keyed_results_come_in_order_of_bounds_then_key_and_each_trigger_is_its_own_subscription() {
    let mut kit = Harness::new(keyed).await;
    for (key, n, second) in [("b", 1, 6), ("a", 10, 1), ("a", 9, 2), ("a", 9, 2)] {
        kit.push(&Tick {
            key: key.into(),
            ..tick(n, second)
        });
    }
    kit.advance_to(at(10));
    kit.run().await.unwrap();
    kit.select_source("others");
    kit.push(&Tick {
        key: "s".into(),
        ..tick(0, -40)
    });
    kit.end_input();
    kit.run().await.unwrap();
    let seen: Vec<_> = kit
        .inputs()
        .iter()
        .map(|batch| {
            format!(
                "{} {:?} {}",
                second_of(batch.window().start()),
                batch.key(),
                batch.len()
            )
        })
        .collect();
    assert_eq!(
        seen,
        [
            "0 (\"a\", 9) 2",
            "0 (\"a\", 10) 1",
            "0 (\"b\", 1) 1",
            "-40 (\"s\", 0) 1"
        ]
    );
    assert_eq!(
        kit.rejected()
            .iter()
            .map(Rejected::reason)
            .collect::<Vec<_>>(),
        [Reason::PartlyLate; 3]
    );
}

#[tokio::test]
async fn a_late_record_can_stop_the_subscription_until_a_deploy_diverts_it() {
    let world = World::sqlite().await;
    world.push([1, 12, 2, 22]);
    for _ in 0..2 {
        let error = world
            .catch_up(vary(ticks, |trigger| trigger.on_late = OnLate::Stop))
            .await
            .unwrap_err();
        assert_says(&error, &["stream.late_record", "3-0", "on_late = Divert"]);
    }
    world
        .catch_up(vary(ticks, |trigger| trigger.on_late = OnLate::Divert))
        .await
        .unwrap();
    assert_eq!(
        (world.summaries().await, world.rejected.all().len()),
        (vec![whole(0, &[1]), whole(10, &[12])], 1)
    );
}

#[tokio::test]
async fn silence_closes_the_last_window_and_a_restart_replays_that() {
    let world = World::sqlite().await;
    let idle = || {
        vary(ticks, |trigger| {
            trigger.inputs[0].idle = Some(40_000);
            trigger.shape = shape("tumbling:100ms");
            trigger.inputs[0].watermark = WatermarkRule::Lateness(0);
        })
    };
    world.push([1]);
    let job = world.host(idle()).start().await.unwrap();
    until("the window closes", async || {
        !world.summaries().await.is_empty()
    })
    .await;
    job.cancel().await.unwrap();

    world.push([1]);
    world.catch_up(idle()).await.unwrap();
    assert_eq!(world.summaries().await, [whole(1, &[1])]);
    assert_eq!(
        world
            .rejected
            .all()
            .iter()
            .map(Rejected::reason)
            .collect::<Vec<_>>(),
        [Reason::Late]
    );
}

#[tokio::test]
async fn a_sources_watermarks_are_obeyed_only_when_declared() {
    for (rule, closed) in [
        (WatermarkRule::Source, vec![whole(0, &[1, 2])]),
        (WatermarkRule::Off, vec![]),
    ] {
        let world = World::sqlite().await;
        world.push([1, 50, 2]);
        world.streams.push_watermark("ticks", at(10));
        world
            .catch_up(vary(ticks, move |trigger| {
                trigger.inputs[0].watermark = rule
            }))
            .await
            .unwrap();
        assert_eq!(world.summaries().await, closed);
    }
}

#[tokio::test]
async fn a_finite_file_ends_with_a_final_checkpoint_and_a_live_one_does_not_end() {
    let mut world = World::sqlite().await;
    let files = Files::new(world.directory.path());
    let off = || {
        vary(ticks, |trigger| {
            trigger.inputs[0].watermark = WatermarkRule::Off
        })
    };
    let lines = [50, 1].map(|second| serde_json::to_string(&tick(second as u32, second)).unwrap());
    std::fs::write(
        files.path("ticks"),
        format!("\u{feff}{}\r\n\n{}", lines[0], lines[1]),
    )
    .unwrap();

    world.config = world.config.streams(files.clone());
    assert_says(
        &world.catch_up(off()).await.unwrap_err(),
        &["host.cannot_start", "never ends"],
    );
    world.config = world.config.streams(files.finite());
    for _ in 0..2 {
        world
            .host(off())
            .start()
            .await
            .unwrap()
            .wait()
            .await
            .unwrap();
        assert_eq!(world.summaries().await, [whole(0, &[1]), whole(50, &[50])]);
    }
}

struct Unreliable(Notes<()>, Notes<Rejected>);

impl SideOutput for Unreliable {
    async fn write(&self, rejected: &[Rejected]) -> Result<(), StepError> {
        match self.0.add(()) {
            1 => panic!("a bug"),
            2..5 => Err(StepError::terminal("down")),
            _ => self.1.write(rejected).await,
        }
    }
}

struct Down;

impl SideOutput for Down {
    async fn write(&self, _: &[Rejected]) -> Result<(), StepError> {
        Err("down".into())
    }
}

#[tokio::test]
async fn a_failing_side_output_is_retried_and_holds_the_checkpoint() {
    let world = World::sqlite().await;
    world.push([1, 12, 2, 22, 32]);
    let config = world.config.clone().shutdown_timeout(Duration::ZERO);
    let job = Host::builder(config)
        .subscribe(ticks, Down)
        .start()
        .await
        .unwrap();
    until("later windows have run", async || {
        world.summaries().await.len() == 3
    })
    .await;
    job.shutdown().await.unwrap();

    catch_up(
        Host::builder(world.config.clone())
            .subscribe(ticks, Unreliable(Notes::default(), world.rejected.clone())),
    )
    .await
    .unwrap();
    assert_eq!(
        (world.rejected.all().len(), world.summaries().await.len()),
        (1, 3)
    );
}

#[flow("test.other", version = "1.0.0", profile = Streaming)]
#[stream_trigger("ticks", window = "tumbling:1h")]
fn hourly(flow: Start<WindowBatch<Tick>>) -> Flow<()> {
    flow.done()
}

#[tokio::test]
async fn one_stopped_subscription_does_not_stop_the_others() {
    let mut world = World::sqlite().await;
    world.config = world.config.resident_records(2);
    world.push([1, 12, 22]);
    let job = world
        .host(ticks)
        .subscribe(hourly, world.rejected.clone())
        .start()
        .await
        .unwrap();
    until("the hourly one overflows", async || {
        !job.stopped().is_empty()
    })
    .await;
    world.push([32]);
    until("the other goes on", async || {
        world.summaries().await.len() == 3
    })
    .await;
    assert_eq!(
        job.shutdown().await.unwrap_err().code(),
        Code::WindowOverflow
    );
}
