//! The journal's rows from which a status is composed. Times are microseconds by the database's clock.

use flowx::Uuid;
use flowx_engine::windowing::Checkpoint;

use super::report::{Halt, Outline, Report};

#[derive(Clone, Default)]
pub struct Survey {
    pub now: i64,
    /// The journal did not answer, so these rows are old, or there are none.
    pub is_stale: bool,
    /// The live ones. Of two that report one share, the first is believed.
    pub nodes: Vec<NodeRow>,
    pub subscriptions: Vec<SubscriptionRow>,
}

#[derive(Clone, Default)]
pub struct NodeRow {
    pub holder: Uuid,
    pub name: String,
    pub renewed_at: i64,
    /// The subscriptions of which it asks for its part.
    pub offers: Vec<i64>,
    pub reports: Vec<Report>,
    /// It is the node that composes, so its reports are newer than any lease.
    pub is_local: bool,
}

#[derive(Clone, Default)]
pub struct SubscriptionRow {
    pub id: i64,
    pub outline: Outline,
    pub paused_at: Option<i64>,
    /// It has been reset, and no host has begun it anew.
    pub is_reset: bool,
    /// The last deploy, if that was refused.
    pub refusal: Option<Halt>,
    /// What stopped it on the node that composes.
    pub local_stop: Option<Halt>,
    pub shares: Vec<ShareRow>,
    pub queued: u64,
    pub parked: u64,
    pub unsent: u64,
    /// Ends of windows that a fold's lanes have stored for its merge, the first among them.
    pub partial_ends: Vec<i64>,
}

#[derive(Clone, Default)]
pub struct ShareRow {
    pub number: i32,
    /// `None` once it is released.
    pub lease: Option<LeaseRow>,
    pub checkpoint: Option<Checkpoint>,
    pub written_at: Option<i64>,
    pub stop: Option<Halt>,
    pub is_loss_accepted: bool,
}

#[derive(Clone)]
pub struct LeaseRow {
    pub holder: Uuid,
    pub node: String,
    pub expires_at: i64,
}
