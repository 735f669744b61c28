//! Makes of a checked flow what `#[flow]` makes of a compiled one: operators are a stage, aggregates a fold, and the query a step.

use std::sync::Arc;

use flowx::dynamic::{
    Catalog, DynamicError, DynamicFlow, Effects, FoldFn, Identity, Inlet, Intake, RecordReader,
};
use flowx::{
    AllKeys, Cut, DecodeError, Delivery, Entry, Folded, Joined, StepContext, StepError, WindowBatch,
};
use flowx_engine::flow::plan::{FlowInfo, OnExhausted};
use schemars::JsonSchema;
use serde_json::json;

use super::batch_fold::{Batching, Gathering};
use super::closed::{Aggregating, Answer, HasRows, Place};
use super::outputs::add_outputs;
use super::steps::{Layout, add_steps};
use super::{Flow, Input, Subscription, Takes};
use crate::aggregates::{Accumulators, Aggregate};
use crate::program::{Decode, StepOutput};
use crate::rows::{Cell, Columns, Row, RowKey, RowReader};

pub(super) type Gathered = Folded<FoldFn<Row, Gathering>, RowKey>;
type Planned = Result<DynamicFlow, DynamicError>;

impl Flow {
    /// One plan for each subscription.
    pub fn plans(&self) -> Result<Vec<DynamicFlow>, DynamicError> {
        self.subscriptions
            .iter()
            .map(|subscription| self.plan(subscription))
            .collect()
    }

    fn plan(&self, Subscription { trigger, inputs }: &Subscription) -> Planned {
        let identity = Identity::new(&self.id, &self.version)?;
        let inlets = || {
            inputs
                .iter()
                .map(|input| self.inlet(input))
                .collect::<Result<Vec<_>, _>>()
        };
        match &self.takes {
            Takes::Cuts => {
                let inlet = Inlet::unkeyed(self.intake(&inputs[0])?);
                self.finish::<Cut<Row>>(DynamicFlow::of_cuts(identity, trigger, inlet)?)
            }
            Takes::Records => self.finish::<WindowBatch<Row, RowKey>>(DynamicFlow::of_batches(
                identity,
                trigger,
                inlets()?,
            )?),
            Takes::Pairs { .. } => {
                let sides = inlets()?.try_into().map_err(|_| DynamicError::Inputs)?;
                self.finish::<Joined<Row, Row, RowKey>>(DynamicFlow::of_joins(
                    identity,
                    trigger,
                    sides,
                    Row::join_key,
                )?)
            }
            Takes::Folded(fold) => {
                let name = self.fold_identity(fold, &inputs[0])?;
                let flow =
                    DynamicFlow::of_folds(identity, trigger, inlets()?, name, fold.as_fold())?;
                self.finish::<Gathered>(self.fold_result(flow.with_gathering_fold(), fold)?)
            }
            Takes::Aggregates {
                list,
                key,
                is_by_key,
            } => {
                let (name, fold) = self.fold(list, key, &inputs[0])?;
                if *is_by_key {
                    self.finish::<Folded<Aggregating, RowKey>>(DynamicFlow::of_folds(
                        identity,
                        trigger,
                        inlets()?,
                        name,
                        fold,
                    )?)
                } else {
                    self.finish::<AllKeys<Aggregating, RowKey>>(DynamicFlow::of_all_keys(
                        identity,
                        trigger,
                        inlets()?,
                        name,
                        fold,
                    )?)
                }
            }
        }
    }

    fn intake(&self, input: &Input) -> Result<Intake<Row>, DynamicError> {
        let decoder = self
            .code
            .as_ref()
            .and_then(|code| code.decoders.get(&input.name));
        let intake = match decoder {
            Some(decode) => decoded_by(decode.clone(), input.reader.clone()),
            None => Intake::read_by(input.reader.clone()),
        };
        if input.operators.list.is_empty() {
            return Ok(intake);
        }
        let id = match &*input.name {
            "" => format!("{}.operators", self.id),
            name => format!("{}.{name}.operators", self.id),
        };
        let gives = json!({ "description": input.operators.description() });
        let identity = Identity::new(&id, &self.version)?.described(input.reader.schema(), gives);
        let operators = input.operators.clone();
        let places = input.reader.roles.places;
        Ok(intake.map_batches(identity, move |rows| operators.apply(rows, places)))
    }

    fn inlet(&self, input: &Input) -> Result<Inlet<Row, RowKey>, DynamicError> {
        let intake = self.intake(input)?;
        let key = input.key.clone();
        let inlet = if key.is_empty() {
            Inlet::without_key(intake, RowKey::ABSENT)
        } else {
            Inlet::new(intake, move |row: &Row, slot| {
                RowKey::fill(slot, &row.cells, &key)
            })
        };
        let Some(place) = input.zone else {
            return Ok(inlet);
        };
        Ok(inlet.with_zone(move |row| match &row.cells[place] {
            Cell::Text(zone) => zone,
            _ => "",
        }))
    }

    fn fold(
        &self,
        list: &[Aggregate],
        key: &Columns,
        input: &Input,
    ) -> Result<(Identity, Aggregating), DynamicError> {
        let key_types = key.iter().map(|column| format!("BY {}", column.of));
        let parts: Vec<_> = list
            .iter()
            .map(|aggregate| aggregate.canonical.clone())
            .chain(key_types)
            .collect();
        let computes = parts.join("; ");
        let identity = hashed(&format!("{}.aggregates", self.id), &computes, input)?;
        let list = list.to_vec();
        let add = move |accumulators: &mut Accumulators, record: &flowx::Record<Row>| {
            accumulators.add(&list, record)
        };
        Ok((identity, Aggregating::new(add, Accumulators::merge)))
    }

    /// Records wait in a stored accumulator, so their columns count as part of the fold's major version.
    fn fold_identity(&self, fold: &Batching, input: &Input) -> Result<Identity, DynamicError> {
        let (id, version) = fold.code.identity();
        let major = version.split('.').next().unwrap_or_default();
        let shape = fold.code.shape();
        let columns = fold
            .takes
            .iter()
            .map(|column| format!("{} {}", column.name, column.of));
        let computes = format!(
            "{id} {major} ({}) -> {shape}",
            columns.collect::<Vec<_>>().join(", ")
        );
        hashed(&format!("{}.{id}", self.id), &computes, input)
    }

    /// Adds the step that folds the records which still wait.
    fn fold_result(&self, flow: DynamicFlow, fold: &Batching) -> Planned {
        let id = format!("{}.folded", self.id);
        let fold = fold.clone();
        let finish = move |window: &Gathered, _: &StepContext| {
            let result = fold.result(window.value());
            std::future::ready(result.map(StepOutput).map_err(StepError::terminal))
        };
        let identity = Identity::new(&id, &self.version)?;
        flow.step(
            &Catalog::default().with_fn(identity, Effects::None, finish),
            &id,
        )
    }

    /// Adds what follows a closed window, which is an `I`.
    fn finish<I: HasRows + JsonSchema>(&self, flow: DynamicFlow) -> Planned {
        let mut flow = flow.with_info(|info| self.describe(info));
        let mut layout = Layout {
            flow: self.clone(),
            window: Place::of::<I>(0),
            rows: Place::of::<I>(0),
            first_step: 1,
        };
        if let Some(query) = &self.query {
            let id = format!("{}.query", self.id);
            let gives = json!({ "description": query.canonical });
            let identity = Identity::new(&id, &self.version)?.described(json!({}), gives);
            let query = Arc::new(query.clone());
            let takes = self.takes.clone();
            let heading = self.heading;
            let ask = move |window: &I, _: &StepContext| {
                let rows = window.rows(&takes, heading).map_err(StepError::terminal);
                let query = query.clone();
                async move { query.run(rows?).await.map(Answer) }
            };
            flow = flow.step(
                &Catalog::default().with_fn(identity, Effects::None, ask),
                &id,
            )?;
            layout.rows = Place::of::<Answer>(1);
            layout.first_step = 2;
        }
        let layout = Arc::new(layout);
        add_outputs(add_steps(flow, &layout)?, &layout)
    }

    fn describe(&self, info: &mut FlowInfo) {
        info.owner = self.owner.as_deref().map(Into::into);
        info.deadline = self.deadline.unwrap_or(info.deadline);
        if let Some(code) = &self.code {
            info.delivery = code.delivery;
            if code.parks {
                info.on_exhausted = OnExhausted::Park;
            }
            return;
        }
        // Each sink requires its own. An event makes any flow at best effectively once.
        let of_event = self.emits.first().map(|_| Delivery::EffectivelyOnce);
        let of_sinks = self.sends.iter().map(|send| send.delivery).min();
        info.delivery = of_sinks.map(|delivery| delivery.min(of_event.unwrap_or(delivery)));
    }
}

fn decoded_by(decode: Arc<Decode>, reader: RowReader) -> Intake<Row> {
    let marks = reader.marks();
    let read = move |entry: Entry<'_>| {
        let payload = entry
            .payload()
            .ok_or_else(|| DecodeError::new("it has no `payload` field"))?;
        let json = decode(payload).map_err(DecodeError::new)?;
        reader.read_json(&json).map_err(DecodeError::new)
    };
    Intake::decoded_as(marks, read)
}

/// A fold's identity, whose major version is a hash of what it computes. A host then refuses accumulators
/// that were stored for something else, and nobody has to remember to raise a version.
fn hashed(id: &str, computes: &str, input: &Input) -> Result<Identity, DynamicError> {
    let major = xxhash_rust::xxh3::xxh3_64(computes.as_bytes()) as u32;
    let identity = Identity::new(id, &format!("{major}.0.0"))?;
    Ok(identity.described(input.reader.schema(), json!({ "description": computes })))
}
