//! How subscriptions stand, and what each is waiting for.
//!
//! A [`Status`] comes from [`Job::status`](crate::Job::status), from a [`Monitor`], or from
//! `Admin::status` with no host at all. It holds no payload, window key, secret or path, and so
//! none of the error texts of steps, side outputs and servers.

// A running share keeps a `gauge` up to date. A report is a reading of it, which the node stores with
// its heartbeat. The journal's crate composes a status of those reports and its own rows.
mod gauge;
mod monitor;
mod placement;

pub use flowx_journal::status::model::*;
pub(crate) use flowx_journal::status::{argument, compose, report, survey};
pub(crate) use gauge::{Gauge, LaneGauge, ShareGauge};
pub use monitor::Monitor;
pub(crate) use monitor::Watched;
