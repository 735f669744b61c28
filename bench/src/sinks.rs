//! The table sink against `COPY`, and the Parquet sink against the `parquet` crate.
//!
//! Each is measured twice: by itself, on the JSON that the journal would give it, and behind a flow and a journal.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use arrow_array::{
    ArrayRef, Float64Array, RecordBatch, StringArray, TimestampMicrosecondArray, UInt64Array,
};
use flowx::Uuid;
use flowx::prelude::*;
use flowx_hosting::sink::rows::RowType;
use flowx_hosting::sink::{Decision, Epoch, Opening, Sink};
use flowx_hosting::testkit::Memory;
use flowx_hosting::{Config, Database, FolderSink, Host, Postgres, RejectedTable};
use flowx_tests::TestPostgres;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use parquet::file::reader::{FileReader, SerializedFileReader};
use realtime_stream::per_device::DeviceMean;
use sqlx::{Connection, PgConnection};

use crate::report::{Runs, row};

const MINUTES: usize = 1_000;
const DEVICES: usize = 1_000;
const ROWS: usize = MINUTES * DEVICES;
const TABLE: &str = "drop table if exists means; create table means (
    device_id text, window_start timestamptz, readings bigint not null, mean_c double precision, primary key (window_start, device_id))";

#[derive(Event, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
struct Minute {
    #[event_time]
    at: EventTime,
}

fn minute(number: usize) -> EventTime {
    EventTime::from_secs(1_767_225_600 + 60 * number as i64)
}

fn means(window_start: EventTime) -> Vec<DeviceMean> {
    let mut random = fastrand::Rng::with_seed(window_start.as_millis() as u64);
    let mean = |device| DeviceMean {
        device_id: format!("dev-{device:04}"),
        window_start,
        readings: random.usize(1..12),
        mean_c: 15.0 + 20.0 * random.f64(),
    };
    (0..DEVICES).map(mean).collect()
}

#[flow("bench.rows", version = "1.0.0", profile = Streaming)]
#[stream_trigger("minutes", window = "tumbling:1m")]
fn send_means(flow: Start<WindowBatch<Minute>>) -> Flow<()> {
    flow.send("out", |values| {
        means(values.get::<WindowBatch<Minute>>().window().start())
    })
    .done()
}

async fn rate(work: impl Future<Output = ()>) -> f64 {
    let began = Instant::now();
    work.await;
    ROWS as f64 / began.elapsed().as_secs_f64()
}

/// Takes the rows through both phases, in epochs of the size that the sink asks for.
async fn by_itself(sink: &impl Sink, rows: &[&str]) {
    let row_type = RowType::of_schema(schemars::schema_for!(DeviceMean).as_value());
    let mut writer = sink.open(Opening::new("bench", &row_type)).await.unwrap();
    writer.two_phase().unwrap().recover(None).await.unwrap();
    let traits = sink.traits();
    for epoch in rows.chunks(traits.max_rows.min(traits.max_bytes / rows[0].len())) {
        let token = Uuid::from_u128(fastrand::u128(..));
        writer.two_phase().unwrap().begin(token).await.unwrap();
        writer.write(Epoch::new(token, epoch)).await.unwrap();
        let phases = writer.two_phase().unwrap();
        let note = phases.pre_commit(token).await.unwrap();
        phases
            .commit(Decision { token, note: &note })
            .await
            .unwrap();
    }
}

async fn behind_a_flow(sink: impl Sink, journal: &TestPostgres) {
    let streams = Memory::default();
    for at in (0..MINUTES).map(minute) {
        streams.push(
            "minutes",
            b"payload",
            &serde_json::to_vec(&Minute { at }).unwrap(),
        );
    }
    streams.end("minutes");
    let journal = Database::postgres(&journal.url()).await.unwrap();
    let config = Config::new()
        .streams(streams)
        .journal(journal)
        .sink("out", sink);
    let rejected = RejectedTable::new(&config).unwrap();
    let job = Host::builder(config)
        .subscribe(send_means, rejected)
        .start()
        .await
        .unwrap();
    job.wait().await.unwrap();
}

async fn copy(postgres: &TestPostgres, text: &str) {
    let mut connection = PgConnection::connect(&postgres.url()).await.unwrap();
    let mut copy = connection
        .copy_in_raw("copy means from stdin")
        .await
        .unwrap();
    copy.read_from(text.as_bytes()).await.unwrap();
    copy.finish().await.unwrap();
}

fn write_parquet(folder: &Path, rows: &[DeviceMean]) {
    let batch = |rows: &[DeviceMean]| {
        let starts = rows.iter().map(|row| row.window_start.as_micros());
        let columns: [(_, ArrayRef); 4] = [
            (
                "device_id",
                Arc::new(StringArray::from_iter_values(
                    rows.iter().map(|row| &row.device_id),
                )),
            ),
            (
                "window_start",
                Arc::new(TimestampMicrosecondArray::from_iter_values(starts).with_timezone("UTC")),
            ),
            (
                "readings",
                Arc::new(UInt64Array::from_iter_values(
                    rows.iter().map(|row| row.readings as u64),
                )),
            ),
            (
                "mean_c",
                Arc::new(Float64Array::from_iter_values(
                    rows.iter().map(|row| row.mean_c),
                )),
            ),
        ];
        RecordBatch::try_from_iter(columns).unwrap()
    };
    let file = File::create(folder.join("all.parquet")).unwrap();
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .build();
    let mut writer = ArrowWriter::try_new(&file, batch(&[]).schema(), Some(properties)).unwrap();
    for rows in rows.chunks(4_096) {
        writer.write(&batch(rows)).unwrap();
    }
    writer.close().unwrap();
    file.sync_all().unwrap();
}

/// The rate at which `write` fills a new folder with all the rows.
async fn into_folder(write: impl AsyncFnOnce(&Path)) -> f64 {
    let folder = tempfile::tempdir().unwrap();
    let rate = rate(write(folder.path())).await;
    let paths = std::fs::read_dir(&folder)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let files = paths
        .filter(|path| path.is_file())
        .map(|path| SerializedFileReader::new(File::open(path).unwrap()).unwrap());
    assert_eq!(
        files
            .map(|file| file.metadata().file_metadata().num_rows())
            .sum::<i64>(),
        ROWS as i64
    );
    rate
}

/// The rate at which `write` fills a new table with all the rows.
async fn into_table(postgres: &TestPostgres, write: impl Future<Output = ()>) -> f64 {
    postgres.sql(TABLE);
    postgres.sql("checkpoint");
    let rate = rate(write).await;
    assert_eq!(
        postgres.sql("select count(*) from means"),
        [[ROWS.to_string()]]
    );
    rate
}

/// Each run has the rate of the baseline, of the sink by itself, and of the sink behind a flow.
fn report(sink: &str, baseline: &str, runs: &[[f64; 3]]) {
    let [base, alone, whole] =
        [0, 1, 2].map(|place| Runs::from_iter(runs.iter().map(|run| run[place])));
    for (work, rates) in [
        (sink, alone),
        ("The same, behind a flow and its journal", whole),
    ] {
        let figure = format!("{} rows/s", rates.millions());
        row(
            work,
            figure,
            format!("{baseline}: {} rows/s", base.millions()),
            &rates.over(&base),
            "its count".into(),
        );
    }
}

#[tokio::main]
pub async fn measure(runs: usize) {
    let rows: Vec<_> = (0..MINUTES).map(minute).flat_map(means).collect();
    let json: Vec<_> = rows
        .iter()
        .map(|row| serde_json::to_string(row).unwrap())
        .collect();
    let json: Vec<_> = json.iter().map(String::as_str).collect();
    let line = |row: &DeviceMean| {
        format!(
            "{}\t{}\t{}\t{}\n",
            row.device_id, row.window_start, row.readings, row.mean_c
        )
    };
    let text: String = rows.iter().map(line).collect();
    let server = TestPostgres::start();
    let sink = Postgres::connect(&server.url())
        .await
        .unwrap()
        .sink("means");
    let mut tables = Vec::new();
    let mut folders = Vec::new();
    for _ in 0..runs {
        tables.push([
            into_table(&server, copy(&server, &text)).await,
            into_table(&server, by_itself(&sink, &json)).await,
            into_table(&server, behind_a_flow(sink.clone(), &server.sibling())).await,
        ]);
        let journal = server.sibling();
        folders.push([
            into_folder(async |folder| write_parquet(folder, &rows)).await,
            into_folder(async |folder| by_itself(&FolderSink::parquet(folder), &json).await).await,
            into_folder(async |folder| behind_a_flow(FolderSink::parquet(folder), &journal).await)
                .await,
        ]);
    }
    report("The table sink", "`COPY`", &tables);
    report("The Parquet sink", "the `parquet` crate", &folders);
}
