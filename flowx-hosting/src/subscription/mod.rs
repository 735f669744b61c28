//! One share of a subscription, from its streams to its checkpoint. Data moves one way:
//!
//! [`lane_reader`] → bounded channel → [`driver`] → [`runner`] and [`diverter`] → [`ledger`] → [`checkpointer`]
//!
//! A *session* serves a share under one token of its lease. After any fault it is thrown away, and
//! the next is built from the checkpoint. The merge of a fold has a [`collector`] in place of lane readers.
//! A `Durable` flow is a subscription with no driver.

mod checkpointer;
mod collector;
mod connection;
mod cutover;
mod diverter;
mod driver;
mod inbox;
mod lane_reader;
mod ledger;
mod locate;
mod rebuild;
mod relay;
mod runner;
mod session;
mod signals;
mod worker;

pub(crate) use diverter::ErasedSideOutput;
pub(crate) use rebuild::LEFT_BEFORE_START;
pub(crate) use session::{crashed, run};
pub(crate) use signals::{Signal, Signals};
pub(crate) use worker::{Seat, Shared, Stream, Worker, user_tasks};
