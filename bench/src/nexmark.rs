//! Nexmark's queries from Kafka to Kafka, against Flink. A run whose rows differ from Flink's fails.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;

use clap::ValueEnum;
use flowx_hosting::{Config, Host, Kafka, Producer, RejectedTable};
use flowx_tests::TestKafka;
use nexmark::EventGenerator;
use nexmark::config::NexmarkConfig;
use nexmark::event::{Event, EventType};
use nexmark_flows::per_bid::{q0, q1, q2};
use nexmark_flows::windowed::{q5, q7, q8, q11};
use rdkafka::Message;
use serde_json::Value;

use crate::child::{self, Cost};
use crate::peers::KafkaJob;
use crate::report::{Runs, figure, rates, row};
use crate::rows::Bench;
use crate::stream::FIRST_MILLIS;

/// Each topic ends with an event of this time, which closes all earlier windows. Rows about it are left out.
const CLOSING_MILLIS: i64 = FIRST_MILLIS + 86_400_000;

/// Flink dates a result by its event time, which the usual retention would delete at once.
const KEPT: &[(&str, &str)] = &[("retention.ms", "-1")];

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum)]
pub enum Query {
    Q0,
    Q1,
    Q2,
    Q5,
    Q7,
    Q8,
    Q11,
}

/// The process that is measured. It writes to this topic.
#[tokio::main]
pub async fn serve(query: Query, topic: String) {
    let config = Config::from_env().await.unwrap();
    let kafka: Kafka = config.connection().unwrap();
    let config = config.sink("results", kafka.sink(topic));
    let rejected = RejectedTable::new(&config).unwrap();
    let host = Host::builder(config);
    let host = match query {
        Query::Q0 => host.subscribe(q0, rejected),
        Query::Q1 => host.subscribe(q1, rejected),
        Query::Q2 => host.subscribe(q2, rejected),
        Query::Q5 => host.subscribe(q5, rejected),
        Query::Q7 => host.subscribe(q7, rejected),
        Query::Q8 => host.subscribe(q8, rejected),
        Query::Q11 => host.subscribe(q11, rejected),
    };
    let job = host.until_caught_up().start().await.unwrap();
    job.wait().await.unwrap();
    child::report();
}

#[tokio::main(flavor = "current_thread")]
async fn load(kafka: &TestKafka, topic: &str, kind: EventType, count: u64) {
    let events_from = |millis: i64| {
        let config = NexmarkConfig {
            base_time: millis.cast_unsigned(),
            ..NexmarkConfig::default()
        };
        EventGenerator::new(config).with_type_filter(kind)
    };
    let events = events_from(FIRST_MILLIS).take(count as usize);
    kafka.create(topic, 1, &[]);
    let config = Config::new().streams(Kafka::connect(&kafka.url()).await.unwrap());
    let mut producer = Producer::new(&config, topic).unwrap();
    for event in events.chain(events_from(CLOSING_MILLIS).take(1)) {
        match event {
            Event::Person(person) => producer.send(&person).await,
            Event::Auction(auction) => producer.send(&auction).await,
            Event::Bid(bid) => producer.send(&bid).await,
        }
        .unwrap();
    }
    producer.flush().await.unwrap();
}

/// How many rows a topic has, and a digest of them in any order. The topic is then deleted.
fn take_results(kafka: &TestKafka, topic: &str) -> (u64, u64) {
    let mut count = 0;
    let mut digest = 0_u64;
    for record in kafka.read(topic) {
        let row: BTreeMap<&str, Value> = serde_json::from_slice(record.payload().unwrap()).unwrap();
        if row["time"].as_i64().unwrap() < CLOSING_MILLIS - 60_000 {
            let mut hasher = DefaultHasher::new();
            row.hash(&mut hasher);
            count += 1;
            digest = digest.wrapping_add(hasher.finish());
        }
    }
    kafka.delete(topic);
    (count, digest)
}

/// Prints the query's row, and returns FlowX's rates as multiples of Flink's.
fn compare(bench: &Bench, peers: &Path, kafka: &TestKafka, query: Query, events: u64) -> Runs {
    let name = format!("{query:?}").to_lowercase();
    let topics = Vec::from_iter((0..=bench.runs).map(|_| kafka.topic(1, KEPT)));
    let theirs = KafkaJob::FlinkQuery(&name).measure(peers, kafka, &topics);
    let wanted = take_results(kafka, &topics[bench.runs]);
    assert!(wanted.0 > 0, "{name} has no results");
    topics[..bench.runs]
        .iter()
        .for_each(|topic| kafka.delete(topic));
    let own: Vec<Cost> = bench.repeat(|| {
        let topic = kafka.topic(1, KEPT);
        let arguments = ["--query", &name, "--topic", &topic];
        let cost = child::measure(&arguments, kafka, &bench.postgres.sibling());
        assert_eq!(take_results(kafka, &topic), wanted, "{name} differs");
        cost
    });
    let ratio = rates(events, &own).over(&rates(events, &theirs));
    row(
        &format!("Nexmark {name}"),
        figure(events, &own),
        format!("Flink: {}", figure(events, &theirs)),
        &ratio,
        format!("the same {} rows", wanted.0),
    );
    ratio
}

pub fn measure(bench: &Bench, peers: &Path, only: &[Query]) {
    let kafka = TestKafka::for_benchmark();
    let bids = bench.records * 2 / 5;
    // Nexmark has three auctions to a person. These are of a longer time than the bids, so that q8 has enough to do.
    let people = bids / 8;
    load(&kafka, "bids", EventType::Bid, bids);
    load(&kafka, "people", EventType::Person, people);
    load(&kafka, "auctions", EventType::Auction, 3 * people);
    let mut ratios = Vec::new();
    for query in Query::value_variants() {
        let events = if *query == Query::Q8 {
            4 * people
        } else {
            bids
        };
        if only.is_empty() || only.contains(query) {
            ratios.push(compare(bench, peers, &kafka, *query, events));
        }
    }
    let mean = |run: usize| {
        let product: f64 = ratios.iter().map(|ratio| ratio.0[run]).product();
        product.powf(1.0 / ratios.len() as f64)
    };
    row(
        "Nexmark, as a geometric mean",
        String::new(),
        "Flink".into(),
        &(0..bench.runs).map(mean).collect(),
        String::new(),
    );
}
