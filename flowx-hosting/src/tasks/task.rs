//! A task's handle, which is the same whether a runtime or the pool runs it.

use std::panic::AssertUnwindSafe;
use std::pin::Pin;
use std::task::{Context, Poll};

use flowx_engine::capability::erased::panic_error;
use futures_util::future::{AbortHandle, Abortable};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use crate::{Code, Error};

/// Gives the task's output, or an error if it has panicked. Dropping it aborts the task.
pub(crate) struct Task<T> {
    /// It closes only after all that the task held has been dropped.
    outcome: oneshot::Receiver<Result<T, Error>>,
    abort: Option<AbortHandle>,
}

fn crashed(cause: impl std::fmt::Display) -> Error {
    Error::new(
        Code::Internal,
        format_args!("a task ended abnormally: {cause}; restart, and report this"),
    )
}

impl<T: Send + 'static> Task<T> {
    /// Returns the handle, and the future that an executor has to run.
    pub(super) fn new(
        work: impl Future<Output = T> + Send + 'static,
    ) -> (Self, impl Future<Output = ()> + Send + 'static) {
        let (abort, registration) = AbortHandle::new_pair();
        let (sender, outcome) = oneshot::channel();
        // Boxed, since each layer around a future would otherwise add its whole size again.
        let work = Abortable::new(Box::pin(work), registration);
        let body = async move {
            let ended = AssertUnwindSafe(work).catch_unwind().await;
            match ended {
                Ok(Ok(output)) => _ = sender.send(Ok(output)),
                Ok(Err(_aborted)) => {}
                Err(panic) => _ = sender.send(Err(crashed(panic_error(panic)))),
            }
        };
        let abort = Some(abort);
        (Self { outcome, abort }, body)
    }

    /// Starts a task that calls no user's code.
    pub fn on(runtime: &Handle, work: impl Future<Output = T> + Send + 'static) -> Self {
        let (task, body) = Self::new(work);
        runtime.spawn(body);
        task
    }

    /// Lets the task go on when this handle is dropped.
    pub fn detached(mut self) -> Self {
        self.abort = None;
        self
    }
}

impl<T> Task<T> {
    fn abort(&self) {
        self.abort.iter().for_each(AbortHandle::abort);
    }
}

impl<T> Future for Task<T> {
    type Output = Result<T, Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let outcome = self.outcome.poll_unpin(context);
        outcome.map(|outcome| outcome.unwrap_or_else(|_| Err(crashed("it was cancelled"))))
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.abort();
    }
}

/// Tasks whose outputs are taken in the order in which they end.
pub(crate) struct TaskSet<T>(FuturesUnordered<Task<T>>);

impl<T: Send + 'static> TaskSet<T> {
    pub fn new() -> Self {
        Self(FuturesUnordered::new())
    }

    pub fn add(&mut self, task: Task<T>) {
        self.0.push(task);
    }

    /// Adds a task that calls no user's code, on the present runtime.
    pub fn spawn(&mut self, work: impl Future<Output = T> + Send + 'static) {
        self.add(Task::on(&Handle::current(), work));
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Waits until a task ends; `None` if there is none. Cancel-safe.
    pub async fn next(&mut self) -> Option<Result<T, Error>> {
        self.0.next().await
    }

    /// Aborts every task, and waits until none is running.
    pub async fn shutdown(&mut self) {
        self.0.iter().for_each(Task::abort);
        while self.next().await.is_some() {}
    }
}
