//! Works out the share's frontier, for the flows that read its events.

use std::time::Duration;

use flowx_engine::chain::{NO_FRONTIER, Promise};
use flowx_engine::trigger::StartAt;
use flowx_engine::windowing::END_OF_TIME;
use tokio::time::Instant;

use super::Driver;

/// How far the frontier may be behind the windows.
const DELAY: Duration = Duration::from_millis(10);

pub(super) struct Promising {
    /// When to work it out again; `None` while nothing has happened.
    pub due: Option<Instant>,
    delay: Duration,
}

impl Promising {
    pub fn new() -> Self {
        Self {
            due: None,
            delay: DELAY,
        }
    }

    pub fn note_progress(&mut self) {
        self.due.get_or_insert_with(|| Instant::now() + self.delay);
    }
}

impl Driver<'_> {
    /// Gives the outbox the earliest start of any window that is open, unfinished or still to come.
    pub(super) fn promise(&mut self) {
        self.promising.due = None;
        if !self.term.makes_promises() {
            return;
        }
        let began = Instant::now();
        let prospect = self.scan.prospect();
        // It takes long among many sessions, and should take a small share of the time.
        self.promising.delay = DELAY.max(began.elapsed() * 50);
        let frontier = prospect
            .earliest_start
            .min(self.in_flight.earliest_start().unwrap_or(END_OF_TIME))
            .min(self.frontier_for_corrections().unwrap_or(END_OF_TIME));
        let before = self.term.outbox.frontier();
        if frontier <= before {
            return;
        }
        // Where records are missing there may be no window at all to be marked, so the holes are passed on as they are.
        let mut holes = self
            .following
            .upstreams
            .holes(&self.stream.registration.trigger);
        let follows_another = before == NO_FRONTIER
            && matches!(self.stream.registration.trigger.start, StartAt::After(_));
        if let Some(until) = prospect.partial_until.filter(|_| !follows_another) {
            holes.add(before..frontier.min(until.saturating_add(1)));
        }
        self.term.outbox.promise(&Promise {
            frontier,
            holes,
            cut: prospect.cut,
            ..Promise::default()
        });
    }
}
