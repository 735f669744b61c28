//! One share of a subscription, from its streams to its checkpoint. A record goes one way:
//!
//! [`read`] → [`drive`] → [`run`] → [`send`]
//!
//! Each of those gives the one before it nothing but room and acknowledgements. Diverted records go
//! from `drive` straight to `send`. The driver writes a [`checkpoint`] behind the work that is finished.
//! Beside the driver, [`revise`] runs windows early, and again after they have closed.
//!
//! A *term* serves a share under one token of its lease. After any fault it is thrown away, and the
//! next one [resumes](resume) from the checkpoint. A `Durable` flow is a subscription that only runs and sends.

mod checkpoint;
mod drive;
mod earlier;
mod in_flight;
mod partitions;
mod read;
mod release;
mod resume;
mod revise;
mod run;
mod scan_failure;
mod send;
mod serve;
mod spool;
mod term;
mod worker;

pub(crate) use resume::{Finish, Predecessor, Resumption};
pub(crate) use scan_failure::scan_failure;
pub(crate) use serve::serve;
pub(crate) use spool::listen;
pub(crate) use term::HeldShare;
pub(crate) use worker::{Shared, Stream, Worker, outline_of};
