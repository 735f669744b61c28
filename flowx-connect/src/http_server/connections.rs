//! The server's open connections.
//!
//! Their number is limited, so that clients cannot take the job's file descriptors. At the limit, a new
//! connection takes the place of an old one. Otherwise sockets that say nothing would keep a health check out.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::task::{AbortHandle, Id, JoinError, JoinSet};
use tokio::time::{Instant, timeout_at};

const MAX_CONNECTIONS: usize = 128;
/// How long a connection is safe from being closed for another, before and after its request has arrived.
const TIME_TO_ASK: Duration = Duration::from_millis(100);
const TIME_TO_FINISH: Duration = Duration::from_secs(1);

struct Open {
    task: AbortHandle,
    since: Instant,
    has_asked: Arc<AtomicBool>,
}

impl Open {
    fn has_asked(&self) -> bool {
        self.has_asked.load(Ordering::Relaxed)
    }

    fn safe_until(&self) -> Instant {
        self.since
            + if self.has_asked() {
                TIME_TO_FINISH
            } else {
                TIME_TO_ASK
            }
    }
}

#[derive(Default)]
pub(super) struct Connections {
    tasks: JoinSet<()>,
    open: Vec<Open>,
}

impl Connections {
    /// Makes room, and runs the task that `serve` gives. That must set its flag when the request has arrived.
    pub async fn add<F>(&mut self, serve: impl FnOnce(Arc<AtomicBool>) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        while let Some(ended) = self.tasks.try_join_next_with_id() {
            self.forget(ended);
        }
        while self.open.len() >= MAX_CONNECTIONS {
            self.make_room().await;
        }
        let has_asked = Arc::new(AtomicBool::new(false));
        let task = self.tasks.spawn(serve(has_asked.clone()));
        self.open.push(Open {
            task,
            since: Instant::now(),
            has_asked,
        });
    }

    pub async fn close_all(&mut self) {
        self.tasks.shutdown().await;
    }

    /// Closes the oldest connection that has not asked, or else the oldest, unless one ends while that is still safe.
    async fn make_room(&mut self) {
        let Some(oldest) = self
            .open
            .iter()
            .min_by_key(|open| (open.has_asked(), open.since))
        else {
            return;
        };
        let safe_until = oldest.safe_until();
        let ended = if Instant::now() < safe_until {
            timeout_at(safe_until, self.tasks.join_next_with_id())
                .await
                .ok()
                .flatten()
        } else {
            oldest.task.abort();
            self.tasks.join_next_with_id().await
        };
        if let Some(ended) = ended {
            self.forget(ended);
        }
    }

    fn forget(&mut self, ended: Result<(Id, ()), JoinError>) {
        let id = ended.map_or_else(|error| error.id(), |(id, ())| id);
        self.open.retain(|open| open.task.id() != id);
    }
}
