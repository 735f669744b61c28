//! Shows how a job stands. Nothing here changes what the job does.
//!
//! A running share keeps a [`Gauge`] up to date. A report is a reading of it, which the node stores with
//! its heartbeat. The [`Monitor`] composes a status of those reports and the journal's rows, and
//! [`telemetry`] and `http` show that.

mod gauge;
#[cfg(feature = "http")]
pub(crate) mod http;
mod monitor;
mod placement;
pub(crate) mod telemetry;

pub(crate) use gauge::{Gauge, LaneGauge, ShareGauge, SlotEvent, StreamSize};
pub use monitor::Monitor;
pub(crate) use monitor::{Watched, WatchedFlow};
