//! The state that a share's tasks have in common. A [`HeldShare`] lasts while this node holds the share, and a [`Term`] while its lease has one token.

use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use flowx::Position;
use flowx_engine::trigger::{Duty, Share};
use flowx_engine::window::WindowIds;
use tokio::sync::Notify;
use tokio::time::sleep;

use super::earlier::EarlierRuns;
use super::revise::Revising;
use super::worker::{ShareState, Worker};
use crate::executor::{Committer, Outbox};
use crate::fault::Fault;
use crate::journal::{Fence, Subscription, Writer, Writes};
use crate::observe::ShareGauge;
use crate::signals::Signals;

/// The pause after a sender's round.
pub(super) const LINGER: Duration = Duration::from_millis(50);
/// While the reader is behind, throughput counts for more than latency.
const LINGER_IN_A_BACKLOG: Duration = Duration::from_millis(250);

/// A share that this node holds. It outlasts any one term.
pub(crate) struct HeldShare {
    pub worker: Arc<Worker>,
    /// Its index among the worker's shares.
    index: usize,
    /// The job's signals reach a term through these, as does a move to another node.
    pub signals: Signals,
    /// The lane whose source stopped it.
    pub failed_lane: OnceLock<u16>,
    /// The record on which its fold failed.
    pub failed_record: OnceLock<Position>,
    /// The roster does not show what the term has committed.
    pub doubt: Notify,
}

impl HeldShare {
    pub fn new(worker: Arc<Worker>, index: usize) -> Self {
        Self {
            worker,
            index,
            signals: Signals::default(),
            failed_lane: OnceLock::new(),
            failed_record: OnceLock::new(),
            doubt: Notify::new(),
        }
    }

    pub fn state(&self) -> &ShareState {
        &self.worker.shares[self.index]
    }

    pub fn share(&self) -> &Share {
        &self.state().share
    }

    pub fn gauge(&self) -> &ShareGauge {
        &self.state().gauge
    }

    /// What the log calls it.
    pub fn label(&self) -> String {
        let label = &self.worker.flow.label;
        match self.share() {
            _ if self.worker.shares.len() == 1 => label.clone(),
            Share {
                duty: Duty::Merge, ..
            } => format!("{label} (merge)"),
            Share { number, .. } => format!("{label} (partition {number})"),
        }
    }
}

/// A share being served under one token of its lease.
pub(crate) struct Term {
    pub worker: Arc<Worker>,
    pub held: Arc<HeldShare>,
    /// As the journal had it when the term began.
    pub subscription: Subscription,
    pub ids: WindowIds,
    pub fence: Fence,
    pub writer: Arc<Writer>,
    pub committer: Committer,
    pub outbox: Arc<Outbox>,
    pub earlier: EarlierRuns,
    pub(super) revising: Revising,
}

impl Term {
    /// Whether a flow downstream could be waiting for this share's windows.
    pub fn makes_promises(&self) -> bool {
        let outline = &self.worker.gauge.outline;
        self.held.share().duty != Duty::Contribute && !outline.emits.is_empty() && !outline.has_cuts
    }

    /// Pauses after a round of the relay or of promises, so that one commit serves much.
    pub async fn linger(&self) {
        let pause = if self.committer.is_gathering() {
            LINGER_IN_A_BACKLOG
        } else {
            LINGER
        };
        sleep(pause).await;
    }

    pub async fn store_promise(&self) -> Result<(), Fault> {
        let _permit = self.worker.journal().await;
        Ok(self.outbox.store_promise().await?)
    }

    /// Tells the flows downstream that a window's events are missing or partial, before the checkpoint can pass it.
    pub async fn store_hole(&self, window: Range<i64>) -> Result<(), Fault> {
        // A session of one instant ends where it starts.
        let hole = window.start..window.end.max(window.start + 1);
        if !self.makes_promises() || self.outbox.add_hole(hole) {
            return Ok(());
        }
        self.store_promise().await
    }

    pub async fn write(&self, writes: Writes<'_>) -> Result<(), Fault> {
        let _permit = self.worker.journal().await;
        Ok(self.writer.write(writes).await?)
    }
}
