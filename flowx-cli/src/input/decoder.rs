//! Turns a raw record into an [`Event`], by what the options and a sample of the input say.

use flowx::Reason;
use flowx_files::records::{Columns, Raw};
use flowx_files::spelling::{Misspelt, Numbers, unreadable};
use flowx_spec::{DateOrder, MAX_DURATION, MAX_TIME, TimeUnit, micros, parse_duration};

use super::catalog::{Address, Catalog, Field};
use super::options::OnRepeatedHour;
use super::pick::{Cells, Picker, Slot};
use super::repeated_hour::RepeatedHour;
use super::times::Times;
use super::{Event, Reading};
use crate::error::Error;

/// The longest part of a key, and the longest id, since open windows hold them.
const MAX_KEY_BYTES: usize = 1024;
const ENTRY_ID: &str = "entry-id";

/// Why a record is no event.
pub struct Fault {
    pub reason: Reason,
    pub detail: String,
    /// Whether an option would settle it.
    pub(super) is_ambiguous: bool,
}

impl Fault {
    pub fn new(reason: Reason, detail: impl Into<String>) -> Self {
        Self {
            reason,
            detail: detail.into(),
            is_ambiguous: false,
        }
    }

    #[cold]
    pub(super) fn in_field(name: &str, text: &str, why: Misspelt) -> Self {
        let detail = format!(
            "`{name}` is \"{}\": {why}",
            &text[..text.floor_char_boundary(60)]
        );
        Self {
            reason: Reason::Malformed,
            detail,
            is_ambiguous: !matches!(why, Misspelt::Unreadable(_)),
        }
    }
}

/// Where a record's event time is.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum TimeSource {
    /// As in a host: in its entry's `event-time`, or else in its CloudEvent's `time`, or else in its own field.
    #[default]
    Usual,
    /// In a field that is named from the envelope down, such as `data.placed_at`.
    Field,
    EntryId,
}

#[derive(Clone, Default)]
pub struct Decoder {
    picker: Picker,
    pub numbers: Numbers,
    pub time: Times,
    pub time_source: TimeSource,
    pub arrival: Times,
    end: Times,
    pub keys: Vec<Slot>,
    value: Option<Slot>,
    duration: Option<Slot>,
    duration_unit: Option<TimeUnit>,
    id: Option<Slot>,
    input: Option<Slot>,
}

impl Decoder {
    /// Finds the fields, and how they are spelt. An optional time that is not obvious is left out.
    pub fn new(
        reading: &Reading,
        columns: Option<&Columns>,
        sample: &[Raw],
    ) -> Result<Self, Error> {
        let Reading {
            notation, roles, ..
        } = reading;
        let catalog = Catalog::of(columns, sample);
        if catalog.is_empty() {
            let fault = sample.iter().find_map(|raw| raw.fault.as_ref());
            let why = fault.map_or("none is a JSON object with fields", |(_, why)| why);
            return Err(Error::invalid(format_args!(
                "no record is usable: {why}; check --format and --path"
            )));
        }
        let [time_flag, arrival_flag] = notation.flags;
        let find = |flag, name: &Option<String>| {
            name.as_ref()
                .map(|name| catalog.find(flag, name))
                .transpose()
        };
        let keys = roles
            .key
            .iter()
            .map(|name| catalog.find("--key", name))
            .collect::<Result<Vec<_>, _>>()?;
        let value = find("--value", &roles.value)?;
        let id = find("--id", &roles.id)?;
        let end = find("--end", &roles.end)?;
        let duration = find("--duration", &roles.duration)?;
        let arrival = find(arrival_flag, &notation.arrival)?;
        let input = find("--input-field", &roles.input)?;

        let format = notation.spelling.time_format();
        let is_stream = sample.iter().any(|raw| raw.entry.is_some());
        let time = match notation.time.as_deref() {
            Some(ENTRY_ID) if is_stream => Vec::new(),
            Some(name) => match catalog.find(time_flag, name) {
                Ok(field) => vec![field],
                Err(_) => name
                    .split('+')
                    .map(|name| catalog.find(time_flag, name))
                    .collect::<Result<_, _>>()?,
            },
            None => {
                let others = [value, id, end, duration, arrival, input]
                    .into_iter()
                    .flatten();
                let obvious =
                    catalog.obvious_time(&format, &others.chain(keys.clone()).collect::<Vec<_>>());
                let is_optional =
                    notation.time_is_optional || sample.iter().any(|raw| raw.stamp.is_some());
                obvious.or_else(|error| {
                    if is_optional {
                        Ok(Vec::new())
                    } else {
                        Err(error)
                    }
                })?
            }
        };
        let time_source = match time.first() {
            None if notation.time.is_some() => TimeSource::EntryId,
            Some(field) if field.address == Address::Envelope && field.name != "time" => {
                TimeSource::Field
            }
            _ => TimeSource::Usual,
        };

        let mut picker = Picker::default();
        let mut slot = |field: &Field| picker.add(field);
        let doubts_point = columns.is_some_and(|columns| columns.delimiter == ';');
        let mut decoder = Self {
            numbers: Numbers {
                mark: notation.spelling.decimal,
                doubts_point,
            },
            time: Times::new(time.into_iter().map(&mut slot).collect(), &format),
            time_source,
            arrival: Times::new(arrival.into_iter().map(&mut slot).collect(), &format),
            end: Times::new(end.into_iter().map(&mut slot).collect(), &format),
            keys: keys.into_iter().map(&mut slot).collect(),
            value: value.map(&mut slot),
            duration: duration.map(&mut slot),
            duration_unit: roles.duration_unit,
            id: id.map(&mut slot),
            input: input.map(&mut slot),
            picker,
        };
        let sample: Vec<_> = sample
            .iter()
            .filter_map(|raw| decoder.cells(raw).ok())
            .collect();
        let slots = || decoder.value.iter().chain(&decoder.duration);
        let spelt = sample.iter().flat_map(|cells| {
            slots()
                .filter(|slot| cells.is_free_text(slot))
                .map(|slot| cells.text(slot))
        });
        decoder.numbers.learn(spelt);
        // A host reads each entry by itself, so the rest of a stream must not settle a time either.
        if !is_stream {
            decoder.learn_times(&sample, notation.spelling.repeated_hour)?;
        }
        Ok(decoder)
    }

    fn learn_times(
        &mut self,
        sample: &[Cells<'_>],
        rule: Option<OnRepeatedHour>,
    ) -> Result<(), Error> {
        let mut roles = [&mut self.time, &mut self.arrival, &mut self.end];
        roles
            .iter_mut()
            .try_for_each(|times| times.learn(sample))
            .map_err(Error::invalid)?;
        let readable = |order| {
            roles
                .iter()
                .map(|times| times.readable_in(order, sample))
                .sum::<usize>()
        };
        let mut ranking = DateOrder::ALL.map(|order| (readable(order), order));
        ranking.sort_by_key(|(readable, _)| *readable);
        let [_, (second, _), (most, best)] = ranking;
        for times in roles {
            times.format.order = times.format.order.or((most > second).then_some(best));
            times.repeated_hour =
                (rule != Some(OnRepeatedHour::Earlier)).then(RepeatedHour::default);
        }
        Ok(())
    }

    /// Where the time comes from, as `--time` would say it.
    pub fn time_name(&self) -> String {
        match self.time_source {
            TimeSource::EntryId => ENTRY_ID.to_owned(),
            _ if self.time.slots.is_empty() => "event-time".to_owned(),
            _ => self.time.name(),
        }
    }

    /// A record's fields, if it is well formed, whatever they hold.
    #[inline]
    pub fn cells<'a>(&self, raw: &'a Raw) -> Result<Cells<'a>, Fault> {
        match &raw.fault {
            Some((reason, detail)) => Err(Fault::new(*reason, detail)),
            None => self
                .picker
                .pick(raw)
                .map_err(|why| Fault::new(Reason::Malformed, why)),
        }
    }

    /// Fills `event`, reusing its memory.
    #[inline]
    pub(super) fn decode(&mut self, raw: &Raw, event: &mut Event) -> Result<(), Fault> {
        event.input.clear();
        event.arrival = raw.arrival;
        let cells = self.cells(raw)?;
        // First, so that a record with a fault still has its input.
        event
            .input
            .extend(self.input.as_ref().map(|slot| cells.text(slot)));
        if !self.arrival.slots.is_empty() {
            event.arrival = self.arrival.read(&cells)?;
        }
        event.time = self.event_time(raw, &cells)?;
        let fault = |slot: &Slot, why| Fault::in_field(&slot.name, cells.text(slot), why);
        event.end = match &self.duration {
            Some(slot) => self
                .length(&cells, slot)
                .map_err(|why| fault(slot, why))?
                .map(|length| event.time + length),
            None => self.end.read(&cells)?,
        };
        if event
            .end
            .is_some_and(|end| end < event.time || end > MAX_TIME)
        {
            return Err(Fault::new(
                Reason::Malformed,
                "it ends before it starts, or after the year 8999",
            ));
        }
        event.value = match &self.value {
            Some(slot) => self.number(&cells, slot).map_err(|why| fault(slot, why))?,
            None => None,
        };
        event.key.resize(self.keys.len(), String::new());
        for (slot, part) in self
            .keys
            .iter()
            .zip(&mut event.key)
            .chain(self.id.iter().zip([&mut event.id]))
        {
            let text = cells.text(slot);
            if text.len() > MAX_KEY_BYTES {
                let detail = format!("`{}` is over {MAX_KEY_BYTES} bytes, the limit", slot.name);
                return Err(Fault::new(Reason::Oversized, detail));
            }
            part.clear();
            part.push_str(text);
        }
        event.bytes = raw.bytes;
        Ok(())
    }

    #[inline]
    fn event_time(&mut self, raw: &Raw, cells: &Cells<'_>) -> Result<i64, Fault> {
        let malformed = |why: String| Fault::new(Reason::Malformed, why);
        match (self.time_source, &raw.stamp) {
            (TimeSource::EntryId, _) => raw
                .arrival
                .ok_or_else(|| malformed("its id is not a time".into())),
            (TimeSource::Usual, Some(stamp)) => self
                .time
                .parse(stamp)
                .map_err(|why| Fault::in_field("event-time", stamp, why)),
            _ => self
                .time
                .read(cells)?
                .ok_or_else(|| malformed(format!("`{}` is missing or empty", self.time_name()))),
        }
    }

    #[inline]
    fn number(&self, cells: &Cells<'_>, slot: &Slot) -> Result<Option<f64>, Misspelt> {
        if cells.is_free_text(slot) {
            self.numbers
        } else {
            Numbers::default()
        }
        .read(cells.text(slot))
    }

    /// `90s`, `PT90S`, `0:01:30`, or a number in the declared unit.
    fn length(&self, cells: &Cells<'_>, slot: &Slot) -> Result<Option<i64>, Misspelt> {
        let text = cells.text(slot);
        let length = match (self.number(cells, slot), self.duration_unit) {
            (Ok(None), _) => return Ok(None),
            (Ok(Some(number)), Some(unit)) => Some(unit.length_of(number)),
            (Ok(Some(_)), None) => return Err(unreadable("it has no unit; give --duration-unit")),
            (Err(Misspelt::Unreadable(_)), _) if text.matches(':').count() == 2 => {
                parse_duration(&(text.replacen(':', "h", 1).replacen(':', "m", 1) + "s"))
                    .ok()
                    .map(micros)
            }
            (Err(Misspelt::Unreadable(_)), _) => parse_duration(text).ok().map(micros),
            (Err(ambiguous), _) => return Err(ambiguous),
        };
        let length = length.filter(|length| (0..=micros(MAX_DURATION)).contains(length));
        length.map(Some).ok_or_else(|| {
            unreadable("not a duration of up to a hundred years, such as 90s or 0:01:30")
        })
    }
}
