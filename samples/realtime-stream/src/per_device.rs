//! The same stream with a key: each device has windows of its own.

use flowx::prelude::*;
use flowx_hosting::Sql;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::telemetry::{BULK_WRITE, Reading};

/// A minute closes a window for every device at once, so many run together and share commits.
#[flow("telemetry.per-device", version = "1.0.0", profile = Streaming, owner = "platform", delivery = ExactlyOnce)]
#[stream_trigger("device.telemetry", window = "tumbling:1m", lateness = "10s", key = device_id, parallelism = 256)]
pub fn aggregate_per_device(flow: Start<WindowBatch<Reading, String>>) -> Flow<DeviceMean> {
    flow.step::<AverageDevice>()
        .step::<PersistDevice>()
        .retry(BULK_WRITE)
        .returns()
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct DeviceMean {
    pub device_id: String,
    pub window_start: EventTime,
    pub readings: usize,
    pub mean_c: f64,
}

#[derive(Default)]
pub struct AverageDevice;

#[capability("telemetry.average-device", version = "1.0.0", effects = none)]
impl AverageDevice {
    pub fn run(&self, batch: &WindowBatch<Reading, String>) -> DeviceMean {
        DeviceMean {
            device_id: batch.key().clone(),
            window_start: batch.window().start(),
            readings: batch.len(),
            mean_c: batch
                .iter()
                .map(|reading| reading.temperature_c)
                .sum::<f64>()
                / batch.len() as f64,
        }
    }
}

#[derive(Default)]
pub struct PersistDevice;

#[capability("telemetry.persist-device", version = "1.0.0", effects = transactional)]
impl PersistDevice {
    async fn run(&self, mean: &DeviceMean, tx: &mut Sql) -> Result<(), StepError> {
        check_device_id(&mean.device_id)?;
        let row = (
            &mean.device_id,
            mean.window_start,
            mean.readings,
            mean.mean_c,
        );
        tx.execute("insert into device_aggregate values ($1, $2, $3, $4)", row)
            .await?;
        Ok(())
    }
}

/// PostgreSQL's text has no room for NUL, and an index none for a huge id, so such a window is parked.
pub fn check_device_id(id: &str) -> Result<(), StepError> {
    if id.contains('\0') || id.len() > 1_000 {
        return Err(StepError::terminal("the device's id cannot be stored"));
    }
    Ok(())
}
