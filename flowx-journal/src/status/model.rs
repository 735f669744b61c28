//! What a status says.

use std::collections::BTreeMap;

use flowx::{Delivery, EventTime, Uuid};
use flowx_engine::windowing::Load;
use serde::{Deserialize, Serialize};

pub use super::feeds::FeedStatus;

/// How subscriptions stand, and what each is waiting for.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Status {
    /// When it was composed.
    pub at: EventTime,
    /// Whether the journal answered. If not, what only the journal knows is as it last said.
    pub journal_answers: bool,
    /// The live nodes, by name.
    pub nodes: Vec<NodeStatus>,
    /// By name. The queue of a `Durable` flow is a subscription with no lanes.
    pub subscriptions: Vec<SubscriptionStatus>,
}

/// A running job.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct NodeStatus {
    /// Its `node` setting.
    pub name: String,
    /// How old its report is.
    pub report_age_seconds: f64,
}

/// One subscription, across all nodes.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SubscriptionStatus {
    /// `flow/name`, or the id of a `Durable` flow.
    pub name: String,
    /// What [`waiting_for`](Self::waiting_for) comes to.
    pub state: State,
    /// The gravest thing that it waits for.
    pub waiting_for: Wait,
    /// What else needs attention, such as parked instances; at most 8.
    pub also: Vec<Wait>,
    /// The lowest of its lanes'; `None` until each has one, and once all have ended.
    pub watermark: Option<EventTime>,
    /// The sum of its lanes' entries, and the longest of their times.
    pub lag: Lag,
    /// That of the lane whose trimming is nearest to its checkpoint.
    pub trimming: Option<Trimming>,
    /// Entries read and not yet windowed, over all its lanes.
    pub channel: Usage,
    /// What open windows hold, on the node that is nearest to its limits.
    pub resident: Usage,
    /// Its windows, or a `Durable` flow's instances, by state.
    pub windows: Windows,
    /// Records sent to the side output, by reason, as of the checkpoint.
    pub diverted: BTreeMap<String, u64>,
    /// Why records were `malformed`, from the latest and at most 4: the field and what was expected, never the value.
    #[serde(default)]
    pub malformed: Vec<String>,
    /// Records that each stage has removed, by the stage's id, and entries that were a `tombstone`, as of the checkpoint.
    pub removed: BTreeMap<String, u64>,
    /// Relayed events that came more than once and were left out, as of the checkpoint.
    #[serde(default)]
    pub repeats: u64,
    /// The subscriptions that emit to its streams, by name.
    #[serde(default)]
    pub fed_by: Vec<String>,
    /// For a join, its totals as of the checkpoint.
    pub join: Option<JoinTotals>,
    /// Emitted events that are not yet relayed, counted up to 100,000.
    pub unsent_events: u64,
    /// The sinks for which rows are waiting or have been refused, by name.
    #[serde(default)]
    pub sinks: Vec<SinkStatus>,
    /// The feeds that it reads, by name.
    #[serde(default)]
    pub feeds: Vec<FeedStatus>,
    /// The delivery that the flow asks for, if it does.
    pub requested_delivery: Option<Delivery>,
    /// The weakest of its sources, its steps and its sinks.
    pub effective_delivery: Option<Delivery>,
    /// Its leases, by number.
    pub shares: Vec<ShareStatus>,
    /// Its lanes, by number.
    pub lanes: Vec<LaneStatus>,
}

/// A subscription's rows for one sink. The counts stop short once they are past 100,000.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SinkStatus {
    /// The sink's name.
    pub name: String,
    /// Rows that are in the outbox.
    pub waiting: u64,
    /// Rows that it has refused for good.
    pub refused: u64,
}

/// What one lease covers: all lanes, one partition, or the merge of a fold.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ShareStatus {
    /// The partition; 0 for all lanes, and -1 for the merge.
    pub number: i32,
    /// How this share stands.
    pub state: State,
    /// The node that has its lease, or let it expire.
    pub holder: Option<String>,
    /// When its checkpoint was written. One that has nothing new is not written again.
    pub checkpointed_at: Option<EventTime>,
}

/// One partition of one input.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LaneStatus {
    /// Counted from 0 through the inputs, and through each input's partitions.
    pub number: u16,
    /// The input's name, where the trigger lists `inputs`.
    pub input: Option<String>,
    /// Its partition, where the input has several.
    pub partition: Option<u16>,
    /// The key of its stream.
    pub stream: String,
    /// The number of its share.
    pub share: i32,
    /// How its share stands.
    pub state: State,
    /// The holder of its share.
    pub holder: Option<String>,
    /// `None` before its first record, and once its input has ended.
    pub watermark: Option<EventTime>,
    /// How far it is behind its stream.
    pub lag: Lag,
    /// `None` where no host reads it, or the source cannot tell.
    pub trimming: Option<Trimming>,
    /// While it is at the tail, how long ago its last entry arrived.
    pub silent_seconds: Option<f64>,
    /// How many entries of its stream have been windowed, or lay before its start.
    pub entries: u64,
    /// Its part of the channel.
    pub channel: Usage,
    /// Where a restart would read from.
    pub checkpoint: Option<LanePosition>,
    /// Records sent to the side output, by reason, as of the checkpoint.
    pub diverted: BTreeMap<String, u64>,
}

/// How a subscription or a share stands.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum State {
    /// A host serves it, and nothing fails.
    Running,
    /// A host serves it, and tries something again until it works.
    Blocked,
    /// No live host holds its lease.
    #[default]
    Unserved,
    /// An operator has paused it.
    Paused,
    /// An error has stopped it.
    Stopped,
    /// Its input has ended, and every window is finished.
    Completed,
}

/// Something that a subscription waits for.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Wait {
    /// For a program.
    pub reason: Reason,
    /// For a person: what it waits for, and the way on. The wording may change.
    pub sentence: String,
    /// For a stop, its [code](crate::Code).
    pub code: Option<String>,
    /// The lane that it concerns.
    pub lane: Option<u16>,
    /// The instance that it concerns.
    pub instance: Option<Uuid>,
    /// How long it has lasted.
    pub seconds: Option<f64>,
}

/// The kinds of [`Wait`], from the gravest.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Reason {
    /// An operator has paused it.
    Paused,
    /// An error has stopped it, or a changed declaration was refused.
    Stopped,
    /// The journal does not answer.
    JournalDown,
    /// The holder of a lease has ceased to renew it.
    DeadHolder,
    /// Nobody holds a lease.
    #[default]
    NoHost,
    /// The source does not answer.
    SourceDown,
    /// An instance has used up a step's policy, and is tried until it succeeds.
    FailingStep,
    /// The side output fails.
    FailingSideOutput,
    /// Emitted events cannot be published.
    FailingRelay,
    /// A sink does not take rows.
    FailingSink,
    /// A host is taking a lease or finding its place, or `start` lies ahead.
    Starting,
    /// Instances are running, and closed windows wait for a slot.
    Steps,
    /// The stream has entries that are not yet windowed.
    Backlog,
    /// A flow that emits to its stream has yet to finish its windows.
    Upstream,
    /// One lane holds back a window that another has passed.
    SlowLane,
    /// A window is open, and nothing has arrived for 10 s.
    SilentStream,
    /// All is well: it waits for records, or for callers.
    Input,
    /// Its input has ended.
    Nothing,
    /// Instances are parked. It is never more than an [`also`](SubscriptionStatus::also), as are those after it.
    Parked,
    /// A sink has refused rows, which are set aside.
    RefusedRows,
    /// A flow upstream has recomputed windows, and this one could not follow.
    RefusedRepair,
    /// A feed holds back much of its server's log, or does so while nobody reads.
    HeldLog,
    /// A deploy was refused, and an earlier one still runs.
    RefusedDeploy,
    /// The stream is trimmed, and less than a tenth of it lies before the checkpoint.
    NearLoss,
    /// One record has moved event time far ahead, and many later ones are late for it.
    TimeJump,
}

/// How far windowing is behind a stream. Both are `None` where no host reads it, or the source cannot tell.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Lag {
    /// Entries that are not yet windowed.
    pub entries: Option<u64>,
    /// How long ago the oldest of them arrived; 0 if there is none.
    pub seconds: Option<f64>,
}

/// How close trimming is to the checkpoint.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Trimming {
    /// How many more entries can be trimmed before one is lost.
    pub margin: u64,
    /// How many entries the stream has.
    pub length: u64,
    /// How many have ever been removed from it. While this is 0, nothing trims it.
    pub removed: u64,
}

/// What something holds, and may hold. All are 0 where no host serves it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Usage {
    /// Records, entries or accumulators.
    pub records: u64,
    /// The limit on those.
    pub max_records: u64,
    /// Their bytes.
    pub bytes: u64,
    /// The limit on those.
    pub max_bytes: u64,
}

/// Unfinished windows by state.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Windows {
    /// Still taking records. One that has records of several lanes counts once for each.
    pub open: u64,
    /// Closed, and waiting for a slot.
    pub waiting: u64,
    /// In a slot, and not pending.
    pub running: u64,
    /// In a slot, between the tries of a failing step.
    pub pending: u64,
    /// Redriven, or started by a caller, and not finished; counted up to 100,000.
    pub queued: u64,
    /// Failed for good, until they are redriven; counted up to 100,000.
    pub parked: u64,
}

/// Totals over the windows that a join has closed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct JoinTotals {
    /// Pairs.
    pub matched: u64,
    /// Left records without a match.
    pub unmatched: u64,
    /// Records of either side whose key is null.
    pub null_keys: u64,
    /// Records of either side that have left memory, as their last window closed.
    pub evicted: u64,
}

/// A lane's part of the checkpoint, as entry ids.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LanePosition {
    /// A restart reads what follows this entry.
    pub resume: String,
    /// Every window that closed and every record that was diverted up to this entry is finished.
    pub settled: String,
}

impl Lag {
    /// A lag of so many entries, the oldest of which arrived so many seconds ago.
    pub fn new(entries: Option<u64>, seconds: Option<f64>) -> Self {
        Self { entries, seconds }
    }
}

impl Usage {
    /// What is held, against what may be.
    pub fn new(held: Load, limits: Load) -> Self {
        Self {
            records: held.records as u64,
            max_records: limits.records as u64,
            bytes: held.bytes as u64,
            max_bytes: limits.bytes as u64,
        }
    }
}

impl State {
    /// Its name in JSON, such as `running`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Blocked => "blocked",
            Self::Unserved => "unserved",
            Self::Paused => "paused",
            Self::Stopped => "stopped",
            Self::Completed => "completed",
        }
    }
}
