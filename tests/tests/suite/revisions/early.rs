use flowx_engine::trigger::Partitions;
use flowx_hosting::testkit::Harness;

use super::*;
use crate::support::{Notes, at, until, vary};

/// No interval passes in a test, so the only early runs are those at the end of a catching up.
#[flow("revisions.small", version = "1.0.0", profile = Streaming)]
#[stream_trigger("ticks", window = "tumbling:10s", key = key, early = "1h", revisions = Replace)]
fn running(flow: Start<Folded<Collect, String>>) -> Flow<()> {
    flow.step_with::<Note>(|ctx| line_of(ctx.get()))
        .emit::<Members>(|ctx| members_of(ctx.get()))
        .done()
}

#[tokio::test]
async fn the_keys_that_have_changed_run_early_and_only_the_final_run_emits() {
    on_each_journal(async |world| {
        world.send("ticks", [keyed("a", 1, 1), keyed("b", 2, 2)]);
        world.run(running).await;
        world.send("ticks", [keyed("a", 3, 3)]);
        world.run(running).await;
        let instances = async || {
            world
                .admin()
                .instances(&Default::default(), 9)
                .await
                .unwrap()
        };
        let listed = instances()
            .await
            .into_iter()
            .map(|each| (each.run, each.start));
        assert_eq!(Vec::from_iter(listed), [(Some(Run::Early), Some(at(0))); 2]);

        world.streams.end("ticks");
        world.run(running).await;
        assert_eq!(
            world.runs(10).await,
            [
                "0a 0 early [1]",
                "0a 1 early [1, 3]",
                "0a 2 on_time [1, 3]",
                "0b 0 early [2]",
                "0b 1 on_time [2]"
            ]
        );
        assert_eq!(world.streams.values("revisions.small").len(), 2);
        assert_eq!(instances().await.len(), 2);
    })
    .await;
}

#[tokio::test]
async fn the_run_on_time_has_the_id_that_it_has_without_revisions() {
    let id_under = async |change: fn(&mut Trigger)| {
        let world = World::sqlite().await;
        world.send("ticks", [keyed("a", 1, 1)]);
        world.run(vary(running, change)).await;
        world.streams.end("ticks");
        world.run(vary(running, change)).await;
        world
            .admin()
            .instances(&Default::default(), 9)
            .await
            .unwrap()[0]
            .id
    };
    let plain = id_under(|trigger| (trigger.early, trigger.revisions) = (None, None)).await;
    assert_eq!(id_under(|_| {}).await, plain);
}

#[tokio::test]
async fn any_node_answers_for_the_open_windows_of_a_key_over_all_partitions() {
    on_each_journal(async |world| {
        let spread = || {
            vary(running, |trigger| {
                trigger.inputs[0].partitions = Partitions::Any(2)
            })
        };
        world.send(
            "ticks.0",
            [
                keyed("a", 1, 1),
                keyed("a", 2, 11),
                keyed("a", 3, 21),
                keyed("b", 4, 22),
            ],
        );
        world.send("ticks.1", [keyed("a", 5, 2), keyed("a", 6, 12)]);
        world.run(spread()).await;

        let peek = world.tabled(spread()).peek();
        let open = peek.open_windows(running, &"a").await.unwrap();
        let open = open.iter().map(|fold| line_of(fold).spelt());
        assert_eq!(
            Vec::from_iter(open),
            ["10a 0 early [2, 6]", "20a 0 early [3]"]
        );
        assert_eq!(
            world.runs(10).await,
            [
                "0a 0 on_time [1, 5]",
                "10a 0 early [2, 6]",
                "20a 0 early [3]",
                "20b 0 early [4]"
            ]
        );
    })
    .await;
}

#[tokio::test]
async fn the_test_kit_shows_an_open_window_of_a_trigger_without_revisions() {
    let kit = Harness::new(crate::support::folded_ticks).await;
    kit.push(&tick(1, 1));
    kit.run().await.unwrap();
    assert_eq!(kit.open_windows(&()).await[0].value(), &[1]);
}

/// Never ends in an early run, and notes when it begins and when it is dropped.
struct Hang(Notes);

struct Leaving<'a>(&'a Notes, Run);

impl Drop for Leaving<'_> {
    fn drop(&mut self) {
        self.0.add(format!("{} ends", self.1));
    }
}

#[capability("revisions.hang", version = "1.0.0", effects = idempotent)]
impl Hang {
    async fn run(&self, fold: &Small) {
        let run = fold.window().run();
        self.0.add(format!("{run} begins"));
        let _leaving = Leaving(&self.0, run);
        if run == Run::Early {
            std::future::pending::<()>().await;
        }
    }
}

#[tokio::test]
async fn an_early_run_that_hangs_is_cut_off_before_the_final_one_begins() {
    #[flow("revisions.hanging", version = "1.0.0", profile = Streaming, deadline = "1h")]
    #[stream_trigger("ticks", window = "tumbling:10s", key = key, early = "10ms", revisions = Replace)]
    fn hanging(flow: Start<Folded<Collect, String>>) -> Flow<()> {
        flow.step::<Hang>().done()
    }
    let world = World::sqlite().await;
    let notes = Notes::default();
    let job = world
        .host(hanging)
        .provide(Hang(notes.clone()))
        .start()
        .await
        .unwrap();
    world.send("ticks", [keyed("a", 1, 1)]);
    until("the early run hangs", async || !notes.all().is_empty()).await;
    world.streams.end("ticks");
    job.wait().await.unwrap();
    assert_eq!(
        notes.all(),
        [
            "early begins",
            "early ends",
            "on_time begins",
            "on_time ends"
        ]
    );
}

#[tokio::test]
async fn an_early_run_that_fails_is_dropped_and_not_parked() {
    let kit = Harness::new(running)
        .await
        .replace::<Note>(|line, _| match line.window.run() {
            Run::Early => Err(StepError::terminal("not yet")),
            _ => Ok(()),
        });
    kit.push(&keyed("a", 1, 1));
    kit.run().await.unwrap();
    kit.end_input();
    kit.run().await.unwrap();
    assert!(kit.parked().await.is_empty());
    assert_eq!(
        (kit.calls::<Note>(), kit.emitted::<Members>().len()),
        (2, 1)
    );
}
