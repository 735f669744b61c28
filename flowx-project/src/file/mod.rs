//! A project's file as a tree in which every value knows its place.
//!
//! [`check`] reports what has the wrong form. The readers here therefore treat such a value as absent, and say nothing.

mod grammar;
mod keys;
mod parse;
mod schema;
mod secrets;

use std::time::Duration;

pub(crate) use grammar::check;
pub(crate) use keys::{
    CONNECTION_KINDS, FEED_KINDS, FORMAT, INPUT_KEYS, OPERATOR_KINDS, SINK_KINDS,
};
pub(crate) use parse::parse;
pub use schema::json_schema;
pub(crate) use secrets::resolve;

use grammar::Kind;

#[derive(Debug, Clone)]
pub(crate) struct Node {
    /// Its offset in the file.
    pub at: usize,
    pub value: Value,
}

#[derive(Debug, Clone)]
pub(crate) enum Value {
    Text(String),
    Count(u64),
    Flag(bool),
    List(Vec<Node>),
    /// In the order of the file.
    Table(Vec<Member>),
    /// What no key takes, such as a fraction.
    Other,
}

#[derive(Debug, Clone)]
pub(crate) struct Member {
    pub name: String,
    /// The offset of its name.
    pub at: usize,
    pub node: Node,
}

impl Node {
    pub fn as_text(&self) -> Option<&str> {
        match &self.value {
            Value::Text(text) => Some(text),
            _ => None,
        }
    }

    pub fn as_members(&self) -> &[Member] {
        match &self.value {
            Value::Table(members) => members,
            _ => &[],
        }
    }

    /// A single value counts as a list of one.
    pub fn as_items(&self) -> &[Node] {
        match &self.value {
            Value::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        let member = self.as_members().iter().find(|member| member.name == key);
        member.map(|member| &member.node)
    }

    /// The offset of a key's value, or else this table's own.
    pub fn place_of(&self, key: &str) -> usize {
        self.get(key).map_or(self.at, |node| node.at)
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        self.get(key)?.as_text()
    }

    pub fn members(&self, key: &str) -> &[Member] {
        self.get(key).map_or(&[], Node::as_members)
    }

    pub fn items(&self, key: &str) -> &[Node] {
        self.get(key).map_or(&[], Node::as_items)
    }

    /// Each text of a list, with its offset.
    pub fn texts(&self, key: &str) -> impl Iterator<Item = (&str, usize)> {
        let items = self.items(key).iter();
        items.filter_map(|item| Some((item.as_text()?, item.at)))
    }

    pub fn flag(&self, key: &str) -> bool {
        matches!(
            self.get(key),
            Some(Node {
                value: Value::Flag(true),
                ..
            })
        )
    }

    pub fn count(&self, key: &str) -> Option<u64> {
        match self.get(key)?.value {
            Value::Count(count) => Some(count),
            _ => None,
        }
    }

    pub fn duration(&self, key: &str) -> Option<Duration> {
        flowx_spec::parse_duration(self.text(key)?).ok()
    }

    pub fn size(&self, key: &str) -> Option<usize> {
        flowx_spec::parse_size(self.text(key)?).ok()
    }

    /// Whether any text within it has this name as a part, in any case.
    pub fn mentions(&self, name: &str) -> bool {
        match &self.value {
            Value::Text(text) => text.to_lowercase().contains(&name.to_lowercase()),
            Value::List(items) => items.iter().any(|item| item.mentions(name)),
            Value::Table(members) => members.iter().any(|member| member.node.mentions(name)),
            Value::Count(_) | Value::Flag(_) | Value::Other => false,
        }
    }

    /// The key that says what kind of thing this table is, with its value.
    pub fn kind(&self, kinds: &[Kind]) -> Option<(&'static str, &Node)> {
        let mut names = kinds.iter().map(Kind::name);
        names.find_map(|name| Some((name, self.get(name)?)))
    }
}
