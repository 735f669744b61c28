//! The types that a project would give the fields of an input, judged by its first records.

use std::collections::BTreeMap;

use flowx_files::spelling::{Numbers, is_missing};
use flowx_spec::{TimeFormat, is_time_of_day};
use serde_json::value::RawValue;

use super::Input;
use super::pick::Member;

/// A project reads a field at most this deep, and has at most so many.
const MAX_DEPTH: usize = 8;
const MAX_FIELDS: usize = 1_000;

pub struct Inferred {
    /// The names on the way to it.
    pub path: Vec<String>,
    /// As a project spells it, without any `?`.
    pub kind: &'static str,
    pub is_optional: bool,
}

/// How a value was written.
#[derive(Clone, Copy, PartialEq)]
enum Origin {
    Cell,
    JsonString,
    OtherJson,
    /// A list, or a column whose name another has too. A project cannot read it.
    Unfit,
}

/// The values of each field, in the order in which the fields first came.
#[derive(Default)]
struct Samples(Vec<(Vec<String>, Values)>);

type Values = Vec<(String, Origin)>;

impl Samples {
    fn add(&mut self, path: Vec<String>, text: &str, origin: Origin) {
        let value = (text.to_owned(), origin);
        let has_room = self.0.len() < MAX_FIELDS;
        match self.0.iter_mut().find(|(known, _)| *known == path) {
            Some((_, values)) => values.push(value),
            None if has_room => self.0.push((path, vec![value])),
            None => {}
        }
    }

    /// Leaves out each field that some record would not fit, such as one that is an object in one and a text in another.
    fn readable(self) -> impl Iterator<Item = (Vec<String>, Values)> {
        let paths: Vec<_> = self.0.iter().map(|(path, _)| path.clone()).collect();
        self.0.into_iter().filter(move |(path, values)| {
            let has = |origin| values.iter().any(|(_, own)| *own == origin);
            let overlaps = |other: &Vec<String>| {
                other != path && (other.starts_with(path) || path.starts_with(other))
            };
            let is_mixed = has(Origin::JsonString) && has(Origin::OtherJson);
            !has(Origin::Unfit) && !is_mixed && !paths.iter().any(overlaps)
        })
    }

    fn add_members(&mut self, around: &[String], json: &str) {
        for (name, value) in
            serde_json::from_str::<BTreeMap<String, &RawValue>>(json).unwrap_or_default()
        {
            let path = [around, &[name]].concat();
            match value.get().as_bytes().first() {
                Some(b'{') if path.len() < MAX_DEPTH => self.add_members(&path, value.get()),
                Some(b'{' | b'[') => self.add(path, "", Origin::Unfit),
                Some(b'n') => {}
                Some(b'"') => self.add(path, &Member::of(value.get()).text, Origin::JsonString),
                _ => self.add(path, value.get(), Origin::OtherJson),
            }
        }
    }
}

impl Input {
    /// Ask before reading.
    pub fn infer_fields(&self) -> Vec<Inferred> {
        let mut samples = Samples::default();
        let records = self.sample().filter(|raw| raw.fault.is_none());
        for raw in records.clone() {
            let Some(columns) = self.columns() else {
                samples.add_members(&[], raw.record());
                continue;
            };
            for (place, name) in columns.names.iter().enumerate().take(MAX_FIELDS) {
                let origin = if columns.names[..place].contains(name) {
                    Origin::Unfit
                } else {
                    Origin::Cell
                };
                samples.add(vec![name.clone()], raw.cell(place), origin);
            }
        }
        let total = records.count();
        let infer = |(path, mut values): (Vec<String>, Values)| {
            values.retain(|(text, origin)| *origin != Origin::Cell || !is_missing(text));
            Inferred {
                path,
                kind: kind_of(&values, &self.decoder.numbers),
                is_optional: values.len() < total,
            }
        };
        samples.readable().map(infer).collect()
    }
}

fn kind_of(values: &[(String, Origin)], numbers: &Numbers) -> &'static str {
    let all = |test: &dyn Fn(&str, Origin) -> bool| {
        !values.is_empty() && values.iter().all(|(text, origin)| test(text, *origin))
    };
    let digits = |text: &str, origin| match origin {
        // A leading zero shows a code, such as a postal one.
        Origin::Cell
            if text.starts_with('0') && text[1..].starts_with(|c: char| c.is_ascii_digit()) =>
        {
            None
        }
        Origin::Cell => numbers.digits(text).ok().flatten(),
        Origin::OtherJson => text.parse::<f64>().ok().map(|_| text.to_owned()),
        Origin::JsonString | Origin::Unfit => None,
    };
    let is_money = |digits: &str| {
        digits
            .split_once('.')
            .is_some_and(|(whole, cents)| whole.len() <= 16 && cents.len() == 2)
    };
    let is_time = |text: &str| {
        text.parse::<f64>().is_err()
            && !is_time_of_day(text)
            && TimeFormat::NONE.parse(text).is_ok()
    };
    if all(&|text, origin| {
        origin != Origin::JsonString && ["true", "false"].contains(&&*text.to_lowercase())
    }) {
        "bool"
    } else if all(&|text, origin| {
        digits(text, origin).is_some_and(|digits| digits.parse::<i64>().is_ok())
    }) {
        "int"
    } else if all(&|text, origin| {
        digits(text, origin).is_some_and(|digits| !digits.contains(['.', 'e', 'E']))
    }) {
        "decimal(38, 0)"
    } else if all(&|text, origin| digits(text, origin).is_some_and(|digits| is_money(&digits))) {
        "decimal(18, 2)"
    } else if all(&|text, origin| digits(text, origin).is_some()) {
        "float"
    } else if all(&|text, _| is_time(text) && !text.contains(':')) {
        "date"
    } else if all(&|text, _| is_time(text)) {
        "time"
    } else {
        "text"
    }
}
