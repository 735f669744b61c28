//! Gives a program's fold its records a batch at a time, although a window takes them one by one.

use std::panic::resume_unwind;
use std::sync::Arc;

use flowx::Record;
use flowx::dynamic::FoldFn;
use serde::{Deserialize, Serialize};

use crate::program::BatchFold;
use crate::rows::{Cells, Columns, Row, batch_of, opaque_schema};

/// The most records that wait in one accumulator.
const BATCH: usize = 256;

/// It is stored with the records that wait, so that a checkpoint or a restart moves no batch's end.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Gathering {
    #[serde(with = "serde_bytes")]
    folded: Option<Vec<u8>>,
    waiting: Vec<Cells>,
}

opaque_schema!(Gathering);

#[derive(Clone)]
pub(crate) struct Batching {
    pub code: Arc<dyn BatchFold>,
    pub takes: Columns,
}

impl Batching {
    pub(super) fn as_fold(&self) -> FoldFn<Row, Gathering> {
        let [adding, merging] = [self.clone(), self.clone()];
        FoldFn::new(
            move |state: &mut Gathering, record: &Record<Row>| {
                or_stop(adding.add(state, record.cells.clone()))
            },
            move |state: &mut Gathering, later| or_stop(merging.merge(state, later)),
        )
    }

    /// The accumulator with every record in it.
    pub(super) fn result(&self, state: &Gathering) -> Result<Vec<u8>, String> {
        let records = batch_of(&self.takes, &state.waiting).map_err(|error| error.to_string())?;
        self.code.add(state.folded.clone(), records)
    }

    fn add(&self, state: &mut Gathering, record: Cells) -> Result<(), String> {
        if state.waiting.len() >= BATCH {
            state.folded = Some(self.result(state)?);
            state.waiting.clear();
        }
        state.waiting.push(record);
        Ok(())
    }

    fn merge(&self, state: &mut Gathering, later: Gathering) -> Result<(), String> {
        if let Some(folded) = later.folded {
            state.folded = Some(self.code.merge(self.result(state)?, folded)?);
            state.waiting.clear();
        }
        later
            .waiting
            .into_iter()
            .try_for_each(|record| self.add(state, record))
    }
}

/// A fold has no other way to fail. The engine catches this, and stops the subscription with the message.
fn or_stop(outcome: Result<(), String>) {
    if let Err(why) = outcome {
        resume_unwind(Box::new(why));
    }
}
