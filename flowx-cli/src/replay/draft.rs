//! The project that `flowx advise --project` prints.

use std::io::{self, Write};

use flowx_files::spelling::Mark;
use flowx_spec::{Value, format_duration};

use super::Common;
use super::rules::Rules;
use crate::error::Error;
use crate::input::{Inferred, Input, TimeSource};
use crate::terminal::toml_text;

/// Keys, each with its value as TOML.
type Keys = Vec<(String, String)>;

pub struct Draft {
    feed: Option<Keys>,
    trigger: Keys,
    fields: Keys,
    event_time: Option<String>,
}

fn texts<'a>(pairs: impl IntoIterator<Item = (&'a str, Option<String>)>) -> Keys {
    pairs
        .into_iter()
        .filter_map(|(key, text)| Some((key.to_owned(), toml_text(&text?))))
        .collect()
}

fn list(items: &[String]) -> String {
    format!(
        "[{}]",
        items
            .iter()
            .map(|item| toml_text(item))
            .collect::<Vec<_>>()
            .join(", ")
    )
}

fn lines(keys: &Keys) -> Vec<String> {
    keys.iter()
        .map(|(key, value)| format!("{key} = {value}"))
        .collect()
}

/// A name that SQL takes without quotes, and that no earlier column has.
fn column_name(path: &[String], taken: &Keys) -> String {
    let words = heck::AsSnakeCase(path.join("_"))
        .to_string()
        .replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    let mut name = if words.starts_with(|c: char| c.is_ascii_lowercase()) {
        words
    } else {
        format!("field_{words}")
    };
    while taken.iter().any(|(other, _)| *other == name)
        || name == "records"
        || name.starts_with("window_")
    {
        name.insert_str(0, "own_");
    }
    name
}

impl Draft {
    /// Ask before reading the input.
    pub fn of(common: &Common, input: &Input) -> Result<Self, Error> {
        let decoder = &input.decoder;
        let is_by_arrival = decoder.time_source == TimeSource::EntryId;
        if decoder.time.slots.len() != 1 && !is_by_arrival {
            return Err(Error::invalid(
                "a project reads its event time from one field of the record; name such a field with --time",
            ));
        }
        let mut draft = Self {
            feed: feed(common, input)?,
            trigger: Vec::new(),
            fields: Vec::new(),
            event_time: None,
        };
        let mut names = Vec::new();
        for field in input.infer_fields() {
            let name = column_name(&field.path, &draft.fields);
            let is_time = !is_by_arrival && field.path.join(".") == decoder.time.name();
            draft.event_time = is_time.then(|| name.clone()).or(draft.event_time);
            names.push((field.path.join("."), name.clone()));
            let is_key = decoder
                .keys
                .iter()
                .any(|slot| slot.name == field.path.join("."));
            let declared = declared(
                &name,
                field,
                is_time.then_some(&decoder.time.format),
                is_key,
            );
            draft.fields.push((name, declared));
        }
        if draft.event_time.is_none() && !is_by_arrival {
            return Err(Error::invalid(
                "the records spell their time with more than one type, or outside the record; name another field with --time",
            ));
        }
        let column_of = |field: &str| {
            names
                .iter()
                .find(|(path, _)| path == field)
                .map(|(_, name)| name.clone())
        };
        let key: Vec<_> = decoder
            .keys
            .iter()
            .filter_map(|slot| column_of(&slot.name))
            .collect();
        draft.trigger = texts([
            (
                "source",
                Some(
                    common
                        .origin
                        .stream
                        .clone()
                        .unwrap_or_else(|| "events".into()),
                ),
            ),
            ("time", is_by_arrival.then(|| "EntryId".into())),
            ("payload", common.layout.payload.clone()),
        ]);
        draft
            .trigger
            .extend((!key.is_empty()).then(|| ("key".into(), list(&key))));
        Ok(draft)
    }

    pub fn write(mut self, rules: &Rules, out: &mut impl Write) -> io::Result<()> {
        for (key, value) in rules.keys() {
            match value {
                Value::Text(text) => self.trigger.push((key.into(), toml_text(&text))),
                Value::Number(number) => self.trigger.push((key.into(), number.to_string())),
                _ => {}
            }
        }
        writeln!(out, "format = 1")?;
        if let Some(feed) = &self.feed {
            writeln!(out, "\n[feeds.events]\n{}", lines(feed).join("\n"))?;
        }
        writeln!(out, "\n[flows.summary]")?;
        if let Some(lateness) = rules.lateness {
            writeln!(
                out,
                "# A lateness of {} keeps the records that were read, but for stale ones.",
                format_duration(lateness)
            )?;
        }
        writeln!(out, "trigger = {{ {} }}", lines(&self.trigger).join(", "))?;
        if let Some(name) = &self.event_time {
            writeln!(out, "event_time = {}", toml_text(name))?;
        }
        writeln!(
            out,
            "aggregates = {{ records = \"count(*)\" }}\nsinks.results = {{ print = \"stdout\" }}\nside_output = \"table\""
        )?;
        writeln!(
            out,
            "\n# The types are those of the first records. A record that does not fit is diverted, so remove the fields that you do not need.\n# A list is left out, and so is a field that has several types."
        )?;
        writeln!(
            out,
            "[flows.summary.fields]\n{}",
            lines(&self.fields).join("\n")
        )
    }
}

fn feed(common: &Common, input: &Input) -> Result<Option<Keys>, Error> {
    if common.origin.stream.is_some() {
        return Ok(None);
    }
    let file = common
        .origin
        .file
        .as_ref()
        .and_then(|file| file.to_str())
        .filter(|file| *file != "-");
    let file = file
        .ok_or_else(|| Error::invalid("a project reads a file by its name; give one, in UTF-8"))?;
    let layout = &common.layout;
    let has_commas = input.decoder.numbers.mark == Some(Mark::Comma);
    Ok(Some(texts([
        ("file", Some(file.to_owned())),
        (
            "format",
            layout
                .format
                .map(|format| format!("{format:?}").to_lowercase()),
        ),
        ("delimiter", layout.delimiter.map(String::from)),
        (
            "encoding",
            layout.encoding.map(|encoding| encoding.name().to_owned()),
        ),
        ("records_at", layout.path.clone()),
        (
            "decimal",
            common
                .notation
                .spelling
                .decimal
                .map(|_| if has_commas { "comma" } else { "point" }.into()),
        ),
    ])))
}

/// A field's declaration. `time` is its spelling, if it is the event time.
fn declared(
    name: &str,
    field: Inferred,
    time: Option<&flowx_spec::TimeFormat>,
    is_key: bool,
) -> String {
    let kind = match time {
        Some(_) => "time".to_owned(),
        None => {
            let is_unfit_key =
                is_key && (field.kind == "float" || field.kind.starts_with("decimal"));
            let mark = if field.is_optional { "?" } else { "" };
            format!("{}{mark}", if is_unfit_key { "text" } else { field.kind })
        }
    };
    let mut keys = texts([("type", Some(kind.clone()))]);
    match &field.path[..] {
        [own] if own == name => {}
        [other] => keys.push(("from".into(), toml_text(other))),
        path => keys.push(("from".into(), list(path))),
    }
    keys.extend(time.into_iter().flat_map(|format| {
        texts([
            ("unit", format.unit.map(|unit| unit.name().to_owned())),
            (
                "zone",
                format.zone.as_ref().map(|zone| zone.name().to_owned()),
            ),
            (
                "format",
                format
                    .pattern
                    .as_ref()
                    .map(|pattern| pattern.as_str().to_owned()),
            ),
            (
                "order",
                format
                    .order
                    .map(|order| format!("{order:?}").to_lowercase()),
            ),
        ])
    }));
    if keys.len() == 1 {
        toml_text(&kind)
    } else {
        format!("{{ {} }}", lines(&keys).join(", "))
    }
}
