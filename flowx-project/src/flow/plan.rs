//! Makes of a checked flow what `#[flow]` makes of a compiled one: operators are a stage, aggregates a fold, and the query a step.

use std::sync::Arc;

use flowx::dynamic::{
    BuiltEvent, Catalog, DynamicError, DynamicFlow, Effects, Identity, Inlet, Intake, RecordReader,
};
use flowx::{
    AllKeys, Cut, Delivery, EventTime, Folded, Joined, StepContext, StepError, WindowBatch,
};
use serde_json::json;

use super::closed::{Aggregating, Answer, HasRows};
use super::{Emitting, Flow, Input, Subscription, Takes};
use crate::aggregates::{Accumulators, Aggregate};
use crate::rows::{Cell, Columns, Row, RowKey};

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
        let intake = Intake::read_by(input.reader.clone());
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

    /// The fold's major version is a hash of what it computes. A host then refuses accumulators that were
    /// stored for other aggregates, and nobody has to remember to raise a version.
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
        let major = xxhash_rust::xxh3::xxh3_64(computes.as_bytes()) as u32;
        let identity = Identity::new(&format!("{}.aggregates", self.id), &format!("{major}.0.0"))?;
        let identity =
            identity.described(input.reader.schema(), json!({ "description": computes }));
        let list = list.to_vec();
        let add = move |accumulators: &mut Accumulators, record: &flowx::Record<Row>| {
            accumulators.add(&list, record)
        };
        Ok((identity, Aggregating::new(add, Accumulators::merge)))
    }

    /// Adds what follows a closed window, which is an `I`.
    fn finish<I: HasRows>(&self, flow: DynamicFlow) -> Planned {
        let flow = flow.with_info(|info| {
            info.owner = self.owner.as_deref().map(Into::into);
            info.deadline = self.deadline.unwrap_or(info.deadline);
            // Each sink requires its own. An event makes any flow at best effectively once.
            let of_event = self.emit.as_ref().map(|_| Delivery::EffectivelyOnce);
            let of_sinks = self.sends.iter().map(|send| send.delivery).min();
            info.delivery = of_sinks.map(|delivery| delivery.min(of_event.unwrap_or(delivery)));
        });
        let Some(query) = &self.query else {
            return self.outputs::<I>(flow);
        };
        let id = format!("{}.query", self.id);
        let gives = json!({ "description": query.canonical });
        let identity = Identity::new(&id, &self.version)?.described(json!({}), gives);
        let query = Arc::new(query.clone());
        let takes = self.takes.clone();
        let ask = move |window: &I, _: &StepContext| {
            let rows = window.rows(&takes).map_err(StepError::terminal);
            let query = query.clone();
            async move { query.run(rows?).await.map(Answer) }
        };
        let catalog = Catalog::default().with_fn(identity, Effects::None, ask);
        self.outputs::<Answer>(flow.step(&catalog, &id)?)
    }

    fn outputs<V: HasRows>(&self, mut flow: DynamicFlow) -> Planned {
        for send in &self.sends {
            let writer = send.writer.clone();
            let takes = self.takes.clone();
            let rows = move |value: &V| {
                Ok(value
                    .rows(&takes)?
                    .iter()
                    .map(|row| writer.write(row))
                    .collect())
            };
            flow = flow.send(
                &send.sink,
                send.writer.columns.json_schema(),
                send.delivery,
                rows,
            )?;
        }
        let Some(emit) = self.emit.clone() else {
            return Ok(flow);
        };
        let takes = self.takes.clone();
        flow.emit(emit.event.clone(), move |value: &V| {
            value
                .rows(&takes)?
                .iter()
                .map(|row| emit.event_of(row))
                .collect()
        })
    }
}

impl Emitting {
    fn event_of(&self, row: &[Cell]) -> Result<BuiltEvent, String> {
        let key = (!self.key.is_empty()).then(|| serde_json::to_vec(&RowKey::of(row, &self.key)));
        Ok(BuiltEvent {
            json: self.writer.write(row),
            key: key.transpose().map_err(|error| error.to_string())?,
            time: match self.time.as_ref().map(|(place, _)| &row[*place]) {
                Some(Cell::Int(micros)) => Some(EventTime::from_micros(*micros)),
                _ => None,
            },
        })
    }
}
