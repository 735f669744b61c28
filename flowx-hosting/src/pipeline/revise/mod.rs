//! Runs windows at other times than when they close. Two tasks do that, beside the driver of a share that runs windows.
//!
//! One makes [early] runs. The other takes turns at [corrections] and [repairs](repair), so those never race. Both
//! work from what checkpoints have stored, and they keep these invariants:
//!
//! - A run's number and records are stored before it begins.
//! - A window's next run is queued only once the one before has finished. A parked run holds back its corrections.
//! - An early run ends before its window's run on time begins, and none follows that.
//! - The frontier that is promised downstream never passes the end of the time in which a correction that is
//!   still to come would be taken there.

mod corrections;
mod early;
mod recount;
mod repair;
mod turns;

use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use flowx::{Run, Uuid};
use flowx_engine::trigger::Duty;
use flowx_engine::window::revision_id;
use flowx_engine::windowing::{ClosedWindow, Kept};
use tokio::sync::Notify;
use tokio::time::timeout;
use turns::EarlyTurns;

use super::term::Term;
use super::worker::Stream;
use crate::executor::StoredInput;
use crate::fault::{Fault, Tasks};
use crate::journal::{QueuedRun, RunWrite};
use crate::{Code, Error};

/// The pause between looks at the journal. It doubles while there is nothing to do.
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// What the driver and those tasks tell each other.
#[derive(Default)]
pub(crate) struct Revising {
    unfinished: Mutex<Unfinished>,
    /// The watermark of the stored checkpoint.
    stored_watermark: AtomicI64,
    of_closed: Errand,
    of_open: Errand,
    pub turns: EarlyTurns,
    /// Wakes the driver.
    pub changed: Notify,
}

#[derive(Default)]
struct Unfinished {
    /// The end of the first window whose correction is stored and not finished.
    first_end: Option<i64>,
    /// How often the driver has lowered that. A look at the journal that began before it did is stale.
    news: u64,
}

/// A request that a task do all that it can, now.
#[derive(Default)]
struct Errand {
    asked: AtomicU64,
    answered: AtomicU64,
    wake: Notify,
}

impl Errand {
    fn ask(&self) {
        self.asked.fetch_add(1, SeqCst);
        self.wake.notify_one();
    }

    fn is_open(&self) -> bool {
        self.answered.load(SeqCst) < self.asked.load(SeqCst)
    }
}

impl Revising {
    fn unfinished(&self) -> MutexGuard<'_, Unfinished> {
        self.unfinished
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    pub fn first_unfinished_end(&self) -> Option<i64> {
        self.unfinished().first_end
    }

    /// Notes that the journal has late records for a window that ends then.
    pub fn note_additions(&self, end: i64) {
        let mut unfinished = self.unfinished();
        unfinished.first_end = Some(unfinished.first_end.map_or(end, |first| first.min(end)));
        unfinished.news += 1;
        self.of_closed.wake.notify_one();
    }

    pub fn note_checkpoint(&self, watermark: i64) {
        self.stored_watermark.store(watermark, SeqCst);
    }

    /// Has the tasks finish all that the stored checkpoint allows.
    pub fn ask_to_settle(&self, stream: &Stream) {
        self.of_closed.ask();
        if stream.registration.trigger.early.is_some() {
            self.of_open.ask();
        }
    }

    pub fn is_settled(&self) -> bool {
        !self.of_closed.is_open() && !self.of_open.is_open()
    }

    fn answer(&self, errand: &Errand, asked: u64) {
        if errand.answered.swap(asked, SeqCst) < asked {
            self.changed.notify_one();
        }
    }
}

pub(super) fn is_revising(term: &Term, stream: &Stream) -> bool {
    stream.registration.trigger.revisions.is_some() && term.held.share().duty != Duty::Contribute
}

pub(super) fn spawn(term: &Arc<Term>, stream: &Stream, tasks: &mut Tasks) {
    if !is_revising(term, stream) {
        return;
    }
    // Until the first look, any correction may be unfinished.
    term.revising.note_additions(i64::MIN);
    let threads = &term.worker.flow.threads;
    tasks.add(threads.spawn(revise_closed(term.clone(), stream.clone())));
    if let Some(interval) = stream.registration.trigger.early {
        tasks.add(threads.spawn(early::run(term.clone(), stream.clone(), interval)));
    }
}

async fn revise_closed(term: Arc<Term>, stream: Stream) -> Result<(), Fault> {
    let revising = &term.revising;
    let errand = &revising.of_closed;
    let mut repairer = repair::Repairer::new(&term, &stream);
    let mut pause = SHORTEST_PAUSE;
    loop {
        let asked = errand.asked.load(SeqCst);
        let news = revising.unfinished().news;
        let journal = term.worker.journal().await;
        let unrevised = journal
            .unrevised(term.fence.share, at_once(&stream))
            .await?;
        drop(journal);
        {
            let mut unfinished = revising.unfinished();
            if unfinished.news == news && unfinished.first_end != unrevised.first_end {
                unfinished.first_end = unrevised.first_end;
                revising.changed.notify_one();
            }
        }
        corrections::queue(&term, &stream, &unrevised.due).await?;
        if repairer.work().await? || !unrevised.due.is_empty() {
            pause = SHORTEST_PAUSE;
            continue;
        }
        if !unrevised.has_queued {
            revising.answer(errand, asked);
        }
        pause = match timeout(pause, errand.wake.notified()).await {
            Ok(()) => SHORTEST_PAUSE,
            Err(_) => (pause * 2).min(LONGEST_PAUSE),
        };
    }
}

/// How many closed windows are revised in one commit.
fn at_once(stream: &Stream) -> usize {
    if stream.registration.takes_all_keys {
        4
    } else {
        256
    }
}

/// Describes a window's run, which its `window` numbers.
pub(super) fn run_of(
    stream: &Stream,
    window_id: Uuid,
    closed: &ClosedWindow,
    kept: Option<Kept>,
) -> RunWrite {
    let window = closed.window;
    let corrections = stream.registration.trigger.corrections;
    RunWrite {
        window_id,
        instance: match window.run() {
            Run::OnTime => window_id,
            _ => revision_id(window_id, window.revision(), closed.digest),
        },
        window,
        count: closed.count,
        digest: closed.digest,
        keep_until: window.end().as_micros() + corrections.unwrap_or(0),
        kept,
    }
}

fn to_queue(term: &Term, run: RunWrite, closed: ClosedWindow) -> Result<QueuedRun, Error> {
    let window = closed.window;
    let input = StoredInput::encode(&term.worker.flow, &closed.input, Some(window), None);
    let input = input.map_err(|why| {
        let message = format!("the window {window} cannot be stored in order to run again: {why}");
        Error::new(Code::FoldFailed, message)
    })?;
    Ok(QueuedRun {
        run,
        key: closed.key,
        input,
    })
}
