//! The sample's own tables, and its side output.

use flowx::FlowDefinition;
use flowx::prelude::*;
use flowx_hosting::Database;

use crate::fleet::aggregate_fleet;

pub const TABLES: &str = "
    create table if not exists telemetry_aggregate (
        window_start timestamptz primary key, window_end timestamptz not null, readings bigint not null, devices bigint not null,
        mean_c double precision, min_c double precision, max_c double precision, anomalies bigint not null, writes bigint not null
    );
    create table if not exists device_aggregate (
        device_id text, window_start timestamptz, readings bigint not null, mean_c double precision, primary key (window_start, device_id)
    );
    create table if not exists telemetry_rejected (position text primary key, reason text not null, raw bytea not null);
    create table if not exists fleet_aggregate (
        window_start timestamptz primary key, readings bigint not null,
        mean_c double precision, min_c double precision, max_c double precision, writes bigint not null
    );
    create table if not exists fleet_rejected (lane bigint, position text, reason text not null, raw bytea not null, primary key (lane, position));
    create table if not exists telemetry_series (produced_until timestamptz not null)";

const KEEP: &str = "insert into telemetry_rejected values ($1, $2, $3) on conflict do nothing";
const KEEP_OF_FLEET: &str =
    "insert into fleet_rejected values ($1, $2, $3, $4) on conflict do nothing";

/// Keeps each reading that no window could take. One may come twice, so its place in the stream is the key.
pub struct RejectedReadings(pub Database);

impl SideOutput for RejectedReadings {
    async fn write(&self, rejected: &[Rejected]) -> Result<(), StepError> {
        // One after another, since statements that run at once would each take a connection.
        for reading in rejected {
            let position = reading.position().to_string();
            let reason = reading.reason().as_str();
            let raw = reading.raw();
            if reading.subscription().starts_with(aggregate_fleet::ID) {
                let row = (reading.position().lane(), position, reason, raw);
                self.0.execute(KEEP_OF_FLEET, row).await?;
            } else {
                self.0.execute(KEEP, (position, reason, raw)).await?;
            }
        }
        Ok(())
    }
}
