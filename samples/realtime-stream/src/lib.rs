//! Aggregates device telemetry by the minute. Read [`telemetry`] first: it is the whole main job.

#![allow(missing_docs)]

pub mod archive;
pub mod corrected;
pub mod fleet;
pub mod per_device;
pub mod storage;
pub mod telemetry;

pub fn manifest() -> flowx::Manifest {
    flowx::Manifest::new()
        .flow(telemetry::aggregate_telemetry)
        .flow(per_device::aggregate_per_device)
        .flow(corrected::correct_per_device)
        .flow(archive::archive_per_device)
        .flow(fleet::aggregate_fleet)
}
