//! Adds late records to a closed window of a fold.
//!
//! Both wait in the journal as the flow's own input: the window as it last ran, and each [`Addition`].

use std::any::Any;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use super::ScanError;
use super::scan::mistyped;
use super::snapshot::{MAX_STORED_BYTES, check_fold_version};
use super::stored_state::read_state;
use crate::capability::erased::guarded;
use crate::data::{Value, encode};
use crate::fold::Fold;
use crate::page::EntryId;
use crate::stream::{AllKeys, Change, Folded, Key};
use crate::window::Window;

/// A fold's input, as the journal keeps it. A stored format.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Kept {
    /// The version of the fold that made it.
    pub version: String,
    /// Its stored form.
    pub body: Vec<u8>,
}

/// The late records that one lane has folded for a closed window, between two checkpoints.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Addition {
    /// The window's id.
    pub window: Uuid,
    /// Its start and end.
    pub bounds: (i64, i64),
    /// Its key's JSON.
    pub key: String,
    /// The number of the share that runs it.
    pub share: i32,
    /// The lane that read the records.
    pub lane: u16,
    /// The last entry that the lane had taken.
    pub through: EntryId,
    /// How many records there are.
    pub count: u64,
    /// A sum over their positions.
    pub digest: u64,
    /// Their fold.
    pub kept: Kept,
}

/// A window with its late records.
pub struct Corrected {
    /// The window that was given, which is now marked partial if it was so before.
    pub window: Window,
    /// What the flow takes.
    pub input: Value,
    /// What the next correction builds on.
    pub kept: Kept,
}

/// What a correction is made of.
pub(super) struct Parts<'a> {
    pub window: Window,
    pub before: Option<&'a Kept>,
    pub additions: &'a [&'a Kept],
    pub fold: &'a Value,
    pub version: &'a str,
}

/// Corrects one type of input.
#[derive(Clone, Copy)]
pub struct Corrector {
    pub(super) keep: fn(&Value, &str) -> Result<Kept, ScanError>,
    pub(super) correct: fn(Parts<'_>) -> Result<Corrected, ScanError>,
    pub(super) added: fn(&Value) -> Option<Value>,
}

impl Corrector {
    pub(super) fn of<I: Correctable>() -> Self {
        Self {
            keep: |input, version| keep(input.downcast_ref::<I>().ok_or_else(mistyped)?, version),
            correct: |parts| guarded(|| correct::<I>(parts)).map_err(failed)?,
            added: |input| Some(input.downcast_ref::<I>()?.change()?.added.clone()),
        }
    }
}

fn failed(why: impl ToString) -> ScanError {
    ScanError::FoldFailed {
        why: why.to_string(),
        record: None,
    }
}

pub(super) trait Correctable: Serialize + DeserializeOwned + Any + Send + Sync {
    type Fold: Fold;

    fn window_mut(&mut self) -> &mut Window;
    fn change(&self) -> Option<&Change<Self>>;
    fn set_change(&mut self, change: Change<Self>);
    fn merge(&mut self, later: Self, fold: &Self::Fold);
}

fn keep<I: Correctable>(input: &I, version: &str) -> Result<Kept, ScanError> {
    let unstorable = |why| failed(format!("has an accumulator that cannot be stored: {why}"));
    let body = guarded(|| encode(input))
        .map_err(failed)?
        .map_err(unstorable)?;
    if body.len() > MAX_STORED_BYTES {
        return Err(unstorable("it has more than 256 MiB".into()));
    }
    Ok(Kept {
        version: version.to_owned(),
        body,
    })
}

fn correct<I: Correctable>(parts: Parts<'_>) -> Result<Corrected, ScanError> {
    let fold = parts.fold.downcast_ref::<I::Fold>().ok_or_else(mistyped)?;
    let mut window = parts.window;
    // An accumulator cannot be cloned, so each use reads it again.
    let mut merged = |all: &[&Kept]| -> Result<Option<I>, ScanError> {
        let mut merged: Option<I> = None;
        for kept in all {
            let mut read = check_fold_version(&kept.version, parts.version, || {
                read_state::<I>(&mut &kept.body[..])
            })?;
            if read.has_gained || read.state.window_mut().is_partial() {
                window = window.with_partial(true);
            }
            match &mut merged {
                Some(merged) => merged.merge(read.state, fold),
                None => merged = Some(read.state),
            }
        }
        Ok(merged)
    };
    let before = parts.before.as_slice();
    let previous = merged(before)?;
    let mut added = merged(parts.additions)?.ok_or_else(mistyped)?;
    let mut whole = merged(&[before, parts.additions].concat())?.ok_or_else(mistyped)?;
    *added.window_mut() = window;
    *whole.window_mut() = window;
    let kept = keep(&whole, parts.version)?;
    whole.set_change(Change {
        previous,
        added: Arc::new(added),
    });
    Ok(Corrected {
        window,
        input: Arc::new(whole),
        kept,
    })
}

impl<F: Fold<Accumulator: Serialize + DeserializeOwned>, K: Key> Correctable for Folded<F, K> {
    type Fold = F;

    fn window_mut(&mut self) -> &mut Window {
        &mut self.window
    }

    fn change(&self) -> Option<&Change<Self>> {
        self.change.as_deref()
    }

    fn set_change(&mut self, change: Change<Self>) {
        self.change = Some(Box::new(change));
    }

    fn merge(&mut self, later: Self, fold: &F) {
        self.count += later.count;
        fold.call_merge(&mut self.value, later.value);
    }
}

impl<F: Fold<Accumulator: Serialize + DeserializeOwned>, K: Key> Correctable for AllKeys<F, K> {
    type Fold = F;

    fn window_mut(&mut self) -> &mut Window {
        &mut self.window
    }

    fn change(&self) -> Option<&Change<Self>> {
        self.change.as_deref()
    }

    fn set_change(&mut self, change: Change<Self>) {
        self.change = Some(Box::new(change));
    }

    fn merge(&mut self, later: Self, fold: &F) {
        self.count += later.count;
        let known = self.values.len();
        for (key, value) in later.values {
            match self.values[..known].binary_search_by(|(other, _)| other.cmp(&key)) {
                Ok(index) => fold.call_merge(&mut self.values[index].1, value),
                Err(_) => self.values.push((key, value)),
            }
        }
        self.values.sort_by(|left, right| left.0.cmp(&right.0));
    }
}
