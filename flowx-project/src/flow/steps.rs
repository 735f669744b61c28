//! The steps of a program's flow, and what they take.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use flowx::dynamic::{Catalog, DynamicError, DynamicFlow};
use flowx_engine::data::Value;
use flowx_engine::flow::plan::StepPlan;

use super::closed::Place;
use super::{Flow, Takes};
use crate::program::{Call, StepOutput};
use crate::rows::{Columns, batch_of, opaque_schema};

/// What a program's step is called with.
#[derive(Clone)]
pub struct StepInput {
    layout: Arc<Layout>,
    values: Vec<Value>,
    takes: Arc<[usize]>,
}

opaque_schema!(StepInput);

/// Where the values of one flow's instance are, and what they mean.
pub(super) struct Layout {
    pub flow: Flow,
    /// The closed window, or the cut.
    pub window: Place,
    /// The same, unless a query has made other rows of it.
    pub rows: Place,
    /// The place of the first step's output.
    pub first_step: usize,
}

impl Layout {
    pub fn output<'a>(&self, values: &'a [Value], step: usize) -> Result<&'a [u8], String> {
        let value = values.get(self.first_step + step);
        let output = value.and_then(|value| value.downcast_ref::<StepOutput>());
        Ok(&output
            .ok_or_else(|| format!("step {step} has no output yet"))?
            .0)
    }
}

impl StepInput {
    /// The window's rows, with the columns that [`Project::step_fields`](crate::Project::step_fields) gives.
    pub fn table(&self) -> Result<RecordBatch, String> {
        let flow = &self.layout.flow;
        let rows = self.layout.rows.find(&self.values)?;
        rows.table(flow, &flow.step_columns())
    }

    /// One row, with the columns of the window's key. It has none if the window has all keys, or the trigger has no key.
    pub fn key(&self) -> Result<RecordBatch, String> {
        let window = self.layout.window.find(&self.values)?;
        let cells = window.key_cells();
        let key: Columns = self
            .layout
            .flow
            .key
            .iter()
            .take(cells.len())
            .cloned()
            .collect();
        batch_of(&key, &[cells]).map_err(|error| error.to_string())
    }

    /// The outputs that its [`Call`] takes, in that order.
    pub fn outputs(&self) -> Result<Vec<&[u8]>, String> {
        let output = |step: &usize| self.layout.output(&self.values, *step);
        self.takes.iter().map(output).collect()
    }
}

impl Flow {
    /// A window of records gives its bounds apart, and not again in each row.
    pub fn step_columns(&self) -> Columns {
        let has_records = matches!(self.takes, Takes::Records) && self.query.is_none();
        let bounds = if has_records {
            self.heading.columns().len()
        } else {
            0
        };
        self.columns.iter().skip(bounds).cloned().collect()
    }
}

pub(super) fn add_steps(
    mut flow: DynamicFlow,
    layout: &Arc<Layout>,
) -> Result<DynamicFlow, DynamicError> {
    let catalog = &layout.flow.catalog;
    for step in layout.flow.code.iter().flat_map(|code| &code.steps) {
        let mut plan = planned(catalog, &step.call, layout)?;
        plan.retry = step.retry;
        plan.timeout = step.timeout;
        plan.breaker = step.breaker;
        plan.concurrency = step.concurrency;
        if let Some(id) = step.fallback.clone() {
            let call = Call {
                id,
                ..step.call.clone()
            };
            plan.fallback = Some(planned(catalog, &call, layout)?.action);
        }
        if let Some(call) = &step.compensation {
            let undo = planned(catalog, call, layout)?;
            plan.compensation = Some((undo.action, undo.input));
        }
        flow = flow.then(plan);
    }
    Ok(flow)
}

fn planned(catalog: &Catalog, call: &Call, layout: &Arc<Layout>) -> Result<StepPlan, DynamicError> {
    let layout = layout.clone();
    let takes: Arc<[usize]> = call.takes.clone().into();
    catalog.call(&call.id, move |values| StepInput {
        layout: layout.clone(),
        values: values.to_vec(),
        takes: takes.clone(),
    })
}
