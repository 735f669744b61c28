//! What a node tells the journal about its subscriptions. These are stored as JSON, and other builds read them.

use std::collections::BTreeMap;

use flowx::{Delivery, Uuid};
use flowx_engine::flow::plan::Plan;
use flowx_engine::trigger::{Partitions, Share, Trigger, WatermarkRule};
use flowx_engine::windowing::Tiling;
use serde::{Deserialize, Serialize};

use super::{Lag, Usage};
use crate::Error;
use crate::store::Port;
use flowx_connect::{Extent, Traits};

/// What a status needs of a subscription's declaration when no host runs.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Outline {
    /// `flow/name`, or the id of a `Durable` flow.
    pub name: String,
    /// The guarantee that the flow requests.
    pub requested: Option<Delivery>,
    /// The guarantee that its sources and steps give.
    pub effective: Option<Delivery>,
    /// Whether its two inputs are joined.
    pub is_join: bool,
    /// Whether its trigger has no window.
    pub has_cuts: bool,
    /// Whether its windows may run more than once.
    pub takes_revisions: bool,
    /// Its `corrections`, in microseconds.
    pub corrections: Option<i64>,
    /// Where its windows lie.
    pub windows: Option<Tiling>,
    /// The numbers of its shares.
    pub shares: Vec<i32>,
    /// The trigger's inputs, in order.
    pub inputs: Vec<InputOutline>,
    /// In order of number.
    pub lanes: Vec<LaneOutline>,
    /// The streams to which it emits.
    pub emits: Vec<Port>,
    /// The guarantee that its sources alone give.
    pub of_sources: Option<Delivery>,
}

/// What a status needs to know of one input.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct InputOutline {
    /// Empty where the trigger has one input.
    pub name: String,
    /// The stream that it reads.
    pub port: Port,
    /// Whether it reads all the partitions that its source has, however many of them a flow emits to.
    pub reads_any_partitions: bool,
    /// Whether its source gives back the stamps of emitted events.
    pub keeps_stamps: bool,
    /// Whether flows that emit to its stream would move its watermark.
    pub can_be_chained: bool,
    /// What moves its watermark otherwise.
    pub mover: Mover,
    /// How far its windows close behind its newest record.
    pub lag: i64,
    /// Its `idle`, in microseconds.
    pub idle: Option<i64>,
    /// Whether windows may close without it.
    pub optional: bool,
}

impl InputOutline {
    /// Whether it reads the partitions to which a flow emits through this port of its stream.
    pub fn fits(&self, emitted: &Port) -> bool {
        self.reads_any_partitions || emitted.partitions == self.port.partitions
    }
}

/// What moves a watermark.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub enum Mover {
    /// The records' event times move it.
    #[default]
    Records,
    /// The source moves it.
    Source,
    /// Only the end of the input moves it.
    End,
}

/// What a status needs to know of one lane.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LaneOutline {
    /// The number of the share that reads it.
    pub share: i32,
    /// The index of its input.
    pub input: usize,
    /// Its partition, if the input has any.
    pub partition: Option<u16>,
    /// The address of its stream.
    pub stream: String,
}

impl Outline {
    /// Describes a flow that emits to these streams, and has no trigger yet.
    pub fn new(name: &str, plan: &Plan, shares: &[Share], emits: Vec<Port>) -> Self {
        let of_steps = plan
            .weakest_step()
            .map_or(Delivery::ExactlyOnce, |(delivery, _)| delivery);
        Self {
            name: name.to_owned(),
            requested: plan.info.delivery,
            effective: Some(of_steps),
            emits,
            shares: shares.iter().map(|share| share.number).collect(),
            ..Self::default()
        }
    }

    /// Adds the trigger, with the address of each lane's stream, and the port and the source of each input.
    pub fn add_trigger(
        &mut self,
        trigger: &Trigger,
        shares: &[Share],
        streams: Vec<String>,
        sources: &[(Port, Traits)],
    ) {
        self.of_sources = sources.iter().map(|(_, traits)| traits.delivery()).min();
        self.effective = self.effective.min(self.of_sources);
        self.is_join = trigger.join.is_some();
        self.has_cuts = trigger.has_cuts;
        self.takes_revisions = trigger.revisions.is_some();
        self.corrections = trigger.corrections;
        self.windows = Some(Tiling::of(trigger));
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
                port: sources[index].0.clone(),
                reads_any_partitions: sources[index].1.partitioner.is_some()
                    && !matches!(input.partitions, Partitions::ByKey(_)),
                keeps_stamps: sources[index].1.keeps_stamps,
                can_be_chained: sources[index].1.keeps_stamps
                    && !input.time_from_entry_id
                    && matches!(input.watermark, WatermarkRule::Lateness(_)),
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
    /// The error's stable code.
    pub code: String,
    /// The error's message.
    pub message: String,
    /// The lane whose source stopped it.
    pub lane: Option<u16>,
    /// The node that was refused.
    pub node: Option<String>,
    /// When it was refused, by its own clock.
    pub at: Option<i64>,
}

impl Halt {
    /// Records an error that names no lane.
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
    /// The subscription's id in the journal.
    pub subscription: i64,
    /// What its open windows hold on this node.
    pub resident: Usage,
    /// Each lane's limits on entries and bytes.
    pub channel: (u64, u64),
    /// Those that the node holds.
    pub shares: Vec<ShareReport>,
}

/// What a node reports of one share that it holds.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ShareReport {
    /// The share's number.
    pub number: i32,
    /// Its term has found its place.
    pub is_serving: bool,
    /// The end of the first window that some of its lanes have closed and others have not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_waiting: Option<i64>,
    /// How many closed windows wait for a slot.
    pub waiting: u64,
    /// With those that are pending.
    pub running: u64,
    /// How long instances have been running with none ending.
    pub busy: f64,
    /// How many instances are waiting between tries.
    pub pending: u64,
    /// The instance that has been pending longest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failing: Option<Failing>,
    /// For how many seconds the journal has been failing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub journal_down: Option<f64>,
    /// For how many seconds the side output has been failing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub side_output_down: Option<f64>,
    /// For how many seconds emitted events have failed to leave.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub relay_down: Option<f64>,
    /// For how many seconds each sink that fails has been failing, by name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub sinks_down: BTreeMap<String, f64>,
    /// Whether no instance begins, because too many rows wait for sinks.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_outbox_full: bool,
    /// The share's lanes, in order.
    pub lanes: Vec<LaneReport>,
}

/// An instance that is waiting between tries.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Failing {
    /// Its id.
    pub instance: Uuid,
    /// The step's path in its flow.
    pub step: String,
    /// How often it has been tried.
    pub tries: u32,
    /// For how long it has been failing.
    pub seconds: f64,
}

/// What a node reports of one lane.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LaneReport {
    /// The lane's number.
    pub number: u16,
    /// Its watermark in microseconds, once it has one.
    pub watermark: Option<i64>,
    /// The watermark that closes its first open window.
    pub due: Option<i64>,
    /// How many windows it has open.
    pub open: u64,
    /// How many entries it has read.
    pub entries: u64,
    /// How far it is behind the end of its stream.
    pub lag: Lag,
    /// The size of its stream, if the source can tell.
    pub extent: Option<Extent>,
    /// How many entries, and how many bytes, are read and not yet scanned.
    pub channel: (u64, u64),
    /// For how many seconds its stream has given nothing.
    pub silent: Option<f64>,
    /// For how many seconds its source has been failing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub down: Option<f64>,
}
