//! Takes chosen fields out of a record, without building the rest of it.

use std::borrow::Cow;
use std::fmt;

use serde::Deserializer as _;
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::formats::{MAX_DEPTH, Raw};

/// Two for the time, six for the key, and one for each other role.
pub const SLOTS: usize = 13;

/// A field's value as text. It is empty when the field is absent or null.
#[derive(Debug, Clone, Default)]
pub struct Cell<'a> {
    pub text: Cow<'a, str>,
    /// JSON's numbers have a decimal point in every country.
    pub is_json_number: bool,
}

pub type Cells<'a> = [Cell<'a>; SLOTS];

impl<'a> Cell<'a> {
    #[inline]
    pub fn plain(text: &'a str) -> Self {
        Self { text: text.into(), is_json_number: false }
    }

    #[inline]
    pub fn of_json(json: &'a str) -> Self {
        match json.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
            Some(text) if !text.contains('\\') => Self::plain(text.trim()),
            Some(text) => {
                let unescaped = serde_json::from_str::<String>(json);
                Self {
                    text: unescaped.as_deref().unwrap_or(text).trim().to_owned().into(),
                    is_json_number: false,
                }
            }
            None if json == "null" => Self::default(),
            None => Self {
                text: json.into(),
                is_json_number: json.starts_with(|c: char| c == '-' || c.is_ascii_digit()),
            },
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Address {
    Column(usize),
    /// The names of the members that lead to it.
    Path(Vec<String>),
}

#[derive(Default)]
struct Node {
    name: String,
    slots: Vec<usize>,
    children: Vec<Node>,
}

#[derive(Default)]
pub struct Picker {
    columns: Vec<(usize, usize)>,
    root: Node,
    used: usize,
}

impl Picker {
    /// Gives a field the next of the [`SLOTS`].
    pub fn add(&mut self, address: &Address) -> usize {
        match address {
            Address::Column(column) => self.columns.push((self.used, *column)),
            Address::Path(path) => {
                let mut node = &mut self.root;
                for name in path {
                    let at =
                        node.children.iter().position(|child| child.name == *name).unwrap_or_else(|| {
                            node.children.push(Node { name: name.clone(), ..Node::default() });
                            node.children.len() - 1
                        });
                    node = &mut node.children[at];
                }
                node.slots.push(self.used);
            }
        }
        self.used += 1;
        self.used - 1
    }

    #[inline]
    pub fn pick<'a>(&self, raw: &'a Raw, is_json: bool, cells: &mut Cells<'a>) -> Result<(), String> {
        if !is_json {
            self.columns.iter().for_each(|(slot, column)| cells[*slot] = Cell::plain(raw.cell(*column)));
            return Ok(());
        }
        if raw.text.len() > 2 * MAX_DEPTH && nests_too_deep(raw.text.as_bytes()) {
            return Err(format!("it nests deeper than {MAX_DEPTH}, the limit"));
        }
        self.root.pick(&raw.text, cells).map_err(|error| {
            let said = error.to_string();
            format!(
                "not a JSON object: {}",
                said.rsplit_once(" at line ").map_or(&said[..], |(cause, _)| cause)
            )
        })?;
        // A CloudEvent's fields may be named without `data.`, so that it mixes with plain records.
        if cells[..self.used].iter().any(|cell| cell.text.is_empty())
            && let Some(data) = cloud_event_data(&raw.text)
        {
            let mut inner = Cells::default();
            if self.root.pick(data, &mut inner).is_ok() {
                cells
                    .iter_mut()
                    .zip(inner)
                    .filter(|(cell, _)| cell.text.is_empty())
                    .for_each(|(cell, inner)| *cell = inner);
            }
        }
        Ok(())
    }
}

#[derive(serde::Deserialize)]
struct CloudEvent<'a> {
    specversion: &'a str,
    time: Option<&'a str>,
    #[serde(borrow)]
    data: Option<&'a RawValue>,
}

fn cloud_event(json: &str) -> Option<CloudEvent<'_>> {
    let event =
        json.contains("\"specversion\"").then(|| serde_json::from_str::<CloudEvent<'_>>(json).ok())?;
    event.filter(|event| event.specversion == "1.0")
}

/// The `data` of a CloudEvent 1.0 in structured JSON.
pub fn cloud_event_data(json: &str) -> Option<&str> {
    cloud_event(json)?.data.map(RawValue::get)
}

pub fn cloud_event_time(json: &str) -> Option<&str> {
    cloud_event(json)?.time
}

fn nests_too_deep(json: &[u8]) -> bool {
    if memchr::memchr2_iter(b'[', b'{', json).nth(MAX_DEPTH).is_none() {
        return false;
    }
    let (mut depth, mut in_string, mut escaped) = (0_usize, false, false);
    json.iter().any(|byte| {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = true,
            b'"' => in_string = !in_string,
            b'[' | b'{' if !in_string => depth += 1,
            b']' | b'}' if !in_string => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth > MAX_DEPTH
    })
}

impl Node {
    #[inline]
    fn pick<'a>(&self, json: &'a str, cells: &mut Cells<'a>) -> serde_json::Result<()> {
        let mut reader = serde_json::Deserializer::from_str(json);
        reader.deserialize_map(Members { node: self, cells })?;
        reader.end()
    }
}

struct Members<'n, 'a> {
    node: &'n Node,
    cells: &'n mut Cells<'a>,
}

#[derive(serde::Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'a> Visitor<'a> for Members<'_, 'a> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    #[inline]
    fn visit_map<A: MapAccess<'a>>(self, mut members: A) -> Result<(), A::Error> {
        while let Some(Name(name)) = members.next_key()? {
            let Some(child) = self.node.children.iter().find(|child| child.name == name) else {
                members.next_value::<IgnoredAny>()?;
                continue;
            };
            let json = members.next_value::<&RawValue>()?.get();
            child.slots.iter().for_each(|slot| self.cells[*slot] = Cell::of_json(json));
            if !child.children.is_empty() && json.starts_with('{') {
                child.pick(json, self.cells).map_err(serde::de::Error::custom)?;
            }
        }
        Ok(())
    }
}
