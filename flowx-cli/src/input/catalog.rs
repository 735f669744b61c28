//! The fields that a sample of records has: finds one by name, and the time when none is named.

use std::collections::BTreeMap;

use flowx_files::records::{Columns, Raw};
use flowx_files::spelling::{is_missing, simplified};
use flowx_spec::{TimeFormat, is_time_of_day};
use serde_json::value::RawValue;

use super::pick::Member;
use crate::error::Error;

const MAX_FIELDS: usize = 16_384;
/// The longest dotted name of a field of JSON.
const MAX_PATH_BYTES: usize = 1_024;
/// How many objects a dotted name may pass through.
const MAX_PATH_DEPTH: usize = 16;
const EXAMPLES: usize = 32;
/// How many names a message lists.
const LISTED: usize = 50;
/// Names that mean the event's own time, once simplified.
const TIME_NAMES: [&str; 8] = [
    "eventtime",
    "timestamp",
    "time",
    "datetime",
    "ts",
    "t",
    "date",
    "at",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Address {
    Column(usize),
    /// In a JSON record, which for a CloudEvent is its `data`.
    Record,
    /// In a CloudEvent's envelope.
    Envelope,
}

pub struct Field {
    pub name: String,
    pub address: Address,
    examples: Vec<String>,
}

impl Field {
    fn show(&mut self, value: &str) {
        if self.examples.len() < EXAMPLES && !is_missing(value) {
            self.examples
                .push(value[..value.floor_char_boundary(128)].to_owned());
        }
    }

    fn mostly(&self, test: impl Fn(&str) -> bool) -> bool {
        2 * self.examples.iter().filter(|value| test(value)).count() > self.examples.len()
    }

    fn last_name(&self) -> String {
        simplified(self.name.rsplit('.').next().unwrap_or_default())
    }

    fn is_called_the_time(&self) -> bool {
        TIME_NAMES.contains(&self.last_name().as_str())
    }

    fn mentions(&self, words: &[&str]) -> bool {
        words.iter().any(|word| self.last_name().contains(word))
    }

    /// Any large number reads as a time, so one needs a name that says so too.
    fn holds_times(&self, format: &TimeFormat) -> bool {
        let is_named = self.is_called_the_time()
            || self.mentions(&["time", "date", "epoch", "stamp"])
            || ["_at", "At", "_ts"]
                .iter()
                .any(|suffix| self.name.ends_with(suffix));
        self.mostly(|value| format.recognises(value) && (is_named || value.parse::<f64>().is_err()))
    }

    /// Whether it may hold hours, `hhmm` or the like, which no value shows by itself.
    fn may_hold_times_of_day(&self) -> bool {
        let is_named = self.mentions(&["time", "hour", "hhmm", "zeit", "heure", "hora"])
            || ["h", "hh", "hr"].contains(&self.last_name().as_str());
        is_named && self.mostly(|value| value.starts_with(|c: char| c.is_ascii_digit()))
    }
}

#[derive(Default)]
pub struct Catalog {
    fields: Vec<Field>,
    by_name: BTreeMap<String, usize>,
}

impl Catalog {
    pub fn of(columns: Option<&Columns>, sample: &[Raw]) -> Self {
        let mut catalog = Self::default();
        let Some(columns) = columns else {
            // Records come first, so that an envelope's `id` does not hide their own.
            sample
                .iter()
                .for_each(|raw| catalog.members(&[], raw.record(), Address::Record));
            for raw in sample.iter().filter(|raw| raw.cloud_event.is_some()) {
                catalog.members(&[], &raw.text, Address::Envelope);
            }
            return catalog;
        };
        for (column, name) in columns.names.iter().enumerate() {
            let mut field = Field {
                name: name.clone(),
                address: Address::Column(column),
                examples: Vec::new(),
            };
            sample
                .iter()
                .take(32 * EXAMPLES)
                .for_each(|raw| field.show(raw.cell(column)));
            catalog.fields.push(field);
        }
        catalog
    }

    fn members(&mut self, around: &[&str], json: &str, address: Address) {
        for (name, value) in
            serde_json::from_str::<BTreeMap<String, &RawValue>>(json).unwrap_or_default()
        {
            let path = [around, &[&name]].concat();
            if value.get().starts_with('{') && path.len() < MAX_PATH_DEPTH {
                self.members(&path, value.get(), address);
                continue;
            }
            let name = path.join(".");
            if !self.by_name.contains_key(&name)
                && self.fields.len() < MAX_FIELDS
                && name.len() <= MAX_PATH_BYTES
            {
                self.by_name.insert(name.clone(), self.fields.len());
                self.fields.push(Field {
                    name: name.clone(),
                    address,
                    examples: Vec::new(),
                });
            }
            if let Some(at) = self
                .by_name
                .get(&name)
                .filter(|_| address == Address::Record)
            {
                self.fields[*at].show(&Member::of(value.get()).text);
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.fields.is_empty()
    }

    /// Whether it has lists, or members that are named by numbers, as a table that is written by columns has.
    pub fn has_series(&self) -> bool {
        self.fields
            .iter()
            .filter(|field| field.address == Address::Record)
            .any(|field| {
                field.mostly(|value| value.starts_with('[') && !value.contains('{'))
                    || field.last_name().starts_with(char::is_numeric)
            })
    }

    /// The field with this name, or else the one whose name differs only in case, spaces and punctuation.
    pub fn find(&self, flag: &str, name: &str) -> Result<&Field, Error> {
        let simple = simplified(name);
        let mut found: Vec<_> = self
            .fields
            .iter()
            .filter(|field| field.name == name)
            .collect();
        if found.is_empty() && !simple.is_empty() {
            found = self
                .fields
                .iter()
                .filter(|field| simplified(&field.name) == simple)
                .collect();
        }
        match found[..] {
            [only] => Ok(only),
            [] => Err(Error::invalid(format_args!(
                "{flag}: there is no field `{name}`; the fields are {}",
                self.all_listed()
            ))),
            _ => Err(Error::invalid(format_args!(
                "{flag}: `{name}` could be any of {}; spell it exactly, or rename one",
                listed(found)
            ))),
        }
    }

    /// The one field that holds times, or the one of several that is named as the event's own. A
    /// date takes the file's only time of day with it. `taken` have other roles.
    pub fn obvious_time(
        &self,
        format: &TimeFormat,
        taken: &[&Field],
    ) -> Result<Vec<&Field>, Error> {
        let is_free = |field: &&Field| !taken.iter().any(|other| other.name == field.name);
        let free = self
            .fields
            .iter()
            .filter(is_free)
            .filter(|field| !field.examples.is_empty());
        let (candidates, others): (Vec<_>, Vec<_>) =
            free.partition(|field| field.holds_times(format));
        let (clocks, others): (Vec<_>, Vec<_>) = others
            .into_iter()
            .partition(|field| field.mostly(is_time_of_day));
        let pool = if candidates.is_empty() {
            [&clocks[..], &others].concat()
        } else {
            candidates.clone()
        };
        let named: Vec<_> = pool
            .into_iter()
            .filter(|field| field.is_called_the_time())
            .collect();
        let chosen = match (&candidates[..], &named[..]) {
            // Reading it says what is wrong with it.
            ([], [only]) => return Ok(vec![only]),
            ([only], _) | (_, [only]) => *only,
            ([], _) => {
                return Err(Error::invalid(format_args!(
                    "no field plainly holds times; name one with --time, or join several, as in --time year+month+day: {}",
                    self.all_listed()
                )));
            }
            _ => return Err(several_times(candidates)),
        };
        // A birthday must not win because the field that is called `timestamp` needs a flag.
        let is_rival = |field: &&Field| field.is_called_the_time() && field.last_name() != "t";
        if let Some(rival) = others
            .iter()
            .copied()
            .find(is_rival)
            .filter(|_| !chosen.is_called_the_time())
        {
            return Err(several_times(vec![rival, chosen]));
        }
        if !chosen.mostly(|value| format.recognises_date(value)) {
            return Ok(vec![chosen]);
        }
        let doubtful = others.into_iter().chain(candidates);
        let mut doubtful =
            doubtful.filter(|field| field.name != chosen.name && field.may_hold_times_of_day());
        match (&clocks[..], doubtful.next()) {
            ([], None) | ([_], _) => Ok([vec![chosen], clocks].concat()),
            (&[clock, ..], _) | ([], Some(clock)) => Err(Error::invalid(format_args!(
                "`{date}` holds dates, and `{clock}` may hold their times; say --time {date}+{clock}, or name one field",
                date = chosen.name,
                clock = clock.name
            ))),
        }
    }

    fn all_listed(&self) -> String {
        let is_unsplit = matches!(
            &self.fields[..],
            [Field {
                address: Address::Column(_),
                ..
            }]
        );
        let advice = if is_unsplit {
            "; if that is several columns, give --delimiter"
        } else {
            ""
        };
        listed(&self.fields) + advice
    }
}

fn several_times(fields: Vec<&Field>) -> Error {
    Error::invalid(format_args!(
        "several fields may hold times; name one with --time: {}",
        listed(fields)
    ))
}

fn listed<'a>(fields: impl IntoIterator<Item = &'a Field>) -> String {
    let mut fields = fields.into_iter();
    let quoted = |field: &Field| format!("`{}`", &field.name[..field.name.floor_char_boundary(80)]);
    let names = fields
        .by_ref()
        .take(LISTED)
        .map(quoted)
        .collect::<Vec<_>>()
        .join(", ");
    match fields.count() {
        0 => names,
        more => format!("{names} and {more} more"),
    }
}
