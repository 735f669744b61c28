//! The process that is measured: a host with default options, and plain serde structs.

use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::time::Instant;

use clap::ValueEnum;
use flowx::FlowDefinition;
use flowx::fold::{Count, IntegerSum};
use flowx::prelude::*;
use flowx_engine::windowing::END_OF_TIME;
use flowx_hosting::source::{
    Cursor, EntryId, Limit, Page, Read, Reader, Source, SourceError, Traits, async_trait,
};
use flowx_hosting::{Config, Database, Host, Postgres, Sql};
use flowx_journal::store::{ShareId, Store};
use flowx_tests::{TestKafka, TestPostgres, TestRedis, unlimited_scan};
use realtime_stream::per_device::aggregate_per_device;
use realtime_stream::storage::{RejectedReadings, TABLES};
use realtime_stream::telemetry::{DetectAnomalies, Reading, aggregate_telemetry};

use crate::stream::FIRST_MILLIS;
use crate::{watch, windows};

#[derive(Clone, Copy, ValueEnum)]
pub enum Workload {
    /// The sample's two flows, to the tail.
    Sample,
    PerDevice,
    /// What the per-device project does, in Rust.
    CompiledProject,
    /// The same with an instance for each device.
    SentPerDevice,
    /// An unkeyed fold, with a result each minute.
    Tumbling,
    Hopping,
    /// The first of the sample's with a recorder, HTTP and a client that polls it.
    Watched,
    /// The first of them, until it is killed.
    Live,
    /// A day's fold, to the tail.
    Fold,
    KeyedFold,
    /// A day's fold over a source that makes its records up.
    GeneratedDay,
}

#[derive(Default)]
pub struct Total;

#[capability("bench.total", version = "1.0.0", effects = none)]
impl Total {
    fn add(&self, (count, sum): &mut (Count, IntegerSum), reading: &Reading) {
        count.add();
        sum.add((reading.temperature_c * 100.0).round() as i64);
    }
}

#[derive(Default)]
struct StoreTotal;

#[capability("bench.store-total", version = "1.0.0", effects = transactional)]
impl StoreTotal {
    async fn run(&self, (count, sum): &(Count, IntegerSum), tx: &mut Sql) -> Result<(), StepError> {
        tx.execute(
            "insert into total values ($1, $2)",
            (count.value(), sum.value()),
        )
        .await?;
        Ok(())
    }
}

#[flow("bench.fold", version = "1.0.0", profile = Streaming)]
#[stream_trigger("device.telemetry", window = "tumbling:1d", lateness = "10s")]
fn day(flow: Start<Folded<Total>>) -> Flow<()> {
    flow.step_with::<StoreTotal>(|ctx| *ctx.get::<Folded<Total>>().value())
        .done()
}

#[flow("bench.keyed-fold", version = "1.0.0", profile = Streaming)]
#[stream_trigger("device.telemetry", window = "tumbling:1d", lateness = "10s", key = device_id, parallelism = 256)]
fn day_by_device(flow: Start<Folded<Total, String>>) -> Flow<()> {
    flow.step_with::<StoreTotal>(|ctx| *ctx.get::<Folded<Total, String>>().value())
        .done()
}

/// This many readings of one degree, all in one day; then the end.
struct Generated(u64, Mutex<String>);

#[async_trait]
impl Source for Generated {
    fn traits(&self) -> Traits {
        Traits::new("generated readings")
    }

    async fn open(&self, _: &str) -> Result<Box<dyn Reader>, SourceError> {
        Ok(Box::new(Self(self.0, Mutex::default())))
    }
}

#[async_trait]
impl Reader for Generated {
    async fn read(&mut self, after: Cursor, limit: Limit) -> Result<Read, SourceError> {
        let mut page = Page::after(after);
        let payload = self.1.get_mut().unwrap();
        *payload = format!(
            r#"{{"device_id":"dev-0001","temperature_c":1.0,"event_time":{}}}"#,
            FIRST_MILLIS as u64 + after.ordinal * 86_400_000 / self.0
        );
        (after.ordinal + 1..=self.0)
            .take(limit.entries)
            .for_each(|number| page.push(EntryId::new(number, 0), payload.as_bytes()));
        Ok(if page.is_empty() {
            Read::End
        } else {
            Read::Page(page)
        })
    }
}

#[tokio::main]
pub async fn serve(workload: Workload, records: u64) {
    let mut config = Config::from_env().await.unwrap();
    let database = config.database().unwrap();
    database.setup(TABLES).await.unwrap();
    database
        .setup("create table if not exists total (readings bigint, hundredths bigint)")
        .await
        .unwrap();
    if matches!(workload, Workload::GeneratedDay) {
        config = config.source(Generated(records, Mutex::default()));
    }
    if matches!(workload, Workload::Watched) {
        config = config.http("127.0.0.1:0");
    }
    let sink = match workload {
        Workload::CompiledProject | Workload::SentPerDevice => {
            Some(("aggregates", "device_aggregate"))
        }
        Workload::Tumbling | Workload::Hopping => Some(("totals", "total")),
        _ => None,
    };
    if let Some((name, table)) = sink {
        config = config.sink(name, Postgres::from_env().await.unwrap().sink(table));
    }
    let recorder = matches!(workload, Workload::Watched).then(watch::install_recorder);
    let host = Host::builder(config);
    let rejected = RejectedReadings(database);
    let host = match workload {
        Workload::Sample | Workload::Watched | Workload::Live => host
            .subscribe(aggregate_telemetry, rejected)
            .provide(DetectAnomalies::above(30.0)),
        Workload::PerDevice => host.subscribe(aggregate_per_device, rejected),
        Workload::Fold | Workload::GeneratedDay => host.subscribe(day, rejected),
        Workload::CompiledProject => host.subscribe(crate::project::compiled, rejected),
        Workload::SentPerDevice => host.subscribe(windows::sent_per_device, rejected),
        Workload::Tumbling => host.subscribe(windows::tumbling, rejected),
        Workload::Hopping => host.subscribe(windows::hopping, rejected),
        Workload::KeyedFold => host.subscribe(day_by_device, rejected),
    };
    let job = if matches!(workload, Workload::Live) {
        host
    } else {
        host.until_caught_up()
    }
    .start()
    .await
    .unwrap();
    job.http_address().into_iter().for_each(watch::poll);
    job.wait().await.unwrap();
    assert!(recorder.is_none_or(|recorder| {
        recorder
            .render()
            .contains("flowx_step_duration_seconds_count")
    }));
    report();
}

/// Prints what this process has used, for [`measure`].
pub fn report() {
    println!(
        "{} {}",
        peak_mib(std::process::id()).unwrap(),
        cpu_seconds()
    );
}

#[tokio::main(flavor = "current_thread")]
async fn stored_totals<F: FlowDefinition, K: 'static>(postgres: &TestPostgres) -> (u64, u64, i64) {
    let share = ShareId {
        subscription: 1,
        number: 0,
    };
    let restored = Database::postgres(&postgres.url())
        .await
        .unwrap()
        .restore(share)
        .await
        .unwrap();
    let mut scan = unlimited_scan(
        &F::registrations()[0],
        restored.checkpoint.unwrap(),
        restored.segments,
    );
    scan.advance(0, END_OF_TIME);
    let windows = scan.next().unwrap().unwrap().windows;
    let totals = windows.iter().map(|window| {
        window
            .input
            .downcast_ref::<Folded<Total, K>>()
            .unwrap()
            .value()
    });
    totals.fold((0, 0, 0), |all, (count, sum)| {
        (
            all.0 + 1,
            all.1 + count.value(),
            all.2 + sum.value().unwrap(),
        )
    })
}

pub fn peak_mib(process: u32) -> Option<f64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    Some(
        status
            .split("VmHWM:")
            .nth(1)?
            .split_whitespace()
            .next()?
            .parse::<f64>()
            .ok()?
            / 1024.0,
    )
}

/// This process's user and system time, with that of threads that have ended. Linux gives it in hundredths.
fn cpu_seconds() -> f64 {
    let stat = std::fs::read_to_string("/proc/self/stat").unwrap();
    let fields = stat.rsplit_once(") ").unwrap().1.split(' ');
    fields
        .skip(11)
        .take(2)
        .map(|ticks| ticks.parse::<f64>().unwrap())
        .sum::<f64>()
        / 100.0
}

/// A child, which is killed when this is dropped.
pub struct Running(pub Child);

impl Drop for Running {
    fn drop(&mut self) {
        drop(self.0.kill());
        drop(self.0.wait());
    }
}

#[derive(Clone, Copy)]
pub struct Cost {
    pub seconds: f64,
    pub mib: f64,
    /// Only of FlowX itself.
    pub cpu_seconds: Option<f64>,
}

/// A server from which a child reads.
pub trait Streams {
    /// The variable that names it, and that one's value.
    fn variable(&self) -> (&'static str, String);
}

impl Streams for TestRedis {
    fn variable(&self) -> (&'static str, String) {
        ("FLOWX_REDIS_CONNECTION", self.url())
    }
}

impl Streams for TestKafka {
    fn variable(&self) -> (&'static str, String) {
        ("FLOWX_KAFKA_CONNECTION", self.url())
    }
}

fn spawn(arguments: &[&str], streams: &impl Streams, postgres: &TestPostgres) -> Running {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command
        .args(arguments)
        .env_clear()
        .envs([streams.variable()])
        .env("FLOWX_POSTGRES_CONNECTION", postgres.url());
    Running(command.stdout(Stdio::piped()).spawn().unwrap())
}

/// Runs this program with these arguments. The cost is that of the whole process, with its start-up, migration and final checkpoint.
pub fn measure(arguments: &[&str], streams: &impl Streams, postgres: &TestPostgres) -> Cost {
    let began = Instant::now();
    let mut child = spawn(arguments, streams, postgres);
    let printed = std::io::read_to_string(child.0.stdout.take().unwrap()).unwrap();
    assert!(child.0.wait().unwrap().success(), "the host failed");
    let (mib, cpu) = printed.trim().split_once(' ').unwrap();
    Cost {
        seconds: began.elapsed().as_secs_f64(),
        mib: mib.parse().unwrap(),
        cpu_seconds: cpu.parse().ok(),
    }
}

impl Workload {
    fn with_arguments<T>(self, records: u64, run: impl FnOnce(&[&str]) -> T) -> T {
        let name = self.to_possible_value().unwrap();
        run(&[
            "--child",
            name.get_name(),
            "--records",
            &records.to_string(),
        ])
    }

    pub fn spawn(self, streams: &impl Streams, postgres: &TestPostgres, records: u64) -> Running {
        self.with_arguments(records, |arguments| spawn(arguments, streams, postgres))
    }

    /// Restores a fold from its journal and closes its windows here. Returns how many there are, and their count and sum.
    pub fn stored_totals(self, postgres: &TestPostgres) -> (u64, u64, i64) {
        match self {
            Self::KeyedFold => stored_totals::<day_by_device, String>(postgres),
            _ => stored_totals::<day, ()>(postgres),
        }
    }

    pub fn measure(self, streams: &impl Streams, postgres: &TestPostgres, records: u64) -> Cost {
        self.with_arguments(records, |arguments| measure(arguments, streams, postgres))
    }
}
