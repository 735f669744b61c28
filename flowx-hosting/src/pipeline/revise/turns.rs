//! Keeps a window's early run apart from its run on time.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use flowx::Uuid;

use crate::signals::{Signal, Signals};

#[derive(Default)]
pub(crate) struct EarlyTurns(Mutex<State>);

#[derive(Default)]
struct State {
    /// The end of the last window whose run on time has begun.
    closed_through: Option<i64>,
    begun: HashMap<Uuid, Weak<Turn>>,
}

/// One early run, from before it is numbered until it has ended.
#[derive(Default)]
pub(super) struct Turn {
    pub superseded: Signals,
    /// Held while the run is being numbered, and while it runs. Look at `superseded` after taking it.
    pub busy: tokio::sync::Mutex<()>,
}

impl EarlyTurns {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `None` if the window, which ends at `end`, has closed.
    pub(super) fn begin(&self, window: Uuid, end: i64) -> Option<Arc<Turn>> {
        let mut state = self.state();
        if Some(end) <= state.closed_through {
            return None;
        }
        let turn = Arc::<Turn>::default();
        state.begun.retain(|_, turn| turn.strong_count() > 0);
        state.begun.insert(window, Arc::downgrade(&turn));
        Some(turn)
    }

    /// Cuts off the early run of a window that has closed, and returns once that can write no more.
    pub async fn supersede(&self, window: Uuid, end: i64) {
        let turn = {
            let mut state = self.state();
            state.closed_through = state.closed_through.max(Some(end));
            state.begun.get(&window).and_then(Weak::upgrade)
        };
        if let Some(turn) = turn {
            turn.superseded.raise(Signal::Cancel);
            drop(turn.busy.lock().await);
        }
    }
}
