//! Windows over several inputs that have one type of record.
//!
//! They hold their records even for a fold, since a stored accumulator belongs to the partitions of one input.

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::ScanError;
use super::assemble::{Assemble, Whole, holding};
use super::registration::{Inlet, Wiring};
use crate::data::Value;
use crate::event::Event;
use crate::fold::Fold;
use crate::stream::{Folded, Key, WindowBatch};

/// Makes a flow's input of the records of every input, in the order of the inputs.
struct Union<T, K>(Box<dyn Fn(WindowBatch<T, K>) -> Value + Send + Sync>);

impl<T: Event, K: Key> Assemble<K> for Union<T, K> {
    fn assemble(&self, mut whole: Whole<'_, K>) -> Result<Option<Value>, ScanError> {
        let mut records = whole.records::<T>(0)?;
        for input in 1..whole.trigger.inputs.len() {
            records.extend(whole.records::<T>(input)?);
        }
        Ok(Some((self.0)(WindowBatch {
            window: whole.window,
            key: whole.key,
            records,
        })))
    }
}

impl<K: Key> Wiring<K> {
    /// Gives a [`WindowBatch`].
    pub(crate) fn of_union<T>(inlets: Vec<Inlet<T, K>>) -> Self
    where
        T: Event + Serialize + DeserializeOwned,
    {
        Self::uniting(inlets, |batch| Arc::new(batch))
    }

    /// Gives a [`Folded`], by folding each window as it closes.
    pub(crate) fn of_folded_union<F>(inlets: Vec<Inlet<F::Record, K>>, fold: F) -> Self
    where
        F: Fold<Record: Event + Serialize + DeserializeOwned>,
    {
        Self::uniting(inlets, move |batch| {
            let mut value = fold.call_init();
            for record in &batch.records {
                fold.call_add(&mut value, record);
            }
            let count = batch.records.len() as u64;
            Arc::new(Folded::<F, K>::new(batch.window, batch.key, count, value))
        })
    }

    fn uniting<T: Event + Serialize + DeserializeOwned>(
        inlets: Vec<Inlet<T, K>>,
        finish: impl Fn(WindowBatch<T, K>) -> Value + Send + Sync + 'static,
    ) -> Self {
        Self {
            inputs: inlets
                .into_iter()
                .map(|inlet| inlet.erase(holding))
                .collect(),
            assembler: Arc::new(Union(Box::new(finish))),
        }
    }
}
