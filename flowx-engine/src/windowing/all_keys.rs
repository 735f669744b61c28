//! Makes one input of the folded windows that have the same bounds.

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::assemble::{Assemble, Part, Whole};
use super::footprint::{Footprint, drain_shrinking};
use super::registration::{Inlet, Windowed, Wiring};
use super::scan::mistyped;
use super::stored_state::Restored;
use super::{ClosedWindow, Corrector, ScanError};
use crate::capability::erased::CapabilityInfo;
use crate::data::Value;
use crate::event::Event;
use crate::fold::Fold;
use crate::stream::{AllKeys, Folded, Key};
use crate::window::Window;

/// Assembles each key's window as the fold's own assembler does, and then combines them.
struct Combining<F, K> {
    of_each_key: Arc<dyn Assemble<K>>,
    fold: std::marker::PhantomData<fn() -> F>,
}

impl<F: Fold<Record: Event, Accumulator: Serialize + DeserializeOwned>, K: Key> Windowed
    for AllKeys<F, K>
{
    type Key = K;
    type Inlets = (Inlet<F::Record, K>,);
    const TAKES_ALL_KEYS: bool = true;

    fn fold() -> Option<CapabilityInfo> {
        Some(F::info())
    }

    fn window_mut(&mut self) -> Option<&mut Window> {
        Some(&mut self.window)
    }

    fn corrector() -> Option<Corrector> {
        Some(Corrector::of::<Self>())
    }

    fn wire(inlets: Self::Inlets) -> Wiring<K> {
        Folded::<F, K>::wire(inlets).combining::<F>()
    }
}

impl<K: Key> Wiring<K> {
    /// Turns the wiring of a [`Folded`] into that of an [`AllKeys`].
    pub(crate) fn combining<F: Fold>(self) -> Self {
        let combining = Combining::<F, K> {
            of_each_key: self.assembler,
            fold: std::marker::PhantomData,
        };
        Wiring {
            inputs: self.inputs,
            assembler: Arc::new(combining),
        }
    }
}

impl<F: Fold, K: Key> Assemble<K> for Combining<F, K> {
    fn assemble(&self, whole: Whole<'_, K>) -> Result<Option<Value>, ScanError> {
        self.of_each_key.assemble(whole)
    }

    /// All the keys of a window are released together, and in order.
    fn combine(&self, windows: Vec<ClosedWindow>) -> Result<Vec<ClosedWindow>, ScanError> {
        let mut windows = drain_shrinking(windows).peekable();
        let mut combined = Vec::new();
        while let Some(window) = windows.peek().map(|first| first.window) {
            let mut count = 0;
            let mut digest = 0_u64;
            let mut values = Vec::new();
            while let Some(one) = windows.next_if(|next| next.window == window) {
                count += one.count;
                digest = digest.wrapping_add(one.digest);
                let folded = one
                    .input
                    .downcast::<Folded<F, K>>()
                    .ok()
                    .and_then(Arc::into_inner);
                values.push(folded.ok_or_else(mistyped)?.into_pair());
            }
            let input = Arc::new(AllKeys::<F, K>::new(window, count, values));
            combined.push(ClosedWindow {
                window,
                key: String::new(),
                count,
                digest,
                input,
            });
        }
        Ok(combined)
    }

    fn without_keys(&self, window: Window) -> Option<Value> {
        Some(Arc::new(AllKeys::<F, K>::new(window, 0, Vec::new())))
    }

    fn write_part(&self, part: &Part, bytes: &mut Vec<u8>) -> Result<(), String> {
        self.of_each_key.write_part(part, bytes)
    }

    fn read_part(
        &self,
        bytes: &mut &[u8],
        key: &Footprint,
    ) -> Result<(Restored<Part>, usize), String> {
        self.of_each_key.read_part(bytes, key)
    }
}
