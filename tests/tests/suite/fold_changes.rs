//! Deploys that change a fold's accumulator while windows are open.

use flowx::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::support::{Store, Summary, Tick, World, assert_says, at, second_of, tick, whole};

/// A fold that counts, with flows on one stream and on two partitions. Each field takes every tick in.
macro_rules! deploy {
    ($name:ident { $($(#[$default:meta])? $field:ident),+ }) => {
        mod $name {
            use super::*;

            #[derive(Default, Serialize, Deserialize, JsonSchema)]
            pub struct Counts {
                $($(#[$default])? $field: u32,)+
            }

            #[derive(Default)]
            pub struct Count;

            #[capability("test.count", version = "1.0.0", effects = none)]
            impl Count {
                fn add(&self, counts: &mut Counts, _tick: &Tick) {
                    $(counts.$field += 1;)+
                }

                fn merge(&self, counts: &mut Counts, later: Counts) {
                    $(counts.$field += later.$field;)+
                }
            }

            fn summary(folded: &Folded<Count>) -> Summary {
                let window = folded.window();
                let counts = vec![$(folded.value().$field),+];
                Summary(second_of(window.start()), counts, window.is_partial())
            }

            #[flow("test.counted", version = "1.0.0", profile = Streaming)]
            #[stream_trigger("ticks", window = "tumbling:10s")]
            pub fn single(flow: Start<Folded<Count>>) -> Flow<()> {
                flow.step_with::<Store>(|values| summary(values.get())).done()
            }

            #[flow("test.counted", version = "1.0.0", profile = Streaming)]
            #[stream_trigger("ticks", window = "tumbling:10s", partitions = 2)]
            pub fn partitioned(flow: Start<Folded<Count>>) -> Flow<()> {
                flow.step_with::<Store>(|values| summary(values.get())).done()
            }
        }
    };
}

deploy!(before { old });
deploy!(gained {
    old,
    #[serde(default)]
    new
});
deploy!(required { old, new });

fn push(world: &World, lane: u16, seconds: impl IntoIterator<Item = i64>) {
    for second in seconds {
        let payload = serde_json::to_vec(&tick(second as u32, second)).unwrap();
        world
            .streams
            .push(&format!("ticks.{lane}"), b"payload", &payload);
    }
}

#[tokio::test]
async fn a_window_that_was_open_when_its_accumulator_gained_a_field_is_partial() {
    let world = World::sqlite().await;
    world.push([1, 2]);
    world.catch_up(before::single).await.unwrap();
    // This run stores the accumulator with its new field, so the next can no longer tell from that.
    world.push([3]);
    world.catch_up(gained::single).await.unwrap();
    world.push([11, 21]);
    world.catch_up(gained::single).await.unwrap();
    assert_eq!(
        world.summaries().await,
        [Summary(0, vec![3, 1], true), whole(10, &[1, 1])]
    );
}

#[tokio::test]
async fn so_is_one_that_a_partition_had_closed_before_the_others() {
    let world = World::sqlite().await;
    push(&world, 0, [1, 2]);
    world.streams.push_watermark("ticks.0", at(10));
    world.catch_up(before::partitioned).await.unwrap();
    push(&world, 0, [11, 21]);
    push(&world, 1, [3, 21]);
    world.catch_up(gained::partitioned).await.unwrap();
    assert_eq!(
        world.summaries().await,
        [Summary(0, vec![3, 1], true), whole(10, &[1, 1])]
    );
}

#[tokio::test]
async fn a_field_with_no_default_is_named() {
    let world = World::sqlite().await;
    world.push([1]);
    world.catch_up(before::single).await.unwrap();
    let error = world.catch_up(required::single).await.unwrap_err();
    assert_says(&error, &["stream.fold_changed", "it lacks the field `new`"]);

    let world = World::sqlite().await;
    push(&world, 0, [1]);
    world.streams.push_watermark("ticks.0", at(10));
    world.catch_up(before::partitioned).await.unwrap();
    push(&world, 1, [21]);
    let error = world.catch_up(required::partitioned).await.unwrap_err();
    assert_says(&error, &["stream.fold_changed", "it lacks the field `new`"]);
}
