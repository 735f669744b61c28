//! What a window costs: small ones against bare commits, their room in the journal, and hopping ones against tumbling.

use flowx::fold::{Count, IntegerSum};
use flowx::prelude::*;
use flowx_tests::TestPostgres;

use crate::baseline::commits_per_second;
use crate::child::{Cost, Total, Workload};
use crate::project::{AddReading, DeviceRow};
use crate::report::{Runs, figure, rates, row};
use crate::rows::Bench;
use crate::stream::Stream;

#[flow("bench.sent-per-device", version = "1.0.0", profile = Streaming)]
#[stream_trigger("device.telemetry", window = "tumbling:1m", lateness = "10s", key = device_id, parallelism = 1024)]
pub fn sent_per_device(flow: Start<Folded<AddReading, String>>) -> Flow<()> {
    flow.send("aggregates", |values| {
        let device: &Folded<AddReading, String> = values.get();
        [DeviceRow::new(
            device.window(),
            device.key(),
            device.value(),
        )]
    })
    .done()
}

#[derive(serde::Serialize, schemars::JsonSchema)]
struct TotalRow {
    readings: i64,
    hundredths: Option<i64>,
}

fn total((count, sum): &(Count, IntegerSum)) -> [TotalRow; 1] {
    [TotalRow {
        readings: count.value() as i64,
        hundredths: sum.value(),
    }]
}

#[flow("bench.tumbling", version = "1.0.0", profile = Streaming)]
#[stream_trigger(
    "device.telemetry",
    window = "tumbling:1m",
    lateness = "10s",
    parallelism = 8
)]
pub fn tumbling(flow: Start<Folded<Total>>) -> Flow<()> {
    flow.send("totals", |values| {
        total(values.get::<Folded<Total>>().value())
    })
    .done()
}

#[flow("bench.hopping", version = "1.0.0", profile = Streaming)]
#[stream_trigger(
    "device.telemetry",
    window = "hopping:1h/1m",
    lateness = "10s",
    parallelism = 8
)]
pub fn hopping(flow: Start<Folded<Total>>) -> Flow<()> {
    flow.send("totals", |values| {
        total(values.get::<Folded<Total>>().value())
    })
    .done()
}

/// The size of the journal's tables and indexes, without what has been deleted.
fn journal_bytes(postgres: &TestPostgres) -> f64 {
    const SIZE: &str = "select sum(pg_total_relation_size(oid)) from pg_class where relkind = 'r' and relnamespace = 'flowx'::regnamespace";
    postgres.sql("vacuum full flowx.parcel");
    postgres.sql(SIZE)[0][0].parse().unwrap()
}

pub fn small(bench: &Bench) {
    for (name, workload, records) in [
        ("with a transactional step", Workload::PerDevice, 240_000),
        ("through the table sink", Workload::SentPerDevice, 1_200_000),
    ] {
        let stream = Stream::steady(records);
        let wanted = stream.digest_of_minutes(true);
        stream.load(&bench.redis);
        let [mut commits, mut windows, mut bytes] = <[Runs; 3]>::default();
        for _ in 0..bench.runs {
            commits
                .0
                .push(commits_per_second(&bench.postgres.sibling(), 16));
            let mut size = 0.0;
            let (cost, count) = bench.checked_minutes(true, wanted, |postgres| {
                let cost = workload.measure(&bench.redis, postgres, 0);
                size = journal_bytes(postgres);
                cost
            });
            windows.0.push(count as f64 / cost.seconds);
            bytes.0.push(size / count as f64);
        }
        let (rate, bytes) = (windows.median(), bytes.median());
        row(
            &format!("Small windows, {name}"),
            format!("{rate:.0} windows/s, {bytes:.0} bytes of journal each"),
            format!("{:.0} single-row commits/s", commits.median()),
            &windows.over(&commits),
            format!("digest {:08x}", wanted >> 32),
        );
    }
}

pub fn hops(bench: &Bench) {
    let records = bench.records;
    let stream = Stream::steady(records);
    stream.load(&bench.redis);
    let measure = |workload: Workload, (count, sum): (i64, i64)| {
        let postgres = bench.postgres.sibling();
        let cost = workload.measure(&bench.redis, &postgres, 0);
        let stored = postgres.sql("select sum(readings), sum(hundredths) from total");
        assert_eq!(stored, [[count.to_string(), sum.to_string()]]);
        cost
    };
    let [of_minutes, of_hours] = [1, 60].map(|minutes| stream.totals_of_closed(minutes));
    let runs = bench.repeat(|| {
        let tumbled = measure(Workload::Tumbling, of_minutes);
        (tumbled, measure(Workload::Hopping, of_hours))
    });
    let (tumbled, hopped): (Vec<Cost>, Vec<Cost>) = runs.into_iter().unzip();
    row(
        "A hopping fold, with 60 hops to a window",
        figure(records, &hopped),
        format!("tumbling: {}", figure(records, &tumbled)),
        &rates(records, &hopped).over(&rates(records, &tumbled)),
        "count and sum".into(),
    );
}
