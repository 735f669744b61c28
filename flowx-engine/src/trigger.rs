//! What `#[stream_trigger]` declares, and how it divides into lanes and shares.

use std::time::Duration;

use flowx_spec::{Correction, ShapeOptions};

use crate::windowing::Load;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WatermarkRule {
    /// The highest event time, less this many microseconds.
    Lateness(i64),
    Source,
    Off,
}

/// What happens to a record that has missed a window.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OnLate {
    JoinOpen,
    Divert,
    Stop,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StartAt {
    /// As `Earliest`, unless the flow has already run over that history under another name.
    Unstated,
    Earliest,
    Latest,
    At(i64),
    /// Where the windows of this flow's subscription with this name ended.
    After(&'static str),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Partitions {
    /// One stream, under the source's own name.
    Whole,
    /// Any record may be in any of them.
    Any(u16),
    /// A record's key decides its partition.
    ByKey(u16),
}

/// The arguments of `#[stream_trigger]`, checked by the macro. Times and lengths are microseconds.
#[derive(Debug, Clone)]
pub struct Trigger {
    pub name: &'static str,
    pub renamed_from: Option<&'static str>,
    pub shape: ShapeOptions<'static>,
    pub on_late: OnLate,
    /// How many empty windows in a row run.
    pub empty: u32,
    pub join: Option<Join>,
    pub start: StartAt,
    pub until: Option<i64>,
    pub statics: &'static [&'static str],
    pub checkpoint: Duration,
    pub parallelism: u32,
    /// At least one; for a join, left and right.
    pub inputs: Vec<InputSpec>,
}

#[derive(Debug, Clone, Copy)]
pub struct Join {
    pub before: i64,
    pub after: i64,
    pub max_matches: u64,
}

#[derive(Debug, Clone, Copy)]
pub struct InputSpec {
    /// Empty where the trigger lists no `inputs`.
    pub name: &'static str,
    pub source: &'static str,
    pub partitions: Partitions,
    pub key: &'static [&'static str],
    pub watermark: WatermarkRule,
    pub idle: Option<i64>,
    pub optional: bool,
    pub max_ahead: Option<i64>,
    pub max_record: usize,
    pub time_from_entry_id: bool,
    /// The field of an entry that holds its JSON, where that is not `payload`.
    pub payload: Option<&'static str>,
    pub clock: Correction,
    pub cadence: Option<i64>,
    /// The field that a join matches on.
    pub on: Option<&'static str>,
    /// What this side of a join may hold.
    pub limits: Option<Load>,
}

/// One partition of one input.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct LaneSpec {
    /// Counted from 0 through the inputs in order, and through each input's partitions.
    pub number: u16,
    pub input: usize,
    pub partition: Option<u16>,
}

/// The part of a subscription that one lease covers, and so one node serves.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Share {
    /// The partition that it reads; 0 if it reads all, and [`MERGE`](Self::MERGE) if none.
    pub number: i32,
    pub duty: Duty,
    pub lanes: Vec<LaneSpec>,
}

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
    pub const MERGE: i32 = -1;

    /// The one share of a subscription that is not divided.
    pub fn whole(lanes: Vec<LaneSpec>) -> Self {
        Self {
            number: 0,
            duty: Duty::Run,
            lanes,
        }
    }
}

impl Trigger {
    pub fn lanes(&self) -> Vec<LaneSpec> {
        let partitions = self.inputs.iter().enumerate().flat_map(|(input, spec)| {
            let (count, is_divided) = match spec.partitions {
                Partitions::Whole => (1, false),
                Partitions::Any(count) | Partitions::ByKey(count) => (count, true),
            };
            (0..count).map(move |partition| (input, is_divided.then_some(partition)))
        });
        (0..)
            .zip(partitions)
            .map(|(number, (input, partition))| LaneSpec {
                number,
                input,
                partition,
            })
            .collect()
    }

    pub(crate) fn shares(&self, is_fold: bool) -> Vec<Share> {
        let lanes = self.lanes();
        let each = |count: u16, duty| {
            let of = |partition| {
                lanes
                    .iter()
                    .filter(|lane| lane.partition == Some(partition))
                    .copied()
                    .collect()
            };
            (0..count)
                .map(|partition| Share {
                    number: partition.into(),
                    duty,
                    lanes: of(partition),
                })
                .collect()
        };
        match self.inputs[0].partitions {
            Partitions::ByKey(count) => each(count, Duty::Run),
            Partitions::Any(count @ 2..) if is_fold => {
                let merge = Share {
                    number: Share::MERGE,
                    duty: Duty::Merge,
                    lanes: Vec::new(),
                };
                [vec![merge], each(count, Duty::Contribute)].concat()
            }
            _ => vec![Share::whole(lanes)],
        }
    }

    /// How much later than its own watermark says an input passes a window: a join's right side must see `after` too.
    pub fn delay(&self, input: usize) -> i64 {
        self.join
            .filter(|_| input == 1)
            .map_or(0, |join| join.after)
    }

    /// How far beyond its own time a record reaches into later windows.
    pub fn reach(&self, input: usize) -> i64 {
        self.join
            .filter(|_| input == 1)
            .map_or(0, |join| join.before)
    }

    /// How far an input's windows close behind its newest record.
    pub fn lag(&self, input: usize) -> i64 {
        match self.inputs[input].watermark {
            WatermarkRule::Lateness(lateness) => lateness + self.delay(input),
            WatermarkRule::Source | WatermarkRule::Off => self.delay(input),
        }
    }
}

impl LaneSpec {
    /// Its stream's key, given that of its input.
    pub fn stream(&self, key: &str) -> String {
        self.partition
            .map_or_else(|| key.to_owned(), |partition| format!("{key}.{partition}"))
    }
}
