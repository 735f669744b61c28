//! Runs Rust's futures for Python, which hears of each result through a callback.

use std::sync::OnceLock;

use flowx_hosting::{Code, Error};
use futures_util::FutureExt;
use pyo3::prelude::*;
use tokio::runtime::{Builder, Runtime};
use tokio::task::AbortHandle;

use crate::calls::Function;
use crate::errors::raised;

/// The one runtime of the process. It starts at first use, so that a program may fork after its imports.
pub fn runtime() -> PyResult<&'static Runtime> {
    static RUNTIME: OnceLock<std::io::Result<Runtime>> = OnceLock::new();
    let built = RUNTIME.get_or_init(|| Builder::new_multi_thread().enable_all().build());
    built.as_ref().map_err(|error| {
        raised(Error::new(
            Code::Start,
            format_args!("cannot start threads: {error}"),
        ))
    })
}

/// A future that is running.
#[pyclass(frozen, module = "flowx._native")]
pub struct Work(AbortHandle);

#[pymethods]
impl Work {
    /// Drops the future. Its callback is then never called.
    fn abort(&self) {
        self.0.abort();
    }
}

/// Runs a future, and then calls `done(value, error)`, in which an error is its code and its text.
pub fn later<T>(
    done: Function,
    work: impl Future<Output = Result<T, Error>> + Send + 'static,
) -> PyResult<Work>
where
    T: for<'py> IntoPyObject<'py> + Send + 'static,
{
    let task = runtime()?.spawn(async move {
        let outcome = std::panic::AssertUnwindSafe(work).catch_unwind().await;
        let outcome = outcome.unwrap_or_else(|_| {
            Err(Error::new(
                Code::Internal,
                "FlowX panicked; please report it",
            ))
        });
        let error = outcome.as_ref().err().map(crate::errors::parts);
        done.notify((outcome.ok(), error));
    });
    Ok(Work(task.abort_handle()))
}
