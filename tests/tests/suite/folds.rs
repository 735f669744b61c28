//! Folds: built-in accumulators, and what is stored with the checkpoint.

use flowx::EntryId;
use flowx::fold::{Count, First, IntegerSum, Last, Max, Mean, Merge, Min, Sum};
use flowx::prelude::*;
use flowx_hosting::{Admin, Code};
use flowx_tests::TestPostgres;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::support::{
    Notes, Store, Summary, Tick, World, assert_says, at, catch_up, second_of, tick, whole,
};

#[derive(Default, Merge, Serialize, Deserialize, JsonSchema)]
struct Numbers {
    count: Count,
    sum: Sum,
    range: (Min, Max),
    mean: Mean,
}

fn numbers(values: &[Option<f64>]) -> Numbers {
    let mut numbers = Numbers::default();
    for value in values.iter().copied() {
        numbers.count.add();
        numbers.sum.add(value);
        numbers.range.0.add(value);
        numbers.range.1.add(value);
        numbers.mean.add(value);
    }
    numbers
}

#[test]
fn missing_values_and_nan_are_skipped() {
    let results = |n: Numbers| {
        (
            n.count.value(),
            n.sum.value(),
            n.range.0.value(),
            n.range.1.value(),
            n.mean.value(),
        )
    };
    assert_eq!(
        results(numbers(&[None, Some(f64::NAN)])),
        (2, 0.0, None, None, None)
    );
    let mut merged = numbers(&[Some(4.0), None]);
    merged.merge(numbers(&[Some(f64::NAN), Some(-2.0)]));
    assert_eq!(results(merged), (4, 2.0, Some(-2.0), Some(4.0), Some(1.0)));
}

#[test]
fn sums_keep_small_terms_and_define_overflow() {
    assert_eq!(
        numbers(&[Some(1e100), Some(1.0), Some(-1e100)]).sum.value(),
        1.0
    );
    assert_eq!(
        numbers(&[Some(f64::MAX), Some(f64::MAX), Some(1.0)])
            .sum
            .value(),
        f64::INFINITY
    );
    let mut cents = IntegerSum::default();
    [i64::MAX, 1].into_iter().for_each(|value| cents.add(value));
    assert_eq!(cents.value(), None);
    cents.add(-2);
    assert_eq!(cents.value(), Some(i64::MAX - 1));
}

#[test]
fn first_and_last_go_by_event_time_then_position() {
    let (mut early, mut late) = <((First<u32>, Last<u32>), (First<u32>, Last<u32>))>::default();
    for (n, second) in [(1, 5), (2, 3), (3, 3), (4, 9), (5, 9), (6, 10)] {
        let record = Record::new(
            tick(n, second),
            at(second),
            EntryId::new(n.into(), 0).into(),
        );
        let part = if n % 2 == 0 { &mut late } else { &mut early };
        part.0.add(&record, |tick| Some(tick.n));
        part.1.add(&record, |tick| Some(tick.n).filter(|n| *n != 6));
    }
    early.merge(late);
    assert_eq!((early.0.value(), early.1.value()), (Some(&2), Some(&5)));
}

macro_rules! counting {
    ($fold:ident, $flow:ident, $version:literal) => {
        struct $fold(Notes<u32>);

        #[capability("test.collect", version = $version, effects = none)]
        impl $fold {
            fn add(&self, members: &mut Vec<u32>, tick: &Tick) {
                assert_ne!(tick.n, 666, "a bad record");
                self.0.add(tick.n);
                members.push(tick.n);
            }

            fn merge(&self, members: &mut Vec<u32>, later: Vec<u32>) {
                members.extend(later);
            }
        }

        #[flow("test.folded", version = "1.0.0", profile = Streaming)]
        #[stream_trigger("ticks", window = "tumbling:10s", lateness = "20s")]
        fn $flow(flow: Start<Folded<$fold>>) -> Flow<()> {
            flow.step_with::<Store>(|ctx| {
                let input: &Folded<$fold> = ctx.get();
                Summary(
                    second_of(input.window().start()),
                    input.value().clone(),
                    false,
                )
            })
            .done()
        }
    };
}

counting!(Collect, folded, "1.0.0");
counting!(CollectPatched, folded_patched, "1.1.0");
counting!(CollectAnew, folded_anew, "2.0.0");

#[tokio::test]
async fn a_restart_reads_nothing_again_and_only_changed_accumulators_are_written() {
    let server = TestPostgres::start();
    let world = World::postgres(&server.url()).await;
    let added = Notes::default();
    let run = async || {
        catch_up(world.host(folded).provide(Collect(added.clone())))
            .await
            .unwrap()
    };
    let sizes = || {
        server
            .sql("select length(body) from flowx.segment order by serial")
            .concat()
            .iter()
            .map(|size| size.parse().unwrap())
            .collect::<Vec<u32>>()
    };
    world.push([1, 11, 2]);
    run().await;
    assert_eq!(
        Admin::new(world.database.clone())
            .trim_point("ticks")
            .await
            .unwrap()
            .id
            .major(),
        3,
        "open windows need no retention"
    );
    let both: u32 = sizes().iter().sum();

    world.push([12]);
    run().await;
    assert!(
        sizes().pop().unwrap() < both * 2 / 3,
        "one of two windows changed: {both} bytes, then {:?}",
        sizes()
    );

    world.push([40]);
    run().await;
    assert_eq!(added.all(), [1, 11, 2, 12, 40]);
    assert_eq!(
        (world.summaries().await, sizes().len()),
        (vec![whole(0, &[1, 2]), whole(10, &[11, 12])], 1)
    );
}

#[tokio::test]
async fn stored_accumulators_suit_only_the_same_major_version() {
    let world = World::sqlite().await;
    world.push([1]);
    catch_up(world.host(folded).provide(Collect(Notes::default())))
        .await
        .unwrap();
    let error = catch_up(
        world
            .host(folded_anew)
            .provide(CollectAnew(Notes::default())),
    )
    .await
    .unwrap_err();
    assert_says(&error, &["stream.fold_changed", "1.0.0", "2.0.0"]);
    world.push([2, 30]);
    catch_up(
        world
            .host(folded_patched)
            .provide(CollectPatched(Notes::default())),
    )
    .await
    .unwrap();
    assert_eq!(world.summaries().await, [whole(0, &[1, 2])]);
}

#[tokio::test]
async fn a_panic_in_a_fold_stops_the_subscription_and_stores_nothing_doubtful() {
    let world = World::sqlite().await;
    world.push([1, 666]);
    let error = catch_up(world.host(folded).provide(Collect(Notes::default())))
        .await
        .unwrap_err();
    assert_eq!(
        (
            error.code(),
            world.count("select count(*) from flowx_segment").await
        ),
        (Code::FoldFailed, 0)
    );
}
