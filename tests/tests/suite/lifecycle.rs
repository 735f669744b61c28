//! `bind`, `init` and `close`, and static inputs.

use flowx::prelude::*;
use flowx::{Binding, Lifecycle};
use flowx_hosting::{Admin, Code, Host};

use crate::support::{Notes, Tick, World, assert_says, catch_up, until};

#[derive(Clone, Default)]
struct Threshold {
    notes: Notes,
    limit: u32,
    refuses_second_worker: bool,
}

#[capability("test.threshold", version = "1.0.0", effects = none)]
impl Threshold {
    fn filter(&self, tick: &Tick) -> bool {
        self.notes.add(format!("filter with {}", self.limit));
        tick.n < self.limit
    }
}

impl Lifecycle for Threshold {
    type Bound = u32;

    fn bind(&self, job: &Binding) -> Result<u32, StepError> {
        self.notes.add("bind");
        Ok(str::from_utf8(job.static_input("limit")?)?.parse()?)
    }

    async fn init(&self, limit: &u32) -> Result<Self, StepError> {
        if self.refuses_second_worker && self.notes.all().contains(&"init".into()) {
            return Err("no room".into());
        }
        self.notes.add("init");
        Ok(Self {
            limit: *limit,
            ..self.clone()
        })
    }

    async fn close(&self) {
        self.notes.add("close");
    }
}

#[flow("test.lifecycle", version = "1.0.0", profile = Streaming)]
#[stream_trigger("ticks", window = "tumbling:10s", stages = [Threshold], statics = ["limit"])]
#[stream_trigger("others", window = "tumbling:10s", stages = [Threshold])]
fn limited(flow: Start<WindowBatch<Tick>>) -> Flow<()> {
    flow.done()
}

fn host(world: &World, threshold: &Threshold, limit: &str) -> Host {
    world
        .host(limited)
        .provide(threshold.clone())
        .static_input("limit", limit)
}

#[tokio::test]
async fn bind_runs_once_init_once_a_worker_and_close_once_on_every_way_out() {
    for way_out in ["completed", "shutdown", "cancel", "drop", "stopped"] {
        let mut world = World::sqlite().await;
        let threshold = Threshold::default();
        world.config = world
            .config
            .resident_bytes(if way_out == "stopped" { 1 } else { 1 << 20 });
        world.push([1]);
        let host = host(&world, &threshold, "7");
        let job = if ["completed", "stopped"].contains(&way_out) {
            host.until_caught_up()
        } else {
            host
        }
        .start()
        .await
        .unwrap();
        until("the stage has run", async || {
            threshold.notes.all().contains(&"filter with 7".into())
        })
        .await;
        match way_out {
            "shutdown" => job.shutdown().await.unwrap(),
            "cancel" => job.cancel().await.unwrap(),
            "drop" => {
                drop(job);
                until("both have closed", async || {
                    threshold.notes.all().len() == 6
                })
                .await;
            }
            _ => assert_eq!(job.wait().await.is_err(), way_out == "stopped"),
        }
        let mut notes = threshold.notes.all();
        notes.retain(|note| !note.starts_with("filter"));
        assert_eq!(
            notes,
            ["bind", "init", "init", "close", "close"],
            "{way_out}"
        );
    }
}

#[tokio::test]
async fn a_failed_bind_or_init_keeps_the_job_from_starting_and_closes_what_was_made() {
    let world = World::sqlite().await;
    let threshold = Threshold {
        refuses_second_worker: true,
        ..Threshold::default()
    };
    assert_says(
        &host(&world, &threshold, "many").start().await.unwrap_err(),
        &["`bind` of the capability `test.threshold`", "invalid digit"],
    );
    assert_says(
        &host(&world, &threshold, "7").start().await.unwrap_err(),
        &["`init`", "no room"],
    );
    assert_eq!(threshold.notes.all(), ["bind", "bind", "init", "close"]);
}

#[tokio::test]
async fn a_changed_static_input_is_refused_by_name_until_it_is_accepted() {
    const SHA_256_OF_8: &str = "2c624232cdd221771294dfbb310aca000a0df6ac8b66b696d90ef06fdefb64a3";
    let world = World::sqlite().await;
    let threshold = Threshold::default();
    catch_up(host(&world, &threshold, "7")).await.unwrap();
    world.push([1]);
    let error = catch_up(host(&world, &threshold, "8").accept_static_change("limit", "0000"))
        .await
        .unwrap_err();
    assert_says(
        &error,
        &[
            "stream.static_input_changed",
            "`limit` has changed",
            SHA_256_OF_8,
        ],
    );
    assert!(!threshold.notes.all().contains(&"filter with 8".into()));

    catch_up(host(&world, &threshold, "8").accept_static_change("limit", SHA_256_OF_8))
        .await
        .unwrap();
    world.push([9, 20]);
    catch_up(host(&world, &threshold, "8")).await.unwrap();
    let status = Admin::new(world.database.clone())
        .status(Some("test.lifecycle/ticks"))
        .await
        .unwrap();
    assert_eq!(
        status.subscriptions[0].removed,
        [("test.threshold".into(), 2)].into()
    );
    assert_eq!(
        catch_up(host(&world, &threshold, "7"))
            .await
            .unwrap_err()
            .code(),
        Code::StaticInputChanged
    );
}
