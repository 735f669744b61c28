//! A flow that has been checked: all its names are places, and all its expressions have types.

mod batch_fold;
mod closed;
mod open;
mod outputs;
mod plan;
mod steps;

use std::collections::BTreeSet;
use std::time::Duration;

pub(crate) use batch_fold::Batching;
pub(crate) use closed::Heading;
use flowx::Delivery;
use flowx::dynamic::{Catalog, Emitted};
use flowx_spec::TriggerSpec;
pub use open::OpenRow;
pub use steps::StepInput;

use crate::aggregates::Aggregate;
use crate::file::Node;
use crate::operators::Operators;
use crate::program::{FlowCode, StepRows};
use crate::rows::{Columns, RowReader, RowWriter};
use crate::sql::Query;

#[derive(Clone)]
pub(crate) struct Flow {
    pub id: String,
    pub version: String,
    pub owner: Option<String>,
    pub deadline: Option<Duration>,
    /// Only a union with no window has several, one for each input.
    pub subscriptions: Vec<Subscription>,
    pub takes: Takes,
    pub has_corrections: bool,
    pub heading: Heading,
    /// Those of the window's rows, before the query.
    pub window_columns: Columns,
    pub query: Option<Query>,
    /// Those of the window's rows, after the query.
    pub columns: Columns,
    pub key: Columns,
    /// What a program has added, with the steps that this names.
    pub code: Option<FlowCode>,
    pub catalog: Catalog,
    pub sends: Vec<Sending>,
    pub emits: Vec<Emitting>,
    /// The weakest that any source or stage gives, through any chain within the project.
    pub source_delivery: Delivery,
    /// The static tables that it reads.
    pub statics: BTreeSet<String>,
    pub side_output: Node,
}

#[derive(Clone)]
pub(crate) struct Subscription {
    pub trigger: TriggerSpec,
    pub inputs: Vec<Input>,
}

#[derive(Clone)]
pub(crate) struct Input {
    /// Empty where the trigger lists no `inputs`.
    pub name: String,
    pub source: String,
    pub connection: Option<String>,
    pub reader: RowReader,
    pub operators: Operators,
    /// The places of the key's columns, among those that the operators give.
    pub key: Vec<usize>,
    pub zone: Option<usize>,
}

/// What a flow makes its rows of.
#[derive(Clone)]
pub(crate) enum Takes {
    Cuts,
    Records,
    Aggregates {
        list: Vec<Aggregate>,
        key: Columns,
        /// Whether each key's window closes by itself, as a session does. Otherwise a window has all its keys.
        is_by_key: bool,
    },
    /// A program's fold, for each key.
    Folded(Batching),
    Pairs {
        keeps_unmatched: bool,
        right_columns: usize,
    },
}

/// The rows of a sink or an event.
#[derive(Clone)]
pub(crate) struct RowsFrom {
    pub columns: Columns,
    /// `None` for the window's own.
    pub step: Option<StepRows>,
}

#[derive(Clone)]
pub(crate) struct Sending {
    pub sink: String,
    pub from: RowsFrom,
    pub writer: RowWriter,
    pub delivery: Delivery,
    /// What the project says of the sink.
    pub options: Node,
}

#[derive(Clone)]
pub(crate) struct Emitting {
    pub event: Emitted,
    pub from: RowsFrom,
    pub writer: RowWriter,
    /// The place in a row of the event's time, and that column's name.
    pub time: Option<(usize, String)>,
    pub key: Vec<usize>,
}

impl Flow {
    pub fn inputs(&self) -> impl Iterator<Item = &Input> {
        self.subscriptions
            .iter()
            .flat_map(|subscription| &subscription.inputs)
    }
}
