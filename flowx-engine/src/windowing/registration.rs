//! A trigger with its record types erased: what a host runs.

use std::collections::BTreeMap;
use std::sync::Arc;

use flowx_spec::{Correction, format_duration, format_time};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::scan::mistyped;
use super::{
    Accumulate, Assemble, Assembly, Corrector, Grid, Lane, LaneSetup, Scan, ScanError, ScanSetup,
    TypedLane,
};
use crate::capability::erased::{CapabilityInfo, Provided};
use crate::data::Value;
use crate::event::Event;
use crate::intake::{Intake, IntakePlan, PageDecoder};
use crate::stream::Key;
use crate::trigger::{Duty, OnLate, Partitions, Share, Trigger, TriggerInput, WatermarkRule};
use crate::window::Window;

/// Fills the slot with a record's key.
pub(crate) type KeyFn<T, K> = Arc<dyn Fn(&T, &mut Option<K>) + Send + Sync>;

/// Reads the name of a record's time zone.
pub(crate) type ZoneFn<T> = Arc<dyn Fn(&T) -> &str + Send + Sync>;

/// How one input's records are decoded and keyed.
pub struct Inlet<T, K> {
    intake: Intake<T>,
    key: KeyFn<T, K>,
    pub(crate) zone: Option<ZoneFn<T>>,
    /// Whether the key depends on the record.
    pub(crate) is_keyed: bool,
}

/// A flow's input, seen from the windower.
pub trait Windowed: Send + Sync + 'static {
    /// The type of the trigger's key.
    type Key: Key;
    /// A tuple with an [`Inlet`] for each input.
    type Inlets;

    /// Whether one input has the values of all the keys of a window.
    const TAKES_ALL_KEYS: bool = false;
    /// Whether it is the input of a trigger with no window.
    const IS_CUT: bool = false;

    /// Returns the fold, if the input is an accumulator.
    fn fold() -> Option<CapabilityInfo> {
        None
    }

    /// Returns its window, so that a host can say which run this is.
    fn window_mut(&mut self) -> Option<&mut Window> {
        None
    }

    /// Returns what adds late records to it, if it is an accumulator.
    fn corrector() -> Option<Corrector> {
        None
    }

    /// Connects the inlets to the making of this input.
    fn wire(inlets: Self::Inlets) -> Wiring<Self::Key>;
}

/// The way from each input's entries to a flow's input.
pub struct Wiring<K> {
    pub(crate) inputs: Vec<(IntakePlan, LaneFactory<K>)>,
    pub(crate) assembler: Arc<dyn Assemble<K>>,
}

pub(crate) type LaneFactory<K> =
    Box<dyn Fn(LaneSetup<'_>) -> Result<Box<dyn Lane<K>>, ScanError> + Send + Sync>;

impl<T, K> Inlet<T, K> {
    /// `key` puts a record's key in the slot, which holds that of the record before so that its memory can be reused.
    pub fn new(
        intake: Intake<T>,
        key: impl Fn(&T, &mut Option<K>) + Send + Sync + 'static,
    ) -> Self {
        Self {
            intake,
            key: Arc::new(key),
            zone: None,
            is_keyed: true,
        }
    }

    /// An inlet for a trigger that has no `key`, in a program whose keys all have one type. Every record gets `absent`,
    /// whose JSON is `null`.
    pub fn without_key(intake: Intake<T>, absent: K) -> Self
    where
        K: Key,
    {
        let fill = move |_: &T, slot: &mut Option<K>| {
            slot.get_or_insert_with(|| absent.clone());
        };
        Self {
            is_keyed: false,
            ..Self::new(intake, fill)
        }
    }

    /// For a trigger with `zone_from`: `zone` reads that field of a record.
    pub fn with_zone(self, zone: impl Fn(&T) -> &str + Send + Sync + 'static) -> Self {
        Self {
            zone: Some(Arc::new(zone)),
            ..self
        }
    }
}

impl<T> Inlet<T, ()> {
    /// An inlet for a trigger that has no `key`.
    pub fn unkeyed(intake: Intake<T>) -> Self {
        Self::without_key(intake, ())
    }
}

impl<T: Event, K: Key> Inlet<T, K> {
    /// `accumulate` is given the provided fold, if the flow has one.
    pub(crate) fn erase<A>(
        self,
        accumulate: fn(Option<&Value>) -> Result<A, ScanError>,
    ) -> (IntakePlan, LaneFactory<K>)
    where
        A: Accumulate<T, State: Serialize + DeserializeOwned + Send> + Send + 'static,
    {
        let mut plan = self.intake.plan;
        let marked = [("event_end", T::END_FIELD), ("event_id", T::ID_FIELD)];
        plan.meaning
            .extend(marked.map(|(role, field)| (role, field.map(str::to_owned))));
        let lane: LaneFactory<K> = Box::new(move |setup| {
            let accumulate = accumulate(setup.scan.fold(setup.registration).as_ref())?;
            Ok(Box::new(TypedLane::restore(
                accumulate,
                self.key.clone(),
                self.zone.clone(),
                setup,
            )?))
        });
        (plan, lane)
    }
}

type ScanFactory =
    Arc<dyn Fn(&Registration, ScanSetup) -> Result<Box<dyn Scan>, ScanError> + Send + Sync>;

/// One subscription of a flow.
#[derive(Clone)]
pub struct Registration {
    /// The validated trigger.
    pub trigger: Trigger,
    /// The fold, if windows keep an accumulator.
    pub fold: Option<CapabilityInfo>,
    /// Whether one input has the values of all the keys of a window.
    pub takes_all_keys: bool,
    /// Whether the record that the fold fails on is the cause. It need not be where a fold gathers records first.
    pub blames_records: bool,
    pub(super) corrector: Option<Corrector>,
    pub(super) window_of: fn(&mut Value) -> Option<&mut Window>,
    pub(crate) inputs: Vec<IntakePlan>,
    scan: ScanFactory,
}

impl Registration {
    /// Registers a trigger whose flow takes an `I`.
    pub fn new<I: Windowed>(trigger: Trigger, inlets: I::Inlets) -> Self {
        Self::wired::<I>(trigger, I::wire(inlets))
    }

    pub(crate) fn wired<I: Windowed>(trigger: Trigger, wiring: Wiring<I::Key>) -> Self {
        let Wiring { inputs, assembler } = wiring;
        let (inputs, lanes): (_, Vec<_>) = inputs.into_iter().unzip();
        let scan: ScanFactory = Arc::new(move |registration, setup| {
            Ok(Box::new(Assembly::restore(
                registration,
                &lanes,
                assembler.clone(),
                setup,
            )?))
        });
        Self {
            trigger,
            fold: I::fold(),
            takes_all_keys: I::TAKES_ALL_KEYS,
            blames_records: true,
            corrector: I::corrector(),
            window_of: |input| Arc::get_mut(input)?.downcast_mut::<I>()?.window_mut(),
            inputs,
            scan,
        }
    }

    /// Builds a share's scan as it stood at a checkpoint.
    pub fn scan(&self, setup: ScanSetup) -> Result<Box<dyn Scan>, ScanError> {
        (self.scan)(self, setup)
    }

    /// The JSON Schema of what an input's entries hold, and the name of their time's field. It is `None` for a decoder of the user's own.
    pub fn record_schema(&self, input: usize) -> Option<(serde_json::Value, Option<&str>)> {
        let plan = &self.inputs[input];
        let mut schema = plan.schema.as_ref()?();
        let time_field = plan.time_field.as_deref();
        let required = schema
            .get_mut("required")
            .and_then(|names| names.as_array_mut());
        if let Some(required) = required.filter(|_| self.trigger.inputs[input].time_from_entry_id) {
            required.retain(|name| name.as_str() != time_field);
        }
        Some((schema, time_field))
    }

    /// Makes the decoder of one input, with its stages.
    pub fn decoder(&self, input: usize, provided: &Provided) -> Result<PageDecoder, ScanError> {
        self.inputs[input]
            .decoder(&self.trigger.inputs[input], provided)
            .ok_or_else(mistyped)
    }

    /// Divides the subscription into what one lease covers, in order of number.
    pub fn shares(&self) -> Vec<Share> {
        let lanes = self.trigger.lanes();
        let input = &self.trigger.inputs[0];
        // A source may gain partitions, and the share that has the first must then keep its duty.
        let may_grow = input.found.is_some()
            && !input.partitions.is_by_key()
            && !self.trigger.shape.is_session();
        match input.partitions {
            Partitions::ByKey(count) if !self.takes_all_keys => {
                Share::for_each_partition(&lanes, count, Duty::Run)
            }
            Partitions::Any(count) if self.trigger.has_cuts => {
                Share::for_each_partition(&lanes, count, Duty::Run)
            }
            Partitions::Any(count) | Partitions::ByKey(count)
                if self.fold.is_some() && (count > 1 || may_grow) =>
            {
                let mut shares = vec![Share::merge()];
                shares.extend(Share::for_each_partition(&lanes, count, Duty::Contribute));
                shares
            }
            _ => vec![Share::whole(lanes)],
        }
    }

    /// The end of the first window that a watermark has not closed, whether or not it has records.
    pub fn boundary_after(&self, watermark: i64) -> Option<i64> {
        Grid::of_ends(&self.trigger)?.boundary_after(watermark)
    }

    /// The stages and the fold.
    pub fn capabilities(&self) -> impl Iterator<Item = &CapabilityInfo> {
        self.inputs
            .iter()
            .flat_map(IntakePlan::stages)
            .chain(&self.fold)
    }

    /// Everything declared here that changes results, by field, each in its canonical spelling.
    pub fn meaning(&self) -> BTreeMap<String, String> {
        let trigger = &self.trigger;
        let names: Vec<&str> = trigger
            .inputs
            .iter()
            .map(|input| input.name.as_str())
            .collect();
        let own = [
            // `Stop` and `Divert` place records alike, so that a stopped subscription can go on with `Divert`.
            (
                "on_late",
                (trigger.on_late != OnLate::JoinOpen).then(|| "Divert".to_owned()),
            ),
            ("corrections", trigger.corrections.map(format_duration)),
            ("until", trigger.until.map(format_time)),
            ("zone_from", trigger.zone_from.clone()),
            (
                "keys",
                self.takes_all_keys.then(|| "all at once".to_owned()),
            ),
            ("fold", self.fold.as_ref().map(|fold| fold.id.to_string())),
            (
                "empty",
                (trigger.empty > 0).then(|| trigger.empty.to_string()),
            ),
            (
                "before",
                trigger.join.map(|join| format_duration(join.before)),
            ),
            (
                "after",
                trigger.join.map(|join| format_duration(join.after)),
            ),
            ("inputs", (names.len() > 1).then(|| names.join(", "))),
        ];
        let shape = if trigger.has_cuts {
            vec![("window", "none".to_owned())]
        } else {
            trigger.shape.canonical()
        };
        let own = own
            .into_iter()
            .filter_map(|(field, value)| Some((field, value?)))
            .chain(shape);
        let of_inputs = trigger
            .inputs
            .iter()
            .zip(&self.inputs)
            .flat_map(|(input, plan)| {
                let dot = if input.name.is_empty() { "" } else { "." };
                meaning_of(input, plan)
                    .map(move |(field, value)| (format!("{}{dot}{field}", input.name), value))
            });
        own.map(|(field, value)| (field.to_owned(), value))
            .chain(of_inputs)
            .collect()
    }
}

fn meaning_of(
    input: &TriggerInput,
    plan: &IntakePlan,
) -> impl Iterator<Item = (&'static str, String)> {
    let watermark = match input.watermark {
        WatermarkRule::Lateness(lateness) => ("lateness", Some(format_duration(lateness))),
        rule => ("watermark", Some(format!("{rule:?}"))),
    };
    let partitions = match input.partitions {
        Partitions::Whole | Partitions::ByKeyUncounted => None,
        // More of those are simply taken up.
        Partitions::Any(_) if input.found.is_some() => Some("found".to_owned()),
        Partitions::Any(count) => Some(count.to_string()),
        Partitions::ByKey(count) => Some(format!("ByKey({count})")),
    };
    let clock = if input.clock.rate_ppm == 0.0 {
        "clock_offset"
    } else {
        "clock_drift"
    };
    let declared = [
        watermark,
        ("source", Some(input.source.to_owned())),
        ("partitions", partitions),
        ("key", (!input.key.is_empty()).then(|| input.key.join(", "))),
        ("idle", input.idle.map(format_duration)),
        ("optional", input.optional.then(|| "true".to_owned())),
        (
            "time",
            input.time_from_entry_id.then(|| "EntryId".to_owned()),
        ),
        ("payload", input.payload.clone()),
        (
            "max_ahead",
            Some(input.max_ahead.map_or("off".into(), format_duration)),
        ),
        ("max_record", Some(input.max_record.to_string())),
        (
            clock,
            (input.clock != Correction::default()).then(|| input.clock.to_string()),
        ),
        ("cadence", input.cadence.map(format_duration)),
        ("on", input.on.clone()),
    ];
    declared
        .into_iter()
        .chain(plan.meaning.clone())
        .filter_map(|(field, value)| Some((field, value?)))
}
