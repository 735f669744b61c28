//! The subscriptions of one job, which enter the journal together.
//!
//! None runs a window before all have entered. Otherwise a flow's second trigger would find history that the
//! first had just made, and a flow downstream would close a window before it knew of all that feed it.

use flowx_journal::status::report::Outline;
use tokio::sync::Semaphore;

use crate::signals::{Signal, Signals};

pub(crate) struct Siblings {
    pub outlines: Vec<Outline>,
    /// One permit for each that has been accepted or refused.
    entered: Semaphore,
    /// For each, whether it has ended on this node.
    ended: Vec<Signals>,
}

impl Siblings {
    pub fn new(outlines: Vec<Outline>) -> Self {
        let ended = outlines.iter().map(|_| Signals::default()).collect();
        Self {
            outlines,
            entered: Semaphore::new(0),
            ended,
        }
    }

    pub(super) async fn enter_and_wait(&self) {
        self.entered.add_permits(1);
        _ = self.entered.acquire_many(self.outlines.len() as u32).await;
    }

    /// Waits until those that emit to this one's streams have ended. A job that only catches up would otherwise miss their events.
    pub(super) async fn wait_for_feeders(&self, own: &Outline) {
        for (outline, ended) in self.outlines.iter().zip(&self.ended) {
            if own
                .inputs
                .iter()
                .any(|input| outline.emits.contains(&input.port))
            {
                ended.reached(Signal::Shutdown).await;
            }
        }
    }

    pub fn note_end(&self, name: &str) {
        let all = self.outlines.iter().zip(&self.ended);
        all.filter(|(outline, _)| outline.name == name)
            .for_each(|(_, ended)| ended.raise(Signal::Shutdown));
    }
}
