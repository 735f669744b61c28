//! Makes a flow's input from the lanes' parts of a window: a batch, a fold, aligned inputs or a join.

use std::any::Any;
use std::marker::PhantomData;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::footprint::Footprint;
use super::open::closed_bytes;
use super::scan::mistyped;
use super::stored_state::{Restored, read_state};
use super::{Accumulate, Closed, ClosedWindow, Corrector, Folding, Holding, JoinCounts, ScanError};
use crate::capability::erased::CapabilityInfo;
use crate::data::{Value, encode_into};
use crate::event::Event;
use crate::fold::Fold;
use crate::record::Record;
use crate::stream::aligned::for_record_tuples;
use crate::stream::{Aligned, Cut, Folded, Gap, Input, Key, WindowBatch};
use crate::time::EventTime;
use crate::trigger::{LaneSpec, Trigger};
use crate::window::Window;
use crate::windowing::registration::{Inlet, Windowed, Wiring};

/// What one lane made of a window.
pub(crate) struct Part {
    /// Records, or an accumulator.
    pub state: Box<dyn Any + Send>,
    /// The lane's last observation before the window, where it follows a cadence.
    pub previous: Option<i64>,
}

impl<K, S: Send + 'static> Closed<K, S> {
    pub(super) fn into_part(self, previous: Option<i64>) -> Closed<K, Part> {
        Closed {
            start: self.start,
            end: self.end,
            key: self.key,
            state: Part {
                state: Box::new(self.state),
                previous,
            },
            count: self.count,
            digest: self.digest,
            load: self.load,
        }
    }
}

/// A window that every lane has passed, and its surroundings.
pub(crate) struct Whole<'a, K> {
    pub window: Window,
    pub key: K,
    pub count: u64,
    /// In lane order, each with the index of its lane in `lanes`.
    pub parts: Vec<(usize, Part)>,
    pub lanes: &'a [LaneSpec],
    pub trigger: &'a Trigger,
    pub fold: Option<&'a Value>,
    pub joined: &'a mut JoinCounts,
}

pub(crate) trait Assemble<K>: Send + Sync {
    /// `None` for a window that is not to run.
    fn assemble(&self, whole: Whole<'_, K>) -> Result<Option<Value>, ScanError>;

    /// Makes the inputs that the flow takes of the windows that were released together.
    fn combine(&self, windows: Vec<ClosedWindow>) -> Result<Vec<ClosedWindow>, ScanError> {
        Ok(windows)
    }

    /// The input of a window that has no record, where that has no key.
    fn without_keys(&self, _window: Window) -> Option<Value> {
        None
    }

    /// Appends a partial accumulator. Records are never stored.
    fn write_part(&self, _part: &Part, _bytes: &mut Vec<u8>) -> Result<(), String> {
        Err("only a fold has partials".into())
    }

    /// Reads a partial accumulator, and says how much memory it takes as a closed window of this key.
    fn read_part(
        &self,
        _bytes: &mut &[u8],
        _key: &Footprint,
    ) -> Result<(Restored<Part>, usize), String> {
        Err("only a fold has partials".into())
    }
}

/// Assembles an `I`.
struct Of<I>(PhantomData<fn() -> I>);

fn assembler<I, K>() -> Arc<dyn Assemble<K>>
where
    Of<I>: Assemble<K> + 'static,
{
    Arc::new(Of::<I>(PhantomData))
}

pub(super) fn holding(_: Option<&Value>) -> Result<Holding, ScanError> {
    Ok(Holding)
}

fn folding<F: Fold>(fold: Option<&Value>) -> Result<Folding<F>, ScanError> {
    fold.and_then(|fold| fold.clone().downcast().ok())
        .map(Folding)
        .ok_or_else(mistyped)
}

impl<K> Whole<'_, K> {
    /// Takes out an input's records.
    pub fn records<T: Event>(&mut self, input: usize) -> Result<Vec<Record<T>>, ScanError> {
        let mut all = Vec::new();
        for (_, part) in self
            .parts
            .extract_if(.., |(lane, _)| self.lanes[*lane].input == input)
        {
            let records = *part
                .state
                .downcast::<Vec<Record<T>>>()
                .map_err(|_| mistyped())?;
            if all.is_empty() {
                all = records
            } else {
                all.extend(records)
            }
        }
        Ok(all)
    }

    fn input<T: Event>(&mut self, index: usize) -> Result<Input<T>, ScanError> {
        let own = self
            .parts
            .iter()
            .find(|(lane, _)| self.lanes[*lane].input == index);
        let previous = own
            .and_then(|(_, part)| part.previous)
            .map(EventTime::from_micros);
        let records = self.records::<T>(index)?;
        let spec = &self.trigger.inputs[index];
        let gaps = spec.cadence.map(|cadence| {
            Gap::among(
                records.iter().map(Record::time).collect(),
                previous,
                self.window,
                cadence,
            )
        });
        Ok(Input {
            name: spec.name.to_owned(),
            optional: spec.optional,
            records,
            gaps: gaps.unwrap_or_default(),
        })
    }
}

impl<T: Event + Serialize + DeserializeOwned, K: Key> Windowed for WindowBatch<T, K> {
    type Key = K;
    type Inlets = (Inlet<T, K>,);

    fn window_mut(&mut self) -> Option<&mut Window> {
        Some(&mut self.window)
    }

    fn wire((inlet,): Self::Inlets) -> Wiring<K> {
        Wiring {
            inputs: vec![inlet.erase(holding)],
            assembler: assembler::<Self, K>(),
        }
    }
}

impl<T: Event, K: Key> Assemble<K> for Of<WindowBatch<T, K>> {
    fn assemble(&self, mut whole: Whole<'_, K>) -> Result<Option<Value>, ScanError> {
        let records = whole.records::<T>(0)?;
        Ok(Some(Arc::new(WindowBatch {
            window: whole.window,
            key: whole.key,
            records,
        })))
    }
}

impl<T: Event + Serialize + DeserializeOwned> Windowed for Cut<T> {
    type Key = ();
    type Inlets = (Inlet<T, ()>,);
    const IS_CUT: bool = true;

    fn wire((inlet,): Self::Inlets) -> Wiring<()> {
        Wiring {
            inputs: vec![inlet.erase(holding)],
            assembler: assembler::<Self, ()>(),
        }
    }
}

impl<T: Event> Assemble<()> for Of<Cut<T>> {
    fn assemble(&self, mut whole: Whole<'_, ()>) -> Result<Option<Value>, ScanError> {
        let records = whole.records::<T>(0)?;
        Ok(Some(Arc::new(Cut { records })))
    }
}

impl<F: Fold<Record: Event, Accumulator: Serialize + DeserializeOwned>, K: Key> Windowed
    for Folded<F, K>
{
    type Key = K;
    type Inlets = (Inlet<F::Record, K>,);

    fn fold() -> Option<CapabilityInfo> {
        Some(F::info())
    }

    fn window_mut(&mut self) -> Option<&mut Window> {
        Some(&mut self.window)
    }

    fn corrector() -> Option<Corrector> {
        Some(Corrector::of::<Self>())
    }

    fn wire((inlet,): Self::Inlets) -> Wiring<K> {
        Wiring {
            inputs: vec![inlet.erase(folding::<F>)],
            assembler: assembler::<Self, K>(),
        }
    }
}

impl<F: Fold<Accumulator: Serialize + DeserializeOwned>, K: Key> Assemble<K> for Of<Folded<F, K>> {
    fn assemble(&self, whole: Whole<'_, K>) -> Result<Option<Value>, ScanError> {
        let fold = folding::<F>(whole.fold)?;
        let mut merged = None;
        for (_, part) in whole.parts {
            let later = *part
                .state
                .downcast::<F::Accumulator>()
                .map_err(|_| mistyped())?;
            match &mut merged {
                Some(merged) => fold.merge(merged, later),
                None => merged = Some(later),
            }
        }
        let value = merged.unwrap_or_else(|| fold.init());
        Ok(Some(Arc::new(Folded::<F, K>::new(
            whole.window,
            whole.key,
            whole.count,
            value,
        ))))
    }

    fn write_part(&self, part: &Part, bytes: &mut Vec<u8>) -> Result<(), String> {
        encode_into(
            bytes,
            part.state
                .downcast_ref::<F::Accumulator>()
                .ok_or("it has another type")?,
        )
    }

    fn read_part(
        &self,
        bytes: &mut &[u8],
        key: &Footprint,
    ) -> Result<(Restored<Part>, usize), String> {
        let Restored { state, has_gained } = read_state::<F::Accumulator>(bytes)?;
        let resident = Folding::<F>::bytes(&state) + closed_bytes::<K, F::Accumulator>(key);
        let state = Part {
            state: Box::new(state),
            previous: None,
        };
        Ok((Restored { state, has_gained }, resident))
    }
}

macro_rules! aligned {
    ($($record:ident $index:tt),+) => {
        impl<$($record: Event + Serialize + DeserializeOwned,)+ K: Key> Windowed for Aligned<($($record,)+), K> {
            type Key = K;
            type Inlets = ($(Inlet<$record, K>,)+);

            fn window_mut(&mut self) -> Option<&mut Window> {
                Some(&mut self.window)
            }

            fn wire(inlets: Self::Inlets) -> Wiring<K> {
                Wiring { inputs: vec![$(inlets.$index.erase(holding)),+], assembler: assembler::<Self, K>() }
            }
        }

        impl<$($record: Event,)+ K: Key> Assemble<K> for Of<Aligned<($($record,)+), K>> {
            fn assemble(&self, mut whole: Whole<'_, K>) -> Result<Option<Value>, ScanError> {
                let inputs = ($(whole.input::<$record>($index)?,)+);
                Ok(Some(Arc::new(Aligned::<($($record,)+), K>::new(whole.window, whole.key, inputs))))
            }
        }
    };
}

for_record_tuples!(aligned);
