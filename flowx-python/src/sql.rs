//! Lends the journal's transaction to a Python step, whose statements come to it as messages.

use flowx::{Decimal, EventTime};
use flowx_hosting::{Cell, Row, Sql, SqlError};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use tokio::sync::mpsc;

use crate::calls::Function;
use crate::program::Bytes;

/// The code with which `flowx.sql` knows that a statement has failed.
pub const FAILED: &str = "sql.failed";

/// A parameter or a column. In Python it is the name of its kind, and a plain value.
pub struct Value(pub Cell);

impl FromPyObject<'_, '_> for Value {
    type Error = PyErr;

    fn extract(tagged: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let (kind, value): (String, Bound<'_, PyAny>) = tagged.extract()?;
        let unfit = || {
            PyValueError::new_err(format!(
                "a parameter is beyond what the database's {kind} holds"
            ))
        };
        let text = || value.extract::<String>();
        Ok(Self(match &*kind {
            "bool" => Cell::Bool(Some(value.extract()?)),
            "integer" => Cell::Int(Some(value.extract().map_err(|_| unfit())?)),
            "float" => Cell::Float(Some(value.extract()?)),
            "text" => Cell::Text(Some(text()?)),
            "bytes" => Cell::Bytes(Some(value.extract::<Bytes>()?.0)),
            "time" => Cell::Time(Some(EventTime::from_micros(value.extract()?))),
            "date" => Cell::Date(Some(text()?.parse().map_err(|_| unfit())?)),
            "decimal" => Cell::Decimal(Some(
                Decimal::from_str_exact(&text()?).map_err(|_| unfit())?,
            )),
            "uuid" => Cell::Uuid(Some(text()?.parse().map_err(|_| unfit())?)),
            "json" => Cell::Json(Some(text()?.parse().map_err(|_| unfit())?)),
            _ => Cell::Null,
        }))
    }
}

impl<'py> IntoPyObject<'py> for Value {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        match self.0 {
            Cell::Bool(Some(value)) => ("bool", value).into_bound_py_any(py),
            Cell::Int(Some(value)) => ("integer", value).into_bound_py_any(py),
            Cell::Float(Some(value)) => ("float", value).into_bound_py_any(py),
            Cell::Text(Some(value)) => ("text", value).into_bound_py_any(py),
            Cell::Bytes(Some(value)) => ("bytes", value).into_bound_py_any(py),
            Cell::Time(Some(value)) => ("time", value.as_micros()).into_bound_py_any(py),
            Cell::Date(Some(value)) => ("date", value.to_string()).into_bound_py_any(py),
            Cell::Decimal(Some(value)) => ("decimal", value.to_string()).into_bound_py_any(py),
            Cell::Uuid(Some(value)) => ("uuid", value.to_string()).into_bound_py_any(py),
            Cell::Json(Some(value)) => ("json", value.to_string()).into_bound_py_any(py),
            _ => ("null", py.None()).into_bound_py_any(py),
        }
    }
}

pub fn cells(params: Vec<Value>) -> Vec<Cell> {
    params.into_iter().map(|param| param.0).collect()
}

pub fn values(rows: Vec<Row>) -> Vec<Vec<Value>> {
    let of_row = |row: Row| row.into_cells().into_iter().map(Value).collect();
    rows.into_iter().map(of_row).collect()
}

/// A statement, to run once for each list of parameters.
pub struct Statement {
    text: String,
    runs: Vec<Vec<Value>>,
    wants_rows: bool,
    /// It gets how many rows were changed, and those that were read.
    done: Option<Function>,
}

type Ran = (u64, Vec<Vec<Value>>);

impl Statement {
    async fn run(&mut self, sql: &mut Sql) -> Result<Ran, SqlError> {
        let mut changed = 0;
        let mut rows = Vec::new();
        for params in std::mem::take(&mut self.runs) {
            if self.wants_rows {
                rows.extend(sql.query_text(&self.text, cells(params)).await?);
            } else {
                changed += sql.execute_text(&self.text, cells(params)).await?;
            }
        }
        Ok((changed, values(rows)))
    }

    fn finish(&mut self, outcome: Result<Ran, String>) {
        let error = outcome.as_ref().err().map(|why| (FAILED, why.clone()));
        if let Some(done) = self.done.take() {
            done.notify((outcome.ok(), error));
        }
    }
}

/// A step that was cut off must not wait for ever.
impl Drop for Statement {
    fn drop(&mut self) {
        self.finish(Err(
            "the step's attempt has ended, and its transaction with it".into(),
        ));
    }
}

/// Python's end of a transaction.
#[pyclass(frozen, module = "flowx._native")]
pub struct Transaction(mpsc::UnboundedSender<Statement>);

impl Transaction {
    pub fn new() -> (Self, mpsc::UnboundedReceiver<Statement>) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (Self(sender), receiver)
    }
}

#[pymethods]
impl Transaction {
    fn run(&self, text: String, runs: Vec<Vec<Value>>, wants_rows: bool, done: Function) {
        let done = Some(done);
        drop(self.0.send(Statement {
            text,
            runs,
            wants_rows,
            done,
        }));
    }
}

/// Runs the statements of a step until it has ended. Those that it has sent by then all run.
pub async fn lend<T>(
    sql: &mut Sql,
    mut statements: mpsc::UnboundedReceiver<Statement>,
    step: impl Future<Output = T>,
) -> T {
    tokio::pin!(step);
    loop {
        tokio::select! {
            biased;
            Some(mut statement) = statements.recv() => {
                let outcome = statement.run(sql).await;
                statement.finish(outcome.map_err(|error| error.to_string()));
            }
            outcome = &mut step => return outcome,
        }
    }
}
