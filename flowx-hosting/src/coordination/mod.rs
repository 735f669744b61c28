//! Decides which node serves which share, through the journal alone.
//!
//! A job's one [`steward`] renews its leases and reads who holds what. From that roster every node
//! works out the same [`levelling`]. Each subscription's [`supervisor`] then begins and ends a
//! [`tenure`] for each share that falls to this node.

mod declaration;
mod levelling;
mod siblings;
mod steward;
mod supervisor;
mod tenure;

use std::time::Duration;

pub(crate) use declaration::{
    SUCCESSOR, Statics, check_cutover, check_finishing, declare, repeats_history, to_store,
};
pub(crate) use siblings::Siblings;
pub(crate) use steward::Steward;
pub(crate) use tenure::Tenure;

/// How long the last writes of an ending share or job may take.
///
/// Without them its leases simply expire, so the longer those last, the longer it is worth waiting.
fn farewell(lease_ttl: Duration) -> Duration {
    (lease_ttl / 5).clamp(Duration::from_secs(2), Duration::from_secs(30))
}
