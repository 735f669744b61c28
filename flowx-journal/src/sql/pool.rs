//! Decides who gets a connection, and when another is opened.
//!
//! sqlx's pool pings each connection as it is lent and as it is taken back, and a hung server would
//! keep its slots for good. This one only counts. Its users limit how many they ask for at once.
//!
//! When the server refuses a connection as one too many, the pool makes do with fewer for a while,
//! and leaves some for other nodes and for operators. Users' statements never take the last one
//! unless it is the only one, so that a slow step cannot hold up the renewal of a lease.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

use super::Connection;
use crate::store::Purpose;

/// A connection that has been idle for this long is closed, so that a burst leaves none behind.
const LONGEST_IDLE: Duration = Duration::from_secs(60);
/// How long the pool makes do before it asks for more again.
const MAKES_DO_FOR: Duration = Duration::from_secs(10);

pub(super) struct Pool {
    /// For a database with one writer: the queue for its one connection.
    exclusive: Option<Arc<Semaphore>>,
    state: Mutex<State>,
    returned: Notify,
}

#[derive(Default)]
struct State {
    /// The longest idle first, each with when it came back.
    idle: VecDeque<(Box<dyn Connection>, Instant)>,
    /// Those that are lent or being opened.
    lent: usize,
    lent_to_steps: usize,
    /// How many it may have, and until when.
    ceiling: Option<(usize, Instant)>,
    has_been_refused: bool,
}

impl State {
    fn open(&self) -> usize {
        self.idle.len() + self.lent
    }

    fn ceiling(&self) -> usize {
        self.ceiling
            .filter(|(_, until)| *until > Instant::now())
            .map_or(usize::MAX, |(ceiling, _)| ceiling)
    }
}

/// The right to one connection. If it still has the connection when it is dropped, that goes back to the pool.
pub(super) struct Loan {
    /// `None` if its holder is to open one.
    pub connection: Option<Box<dyn Connection>>,
    pub was_idle_for: Duration,
    /// Its holder is to open a connection for the journal and give that back, before it asks again.
    pub is_spare: bool,
    pool: Arc<Pool>,
    purpose: Purpose,
    _turn: Option<OwnedSemaphorePermit>,
}

impl Pool {
    pub fn new(is_exclusive: bool) -> Arc<Self> {
        let exclusive = is_exclusive.then(|| Arc::new(Semaphore::new(1)));
        Arc::new(Self {
            exclusive,
            state: Mutex::default(),
            returned: Notify::new(),
        })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub async fn borrow(self: &Arc<Self>, purpose: Purpose) -> Loan {
        let (purpose, turn) = match self.exclusive.clone() {
            Some(exclusive) => (Purpose::Journal, exclusive.acquire_owned().await.ok()),
            None => (purpose, None),
        };
        loop {
            let returned = self.returned.notified();
            if let Some(mut loan) = self.try_borrow(purpose) {
                loan._turn = turn;
                return loan;
            }
            // The ceiling also lapses by itself.
            _ = tokio::time::timeout(MAKES_DO_FOR, returned).await;
        }
    }

    fn try_borrow(self: &Arc<Self>, purpose: Purpose) -> Option<Loan> {
        let mut state = self.state();
        while state
            .idle
            .pop_front_if(|(_, since)| since.elapsed() > LONGEST_IDLE)
            .is_some()
        {}
        let may_open = state.open() < state.ceiling();
        let leaves_one = state.open() - state.lent_to_steps >= 2;
        let is_the_only_one = state.open() == 1 && !may_open;
        let may_take = purpose == Purpose::Journal || leaves_one || is_the_only_one;
        let idle = state.idle.pop_back_if(|_| may_take);
        if idle.is_none() && !may_open {
            return None;
        }
        // Otherwise steps could take every connection that the server allows.
        let is_spare =
            purpose == Purpose::Steps && state.open() == state.lent_to_steps && idle.is_none();
        let purpose = if is_spare { Purpose::Journal } else { purpose };
        state.lent += 1;
        state.lent_to_steps += usize::from(purpose == Purpose::Steps);
        Some(Loan {
            was_idle_for: idle
                .as_ref()
                .map_or(Duration::ZERO, |(_, since)| since.elapsed()),
            connection: idle.map(|(connection, _)| connection),
            is_spare,
            pool: self.clone(),
            purpose,
            _turn: None,
        })
    }

    pub fn close_idle(&self) {
        self.state().idle.clear();
        self.returned.notify_waiters();
    }

    /// The server has refused a connection as one too many. Returns whether the pool has any to make do with.
    pub fn make_do(&self) -> bool {
        let mut state = self.state();
        let open = state.open();
        if open == 0 {
            return false;
        }
        let ceiling = (open - open / 4).min(state.ceiling());
        state.ceiling = Some((ceiling, Instant::now() + MAKES_DO_FOR));
        if !std::mem::replace(&mut state.has_been_refused, true) {
            tracing::warn!(
                "the journal's database allows no more connections, so the job goes on with those that it has; raise the role's limit, or lower `transactions`"
            );
        }
        true
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let mut state = self.pool.state();
        let is_within_ceiling = state.open() <= state.ceiling();
        state.lent -= 1;
        state.lent_to_steps -= usize::from(self.purpose == Purpose::Steps);
        let is_last_for_journal = state.open() == state.lent_to_steps;
        let is_wanted = is_within_ceiling || is_last_for_journal;
        if let Some(connection) = self.connection.take().filter(|_| is_wanted) {
            state.idle.push_back((connection, Instant::now()));
        }
        drop(state);
        self.pool.returned.notify_waiters();
    }
}
