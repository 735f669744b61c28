//! The parts that run once a record, each beside what it could have been instead.

#![allow(missing_docs, clippy::unwrap_used)]

use std::hint::black_box;

use criterion::{BatchSize, Criterion, Throughput, criterion_group, criterion_main};
use flowx::{Cursor, EntryId, EventTime, FlowDefinition, Page, Record};
use flowx_engine::intake::from_plain_json;
use flowx_engine::trigger::OnLate;
use flowx_engine::windowing::{Holding, Offer, Windower};
use flowx_redis::resp::PageParser;
use flowx_spec::ShapeOptions;
use flowx_spec::{Shape, TimeFormat};
use realtime_stream::telemetry::{Reading, aggregate_telemetry};

const ENTRIES: u64 = 4_096;
const QUEUED: &str = "+OK\r\n+QUEUED\r\n+QUEUED\r\n";

fn time(index: u64) -> EventTime {
    EventTime::from_millis(1_735_689_600_000 + (index * 50 + index * 7_919 % 5_000) as i64)
}

fn payload(index: u64) -> String {
    format!(
        r#"{{"device_id":"dev-{:04}","temperature_c":21.57,"event_time":"{}"}}"#,
        index % 1_000,
        time(index)
    )
}

fn reply() -> Vec<u8> {
    let entry = |index| {
        let id = format!("1735699600000-{index}");
        let payload = payload(index);
        format!(
            "*2\r\n${}\r\n{id}\r\n*2\r\n$7\r\npayload\r\n${}\r\n{payload}\r\n",
            id.len(),
            payload.len()
        )
    };
    format!(
        "{QUEUED}*2\r\n*0\r\n*{ENTRIES}\r\n{}",
        (0..ENTRIES).map(entry).collect::<String>()
    )
    .into_bytes()
}

fn parse(reply: &[u8]) -> Page {
    let mut parser = PageParser::new(Cursor::default());
    parser.parse(reply, 1, usize::MAX).unwrap();
    parser.page
}

fn page(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("page");
    let reply = reply();
    group.throughput(Throughput::Elements(ENTRIES));
    group.bench_function("flowx", |bencher| bencher.iter(|| parse(&reply)));
    group.bench_function("redis crate", |bencher| {
        bencher.iter(|| redis::parse_redis_value(&reply[QUEUED.len()..]).unwrap())
    });
}

fn decode(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("decode");
    let reply = reply();
    let registration = aggregate_telemetry::registrations().remove(0);
    let times: Vec<String> = (0..ENTRIES).map(|index| time(index).to_string()).collect();
    group.throughput(Throughput::Elements(ENTRIES));
    group.bench_function("readings", |bencher| {
        bencher.iter_batched(
            || parse(&reply).with_buffer(reply.clone()),
            |page| flowx_tests::decoded(&registration, page),
            BatchSize::LargeInput,
        );
    });
    let payloads: Vec<String> = (0..ENTRIES).map(payload).collect();
    group.bench_function("json", |bencher| {
        bencher.iter(|| {
            payloads
                .iter()
                .map(|text| from_plain_json::<Reading>(text).unwrap().event_time)
                .max()
        })
    });
    group.bench_function("json by serde_json", |bencher| {
        bencher.iter(|| {
            payloads
                .iter()
                .map(|text| serde_json::from_str::<Reading>(text).unwrap().event_time)
                .max()
        });
    });
    group.bench_function("times", |bencher| {
        bencher.iter(|| {
            times
                .iter()
                .map(|text| TimeFormat::NONE.parse(text).unwrap())
                .max()
        })
    });
    group.bench_function("times by jiff", |bencher| {
        bencher.iter(|| {
            times
                .iter()
                .map(|text| text.parse::<jiff::Timestamp>().unwrap())
                .max()
        })
    });
}

fn windower(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("windower");
    group.throughput(Throughput::Elements(ENTRIES));
    for (window, keys) in [
        ("tumbling:1m", 1),
        ("tumbling:1m", 100),
        ("hopping:5m/1m", 1),
        ("session:5s", 100),
    ] {
        let shape = Shape::parse(ShapeOptions {
            window,
            ..ShapeOptions::default()
        })
        .unwrap();
        group.bench_function(format!("{window} by {keys}"), |bencher| {
            bencher.iter(|| {
                let mut windower = Windower::new(shape.clone(), OnLate::JoinOpen, Holding);
                for index in 0..ENTRIES {
                    let record = Record::new(index, time(index), EntryId::new(index, 0).into());
                    windower.offer(
                        record,
                        &Offer {
                            key: &(index % keys),
                            end: None,
                            id: &[],
                            bytes: 80,
                        },
                        || None,
                    );
                    if windower.raise(time(index).as_micros() - 10_000_000) {
                        windower.close_due(|closed| drop(black_box(closed)));
                    }
                }
            });
        });
    }
}

criterion_group!(parts, page, decode, windower);
criterion_main!(parts);
