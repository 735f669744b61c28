//! Runs the tasks that call users' code, so that code which blocks holds up nothing else.
//!
//! A step, fold, stage, decoder, source or side output may compute or sleep for as long as it likes.
//! On one of the runtime's workers, that would starve the renewal of leases, the health checks and
//! other subscriptions. So such a task is polled by a [`pool`] of threads that grows while they are
//! held. Its timers, its sockets and the tasks that it spawns still belong to the application's runtime.

mod pool;
mod task;

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;

use pool::Pool;
pub(crate) use task::{Task, TaskSet};
use tokio::runtime::Handle;
use tracing::Dispatch;
use tracing::subscriber::NoSubscriber;

use crate::{Code, Error};

#[derive(Clone)]
pub(crate) enum UserThreads {
    /// Among the application's other tasks, as virtual time needs.
    Inline(Handle),
    Pooled(&'static Pool, Arc<Application>),
}

/// What a task would have had on the application's own threads.
pub(crate) struct Application {
    runtime: Handle,
    /// Its subscriber, which may be the default of its own thread alone.
    dispatch: Option<Dispatch>,
    has_shut_down: AtomicBool,
}

/// Kept by a task on the application's runtime. Dropped before it is dismissed, it tells that the runtime has shut down.
pub(crate) struct ShutdownGuard(Option<Arc<Application>>);

impl ShutdownGuard {
    pub fn dismiss(mut self) {
        self.0 = None;
    }
}

impl Drop for ShutdownGuard {
    fn drop(&mut self) {
        if let Some(application) = &self.0 {
            application.has_shut_down.store(true, Ordering::SeqCst);
        }
    }
}

impl UserThreads {
    pub fn inline() -> Self {
        Self::Inline(Handle::current())
    }

    pub fn pooled() -> Result<Self, Error> {
        let pool = Pool::shared().map_err(|error| {
            Error::new(
                Code::Start,
                format_args!("cannot start threads for the flows: {error}"),
            )
        })?;
        let dispatch = tracing::dispatcher::get_default(|dispatch| {
            (!dispatch.is::<NoSubscriber>()).then(|| dispatch.clone())
        });
        let application = Application {
            runtime: Handle::current(),
            dispatch,
            has_shut_down: AtomicBool::new(false),
        };
        Ok(Self::Pooled(pool, Arc::new(application)))
    }

    pub fn shutdown_guard(&self) -> ShutdownGuard {
        match self {
            Self::Pooled(_, application) => ShutdownGuard(Some(application.clone())),
            Self::Inline(_) => ShutdownGuard(None),
        }
    }

    pub fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Task<T> {
        match self {
            Self::Inline(runtime) => Task::on(runtime, work),
            Self::Pooled(pool, application) => {
                let (task, body) = Task::new(work);
                pool.spawn(application.clone().within(body));
                task
            }
        }
    }
}

impl Application {
    async fn within(self: Arc<Self>, body: impl Future<Output = ()>) {
        let mut body = pin!(Some(body));
        std::future::poll_fn(|context| {
            let _runtime = self.runtime.enter();
            let _subscriber = self.dispatch.as_ref().map(tracing::dispatcher::set_default);
            // Without its runtime, the task's timers would panic. It ends quietly, as it would have there.
            if self.has_shut_down.load(Ordering::SeqCst) {
                body.set(None);
            }
            let body = body.as_mut().as_pin_mut();
            body.map_or(Poll::Ready(()), |body| body.poll(context))
        })
        .await;
    }
}
