//! The line of transactional steps that wait for a turn, and who may take from it.
//!
//! One group at a time takes from a short line, so that groups are as large as they can be. The steps of
//! a group run one after another, each waiting for the database. So several groups take from a long line
//! side by side, until that shows their steps to be in each other's way.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use tokio::sync::{Mutex as AsyncMutex, MutexGuard, mpsc};
use tokio::time::Instant;

/// A line of this many is long.
const LONG: usize = 16;
/// After a step was held up, groups go singly for this many times as long, so such waits take a small share of the time.
const CAUTION: u32 = 20;
/// How long groups go singly after one has failed, as it does in a deadlock.
const LONGEST_CAUTION: Duration = Duration::from_secs(3_600);

pub(super) struct Line<T> {
    queue: AsyncMutex<mpsc::UnboundedReceiver<T>>,
    singly_until: Mutex<Instant>,
}

/// One group's hold on the line.
pub(super) struct Taker<'a, T> {
    line: &'a Line<T>,
    hold: Hold<'a, T>,
}

enum Hold<'a, T> {
    Sole(MutexGuard<'a, mpsc::UnboundedReceiver<T>>),
    BesideOthers,
    /// It takes no more.
    GivenUp,
}

impl<T> Line<T> {
    pub fn new(queue: mpsc::UnboundedReceiver<T>) -> Self {
        Self {
            queue: AsyncMutex::new(queue),
            singly_until: Mutex::new(Instant::now()),
        }
    }

    /// Waits for the first member of a new group. `None` once the line is closed.
    pub async fn begin_group(&self) -> Option<(T, Taker<'_, T>)> {
        let mut queue = self.queue.lock().await;
        let first = queue.recv().await?;
        let mut taker = Taker {
            line: self,
            hold: Hold::Sole(queue),
        };
        taker.share_if_long();
        Some((first, taker))
    }

    pub fn note_hold_up(&self, length: Duration) {
        self.go_singly((length * CAUTION).min(LONGEST_CAUTION));
    }

    pub fn note_failure(&self) {
        self.go_singly(LONGEST_CAUTION);
    }

    fn go_singly(&self, length: Duration) {
        let mut until = self.singly_until();
        *until = (*until).max(Instant::now() + length);
    }

    fn singly_until(&self) -> std::sync::MutexGuard<'_, Instant> {
        self.singly_until
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    fn allows_sharing(&self) -> bool {
        *self.singly_until() <= Instant::now()
    }
}

impl<T> Taker<'_, T> {
    /// The next member. Only the sole taker waits for one, until `patience` if there is any.
    pub async fn next(&mut self, patience: Option<Instant>) -> Option<T> {
        self.share_if_long();
        match &mut self.hold {
            Hold::Sole(queue) => next_within(queue, patience).await,
            Hold::BesideOthers if self.line.allows_sharing() => {
                self.line.queue.try_lock().ok()?.try_recv().ok()
            }
            Hold::BesideOthers | Hold::GivenUp => None,
        }
    }

    /// Lets the next group begin.
    pub fn give_up(&mut self) {
        self.hold = Hold::GivenUp;
    }

    fn share_if_long(&mut self) {
        if matches!(&self.hold, Hold::Sole(queue) if queue.len() >= LONG)
            && self.line.allows_sharing()
        {
            self.hold = Hold::BesideOthers;
        }
    }
}

/// What is in the queue, or else what comes until `patience` is over.
pub(super) async fn next_within<T>(
    queue: &mut mpsc::UnboundedReceiver<T>,
    patience: Option<Instant>,
) -> Option<T> {
    match queue.try_recv() {
        Ok(next) => Some(next),
        Err(_) => tokio::time::timeout_at(patience?, queue.recv())
            .await
            .ok()?,
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn line_of(length: usize) -> (Line<usize>, mpsc::UnboundedSender<usize>) {
        let (sender, queue) = mpsc::unbounded_channel();
        (0..length).for_each(|step| sender.send(step).unwrap());
        (Line::new(queue), sender)
    }

    /// Whether a second group can begin while the first still gathers.
    async fn is_shared(line: &Line<usize>) -> bool {
        let _first = line.begin_group().await;
        line.begin_group().now_or_never().is_some()
    }

    #[tokio::test(start_paused = true)]
    async fn groups_share_only_a_long_line_and_not_after_steps_were_in_each_others_way() {
        let (short, _open) = line_of(LONG);
        assert!(!is_shared(&short).await);

        let (long, _open) = line_of(4 * LONG);
        assert!(is_shared(&long).await);
        long.note_hold_up(Duration::from_secs(1));
        tokio::time::advance(Duration::from_secs(19)).await;
        assert!(!is_shared(&long).await);
        tokio::time::advance(Duration::from_secs(1)).await;
        assert!(is_shared(&long).await);
        long.note_failure();
        tokio::time::advance(Duration::from_secs(600)).await;
        assert!(!is_shared(&long).await);
    }
}
