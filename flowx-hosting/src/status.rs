//! How subscriptions stand, and what each is waiting for.
//!
//! A [`Status`] comes from [`Job::status`](crate::Job::status), from a [`Monitor`], or from
//! `Admin::status` with no host at all. It holds no payload, window key, secret or path, and so
//! none of the error texts of steps, side outputs and servers.

pub use flowx_journal::status::model::*;

pub use crate::observe::Monitor;
