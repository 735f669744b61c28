//! The Kafka connector, against Apache Kafka.

mod brokers;
mod logins;
mod loss;
mod partitions;
mod reading;
mod values;
mod writing;

use std::sync::Arc;

use flowx_hosting::Kafka;
use flowx_tests::TestKafka;
use rdkafka::producer::{FutureProducer, FutureRecord};

use crate::support::*;

type Outgoing<'a> = FutureRecord<'a, [u8], [u8]>;

/// A journal whose stream `ticks` is a topic.
struct Site {
    world: World,
    server: Arc<TestKafka>,
    kafka: Kafka,
    topic: String,
}

impl Site {
    async fn new(partitions: i32) -> Self {
        Self::with(partitions, &[]).await
    }

    /// The ticks' timestamps are old, so by default the topic keeps everything.
    async fn with(partitions: i32, settings: &[(&str, &str)]) -> Self {
        let server = TestKafka::shared();
        let settings = if settings.is_empty() {
            &[("retention.ms", "-1")]
        } else {
            settings
        };
        let topic = server.topic(partitions, settings);
        let kafka = Kafka::connect(&format!("{}?group={topic}", server.url()))
            .await
            .unwrap();
        let mut world = World::sqlite().await;
        world.config = world
            .config
            .streams(kafka.clone())
            .map_stream("ticks", &topic);
        Self {
            world,
            server,
            kafka,
            topic,
        }
    }

    fn add(&self, partition: i32, seconds: impl IntoIterator<Item = i64>) {
        add(&self.server.producer(&[]), &self.topic, partition, seconds);
    }
}

/// Appends a tick for each second, which is also its number and its timestamp.
fn add(
    producer: &FutureProducer,
    topic: &str,
    partition: i32,
    seconds: impl IntoIterator<Item = i64>,
) {
    let values: Vec<_> = seconds
        .into_iter()
        .map(|second| (second, json(&tick(second as u32, second))))
        .collect();
    let records = values.iter().map(|(second, json)| {
        Outgoing::to(topic)
            .payload(json)
            .partition(partition)
            .timestamp(at(*second).as_millis())
    });
    TestKafka::send_with(producer, records);
}

fn json(value: &impl serde::Serialize) -> Vec<u8> {
    serde_json::to_vec(value).unwrap()
}

/// The `n` of each committed record.
fn numbers(server: &TestKafka, topic: &str) -> Vec<u64> {
    let number = |value: &String| {
        serde_json::from_str::<serde_json::Value>(value).unwrap()["n"]
            .as_u64()
            .unwrap()
    };
    server.values(topic).iter().map(number).collect()
}

/// The members of each window in rising order, since partitions interleave.
async fn sorted(world: &World) -> Vec<Summary> {
    let mut summaries = world.summaries().await;
    summaries
        .iter_mut()
        .for_each(|summary| summary.1.sort_unstable());
    summaries
}
