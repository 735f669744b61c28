//! Deals readings out to the partitions, and checks the results against what it has sent.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use flowx_tests::{TestPostgres, TestRedis, eventually};
use realtime_stream::telemetry::STREAM;

use super::Spread;
use crate::stream::{FIRST_MILLIS, digest};

pub(super) struct Feed {
    connection: redis::Connection,
    spread: Spread,
    sent: u64,
    /// The count and the sum in hundredths of each minute and device.
    totals: HashMap<(i64, u64), (i64, i64)>,
}

fn add(commands: &mut redis::Pipeline, lane: u64, device: u64, hundredths: i64, millis: i64) {
    let degrees = hundredths as f64 / 100.0;
    let time = flowx::EventTime::from_millis(millis);
    let payload = format!(
        r#"{{"device_id":"dev-{device:04}","temperature_c":{degrees},"event_time":"{time}"}}"#
    );
    commands
        .cmd("XADD")
        .arg(&[&format!("{STREAM}.{lane}"), "*", "payload", &payload])
        .ignore();
}

impl Feed {
    /// Empties Redis.
    pub fn new(redis: &TestRedis, spread: Spread) -> Self {
        redis.call::<()>(&["FLUSHALL"]);
        Self {
            connection: redis.connection(),
            spread,
            sent: 0,
            totals: HashMap::new(),
        }
    }

    fn millis(&self) -> i64 {
        FIRST_MILLIS + (self.sent * 60_000 / self.spread.records_per_window) as i64
    }

    /// The minute since 1970 of the next reading.
    pub fn minute(&self) -> i64 {
        self.millis() / 60_000
    }

    /// Sends readings until this many have gone in all.
    pub fn send_until(&mut self, records: u64) {
        while self.sent < records {
            let mut commands = redis::pipe();
            for index in self.sent..records.min(self.sent + 4_096) {
                let device = index % self.spread.keys;
                let hundredths = 1_000 + (index * 7_919 % 2_503) as i64;
                add(
                    &mut commands,
                    index % u64::from(self.spread.lanes),
                    device,
                    hundredths,
                    self.millis(),
                );
                let (count, sum) = self.totals.entry((self.minute(), device)).or_default();
                *count += 1;
                *sum += hundredths;
                self.sent = index + 1;
            }
            commands.exec(&mut self.connection).unwrap();
        }
    }

    /// Sends this many minutes each second until `is_done`, which is told how long it has been. Returns that time.
    pub fn flow(
        &mut self,
        minutes_per_second: u64,
        mut is_done: impl FnMut(Duration) -> bool,
    ) -> Duration {
        let began = Instant::now();
        let before = self.sent;
        while !is_done(began.elapsed()) {
            assert!(
                began.elapsed() < Duration::from_secs(90),
                "the nodes make no progress"
            );
            std::thread::sleep(Duration::from_millis(10));
            let rate = minutes_per_second * self.spread.records_per_window;
            self.send_until(before + rate * began.elapsed().as_millis() as u64 / 1_000);
        }
        began.elapsed()
    }

    /// Closes every window so far, by a later reading in each partition.
    pub fn close(&mut self) {
        let mut commands = redis::pipe();
        (0..self.spread.lanes)
            .for_each(|lane| add(&mut commands, lane.into(), 0, 0, self.millis() + 600_000));
        commands.exec(&mut self.connection).unwrap();
    }

    /// Waits for the results of a closed stream, checks them, and returns their digest for the table.
    pub fn check(&self, postgres: &TestPostgres) -> String {
        let rows = eventually("every window is stored", || {
            let rows =
                postgres.sql("select minute, device, readings, hundredths from minute_total");
            (rows.len() >= self.totals.len()).then_some(rows)
        });
        let totals = self.totals.iter();
        let wanted = digest(
            totals.map(|(&(minute, device), &(count, sum))| [minute, device as i64, count, sum]),
        );
        let stored = digest(
            rows.iter()
                .map(|row| std::array::from_fn(|column| row[column].parse().unwrap())),
        );
        assert_eq!(stored, wanted, "the results are wrong");
        format!("digest {:08x}", wanted >> 32)
    }
}
