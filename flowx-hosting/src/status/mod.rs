//! How subscriptions stand, and what each is waiting for.
//!
//! A [`Status`] comes from [`Job::status`](crate::Job::status), from a [`Monitor`], or from
//! `Admin::status` with no host at all. It holds no payload, window key, secret or path, and so
//! none of the error texts of steps, side outputs and servers.

// Sessions keep a `gauge` up to date. A `report` is a reading of it, which the steward stores with
// its heartbeat. A `survey` is the journal's rows with those reports, and `compose` makes the
// status of it, with sentences from `faults` and `progress`.
mod compose;
mod faults;
mod gauge;
mod model;
mod monitor;
mod placement;
mod progress;
pub(crate) mod report;
pub(crate) mod survey;

pub(crate) use compose::compose;
pub(crate) use faults::argument;
pub(crate) use gauge::{Gauge, LaneGauge, ShareGauge};
pub use model::*;
pub use monitor::Monitor;
pub(crate) use monitor::Watched;
