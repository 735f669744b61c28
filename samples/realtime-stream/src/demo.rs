//! Made-up telemetry on an accelerated clock, and a view of what the flow makes of it.

use std::time::{Duration, SystemTime};

use flowx::prelude::*;
use flowx_hosting::{Config, Database, Producer};
use realtime_stream::fleet::PARTITIONS;
use realtime_stream::storage::RejectedReadings;
use realtime_stream::telemetry::{Reading, STREAM};
use tokio::time::{sleep, timeout};

use crate::{Outcome, Which, host};

const BATCH: Duration = Duration::from_secs(10);
const DEVICES: u32 = 12;
const LATE_AFTER_BATCHES: u32 = 40;

/// Writes `batches` batches, `pause` apart, from where the last call stopped; the first begins 90 days ago.
pub async fn produce(config: &Config, flow: Which, batches: u32, pause: Duration) -> Outcome {
    let database = config.database()?;
    let now = EventTime::from(SystemTime::now());
    let long_ago = EventTime::from_secs((now.as_millis() / 86_400_000 - 90) * 86_400);
    let start = latest(
        &database,
        "select max(produced_until) from telemetry_series",
    )
    .await?
    .unwrap_or(long_ago);
    let end = start + BATCH * batches;
    if end > now {
        return Err("the series would pass the present; ask for fewer batches".into());
    }
    database
        .execute("insert into telemetry_series values ($1)", (end,))
        .await?;

    let mut producer = Producer::new(config, STREAM)?;
    if let Which::Fleet = flow {
        producer = producer.partitions(PARTITIONS);
    }
    let send = async |producer: &mut Producer, reading: Reading| {
        producer.send_keyed(&reading.device_id, &reading).await
    };
    for batch in 0..batches {
        let begins = start + BATCH * batch;
        for device in (0..DEVICES).filter(|_| fastrand::u8(..10) > 0) {
            send(
                &mut producer,
                reading(device, begins + BATCH.mul_f64(fastrand::f64())),
            )
            .await?;
        }
        if batch + 1 == LATE_AFTER_BATCHES {
            send(
                &mut producer,
                reading(0, begins + BATCH - Duration::from_secs(300)),
            )
            .await?;
        }
        if !pause.is_zero() {
            producer.flush().await?;
            sleep(pause).await;
        }
    }
    producer.flush().await?;
    println!("Produced readings from {start} to {end}.");
    Ok(())
}

fn reading(device: u32, event_time: EventTime) -> Reading {
    let temperature_c = f64::from(180 + device * 8 + fastrand::u32(..50)) / 10.0;
    Reading {
        device_id: format!("dev-{device:04}"),
        temperature_c,
        event_time,
    }
}

/// Produces ten minutes of readings in a few seconds, and prints each window as it is stored.
pub async fn show(config: &Config) -> Outcome {
    let database = config.database()?;
    let mut printed = latest(
        &database,
        "select max(window_start) from telemetry_aggregate",
    )
    .await?
    .unwrap_or_default();
    // One window at a time, so that they print in order.
    let host = host(
        &config.clone().parallelism(1),
        Which::Aggregate,
        Announced(RejectedReadings(database.clone())),
    );

    let job = host.clone().start().await?;
    let watch = async {
        loop {
            sleep(Duration::from_millis(50)).await;
            printed = print_windows_after(&database, printed).await?;
        }
    };
    tokio::select! {
        produced = produce(config, Which::Aggregate, 60, Duration::from_millis(80)) => produced?,
        stopped = job.run_until_signal() => return Ok(stopped?),
        failed = watch => return failed,
    }
    job.shutdown().await?;

    let rest = host.until_caught_up().start().await?;
    timeout(Duration::from_secs(20), rest.wait())
        .await
        .map_err(|_| "another copy is consuming the stream, or a server is down")??;
    print_windows_after(&database, printed).await?;
    println!("The last minute is still open. Run again to continue the series.");
    Ok(())
}

async fn latest(database: &Database, query: &'static str) -> Outcome<Option<EventTime>> {
    Ok(database
        .query(query, ())
        .await?
        .pop()
        .map(|row| row.get(0))
        .transpose()?
        .flatten())
}

async fn print_windows_after(database: &Database, mut start: EventTime) -> Outcome<EventTime> {
    let query = "select window_start, window_end, readings, devices, mean_c, min_c, max_c from telemetry_aggregate where window_start > $1 order by 1";
    for row in database.query(query, (start,)).await? {
        start = row.get(0)?;
        let (end, readings, devices): (EventTime, i64, i64) =
            (row.get(1)?, row.get(2)?, row.get(3)?);
        let (mean, min, max): (f64, f64, f64) = (row.get(4)?, row.get(5)?, row.get(6)?);
        println!(
            "{start} to {end}  {readings:3} readings  {devices:2} devices  mean {mean:.1} °C  range {min:.1} to {max:.1}"
        );
    }
    Ok(start)
}

struct Announced(RejectedReadings);

impl SideOutput for Announced {
    async fn write(&self, rejected: &[Rejected]) -> Result<(), StepError> {
        self.0.write(rejected).await?;
        for reading in rejected {
            if let (Some(time), Some(cut_off)) = (reading.event_time(), reading.watermark()) {
                println!(
                    "{}: the reading of {time} was {} s behind, and went to the side output",
                    reading.reason(),
                    cut_off.since(time).as_secs()
                );
            }
        }
        Ok(())
    }
}
