//! The thread on which a `Redis` value's sockets, wakers and readers run.

use std::convert::Infallible;
use std::io;

use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

/// The thread ends, with its tasks, when this is dropped.
pub(super) struct ReaderThread {
    pub runtime: Handle,
    _alive: oneshot::Sender<Infallible>,
}

impl ReaderThread {
    pub async fn start() -> io::Result<Self> {
        let (started, handle) = oneshot::channel();
        let (alive, dropped) = oneshot::channel();
        // The runtime is built over there, since it may not be dropped inside the caller's.
        let serve = move || match Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => {
                drop(started.send(Ok(runtime.handle().clone())));
                drop(runtime.block_on(dropped));
            }
            Err(error) => drop(started.send(Err(error))),
        };
        std::thread::Builder::new()
            .name("flowx-reader".into())
            .spawn(serve)?;
        Ok(Self {
            runtime: handle.await.map_err(io::Error::other)??,
            _alive: alive,
        })
    }
}
