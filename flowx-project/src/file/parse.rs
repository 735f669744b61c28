//! Reads TOML or JSON into the tree.

use std::fmt;

use flowx_spec::Code;
use serde::Deserializer as _;
use serde::de::{MapAccess, Visitor};
use serde_json::value::RawValue;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::{Member, Node, Value};
use crate::mistakes::Mistakes;

/// No key of a project lies deeper.
const MAX_DEPTH: usize = 16;

/// A text that begins with a brace is JSON, which TOML never does.
pub(crate) fn parse(text: &str, mistakes: &mut Mistakes) -> Option<Node> {
    if text.trim_start().starts_with('{') {
        parse_json(text, mistakes)
    } else {
        parse_toml(text, mistakes)
    }
}

fn parse_toml(text: &str, mistakes: &mut Mistakes) -> Option<Node> {
    let (root, errors) = DeTable::parse_recoverable(text);
    let mut last_line = None;
    for error in &errors {
        let at = error.span().map_or(0, |span| span.start);
        // The parser says several things of one slip.
        let line = text
            .as_bytes()
            .iter()
            .take(at)
            .rposition(|byte| *byte == b'\n');
        if last_line.replace(line) != Some(line) {
            mistakes.add(
                at,
                Code::ProjectFile,
                format_args!("this is not TOML: {}", error.message()),
            );
        }
    }
    errors.is_empty().then(|| Node {
        at: 0,
        value: of_table(root.get_ref()),
    })
}

fn of_table(table: &DeTable<'_>) -> Value {
    let member = |(name, value): (&Spanned<toml::de::DeString<'_>>, &Spanned<DeValue<'_>>)| {
        let at = name.span().start;
        let mut node = of_toml(value);
        // A table that is only implied by its inner ones has no place of its own.
        if value.get_ref().is_table() {
            node.at = at;
        }
        Member {
            name: name.get_ref().to_string(),
            at,
            node,
        }
    };
    let mut members: Vec<_> = table.iter().map(member).collect();
    members.sort_by_key(|member| member.at);
    Value::Table(members)
}

fn of_toml(spanned: &Spanned<DeValue<'_>>) -> Node {
    let value = match spanned.get_ref() {
        DeValue::String(text) => Value::Text(text.to_string()),
        DeValue::Datetime(time) => Value::Text(time.to_string()),
        DeValue::Integer(number) => {
            u64::from_str_radix(number.as_str(), number.radix()).map_or(Value::Other, Value::Count)
        }
        DeValue::Float(_) => Value::Other,
        DeValue::Boolean(flag) => Value::Flag(*flag),
        DeValue::Array(items) => Value::List(items.iter().map(of_toml).collect()),
        DeValue::Table(table) => of_table(table),
    };
    Node {
        at: spanned.span().start,
        value,
    }
}

fn parse_json(text: &str, mistakes: &mut Mistakes) -> Option<Node> {
    let error = match serde_json::from_str(text) {
        Ok(root) => return Some(of_json(text, root, 0)),
        Err(error) => error,
    };
    let lines_before = text
        .split_inclusive('\n')
        .take(error.line().saturating_sub(1));
    let at = lines_before.map(str::len).sum::<usize>() + error.column().saturating_sub(1);
    mistakes.add(
        at,
        Code::ProjectFile,
        format_args!("this is not JSON: {error}"),
    );
    None
}

/// `json` is a slice of `file`, and is known to be well formed.
fn of_json(file: &str, json: &RawValue, depth: usize) -> Node {
    let offset = |part: &RawValue| part.get().as_ptr().addr() - file.as_ptr().addr();
    let inner = |part: &RawValue| of_json(file, part, depth + 1);
    let text = json.get();
    let value = match text.as_bytes().first() {
        _ if depth > MAX_DEPTH => Ok(Value::Other),
        Some(b'{') => serde_json::Deserializer::from_str(text)
            .deserialize_map(Pairs)
            .map(|pairs| {
                let member = |(name, value): (&RawValue, _)| Member {
                    name: serde_json::from_str(name.get()).unwrap_or_default(),
                    at: offset(name),
                    node: inner(value),
                };
                Value::Table(pairs.into_iter().map(member).collect())
            }),
        Some(b'[') => serde_json::from_str::<Vec<&RawValue>>(text)
            .map(|items| Value::List(items.into_iter().map(inner).collect())),
        Some(b'"') => serde_json::from_str(text).map(Value::Text),
        Some(b't' | b'f') => serde_json::from_str(text).map(Value::Flag),
        _ => serde_json::from_str(text).map(Value::Count),
    };
    Node {
        at: offset(json),
        value: value.unwrap_or(Value::Other),
    }
}

/// Takes an object's members in order, repeated ones included.
struct Pairs;

impl<'de> Visitor<'de> for Pairs {
    type Value = Vec<(&'de RawValue, &'de RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut members: M) -> Result<Self::Value, M::Error> {
        std::iter::from_fn(|| members.next_entry().transpose()).collect()
    }
}
