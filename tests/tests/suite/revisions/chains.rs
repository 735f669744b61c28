//! What keeps the flow downstream exact: the frontier waits for a correction, and a reset is refused.

use flowx_engine::chain::{NO_FRONTIER, Promise};
use tokio::sync::watch;

use super::*;
use crate::support::{assert_says, until};

/// A window that has the record with this number waits until it is let go.
const SLOW: u32 = 99;

struct Hold(watch::Receiver<bool>);

#[capability("revisions.hold", version = "1.0.0", effects = idempotent)]
impl Hold {
    async fn run(&self, fold: &Small) -> Result<(), StepError> {
        if fold.value().contains(&SLOW) {
            self.0.clone().wait_for(|may_go| *may_go).await?;
        }
        Ok(())
    }
}

#[flow("revisions.small", version = "1.0.0", profile = Streaming)]
#[stream_trigger("ticks", window = "tumbling:10s", key = key, corrections = "30s", revisions = Replace, checkpoint = "100ms", parallelism = 4)]
fn held(flow: Start<Folded<Collect, String>>) -> Flow<()> {
    flow.step::<Hold>()
        .step_with::<Note>(|ctx| line_of(ctx.get()))
        .emit::<Members>(|ctx| members_of(ctx.get()))
        .done()
}

/// The frontier that the first flow of the chain has stored.
async fn frontier(world: &World) -> i64 {
    let query = "select promise from flowx_progress where promise is not null and subscription =
        (select id from flowx_subscription where flow = 'revisions.small')";
    let rows = world.database.query(query, ()).await.unwrap();
    rows.first().map_or(NO_FRONTIER, |row| {
        let promise: Promise = serde_json::from_str(&row.get::<String>(0).unwrap()).unwrap();
        promise.frontier
    })
}

/// Sends a late record for the first window and one for a far later window, of which one is slow.
async fn the_correction_arrives(late: u32, later: u32) {
    let world = World::sqlite().await;
    let (let_go, may_go) = watch::channel(false);
    let host = world.tabled(held).provide(Hold(may_go));
    let job = host.subscribe(large, world.table()).start().await.unwrap();
    world.send("ticks", [keyed("a", 1, 1), keyed("a", 2, 39)]);
    until("the first window has run downstream", async || {
        !world.runs(20).await.is_empty()
    })
    .await;

    world.send("ticks", [keyed("a", late, 2), keyed("a", later, 100)]);
    // Later windows go on finishing, and each of them is a chance for the frontier to run ahead.
    let last_chance = at(10 + 30).as_micros() - 1;
    for second in (200..1_200).step_by(100) {
        world.send("ticks", [keyed("a", 3, second), keyed("a", 4, second + 50)]);
        let run = format!("{second}a 0 on_time [3]");
        until("a later window has run", async || {
            world.runs(10).await.contains(&run) && frontier(&world).await >= last_chance
        })
        .await;
        let correction = format!("0a 1 correction [1, {late}]");
        let has_passed = frontier(&world).await > last_chance;
        assert!(!has_passed || world.runs(10).await.contains(&correction));
        // This is no deadline. It only spreads the windows over a few checkpoints.
        tokio::time::sleep(std::time::Duration::from_millis(40)).await;
    }

    let_go.send_replace(true);
    until("the frontier goes on", async || {
        world.runs(20).await.contains(&"200 0 on_time [3]".into())
    })
    .await;
    let correction = format!("0 1 correction [1, {late}]");
    until("the correction has run downstream", async || {
        world.runs(20).await.contains(&correction)
    })
    .await;
    job.shutdown().await.unwrap();
    assert!(world.listed().await.is_empty());
}

#[tokio::test]
async fn a_flow_that_has_fed_another_is_not_reset() {
    on_each_journal(async |world| {
        let host = world.tabled(small).subscribe(large, world.table());
        catch_up(host.clone()).await.unwrap();
        world.admin().reset("revisions.small/ticks").await.unwrap();

        world.send("ticks", [keyed("a", 1, 1), keyed("a", 2, 11)]);
        catch_up(host).await.unwrap();
        let refusal = world.admin().reset("revisions.small/ticks").await;
        assert_says(&refusal.unwrap_err(), &["count twice in revisions.large"]);
    })
    .await;
}

#[tokio::test]
async fn a_correction_that_is_still_running_is_not_overtaken() {
    the_correction_arrives(SLOW, 5).await;
}

#[tokio::test]
async fn a_late_record_whose_checkpoint_waits_for_a_slow_window_is_not_overtaken() {
    the_correction_arrives(5, SLOW).await;
}
