//! The forms that values may have, and the check of a tree against them. The JSON Schema comes from the same forms.

use flowx_spec::{Code, Scope, parse_duration, parse_size, unknown_key, unknown_word};

use super::{Member, Node, Value, keys, secrets};
use crate::mistakes::Mistakes;

/// The most members of one table, and items of one list.
const MAX_MEMBERS: usize = 1_000;

#[derive(Clone, Copy)]
pub(crate) enum Form {
    Text,
    /// One text, or a list of them.
    Texts,
    Flag,
    Count,
    Duration,
    Size,
    Word(&'static [&'static str]),
    /// A reference to a variable or a file.
    Secret,
    /// Such a reference, or a text with no password in it.
    Address,
    /// Headers by name. Each value is such a reference, or a text if the name suggests no secret.
    Headers,
    Table(&'static [Key]),
    /// A table that has the first key of one of the kinds, and may have the further keys, which all kinds share.
    Kinds(&'static [Kind], &'static [Key]),
    /// A table with these keys and those of a trigger, which has rules of its own.
    Trigger(&'static [Key], Scope),
    /// A table whose names are the user's.
    Named(&'static Form),
    List(&'static Form),
    /// One of these, or a list of them.
    Several(&'static Form),
    /// The first form if the value is a text, and otherwise the second.
    Either(&'static Form, &'static Form),
}

#[derive(Clone, Copy)]
pub(crate) struct Key {
    pub name: &'static str,
    pub form: Form,
    pub is_required: bool,
    pub help: &'static str,
}

/// The keys of one kind of table. The first names the kind.
pub(crate) struct Kind(pub &'static [Key]);

impl Kind {
    pub fn name(&self) -> &'static str {
        self.0[0].name
    }
}

/// Notes every key that is unknown, repeated or missing, and every value of the wrong form.
pub(crate) fn check(root: &Node, mistakes: &mut Mistakes) {
    Checker(mistakes).value("a project", root, keys::PROJECT);
}

struct Checker<'a>(&'a mut Mistakes);

impl Checker<'_> {
    /// `subject` is what messages call the value.
    fn value(&mut self, subject: &str, node: &Node, form: Form) {
        if let Value::Table(members) = &node.value {
            self.names(subject, node, members);
        }
        match (form, &node.value) {
            (Form::Text | Form::Texts, Value::Text(_)) | (Form::Flag, Value::Flag(_)) | (Form::Count, Value::Count(_)) => {}
            (Form::Duration, Value::Text(text)) => _ = self.0.check(node.at, Code::BadValue, parse_duration(text)),
            (Form::Size, Value::Text(text)) => _ = self.0.check(node.at, Code::BadValue, parse_size(text)),
            (Form::Word(words), Value::Text(text)) => self.word(subject, node, text, words),
            (Form::Address, Value::Text(text)) if !secrets::has_password(text) => {}
            (Form::Secret | Form::Address, Value::Text(_)) => self.0.add(
                node.at,
                Code::LiteralSecret,
                format_args!("{subject} holds a secret; write `{{ env = \"NAME\" }}` or `{{ file = \"path\" }}` instead"),
            ),
            (Form::Secret | Form::Address, Value::Table(_)) => self.value(subject, node, keys::REFERENCE),
            (Form::Headers, Value::Table(members)) => members.iter().for_each(|header| self.header(header)),
            (Form::Table(keys), Value::Table(_)) => self.table(subject, node, keys, true),
            (Form::Trigger(keys, _), Value::Table(_)) => self.table(subject, node, keys, false),
            (Form::Kinds(kinds, shared), Value::Table(_)) => self.kinds(subject, node, kinds, shared),
            (Form::Named(inner), Value::Table(members)) => {
                members.iter().for_each(|member| self.member(member, *inner));
            }
            (Form::Texts, Value::List(items)) => self.list(subject, node, items, Form::Text),
            (Form::List(inner) | Form::Several(inner), Value::List(items)) => self.list(subject, node, items, *inner),
            (Form::Several(inner), _) => self.value(subject, node, *inner),
            (Form::Either(text, _), Value::Text(_)) => self.value(subject, node, *text),
            (Form::Either(_, other), _) => self.value(subject, node, *other),
            _ => self.0.add(node.at, Code::BadValue, format_args!("{subject} takes {}", form.wanted())),
        }
    }

    fn member(&mut self, member: &Member, form: Form) {
        self.value(&format!("`{}`", member.name), &member.node, form);
    }

    fn header(&mut self, header: &Member) {
        let form = if secrets::is_secret_header(&header.name) {
            Form::Secret
        } else {
            Form::Address
        };
        self.member(header, form);
    }

    fn word(&mut self, subject: &str, node: &Node, text: &str, words: &[&str]) {
        if !words.contains(&text) {
            self.0.add(
                node.at,
                Code::BadValue,
                unknown_word(subject.trim_matches('`'), text, words),
            );
        }
    }

    fn is_too_long(&mut self, subject: &str, node: &Node, length: usize) -> bool {
        if length > MAX_MEMBERS {
            self.0.add(
                node.at,
                Code::BadValue,
                format_args!("{subject} has over 1,000 entries; use fewer"),
            );
        }
        length > MAX_MEMBERS
    }

    fn names(&mut self, subject: &str, node: &Node, members: &[Member]) {
        if self.is_too_long(subject, node, members.len()) {
            return;
        }
        for (index, member) in members.iter().enumerate() {
            if members[..index]
                .iter()
                .any(|earlier| earlier.name == member.name)
            {
                self.0.add(
                    member.at,
                    Code::RepeatedKey,
                    format_args!("`{}` is given twice; remove one", member.name),
                );
            }
        }
    }

    fn list(&mut self, subject: &str, node: &Node, items: &[Node], form: Form) {
        if !self.is_too_long(subject, node, items.len()) {
            items
                .iter()
                .for_each(|item| self.value(&format!("each of {subject}"), item, form));
        }
    }

    fn table(&mut self, subject: &str, node: &Node, keys: &[Key], is_closed: bool) {
        let names: Vec<_> = keys.iter().map(|key| key.name).collect();
        let mut meant = Vec::new();
        for member in node.as_members() {
            match keys.iter().find(|key| key.name == member.name) {
                Some(key) => self.member(member, key.form),
                None if is_closed => {
                    meant.extend(flowx_spec::nearest(&member.name, &names));
                    let advice = unknown_key(&member.name, &names);
                    self.0.add(
                        member.at,
                        Code::UnknownKey,
                        format_args!("{subject} has no key `{}`; {advice}", member.name),
                    );
                }
                None => {}
            }
        }
        // A misspelt key would otherwise be reported twice, as unknown and as missing.
        let is_missing = |key: &&Key| {
            key.is_required && node.get(key.name).is_none() && !meant.contains(&key.name)
        };
        for key in keys.iter().filter(is_missing) {
            self.0.add(
                node.at,
                Code::MissingKey,
                format_args!("{subject} needs `{}`. {}", key.name, key.help),
            );
        }
    }

    fn kinds(&mut self, subject: &str, node: &Node, kinds: &[Kind], shared: &[Key]) {
        if let Some(kind) = kinds.iter().find(|kind| node.get(kind.name()).is_some()) {
            return self.table(subject, node, &[kind.0, shared].concat(), true);
        }
        let names: Vec<_> = kinds.iter().map(Kind::name).collect();
        let message = format_args!("{subject} needs one of `{}`", names.join("`, `"));
        self.0.add(node.at, Code::MissingKey, message);
    }
}

impl Form {
    fn wanted(self) -> &'static str {
        match self {
            Self::Text | Self::Word(_) => "a text, in quotes",
            Self::Texts => "a text, or a list of texts",
            Self::Flag => "`true` or `false`",
            Self::Count => "a whole number",
            Self::Duration => "a duration in quotes, such as \"30s\"",
            Self::Size => "a size in quotes, such as \"64MiB\"",
            Self::Secret | Self::Address => "`{ env = \"NAME\" }` or `{ file = \"path\" }`",
            Self::List(_) => "a list",
            _ => "a table",
        }
    }
}
