//! Runs the tasks that call users' code, so that code which blocks holds up nothing else.
//!
//! A step, fold, stage, decoder, source or side output may compute or sleep for as long as it likes.
//! On one of the runtime's workers, that would starve the renewal of leases, the health checks and
//! other subscriptions. So each poll of such a task first gives its worker's duties to another thread.
//! A runtime with one thread cannot do that, so there the task runs on a spare runtime. Either way its
//! timers, its sockets and the tasks that it spawns belong to the application's runtime.

use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use tokio::runtime::{Builder, Handle, Runtime, RuntimeFlavor};
use tokio::task::{JoinHandle, JoinSet, block_in_place};
use tracing::Dispatch;
use tracing::subscriber::NoSubscriber;

use crate::{Code, Error};

/// A runtime has 512 threads to block by default. A job that could take most of them uses the spare runtime.
const BORROWED_THREADS: usize = 384;
const SPARE_THREADS: usize = 16_384;

#[derive(Clone)]
pub(crate) struct UserThreads {
    application: Handle,
    place: Place,
}

#[derive(Clone)]
enum Place {
    /// Among the application's other tasks, as virtual time needs.
    Inline,
    Application,
    Spare(Arc<Spare>),
}

struct Spare {
    runtime: Handle,
    /// The application's subscriber, which may be the default of its own thread alone.
    dispatch: Option<Dispatch>,
    is_orphaned: AtomicBool,
}

/// Kept by a task on the application's runtime. Dropped before it is dismissed, it tells that the runtime has shut down.
pub(crate) struct ShutdownGuard(Option<Arc<Spare>>);

impl ShutdownGuard {
    pub fn dismiss(mut self) {
        self.0 = None;
    }
}

impl Drop for ShutdownGuard {
    fn drop(&mut self) {
        self.0
            .iter()
            .for_each(|spare| spare.is_orphaned.store(true, Ordering::SeqCst));
    }
}

fn spare_runtime() -> Result<Handle, Error> {
    static RUNTIME: OnceLock<std::io::Result<Runtime>> = OnceLock::new();
    let build = || {
        Builder::new_multi_thread()
            .max_blocking_threads(SPARE_THREADS)
            .thread_name("flowx")
            .build()
    };
    match RUNTIME.get_or_init(build) {
        Ok(runtime) => Ok(runtime.handle().clone()),
        Err(error) => Err(Error::new(
            Code::Start,
            format_args!("cannot start threads for the flows: {error}"),
        )),
    }
}

impl UserThreads {
    pub fn inline() -> Self {
        Self {
            application: Handle::current(),
            place: Place::Inline,
        }
    }

    /// For a job of which this many tasks may block at once.
    pub fn for_tasks(count: usize) -> Result<Self, Error> {
        let application = Handle::current();
        if application.runtime_flavor() == RuntimeFlavor::MultiThread && count <= BORROWED_THREADS {
            return Ok(Self {
                application,
                place: Place::Application,
            });
        }
        let dispatch = tracing::dispatcher::get_default(|dispatch| {
            (!dispatch.is::<NoSubscriber>()).then(|| dispatch.clone())
        });
        let spare = Spare {
            runtime: spare_runtime()?,
            dispatch,
            is_orphaned: AtomicBool::new(false),
        };
        Ok(Self {
            application,
            place: Place::Spare(Arc::new(spare)),
        })
    }

    pub fn shutdown_guard(&self) -> ShutdownGuard {
        match &self.place {
            Place::Spare(spare) => ShutdownGuard(Some(spare.clone())),
            Place::Inline | Place::Application => ShutdownGuard(None),
        }
    }

    pub fn spawn<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<T> {
        self.runtime().spawn(self.clone().run(task))
    }

    pub fn spawn_in<T: Send + 'static>(
        &self,
        tasks: &mut JoinSet<T>,
        task: impl Future<Output = T> + Send + 'static,
    ) {
        tasks.spawn_on(self.clone().run(task), self.runtime());
    }

    fn runtime(&self) -> &Handle {
        match &self.place {
            Place::Spare(spare) => &spare.runtime,
            Place::Inline | Place::Application => &self.application,
        }
    }

    async fn run<T>(self, task: impl Future<Output = T>) -> T {
        let mut task = pin!(task);
        std::future::poll_fn(|context| self.aside(|| task.as_mut().poll(context))).await
    }

    fn aside<T>(&self, work: impl FnOnce() -> T) -> T {
        let spare = match &self.place {
            Place::Inline => return work(),
            Place::Application => return block_in_place(work),
            Place::Spare(spare) => spare,
        };
        if spare.is_orphaned.load(Ordering::SeqCst) {
            // Its timers and sockets are gone. This ends the task without the noise of a panic.
            std::panic::resume_unwind(Box::new("the application's runtime has shut down"));
        }
        block_in_place(|| {
            let _runtime = self.application.enter();
            let _subscriber = spare
                .dispatch
                .as_ref()
                .map(tracing::dispatcher::set_default);
            work()
        })
    }
}
