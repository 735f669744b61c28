//! All the keys of a window at once, and a time zone for each key.

use flowx::Reason;
use flowx::fold::Count;
use flowx::prelude::*;
use flowx_engine::trigger::Partitions;
use flowx_hosting::testkit::Harness;
use flowx_hosting::{Packing, Producer};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::support::*;

#[flow("test.all-keys", version = "1.0.0", profile = Streaming)]
#[stream_trigger("ticks", window = "tumbling:10s", key = n)]
fn all_keys(flow: Start<AllKeys<Collect, u32>>) -> Flow<()> {
    flow.step_with::<Store>(|ctx| {
        let all: &AllKeys<Collect, u32> = ctx.get();
        assert!(all.iter().map(|(key, _)| key).is_sorted());
        assert_eq!(all.get(&7), Some(&vec![7]));
        let pieces = all.pieces().map(|piece| piece.len() as u32);
        Summary(
            all.count() as i64,
            pieces.collect(),
            all.window().is_partial(),
        )
    })
    .done()
}

#[tokio::test]
async fn many_keys_cost_one_instance_however_they_are_partitioned() {
    for partitions in [Partitions::Any(1), Partitions::Any(3), Partitions::ByKey(3)] {
        let world = World::sqlite().await;
        let producer = Producer::new(&world.config, "ticks")
            .unwrap()
            .packing(Packing::JsonLines);
        let mut producer = producer.partitions(partitions.count().unwrap());
        let in_window = (0..25_000).rev().map(|n| tick(n, 1));
        for record in in_window.chain((0..30).map(|n| tick(n, 11))) {
            producer.send_keyed(&record.n, &record).await.unwrap();
        }
        producer.flush().await.unwrap();
        let flow = vary(all_keys, move |trigger| {
            trigger.inputs[0].partitions = partitions
        });
        world.catch_up(flow).await.unwrap();
        assert_eq!(
            world.summaries().await,
            [whole(25_000, &[10_000, 10_000, 5_000])]
        );
        assert_eq!(world.count("select count(*) from flowx_instance").await, 1);
    }
}

#[derive(Event, Serialize, Deserialize, JsonSchema)]
struct Sale {
    shop: String,
    zone: String,
    #[event_time]
    at: EventTime,
}

#[derive(Default)]
struct CountSales;

#[capability("test.count-sales", version = "1.0.0", effects = none)]
impl CountSales {
    fn add(&self, count: &mut Count, _: &Sale) {
        count.add();
    }
}

#[flow("test.days", version = "1.0.0", profile = Streaming)]
#[stream_trigger("sales", window = "tumbling:1d", key = shop, zone_from = zone)]
fn days(flow: Start<Folded<CountSales, String>>) -> Flow<()> {
    flow.done()
}

#[tokio::test]
async fn each_shop_closes_its_own_day_across_restarts() {
    let kit = Harness::new(days).await;
    for (shop, zone, time) in [
        ("tokyo", "Asia/Tokyo", "2025-03-29T14:59:00Z"),
        ("berlin", "Europe/Berlin", "2025-03-29T14:59:00Z"),
        ("tokyo", "Asia/Tokyo", "2025-03-29T15:00:00Z"),
        ("tokyo", "Asia/Tokyo", "2025-03-29T14:00:00Z"),
        ("berlin", "Europe/Berlin", "2025-03-29T14:00:00Z"),
        ("atlantis", "Ocean/Atlantis", "2025-03-29T16:00:00Z"),
        ("berlin", "Europe/Berlin", "2025-03-29T23:00:00Z"),
        ("kathmandu", "+05:45", "2025-03-30T01:00:00Z"),
        ("berlin", "Europe/Berlin", "2025-03-30T22:00:00Z"),
    ] {
        kit.push(&Sale {
            shop: shop.into(),
            zone: zone.into(),
            at: time.parse().unwrap(),
        });
        kit.run().await.unwrap();
    }
    let line = |day: &std::sync::Arc<Folded<CountSales, String>>| {
        format!("{} {} {}", day.key(), day.window(), day.value().value())
    };
    assert_eq!(
        kit.inputs().iter().map(line).collect::<Vec<_>>(),
        [
            "tokyo 2025-03-28T15:00:00Z to 2025-03-29T15:00:00Z 1",
            "berlin 2025-03-28T23:00:00Z to 2025-03-29T23:00:00Z 2",
            "tokyo 2025-03-29T15:00:00Z to 2025-03-30T15:00:00Z 1",
            "kathmandu 2025-03-29T18:15:00Z to 2025-03-30T18:15:00Z 1",
            "berlin 2025-03-29T23:00:00Z to 2025-03-30T22:00:00Z 1",
        ]
    );
    let reasons: Vec<_> = kit.rejected().iter().map(Rejected::reason).collect();
    assert_eq!(reasons, [Reason::Late, Reason::UnknownZone]);
}

#[test]
fn a_zone_from_a_field_needs_a_key_and_a_calendar() {
    let spec = |window: &str| {
        flowx_spec::TriggerSpec::new("sales")
            .with("window", window)
            .with("zone_from", "zone")
    };
    for (spec, says) in [
        (spec("tumbling:1d"), "give the trigger a `key`"),
        (spec("tumbling:1h").with("key", ["shop"]), "only whole days"),
        (spec("session:1h").with("key", ["shop"]), "only whole days"),
        (
            spec("tumbling:1d")
                .with("key", ["shop"])
                .with("zone", "UTC"),
            "remove `zone`",
        ),
    ] {
        assert_says(&spec.validate().unwrap_err()[0], &[says]);
    }
}
