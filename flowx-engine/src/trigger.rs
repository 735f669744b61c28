//! A validated trigger, and how it divides into shares.

pub use flowx_spec::{
    Join, LaneSpec, OnLate, Partitioner, Partitions, Revisions, SideLimits, StartAt, Trigger,
    TriggerInput, WatermarkRule,
};

/// The part of a subscription that one lease covers, and so one node serves.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Share {
    /// The partition that it reads; 0 if it reads all, and [`MERGE`](Self::MERGE) if none.
    pub number: i32,
    /// What it does with its windows.
    pub duty: Duty,
    /// The lanes that it reads.
    pub lanes: Vec<LaneSpec>,
}

/// What a share does.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Duty {
    /// Reads lanes, and runs their windows.
    Run,
    /// Reads one lane of a fold, and stores its partial accumulators.
    Contribute,
    /// Merges the stored partials, and runs their windows.
    Merge,
}

impl Share {
    /// The number of the share that merges a fold's partials.
    pub const MERGE: i32 = -1;

    /// The one share of a subscription that is not divided.
    pub fn whole(lanes: Vec<LaneSpec>) -> Self {
        Self {
            number: 0,
            duty: Duty::Run,
            lanes,
        }
    }

    pub(crate) fn merge() -> Self {
        Self {
            number: Self::MERGE,
            duty: Duty::Merge,
            lanes: Vec::new(),
        }
    }

    /// A share for each partition, with that partition's lane of each input.
    pub(crate) fn for_each_partition(lanes: &[LaneSpec], count: u16, duty: Duty) -> Vec<Self> {
        let share = |partition: u16| Self {
            number: partition.into(),
            duty,
            lanes: lanes
                .iter()
                .filter(|lane| lane.partition == Some(partition))
                .copied()
                .collect(),
        };
        (0..count).map(share).collect()
    }
}
