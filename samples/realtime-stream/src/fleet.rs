//! The whole fleet by the minute, over four partitions. Nodes share the partitions, and one merges their parts.

use flowx::fold::{Max, Mean, Merge, Min};
use flowx::prelude::*;
use flowx_hosting::Sql;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::telemetry::{BULK_WRITE, Reading};

pub const PARTITIONS: u16 = 4;

#[flow("telemetry.fleet", version = "1.0.0", profile = Streaming, owner = "platform", deadline = "60s")]
#[stream_trigger(
    "device.telemetry",
    partitions = 4,
    window = "tumbling:1m",
    lateness = "10s",
    parallelism = 8
)]
pub fn aggregate_fleet(flow: Start<Folded<FoldTemperatures>>) -> Flow<()> {
    flow.step::<PersistFleet>().retry(BULK_WRITE).done()
}

#[derive(Default, Merge, Serialize, Deserialize, JsonSchema)]
pub struct Temperatures {
    mean: Mean,
    min: Min,
    max: Max,
}

#[derive(Default)]
pub struct FoldTemperatures;

#[capability("telemetry.fold-temperatures", version = "1.0.0", effects = none)]
impl FoldTemperatures {
    fn add(&self, temperatures: &mut Temperatures, reading: &Reading) {
        temperatures.mean.add(reading.temperature_c);
        temperatures.min.add(reading.temperature_c);
        temperatures.max.add(reading.temperature_c);
    }
}

#[derive(Default)]
pub struct PersistFleet;

#[capability("telemetry.persist-fleet", version = "1.0.0", effects = transactional)]
impl PersistFleet {
    async fn run(&self, minute: &Folded<FoldTemperatures>, tx: &mut Sql) -> Result<(), StepError> {
        let Temperatures { mean, min, max } = minute.value();
        tx.execute(
            "insert into fleet_aggregate values ($1, $2, $3, $4, $5, 1)
             on conflict (window_start) do update set writes = fleet_aggregate.writes + 1",
            (
                minute.window().start(),
                minute.count(),
                mean.value(),
                min.value(),
                max.value(),
            ),
        )
        .await?;
        Ok(())
    }
}
