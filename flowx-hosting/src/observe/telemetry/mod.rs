//! Metrics. The [`meter`] times instances and steps as they end; all else comes from the status,
//! which the [`sampler`] reads and [`gauges`] publishes. Nothing is done for a record.

mod catalogue;
mod gauges;
mod meter;
mod sampler;
#[cfg(feature = "http")]
mod trend;

use std::sync::{Mutex, PoisonError};

use catalogue::METADATA;
pub(crate) use meter::{InstanceOutcome, Meter, StepOutcome};
use metrics::{Key, Recorder};
#[cfg(feature = "http")]
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle, PrometheusRecorder};
pub(crate) use sampler::Sampler;
#[cfg(feature = "http")]
pub(crate) use trend::Point;

/// Where one job's metrics go.
#[derive(Default)]
pub(crate) struct Telemetry {
    /// The meters' counters.
    counters: Mutex<Vec<Key>>,
    /// What `/metrics` renders. It is the job's own, as the global recorder is the application's to choose.
    #[cfg(feature = "http")]
    exporter: std::sync::OnceLock<PrometheusRecorder>,
}

impl Telemetry {
    fn each_recorder(&self, record: impl Fn(&dyn Recorder)) {
        metrics::with_recorder(&record);
        #[cfg(feature = "http")]
        if let Some(exporter) = self.exporter.get() {
            record(exporter);
        }
    }

    fn start_at_zero(&self, counters: impl Iterator<Item = Key>) {
        self.counters
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .extend(counters);
    }

    /// Describes the metrics, and makes the counters exist: `increase` misses the event that creates a series.
    fn announce(&self, recorder: &dyn Recorder) {
        catalogue::describe(recorder);
        for key in &*self.counters.lock().unwrap_or_else(PoisonError::into_inner) {
            recorder.register_counter(key, &METADATA).increment(0);
        }
    }

    /// The job's own recorder, which records from the first call on.
    #[cfg(feature = "http")]
    pub fn exporter(&self) -> PrometheusHandle {
        const SECONDS: &[f64] = &[
            0.0001, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5,
            10.0, 60.0,
        ];
        // Only an empty list of buckets is refused.
        let build = || {
            PrometheusBuilder::new()
                .set_buckets(SECONDS)
                .unwrap_or_default()
                .build_recorder()
        };
        self.exporter.get_or_init(build).handle()
    }
}
