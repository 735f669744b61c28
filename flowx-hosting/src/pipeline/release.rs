//! Tells each lane's source where the stored checkpoint stands. No result depends on it, so a failure is only logged.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use flowx::Cursor;
use flowx_connect::backoff::Causes;
use flowx_engine::windowing::Checkpoint;
use futures_util::future::join_all;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::spool::SpoolUse;
use super::term::Term;
use super::worker::Stream;
use crate::fault::{Fault, Tasks};
use crate::source::{Release, Source, within};

const PAUSE: Duration = Duration::from_secs(1);
/// How long the end of a term waits for the sources to hear of its last checkpoint.
const LAST_CHANCE: Duration = Duration::from_secs(1);

pub(super) struct Releaser {
    term: Arc<Term>,
    lanes: Vec<Lane>,
    moved: Notify,
}

struct Lane {
    source: Arc<dyn Source>,
    stream: String,
    places: Mutex<Places>,
}

/// Each place is a `resume` and a `settled`.
#[derive(Default)]
struct Places {
    stored: Option<(Cursor, Cursor)>,
    told: Option<(Cursor, Cursor)>,
    failures: Causes,
}

impl Lane {
    fn places(&self) -> MutexGuard<'_, Places> {
        self.places.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Releaser {
    pub fn spawn(term: &Arc<Term>, stream: &Stream, tasks: &mut Tasks) -> Arc<Self> {
        let flow = &term.worker.flow;
        let lanes = term.held.share().lanes.iter().map(|lane| Lane {
            source: stream.source(
                &term.worker,
                lane.input,
                SpoolUse::Inspect(term.subscription.id),
            ),
            stream: stream.address(&flow.config, *lane).key,
            places: Mutex::default(),
        });
        let releaser = Arc::new(Self {
            term: term.clone(),
            lanes: lanes.collect(),
            moved: Notify::new(),
        });
        tasks.add(flow.threads.spawn(releaser.clone().run()));
        releaser
    }

    pub fn note(&self, stored: &Checkpoint) {
        for (lane, stored) in self.lanes.iter().zip(&stored.lanes) {
            lane.places().stored = Some((stored.mark.resume.cursor, stored.mark.settled.cursor));
        }
        self.moved.notify_one();
    }

    pub async fn finish(&self) {
        _ = timeout(LAST_CHANCE, self.tell_all()).await;
    }

    async fn run(self: Arc<Self>) -> Result<(), Fault> {
        loop {
            self.moved.notified().await;
            self.tell_all().await;
            sleep(PAUSE).await;
        }
    }

    async fn tell_all(&self) {
        join_all(self.lanes.iter().map(|lane| self.tell(lane))).await;
    }

    async fn tell(&self, lane: &Lane) {
        let flow = &self.term.worker.flow;
        let news = {
            let places = lane.places();
            places.stored.filter(|_| places.stored != places.told)
        };
        let Some((resume, settled)) = news else {
            return;
        };
        let release = lane
            .source
            .release(&lane.stream, Release::new(&flow.label, resume, settled));
        let Err(error) = within(flow.config.tuning.io_timeout, release).await else {
            lane.places().told = news;
            return;
        };
        if lane.places().failures.is_news(&error.to_string()) {
            tracing::warn!(
                "{}: the source of `{}` was not told of the checkpoint, which harms no result: {error}",
                flow.label,
                lane.stream
            );
        }
        if error.code().is_none() {
            self.moved.notify_one();
        }
    }
}
