//! One subscription, from its lease to its checkpoint. Data moves one way:
//!
//! [`pump`] → bounded channel → [`feed`] → [`runner`] and [`diverter`] → [`ledger`] → [`checkpointer`]
//!
//! A *session* is one tenure of the lease. After any fault it is thrown away, and the
//! [`supervisor`] builds the next from the checkpoint. A `Durable` flow is a subscription with no feed.

mod checkpointer;
mod connection;
mod declaration;
mod diverter;
mod feed;
mod ledger;
mod locate;
mod pump;
mod relay;
mod runner;
mod session;
mod signals;
mod supervisor;

use std::sync::Arc;
use std::sync::atomic::AtomicU32;

pub(crate) use declaration::{Statics, declare};
pub(crate) use diverter::ErasedSideOutput;
use flowx::__private::Registration;
pub(crate) use signals::{Signal, Signals};
use tokio::sync::{Notify, Semaphore, watch};

use crate::executor::Executable;
use crate::journal::{Declaration, Holder, Store};
use crate::source::Source;

pub(crate) struct Worker {
    pub flow: Arc<Executable>,
    pub store: Arc<dyn Store>,
    pub holder: Arc<Holder>,
    pub connections: Arc<Semaphore>,
    pub stream: Option<Stream>,
    pub until_caught_up: bool,
    pub signals: Signals,
    pub parked_in_a_row: AtomicU32,
    /// The subscription's id in the journal, once it is known.
    pub registered: watch::Sender<Option<i64>>,
    /// A caller on this node has queued an instance.
    pub submitted: Notify,
    /// A queued instance has ended.
    pub settled: Notify,
}

pub(crate) struct Stream {
    pub registration: Arc<Registration>,
    pub source: Arc<dyn Source>,
    pub side_output: Arc<dyn ErasedSideOutput>,
    pub declaration: Declaration,
    pub statics: Arc<Statics>,
}

impl Worker {
    fn key(&self) -> &str {
        self.stream.as_ref().map_or("", |stream| self.flow.config.key(stream.registration.trigger.source))
    }
}
