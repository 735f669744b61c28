//! Reads the status for the gauges and for HTTP. They share each reading, as one asks the journal.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use metrics::IntoF64;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

use super::catalogue::{METADATA, READY};
use super::{Telemetry, gauges};
use crate::observe::Monitor;
use crate::signals::Signal;
use crate::status::Status;

const PERIOD: Duration = Duration::from_secs(5);
/// A reading is reused for this many times as long as it took, within [`REUSE`].
const REUSE_FACTOR: u32 = 20;
const REUSE: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(10));

pub(crate) struct Sampler {
    pub monitor: Monitor,
    pub telemetry: Arc<Telemetry>,
    /// The last reading, and when it expires.
    latest: Mutex<Option<(Instant, Arc<Status>)>>,
    has_ended: AtomicBool,
    #[cfg(feature = "http")]
    pub trends: super::trend::Trends,
}

/// A value that notes whether a gauge took it. `metrics` has no other way to tell that a recorder is installed.
struct Probe<'a>(bool, &'a Cell<bool>);

impl IntoF64 for Probe<'_> {
    fn into_f64(self) -> f64 {
        self.1.set(true);
        u8::from(self.0).into()
    }
}

impl Sampler {
    pub fn new(monitor: Monitor, telemetry: Arc<Telemetry>) -> Self {
        Self {
            monitor,
            telemetry,
            latest: Mutex::default(),
            has_ended: AtomicBool::new(false),
            #[cfg(feature = "http")]
            trends: Default::default(),
        }
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended.load(Ordering::Relaxed)
    }

    pub fn is_ready(&self) -> bool {
        !self.has_ended() && self.monitor.is_ready()
    }

    /// Samples until `job` ends, and once more unless it was cancelled. Without a recorder it reads nothing.
    pub async fn serve<T>(&self, job: impl Future<Output = T>) -> T {
        let sampling = async {
            loop {
                if self.publish_readiness() {
                    self.status().await;
                }
                // Histograms keep their samples until this, or a scrape that may never come.
                #[cfg(feature = "http")]
                self.telemetry
                    .exporter
                    .get()
                    .into_iter()
                    .for_each(|exporter| exporter.handle().run_upkeep());
                sleep(PERIOD).await;
            }
        };
        let outcome = tokio::select! {
            biased;
            outcome = job => outcome,
            never = sampling => never,
        };
        self.has_ended.store(true, Ordering::Relaxed);
        if self.publish_readiness() {
            tokio::select! {
                biased;
                () = self.monitor.0.signals.reached(Signal::Cancel) => {}
                _ = async { self.read(&mut *self.latest.lock().await).await } => {}
            }
        }
        outcome
    }

    /// A recent status, which the gauges reflect.
    pub async fn status(&self) -> Arc<Status> {
        let latest = &mut *self.latest.lock().await;
        match latest {
            Some((expiry, status)) if Instant::now() < *expiry => status.clone(),
            _ => self.read(latest).await,
        }
    }

    async fn read(&self, latest: &mut Option<(Instant, Arc<Status>)>) -> Arc<Status> {
        let began = Instant::now();
        let status = Arc::new(self.monitor.status().await);
        self.publish_readiness();
        self.telemetry.each_recorder(|recorder| {
            self.telemetry.announce(recorder);
            gauges::publish(recorder, &status);
        });
        #[cfg(feature = "http")]
        self.trends.add(Instant::now(), &status);
        let reuse = (began.elapsed() * REUSE_FACTOR).clamp(REUSE.0, REUSE.1);
        latest.insert((Instant::now() + reuse, status)).1.clone()
    }

    /// Returns whether any recorder took it.
    fn publish_readiness(&self) -> bool {
        let key = READY.key(Vec::new());
        let is_ready = self.is_ready();
        let taken = Cell::new(false);
        self.telemetry.each_recorder(|recorder| {
            recorder
                .register_gauge(&key, &METADATA)
                .set(Probe(is_ready, &taken))
        });
        taken.get()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_recorder_takes_the_probe() {
        let taken = Cell::new(false);
        metrics::Gauge::noop().set(Probe(true, &taken));
        assert!(!taken.get());
        metrics::Gauge::from_arc(Arc::new(metrics::atomics::AtomicU64::new(0)))
            .set(Probe(true, &taken));
        assert!(taken.get());
    }
}
