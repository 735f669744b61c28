//! The sample's tests: its flow in the test kit, and its binary against real servers.

#![allow(clippy::unwrap_used, reason = "helpers of tests fail by panicking")]

mod commands;
mod faults;
mod fleet;
mod flow;
mod process;
