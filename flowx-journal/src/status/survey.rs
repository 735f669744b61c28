//! The journal's rows from which a status is composed. Times are microseconds by the database's clock.

use flowx::Uuid;
use flowx_engine::windowing::Checkpoint;

use super::report::{Halt, Outline, Report};

/// The rows that a status is made of. Times are microseconds by the database's clock.
#[derive(Clone, Default)]
pub struct Survey {
    /// When the rows were read.
    pub now: i64,
    /// The journal did not answer, so these rows are old, or there are none.
    pub is_stale: bool,
    /// The live ones. Of two that report one share, the first is believed.
    pub nodes: Vec<NodeRow>,
    /// Every subscription that is not retired.
    pub subscriptions: Vec<SubscriptionRow>,
    /// The others that feed those, at any depth.
    pub upstream: Vec<SubscriptionRow>,
}

/// A node on the roster.
#[derive(Clone, Default)]
pub struct NodeRow {
    /// The id of its job.
    pub holder: Uuid,
    /// The name that its operator knows it by.
    pub name: String,
    /// When it last reported.
    pub renewed_at: i64,
    /// The subscriptions of which it asks for its part.
    pub offers: Vec<i64>,
    /// What it reported of each subscription.
    pub reports: Vec<Report>,
    /// It is the node that composes, so its reports are newer than any lease.
    pub is_local: bool,
}

/// A subscription, with the counts of its instances and events.
#[derive(Clone, Default)]
pub struct SubscriptionRow {
    /// Its id in the journal.
    pub id: i64,
    /// What the last accepted deploy declared.
    pub outline: Outline,
    /// When an operator paused it.
    pub paused_at: Option<i64>,
    /// It has been reset, and no host has begun it anew.
    pub is_reset: bool,
    /// The last deploy, if that was refused.
    pub refusal: Option<Halt>,
    /// What stopped it on the node that composes.
    pub local_stop: Option<Halt>,
    /// Its shares, in order of number.
    pub shares: Vec<ShareRow>,
    /// How many instances are queued.
    pub queued: u64,
    /// How many instances are parked.
    pub parked: u64,
    /// How many emitted events have not been relayed.
    pub unsent: u64,
    /// Its latest repair, if that came from upstream and was refused.
    pub refused_repair: Option<i64>,
    /// The sinks for which it has rows in the journal.
    pub sinks: Vec<super::SinkStatus>,
    /// The feeds that it reads.
    pub feeds: Vec<super::FeedStatus>,
    /// For how many seconds this node has failed to find its partitions.
    pub searching: Option<f64>,
    /// Ends of windows that a fold's lanes have stored for its merge, the first among them.
    pub partial_ends: Vec<i64>,
}

/// What the journal has of one share.
#[derive(Clone, Default)]
pub struct ShareRow {
    /// The share's number.
    pub number: i32,
    /// `None` once it is released.
    pub lease: Option<LeaseRow>,
    /// Its checkpoint, once it has one.
    pub checkpoint: Option<Checkpoint>,
    /// When that was written.
    pub written_at: Option<i64>,
    /// Why it has stopped, if it has.
    pub stop: Option<Halt>,
    /// Whether an operator has accepted the loss that stopped it.
    pub is_loss_accepted: bool,
}

/// A lease that a node holds, or held until it expired.
#[derive(Clone)]
pub struct LeaseRow {
    /// The id of that node's job.
    pub holder: Uuid,
    /// The node's name.
    pub node: String,
    /// When the lease ends, unless it is renewed.
    pub expires_at: i64,
}
