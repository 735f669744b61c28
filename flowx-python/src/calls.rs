//! Calls from Rust to Python, through a queue that Python's own threads serve.
//!
//! A thread of Rust that waited for the GIL could let a lease run out, and one that asked for it while the
//! interpreter exits would hang. So Rust only posts a call here, and waits for its answer like any other.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, mpsc};

use futures_util::future::BoxFuture;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use tokio::sync::oneshot;

static QUEUE: Mutex<VecDeque<Call>> = Mutex::new(VecDeque::new());
static HAS_CALLS: Condvar = Condvar::new();

pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Why a call failed, as the package's Python code has classed and worded it.
#[derive(FromPyObject)]
pub struct Failure {
    /// Such as `retryable`, `terminal` or `refused`.
    pub kind: String,
    pub message: String,
}

/// What a Python function is called with. It becomes Python's only on the thread that makes the call.
pub trait Arguments: Send + 'static {
    fn into_tuple(self: Box<Self>, py: Python<'_>) -> PyResult<Bound<'_, PyTuple>>;
}

impl<A> Arguments for A
where
    A: for<'py> IntoPyObject<'py, Output = Bound<'py, PyTuple>> + Send + 'static,
{
    fn into_tuple(self: Box<Self>, py: Python<'_>) -> PyResult<Bound<'_, PyTuple>> {
        (*self).into_pyobject(py).map_err(Into::into)
    }
}

/// What a Python function returns.
pub trait Answer: for<'py> FromPyObjectOwned<'py> + Send + 'static {}

impl<T: for<'py> FromPyObjectOwned<'py> + Send + 'static> Answer for T {}

/// Any value, which is not looked at.
pub struct Ignored;

impl FromPyObject<'_, '_> for Ignored {
    type Error = PyErr;

    fn extract(_: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        Ok(Self)
    }
}

/// A Python callable, which any thread may hold and call.
#[derive(Clone)]
pub struct Function(Arc<Py<PyAny>>);

impl FromPyObject<'_, '_> for Function {
    type Error = PyErr;

    fn extract(callable: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        Ok(Self(Arc::new(callable.to_owned().unbind())))
    }
}

impl Function {
    /// Dropping the future cancels the call, if it is a coroutine.
    pub fn call<T: Answer>(
        &self,
        arguments: impl Arguments,
    ) -> BoxFuture<'static, Result<T, Failure>> {
        let (sender, receiver) = oneshot::channel();
        let interest = self.post(arguments, move |outcome| drop(sender.send(outcome)));
        let waiting = Waiting(interest);
        Box::pin(async move {
            let Ok(outcome) = receiver.await else {
                return std::future::pending().await;
            };
            *locked(&waiting.0) = Interest::Waiting(None);
            outcome
        })
    }

    /// For the code of a stage or a fold, which the host runs on threads that may block.
    pub fn call_blocking<T: Answer>(&self, arguments: impl Arguments) -> Result<T, Failure> {
        let (sender, receiver) = mpsc::channel();
        self.post(arguments, move |outcome| drop(sender.send(outcome)));
        // Only an interpreter that is exiting leaves a call unanswered. A failure would then divert good records.
        receiver.recv().unwrap_or_else(|_| {
            loop {
                std::thread::park();
            }
        })
    }

    /// Calls it, and does not wait.
    pub fn notify(&self, arguments: impl Arguments) {
        self.post(arguments, |_: Result<Ignored, Failure>| {});
    }

    fn post<T: Answer>(
        &self,
        arguments: impl Arguments,
        deliver: impl FnOnce(Result<T, Failure>) + Send + 'static,
    ) -> Arc<Mutex<Interest>> {
        let interest = Arc::new(Mutex::new(Interest::Waiting(None)));
        let mut deliver = Some(deliver);
        let settle = move |outcome: Result<&Bound<'_, PyAny>, Failure>| {
            let outcome = match outcome {
                Ok(value) => Ok(value.extract::<T>().map_err(Into::into)?),
                Err(failure) => Err(failure),
            };
            if let Some(deliver) = deliver.take() {
                deliver(outcome);
            }
            Ok(())
        };
        locked(&QUEUE).push_back(Call {
            function: self.clone(),
            arguments: Mutex::new(Some(Box::new(arguments))),
            settle: Mutex::new(Box::new(settle)),
            interest: interest.clone(),
        });
        HAS_CALLS.notify_one();
        interest
    }
}

/// Whether Rust still waits for a call.
enum Interest {
    /// With what cancels the call, once there is such a thing.
    Waiting(Option<Function>),
    Gone,
}

struct Waiting(Arc<Mutex<Interest>>);

impl Drop for Waiting {
    fn drop(&mut self) {
        let interest = std::mem::replace(&mut *locked(&self.0), Interest::Gone);
        if let Interest::Waiting(Some(cancel)) = interest {
            cancel.notify(());
        }
    }
}

type Settle = dyn FnMut(Result<&Bound<'_, PyAny>, Failure>) -> PyResult<()> + Send;

/// One call that a thread of Python has taken from the queue.
#[pyclass(frozen, module = "flowx._native")]
pub struct Call {
    function: Function,
    arguments: Mutex<Option<Box<dyn Arguments>>>,
    settle: Mutex<Box<Settle>>,
    interest: Arc<Mutex<Interest>>,
}

#[pymethods]
impl Call {
    #[getter]
    fn function(&self, py: Python<'_>) -> Py<PyAny> {
        self.function.0.clone_ref(py)
    }

    fn take_arguments<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        let arguments = locked(&self.arguments).take();
        arguments.map_or_else(
            || Ok(PyTuple::empty(py)),
            |arguments| arguments.into_tuple(py),
        )
    }

    /// Raises, and leaves the call open, if the value is not what Rust waits for.
    fn answer(&self, value: &Bound<'_, PyAny>) -> PyResult<()> {
        locked(&self.settle)(Ok(value))
    }

    fn fail(&self, failure: Failure) -> PyResult<()> {
        locked(&self.settle)(Err(failure))
    }

    fn when_abandoned(&self, cancel: Function) {
        match &mut *locked(&self.interest) {
            Interest::Waiting(slot) => *slot = Some(cancel),
            Interest::Gone => cancel.notify(()),
        }
    }
}

/// Waits for a call that is still wanted, with the GIL released.
#[pyfunction]
pub fn next_call(py: Python<'_>) -> Call {
    py.detach(|| {
        let mut queue = locked(&QUEUE);
        loop {
            let Some(call) = queue.pop_front() else {
                queue = HAS_CALLS
                    .wait(queue)
                    .unwrap_or_else(PoisonError::into_inner);
                continue;
            };
            // Dropping a call's arguments may post another.
            drop(queue);
            if matches!(*locked(&call.interest), Interest::Waiting(_)) {
                return call;
            }
            drop(call);
            queue = locked(&QUEUE);
        }
    })
}

/// Has one of the threads that serve the queue call a function.
#[pyfunction]
pub fn post(function: Function) {
    function.notify(());
}
