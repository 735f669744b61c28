//! Two nodes are killed a hundred times, and every result is in its topic once.

#![allow(clippy::unwrap_used, reason = "helpers of tests fail by panicking")]

use std::process::{Child, Command};
use std::time::Duration;

use flowx::EventTime;
use flowx_tests::{TestKafka, TestPostgres, eventually};
use rdkafka::producer::FutureRecord;
use serde_json::{Value, json};

const KILLS: i64 = 100;
const MACHINES: i64 = 8;
const FIRST_SECOND: i64 = 1_767_225_600;

struct Node(Child);

impl Node {
    fn start(kafka: &TestKafka, postgres: &TestPostgres) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_overheating"));
        command
            .env_clear()
            .env("FLOWX_LEASE_TTL", "1s")
            .env("FLOWX_CHECKPOINT", "200ms");
        command
            .env("FLOWX_KAFKA_CONNECTION", kafka.url())
            .env("FLOWX_POSTGRES_CONNECTION", postgres.url());
        Self(command.spawn().unwrap())
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// Six readings of each machine. The fourth is too hot.
fn readings(minute: i64) -> Vec<Value> {
    let reading = |number: i64| {
        let (turn, machine) = (number / MACHINES, number % MACHINES);
        let at = EventTime::from_secs(FIRST_SECOND + minute * 60 + turn * 10);
        json!({ "machine": format!("m{machine}"), "celsius": if turn == 3 { 95.5 } else { 60.5 }, "at": at })
    };
    (0..6 * MACHINES).map(reading).collect()
}

fn counts(minute: i64) -> impl Iterator<Item = Value> {
    let start = EventTime::from_secs(FIRST_SECOND + minute * 60);
    (0..MACHINES).map(
        move |machine| json!({ "machine": format!("m{machine}"), "start": start, "readings": 6 }),
    )
}

fn assert_has_once(kafka: &TestKafka, topic: &str, expected: impl Iterator<Item = Value>) {
    let mut expected: Vec<String> = expected.map(|row| row.to_string()).collect();
    let found = eventually("the results arrive", || {
        Some(kafka.values(topic)).filter(|found| found.len() >= expected.len())
    });
    let mut found: Vec<String> = found
        .iter()
        .map(|row| row.parse::<Value>().unwrap().to_string())
        .collect();
    expected.sort();
    found.sort();
    assert_eq!(found, expected);
}

#[test]
fn a_hundred_kills_leave_every_result_once() {
    let (kafka, postgres) = (TestKafka::start(&[]), TestPostgres::start());
    for topic in ["readings", "alerts", "minutes"] {
        kafka.create(topic, 2, &[]);
    }
    let producer = kafka.producer(&[]);
    let send = |minute| {
        let keyed = |reading: &Value| {
            (
                reading["machine"].as_str().unwrap().to_owned(),
                reading.to_string(),
            )
        };
        let records: Vec<_> = readings(minute).iter().map(keyed).collect();
        TestKafka::send_with(
            &producer,
            records.iter().map(|(key, value)| {
                FutureRecord::to("readings")
                    .key(key.as_bytes())
                    .payload(value.as_bytes())
            }),
        );
    };
    let mut nodes = [(); 2].map(|()| Node::start(&kafka, &postgres));
    let mut random = fastrand::Rng::with_seed(1);
    for minute in 0..KILLS {
        std::thread::sleep(Duration::from_millis(random.u64(300..1_500)));
        send(minute);
        // The kill comes while these records are on their way through.
        std::thread::sleep(Duration::from_millis(random.u64(..200)));
        let node = &mut nodes[random.usize(..2)];
        assert!(
            node.0.try_wait().unwrap().is_none(),
            "a node has ended by itself"
        );
        *node = Node::start(&kafka, &postgres);
    }
    send(KILLS);

    let is_hot = |reading: &Value| reading["celsius"] == 95.5;
    assert_has_once(
        &kafka,
        "alerts",
        (0..=KILLS).flat_map(readings).filter(is_hot),
    );
    assert_has_once(&kafka, "minutes", (0..KILLS).flat_map(counts));
}
