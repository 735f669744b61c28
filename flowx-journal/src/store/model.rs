//! What a journal stores.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use flowx::Position;
use flowx_engine::chain::EmittingRun;
use flowx_engine::windowing::{Checkpoint, NO_WATERMARK, Segment, Snapshot};
use flowx_spec::Shape;
use uuid::Uuid;

/// A trigger's meaning and the digests of its static inputs, by field.
pub type Declaration = BTreeMap<String, String>;

/// A subscription as a host declares it.
pub struct Registering<'a> {
    /// The flow's id.
    pub flow: &'a str,
    /// Empty for the queue of a `Durable` flow.
    pub name: &'a str,
    /// The name that it had before.
    pub renamed_from: Option<&'a str>,
    /// The key of each lane's stream.
    pub streams: &'a [String],
    /// What it means.
    pub declaration: &'a Declaration,
    /// The numbers of its shares, in order.
    pub shares: &'a [i32],
}

/// What became of a node's start, as JSON for a status.
#[derive(Clone, Copy)]
pub enum Deploy<'a> {
    /// The node has begun to serve the subscription.
    Accepted {
        /// What it declared.
        outline: &'a str,
        /// The streams to which it emits.
        emits: &'a [super::Port],
        /// Whether its trigger has no window, so that it can promise nothing of its events' times.
        has_cuts: bool,
    },
    /// The node's declaration does not fit the stored one.
    Refused {
        /// The error that it gave.
        refusal: &'a str,
    },
}

/// A subscription as the journal has it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Subscription {
    /// Its id in the journal.
    pub id: i64,
    /// The name that it began with, which stays in its instance ids.
    pub first_name: String,
    /// How often it has been reset. From the first time on, this is in its instance ids too.
    pub resets: i64,
    /// The address of each lane's stream.
    pub streams: Vec<String>,
    /// What it means.
    pub declaration: Declaration,
}

/// A job that may hold leases.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Holder {
    /// One job's own, so that two nodes of one name still exclude each other.
    pub id: Uuid,
    /// The name that its operator knows it by.
    pub node: String,
}

/// What one lease covers, and one checkpoint describes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ShareId {
    /// The subscription's id in the journal.
    pub subscription: i64,
    /// The share's number in it.
    pub number: i32,
}

/// One tenure of a lease. The journal takes a share's writes only under the latest.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Fence {
    /// What the lease covers.
    pub share: ShareId,
    /// It rises each time that the lease is taken.
    pub token: i64,
    /// A journal that has gone back gives out its tokens again, so the token alone would not tell two nodes apart.
    pub holder: Uuid,
}

/// What a transaction is opened for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// The journal's own statements, which are short.
    Journal,
    /// Users' statements, which may be slow, and so never get the last connection.
    Steps,
}

/// What shows that the journal still has all that a term has committed.
///
/// Each commit leaves a witness, and succeeds only if those of the commits before it are there.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Witness {
    /// Its number under this token, from 1.
    pub serial: i64,
    /// The witnesses that must exist.
    pub follows: Vec<i64>,
    /// No commit will ask for a witness below this again.
    pub forget_below: Option<i64>,
}

/// Another name under which a flow has a subscription.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Relative {
    /// The trigger's `name`.
    pub name: String,
    /// Its declaration is empty if it has been reset, and its streams are if it is retired.
    pub subscription: Subscription,
    /// Whether it has ever got as far as a window.
    pub has_run: bool,
}

/// A live node, and the subscriptions of which it asks for its part.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Member {
    /// The node's job.
    pub holder: Holder,
    /// The subscriptions' ids.
    pub subscriptions: Vec<i64>,
}

/// One lease on the roster.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LeaseState {
    /// What it covers.
    pub share: ShareId,
    /// The token of its latest tenure.
    pub token: i64,
    /// `None` once it is released or has expired.
    pub holder: Option<Uuid>,
    /// The highest witness under this token; 0 if there is none.
    pub witness: i64,
    /// Whether an instance is queued for the share.
    pub has_queued: bool,
    /// Whether an operator has paused its subscription.
    pub is_paused: bool,
}

/// The nodes and the leases, from which each node works out its own part.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Roster {
    /// The nodes that have reported lately.
    pub members: Vec<Member>,
    /// In order of share.
    pub leases: Vec<LeaseState>,
}

/// What the journal has of a share when a term begins.
#[derive(Debug, Clone, Default)]
pub struct Restored {
    /// `None` before the first is written.
    pub checkpoint: Option<Checkpoint>,
    /// A fold's stored accumulators, in order of serial.
    pub segments: Vec<Segment>,
    /// No instance exists for a window that ends after this.
    pub newest_end: Option<i64>,
    /// The finished windows that a restart may build again, and that [`Store::instance`](super::Store::instance) does not find.
    pub bundled: HashMap<Uuid, Contents>,
    /// The code of a loss that an operator has accepted.
    pub accepted_loss: Option<String>,
    /// The lane whose source stopped the share.
    pub stopped_lane: Option<u16>,
}

impl Restored {
    /// Whether a window that the checkpoint has not passed has begun to run. A session's end is inclusive.
    pub fn has_run_past_checkpoint(&self, shape: &Shape) -> bool {
        let released = self
            .checkpoint
            .as_ref()
            .map_or(NO_WATERMARK, |checkpoint| checkpoint.released.watermark);
        self.newest_end
            .is_some_and(|end| end > released || (shape.is_session() && end == released))
    }
}

/// What tells whether a window has the same records as another.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Contents {
    /// How many it has.
    pub count: u64,
    /// A sum over their positions.
    pub digest: u64,
}

/// Where an instance stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum State {
    /// Its input is in the stream.
    Running,
    /// Its input is stored, and the lease's holder is to run it.
    Queued,
    /// All its steps have succeeded.
    Finished,
    /// It has failed for good, and waits for an operator.
    Parked,
}

/// The row of an instance that is written for the first time.
#[derive(Debug, Clone, Default)]
pub struct NewInstance {
    /// The version of the flow that began it.
    pub flow_version: Arc<str>,
    /// A window's key as JSON, or the caller's id.
    pub key: String,
    /// A window's start and end, in microseconds.
    pub bounds: Option<(i64, i64)>,
    /// How many records the window has.
    pub count: u64,
    /// A sum over their positions.
    pub digest: u64,
    /// Set for the run on time of a trigger with `revisions`.
    pub run: Option<Arc<super::RunWrite>>,
}

/// An instance as the journal has it.
#[derive(Debug, Clone)]
pub struct StoredInstance {
    /// Where it stands.
    pub state: State,
    /// How often it has been redriven.
    pub generation: u32,
    /// How many records its window had.
    pub count: u64,
    /// A sum over their positions.
    pub digest: u64,
    /// Its stored input, while it is queued.
    pub input: Option<Vec<u8>>,
    /// What it returned to a caller.
    pub output: Option<Vec<u8>>,
    /// Why it is parked.
    pub error: Option<String>,
    /// The numbered chunks of its log.
    pub log: Vec<(u32, Vec<u8>)>,
}

/// How an instance has ended.
#[derive(Debug, Clone)]
pub enum Outcome {
    /// All its steps have succeeded.
    Finished {
        /// What it returns, if a caller may ask for that.
        output: Option<Vec<u8>>,
    },
    /// `input` is absent when it is stored already.
    Parked {
        /// What a redrive begins from.
        input: Option<Vec<u8>>,
        /// Why it failed.
        error: String,
    },
}

/// A row of the outbox.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct OutboxEvent {
    /// Where it is to be sent.
    pub name: String,
    /// Its JSON, with its [stamp](flowx_engine::chain::with_stamp) once it is stored.
    pub payload: String,
}

/// Events of one name that were published together, and may yet be lost by their destination.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Sent {
    /// Where they were sent.
    pub name: String,
    /// The sequence number of the first.
    pub first: i64,
    /// What their destination needs to tell whether it still has them.
    pub receipt: String,
}

/// One instance's part of a commit.
#[derive(Debug, Clone)]
pub struct InstanceWrite {
    /// The instance's id.
    pub id: Uuid,
    /// Set on its first write, which a term makes only if it knows that there has been none.
    pub create: Option<NewInstance>,
    /// The commit fails if this number is taken.
    pub chunk: (u32, Vec<u8>),
    /// The events that it emits.
    pub events: Vec<OutboxEvent>,
    /// What their stamps say of it.
    pub run: EmittingRun,
    /// The rows that it sends to sinks.
    pub parcels: Vec<super::Parcel>,
    /// Set on its last write.
    pub outcome: Option<Outcome>,
}

/// What one fenced commit writes.
#[derive(Clone, Copy)]
pub enum Writes<'a> {
    /// Adds to the logs of several instances.
    Instances(&'a [&'a InstanceWrite]),
    /// Also clears the record of a stop and the acceptance of a loss. That of the merge deletes the partials that it has passed.
    Checkpoint {
        /// What replaces the share's checkpoint.
        checkpoint: &'a Checkpoint,
        /// How a fold's accumulators have changed with it.
        snapshot: &'a Snapshot,
    },
    /// Stores what a deploy has changed.
    Declaration {
        /// The address of each lane's stream.
        streams: &'a [String],
        /// What the subscription means.
        declaration: &'a Declaration,
    },
    /// Adds events that belong to no instance.
    Events(&'a [OutboxEvent]),
    /// Marks the events up to the sequence number `last`, and keeps their receipts.
    Relayed {
        /// The sequence number of the last event that was published.
        last: i64,
        /// One for each name whose destination gives receipts.
        receipts: &'a [Sent],
    },
    /// Marks these events, and all later ones of their name, as not relayed.
    Lost(&'a Sent),
    /// Stores how an epoch of a sink stands.
    Epoch(super::EpochWrite<'a>),
    /// Numbers early runs, before they begin.
    EarlyRuns(&'a [super::RunWrite]),
    /// Queues corrections, or recomputed windows.
    Revisions(&'a super::RevisionWrite),
    /// Stores how far a repair has come.
    Repair(&'a super::RepairWrite),
    /// Only the witness.
    Nothing,
    /// Records why the share has stopped, until its next checkpoint.
    Stopped {
        /// The error's stable code.
        code: &'a str,
        /// The error's message.
        message: &'a str,
        /// The lane whose source stopped it.
        lane: Option<u16>,
        /// The record on which its fold failed.
        record: Option<Position>,
    },
}
