//! How subscriptions stand, and what each is waiting for.
//!
//! A [`Status`] comes from [`Job::status`](crate::Job::status), from a [`Monitor`], or from
//! `Admin::status` with no host at all. It holds no payload, window key, secret or path, and so
//! none of the error texts of steps, side outputs and servers.

mod model;
mod monitor;

pub use model::*;
pub use monitor::Monitor;
pub(crate) use monitor::Watched;
