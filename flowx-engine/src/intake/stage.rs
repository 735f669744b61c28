//! Stages: capabilities that map, filter or expand records between decoding and windowing.

use super::{Fate, Item, Items, NO_CLOCK, Origin, Page};
use crate::capability::erased::{CapabilityInfo, guarded};
use crate::capability::{Capability, StepError};
use crate::data::Value;
use crate::event::Event;
use crate::stream::Reason;
use crate::trigger::TriggerInput;

/// A capability with a `filter`, `map` or `expand` method, or the `_batch` form of one.
/// `#[capability]` implements it; a trigger lists it in `stages`.
#[diagnostic::on_unimplemented(
    message = "FLOWX1010: `{Self}` is not a stage",
    label = "this type has no `#[capability]` impl with a `filter`, `map` or `expand` method"
)]
pub trait Stage: Capability {
    /// The records that it takes.
    type Input: Event;
    /// The records that it gives.
    type Output: Event;

    /// Whether it has a `_batch` method.
    #[doc(hidden)]
    const BATCHED: bool;

    /// Moves what becomes of each record to `results`, one result for each, or fails them all.
    #[doc(hidden)]
    fn apply(
        &self,
        records: &mut Vec<Self::Input>,
        results: &mut Vec<Made<Self::Output>>,
    ) -> Result<(), StepError>;
}

/// What a stage made of one record.
#[doc(hidden)]
pub enum Made<T> {
    One(T),
    Many(Vec<T>),
    Failed(StepError),
}

impl<T> Made<T> {
    pub fn kept_if(keep: bool, record: T) -> Self {
        if keep {
            Self::One(record)
        } else {
            Self::Many(Vec::new())
        }
    }
}

/// A [`Stage`], erased.
#[derive(Clone)]
pub(super) struct StagePlan {
    pub capability: CapabilityInfo,
    pub run: fn(StageRun<'_>, Items) -> Option<Items>,
}

pub(super) struct StageRun<'a> {
    pub id: &'a str,
    pub stage: &'a Value,
    pub index: usize,
    pub page: &'a Page,
    pub input: &'a TriggerInput,
}

impl StagePlan {
    pub fn of<S: Stage>(capability: CapabilityInfo) -> Self {
        Self {
            capability,
            run: run::<S>,
        }
    }
}

fn run<S: Stage>(run: StageRun<'_>, items: Items) -> Option<Items> {
    let items = *items.downcast::<Vec<Item<S::Input>>>().ok()?;
    let mut records = Vec::with_capacity(items.len());
    let mut shells = Vec::with_capacity(items.len());
    for Item {
        origin,
        clock,
        fate,
    } in items
    {
        let settled = match fate {
            Fate::Record(record) => {
                records.push(record);
                None
            }
            Fate::Rejected(refusal) => Some(Fate::Rejected(refusal)),
            Fate::Removed(stage) => Some(Fate::Removed(stage)),
        };
        shells.push((origin, clock, settled));
    }

    let mut results = results(run.stage.downcast_ref::<S>()?, records).into_iter();
    let mut out = Output::<S::Output> {
        items: Vec::with_capacity(shells.len()),
        run,
    };
    for (origin, clock, settled) in shells {
        match settled.ok_or_else(|| results.next()) {
            Ok(fate) => out.push(origin, clock, fate),
            Err(made) => out.push_made(origin, clock, made?),
        }
    }
    Some(Box::new(out.items))
}

/// One result for each record.
fn results<S: Stage>(stage: &S, mut records: Vec<S::Input>) -> Vec<Made<S::Output>> {
    let mut results = Vec::with_capacity(records.len());
    if S::BATCHED {
        // A batch method borrows its records, so a failed batch can be tried a record at a time.
        // Otherwise the size of a page would decide which records a failure diverts.
        if records.is_empty() || apply(stage, &mut records, &mut results).is_ok() {
            return results;
        }
    }
    let mut one = Vec::with_capacity(1);
    for record in records {
        one.clear();
        one.push(record);
        if let Err(error) = apply(stage, &mut one, &mut results) {
            results.push(Made::Failed(error));
        }
    }
    results
}

fn apply<S: Stage>(
    stage: &S,
    records: &mut Vec<S::Input>,
    results: &mut Vec<Made<S::Output>>,
) -> Result<(), StepError> {
    let before = results.len();
    let wanted = records.len();
    guarded(|| stage.apply(records, results))
        .flatten()
        .inspect_err(|_| results.truncate(before))?;
    debug_assert_eq!(results.len() - before, wanted);
    Ok(())
}

/// Checks what a `_batch` method returned.
pub fn one_each<T>(records: usize, results: Vec<T>) -> Result<Vec<T>, StepError> {
    match results.len() {
        count if count == records => Ok(results),
        count => Err(StepError::terminal(format!(
            "it returned {count} results for {records} records"
        ))),
    }
}

struct Output<'a, T> {
    items: Vec<Item<T>>,
    run: StageRun<'a>,
}

impl<T: Event> Output<'_, T> {
    fn push_made(&mut self, origin: Origin, clock: i64, made: Made<T>) {
        let arrival = self.run.page.entry(origin.entry as usize).arrival();
        let input = self.run.input;
        let fate = match made {
            Made::One(record) => Fate::of(record, arrival, input),
            Made::Failed(error) => Fate::rejected(
                Reason::StageFailed,
                format_args!("{}: {error}", self.run.id),
            ),
            Made::Many(records) if records.is_empty() => Fate::Removed(self.run.index),
            Made::Many(records)
                if records.len() >= usize::from(u16::MAX - self.last_piece(&origin)) =>
            {
                Fate::rejected(
                    Reason::Oversized,
                    format_args!("{}: a record expands to at most 65,534", self.run.id),
                )
            }
            Made::Many(records) => {
                // The watermark moves after the last piece, so that no piece is made late by its own record.
                let last = records.len() - 1;
                let weight = origin.weight.div_ceil(records.len() as u32);
                for (index, record) in records.into_iter().enumerate() {
                    let piece = self.last_piece(&origin) + 1;
                    let clock = if index == last { clock } else { NO_CLOCK };
                    self.push(
                        Origin {
                            piece,
                            weight,
                            ..origin.clone()
                        },
                        clock,
                        Fate::of(record, arrival, input),
                    );
                }
                return;
            }
        };
        self.push(origin, clock, fate);
    }

    /// Pieces of one record are numbered afresh by each stage, so that their positions stay distinct.
    fn push(&mut self, mut origin: Origin, clock: i64, fate: Fate<T>) {
        if origin.piece > 0 {
            origin.piece = self.last_piece(&origin).saturating_add(1);
        }
        self.items.push(Item {
            origin,
            clock,
            fate,
        });
    }

    fn last_piece(&self, origin: &Origin) -> u16 {
        let last = self.items.last().map(|item| &item.origin);
        last.filter(|last| (last.entry, last.packed) == (origin.entry, origin.packed))
            .map_or(0, |last| last.piece)
    }
}
