//! Decides which node serves which share, through the journal alone.
//!
//! A job's one [`steward`] renews its leases and reads who holds what. From that roster every node
//! works out the same [`levelling`]. Each subscription's [`supervisor`] then begins and ends a
//! [`tenure`] for each share that falls to this node.

mod declaration;
mod levelling;
mod steward;
mod supervisor;
mod tenure;

pub(crate) use declaration::{Statics, declare};
pub(crate) use steward::Steward;
pub(crate) use tenure::Tenure;

/// How long the last writes of an ending share or job may take. Without them its leases simply expire.
const FAREWELL: std::time::Duration = std::time::Duration::from_secs(2);
