//! Counts and times one worker's instances and steps.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use flowx_engine::flow::plan::Plan;
use metrics::{Key, Label};

use super::Telemetry;
use super::catalogue::{
    INSTANCE_DURATION, INSTANCES, METADATA, Metric, STEP_ATTEMPTS, STEP_DURATION,
};

#[derive(Clone, Copy)]
pub(crate) enum InstanceOutcome {
    Finished,
    Parked,
    /// It failed, and has no journal to be parked in.
    Failed,
    Interrupted,
}

#[derive(Clone, Copy)]
pub(crate) enum StepOutcome {
    Done,
    Failed,
    Interrupted,
}

const INSTANCE_OUTCOMES: [&str; 4] = ["finished", "parked", "failed", "interrupted"];
const STEP_OUTCOMES: [&str; 3] = ["done", "failed", "interrupted"];

impl InstanceOutcome {
    pub fn as_str(self) -> &'static str {
        INSTANCE_OUTCOMES[self as usize]
    }
}

impl StepOutcome {
    pub fn as_str(self) -> &'static str {
        STEP_OUTCOMES[self as usize]
    }
}

/// Holds keys and not handles, so that a recorder that is installed later, or that expires series, still works.
#[derive(Clone)]
pub(crate) struct Meter {
    telemetry: Arc<Telemetry>,
    instances: Keys,
    /// By capability, as a step's path holds the index of a loop.
    steps: HashMap<Arc<str>, Keys>,
}

#[derive(Clone)]
struct Keys {
    by_outcome: Vec<Key>,
    duration: Key,
}

impl Keys {
    fn new(count: &Metric, duration: &Metric, labels: &[Label], outcomes: &[&'static str]) -> Self {
        let counted = |&outcome| {
            count.key([labels, &[Label::from_static_parts("outcome", outcome)]].concat())
        };
        Self {
            by_outcome: outcomes.iter().map(counted).collect(),
            duration: duration.key(labels.to_vec()),
        }
    }
}

impl Meter {
    pub fn new(telemetry: Arc<Telemetry>, subscription: &str, plan: &Plan) -> Self {
        let subscription = Label::new("subscription", Arc::<str>::from(subscription));
        let steps = plan
            .actions()
            .into_iter()
            .map(|(_, action)| action.capability.id.clone())
            .map(|id| {
                let labels = [subscription.clone(), Label::new("capability", id.clone())];
                (
                    id,
                    Keys::new(&STEP_ATTEMPTS, &STEP_DURATION, &labels, &STEP_OUTCOMES),
                )
            });
        let steps = steps.collect();
        let instances = Keys::new(
            &INSTANCES,
            &INSTANCE_DURATION,
            &[subscription],
            &INSTANCE_OUTCOMES,
        );
        let meter = Self {
            telemetry,
            instances,
            steps,
        };
        let all = meter.steps.values().chain([&meter.instances]);
        meter
            .telemetry
            .start_at_zero(all.flat_map(|keys| keys.by_outcome.clone()));
        meter
    }

    pub fn instance(&self, outcome: InstanceOutcome, took: Duration) {
        self.record(&self.instances, outcome as usize, took);
    }

    pub fn step(&self, capability: &str, outcome: StepOutcome, took: Duration) {
        if let Some(keys) = self.steps.get(capability) {
            self.record(keys, outcome as usize, took);
        }
    }

    fn record(&self, keys: &Keys, outcome: usize, took: Duration) {
        self.telemetry.each_recorder(|recorder| {
            recorder
                .register_counter(&keys.by_outcome[outcome], &METADATA)
                .increment(1);
            recorder
                .register_histogram(&keys.duration, &METADATA)
                .record(took);
        });
    }
}
