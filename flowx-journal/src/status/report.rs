//! What a node tells the journal about its subscriptions. These are stored as JSON, and other builds read them.

use flowx::{Delivery, Uuid};
use flowx_engine::flow::plan::Plan;
use flowx_engine::trigger::{Share, Trigger, WatermarkRule};
use serde::{Deserialize, Serialize};

use super::{Lag, Usage};
use crate::Error;
use flowx_connect::Extent;

/// What a status needs of a subscription's declaration when no host runs.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Outline {
    pub name: String,
    pub requested: Option<Delivery>,
    pub effective: Option<Delivery>,
    pub is_join: bool,
    pub shares: Vec<i32>,
    pub inputs: Vec<InputOutline>,
    /// In order of number.
    pub lanes: Vec<LaneOutline>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct InputOutline {
    pub name: String,
    pub mover: Mover,
    /// How far its windows close behind its newest record.
    pub lag: i64,
    pub idle: Option<i64>,
    pub optional: bool,
}

/// What moves a watermark.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub enum Mover {
    #[default]
    Records,
    Source,
    End,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LaneOutline {
    pub share: i32,
    pub input: usize,
    pub partition: Option<u16>,
    pub stream: String,
}

impl Outline {
    /// Describes a flow that has no trigger yet.
    pub fn new(name: &str, plan: &Plan, shares: &[Share]) -> Self {
        let of_steps = plan
            .weakest_step()
            .map_or(Delivery::ExactlyOnce, |(delivery, _)| delivery);
        Self {
            name: name.to_owned(),
            requested: plan.info.delivery,
            effective: Some(of_steps),
            shares: shares.iter().map(|share| share.number).collect(),
            ..Self::default()
        }
    }

    /// Adds the trigger, with the address of each lane's stream and the weakest delivery of their sources.
    pub fn add_trigger(
        &mut self,
        trigger: &Trigger,
        shares: &[Share],
        streams: Vec<String>,
        of_sources: Delivery,
    ) {
        self.effective = self.effective.min(Some(of_sources));
        self.is_join = trigger.join.is_some();
        self.lanes = streams
            .into_iter()
            .map(|stream| LaneOutline {
                stream,
                ..LaneOutline::default()
            })
            .collect();
        for share in shares {
            for spec in &share.lanes {
                let lane = &mut self.lanes[usize::from(spec.number)];
                lane.share = share.number;
                lane.input = spec.input;
                lane.partition = spec.partition;
            }
        }
        let inputs = trigger
            .inputs
            .iter()
            .enumerate()
            .map(|(index, input)| InputOutline {
                name: input.name.clone(),
                mover: match input.watermark {
                    WatermarkRule::Lateness(_) => Mover::Records,
                    WatermarkRule::Source => Mover::Source,
                    WatermarkRule::Off => Mover::End,
                },
                lag: trigger.lag(index),
                idle: input.idle,
                optional: input.optional,
            });
        self.inputs = inputs.collect();
    }
}

/// An error that stopped a share or refused a deploy. Its message may hold anything.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Halt {
    pub code: String,
    pub message: String,
    pub lane: Option<u16>,
    /// The node that was refused.
    pub node: Option<String>,
    /// When it was refused, by its own clock.
    pub at: Option<i64>,
}

impl Halt {
    pub fn of(error: &Error) -> Self {
        Self {
            code: error.code().as_str().to_owned(),
            message: error.to_string(),
            ..Self::default()
        }
    }
}

/// One subscription on one node. Lengths of time are seconds, so that no two clocks are compared.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    pub subscription: i64,
    pub resident: Usage,
    /// Each lane's limits on entries and bytes.
    pub channel: (u64, u64),
    /// Those that the node holds.
    pub shares: Vec<ShareReport>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ShareReport {
    pub number: i32,
    /// Its term has found its place.
    pub is_serving: bool,
    /// The end of the first window that some of its lanes have closed and others have not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_waiting: Option<i64>,
    pub waiting: u64,
    /// With those that are pending.
    pub running: u64,
    /// How long instances have been running with none ending.
    pub busy: f64,
    pub pending: u64,
    /// The instance that has been pending longest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failing: Option<Failing>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub journal_down: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub side_output_down: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub relay_down: Option<f64>,
    pub lanes: Vec<LaneReport>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Failing {
    pub instance: Uuid,
    /// The step's path in its flow.
    pub step: String,
    pub tries: u32,
    pub seconds: f64,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LaneReport {
    pub number: u16,
    pub watermark: Option<i64>,
    /// The watermark that closes its first open window.
    pub due: Option<i64>,
    pub open: u64,
    pub entries: u64,
    pub lag: Lag,
    pub extent: Option<Extent>,
    pub channel: (u64, u64),
    pub silent: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub down: Option<f64>,
}
