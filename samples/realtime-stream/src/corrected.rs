//! The per-device job as a fold whose windows take late readings for an hour.

use flowx::fold::Mean;
use flowx::prelude::*;
use flowx_hosting::Sql;

use crate::per_device::check_device_id;
use crate::telemetry::{BULK_WRITE, Reading};

#[flow("telemetry.corrected", version = "1.0.0", profile = Streaming, owner = "platform", delivery = ExactlyOnce)]
#[stream_trigger(
    "device.telemetry", window = "tumbling:1m", lateness = "10s", key = device_id, parallelism = 256,
    corrections = "1h", revisions = Replace
)]
pub fn correct_per_device(flow: Start<Folded<AddTemperatures, String>>) -> Flow<()> {
    flow.step::<UpsertDevice>().retry(BULK_WRITE).done()
}

#[derive(Default)]
pub struct AddTemperatures;

#[capability("telemetry.add-temperatures", version = "1.0.0", effects = none)]
impl AddTemperatures {
    fn add(&self, mean: &mut Mean, reading: &Reading) {
        mean.add(reading.temperature_c);
    }
}

#[derive(Default)]
pub struct UpsertDevice;

#[capability("telemetry.upsert-device", version = "1.0.0", effects = transactional)]
impl UpsertDevice {
    async fn run(
        &self,
        minute: &Folded<AddTemperatures, String>,
        tx: &mut Sql,
    ) -> Result<(), StepError> {
        const UPSERT: &str = "insert into device_aggregate values ($1, $2, $3, $4)
            on conflict (window_start, device_id) do update set readings = $3, mean_c = $4";
        check_device_id(minute.key())?;
        let row = (
            minute.key(),
            minute.window().start(),
            minute.count(),
            minute.value().value(),
        );
        tx.execute(UPSERT, row).await?;
        Ok(())
    }
}
