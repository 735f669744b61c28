//! Makes a [`Status`] of the journal's rows.
//!
//! Each host stores a [`report`] on its subscriptions with its heartbeat. A [`survey`] is the journal's
//! rows together with those reports. [`compose`] turns a survey into a status, with a sentence from
//! `faults.rs` or `progress.rs` for what each subscription is waiting for.

pub mod chain;
mod compose;
mod faults;
mod feeds;
pub mod model;
mod progress;
pub mod report;
mod stall;
pub mod survey;

pub use compose::compose;
pub use faults::argument;
pub(crate) use model::*;
