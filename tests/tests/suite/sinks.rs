//! Rows go from the outbox to their sinks, whatever those do.

use std::time::Duration;

use flowx::Delivery;
use flowx::prelude::*;
use flowx_hosting::admin::RefusedFilter;
use flowx_hosting::status::Reason;
use flowx_hosting::testkit::Harness;
use flowx_hosting::{Admin, Code};
use flowx_journal::store::Store;
use flowx_tests::TestPostgres;

use crate::support::*;

fn members_of(batch: &WindowBatch<Tick>) -> Vec<Tick> {
    batch.iter().cloned().collect()
}

#[flow("test.twice", version = "1.0.0", profile = Streaming)]
#[stream_trigger("ticks", window = "tumbling:10s", parallelism = 1)]
fn twice(flow: Start<WindowBatch<Tick>>) -> Flow<()> {
    flow.send("out", |values| members_of(values.get()))
        .send("other", |values| members_of(values.get()))
        .done()
}

#[flow("test.strict", version = "1.0.0", profile = Streaming, delivery = ExactlyOnce)]
#[stream_trigger("ticks", window = "tumbling:10s")]
fn strict(flow: Start<WindowBatch<Tick>>) -> Flow<()> {
    flow.send("out", |values| members_of(values.get())).done()
}

fn with(mut world: World, ledger: &Ledger) -> World {
    world.config = world.config.sink("out", ledger.clone());
    world
}

fn up_to(end: u64) -> Vec<u64> {
    (0..end).collect()
}

async fn survives_every_failure(world: World, ledger: Ledger) {
    let world = with(world, &ledger);
    let mut sent = 0;
    for cannot_resume in [false, true] {
        for failure in Call::ALL
            .into_iter()
            .flat_map(|call| [(call, false), (call, true)])
        {
            ledger.book().failure = Some(failure);
            ledger.book().cannot_resume = cannot_resume;
            world.push(sent..sent + 11);
            sent += 11;
            world.catch_up(copy).await.unwrap();
            assert_eq!(ledger.book().failure, None);
            assert_eq!(ledger.numbers(), up_to(sent as u64), "{failure:?}");
        }
    }
    assert_eq!(world.status().await.sinks, []);
    assert_eq!(
        world.status().await.effective_delivery,
        Some(Delivery::ExactlyOnce)
    );
}

#[tokio::test]
async fn a_two_phase_sink_gets_each_row_once_whichever_call_fails() {
    let postgres = TestPostgres::start();
    tokio::join!(
        survives_every_failure(World::sqlite().await, Ledger::two_phase()),
        survives_every_failure(World::postgres(&postgres.url()).await, Ledger::two_phase()),
    );
}

#[tokio::test]
async fn an_ordinary_sink_gets_the_same_rows_and_token_again_after_a_restart() {
    let ledger = Ledger::default();
    let world = with(World::sqlite().await, &ledger);
    world.push(0..3);
    ledger.book().failure = Some((Call::Write, true));
    let job = world.host(copy).start().await.unwrap();
    until("the write has failed", async || {
        ledger.book().failure.is_none()
    })
    .await;
    job.cancel().await.unwrap();
    world.push(3..5);
    world.catch_up(copy).await.unwrap();

    assert_eq!(ledger.numbers(), [0, 1, 2, 0, 1, 2, 3, 4]);
    let writes = ledger.book().writes.clone();
    assert_eq!(writes[0], writes[1]);
    assert_ne!(writes[1].0, writes[2].0);
    assert_eq!(
        world.status().await.effective_delivery,
        Some(Delivery::AtLeastOnce)
    );
}

#[tokio::test]
async fn refused_rows_block_nothing_and_can_be_sent_again_or_discarded() {
    let postgres = TestPostgres::start();
    let (log, _guard) = capture_log();
    for (world, ledger) in [
        (World::sqlite().await, Ledger::default()),
        (World::postgres(&postgres.url()).await, Ledger::two_phase()),
    ] {
        let world = with(world, &ledger);
        ledger.book().poison = Some("3,\"key");
        world.push(0..30);
        world.catch_up(copy).await.unwrap();
        assert_eq!(
            ledger.numbers(),
            Vec::from_iter((0..30).filter(|n| n % 10 != 3))
        );

        let admin = Admin::new(world.database.clone());
        let mut filter = RefusedFilter::default();
        let refused = admin.refused(&filter, 10).await.unwrap();
        assert_eq!(refused.len(), 3);
        assert_eq!(
            serde_json::from_str::<Tick>(&refused[1].row).unwrap(),
            tick(13, 13)
        );
        assert_says(&refused[1].cause, &["not for me", "13"]);
        assert_eq!(world.status().await.sinks[0].refused, 3);

        ledger.book().poison = None;
        filter.through = Some(refused[1].number);
        assert_eq!(admin.resend(&filter).await, Ok(2));
        world.catch_up(copy).await.unwrap();
        assert_eq!(ledger.numbers()[27..], [3, 13]);
        assert_eq!(admin.discard(&RefusedFilter::default()).await, Ok(1));
        assert_eq!(
            admin.count_refused(&RefusedFilter::default()).await,
            Ok((0, 0))
        );
    }
    assert!(!log().contains("not for me"), "{}", log());
}

#[tokio::test]
async fn a_sink_that_is_down_is_named_and_holds_up_no_other() {
    let (down, other) = (Ledger::two_phase(), Ledger::default());
    let mut world = with(World::sqlite().await, &down);
    world.config = world.config.sink("other", other.clone());
    down.book().is_down = true;
    world.push(0..41);
    let job = world.host(twice).start().await.unwrap();
    until("the other sink has its rows", async || {
        other.numbers() == up_to(40)
    })
    .await;
    until("the status names the sink", async || {
        let status = job.status().await.subscriptions.remove(0);
        let mut waits = status.also.iter().chain([&status.waiting_for]);
        let is_named =
            waits.any(|wait| wait.reason == Reason::FailingSink && wait.sentence.contains("`out`"));
        is_named
            && status
                .sinks
                .iter()
                .any(|sink| sink.name == "out" && sink.waiting == 40)
    })
    .await;
    down.book().is_down = false;
    until("it catches up", async || down.numbers() == up_to(40)).await;
    job.shutdown().await.unwrap();
}

#[tokio::test]
async fn a_full_outbox_slows_its_flow() {
    let ledger = Ledger::two_phase();
    let mut world = with(World::sqlite().await, &ledger);
    world.config = world.config.outbox_bytes(4_096);
    ledger.book().is_down = true;
    world.push(0..5_001);
    world.database.migrate().await.unwrap();
    let job = world
        .host(vary(strict, |trigger| trigger.parallelism = 1))
        .start()
        .await
        .unwrap();
    let bytes = async || {
        world
            .count("select coalesce(sum(bytes), 0) from flowx_parcel")
            .await
    };
    until("the outbox is full", async || bytes().await >= 4_096).await;
    until("the outage is in the status", async || {
        job.status().await.subscriptions[0].waiting_for.reason == Reason::FailingSink
    })
    .await;
    assert!(bytes().await < 8_192, "{}", bytes().await);
    ledger.book().is_down = false;
    until("all is sent", async || ledger.numbers() == up_to(5_000)).await;
    job.shutdown().await.unwrap();
}

#[tokio::test]
async fn an_unusable_sink_stops_the_subscription_and_loses_no_row() {
    let ledger = Ledger::two_phase();
    let world = with(World::sqlite().await, &ledger);
    ledger.book().is_broken = true;
    world.push(0..5);
    let error = world.catch_up(copy).await.unwrap_err();
    assert_eq!(error.code(), Code::SinkUnusable);
    assert_says(&error, &["`out`", "the ledger is torn"]);
    ledger.book().is_broken = false;
    world.catch_up(copy).await.unwrap();
    assert_eq!(ledger.numbers(), up_to(5));
}

#[tokio::test]
async fn a_missing_sink_and_one_too_weak_are_refused_at_start() {
    let world = World::sqlite().await;
    assert_says(
        &world.host(strict).start().await.unwrap_err(),
        &[".sink(\"out\""],
    );
    let world = with(world, &Ledger::default());
    assert_says(
        &world.host(strict).start().await.unwrap_err(),
        &["ExactlyOnce", "`out`", "AtLeastOnce"],
    );
}

#[tokio::test]
async fn the_test_kit_and_the_manifest_show_what_is_sent() {
    let harness = Harness::new(strict).await;
    harness.push(&tick(1, 1));
    harness.end_input();
    harness.run().await.unwrap();
    assert_eq!(harness.sent::<Tick>("out"), [tick(1, 1)]);
    assert_says(
        &flowx::Manifest::new().flow(strict).to_json(),
        &["send:out", "\"sink\": \"out\""],
    );
}

#[test]
fn the_manifest_describes_a_row_as_it_is_written() {
    #[derive(serde::Serialize, schemars::JsonSchema)]
    struct Row {
        #[serde(rename(serialize = "as_written"))]
        as_declared: u8,
    }

    #[flow("test.renamed", version = "1.0.0", profile = Streaming)]
    #[stream_trigger("ticks", window = "tumbling:10s")]
    fn renamed(flow: Start<WindowBatch<Tick>>) -> Flow<()> {
        flow.send("out", |_| [Row { as_declared: 1 }]).done()
    }

    let manifest = flowx::Manifest::new().flow(renamed).to_json();
    assert_says(&manifest, &["as_written"]);
    assert!(!manifest.contains("as_declared"));
}

#[tokio::test]
async fn a_sink_that_claims_two_phases_and_has_one_is_unusable() {
    let ledger = Ledger::default();
    ledger.book().traits = Some(|traits| traits.delivery = Delivery::ExactlyOnce);
    let world = with(World::sqlite().await, &ledger);
    world.push(0..3);
    let error = world.catch_up(copy).await.unwrap_err();
    assert_says(&error, &["sink.unusable", "its writer is not two-phase"]);
    assert_eq!(ledger.book().rows, [""; 0]);
}

#[tokio::test]
async fn gathered_rows_go_once_they_fill_an_epoch_and_the_rest_as_the_writer_is_closed() {
    let ledger = Ledger::default();
    ledger.book().traits = Some(|traits| traits.gather = Duration::from_secs(3_600));
    let world = with(World::sqlite().await, &ledger);
    let job = world.host(copy).start().await.unwrap();
    let waits = async |rows| {
        let status = job.status().await;
        let mut sinks = status.subscriptions.iter().flat_map(|own| &own.sinks);
        sinks.any(|sink| sink.waiting == rows)
    };
    // The first writer opens at once, and takes whatever is there.
    until("a writer is open", async || ledger.book().opened == 1).await;
    world.push(0..5);
    until("five rows wait", async || waits(5).await).await;
    world.push(5..8);
    until("they are written", async || ledger.numbers().len() == 8).await;
    world.push(8..10);
    until("two rows wait", async || waits(2).await).await;
    job.shutdown().await.unwrap();

    let book = ledger.book();
    let sizes = Vec::from_iter(book.writes.iter().map(|(_, rows)| rows.len()));
    assert_eq!((sizes, book.opened, book.closed), (vec![8, 2], 1, 1));
}
