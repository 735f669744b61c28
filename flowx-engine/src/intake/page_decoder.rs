//! A decoder and its stages: first as a typed chain that is declared, then as one function of a page.

use std::marker::PhantomData;
use std::sync::Arc;

use super::reader::{Marks, Reading, RecordReader};
use super::stage::{StagePlan, StageRun};
use super::{DecodeError, Decoder, Items, Stage, Standard, unpack};
use crate::capability::erased::{CapabilityInfo, Provided};
use crate::chain::{STAMP, Stamp};
use crate::data::{Same, Value};
use crate::event::Event;
use crate::page::{Entry, Page};
use crate::rules::Rules;
use crate::trigger::TriggerInput;

type DecodeFn = Arc<dyn Fn(&Page, &TriggerInput) -> Items + Send + Sync>;

/// A decoder and stages that together give records of type `T`.
pub struct Intake<T> {
    pub(crate) plan: IntakePlan,
    record: PhantomData<fn() -> T>,
}

/// An [`Intake`] with its record type erased.
#[derive(Clone)]
pub(crate) struct IntakePlan {
    decode: DecodeFn,
    stages: Vec<StagePlan>,
    /// What the record types declare that changes results.
    pub meaning: Vec<(&'static str, Option<String>)>,
    /// The schema of what the standard decoder gives.
    pub schema: Option<Arc<dyn Fn() -> serde_json::Value + Send + Sync>>,
    pub time_field: Option<String>,
}

impl<T: Event> Intake<T> {
    /// Decodes the standard layouts: a JSON payload, a CloudEvent, flat fields or packed records.
    pub fn standard() -> Self
    where
        Standard: Decoder<T>,
    {
        Self::decoded_by::<Standard>()
    }

    /// Decodes entries with the type `D`.
    pub fn decoded_by<D: Decoder<T>>() -> Self {
        D::BY_LAYOUT.map_or_else(|| Self::decoded_with(D::decode), |standard| standard())
    }

    /// Decodes the standard layouts into records whose type is declared at run time.
    pub fn read_by(reader: impl RecordReader<Record = T>) -> Self {
        let reading = Arc::new(Reading::new(reader));
        let described = reading.clone();
        let mut intake = Self::new(
            reading.marks.clone(),
            Arc::new(move |page, input| unpack::decode_page(page, input, &reading)),
        );
        intake.plan.schema = Some(Arc::new(move || described.reader.schema()));
        intake
    }

    /// Decodes each entry with a closure, which may hold a schema or a client.
    ///
    /// It must be a pure function of the entry, since a restart decodes entries again.
    pub fn decoded_with(
        decode: impl Fn(Entry<'_>) -> Result<T, DecodeError> + Send + Sync + 'static,
    ) -> Self {
        Self::decoded_as(Marks::of::<T>(), decode)
    }

    /// The same, for records whose type cannot say which fields have a role.
    pub fn decoded_as(
        marks: Marks,
        decode: impl Fn(Entry<'_>) -> Result<T, DecodeError> + Send + Sync + 'static,
    ) -> Self {
        Self::new(
            marks,
            Arc::new(move |page, input| unpack::decode_entries(page, input, &decode)),
        )
    }

    fn new(marks: Marks, decode: DecodeFn) -> Self {
        let meaning = vec![
            ("event_time", marks.time.clone()),
            ("event_time unit", marks.unit),
            ("event_time zone", marks.zone),
            ("event_time format", marks.format),
            ("event_end", marks.end),
            ("event_id", marks.id),
        ];
        Self {
            plan: IntakePlan {
                decode,
                stages: Vec::new(),
                meaning,
                schema: None,
                time_field: marks.time,
            },
            record: PhantomData,
        }
    }
}

impl<T> Intake<T> {
    /// Passes the records through the stage `S`.
    pub fn then<S: Stage>(self) -> Intake<S::Output>
    where
        T: Same<S::Input>,
    {
        self.then_as::<S>(S::info())
    }

    pub(crate) fn then_as<S: Stage>(mut self, capability: CapabilityInfo) -> Intake<S::Output> {
        self.plan.stages.push(StagePlan::of::<S>(capability));
        Intake {
            plan: self.plan,
            record: PhantomData,
        }
    }

    /// Asserts that the records have the type which the flow takes.
    pub fn giving<Wanted>(self) -> Intake<Wanted>
    where
        T: Same<Wanted>,
    {
        Intake {
            plan: self.plan,
            record: PhantomData,
        }
    }
}

impl IntakePlan {
    pub fn stages(&self) -> impl Iterator<Item = &CapabilityInfo> {
        self.stages.iter().map(|stage| &stage.capability)
    }

    /// `None` if a stage is not provided.
    pub fn decoder(&self, input: &TriggerInput, provided: &Provided) -> Option<PageDecoder> {
        let stages = self.stages().map(|stage| stage.value_in(provided));
        Some(PageDecoder {
            plan: self.clone(),
            stages: stages.collect::<Option<_>>()?,
            input: input.clone(),
        })
    }
}

/// Decodes one input's pages and runs their stages.
///
/// It keeps nothing between pages, so several threads may use it at once.
pub struct PageDecoder {
    plan: IntakePlan,
    /// The value of each of the plan's stages.
    stages: Vec<Value>,
    input: TriggerInput,
}

/// A page with its records decoded and passed through their stages.
pub struct Decoded {
    pub(crate) page: Page,
    /// Every entry has at least one item. It is `None` if the stages' types do not fit together.
    pub(crate) items: Option<Items>,
    /// One for each entry, or none at all if no entry is stamped.
    pub(crate) standings: Vec<Standing>,
}

/// What an entry's stamp makes of it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    /// No flow of this journal emitted it, so it counts each time that it comes.
    Foreign,
    /// It counts the first time that it comes.
    Stamped(Stamp),
    /// The journal has gone back to before it was emitted, so it will come again under another stamp.
    Disowned,
}

impl Decoded {
    /// Returns the standings of the entries, or none if no entry is stamped. The host corrects them by its journal.
    pub fn standings(&mut self) -> &mut [Standing] {
        &mut self.standings
    }
}

fn standings(page: &Page) -> Vec<Standing> {
    let stamp = |entry: Entry<'_>| Stamp::parse(entry.field(STAMP)?);
    if !page.has_extra_fields() || page.entries().all(|entry| entry.field(STAMP).is_none()) {
        return Vec::new();
    }
    let standing = |entry| stamp(entry).map_or(Standing::Foreign, Standing::Stamped);
    page.entries().map(standing).collect()
}

impl PageDecoder {
    /// Decodes a page under the rules that apply to all its entries.
    pub fn decode(&self, page: Page, rules: Rules) -> Decoded {
        let mut input = self.input.clone();
        rules.apply_to(&mut input);
        let decoded = (self.plan.decode)(&page, &input);
        let mut stages = self.plan.stages.iter().zip(&self.stages).enumerate();
        let items = stages.try_fold(decoded, |items, (index, (plan, stage))| {
            let run = StageRun {
                id: &plan.capability.id,
                stage,
                index,
                page: &page,
                input: &input,
            };
            (plan.run)(run, items)
        });
        Decoded {
            standings: standings(&page),
            page,
            items,
        }
    }
}
