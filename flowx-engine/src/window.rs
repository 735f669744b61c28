//! The bounds of a window, which of its runs this is, and the id of the instance that it starts.

use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::time::EventTime;

/// The bounds of a window.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Window {
    start: EventTime,
    end: EventTime,
    partial: bool,
    // A window that runs only once is written without these, so they are no part of its schema.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(skip)]
    run: Run,
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(skip)]
    revision: u32,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Why a window runs. Only a trigger with `revisions` has any run but the one on time.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Run {
    /// It is still open.
    Early,
    /// It has just closed.
    #[default]
    OnTime,
    /// Late records have come for it.
    Correction,
    /// It has been read from the stream again.
    Recomputed,
}

impl Run {
    /// Every kind of run.
    pub const ALL: &[Self] = &[
        Self::Early,
        Self::OnTime,
        Self::Correction,
        Self::Recomputed,
    ];

    /// Its stable name, such as `on_time`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Early => "early",
            Self::OnTime => "on_time",
            Self::Correction => "correction",
            Self::Recomputed => "recomputed",
        }
    }
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl Window {
    /// A whole window with these bounds, for a test.
    pub fn new(start: EventTime, end: EventTime) -> Self {
        Self {
            start,
            end,
            partial: false,
            run: Run::OnTime,
            revision: 0,
        }
    }

    /// The same window, marked partial or not.
    pub fn with_partial(self, partial: bool) -> Self {
        Self { partial, ..self }
    }

    /// The same window, in another of its runs.
    pub fn with_revision(self, run: Run, revision: u32) -> Self {
        Self {
            run,
            revision,
            ..self
        }
    }

    /// Why it runs.
    pub fn run(&self) -> Run {
        self.run
    }

    /// Whether it is still open, so that another run is certain to follow.
    pub fn is_early(&self) -> bool {
        self.run == Run::Early
    }

    /// A number that is higher in each later run of the same window and key. It is 0 for a window that runs once.
    pub fn revision(&self) -> u32 {
        self.revision
    }

    /// The first instant in the window.
    pub fn start(&self) -> EventTime {
        self.start
    }

    /// The instant after the window; for a session, its last record plus the gap.
    pub fn end(&self) -> EventTime {
        self.end
    }

    /// Whether entries that were never read, because they were trimmed, skipped or lost, could have belonged here.
    pub fn is_partial(&self) -> bool {
        self.partial
    }
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} to {}", self.start, self.end)
    }
}

/// The id of an instance: a UUIDv5 over its parts, each led by its length. Stored, so frozen.
///
/// A window's parts are the flow id, the subscription name, the key's JSON and the two bounds; a
/// caller's are the flow id and the caller's id.
pub fn instance_id(parts: &[&[u8]]) -> Uuid {
    const NAMESPACE: Uuid = uuid::uuid!("6f1c1d0e-8a55-4b7e-9d0b-666c6f777800");
    let mut name = Vec::with_capacity(128);
    for part in parts {
        name.extend((part.len() as u64).to_be_bytes());
        name.extend(*part);
    }
    Uuid::new_v5(&NAMESPACE, &name)
}

/// What the ids of one subscription's windows are made of.
#[derive(Debug, Clone, Default)]
pub struct WindowIds {
    /// The flow's id.
    pub flow: Arc<str>,
    /// The name that the subscription began with.
    pub first_name: Arc<str>,
    /// How often it has been reset.
    pub resets: i64,
}

impl WindowIds {
    /// Returns a window's id, which is also that of its run on time. `key` is JSON, or empty.
    pub fn of(&self, key: &str, window: Window) -> Uuid {
        let name: [&[u8]; 6] = [
            self.flow.as_bytes(),
            self.first_name.as_bytes(),
            key.as_bytes(),
            &window.start.as_micros().to_be_bytes(),
            &window.end.as_micros().to_be_bytes(),
            &self.resets.to_be_bytes(),
        ];
        instance_id(&name[..if self.resets == 0 { 5 } else { 6 }])
    }
}

/// The id of a window's run other than the one on time. Its first half is that of the window's own id.
///
/// A journal that has gone back gives a revision's number out again, perhaps for other records. The
/// digest keeps the two from sharing their idempotency keys.
pub fn revision_id(window: Uuid, revision: u32, digest: u64) -> Uuid {
    let own = instance_id(&[
        window.as_bytes(),
        &revision.to_be_bytes(),
        &digest.to_be_bytes(),
    ]);
    Uuid::from_u64_pair(window.as_u64_pair().0, own.as_u64_pair().1)
}
