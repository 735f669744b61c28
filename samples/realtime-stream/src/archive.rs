//! The rows of [`per_device`](crate::per_device), sent to a sink in place of a table.

use flowx::prelude::*;

use crate::per_device::{AverageDevice, DeviceMean};
use crate::telemetry::Reading;

pub const SINK: &str = "archive";

#[flow("telemetry.archive", version = "1.0.0", profile = Streaming, owner = "platform", delivery = ExactlyOnce)]
#[stream_trigger("device.telemetry", window = "tumbling:1m", lateness = "10s", key = device_id, parallelism = 256)]
pub fn archive_per_device(flow: Start<WindowBatch<Reading, String>>) -> Flow<()> {
    flow.step::<AverageDevice>()
        .send(SINK, |values| [values.get::<DeviceMean>().clone()])
        .done()
}
