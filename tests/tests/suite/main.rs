//! The engine's tests, in one binary so that they link once.

#![allow(clippy::unwrap_used, reason = "helpers of tests fail by panicking")]
#![allow(
    clippy::type_complexity,
    reason = "a closure in a fixture reads best in place"
)]

mod accumulators;
mod blocking;
mod bounded_memory;
mod bundles;
mod chains;
mod changed_rules;
mod clocks;
mod cluster;
mod connections;
mod connectors;
mod cutover;
mod cuts;
mod decoding;
mod deploys;
mod dynamic;
mod events;
mod fold_changes;
mod folds;
mod formats;
mod history;
mod holes;
mod inputs;
mod job;
mod joins;
mod journal_connections;
mod journal_rewinds;
mod kafka;
mod keys_and_zones;
mod language;
mod large_entries;
mod layout;
mod lifecycle;
mod loss;
mod monitoring;
mod named_connections;
mod page_parser;
mod partitions;
mod postgres_hosts;
mod postgres_topologies;
mod readers;
mod replicas;
mod revisions;
mod sentinel;
mod side_outputs;
mod sinks;
mod sources;
mod startup;
mod status;
mod steps;
mod stores;
mod stream_rewinds;
mod support;
mod transactions;
mod windower;
mod windows;
