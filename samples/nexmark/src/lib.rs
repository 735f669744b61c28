//! Seven queries of Nexmark, a benchmark about an online auction. Each sends its rows to the sink `results`.
//!
//! `scripts/bench --peers nexmark` runs them from Kafka to Kafka, beside the same queries in Flink.

#![allow(missing_docs, reason = "a sample's items speak for themselves")]

pub mod events;
pub mod per_bid;
pub mod windowed;
