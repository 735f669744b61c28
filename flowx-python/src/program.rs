//! Reads what the package's Python code has made of some flows. `flowx._specs` has the same shapes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use arrow_array::RecordBatch;
use arrow_pyarrow::PyArrowType;
use flowx::dynamic::Catalog;
use flowx::{CircuitBreaker, Concurrency, Delivery, Retry, Timeout};
use flowx_project::program::{
    BatchFold, Call, Decode, Fields, FlowCode, Program, Stage, Staged, Static, Step, StepRows,
};
use flowx_spec::Code;
use pyo3::prelude::*;

use crate::calls::{Answer, Arguments, Function, locked};
use crate::errors::mistake;
use crate::steps::CapabilitySpec;

type Table = PyArrowType<RecordBatch>;

/// Bytes, where a list of numbers would be slow.
pub struct Bytes(pub Vec<u8>);

impl FromPyObject<'_, '_> for Bytes {
    type Error = PyErr;

    fn extract(bytes: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        Ok(Self(
            bytes.cast::<pyo3::types::PyBytes>()?.as_bytes().to_vec(),
        ))
    }
}

#[derive(FromPyObject)]
pub struct ProgramSpec {
    flows: BTreeMap<String, FlowSpec>,
    capabilities: Vec<CapabilitySpec>,
    statics: BTreeMap<String, StaticSpec>,
}

#[derive(FromPyObject)]
struct StaticSpec {
    canonical: Bytes,
    table: Option<(Fields, Table)>,
}

#[derive(FromPyObject)]
struct FlowSpec {
    delivery: Option<String>,
    parks: bool,
    stages: BTreeMap<String, Vec<StageSpec>>,
    decoders: BTreeMap<String, Function>,
    fold: Option<FoldSpec>,
    steps: Vec<StepSpec>,
    sends: BTreeMap<String, RowsSpec>,
    emits: BTreeMap<String, RowsSpec>,
}

#[derive(FromPyObject)]
struct StageSpec {
    name: String,
    gives: Fields,
    drops_others: bool,
    is_deterministic: bool,
    apply: Function,
}

#[derive(FromPyObject)]
struct FoldSpec {
    id: String,
    version: String,
    shape: String,
    add: Function,
    merge: Function,
}

#[derive(FromPyObject)]
struct StepSpec {
    id: String,
    takes: Vec<usize>,
    /// What the manifest calls its policies.
    name: String,
    /// The attempts, the first pause and the longest.
    retry: Option<(u32, String, String)>,
    timeout: Option<String>,
    breaker: Option<(u32, String)>,
    concurrency: Option<u32>,
    fallback: Option<String>,
    compensation: Option<(String, Vec<usize>)>,
}

#[derive(FromPyObject)]
struct RowsSpec {
    step: usize,
    fields: Fields,
    read: Function,
}

impl ProgramSpec {
    pub fn into_program(self) -> PyResult<Program> {
        let mut program = Program {
            catalog: self
                .capabilities
                .into_iter()
                .try_fold(Catalog::default(), |catalog, step| step.list_in(catalog))?,
            ..Program::default()
        };
        for (id, flow) in self.flows {
            program.flows.insert(id, flow.into_code()?);
        }
        for (name, StaticSpec { canonical, table }) in self.statics {
            let table = table.map(|(fields, rows)| (fields, rows.0));
            program.statics.insert(
                name,
                Static {
                    canonical: canonical.0,
                    table,
                },
            );
        }
        Ok(program)
    }
}

impl FlowSpec {
    fn into_code(self) -> PyResult<FlowCode> {
        Ok(FlowCode {
            delivery: self.delivery.as_deref().map(delivery).transpose()?,
            parks: self.parks,
            stages: map_values(self.stages, |stages| {
                stages.into_iter().map(StageSpec::into_stage).collect()
            }),
            decoders: map_values(self.decoders, decoder),
            fold: self.fold.map(|fold| Arc::new(fold) as Arc<dyn BatchFold>),
            steps: self
                .steps
                .into_iter()
                .map(StepSpec::into_step)
                .collect::<PyResult<_>>()?,
            sends: map_values(self.sends, RowsSpec::into_rows),
            emits: map_values(self.emits, RowsSpec::into_rows),
        })
    }
}

impl StageSpec {
    fn into_stage(self) -> Stage {
        let apply = move |records: RecordBatch| {
            let (keeps, columns): (_, Option<Table>) = ask(&self.apply, (PyArrowType(records),))?;
            let columns = columns.map(|table| table.0);
            Ok(Staged { keeps, columns })
        };
        Stage {
            name: self.name,
            gives: self.gives,
            drops_others: self.drops_others,
            is_deterministic: self.is_deterministic,
            apply: Arc::new(apply),
        }
    }
}

impl BatchFold for FoldSpec {
    fn identity(&self) -> (&str, &str) {
        (&self.id, &self.version)
    }

    fn shape(&self) -> &str {
        &self.shape
    }

    fn add(&self, accumulator: Option<Vec<u8>>, records: RecordBatch) -> Result<Vec<u8>, String> {
        ask(&self.add, (accumulator, PyArrowType(records))).map(|Bytes(folded)| folded)
    }

    fn merge(&self, accumulator: Vec<u8>, later: Vec<u8>) -> Result<Vec<u8>, String> {
        ask(&self.merge, (accumulator, later)).map(|Bytes(folded)| folded)
    }
}

impl StepSpec {
    fn into_step(self) -> PyResult<Step> {
        let name = kept(&self.name);
        let retry = |(attempts, first, longest): (u32, String, String)| -> PyResult<_> {
            let retry = Retry::named(name).attempts(attempts);
            Ok(retry.backoff(duration(&first)?, duration(&longest)?))
        };
        let timeout = |limit: String| duration(&limit).map(|limit| Timeout::named(name, limit));
        let breaker = |(failures, open_for): (u32, String)| {
            duration(&open_for).map(|open_for| CircuitBreaker::named(name, failures, open_for))
        };
        Ok(Step {
            call: Call {
                id: self.id,
                takes: self.takes,
            },
            retry: self.retry.map(retry).transpose()?,
            timeout: self.timeout.map(timeout).transpose()?,
            breaker: self.breaker.map(breaker).transpose()?,
            concurrency: self
                .concurrency
                .map(|limit| Concurrency::named(name, limit)),
            fallback: self.fallback,
            compensation: self.compensation.map(|(id, takes)| Call { id, takes }),
        })
    }
}

impl RowsSpec {
    fn into_rows(self) -> StepRows {
        let read =
            move |output: &[u8]| ask(&self.read, (output.to_vec(),)).map(|rows: Table| rows.0);
        StepRows {
            step: self.step,
            fields: self.fields,
            read: Arc::new(read),
        }
    }
}

fn decoder(decode: Function) -> Arc<Decode> {
    Arc::new(move |payload| ask(&decode, (payload.to_vec(),)))
}

fn ask<T: Answer>(function: &Function, arguments: impl Arguments) -> Result<T, String> {
    function
        .call_blocking(arguments)
        .map_err(|failure| failure.message)
}

fn map_values<A, B>(map: BTreeMap<String, A>, change: impl Fn(A) -> B) -> BTreeMap<String, B> {
    map.into_iter()
        .map(|(name, value)| (name, change(value)))
        .collect()
}

pub fn duration(text: &str) -> PyResult<Duration> {
    flowx_spec::parse_duration(text).map_err(|error| mistake(Code::BadValue, error))
}

pub fn delivery(word: &str) -> PyResult<Delivery> {
    const WORDS: [&str; 4] = [
        "ExactlyOnce",
        "EffectivelyOnce",
        "AtLeastOnce",
        "BestEffort",
    ];
    let all = [
        Delivery::ExactlyOnce,
        Delivery::EffectivelyOnce,
        Delivery::AtLeastOnce,
        Delivery::BestEffort,
    ];
    let found = all
        .into_iter()
        .find(|delivery| delivery.to_string() == word);
    found.ok_or_else(|| {
        mistake(
            Code::BadValue,
            flowx_spec::unknown_word("delivery", word, &WORDS),
        )
    })
}

/// A name that lives as long as the process, as those of Rust's policies and connectors do. Each is kept once.
pub fn kept(name: &str) -> &'static str {
    static NAMES: Mutex<BTreeSet<&'static str>> = Mutex::new(BTreeSet::new());
    let mut names = locked(&NAMES);
    let name = names
        .get(name)
        .copied()
        .unwrap_or_else(|| name.to_owned().leak());
    names.insert(name);
    name
}
