//! The sample on Kafka, against a bare consumer, Flink and Kafka Streams.

use std::path::Path;

use flowx_tests::TestKafka;

use crate::baseline::seconds_to_consume;
use crate::child::{Cost, Workload};
use crate::peers::KafkaJob;
use crate::report::{Runs, figure, rates, row};
use crate::rows::Bench;
use crate::stream::Stream;

pub fn measure(bench: &Bench, peers: Option<&Path>) {
    let records = bench.records;
    let stream = Stream::steady(records);
    let wanted = stream.digest_of_minutes(false);
    for (name, partitions) in [
        ("The sample on Kafka", 1),
        ("The sample in four partitions", 4),
    ] {
        let kafka = TestKafka::for_benchmark();
        stream.load_topic(&kafka, partitions);
        let consume = || records as f64 / seconds_to_consume(&kafka, partitions, records);
        // The broker's JVM compiles its fetch path during this first read.
        consume();
        let sample = || bench.minutes_of(&kafka, Workload::Sample, wanted).0;
        let runs = bench.repeat(|| (consume(), sample()));
        let (alone, costs): (Vec<f64>, Vec<Cost>) = runs.into_iter().unzip();
        let alone = Runs(alone);
        row(
            name,
            figure(records, &costs),
            format!("rdkafka alone: {} records/s", alone.millions()),
            &rates(records, &costs).over(&alone),
            format!("digest {:08x}", wanted >> 32),
        );
        if let Some(peers) = peers.filter(|_| partitions == 1) {
            against_peers(bench, peers, &kafka, &rates(records, &costs));
        }
    }
}

fn against_peers(bench: &Bench, peers: &Path, kafka: &TestKafka, own: &Runs) {
    let records = bench.records;
    let names = Vec::from_iter((0..=bench.runs).map(|run| format!("run-{run}")));
    for (name, job) in [
        ("Against Flink", KafkaJob::FlinkSample(records)),
        ("Against Kafka Streams", KafkaJob::StreamsSample(records)),
    ] {
        let costs = job.measure(peers, kafka, &names);
        row(
            name,
            "the same".into(),
            figure(records, &costs),
            &own.over(&rates(records, &costs)),
            "its count".into(),
        );
    }
}
