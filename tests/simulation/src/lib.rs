//! The real engine on virtual time, under seeded faults, compared with a run without faults or with a model.
//!
//! It is a crate of its own, with no connector, so that an optimised build for many seeds is quick.

#![allow(missing_docs, reason = "only tests use this crate")]
#![allow(clippy::unwrap_used, reason = "helpers of tests fail by panicking")]
#![allow(
    clippy::type_complexity,
    reason = "a closure in a fixture reads best in place"
)]

pub mod chain;
mod chain_streams;
pub mod corrections;
mod fleet;
pub mod scenario;
pub mod single;
mod sink;
pub mod store;
mod surroundings;
pub mod ticks;
pub mod varied;
mod workload;
pub mod world;
