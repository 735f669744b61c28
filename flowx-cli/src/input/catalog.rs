//! The fields that a sample of records has: finds one by name, and the time when none is named.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use super::formats::{Columns, Raw};
use super::pick::{Address, Cell, cloud_event_data};
use super::spelling::{Times, is_clock, is_missing, simplified};
use crate::error::Error;

const MAX_FIELDS: usize = 16_384;
/// How many members a dotted path may pass through.
const MAX_PATH: usize = 16;
const EXAMPLES: usize = 32;
/// How many names a message lists.
const LISTED: usize = 50;
/// Names that mean the event's own time, once simplified.
const TIME_NAMES: [&str; 8] = ["eventtime", "timestamp", "time", "datetime", "ts", "t", "date", "at"];

pub struct Field {
    pub name: String,
    pub address: Address,
    examples: Vec<String>,
}

impl Field {
    fn show(&mut self, value: &str) {
        if self.examples.len() < EXAMPLES && !is_missing(value) {
            self.examples.push(value[..value.floor_char_boundary(128)].to_owned());
        }
    }

    fn mostly(&self, test: impl Fn(&str) -> bool) -> bool {
        2 * self.examples.iter().filter(|value| test(value)).count() > self.examples.len()
    }

    fn last_name(&self) -> String {
        simplified(self.name.rsplit('.').next().unwrap_or_default())
    }

    /// Any large number reads as a time, so one needs a name that says so too.
    fn holds_times(&self, times: &Times) -> bool {
        let name = self.last_name();
        let is_named = TIME_NAMES.contains(&name.as_str())
            || ["time", "date", "epoch", "stamp"].iter().any(|word| name.contains(word))
            || ["_at", "At", "_ts"].iter().any(|suffix| self.name.ends_with(suffix));
        self.mostly(|value| times.recognises(value) && (is_named || value.parse::<f64>().is_err()))
    }
}

#[derive(Default)]
pub struct Catalog {
    fields: Vec<Field>,
    by_path: BTreeMap<Vec<String>, usize>,
}

impl Catalog {
    pub fn of(columns: Option<&Columns>, sample: &[Raw]) -> Self {
        let mut catalog = Self::default();
        let Some(columns) = columns else {
            for raw in sample {
                catalog.members(&mut Vec::new(), &raw.text, true);
                if let Some(data) = cloud_event_data(&raw.text) {
                    // Without examples, so that a time in `data` does not count twice.
                    catalog.members(&mut Vec::new(), data, false);
                }
            }
            return catalog;
        };
        for (column, name) in columns.names.iter().enumerate() {
            let mut field =
                Field { name: name.clone(), address: Address::Column(column), examples: Vec::new() };
            sample.iter().take(32 * EXAMPLES).for_each(|raw| field.show(raw.cell(column)));
            catalog.fields.push(field);
        }
        catalog
    }

    fn members(&mut self, path: &mut Vec<String>, json: &str, with_examples: bool) {
        for (name, value) in serde_json::from_str::<BTreeMap<String, &RawValue>>(json).unwrap_or_default() {
            path.push(name);
            if value.get().starts_with('{') && path.len() < MAX_PATH {
                self.members(path, value.get(), with_examples);
            } else if let Some(field) = self.at(path).filter(|_| with_examples) {
                field.show(&Cell::of_json(value.get()).text);
            }
            path.pop();
        }
    }

    fn at(&mut self, path: &[String]) -> Option<&mut Field> {
        if !self.by_path.contains_key(path)
            && self.fields.len() < MAX_FIELDS
            && path.iter().all(|name| name.len() <= 256)
        {
            self.by_path.insert(path.to_vec(), self.fields.len());
            self.fields.push(Field {
                name: path.join("."),
                address: Address::Path(path.to_vec()),
                examples: Vec::new(),
            });
        }
        self.fields.get_mut(*self.by_path.get(path)?)
    }

    pub fn is_empty(&self) -> bool {
        self.fields.is_empty()
    }

    /// The field with this name, or else the one whose name differs only in case, spaces and punctuation.
    pub fn find(&self, flag: &str, name: &str) -> Result<&Field, Error> {
        let simple = simplified(name);
        let mut found: Vec<_> = self.fields.iter().filter(|field| field.name == name).collect();
        if found.is_empty() && !simple.is_empty() {
            found = self.fields.iter().filter(|field| simplified(&field.name) == simple).collect();
        }
        match found[..] {
            [only] => Ok(only),
            [] => Err(Error::invalid(format_args!(
                "{flag}: there is no field `{name}`; the fields are {}",
                listed(&self.fields)
            ))),
            _ => Err(Error::invalid(format_args!(
                "{flag}: `{name}` could be any of {}; spell it exactly, or rename one",
                listed(found)
            ))),
        }
    }

    /// The one field that holds times, or the one of several that is named as the event's own. A
    /// date takes the file's only time of day with it. `taken` have other roles.
    pub fn obvious_time(&self, times: &Times, taken: &[Address]) -> Result<Vec<&Field>, Error> {
        let free = || self.fields.iter().filter(|field| !taken.contains(&field.address));
        let candidates: Vec<_> = free().filter(|field| field.holds_times(times)).collect();
        let is_named = |field: &&Field| TIME_NAMES.contains(&field.last_name().as_str());
        let named: Vec<_> = candidates.iter().copied().filter(is_named).collect();
        let is_cloud_event = self.fields.iter().any(|field| field.name == "specversion");
        let envelope = candidates.iter().find(|field| is_cloud_event && field.name == "time");
        let chosen = match (envelope, &candidates[..], &named[..]) {
            (Some(only), ..) | (_, [only], _) | (_, _, [only]) => *only,
            // Reading it says what is wrong with it.
            (_, [], _) => {
                return match free().filter(is_named).collect::<Vec<_>>() {
                    only if only.len() == 1 => Ok(only),
                    _ => Err(Error::invalid(format_args!(
                        "no field plainly holds times; name one with --time: {}",
                        listed(&self.fields)
                    ))),
                };
            }
            _ => {
                return Err(Error::invalid(format_args!(
                    "several fields hold times; name one with --time: {}",
                    listed(candidates)
                )));
            }
        };
        let is_date = chosen
            .mostly(|value| !value.contains(':') && (value.len() == 8 || value.parse::<f64>().is_err()));
        let clocks: Vec<_> = free().filter(|field| is_date && field.mostly(is_clock)).collect();
        if clocks.len() > 1 {
            return Err(Error::invalid(format_args!(
                "several fields hold times of day; join one to the date, as in --time {}+{}",
                chosen.name, clocks[0].name
            )));
        }
        Ok([chosen].into_iter().chain(clocks).collect())
    }
}

fn listed<'a>(fields: impl IntoIterator<Item = &'a Field>) -> String {
    let mut fields = fields.into_iter();
    let quoted = |field: &Field| format!("`{}`", &field.name[..field.name.floor_char_boundary(80)]);
    let names = fields.by_ref().take(LISTED).map(quoted).collect::<Vec<_>>().join(", ");
    match fields.count() {
        0 => names,
        more => format!("{names} and {more} more"),
    }
}
