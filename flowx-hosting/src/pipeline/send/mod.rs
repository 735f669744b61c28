//! What leaves a share: diverted records for the side output, emitted events for their streams, and rows for sinks.

mod diverter;
mod relay;
mod shipper;
mod shipping;

use std::sync::Arc;
use std::time::Duration;

pub(super) use diverter::Diverter;
use relay::Relay;
use shipping::Shipping;
use tokio::time::{Instant, timeout_at};

use super::term::Term;
use crate::fault::{Fault, Tasks};
use crate::signals::Signal;

/// The longest that a shutdown waits for the outbox. The next holder of the lease sends the rest.
const LAST_CHANCE: Duration = Duration::from_secs(2);

/// The tasks that empty a share's outbox.
pub(super) struct Senders {
    term: Arc<Term>,
    relay: Arc<Relay>,
    shipping: Arc<Shipping>,
}

impl Senders {
    pub fn spawn(term: &Arc<Term>, tasks: &mut Tasks) -> Self {
        let relay = Arc::new(Relay::new(term.clone()));
        let shipping = Arc::new(Shipping::new(term.clone()));
        let threads = &term.worker.flow.threads;
        tasks.add(threads.spawn(relay.clone().run()));
        tasks.add(threads.spawn(shipping.clone().run()));
        Self {
            term: term.clone(),
            relay,
            shipping,
        }
    }

    /// Gives the outbox what is left of a shutdown's time.
    pub async fn send_until(&self, deadline: Instant) -> Result<(), Fault> {
        let deadline = deadline.min(Instant::now() + LAST_CHANCE);
        timeout_at(deadline, self.finish()).await.unwrap_or(Ok(()))
    }

    /// Sends everything, unless a shutdown comes first.
    pub async fn send_all(&self) -> Result<(), Fault> {
        tokio::select! {
            biased;
            finished = self.finish() => finished,
            () = self.term.held.signals.reached(Signal::Shutdown) => Ok(()),
        }
    }

    async fn finish(&self) -> Result<(), Fault> {
        futures_util::future::try_join(self.relay.drain(), self.shipping.finish())
            .await
            .map(drop)
    }
}
