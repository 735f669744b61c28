//! The per-device project, against the same fold and sink in compiled Rust.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use flowx::fold::{Count, Mean};
use flowx::prelude::*;
use flowx_tests::TestPostgres;
use realtime_stream::telemetry::Reading;

use crate::child::{Cost, Running, Streams, peak_mib};

const PROJECT: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../samples/projects/per-device.toml"
);

#[derive(Default)]
pub struct AddReading;

#[capability("bench.add-reading", version = "1.0.0", effects = none)]
impl AddReading {
    fn add(&self, (count, mean): &mut (Count, Mean), reading: &Reading) {
        count.add();
        mean.add(reading.temperature_c);
    }
}

#[derive(serde::Serialize, schemars::JsonSchema)]
pub struct DeviceRow {
    device_id: String,
    window_start: EventTime,
    readings: i64,
    mean_c: f64,
}

impl DeviceRow {
    pub fn new(window: Window, device_id: &str, (count, mean): &(Count, Mean)) -> Self {
        Self {
            device_id: device_id.to_owned(),
            window_start: window.start(),
            readings: count.value() as i64,
            mean_c: mean.value().unwrap_or_default(),
        }
    }
}

fn rows(devices: &AllKeys<AddReading, String>) -> Vec<DeviceRow> {
    let row = |(device, value): (&String, _)| DeviceRow::new(devices.window(), device, value);
    devices.iter().map(row).collect()
}

#[flow("bench.compiled-project", version = "1.0.0", profile = Streaming)]
#[stream_trigger("device.telemetry", window = "tumbling:1m", lateness = "10s", key = device_id, parallelism = 8)]
pub fn compiled(flow: Start<AllKeys<AddReading, String>>) -> Flow<()> {
    flow.send("aggregates", |values| rows(values.get())).done()
}

/// Runs the `flowx` command that lies beside this program.
pub fn measure(streams: &impl Streams, postgres: &TestPostgres) -> Cost {
    let mut command = Command::new(std::env::current_exe().unwrap().with_file_name("flowx"));
    command
        .args(["run", PROJECT, "--until-caught-up"])
        .env_clear();
    measure_program(command, streams, postgres)
}

/// Runs a program on these servers. Its peak memory is read until it ends.
pub fn measure_program(
    mut command: Command,
    streams: &impl Streams,
    postgres: &TestPostgres,
) -> Cost {
    let began = Instant::now();
    command
        .envs([streams.variable()])
        .env("FLOWX_POSTGRES_CONNECTION", postgres.url())
        .stderr(Stdio::null());
    let mut child = Running(command.spawn().unwrap());
    let mut mib = 0.0;
    while child.0.try_wait().unwrap().is_none() {
        mib = peak_mib(child.0.id()).unwrap_or(mib);
        std::thread::sleep(Duration::from_millis(20));
    }
    assert!(
        child.0.wait().unwrap().success(),
        "{:?} failed",
        command.get_args()
    );
    Cost {
        seconds: began.elapsed().as_secs_f64(),
        mib,
        cpu_seconds: None,
    }
}
