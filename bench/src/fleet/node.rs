//! The process that is measured: a host with default options, and a fold over any number of partitions.

use std::marker::PhantomData;
use std::process::{Command, Stdio};
use std::sync::{Arc, OnceLock};

use flowx::fold::{Count, IntegerSum};
use flowx::prelude::*;
use flowx::{FlowDefinition, StreamFlow};
use flowx_engine::flow::plan::Plan;
use flowx_engine::trigger::Partitions;
use flowx_engine::windowing::registration::Registration;
use flowx_hosting::{Config, Host, RejectedTable, Sql};
use flowx_tests::{TestPostgres, TestRedis};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Spread;
use crate::child::{Running, Total};

const TABLE: &str = "create table if not exists minute_total (
    minute bigint, device bigint, readings bigint, hundredths bigint, process bigint
)";

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// Be a node, on this many partitions
    #[arg(long, hide = true)]
    pub node_lanes: Option<u16>,
    #[arg(long, hide = true)]
    node_keyed: bool,
    #[arg(long, hide = true)]
    node_until_caught_up: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct MinuteTotal {
    minute: i64,
    device: i64,
    total: (Count, IntegerSum),
}

impl MinuteTotal {
    fn of<K: flowx::Key>(folded: &Folded<Total, K>, device: i64) -> Self {
        Self {
            minute: folded.window().start().as_millis() / 60_000,
            device,
            total: *folded.value(),
        }
    }
}

#[derive(Default)]
struct StoreMinute;

#[capability("bench.store-minute", version = "1.0.0", effects = transactional)]
impl StoreMinute {
    async fn run(&self, row: &MinuteTotal, tx: &mut Sql) -> Result<(), StepError> {
        let row = (
            row.minute,
            row.device,
            row.total.0.value(),
            row.total.1.value(),
            i64::from(std::process::id()),
        );
        tx.execute("insert into minute_total values ($1, $2, $3, $4, $5)", row)
            .await?;
        Ok(())
    }
}

#[flow("bench.minutes", version = "1.0.0", profile = Streaming)]
#[stream_trigger(
    "device.telemetry",
    window = "tumbling:1m",
    lateness = "10s",
    parallelism = 8
)]
fn minutes(flow: Start<Folded<Total>>) -> Flow<()> {
    flow.step_with::<StoreMinute>(|ctx| MinuteTotal::of(ctx.get::<Folded<Total>>(), 0))
        .done()
}

#[flow("bench.device-minutes", version = "1.0.0", profile = Streaming)]
#[stream_trigger("device.telemetry", window = "tumbling:1m", lateness = "10s", key = device_id, parallelism = 256)]
fn device_minutes(flow: Start<Folded<Total, String>>) -> Flow<()> {
    flow.step_with::<StoreMinute>(|ctx| {
        let folded = ctx.get::<Folded<Total, String>>();
        MinuteTotal::of(folded, folded.key()["dev-".len()..].parse().unwrap())
    })
    .done()
}

static LANES: OnceLock<u16> = OnceLock::new();

/// A flow with the command line's count of partitions, which an attribute can only give as a literal.
#[derive(Clone, Copy)]
struct Partitioned<F>(PhantomData<F>);

impl<F: StreamFlow> StreamFlow for Partitioned<F> {}

impl<F: FlowDefinition> FlowDefinition for Partitioned<F> {
    type Input = F::Input;
    type Output = F::Output;
    const ID: &'static str = F::ID;

    fn plan() -> Plan {
        F::plan()
    }

    fn registrations() -> Vec<Arc<Registration>> {
        let mut registrations = F::registrations();
        Arc::get_mut(&mut registrations[0]).unwrap().trigger.inputs[0].partitions =
            Partitions::Any(*LANES.wait());
        registrations
    }
}

/// Runs until it is signalled or has caught up, and then prints its CPU time in seconds.
#[tokio::main]
pub async fn serve(lanes: u16, options: &Options) {
    LANES.set(lanes).unwrap();
    let config = Config::from_env().await.unwrap();
    config.database().unwrap().setup(TABLE).await.unwrap();
    let rejected = RejectedTable::new(&config).unwrap();
    let host = Host::builder(config);
    let host = match options.node_keyed {
        true => host.subscribe(Partitioned::<device_minutes>(PhantomData), rejected),
        false => host.subscribe(Partitioned::<minutes>(PhantomData), rejected),
    };
    let job = if options.node_until_caught_up {
        host.until_caught_up()
    } else {
        host
    }
    .start()
    .await
    .unwrap();
    job.run_until_signal().await.unwrap();

    // User and system time, in hundredths of a second, with those of threads that have ended.
    let stat = std::fs::read_to_string("/proc/self/stat").unwrap();
    let ticks = stat
        .rsplit(')')
        .next()
        .unwrap()
        .split_whitespace()
        .skip(11)
        .take(2);
    println!(
        "{}",
        ticks
            .map(|ticks| ticks.parse::<f64>().unwrap())
            .sum::<f64>()
            / 100.0
    );
}

impl Spread {
    fn command(self, redis: &TestRedis, postgres: &TestPostgres) -> Command {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command
            .args(["--node-lanes", &self.lanes.to_string()])
            .args((self.keys > 1).then_some("--node-keyed"));
        command
            .env_clear()
            .env("FLOWX_REDIS_CONNECTION", redis.url());
        command.env("FLOWX_POSTGRES_CONNECTION", postgres.url());
        command
    }

    /// Starts a node, which is named for its process id.
    pub(super) fn spawn(self, redis: &TestRedis, postgres: &TestPostgres) -> Running {
        Running(
            self.command(redis, postgres)
                .stdout(Stdio::null())
                .spawn()
                .unwrap(),
        )
    }

    /// Runs one node to the tail, and returns its CPU time in seconds, with its start-up.
    pub(super) fn catch_up(self, redis: &TestRedis, postgres: &TestPostgres) -> f64 {
        let mut command = self.command(redis, postgres);
        let output = command
            .arg("--node-until-caught-up")
            .stderr(Stdio::inherit())
            .output()
            .unwrap();
        assert!(output.status.success(), "the host failed");
        String::from_utf8(output.stdout)
            .unwrap()
            .trim()
            .parse()
            .unwrap()
    }
}
