//! The code that a program adds to a project's flows: stages, folds and steps on Arrow batches.
//!
//! A project's file never runs code. This is how another language's flows get the project's rows, operators and connectors.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use flowx::dynamic::Catalog;
use flowx::{CircuitBreaker, Concurrency, Delivery, Retry, Timeout};
use serde::{Deserialize, Serialize};

use crate::rows::opaque_schema;

/// The names of columns, each with its type as a project spells it, such as `int?`.
pub type Fields = Vec<(String, String)>;

/// What [`Project::with_program`](crate::Project::with_program) adds to a project.
#[derive(Clone, Default)]
pub struct Program {
    /// By the flow's id.
    pub flows: BTreeMap<String, FlowCode>,
    /// The steps that those name. Each takes a [`StepInput`](crate::StepInput), and gives a [`StepOutput`].
    pub catalog: Catalog,
    /// Static inputs from memory, by name.
    pub statics: BTreeMap<String, Static>,
}

/// A static input from memory.
#[derive(Clone)]
pub struct Static {
    /// Bytes that change just when it does.
    pub canonical: Vec<u8>,
    /// Its rows, if a lookup or a query reads them.
    pub table: Option<(Fields, RecordBatch)>,
}

/// The code of one flow.
#[derive(Clone, Default)]
pub struct FlowCode {
    /// What the whole flow requests.
    pub delivery: Option<Delivery>,
    /// Whether an instance that has used up its attempts is parked, and not tried until it succeeds.
    pub parks: bool,
    /// They run before the operators. They are listed by the input's name, which is empty where the trigger has no `inputs`.
    pub stages: BTreeMap<String, Vec<Stage>>,
    /// They are listed likewise. An input that has none takes the standard layouts.
    pub decoders: BTreeMap<String, Arc<Decode>>,
    /// It takes the place of `aggregates`. Its result counts as the output of a step before all others.
    pub fold: Option<Arc<dyn BatchFold>>,
    /// They run after the query, and before any row is sent or emitted.
    pub steps: Vec<Step>,
    /// By sink. Any other sink gets the window's rows.
    pub sends: BTreeMap<String, StepRows>,
    /// The same, by event.
    pub emits: BTreeMap<String, StepRows>,
}

/// Turns an entry's payload into the JSON of a record. An error diverts the entry as malformed.
pub type Decode = dyn Fn(&[u8]) -> Result<String, String> + Send + Sync;

/// A function of a batch of records.
#[derive(Clone)]
pub struct Stage {
    /// What messages and the manifest call it.
    pub name: String,
    /// The columns that it adds or replaces.
    pub gives: Fields,
    /// Whether the record's other columns go.
    pub drops_others: bool,
    /// Whether a record always gives the same result. Otherwise the flow is at best at least once.
    pub is_deterministic: bool,
    /// A batch that fails is tried again a record at a time, so only the guilty ones are diverted.
    pub apply: Arc<Apply>,
}

/// The code of a [`Stage`].
pub type Apply = dyn Fn(RecordBatch) -> Result<Staged, String> + Send + Sync;

/// What a [`Stage`] has made of a batch.
pub struct Staged {
    /// Whether each record stays; `None` if all do.
    pub keeps: Option<Vec<bool>>,
    /// A row for each that stays; `None` if the stage gives no column.
    pub columns: Option<RecordBatch>,
}

/// A fold that takes many records at once, and whose accumulator is bytes.
///
/// Where its batches end depends only on the order of a window's records. An error stops the subscription.
pub trait BatchFold: Send + Sync {
    /// Its id and its version. A host refuses accumulators that were stored under another major version.
    fn identity(&self) -> (&str, &str);

    /// Says what its accumulator holds, such as the names of its fields. A host likewise refuses ones that held something else.
    fn shape(&self) -> &str;

    /// Adds records, perhaps none, to an accumulator or to a new one.
    fn add(&self, accumulator: Option<Vec<u8>>, records: RecordBatch) -> Result<Vec<u8>, String>;

    /// Takes in an accumulator of later records.
    fn merge(&self, accumulator: Vec<u8>, later: Vec<u8>) -> Result<Vec<u8>, String>;
}

/// A step of the catalog, with what it takes.
#[derive(Clone)]
pub struct Call {
    /// The step's id.
    pub id: String,
    /// The earlier steps whose outputs it takes, counted from 0.
    pub takes: Vec<usize>,
}

/// One place in a flow's body.
#[derive(Clone)]
pub struct Step {
    /// What runs there.
    pub call: Call,
    /// How often it is tried.
    pub retry: Option<Retry>,
    /// How long one attempt may take.
    pub timeout: Option<Timeout>,
    /// When it is no longer called, because it keeps failing.
    pub breaker: Option<CircuitBreaker>,
    /// How many attempts may run at once.
    pub concurrency: Option<Concurrency>,
    /// The id of the step that gets the same input once this one has used up its attempts.
    pub fallback: Option<String>,
    /// What undoes it if a later step fails for good. That may take this step's output too.
    pub compensation: Option<Call>,
}

/// Turns a step's output into a table.
pub type ReadRows = dyn Fn(&[u8]) -> Result<RecordBatch, String> + Send + Sync;

/// Rows that are made of a step's output.
#[derive(Clone)]
pub struct StepRows {
    /// The step, counted from 0.
    pub step: usize,
    /// Their columns.
    pub fields: Fields,
    /// Makes them.
    pub read: Arc<ReadRows>,
}

/// A step's output, in whichever encoding the program chooses.
#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub struct StepOutput(#[serde(with = "serde_bytes")] pub Vec<u8>);

opaque_schema!(StepOutput);
