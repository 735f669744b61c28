//! What a journal stores.

use std::collections::BTreeMap;

use flowx::__private::{Checkpoint, Segment, Snapshot};
use uuid::Uuid;

/// A trigger's meaning and the digests of its static inputs, by field.
pub type Declaration = BTreeMap<String, String>;

pub struct Registering<'a> {
    pub flow: &'a str,
    /// Empty for the queue of a `Durable` flow.
    pub name: &'a str,
    pub renamed_from: Option<&'a str>,
    pub stream: &'a str,
    pub declaration: &'a Declaration,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Subscription {
    pub id: i64,
    /// The name that it began with, which stays in its instance ids.
    pub first_name: String,
    pub stream: String,
    pub declaration: Declaration,
}

pub struct Holder {
    /// One job's own, so that two nodes of one name still exclude each other.
    pub id: Uuid,
    pub node: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Fence {
    pub subscription: i64,
    pub token: i64,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Lease {
    Granted(Fence),
    HeldBy(String),
}

#[derive(Debug, Clone, Default)]
pub struct Restored {
    pub checkpoint: Option<Checkpoint>,
    pub segments: Vec<Segment>,
    /// No instance exists for a window that ends after this.
    pub newest_end: Option<i64>,
    /// The code of a loss that an operator has accepted.
    pub accepted_loss: Option<String>,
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
    pub flow_version: &'static str,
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
    /// Also clears the record of a stop; with `rebased`, the acceptance of a loss too.
    Checkpoint {
        checkpoint: &'a Checkpoint,
        snapshot: &'a Snapshot,
        rebased: bool,
    },
    Declaration {
        stream: &'a str,
        declaration: &'a Declaration,
    },
    /// Marks the events up to this sequence number.
    Relayed(i64),
    Stopped {
        code: &'a str,
        message: &'a str,
    },
}
