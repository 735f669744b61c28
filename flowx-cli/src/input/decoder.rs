//! Turns a raw record into an [`Event`], by what the options and a sample of the input say.

use flowx::Reason;
use flowx_spec::{MAX_DURATION, MAX_TIME, TimeFormat, TimeUnit, micros, parse_duration};

use super::Event;
use super::catalog::{Catalog, Field};
use super::formats::{Columns, Raw};
use super::options::{Notation, Roles};
use super::pick::{Cell, Cells, Picker, cloud_event_time};
use super::spelling::{Misspelt, Numbers, Times, is_clock, is_missing};
use crate::error::Error;

/// The longest part of a key, and the longest id, since open windows hold them.
const MAX_KEY_BYTES: usize = 1024;
const ENTRY_ID: &str = "entry-id";

/// Why a record is no event.
pub struct Fault {
    pub reason: Reason,
    pub detail: String,
    /// Whether an option would settle it.
    is_ambiguous: bool,
}

impl Fault {
    pub fn new(reason: Reason, detail: impl Into<String>) -> Self {
        Self { reason, detail: detail.into(), is_ambiguous: false }
    }
}

/// A field in its role.
pub struct Slot {
    at: usize,
    pub name: String,
}

impl Slot {
    #[cold]
    fn fault(&self, text: &str, why: Misspelt) -> Fault {
        let detail = format!("`{}` is \"{}\": {why}", self.name, &text[..text.floor_char_boundary(60)]);
        Fault { reason: Reason::Malformed, detail, is_ambiguous: !matches!(why, Misspelt::Unreadable(_)) }
    }
}

pub struct Decoder {
    picker: Picker,
    is_json: bool,
    pub times: Times,
    pub numbers: Numbers,
    /// One field, or a date and a time of day. None when each entry has its time apart from the record.
    pub time: Vec<Slot>,
    pub time_is_arrival: bool,
    pub keys: Vec<Slot>,
    value: Option<Slot>,
    end: Option<Slot>,
    duration: Option<Slot>,
    duration_unit: Option<TimeUnit>,
    id: Option<Slot>,
    pub arrival: Option<Slot>,
    input: Option<Slot>,
}

impl Decoder {
    /// Finds the fields, and how they are spelt. Without `needs_time`, a time that is not obvious is left out.
    pub fn new(
        notation: &Notation,
        roles: &Roles,
        columns: Option<&Columns>,
        sample: &[Raw],
        needs_time: bool,
    ) -> Result<Self, Error> {
        let catalog = Catalog::of(columns, sample);
        if catalog.is_empty() {
            let why = sample
                .iter()
                .find_map(|raw| raw.fault.as_ref())
                .map_or("none is a JSON object with fields", |(_, why)| why);
            return Err(Error::invalid(format_args!(
                "no record is usable: {why}; check --format and --path"
            )));
        }
        let Notation { spelling, flags: [time_flag, arrival_flag], .. } = notation;
        let zone = spelling.time_zone.clone().or(spelling.zone.clone());
        let times = Times::new(spelling.time_unit, zone, spelling.time_format.clone(), spelling.date_order);
        let find =
            |flag, name: &Option<String>| name.as_ref().map(|name| catalog.find(flag, name)).transpose();
        let keys = roles.key.iter().map(|name| catalog.find("--key", name)).collect::<Result<Vec<_>, _>>()?;
        let (value, id) = (find("--value", &roles.value)?, find("--id", &roles.id)?);
        let (end, duration) = (find("--end", &roles.end)?, find("--duration", &roles.duration)?);
        let (arrival, input) = (find(arrival_flag, &notation.arrival)?, find("--input-field", &roles.input)?);

        let time_is_arrival =
            notation.time.as_deref() == Some(ENTRY_ID) && sample.iter().any(|raw| raw.entry.is_some());
        let time = match &notation.time {
            Some(_) if time_is_arrival => Vec::new(),
            Some(name) => match (catalog.find(time_flag, name), name.split_once('+')) {
                (Err(_), Some((date, clock))) => {
                    vec![catalog.find(time_flag, date)?, catalog.find(time_flag, clock)?]
                }
                (found, _) => vec![found?],
            },
            None => {
                let others = [value, id, end, duration, arrival, input]
                    .into_iter()
                    .flatten()
                    .chain(keys.iter().copied());
                let obvious = catalog
                    .obvious_time(&times, &others.map(|field| field.address.clone()).collect::<Vec<_>>());
                let is_optional = !needs_time || sample.iter().any(|raw| raw.stamp.is_some());
                obvious.or_else(|error| if is_optional { Ok(Vec::new()) } else { Err(error) })?
            }
        };

        let mut picker = Picker::default();
        let mut slot = |field: &Field| Slot { at: picker.add(&field.address), name: field.name.clone() };
        let [time, keys] = [time, keys].map(|fields| fields.into_iter().map(&mut slot).collect());
        let [value, id, end, duration, arrival, input] =
            [value, id, end, duration, arrival, input].map(|field| field.map(&mut slot));
        let numbers = Numbers {
            mark: spelling.decimal,
            doubts_point: columns.is_some_and(|columns| columns.delimiter == b';'),
        };
        let (is_json, duration_unit) = (columns.is_none(), roles.duration_unit);
        let mut decoder = Self {
            picker,
            is_json,
            times,
            numbers,
            time,
            time_is_arrival,
            keys,
            value,
            end,
            duration,
            duration_unit,
            id,
            arrival,
            input,
        };
        decoder.learn(sample);
        decoder.refuse_ambiguity(sample).map(|()| decoder)
    }

    /// For a file without records, which shows no fields.
    pub fn unused() -> Self {
        let (picker, is_json, numbers, time, time_is_arrival, keys) = Default::default();
        let (value, end, duration, duration_unit, id, arrival, input) = Default::default();
        let times = Times::new(None, None, None, None);
        Self {
            picker,
            is_json,
            times,
            numbers,
            time,
            time_is_arrival,
            keys,
            value,
            end,
            duration,
            duration_unit,
            id,
            arrival,
            input,
        }
    }

    fn learn(&mut self, sample: &[Raw]) {
        let (mut times, mut numbers) = (Vec::new(), Vec::new());
        for raw in sample {
            let mut cells = Cells::default();
            if self.picker.pick(raw, self.is_json, &mut cells).is_ok() {
                let text = |slot: &Slot| {
                    Some(&cells[slot.at]).filter(|cell| !cell.is_json_number).map(|cell| cell.text.clone())
                };
                times.extend(
                    self.time.first().into_iter().chain(&self.end).chain(&self.arrival).filter_map(text),
                );
                numbers.extend(self.value.iter().chain(&self.duration).filter_map(text));
            }
        }
        self.times.learn(times.iter().map(AsRef::as_ref));
        self.numbers.learn(numbers.iter().map(AsRef::as_ref));
    }

    fn refuse_ambiguity(&self, sample: &[Raw]) -> Result<(), Error> {
        let mut event = Event::default();
        sample.iter().try_for_each(|raw| match self.decode(raw, &mut event) {
            Err(fault) if fault.is_ambiguous => {
                Err(Error::invalid(format_args!("line {}: {}", raw.line, fault.detail)))
            }
            _ => Ok(()),
        })
    }

    /// Where the time comes from, as `--time` would say it.
    pub fn time_name(&self) -> String {
        match &self.time[..] {
            [] => if self.time_is_arrival { ENTRY_ID } else { "event-time" }.to_owned(),
            slots => slots.iter().map(|slot| slot.name.as_str()).collect::<Vec<_>>().join("+"),
        }
    }

    /// Whether a record is well formed, whatever its fields hold.
    pub fn check(&self, raw: &Raw) -> Result<(), Fault> {
        self.cells(raw, &mut Cells::default())
    }

    #[inline]
    fn cells<'a>(&self, raw: &'a Raw, cells: &mut Cells<'a>) -> Result<(), Fault> {
        match &raw.fault {
            Some((reason, detail)) => Err(Fault::new(*reason, detail)),
            None => {
                self.picker.pick(raw, self.is_json, cells).map_err(|why| Fault::new(Reason::Malformed, why))
            }
        }
    }

    /// Fills `event`, reusing its memory.
    #[inline]
    pub fn decode(&self, raw: &Raw, event: &mut Event) -> Result<(), Fault> {
        let mut cells = Cells::default();
        event.input.clear();
        self.cells(raw, &mut cells)?;
        // First, so that a record with a fault still has its input.
        if let Some(slot) = &self.input {
            event.input.push_str(&cells[slot.at].text);
        }
        let time_in = |slot: &Slot| {
            let text = &cells[slot.at].text;
            (!is_missing(text))
                .then(|| self.times.read(text).map_err(|why| slot.fault(text, why)))
                .transpose()
        };
        event.arrival = self.arrival.as_ref().map_or(Ok(raw.arrival), time_in)?;
        event.time = self.event_time(raw, &cells)?;
        event.end = match (&self.end, &self.duration) {
            (Some(slot), _) => time_in(slot)?,
            (_, Some(slot)) => {
                let cell = &cells[slot.at];
                self.length(cell)
                    .map_err(|why| slot.fault(&cell.text, why))?
                    .map(|length| event.time + length)
            }
            _ => None,
        };
        if event.end.is_some_and(|end| end < event.time || end > MAX_TIME) {
            return Err(Fault::new(Reason::Malformed, "it ends before it starts, or after the year 8999"));
        }
        event.value = match &self.value {
            Some(slot) => {
                self.number(&cells[slot.at]).map_err(|why| slot.fault(&cells[slot.at].text, why))?
            }
            None => None,
        };
        event.key.resize(self.keys.len(), String::new());
        for (slot, part) in self.keys.iter().zip(&mut event.key).chain(self.id.iter().zip([&mut event.id])) {
            let text = &cells[slot.at].text;
            if text.len() > MAX_KEY_BYTES {
                return Err(Fault::new(
                    Reason::Oversized,
                    format!("`{}` is over {MAX_KEY_BYTES} bytes, the limit", slot.name),
                ));
            }
            part.clear();
            part.push_str(text);
        }
        event.bytes = raw.bytes;
        Ok(())
    }

    #[inline]
    fn event_time(&self, raw: &Raw, cells: &Cells<'_>) -> Result<i64, Fault> {
        let apart = |name: &str, text: &str| {
            self.times.read(text).map_err(|why| Slot { at: 0, name: name.into() }.fault(text, why))
        };
        let read = |slot: &Slot, text: &str| self.times.read(text).map_err(|why| slot.fault(text, why));
        match (&raw.stamp, &self.time[..]) {
            _ if self.time_is_arrival => {
                raw.arrival.ok_or_else(|| Fault::new(Reason::Malformed, "its id is not a time"))
            }
            (Some(stamp), _) => apart("event-time", stamp),
            (_, [slot]) if !cells[slot.at].text.is_empty() => read(slot, &cells[slot.at].text),
            (_, [date, clock]) if !cells[clock.at].text.is_empty() => {
                read(date, &format!("{} {}", cells[date.at].text, cells[clock.at].text))
            }
            _ => match cloud_event_time(&raw.text) {
                Some(time) => apart("time", time),
                None => {
                    Err(Fault::new(Reason::Malformed, format!("`{}` is missing or empty", self.time_name())))
                }
            },
        }
    }

    #[inline]
    fn number(&self, cell: &Cell<'_>) -> Result<Option<f64>, Misspelt> {
        if cell.is_json_number { Numbers::default() } else { self.numbers }.read(&cell.text)
    }

    /// `90s`, `PT90S`, `0:01:30`, or a number in the declared unit.
    fn length(&self, cell: &Cell<'_>) -> Result<Option<i64>, Misspelt> {
        let unreadable = |why: &str| Misspelt::Unreadable(why.to_owned());
        let length = match (self.number(cell), self.duration_unit) {
            (Ok(None), _) => return Ok(None),
            (Ok(Some(number)), Some(unit)) => {
                TimeFormat { unit: Some(unit), zone: None }.from_float(number).ok()
            }
            (Ok(Some(_)), None) => return Err(unreadable("it has no unit; give --duration-unit")),
            (Err(Misspelt::Unreadable(_)), _)
                if is_clock(&cell.text) && cell.text.matches(':').count() == 2 =>
            {
                parse_duration(&(cell.text.replacen(':', "h", 1).replacen(':', "m", 1) + "s"))
                    .ok()
                    .map(micros)
            }
            (Err(Misspelt::Unreadable(_)), _) => parse_duration(&cell.text).ok().map(micros),
            (Err(ambiguous), _) => return Err(ambiguous),
        };
        let length = length.filter(|length| (0..=micros(MAX_DURATION)).contains(length));
        length
            .map(Some)
            .ok_or_else(|| unreadable("not a duration of up to a hundred years, such as 90s or 0:01:30"))
    }
}
