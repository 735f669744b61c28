//! A trigger as its author wrote it.

use std::collections::BTreeMap;

use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer, Serialize};

/// A trigger as it was written, in whatever language. [`validate`](Self::validate) checks it.
///
/// ```
/// use flowx_spec::TriggerSpec;
///
/// let spec = TriggerSpec::new("clicks").with("window", "tumbling:1m").with("parallelism", 8);
/// assert_eq!(spec.validate().map(|trigger| trigger.parallelism), Ok(8));
///
/// let mistakes = spec.with("latenes", "10s").validate().unwrap_err();
/// assert_eq!(
///     mistakes[0].to_string(),
///     "FLOWX1001: a trigger has no key `latenes`; did you mean `lateness`?"
/// );
/// ```
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TriggerSpec {
    /// The stream that it reads; or, if it has `inputs`, only its name.
    pub source: String,
    /// Its named inputs, if it has several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inputs: Option<Vec<InputSpec>>,
    /// Its [keys](crate::KEYS), by name.
    #[serde(flatten)]
    pub keys: BTreeMap<String, Value>,
}

/// One of a trigger's several inputs, as it was written.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct InputSpec {
    /// What the flow calls it.
    pub name: String,
    /// The stream that it reads.
    pub source: String,
    /// The keys that it gives itself. It takes the others from its trigger.
    #[serde(flatten)]
    pub keys: BTreeMap<String, Value>,
}

/// The value of a key.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Value {
    /// True or false.
    Flag(bool),
    /// A whole number.
    Number(u64),
    /// A text or a word.
    Text(String),
    /// Several texts.
    List(Vec<String>),
    /// Anything else. No key takes it, so it is kept only to be refused by name.
    #[serde(deserialize_with = "anything")]
    Other,
}

fn anything<'de, D: Deserializer<'de>>(deserializer: D) -> Result<(), D::Error> {
    IgnoredAny::deserialize(deserializer).map(drop)
}

impl TriggerSpec {
    /// Begins a trigger on this stream, with no keys.
    pub fn new(source: impl Into<String>) -> Self {
        Self {
            source: source.into(),
            ..Self::default()
        }
    }

    /// Sets a key.
    pub fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.keys.insert(key.to_owned(), value.into());
        self
    }

    /// Adds a named input.
    pub fn with_input(mut self, input: InputSpec) -> Self {
        self.inputs.get_or_insert_default().push(input);
        self
    }
}

impl InputSpec {
    /// Begins an input with this name on this stream, with no keys of its own.
    pub fn new(name: impl Into<String>, source: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            source: source.into(),
            keys: BTreeMap::new(),
        }
    }

    /// Sets a key.
    pub fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.keys.insert(key.to_owned(), value.into());
        self
    }
}

impl From<bool> for Value {
    fn from(flag: bool) -> Self {
        Self::Flag(flag)
    }
}

impl From<u64> for Value {
    fn from(number: u64) -> Self {
        Self::Number(number)
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<Vec<String>> for Value {
    fn from(texts: Vec<String>) -> Self {
        Self::List(texts)
    }
}

impl<const N: usize> From<[&str; N]> for Value {
    fn from(texts: [&str; N]) -> Self {
        Self::List(texts.map(str::to_owned).into())
    }
}
