//! What the servers can do with no FlowX in the way.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use flowx_tests::{TestKafka, TestPostgres, TestRedis};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Offset, TopicPartitionList};
use realtime_stream::telemetry::STREAM;

/// The limit: the seconds that Redis takes to serve the stream to a reader that decodes nothing.
pub fn seconds_to_serve(redis: &TestRedis) -> f64 {
    const FIELDS: &[u8] = b"\r\n*2\r\n$7\r\npayload";
    let mut link = TcpStream::connect(redis.url().trim_start_matches("redis://")).unwrap();
    let mut page = vec![0; 8 << 20];
    let mut from = "-".to_owned();
    let began = Instant::now();
    loop {
        link.write_all(
            &redis::pipe()
                .cmd("XRANGE")
                .arg(&[STREAM, &from, "+", "COUNT", "8192"])
                .cmd("PING")
                .get_packed_pipeline(),
        )
        .unwrap();
        let mut size = 0;
        while !page[..size].ends_with(b"+PONG\r\n") {
            size += link.read(&mut page[size..]).unwrap();
        }
        let Some(fields) = page[..size]
            .windows(FIELDS.len())
            .rposition(|bytes| bytes == FIELDS)
        else {
            return began.elapsed().as_secs_f64();
        };
        from = format!(
            "({}",
            str::from_utf8(page[..fields].rsplit(|byte| *byte == b'\n').next().unwrap()).unwrap()
        );
    }
}

/// Single-row inserts a second, each its own durable commit, from this many pgbench clients.
pub fn commits_per_second(postgres: &TestPostgres, clients: u32) -> f64 {
    postgres.sql("create table if not exists baseline (id uuid primary key, body json)");
    let mut command = Command::new("pgbench");
    command.args([
        "-n",
        "-M",
        "prepared",
        "-c",
        &clients.to_string(),
        "-T",
        "2",
        "-f",
        "-",
        &postgres.url(),
    ]);
    let mut pgbench = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .expect("pgbench is not on the PATH");
    pgbench
        .stdin
        .take()
        .unwrap()
        .write_all(
            br#"insert into baseline values (gen_random_uuid(), '{"count":6,"mean":21.5}');"#,
        )
        .unwrap();
    let report = String::from_utf8(pgbench.wait_with_output().unwrap().stdout).unwrap();
    report
        .split("tps = ")
        .nth(1)
        .and_then(|rest| rest.split(' ').next()?.parse().ok())
        .unwrap()
}

/// How long rdkafka takes to hand over every record of the sample's topic, with nothing decoded.
pub fn seconds_to_consume(kafka: &TestKafka, partitions: u16, records: u64) -> f64 {
    let began = Instant::now();
    // By default the client pauses for a second whenever its queue is full, which would flatter FlowX.
    let settings = [
        ("group.id", "baseline"),
        ("enable.auto.commit", "false"),
        ("enable.auto.offset.store", "false"),
        ("fetch.queue.backoff.ms", "2"),
    ];
    let consumer: BaseConsumer = kafka.client(&settings).create().unwrap();
    let mut all = TopicPartitionList::new();
    all.add_partition_range(STREAM, 0, i32::from(partitions) - 1);
    all.set_all_offsets(Offset::Beginning).unwrap();
    consumer.assign(&all).unwrap();
    for _ in 0..records {
        consumer.poll(Duration::from_secs(60)).unwrap().unwrap();
    }
    began.elapsed().as_secs_f64()
}
