//! The one error type of the host, its journal and its connectors, and its codes.

use std::fmt;

macro_rules! codes {
    ($($(#[$doc:meta])* $variant:ident = $text:literal,)*) => {
        /// What kind of [`Error`] occurred. `flowx explain CODE` says what to do about each.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Code {
            $($(#[$doc])* $variant,)*
        }

        impl Code {
            /// Every code.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The code with this stable name.
            pub fn named(name: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|code| code.as_str() == name)
            }

            /// The code's stable name, such as `stream.trimmed`.
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)*
                }
            }
        }
    };
}

codes! {
    /// A setting or connection string is unusable, or a server refused the credentials.
    Config = "config.invalid",
    /// The flows, capabilities and configuration do not fit together.
    Start = "host.cannot_start",
    /// The job has ended, or does not have the flow.
    NotRunning = "host.not_running",
    /// A server did not answer a call that does not wait.
    Unavailable = "host.unavailable",
    /// A newer FlowX has migrated the journal.
    SchemaNewer = "journal.schema_newer",
    /// The journal's tables are missing or out of date, and this role may not create them.
    SchemaMissing = "journal.schema_missing",
    /// The journal refuses FlowX's statements, or holds something that does not read back.
    JournalUnusable = "journal.unusable",
    /// Entries were trimmed or deleted before they were finished with.
    Trimmed = "stream.trimmed",
    /// The stream was deleted, recreated or rolled back.
    Rewound = "stream.rewound",
    /// The source cannot be read as a stream.
    SourceUnusable = "stream.unusable",
    /// A sink has a fault that waiting will not mend.
    SinkUnusable = "sink.unusable",
    /// Open windows exceed the resident limits.
    WindowOverflow = "stream.window_overflow",
    /// One side of a join holds more records than its `max_held`.
    JoinRecords = "join.too_many_records",
    /// One side of a join holds more bytes than its `max_held_bytes`.
    JoinBytes = "join.too_many_bytes",
    /// A window of a join has more pairs than `max_matches`.
    JoinMatches = "join.too_many_matches",
    /// The trigger means something else than when its subscription began.
    DeclarationChanged = "stream.declaration_changed",
    /// A static input differs from the one that the subscription began with.
    StaticInputChanged = "stream.static_input_changed",
    /// The deployed fold cannot take the stored accumulators.
    FoldChanged = "stream.fold_changed",
    /// A fold panicked, or its accumulator cannot be stored.
    FoldFailed = "stream.fold_failed",
    /// A late record arrived, and the trigger says `on_late = Stop`.
    LateRecord = "stream.late_record",
    /// Too many instances in a row were parked.
    TooManyParked = "stream.too_many_parked",
    /// A window has to be parked, and its input cannot be stored.
    CannotPark = "stream.cannot_park",
    /// A flow that a caller started has failed.
    FlowFailed = "flow.failed",
    /// The caller may not run a capability of the flow.
    Forbidden = "flow.forbidden",
    /// A value cannot be stored or sent.
    InvalidInput = "flow.invalid_input",
    /// An operator's request does not apply.
    Refused = "admin.refused",
    /// FlowX has a defect.
    Internal = "host.internal",
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// Why a job did not start, a subscription stopped or a call failed. It says the cause and the way on.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[error("{code}: {message}")]
pub struct Error {
    code: Code,
    message: String,
}

impl Error {
    /// An error whose message gives the cause and the way on. It must hold no secret or payload.
    pub fn new(code: Code, message: impl fmt::Display) -> Self {
        Self {
            code,
            message: message.to_string(),
        }
    }

    /// What kind of error this is.
    pub fn code(&self) -> Code {
        self.code
    }

    /// The same error, with what it is about in front of its message.
    pub fn within(self, subject: impl fmt::Display) -> Self {
        Self::new(self.code, format_args!("{subject}: {}", self.message))
    }
}

/// The same as `Display`, since that is what a `main` that returns a `Result` should print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Text from outside, made fit for a log line and a `text` column: one line, at most 1 KiB.
pub fn one_line(text: impl fmt::Display) -> String {
    let text = text.to_string();
    text[..text.floor_char_boundary(1024)].replace(char::is_control, " ")
}
