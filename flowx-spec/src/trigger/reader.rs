//! Reads the keys of a trigger or of one input, and notes each mistake with its place.

use std::fmt::Display;
use std::ops::RangeInclusive;

use super::keys::{ELSEWHERE, KEYS, Key, Scope};
use super::{InputSpec, TriggerSpec, Value};
use crate::{Code, check_name, unknown_key, unknown_word};

/// One mistake in a [`TriggerSpec`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{code}: {message}")]
pub struct Diagnostic {
    /// What kind of mistake it is.
    pub code: Code,
    /// The index of the input in which it is written; `None` if it is on the trigger itself.
    pub input: Option<usize>,
    /// What to point at there.
    pub culprit: Culprit,
    /// The cause, and the fix.
    pub message: String,
}

/// The part of a trigger or an input that is at fault.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Culprit {
    /// The whole of it, as when a key is missing.
    Whole,
    /// The name of its stream.
    Source,
    /// This key itself.
    Key(String),
    /// The value of this key.
    Value(&'static str),
}

pub(super) struct Reader<'a> {
    trigger: &'a TriggerSpec,
    /// The input that is being read, with its index.
    input: Option<(usize, &'a InputSpec)>,
    pub mistakes: Vec<Diagnostic>,
}

impl<'a> Reader<'a> {
    pub fn new(trigger: &'a TriggerSpec) -> Self {
        Self {
            trigger,
            input: None,
            mistakes: Vec::new(),
        }
    }

    /// Reads an input, whose own keys come before the trigger's.
    pub fn within<T>(
        &mut self,
        index: usize,
        input: &'a InputSpec,
        read: impl FnOnce(&mut Self) -> T,
    ) -> T {
        self.input = Some((index, input));
        let outcome = read(self);
        self.input = None;
        outcome
    }

    fn own_value(&self, key: &str) -> Option<&'a Value> {
        self.input?.1.keys.get(key)
    }

    pub fn value(&self, key: &str) -> Option<&'a Value> {
        self.own_value(key).or(self.trigger.keys.get(key))
    }

    pub fn has(&self, key: &str) -> bool {
        self.value(key).is_some()
    }

    /// Notes a mistake in what is being read.
    pub fn refuse(&mut self, code: Code, culprit: Culprit, message: impl Display) {
        let is_inherited = matches!(culprit, Culprit::Value(key) if self.own_value(key).is_none());
        let input = self.input.filter(|_| !is_inherited).map(|(index, _)| index);
        let mistake = Diagnostic {
            code,
            input,
            culprit,
            message: message.to_string(),
        };
        // Each input that inherits a bad value finds the same mistake.
        if !self.mistakes.contains(&mistake) {
            self.mistakes.push(mistake);
        }
    }

    /// Notes a mistake in a key's value.
    pub fn blame(&mut self, code: Code, key: &'static str, message: impl Display) {
        self.refuse(code, Culprit::Value(key), message);
    }

    /// Refuses the keys that do not exist here, and a stream's name that is not well formed.
    pub fn check_names(&mut self) {
        let (subject, source, written) = match self.input {
            Some((_, input)) => ("an input", &input.source, &input.keys),
            None => ("a trigger", &self.trigger.source, &self.trigger.keys),
        };
        let is_taken = |key: &&Key| self.input.is_none() || key.scope == Scope::Input;
        let mut taken: Vec<_> = KEYS.iter().filter(is_taken).map(|key| key.name).collect();
        taken.extend(self.input.is_none().then_some("inputs"));
        for name in written
            .keys()
            .filter(|name| !taken.contains(&name.as_str()))
        {
            let advice = match ELSEWHERE.iter().find(|(key, _)| key == name) {
                Some((_, advice)) => (*advice).to_owned(),
                None if Key::named(name).is_some() => {
                    "all inputs share it, so it belongs on the trigger".to_owned()
                }
                None => unknown_key(name, &taken),
            };
            let message = format!("{subject} has no key `{name}`; {advice}");
            self.refuse(Code::UnknownKey, Culprit::Key(name.clone()), message);
        }
        if let Err(error) = check_name(source) {
            self.refuse(Code::BadId, Culprit::Source, error);
        }
    }

    pub fn require(&mut self, key: &str, example: &str) {
        // A misspelt key would otherwise be reported twice, as unknown and as missing.
        let has_unknown_key = self
            .mistakes
            .iter()
            .any(|mistake| mistake.code == Code::UnknownKey);
        if !self.has(key) && !has_unknown_key {
            let subject = if self.input.is_some() {
                "input"
            } else {
                "trigger"
            };
            let message = format!("the {subject} needs `{key}`; add `{key} = {example}`");
            self.refuse(Code::MissingKey, Culprit::Whole, message);
        }
    }

    pub fn text(&mut self, key: &'static str, code: Code) -> Option<&'a str> {
        let Value::Text(text) = self.value(key)? else {
            let message = format!("`{key}` takes a string; put its value in double quotes");
            self.blame(code, key, message);
            return None;
        };
        Some(text)
    }

    /// Reads a text through `parse`.
    pub fn parsed<T, E: Display>(
        &mut self,
        key: &'static str,
        code: Code,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Option<T> {
        let text = self.text(key, code)?;
        parse(text)
            .map_err(|error| self.blame(code, key, error))
            .ok()
    }

    /// Reads a text that has to pass `check`.
    pub fn name<E: Display>(
        &mut self,
        key: &'static str,
        check: fn(&str) -> Result<(), E>,
    ) -> Option<String> {
        self.parsed(key, Code::BadId, |name| {
            check(name).map(|()| name.to_owned())
        })
    }

    /// Reads a whole number within a range. `meaning` completes "`key` is".
    pub fn number(
        &mut self,
        key: &'static str,
        code: Code,
        range: RangeInclusive<u64>,
        meaning: &str,
    ) -> Option<u64> {
        match self.value(key)? {
            Value::Number(number) if range.contains(number) => Some(*number),
            _ => {
                let (least, most) = range.into_inner();
                let message =
                    format!("`{key}` is {meaning}; write a number from {least} to {most}");
                self.blame(code, key, message);
                None
            }
        }
    }

    pub fn flag(&mut self, key: &'static str) -> bool {
        match self.value(key) {
            None => false,
            Some(Value::Flag(flag)) => *flag,
            Some(_) => {
                self.blame(Code::BadValue, key, format!("`{key}` is `true` or `false`"));
                false
            }
        }
    }

    /// Reads one of several words, and returns what it stands for.
    pub fn word<T: Clone>(&mut self, key: &'static str, choices: &[(&str, T)]) -> Option<T> {
        let written = match self.value(key)? {
            Value::Text(text) => text.clone(),
            Value::Flag(flag) => flag.to_string(),
            Value::Number(number) => number.to_string(),
            Value::List(_) | Value::Other => "…".to_owned(),
        };
        let found = choices.iter().find(|(word, _)| *word == written);
        if found.is_none() {
            let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
            self.blame(Code::BadValue, key, unknown_word(key, &written, &words));
        }
        found.map(|(_, meaning)| meaning.clone())
    }

    /// Returns the argument of a value written `word(argument)`, without any quotes.
    pub fn argument(&self, key: &str, word: &str) -> Option<&'a str> {
        let Value::Text(text) = self.value(key)? else {
            return None;
        };
        let argument = text
            .strip_prefix(word)?
            .strip_prefix('(')?
            .strip_suffix(')')?;
        let unquoted = argument
            .strip_prefix('"')
            .and_then(|rest| rest.strip_suffix('"'));
        Some(unquoted.unwrap_or(argument))
    }

    /// Reads a list that `is_valid` accepts, and gives `advice` for any other value.
    pub fn list(
        &mut self,
        key: &'static str,
        is_valid: fn(&[String]) -> bool,
        advice: &str,
    ) -> Vec<String> {
        match self.value(key) {
            None => Vec::new(),
            Some(Value::List(items)) if is_valid(items) => items.clone(),
            Some(_) => {
                self.blame(Code::BadValue, key, advice);
                Vec::new()
            }
        }
    }
}
