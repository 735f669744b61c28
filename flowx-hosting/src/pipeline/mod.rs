//! One share of a subscription, from its streams to its checkpoint. A record goes one way:
//!
//! [`read`] → [`drive`] → [`run`] → [`checkpoint`] → [`send`]
//!
//! Each of those gives the one before it nothing but room and acknowledgements. Diverted records go
//! from `drive` straight to `send`.
//!
//! A *term* serves a share under one token of its lease. After any fault it is thrown away, and the
//! next one [resumes](resume) from the checkpoint. A `Durable` flow is a subscription that only runs and sends.

mod checkpoint;
mod drive;
mod in_flight;
mod read;
mod resume;
mod run;
mod scan_failure;
mod send;
mod serve;
mod term;
mod worker;

use flowx_engine::windowing::registration::Registration;
pub(crate) use resume::{Finish, Predecessor, Resumption};
pub(crate) use serve::serve;
pub(crate) use term::HeldShare;
pub(crate) use worker::{Shared, Stream, Worker};

use crate::Config;

/// How many of a worker's tasks may be in users' code at once.
pub(crate) fn user_tasks(registration: Option<&Registration>, config: &Config) -> usize {
    // Beside its instances, a share has its driver, its side output and its relay.
    let of_share = run::slots(registration, config) + 3;
    let Some(registration) = registration else {
        return of_share;
    };
    let readers = registration.trigger.lanes().len();
    registration.shares().len() * of_share + readers + worker::decoding_threads()
}
