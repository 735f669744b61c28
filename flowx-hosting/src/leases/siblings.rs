//! The subscriptions of one job, which enter the journal together.
//!
//! None runs a window before all have entered. Otherwise a flow's second trigger would find history that the
//! first had just made, and a flow downstream would close a window before it knew of all that feed it.

use std::sync::{Mutex, MutexGuard, PoisonError};

use flowx_journal::status::report::Outline;
use tokio::sync::Notify;

pub(crate) struct Siblings {
    pub outlines: Vec<Outline>,
    /// One for each outline.
    stages: Mutex<Vec<Stage>>,
    changed: Notify,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Starting,
    /// It cannot enter until its stream is found. Only those that it feeds wait for that.
    Aside,
    /// The journal has accepted or refused it.
    Entered,
    Ended,
}

fn feeds(feeder: &Outline, reader: &Outline) -> bool {
    reader.inputs.iter().any(|input| {
        feeder
            .emits
            .iter()
            .any(|port| port.stream == input.port.stream)
    })
}

impl Siblings {
    pub fn new(outlines: Vec<Outline>) -> Self {
        Self {
            stages: Mutex::new(vec![Stage::Starting; outlines.len()]),
            outlines,
            changed: Notify::new(),
        }
    }

    fn stages(&self) -> MutexGuard<'_, Vec<Stage>> {
        self.stages.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn reach(&self, name: &str, reached: Stage) {
        for (outline, stage) in self.outlines.iter().zip(&mut *self.stages()) {
            if outline.name == name {
                *stage = reached.max(*stage);
            }
        }
        self.changed.notify_waiters();
    }

    async fn wait_until(&self, needed: impl Fn(&Outline) -> Stage) {
        loop {
            let changed = self.changed.notified();
            if self
                .outlines
                .iter()
                .zip(&*self.stages())
                .all(|(outline, stage)| *stage >= needed(outline))
            {
                return;
            }
            changed.await;
        }
    }

    pub(super) fn step_aside(&self, name: &str) {
        self.reach(name, Stage::Aside);
    }

    pub(super) async fn enter_and_wait(&self, own: &Outline) {
        self.reach(&own.name, Stage::Entered);
        self.wait_until(|other| {
            if feeds(other, own) {
                Stage::Entered
            } else {
                Stage::Aside
            }
        })
        .await;
    }

    /// Waits until those that emit to this one's streams have ended, and returns whether there are any.
    ///
    /// A job that only catches up would otherwise miss their events.
    pub(super) async fn wait_for_feeders(&self, own: &Outline) -> bool {
        self.wait_until(|other| {
            if feeds(other, own) {
                Stage::Ended
            } else {
                Stage::Starting
            }
        })
        .await;
        self.outlines.iter().any(|other| feeds(other, own))
    }

    /// Waits until those that read this one's events have ended. No flows of a job feed each other in a circle.
    pub(super) async fn wait_for_readers(&self, own: &Outline) {
        self.wait_until(|other| {
            if feeds(own, other) {
                Stage::Ended
            } else {
                Stage::Starting
            }
        })
        .await;
    }

    pub fn note_end(&self, name: &str) {
        self.reach(name, Stage::Ended);
    }
}
