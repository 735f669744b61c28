//! A step that is a Python function.

use arrow_array::RecordBatch;
use arrow_pyarrow::PyArrowType;
use flowx::dynamic::{Catalog, Effects, Identity};
use flowx::{StepContext, StepError};
use flowx_hosting::Sql;
use flowx_project::StepInput;
use flowx_project::program::StepOutput;
use flowx_spec::Code;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::calls::{Failure, Function};
use crate::errors::{TerminalError, mistake};
use crate::program::Bytes;
use crate::sql::{Transaction, lend};

#[derive(FromPyObject)]
pub struct CapabilitySpec {
    id: String,
    version: String,
    effects: String,
    /// The JSON Schemas of what it takes and gives.
    schemas: String,
    run: Function,
}

impl CapabilitySpec {
    pub fn list_in(self, catalog: Catalog) -> PyResult<Catalog> {
        let [takes, gives] =
            serde_json::from_str(&self.schemas).map_err(|error| mistake(Code::BadValue, error))?;
        let identity =
            Identity::new(&self.id, &self.version).map_err(|error| mistake(Code::BadId, error))?;
        let identity = identity.described(takes, gives);
        let effects = serde_json::from_value(self.effects.into())
            .map_err(|error| mistake(Code::BadValue, error))?;
        let run = self.run;
        if effects != Effects::Transactional {
            let step =
                move |input: &StepInput, context: &StepContext| attempt(&run, input, context, None);
            return Ok(catalog.with_fn(identity, effects, step));
        }
        Ok(catalog.with_transactional_fn(
            identity,
            move |input: &StepInput, context, sql: &mut Sql| {
                let (transaction, statements) = Transaction::new();
                let running = attempt(&run, input, context, Some(transaction));
                Box::pin(lend(sql, statements, running))
            },
        ))
    }
}

fn attempt(
    run: &Function,
    input: &StepInput,
    context: &StepContext,
    transaction: Option<Transaction>,
) -> impl Future<Output = Result<StepOutput, StepError>> + Send + use<> {
    let call = run.call((Closed(input.clone()), Attempt::of(context), transaction));
    async {
        match call.await {
            Ok(Bytes(output)) => Ok(StepOutput(output)),
            Err(Failure { kind, message }) if kind == "terminal" => {
                Err(StepError::terminal(message))
            }
            Err(Failure { message, .. }) => Err(StepError::retryable(message)),
        }
    }
}

/// A step's context, as a dictionary. Its times are in microseconds.
#[derive(IntoPyObject)]
struct Attempt {
    instance_id: String,
    attempt: u32,
    idempotency_key: String,
    now: i64,
    deadline: i64,
    /// Its start and end, whether it is partial, its run and its revision.
    window: Option<(i64, i64, bool, &'static str, u32)>,
    /// The same for every attempt at this step, in any run of this window.
    turn: String,
}

impl Attempt {
    fn of(context: &StepContext) -> Self {
        let bounds = |window: flowx::Window| {
            (
                window.start().as_micros(),
                window.end().as_micros(),
                window.is_partial(),
                window.run().as_str(),
                window.revision(),
            )
        };
        let instance_id = context.instance_id().to_string();
        let key = context.idempotency_key();
        // The ids of a window's runs have the same first half.
        let window_half = context.instance_id().as_u64_pair().0.to_string();
        Self {
            turn: key.replace(&instance_id, &window_half),
            instance_id,
            attempt: context.attempt(),
            idempotency_key: key,
            now: context.now().as_micros(),
            deadline: context.deadline().as_micros(),
            window: context.window().map(bounds),
        }
    }
}

/// A closed window and the earlier outputs that a step takes. Its table is made only if the step asks.
#[pyclass(frozen, module = "flowx._native")]
pub struct Closed(StepInput);

#[pymethods]
impl Closed {
    fn table(&self, py: Python<'_>) -> PyResult<PyArrowType<RecordBatch>> {
        let table = py.detach(|| self.0.table());
        table.map(PyArrowType).map_err(TerminalError::new_err)
    }

    fn key(&self) -> PyResult<PyArrowType<RecordBatch>> {
        self.0.key().map(PyArrowType).map_err(PyValueError::new_err)
    }

    fn outputs(&self) -> PyResult<Vec<&[u8]>> {
        self.0.outputs().map_err(PyValueError::new_err)
    }
}
