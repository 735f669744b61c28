//! Takes chosen fields out of a record, without building the rest of it.

use std::borrow::Cow;
use std::fmt;

use flowx_files::records::{MAX_DEPTH, Raw};
use serde::Deserializer as _;
use serde::de::{Error as _, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::catalog::{Address, Field};

/// A field in its role.
#[derive(Clone)]
pub struct Slot {
    /// Its column, or its place among the fields that are picked from JSON.
    at: usize,
    pub name: String,
}

/// The fields of one record.
pub enum Cells<'a> {
    Row(&'a Raw),
    Json(Vec<Option<Member<'a>>>),
}

#[derive(Clone)]
pub struct Member<'a> {
    /// It is empty for null.
    pub text: Cow<'a, str>,
    is_string: bool,
}

impl<'a> Member<'a> {
    #[inline]
    pub fn of(json: &'a str) -> Self {
        let string = json
            .strip_prefix('"')
            .and_then(|rest| rest.strip_suffix('"'));
        let text = match string {
            Some(text) if text.contains('\\') => {
                serde_json::from_str(json).map_or(text.into(), Cow::Owned)
            }
            Some(text) => text.into(),
            None if json == "null" => "".into(),
            None => json.into(),
        };
        Self {
            text,
            is_string: string.is_some(),
        }
    }
}

impl Cells<'_> {
    /// A field's value. It is empty when the field is absent or null.
    #[inline]
    pub fn text(&self, slot: &Slot) -> &str {
        match self {
            Self::Row(raw) => raw.cell(slot.at),
            Self::Json(members) => members[slot.at].as_ref().map_or("", |member| &member.text),
        }
    }

    /// Whether a number here is spelt as its writer liked. JSON's own have a decimal point in every country.
    #[inline]
    pub fn is_free_text(&self, slot: &Slot) -> bool {
        !matches!(self, Self::Json(members) if members[slot.at].as_ref().is_some_and(|member| !member.is_string))
    }
}

/// The dotted name of a field of JSON, and its place among those that are picked.
type Wanted = (String, usize);

#[derive(Clone, Default)]
pub struct Picker {
    in_record: Vec<Wanted>,
    in_envelope: Vec<Wanted>,
}

impl Picker {
    pub fn add(&mut self, field: &Field) -> Slot {
        let name = field.name.clone();
        let at = self.in_record.len() + self.in_envelope.len();
        match field.address {
            Address::Column(at) => return Slot { at, name },
            Address::Record => self.in_record.push((name.clone(), at)),
            Address::Envelope => self.in_envelope.push((name.clone(), at)),
        }
        Slot { at, name }
    }

    #[inline]
    pub fn pick<'a>(&self, raw: &'a Raw) -> Result<Cells<'a>, String> {
        if raw.is_row() {
            return Ok(Cells::Row(raw));
        }
        if raw.text.len() > 2 * MAX_DEPTH && nests_too_deep(raw.text.as_bytes()) {
            return Err(format!("it nests deeper than {MAX_DEPTH}, the limit"));
        }
        let mut found = vec![None; self.in_record.len() + self.in_envelope.len()];
        let mut outcome = Members {
            wanted: &self.in_record,
            prefix: "",
            found: &mut found,
        }
        .read(raw.record());
        if outcome.is_ok() && !self.in_envelope.is_empty() {
            outcome = Members {
                wanted: &self.in_envelope,
                prefix: "",
                found: &mut found,
            }
            .read(&raw.text);
        }
        outcome.map(|()| Cells::Json(found)).map_err(|error| {
            let said = error.to_string();
            format!(
                "not a JSON object: {}",
                said.rsplit_once(" at line ")
                    .map_or(&said[..], |(cause, _)| cause)
            )
        })
    }
}

fn nests_too_deep(json: &[u8]) -> bool {
    if memchr::memchr2_iter(b'[', b'{', json)
        .nth(MAX_DEPTH)
        .is_none()
    {
        return false;
    }
    let mut depth = 0_usize;
    let mut in_string = false;
    let mut escaped = false;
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

/// Looks for the wanted fields in one object. `host.name` is a member of that name, or `name` inside `host`.
struct Members<'w, 'a> {
    wanted: &'w [Wanted],
    /// The names of the objects around this one, each with a dot after it.
    prefix: &'w str,
    found: &'w mut [Option<Member<'a>>],
}

impl<'a> Members<'_, 'a> {
    #[inline]
    fn read(self, json: &'a str) -> serde_json::Result<()> {
        let mut reader = serde_json::Deserializer::from_str(json);
        reader.deserialize_map(self)?;
        reader.end()
    }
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
        let Self {
            wanted,
            prefix,
            found,
        } = self;
        while let Some(Name(name)) = members.next_key()? {
            let mut json = None;
            let mut inner_prefix = None;
            for (path, at) in wanted {
                let Some((start, rest)) = path.split_at_checked(prefix.len() + name.len()) else {
                    continue;
                };
                if !(rest.is_empty() || rest.starts_with('.'))
                    || start.strip_suffix(&*name) != Some(prefix)
                {
                    continue;
                }
                let json = match json {
                    Some(json) => json,
                    None => *json.insert(members.next_value::<&RawValue>()?.get()),
                };
                if !rest.is_empty() {
                    inner_prefix = Some(&path[..=start.len()]);
                } else if found[*at].replace(Member::of(json)).is_some() {
                    return Err(A::Error::custom(format_args!("it has `{path}` twice")));
                }
            }
            match (json, inner_prefix) {
                (None, _) => _ = members.next_value::<IgnoredAny>()?,
                (Some(json), Some(prefix)) if json.starts_with('{') => {
                    Members {
                        wanted,
                        prefix,
                        found,
                    }
                    .read(json)
                    .map_err(A::Error::custom)?;
                }
                (Some(_), _) => {}
            }
        }
        Ok(())
    }
}
