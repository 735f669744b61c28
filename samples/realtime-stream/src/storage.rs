//! The sample's own tables, and its side output.

use flowx::prelude::*;
use flowx_hosting::Database;
use futures_util::future::try_join_all;

pub const TABLES: &str = "
    create table if not exists telemetry_aggregate (
        window_start timestamptz primary key, window_end timestamptz not null, readings bigint not null, devices bigint not null,
        mean_c double precision, min_c double precision, max_c double precision, anomalies bigint not null, writes bigint not null
    );
    create table if not exists device_aggregate (
        device_id text, window_start timestamptz, readings bigint not null, mean_c double precision, primary key (window_start, device_id)
    );
    create table if not exists telemetry_rejected (position text primary key, reason text not null, raw bytea not null);
    create table if not exists telemetry_series (produced_until timestamptz not null)";

/// Keeps each reading that no window could take. One may come twice, so its position is the key.
pub struct RejectedReadings(pub Database);

impl SideOutput for RejectedReadings {
    async fn write(&self, rejected: &[Rejected]) -> Result<(), StepError> {
        let insert = |reading: &Rejected| {
            let row = (reading.position().to_string(), reading.reason().as_str(), reading.raw());
            self.0.execute("insert into telemetry_rejected values ($1, $2, $3) on conflict do nothing", row)
        };
        try_join_all(rejected.iter().map(insert)).await?;
        Ok(())
    }
}
