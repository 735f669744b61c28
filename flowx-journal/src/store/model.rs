//! What a journal stores.

use std::collections::BTreeMap;
use std::sync::Arc;

use flowx_engine::windowing::{Checkpoint, NO_WATERMARK, Segment, Snapshot};
use flowx_spec::Shape;
use uuid::Uuid;

/// A trigger's meaning and the digests of its static inputs, by field.
pub type Declaration = BTreeMap<String, String>;

pub struct Registering<'a> {
    pub flow: &'a str,
    /// Empty for the queue of a `Durable` flow.
    pub name: &'a str,
    pub renamed_from: Option<&'a str>,
    /// The key of each lane's stream.
    pub streams: &'a [String],
    pub declaration: &'a Declaration,
    /// The numbers of its shares, in order.
    pub shares: &'a [i32],
}

/// What became of a node's start, as JSON for a status.
#[derive(Clone, Copy)]
pub enum Deploy<'a> {
    Accepted { outline: &'a str },
    Refused { refusal: &'a str },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Subscription {
    pub id: i64,
    /// The name that it began with, which stays in its instance ids.
    pub first_name: String,
    /// How often it has been reset. From the first time on, this is in its instance ids too.
    pub resets: i64,
    pub streams: Vec<String>,
    pub declaration: Declaration,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Holder {
    /// One job's own, so that two nodes of one name still exclude each other.
    pub id: Uuid,
    pub node: String,
}

/// What one lease covers, and one checkpoint describes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ShareId {
    pub subscription: i64,
    pub number: i32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Fence {
    pub share: ShareId,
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
    pub name: String,
    /// Its declaration is empty if it has been reset, and its streams are if it is retired.
    pub subscription: Subscription,
    /// Whether it has ever got as far as a window.
    pub has_run: bool,
}

/// A live node, and the subscriptions of which it asks for its part.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Member {
    pub holder: Holder,
    pub subscriptions: Vec<i64>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LeaseState {
    pub share: ShareId,
    pub token: i64,
    /// `None` once it is released or has expired.
    pub holder: Option<Uuid>,
    /// The highest witness under this token; 0 if there is none.
    pub witness: i64,
    pub has_queued: bool,
    pub is_paused: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Roster {
    pub members: Vec<Member>,
    /// In order of share.
    pub leases: Vec<LeaseState>,
}

#[derive(Debug, Clone, Default)]
pub struct Restored {
    pub checkpoint: Option<Checkpoint>,
    pub segments: Vec<Segment>,
    /// No instance exists for a window that ends after this.
    pub newest_end: Option<i64>,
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

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum State {
    /// Its input is in the stream.
    Running,
    /// Its input is stored, and the lease's holder is to run it.
    Queued,
    Finished,
    Parked,
}

#[derive(Debug, Clone, Default)]
pub struct NewInstance {
    pub flow_version: Arc<str>,
    /// A window's key as JSON, or the caller's id.
    pub key: String,
    pub bounds: Option<(i64, i64)>,
    pub count: u64,
    pub digest: u64,
}

#[derive(Debug, Clone)]
pub struct StoredInstance {
    pub state: State,
    pub generation: u32,
    pub count: u64,
    pub digest: u64,
    pub input: Option<Vec<u8>>,
    pub output: Option<Vec<u8>>,
    pub error: Option<String>,
    /// The numbered chunks of its log.
    pub log: Vec<(u32, Vec<u8>)>,
}

#[derive(Debug, Clone)]
pub enum Outcome {
    Finished {
        output: Option<Vec<u8>>,
    },
    /// `input` is absent when it is stored already.
    Parked {
        input: Option<Vec<u8>>,
        error: String,
    },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct OutboxEvent {
    pub name: String,
    pub payload: String,
}

/// Events of one name that were published together, and may yet be lost by their destination.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Sent {
    pub name: String,
    /// The sequence number of the first.
    pub first: i64,
    pub receipt: String,
}

/// One instance's part of a commit.
#[derive(Debug, Clone)]
pub struct InstanceWrite {
    pub id: Uuid,
    /// Set on its first write. The commit fails if it exists.
    pub create: Option<NewInstance>,
    /// The commit fails if this number is taken.
    pub chunk: (u32, Vec<u8>),
    pub events: Vec<OutboxEvent>,
    pub outcome: Option<Outcome>,
}

#[derive(Clone, Copy)]
pub enum Writes<'a> {
    Instances(&'a [&'a InstanceWrite]),
    /// Also clears the record of a stop and the acceptance of a loss. That of the merge deletes the partials that it has passed.
    Checkpoint {
        checkpoint: &'a Checkpoint,
        snapshot: &'a Snapshot,
    },
    Declaration {
        streams: &'a [String],
        declaration: &'a Declaration,
    },
    /// Adds events that belong to no instance.
    Events(&'a [OutboxEvent]),
    /// Marks the events up to the sequence number `last`, and keeps their receipts.
    Relayed {
        last: i64,
        receipts: &'a [Sent],
    },
    /// Marks these events, and all later ones of their name, as not relayed.
    Lost(&'a Sent),
    /// Only the witness.
    Nothing,
    Stopped {
        code: &'a str,
        message: &'a str,
        lane: Option<u16>,
    },
}
