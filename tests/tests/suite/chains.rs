//! Flows that read other flows' events, on real journals and streams.

use std::time::Duration;

use flowx::prelude::*;
use flowx::{Delivery, Reason as Diverted};
use flowx_engine::trigger::StartAt;
use flowx_hosting::source::{Reader, Source, SourceError, Traits, async_trait};
use flowx_hosting::status::Reason;
use flowx_hosting::testkit::{Harness, Memory};
use flowx_hosting::{Admin, Files, Host, Producer, Redis};
use flowx_tests::{TestPostgres, TestRedis};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::support::*;

#[derive(Debug, Event, Serialize, Deserialize, JsonSchema)]
#[event("test.parts", version = "1.0.0")]
struct Part {
    #[event_time]
    at: EventTime,
    members: Vec<u32>,
}

/// A record with this number fails its window for good.
const POISON: u32 = 44;

#[derive(Default)]
struct Check;

#[capability("test.check", version = "1.0.0", effects = idempotent)]
impl Check {
    /// The last window of each half minute finishes after the first of the next.
    async fn run(&self, summary: &Summary) -> Result<(), StepError> {
        if summary.0 % 30 == 20 {
            tokio::time::sleep(Duration::from_millis(30)).await;
        }
        if summary.1.contains(&POISON) {
            Err(StepError::terminal("poison"))
        } else {
            Ok(())
        }
    }
}

fn part(summary: &Summary) -> Part {
    Part {
        at: at(summary.0),
        members: summary.1.clone(),
    }
}

#[flow("test.parts", version = "1.0.0", profile = Streaming)]
#[stream_trigger("ticks", window = "tumbling:10s", parallelism = 8)]
fn parts(flow: Start<WindowBatch<Tick>>) -> Flow<()> {
    flow.step::<Summarise>()
        .step::<Check>()
        .emit::<Part>(|ctx| part(ctx.get()))
        .done()
}

#[flow("test.other-parts", version = "1.0.0", profile = Streaming)]
#[stream_trigger("tocks", window = "tumbling:10s")]
fn other_parts(flow: Start<WindowBatch<Tick>>) -> Flow<()> {
    flow.step::<Summarise>()
        .emit::<Part>(|ctx| part(ctx.get()))
        .done()
}

fn summary(batch: &WindowBatch<Part>) -> Summary {
    let mut members: Vec<u32> = batch.iter().flat_map(|part| part.members.clone()).collect();
    members.sort_unstable();
    Summary(
        second_of(batch.window().start()),
        members,
        batch.window().is_partial(),
    )
}

#[flow("test.wholes", version = "1.0.0", profile = Streaming, delivery = ExactlyOnce)]
#[stream_trigger("test.parts", window = "tumbling:30s", idle = "1ms")]
fn wholes(flow: Start<WindowBatch<Part>>) -> Flow<()> {
    flow.step_with::<Store>(|ctx| summary(ctx.get())).done()
}

#[flow("test.back", version = "1.0.0", profile = Streaming)]
#[stream_trigger("test.parts", window = "tumbling:30s")]
fn back(flow: Start<WindowBatch<Part>>) -> Flow<()> {
    flow.emit::<Again>(|_| Again {}).done()
}

#[derive(Event, Serialize, JsonSchema)]
#[event("ticks", version = "1.0.0")]
struct Again {}

pub fn chain(world: &World) -> Host {
    world.host(wholes).subscribe(parts, world.rejected.clone())
}

async fn send(world: &World, stream: &str, seconds: impl IntoIterator<Item = i64>) {
    let mut producer = Producer::new(&world.config, stream).unwrap();
    for second in seconds {
        producer.send(&tick(second as u32, second)).await.unwrap();
    }
    producer.flush().await.unwrap();
}

/// Every event is relayed a second time, as after a crash between a publish and its commit.
pub async fn rolls_up_exactly(world: &World, forget_relaying: &'static str) {
    send(world, "ticks", [1, 11, 21, 31, 41, 51]).await;
    world.catch_up(parts).await.unwrap();
    assert_eq!(
        world.database.execute(forget_relaying, ()).await.unwrap(),
        5
    );
    send(world, "ticks", [61, 71]).await;
    catch_up(chain(world)).await.unwrap();
    assert_eq!(
        world.summaries().await,
        [whole(0, &[1, 11, 21]), whole(30, &[31, 41, 51])]
    );

    // No event follows the open window's last, so only the frontier can close it.
    send(world, "ticks", [500]).await;
    catch_up(chain(world)).await.unwrap();
    assert_eq!(world.summaries().await[2..], [whole(60, &[61, 71])]);
    assert!(world.rejected.all().is_empty());
    let status = Admin::new(world.database.clone())
        .status(Some("test.wholes"))
        .await
        .unwrap();
    let status = &status.subscriptions[0];
    assert_eq!(
        (status.repeats, &status.fed_by[..]),
        (5, &["test.parts/ticks".to_owned()][..])
    );
    assert_eq!(status.effective_delivery, Some(Delivery::ExactlyOnce));
}

#[tokio::test(flavor = "multi_thread")]
async fn each_event_counts_once_on_servers() {
    let postgres = TestPostgres::start();
    let redis = TestRedis::private();
    let mut world = World::postgres(&postgres.url()).await;
    world.config = world
        .config
        .streams(Redis::connect(&redis.url()).await.unwrap());
    rolls_up_exactly(&world, "update flowx.outbox set relayed_at = null").await;
}

#[tokio::test]
async fn each_event_counts_once_embedded() {
    let mut world = World::sqlite().await;
    world.config = world.config.streams(Files::new(world.directory.path()));
    rolls_up_exactly(&world, "update flowx_outbox set relayed_at = null").await;
}

#[tokio::test]
async fn a_chain_over_finite_files_ends_when_its_first_flow_does() {
    let mut world = World::sqlite().await;
    world.config = world
        .config
        .streams(Files::new(world.directory.path()).finite());
    send(&world, "ticks", [1, 21, 31]).await;
    chain(&world).start().await.unwrap().wait().await.unwrap();
    assert_eq!(
        world.summaries().await,
        [whole(0, &[1, 21]), whole(30, &[31])]
    );
}

#[tokio::test]
async fn a_window_waits_for_every_flow_and_neither_idle_nor_a_strangers_event_closes_it() {
    let world = World::sqlite().await;
    world.push([1, 100]);
    send(&world, "tocks", [2, 12]).await;
    let both = world
        .host(parts)
        .subscribe(other_parts, world.rejected.clone());
    catch_up(both.clone()).await.unwrap();
    let stranger = serde_json::to_vec(&Part {
        at: at(200),
        members: vec![200],
    })
    .unwrap();
    world.streams.push("test.parts", b"payload", &stranger);

    let job = world.host(wholes).start().await.unwrap();
    until("it waits for the flow that is behind", async || {
        let status = job.status().await.subscriptions.remove(0);
        status.waiting_for.reason == Reason::Upstream && status.windows.open == 2
    })
    .await;
    let status = job.status().await.subscriptions.remove(0);
    assert_says(
        &status.waiting_for.sentence,
        &["It waits for `test.other-parts/tocks`, which is unserved: "],
    );
    assert_eq!(world.summaries().await, []);

    send(&world, "tocks", [31]).await;
    catch_up(both).await.unwrap();
    until("the window runs", async || {
        !world.summaries().await.is_empty()
    })
    .await;
    job.shutdown().await.unwrap();
    assert_eq!(world.summaries().await, [whole(0, &[1, 2, 12])]);
}

#[tokio::test]
async fn an_open_session_holds_back_the_window_in_which_it_began() {
    let world = World::sqlite().await;
    let host = || {
        let sessions = vary(parts, |trigger| trigger.shape = shape("session:10s"));
        world
            .host(wholes)
            .subscribe(sessions, world.rejected.clone())
    };
    // The first session has closed, and the second is open far beyond its half minute.
    let second_session = Vec::from_iter((25..100).step_by(8));
    world.push([1]);
    world.push(second_session.iter().copied().map(i64::from));
    catch_up(host()).await.unwrap();
    assert_eq!(world.summaries().await, []);

    world.push([200]);
    catch_up(host()).await.unwrap();
    let all = [vec![1], second_session].concat();
    assert_eq!(world.summaries().await, [whole(0, &all)]);
    assert!(world.rejected.all().is_empty());
}

#[tokio::test]
async fn a_retired_flow_is_no_longer_waited_for() {
    let world = World::sqlite().await;
    world.push([1, 100]);
    world.catch_up(other_parts).await.unwrap();
    catch_up(chain(&world)).await.unwrap();
    assert_eq!(world.summaries().await, []);
    Admin::new(world.database.clone())
        .retire("test.other-parts/tocks")
        .await
        .unwrap();
    catch_up(chain(&world)).await.unwrap();
    assert_eq!(world.summaries().await, [whole(0, &[1])]);
}

#[tokio::test]
async fn a_retired_flow_does_not_feed_its_history_again_unless_its_start_says_so() {
    let world = World::sqlite().await;
    world.push([1, 11, 21]);
    world.catch_up(parts).await.unwrap();
    let admin = Admin::new(world.database.clone());
    admin.retire("test.parts/ticks").await.unwrap();

    world.push([100]);
    let refusal = catch_up(chain(&world)).await.unwrap_err().to_string();
    assert_says(
        &refusal,
        &["`test.wholes/test.parts` would count their events twice"],
    );
    let refusal = world.catch_up(parts).await.unwrap_err().to_string();
    assert_says(&refusal, &["it has been retired"]);

    let from_now = || vary(parts, |trigger| trigger.start = StartAt::Latest);
    world.catch_up(from_now()).await.unwrap();
    world.push([200, 300]);
    world.catch_up(from_now()).await.unwrap();
    world.catch_up(wholes).await.unwrap();
    assert_eq!(members(&world.summaries().await), [1, 11, 200]);
}

#[tokio::test]
async fn what_a_retired_flow_emitted_and_parked_still_counts() {
    let mut world = World::sqlite().await;
    world.push([1, 11, 21, 31, POISON.into(), 55]);
    send(&world, "tocks", [2, 100]).await;
    // This one's events come first in the stream, and its frontier is past both windows.
    world.catch_up(other_parts).await.unwrap();
    world.catch_up(parts).await.unwrap();
    let admin = Admin::new(world.database.clone());
    admin.retire("test.parts/ticks").await.unwrap();
    world.config = world.config.channel_capacity(1);
    world.catch_up(wholes).await.unwrap();
    assert_eq!(
        world.summaries().await,
        [whole(0, &[1, 2, 11, 21]), Summary(30, vec![31], true)]
    );
}

#[tokio::test]
async fn an_idle_flow_lets_the_windows_downstream_close() {
    let world = World::sqlite().await;
    world.push([29]);
    // It closes the window at 30 s. The frontier must then go on with no window to close.
    let idle = vary(parts, |trigger| {
        trigger.shape = shape("tumbling:10ms");
        trigger.inputs[0].idle = Some(1_000);
    });
    let host = world.host(wholes).subscribe(idle, world.rejected.clone());
    let job = host.start().await.unwrap();
    until("the window runs", async || {
        !world.summaries().await.is_empty()
    })
    .await;
    job.shutdown().await.unwrap();
    assert_eq!(world.summaries().await, [whole(0, &[29])]);
}

#[tokio::test]
async fn a_running_flow_notices_a_new_one_upstream_that_emits_nothing() {
    let world = World::sqlite().await;
    let part = Part {
        at: at(1),
        members: vec![1],
    };
    world.streams.push(
        "test.parts",
        b"payload",
        &serde_json::to_vec(&part).unwrap(),
    );
    let plain = vary(wholes, |trigger| trigger.inputs[0].idle = None);
    let job = world.host(plain).start().await.unwrap();
    until("the window is open", async || {
        job.status().await.subscriptions[0].windows.open == 1
    })
    .await;
    world.push([100]);
    world.catch_up(parts).await.unwrap();
    until("the window runs", async || {
        !world.summaries().await.is_empty()
    })
    .await;
    job.shutdown().await.unwrap();
}

#[tokio::test]
async fn a_new_subscription_does_not_wait_for_events_that_cannot_be_sent_again() {
    let mut world = World::sqlite().await;
    world.config = world.config.streams(Files::new(world.directory.path()));
    send(&world, "ticks", [1, 31]).await;
    world.catch_up(parts).await.unwrap();
    std::fs::remove_file(world.directory.path().join("test.parts.jsonl")).unwrap();
    world.catch_up(wholes).await.unwrap();
    send(&world, "ticks", [61]).await;
    catch_up(chain(&world)).await.unwrap();
    assert_eq!(world.summaries().await, [whole(30, &[31])]);
}

#[tokio::test]
async fn the_end_of_a_backfill_does_not_end_the_flow_downstream() {
    let mut world = World::sqlite().await;
    let source = WithTraits(world.streams.clone(), |traits| traits.gives_arrivals = true);
    world.config = world.config.named_source("arriving", source);
    [1, 31, 41, 70].into_iter().for_each(|second| {
        let json = serde_json::to_vec(&tick(second as u32, second)).unwrap();
        world.streams.push_arriving("ticks", at(second), &json);
    });
    let backfill = vary(parts, |trigger| {
        trigger.until = Some(at(50).as_micros());
        trigger.inputs[0].connection = Some("arriving".into());
    });
    catch_up(
        world
            .host(wholes)
            .subscribe(backfill, world.rejected.clone()),
    )
    .await
    .unwrap();
    assert_eq!(world.summaries().await, [whole(0, &[1])]);
    send(&world, "tocks", [52, 62, 100]).await;
    catch_up(
        world
            .host(wholes)
            .subscribe(other_parts, world.rejected.clone()),
    )
    .await
    .unwrap();
    assert_eq!(members(&world.summaries().await), [1, 31, 41, 52, 62]);
}

#[flow("test.end-parts", version = "1.0.0", profile = Streaming)]
#[stream_trigger("ticks", window = "tumbling:15s")]
fn parts_dated_by_their_end(flow: Start<WindowBatch<Tick>>) -> Flow<()> {
    flow.step::<Summarise>()
        .step::<Check>()
        .emit::<Part>(|ctx| {
            let part = part(ctx.get());
            Part {
                at: part.at + Duration::from_secs(20),
                ..part
            }
        })
        .done()
}

#[tokio::test]
async fn a_parked_window_marks_the_one_in_which_its_event_would_have_fallen() {
    let world = World::sqlite().await;
    world.push([1]);
    let poison = serde_json::to_vec(&tick(POISON, 16)).unwrap();
    world.streams.push("ticks", b"payload", &poison);
    world.push([31, 61, 200]);
    catch_up(
        world
            .host(wholes)
            .subscribe(parts_dated_by_their_end, world.rejected.clone()),
    )
    .await
    .unwrap();
    assert_eq!(
        world.summaries().await[1..],
        [Summary(30, vec![31], true), whole(60, &[61])]
    );
}

#[tokio::test]
async fn a_parked_window_marks_the_one_that_it_feeds_and_no_other() {
    let world = World::sqlite().await;
    world.push([1, 31, POISON.into(), 61, 100]);
    catch_up(chain(&world)).await.unwrap();
    assert_eq!(
        world.summaries().await,
        [
            whole(0, &[1]),
            Summary(30, vec![31], true),
            whole(60, &[61])
        ]
    );
}

#[tokio::test]
async fn a_backlog_closes_its_windows_as_it_is_read() {
    let mut world = World::sqlite().await;
    for round in 0..20 {
        world.push((0..3).map(|window| 1_020 + round * 30 + window * 10));
        world.catch_up(parts).await.unwrap();
    }
    world.config = world.config.resident_records(20).channel_capacity(8);
    world.catch_up(wholes).await.unwrap();
    assert_eq!(world.summaries().await.len(), 19);
}

#[tokio::test]
async fn a_subscription_that_starts_late_does_not_wait_for_the_events_that_it_skipped() {
    let world = World::sqlite().await;
    world.push([1, 11, 300]);
    send(&world, "tocks", [2, 400]).await;
    let both = world
        .host(parts)
        .subscribe(other_parts, world.rejected.clone());
    catch_up(both.clone()).await.unwrap();
    let late = || vary(wholes, |trigger| trigger.start = StartAt::Latest);
    world.catch_up(late()).await.unwrap();
    world.push([331]);
    catch_up(both.subscribe(late(), world.rejected.clone()))
        .await
        .unwrap();
    assert_eq!(members(&world.summaries().await), [300]);
}

#[tokio::test]
async fn a_cutover_upstream_is_unnoticed_downstream() {
    let world = World::sqlite().await;
    world.push([1, 11]);
    catch_up(chain(&world)).await.unwrap();
    world.push([16, 21, 31]);
    let shorter = vary(parts, |trigger| {
        trigger.name = "shorter".into();
        trigger.shape = shape("tumbling:5s");
        trigger.start = StartAt::After("ticks".into());
    });
    catch_up(
        world
            .host(wholes)
            .subscribe(shorter, world.rejected.clone()),
    )
    .await
    .unwrap();
    assert_eq!(world.summaries().await, [whole(0, &[1, 11, 16, 21])]);
}

#[tokio::test]
async fn a_subscription_that_read_unstamped_events_goes_on_from_its_checkpoint() {
    let world = World::sqlite().await;
    let push = |second: i64| {
        let part = Part {
            at: at(second),
            members: vec![second as u32],
        };
        world.streams.push(
            "test.parts",
            b"payload",
            &serde_json::to_vec(&part).unwrap(),
        );
    };
    let plain = || vary(wholes, |trigger| trigger.inputs[0].idle = None);
    [0, 30].into_iter().for_each(push);
    world.catch_up(plain()).await.unwrap();
    // These were relayed out of order, and have not been read yet.
    [60, 50].into_iter().for_each(push);
    world.push([71, 100]);
    catch_up(world.host(plain()).subscribe(parts, world.rejected.clone()))
        .await
        .unwrap();
    assert_eq!(
        world.summaries().await,
        [whole(0, &[0]), whole(30, &[30, 50]), whole(60, &[60, 71])]
    );
}

#[tokio::test]
async fn the_events_of_another_journal_count_as_any_record_does() {
    let here = World::sqlite().await;
    let mut elsewhere = World::sqlite().await;
    elsewhere.config = elsewhere.config.streams(here.streams.clone());
    here.push([1, 31, 41]);
    // Its events come in order, as their times move the watermark here.
    let in_order = vary(parts, |trigger| trigger.parallelism = 1);
    elsewhere.catch_up(in_order).await.unwrap();
    let plain = vary(wholes, |trigger| trigger.inputs[0].idle = None);
    here.catch_up(plain).await.unwrap();
    assert_eq!(here.summaries().await, [whole(0, &[1])]);
}

#[tokio::test]
async fn a_cycle_is_refused_on_one_host_and_across_two() {
    let world = World::sqlite().await;
    let says = ["`test.back/test.parts` feeds `test.parts/ticks` feeds `test.back/test.parts`"];
    let both = world.host(back).subscribe(parts, world.rejected.clone());
    assert_says(&both.start().await.unwrap_err(), &says);
    world.catch_up(parts).await.unwrap();
    assert_says(&world.catch_up(back).await.unwrap_err(), &says);
}

#[tokio::test]
async fn other_partitions_than_the_events_are_refused() {
    let world = World::sqlite().await;
    let divided = vary(wholes, |trigger| {
        trigger.inputs[0].partitions = flowx_spec::Partitions::Any(4)
    });
    let error = world
        .host(divided)
        .subscribe(parts, world.rejected.clone())
        .start()
        .await
        .unwrap_err();
    assert_says(
        &error,
        &["go to one stream, and the trigger reads 4 partitions"],
    );
}

struct WithTraits(Memory, fn(&mut Traits));

#[async_trait]
impl Source for WithTraits {
    fn traits(&self) -> Traits {
        let mut traits = self.0.traits();
        self.1(&mut traits);
        traits
    }

    async fn open(&self, stream: &str) -> Result<Box<dyn Reader>, SourceError> {
        self.0.open(stream).await
    }
}

#[tokio::test]
async fn delivery_is_no_stronger_than_the_first_flows_source() {
    let world = World::sqlite().await;
    let config = world.config.clone().named_source(
        "lossy",
        WithTraits(Memory::default(), |traits| traits.loses_silently = true),
    );
    let lossy = vary(parts, |trigger| {
        trigger.inputs[0].connection = Some("lossy".into())
    });
    catch_up(Host::builder(config).subscribe(lossy, world.rejected.clone()))
        .await
        .unwrap();
    let error = world.catch_up(wholes).await.unwrap_err();
    assert_says(
        &error,
        &["requests ExactlyOnce delivery, but the source of `test.parts/ticks` gives BestEffort"],
    );
}

#[tokio::test]
async fn the_test_kit_runs_a_chain_with_a_crash_anywhere() {
    for calls in 0..10 {
        let kit = Harness::new(parts)
            .await
            .and(wholes)
            .replace::<Store>(|_, _| Ok(()));
        [1, 11, 31, 61]
            .into_iter()
            .for_each(|second| kit.push(&tick(second as u32, second)));
        kit.crash_after_steps(calls);
        kit.run().await.unwrap();
        let windows: Vec<_> = kit
            .inputs_of(wholes)
            .iter()
            .map(|batch| summary(batch))
            .collect();
        assert_eq!(windows, [whole(0, &[1, 11]), whole(30, &[31])]);
    }
}

#[flow("test.arrivals", version = "1.0.0", profile = Streaming)]
#[stream_trigger("ticks", window = "tumbling:10s", time = EntryId)]
fn by_arrival(flow: Start<WindowBatch<Tick>>) -> Flow<Summary> {
    flow.step::<Summarise>().returns()
}

#[tokio::test]
async fn the_test_kit_gives_arrival_times() {
    let kit = Harness::new(by_arrival).await;
    kit.push_at(at(25), &tick(1, 0));
    kit.push(&tick(2, 100));
    kit.push_at(at(30), &tick(3, 0));
    kit.run().await.unwrap();
    assert_eq!(*kit.outputs::<Summarise>()[0], whole(20, &[1, 2]));
}

#[tokio::test]
#[should_panic(expected = "was malformed (")]
async fn the_test_kit_fails_a_test_that_overlooks_a_malformed_record() {
    let kit = Harness::new(other_parts).await;
    kit.push_raw("{}");
    kit.run().await.unwrap();
}

#[tokio::test]
async fn the_test_kit_passes_one_that_looks() {
    let kit = Harness::new(other_parts).await;
    kit.push_raw("{}");
    kit.run().await.unwrap();
    assert_eq!(kit.rejected()[0].reason(), Diverted::Malformed);
}
