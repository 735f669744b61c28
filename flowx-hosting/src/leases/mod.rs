//! Decides which node serves which share, through the journal alone.
//!
//! A job's one [`renewer`] extends its leases and reads who holds what. From that roster every node
//! works out the same [`levelling`]. Each subscription [enlists](enlist) in the journal, and its
//! [`supervisor`] then takes and leaves a [`lease`] for each share that falls to this node.

mod enlist;
mod growth;
mod handover;
mod lease;
mod levelling;
mod overlap;
mod renewer;
mod seat;
mod siblings;
mod supervisor;

use std::time::Duration;

pub(crate) use enlist::Candidate;
pub(crate) use growth::supervise_growing;
pub(crate) use renewer::LeaseRenewer;
pub(crate) use seat::Seat;
pub(crate) use siblings::Siblings;
use supervisor::supervise;

/// How long the last writes of an ending share or job may take.
///
/// Without them its leases simply expire, so the longer those last, the longer it is worth waiting.
fn last_write_timeout(lease_ttl: Duration) -> Duration {
    (lease_ttl / 5).clamp(Duration::from_secs(2), Duration::from_secs(30))
}
