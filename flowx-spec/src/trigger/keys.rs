//! The keys that a trigger takes.

/// One key of a trigger.
#[derive(Debug, Clone, Copy)]
pub struct Key {
    /// Its name, as in `lateness`.
    pub name: &'static str,
    /// What kind of value it takes.
    pub form: Form,
    /// Where it may be written.
    pub scope: Scope,
}

/// The kind of a key's value. Each language has its own syntax for these.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Form {
    /// A text, such as a duration.
    Text,
    /// One of a few words, which may have an argument: `Divert`, `ByKey(4)`. It is a text or a number.
    Word,
    /// A whole number.
    Number,
    /// True or false.
    Flag,
    /// The name of a record's field, as a text.
    Field,
    /// A list of such names.
    Fields,
    /// A list of texts.
    Names,
    /// A list that names capabilities.
    Capabilities,
    /// A text that names a decoder.
    Decoder,
}

/// What a key describes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// The whole trigger.
    Trigger,
    /// One input. Written on the trigger, it holds for each input that does not give it itself.
    Input,
}

impl Key {
    /// Finds the key with this name.
    pub fn named(name: &str) -> Option<Self> {
        KEYS.iter().copied().find(|key| key.name == name)
    }
}

const fn key(name: &'static str, form: Form, scope: Scope) -> Key {
    Key { name, form, scope }
}

/// Every key but `inputs`, which is a field of [`TriggerSpec`](crate::TriggerSpec).
pub const KEYS: &[Key] = &[
    key("window", Form::Text, Scope::Trigger),
    key("lateness", Form::Text, Scope::Input),
    key("key", Form::Fields, Scope::Input),
    key("offset", Form::Text, Scope::Trigger),
    key("zone", Form::Text, Scope::Trigger),
    key("zone_from", Form::Field, Scope::Trigger),
    key("cut", Form::Text, Scope::Trigger),
    key("on_late", Form::Word, Scope::Trigger),
    key("early", Form::Text, Scope::Trigger),
    key("corrections", Form::Text, Scope::Trigger),
    key("revisions", Form::Word, Scope::Trigger),
    key("watermark", Form::Word, Scope::Input),
    key("idle", Form::Text, Scope::Input),
    key("max_ahead", Form::Text, Scope::Input),
    key("max_record", Form::Text, Scope::Input),
    key("time", Form::Word, Scope::Input),
    key("payload", Form::Text, Scope::Input),
    key("connection", Form::Text, Scope::Input),
    key("stages", Form::Capabilities, Scope::Input),
    key("decoder", Form::Decoder, Scope::Input),
    key("statics", Form::Names, Scope::Trigger),
    key("name", Form::Text, Scope::Trigger),
    key("renamed_from", Form::Text, Scope::Trigger),
    key("start", Form::Word, Scope::Trigger),
    key("until", Form::Text, Scope::Trigger),
    key("checkpoint", Form::Text, Scope::Trigger),
    key("parallelism", Form::Number, Scope::Trigger),
    key("partitions", Form::Word, Scope::Input),
    key("clock_offset", Form::Text, Scope::Input),
    key("clock_drift", Form::Text, Scope::Input),
    key("empty", Form::Number, Scope::Trigger),
    key("cadence", Form::Text, Scope::Input),
    key("optional", Form::Flag, Scope::Input),
    key("before", Form::Text, Scope::Trigger),
    key("after", Form::Text, Scope::Trigger),
    key("on", Form::Field, Scope::Input),
    key("max_matches", Form::Number, Scope::Trigger),
    key("max_held", Form::Number, Scope::Input),
    key("max_held_bytes", Form::Text, Scope::Input),
];

const IN_THE_HOST: &str = "it is tuning, so set it on the host's `Config`";

/// Keys that people try on a trigger, and where each belongs.
pub(super) const ELSEWHERE: &[(&str, &str)] = &[
    ("channel_capacity", IN_THE_HOST),
    ("resident_records", IN_THE_HOST),
    ("resident_bytes", IN_THE_HOST),
    ("lease_ttl", IN_THE_HOST),
    ("deadline", "it belongs on the flow"),
    (
        "fold",
        "a fold is named by the flow's input, as in `Start<Folded<MyFold>>`",
    ),
];
