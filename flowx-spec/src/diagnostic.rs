//! The codes of mistakes in a declaration, and the advice that goes with a misspelling.

use std::fmt;

/// What kind of mistake a declaration has. It prints as `FLOWX1001`, and the manual has a section on each.
///
/// The codes that Rust's trait bounds give are written where those traits are.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Code {
    /// There is no such key.
    UnknownKey = 1001,
    /// A key is given twice.
    RepeatedKey = 1002,
    /// A required key is absent.
    MissingKey = 1003,
    /// A key does not take this value.
    BadValue = 1004,
    /// An id or a name is not well formed.
    BadId = 1005,
    /// A version is not three numbers.
    BadVersion = 1006,
    /// A capability without effects reads the clock, randomness or the environment.
    ImpureCapability = 1007,
    /// A flow's body does so.
    ImpureFlow = 1011,
    /// A capability's methods fit no kind of capability.
    CapabilityShape = 1012,
    /// A record has no event time, or has two.
    EventTimeCount = 1020,
    /// A flow's function has the wrong signature.
    FlowShape = 1040,
    /// A trigger is on something other than a flow.
    TriggerWithoutFlow = 1041,
    /// A window is not well formed, or does not fit its flow.
    StreamFlow = 1042,
    /// A flow's body calls something that belongs on the trigger.
    NotOnTheBuilder = 1043,
    /// Two triggers of a flow have one name.
    RepeatedSubscription = 1044,
    /// A trigger's inputs do not fit each other, or its window.
    Inputs = 1046,
    /// A trigger asks for revisions that its windows or its flow cannot take.
    Revisions = 1048,
    /// A key that sets the pace has an unusable value.
    Tuning = 1049,
    /// A project file is not TOML or JSON, or has another format.
    ProjectFile = 1060,
    /// A project file holds a secret.
    LiteralSecret = 1061,
    /// A project uses a name that it does not declare, or declares a feed that it does not read.
    UnknownName = 1062,
    /// An expression does not parse, or its types do not fit.
    Expression = 1063,
    /// SQL would not replay, or reaches beyond its rows.
    ForbiddenSql = 1064,
    /// A source or a sink cannot give the delivery that is required.
    Delivery = 1065,
    /// The file of a static input cannot be used.
    StaticInput = 1066,
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "FLOWX{}", *self as u16)
    }
}

/// Advises on a key that is not among `keys`: names the nearest, or else lists them all.
pub fn unknown_key(written: &str, keys: &[&str]) -> String {
    match nearest(written, keys) {
        Some(near) => format!("did you mean `{near}`?"),
        None => format!("it takes {}", listed(keys)),
    }
}

/// Says that a key's value is not among `words`, and which to write.
pub fn unknown_word(key: &str, written: &str, words: &[&str]) -> String {
    let advice = match nearest(written.trim_matches('"'), words) {
        Some(near) => format!("did you mean `{key} = {near}`?"),
        None => format!("write one of {}", listed(words)),
    };
    format!("`{written}` is not a value of `{key}`; {advice}")
}

/// Finds the candidate that a misspelt name most likely means.
pub fn nearest<'a>(written: &str, candidates: &[&'a str]) -> Option<&'a str> {
    let written = written.to_lowercase();
    let likeness = |candidate: &str| strsim::jaro_winkler(&written, &candidate.to_lowercase());
    candidates
        .iter()
        .copied()
        .filter(|candidate| likeness(candidate) > 0.8)
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
}

fn listed(words: &[&str]) -> String {
    let quoted: Vec<_> = words.iter().map(|word| format!("`{word}`")).collect();
    quoted.join(", ")
}
