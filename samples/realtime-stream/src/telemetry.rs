//! The main job: for each minute of readings, fold, detect, persist and announce.

use std::collections::HashSet;
use std::time::Duration;

use flowx::prelude::*;
use flowx_hosting::Sql;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub const STREAM: &str = "device.telemetry";

pub const BULK_WRITE: Retry = Retry::named("bulk-write")
    .attempts(5)
    .backoff(Duration::from_millis(50), Duration::from_secs(2));

#[flow("telemetry.aggregate", version = "1.0.0", profile = Streaming, owner = "platform", deadline = "60s")]
#[stream_trigger(
    "device.telemetry",
    window = "tumbling:1m",
    lateness = "10s",
    checkpoint = "5s",
    parallelism = 8
)]
pub fn aggregate_telemetry(flow: Start<WindowBatch<Reading>>) -> Flow<DeviceStats> {
    flow.step::<FoldReadings>()
        .step::<DetectAnomalies>()
        .step_with::<PersistAggregate>(|ctx| AggregateToPersist::new(ctx.get(), ctx.get()))
        .retry(BULK_WRITE)
        .emit::<AggregateComputed>(|ctx| AggregateComputed::from(ctx.get::<DeviceStats>()))
        .returns()
}

#[derive(Debug, Event, Serialize, Deserialize, JsonSchema)]
pub struct Reading {
    pub device_id: String,
    pub temperature_c: f64,
    #[event_time]
    pub event_time: EventTime,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DeviceStats {
    pub window: Window,
    pub readings: usize,
    pub devices: usize,
    pub mean_c: f64,
    pub min_c: f64,
    pub max_c: f64,
}

#[derive(Default)]
pub struct FoldReadings;

#[capability("telemetry.fold", version = "1.0.0", effects = none)]
impl FoldReadings {
    pub fn run(&self, batch: &WindowBatch<Reading>) -> DeviceStats {
        let temperatures = || batch.iter().map(|reading| reading.temperature_c);
        DeviceStats {
            window: batch.window(),
            readings: batch.len(),
            devices: batch
                .iter()
                .map(|reading| &reading.device_id)
                .collect::<HashSet<_>>()
                .len(),
            mean_c: temperatures().sum::<f64>() / batch.len() as f64,
            min_c: temperatures().fold(f64::INFINITY, f64::min),
            max_c: temperatures().fold(f64::NEG_INFINITY, f64::max),
        }
    }
}

#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Anomalies {
    pub too_hot: usize,
}

pub struct DetectAnomalies {
    limit_c: f64,
}

#[capability("telemetry.detect", version = "1.0.0", effects = none)]
impl DetectAnomalies {
    pub fn above(limit_c: f64) -> Self {
        Self { limit_c }
    }

    pub fn run(&self, batch: &WindowBatch<Reading>) -> Anomalies {
        Anomalies {
            too_hot: batch
                .iter()
                .filter(|reading| reading.temperature_c > self.limit_c)
                .count(),
        }
    }
}

#[derive(JsonSchema)]
pub struct AggregateToPersist {
    stats: DeviceStats,
    anomalies: usize,
}

impl AggregateToPersist {
    pub fn new(stats: &DeviceStats, anomalies: &Anomalies) -> Self {
        Self {
            stats: stats.clone(),
            anomalies: anomalies.too_hot,
        }
    }
}

#[derive(Default)]
pub struct PersistAggregate;

#[capability("telemetry.persist", version = "1.0.0", effects = transactional)]
impl PersistAggregate {
    /// `writes` counts how often a window was written, to show that it is once.
    async fn run(
        &self,
        AggregateToPersist { stats, anomalies }: &AggregateToPersist,
        tx: &mut Sql,
    ) -> Result<(), StepError> {
        tx.execute(
            "insert into telemetry_aggregate values ($1, $2, $3, $4, $5, $6, $7, $8, 1)
             on conflict (window_start) do update set writes = telemetry_aggregate.writes + 1",
            (
                stats.window.start(),
                stats.window.end(),
                stats.readings,
                stats.devices,
                stats.mean_c,
                stats.min_c,
                stats.max_c,
                anomalies,
            ),
        )
        .await?;
        Ok(())
    }
}

#[derive(Debug, Event, Serialize, Deserialize, JsonSchema)]
#[event("telemetry.aggregate-computed", version = "1.0.0")]
pub struct AggregateComputed {
    #[event_time]
    pub window_start: EventTime,
    pub readings: usize,
    pub mean_c: f64,
}

impl From<&DeviceStats> for AggregateComputed {
    fn from(stats: &DeviceStats) -> Self {
        Self {
            window_start: stats.window.start(),
            readings: stats.readings,
            mean_c: stats.mean_c,
        }
    }
}
