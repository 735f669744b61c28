//! A trigger that has been validated. Its times and lengths are microseconds.

use std::ops::Range;
use std::time::Duration;

use crate::{Correction, MAX_PARTITIONS, Shape};

/// The most partitions that the inputs of one trigger may have together.
pub(super) const MAX_LANES: usize = 32_768;

/// A trigger with its keys parsed and its defaults filled in.
/// [`TriggerSpec::validate`](crate::TriggerSpec::validate) makes one.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Trigger {
    /// The subscription's name.
    pub name: String,
    /// The name that the subscription had before.
    pub renamed_from: Option<String>,
    /// How records are grouped in time.
    pub shape: Shape,
    /// Whether it has no `window`, and so runs for each cut. A cut is then kept as a window of one instant,
    /// which is open until the host advances the watermark.
    pub has_cuts: bool,
    /// The field of a record that names the zone of its calendar, in place of the shape's own.
    pub zone_from: Option<String>,
    /// What happens to a record that has missed a window.
    pub on_late: OnLate,
    /// How often a fold's open windows run.
    pub early: Option<Duration>,
    /// For how long after it has closed a fold's window takes late records.
    pub corrections: Option<i64>,
    /// How the flow takes a second run of a window; `None` if it takes none.
    pub revisions: Option<Revisions>,
    /// How many empty windows in a row run.
    pub empty: u32,
    /// Present if the two inputs are joined.
    pub join: Option<Join>,
    /// Where a new subscription begins to read.
    pub start: StartAt,
    /// The time of arrival at which the input ends.
    pub until: Option<i64>,
    /// The names of the static inputs that it depends on.
    pub statics: Vec<String>,
    /// How often to checkpoint.
    pub checkpoint: Duration,
    /// How many windows of one share run at once.
    pub parallelism: u32,
    /// At least one; for a join, left and right.
    pub inputs: Vec<TriggerInput>,
}

/// One input of a [`Trigger`].
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct TriggerInput {
    /// Empty where the trigger lists no `inputs`.
    pub name: String,
    /// The declared name of its stream.
    pub source: String,
    /// The connection that has the stream; `None` for the default one.
    pub connection: Option<String>,
    /// How the stream is divided.
    pub partitions: Partitions,
    /// Present once a source has said how many partitions there are. It is how that source's producers place a key.
    pub found: Option<Partitioner>,
    /// The fields that make a record's key; none if windows have no key.
    pub key: Vec<String>,
    /// What moves its watermark.
    pub watermark: WatermarkRule,
    /// After this much silence, event time follows the clock.
    pub idle: Option<i64>,
    /// Whether windows close without waiting for it.
    pub optional: bool,
    /// How far an event time may be past its arrival; `None` for any distance.
    pub max_ahead: Option<i64>,
    /// The most bytes in one record.
    pub max_record: usize,
    /// Whether an entry's arrival places its records, instead of their own time.
    pub time_from_entry_id: bool,
    /// The field of an entry that holds its JSON, where that is not `payload`.
    pub payload: Option<String>,
    /// What is added to each event time.
    pub clock: Correction,
    /// The longest pause between records that is not a gap.
    pub cadence: Option<i64>,
    /// The field that a join matches on.
    pub on: Option<String>,
    /// What this side of a join may hold.
    pub limits: Option<SideLimits>,
}

/// What moves an input's watermark.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WatermarkRule {
    /// The highest event time, less this much.
    Lateness(i64),
    /// The watermarks that the source gives.
    Source,
    /// Only the end of the input.
    Off,
}

/// What happens to a record that has missed a window.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OnLate {
    /// It joins those of its windows that are still open.
    JoinOpen,
    /// It joins none.
    Divert,
    /// The subscription stops.
    Stop,
}

/// What a flow does when a window runs again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Revisions {
    /// Each run overwrites what the one before wrote.
    Replace,
    /// Each run adds its results, with the number of its revision.
    Append,
}

/// Where a new subscription begins to read.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum StartAt {
    /// As `Earliest`, unless the flow has already run over that history under another name.
    Unstated,
    /// At the oldest entry.
    Earliest,
    /// After the newest entry.
    Latest,
    /// At the first entry that arrived at or after this time.
    At(i64),
    /// Where the windows of this flow's subscription with this name ended.
    After(String),
}

/// How an input's stream is divided.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Partitions {
    /// One stream, under the source's own name.
    Whole,
    /// So many streams, and any record may be in any of them.
    Any(u16),
    /// So many streams, and a record's key decides which it is in.
    ByKey(u16),
    /// The same, with as many partitions as its source turns out to have.
    ByKeyUncounted,
}

/// A rule by which producers put a key in one of several partitions.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Partitioner {
    /// The XXH3-64 of the key's JSON.
    #[default]
    FlowX,
    /// The Murmur2 of the key's text, which is the default of Kafka's Java client.
    Kafka,
}

/// The keys of an interval join.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Join {
    /// A right record may be this much earlier than the left one.
    pub before: i64,
    /// A right record may be this much later than the left one.
    pub after: i64,
    /// The most pairs in one window.
    pub max_matches: u64,
}

/// What one side of a join may hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SideLimits {
    /// Its `max_held`.
    pub records: usize,
    /// Its `max_held_bytes`.
    pub bytes: usize,
}

/// One partition of one input.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct LaneSpec {
    /// Counted from 0 through the inputs in order, and through each input's partitions.
    pub number: u16,
    /// The index of its input.
    pub input: usize,
    /// `None` where the input's stream is not divided.
    pub partition: Option<u16>,
}

impl Partitions {
    /// Returns how many streams there are, if the input is divided.
    pub fn count(self) -> Option<u16> {
        match self {
            Self::Whole | Self::ByKeyUncounted => None,
            Self::Any(count) | Self::ByKey(count) => Some(count),
        }
    }

    /// Returns whether a record's key decides its partition.
    pub fn is_by_key(self) -> bool {
        matches!(self, Self::ByKey(_) | Self::ByKeyUncounted)
    }
}

impl Trigger {
    /// Returns a key of the trigger that only a fold can honour, and the reason.
    pub fn needs_fold(&self) -> Option<(&'static str, &'static str)> {
        let early = self.early.map(|_| {
            (
                "early",
                "`early` shows an open window's accumulator, and this flow holds its records; fold them, or remove `early`",
            )
        });
        let corrections = self.corrections.map(|_| {
            (
                "corrections",
                "`corrections` adds late records to a stored accumulator, and this flow holds its records; fold them, or remove `corrections`",
            )
        });
        early.or(corrections)
    }

    /// Lists its lanes, in order of number.
    pub fn lanes(&self) -> Vec<LaneSpec> {
        let mut lanes = Vec::new();
        for (input, declared) in self.inputs.iter().enumerate() {
            let count = declared.partitions.count();
            for partition in 0..count.unwrap_or(1) {
                lanes.push(LaneSpec {
                    number: lanes.len() as u16,
                    input,
                    partition: count.map(|_| partition),
                });
            }
        }
        lanes
    }

    /// Gives an input the partitions that its source has. An error says why the trigger cannot read those.
    pub fn adopt_partitions(
        &mut self,
        input: usize,
        count: u16,
        partitioner: Partitioner,
    ) -> Result<(), String> {
        let input = &mut self.inputs[input];
        let source = &input.source;
        input.partitions = match input.partitions {
            _ if !(1..=MAX_PARTITIONS).contains(&count) => {
                return Err(format!(
                    "`{source}` has {count} partitions, and a trigger reads 1 to {MAX_PARTITIONS}"
                ));
            }
            Partitions::ByKey(declared) if declared != count => {
                return Err(format!(
                    "`{source}` has {count} partitions, and the trigger says `ByKey({declared})`; a key's open windows are in the partition that it had, so move the producers to a new stream, or write `ByKey` and run `flowx reset`"
                ));
            }
            Partitions::ByKey(_) | Partitions::ByKeyUncounted => Partitions::ByKey(count),
            _ if self.shape.is_session() && count > 1 => {
                return Err(format!(
                    "`{source}` has {count} partitions, and a session is built from one lane; write `partitions = ByKey`"
                ));
            }
            Partitions::Whole | Partitions::Any(_) => Partitions::Any(count),
        };
        input.found = Some(partitioner);
        Ok(())
    }

    /// Says why the inputs do not go together, once each has its partitions.
    pub fn check_partitions(&self) -> Result<(), String> {
        let first = &self.inputs[0];
        let layout = |input: &TriggerInput| (input.partitions, input.found.unwrap_or_default());
        match self
            .inputs
            .iter()
            .find(|input| first.partitions.is_by_key() && layout(input) != layout(first))
        {
            Some(other) => Err(format!(
                "a key is not in the same partition of `{}` and `{}`, as they differ in their number of partitions or in their kind of server; remove `partitions = ByKey`",
                first.source, other.source
            )),
            None if self
                .inputs
                .iter()
                .map(|input| usize::from(input.partitions.count().unwrap_or(1)))
                .sum::<usize>()
                > MAX_LANES =>
            {
                Err("the inputs have more than 32,768 partitions in all".into())
            }
            None => Ok(()),
        }
    }

    /// Returns how much later than its own watermark says an input passes a window.
    ///
    /// A join's right side must also see the records up to `after` beyond the window's end.
    pub fn delay(&self, input: usize) -> i64 {
        self.join
            .filter(|_| input == 1)
            .map_or(0, |join| join.after)
    }

    /// Returns how far beyond its own time a record of this input reaches into later windows.
    pub fn reach(&self, input: usize) -> i64 {
        self.join
            .filter(|_| input == 1)
            .map_or(0, |join| join.before)
    }

    /// Returns the event times at which a record could have changed the window with these bounds.
    pub fn times_feeding(&self, window: Range<i64>) -> Range<i64> {
        match (&self.shape, self.join) {
            (Shape::Session { gap, .. }, _) => window.start - gap..window.end + 1,
            (_, Some(join)) => window.start - join.before..window.end + join.after,
            (_, None) => window,
        }
    }

    /// Returns how far an input's windows close behind its newest record.
    pub fn lag(&self, input: usize) -> i64 {
        match self.inputs[input].watermark {
            WatermarkRule::Lateness(lateness) => lateness + self.delay(input),
            WatermarkRule::Source | WatermarkRule::Off => self.delay(input),
        }
    }
}
