//! The benchmark stream, and the digest that a correct run over it must have.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use flowx::EventTime;
use flowx_hosting::{Config, Kafka, Packing, Producer, Redis};
use realtime_stream::telemetry::STREAM;

/// 2025-01-01, in milliseconds.
pub const FIRST_MILLIS: i64 = 1_735_689_600_000;
const LATENESS_MILLIS: i64 = 10_000;

#[derive(serde::Serialize)]
struct Reading {
    device_id: String,
    temperature_c: f64,
    event_time: String,
}

/// Readings up to five seconds out of order, so none is late.
#[derive(Clone, Copy)]
pub struct Stream {
    pub records: u64,
    pub devices: u64,
    /// The event time between two readings.
    pub step_millis: i64,
    pub packing: Packing,
}

impl Stream {
    /// 1,000 devices, and 6,000 readings a minute.
    pub fn steady(records: u64) -> Self {
        Self {
            records,
            devices: 1_000,
            step_millis: 10,
            packing: Packing::Plain,
        }
    }

    /// Each reading's device, hundredths of a degree and time.
    fn readings(self) -> impl Iterator<Item = (u64, i64, i64)> {
        let mut rng = fastrand::Rng::with_seed(1);
        (0..self.records).map(move |index| {
            // Every device speaks before any does again, so that all keys are live.
            let device = if index < self.devices {
                index
            } else {
                rng.u64(..self.devices)
            };
            (
                device,
                rng.i64(1_000..3_500),
                FIRST_MILLIS + 5_000 + index as i64 * self.step_millis - rng.i64(0..5_000),
            )
        })
    }

    /// Replaces the stream in Redis with this one.
    #[tokio::main(flavor = "current_thread")]
    pub async fn load(self, redis: &flowx_tests::TestRedis) {
        redis.call::<()>(&["FLUSHALL"]);
        let config = Config::new().streams(Redis::connect(&redis.url()).await.unwrap());
        let mut producer = Producer::new(&config, STREAM)
            .unwrap()
            .packing(self.packing);
        for reading in self.records() {
            producer.send(&reading).await.unwrap();
        }
        producer.flush().await.unwrap();
    }

    /// Creates the topic, in which each device keeps to one partition.
    #[tokio::main(flavor = "current_thread")]
    pub async fn load_topic(self, kafka: &flowx_tests::TestKafka, partitions: u16) {
        kafka.create(STREAM, partitions.into(), &[]);
        let config = Config::new().streams(Kafka::connect(&kafka.url()).await.unwrap());
        let mut producer = Producer::new(&config, STREAM)
            .unwrap()
            .partitions(partitions);
        for reading in self.records() {
            producer
                .send_keyed(&reading.device_id, &reading)
                .await
                .unwrap();
        }
        producer.flush().await.unwrap();
    }

    fn records(self) -> impl Iterator<Item = Reading> {
        self.readings().map(|(device, hundredths, millis)| Reading {
            device_id: format!("dev-{device:04}"),
            temperature_c: hundredths as f64 / 100.0,
            // Always three decimals, which the Flink job's own time parser relies on.
            event_time: EventTime::from_secs(millis / 1_000)
                .to_string()
                .replace('Z', &format!(".{:03}Z", millis % 1_000)),
        })
    }

    /// The digest of the one-minute windows that the stream closes.
    pub fn digest_of_minutes(self, keyed: bool) -> u64 {
        let mut windows = HashMap::<_, (i64, i64)>::new();
        let mut latest = 0;
        for (device, hundredths, millis) in self.readings() {
            let (count, sum) = windows
                .entry((millis / 60_000, if keyed { device } else { 0 }))
                .or_default();
            *count += 1;
            *sum += hundredths;
            latest = latest.max(millis);
        }
        let closed = windows
            .into_iter()
            .filter(|((minute, _), _)| (minute + 1) * 60_000 <= latest - LATENESS_MILLIS);
        digest(closed.map(|((minute, device), (count, sum))| [minute, device as i64, count, sum]))
    }

    /// The count and the sum in hundredths over the closed windows of this many minutes, of which one starts each minute.
    pub fn totals_of_closed(self, minutes: i64) -> (i64, i64) {
        let latest = self.readings().map(|(_, _, millis)| millis).max().unwrap();
        let last_end = (latest - LATENESS_MILLIS) / 60_000;
        let mut count = 0;
        let mut sum = 0;
        for (_, hundredths, millis) in self.readings() {
            let windows = (last_end - millis / 60_000).clamp(0, minutes);
            count += windows;
            sum += windows * hundredths;
        }
        (count, sum)
    }

    /// The count and the sum in hundredths of all readings.
    pub fn totals(self) -> (u64, i64) {
        (
            self.records,
            self.readings().map(|(_, hundredths, _)| hundredths).sum(),
        )
    }
}

/// Over each window's minute, device, count and sum in hundredths, in any order.
pub fn digest(windows: impl Iterator<Item = [i64; 4]>) -> u64 {
    let hash = |window: [i64; 4]| {
        let mut hasher = DefaultHasher::new();
        window.hash(&mut hasher);
        hasher.finish()
    };
    windows.map(hash).fold(0, u64::wrapping_add)
}
