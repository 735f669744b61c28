//! What a journal stores for the flows that read other flows' events.

use std::collections::BTreeMap;

use flowx_engine::chain::Promise;
use serde::{Deserialize, Serialize};

/// A stream, or the partitions of one, as a subscription emits to it or reads it.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Port {
    /// Its [address](super::StreamAddress), without the number of a partition.
    pub stream: String,
    /// How many partitions it has; `None` for one stream.
    pub partitions: Option<u16>,
}

/// How many events one share has emitted to one stream. A stored format.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counter {
    /// The origin in their stamps.
    pub origin: i64,
    /// The number of the last.
    pub count: u64,
    /// When the first was emitted, in microseconds by its node's clock.
    pub since: i64,
}

/// What a share has emitted, and what it promises of the rest.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Progress {
    /// By the address of each stream, with the number of its partition.
    pub counters: BTreeMap<String, Counter>,
    /// It holds for a reader that has all those events.
    pub promise: Promise,
}

/// One share that emits to a stream.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Upstream {
    /// The stream.
    pub port: Port,
    /// What starts the instances that emit.
    pub emitter: Emitter,
    /// How far it has come.
    pub progress: Progress,
    /// Whether its outbox has events that are not yet relayed.
    pub has_unsent: bool,
    /// Whether it has relayed events and has no receipt, so that it could not tell if their stream lost them.
    pub lacks_receipts: bool,
}

/// The kinds of subscription that emit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Emitter {
    /// A trigger, whose frontier follows its windows.
    Windows,
    /// A trigger that has been taken over, or whose flow has dropped the event. Its last events are still waited for.
    Ended,
    /// A trigger that nothing serves any more. Only those of its events that are in the stream are waited for.
    Retired,
    /// A `Durable` flow or a trigger with no window, which have no frontier.
    Callers,
}
