//! Makes a flow's inputs of the windows that an assembly has gathered.

use super::Assembly;
use crate::chain::Holes;
use crate::data::Value;
use crate::stream::Key;
use crate::time::EventTime;
use crate::trigger::{Duty, LaneSpec, Share, Trigger};
use crate::window::Window;
use crate::windowing::assemble::{Assemble, Part, Whole};
use crate::windowing::lane::Progress;
use crate::windowing::scan::mistyped;
use crate::windowing::{Addition, ClosedWindow, Frontier, Gather, Gathered, JoinCounts, ScanError};

fn window_of(start: i64, end: i64) -> Window {
    Window::new(EventTime::from_micros(start), EventTime::from_micros(end))
}

/// The parts of an assembly that make an input.
struct Maker<'a, K> {
    specs: &'a [LaneSpec],
    trigger: &'a Trigger,
    fold: Option<&'a Value>,
    joined: &'a mut JoinCounts,
    assembler: &'a dyn Assemble<K>,
}

impl<K: Key> Maker<'_, K> {
    fn input_of(
        &mut self,
        window: Window,
        gathered: Gathered<K, Part>,
    ) -> Result<Option<ClosedWindow>, ScanError> {
        let Gathered {
            key,
            count,
            digest,
            parts,
            ..
        } = gathered;
        let json = if self.trigger.has_cuts {
            // Two partitions may be cut at the same instant, and their instances must differ.
            self.specs[0].number.to_string()
        } else if self.trigger.inputs[0].key.is_empty() {
            String::new()
        } else {
            json_of(&key)?
        };
        let whole = Whole {
            window,
            key,
            count,
            parts,
            lanes: self.specs,
            trigger: self.trigger,
            fold: self.fold,
            joined: self.joined,
        };
        Ok(self.assembler.assemble(whole)?.map(|input| ClosedWindow {
            window,
            key: json,
            count,
            digest,
            input,
        }))
    }
}

impl<K: Key, L: Progress<K> + ?Sized> Assembly<K, L> {
    fn split(&mut self) -> (Maker<'_, K>, &mut Gather<K, Part>, &Holes) {
        let maker = Maker {
            specs: &self.specs,
            trigger: &self.trigger,
            fold: self.fold.as_ref(),
            joined: &mut self.joined,
            assembler: &*self.assembler,
        };
        (maker, &mut self.gather, &self.holes)
    }

    pub(super) fn release(&mut self, frontier: Frontier) -> Result<Vec<ClosedWindow>, ScanError> {
        let cut_after = self.cut_after(frontier);
        let (mut maker, gather, holes) = self.split();
        let mut windows = Ok(Vec::new());
        gather.release(frontier.passed, |gathered| {
            let Ok(so_far) = &mut windows else { return };
            let Gathered { start, end, .. } = gathered;
            let is_partial = Some(start) <= frontier.partial_until
                || cut_after.is_some_and(|cut| end > cut)
                || holes.touch(maker.trigger.times_feeding(start..end));
            match maker.input_of(window_of(start, end).with_partial(is_partial), gathered) {
                Ok(window) => so_far.extend(window),
                Err(error) => windows = Err(error),
            }
        });
        self.assembler.combine(windows?)
    }

    pub(super) fn vacant_input(
        &mut self,
        window: Window,
        key: &str,
    ) -> Result<Option<Value>, ScanError> {
        if let Some(input) = self.assembler.without_keys(window) {
            return Ok(Some(input));
        }
        let key = match key {
            "" => absent_key()?,
            // A key that the deployed type cannot spell has no window any more.
            json => match serde_json::from_str(json) {
                Ok(key) => key,
                Err(_) => return Ok(None),
            },
        };
        let nothing = Gathered {
            start: window.start().as_micros(),
            end: window.end().as_micros(),
            key,
            count: 0,
            digest: 0,
            parts: Vec::new(),
        };
        let (mut maker, ..) = self.split();
        Ok(maker.input_of(window, nothing)?.map(|closed| closed.input))
    }
}

impl<K: Key> Assembly<K> {
    /// Takes the late records of a share's one lane.
    pub(super) fn take_additions(&mut self) -> Result<Vec<Addition>, ScanError> {
        let ([tracked], Some(corrector)) = (&mut self.lanes[..], self.corrector) else {
            return Ok(Vec::new());
        };
        let parts = tracked.lane.take_additions();
        let through = tracked.lane.cursor().id;
        let held = std::mem::replace(&mut tracked.open, tracked.lane.open());
        self.resident.replace(held, tracked.open);

        let (mut maker, ..) = self.split();
        let mut windows = Vec::new();
        for part in parts {
            let gathered = Gathered {
                start: part.start,
                end: part.end,
                key: part.key,
                count: part.count,
                digest: part.digest,
                parts: vec![(0, part.state)],
            };
            windows.extend(maker.input_of(window_of(part.start, part.end), gathered)?);
        }
        let spec = self.specs[0];
        let addition = |closed: ClosedWindow| {
            Ok(Addition {
                window: self.ids.of(&closed.key, closed.window),
                bounds: closed.bounds(),
                share: match self.duty {
                    Duty::Run => spec.partition.map_or(0, i32::from),
                    Duty::Contribute | Duty::Merge => Share::MERGE,
                },
                lane: spec.number,
                through,
                count: closed.count,
                digest: closed.digest,
                kept: (corrector.keep)(&closed.input, &self.fold_version)?,
                key: closed.key,
            })
        };
        let combined = self.assembler.combine(windows)?;
        combined.into_iter().map(addition).collect()
    }
}

/// The key of a trigger that has none: the unit, or an empty list where keys are lists of fields.
pub(super) fn absent_key<K: Key>() -> Result<K, ScanError> {
    serde_json::from_str("null")
        .or_else(|_| serde_json::from_str("[]"))
        .map_err(|_| mistyped())
}

/// A key's JSON, in no more memory than it needs: the serialiser's own buffer has at least 128 bytes.
fn json_of(key: &impl Key) -> Result<String, ScanError> {
    let json = serde_json::to_string(key).map(|json| json.as_str().to_owned());
    json.map_err(|_| ScanError::Inconsistent("a window's key does not serialise as JSON".into()))
}
