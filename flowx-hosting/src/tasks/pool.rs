//! The threads that poll users' tasks: as many as there are cores, and one more for each that is held.
//!
//! A thread is *held* once a poll of its has outlasted a tick of the watchdog. The pool keeps these invariants:
//!
//! - No more threads begin polls at once than there are cores, so quick tasks cost few threads and little memory.
//! - While a task waits in the queue, either a thread is on its way to it or the watchdog is ticking.
//! - The thread that slept last is woken first, so the others can end.

use std::cell::Cell;
use std::collections::VecDeque;
use std::num::NonZero;
use std::sync::{Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use async_task::Runnable;

const TICK: Duration = Duration::from_millis(1);
/// A thread ends after it has had nothing to do for this long.
const KEEP_ALIVE: Duration = Duration::from_secs(10);
const MAX_THREADS: usize = 16_384;

thread_local! {
    static IS_IN_POOL: Cell<bool> = const { Cell::new(false) };
}

pub(crate) struct Pool {
    cores: usize,
    state: Mutex<State>,
    /// Wakes the watchdog.
    is_waited_for: Condvar,
}

#[derive(Default)]
struct State {
    queue: VecDeque<Runnable>,
    threads: usize,
    /// In the order in which they fell asleep.
    sleeping: Vec<Thread>,
    /// How many threads have been woken or started, and have not yet looked at the queue.
    coming: usize,
    /// How many threads are in a poll that began since the last tick.
    polling: usize,
    ticks: u64,
    is_watched: bool,
}

impl Pool {
    /// The one pool of the process.
    pub fn shared() -> Result<&'static Self, &'static std::io::Error> {
        static POOL: OnceLock<Pool> = OnceLock::new();
        static WATCHDOG: OnceLock<std::io::Result<()>> = OnceLock::new();
        let pool = POOL.get_or_init(|| Self {
            cores: thread::available_parallelism().map_or(1, NonZero::get),
            state: Mutex::default(),
            is_waited_for: Condvar::new(),
        });
        let watchdog = WATCHDOG.get_or_init(|| start_thread("flowx-watchdog", || pool.watch()));
        watchdog.as_ref().map(|()| pool)
    }

    pub fn spawn(&'static self, body: impl Future<Output = ()> + Send + 'static) {
        let (runnable, task) = async_task::spawn(body, |runnable| self.wake(runnable));
        task.detach();
        let mut state = self.state();
        state.queue.push_back(runnable);
        self.call_thread(state);
    }

    fn wake(&'static self, runnable: Runnable) {
        let mut state = self.state();
        state.queue.push_back(runnable);
        // A task that wakes one other has mostly handed something over, and is about to wait itself.
        // Its own thread then gets to that one sooner than another thread could wake up.
        if IS_IN_POOL.get() && state.queue.len() == 1 {
            self.call_watchdog(&mut state);
        } else {
            self.call_thread(state);
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Calls a thread to the queue if a task there has none, or leaves that to the watchdog if no core is free.
    fn call_thread(&'static self, mut state: MutexGuard<'_, State>) {
        if state.queue.len() <= state.coming {
            return;
        }
        if state.coming + state.polling < self.cores {
            if let Some(sleeper) = state.sleeping.pop() {
                state.coming += 1;
                drop(state);
                return sleeper.unpark();
            }
            if state.threads < MAX_THREADS && start_thread("flowx", || self.work()).is_ok() {
                state.threads += 1;
                state.coming += 1;
                return;
            }
        }
        self.call_watchdog(&mut state);
    }

    fn call_watchdog(&self, state: &mut State) {
        if !std::mem::replace(&mut state.is_watched, true) {
            self.is_waited_for.notify_one();
        }
    }

    fn watch(&'static self) {
        loop {
            drop(
                self.is_waited_for
                    .wait_while(self.state(), |state| !state.is_watched),
            );
            thread::sleep(TICK);
            let mut state = self.state();
            state.ticks += 1;
            state.polling = 0;
            state.is_watched = !state.queue.is_empty();
            drop(state);
            (0..self.cores).for_each(|_| self.call_thread(self.state()));
        }
    }

    fn work(&'static self) {
        IS_IN_POOL.set(true);
        let mut state = self.state();
        loop {
            state.coming -= 1;
            while state.coming + state.polling < self.cores
                && let Some(runnable) = state.queue.pop_front()
            {
                let began = state.ticks;
                state.polling += 1;
                drop(state);
                // A task's panics are caught inside it. This is for one in a destructor.
                _ = std::panic::catch_unwind(|| runnable.run());
                state = self.state();
                state.polling -= usize::from(state.ticks == began);
            }
            match self.sleep(state) {
                Some(woken) => state = woken,
                None => return,
            }
        }
    }

    /// Returns once this thread is called, or `None` if it is to end.
    fn sleep<'a>(&'a self, mut state: MutexGuard<'a, State>) -> Option<MutexGuard<'a, State>> {
        let own = thread::current();
        let until = Instant::now() + KEEP_ALIVE;
        state.sleeping.push(own.clone());
        loop {
            drop(state);
            thread::park_timeout(until.saturating_duration_since(Instant::now()));
            state = self.state();
            let Some(place) = state
                .sleeping
                .iter()
                .position(|sleeper| sleeper.id() == own.id())
            else {
                return Some(state);
            };
            if Instant::now() >= until {
                state.sleeping.remove(place);
                state.threads -= 1;
                return None;
            }
        }
    }
}

fn start_thread(name: &str, body: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
    thread::Builder::new()
        .name(name.into())
        .spawn(body)
        .map(drop)
}
