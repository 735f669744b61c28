use flowx_hosting::{Code, FolderSink};

use super::*;
use crate::support::{assert_says, shape, vary};

#[derive(Serialize, JsonSchema)]
struct Total {
    total: u64,
}

#[derive(Serialize, JsonSchema)]
struct RevisedTotal {
    total: u64,
    revision: u32,
}

#[tokio::test]
async fn a_sink_that_appends_needs_a_revision_in_its_rows() {
    #[flow("revisions.sending", version = "1.0.0", profile = Streaming)]
    #[stream_trigger("ticks", window = "tumbling:10s", key = key, early = "1s", revisions = Append)]
    fn sending(flow: Start<Folded<Collect, String>>) -> Flow<()> {
        flow.send("bare", |_| [Total { total: 0 }])
            .send("revised", |_| {
                [RevisedTotal {
                    total: 0,
                    revision: 0,
                }]
            })
            .done()
    }
    let mut world = World::sqlite().await;
    for name in ["bare", "revised"] {
        let folder = world.directory.path().join(name);
        world.config = world.config.sink(name, FolderSink::json_lines(folder));
    }
    let error = world.catch_up(sending).await.unwrap_err();
    assert_says(&error, &["`send:bare`", "give them a field `revision`"]);
    assert!(!error.to_string().contains("send:revised"));

    let replacing = vary(sending, |trigger| {
        trigger.revisions = Some(flowx_spec::Revisions::Replace)
    });
    let error = world.catch_up(replacing).await.unwrap_err();
    assert_says(
        &error,
        &["`send:bare`", "`send:revised`", "this sink appends"],
    );
}

#[tokio::test]
async fn an_event_that_could_be_made_of_a_whole_value_is_refused() {
    #[derive(Default)]
    struct Restate;

    #[capability("revisions.restate", version = "1.0.0", effects = none)]
    impl Restate {
        fn run(&self, fold: &Small) -> Line {
            line_of(fold)
        }
    }

    #[flow("revisions.restating", version = "1.0.0", profile = Streaming)]
    #[stream_trigger("ticks", window = "tumbling:10s", key = key, corrections = "1m", revisions = Replace)]
    fn restating(flow: Start<Folded<Collect, String>>) -> Flow<()> {
        flow.step::<Restate>()
            .emit::<Members>(|ctx| members_of(ctx.get()))
            .done()
    }
    let error = World::sqlite().await.catch_up(restating).await.unwrap_err();
    assert_says(
        &error,
        &[
            "`emit:revisions.small`",
            "before any step that returns a value",
        ],
    );
}

#[tokio::test]
async fn a_flow_that_would_miss_the_corrections_upstream_is_refused() {
    let world = World::sqlite().await;
    let host = world
        .tabled(small)
        .subscribe(vary(large, without_corrections), world.table());
    let error = catch_up(host).await.unwrap_err();
    assert_says(&error, &["revisions.large", "`corrections = \"30s\"`"]);
}

#[tokio::test]
async fn behind_windows_that_its_own_would_split_a_flow_needs_longer_corrections() {
    for (window, needed) in [("hopping:20s/10s", "50s"), ("tumbling:15s", "45s")] {
        let world = World::sqlite().await;
        let upstream = vary(small, move |trigger| trigger.shape = shape(window));
        let host = world.tabled(upstream).subscribe(large, world.table());
        let error = catch_up(host).await.unwrap_err();
        assert_says(&error, &[&format!("`corrections = \"{needed}\"`")]);
    }
}

#[tokio::test]
async fn corrections_cannot_be_added_to_windows_that_closed_without_being_kept() {
    let world = World::sqlite().await;
    world.run(vary(small, without_corrections)).await;
    let error = world.catch_up(small).await.unwrap_err();
    assert_eq!(error.code(), Code::DeclarationChanged);
    assert_says(&error, &["`corrections` was not set", "start = After"]);
}

#[tokio::test]
async fn a_repair_is_refused_unless_every_flow_below_takes_revisions() {
    let world = World::sqlite().await;
    let host = world.tabled(vary(small, without_corrections));
    let unready = vary(large, |trigger| {
        (trigger.corrections, trigger.revisions) = (None, None)
    });
    catch_up(host.subscribe(unready, world.table()))
        .await
        .unwrap();
    let error = world
        .admin()
        .plan_repair("revisions.small", None)
        .await
        .unwrap_err();
    assert_says(
        &error,
        &[
            "revisions.large/revisions.small",
            "`revisions` set to `Replace`",
        ],
    );
}
