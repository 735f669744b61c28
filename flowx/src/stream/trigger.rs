//! What `#[stream_trigger]` declares, and the registration that a host runs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use flowx_spec::{Shape, ShapeOptions, format_duration, format_time};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::capability::erased::CapabilityInfo;
use crate::data::Value;
use crate::fold::Fold;
use crate::intake::{DecodeFn, Intake, StagePlan};
use crate::windowing::{Accumulate, Folding, Holding, Scan, ScanError, ScanSetup, Scanner};
use crate::{Event, Folded, Key, Record, Window, WindowBatch};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WatermarkRule {
    /// The highest event time, less this many microseconds.
    Lateness(i64),
    Source,
    Off,
}

/// What happens to a record that has missed a window.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OnLate {
    JoinOpen,
    Divert,
    Stop,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StartAt {
    Earliest,
    Latest,
    At(i64),
}

/// The arguments of `#[stream_trigger]`, checked by the macro. Times and lengths are microseconds.
#[derive(Debug, Clone)]
pub struct Trigger {
    pub source: &'static str,
    pub name: &'static str,
    pub renamed_from: Option<&'static str>,
    pub shape: ShapeOptions<'static>,
    pub key: &'static [&'static str],
    pub watermark: WatermarkRule,
    pub on_late: OnLate,
    pub idle: Option<i64>,
    pub max_ahead: Option<i64>,
    pub max_record: usize,
    pub time_from_entry_id: bool,
    pub start: StartAt,
    pub until: Option<i64>,
    pub statics: &'static [&'static str],
    pub checkpoint: Duration,
    pub parallelism: u32,
}

/// A flow's input, seen from the windower.
pub trait Windowed: Send + Sync + 'static {
    type Record: Event;
    type Key: Key;
    type Accumulate: Accumulate<Self::Record, State: Serialize + DeserializeOwned + Send> + Send;

    fn fold() -> Option<CapabilityInfo>;
    fn accumulate(fold: Option<Value>) -> Option<Self::Accumulate>;
    fn assemble(window: Window, key: Self::Key, count: u64, state: StateOf<Self>) -> Self;
}

pub type StateOf<I> = <<I as Windowed>::Accumulate as Accumulate<<I as Windowed>::Record>>::State;

impl<T: Event + Serialize + DeserializeOwned, K: Key> Windowed for WindowBatch<T, K> {
    type Record = T;
    type Key = K;
    type Accumulate = Holding;

    fn fold() -> Option<CapabilityInfo> {
        None
    }

    fn accumulate(_: Option<Value>) -> Option<Holding> {
        Some(Holding)
    }

    fn assemble(window: Window, key: K, _: u64, records: Vec<Record<T>>) -> Self {
        Self { window, key, records }
    }
}

impl<F: Fold<Record: Event, Accumulator: Serialize + DeserializeOwned>, K: Key> Windowed for Folded<F, K> {
    type Record = F::Record;
    type Key = K;
    type Accumulate = Folding<F>;

    fn fold() -> Option<CapabilityInfo> {
        Some(F::info())
    }

    fn accumulate(fold: Option<Value>) -> Option<Folding<F>> {
        fold?.downcast().ok().map(Folding)
    }

    fn assemble(window: Window, key: K, count: u64, accumulator: F::Accumulator) -> Self {
        Self::new(window, key, count, accumulator)
    }
}

/// Fills the slot with a record's key.
pub type KeyFn<T, K> = fn(&T, &mut Option<K>);

type ScanFactory = Box<dyn Fn(&Registration, ScanSetup) -> Result<Box<dyn Scan>, ScanError> + Send + Sync>;

/// One subscription of a flow, with its types erased.
pub struct Registration {
    pub trigger: Trigger,
    pub fold: Option<CapabilityInfo>,
    pub stages: Vec<StagePlan>,
    pub(crate) decode: DecodeFn,
    /// What the record types declare that changes results.
    record_meaning: Vec<(&'static str, Option<&'static str>)>,
    scan: ScanFactory,
}

impl Registration {
    pub fn new<I: Windowed>(
        trigger: Trigger,
        intake: Intake<I::Record>,
        key: KeyFn<I::Record, I::Key>,
    ) -> Arc<Self> {
        let mut record_meaning = intake.time_meaning;
        record_meaning.extend([("event_end", I::Record::END_FIELD), ("event_id", I::Record::ID_FIELD)]);
        let scan: ScanFactory = Box::new(move |registration, setup| {
            Ok(Box::new(Scanner::<I>::restore(registration, key, setup)?))
        });
        Arc::new(Self {
            trigger,
            fold: I::fold(),
            stages: intake.stages,
            decode: intake.decode,
            record_meaning,
            scan,
        })
    }

    /// Builds the scan as it stood at a checkpoint.
    pub fn scan(&self, setup: ScanSetup) -> Result<Box<dyn Scan>, ScanError> {
        (self.scan)(self, setup)
    }

    pub(crate) fn shape(&self) -> Result<Shape, ScanError> {
        Shape::parse(self.trigger.shape).map_err(|error| ScanError::Inconsistent(error.to_string()))
    }

    /// The fold and the stages.
    pub fn capabilities(&self) -> impl Iterator<Item = &CapabilityInfo> {
        self.stages.iter().map(|stage| &stage.capability).chain(&self.fold)
    }

    /// Everything declared here that changes results, by field, each in its canonical spelling.
    pub fn meaning(&self) -> BTreeMap<String, String> {
        let trigger = &self.trigger;
        let watermark = match trigger.watermark {
            WatermarkRule::Lateness(lateness) => ("lateness", format_duration(lateness)),
            rule => ("watermark", format!("{rule:?}")),
        };
        let optional = [
            ("key", (!trigger.key.is_empty()).then(|| trigger.key.join(", "))),
            // `Stop` and `Divert` place records alike, so that a stopped subscription can go on with `Divert`.
            ("on_late", (trigger.on_late != OnLate::JoinOpen).then(|| "Divert".to_owned())),
            ("idle", trigger.idle.map(format_duration)),
            ("time", trigger.time_from_entry_id.then(|| "EntryId".to_owned())),
            ("until", trigger.until.map(format_time)),
            ("fold", self.fold.as_ref().map(|fold| fold.id.to_owned())),
        ];
        let always = [
            watermark,
            ("source", trigger.source.to_owned()),
            ("max_ahead", trigger.max_ahead.map_or("off".into(), format_duration)),
            ("max_record", trigger.max_record.to_string()),
        ];
        let of_record = self.record_meaning.iter().map(|(field, value)| (*field, value.map(str::to_owned)));
        let present =
            optional.into_iter().chain(of_record).filter_map(|(field, value)| Some((field, value?)));
        let shape = self.shape().map(|shape| shape.canonical()).unwrap_or_default();
        present.chain(always).chain(shape).map(|(field, value)| (field.to_owned(), value)).collect()
    }
}
